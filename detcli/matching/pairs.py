"""Pairs two sets of detections of the same frames, without annotations. Both must be in the same coordinates.

Two correct implementations differ in the order of equal scores, in which of two tied boxes survives, and in the boxes
that lie at the score threshold or at the cap. Such boxes are `borderline`, and count neither for nor against.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from detcli.core.arrays import Array, Indices
from detcli.core.detections import Detections
from detcli.core.geometry.boxes import to_cxcywh
from detcli.core.geometry.overlap import Overlap
from detcli.core.geometry.sweep import Pairs
from detcli.matching.assignment import Places, assign

MIN_IOU = 0.5
MAX_SCORE_GAP = 0.25
_SCORE_STEP = 1 / 255  # of an 8-bit score
_MAX_SLACK = 0.05  # a score further than this from a cut is not "at" it, however noisy the sets are
_TIE_IOU = 0.3  # boxes that overlap less rarely suppress each other


class Match(msgspec.Struct, frozen=True, eq=False):
    """One frame, as indices: `a[i]` pairs with `b[i]`; `lost` are only in A, and `new` only in B."""

    a: Indices
    b: Indices
    lost: Indices
    new: Indices
    borderline_a: Indices
    borderline_b: Indices

    @property
    def faults(self) -> int:
        return len(self.lost) + len(self.new)


class Agreement(msgspec.Struct, frozen=True, eq=False):
    """All frames. The errors have an entry for each pair: B's score less A's, and B's xyxy less A's."""

    frames: list[Match]
    matched: int
    lost: int
    new: int
    borderline: int
    score_errors: Array
    box_errors: Array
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


def pair(
    a: Detections, b: Detections, min_iou: float = MIN_IOU, max_score_gap: float = MAX_SCORE_GAP, by_class: bool = True
) -> Pairs:
    """Return one frame's pairs, in A's order. The most alike, in box and score, pair first. `min_iou` is above 0."""

    def cost(rows: Indices, columns: Indices) -> Array:
        shared, gaps = overlaps(a, b, rows, columns), abs(a.scores[rows] - b.scores[columns])
        return np.where((shared >= min_iou) & (gaps <= max_score_gap + 1e-7), 1 - shared + gaps, np.inf)

    with np.errstate(invalid="ignore"):
        own, others = (to_cxcywh(found.xyxy.astype(float)) for found in (a, b))
        # At this IoU, the centres are within a fixed multiple of the box's side. The rest allows for rounding.
        sides = abs(own[:, 2:])
        reach = sides * (1.01 / min_iou - 1) / 2 + 1e-5 * abs(own[:, :2])
        if a.rotated is not None:  # the other box touches this one, and its sides are at most this diagonal / IoU
            reach += 2 * np.hypot(*sides.T)[:, None] / min_iou
    groups = class_groups(a, b) if by_class else (np.zeros(len(a), np.int64), np.zeros(len(b), np.int64))
    return assign(Places.around(own[:, :2], reach, groups[0]), Places.around(others[:, :2], 0, groups[1]), cost)


def class_groups(a: Detections, b: Detections) -> Pairs:
    groups = np.unique(np.concatenate([a.class_ids, b.class_ids]), return_inverse=True)[1]
    return groups[: len(a)], groups[len(a) :]


def match(
    a: Sequence[Detections],
    b: Sequence[Detections],
    min_iou: float = MIN_IOU,
    max_score_gap: float = MAX_SCORE_GAP,
    by_class: bool = True,
) -> Agreement:
    """Pair the detections of each frame, and sort those left over into lost, new and borderline."""
    pairs = [pair(one, other, min_iou, max_score_gap, by_class) for one, other in zip(a, b, strict=True)]
    return agreement_of(a, b, pairs)


def agreement_of(
    a: Sequence[Detections], b: Sequence[Detections], pairs: Sequence[Pairs], borderline: bool = True
) -> Agreement:
    """Return the agreement of frames that are paired already. Without `borderline`, every other box is lost or new."""
    ious = [overlaps(one, other, *indices) for one, other, indices in zip(a, b, pairs, strict=True)]
    a, b = list(map(boxes_only, a)), list(map(boxes_only, b))
    left = Detections.join([frame[indices] for frame, (indices, _) in zip(a, pairs, strict=True)])
    right = Detections.join([frame[indices] for frame, (_, indices) in zip(b, pairs, strict=True)])
    score_errors, box_errors = right.scores - left.scores, right.xyxy - left.xyxy
    noise = _Noise(
        score=min(1.5 * float(np.quantile(abs(score_errors), 0.95)), _MAX_SLACK) if len(left) else 0.0,
        box=float(np.median(abs(box_errors).max(axis=1))) if len(left) else np.inf,
    )
    cuts = (_Cuts.of(a), _Cuts.of(b)) if borderline else None
    frames = [_sort_out(one, other, indices, cuts, noise) for one, other, indices in zip(a, b, pairs, strict=True)]
    return Agreement(
        frames=frames,
        matched=len(left),
        lost=sum(len(frame.lost) for frame in frames),
        new=sum(len(frame.new) for frame in frames),
        borderline=sum(len(frame.borderline_a) + len(frame.borderline_b) for frame in frames),
        score_errors=score_errors,
        box_errors=box_errors,
        ious=np.concatenate([np.empty(0), *ious]),
    )


def boxes_only(found: Detections) -> Detections:
    """Return the detections without their optional columns, which are slow to index and to join."""
    return Detections(xyxy=found.xyxy, scores=found.scores, class_ids=found.class_ids, anchors=found.anchors)


def score_step(scores: Array) -> float:
    """Return the step between a set's lowest scores, which is how coarsely they are quantised there."""
    steps = np.diff(np.unique(scores)[:6])
    return float(np.clip(steps.max(initial=0), _SCORE_STEP, _MAX_SLACK))


class _Noise(msgspec.Struct, frozen=True):
    """How far paired scores differ at most, and paired boxes as a rule."""

    score: float
    box: float


class _Cuts(msgspec.Struct, frozen=True):
    """What a set shows of its own limits. Its threshold lies at `floor`, or up to `leeway` below."""

    floor: float
    leeway: float
    cap: int

    @staticmethod
    def of(frames: Sequence[Detections]) -> "_Cuts":
        scores = Detections.join(frames).scores
        lowest = np.sort(scores)[:6]
        if not len(lowest):
            return _Cuts(np.nan, 0.0, 0)
        spacing = float(np.diff(lowest).mean()) if len(lowest) > 1 else 0.0
        return _Cuts(float(lowest[0]), min(max(3 * spacing, score_step(scores)), _MAX_SLACK), max(map(len, frames)))

    def drop(self, scores: Array, noise: _Noise, frame: Detections, full: bool) -> NDArray[np.bool_]:
        """Return which scores this set may have cut, at its threshold or, if its `frame` is full, at its cap."""
        at_cut = (scores < self.floor + noise.score) & (scores >= self.floor - self.leeway - noise.score)
        if full and len(frame) == self.cap:
            at_cut |= abs(scores - frame.scores.min()) <= noise.score
        return np.asarray(at_cut)


def _sort_out(a: Detections, b: Detections, pairs: Pairs, cuts: tuple[_Cuts, _Cuts] | None, noise: _Noise) -> Match:
    lost, new = np.delete(np.arange(len(a)), pairs[0]), np.delete(np.arange(len(b)), pairs[1])
    if not cuts or not len(lost) + len(new):
        return Match(*pairs, lost, new, lost[:0], new[:0])
    # Ties and caps touch a frame's fringe: they excuse nothing in a frame that differs for the most part.
    alike = len(pairs[0]) > 0 and len(pairs[0]) >= min(len(lost), len(new))
    spared_a = cuts[1].drop(a.scores[lost], noise, b, alike and len(b) >= len(a))
    spared_b = cuts[0].drop(b.scores[new], noise, a, alike and len(a) >= len(b))
    if alike and len(lost) and len(new):
        tied_a, tied_b = pair(a[lost], b[new], _TIE_IOU, noise.score)
        # A tie swaps one box for another; a fault moves them all, this one no more than the rest.
        swapped = abs(a.xyxy[lost[tied_a]] - b.xyxy[new[tied_b]]).max(axis=1) > 8 * noise.box
        swapped &= iou(a.xyxy[lost[tied_a]], b.xyxy[new[tied_b]]) < MIN_IOU
        spared_a[tied_a[swapped]] = spared_b[tied_b[swapped]] = True
    return Match(*pairs, lost[~spared_a], new[~spared_b], lost[spared_a], new[spared_b])
