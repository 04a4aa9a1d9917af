"""NMS settings read off the reference: which candidates it kept, and what must have removed the others."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli import limits
from detcli.config.schema import Config, Nms
from detcli.core.arrays import Array, Floats, Indices
from detcli.core.decode.codes import Coder, decode
from detcli.core.detections import Detections
from detcli.core.geometry.overlap import Overlap
from detcli.core.geometry.sweep import Sweep
from detcli.core.nms.selection import make_selection
from detcli.core.plan.plan import make_route
from detcli.guess import known, penalties, thresholds
from detcli.guess.numbers import roundest
from detcli.guess.penalties import when
from detcli.guess.reference.frames import ReferenceFrames
from detcli.guess.reference.tracing import entries
from detcli.guess.tensors.rows import FrameRows
from detcli.matching.pairs import iou

Ranges = dict[str, tuple[float, float]]

# A threshold's range that starts below the first, or is wider than the second, is open
NO_BOUND, WIDE_RANGE = 1e-6, 0.1
_SAME_BOX = 0.4  # the IoU from which a candidate with a reference box's score is that box
_DECAYED = 0.02  # the share of the reference's scores that no row has, from which NMS has lowered them
_CANDIDATES = 2000  # of a frame, that are looked at
_KEPT = 300  # of a frame's reference boxes, that are looked at
_GROUPINGS: tuple[dict[str, Any], ...] = (
    {"method": "regular", "multi_label": True, "class_agnostic": False},
    {"method": "regular", "multi_label": False, "class_agnostic": False},
    {"method": "fast", "multi_label": True, "class_agnostic": False},
    {"method": "regular", "multi_label": True, "class_agnostic": True},
)
_PLAIN: dict[str, Any] = {"overlap": "iou", "space": "input", "clip": False, "union_epsilon": 0.0}
_OVERLAPS: tuple[dict[str, Any], ...] = (
    {},
    {"overlap": "iou_plus_one", "space": "image"},
    {"clip": True},
    {"overlap": "iou_plus_one"},
    {"union_epsilon": 1e-5},
    {"overlap": "diou"},
    {"overlap": "ios"},
    {"overlap": "ioe"},
)
_CAPS = ("max_detections", "top_k", "detections_per_class", "max_candidates")


class NmsFit(msgspec.Struct, frozen=True):
    """`ranges` has, for a key of `nms`, the lowest and the highest value that fit as well."""

    nms: Nms
    ranges: Ranges
    faults: float = 0  # candidates that the reference treats otherwise; a little more for each oddity
    decayed: bool = False  # the reference has scores that no row has


class _Frame(msgspec.Struct, frozen=True, eq=False):
    """A frame's candidates, best first; their boxes are in the decoder's unit."""

    at: int
    columns: Indices
    scores: Floats
    boxes: Floats
    is_best: Array  # of its row's classes
    kept: Array
    count: int  # of the reference's boxes
    unfound: int  # of those that were looked for

    def __getitem__(self, which: Array) -> "_Frame":
        names = ("columns", "scores", "boxes", "is_best", "kept")
        return replace(self, **{name: getattr(self, name)[which] for name in names})


class NmsSolver:
    """`config` gives the right boxes and scores already; its own NMS settings stand wherever they fit."""

    def __init__(
        self, config: Config, coder: Coder, frames: Sequence[FrameRows], trusted: ReferenceFrames, tolerance: float
    ) -> None:
        self.config, self.coder, self.trusted, self.tolerance = config, coder, trusted, tolerance
        chosen = config.tensors.has("class_ids") or config.tensors.by_class or config.tensors.all()[0].is_list
        self.columns = limits.CLASSES if chosen else frames[0].scores.shape[1]
        self.repeats = _repeats(trusted.detections)
        wanted = [_without_repeats(found) if self.repeats > 1 else found for found in trusted.detections]
        self.lowest = replace(trusted, detections=wanted).lowest
        # The best score that the threshold may have turned away, in the frames that are looked at only in part.
        crowded = [frame.scores for frame, found in zip(frames, wanted, strict=True) if len(found) > _KEPT]
        self.below = max((float(each[each < self.lowest - tolerance].max(initial=0)) for each in crowded), default=0)
        self.frames = [self._frame(at, frames[at], found) for at, found in enumerate(wanted)]

    def _frame(self, at: int, frame: FrameRows, wanted: Detections) -> _Frame:
        floor = min(self.lowest / 2, float(np.sort(frame.best)[-_CANDIDATES // 4 :][0]))
        count = len(wanted)
        rows, columns, scores = entries(frame, floor if count <= _KEPT else wanted.scores[_KEPT], _CANDIDATES)
        if count > _KEPT or len(rows) == _CANDIDATES:  # equal scores must not be cut in two
            rows, columns, scores = (values[scores > scores[-1:].sum()] for values in (rows, columns, scores))
            wanted = wanted[wanted.scores >= scores.min(initial=np.inf) - self.tolerance][:_KEPT]
        boxes = decode(self.coder, frame.codes_at(rows, columns), rows)
        config = replace(self.config, output=replace(self.config.output, coordinates="normalized"))
        route = make_route(config, self.coder, self.trusted.samples[at].image_size)
        with np.errstate(all="ignore"):
            placed = route.to_output.boxes(route.to_nms.boxes(boxes))
        kept, classes = np.zeros(len(rows), bool), columns + config.scores.class_offset
        for box, score, class_id in zip(wanted.xyxy, wanted.scores, wanted.class_ids, strict=True):
            near = np.flatnonzero((abs(scores - score) <= self.tolerance) & (classes == class_id) & ~kept)
            if len(near) and (overlaps := iou(placed[near], box)).max() > _SAME_BOX:
                kept[near[overlaps.argmax()]] = True
        is_best, unfound = columns == frame.columns[rows], len(wanted) - kept.sum()
        return _Frame(at, columns, scores, boxes, is_best, kept, count, unfound)

    def fits(self) -> list[NmsFit]:
        """Return the settings that explain the reference best under each grouping of classes, the best first."""
        own = replace(self.config.nms, max_classes_per_detection=self.repeats, eta=1.0, iou_threshold=self._own_limit)
        first = [own] if own.method in ("regular", "fast", "weighted") else []
        several = len({column for frame in self.frames for column in np.unique(frame.columns).tolist()}) > 1
        groupings = _GROUPINGS[2:3] if self.repeats > 1 else _GROUPINGS
        if self.repeats == 1 and not several:  # with one class, they are all the same
            groupings = () if first else _GROUPINGS[:1]
        others = [replace(own, groups=(), **each) for each in groupings]
        found = [self._propose(nms) for nms in first + [nms for nms in others if nms not in first]]
        found.sort(key=lambda nms_fit: nms_fit.faults)
        best = found[0]
        for overlap in _OVERLAPS:
            if found[0].faults and (nms := replace(best.nms, **_PLAIN | overlap)) != best.nms:
                other = self._propose(replace(nms, **{cap: getattr(own, cap) for cap in _CAPS}))
                # With inexact boxes there are always a few faults, and some formula has one fewer by chance.
                if other.faults < found[0].faults / 3:
                    found.insert(0, other)
        return found

    @property
    def _own_limit(self) -> float:
        return 0.5 if self.config.nms.iou_threshold is None else self.config.nms.iou_threshold

    def _propose(self, nms: Nms) -> NmsFit:
        best_only = nms.by_box or not nms.multi_label
        frames = [frame[frame.is_best | frame.kept] if best_only else frame for frame in self.frames]
        faults: float = sum(int((frame.kept & ~frame.is_best).sum()) for frame in frames) if best_only else 0
        overlaps = [self._overlaps(frame, nms) for frame in frames]
        low, high, wrong = self._limit(frames, overlaps)
        limit = roundest(low, high, self.config.nms.iou_threshold, *known.IOU_THRESHOLDS)
        survivors = [~frame.kept & (overlap <= limit) for frame, overlap in zip(frames, overlaps, strict=True)]
        cuts = self._cuts(frames, survivors, replace(nms, iou_threshold=limit))
        is_odd = round(limit * 20, 6) % 1 > 0 and limit != self._own_limit
        faults += wrong + cuts.faults + when(is_odd, penalties.ODD_IOU_THRESHOLD)
        faults += penalties.RARE_CAP * sum(cap in cuts.ranges and not getattr(nms, cap) for cap in _CAPS[1:])
        decayed = sum(frame.unfound for frame in frames) > _DECAYED * sum(frame.kept.sum() for frame in frames)
        return NmsFit(cuts.nms, cuts.ranges | {"iou_threshold": (low, high)}, faults, decayed)

    def _overlaps(self, frame: _Frame, nms: Nms) -> Floats:
        """Return each candidate's largest overlap with a kept box that could have suppressed it."""
        route = make_route(replace(self.config, nms=nms), self.coder, self.trusted.samples[frame.at].image_size)
        with np.errstate(all="ignore"):
            boxes = route.to_nms.boxes(frame.boxes)
        kept, largest = np.flatnonzero(frame.kept), np.zeros(len(boxes), np.float32)
        groups = make_selection(nms, self.config.scores, self.config.rules, self.columns).groups[frame.columns]
        margin = abs(boxes[:, 2:] - boxes[:, :2]) / 5  # for the overlap that counts a box's last pixel
        grown, overlap = boxes + np.hstack([-margin, margin]), Overlap.of(nms, self.config.rules)
        for at, worse in Sweep(grown).pairs(grown[kept]):
            better = kept[at]
            can = (frame.scores[better] >= frame.scores[worse]) & (better != worse) & (groups[better] == groups[worse])
            np.fmax.at(largest, worse[can], overlap(boxes[better[can]], boxes[worse[can]]))
        return largest

    def _limit(self, frames: Sequence[_Frame], overlaps: Sequence[Floats]) -> tuple[float, float, int]:
        """Return the range of IoU thresholds that the fewest candidates contradict, and their number."""
        overlap = np.concatenate(overlaps)
        kept, scores = (np.concatenate([getattr(frame, name) for frame in frames]) for name in ("kept", "scores"))
        by_class = np.concatenate([_last_kept(frame) for frame in frames])
        by_frame = np.concatenate(
            [np.full(len(each.kept), each.scores[each.kept].min(initial=np.inf)) for each in frames]
        )
        # A candidate below the last kept box of its class or frame may have met a cap, and not NMS. Such candidates
        # narrow the range unless they contradict the rest.
        strict = _split(overlap[kept], overlap[~kept & (scores > by_class + self.tolerance)])
        for floor in (self.lowest, by_frame):
            removed = overlap[~kept & (scores > floor + self.tolerance)]
            if (wider := _split(overlap[kept], removed))[2] <= 2 * strict[2]:
                return wider
        return strict

    def _cuts(self, frames: Sequence[_Frame], survivors: Sequence[Array], nms: Nms) -> NmsFit:
        """Explain the candidates that survive NMS but are not in the reference, by a threshold and the fewest caps."""
        kept, lacking = np.concatenate([frame.kept for frame in frames]), np.concatenate(survivors)
        ranks = np.concatenate([_ranks(frame) for frame in frames])
        scores = np.concatenate([frame.scores for frame in frames])[lacking]
        too_high = scores > self.lowest + self.tolerance  # for a threshold to explain them
        nms, ranges, left = _with_caps(nms, ranks[kept].max(axis=0, initial=0) + 1, ranks[lacking], too_high)
        # Without a cap to stop them, the candidates below those that were looked at would have been kept.
        lowest_seen = min(self.lowest / 2, *(float(each.scores.min(initial=1)) for each in frames))
        unseen = 0 if ranges else max(lowest_seen, self.below)
        low = float(scores[left & (scores < self.lowest - self.tolerance)].max(initial=unseen)) + 1e-9
        high = self.lowest + self.tolerance / 2
        if low < NO_BOUND:
            threshold = roundest(0, high, nms.score_threshold, known.LOW_SCORE_THRESHOLD, roundest(high / 2, high))
        else:
            usual = (known.SCORE_THRESHOLD, thresholds.SURE) if high - low > WIDE_RANGE else ()
            threshold = roundest(low, high, nms.score_threshold, *usual)
        ranges["score_threshold"] = (low, high)
        return NmsFit(replace(nms, score_threshold=threshold), ranges, int((left & too_high).sum()))


def _with_caps(nms: Nms, least: Array, ranks: Array, too_high: Array) -> tuple[Nms, Ranges, Array]:
    """Return the fewest caps that remove the candidates of these `ranks`, their ranges, and which candidates are left.
    `least` has, for each cap, the lowest value that keeps all of the reference's boxes."""
    cut = ranks >= least

    def left(caps: Iterable[int]) -> Array:
        return np.asarray(~cut[:, list(caps)].any(axis=1))

    offered = [at for at, cap in enumerate(_CAPS) if not (nms.by_box and cap == "detections_per_class")]
    sets = [caps for count in range(3) for caps in combinations(offered, count)]
    chosen = min(sets, key=lambda caps: np.log1p((left(caps) & too_high).sum()) + penalties.EACH_CAP * len(caps))
    values: dict[str, Any] = {}
    ranges: Ranges = {}
    for at, (cap, lowest) in enumerate(zip(_CAPS, least.tolist(), strict=True)):
        own = getattr(nms, cap)
        values[cap] = own if own and own >= lowest else None
        if at in chosen:
            alone = too_high & cut[:, at] & left(set(chosen) - {at})
            ranges[cap] = (lowest, int(ranks[alone, at].min()) if alone.any() else lowest)
            values[cap] = int(roundest(*ranges[cap], own))
    return replace(nms, **values), ranges, left(chosen)


def _last_kept(frame: _Frame) -> Array:
    """Return, for each candidate, the lowest score that was kept in its class."""
    floors = np.full(frame.columns.max(initial=0) + 1, np.inf)
    np.minimum.at(floors, frame.columns[frame.kept], frame.scores[frame.kept])
    lowest: Array = floors[frame.columns]
    return lowest


def _split(kept: Array, removed: Array) -> tuple[float, float, int]:
    """Return the range that best parts the overlaps of kept boxes from those of removed ones, and how many it fails."""
    stay, go = np.sort(kept), np.sort(removed)
    edges = np.unique(np.concatenate([[0], stay, go, [1]])).astype(np.float64)
    wrong = len(stay) - np.searchsorted(stay, edges[:-1], "right") + np.searchsorted(go, edges[:-1], "right")
    at = int(wrong.argmin())
    slack = 2e-3 + 2e-6 if wrong[at] else 2e-6
    return max(float(edges[at]) - slack, 0), min(float(edges[at + 1]) + slack, 1), int(wrong[at])


def _ranks(frame: _Frame) -> Array:
    """Return how many come before each candidate at each of the caps: [candidates, caps]."""
    everyone = np.arange(len(frame.scores))
    # Among equal scores the kept go first, since the order of ties is not known.
    order = np.lexsort((~frame.kept, -frame.scores))
    kept, columns = frame.kept[order], frame.columns[order]
    ranks = np.empty((len(order), len(_CAPS)), np.int64)
    ranks[order, 0], ranks[order, 3] = kept.cumsum() - kept + (frame.count - kept.sum()), everyone
    for column in np.unique(columns):
        members = columns == column
        ranks[order[members], 1] = everyone[: members.sum()]
        ranks[order[members], 2] = kept[members].cumsum() - kept[members]
    return ranks


def _without_repeats(found: Detections) -> Detections:
    return found[np.sort(np.unique(found.xyxy, axis=0, return_index=True)[1])]


def _repeats(frames: Sequence[Detections]) -> int:
    """Return the number of classes that every box is listed with, as in TFLite's fast mode; else 1."""
    counts = np.concatenate([np.unique(found.xyxy, axis=0, return_counts=True)[1] for found in frames if len(found)])
    return int(counts[0]) if len(counts) > 2 and (counts == counts[0]).all() else 1
