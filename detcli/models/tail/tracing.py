"""Which cell and which channels of the heads each value of a later tensor depends on, found by changing them."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from detcli.config.tensors import Layout
from detcli.config.values import Size
from detcli.core.arrays import Array, Indices
from detcli.core.tensors.layouts import fit_rank
from detcli.models.graphs.graph import Arrays
from detcli.models.tail.tail import Tail

_MAP_LAYOUTS: tuple[Layout, ...] = ("CHW", "HWC", "HCW", "AHWC", "ACHW", "HWAC")


class Columns(Struct, frozen=True, eq=False):
    """The values that a tensor has for one grid. A column is the same value in every cell, anchor after anchor."""

    places: Array  # [cells, columns], in the flattened tensor
    channels: Array  # [columns, all the heads' channels]: whether the column depends on the channel


class Trace(Struct, frozen=True, eq=False):
    cells: Indices  # in the tensor's shape: each value's cell, counted through all grids
    grids: dict[Size, Columns]


class Tracer:
    """Heads of one size share a grid. A head that is no map, such as a transformer's, is a grid of one line."""

    def __init__(self, tail: Tail) -> None:
        self._tail, self._traces = tail, dict[str, Trace | None]()
        self.first_cell: dict[Size, int] = {}
        self.cells: Arrays = {}  # these two broadcast to a head's shape
        self.channels: Arrays = {}
        self.owners: list[str] = []  # each channel's head
        for name, example in tail.example.items():
            shape = example.shape or (1,)
            grid, axis = tail.grid_of(name) or (Size(math.prod(shape[:-1]), 1), len(shape) - 1)
            first = self.first_cell.setdefault(grid, sum(map(_area, self.first_cell)))
            self.cells[name] = first + np.arange(_area(grid)).reshape(*shape[:axis], 1, *shape[axis + 1 :])
            channels = len(self.owners) + np.arange(shape[axis])
            self.channels[name] = channels.reshape(-1, *[1] * (len(shape) - axis - 1))
            self.owners += [name] * shape[axis]

    def __call__(self, names: Sequence[str]) -> dict[str, Trace]:
        """Return these tensors' traces. One that mixes cells, or does not treat them alike, has none."""
        if new := [name for name in dict.fromkeys(names) if name not in self._traces]:
            base = self._tail.probe(1)
            before = self._tail.run(base, new, clipped=False)
            found = {name: self._columns(cells) for name, cells in self._find_cells(base, before).items()}
            self._find_channels(base, before, {name: trace for name, trace in found.items() if trace})
            self._traces |= found
        return {name: trace for name in names if (trace := self._traces[name])}

    def layout_of(self, trace: Trace) -> Layout:
        """Return the layout in which the engine would read a tensor's cells in their order."""
        for grid in trace.grids if len(trace.grids) == 1 and not self._tail.queries else ():
            numbers = self.first_cell[grid] + np.arange(_area(grid))
            for layout in _MAP_LAYOUTS:
                cells, sides = fit_rank(trace.cells, len(layout)), {"H": grid.height, "W": grid.width}
                lengths = dict(zip(layout, cells.shape, strict=False))
                fits = cells.ndim == len(layout) and sides.items() <= lengths.items()
                if fits and (cells == numbers.reshape([sides.get(axis, 1) for axis in layout])).all():
                    return layout
        cells = trace.cells.squeeze()
        if cells.ndim < 2:
            return "NC" if trace.cells.shape[-1] == 1 or len(np.unique(cells)) == 1 else "flat"
        return "NC" if _is_constant(cells, cells.ndim - 1) else "CN"

    def grid_of(self, cell: int) -> Size:
        return [grid for grid, first in self.first_cell.items() if first <= cell][-1]

    def _find_cells(self, base: Arrays, before: Arrays) -> Arrays:
        """Change the cells whose number has a certain bit set. The values that change spell out their cell."""
        tail, other = self._tail, self._tail.probe(2)
        numbers = {name: np.zeros(array.shape, np.int32) for name, array in before.items() if name not in base}
        for bit in range(sum(map(_area, self.first_cell)).bit_length() if numbers else 0):
            probe = {name: np.where((self.cells[name] + 1) >> bit & 1, other[name], base[name]) for name in base}
            for name, array in tail.run(probe, list(numbers), clipped=False).items():
                numbers[name] |= np.left_shift(array != before[name], bit, dtype=np.int32)
        heads = {name: np.broadcast_to(self.cells[name], base[name].shape) for name in before if name in base}
        return heads | {name: _filled(array - 1) for name, array in numbers.items()}

    def _columns(self, cells: Indices) -> Trace | None:
        # Axes along which the cell changes go first, so that a row's values are together in any layout.
        axes = sorted(range(cells.ndim), key=lambda axis: _is_constant(cells, axis))
        places = np.arange(cells.size, dtype=np.int32).reshape(cells.shape).transpose(axes).ravel()
        numbers = cells.transpose(axes).ravel()
        if numbers.min() < 0:
            return None
        places, counts = places[np.argsort(numbers, kind="stable")], np.bincount(numbers)
        grids, start = {}, 0
        for grid, first in self.first_cell.items():
            if (own := counts[first : first + _area(grid)]).any():
                if len(own) < _area(grid) or own.min() != own.max():
                    return None
                table = places[start : (start := start + own.sum())].reshape(_area(grid), -1)
                grids[grid] = Columns(table, np.zeros((table.shape[1], len(self.owners)), bool))
        return Trace(cells, grids) if start == cells.size else None

    def _find_channels(self, base: Arrays, before: Arrays, traces: dict[str, Trace]) -> None:
        """Each cell of a grid tries another of its channels, so most models need only a few runs."""
        own: dict[Size, list[int]] = {}
        for name, cells in self.cells.items():
            own.setdefault(self.grid_of(cells.min()), []).extend(self.channels[name].ravel().tolist())
        for turn in range(max(math.ceil(len(channels) / _area(grid)) for grid, channels in own.items())):
            tried = {grid: channels[turn * _area(grid) :][: _area(grid)] for grid, channels in own.items()}
            probe = dict(base)
            for grid, channels in tried.items():
                by_cell = np.full(self.first_cell[grid] + _area(grid), -1)
                by_cell[self.first_cell[grid] :][: len(channels)] = channels
                for name in {self.owners[channel] for channel in channels}:
                    probe[name] = base[name] + (by_cell[self.cells[name]] == self.channels[name])
            for name, array in self._tail.run(probe, list(traces), clipped=False).items():
                for grid, columns in traces[name].grids.items():
                    places = columns.places[: len(tried[grid])]
                    columns.channels[:, tried[grid]] = (array.take(places) != before[name].take(places)).T


def _area(grid: Size) -> int:
    return grid.width * grid.height


def _is_constant(array: Array, axis: int) -> bool:
    return bool((array == array.take([0], axis)).all())


def _filled(cells: Array) -> Array:
    """A constant column depends on no cell, and has -1. It belongs to the cell of the values beside it."""
    for axis in range(cells.ndim) if cells.min() < 0 else ():
        beside = cells.max(axis, keepdims=True)
        if ((cells == beside) | (cells < 0)).all():
            cells = np.broadcast_to(beside, cells.shape)
    return cells
