"""A table of anchors into the generators that may give it. Whether one does is for the caller to try."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from detcli.config.changes import plain
from detcli.config.loading import load_config, preset_names
from detcli.config.overrides import Tree
from detcli.config.values import Size
from detcli.core.arrays import Array, Indices
from detcli.importers.source import grids_or_strides
from detcli.models.fitting.numbers import short

_FLOAT16 = 5e-4  # its rounding. A size is shortened no further, since any number is as likely a size as a round one


class Level(Struct, frozen=True, eq=False):
    grid: Size
    rows: Indices  # [cells, anchors]

    @property
    def cells(self) -> Array:
        """Each cell's column and line, as [cells, 1, 2]."""
        return np.stack(np.divmod(np.arange(len(self.rows)), self.grid.width)[::-1], axis=-1)[:, None]


class Pyramid(Struct, frozen=True, eq=False):
    """Levels, with one way in which their cells may cover the input."""

    levels: Sequence[Level]
    keys: Tree  # that tell a generator so
    strides: Array  # [levels, 2]

    @property
    def row_strides(self) -> Array:
        strides = np.empty((sum(level.rows.size for level in self.levels), 2))
        for level, stride in zip(self.levels, self.strides, strict=True):
            strides[level.rows] = stride
        return strides

    @property
    def is_by_cell(self) -> bool:
        """Whether a cell's anchors are neighbouring rows."""
        return all((np.diff(level.rows, axis=1) == 1).all() for level in self.levels)

    def offsets(self, centres: Array) -> list[Array]:
        """Return where each level's anchors lie in their cells."""
        pairs = zip(self.levels, self.strides, strict=True)
        return [centres[level.rows] / stride - level.cells for level, stride in pairs]


def pyramids(levels: Sequence[Level], size: Size) -> list[Pyramid]:
    """The cells either divide the input evenly, or have strides that are powers of two and reach past its edge."""
    grids = [level.grid for level in levels]
    even = np.array([[size.width / grid.width, size.height / grid.height] for grid in grids])
    powers = 2 ** np.ceil(np.log2(even.max(axis=1)))
    for at in range(1, len(levels)):  # a grid of one cell says little about its stride
        powers[at] = max(powers[at], 2 * powers[at - 1]) if grids[at] == Size(1, 1) else powers[at]
    found = [Pyramid(levels, grids_or_strides(grids, size), even)]
    if (powers[:, None] != even).any():
        found.append(Pyramid(levels, {"strides": powers.astype(int).tolist()}, np.column_stack([powers, powers])))
    return found


def points(pyramid: Pyramid, centres: Array, precision: float) -> Iterator[Tree]:
    """Anchors whose side is the stride."""
    per_cell = pyramid.levels[0].rows.shape[1]
    keys = {"type": "points", **pyramid.keys} | ({"per_cell": per_cell} if per_cell > 1 else {})
    offsets, strides = np.array([np.median(each) for each in pyramid.offsets(centres)]), pyramid.strides[:, 0]
    yield keys | {"offset": short(offsets, 10 * precision, unit=1)}
    if strides[0] != strides[-1]:
        offset, shift = np.polyfit(strides, offsets * strides, 1)
        yield keys | {"offset": short(offset, 10 * precision, unit=1), "shift": short(shift, 100 * precision, unit=1)}


def yolo(pyramid: Pyramid, sizes: Array, precision: float) -> Tree:
    """Anchors at the centres of their cells."""
    keys = {"type": "yolo", **pyramid.keys, "sizes": [_sizes(level, sizes, precision) for level in pyramid.levels]}
    return keys | ({"order": "cell"} if pyramid.is_by_cell and pyramid.levels[0].rows.shape[1] > 1 else {})


def clustered(levels: Sequence[Level], table: Array, size: Size, precision: float) -> Tree:
    """Anchors on any regular grid."""
    layers = []
    for level in levels:
        grid, centres = level.grid, table[level.rows][..., :2]
        lines = centres.reshape(grid.height, grid.width, -1, 2)
        # Along a side of one cell, any step will do, so it is the one that centres the anchor.
        across = np.diff(lines[..., 0], axis=1).mean() if grid.width > 1 else 2 * centres[..., 0].mean()
        down = np.diff(lines[..., 1], axis=0).mean() if grid.height > 1 else 2 * centres[..., 1].mean()
        step, even = np.array([across, down]), np.array([size.width / grid.width, size.height / grid.height])
        is_even = np.allclose(step, even, rtol=precision)
        step = even if is_even else np.array([short(each, precision) for each in step])
        widths, heights = zip(*_sizes(level, table[:, 2:], precision), strict=True)
        layer = {"grid": str(grid), "widths": widths, "heights": heights, "clip": False}
        layer |= {} if is_even else {"step": {"width": step[0], "height": step[1]}}
        offset = short(centres / step - level.cells, 10 * precision, unit=1)
        layers.append(layer | ({} if offset == 0.5 else {"offset": offset}))
    return {"type": "clustered", "layers": layers}


def _sizes(level: Level, sizes: Array, precision: float) -> list[list[float]]:
    return [[short(sizes[rows, axis], min(precision, _FLOAT16)) for axis in (0, 1)] for rows in level.rows.T]


def of_presets() -> Iterator[Tree]:
    """The presets have generators that clip their anchors, or spread them within a cell."""
    configs = map(load_config, preset_names())
    yield from (plain(config.anchors) for config in configs if config.anchors)


def tables(levels: Sequence[Level], table: Array) -> Iterator[Tree]:
    """The anchors as a file: in the tail's order, and cell by cell as the engine reads a map."""
    for order in (slice(None), np.concatenate([level.rows.ravel() for level in levels])):
        yield {"type": "file", "path": table[order].astype(np.float32), "format": "cxcywh", "unit": "pixels"}
