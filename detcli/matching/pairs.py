"""Pairs two sets of detections of the same frames, without annotations. Both must be in the same coordinates.

Two correct implementations differ in the order of equal scores, in which of two tied boxes survives, and in the boxes
that lie at the score threshold or at the cap. Such boxes are `borderline`, and count neither for nor against.

Many frames are paired at one time, as a `Batch`: a frame alone is too little work for a call of NumPy.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from detcli import limits
from detcli.core.arrays import Array, Indices
from detcli.core.detections import Detections
from detcli.core.geometry.overlap import Overlap
from detcli.core.geometry.sweep import Pairs
from detcli.matching.assignment import Places, assign
from detcli.matching.borderline import Cuts, Extremes, Noise, cuts_of

MIN_IOU = 0.5
MAX_SCORE_GAP = 0.25
_TIE_IOU = 0.3  # boxes that overlap less rarely suppress each other


class Batch(msgspec.Struct, frozen=True, eq=False):
    """The boxes of several frames, one frame after another. Of the optional columns, only rotated boxes are kept."""

    found: Detections
    frames: Indices  # each box's
    counts: Indices  # each frame's boxes

    @staticmethod
    def of(frames: Sequence[Detections]) -> "Batch":
        counts = np.array([len(frame.scores) for frame in frames], np.int64)
        parts = [frame for frame in frames if len(frame.scores)] or [Detections.empty()]
        names = ["xyxy", "scores", "class_ids", "anchors"]
        names += ["rotated"] if all(part.rotated is not None for part in parts) else []
        columns: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return Batch(Detections(**columns), np.repeat(np.arange(len(frames)), counts), counts)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: Indices) -> "Batch":
        """`rows` are in rising order."""
        return Batch(self.found[rows], self.frames[rows], self.per_frame(rows))

    def per_frame(self, rows: Indices, values: Array | None = None) -> Array:
        """Return how many of these rows each frame has, or the sum of their `values`."""
        return np.bincount(self.frames[rows], values, len(self.counts))

    def but(self, rows: Indices) -> Indices:
        """Return all the other rows."""
        return np.flatnonzero(np.bincount(rows, minlength=len(self)) == 0)

    @property
    def ranks(self) -> Indices:
        """Each box's row in its own frame."""
        return np.arange(len(self)) - (np.cumsum(self.counts) - self.counts)[self.frames]

    def best(self, count: int) -> "Batch":
        return self[np.flatnonzero(self.ranks < count)]

    def lowest_scores(self) -> Array:
        """Return each frame's lowest score; infinity for an empty frame."""
        lowest = np.full(len(self.counts), np.inf, self.found.scores.dtype)
        np.minimum.at(lowest, self.frames, self.found.scores)
        return lowest


class Match(msgspec.Struct, frozen=True, eq=False):
    """Rows of two batches: `a[i]` pairs with `b[i]`; `lost` are only in A, and `new` only in B."""

    a: Indices
    b: Indices
    lost: Indices
    new: Indices
    borderline_a: Indices
    borderline_b: Indices

    def excuses(self) -> Indices:
        """Return, for each set, how many more boxes are borderline than not. Most of a set is never borderline."""
        a, b = len(self.borderline_a) - len(self.lost), len(self.borderline_b) - len(self.new)
        return np.array([a - len(self.a), b - len(self.a)])


class Agreement(msgspec.Struct, frozen=True, eq=False):
    """All frames. The errors have an entry for each pair: B's score less A's, and the IoU."""

    match: Match
    frames: int
    matched: int
    lost: int
    new: int
    borderline: int
    score_errors: Array
    ious: Array

    @property
    def rate(self) -> float:
        return match_rate(self.matched, self.lost, self.new)


def match_rate(matched: int, lost: int, new: int) -> float:
    """Return the matched share of the larger set, borderline boxes aside. It is 0 where nothing was compared."""
    return matched / (matched + max(lost, new)) if matched else 0.0


def iou(a: Array, b: Array) -> NDArray[np.float64]:
    """Return the IoU of xyxy boxes, which broadcast. Corners come in any order; a box without area equals itself."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    found = Overlap(sort_corners=True)(a, b).astype(np.float64, copy=False)
    with np.errstate(all="ignore"):
        if any(((box[..., 0] == box[..., 2]) | (box[..., 1] == box[..., 3])).any() for box in (a, b)):
            own, other = (np.sort(box.reshape(*box.shape[:-1], 2, 2), axis=-2) for box in (a, b))
            rounding = 1e-3 * np.ptp(own, axis=-2) + 1e-6 * abs(own).sum(axis=-2)
            found = np.where(found > 0, found, (abs(own - other).sum(axis=-2) <= rounding).all(axis=-1))
    return np.where(np.isnan(found), 0.0, found)


def rotated_iou(a: Array, b: Array) -> Array:
    """Return the IoU of rotated boxes in pixels, which broadcast. A box without area equals itself."""
    return np.where((a == b).all(axis=-1), 1.0, Overlap(formula="polygon")(a, b))


def overlaps(a: Detections, b: Detections, rows: Indices, columns: Indices) -> Array:
    """Return the IoU of each pair of `a[rows]` and `b[columns]`: of the rotated boxes, where both sides have them."""
    if a.rotated is not None and b.rotated is not None:
        return rotated_iou(a.rotated[rows], b.rotated[columns])
    return iou(a.xyxy.take(rows, axis=0), b.xyxy.take(columns, axis=0))


def box_errors(a: Detections, b: Detections, rows: Indices, columns: Indices) -> Array:
    """Return how far the worst coordinate of each pair's upright boxes is off."""
    x1, y1, x2, y2 = abs(a.xyxy.take(rows, axis=0).astype(float) - b.xyxy.take(columns, axis=0)).T
    return np.asarray(np.maximum(np.maximum(x1, y1), np.maximum(x2, y2)))


def pair(
    a: Detections, b: Detections, min_iou: float = MIN_IOU, max_score_gap: float = MAX_SCORE_GAP, by_class: bool = True
) -> Pairs:
    """Return one frame's pairs."""
    return pair_batches(Batch.of([a]), Batch.of([b]), min_iou, max_score_gap, by_class)


def pair_batches(
    a: Batch, b: Batch, min_iou: float = MIN_IOU, max_score_gap: float = MAX_SCORE_GAP, by_class: bool = True
) -> Pairs:
    """Return the pairs in A's order. The most alike, in box and score, pair first. `min_iou` is above 0."""
    own, others = a.found, b.found
    if not len(a) or not len(b):
        return a.frames[:0], b.frames[:0]

    def cost(rows: Indices, columns: Indices) -> Array:
        gaps, costs = abs(own.scores[rows] - others.scores[columns]), np.full(len(rows), np.inf)
        close = np.flatnonzero(gaps <= max_score_gap + 1e-7)
        shared = overlaps(own, others, rows[close], columns[close])
        costs[close] = np.where(shared >= min_iou, 1 - shared + gaps[close], np.inf)
        return costs

    with np.errstate(invalid="ignore"):
        corners, other_corners = (found.xyxy.T.astype(float, order="C") for found in (own, others))
        centres, sides = (corners[:2] + corners[2:]) / 2, abs(corners[2:] - corners[:2])
        # At this IoU, the centres are within a fixed multiple of the box's side. The rest allows for rounding.
        reach = sides * ((1.01 / min_iou - 1) / 2) + 1e-5 * abs(centres)
        if own.rotated is not None:  # the other box touches this one, and its sides are at most this diagonal / IoU
            reach += 2 * np.hypot(*sides) / min_iou
        other_centres = (other_corners[:2] + other_corners[2:]) / 2
    groups = class_groups(a, b) if by_class else (a.frames, b.frames)
    return assign(Places.around(centres, reach, groups[0]), Places.around(other_centres, 0, groups[1]), cost)


def pair_the_rest(a: Batch, b: Batch, rest: Pairs, min_iou: float, max_score_gap: float) -> Pairs:
    """Return the pairs among some rows of each batch."""
    rows, columns = pair_batches(a[rest[0]], b[rest[1]], min_iou, max_score_gap)
    return rest[0][rows], rest[1][columns]


def class_groups(a: Batch, b: Batch) -> Pairs:
    """Return a number for each box that only the boxes of its class and frame share."""
    class_ids = np.concatenate([a.found.class_ids, b.found.class_ids])
    if class_ids.min() < 0 or class_ids.max() > limits.CLASSES:
        class_ids = np.unique(class_ids, return_inverse=True)[1]
    groups = np.concatenate([a.frames, b.frames]) * (class_ids.max() + 1) + class_ids
    return groups[: len(a)], groups[len(a) :]


def match(
    a: Sequence[Detections],
    b: Sequence[Detections],
    min_iou: float = MIN_IOU,
    max_score_gap: float = MAX_SCORE_GAP,
    by_class: bool = True,
    stated: tuple[Cuts, Cuts] | None = None,
) -> Agreement:
    """Pair the detections of each frame, and sort those left over into lost, new and borderline.

    A search has yet to find the thresholds and caps: each set's lowest score and fullest frame stand in for them. A
    gate must not suppose that, so it gives the cuts that are `stated`, if only as empty ones.
    """
    return match_batches(Batch.of(a), Batch.of(b), min_iou, max_score_gap, by_class, stated)


def match_batches(
    a: Batch,
    b: Batch,
    min_iou: float = MIN_IOU,
    max_score_gap: float = MAX_SCORE_GAP,
    by_class: bool = True,
    stated: tuple[Cuts, Cuts] | None = None,
) -> Agreement:
    rows, columns = pairs = pair_batches(a, b, min_iou, max_score_gap, by_class)
    score_errors, noise = b.found.scores[columns] - a.found.scores[rows], Noise()
    if len(rows):
        median = float(np.median(box_errors(a.found, b.found, rows, columns)))
        noise = Noise.of(float(np.quantile(abs(score_errors), 0.95)), median)
    own, others = (Extremes().add(side.found.scores, side.counts) for side in (a, b))
    cuts = cuts_of(stated, (own, others)) if stated else (own.supposed(), others.supposed())
    found = sort_out(a, b, pairs, cuts, noise)
    if found.excuses().max() > 0:
        found = sort_out(a, b, pairs, None, noise)
    counts = len(rows), len(found.lost), len(found.new), len(found.borderline_a) + len(found.borderline_b)
    return Agreement(found, len(a.counts), *counts, score_errors, overlaps(a.found, b.found, rows, columns))


def sort_out(a: Batch, b: Batch, pairs: Pairs, cuts: tuple[Cuts, Cuts] | None, noise: Noise) -> Match:
    """Sort the boxes that have no partner. Without `cuts`, each is lost or new."""
    lost, new = a.but(pairs[0]), b.but(pairs[1])
    if not cuts or not len(lost) + len(new):
        return Match(*pairs, lost, new, lost[:0], new[:0])
    # Ties and caps touch a frame's fringe: they excuse nothing in a frame that differs for the most part.
    matched = a.per_frame(pairs[0])
    alike = (matched > 0) & (matched >= np.minimum(a.per_frame(lost), b.per_frame(new)))
    spared_a, spared_b = _at_cut(a, lost, b, cuts[1], alike, noise), _at_cut(b, new, a, cuts[0], alike, noise)
    tied = pair_the_rest(a, b, (lost[alike[a.frames[lost]]], new), _TIE_IOU, noise.score)
    # A tie swaps one box for another; a fault moves them all, this one no more than the rest.
    swapped = box_errors(a.found, b.found, *tied) > 8 * noise.box
    swapped &= iou(a.found.xyxy[tied[0]], b.found.xyxy[tied[1]]) < MIN_IOU
    spared_a[lost.searchsorted(tied[0][swapped])] = spared_b[new.searchsorted(tied[1][swapped])] = True
    return Match(*pairs, lost[~spared_a], new[~spared_b], lost[spared_a], new[spared_b])


def _at_cut(own: Batch, rows: Indices, other: Batch, cuts: Cuts, alike: Array, noise: Noise) -> Array:
    """Return which of these rows the other set may have cut: at its threshold or, in a full frame, at its cap."""
    scores, frames = own.found.scores[rows], own.frames[rows]
    is_full = alike & (other.counts == (cuts.cap or -1)) & (other.counts >= own.counts)
    at_cap = is_full[frames] & (abs(scores - other.lowest_scores()[frames]) <= noise.score)
    return np.asarray(cuts.at_threshold(scores, own.found.class_ids[rows], noise) | at_cap)
