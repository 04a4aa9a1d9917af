"""Detections written out by hand, for the tests of pictures."""

import numpy as np

from detcli import Detections


def detections(*rows, keypoints=None):
    """Each row is a box, a score and a class id."""
    boxes, scores, class_ids = zip(*rows, strict=True) if rows else ((), (), ())
    points = None if keypoints is None else np.array(keypoints, np.float32)
    xyxy = np.array(boxes, np.float32).reshape(-1, 4)
    return Detections(xyxy, np.array(scores, np.float32), np.array(class_ids, np.int64), np.arange(len(rows)), points)
