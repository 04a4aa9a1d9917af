"""Every recorded run of a post-processing operator, from its attributes to its own output tensors."""

import json

import numpy as np
import pytest

from detcli.api import Pipeline
from detcli.config.loading import load_config
from detcli.config.schema import Input
from detcli.guess.init.fitting import fit_to_dump
from detcli.importers.formats import import_file
from detcli.importers.saving import save_draft
from detcli.writers.operators import detection_output_arrays, operator_size, tflite_arrays

from tests.support import ENGINES, ROOT, Golden, golden, run

engines = pytest.mark.parametrize("engine", ENGINES)
OPENVINO = (
    "openvino-DetectionOutput",
    "openvino-DetectionOutput_corner_size",
    "openvino-DetectionOutput_decrease_ties",
)


def write_case(case, folder):
    """Save the case's description and a dump of all the operator's inputs, anchors included."""
    (folder / "op.json").write_text(json.dumps(case.meta))
    inputs = {name[3:]: array for name, array in case.items() if name.startswith("in_")}
    np.savez(folder / "frame.npz", **inputs)
    return inputs


def detect(case, folder, engine, result_format):
    inputs = write_case(case, folder)
    draft = import_file(str(folder / "op.json"))
    fit_to_dump(draft, Input(path=(str(folder / "frame.npz"),)))
    save_draft(draft, str(folder / "config.yaml"))
    pipeline = Pipeline(load_config(folder / "config.yaml"), engine)
    frames = list(zip(*pipeline.pick(inputs), strict=True))
    plan = pipeline.plan(frames[0])
    return [pipeline.run(frame, operator_size(result_format, plan)) for frame in frames], plan


def check_tflite(found, case):
    """LiteRT dequantises most scores by a second formula, whose last bit can differ unless the zero point is 0."""
    for name in ("detection_boxes", "detection_classes", "num_detections"):
        np.testing.assert_array_equal(found[name], case[f"out_{name}"], strict=True)
    zero_point = case.params.get("quantization", {}).get("class_predictions", {}).get("zero_point", 0)
    np.testing.assert_array_max_ulp(found["detection_scores"], case["out_detection_scores"], 1 if zero_point else 0)


def check_rows(found, expected, exact):
    """The last four columns are a box, which may have passed through exp."""
    assert found.shape == expected.shape
    np.testing.assert_array_equal(found[..., :-4], expected[..., :-4])
    np.testing.assert_allclose(found, expected, rtol=0 if exact else 1e-5, atol=0 if exact else 1e-6)


def check_paddle(found, case):
    check_rows(found["out"], case["out_out"], exact=case.meta["operator"] == "multiclass_nms3")
    np.testing.assert_array_equal(found["index"], case["out_index"])
    np.testing.assert_array_equal(found["nms_rois_num"], case["out_nms_rois_num"])


@engines
@golden("litert-TFLite_Detection_PostProcess")
def test_tflite(case, engine, tmp_path):
    (found,), plan = detect(case, tmp_path, engine, "tflite")
    check_tflite(tflite_arrays(found, plan), case)


@engines
@golden(*OPENVINO)
def test_openvino(case, engine, tmp_path):
    found = detection_output_arrays(*detect(case, tmp_path, engine, "detection-output"))
    check_rows(found["detections"], case["out_detections"], exact=False)


@engines
@golden("paddle-multiclass_nms3", "paddle-detection_output")
def test_paddle(case, engine, tmp_path):
    check_paddle(detection_output_arrays(*detect(case, tmp_path, engine, "detection-output")), case)


def through_commands(name, folder, result_format, *options):
    case = Golden(ROOT / "tests" / "golden" / f"{name}.npz")
    for key, array in write_case(case, folder).items():
        np.save(folder / f"{key}.npy", array)
    run("init", "--from", "op.json", "--output", "c.yaml", *options, cwd=folder)
    run("postprocess", "--config", "c.yaml", "frame.npz", "--output", "out", "--format", result_format, cwd=folder)
    (path,) = (folder / "out").rglob("frame.np?")
    return np.load(path), case


def test_the_commands_give_tflites_tensors_with_anchors_beside_the_config(tmp_path):
    names = ["--set", "tensors.boxes.name=box_encodings", "--set", "tensors.scores.name=class_predictions"]
    check_tflite(*through_commands("litert-TFLite_Detection_PostProcess/012", tmp_path, "tflite", *names))


def test_the_commands_give_openvinos_rows_for_a_batch(tmp_path):
    options = ["--tensors", "frame.npz", "--set", "anchors.path=proposals.npy"]
    found, case = through_commands("openvino-DetectionOutput/007", tmp_path, "detection-output", *options)
    check_rows(found, case["out_detections"], exact=False)


def test_the_commands_give_paddles_rows_with_variances_in_a_file(tmp_path):
    settings = ["anchors.path=prior_box.npy", "anchors.variances=prior_box_var.npy", "tensors.boxes.name=target_box"]
    options = [word for setting in settings for word in ("--set", setting)]
    check_paddle(*through_commands("paddle-detection_output/003", tmp_path, "detection-output", *options))
