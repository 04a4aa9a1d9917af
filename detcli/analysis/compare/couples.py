"""What the patterns in the boxes' geometry are made of: a rule, and the sample on which it is tried."""

from collections.abc import Callable
from copy import copy

import msgspec
import numpy as np

from detcli.core.arrays import Array
from detcli.matching.pairs import Batch, iou

# From B's boxes and their photos' extents, each [boxes, 4], to the boxes as A would have them.
Undo = Callable[[Array, Array], Array]

_BOXES, _CHOICES = 12, 6  # A's best boxes in a frame, and partners for each of those
_SCORE_GAP = 0.1
_LEAST_TO_FIT = 4


class Pattern(msgspec.Struct, frozen=True):
    """`values` are the numbers in the message."""

    kind: str
    message: str
    values: dict[str, float] = {}


class Rule(msgspec.Struct, frozen=True):
    patterns: list[Pattern]
    undo: Undo

    @staticmethod
    def of(kind: str, message: str, undo: Undo) -> "Rule":
        return Rule([Pattern(kind, message)], undo)


class Couples:
    """A's best boxes, each with those of B that have a like score. That holds whatever was done to the boxes."""

    def __init__(self, a: Batch, b: Batch, extents: Array | None) -> None:
        """`extents` are each frame's width and height, if all are known."""
        rows = np.flatnonzero(a.ranks < np.minimum(b.counts, _BOXES)[a.frames])
        frames = a.frames[rows]
        counts, starts = b.counts[frames, None], (np.cumsum(b.counts) - b.counts)[frames, None]
        ranks = np.arange(max(min(counts.max(initial=0), 4 * _BOXES), _CHOICES))
        columns = starts + np.minimum(ranks, counts - 1)
        gaps = np.where(ranks < counts, abs(b.found.scores[columns] - a.found.scores[rows, None]), np.inf)
        order = np.argsort(gaps + 0.02 * (b.found.class_ids[columns] != a.found.class_ids[rows, None]), 1, "stable")
        gaps, columns = (np.take_along_axis(values, order[:, :_CHOICES], 1) for values in (gaps, columns))
        partners, usable = np.where(gaps <= _SCORE_GAP, columns, columns[:, :1]), gaps[:, 0] <= _SCORE_GAP
        self.a, self.b = a.found.xyxy[rows[usable]].astype(float), b.found.xyxy[partners[usable]].astype(float)
        self.extents = np.ones_like(self.a) if extents is None else np.tile(extents[frames[usable]], 2)
        self.has_extents = extents is not None

    @property
    def can_fit(self) -> bool:
        """Whether there are enough places to fit a rule's numbers. One or two fit almost any."""
        return len(np.unique(self.a, axis=0)) >= _LEAST_TO_FIT

    def thinned(self, count: int) -> "Couples":
        few, step = copy(self), len(self.a) // count + 1
        few.a, few.b, few.extents = self.a[::step], self.b[::step], self.extents[::step]
        return few

    def overlaps(self, undo: Undo) -> Array:
        """Return the IoU of each box with each of its partners, once the rule is undone."""
        with np.errstate(all="ignore"):
            return iou(self.a[:, None], undo(self.b, self.extents[:, None]))

    def misfit(self, undo: Undo) -> float:
        return float(1 - self.overlaps(undo).max(axis=1).mean())

    def partners(self, undo: Undo) -> tuple[Array, Array]:
        """Return which boxes have a partner once the rule is undone, and the partner of every box, as it is in B."""
        overlaps = self.overlaps(undo)
        return overlaps.max(axis=1) >= 0.5, self.b[np.arange(len(self.b)), overlaps.argmax(axis=1)]
