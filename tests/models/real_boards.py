"""YOLOv8n, really quantised and saved as boards save it, gets its config and its verdict from the float model."""

import json
import logging
import runpy

import numpy as np
import pytest

from detcli import Postprocessor, Size, load_config

from tests.support import CASES, call, needs_cases

pytestmark = needs_cases
MODEL = CASES / "yolov8n-onnx" / "yolov8n.onnx"
PLANES = {"out0": 64, "out1": 80, "out2": 64, "out3": 80, "out4": 64, "out5": 80}  # the channels of each file
PHOTOS = {"good-planes": 32, "bad-calibration": 12}


@pytest.fixture(scope="module")
def boards(tmp_path_factory):
    """To save time, the boards get only as many photos as their tests need."""
    make, folder = runpy.run_path(str(CASES.parent / "boards" / "make.py")), tmp_path_factory.mktemp("boards")
    dump = make["Board"].dump
    make["Board"].dump = lambda self, to, photos, **keys: dump(self, to, photos[: PHOTOS.get(to.name, 2)], **keys)
    make["main"](folder)
    logging.disable(logging.NOTSET)
    return folder


def init(board, status=0):
    paths = ["--tensors", board / "dump", "--images", board / "photos", "-o", board / "c.yaml"]
    return json.loads(call("init", "--from", MODEL, *paths, "--json", status=status).stdout)


def findings(dump, config, status):
    report = json.loads(call("compare", MODEL, dump, "--config", config, "--json", status=status).stdout)
    return [finding["cause"] for finding in report["findings"]]


def detect(board):
    """Return a frame's detections under the true scales, so that only the order and the storage can differ."""
    frame = min((board / "dump").iterdir())
    scales = list(json.loads((board / "scales.json").read_text()).values())
    settings = {
        f"tensors.{role}.{level}.quantization": dict(zip(("scale", "zero_point"), scales[2 * level + at], strict=True))
        for at, role in enumerate(("boxes", "scores"))
        for level in range(3)
    }
    arrays = {path.stem: np.fromfile(path, np.int8) for path in frame.iterdir()}
    return Postprocessor(load_config(board / "c.yaml", settings))(arrays, Size(640, 480))


@pytest.fixture(scope="module")
def planes(boards):
    assert init(boards / "good-planes")["verdict"] == "verified"
    return boards / "good-planes"


def test_a_sound_board_gets_its_scales_and_passes(planes):
    true = {f"out{at}": each for at, each in enumerate(json.loads((planes / "scales.json").read_text()).values())}
    for tensor in load_config(planes / "c.yaml").tensors.all():
        assert (tensor.layout, tensor.dtype, tensor.shape[1]) == ("CHW", "int8", PLANES[tensor.name])
        assert tensor.quantization.scale == pytest.approx(true[tensor.name][0], rel=0.06)
        assert tensor.quantization.zero == pytest.approx(true[tensor.name][1], abs=5)
    assert findings(planes / "dump", planes / "c.yaml", status=0) == []


@pytest.mark.parametrize("name", ["good-shuffled", "good-padded-lines", "good-padded-planes"])
def test_another_storage_gives_the_same_detections(name, boards, planes):
    assert init(boards / name)["verdict"] == "verified"
    found, expected = detect(boards / name), detect(planes)
    assert len(expected)
    assert np.array_equal(found.xyxy, expected.xyxy)
    assert np.array_equal(found.scores, expected.scores)


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("bad-bgr", "channel_order"),
        ("bad-stretched", "resize"),
        ("bad-calibration", "clipped"),
        ("bad-uncut", "shared_scale"),
    ],
)
def test_a_faulty_board_fails_for_its_cause(name, code, boards):
    init(board := boards / name, status=None)
    assert findings(board / "dump", board / "c.yaml", status=1)[0] == code
