"""Anchors on regular grids as a few numbers, from which a board computes each one to the same bits.

A table's x and width depend only on a cell's column, and its y and height only on the cell's line. Along that axis,
each of a cell's anchors moves in even steps, but for rounding. Only the values are used, so any generator fits.
"""

import numpy as np

from detcli.core.anchors.table import Anchors
from detcli.core.arrays import Array, Floats
from detcli.core.plan.structs import Tree


def on_grids(table: Tree, anchors: Anchors) -> Tree:
    """Return an `AnchorTable` that computes the same rows, or the given one if they do not follow the levels' grids."""
    rows, levels = table["values"], anchors.levels
    if len(rows) <= 1 or len(rows) != sum(level.count for level in levels):
        return table
    values, corrections, columns = _Pool(), _Pool(), []
    for level, part in zip(levels, np.split(rows, np.cumsum([level.count for level in levels])), strict=False):
        height, width = level.grid.height, level.grid.width
        if anchors.anchor_major:
            part = part.reshape(level.per_cell, height, width, 4).transpose(1, 2, 0, 3)
        grid = part.reshape(height, width, level.per_cell, 4)
        for index in range(4):
            lines = grid[..., index] if index % 2 == 0 else grid[..., index].swapaxes(0, 1)
            if (_bits(lines) != _bits(lines[0])).any():
                return table
            columns.append(_column(lines[0], values, corrections))
    grids = [
        {"rows": level.count, "width": level.grid.width, "height": level.grid.height, "per_cell": level.per_cell}
        for level in levels
    ]
    return {
        "values": values.items,
        "grids": grids,
        "columns": columns,
        "corrections": corrections.items,
        "anchor_major": anchors.anchor_major,
    }


class _Pool:
    """Arrays end to end. Equal ones, as x and y often have, are stored once."""

    def __init__(self) -> None:
        self.items: list[float] = []
        self._starts: dict[bytes, int] = {}

    def add(self, array: Array) -> int:
        if array.tobytes() not in self._starts:
            self._starts[array.tobytes()] = len(self.items)
            self.items += array.reshape(-1).tolist()
        return self._starts[array.tobytes()]


def _column(line: Floats, values: _Pool, corrections: _Pool) -> Tree:
    """Return the `GridColumn` for the values along one axis, [cells, anchors], in the shortest form that is exact."""
    cells = np.arange(len(line), dtype=np.float32)[:, np.newaxis]
    step = np.float32(np.mean(line[-1].astype(np.float64) - line[0]) / max(len(line) - 1, 1))
    errors = _bits(line) - _bits(line[0] + cells * step)  # in units of the last place
    if np.abs(errors).max() > np.iinfo(np.int8).max:
        return {"fit": "listed", "first": values.add(line), "step": 0, "first_correction": 0}
    column = {"fit": "exact", "first": values.add(line[0]), "step": step, "first_correction": 0}
    return column | {"fit": "corrected", "first_correction": corrections.add(errors)} if errors.any() else column


def _bits(values: Floats) -> Array:
    return values.view(np.uint32).astype(np.int64)
