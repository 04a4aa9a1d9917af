"""Whole heads against their frameworks' own post-processing, recorded on random values.

The ultralytics-* files are heads of Ultralytics 8.4.190 with random weights, then its non_max_suppression, scale_boxes
and scale_coords. The torchvision-* files are postprocess_detections of torchvision 0.29, with each model's own anchor
generator and thresholds. No trained model took part.
"""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import detcli
from detcli.config.loading import build_config

from support import ENGINES

RECORDED = Path(__file__).parent / "recorded"
pytestmark = pytest.mark.parametrize("engine", ENGINES)


def check(name, config, engine, size):
    case = dict(np.load(RECORDED / f"{name}.npz"))
    found = detcli.Postprocessor(config, engine=engine)(case, image_size=size)
    tolerance = 1e-6 * size.width  # a few float32 steps of the largest coordinate
    assert_array_equal(found.class_ids, case["out_classes"])
    assert_allclose(found.scores, case["out_scores"], rtol=0, atol=2e-7)
    assert_allclose(found.xyxy, case["out_boxes"], rtol=0, atol=tolerance)
    if "out_keypoints" in case:
        assert_allclose(found.keypoints[..., :2], case["out_keypoints"][..., :2], rtol=0, atol=tolerance)
        assert_allclose(found.keypoints[..., 2], case["out_keypoints"][..., 2], rtol=0, atol=2e-7)


RAW_POSE = {
    "model.labels": ["person"],
    "tensors.fields": ["boxes", "scores", "keypoints"],
    "keypoints": {"count": 17, "values": 3, "scale": 2, "offset": -0.5, "activation": "sigmoid"},
}
END_TO_END = {
    "tensors.fused.layout": "NC",
    "tensors.fields": ["boxes", "scores", "class_ids"],
    "decode.format": "xyxy",
    "nms.method": "none",
}


@pytest.mark.parametrize(
    ("name", "preset", "overrides"),
    [("pose", "yolov8-pose", {}), ("pose", "yolov8-raw", RAW_POSE), ("end-to-end", "yolov8", END_TO_END)],
)
def test_ultralytics(name, preset, overrides, engine):
    config = detcli.load_config(preset, overrides | {"model.input_size": "96x64"})
    check(f"ultralytics-{name}", config, engine, detcli.Size(3775, 1571))


PYRAMID = [8, 16, 32, 64, 128]
CENTRE_SIZE = {"type": "center_size", "format": "cxcywh", "max_log_size": np.log(1000 / 16)}
TORCHVISION = {
    "ssdlite": {
        "model.input_size": "128x96",
        "anchors": {"type": "default_box", "strides": [16, 32, 64, 128, 256, 512], "aspect_ratios": [[2, 3]] * 6},
        "anchors.min_scale": 0.2,
        "anchors.max_scale": 0.95,
        "decode": CENTRE_SIZE | {"scales": {"x": 10, "y": 10, "w": 5, "h": 5}},
        "scores": {"activation": "softmax", "background": 0},
        "nms": {"score_threshold": 0.001, "iou_threshold": 0.55, "top_k": 300, "max_detections": 300},
    },
    "retinanet": {
        "model.input_size": "64x32",
        "anchors": {"type": "anchor_generator", "strides": PYRAMID, "aspect_ratios": [[0.5, 1, 2]] * 5},
        "anchors.sizes": [[32, 40, 50], [64, 80, 101], [128, 161, 203], [256, 322, 406], [512, 645, 812]],
        "decode": CENTRE_SIZE,
        "scores": {"activation": "sigmoid"},
        "nms": {"score_threshold": 0.05, "iou_threshold": 0.5, "max_detections": 300},
    },
    "fcos": {
        "model.input_size": "128x64",
        "tensors.objectness.name": "bbox_ctrness",
        "anchors": {"type": "points", "offset": 0, "strides": PYRAMID},
        "decode": {"type": "distance"},
        "scores": {"activation": "sigmoid", "combine": "geometric_mean"},
        "nms": {"score_threshold": 0.2, "iou_threshold": 0.6, "max_detections": 100},
    },
}


@pytest.mark.parametrize("name", TORCHVISION)
def test_torchvision(name, engine):
    common = {
        "compat": "torchvision",
        "tensors": {"boxes": {"name": "bbox_regression"}, "scores": {"name": "cls_logits"}},
        "nms": {"method": "regular", "clip": True},
    }
    config = build_config(common, TORCHVISION[name])
    check(f"torchvision-{name}", config, engine, config.model.input_size)
