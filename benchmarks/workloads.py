"""The tensors that the speed benchmark runs on: the real cases where they are beside the checkout, else the samples."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

import detcli
from detcli.api import Pipeline

ROOT = Path(__file__).resolve().parents[1]
CASES = ROOT.parent / "shared" / "cases"
SSD_ANCHORS = Pipeline(detcli.load_config("ssd-mobilenet-v1")).anchors.boxes[:, [1, 0, 3, 2]].copy()  # cy, cx, h, w
SSD_QUANTIZATION = {"boxes": (0.079027876, 191), "scores": (0.00390625, 0), "anchors": (0.0064530605, 0)}


@dataclass(frozen=True)
class Work:
    """Frames of {name: array}, and the NMS that everybody is to run on them."""

    family: str  # "ssd": codes and scores with a background column; "yolo": one decoded tensor, channels first
    frames: list
    method: str  # "regular", "best" (by class, one label a box) or "fast"
    threshold: float
    iou: float
    cap: int | None
    softmax: bool = False
    anchors: np.ndarray = field(default_factory=lambda: SSD_ANCHORS)

    @property
    def quantized(self):
        return self.family == "ssd" and self.frames[0]["scores"].dtype == np.uint8

    def as_float32(self):
        frames = [{name: dequantized(name, array) for name, array in frame.items()} for frame in self.frames]
        return replace(self, frames=frames)


def dequantized(name, array):
    scale, zero_point = SSD_QUANTIZATION[name]
    return (array.astype(np.float32) - zero_point) * np.float32(scale)


def _frames(case, sample):
    folder = CASES / case / "raw" if CASES.is_dir() else ROOT / "sample_data" / sample
    frames = {}
    for path in sorted(folder.glob("*.np[yz]")):
        frame, _, name = path.stem.partition(".")
        frames.setdefault(frame, {}).update({name: np.load(path)} if name else np.load(path))
    return frames


def ssd_frames():
    return _frames("ssd-mobilenet-v1", "ssd")


def ssd(method, threshold, cap):
    return Work("ssd", list(ssd_frames().values()), method, threshold, 0.6, cap)


def yolo(method, threshold):
    """YOLOX's tensors, decoded into the [1, 84, 3549] that a YOLOv8 export gives."""
    cells = np.array([(x, y, s) for s in (8, 16, 32) for y in range(416 // s) for x in range(416 // s)], np.float32)
    frames = []
    for frame in _frames("yolox-nano", "yolox").values():
        raw, stride = frame["output"][0], cells[:, 2:]
        rows = np.hstack([(raw[:, :2] + cells[:, :2]) * stride, np.exp(raw[:, 2:4]) * stride, raw[:, 5:] * raw[:, 4:5]])
        frames.append({"output0": np.ascontiguousarray(rows.T[None])})
    return Work("yolo", frames, method, threshold, 0.7, 300)


def hard_cases():
    """Inputs that a short cut could be slow on, all in the SSD's form."""
    rng = np.random.default_rng(0)
    real = ssd("regular", 0.01, 100).as_float32()
    real = replace(real, frames=real.frames[-5:])
    still = np.zeros((1, 1917, 4), np.float32)

    def with_scores(scores, boxes=None, **changes):
        frame = {"boxes": real.frames[0]["boxes"] if boxes is None else boxes, "scores": scores.astype(np.float32)}
        return replace(real, frames=[frame], **changes)

    index = np.arange(1917)
    apart = np.column_stack([index // 44 / 44, index % 44 / 44, np.full((1917, 2), 0.02)]).astype(np.float32)
    together = np.tile(np.float32([0.5, 0.5, 0.5, 0.5]), (1917, 1))
    logits = [frame | {"scores": np.log(frame["scores"] + 1e-4) + 8 * (np.arange(91) == 0)} for frame in real.frames]
    logits = [{name: array.astype(np.float32) for name, array in frame.items()} for frame in logits]
    return {
        "all scores equal": with_scores(np.full((1, 1917, 91), 0.5)),
        "every box overlapping": with_scores(rng.random((1, 1917, 91)), still, anchors=together),
        "none overlapping, no cap": with_scores(rng.random((1, 1917, 11)), still, anchors=apart, cap=None),
        "one class": with_scores(rng.random((1, 1917, 2))),
        "1,200 classes": with_scores(rng.random((1, 1917, 1201)) ** 200),
        "softmax scores": replace(real, frames=logits, softmax=True),
        "no cap": replace(real, cap=None),
    }


def clustered_boxes(count, far_away=False):
    """Boxes in clusters of ten, over a scene that grows with their number."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(0, 200 * (count / 10) ** 0.5, (count // 10, 2)).repeat(10, axis=0)
    sides = rng.uniform(20, 60, (count // 10, 2)).repeat(10, axis=0) * rng.uniform(0.85, 1.15, (count, 2))
    centres += rng.normal(0, 3, (count, 2))
    boxes = np.hstack([centres - sides / 2, centres + sides / 2])[rng.permutation(count)].astype(np.float32)
    scores = (rng.permutation(count).astype(np.float32) + 1) / (count + 1)
    if far_away:
        boxes[scores.argmax()] += 1e7
    return boxes, scores
