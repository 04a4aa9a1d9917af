"""A detector that `embed` has written, and the check that it gives the bits that detcli gives in Python."""

import io
import math
import re
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numpy.testing import assert_array_equal

import detcli
from detcli.api import Pipeline
from detcli.config.loading import override
from detcli.core.geometry.resize import resized_box
from detcli.embed.board import make_board
from detcli.embed.folder import write_folder
from detcli.embed.frames import GivenFrame, made_up_frame, read_frames

from tests.support import ROOT, synthetic
from tests.support.random_models import random_model
from tests.support.stated import STATED, stated_config
from tests.support.toolchains import PROGRAMS

FACES = ["--config", ROOT / "configs" / "blazeface.yaml", "--set", "nms.max_detections=10"]
TOO_MANY_CANDIDATES = -5
_STATUSES = {"decodes to": -4, "NaN or infinite": -1, "has the class id": -2, " holds ": -3, "size is needed": -8}


@dataclass
class Embedded:
    folder: Path
    pipeline: Pipeline
    frames: list

    def constant(self, name):
        return int(re.search(rf"#define DETECTOR_{name} (\d+)", (self.folder / "detector.h").read_text())[1])

    def run(self, toolchain, frames, parts=("detector.o",), thresholds=None):
        """Return each frame's status or detections from C, as `expected` does; and what the program printed.

        With `thresholds`, a pair or None for each frame, the program calls detector_detect. Without, it is released.c.
        """
        with (self.folder / "frames.bin").open("wb") as file:
            for at, (_, arrays, size) in enumerate(frames):
                head = [size.width, size.height] if size else [0, 0]
                file.write(np.int32(head + [array.nbytes for array in arrays]).tobytes())
                if thresholds:
                    file.write(np.int32(bool(thresholds[at])).tobytes() + np.float32(thresholds[at] or []).tobytes())
                file.writelines(array.tobytes() for array in arrays)
        toolchain.build(self.folder, PROGRAMS / ("driver.c" if thresholds else "released.c"), *parts)
        printed = toolchain.run(self.folder)
        results = io.BytesIO((self.folder / "found.bin").read_bytes())
        return [self._read(results) for _ in frames], printed

    def _read(self, results):
        (count,) = struct.unpack("i", results.read(4))
        if count < 0:
            return count
        masks = self.constant("MASKS")
        points = self.constant("KEYPOINTS") * self.constant("KEYPOINT_VALUES")
        width = 7 + points + 5 * self.constant("ROTATED") + 8 * masks
        words = np.frombuffer(results.read(4 * count * width), np.int32).reshape(count, width)
        if not masks:
            return words, b""
        return words[:, :-4], results.read(int(words[:, -6:-4].prod(axis=1).sum()))

    def expected(self, frame, thresholds=None):
        """Return a status; or each detection's fields as 32-bit words, and the masks' pixels."""
        pipeline = self.pipeline
        if thresholds:
            nms = replace(pipeline.config.nms, score_threshold=thresholds[0], iou_threshold=thresholds[1])
            pipeline = Pipeline(replace(pipeline.config, nms=nms))
        try:
            with np.errstate(all="ignore"):
                found = pipeline.run(frame.arrays, frame.size)
        except detcli.DetcliError as error:
            return next(status for words, status in _STATUSES.items() if words in str(error))
        fields = [found.xyxy, found.scores, np.int32(found.class_ids), np.int32(found.anchors)]
        fields += [each for each in (found.keypoints, found.rotated) if each is not None]
        if found.masks is not None:
            fields += [found.masks.windows[:, :2], found.masks.windows[:, 2:] - found.masks.windows[:, :2]]
        words = np.hstack([each.reshape(len(found), math.prod(each.shape[1:])).view(np.int32) for each in fields])
        return words, b"" if found.masks is None else found.masks.pixels.tobytes()

    def check(self, *toolchains):
        """Compile in each way, and compare on the detector's own frames, on hard ones, and at other thresholds."""
        frames = [*self.frames, *self.hard_frames()]
        score = self.pipeline.config.nms.score_threshold
        others = [(score / 4 - 0.001, 0.3), (score + 0.2, 0.6), (-1.0, 0.1)]
        thresholds = [None] * len(frames) + others + others[:2]
        frames += [self.frames[0]] * 3 + [frame for frame in frames if frame.id == "noise"] * 2
        expected = list(map(self.expected, frames, thresholds))
        may_run_out = "candidates: at most" in (self.folder / "README.md").read_text()
        assert not (may_run_out and self.pipeline.config.nms.method in ("regular", "fast"))
        for toolchain in toolchains:
            toolchain.compile(self.folder)
            for at, found in enumerate(self.run(toolchain, frames, thresholds=thresholds)[0]):
                what = f"frame {frames[at].id} at {thresholds[at]} with {toolchain.cc} {toolchain.flags}"
                if found == TOO_MANY_CANDIDATES and may_run_out and at >= len(self.frames):
                    continue
                if isinstance(found, int) or isinstance(expected[at], int):
                    assert found == expected[at], what
                else:
                    assert_array_equal(found[0], expected[at][0], what, strict=True)
                    assert found[1] == expected[at][1], f"the masks of {what}"
            for width, height, *rect in np.fromfile(self.folder / "places.bin", np.int32).reshape(900, 6).tolist():
                assert tuple(rect) == resized_box(self.pipeline.config.model, detcli.Size(width, height))

    def hard_frames(self):
        """Return frames that no model gives. Those that must be whole numbers are kept, except in the last."""
        rng, (_, first, size) = np.random.default_rng(0), self.frames[0]
        roles = [role for role, _ in self.pipeline.config.tensors.by_role()]

        def garbage(array):
            return np.frombuffer(rng.bytes(array.nbytes), array.dtype).reshape(array.shape)

        def largest(array):
            return np.full_like(array, array[np.isfinite(array)].max(initial=1))

        def noise(array):
            return rng.uniform(-2, 2, array.shape).astype(array.dtype) if array.dtype.kind == "f" else garbage(array)

        def one_nan(array):
            flat = array.flatten()
            if array.dtype.kind == "f" and array.size:
                flat[rng.integers(array.size)] = np.nan
            return flat.reshape(array.shape)

        def finite_garbage(array):
            return np.nan_to_num(garbage(array))

        changes = {
            "all equal": (largest, largest),
            "equal scores": (largest, noise),
            "equal boxes": (noise, largest),
            "noise": (noise, noise),
            "zeros": (np.zeros_like, np.zeros_like),
            "NaN": (one_nan, one_nan),
            "finite garbage": (finite_garbage, finite_garbage),
        }
        frames = []
        for name, (for_scores, for_others) in changes.items():
            by_role = {"scores": for_scores, "fused": for_scores, "count": np.copy, "class_ids": np.copy}
            arrays = [by_role.get(role, for_others)(array) for role, array in zip(roles, first, strict=True)]
            frames.append(GivenFrame(name, arrays, size))
        return [*frames, GivenFrame("garbage", [garbage(array) for array in first], None)]


def embed(folder, config, tensors=None, size=None):
    """Write a config's folder, for the frames of its input or for a list of frames' tensors by name."""
    if config.nms.max_detections is None:
        config = override(config, {"nms.max_detections": 60})
    pipeline = Pipeline(config)
    if tensors is None:
        frames = read_frames(pipeline, None, print)
    else:
        picked = [[np.ascontiguousarray(array) for array in pipeline.pick(each)] for each in tensors]
        frames = [GivenFrame(f"f{at}", arrays, size) for at, arrays in enumerate(picked)]
    write_folder(str(folder), "detector", make_board(pipeline, frames))
    return Embedded(folder, pipeline, frames)


def embed_random(folder, seed):
    """Embed the first random model from this seed whose frame is not refused."""
    rng = np.random.default_rng(seed)
    while True:
        config, tensors, size = random_model(rng)
        try:
            return embed(folder, config, [tensors], size)
        except detcli.DetcliError as error:
            if not any(words in str(error) for words in _STATUSES):
                raise


def embed_example(folder, name):
    """Embed int8 YOLO heads, a config that comes with samples, or one of `STATED`."""
    if name in STATED:
        pipeline = Pipeline(stated_config(name))
        frames = [made_up_frame(pipeline)]
        assert len(pipeline.run(frames[0].arrays, frames[0].size)) > 2
        write_folder(str(folder), "detector", make_board(pipeline, frames))
        return Embedded(folder, pipeline, frames)
    if name != "yolo":
        return embed(
            folder, detcli.load_config(ROOT / "configs" / {"ssd": "ssd_regular.yaml"}.get(name, f"{name}.yaml"))
        )
    return embed(folder, *int8_yolo(256, frames=2), detcli.Size(640, 480))


def int8_yolo(side, frames):
    """Return a config, and frames of three int8 heads like YOLO11's, channels last, with ten made-up objects each."""
    model = synthetic.make("yolov8-heads", size=(side, side), classes=80, layout="HWC")
    rng, names, quantization = np.random.default_rng(0), ["stride8", "stride16", "stride32"], (0.21, 31)
    made = []
    for _ in range(frames):
        parts, _ = model.parts(rng, *model.respond(rng, model.plant(rng, (640, 480), 10)))
        stored = np.rint(np.hstack([parts["box"], parts["scores"]]) / quantization[0] + quantization[1]).astype(np.int8)
        made.append(dict(zip(names, model.lay_out(stored), strict=True)))
    head = {"layout": "HWC", "quantization": dict(zip(("scale", "zero_point"), quantization, strict=True))}
    heads = [head | {"name": name, "stride": 8 << at} for at, name in enumerate(names)]
    return detcli.load_config("yolov8-raw", {"model.input_size": side, "tensors.fused": heads}), made
