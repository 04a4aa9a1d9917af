"""Scales measured on the frames: of a decode's codes, and of quantized box tensors."""

from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.decode import DecodeSpec
from detcli.config.schema import Config
from detcli.core.geometry.boxes import swap_axes
from detcli.guess import known, thresholds
from detcli.guess.boxes.agreement import Evidence, Slope, unit_of
from detcli.guess.numbers import snap_size
from detcli.guess.tensors.quantization import requantized

_USUAL, _ROUND = (1, 5, 10), (2, 4, 8, 16, 20, 32, 64, 128, 256)  # divisors of codes; the input's side is usual too
_UNIT_SLACK = 0.08  # within which a measured unit of distances is rounded
_USUAL_MISS = 0.6  # what a usual divisor's distance from the measured one counts, against a round one's
# A model whose pairs scatter more also leans more on its anchors, so its slope falls short of 1: by so many times the
# scatter as a rule, and at most. Rounding to integers adds scatter that does not shorten the slope; the power that
# allows for it is fitted to six models.
_SHORT, _SHORTEST, _QUANTIZED_POWER = 0.4, 1.5, 0.6


def with_measured_scales(decode: Any, evidence: Evidence) -> DecodeSpec | None:
    """Return the decode under which neighbours' codes cancel the gap between their anchors, if this one does not."""
    coder, size = evidence.coder, evidence.input_size
    if coder.formula == "distance":
        return _with_measured_unit(decode, evidence)
    old = np.array(coder.scales) / np.median(coder.factors[:: len(coder.factors) // 99 | 1], axis=0)
    new, slopes = old.copy(), {start: _slopes(evidence, start) for start in (0, 2)}
    for start, by_axis in slopes.items():
        for axis, slope in by_axis.items():
            if slope.is_off:
                new[start + axis] = _snap(old[start + axis] * slope.value, slope, (size.width, size.height)[axis])
    if (new == old).all():
        return None
    if not slopes[2]:  # the sizes' scales then follow the centres'
        new[2:] = new[:2] if coder.formula == "linear" else np.where(new[:2] == 10, 5, old[2:] * new[:2] / old[:2])
    # Keep to the config's own way of saying it: scales, or variances.
    if decode.scales or coder.formula == "linear" or (coder.y_first and not decode.variances):
        spelled = {"scales": decoders.Scales(*(float(f"{value:.4g}") for value in new)), "variances": None}
        return cast(DecodeSpec, replace(decode, **spelled))
    return cast(DecodeSpec, replace(decode, variances=tuple(float(f"{1 / value:.4g}") for value in new)))


def _with_measured_unit(decode: decoders.Distance, evidence: Evidence) -> DecodeSpec | None:
    """Distances have one scale, for all four sides. Bins count in strides."""
    if decode.bins > 1 or decode.scales or not ((slope := evidence.centre_slope) and slope.is_off):
        return None
    factor = slope.value * (1 + _SHORT * slope.scatter)
    x, y, w, h = (snap_size(old / factor, _UNIT_SLACK) for old in decode.variances or known.NO_VARIANCES)
    return replace(decode, variances=(x, y, w, h))


def _slopes(evidence: Evidence, start: int) -> dict[int, Slope]:
    """Return the slopes of two codes from `start`, by axis: the same for both, unless they clearly differ."""
    coder, top, own = evidence.coder, evidence.top, slice(start, start + 2)
    if coder.formula == "linear" and start:
        return {}  # a size that owes nothing to its anchor agrees under any scale
    codes = (swap_axes(top.codes[:, :4]) if coder.y_first else top.codes[:, :4]).astype(np.float64)
    moved = (codes / coder.scales * coder.factors[top.rows])[:, own]
    base, pairs = coder.references[top.rows, own].astype(np.float64), evidence.neighbours[0]
    if coder.formula == "center_size" and start:
        base, pairs = np.log(np.maximum(base, 1e-9)), evidence.neighbours[1]
    else:
        unit = unit_of(coder, evidence.input_size)
        base, moved = base / unit, moved * (1 if coder.formula == "corner" else coder.centres[top.rows, 2:]) / unit
    across, down, both = (evidence.slope(pairs, base, moved, axes) for axes in ((0,), (1,), (0, 1)))
    if across and down and min(across.pairs, down.pairs) >= thresholds.FIRM_SUPPORT:
        allowed = thresholds.AXES_DIFFER + across.scatter + down.scatter
        if abs(np.log(across.value / down.value)) > allowed:
            return {0: across, 1: down}
    return {0: both, 1: both} if both else {}


def _snap(value: float, slope: Slope, side: int) -> float:
    """Return the usual divisor that a measured one allows, or else the measured one to as many digits as are known."""
    error = max(2 * slope.scatter / np.sqrt(slope.pairs / 3), 0.01)
    low, high, likeliest = 1 - error, 1 + _SHORTEST * slope.scatter + error, 1 + _SHORT * slope.scatter
    misses = {
        choice: abs(np.log(choice / value / likeliest)) * (1 if choice in _ROUND and choice != side else _USUAL_MISS)
        for choice in (*_USUAL, side, *_ROUND)
        if low <= choice / value <= high
    }
    return min(misses, key=misses.__getitem__) if misses else float(f"{value * likeliest:.{2 if error > 0.01 else 3}g}")


def with_measured_quantization(config: Config, slope: Slope, typical_code: float) -> Config:
    """Return the config with its box tensors' scales set so that neighbours' centres meet, and their zero points moved
    by `typical_code`."""
    changed = {}
    for at, (role, tensor) in enumerate(config.tensors.by_role()):
        if role == "boxes" and (given := tensor.quantization):
            scale = float(f"{given.scales[0] / slope.value / (1 + _SHORT * slope.scatter) ** _QUANTIZED_POWER:.3g}")
            changed[at] = replace(given, scale=scale, zero_point=given.zero - round(typical_code / scale))
    return requantized(config, changed)
