"""People choose round numbers, so a solved value is given as the roundest that fits as well."""

import math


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
