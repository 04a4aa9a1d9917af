"""Padding that a driver has added: after a grid's lines, planes or rows, or after its channels.

Sizes propose it: a real extent, rounded up to a power of two. Values must confirm it, or a wrong input size would pass.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.guess import known, thresholds
from detcli.guess.tensors.views import Shape

Strided = tuple[Shape, Shape]  # a shape, and its strides in bytes

ALIGNMENTS = (2, 4, 8, 16, 32, 64, 128, 256)
_AXES = ((-3, -2), (-2, -1), (-3, -1), (-1,), (-2,))  # a grid's height and width in each layout, or all its cells


def rounded_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def halvings(grid: Size) -> list[Size]:
    return list(dict.fromkeys(Size(-(-grid.width >> level), -(-grid.height >> level)) for level in range(8)))


def real_views(arrays: Mapping[str, Array], size: Size | None) -> dict[str, Strided]:
    """Return the shape and strides of the real values in each array that has padding, or planes as padded ones have."""
    fits = [(_real_extents(arrays, axes, size), axes) for axes in _AXES]
    (extents, is_shown), axes = max(fits, key=lambda fit: _merit(arrays, fit[0][0], fit[1]))
    if not is_shown:
        return {}
    found = {}
    for name, extent in extents.items():
        array = np.ascontiguousarray(arrays[name])
        real = array[tuple(map(slice, _shape(array, axes, extent)))]
        if len(axes) == 1 and size:  # a level's cells get their lines back
            grids = {grid.width * grid.height: (grid.height, grid.width) for grid in halvings(size)}
            real = real.reshape(
                *real.shape[: axes[0]], *grids.get(extent[0], extent), *real.shape[real.ndim + axes[0] + 1 :]
            )
        if real.shape != array.shape:
            found[name] = real.shape, real.strides
    return found


def _real_extents(arrays: Mapping[str, Array], axes: Shape, size: Size | None) -> tuple[dict[str, Shape], bool]:
    """Return what the axes hold in each array that fits a level, and whether the values of any show padding."""
    arrays = {name: array for name, array in arrays.items() if array.ndim > len(axes)}
    options, found, is_shown = list(_extents(arrays, axes, size)) if arrays else [], {}, False
    for name, array in arrays.items():
        stored = tuple(array.shape[axis] for axis in axes)
        fitting = [each for each in options if all(map(_is_aligned, stored, each))]
        if fitting := [stored] if stored in options else fitting:
            shown = next((extent for extent in fitting if _ends_at(array, axes, extent)), None)
            found[name], is_shown = shown or fitting[0], is_shown or bool(shown)
    return found, is_shown


def _merit(arrays: Mapping[str, Array], extents: Mapping[str, Shape], axes: Shape) -> tuple[int, int, int]:
    """The likeliest axes fit the most arrays, as a grid if they can, and leave the least padding."""
    return len(extents), len(axes), sum(math.prod(_shape(arrays[name], axes, each)) for name, each in extents.items())


def _extents(arrays: Mapping[str, Array], axes: Shape, size: Size | None) -> Iterator[Shape]:
    """Yield what the axes may really hold, the most first: a level's grid or its cells, or the rows of all levels."""
    if len(axes) == 2:
        grids = halvings(size or _real_grid(max(arrays.values(), key=np.size), axes))
        yield from ((grid.height, grid.width) for grid in grids if min(grid.width, grid.height) > 2)
    elif size:
        cells = {1 << level: grid.width * grid.height for level, grid in enumerate(halvings(size))}
        sums = {sum(cells.get(stride, 0) for stride in strides) for strides in known.YOLO_STRIDES}
        counts = {*cells.values(), *sums, *(known.YOLO_ANCHORS * count for count in sums)}
        yield from ((count,) for count in sorted(counts, reverse=True) if count > 8)


def _real_grid(array: Array, axes: Shape) -> Size:
    """Without the input's size, the finest grid is that of the largest array, up to where its values end."""
    sides = []
    for axis in axes:
        even = range(array.shape[axis] // 4 * 2 + 2, array.shape[axis], 2)
        sides.append(next((real for real in even if real > 8 and _ends_at(array, (axis,), (real,))), array.shape[axis]))
    return Size(*sides[::-1])


def _is_aligned(stored: int, real: int) -> bool:
    return any(stored == rounded_up(real, alignment) for alignment in (1, *ALIGNMENTS))


def _shape(array: Array, axes: Shape, extent: Shape) -> Shape:
    real = dict(zip(axes, extent, strict=True))
    return tuple(real.get(axis) or side for axis, side in enumerate(array.shape, -array.ndim))


def _ends_at(array: Array, axes: Shape, extent: Shape) -> bool:
    """Whether there is padding, and on each axis that has any it is one value throughout, or begins with a jump."""
    shape = _shape(array, axes, extent)
    for axis, real in zip(axes, extent, strict=True):
        if not _is_aligned(array.shape[axis], real):
            return False
        if real < array.shape[axis]:
            kept = [slice(None if at == axis else side) for at, side in enumerate(shape, -array.ndim)]
            slices = np.moveaxis(array[tuple(kept)], axis, 0)
            is_filled = (slices[real:] == (fill := slices[real].flat[0])).all() and (slices[real - 1] != fill).any()
            steps = abs(np.diff(slices[max(real - 64, 0) : real + 1].astype(float), axis=0))
            steps = steps.reshape(len(steps), -1).mean(axis=1)
            if not (is_filled or steps[-1] > thresholds.JUMP * steps[:-1].max()):
                return False
    return shape != array.shape


def cropped(array: Array, view: Strided) -> Array:
    return np.lib.stride_tricks.as_strided(np.ascontiguousarray(array), *view, writeable=False)


def unused_channels(table: Array, dtype: np.dtype[np.generic]) -> Array:
    """Return which of [cells, channels] only fill up: they are wild noise, or 0, or else one integer."""
    values = table[:1000].astype(float).clip(-1e9, 1e9)
    steps, spread = abs(np.diff(values, axis=0)).mean(axis=0), abs(values - values[::-1]).mean(axis=0)
    wild = thresholds.LARGEST_LOGIT / 2 if dtype.kind == "f" else 256**dtype.itemsize / 4
    is_noise = (steps > wild) & (steps > thresholds.MOST * spread)
    return np.asarray(is_noise if is_noise[-1] else (table == (0 if dtype.kind == "f" else table[0, -1])).all(axis=0))
