"""Finished detections, whose number of rows changes from frame to frame, made alike with rows of zeros."""

from collections.abc import Mapping, Sequence

import numpy as np

from detcli.core.arrays import Array

_MOST_ROWS = 1000  # exports keep 100 to 300, and at most this many; a raw head has more
_MOST_COLUMNS = 128  # a box with its score, class and keypoints


def may_be_rows(array: Array) -> bool:
    return array.size <= _MOST_ROWS * _MOST_COLUMNS


def pad_rows(frames: Sequence[Mapping[str, Array]]) -> Sequence[Mapping[str, Array]]:
    """Return the frames, each with as many rows as the longest; or as they are, if they differ in more than that."""
    if len({frozenset((name, array.ndim) for name, array in frame.items()) for frame in frames}) != 1:
        return frames
    longest = {}
    for name in frames[0]:
        if len(shapes := {frame[name].shape for frame in frames}) > 1:
            if not _differ_in_rows(np.array(list(shapes))):
                return frames
            longest[name] = max(shapes)
    return [_padded(frame, longest) for frame in frames]


def _differ_in_rows(shapes: Array) -> bool:
    """Whether shapes are of rows or of a table, perhaps after axes of 1, and differ only in their rows."""
    axis, *others = np.flatnonzero(np.ptp(shapes, axis=0))
    rows, columns = shapes[:, axis].max(), np.delete(shapes[0], axis)
    is_table = (columns > 1).sum() <= 1 and axis >= shapes.shape[1] - 2
    return bool(is_table and not others and rows <= _MOST_ROWS and columns.prod() <= _MOST_COLUMNS)


def _padded(frame: Mapping[str, Array], longest: Mapping[str, tuple[int, ...]]) -> Mapping[str, Array]:
    lacking = {name: np.subtract(shape, frame[name].shape) for name, shape in longest.items()}
    grown = {name: np.pad(frame[name], [(0, more) for more in sides]) for name, sides in lacking.items() if sides.any()}
    return {**frame, **grown} if grown else frame
