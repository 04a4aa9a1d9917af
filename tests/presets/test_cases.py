"""Every expected file of every real case, and each NPU form. SSD MobileNet's are in core/test_tflite.py."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import detcli
from detcli.core.geometry.rotated import corners
from detcli.readers.anchors import load_anchors

from tests.support import CASES, ENGINES, call, case_expected, case_frames, needs_cases
from tests.support.cases import EXPECTED, FORMS, case_config, make_form

pytestmark = needs_cases
each_engine = pytest.mark.parametrize("engine", ENGINES)
# Each case's README measures how far exact arithmetic is from its framework's; this allows twice that, and a little.
WIDER = {"nanodet-plus-m": 1.3e-4, "yolo11n-obb-untrained": 3e-4}
WIDER["emza-ssd-int8-grey"] = 1.3e-4  # two float32 steps, at coordinates over 512


def check_case(config, engine, case, name):
    """A few float32 steps apart at most: the frameworks' exp and sigmoid are not rounded alike."""
    expected, frames = case_expected(case, name), case_frames(case)
    assert frames.keys() == expected["images"].keys()
    postprocess = detcli.Postprocessor(config, engine=engine)
    for frame, image in expected["images"].items():
        found = postprocess(frames[frame], image_size=detcli.Size(image["width"], image["height"]))
        order = np.argsort(-np.float32(image["scores"]), kind="stable")  # some frameworks go by class or by query
        assert found.class_ids.tolist() == np.take(image["classes"], order).tolist()
        assert_allclose(found.scores, np.take(image["scores"], order), rtol=0, atol=3e-7 if "detr" in case else 2e-7)
        columns = {"boxes": found.xyxy, "keypoints": found.keypoints, "rotated_boxes": found.rotated}
        if case == "fastestdet":  # its publisher cuts the corners to whole pixels
            columns["boxes"] = np.trunc(found.xyxy)
        if "corners" in image:
            columns["corners"] = corners(found.rotated)
        tolerance = 5e-7 if expected["box_unit"] == "normalized" else WIDER.get(case, 1e-4)
        for key in columns.keys() & image.keys():
            assert_allclose(columns[key].ravel(), np.array(image[key])[order].ravel(), rtol=0, atol=tolerance)
        if "masks" in image:
            assert found.masks.rle() == [image["masks"][at] for at in order]


@each_engine
@pytest.mark.parametrize(("case", "name"), [each for each in EXPECTED if each[0] != "ssd-mobilenet-v1"])
def test_a_case(case, name, engine):
    check_case(case_config(case, name), engine, case, name)


def test_no_case_is_left_out():
    cases = {path.parent.name for path in CASES.glob("*/expected*.json")}
    assert cases - {case for case, _ in EXPECTED} == {"yolo11n-tiled"}


@each_engine
@pytest.mark.parametrize("case", ["caffe-yufacedetectnet", "openvino-face-0004"])
def test_priors_from_the_models_own_file(case, engine):
    anchors, path = load_anchors(case_config(case)), CASES / case / "priors.npy"
    assert_array_equal([[anchors.boxes.ravel(), anchors.variances.ravel()]], np.load(path))
    config = case_config(case, "expected.json", {"anchors": {"type": "file", "path": path}})
    check_case(config, engine, case, "expected.json")


@pytest.mark.parametrize("form", FORMS)
def test_a_form(form, tmp_path):
    config = make_form(form, tmp_path)
    truth = {line["id"]: line["detections"] for line in map(json.loads, (tmp_path / "truth.jsonl").open())}
    for engine in ENGINES:
        options = ["--config", config, "--sizes", tmp_path / "sizes.json", "--engine", engine]
        call("postprocess", tmp_path / "dump", *options, "--output", tmp_path / engine)
        lines = map(json.loads, (tmp_path / engine / "detections.jsonl").read_text().splitlines())
        found = {line["id"]: line["detections"] for line in lines}
        assert found.keys() == truth.keys()
        for frame, rows in truth.items():
            for key, tolerance in {"class_id": 0, "score": 1e-6, "box": 0.01}.items():
                assert_allclose([row[key] for row in found[frame]], [row[key] for row in rows], rtol=0, atol=tolerance)
