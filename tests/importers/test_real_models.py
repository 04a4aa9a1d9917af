"""Published model files against their frameworks' own results and anchors."""

import json

import numpy as np
import pytest

from detcli.config.loading import load_config
from detcli.importers.formats import import_file
from detcli.importers.saving import save_draft
from detcli.readers.anchors import load_anchors

from tests.support import CASES, case_expected, needs_cases, run

pytestmark = needs_cases
FILES = CASES / "model-files"
YUFACE_XML = "../model-files/openvino/yufacedetectnet-open-v1-320x240.xml"


def config_of(path, folder):
    save_draft(import_file(str(path)), str(folder / "c.yaml"))
    return load_config(folder / "c.yaml")


@pytest.mark.parametrize("with_dump", [False, True])
@pytest.mark.parametrize(
    ("case", "model", "results"),
    [
        ("ssd-mobilenet-v1", "detect.tflite", "expected_fast.json"),
        ("caffe-yufacedetectnet", "yufacedetectnet-open-v1.prototxt", "expected.json"),
        ("caffe-yufacedetectnet", YUFACE_XML, "expected.json"),
        ("openvino-face-0004", "face-detection-retail-0004.xml", "expected.json"),
    ],
)
def test_init_then_postprocess_gives_the_frameworks_results(case, model, results, with_dump, tmp_path):
    raw, config = CASES / case / "raw", tmp_path / "c.yaml"
    made = run("init", "--from", CASES / case / model, "--output", config, *(["--tensors", raw] if with_dump else []))
    checks = {line.split(": ")[1] for line in made.stderr.splitlines()[:-2]}
    assert {"model.labels"} <= checks <= {"model.labels", "model.resize"}
    options = ["--sizes", CASES / case / "sizes.json", "--set", "output.coordinates=normalized", "--output", "-"]
    lines = run("postprocess", "--config", config, *([] if with_dump else [raw]), *options).stdout.splitlines()
    found = {frame["id"]: frame["detections"] for frame in map(json.loads, lines)}
    expected = case_expected(case, results)["images"]
    assert found.keys() == expected.keys()
    for name, image in expected.items():
        assert [one["class_id"] for one in found[name]] == image["classes"]
        np.testing.assert_array_equal(np.float32([one["score"] for one in found[name]]), np.float32(image["scores"]))
        np.testing.assert_allclose([one["box"] for one in found[name]], image["boxes"], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "path",
    [
        path
        for kind in ("caffe", "tensorflow")
        for path in sorted(FILES.glob(f"{kind}/*"))
        if "inception" not in path.name
    ],
    ids=lambda path: path.stem,
)
def test_anchors_equal_the_frameworks(path, tmp_path):
    config = config_of(path, tmp_path)
    anchors, expected = load_anchors(config), np.load(FILES / "expected-anchors" / f"{path.stem}.npz")
    assert [[level.grid.height, level.grid.width] for level in anchors.levels] == expected["grids"].tolist()
    if "priors" in expected:
        corners, variances = expected["priors"].reshape(2, -1, 4)
        assert (variances == np.float32(config.decode.variances)).all()
    else:
        centres, sizes = expected["anchors"][:, 1::-1], expected["anchors"][:, :1:-1]
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
    np.testing.assert_allclose(anchors.normalized_xyxy(config.model.input_size), corners, rtol=0, atol=1e-6)


def test_inception_v3_has_grids_of_its_own_which_the_file_does_not_state(tmp_path):
    anchors = load_anchors(config_of(FILES / "tensorflow" / "ssd_inception_v3_pets.config", tmp_path))
    assert ([level.grid.width for level in anchors.levels], len(anchors)) == ([35, 17, 8, 4, 2, 1], 5919)
    assert "CHECK: the file does not state the grids" in (tmp_path / "c.yaml").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("model", "channels", "mean", "std"),
    [
        ("caffe-yufacedetectnet/yufacedetectnet-open-v1.prototxt", "bgr", [103.94, 116.78, 123.68], 1),
        ("blazeface-short/face_detection_short_range.tflite", "rgb", 127.5, 127.5),
        ("model-files/darknet/yolov3-tiny.cfg", "rgb", 0, 255),
        ("model-files/tensorflow/ssdlite_mobilenet_v3_small_320x320_coco.config", "rgb", 127.5, 127.5),
    ],
)
def test_preprocessing_comes_from_the_file(model, channels, mean, std):
    found = import_file(str(CASES / model)).tree["preprocess"]
    assert (found["channels"], found["mean"], found["std"]) == (channels, mean, std)


@pytest.mark.parametrize(
    ("name", "strides", "first", "count"),
    [
        ("yolov2-tiny", (32,), (0.57273 * 32, 0.677385 * 32), 845),
        ("yolov3-tiny", (32, 16), (10, 14), 2535),
        ("yolov4-tiny", (32, 16), (23, 27), 2535),
    ],
)
def test_darknets_heads(name, strides, first, count, tmp_path):
    config = config_of(FILES / "darknet" / f"{name}.cfg", tmp_path)
    assert config.anchors.strides == strides
    assert config.anchors.sizes[-1][0] == pytest.approx(first)
    assert len(load_anchors(config)) == count


@pytest.mark.parametrize(
    ("model", "count", "activation"),
    [
        ("blazeface-short/face_detection_short_range.tflite", 896, "sigmoid"),
        ("ultraface-rfb-320/version-RFB-320_without_postprocessing.onnx", 4420, "none"),
    ],
)
def test_a_model_without_a_decode_is_run_on_the_sample_photos(model, count, activation, tmp_path):
    done = run("init", "--from", CASES / model, "--output", tmp_path / "c.yaml", "--json")
    config = load_config(tmp_path / "c.yaml")
    assert (len(load_anchors(config)), config.scores.activation) == (count, activation)
    assert config.preprocess.std == pytest.approx(128, abs=1)
    assert "sample_photos" in [note["code"] for note in json.loads(done.stdout)["notes"]]
