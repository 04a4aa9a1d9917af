"""Suppression: which candidates become detections, and what became of the others. docs/nms.md has the methods."""

import heapq
from collections import Counter
from enum import IntEnum

import numpy as np

from detcli.core.arrays import Array, Floats, Indices, exp
from detcli.core.nms.candidates import Candidates
from detcli.core.nms.neighbours import Neighbours
from detcli.core.nms.selection import Selection


class Fate(IntEnum):
    KEPT = 0
    MAX_CANDIDATES = 1
    TOP_K = 2
    FLIPPED = 3
    SUPPRESSED = 4
    DECAYED = 5  # soft and matrix: its score fell too far
    MERGED = 6  # weighted: it went into another box's mean
    DETECTIONS_PER_CLASS = 7
    MAX_DETECTIONS = 8
    NOT_PEAK = 9
    LEVEL_TOP_K = 10
    EMPTY_MASK = 11


class Outcome:
    """The fate of each candidate. `kept` indexes the candidates, in the order of the results."""

    def __init__(self, candidates: Candidates) -> None:
        self.kept: Indices = np.empty(0, np.int64)
        self.scores: Floats = candidates.scores.copy()  # after any decay
        self.fates = np.full(len(candidates), Fate.MAX_DETECTIONS, np.int8)  # until it is known to be another
        self.rivals = np.full(len(candidates), -1, np.int64)  # the better candidate that overlaps it most
        self.overlaps = np.zeros(len(candidates), np.float32)  # with that rival

    def meet(self, rival: int, others: Indices, overlaps: Floats) -> None:
        closer = overlaps > self.overlaps[others]
        self.rivals[others[closer]], self.overlaps[others[closer]] = rival, overlaps[closer]

    def drop(self, which: Array, fate: Fate) -> None:
        """Take some of the kept out of the results after all; `which` has a boolean for each."""
        self.fates[self.kept[which]] = fate
        self.kept = self.kept[~which]


class BoxOverflowError(ArithmeticError):
    """A box that takes part in the result is not finite. The argument is its row."""


def suppress(candidates: Candidates, boxes: Floats, selection: Selection, peaks: Array | None = None) -> Outcome:
    """Run NMS on candidates in visiting order, each with its xyxy or rotated box, and whether it is a local peak."""
    outcome = Outcome(candidates)
    live = admit(candidates, boxes, selection, peaks, outcome)
    method = selection.nms.method
    if method in ("regular", "fast", "yolact", "none"):
        outcome.kept = _greedy(candidates, boxes, live, selection, outcome)
    else:
        finite = np.isfinite(boxes[live]).all(axis=1)
        live, overflowed = live[finite], live[~finite]
        rescore = {"soft": _soft, "matrix": _matrix, "weighted": _weighted}[method]
        survivors = _Survivors(candidates, selection, outcome)
        for group in _split(live, selection.groups[candidates.columns[live]]):
            rescore(candidates, boxes, group, selection, survivors)
        outcome.kept = survivors.ranked()
        if len(overflowed) and _could_matter(candidates, int(overflowed[0]), selection, outcome):
            raise BoxOverflowError(int(candidates.rows[overflowed[0]]))
    outcome.fates[outcome.kept] = Fate.KEPT
    return outcome


def _could_matter(candidates: Candidates, index: int, selection: Selection, outcome: Outcome) -> bool:
    """Whether a candidate that was left out might have changed the results. As long as scores only fall, one that goes
    after the last of a full list cannot."""
    nms = selection.nms
    if nms.method == "weighted" or selection.floors.min() < 0:
        return True
    if len(outcome.kept) != nms.max_detections:
        return nms.method == "soft" or bool(candidates.scores[index] > np.float32(nms.post_threshold))
    pair = Candidates(candidates.rows, candidates.columns, outcome.scores)[np.array([index, outcome.kept[-1]])]
    return bool(pair.order(selection.class_first)[0] == 0)


def require_finite(values: Array, rows: Indices) -> None:
    broken = ~np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
    if broken.any():
        raise BoxOverflowError(int(rows[broken.argmax()]))


def _split(indices: Indices, keys: Indices) -> list[Indices]:
    """Return the indices of each key, in their order."""
    order = np.argsort(keys, kind="stable")
    return np.split(indices[order], np.flatnonzero(np.diff(keys[order])) + 1) if len(indices) else []


def _first_of_each(indices: Indices, keys: Indices, count: int | None, fate: Fate, outcome: Outcome) -> Indices:
    """Return the indices less those past the first `count` of their key, which is a class or a level."""
    if count is None:
        return indices
    for members in _split(indices, keys[indices]):
        outcome.fates[members[count:]] = fate
    return np.compress(outcome.fates[indices] != fate, indices)


def admit(
    candidates: Candidates, boxes: Floats, selection: Selection, peaks: Array | None, outcome: Outcome
) -> Indices:
    """Apply the cuts that come before NMS, and return the candidates that are left."""
    live = np.arange(len(candidates))
    if peaks is not None:
        outcome.fates[~peaks] = Fate.NOT_PEAK
        live = live[peaks]
    if selection.level_ends:
        live = _best_of_each_level(candidates, live, selection, outcome)
    if selection.nms.max_candidates is not None:
        # This cut always breaks ties by class first, as OpenVINO's does, whatever the order of the visit.
        ranked = live[candidates[live].order(class_first=True)]
        outcome.fates[ranked[selection.nms.max_candidates :]] = Fate.MAX_CANDIDATES
        live = live[outcome.fates[live] != Fate.MAX_CANDIDATES]
    live = _first_of_each(live, candidates.columns, selection.nms.top_k, Fate.TOP_K, outcome)
    if selection.drop_flipped:
        flipped = (boxes[live, 2:4] < (boxes[live, :2] if boxes.shape[1] == 4 else 0)).any(axis=1)
        outcome.fates[live[flipped]] = Fate.FLIPPED
        live = live[~flipped]
    return live


def _best_of_each_level(candidates: Candidates, live: Indices, selection: Selection, outcome: Outcome) -> Indices:
    """Apply `level_top_k`, in visiting order. An anchor takes the place of its first candidate, for all of them."""
    nms, levels = selection.nms, np.searchsorted(selection.level_ends, candidates.rows, side="right")
    if nms.level_top_k_of == "candidates":
        return _first_of_each(live, levels, nms.level_top_k, Fate.LEVEL_TOP_K, outcome)
    firsts = live[np.sort(np.unique(candidates.rows[live], return_index=True)[1])]
    best = _first_of_each(firsts, levels, nms.level_top_k, Fate.LEVEL_TOP_K, outcome)
    stays = np.isin(candidates.rows[live], candidates.rows[best])
    outcome.fates[live[~stays]] = Fate.LEVEL_TOP_K
    return live[stays]


def _greedy(candidates: Candidates, boxes: Floats, live: Indices, selection: Selection, outcome: Outcome) -> Indices:
    """Visit the candidates, and keep each that no kept box of its group overlaps by more than the current limit.

    In yolact, every box that has been visited counts, and not only those that were kept.
    """
    nms, groups = selection.nms, selection.groups[candidates.columns]
    members = {int(groups[one[0]]): Neighbours(boxes, one, selection.overlap) for one in _split(live, groups[live])}
    limits = dict.fromkeys(members, np.float32(selection.limit))
    counts = np.zeros(len(selection.floors), np.int64)
    finite = np.asarray(np.isfinite(boxes).all(axis=1))
    kept: list[int] = []

    def compete(index: int) -> None:
        later = members[int(groups[index])].of(index, later_only=True)
        overlaps = selection.overlap(boxes[index], boxes[later])
        overlaps[np.isnan(overlaps)] = np.inf if selection.nan_suppresses else 0
        outcome.meet(index, later, overlaps)

    for index in live.tolist():
        group, column = int(groups[index]), candidates.columns[index]
        if nms.method == "yolact" and finite[index]:
            compete(index)
        if finite[index] and outcome.overlaps[index] > limits[group]:
            outcome.fates[index] = Fate.SUPPRESSED
        elif counts[column] == selection.class_cap:
            outcome.fates[index] = Fate.DETECTIONS_PER_CLASS
        elif not finite[index]:
            raise BoxOverflowError(int(candidates.rows[index]))
        else:
            kept.append(index)
            counts[column] += 1
            if nms.method in ("regular", "fast"):
                compete(index)
                if nms.eta < 1 and limits[group] > 0.5:
                    limits[group] *= np.float32(nms.eta)
            if len(kept) == nms.max_detections:
                break
    # A candidate that the cap kept from being visited may have been suppressed in any case.
    beaten = outcome.overlaps[live] > np.array([limits[group] for group in groups[live].tolist()], np.float32)
    outcome.fates[live[beaten & (outcome.fates[live] == Fate.MAX_DETECTIONS)]] = Fate.SUPPRESSED
    return np.array(kept, np.int64)


def _overlaps(kept: Floats, candidate: Floats, selection: Selection) -> Floats:
    """Return overlaps for the methods that compute with them: a negative or undefined one counts as 0."""
    overlaps = selection.overlap(kept, candidate)
    return np.where((overlaps > 0) & np.isfinite(overlaps), overlaps, np.float32(0))


class _Survivors:
    """What the methods that change scores have kept so far, in all groups.

    No score ever rises, unless it is negative. So once the cap is filled, a candidate under `bar` need not be visited.
    """

    def __init__(self, candidates: Candidates, selection: Selection, outcome: Outcome) -> None:
        self.outcome, self.bar = outcome, -np.inf
        self._candidates, self._selection = candidates, selection
        self._cap = selection.nms.max_detections if (selection.floors >= 0).all() else None
        self._indices: list[int] = []
        self._best: list[float] = []  # a heap of the scores that fill the cap
        self._counts: Counter[int] = Counter()

    def add(self, index: int) -> None:
        self._indices.append(index)
        self._counts[column := int(self._candidates.columns[index])] += 1
        if self._cap and self._counts[column] <= (self._selection.class_cap or np.inf):
            push = heapq.heappush if len(self._best) < self._cap else heapq.heappushpop
            push(self._best, float(self.outcome.scores[index]))
            self.bar = self._best[0] if len(self._best) == self._cap else -np.inf

    def ranked(self) -> Indices:
        """Order the survivors by their new scores, and apply the caps."""
        found, selection, survivors = self._candidates, self._selection, np.array(self._indices, np.int64)
        rescored = Candidates(found.rows, found.columns, self.outcome.scores)[survivors]
        ranked = survivors[rescored.order(selection.class_first)]
        ranked = _first_of_each(ranked, found.columns, selection.class_cap, Fate.DETECTIONS_PER_CLASS, self.outcome)
        return ranked[: selection.nms.max_detections]


def _soft(candidates: Candidates, boxes: Floats, group: Indices, selection: Selection, survivors: _Survivors) -> None:
    """Take the best remaining box, lower the scores of those that overlap it, and go on with the new scores."""
    outcome, neighbours = survivors.outcome, Neighbours(boxes, group, selection.overlap)
    rows, columns, scores = candidates.rows[group], candidates.columns[group], outcome.scores
    rest = group[np.lexsort((rows, columns) if selection.class_first else (columns, rows))]
    waiting = np.ones(len(candidates), bool)
    while len(rest) and scores[best := int(rest[scores[rest].argmax()])] >= survivors.bar:
        survivors.add(best)
        waiting[best] = False
        near = neighbours.of(best)
        near = near[waiting[near]]
        overlaps = _overlaps(boxes[best], boxes[near], selection)
        outcome.meet(best, near, overlaps)
        if selection.nms.decay == "gaussian":
            scores[near] *= exp(-(overlaps * overlaps) / np.float32(selection.sigma))
        else:
            scores[near] *= np.where(overlaps > np.float32(selection.limit), np.float32(1) - overlaps, np.float32(1))
        waiting[near] = scores[near] >= selection.floors[candidates.columns[near]]
        outcome.fates[near[~waiting[near]]] = Fate.DECAYED
        rest = rest[waiting[rest]]


def _matrix(_: Candidates, boxes: Floats, group: Indices, selection: Selection, survivors: _Survivors) -> None:
    """Lower each score by its overlaps with better boxes, allowing for how much those are overlapped themselves."""
    outcome, neighbours = survivors.outcome, Neighbours(boxes, group, selection.overlap)
    decay = np.ones(len(boxes), np.float32)
    for index in group.tolist():
        if outcome.scores[index] < survivors.bar:
            break
        own = outcome.overlaps[index]
        # An overlap above 1, which a flipped box can have, lowers the scores of far boxes too.
        later = group[group > index] if own > 1 else neighbours.of(index, later_only=True)
        overlaps = _overlaps(boxes[index], boxes[later], selection)
        outcome.meet(index, later, overlaps)
        with np.errstate(all="ignore"):
            if selection.nms.decay == "gaussian":
                factors = exp((own * own - overlaps * overlaps) * np.float32(selection.sigma))
            else:
                factors = ((1 - overlaps.astype(np.float64)) / (1 - np.float64(own))).astype(np.float32)
            decay[later] = np.fmin(decay[later], factors)
            outcome.scores[index] *= decay[index]
        if outcome.scores[index] > np.float32(selection.nms.post_threshold):
            survivors.add(index)
        else:
            outcome.fates[index] = Fate.DECAYED


def _weighted(_: Candidates, boxes: Floats, group: Indices, selection: Selection, survivors: _Survivors) -> None:
    """The best remaining box leads all those that overlap it too much; `weighted_mean` then averages them."""
    outcome, neighbours = survivors.outcome, Neighbours(boxes, group, selection.overlap)
    for leader in group.tolist():
        if outcome.fates[leader] == Fate.MERGED:
            continue
        survivors.add(leader)
        near = neighbours.of(leader, later_only=True)
        near = near[outcome.fates[near] != Fate.MERGED]
        overlaps = _overlaps(boxes[near], boxes[leader], selection)
        joins = overlaps > np.float32(selection.limit)
        outcome.meet(leader, near[joins], overlaps[joins])
        outcome.fates[near[joins]] = Fate.MERGED


def weighted_mean(values: Floats, outcome: Outcome) -> Floats:
    """Return, for each kept candidate, the score-weighted mean of its own and its followers' values."""
    means = values[outcome.kept]
    for position, leader in enumerate(outcome.kept.tolist()):
        members = np.append(leader, np.flatnonzero((outcome.rivals == leader) & (outcome.fates == Fate.MERGED)))
        weights = outcome.scores[members].astype(np.float64)
        # cumsum adds in order, where sum would add in pairs.
        if (total := weights.cumsum()[-1]) > 0:
            means[position] = ((values[members].T * weights).T.cumsum(axis=0)[-1] / total).astype(np.float32)
    return means
