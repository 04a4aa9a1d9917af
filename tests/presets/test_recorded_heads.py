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

from tests.support import ENGINES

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


@pytest.mark.parametrize(
    ("name", "preset", "overrides"),
    [("pose", "yolov8-pose", {}), ("pose", "yolov8-raw", RAW_POSE), ("end-to-end", "yolo26", {})],
)
def test_ultralytics(name, preset, overrides, engine):
    config = detcli.load_config(preset, overrides | {"model.input_size": "96x64"})
    check(f"ultralytics-{name}", config, engine, detcli.Size(3775, 1571))


@pytest.mark.parametrize(("preset", "size"), [("retinanet", "64x32"), ("fcos", "128x64")])
def test_torchvision(preset, size, engine):
    config = detcli.load_config(preset, {"model.input_size": size})
    check(f"torchvision-{preset}", config, engine, config.model.input_size)


def test_torchvision_ssdlite(engine):
    anchors = {"type": "default_box", "strides": [16, 32, 64, 128, 256, 512], "aspect_ratios": [[2, 3]] * 6}
    overrides = {
        "model.input_size": "128x96",
        "anchors": anchors | {"min_scale": 0.2, "max_scale": 0.95},
        "decode.scales": {"x": 10, "y": 10, "w": 5, "h": 5},
        "scores": {"activation": "softmax", "background": 0},
        "nms": {"score_threshold": 0.001, "iou_threshold": 0.55, "level_top_k": None, "top_k": 300},
    }
    config = detcli.load_config("retinanet", overrides)
    check("torchvision-ssdlite", config, engine, config.model.input_size)
