"""What every source of anchors gives."""

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from detcli.config.values import Size
from detcli.core.arrays import Floats
from detcli.core.geometry.boxes import to_xyxy


def normalize(boxes: Floats, size: Size) -> Floats:
    """Return x-first boxes in pixels as fractions of the input."""
    fractions: Floats = np.divide(boxes, np.array([size.width, size.height] * 2, np.float32))
    return fractions


class Level(msgspec.Struct, frozen=True):
    """One grid of anchors. `stride` is (x, y) in input pixels."""

    grid: Size
    per_cell: int
    stride: tuple[float, float]

    @property
    def count(self) -> int:
        return self.grid.width * self.grid.height * self.per_cell


class Anchors(msgspec.Struct, frozen=True, eq=False, kw_only=True):
    """[N, 4] boxes in the form in which their framework holds them, since converting would change the last bit."""

    boxes: Floats  # x first
    centred: bool  # cxcywh, else xyxy
    pixels: bool  # of the network's input, else normalised
    variances: Floats | None = None  # [N, 4], for x, y, w, h
    levels: tuple[Level, ...] = ()  # empty for a file
    anchor_major: bool = False  # a level's rows go by anchor, y, x; else by y, x, anchor

    def __len__(self) -> int:
        return len(self.boxes)

    def with_variances(self, variances: ArrayLike) -> "Anchors":
        """Return these anchors with four variances for all, or with four for each."""
        return msgspec.structs.replace(self, variances=np.ones_like(self.boxes) * np.asarray(variances, np.float32))

    def cells(self, input_size: Size) -> Floats:
        """Return each anchor's cell as its left, top, width and height, in the anchors' unit. It needs `levels`."""
        parts = []
        for level in self.levels:
            rows, count = np.arange(level.count), level.grid.width * level.grid.height
            y, x = np.divmod(rows % count if self.anchor_major else rows // level.per_cell, level.grid.width)
            parts.append(np.column_stack([x, y, np.ones((level.count, 2))]) * np.tile(level.stride, 2))
        cells = np.concatenate(parts).astype(np.float32)
        return cells if self.pixels else normalize(cells, input_size)

    def normalized_xyxy(self, input_size: Size) -> Floats:
        xyxy = to_xyxy(self.boxes, "cxcywh" if self.centred else "xyxy")
        return normalize(xyxy, input_size) if self.pixels else xyxy
