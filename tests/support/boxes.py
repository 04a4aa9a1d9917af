"""Running the stages on boxes that are given outright."""

import numpy as np

import detcli
from detcli.config.loading import build_config


def detect(engine, boxes, scores, compat="tflite", image_size=None, overrides=None, **nms):
    """Return the detections for xyxy `boxes` and [boxes, classes] `scores`, in the boxes' own units."""
    tree = {
        "compat": compat,
        "model": {"input_size": "1x1"},
        "tensors": {"boxes": {"name": "boxes"}, "scores": {"name": "scores"}},
        "decode": {"type": "decoded", "format": "xyxy"},
        "nms": {"method": "regular", "score_threshold": 0.05, "iou_threshold": 0.5, **nms},
    }
    tensors = {"boxes": np.float32(boxes), "scores": np.float32(scores)}
    return detcli.Postprocessor(build_config(tree, overrides), engine=engine)(tensors, image_size)


def pairs(found):
    """Return each detection's (anchor, class id)."""
    return list(zip(found.anchors.tolist(), found.class_ids.tolist(), strict=True))
