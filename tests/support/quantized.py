"""Real float tensors, regrouped as a converter might export them, and quantised soundly or with a fault."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from detcli import load_config
from detcli.api import Pipeline
from detcli.config.loading import build_config
from detcli.config.overrides import to_plain
from detcli.config.tensors import ROLES
from detcli.core.tensors.heads import read

from tests.support import SAMPLES, case_frames
from tests.support.cases import case_config


@dataclass
class Dump:
    tree: dict  # a config, without quantization
    frames: dict  # {frame id: {name: [rows, columns]}}
    level_of_detections: Counter

    @property
    def names(self):
        return list(next(iter(self.frames.values())))

    def values(self, name):
        return np.stack([arrays[name] for arrays in self.frames.values()])

    def busiest_level(self):
        """Return the box and score heads of the level that has most detections."""
        level = self.level_of_detections.most_common(1)[0][0]
        return [f"boxes{level}", f"scores{level}"]

    def write(self, folder, quantized):
        """Write the float and the quantised dump. Return their paths, and the config for the quantised one."""
        for side in ("float", "int"):
            (folder / side).mkdir()
        for frame, arrays in self.frames.items():
            np.savez(folder / "float" / frame, **arrays)
            np.savez(folder / "int" / frame, **{name: store(arrays[name]) for name, (store, _) in quantized.items()})
        tensors = {
            role: [each | {"quantization": quantized[each["name"]][1]} for each in heads] if role != "fields" else heads
            for role, heads in self.tree["tensors"].items()
        }
        return str(folder / "float"), str(folder / "int"), build_config(self.tree | {"tensors": tensors})


def real_dump(case, **form):
    config = case_config(case)
    return regrouped(config, case_frames(case), **form)


def sample_dump(folder, preset, **form):
    frames = {}
    for path in sorted((SAMPLES / folder).iterdir()):
        frame, _, name = path.stem.partition(".")
        frames.setdefault(frame, {}).update({name: np.load(path)} if name else np.load(path))
    return regrouped(load_config(preset), frames, **form)


def regrouped(config, frames, by_level=False, fused=False):
    """Give each role a tensor of its own, or one for each level; or fuse them all, with decoded boxes in pixels."""
    pipeline, tree = Pipeline(config), to_plain(config)
    levels = pipeline.anchors.levels if by_level and pipeline.anchors else ()
    cuts = np.cumsum([level.count for level in levels], dtype=int)[:-1]
    units = 1
    if fused and tree["decode"].get("unit") == "normalized":
        tree["decode"]["unit"], units = "pixels", config.model.input_size.width
    regrouped, busy = {}, Counter()
    for frame, named in frames.items():
        arrays = [np.ascontiguousarray(array) for array in pipeline.pick(named)]
        heads = pipeline.plan(arrays).heads
        roles = {role: read(getattr(heads, role), arrays) for role in ROLES if getattr(heads, role)}
        roles["boxes"] = roles["boxes"] * units
        found = pipeline.run(arrays, None)
        busy.update(np.searchsorted(cuts, found.anchors[found.scores > 0.1], "right").tolist())
        parts = {f"{role}{at}": part for role in roles for at, part in enumerate(np.split(roles[role], cuts))}
        regrouped[frame] = {"output": np.hstack(list(roles.values()))} if fused else parts
    if config.tensors.strides:
        tree["anchors"]["strides"] = config.tensors.strides
    tree["tensors"] = {role: [{"name": f"{role}{at}"} for at in range(len(cuts) + 1)] for role in roles}
    if fused:
        tree["tensors"] = {"fused": [{"name": "output"}], "fields": list(roles)}
    return Dump(tree, regrouped, busy)


def calibrate(dump, changes):
    """Return each tensor's quantiser, from its least to its largest value, and the config's settings for it."""
    return {name: _quantizer(dump.values(name), **changes.get(name, {})) for name in dump.names}


def _quantizer(values, dtype="int8", span=None, coarser=1, stated=(1, 0), transposed=False):
    """`stated` is a factor on the scale and a term on the zero point, by which the config is wrong."""
    low, high = span or (values.min(), values.max())
    low, high, limits = min(float(low), 0) * coarser, max(float(high), 0) * coarser, np.iinfo(dtype)
    scale = (high - low) / (limits.max - limits.min)
    zero = round(limits.min - low / scale)

    def store(array):
        stored = np.clip(np.rint(array / scale) + zero, limits.min, limits.max).astype(dtype)
        return stored.T.copy() if transposed else stored

    return store, {"scale": scale * stated[0], "zero_point": zero + stated[1]}
