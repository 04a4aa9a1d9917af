"""The layouts in which arrays can be read, and the groups that they then form: one array on each level."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise, product
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config.tensors import Layout
from detcli.config.values import Size
from detcli.core.arrays import Array, squeezed_shape
from detcli.guess import known

Shape = tuple[int, ...]

MOST_PER_CELL = 24
_GRID_LAYOUTS: tuple[Layout, ...] = ("HWC", "CHW", "AHWC", "HWAC", "ACHW", "HCW", "CHWC")
_BLOCKS = (2, 4, 8, 16, 32, 64)  # of channels, in CHWC
_MOST_COLUMNS = 5000
_MOST_ROLES = 6


class View(msgspec.Struct, frozen=True):
    """One way to read an array. Without a grid, a cell is a row. `channels` are the real ones of a whole cell."""

    name: str
    layout: Layout
    cells: int
    channels: int
    grid: Size | None = None
    per_cell: int | None = None  # where an axis shows it
    padding: int = 0  # channels after the real ones
    # Where a cell's anchors do not each have a run of channels: those of each in turn. `channels` then counts these.
    order: tuple[int, ...] = ()
    group_by: Literal["anchor", "field"] = "anchor"

    @property
    def stored_channels(self) -> int:
        return max(self.order) + 1 if self.order else self.channels

    def in_order(self, order: Array, group_by: Literal["anchor", "field"] = "anchor") -> "View":
        """`order` is [anchors, columns]."""
        return replace(self, channels=order.size, order=tuple(order.ravel().tolist()), group_by=group_by)


Group = tuple[View, ...]  # the heads of one role, the finest first


class Values:
    """What the arrays' values add to their shapes. This base class knows no values."""

    def magnitude(self, name: str) -> float:
        """Return a number that puts arrays of one shape in the same order on every level."""
        return 0.0

    def padding(self, view: View) -> int:
        return 0

    def low_channels(self, group: Group) -> Array:
        """Return which channels of a cell are low nearly everywhere, as an objectness is."""
        return np.zeros(group[0].channels, bool)


def find_groups(shapes: Mapping[str, Shape], values: Values) -> Iterator[list[Group]]:
    """Yield the ways to group the arrays. An exporter lays all its heads out alike, so a layout is tried on all."""
    for views in (*_as_grids(shapes), *_as_tables(shapes)):
        yield from _grouped([_unpadded(view, values) for view in views], values)
    for views in _as_rows_by_class(shapes):
        yield from _grouped(views, values)


def as_grid(name: str, shape: Shape, layout: Layout) -> View | None:
    if len(shape) < len(layout) or math.prod(shape[: -len(layout)]) != 1:
        return None
    axes = dict(zip(layout, shape[-len(layout) :], strict=True))
    width, height, per_cell = axes["W"], axes["H"], axes.get("A")
    if max(width, height) > 4 * min(width, height) + 1 or (per_cell or 1) > MOST_PER_CELL:
        return None
    if layout == "CHWC" and shape[-1] not in _BLOCKS:
        return None
    return View(name, layout, width * height, math.prod(shape) // (width * height), Size(width, height), per_cell)


def _as_grids(shapes: Mapping[str, Shape]) -> Iterator[list[View]]:
    for layout in _GRID_LAYOUTS:
        other: Layout = "AHWC" if layout == "HWC" else layout  # the same order, with an axis for the anchors
        grids = (as_grid(name, shape, layout) or as_grid(name, shape, other) for name, shape in shapes.items())
        views, axes = [view for view in grids if view], len(set(layout))
        if any(len(squeezed_shape(shapes[view.name])) >= axes for view in views):
            yield views


def _unpadded(view: View, values: Values) -> View:
    padding = 0 if view.per_cell or view.layout == "flat" else values.padding(view)
    return replace(view, channels=view.channels - padding, padding=padding)


def _as_tables(shapes: Mapping[str, Shape]) -> Iterator[list[View]]:
    """Yield the arrays as rows of columns, as columns of rows, each along its longer axis, and cut from flat arrays."""
    plain = [view for name, shape in shapes.items() if (view := _as_table(name, shape))]
    turned = [View(view.name, "CN", view.channels, view.cells) if view.channels > 1 else view for view in plain]
    yield plain
    yield turned
    yield [max(pair, key=lambda view: view.cells) for pair in zip(plain, turned, strict=True)]
    flat = [view for view in plain if view.channels == 1]
    for rows in sorted({view.cells // 4 for view in flat if view.cells % 4 == 0}):  # if that one holds the boxes
        views = [View(view.name, "flat", rows, view.cells // rows) for view in flat if view.cells % rows == 0]
        views += [view for view in plain + turned if view.cells == rows > view.channels > 1]
        if len(views) > 1:
            yield views


def _as_table(name: str, shape: Shape) -> View | None:
    tight = squeezed_shape(shape)
    if len(tight) not in (1, 2) and tight[2:] != (4,):  # a table has three axes only if each class has its own box
        return None
    is_flat = len(tight) == 1 and len(shape) > 1 and shape[-1] > 1  # one column along the last axis, as in [1, N]
    return View(name, "flat" if is_flat else "NC", tight[0], math.prod(tight[1:]))


def _as_rows_by_class(shapes: Mapping[str, Shape]) -> Iterator[list[View]]:
    for name, shape in shapes.items():
        if len(shape) >= 3 and shape[-2] == 5 and math.prod(shape[:-3]) == 1:
            yield [View(name, "by_class", shape[-3] * shape[-1], 5)]


def _grouped(views: Sequence[View], values: Values) -> Iterator[list[Group]]:
    for levels in _alike_levels(views, values):
        if all(_is_coarser(fine[0], coarse[0]) for fine, coarse in pairwise(levels)):
            yield list(map(_evenly_padded, zip(*levels, strict=True)))
        elif not levels[0][0].grid:
            yield list(zip(levels[0], strict=True))


def _alike_levels(views: Sequence[View], values: Values) -> list[list[list[View]]]:
    """Return the sets of levels that have as many arrays, or the same channels. A level is the views of one grid."""
    levels: dict[tuple[int, Size | None], list[View]] = {}
    for view in sorted(views, key=lambda view: -view.cells):
        if view.channels <= _MOST_COLUMNS:
            levels.setdefault((view.cells, view.grid), []).append(view)
    # Arrays of one shape go by their order in the dump, or else by their values.
    by_order = [sorted(level, key=lambda view: view.channels) for level in levels.values()]
    by_values = [sorted(level, key=lambda view: (view.channels, values.magnitude(view.name))) for level in by_order]
    alike: dict[object, list[list[View]]] = {}
    for order, ordered in enumerate((by_order, by_values)):
        for level in ordered:
            for trait in (len(level), tuple(view.channels for view in level)):
                alike.setdefault((order, trait), []).append(level)
    return list({str(each): each for each in alike.values() if len(each[0]) <= _MOST_ROLES}.values())


def _is_coarser(fine: View, coarse: View) -> bool:
    if fine.grid and coarse.grid:
        sides = ((fine.grid.width, coarse.grid.width), (fine.grid.height, coarse.grid.height))
        return all(2 * after - 1 <= before + 2 and (after < before or before == 1) for before, after in sides)
    return coarse.cells > fine.cells / 40


def _evenly_padded(group: Group) -> Group:
    """A class that one level never sees looks like padding there."""
    if len({view.channels + view.padding for view in group}) > 1:
        return group
    fullest = min(group, key=lambda view: view.padding)
    return tuple(replace(view, channels=fullest.channels, padding=fullest.padding) for view in group)


@lru_cache(maxsize=64)
def yolo_grids(rows: int) -> list[tuple[Size, list[Size], int]]:
    """Return each input, with its grids and anchors in a cell, that has this many rows on YOLO's usual strides."""
    sides, found = np.arange(64, 2049, 32), []
    for strides, per_cell in product(known.YOLO_STRIDES, (1, known.YOLO_ANCHORS)):
        cells = -(-sides[:, None] // np.array(strides))
        for width, height in sides[np.argwhere(cells @ cells.T * per_cell == rows)].tolist():
            grids = [Size(-(-width // stride), -(-height // stride)) for stride in strides]
            if max(width, height) <= 4 * min(width, height):
                found.append((Size(width, height), grids, per_cell))
    return found
