"""What a column's values show it to be: a probability or a logit, a background, an objectness, a corner or a centre.

`init` proposes configs from these tests, `doctor` checks configs with them, and `inspect` reports them.
"""

import math
from functools import cached_property

import numpy as np

from detcli.config.anchors import TensorAnchors
from detcli.config.values import BoxFormat
from detcli.core.arrays import Array, Indices, sigmoid
from detcli.core.geometry.boxes import to_cxcywh
from detcli.guess import penalties, thresholds
from detcli.guess.numbers import middle, thinned
from detcli.guess.penalties import when


class Columns:
    """A role's real values, [rows, columns], and what each column is."""

    def __init__(self, table: Array) -> None:
        self.table, self.sample = table, thinned(table, 400)
        self.width = table.shape[1]

    def __getitem__(self, which: slice) -> "Columns":
        part = Columns(self.table[:, which])
        vars(part).update({name: getattr(self, name)[which] for name in ("low", "high", "median")})
        return part

    def without(self, which: slice) -> "Columns":
        if which.start == 0 or which.stop == self.width:
            return self[which.stop :] if which.start == 0 else self[: which.start]
        return Columns(np.delete(self.table, which, axis=1))

    @cached_property
    def low(self) -> Array:
        return np.asarray(self.table.min(axis=0))

    @cached_property
    def high(self) -> Array:
        return np.asarray(self.table.max(axis=0))

    @cached_property
    def median(self) -> Array:
        return np.asarray(np.partition(self.sample, len(self.sample) // 2, axis=0)[len(self.sample) // 2])

    @cached_property
    def probability(self) -> Array:
        return np.asarray((self.low >= -thresholds.SLACK) & (self.high <= 1 + thresholds.SLACK))

    @cached_property
    def mostly_low(self) -> Array:
        """Which columns are low in most rows, as a class's scores are."""
        negative = (self.sample < 0).mean(axis=0) > thresholds.NEGATIVE_LOGITS
        logits = (self.median < thresholds.LOW_LOGIT) & negative
        return np.where(self.probability, self.median < thresholds.LOW_PROBABILITY, logits)

    @cached_property
    def whole(self) -> Array:
        return np.asarray((self.low >= 0) & (self.table == np.floor(self.table)).all(axis=0))

    def penalty_as(self, role: str) -> float | None:
        """Return how unlike a role the values are, or None if they cannot have it."""
        if role == "class_ids":
            return 0.0 if self.whole[0] else None
        low, top, unlike = self.mostly_low, float(self.high.max()), penalties.VALUES_UNLIKE_ROLE
        if (self.low == self.high).all() or (self.width <= 2 and top > 1 and self.whole.all()):
            return None
        if role == "scores":
            return unlike * float(1 - low.mean())
        if role == "objectness":
            return 0.0 if self.probability[0] or self.low[0] < -1 else None
        if role == "sizes" or (role == "boxes" and self.width == 2):
            are_offsets = top < thresholds.WITHIN_CELL
            return when(are_offsets == (role == "sizes"), unlike) + when(low.all(), unlike)
        if role == "mask_coefficients" and self.low.min() >= 0:
            return None
        are_scores = low[:2].all() and (self.width <= 4 or low.mean() > thresholds.NEARLY_ALL)
        if are_scores and role == "boxes" and self.median.min() > thresholds.SLACK:  # as fractions of the input are
            return unlike
        return None if are_scores else 0.0


def span(values: Array) -> str:
    return f"from {values.min():.3g} to {values.max():.3g}"


def are_probabilities(values: Array) -> bool:
    return bool(values.size and values.min() >= -thresholds.SLACK and values.max() <= 1 + thresholds.SLACK)


def are_whole(values: Array) -> bool:
    return bool(values.size and values.min() >= 0 and (values == np.floor(values)).all())


def as_probabilities(values: Array) -> Array:
    return values if are_probabilities(values) else sigmoid(values)


def is_softmax(table: Array, step: float = 0.0) -> bool:
    """Whether each row adds up to 1. `step` is the quantization's, by half of which each value may be off."""
    if table.shape[-1] < 2 or not are_probabilities(table):
        return False
    error, (least, most) = np.abs(table.sum(axis=-1, dtype=np.float64) - 1), thresholds.SOFTMAX_SLACK
    return bool(error.max() <= min(least + step * (1 + table.shape[-1] / 2), most))


def is_log_softmax(scores: Array) -> bool:
    highest, slack = thresholds.LOG_SOFTMAX_SLACK
    return bool(scores.max() < highest and middle(np.abs(np.exp(scores).sum(axis=1) - 1)) < slack)


def find_background(scores: Array) -> int | None:
    """Return the first or the last column if it is high, and the highest, in most rows."""
    last = scores.shape[1] - 1
    if not last:
        return None
    highest, are_logits = scores.argmax(axis=1), not are_probabilities(scores)
    level = thresholds.BACKGROUND_LOGIT if are_logits else thresholds.SURE
    for column in (0, last):
        if (highest == column).mean() > thresholds.MOST and middle(scores[:, column]) > level:
            return column
    if not are_logits or last < 2:
        return None
    # A transformer's few queries may mostly be objects. Its last logit is still far above any one class's.
    means = scores.mean(axis=0)
    return last if means[-1] > max(means[:-1].max() + 2, 0) and (highest == last).mean() > thresholds.SOME else None


def is_silent(peaks: Array) -> bool:
    """Whether column 0 never scores, given each column's best score. TensorFlow's SSDs train their background so."""
    first, others = peaks[0], peaks[1:]
    return bool(first < thresholds.SILENT and first <= np.quantile(others, 1 / 4) and first < middle(others) / 4)


def is_objectness(first: Array, classes: Array) -> bool:
    """Whether a column is an objectness and not a class: it is high only together with a class, or the classes are
    not trained to be low elsewhere."""
    first, best = as_probabilities(first), as_probabilities(classes.max(axis=1))
    if first.min() == 1:  # YOLOv6 fills the column with ones
        return True
    top, several = at_objects(first), classes.shape[1] > 1
    high = thresholds.CLASS_OF_OBJECT if several else thresholds.ONLY_CLASS_OF_OBJECT
    together = middle(best[top]) > high and first.max() > best.max() / 4
    untrained = middle(best) > max(thresholds.UNTRAINED_CLASS, 5 * middle(first)) and (several or middle(best) > high)
    return middle(first) < thresholds.SURE and (together or untrained or _is_far_lower(first, best))


def is_surely_objectness(first: Array, classes: Array) -> bool:
    """Two classes can also be high together. But beside an objectness, classes are not trained to be low elsewhere."""
    first, best = as_probabilities(first), as_probabilities(classes.max(axis=1))
    return middle(best) > max(thresholds.UNTRAINED_CLASS / 2, 5 * middle(first)) or _is_far_lower(first, best)


def _is_far_lower(first: Array, best: Array) -> bool:
    """Whether a column finds objects, and yet lies further below the best class in an empty row than any class does."""
    (times, least), typical = thresholds.FAR_LOWER, middle(first)
    return bool(first.max() > thresholds.SURE and typical > 0 and middle(best) > max(least, times * typical))


def at_objects(scores: Array) -> Indices:
    """Return a few rows that see an object, given each row's objectness or best score."""
    scores = as_probabilities(scores)
    top = np.argsort(-scores)[:20]
    return np.asarray(top[scores[top] >= scores[top[0]] / 2])


def are_classes(scores: Array) -> bool:
    """Whether rows that each see an object have one column that says which. Keypoints have several high ones."""
    ordered = np.sort(as_probabilities(scores), axis=1)
    return scores.shape[1] == 1 or middle(ordered[:, -2] / (ordered[:, -1] + 1e-9)) < thresholds.SECOND_CLASS


def follow_box(table: Array, box: Array) -> Array:
    """Return which columns go along with a decoded box's x or y, as its keypoints do."""
    ours, theirs = ((each - each.mean(axis=0)) / (each.std(axis=0) + 1e-12) for each in (table, box[:, :2]))
    return np.asarray((ours.T @ theirs).max(axis=1) > thresholds.CORNERS_FOLLOW * len(table))


def is_score_sum(column: Array, classes: Array) -> bool:
    """Whether a column only repeats the classes' scores, as their sum cut to 1 or as their maximum."""
    if not (are_probabilities(column) and are_probabilities(classes)):
        return False
    sums, best = classes.sum(axis=1).clip(0, 1), classes.max(axis=1)
    busy = np.maximum(column, best) > thresholds.FAINT
    between = (column[busy] > best[busy] - thresholds.SLACK) & (column[busy] < sums[busy] + thresholds.LOST_SCORES)
    return bool(busy.any() and between.mean() > thresholds.NEARLY_ALL)


def holds_scores(array: Array) -> bool:
    """Whether an array of any shape is low nearly everywhere, and sure in a few places."""
    if array.dtype.kind != "f" or array.size < 300 or array.size == array.shape[-1] or is_softmax(array):
        return False
    scores, (sure_share, typical) = as_probabilities(array), thresholds.SPARSE_SCORES
    return bool(0 < (scores > thresholds.SURE).mean() < sure_share and middle(scores) < typical)


def unlike_sides(table: Array) -> float:
    """The bins of a box's four sides have much the same profile. Return 0 if they are equal, and 1 if unrelated."""
    sides = table.mean(axis=0).reshape(4, -1)
    unrelated = 0.87 * sides.std()  # the root of 3/4: what is left of four unrelated values without their mean
    return float((sides - sides.mean(axis=0)).std() / (unrelated + 1e-9))


def are_undecoded(codes: Array) -> bool:
    """A centre is not negative, and a near corner that is negative lies before its far one."""
    negative = (codes[:, :2] < 0).any(axis=1).mean()
    unlike_corners = negative > thresholds.NEGATIVE_CORNERS and ordered_share(codes) < thresholds.NEARLY_ALL
    return bool(negative > thresholds.MOST or unlike_corners)


def ordered_share(codes: Array) -> float:
    """Return the share of rows whose last two numbers are at least the first two, as a far corner is."""
    return float((codes[:, 2:4] >= codes[:, :2]).all(axis=1).mean())


def are_corners(codes: Array) -> bool:
    """Whether decoded boxes are two corners, and not a centre and a size. A far corner follows the near one."""
    share = ordered_share(codes)
    if not thresholds.MOST < share < thresholds.ORDERED_CORNERS:
        return share >= thresholds.ORDERED_CORNERS
    return all(np.corrcoef(codes[:, axis], codes[:, axis + 2])[0, 1] > thresholds.CORNERS_FOLLOW for axis in (0, 1))


def slow_axis(centres: Array) -> int | None:
    """Return the axis that climbs from the first row to the last while the other sweeps, as y does in a grid."""
    block = max(len(centres) // 60, min(2 * math.isqrt(len(centres)), len(centres)))  # a grid's line or more
    means = centres[: len(centres) // block * block].reshape(-1, block, 2).mean(axis=1)
    kept = means.var(axis=0) / (centres.var(axis=0) + 1e-12)  # of each axis's variance, by averaging over a block
    return int(kept.argmax()) if kept.max() > thresholds.MOST and kept.min() < thresholds.MOST / 2 else None


def anchors_in(table: Array, is_constant: bool) -> TensorAnchors | None:
    """Return how [rows, 4] hold anchors, which sweep the input. Decoded boxes do too, but in more than a few sizes."""
    corners = are_corners(table)
    boxes = to_cxcywh(table) if corners else table
    if (slow := slow_axis(boxes[:, :2])) is None:
        return None
    _, counts = np.unique((boxes[:, 2:] / boxes.max()).round(4), axis=0, return_counts=True)
    if not is_constant and np.sort(counts)[-12:].sum() < len(table) / 2:
        return None
    formats: tuple[BoxFormat, ...] = ("yxyx", "xyxy") if corners else ("cycxhw", "cxcywh")
    return TensorAnchors(format=formats[slow], unit="pixels" if boxes.max() > thresholds.PIXELS else "normalized")


def lattice_step(values: Array) -> float:
    """Return the step between values that were dequantized from 8 bits, or 0. A few may lie on steps by chance."""
    if len(set(values[:: len(values) // 200 | 1].ravel().tolist())) > 256:  # `np.unique` would import `numpy.ma`
        return 0.0
    levels, counts = np.unique(values, return_counts=True)
    if not 2 <= len(levels) <= 256 or counts.sum() - counts.max() < (30 if len(levels) > 2 else 100):
        return 0.0
    step, (share, slack) = float(np.diff(levels).min()), thresholds.LATTICE
    multiples = levels / step
    filled = len(levels) > 16 or len(levels) > share * (np.ptp(multiples) + 1)
    return step if filled and np.abs(multiples - multiples.round()).max() < slack else 0.0
