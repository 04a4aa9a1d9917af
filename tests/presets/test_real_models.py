"""Presets on real models' tensors, against the detections that each model's own framework made of them.

recorded/ holds the results for sample_data/, and two more runs on its photos, which sample_data/README.md describes.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import detcli
from detcli.config.loading import build_config
from detcli.readers.anchors import load_anchors

from support import CASES, ENGINES, ROOT, case_expected, case_frames, needs_cases, run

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


def check_case(config, engine, case, name):
    expected, frames = case_expected(case, name), case_frames(case)
    assert frames.keys() == expected["images"].keys()
    postprocess = detcli.Postprocessor(config, engine=engine)
    for frame, image in expected["images"].items():
        found = postprocess(frames[frame], image_size=detcli.Size(image["width"], image["height"]))
        check(found.xyxy, found.scores, found.class_ids, found.keypoints, image, expected["box_unit"])


@needs_cases
@each_engine
@pytest.mark.parametrize(
    ("preset", "case", "name", "overrides"),
    [
        ("ultraface-rfb-320", "ultraface-rfb-320", "expected.json", {}),
        ("ultraface-rfb-320", "ultraface-rfb-320", "expected_low_threshold.json", {"nms.score_threshold": 0.1}),
        ("blazeface-short", "blazeface-short", "expected.json", {}),
        ("blazeface-short", "blazeface-short", "expected_low_threshold.json", {"nms.score_threshold": 0.2}),
        ("yolox", "yolox-nano", "expected_class_agnostic.json", {}),
        ("yolox", "yolox-nano", "expected_class_aware.json", {"nms.method": "regular"}),
    ],
)
def test_presets(preset, case, name, overrides, engine):
    unit = case_expected(case, name)["box_unit"]
    check_case(detcli.load_config(preset, overrides | {"output.coordinates": unit}), engine, case, name)


def detection_output(compat, size, kind, layers, **nms):
    return {
        "compat": compat,
        "model": {"input_size": size},
        "tensors": {"boxes": {"name": "loc", "layout": "flat"}, "scores": {"name": "conf", "layout": "flat"}},
        "anchors": {"type": kind, "layers": layers, "variances": [0.1, 0.1, 0.2, 0.2]},
        "decode": {"type": "center_size", "format": "cxcywh"},
        "scores": {"background": 0},
        "nms": {"method": "regular", "score_threshold": 0.01, **nms},
        "output": {"coordinates": "normalized"},
    }


SQUARES = {8: [10, 16, 24], 16: [32, 48], 32: [64, 96], 64: [128, 192, 256]}
CLUSTERS = {
    "widths": [9.4, 25.1, 14.7, 34.7, 143.0, 77.4, 128.8, 51.1, 75.6],
    "heights": [15.0, 39.6, 25.5, 63.2, 227.5, 162.9, 124.5, 105.1, 72.6],
}
PRIOR_BOX_MODELS = {
    "caffe-yufacedetectnet": detection_output(
        "caffe",
        "320x240",
        "prior_box",
        [{"stride": stride, "step": stride, "min_sizes": sizes} for stride, sizes in SQUARES.items()],
        iou_threshold=0.15,
        top_k=100,
        max_detections=50,
    ),
    "openvino-face-0004": detection_output(
        "openvino",
        300,
        "clustered",
        [{"stride": 16, "step": 16, "clip": False, **CLUSTERS}],
        iou_threshold=0.45,
        top_k=400,
        max_detections=200,
    ),
}


@needs_cases
@pytest.mark.parametrize("case", PRIOR_BOX_MODELS)
def test_generated_priors_are_the_models_own(case):
    anchors = load_anchors(build_config(PRIOR_BOX_MODELS[case]))
    assert_array_equal([[anchors.boxes.ravel(), anchors.variances.ravel()]], np.load(CASES / case / "priors.npy"))


@needs_cases
@each_engine
@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize("case", PRIOR_BOX_MODELS)
def test_prior_box_models(case, from_file, engine):
    overrides = {"anchors": {"type": "file", "path": CASES / case / "priors.npy"}} if from_file else {}
    check_case(build_config(PRIOR_BOX_MODELS[case], overrides), engine, case, "expected.json")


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
