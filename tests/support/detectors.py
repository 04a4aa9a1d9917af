"""Made-up detectors that behave as trained ones do: the anchors near an object score high and point at it."""

import numpy as np

from detcli.config.loading import build_config, load_config, override
from detcli.core.geometry.boxes import to_cxcywh
from detcli.frames.inventory import find_sources
from detcli.frames.sizes import ImageSizes
from detcli.readers.anchors import load_anchors
from detcli.readers.tensors.wanted import Wanted

from tests.support import ROOT
from tests.support import planted_forms as forms

WIDTH, HEIGHT = 352, 224
LAYERS = [
    {"stride": 16, "min_sizes": [28, 44], "aspect_ratios": [2], "flip": True},
    {"stride": 32, "min_sizes": [70, 110], "aspect_ratios": [2], "flip": True},
]
SCALES = {"x": 8, "y": 8, "w": 4, "h": 4}
PRIORS = {"type": "prior_box", "layers": LAYERS}
POINTS = {"type": "points", "strides": [8, 16, 32], "offset": 0.5}
YOLO = {"type": "yolo", "strides": [16, 32], "sizes": [[[30, 36], [52, 44]], [[70, 90], [120, 100]]]}
# Each kind's anchors, its decode, and how its scores are made.
KINDS = {
    "priors": (PRIORS, {"type": "center_size", "format": "cycxhw", "scales": SCALES}, "softmax"),
    "corners": (PRIORS, {"type": "corner_size", "variances": [0.1] * 4}, "idle background"),
    "distances": (POINTS, {"type": "distance"}, "sigmoid"),
    "bins": (POINTS, {"type": "distance", "bins": 12}, "sigmoid"),
    "yolo": (YOLO, {"type": "yolo", "scale_x_y": 2, "size": "square"}, "objectness"),
}


def _logit(probabilities):
    probabilities = np.clip(probabilities, 1e-4, 1 - 1e-4)
    return np.log(probabilities / (1 - probabilities))


def _encode(decode, anchors, strides, boxes):
    """`anchors` and `boxes` are centres and sizes in pixels."""
    shift, ratio = boxes[:, :2] - anchors[:, :2], boxes[:, 2:] / anchors[:, 2:]
    if decode["type"] == "center_size":
        return np.hstack([8 * shift / anchors[:, 2:], 4 * np.log(ratio)])[:, [1, 0, 3, 2]]
    if decode["type"] == "corner_size":
        growth = (ratio - 1) / 2
        return 10 * np.hstack([shift / anchors[:, 2:] - growth, shift / anchors[:, 2:] + growth])
    if decode["type"] == "yolo":
        return _logit(np.hstack([(shift / strides + 1) / 2, np.sqrt(ratio) / 2]))
    sides = np.hstack([boxes[:, 2:] / 2 - shift, boxes[:, 2:] / 2 + shift]).clip(0) / strides
    if "bins" not in decode:
        return sides
    weights = 1 - np.abs(np.arange(decode["bins"]) - sides.clip(0, decode["bins"] - 1)[..., None])
    return np.log(weights.clip(1e-3)).reshape(len(sides), -1) + 3


def _frame(rng, decode, anchors, strides, objects, classes, noise):
    """Return the codes, and each row's chance of each class."""
    points = decode["type"] == "distance"
    usual = anchors * ([1, 1, 4, 4] if points else 1)
    boxes = usual + rng.normal(0, 1, usual.shape) * np.hstack([0.3 * strides] * 2 + [0.15 * usual[:, 2:]])
    chances = np.exp(rng.normal(-5, 0.6, (len(anchors), classes)))
    for at in range(objects):
        centre = np.array([(at + rng.uniform(0.4, 0.6)) / objects * WIDTH, rng.uniform(0.3, 0.7) * HEIGHT])
        box = np.array([*centre, *rng.uniform(36, 90, 2)])
        reach = 0.9 * strides if decode["type"] == "yolo" else np.maximum(0.3 * box[2:], 0.8 * strides)
        near = (np.abs(anchors[:, :2] - centre) < reach).all(axis=1)
        near &= (np.abs(np.log(usual[:, 2:] / box[2:])) < 0.6).all(axis=1)
        boxes[near] = box + rng.normal(0, noise, (near.sum(), 4)) * np.tile(box[2:], 2)
        chances[near, rng.integers(classes)] = rng.uniform(0.45, 0.93, near.sum())
    return _encode(decode, anchors, strides, boxes), chances


def made_up(kind, folder, frames=4, objects=3, classes=5, noise=0.015, seed=0):
    """Return a detector with float tensors, one for each role, and a config that is right for them."""
    anchors, decode, scoring = KINDS[kind]
    background = scoring in ("softmax", "idle background")
    roles = ["boxes", "scores"] + ["objectness"] * (scoring == "objectness")
    config = build_config(
        {
            "model": {"input_size": f"{WIDTH}x{HEIGHT}", "labels": [f"thing{at}" for at in range(classes)]},
            "tensors": {role: {"name": role} for role in roles},
            "anchors": anchors,
            "decode": decode,
            "scores": {"activation": "softmax" if scoring == "softmax" else "sigmoid"}
            | ({"background": 0, "class_offset": -1} if background else {}),
            "nms": {"method": "regular", "score_threshold": 0.3, "iou_threshold": 0.45},
        }
    )
    table = load_anchors(config)
    centres = to_cxcywh(table.normalized_xyxy(config.model.input_size)) * [WIDTH, HEIGHT, WIDTH, HEIGHT]
    strides = np.repeat([level.stride[0] for level in table.levels], [level.count for level in table.levels])[:, None]
    rng, made = np.random.default_rng(seed), {}
    for frame in range(frames):
        codes, chances = _frame(rng, decode, centres, strides, objects, classes, noise)
        tensors = {"boxes": codes, "scores": _logit(chances)}
        if scoring == "softmax":
            rest = (1 - chances.sum(axis=1, keepdims=True)).clip(0.02)
            tensors["scores"] = np.log(np.hstack([rest, chances])) + rng.normal(4, 0.5, rest.shape)
        elif scoring == "idle background":
            tensors["scores"] = np.hstack([rng.normal(-7, 0.1, (len(codes), 1)), tensors["scores"]])
        elif scoring == "objectness":
            best = chances.max(axis=1, keepdims=True)
            tensors |= {"objectness": _logit(best), "scores": _logit(0.95 * (chances / best) ** 3)}
        made[f"frame{frame}"] = {name: array[None].astype("f4") for name, array in tensors.items()}
    return forms.Detector(config, made, {}, folder)


def sample_detector(name, folder):
    """Return the real detector of `configs/NAME.yaml`, with its frames from sample_data."""
    config = load_config(ROOT / "configs" / f"{name}.yaml")
    frames = {source.id: dict(source.load()) for source in find_sources(config.input, Wanted.of(config))}
    sizes = {frame: ImageSizes(config.input).lookup(frame) for frame in frames}
    return forms.Detector(override(config, {"input.images": None}), frames, sizes, folder)
