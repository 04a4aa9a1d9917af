"""Detectors small enough to work out by hand. Each finds the cells of its input that are red, or blue."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

from tests.support.models import tensor, write_tflite

CELL = 16
CONFIG = """
model: {input_size: 64x64, resize: letterbox, labels: [red, blue]}
preprocess: {channels: rgb, mean: 0, std: 255, pad: 114}
tensors: {fused: {name: output0, layout: CN}, fields: [boxes, scores]}
decode: {type: decoded, format: cxcywh}
scores: {activation: none}
nms: {method: regular, score_threshold: 0.5, iou_threshold: 0.5}
"""


def write_photo(path, size=(128, 64), red=(32, 0, 64, 32), blue=None):
    """On green. At 128 x 64 the default square fills the input's cell from (16, 16) to (32, 32)."""
    photo = Image.new("RGB", size, (0, 200, 0))
    for colour, box in (((255, 0, 0), red), ((0, 0, 255), blue)):
        if box:
            photo.paste(colour, box)
    path.parent.mkdir(exist_ok=True)
    photo.save(path)


def write_onnx_detector(path, sides=(64, 64), quantized=False, pixel_max=1, red_channel=0, finds_blue=True):
    """A YOLOv8 export in shape, [1, 6, cells]. `/head/logits` and `cells` are inner tensors.

    Red's logit is 20 * (red - green) - 12, and blue's is 13 * blue - 20 * green - 12.
    """
    weights = np.zeros((2, 3, CELL, CELL), np.float32)
    weights[0, red_channel], weights[1, 2 - red_channel], weights[:, 1] = 20, 13, -20
    weights[1] *= finds_blue
    rows, columns = np.divmod(np.arange(16), 4)
    boxes = np.float32([[(columns + 0.5) * CELL, (rows + 0.5) * CELL, [CELL] * 16, [CELL] * 16]])
    constants = {
        "weights": weights / np.float32(CELL**2 * pixel_max),
        "bias": np.float32([-12, -12]),
        "flat": np.int64([1, 2, -1]),
        "boxes": boxes,
        "input_scale": np.float32(1 / 255),
        "input_zero": np.int8(-128),
        "scale": np.float32(0.25),
        "zero": np.uint8(3),
    }
    nodes = [
        helper.make_node("Conv", ["real" if quantized else "images", "weights", "bias"], ["grid"], strides=[CELL] * 2),
        helper.make_node("Reshape", ["grid", "flat"], ["/head/logits"]),
        helper.make_node("Sigmoid", ["/head/logits"], ["scores"]),
        helper.make_node("Identity", ["boxes"], ["cells"]),
        helper.make_node("Concat", ["cells", "scores"], ["joined" if quantized else "output0"], axis=1),
    ]
    kinds = (onnx.TensorProto.FLOAT,) * 2
    if quantized:
        nodes.insert(0, helper.make_node("DequantizeLinear", ["images", "input_scale", "input_zero"], ["real"]))
        nodes.append(helper.make_node("QuantizeLinear", ["joined", "scale", "zero"], ["output0"]))
        kinds = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("images", kinds[0], [1, 3, *sides])],
        [helper.make_tensor_value_info("output0", kinds[1], [1, 6, 16])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def write_onnx_recording(path, input_shape, outputs):
    """Stands in for a real model: whatever the photo, it gives these arrays, which that model once gave."""
    floats = onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [helper.make_node("Constant", [], [name], value=numpy_helper.from_array(outputs[name])) for name in outputs],
        "recording",
        [helper.make_tensor_value_info("images", floats, input_shape)],
        [helper.make_tensor_value_info(name, floats, outputs[name].shape) for name in outputs],
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


def write_onnx_with_sizes(path, names):
    """Finds one box, from (1/4, 1/8) to (1/2, 3/4) of the photo, and scales it as RT-DETR's export does with a width
    and a height, or as PaddleDetection's does with a resized height and width and their factors."""
    floats, is_paddle = onnx.TensorProto.FLOAT, len(names) == 2
    constants = {
        "fractions": np.float32([[[0.25, 0.125, 0.5, 0.75]]]),
        "sides": np.int64([1, 0, 1, 0] if is_paddle else [0, 1, 0, 1]),
        "score": np.float32([[[0.9]]]),
        "class": np.int64([[1]]),
    }
    nodes = [
        helper.make_node("Div", names, ["size"]) if is_paddle else helper.make_node("Cast", names, ["size"], to=floats),
        helper.make_node("Gather", ["size", "sides"], ["scale"], axis=1),
        helper.make_node("Mul", ["fractions", "scale"], ["box"]),
        helper.make_node("Concat", ["box", "score"], ["rows"], axis=2),
        helper.make_node("Identity", ["class"], ["labels"]),
    ]
    describe, integers = helper.make_tensor_value_info, onnx.TensorProto.INT64
    sizes = [describe(name, floats if is_paddle else integers, [1, 2]) for name in names]
    graph = helper.make_graph(
        nodes,
        "sized",
        [sizes[0], describe("image", floats, [1, 3, 64, 64]), *sizes[1:]],
        [describe("rows", floats, [1, 1, 5]), describe("labels", integers, [1, 1])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


def write_tflite_ssd(path):
    """A 2 x 2 uint8 input whose pixels are the scores of four anchors: red is the background, then green and blue."""
    anchors = [[y, x, 0.5, 0.5] for y in (0.25, 0.75) for x in (0.25, 0.75)]
    tensors = [
        tensor("image", [1, 2, 2, 3], "uint8", 1 / 255),
        tensor("shape", [3], "int32", data=[1, 4, 3]),
        tensor("class/scores", [1, 4, 3], "uint8", 1 / 255),
        tensor("zeros", [1, 4, 4], "uint8", 0.5, 100, data=np.full(16, 100)),
        tensor("box_shape", [3], "int32", data=[1, 4, 4]),
        tensor("codes", [1, 4, 4], "uint8", 0.5, 100),
        tensor("anchors", [4, 4], "uint8", 0.25, data=np.multiply(anchors, 4)),
        *(tensor(f"result{at}", []) for at in range(4)),
    ]
    options = {"max_detections": 4, "max_classes_per_detection": 1, "num_classes": 2, "nms_score_threshold": 0.5}
    options |= {"nms_iou_threshold": 0.5, "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    results = [f"result{at}" for at in range(4)]
    operators = [
        ("RESHAPE", ["image", "shape"], ["class/scores"]),
        ("RESHAPE", ["zeros", "box_shape"], ["codes"]),
        ("TFLite_Detection_PostProcess", ["codes", "class/scores", "anchors"], results, options),
    ]
    return write_tflite(path, tensors, operators, results)
