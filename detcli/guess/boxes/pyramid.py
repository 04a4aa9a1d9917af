"""Which cell and which anchor shape each row belongs to, whatever the anchors' sizes are."""

from typing import Any

import msgspec
import numpy as np

from detcli.config.values import Size
from detcli.core.anchors.table import Level
from detcli.core.arrays import Array, Indices
from detcli.guess import thresholds


class Places(msgspec.Struct, frozen=True, eq=False):
    """Of some rows. `shapes` numbers a cell's anchors through all the levels; pairs are (x, y)."""

    levels: Indices
    shapes: Indices
    cells: Array
    strides: Array

    @property
    def centres(self) -> Array:
        centres: Array = (self.cells + 0.5) * self.strides
        return centres


class Pyramid(msgspec.Struct, frozen=True):
    """The levels in the order of the rows."""

    input_size: Size
    levels: tuple[Level, ...]
    anchor_major: bool = False

    def __str__(self) -> str:
        return " + ".join(f"{at.grid}x{at.per_cell}" if at.per_cell > 1 else str(at.grid) for at in self.levels)

    @property
    def per_cell(self) -> list[int]:
        return [level.per_cell for level in self.levels]

    @property
    def strides(self) -> tuple[int, ...]:
        """The whole strides that give the grids, or none if a level has no such stride."""
        strides = tuple(whole_stride(self.input_size, level.grid, level.stride[0]) for level in self.levels)
        return () if 0 in strides else strides

    @property
    def placement(self) -> dict[str, Any]:
        """The keys that tell a generator its grids."""
        return {"strides": self.strides} if self.strides else {"grids": tuple(level.grid for level in self.levels)}

    @property
    def even_steps(self) -> list[tuple[float, float, float]]:
        """Each level's step across, step down and offset, where the cells divide the input evenly."""
        size = self.input_size
        return [(size.width / level.grid.width, size.height / level.grid.height, 0.5) for level in self.levels]

    @property
    def is_even(self) -> bool:
        """Whether the finest level's cells are about square, as they are if the input's size is right."""
        across, down, _ = min(self.even_steps)
        return thresholds.SQUARE_CELLS[0] < across / down < thresholds.SQUARE_CELLS[1]

    def by_level(self, values: Array) -> list[Array]:
        """Split an array that has an entry for each shape."""
        return np.split(values, np.cumsum(self.per_cell)[:-1])

    def places(self, rows: Indices) -> Places:
        table = np.array([(at.count, at.per_cell, at.grid.width, at.grid.width * at.grid.height) for at in self.levels])
        starts = table.cumsum(axis=0) - table
        levels = np.searchsorted(starts[:, 0], rows, "right") - 1
        within = rows - starts[levels, 0]
        if self.anchor_major:
            shape, cell = np.divmod(within, table[levels, 3])
        else:
            cell, shape = np.divmod(within, table[levels, 1])
        y, x = np.divmod(cell, table[levels, 2])
        strides = np.array([level.stride for level in self.levels], np.float64)[levels]
        return Places(levels, starts[levels, 1] + shape, np.stack([x, y], axis=-1).astype(np.float64), strides)


def whole_stride(input_size: Size, grid: Size, near: float) -> int:
    """Return the stride that gives a grid when sides are rounded up: a power of two if one does; 0 if none does."""
    powers = sorted((2**power for power in range(13)), key=lambda stride: abs(np.log(stride / near)))
    for stride in (*powers[:3], round(near)):
        if stride and (-(-input_size.width // stride), -(-input_size.height // stride)) == (grid.width, grid.height):
            return stride
    return 0
