"""What a table's values are: probabilities or logits, a background, an objectness, corners or centres."""

from functools import cached_property

import numpy as np

from detcli.core.arrays import Array, sigmoid
from detcli.guess import thresholds


def middle(values: Array) -> float:
    """Return the upper median. NumPy's own median imports masked arrays, which takes longer than a frame."""
    return float(np.partition(values, values.size // 2, axis=None)[values.size // 2])


def weighted_median(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    totals = weights[order].cumsum()
    return float(values[order[np.searchsorted(totals, totals[-1] / 2)]])


def thinned(table: Array, rows: int) -> Array:
    """Return about `rows` rows. The step shares no factor with the usual numbers of anchors in a cell."""
    return table[:: len(table) // rows // 6 * 6 + 1]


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
    error = np.abs(table.sum(axis=-1, dtype=np.float64) - 1)
    return bool(error.max() <= min(5e-3 + step * (1 + table.shape[-1] / 2), 0.25))


def leading_column(scores: Array) -> int | None:
    """Return the first or the last column if it is high, and the highest, in most rows: a background."""
    if scores.shape[1] < 2:
        return None
    level, leaders = thresholds.SURE if are_probabilities(scores) else -0.7, scores.argmax(axis=1)
    ends = (0, scores.shape[1] - 1)
    found = next((at for at in ends if (leaders == at).mean() > 0.6 and middle(scores[:, at]) > level), None)
    if found is not None or level > 0 or scores.shape[1] < 3:
        return found
    # A transformer's few queries may mostly be objects. Its last logit is still far above any one class's.
    means = scores.mean(axis=0)
    return ends[1] if means[-1] > max(means[:-1].max() + 2, 0) and (leaders == ends[1]).mean() > 0.1 else None


def is_idle(peaks: Array) -> bool:
    """Whether column 0 never scores, given each column's best score. TensorFlow's SSDs train their background so."""
    return bool(peaks[0] < 0.03 and peaks[0] <= np.quantile(peaks[1:], 0.25) and peaks[0] < middle(peaks[1:]) / 4)


def is_objectness(first: Array, classes: Array) -> bool:
    """Whether a column is an objectness and not a class: it is high only together with a class, and the classes are
    not trained to be low elsewhere."""
    first, best = as_probabilities(first), as_probabilities(classes.max(axis=1, keepdims=True))[:, 0]
    if first.min() == 1:  # YOLOv6 fills the column with ones
        return True
    top = np.argsort(-first)[:20]
    top = top[first[top] >= first[top[0]] / 2]
    together = middle(best[top]) > (0.35 if classes.shape[1] > 1 else 0.6) and first.max() > best.max() / 4
    untrained = middle(best) > max(0.1, 5 * middle(first)) and (together or classes.shape[1] > 1 or middle(best) > 0.6)
    return middle(first) < thresholds.SURE and (together or untrained or is_far_lower(first, best))


def is_far_lower(first: Array, best: Array) -> bool:
    """Whether a column finds objects, and yet lies further below the best class in an empty row than any class does.
    Measured: classes lie up to 50 times below a best one that is above 0.003."""
    return bool(first.max() > thresholds.SURE and middle(first) > 0 and middle(best) > max(0.003, 300 * middle(first)))


def is_score_sum(column: Array, classes: Array) -> bool:
    """Whether a column only repeats the classes' scores, as their sum cut to 1 or as their maximum."""
    if not (are_probabilities(column) and are_probabilities(classes)):
        return False
    sums, best = classes.sum(axis=1).clip(0, 1), classes.max(axis=1)
    busy = np.maximum(column, best) > thresholds.FAINT
    # Quantized classes lose their small scores, which the sum still holds.
    between = (column[busy] > best[busy] - thresholds.SLACK) & (column[busy] < sums[busy] + 0.1)
    return bool(busy.any() and between.mean() > 0.9)


def are_undecoded(codes: Array) -> bool:
    """A centre is not negative, and a near corner that is negative lies before its far one."""
    negative = (codes[:, :2] < 0).any(axis=1).mean()
    return bool(negative > 0.6 or (negative > 0.15 and ordered_share(codes) < 0.9))


def ordered_share(codes: Array) -> float:
    """Return the share of rows whose last two numbers are at least the first two, as a far corner is."""
    return float((codes[:, 2:4] >= codes[:, :2]).all(axis=1).mean())


def are_corners(codes: Array) -> bool:
    """Whether decoded boxes are two corners, and not a centre and a size. A far corner follows the near one."""
    share = ordered_share(codes)
    if not 0.6 < share < 0.95:
        return share >= 0.95
    return all(np.corrcoef(codes[:, axis], codes[:, axis + 2])[0, 1] > 0.8 for axis in (0, 1))


def drift(centres: Array) -> Array:
    """Return the share of each axis's variance that averaging over a stretch of rows leaves. Where rows follow a
    grid, that is most of y's and little of x's."""
    block = max(len(centres) // 60, min(2 * int(len(centres) ** 0.5), len(centres)))  # a grid's row or more
    means = centres[: len(centres) // block * block].reshape(-1, block, 2).mean(axis=1)
    shares: Array = means.var(axis=0) / (centres.var(axis=0) + 1e-12)
    return shares


class Columns:
    """A role's real values, [rows, columns], and what each column is."""

    def __init__(self, table: Array) -> None:
        self.table, self.some = table, thinned(table, 400)
        self.width = table.shape[1]

    def __getitem__(self, which: slice) -> "Columns":
        part = Columns(self.table[:, which])
        vars(part).update({name: getattr(self, name)[which] for name in ("low", "high", "median")})
        return part

    @cached_property
    def low(self) -> Array:
        return np.asarray(self.table.min(axis=0))

    @cached_property
    def high(self) -> Array:
        return np.asarray(self.table.max(axis=0))

    @cached_property
    def median(self) -> Array:
        return np.asarray(np.partition(self.some, len(self.some) // 2, axis=0)[len(self.some) // 2])

    @cached_property
    def probability(self) -> Array:
        return np.asarray((self.low >= -thresholds.SLACK) & (self.high <= 1 + thresholds.SLACK))

    @cached_property
    def mostly_low(self) -> Array:
        """Which columns are low in most rows, as a class's scores are."""
        logits = (self.median < thresholds.LOW_LOGIT) & ((self.some < 0).mean(axis=0) > 0.85)
        return np.where(self.probability, self.median < thresholds.LOW_PROBABILITY, logits)

    @cached_property
    def whole(self) -> Array:
        return np.asarray((self.low >= 0) & (self.table == np.floor(self.table)).all(axis=0))
