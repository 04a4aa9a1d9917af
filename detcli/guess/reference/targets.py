"""The reference's boxes as fractions of the network's input, and how near a coding comes to them."""

from collections.abc import Sequence

import msgspec
import numpy as np

from detcli.config.schema import Model
from detcli.config.values import Size
from detcli.core.arrays import Array, Floats, Indices
from detcli.core.decode.codes import Coder
from detcli.guess.boxes.agreement import decode_normalized, photo_places
from detcli.guess.reference.tracing import TracedRows

EXACT = 2e-5  # an error that float32 can make


class Targets(msgspec.Struct, frozen=True, eq=False):
    """`free` marks the coordinates that clipping has not moved."""

    traced: TracedRows
    xyxy: Array
    free: Array

    @staticmethod
    def of(traced: TracedRows, model: Model, image_sizes: Sequence[Size | None]) -> "Targets":
        offset, divisor = (np.tile(each, 2)[traced.frames] for each in photo_places(model, image_sizes))
        free = ~on_edge(traced.boxes) if is_clipped(traced.boxes) else np.ones(traced.boxes.shape, bool)
        return Targets(traced, traced.boxes * divisor + offset, free)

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
        traced, usable = self.traced, self.free.all(axis=1) & (self.xyxy[:, 2:] > self.xyxy[:, :2]).all(axis=1)
        if boxes is None:
            choice = np.zeros(len(self.xyxy), np.int64)
            usable = usable & traced.certain if (usable & traced.certain).sum() >= 4 else usable
        else:
            choice = self.errors(boxes).argmin(axis=1)
        at = np.flatnonzero(usable)
        return traced.rows[at, choice[at]], traced.codes[at, choice[at]], self.xyxy[at]


def boxes_of(traced: TracedRows, coder: Coder, input_size: Size) -> Array:
    return decode_normalized(coder, traced.codes, traced.rows, input_size)


def on_edge(boxes: Array) -> Array:
    edge: Array = abs(boxes - (0, 0, 1, 1)) < 1e-5
    return edge


def is_clipped(boxes: Array) -> bool:
    """Whether boxes, as fractions of their photos, touch an edge and never cross one."""
    return bool(on_edge(boxes).any() and boxes.min() > -1e-5 and boxes.max() < 1 + 1e-5)
