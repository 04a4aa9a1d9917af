"""Tensors that do not fit their config are told which preset they fit."""

import numpy as np
import pytest

import detcli

from tests.support import call


@pytest.mark.parametrize(
    ("given", "shapes", "named"),
    [
        ("yolo26", {"output0": (1, 84, 8400)}, "yolov8;"),
        ("yolo26", {"output0": (4, 7, 2100)}, "yolov8 or yolov8-obb;"),
        ("yolov8-seg", {"output0": (1, 56, 8400)}, "yolov8-pose;"),
        ("yolov5-raw", {"output0": (1, 25200, 85)}, "yolov5;"),
        ("yolov8", {"dets": (1, 300, 4), "labels": (1, 300, 91)}, "rf-detr;"),
        ("yolov8", {"a": (1, 4420, 2), "b": (1, 4420, 4)}, "ultraface-rfb-320;"),
        ("ssd-mobilenet-v1", {"a": (1, 1917, 4), "b": (1, 1917, 91)}, None),  # only the names are wrong
        ("yolo26", {"output0": (3, 5, 7, 9, 11)}, None),
    ],
)
def test_the_error_names_the_preset(given, shapes, named, tmp_path):
    arrays = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    np.savez(tmp_path / "frame.npz", **arrays)
    printed = call("postprocess", tmp_path / "frame.npz", "--config", given, "--output", "-", status=2).stderr
    with pytest.raises(detcli.DetcliError) as raised:
        detcli.Postprocessor(detcli.load_config(given))(arrays)
    for text in (" ".join(printed.split()), str(raised.value)):
        assert f"fit the preset {named}" in text if named else "fit the preset" not in text


def test_rows_that_are_read_as_classes_get_a_warning(tmp_path):
    np.save(tmp_path / "frame.npy", np.zeros((1, 300, 6), np.float32))
    printed = call("postprocess", tmp_path / "frame.npy", "--config", "yolov8", "--output", "-").stderr
    assert "reads 296 classes, but the tensors' shapes fit the preset yolo26;" in " ".join(printed.split())
