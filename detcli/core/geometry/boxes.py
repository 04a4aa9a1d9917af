"""Conversions between box formats. Each keeps the type of its input."""

import numpy as np

from detcli.config.decode import DecodedFormat
from detcli.core.arrays import Array


def is_y_first(box_format: DecodedFormat) -> bool:
    return box_format in ("yxyx", "cycxhw", "yxhw", "yyxx")


def is_centred(box_format: DecodedFormat) -> bool:
    return box_format in ("cxcywh", "cycxhw")


def swap_axes(boxes: Array) -> Array:
    return boxes[..., [1, 0, 3, 2]]


def to_xyxy(boxes: Array, box_format: DecodedFormat) -> Array:
    if box_format in ("xxyy", "yyxx"):
        boxes = boxes[..., [0, 2, 1, 3]]
    if is_y_first(box_format):
        boxes = swap_axes(boxes)
    if box_format in ("xywh", "yxhw"):
        return np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], axis=-1)
    if not is_centred(box_format):
        return boxes
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centre - half, centre + half], axis=-1)


def to_cxcywh(xyxy: Array) -> Array:
    low, high = xyxy[..., :2], xyxy[..., 2:]
    return np.concatenate([(low + high) / 2, high - low], axis=-1)
