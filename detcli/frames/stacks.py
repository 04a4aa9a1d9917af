"""A source's tensors, picked for a config, and the one test of whether their first axis counts frames."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Protocol

import msgspec
import numpy as np

from detcli import limits
from detcli.config.schema import Config
from detcli.core.arrays import Array
from detcli.core.plan.plan import Plan
from detcli.core.tensors.layouts import has_batch_axis
from detcli.core.tensors.picking import as_stated, pick_names
from detcli.errors import DetcliError
from detcli.frames.source import Source
from detcli.readers.tensors.stored import MAP_BYTES, Opened, Packed, Stored, check_size, check_total, in_memory

Fits = Callable[[Sequence[Array]], object]  # raises DetcliError unless the arrays are one frame


class Planner(Protocol):
    """What this package needs of `api.Pipeline`."""

    config: Config

    def tiles(self, arrays: Sequence[Array]) -> list[Sequence[Array]]: ...

    def plan(self, arrays: Sequence[Array]) -> Plan: ...


def shared_length(arrays: Iterable[Array]) -> int | None:
    """Return the length of the first axis, if every array has the same and it is more than 1."""
    lengths = {array.shape[0] if array.ndim else 0 for array in arrays}
    return length if len(lengths) == 1 and (length := lengths.pop()) > 1 else None


def stack_length(config: Config, arrays: Sequence[Array], fits: Fits) -> int | None:
    """Return the number of frames along the picked arrays' first axis, or None if the arrays are one frame.

    Only trying can tell [frames, rows, 1] from [rows, 1, columns]. If neither fits, the likelier one's error is raised.
    With tiles, a frame has a first axis of its own, so the arrays are a stack only if they cannot be one frame.
    """
    length = shared_length(arrays)
    readings = [None, length] if length else [None]
    if length and not config.tiles and any(map(has_batch_axis, config.tensors.all(), arrays)):
        readings.reverse()
    faults = []
    for reading in readings:
        try:
            fits([array[0] for array in arrays] if reading else arrays)
            return reading
        except DetcliError as error:
            faults.append(error)
    raise faults[0]


def first_frame(config: Config, arrays: Sequence[Array], fits: Fits) -> list[Array]:
    """Return the picked arrays' only frame, or the first of their stack."""
    return [array[0] for array in arrays] if stack_length(config, arrays, fits) else list(arrays)


class Stack(msgspec.Struct, frozen=True):
    """A source's picked tensors. `length` is that of their batch axis, or None where they are one frame."""

    id: str
    arrays: list[Array | Stored]
    length: int | None

    def frames(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[str, list[Array]]]:
        """Yield the id and the arrays of each frame, holding only a few frames of a large file at a time."""
        if self.length is None:
            yield self.id, [in_memory(array) for array in self.arrays]
            return
        stop = self.length if stop is None else min(stop, self.length)
        step = max(MAP_BYTES * self.length // max(sum(array.nbytes for array in self.arrays), 1), 1)
        for first in range(start, stop, step):
            last = min(first + step, stop)
            blocks = [
                each.frames(first, last) if isinstance(each, Stored) else each[first:last] for each in self.arrays
            ]
            for index in range(first, last):
                yield f"{self.id}-{index}", [block[index - first] for block in blocks]


def open_stack(planner: Planner, source: Source) -> Stack:
    """Open a source, and check that its tensors fit the config. Large arrays are read only once that is known."""
    config, found = planner.config, source.open()
    tensors = config.tensors.all()
    try:
        outlines = {name: _outline(array) for name, array in found.items()}
        names = pick_names(tensors, outlines, config.tensors.ignore)
        shaped = [as_stated(tensor, outlines[name]) for tensor, name in zip(tensors, names, strict=True)]
        length = stack_length(config, shaped, partial(_fits_in_limits, planner))
        check_total(found[name] for name in names if isinstance(found[name], Packed))
        if tensors[0].batch_size > 1:
            table = in_memory(_ready(found[names[0]], shaped[0]))
            return Stack(source.id, [split_batch(planner, table)], tensors[0].batch_size)
    except DetcliError as error:
        raise error.within(source.place) from None
    return Stack(source.id, list(map(_ready, map(found.__getitem__, names), shaped)), length)


def split_batch(planner: Planner, array: Array) -> Array:
    """Return a table of several frames' rows as a stack, in which each frame's own rows end at a marker."""
    tensor, heads = planner.config.tensors.fused[0], planner.plan([array]).heads
    if array.dtype.kind != "f":
        raise DetcliError(f"{tensor.title} is {array.dtype.name}, but a table with a batch_size must hold floats.")
    if not heads.rows:
        return np.broadcast_to(array, (tensor.batch_size, *array.shape))
    column = heads.batch_index[0].first_column
    table = array.reshape(-1, array.shape[-1])
    table = table[np.cumsum(table[:, column] < 0) == 0]
    if not (known := np.isin(table[:, column], np.arange(tensor.batch_size))).all():
        row = int(known.argmin())
        raise DetcliError(
            f"the batch_index of row {row} holds {table[row, column]:g}, but the batch_size is {tensor.batch_size}."
        )
    shape = (tensor.batch_size, max(heads.rows, 2), table.shape[1])  # one row would pass for an axis of size 1
    check_size(shape, array.dtype)
    stack = np.full(shape, -1, array.dtype)
    for frame, rows in enumerate(stack):
        own = table[table[:, column] == frame]
        rows[: len(own)], rows[: len(own), column] = own, 0
    return stack


def _outline(array: Opened) -> Array:
    """Picking and planning need only shapes and types, so an array that is still in its file gets a stand-in."""
    return array if isinstance(array, np.ndarray) else np.broadcast_to(np.zeros((), array.dtype), array.shape)


def _ready(array: Opened, outline: Array) -> Array | Stored:
    """Return a picked array in its outline's shape, unpacked if it cannot be mapped."""
    if isinstance(array, Stored):
        return msgspec.structs.replace(array, shape=outline.shape)
    return array.whole().reshape(outline.shape) if isinstance(array, Packed) else outline


def _fits_in_limits(planner: Planner, arrays: Sequence[Array]) -> None:
    if sum(array.nbytes for array in arrays) > limits.TENSOR_BYTES:
        limited = [array[:1] if array.ndim else array for array in arrays] if planner.config.tiles else arrays
        for array in limited:
            check_size(array.shape, array.dtype)
        check_total(limited)
    planner.plan(arrays)
