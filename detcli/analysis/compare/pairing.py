"""The pairs of all frames with their errors, a batch of frames at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from detcli.analysis.compare.aligning import Aligned, Both
from detcli.analysis.compare.errors import ColumnDifferences, Errors, Joined
from detcli.analysis.spool import Spool
from detcli.config.values import Unit
from detcli.core.arrays import Array, Indices
from detcli.core.geometry.sweep import Pairs
from detcli.matching.borderline import Cuts, Extremes, Noise, cuts_of
from detcli.matching.pairs import MAX_SCORE_GAP, Batch, Match, overlaps, pair_the_rest, sort_out

_FRAMES, _BOXES = 64, 10_000  # at which a batch ends


class Spread(msgspec.Struct, frozen=True):
    mean: float
    p95: float
    max: float


class Paired(msgspec.Struct, frozen=True, eq=False, kw_only=True):
    """A batch of frames. The pairs whose detections are not equal come first, and there are `unequal` of them."""

    a: Batch
    b: Batch
    pairs: Pairs
    unequal: int
    ious: Array
    errors: Errors
    jumped: Indices  # the rows of A that would have a partner if the scores were closer
    jumps: Array  # their score errors
    is_lone: Array  # for each frame, whether a set lacks it

    def scores_with_jumps(self) -> tuple[Indices, Array]:
        """Return rows of A, and their score errors."""
        return np.append(self.pairs[0], self.jumped), np.append(self.errors["score"], self.jumps)


def pair_frames(frames: Sequence[Both], unit: Unit, min_iou: float) -> Paired:
    """Equal detections pair first: only their keypoints or masks can tell two detections with one box apart."""
    joined = Joined(frames)
    a, b = joined.a, joined.b
    equal = joined.equal_pairs(unit)
    rest = pair_the_rest(a, b, (a.but(equal[0]), b.but(equal[1])), min_iou, MAX_SCORE_GAP)
    rows, columns = np.append(rest[0], equal[0]), np.append(rest[1], equal[1])
    jumped = pair_the_rest(a, b, (a.but(rows), b.but(columns)), min_iou, np.inf)
    return Paired(
        a=a,
        b=b,
        pairs=(rows, columns),
        unequal=len(rest[0]),
        ious=overlaps(a.found, b.found, rows, columns),
        errors=joined.errors(rows, columns),
        jumped=jumped[0],
        jumps=abs(a.found.scores[jumped[0]] - b.found.scores[jumped[1]]),
        is_lone=np.array([frame.only_in is not None for frame in frames]),
    )


class Pairing:
    """Which boxes are borderline depends on all frames, so all are paired before any is sorted out.

    With `exact`, no box is borderline.
    """

    def __init__(self, aligned: Aligned, min_iou: float, exact: bool = False) -> None:
        self._unit, self._min_iou = aligned.unit, min_iou
        self.batches: Spool[Paired] = Spool()
        self.ids: list[str] = []
        self.only_in: dict[str, list[str]] = {"A": [], "B": []}
        self.columns = ColumnDifferences()
        self.extremes = Extremes(), Extremes()
        self.classes: tuple[Counter[int], Counter[int]] = Counter(), Counter()  # each set's boxes, by class
        self.matched = self._most_errors = unmatched = 0
        self._measured: set[str] = set()
        box_noises = []
        for frames in _batches(aligned.frames):
            self.batches.append(paired := pair_frames(frames, self._unit, min_iou))
            self._note(frames, paired)
            self.matched += len(paired.ious)
            unmatched += max(len(paired.a), len(paired.b)) - len(paired.ious)
            box_noises += [np.median(paired.errors["box"])] if len(paired.ious) else []
        self.shared = len(self.ids) - sum(map(len, self.only_in.values()))  # these frames come first
        scores = self.spread("score")
        self.noise = Noise.of(scores.p95, float(np.median(box_noises))) if scores else Noise()
        self.cuts = cuts_of(aligned.cuts, self.extremes)
        self._excusing: tuple[Cuts, Cuts] | None = None if exact else self.cuts
        if unmatched > self.matched and np.sum([match.excuses() for _, match in self], axis=0).max() > 0:
            self._excusing = None

    def _note(self, frames: Sequence[Both], paired: Paired) -> None:
        self._most_errors += len(paired.ious) + len(paired.jumps)
        self._measured.update(paired.errors)
        for extremes, classes, side in zip(self.extremes, self.classes, (paired.a, paired.b), strict=True):
            extremes.add(side.found.scores, side.counts)
            classes.update(count_classes(side.found.class_ids))
        for frame in frames:
            self.ids.append(frame.id)
            self.columns.add(frame)
            if frame.only_in:
                self.only_in[frame.only_in].append(frame.id)

    def __iter__(self) -> Iterator[tuple[Paired, Match]]:
        return ((paired, self._sort_out(paired)) for paired in self.batches)

    def of(self, frame: Both) -> tuple[Paired, Match]:
        """Return one frame by itself, paired and sorted out as it is among the others."""
        paired = pair_frames([frame], self._unit, self._min_iou)
        return paired, self._sort_out(paired)

    def _sort_out(self, paired: Paired) -> Match:
        """No box of a frame that a set lacks is borderline."""
        match = sort_out(paired.a, paired.b, paired.pairs, self._excusing, self.noise)
        if not paired.is_lone.any():
            return match
        a, b = match.borderline_a, match.borderline_b
        lone_a, lone_b = paired.is_lone[paired.a.frames[a]], paired.is_lone[paired.b.frames[b]]
        return Match(
            *paired.pairs, np.union1d(match.lost, a[lone_a]), np.union1d(match.new, b[lone_b]), a[~lone_a], b[~lone_b]
        )

    def highest_threshold(self) -> float | None:
        """Return the higher of the sets' thresholds. Where one is not known, its lowest score stands in for it."""
        sides = zip(self.cuts, self.extremes, strict=True)
        found = [extremes.lowest if cuts.threshold is None else cuts.threshold for cuts, extremes in sides]
        return max(filter(np.isfinite, found), default=None)

    def spread(self, name: str, with_jumps: bool = False) -> Spread | None:
        """Return the spread of an error over all batches, where it is not NaN. Only the largest 5% are held."""
        needed, count, total, largest = self._most_errors // 20 + 3, 0, 0.0, np.empty(0)
        for paired in self.batches if name in self._measured else ():
            errors = paired.scores_with_jumps()[1] if with_jumps else paired.errors.get(name, np.empty(0))
            errors = errors[~np.isnan(errors)]
            count, total, largest = count + len(errors), total + float(errors.sum()), np.append(largest, errors)
            if len(largest) > 2 * needed:
                largest = np.sort(largest)[-needed:]
        if not count:
            return None
        place = 0.95 * (count - 1)  # in all the errors in order, as NumPy's quantile has it
        around = np.sort(largest)[int(place) - count :][:2]
        return Spread(total / count, float(np.quantile(around, place % 1)), float(largest.max()))


def count_classes(class_ids: Indices) -> dict[int, int]:
    return dict(zip(*(each.tolist() for each in np.unique(class_ids, return_counts=True)), strict=True))


def _batches(frames: Iterable[Both]) -> Iterator[list[Both]]:
    batch, boxes = [], 0
    for frame in frames:
        batch.append(frame)
        boxes += len(frame.a) + len(frame.b)
        if len(batch) == _FRAMES or boxes >= _BOXES:
            yield batch
            batch, boxes = [], 0
    if batch:
        yield batch
