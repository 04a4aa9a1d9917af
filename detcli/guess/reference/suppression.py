"""NMS settings read off the reference: which candidates it kept, and what must have removed the others."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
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
from detcli.core.nms.selection import make_selection
from detcli.core.plan.plan import make_route
from detcli.guess.numbers import roundest
from detcli.guess.reference.trusted import Trusted, entries
from detcli.guess.tensors.rows import FrameRows
from detcli.matching.pairs import iou

_CANDIDATES = 2000  # of a frame, that are looked at
_KEPT = 300  # of a frame's reference boxes, that are looked at
_USUAL_LIMITS = (0.5, 0.45, 0.3, 0.6, 0.7, 0.4, 0.65)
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


class Proposal(msgspec.Struct, frozen=True):
    """`ranges` has, for a key of `nms`, the lowest and the highest value that fit as well."""

    nms: Nms
    ranges: dict[str, tuple[float, float]]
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
        self, config: Config, coder: Coder, readouts: Sequence[FrameRows], trusted: Trusted, tolerance: float
    ) -> None:
        self.config, self.coder, self.trusted, self.tolerance = config, coder, trusted, tolerance
        chosen = config.tensors.has("class_ids") or config.tensors.by_class
        self.columns = limits.CLASSES if chosen else readouts[0].scores.shape[1]
        self.repeats = _repeats(trusted.detections)
        wanted = [_without_repeats(found) if self.repeats > 1 else found for found in trusted.detections]
        self.lowest = replace(trusted, detections=wanted).lowest
        # The best score that the threshold may have turned away, in the frames that are looked at only in part.
        crowded = [readout.scores for readout, found in zip(readouts, wanted, strict=True) if len(found) > _KEPT]
        self.below = max((float(each[each < self.lowest - tolerance].max(initial=0)) for each in crowded), default=0)
        self.frames = [self._frame(at, readouts[at], found) for at, found in enumerate(wanted)]

    def _frame(self, at: int, readout: FrameRows, wanted: Detections) -> _Frame:
        floor = min(self.lowest / 2, float(np.sort(readout.best)[-_CANDIDATES // 4 :][0]))
        count = len(wanted)
        rows, columns, scores = entries(readout, floor if count <= _KEPT else wanted.scores[_KEPT], _CANDIDATES)
        if count > _KEPT or len(rows) == _CANDIDATES:  # equal scores must not be cut in two
            rows, columns, scores = (values[scores > scores[-1:].sum()] for values in (rows, columns, scores))
            wanted = wanted[wanted.scores >= scores.min(initial=np.inf) - self.tolerance][:_KEPT]
        boxes = decode(self.coder, readout.codes[rows], rows)
        config = replace(self.config, output=replace(self.config.output, coordinates="normalized"))
        route = make_route(config, self.coder, self.trusted.samples[at].image_size)
        with np.errstate(all="ignore"):
            placed = route.to_output.boxes(route.to_nms.boxes(boxes))
        kept, classes = np.zeros(len(rows), bool), columns + config.scores.class_offset
        for box, score, class_id in zip(wanted.xyxy, wanted.scores, wanted.class_ids, strict=True):
            near = np.flatnonzero((abs(scores - score) <= self.tolerance) & (classes == class_id) & ~kept)
            if len(near) and (overlaps := iou(placed[near], box)).max() > 0.4:
                kept[near[overlaps.argmax()]] = True
        is_best, unfound = columns == readout.columns[rows], len(wanted) - kept.sum()
        return _Frame(at, columns, scores, boxes, is_best, kept, count, unfound)

    def proposals(self) -> list[Proposal]:
        """Return the settings that explain the reference best under each grouping of classes, the best first."""
        own = replace(self.config.nms, max_classes_per_detection=self.repeats, eta=1.0, iou_threshold=self._own_limit)
        first = [own] if own.method in ("regular", "fast", "weighted") else []
        several = len({column for frame in self.frames for column in np.unique(frame.columns).tolist()}) > 1
        groupings = _GROUPINGS[2:3] if self.repeats > 1 else _GROUPINGS if several else _GROUPINGS[: not first]
        others = [replace(own, groups=(), **each) for each in groupings]
        found = [self._propose(nms) for nms in first + [nms for nms in others if nms not in first]]
        found.sort(key=lambda proposal: proposal.faults)
        leader = found[0]
        for overlap in _OVERLAPS:
            if found[0].faults and (nms := replace(leader.nms, **_PLAIN | overlap)) != leader.nms:
                other = self._propose(replace(nms, **{cap: getattr(own, cap) for cap in _CAPS}))
                # With inexact boxes there are always a few faults, and some formula has one fewer by chance.
                if other.faults < found[0].faults / 3:
                    found.insert(0, other)
        return found

    @property
    def _own_limit(self) -> float:
        return 0.5 if self.config.nms.iou_threshold is None else self.config.nms.iou_threshold

    def _propose(self, nms: Nms) -> Proposal:
        best_only = nms.by_box or not nms.multi_label
        frames = [frame[frame.is_best | frame.kept] if best_only else frame for frame in self.frames]
        faults: float = sum(int((frame.kept & ~frame.is_best).sum()) for frame in frames) if best_only else 0
        overlaps = [self._overlaps(frame, nms) for frame in frames]
        low, high, wrong = self._limit(frames, overlaps)
        limit = roundest(low, high, self.config.nms.iou_threshold, *_USUAL_LIMITS)
        spared = [~frame.kept & (overlap <= limit) for frame, overlap in zip(frames, overlaps, strict=True)]
        cuts = self._cuts(frames, spared, replace(nms, iou_threshold=limit))
        faults += wrong + cuts.faults + (round(limit * 20, 6) % 1 > 0 and limit != self._own_limit) / 2
        faults += 0.2 * sum(cap in cuts.ranges and not getattr(nms, cap) for cap in _CAPS[1:])
        decayed = sum(frame.unfound for frame in frames) > 0.02 * sum(frame.kept.sum() for frame in frames)
        return Proposal(cuts.nms, cuts.ranges | {"iou_threshold": (low, high)}, faults, decayed)

    def _overlaps(self, frame: _Frame, nms: Nms) -> Floats:
        """Return each candidate's largest overlap with a kept box that could have suppressed it."""
        route = make_route(replace(self.config, nms=nms), self.coder, self.trusted.samples[frame.at].image_size)
        with np.errstate(all="ignore"):
            boxes = route.to_nms.boxes(frame.boxes)
        kept = np.flatnonzero(frame.kept)
        rivals = (frame.scores[kept, None] >= frame.scores) & (kept[:, None] != np.arange(len(boxes)))
        groups = make_selection(nms, self.config.scores, self.config.rules, self.columns).groups[frame.columns]
        rivals &= groups[kept, None] == groups
        # Most pairs lie far apart. The margin allows for the overlap that counts a box's last pixel.
        low, high = boxes[:, :2] - 0.2 * (sides := abs(boxes[:, 2:] - boxes[:, :2])), boxes[:, 2:] + 0.2 * sides
        for axis in (0, 1):
            rivals &= (low[kept, None, axis] <= high[:, axis]) & (low[:, axis] <= high[kept, None, axis])
        better, worse = np.nonzero(rivals)
        largest = np.zeros(len(boxes), np.float32)
        np.fmax.at(largest, worse, Overlap.of(nms, self.config.rules)(boxes[kept[better]], boxes[worse]))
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

    def _cuts(self, frames: Sequence[_Frame], spared: Sequence[Array], nms: Nms) -> Proposal:
        """Explain the candidates that NMS spared but the reference lacks, by a threshold and the fewest caps."""
        kept, lacking = np.concatenate([frame.kept for frame in frames]), np.concatenate(spared)
        ranks = np.concatenate([_ranks(frame) for frame in frames])
        least = dict(zip(_CAPS, (ranks[kept].max(axis=0, initial=0) + 1).tolist(), strict=True))
        scores, ranks = np.concatenate([frame.scores for frame in frames])[lacking], ranks[lacking]
        needy = scores > self.lowest + self.tolerance
        cut = {cap: ranks[:, at] >= least[cap] for at, cap in enumerate(_CAPS)}

        def left(caps: Sequence[str]) -> Array:
            return np.asarray(~np.any([np.zeros(len(scores), bool), *(cut[cap] for cap in caps)], axis=0))

        offered = [cap for cap in _CAPS if not (nms.by_box and cap == "detections_per_class")]
        sets = [caps for count in range(3) for caps in combinations(offered, count)]
        caps = min(sets, key=lambda caps: np.log1p((left(caps) & needy).sum()) + 0.5 * len(caps))
        values: dict[str, Any] = {}
        ranges = {}
        for at, cap in enumerate(_CAPS):
            own = getattr(nms, cap)
            values[cap] = own if own and own >= least[cap] else None
            if cap in caps:
                alone = needy & cut[cap] & left([other for other in caps if other != cap])
                ranges[cap] = (least[cap], int(ranks[alone, at].min()) if alone.any() else least[cap])
                values[cap] = int(roundest(*ranges[cap], own))
        under = scores[left(caps) & ~needy & (scores < self.lowest - self.tolerance)]
        # Without a cap to stop them, the candidates below those that were looked at would have been kept.
        unseen = 0 if caps else min(self.lowest / 2, *(float(each.scores.min(initial=1)) for each in frames))
        unseen = unseen if caps else max(unseen, self.below)
        low, high = float(under.max(initial=unseen)) + 1e-9, self.lowest + self.tolerance / 2
        ranges["score_threshold"] = (low, high)
        usual = (0.01, roundest(high / 2, high)) if low < 1e-6 else (0.25, 0.5) * (high - low > 0.1)
        threshold = roundest(low * (low > 1e-6), high, nms.score_threshold, *usual)
        return Proposal(replace(nms, score_threshold=threshold, **values), ranges, int((left(caps) & needy).sum()))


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
    slack = 2e-3 * bool(wrong[at]) + 2e-6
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


def relatives(proposal: Proposal, sparse: bool) -> Iterator[Nms]:
    """Yield the methods that keep the same boxes as a proposal, or more, but differ in what only a run can show."""
    nms, (low, high) = proposal.nms, proposal.ranges["iou_threshold"]
    if high >= 1 and (sparse or low > 0.9):
        yield replace(nms, method="none", iou_threshold=None)
    yield nms
    limits = [limit for limit in (nms.iou_threshold, *_USUAL_LIMITS) if limit is not None and low <= limit <= high]
    least, most = proposal.ranges["score_threshold"]
    floors = [floor for floor in (nms.score_threshold, 0.5, 0.6, 0.7, 0.3, 0.2, 0.4) if least <= floor <= most]
    if nms.method == "weighted":
        yield replace(nms, method="fast")
    for limit, floor in product(dict.fromkeys(limits), dict.fromkeys(floors)):
        yield replace(nms, method="weighted", multi_label=True, iou_threshold=limit, score_threshold=floor)


def for_rotated(nms: Nms, lowest: float) -> Iterator[Nms]:
    """Yield the usual settings for rotated boxes, whose overlaps a reference's upright boxes do not show."""
    plain = replace(nms, score_threshold=roundest(lowest * 0.8, lowest, nms.score_threshold))
    yield plain
    yield replace(plain, method="none", iou_threshold=None)
    for limit, multi_label in product((*_USUAL_LIMITS, 0.1, 0.2), (False, True)):
        yield replace(plain, method="yolact", overlap="probiou", iou_threshold=limit, multi_label=multi_label)
        yield replace(plain, method="regular", overlap="polygon", iou_threshold=limit, multi_label=multi_label)


def decays(nms: Nms, lowest: float) -> Iterator[Nms]:
    """Yield the usual settings of the methods that lower scores."""
    floor = roundest(lowest * 0.9, lowest)
    plain = replace(nms, score_threshold=floor, top_k=None, detections_per_class=None, max_candidates=None)
    for sigma in (0.5, 1.0, 0.25, 0.3):
        yield replace(plain, method="soft", decay="gaussian", sigma=sigma, iou_threshold=None)
    for limit in (0.3, 0.5, 0.45, 0.6, 0.4):
        yield replace(plain, method="soft", decay="linear", sigma=None, iou_threshold=limit)
    for decay in ("linear", "gaussian"):
        yield replace(plain, method="matrix", decay=decay, sigma=None, iou_threshold=None, post_threshold=floor)
