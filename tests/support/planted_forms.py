"""A detector with its frames, and the other forms in which it could have been exported. Each form is a correct config,
or None where it does not apply."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detcli.api import Pipeline
from detcli.config.loading import build_config, override
from detcli.config.overrides import to_plain
from detcli.config.schema import Config
from detcli.core.engine import decode_rows
from detcli.core.geometry.boxes import swap_axes, to_cxcywh
from detcli.core.tensors.heads import read
from detcli.errors import DetcliError
from detcli.frames.sampler import Sample


@dataclass(frozen=True)
class Detector:
    config: Config
    frames: dict  # {frame id: {name: array}}
    sizes: dict  # {frame id: Size}
    folder: Path  # for the files that a form needs

    def set(self, overrides):
        return replace(self, config=override(self.config, overrides))

    def rebuilt(self, tensors, frames, overrides=None):
        config = build_config(to_plain(self.config) | {"tensors": tensors}, overrides)
        return replace(self, config=config, frames=frames)

    def tables(self):
        """Return {frame id: {role: real values, [rows, columns]}}, with keypoints beside their boxes."""
        pipeline, found = Pipeline(self.config), {}
        for frame, tensors in self.frames.items():
            arrays = Sample(frame, tensors).arrays(self.config)
            heads = pipeline.plan(arrays).heads
            roles = {
                role: read(own, arrays) for role in ("boxes", "objectness", "scores") if (own := getattr(heads, role))
            }
            if heads.keypoints:
                roles["boxes"] = np.hstack([roles["boxes"], read(heads.keypoints, arrays)])
            found[frame] = roles
        return found

    def with_tables(self, tables, overrides=None):
        """Return the detector with one float tensor for each role."""
        tensors = {role: {"name": role} for role in next(iter(tables.values()))}
        frames = {
            frame: {role: table[None].astype("f4") for role, table in roles.items()} for frame, roles in tables.items()
        }
        return self.rebuilt(tensors, frames, overrides)

    def mapped(self, change, overrides=None, roles=("scores", "objectness")):
        tables = {
            frame: {role: change(table) if role in roles else table for role, table in own.items()}
            for frame, own in self.tables().items()
        }
        return self.with_tables(tables, overrides)

    def write(self, folder):
        """Write the frames, and return the config that reads them."""
        folder.mkdir(parents=True)
        for frame, tensors in self.frames.items():
            np.savez(folder / f"{frame}.npz", **tensors)
        return override(self.config, {"input.path": str(folder)})

    def results(self):
        """Return each frame's detections, normalised; None if the config cannot run."""
        try:
            pipeline = Pipeline(override(self.config, {"output.coordinates": "normalized"}))
            return [pipeline.run(pipeline.pick(own), self.sizes.get(frame))[:500] for frame, own in self.frames.items()]
        except DetcliError:
            return None

    @property
    def decode(self):
        return self.config.decode.__struct_config__.tag

    @property
    def softmax(self):
        scores = next(iter(self.tables().values()))["scores"]
        rows_add_up = scores.shape[1] > 1 and np.allclose(scores.sum(axis=1), 1, atol=0.02)
        return self.config.scores.activation == "softmax" or rows_add_up


def logits(d):
    """A softmax's logits are known only up to a shift of each row; trained ones are roughly centred."""
    if d.config.scores.activation != "none":
        return d
    if d.softmax:
        return d.mapped(
            lambda p: (z := np.log(p + 1e-12)) - 0.9 * z.mean(axis=1, keepdims=True), {"scores.activation": "softmax"}
        )
    return d.mapped(lambda p: np.log((p + 1e-7) / (1 - p + 1e-7)), {"scores.activation": "sigmoid"})


def sigmoid(values):
    return 1 / (1 + np.exp(-values.astype("f8").clip(-80, 80)))


def softmax(values):
    powers = np.exp(values - values.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def probabilities(d):
    if (activation := d.config.scores.activation) == "none":
        return d
    return d.mapped(sigmoid if activation == "sigmoid" else softmax, {"scores.activation": "none"})


def separate(d):
    return d.with_tables(d.tables())


def channels_first(d):
    d = d if all(tensor.layout == "NC" for tensor in d.config.tensors.all()) else separate(d)
    frames = {
        frame: {name: array.swapaxes(-1, -2).copy() for name, array in own.items()} for frame, own in d.frames.items()
    }
    return replace(d.set(layouts(d, "CN")), frames=frames)


def layouts(d, layout):
    roles = to_plain(d.config.tensors)
    return {
        f"tensors.{role}.{at}.layout": layout for role in roles if role != "fields" for at in range(len(roles[role]))
    }


def heads(d, layout):
    """One feature map for each level and role."""
    anchors = Pipeline(d.config).anchors
    if anchors is None or not anchors.levels:
        return None
    frames, tensors = {}, {}
    for frame, roles in d.tables().items():
        for role, table in roles.items():
            parts = np.split(table, np.cumsum([level.count for level in anchors.levels])[:-1])
            tensors[role] = [{"name": f"{role}{at}", "layout": layout} for at in range(len(parts))]
            for at, (level, part) in enumerate(zip(anchors.levels, parts, strict=True)):
                cells = level.grid.height, level.grid.width
                if anchors.anchor_major:
                    part = part.reshape(level.per_cell, *cells, -1).transpose(1, 2, 0, 3)
                grid = part.reshape(*cells, -1)
                frames.setdefault(frame, {})[f"{role}{at}"] = (grid if layout == "HWC" else grid.transpose(2, 0, 1))[
                    None
                ].copy()
    return d.rebuilt(tensors, frames)


def quantised(d, dtype="int8"):
    """Each tensor gets the scale that its range asks for, with outliers clipped as a calibration would."""
    if d is None or any(array.dtype.kind != "f" for array in next(iter(d.frames.values())).values()):
        return d
    tensors, frames, bounds = to_plain(d.config.tensors), copy.deepcopy(d.frames), np.iinfo(dtype)
    for role in tensors.keys() - {"fields"}:
        for tensor in tensors[role]:
            values = np.concatenate([own[tensor["name"]].reshape(-1) for own in d.frames.values()])
            if role in ("scores", "objectness") and d.config.scores.activation == "none":
                scale, zero = 1 / 256, bounds.min
            else:
                fence = 20 if role in ("scores", "objectness") else 12 * np.quantile(abs(values), 0.75) + 4
                low, high = max(min(values.min(), 0), -fence), min(max(values.max(), 0), fence)
                scale = float(high - low) / 255
                zero = bounds.min - round(low / scale)
            tensor["quantization"] = {"scale": scale, "zero_point": int(zero)}
            for own in frames.values():
                own[tensor["name"]] = (
                    (np.rint(own[tensor["name"]] / scale) + zero).clip(bounds.min, bounds.max).astype(dtype)
                )
    return d.rebuilt(tensors, frames)


def decoded(d, box_format="xyxy", unit="normalized"):
    """The model decodes its own boxes. The anchors stay in the config, unused, and keypoints are dropped."""
    pipeline, tables = Pipeline(d.config), d.tables()
    size = np.array([d.config.model.input_size.width, d.config.model.input_size.height] * 2)
    for frame, roles in tables.items():
        arrays = Sample(frame, d.frames[frame]).arrays(d.config)
        boxes = decode_rows(pipeline.plan(arrays), arrays, np.arange(len(roles["boxes"])))
        boxes = boxes / (size if pipeline.coder.pixels else 1) * (size if unit == "pixels" else 1)
        boxes = to_cxcywh(boxes) if box_format[0] == "c" else boxes
        roles["boxes"] = swap_axes(boxes) if box_format in ("yxyx", "cycxhw") else boxes
    return d.with_tables(tables, {"keypoints": None, "decode": {"type": "decoded", "format": box_format, "unit": unit}})


def fused(d):
    tables = d.tables()
    frames = {frame: {"output": np.hstack(list(roles.values()))[None]} for frame, roles in tables.items()}
    return d.rebuilt({"fused": {"name": "output"}, "fields": list(next(iter(tables.values())))}, frames)


def file_anchors(d, box_format="xyxy"):
    if d.decode not in ("center_size", "linear"):
        return None
    anchors = Pipeline(d.config).anchors
    boxes = anchors.normalized_xyxy(d.config.model.input_size)
    np.save(path := d.folder / f"{box_format}.npy", boxes if box_format == "xyxy" else swap_axes(to_cxcywh(boxes)))
    variances = None if anchors.variances is None else anchors.variances[0].tolist()
    d = d.set({"anchors": {"type": "points"}})
    return d.set({"anchors": {"type": "file", "path": str(path), "format": box_format, "variances": variances}})


FORMS = {
    "as published": lambda d: d,
    "logits": logits,
    "probabilities": probabilities,
    "channels first": channels_first,
    "fused": fused,
    "CHW heads": lambda d: heads(d, "CHW"),
    "HWC heads": lambda d: heads(d, "HWC"),
    "int8": lambda d: quantised(separate(d)),
    "int8 CHW heads": lambda d: quantised(heads(d, "CHW")),
    "int8 HWC heads of logits": lambda d: quantised(heads(logits(d), "HWC")),
    "decoded corners": lambda d: decoded(d).set({"anchors": None}),
    "decoded centres in pixels": lambda d: decoded(d, "cxcywh", "pixels").set({"anchors": None}),
    "anchors in a file": file_anchors,
}
