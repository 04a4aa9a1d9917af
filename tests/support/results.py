"""Small results to write and read."""

import json

import numpy as np

from detcli.core.detections import Detections
from detcli.frames.results import FrameResult
from detcli.readers.labels.labels import Labels


def detections(*rows, keypoints=None):
    """Each row is x1, y1, x2, y2, score, class id and anchor."""
    table = np.array(rows, np.float64).reshape(-1, 7)
    floats, ints = table[:, :5].astype(np.float32), table[:, 5:].astype(np.int64)
    points = None if keypoints is None else np.array(keypoints, np.float32)
    return Detections(floats[:, :4], floats[:, 4], ints[:, 0], ints[:, 1], points)


def frame(frame_id, *rows, unit="pixels", names=(), keypoints=None):
    """A frame of a 200 x 100 photo."""
    return FrameResult(frame_id, 200, 100, unit, detections(*rows, keypoints=keypoints), Labels(tuple(names)))


def line(frame_id, *classes, width=200, height=100):
    """A line of JSON Lines as another program would write it, with one box for each (class id, label)."""
    found = [{"box": [10, 20, 50, 80], "score": 0.5, "class_id": each, "label": label} for each, label in classes]
    return json.dumps({"id": frame_id, "width": width, "height": height, "unit": "pixels", "detections": found}) + "\n"
