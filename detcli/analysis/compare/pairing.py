"""Each frame's pairs, with their errors."""

import msgspec
import numpy as np

from detcli.analysis.compare.aligning import Aligned, Both
from detcli.analysis.compare.errors import Errors, equal_pairs, measure
from detcli.config.values import Unit
from detcli.core.arrays import Array, Indices
from detcli.core.geometry.sweep import Pairs
from detcli.matching.pairs import MAX_SCORE_GAP, Agreement, Match, agreement_of, pair


class PairedFrame(msgspec.Struct, frozen=True, eq=False):
    """The pairs whose detections are not equal come first, and there are `unequal` of them."""

    both: Both
    match: Match
    unequal: int
    errors: Errors
    score_jumps: Array  # the score errors of boxes that would be pairs if their scores were closer


def pair_frames(aligned: Aligned, min_iou: float, exact: bool) -> tuple[list[PairedFrame], Agreement]:
    """With `exact`, no box is borderline."""
    frames = aligned.frames
    found = [_pair(frame, aligned.unit, min_iou) for frame in frames]
    a, b = [frame.a for frame in frames], [frame.b for frame in frames]
    agreement = agreement_of(a, b, [pairs for pairs, _ in found], borderline=not exact)
    paired = []
    for frame, match, (pairs, unequal) in zip(frames, agreement.frames, found, strict=True):
        rows, columns = _pair_the_rest(frame, pairs, min_iou, np.inf)
        jumps = abs(frame.a.scores[rows] - frame.b.scores[columns])
        paired.append(PairedFrame(frame, match, unequal, measure(frame.a, frame.b, *pairs), jumps))
    return paired, agreement


def _pair(frame: Both, unit: Unit, min_iou: float) -> tuple[Pairs, int]:
    """Equal detections pair first: only their keypoints or masks can tell two detections with one box apart."""
    equal = equal_pairs(frame.a, frame.b, unit)
    rest = _pair_the_rest(frame, equal, min_iou, MAX_SCORE_GAP)
    return (np.append(rest[0], equal[0]), np.append(rest[1], equal[1])), len(rest[0])


def _pair_the_rest(frame: Both, taken: Pairs, min_iou: float, max_score_gap: float) -> Pairs:
    rows: Indices = np.delete(np.arange(len(frame.a)), taken[0])
    columns: Indices = np.delete(np.arange(len(frame.b)), taken[1])
    if not len(rows) or not len(columns):
        return rows[:0], columns[:0]
    in_a, in_b = pair(frame.a[rows], frame.b[columns], min_iou, max_score_gap)
    return rows[in_a], columns[in_b]
