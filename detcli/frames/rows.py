"""Finished detections, whose number of rows changes from frame to frame, made alike with rows of zeros."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

import numpy as np

from detcli.core.arrays import Array, squeezed_shape

Shape = tuple[int, ...]

_MOST_ROWS = 1000  # exports keep 100 to 300, and at most this many; a raw head has more
_MOST_COLUMNS = 128  # a box with its score, class and keypoints
_BOX_ROWS = {(4,), (5,), (6,)}
_NEXT_LEVEL = 3  # times as many rows at least, with odd sides rounded up


def may_be_rows(array: Array) -> bool:
    return array.size <= _MOST_ROWS * _MOST_COLUMNS


def pad_rows(frames: Sequence[Mapping[str, Array]]) -> Sequence[Mapping[str, Array]]:
    """Return the frames, each with as many rows as the longest; or as they are, if they differ in more than that."""
    longest = {name: max((frame[name] for frame in frames), key=np.shape) for name in varying_in_rows(frames)}
    return [_padded(frame, longest) for frame in frames]


def varying_in_rows(frames: Sequence[Mapping[str, Array]]) -> frozenset[str]:
    """Return the tensors whose number of rows differs between the frames; none, if more than that differs."""
    if len({frozenset((name, array.ndim) for name, array in frame.items()) for frame in frames}) != 1:
        return frozenset()
    varying = {name: shapes for name in frames[0] if len(shapes := {frame[name].shape for frame in frames}) > 1}
    rows = [row for shapes in varying.values() if (row := _row_of(shapes)) is not None]
    # Masks and keypoints have rows only beside boxes. Otherwise these are stacks of several lengths.
    are_rows = len(rows) == len(varying) and (all(map(_is_table_row, rows)) or _BOX_ROWS & set(rows))
    has_boxes = any(not row or row[0] >= 4 for row in rows)
    return frozenset(varying if are_rows and has_boxes else ())


def are_frames_of_rows(shapes: Collection[Shape]) -> bool:
    """Whether arrays of these shapes are several frames' detections. A head's levels each have a fourth of the rows."""
    if len(shapes := set(shapes)) < 2 or len(set(map(len, shapes))) > 1 or not (row := _row_of(shapes)):
        return False
    are_levels = all(a and b > _NEXT_LEVEL * a for a, b in pairwise(sorted(map(math.prod, shapes))))
    return _is_table_row(row) and row[0] > 4 and not (are_levels and min(map(math.prod, shapes)) >= 16 * row[0])


def _row_of(shapes: Collection[Shape]) -> Shape | None:
    """Return the shape of one row, such as a box or a mask, if the shapes differ in nothing but their rows."""
    table = np.array(list(shapes))
    axis, *others = np.flatnonzero(np.ptp(table, axis=0))
    row = squeezed_shape(tuple(np.delete(table[0], axis).tolist()))
    are_bytes = table.shape[1] == 1 and len(table) > 2  # of whole rows; two lengths may be a file that is cut short
    most = _MOST_ROWS * (_MOST_COLUMNS if are_bytes else 1)
    is_outermost = len(row) <= 1 or table[0, :axis].prod() == 1
    return row if is_outermost and not others and table[:, axis].max() <= most else None


def _is_table_row(row: Shape) -> bool:
    return len(row) <= 1 and math.prod(row) <= _MOST_COLUMNS


def _padded(frame: Mapping[str, Array], longest: Mapping[str, Array]) -> Mapping[str, Array]:
    grown = {}
    for name, like in longest.items():
        if (array := frame[name]).shape != like.shape:
            grown[name] = np.zeros(like.shape, array.dtype if array.size else like.dtype)
            grown[name][tuple(map(slice, array.shape))] = array
    return {**frame, **grown} if grown else frame
