"""Padded buffers and NumPy views give the detections of the same values without padding, and are not copied."""

import json
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import detcli
from detcli.api import Pipeline
from detcli.batch.shortcut import find_shortcut
from detcli.frames.inventory import find_sources
from detcli.readers.tensors.wanted import Wanted

from tests.support import call

HEAD = np.random.default_rng(5).normal(0, 2, (2, 5, 21)).astype(np.float32)  # three anchors of seven columns
PADDED = np.full((3, 8, 24), np.nan, np.float32)
PADDED[:2, :5, :21] = HEAD
BORDERED = np.pad(HEAD.transpose(2, 0, 1), [(0, 0), (1, 1), (2, 1)], constant_values=np.nan)  # planes of 4 x 8

STRIDED = {"dtype": "float32", "shape": [2, 5, 21], "byte_strides": [768, 96, 4]}
BORDERS = {"dtype": "float32", "layout": "CHW", "shape": [21, 2, 5], "byte_strides": [128, 32, 4], "byte_offset": 40}


def settings(tensor):
    anchors = {"sizes": [[[9, 7], [5, 8], [3, 4]]], "strides": 8}
    head = {"name": "head", "layout": "HWC"} | tensor
    return {"model.input_size": "40x16", "model.labels": None, "anchors": anchors, "tensors.fused": [head]}


def boxes(engine, tensor, array):
    return detcli.Postprocessor(detcli.load_config("yolov5-raw", settings(tensor)), engine=engine)({"head": array}).xyxy


@pytest.mark.parametrize(
    ("tensor", "array"),
    [
        ({"grid": "5x2", "channels": 21}, PADDED),
        (STRIDED, PADDED[:2].tobytes()),
        (STRIDED, PADDED.tobytes()[: 768 + 4 * 96 + 84]),  # it ends after its last value
        (STRIDED, PADDED[:2]),
        (STRIDED, np.asfortranarray(PADDED[:2])),
        (STRIDED, PADDED[:2, :5, :21]),
        (STRIDED, HEAD),
        (STRIDED | {"dtype": "int8", "byte_strides": [192, 24, 1]}, PADDED[:2]),  # a float dump of an int8 buffer
        (STRIDED | {"shape": [1, 2, 5, 21], "byte_strides": [2304, 768, 96, 4]}, PADDED.ravel()),
        (STRIDED | {"name": None}, PADDED[:2].ravel()),
        (BORDERS, BORDERED.tobytes()),
        ({}, PADDED[:2, :5, :21]),
        ({}, np.asfortranarray(HEAD)),
        ({}, HEAD[::-1].copy()[::-1]),
        ({}, HEAD.astype(">f4")),
    ],
    ids=range(15),
)
def test_padding_and_order_change_nothing(tensor, array, engine):
    expected = boxes("numpy", {}, HEAD)
    assert len(expected) > 8
    assert_array_equal(boxes(engine, tensor, array), expected)


def test_each_frame_is_read_through_its_own_strides():
    postprocess = detcli.Postprocessor(detcli.load_config("yolov5-raw", settings({})), engine="native")
    for array in (HEAD, PADDED[:2, :5, :21], np.asfortranarray(HEAD), HEAD) * 2:
        assert_array_equal(postprocess({"head": array}).xyxy, boxes("numpy", {}, HEAD))


def test_a_nan_among_the_real_values_is_still_found(engine):
    for place in np.ndindex(2, 5, 21):
        if sum(place) % 7 == 0:
            array = PADDED.copy()
            array[place] = np.nan
            for tensor, given in ((STRIDED, array[:2]), ({}, array[:2, :5, :21])):
                with pytest.raises(detcli.DetcliError, match=rf"1 of its .* the first at \[{str(place)[1:-1]}\]"):
                    boxes(engine, tensor, given)


def test_a_view_is_not_copied():
    view = np.zeros((1, 8400, 84), np.float32).transpose(0, 2, 1)
    postprocess = detcli.Postprocessor(detcli.load_config("yolov8"), engine="native")
    postprocess([view])
    tracemalloc.start()
    postprocess([view]), postprocess({"output0": view})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < view.nbytes / 100


@pytest.mark.parametrize(
    ("tensor", "array", "words"),
    [
        ({"channels": 21}, PADDED[:2], r"each line has 3 more cells(.|\n)*set the tensor's grid to 5x2"),
        ({"channels": 21}, PADDED, "If the further cells are padding, set the tensor's grid to 5x2"),
        ({"grid": "9x2"}, PADDED, "grid of 8x3, but the config sets its grid to 9x2"),
        ({"grid": "5x2", "layout": "NC"}, PADDED, "grid needs a layout with H and W"),
        (STRIDED, PADDED, "has 2,304 bytes, but .* takes 1,236 to 1,536"),
        (STRIDED, HEAD.tobytes(), "without any padding"),
        (STRIDED | {"byte_strides": [192, 24, 1]}, PADDED[:2], "not multiples of a value's 4 bytes"),
        (STRIDED | {"byte_strides": [96, 96, 4]}, PADDED[:2], "values would overlap"),
        (STRIDED | {"byte_strides": [96, 4]}, PADDED, "a shape with as many axes"),
        ({"byte_offset": 4}, HEAD, "byte_offset needs byte_strides"),
    ],
    ids=range(10),
)
def test_errors_name_the_padding(tensor, array, words):
    with pytest.raises(detcli.DetcliError, match=words):
        boxes("numpy", tensor, array)


def postprocess_files(folder, tensor, status=0, more=None):
    options = [f"--set={key}={json.dumps(value)}" for key, value in (settings(tensor) | (more or {})).items()]
    done = call("postprocess", folder, "--config", "yolov5-raw", *options, "--output", "-", status=status)
    return done.stderr if status else [json.loads(line)["detections"] for line in done.stdout.splitlines()]


def test_files_with_padding(tmp_path):
    stack = STRIDED | {"shape": [2, 2, 5, 21], "byte_strides": [1536, 768, 96, 4]}
    for name in ("plain", "raw", "fortran", "stack"):
        (tmp_path / name).mkdir()
    for frame in "ab":
        np.save(tmp_path / "plain" / frame, HEAD)
        np.save(tmp_path / "fortran" / frame, np.asfortranarray(HEAD))
        PADDED[:2].tofile(tmp_path / "raw" / f"{frame}.bin")
    np.stack([PADDED[:2]] * 2).tofile(tmp_path / "stack" / "both.bin")
    expected = postprocess_files(tmp_path / "plain", {})
    for name, tensor in {"raw": STRIDED, "fortran": {}, "stack": stack}.items():
        assert postprocess_files(tmp_path / name, tensor) == expected
        config = detcli.load_config("yolov5-raw", settings(tensor) | {"input.path": str(tmp_path / name)})
        shortcut = find_shortcut(Pipeline(config), find_sources(config.input, Wanted.of(config))[0])
        assert (shortcut is None) == (name == "stack")
    assert "give its byte_strides" in postprocess_files(tmp_path / "raw", STRIDED | {"byte_strides": None}, status=2)
    assert "takes 1,236 to 1,536" in postprocess_files(tmp_path / "stack", STRIDED, status=2)


def test_a_headerless_file_of_tiles_with_borders(tmp_path):
    np.stack([BORDERED] * 2).tofile(tmp_path / "photo.bin")
    np.save(tmp_path / "photo.npy", np.stack([HEAD] * 2))
    tiled = {"tiles": {"size": "40x16", "overlap": 0}, "input.image_size": "80x16"}
    (expected,) = postprocess_files(tmp_path / "photo.npy", {}, more=tiled)
    assert len(expected) > 8
    assert postprocess_files(tmp_path / "photo.bin", BORDERS, more=tiled) == [expected]
