"""Presets on real models' tensors, against the detections that each model's own framework made of them.

recorded/ holds the results for sample_data/, and two more runs on its photos, which sample_data/README.md describes.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import detcli

from tests.support import ENGINES, ROOT, run

RECORDED = Path(__file__).parent / "recorded"
each_engine = pytest.mark.parametrize("engine", ENGINES)


def check(boxes, scores, classes, keypoints, expected, unit):
    """A few float32 steps apart at most: the frameworks' exp and sigmoid are not rounded alike."""
    order = np.argsort(-np.float32(expected["scores"]), kind="stable")  # some frameworks go by class
    assert list(classes) == np.take(expected["classes"], order).tolist()
    assert_allclose(scores, np.take(expected["scores"], order), rtol=0, atol=2e-7)
    tolerance = 1e-4 if unit == "pixels" else 5e-7
    assert_allclose(np.reshape(boxes, (-1, 4)), np.reshape(expected["boxes"], (-1, 4))[order], rtol=0, atol=tolerance)
    if expected.get("keypoints"):
        assert_allclose(keypoints, np.take(expected["keypoints"], order, axis=0), rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("config", "name", "settings"),
    [
        ("ssd_fast", "ssd_fast", []),
        ("ssd_regular", "ssd_regular", []),
        ("prior_box", "ultraface", []),
        ("prior_box", "ultraface_low_threshold", ["--set", "nms.score_threshold=0.1"]),
        ("yolox", "yolox_class_agnostic", []),
        ("yolox", "yolox_class_aware", ["--set", "nms.method=regular"]),
        ("blazeface", "blazeface", []),
        ("blazeface", "blazeface_low_threshold", ["--set", "nms.score_threshold=0.2"]),
    ],
)
def test_the_example_configs(config, name, settings, tmp_path):
    expected = json.loads((RECORDED / f"{name}.json").read_text())
    unit = expected["box_unit"]
    arguments = ["--config", ROOT / "configs" / f"{config}.yaml", "--set", f"output.coordinates={unit}", *settings]
    done = run("postprocess", *arguments, "--output", "-", cwd=tmp_path)
    assert "warning" not in done.stderr or config == "ssd_regular"  # at 0.01, unused classes score too
    frames = {frame["id"]: frame for frame in map(json.loads, done.stdout.splitlines())}
    assert frames.keys() == expected["images"].keys()
    for frame, image in expected["images"].items():
        fields = (
            [row.get(key) for row in frames[frame]["detections"]] for key in ("box", "score", "class_id", "keypoints")
        )
        check(*fields, image, unit)


@each_engine
def test_blazeface_full(engine):
    case = dict(np.load(RECORDED / "blazeface-full.npz"))
    config = detcli.load_config("blazeface-full", {"output.coordinates": "normalized"})
    found = detcli.Postprocessor(config, engine=engine)(case, image_size=detcli.Size(192, 144))
    expected = {name: case[f"out_{name}"].tolist() for name in ("boxes", "scores", "keypoints")} | {"classes": [0]}
    check(found.xyxy, found.scores, found.class_ids, found.keypoints, expected, "normalized")


@each_engine
def test_detr(engine):
    case = dict(np.load(RECORDED / "detr.npz"))
    found = detcli.Postprocessor(detcli.load_config("detr"), engine=engine)(case, image_size=detcli.Size(600, 400))
    expected = {"boxes": case["out_boxes"], "scores": case["out_scores"], "classes": case["out_labels"]}
    check(found.xyxy, found.scores, found.class_ids, None, expected, "pixels")
