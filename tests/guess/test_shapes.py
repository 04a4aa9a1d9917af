"""Proposals from output shapes alone, with the shapes of published models."""

import pytest

from detcli.config.loading import build_config
from detcli.config.values import Size
from detcli.guess.boxes.grids import Similarity, find_pyramids
from detcli.guess.facts import Facts
from detcli.guess.init.shapes import propose
from detcli.guess.known import presets
from detcli.readers.anchors import load_anchors


def heads(*channels, sides=(80, 40, 20), first=True):
    return {f"{c}-{s}": (1, c, s, s) if first else (1, s, s, c) for c in channels for s in sides}


GATED = ("boxes", "objectness", "scores")
# Shapes, the input's side, then the decode's type, the anchors' type and the fused fields.
MODELS = {
    "ssd": ({"a": (1, 1917, 91), "b": (1, 1917, 4)}, 300, "center_size", "ssd", ()),
    "efficientdet": ({"a": (1, 49104, 90), "b": (1, 49104, 4)}, 512, "center_size", "efficientdet|multiscale", ()),
    "yolox": ({"a": (1, 8400, 85)}, 640, "grid", "points", GATED),
    "yolov5": ({"a": (1, 25200, 8)}, 640, "decoded", None, GATED),
    "yolov5 raw": (heads(255), 640, "yolo", "yolo", GATED),
    "yolov8": ({"a": (1, 84, 8400)}, 640, "decoded", None, ("boxes", "scores")),
    "yolov8 pose": ({"a": (1, 56, 8400)}, 640, "decoded", None, ("boxes", "scores", "keypoints")),
    "yolov8 raw": (heads(144), 640, "distance", "points", ("boxes", "scores")),
    "yolov8 split": (heads(64, 80, first=False), 640, "distance", "points", ()),
    "yolov10": ({"a": (1, 300, 6)}, 640, "decoded", None, ("boxes", "scores", "class_ids")),
    "detr": ({"a": (1, 100, 92), "b": (1, 100, 4)}, 800, "decoded", None, ()),
    "blazeface": ({"a": (1, 896, 16), "b": (1, 896, 1)}, 128, "linear", "mediapipe", ()),
    "scrfd": ({f"{n}-{c}": (n, c) for n in (12800, 3200, 800) for c in (1, 4, 10)}, 640, "distance", "points", ()),
}


@pytest.mark.parametrize("with_presets", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_the_likeliest_proposal(name, with_presets):
    shapes, side, decode, anchors, fields = MODELS[name]
    draft = propose(shapes, Facts(Size(side, side)), presets() if with_presets else {})
    config = build_config(draft.tree)
    assert (draft.tree["decode"]["type"], config.tensors.fields) == (decode, fields)
    assert draft.tree.get("anchors", {"type": ""})["type"] in (anchors or "").split("|")
    assert {tensor.name for tensor in config.tensors.all()} == shapes.keys()
    assert anchors is None or len(load_anchors(config))


def test_a_classifier_has_none():
    assert propose({"a": (1, 1000)}, Facts(Size(224, 224)), presets()) is None


@pytest.mark.parametrize(
    ("rows", "size", "story"),
    [
        (1917, (300, 300), "19x19x3 + 10x10x6 + 5x5x6 + 3x3x6 + 2x2x6 + 1x1x6"),
        (2034, (320, 320), "20x20x3 + 10x10x6 + 5x5x6 + 3x3x6 + 2x2x6 + 1x1x6"),
        (8400, (640, 640), "80x80 + 40x40 + 20x20"),
        (5040, (640, 384), "80x48 + 40x24 + 20x12"),
        (49104, (512, 512), "64x64x9 + 32x32x9 + 16x16x9 + 8x8x9 + 4x4x9"),
        (8732, (300, 300), "38x38x4 + 19x19x6 + 10x10x6 + 5x5x6 + 3x3x4 + 1x1x4"),
    ],
)
def test_row_counts_tell_their_story(rows, size, story):
    assert str(find_pyramids([rows], Size(*size), Similarity(None), by_anchor=False)[0]) == story
