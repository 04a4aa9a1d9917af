"""One tensor's values in both dumps: their scales, and how far B's are from A's."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from detcli.core.arrays import Array, Floats

_SAMPLED = 1 << 22  # values of each frame, from which a scale or an order of axes is found
_BLOCK = 1 << 14  # values that are summed at one time, which stay in the cache as float64
_ONES = np.ones(_BLOCK)
_MOST_LEVELS = 256  # a float tensor with no more distinct values than this was quantised, and dequantised again


class Line(NamedTuple):
    """`a = slope * b + intercept`, which leaves the root mean square error `residual`."""

    slope: float
    intercept: float
    residual: float
    correlation: float


class Sums:
    """The sums over pairs of values from which their error and their best straight line follow."""

    def __init__(self, products: Array | None = None) -> None:
        self.products = np.zeros((3, 3)) if products is None else products  # of 1, a and b - a, each with each

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.products + other.products)

    def __sub__(self, other: "Sums") -> "Sums":
        return Sums(self.products - other.products)

    @staticmethod
    def of(a: Array, b: Array) -> "Sums":
        a, b = a.reshape(-1), b.reshape(-1)
        totals = np.zeros(5)
        for start in range(0, a.size, _BLOCK):
            own, errors = (values[start : start + _BLOCK].astype(np.float64) for values in (a, b))
            errors -= own  # a small error would be lost if it came from the difference of two large sums
            ones = _ONES[: len(own)]
            totals += own @ ones, errors @ ones, own @ own, own @ errors, errors @ errors
        sum_a, sum_e, aa, ae, ee = totals
        return Sums(np.array([[a.size, sum_a, sum_e], [sum_a, aa, ae], [sum_e, ae, ee]]))

    @property
    def count(self) -> float:
        return float(self.products[0, 0])

    @property
    def error(self) -> float:
        """The root mean square of B less A."""
        return float(np.sqrt(self.products[2, 2] / max(self.count, 1)))

    @property
    def spread(self) -> float:
        """The standard deviation of A."""
        return float(np.sqrt(max(self._covariances()[0, 0], 0)))

    def line(self) -> Line | None:
        """Return None where A or B is constant."""
        (aa, ae), (_, ee) = self._covariances()
        ab, bb = aa + ae, aa + 2 * ae + ee
        if min(aa, bb) <= 1e-12 * max(aa, bb):
            return None
        mean_a, mean_error = self.products[0, 1:] / self.count
        slope, residual = ab / bb, np.sqrt(max(aa - ab * ab / bb, 0))
        return Line(*map(float, (slope, mean_a - slope * (mean_a + mean_error), residual, ab / np.sqrt(aa * bb))))

    def _covariances(self) -> Array:
        means = self.products / max(self.count, 1)
        return means[1:, 1:] - np.outer(means[0, 1:], means[0, 1:])


def thinned(arrays: Sequence[Array]) -> Array:
    """Return the arrays' values in one row. Of a huge array it takes runs of values from all over."""

    def runs(values: Array) -> Array:
        whole = values[: len(values) // 4096 * 4096].reshape(-1, 4096)
        return values if len(values) <= _SAMPLED else whole[:: -(-len(values) // _SAMPLED)].reshape(-1)

    return np.concatenate([runs(array.reshape(-1)) for array in arrays])


class Levels(NamedTuple):
    """The real values that a quantised tensor can hold. With a scale for each channel, these are arrays."""

    low: Floats
    high: Floats
    step: Floats


def float_levels(arrays: Sequence[Array]) -> Levels | None:
    """Return the levels that a float tensor shows, if it was quantised. The true range may be wider."""
    glimpses = arrays[0].reshape(-1)[:4096], thinned(arrays)  # the first is enough for most
    if any(len(np.unique(values)) > _MOST_LEVELS + 3 for values in glimpses):  # NaN and the infinities
        return None
    values = np.unique(np.concatenate([np.unique(array[np.isfinite(array)]) for array in arrays])).astype(np.float32)
    if not 1 < len(values) <= min(_MOST_LEVELS, sum(array.size for array in arrays) // 8):
        return None
    return Levels(values[0], values[-1], np.diff(values).min())


class Field(msgspec.Struct):
    """One role's columns of a tensor, over all frames. A tensor that is not fused has one field."""

    all: Sums = msgspec.field(default_factory=Sums)
    inside: Sums = msgspec.field(default_factory=Sums)  # the values that B holds at neither end of its range
    largest_error: float = 0.0
    least: float = np.inf  # of A
    most: float = -np.inf
    low: float = np.nan  # of B's levels; NaN where it is not quantised
    high: float = np.nan
    step: float = 0.0
    clipped: int = 0  # A's values beyond B's range
    rounding_error: float = 0.0  # the sum of squared errors of the others

    def add(self, a: Floats, b: Floats, levels: Levels | None) -> bool:
        """Take one frame's values, and return whether any is clipped."""
        if not a.size:
            return False
        # Values are taken in the order in which they lie, which for channels first is column by column.
        order: Literal["C", "F"] = "F" if a.flags.f_contiguous else "C"
        a, b = a.ravel(order), b.ravel(order)
        sums, errors, least, most = Sums.of(a, b), b - a, float(a.min()), float(a.max())
        self.all += sums
        self.inside += sums
        self.largest_error = max(self.largest_error, float(errors.max()), -float(errors.min()))
        self.least, self.most = min(self.least, least), max(self.most, most)
        if levels is None:
            return False
        low, high, step = (each.ravel(order) if each.ndim else each for each in levels)
        self.low, self.high, self.step = float(low.min()), float(high.max()), float(np.median(step))
        at_ends = np.flatnonzero((b <= low + step / 2) | (b >= high - step / 2))
        self.inside -= Sums.of(a[at_ends], b[at_ends])
        beyond = errors[(a < low - step) | (a > high + step)].astype(np.float64)
        self.clipped += len(beyond)
        self.rounding_error += float(sums.products[2, 2] - beyond @ beyond)
        return len(beyond) > 0

    @property
    def levels_used(self) -> float:
        """How many of B's levels lie within the range of A's values."""
        return (min(self.most, self.high) - max(self.least, self.low)) / self.step + 1 if self.step else np.inf

    @property
    def is_rounded(self) -> bool:
        """Whether rounding explains the error of the values that are not clipped. Alone, it gives 0.29 steps."""
        return bool(self.step) and self.rounding_error <= self.step**2 * (self.all.count - self.clipped)
