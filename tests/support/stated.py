"""Configs that state their shapes and types, so that `embed` needs no dump. They cover the less usual keys."""

from detcli.config.loading import build_config

_INT8 = {"dtype": "int8", "scale": 0.03, "zero_point": -5}
_NMS = {"method": "regular", "score_threshold": 0.3, "iou_threshold": 0.5, "max_detections": 20}
_FINISHED = {"decode": {"type": "decoded", "format": "yxyx", "unit": "normalized"}, "nms": _NMS | {"method": "none"}}


def _fused(*fields, dtype="float32", **keys):
    return {"fused": {"name": "output", "dtype": dtype, **keys}, "fields": list(fields)}


STATED = {
    "padded": {
        "tensors": {
            "boxes": {"shape": [5, 9, 16], "layout": "HWC", "byte_strides": [384, 32, 1], "quantization": _INT8},
            "scores": {
                "shape": [20, 5, 9],
                "layout": "CHW",
                "byte_strides": [420, 52, 4],
                "byte_offset": 56,
                "dtype": "float32",
            },
            "objectness": {"shape": [1, 6, 12], "layout": "CHW", "grid": "9x5", "dtype": "float16"},
        },
        "anchors": {"type": "points", "strides": 8},
        "decode": {"type": "distance", "bins": 4, "scales": {"x": 3, "y": 2, "w": 1.5, "h": 5}},
        "scores": {"activation": "sigmoid"},
    },
    "cells": {
        "tensors": _fused(
            "boxes", "objectness", "keypoints", "scores", shape=[5, 9, 25], layout="HWC", group_by="field"
        ),
        "anchors": {"type": "yolo", "strides": 8, "sizes": [[[20, 9], [7, 30]]]},
        "decode": {"type": "yolo", "activation": "tanh", "size": "sigmoid"},
        "scores": {"shared": True, "combine": {"objectness": 0.6, "classes": 0.4}},
        "keypoints": {"count": 2, "origin": "corner"},
    },
    "own-anchors": {
        "tensors": _fused("anchors", "boxes", "scores", shape=[50, 11]),
        "anchors": {"type": "tensor", "format": "cycxhw"},
        "decode": {"type": "center_size", "format": "cxcywh", "variances": [0.1, 0.1, 0.2, 0.2]},
    },
    "marked-rows": {
        "tensors": _fused("batch_index", "class_ids", "scores", "boxes", shape=[50, 7]),
        "decode": {"type": "decoded", "format": "xywh", "unit": "image_pixels"},
        "scores": {"padding": 0},
    },
    "list-by-class": _FINISHED | {"tensors": _fused("boxes", "scores", layout="list_by_class", shape=[4, 51])},
    "list-by-score": _FINISHED
    | {"tensors": _fused("boxes", "scores", layout="list_by_score", shape=[222], dtype="uint8")},
}


def stated_config(name):
    return build_config({"model": {"input_size": "72x40"}, "nms": _NMS} | STATED[name])
