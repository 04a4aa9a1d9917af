"""Every way in which a tensor may lie in a buffer of a known size. A layout and its padding are both just strides."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import permutations

import numpy as np
from msgspec import Struct

from detcli.core.arrays import Array, Indices

_BLOCKS = (4, 8, 16, 32, 64)  # of channels, as in Rockchip's NC1HWC2
_MOST_PADDING = 64  # an axis is rounded up to a multiple of at most this
_SHORT_AXIS = 16  # padding at most doubles an inner axis, or makes it this long
_MOST_BORDER = 8  # cells, on both sides together
_ALIGNMENTS = [1 << bits for bits in range(13)]  # up to a page of memory
_MOST_HEADER = 256  # values before or after a tensor, for no reason that its shape shows
_MOST_AXES = 5

Sizes = tuple[int, ...]
# A storage is a row of integers: a stride for each axis, and then these. Many of them make a table.
OFFSET, BLOCK, PADDINGS = -3, -2, -1


class Form(Struct, frozen=True):
    """A shape without axes of size 1. `channels` are the axes within a cell, or None if that is not known."""

    shape: Sizes
    channels: Sizes | None = None

    @property
    def cells(self) -> Sizes:
        return tuple(axis for axis in range(len(self.shape)) if axis not in (self.channels or ()))

    def table(self, frames: Array) -> Array:
        """Return [frames, *shape] as [frames, channels, cells]."""
        order = [1 + axis for axis in (*(self.channels or ()), *self.cells)]
        cells = math.prod(self.shape[axis] for axis in self.cells)
        return np.ascontiguousarray(frames.transpose(0, *order)).reshape(len(frames), -1, cells)

    def places(self, storages: Array, index: Sequence[Indices]) -> Indices:
        """Return where the values at `index` lie in the buffer, with a first axis for the storages."""
        places = np.add.outer(storages[:, OFFSET], np.zeros(np.broadcast_shapes(*map(np.shape, index)), np.intp))
        for axis, at in enumerate(index):
            strides = storages[:, axis].reshape(-1, *[1] * at.ndim)
            if self.channels == (axis,) and storages[:, BLOCK].max() > 1:
                blocks, chosen = np.unique(storages[:, BLOCK], return_inverse=True)
                at, within = (each[chosen] for each in np.divmod(at, blocks.reshape(-1, *[1] * at.ndim)))
                places += within
            places += at * strides
        return np.asarray(places)

    def packed(self, order: Sequence[int]) -> Array:
        """Return the storage without padding that has the axes in this order, the outermost first."""
        strides = {axis: math.prod(self.shape[each] for each in order[at + 1 :]) for at, axis in enumerate(order)}
        return np.array([*(strides[axis] for axis in sorted(order)), 0, 1, 0])


@lru_cache(maxsize=1024)
def storages(form: Form, room: int) -> Array:
    """Return a table of those that fill a buffer of `room` values. Borders are taken to be even."""
    rows = []
    for order, block in _orders(form) if 0 < math.prod(form.shape) <= room else ():
        lengths = [-(-form.shape[axis] // block) if form.channels == (axis,) else form.shape[axis] for axis in order]
        for innermost in (1, 2, *_BLOCKS) if form.channels == () else (block,):  # a lone channel may be padded too
            for strides, paddings in _strides(tuple(lengths), innermost, room):
                slack = room - block - sum((length - 1) * step for length, step in zip(lengths, strides, strict=True))
                by_axis = [strides[order.index(axis)] for axis in range(len(order))]
                border = sum(by_axis[axis] for axis in form.cells) or 1
                for offset in {
                    slack,
                    *range(0, slack, border)[: _MOST_BORDER // 2 + 1 if form.channels is not None else 1],
                }:
                    rows.append([*by_axis, offset, block, paddings + (innermost > 1) + (offset > 0)])
    return np.array(rows, np.intp).reshape(-1, len(form.shape) + 3)


def _orders(form: Form) -> Iterator[tuple[Sizes, int]]:
    """Yield orders of the axes, each with its block of channels. H stays before W, and anchors before columns."""
    fixed = max(len(form.shape) - _MOST_AXES, 0)
    groups = () if form.channels is None else (form.channels, form.cells)
    for order in ((*range(fixed), *inner) for inner in permutations(range(fixed, len(form.shape)))):
        if all(tuple(axis for axis in order if axis in group) == group for group in groups):
            yield order, 1
    if form.channels and len(form.channels) == 1 and len(form.cells) == 2:
        yield from (((*form.channels, *form.cells), block) for block in _BLOCKS if block < form.shape[form.channels[0]])


def _strides(lengths: Sizes, stride: int, room: int) -> Iterator[tuple[Sizes, int]]:
    """Yield the strides of axes whose last one has this `stride`, and how many of the axes are padded."""
    *outer, length = lengths
    tight, extents = length * stride, _extents(length, stride, room)
    if not outer and (room in extents or 0 < room - tight <= _MOST_HEADER):
        yield (stride,), room > tight
    if len(outer) == 1 and room % outer[0] == 0 and tight < room // outer[0] < 2 * tight + _MOST_HEADER:
        extents |= {room // outer[0]}  # both a border and an alignment, in each plane
    for extent in extents if outer else ():
        if extent <= min(room / math.prod(outer), max(2 * tight, _SHORT_AXIS * stride, _MOST_HEADER)):
            for strides, paddings in _strides(tuple(outer), extent, room):
                yield (*strides, stride), paddings + (extent > tight)


@lru_cache(maxsize=1 << 14)
def _extents(length: int, stride: int, room: int) -> frozenset[int]:
    """Return what an axis may take up: more cells, or its bytes rounded up."""
    lengths = {_round_up(length, each) for each in _ALIGNMENTS if each <= _MOST_PADDING}
    lengths |= {*range(length, length + _MOST_BORDER + 1)}
    lengths |= {each for each in range(length, length + _MOST_PADDING) if room % (each * stride) == 0}
    return frozenset({each * stride for each in lengths} | {_round_up(length * stride, each) for each in _ALIGNMENTS})


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
