"""Straight lines through what the probes gave, and the short numbers that a model's author wrote."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from detcli.core.arrays import Array

EXACT = 3e-6  # relative: how well a fit to float32 values finds a constant
_ROUNDED = (0.02, 0.004)  # likewise, where the model stores its constants as int8


class Line(Struct, frozen=True, eq=False):
    """`y = offset + slope * x`. `misfit` is 0 for a perfect line, and 1 where x says nothing of y."""

    offset: Array
    slope: Array
    misfit: float


@np.errstate(all="ignore")
def fit_line(x: Array, y: Array) -> Line:
    """Fit along the first axis, which has the probes: one line for each place on the other axes."""
    x, y = x.astype(np.float64), y.astype(np.float64)
    across, up = x - x.mean(axis=0), y - y.mean(axis=0)
    slope = (across * up).sum(axis=0) / np.square(across).sum(axis=0)
    misfit = np.sqrt(np.square(up - slope * across).sum(axis=0) / np.square(up).sum(axis=0))
    return Line(y.mean(axis=0) - slope * x.mean(axis=0), slope, float(np.nan_to_num(misfit, nan=1).mean()))


def precisions(is_rounded: bool) -> Iterable[float]:
    """Return how far numbers may be shortened, the furthest first."""
    return (*_ROUNDED, EXACT) if is_rounded else (EXACT,)


def short(value: Array | float, precision: float, unit: float = 0.0) -> float:
    """Return the number of the fewest digits that is within `precision` of a value, relative to it or to `unit`."""
    exact = float(np.median(value))
    if abs(exact) <= precision * unit:
        return 0.0
    numbers = (float(f"{exact:.{digits}g}") for digits in range(1, 9))
    return next((each for each in numbers if abs(each - exact) <= precision * max(abs(exact), unit)), exact)
