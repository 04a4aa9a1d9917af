"""Detectors with their frames, the other forms in which they could have been exported, and the faults to plant in them.

A form or a fault returns None for a detector that it does not apply to. The tests use these too.
"""

import copy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detcli.analysis.evidence import Sample
from detcli.analysis.matching import match
from detcli.api import Pipeline
from detcli.config.loading import build_config, load_config, override
from detcli.config.overrides import to_plain
from detcli.config.schema import Config
from detcli.core.boxes import swap_axes, to_cxcywh
from detcli.core.engine import decode_rows
from detcli.core.heads import read
from detcli.errors import DetcliError

SWAPPED = {"xyxy": "yxyx", "yxyx": "xyxy", "cxcywh": "cycxhw", "cycxhw": "cxcywh"}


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


def same_results(truth, found, floor=0.0):
    """Whether 98% of the detections pair up, in class, within 0.01 in score, and at an IoU of 0.9."""
    if found is None:
        return False
    truth, found = ([frame[frame.scores > floor] for frame in frames] for frames in (truth, found))
    most = max(sum(map(len, truth)), sum(map(len, found)))
    return match(truth, found, min_iou=0.9, max_score_gap=0.01).matched >= 0.98 * most


def outcome(fault, sound, faulty, findings):
    errors = [finding for finding in findings if finding.severity == "error"]
    named = [finding for finding in errors if fault.word in finding.message]
    if not errors:
        return "only a warning" if any(finding.severity == "warning" for finding in findings) else "not found"
    if not fault.mendable:
        return "restored" if any(finding.fix is None for finding in named) else "misnamed"
    mended = faulty.set({key: value for finding in errors for key, value in (finding.fix or {}).items()})
    # Without a reference, no threshold is the right one: the results must agree above the one that doctor picks.
    floor = mended.config.nms.score_threshold if fault.word == "threshold" and not fault.referenced else 0
    if floor:
        sound = sound.set({"nms.score_threshold": floor})
    found = mended.results()
    if not (same_results(sound.results(), found) and any(map(len, found))):
        return "found, not restored"
    return "restored" if named else "misnamed"


# Forms: each is a correct config.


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
    return replace(d.set(_layouts(d, "CN")), frames=frames)


def _layouts(d, layout):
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


# Faults: each returns the sound detector and the same frames under a faulty config.


def _setting(d, overrides):
    return d and overrides and (d, d.set(overrides))


def _rescaled(d, centre, size):
    """Multiply the divisors of the codes."""
    if d.decode not in ("center_size", "linear"):
        return None
    coder = Pipeline(d.config).coder
    divisors = np.array(coder.scales) / coder.factors[0] * [centre, centre, size, size]
    if d.config.decode.scales or d.decode == "linear":
        return _setting(d, {"decode.scales": dict(zip("xywh", divisors.tolist(), strict=True))})
    return _setting(d, {"decode.variances": (1 / divisors).tolist()})


def _exchanged(d, first, second, keys=("scale", "zero_point")):
    if d is None:
        return None
    tensors = to_plain(d.config.tensors)
    try:
        one, other = (tensors[role][at]["quantization"] for role, at in (first, second))
    except IndexError:
        return None
    for key in keys:
        one[key], other[key] = other.get(key, 0), one.get(key, 0)
    return d, d.rebuilt(tensors, d.frames)


def _integers(d):
    return d if d.config.tensors.all()[0].quantization else quantised(separate(d))


def _resized(d, width, height):
    size = d.config.model.input_size
    faulty = d.set({"model.input_size": {"width": width(size), "height": height(size)}})
    return (d, faulty) if Pipeline(d.config).anchors.levels else None


def _foreign_anchors(d):
    """The config has another family's anchors, at another input size."""
    preset = load_config("retinaface")
    return d, d.set({"anchors": {"type": "points"}}).set({"anchors": preset.anchors, "model.input_size": "640x640"})


def _renamed(d):
    if d is None:
        return None
    names = {name: f"Identity_{at}" for at, name in enumerate(sorted(next(iter(d.frames.values())))[::-1])}
    frames = {frame: {names[name]: array for name, array in own.items()} for frame, own in d.frames.items()}
    return d, replace(d, frames=frames)


def _misshapen(d):
    """Channels-first bytes, saved under a channels-last shape."""
    d = fused(d) if d.config.tensors.fused else separate(d)
    frames = {
        frame: {name: a.swapaxes(1, 2).reshape(a.shape) for name, a in own.items()} for frame, own in d.frames.items()
    }
    return d, replace(d, frames=frames)


def _collapsed(d, dequantised):
    """Scores share one int8 tensor, and so one scale, with boxes in pixels."""
    d = fused(decoded(probabilities(d), "cxcywh", "pixels"))
    scale = max(d.config.model.input_size.width, d.config.model.input_size.height) / 255
    frames = {frame: {"output": np.rint(own["output"] / scale).clip(0, 255)} for frame, own in d.frames.items()}
    for own in frames.values():
        own["output"] = (own["output"] * scale).astype("f4") if dequantised else own["output"].astype("u1")
    return d, replace(d.set({"tensors.fused.quantization": {"scale": scale}}), frames=frames)


def _decoded_again(d, box_format, unit):
    sound = decoded(d, box_format, unit)
    return sound, sound.set({"decode": to_plain(d.config.decode)})


def _above_every_score(d):
    best = max(float(frame.scores.max(initial=0)) for frame in d.results())
    return _setting(d, best < 0.999 and {"nms.score_threshold": max(round(best + 0.006, 2), 0.95)})


def _larger_anchors(d):
    anchors = to_plain(d.config.anchors)
    if anchors["type"] == "ssd":
        return _setting(d, {"anchors.min_scale": 0.15, "anchors.max_scale": 0.8})
    for layer in anchors.get("layers", ()):
        for key in layer.keys() & {"min_sizes", "widths", "heights"}:
            layer[key] = [round(1.25 * side) for side in layer[key]]
    return _setting(d, "layers" in anchors and {"anchors": anchors})


def _both(first, second):
    def plant(d):
        sound, faulty = first(d) or (None, None)
        return sound and (overrides := second(sound)) and (sound, faulty.set(overrides))

    return plant


def _swap(d):
    return {"decode.format": SWAPPED[d.config.decode.format]}


def _sigmoid_twice(d):
    return _setting(probabilities(d), {"scores.activation": "sigmoid"})


def _half_as_large_again(d):
    return _resized(d, lambda size: size.width * 3 // 2, lambda size: size.height * 3 // 2)


@dataclass(frozen=True)
class Fault:
    name: str
    word: str  # that the finding must hold
    plant: object
    mendable: bool = True
    referenced: bool = False


def _faults(word, plants, **options):
    return [Fault(name, word, plant, **options) for name, plant in plants.items()]


def _missing(d, softmax, given="none"):
    return d.softmax == softmax and _setting(logits(d), {"scores.activation": given})


def _misread(d, stored, given):
    return (d := heads(d, stored)) and _setting(d, _layouts(d, given))


FAULTS = [
    *_faults("sigmoid", {"sigmoid missing": lambda d: _missing(d, False), "sigmoid applied twice": _sigmoid_twice}),
    Fault("sigmoid applied twice in the model", "sigmoid", lambda d: (d, probabilities(d).mapped(sigmoid)), False),
    *_faults(
        "softmax",
        {
            "softmax missing": lambda d: _missing(d, True),
            "sigmoid in place of softmax": lambda d: _missing(d, True, "sigmoid"),
            "softmax applied twice": lambda d: (
                d.softmax and _setting(probabilities(d), {"scores.activation": "softmax"})
            ),
        },
    ),
    Fault("tensors transposed", "transposed", lambda d: _setting(c := channels_first(d), _layouts(c, "NC"))),
    Fault("transposed bytes under the right shape", "transposed", _misshapen, False),
    Fault("CHW read as HWC", "CHW", lambda d: _misread(d, "CHW", "HWC")),
    Fault("HWC read as CHW", "HWC", lambda d: _misread(d, "HWC", "CHW")),
    *_faults(
        "swapped",
        {
            "x and y swapped in the codes": lambda d: _setting(d, _swap(d)),
            "x and y swapped in decoded boxes": lambda d: _setting(e := decoded(d).set({"anchors": None}), _swap(e)),
            "x and y swapped in the anchors' file": lambda d: _setting(file_anchors(d), {"anchors.format": "yxyx"}),
        },
    ),
    *_faults(
        "scales",
        {
            "scales left out": lambda d: _rescaled(d, *((0.1, 0.2) if d.decode == "center_size" else (1 / 128,) * 2)),
            "scales doubled": lambda d: _rescaled(d, 2, 2),
            "scales halved": lambda d: _rescaled(d, 0.5, 0.5),
            "centres' and sizes' scales exchanged": lambda d: d.decode == "center_size" and _rescaled(d, 0.5, 2),
            "only the sizes' scales doubled": lambda d: _rescaled(d, 1, 2),
        },
    ),
    *_faults(
        "corners",
        {
            "decoded corners read as centres": lambda d: _setting(decoded(d), {"decode.format": "cxcywh"}),
            "decoded centres read as corners": lambda d: _setting(decoded(d, "cxcywh"), {"decode.format": "xyxy"}),
            "anchors' corners read as centres": lambda d: _setting(file_anchors(d), {"anchors.format": "cxcywh"}),
            "centre codes read as corner codes": lambda d: (
                d.decode == "center_size"
                and _setting(d, {"decode": to_plain(d.config.decode) | {"type": "corner", "format": "xyxy"}})
            ),
        },
    ),
    Fault("decoded corners decoded again", "decoded", lambda d: _decoded_again(d, "xyxy", "normalized")),
    Fault("decoded pixel centres decoded again", "decoded", lambda d: _decoded_again(d, "cxcywh", "pixels")),
    Fault("input size half as large again", "input size", _half_as_large_again),
    Fault(
        "input's width and height exchanged", "input size", lambda d: _resized(d, lambda s: s.height, lambda s: s.width)
    ),
    Fault("another family's anchors", "anchor", _foreign_anchors),
    Fault(
        "background taken for a class",
        "background",
        lambda d: _setting(d, d.config.scores.background and {"scores.background": None, "scores.class_offset": 0}),
    ),
    *_faults(
        "exchanged",
        {
            "quantisations exchanged": lambda d: _exchanged(_integers(d), ("boxes", 0), ("scores", 0)),
            "scales exchanged, not zero points": lambda d: _exchanged(
                _integers(d), ("boxes", 0), ("scores", 0), ["scale"]
            ),
            "two box heads' quantisations exchanged": lambda d: _exchanged(
                quantised(heads(d, "HWC")), ("boxes", 0), ("boxes", 1)
            ),
        },
    ),
    Fault("scores collapsed in uint8", "collapsed", lambda d: _collapsed(d, False), False),
    Fault("scores collapsed, then dequantised", "collapsed", lambda d: _collapsed(d, True), False),
    Fault("threshold above every score", "threshold", _above_every_score),
    Fault("threshold given in percent", "threshold", lambda d: _setting(d, {"nms.score_threshold": 50})),
    Fault("tensors under other names", "names", _renamed),
    Fault("heads under other names", "names", lambda d: _renamed(heads(d, "CHW"))),
    Fault(
        "scores' scale left out",
        "scale",
        lambda d: _setting(_integers(probabilities(d)), {"tensors.scores.quantization": None}),
    ),
    Fault("boxes' scale left out", "scale", lambda d: _setting(_integers(d), {"tensors.boxes.quantization": None})),
    Fault("sigmoid twice, and x and y swapped", "swapped", _both(_sigmoid_twice, _swap)),
    Fault("input size, and x and y swapped", "swapped", _both(_half_as_large_again, _swap)),
    Fault(
        "other names, and CHW read as HWC",
        "CHW",
        _both(lambda d: _renamed(heads(d, "CHW")), lambda d: _layouts(d, "HWC")),
    ),
    Fault(
        "wrong letterbox",
        "letterbox",
        lambda d: _setting(d, {"model.resize": "letterbox" if d.config.model.resize != "letterbox" else "stretch"}),
        referenced=True,
    ),
    Fault("wrong anchor sizes", "anchor", _larger_anchors, referenced=True),
    Fault(
        "wrong class offset",
        "class offset",
        lambda d: _setting(d, {"scores.class_offset": d.config.scores.class_offset + 1}),
        referenced=True,
    ),
    Fault(
        "wrong NMS method",
        "NMS",
        lambda d: _setting(d, {"nms.method": "weighted" if d.config.nms.method == "regular" else "regular"}),
        referenced=True,
    ),
    Fault("wrong IoU threshold", "threshold", lambda d: _setting(d, {"nms.iou_threshold": 0.85}), referenced=True),
    Fault(
        "wrong score threshold",
        "threshold",
        lambda d: _setting(d, {"nms.score_threshold": 0.1 if d.config.nms.score_threshold > 0.6 else 0.7}),
        referenced=True,
    ),
]
