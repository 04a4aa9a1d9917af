"""YOLO text: a file for each frame, and a line for each detection: its class, then fractions of the photo."""

import os
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from detcli import limits
from detcli.core.arrays import Array, Floats
from detcli.core.geometry.rotated import corners
from detcli.core.masks import Masks, check_windows
from detcli.errors import DetcliError
from detcli.files.writing import filling, safe_path
from detcli.readers.results.frame_result import FrameResult
from detcli.writers.outlines import outline
from detcli.writers.rows import numbers

# Ultralytics multiplies an outline by the photo's size and rounds down, so 7 must not come back as 6.9999.
_INSIDE_PIXEL = 0.01
_SPELLED_AHEAD = 4  # numbers for each point of a frame, at most; it decides how much work is done, never the result


def write_yolo(results: Iterable[FrameResult], folder: str, scores: bool = False) -> None:
    with filling(folder) as partial:
        for result in results:
            path = os.path.join(partial, f"{safe_path(result.id)}.txt")
            try:
                if "/" in result.id:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "xb") as file:
                    file.write(yolo_text(result, scores))
            except FileExistsError:
                raise DetcliError(f'two frames have the id "{result.id}", and each needs a file of its own.') from None


def yolo_text(result: FrameResult, scores: bool = False) -> bytes:
    """Ultralytics drops a whole file for one number outside 0 to 1, or for a column more, so scores are on request."""
    found = result.detections
    if not len(found):
        return b""
    ends = [f" {score}" if scores else "" for score in numbers(found.scores)]
    rows = zip(found.class_ids.tolist(), _coordinates(result), ends, strict=True)
    return "".join(f"{class_id} {row}{end}\n" for class_id, row, end in rows if row).encode()


def _coordinates(result: FrameResult) -> list[str]:
    """Return each detection's numbers. A line holds one shape: an outline, else four corners, else a box."""
    masks = result.detections.masks
    if masks is not None:
        result.require_photo_masks("YOLO labels")
        return _outlines(masks)
    if result.detections.rotated is not None:
        size, rotated = result.require_size(), result.in_unit("pixels").rotated
        assert rotated is not None
        return _number_rows((corners(rotated) / (size.width, size.height)).clip(0, 1).reshape(-1, 8))
    found = result.in_unit("normalized")
    boxes = _centred(found.xyxy)
    outside = ((boxes < 0) | (boxes > 1)).any(axis=1)
    if outside.any():
        ordered = np.sort(found.xyxy[outside].reshape(-1, 2, 2), axis=1)
        boxes[outside] = _centred(np.clip(ordered, 0, 1).reshape(-1, 4))
    if found.keypoints is None:
        return _number_rows(boxes)
    points = np.maximum(found.keypoints, 0)
    points[..., :2] = np.minimum(points[..., :2], 1)
    return _number_rows(np.column_stack([boxes, points.reshape(len(found), -1)]))


def _outlines(masks: Masks) -> list[str]:
    width, height = masks.size.width, masks.size.height
    if width * height > limits.PHOTO_PIXELS:  # in any photo, an outline is short enough
        check_windows(masks.windows)
    rings = [outline(code, height) for code in masks.codes()]
    if sum(map(len, rings)) * _SPELLED_AHEAD < width + height:
        return [" ".join(numbers((ring + _INSIDE_PIXEL) / (width, height))) for ring in rings]
    return [" ".join(_spelled(width, height).take(ring + np.array([0, width])).ravel().tolist()) for ring in rings]


@lru_cache(64)
def _spelled(width: int, height: int) -> Array:
    """Return the text of each x that an outline can have, and then of each y."""
    return np.array(
        [text for side in (width, height) for text in numbers((np.arange(side) + _INSIDE_PIXEL) / side)], object
    )


def _number_rows(table: Floats) -> list[str]:
    texts, columns = numbers(table), table.shape[1]
    return [" ".join(texts[start : start + columns]) for start in range(0, len(texts), columns)]


def _centred(xyxy: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]])
