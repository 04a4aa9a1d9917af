"""The row that each of a reference's detections came from, found by its score."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config.schema import Config, Scores, Weights
from detcli.core.arrays import Array, Floats, Indices
from detcli.core.tensors.heads import Heads
from detcli.errors import DetcliError
from detcli.guess.reference.frames import ReferenceFrames
from detcli.guess.tensors.rows import FrameRows

_DETECTIONS = 300  # of a frame, that are looked for
_CHOICES = 8  # rows with one score that are kept for a detection
_SCORE_GAP = 0.1  # between the best scores, beyond which the reference is not this model's
_THREE_DECIMALS = 6e-4  # as far as rounding to them can move a score
# The exponents of an objectness and a class score: they add up to 1, or one of them is 1.
_WEIGHTS = np.array([pair for at in range(1, 20) for pair in ((at, 20 - at), (at, 20), (20, at))]) / 20


class TracedRows(msgspec.Struct, frozen=True, eq=False):
    """The reference detections whose score is in the tensors, each with the [K, choices] rows that have it."""

    frames: Indices
    boxes: Array
    rows: Indices  # the first is repeated where there are fewer
    codes: Floats
    class_offset: int
    tolerance: float  # of a score

    @property
    def certain(self) -> Array:
        alone: Array = (self.rows == self.rows[:, :1]).all(axis=1)
        return alone


def choose_scores(heads: Heads, config: Config, trusted: ReferenceFrames) -> Scores:
    """NMS keeps a frame's best score, so the right reading of the scores gives the reference's."""
    frames = [at for at, found in enumerate(trusted.detections) if len(found)][:3]
    arrays = [trusted.samples[at].arrays(config) for at in frames]
    wanted = np.array([trusted.detections[at].scores[0] for at in frames])
    best, least = config.scores, np.inf
    for scores in _score_settings(config.scores, heads):
        gap = float(
            np.median(abs(np.array([FrameRows.of(heads, scores, each).best.max() for each in arrays]) - wanted))
        )
        if gap < least / 2:
            best, least = scores, gap
        if least < _THREE_DECIMALS:
            break
    if least >= _THREE_DECIMALS and heads.objectness and (weighted := _weighted(heads, config, trusted)):
        return weighted
    if not least < _SCORE_GAP:
        raise DetcliError(
            f"the reference's best scores are not in these tensors: under any activation they differ by {least:.2g}.",
            "the reference must come from the same model and photos; check the frames' ids and the quantization.",
        )
    return best


def _weighted(heads: Heads, config: Config, trusted: ReferenceFrames) -> Scores | None:
    """Return the scores with the weights that give every frame's best score. One frame fits some by chance."""
    plain, gaps = replace(config.scores, combine="product"), []
    for sample, found in [each for each in zip(trusted.samples, trusted.detections, strict=True) if len(each[1])][:8]:
        both, classes = (
            FrameRows.of(each, plain, sample.arrays(config)).best for each in (heads, replace(heads, objectness=()))
        )
        top = np.argsort(-both)[:100]
        factors = np.stack([both[top] / classes[top], classes[top]], axis=1)
        gaps.append(abs((factors ** _WEIGHTS[:, None]).prod(axis=2).max(axis=1) - found.scores[0]))
    worst = np.max(gaps, axis=0)
    if len(gaps) < 2 or not worst.min() < _THREE_DECIMALS:
        return None
    objectness, of_classes = _WEIGHTS[worst.argmin()].tolist()
    return replace(plain, combine=Weights(objectness=objectness, classes=of_classes))


def _score_settings(own: Scores, heads: Heads) -> Iterator[Scores]:
    yield own
    several = heads.score_columns > 1
    backgrounds = dict.fromkeys((own.background, (), (0,), ("last",)) if several else [()])
    activations = dict.fromkeys((own.activation, "none", "sigmoid", "softmax" if several else "none"))
    combines = ("product", "geometric_mean") if heads.objectness else ("product",)
    pairings = product(combines, (None, "sigmoid", "none") if heads.objectness else (None,))
    for (combine, objectness), background, activation in product(pairings, backgrounds, activations):
        if objectness != ("none" if activation == "none" else "sigmoid"):
            yield replace(
                own, activation=activation, background=background, combine=combine, objectness_activation=objectness
            )


def trace_rows(frames: Sequence[FrameRows], trusted: ReferenceFrames, class_offset: int) -> TracedRows:
    """`class_offset` is preferred where another fits no better."""
    tolerance = _tolerance(frames, trusted)
    searched = [
        (at, frame, found[:_DETECTIONS], entries(frame, found.scores[:_DETECTIONS].min() - tolerance))
        for at, (frame, found) in enumerate(zip(frames, trusted.detections, strict=True))
        if len(found)
    ]
    votes = Counter({class_offset: 1e-2})  # it wins a tie
    for _, _, found, (_, columns, scores) in searched:
        for score, class_id in zip(found.scores[:20], found.class_ids[:20], strict=True):
            offsets = np.unique(class_id - columns[abs(scores - score) <= tolerance]).tolist()
            votes.update(dict.fromkeys(offsets, 1 / max(len(offsets), 1)))
    class_offset = votes.most_common(1)[0][0]
    table = []
    for at, frame, found, (rows, columns, scores) in searched:
        for box, score, class_id in zip(found.xyxy, found.scores, found.class_ids, strict=True):
            near = np.flatnonzero((abs(scores - score) <= tolerance) & (columns == class_id - class_offset))
            # However inexact the scores are, a class's best detection is one of its best rows.
            if 0 < len(near) <= _CHOICES or (len(near) and score == found.scores[found.class_ids == class_id][0]):
                choices = np.append(rows[near], np.repeat(rows[near[0]], _CHOICES))[:_CHOICES]
                table.append((at, box.astype(np.float64), choices, frame.codes_at(choices, columns[near[0]])))
    if not table:
        raise DetcliError(
            "no detection of the reference can be traced to a row by its score.",
            "the reference must come from the same model and photos, with scores of three decimals or more.",
        )
    places, boxes, choices, codes = map(np.array, zip(*table, strict=True))
    return TracedRows(places, boxes, choices, codes, class_offset, tolerance)


def entries(frame: FrameRows, floor: float, most: int = 20_000) -> tuple[Indices, Indices, Floats]:
    """Return the rows, columns and scores from `floor` up, the best first."""
    rows, columns = np.nonzero(frame.scores >= max(floor, 1e-30))
    scores = frame.scores[rows, columns]
    order = np.argsort(-scores, kind="stable")[:most]
    columns = frame.columns[rows] if frame.scores.shape[1] == 1 else columns
    return rows[order], columns[order], scores[order]


def _tolerance(frames: Sequence[FrameRows], trusted: ReferenceFrames) -> float:
    """Return how far a reference's score may be from its row's: by rounding, or by another build of the model."""
    pairs = zip(frames, trusted.detections, strict=True)
    gaps = [abs(float(frame.best.max() - found.scores[0])) for frame, found in pairs if len(found)]
    scores = np.concatenate([found.scores for found in trusted.detections]).astype(np.float64)
    steps = (10**-digits for digits in range(2, 6) if abs(scores - scores.round(digits)).max() < 6e-8)
    return max(min(2 * float(np.quantile(gaps, 0.75)), _SCORE_GAP), 0.51 * next(steps, 0.0)) + 6e-7
