"""Conversions between box formats. Each keeps the type of its input."""

import numpy as np

from detcli.config.values import BoxFormat
from detcli.core.arrays import Array


def is_y_first(box_format: BoxFormat) -> bool:
    return box_format in ("yxyx", "cycxhw")


def is_centred(box_format: BoxFormat) -> bool:
    return box_format in ("cxcywh", "cycxhw")


def swap_axes(boxes: Array) -> Array:
    return boxes[..., [1, 0, 3, 2]]


def to_xyxy(boxes: Array, box_format: BoxFormat) -> Array:
    if is_y_first(box_format):
        boxes = swap_axes(boxes)
    if not is_centred(box_format):
        return boxes
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centre - half, centre + half], axis=-1)


def to_cxcywh(xyxy: Array) -> Array:
    low, high = xyxy[..., :2], xyxy[..., 2:]
    return np.concatenate([(low + high) / 2, high - low], axis=-1)
