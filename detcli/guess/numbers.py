"""Medians and samples that are quick on small arrays, and the round numbers that people choose."""

import math

import numpy as np

from detcli.core.arrays import Array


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


def leading_run(flags: Array) -> int:
    """Return how many of the first flags are set."""
    return int(np.append(flags, False).argmin())


def roundest(low: float, high: float, *preferred: float | None) -> float:
    """Return the first preferred value in [low, high], or else the one with the fewest digits, a final 5 first."""
    for value in preferred:
        if value is not None and low <= value <= high:
            return value
    middle = (low + high) / 2
    if low <= 0 <= high or not math.isfinite(middle):
        return 0.0
    power = math.floor(math.log10(max(abs(low), abs(high))))
    for exponent in range(power + 1, power - 9, -1):
        for step in (10.0**exponent, 10.0**exponent / 2):
            value = round(round(middle / step) * step, 1 - exponent)
            if low <= value <= high:
                return value
    return middle


def snap(value: float, tolerance: float, *preferred: float) -> float:
    """Return the roundest number within a share `tolerance` of a positive value."""
    return roundest(value / (1 + tolerance), value * (1 + tolerance), *preferred)


def snap_size(pixels: float, tolerance: float) -> float:
    """An anchor's side is often a power of two, or halfway to the next."""
    power = 2.0 ** math.floor(math.log2(pixels))
    return snap(pixels, tolerance, *sorted((power, power * 1.5, power * 2), key=lambda size: abs(size - pixels)))
