"""What the header states, and a program that relies on it."""

import json
import re

import numpy as np
from numpy.testing import assert_array_equal

import detcli
from detcli.api import Pipeline
from detcli.core.plan.flat import flatten
from detcli.core.plan.workspace import BOARD
from detcli.embed.board import with_few_constants
from detcli.embed.frames import as_on_the_board
from detcli.embed.literals import Constant

from tests.support import SAMPLES, call
from tests.support.toolchains import PROGRAMS, QUICK


def head(name, channels, line_bytes, scale):
    stored = {"byte_strides": [line_bytes, channels, 1], "quantization": {"dtype": "int8", "scale": scale}}
    return {"name": name, "layout": "HWC", "shape": [4, 6, channels], **stored}


def test_a_camera_whose_driver_pads_its_lines(tmp_path):
    """The config states int8 with strides. The dump, as from a QDQ model on a desk, has floats and no padding."""
    config = {
        "version": 1,
        "compat": "torchvision",
        "model": {"input_size": "48x32", "resize": "letterbox", "labels": ["cat", "dog"]},
        "preprocess": {"std": [1, 2, 58.5]},
        "tensors": {"boxes": head("boxes", 4, 32, 0.25), "scores": head("scores", 2, 16, 0.125)},
        "anchors": {"type": "points", "strides": 8},
        "decode": {"type": "distance"},
        "nms": {"method": "regular", "score_threshold": 0.5, "iou_threshold": 0.5, "max_detections": 10},
    }
    boxes, scores = np.zeros((4, 6, 4), np.float32), np.zeros((4, 6, 2), np.float32)
    boxes[1, :3] = [0.5, 0.5, 2, 0.5], [1.5, 0.5, 0, 0.5], [0.5, 0.5, 0.5, 0.5]  # x: 0 to 20, 0 to 12, 16 to 24
    scores[1, :3] = [0.875, 0], [0.75, 0], [0, 0.25]  # the two cats have an IoU of just 3 / 5
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    np.savez(tmp_path / "frame.npz", boxes=boxes, scores=scores)
    call("embed", "-c", tmp_path / "c.yaml", tmp_path / "frame.npz", "-o", tmp_path / "c")
    for name, values, line_bytes in (("boxes", boxes / 0.25, 32), ("scores", scores / 0.125, 16)):
        lines = np.full((4, line_bytes), 127, np.int8)
        lines[:, : values[0].size] = values.reshape(4, -1)
        lines.tofile(tmp_path / "c" / name)
    QUICK.compile(tmp_path / "c")
    assert "1 detections" in QUICK.self_test(tmp_path / "c")
    QUICK.build(tmp_path / "c", PROGRAMS / "camera.c", "detector.o")
    assert QUICK.run(tmp_path / "c").splitlines() == [
        "2 classes, 48 x 32 / 58.5, photo at 0 8 48 16",
        "-10:",
        "2: cat 0 to 40; cat 0 to 24;",
        "1: cat 0 to 40;",
        "1: cat 0 to 40;",
        "3: cat 0 to 40; cat 0 to 24; dog 32 to 48;",
        "1: cat 0 to 40;",  # torchvision compares float32's 3 / 5 with 0.6, which is less
    ]


def test_floats_become_the_integers_that_they_came_from_with_a_scale_for_each_channel():
    quantization = {"dtype": "int8", "scale": np.linspace(0.1, 0.2, 21).tolist(), "zero_point": list(range(21))}
    heads = [{"name": "out", "layout": "CHW", "stride": 8, "quantization": quantization}]
    anchors = {"type": "yolo", "sizes": [[[9, 9], [20, 9], [9, 20]]]}
    settings = {"model.input_size": "24x16", "tensors.fused": heads, "anchors": anchors}
    stored = np.random.default_rng(0).integers(-128, 128, (1, 21, 2, 3)).astype(np.int8)
    floats = (stored - np.arange(21)[:, None, None]) * np.linspace(0.1, 0.2, 21)[:, None, None]
    (converted,) = as_on_the_board(Pipeline(detcli.load_config("yolov5-raw", settings)), [floats.astype(np.float32)])
    assert_array_equal(converted, stored, strict=True)


def test_a_float_models_dump_does_not_get_a_presets_integers_unasked(tmp_path):
    for name, scale in (("boxes", 0.01), ("scores", 0.003)):
        np.save(tmp_path / f"a.{name}.npy", np.load(SAMPLES / "ssd" / f"coffee.{name}.npy") * np.float32(scale))
    arguments = ["embed", "-c", "ssd-mobilenet-v1", tmp_path, "--overwrite", "-o", tmp_path / "c"]
    assert "set the tensor's dtype" in call(*arguments, status=2).stderr
    for dtype in ("float32", "uint8"):
        printed = call(*arguments, *(f"--set=tensors.{name}.dtype={dtype}" for name in ("boxes", "scores"))).stdout
        assert re.findall(r"s, (\w+) \[1, 1917", printed) == [dtype, dtype]


def test_a_large_yolo_with_a_scale_for_each_head_needs_few_constants():
    heads = [
        {"name": f"out{stride}", "stride": stride, "layout": "HWC", "quantization": {"scale": 0.1 + stride / 1000}}
        for stride in (8, 16, 32)
    ]
    pipeline = Pipeline(detcli.load_config("yolov8-raw", {"model.input_size": 1280, "tensors.fused": heads}))
    arrays = [np.zeros((cells, cells, 144), np.int8) for cells in (160, 80, 40)]
    flat = flatten(pipeline.plan(arrays), arrays, BOARD)
    assert Constant("Plan", with_few_constants(flat, pipeline.anchors)).bytes < 9_000  # the labels take 1 kB more
