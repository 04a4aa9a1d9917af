"""The reference's boxes as fractions of the network's input, and how near a recipe comes to them."""

from collections.abc import Sequence

import msgspec
import numpy as np

from detcli.config.schema import Model
from detcli.config.values import Size
from detcli.core.arrays import Array, Floats, Indices
from detcli.core.decode.codes import Coder
from detcli.core.geometry.resize import transform
from detcli.guess.reference.trusted import Sources
from detcli.guess.search.agreement import decode_normalized

EXACT = 2e-5  # an error that float32 can make


class Targets(msgspec.Struct, frozen=True, eq=False):
    """`free` marks the coordinates that clipping has not moved."""

    sources: Sources
    xyxy: Array
    free: Array

    @staticmethod
    def of(sources: Sources, model: Model, image_sizes: Sequence[Size | None]) -> "Targets":
        ways = [
            transform("input_normalized", "image_normalized", model, size or model.input_size) for size in image_sizes
        ]
        offset, divisor = (
            np.tile([getattr(way, name) for way in ways], 2)[sources.frames] for name in ("offset", "divisor")
        )
        free = ~on_edge(sources.boxes) if is_clipped(sources.boxes) else np.ones(sources.boxes.shape, bool)
        return Targets(sources, sources.boxes * divisor + offset, free)

    def errors(self, boxes: Array) -> Array:
        """Return, for [K, choices, 4] boxes, the mean error of a side as a share of the reference box's size."""
        sizes = np.tile(np.maximum(abs(self.xyxy[:, 2:] - self.xyxy[:, :2]), 1e-3), 2)
        with np.errstate(all="ignore"):
            gaps = abs(boxes - self.xyxy[:, None]) * (self.free / sizes)[:, None]
        errors: Array = np.nan_to_num(gaps.sum(axis=-1) / np.maximum(self.free.sum(axis=-1), 1)[:, None], nan=9)
        return np.minimum(errors, 1)

    def error(self, boxes: Array) -> float:
        """A mean of roots: a few wrong boxes among exact ones show, but do not hide how near the others are."""
        return float(np.sqrt(self.errors(boxes).min(axis=1) + EXACT).mean() ** 2)

    def pairs(self, boxes: Array | None) -> tuple[Indices, Floats, Array]:
        """Return rows, their codes and their whole boxes. `boxes`, if given, tell apart rows with equal scores."""
        sources, usable = self.sources, self.free.all(axis=1) & (self.xyxy[:, 2:] > self.xyxy[:, :2]).all(axis=1)
        if boxes is None:
            choice = np.zeros(len(self.xyxy), np.int64)
            usable = usable & sources.certain if (usable & sources.certain).sum() >= 4 else usable
        else:
            choice = self.errors(boxes).argmin(axis=1)
        at = np.flatnonzero(usable)
        return sources.rows[at, choice[at]], sources.codes[at, choice[at]], self.xyxy[at]


def boxes_of(sources: Sources, coder: Coder, input_size: Size) -> Array:
    return decode_normalized(coder, sources.codes, sources.rows, input_size)


def on_edge(boxes: Array) -> Array:
    edge: Array = abs(boxes - (0, 0, 1, 1)) < 1e-5
    return edge


def is_clipped(boxes: Array) -> bool:
    """Whether boxes, as fractions of their photos, touch an edge and never cross one."""
    return bool(on_edge(boxes).any() and boxes.min() > -1e-5 and boxes.max() < 1 + 1e-5)
