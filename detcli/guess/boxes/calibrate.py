"""Scales measured on the frames: of a decode's codes, and of quantized tensors."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.schema import Config
from detcli.core.arrays import Array
from detcli.core.decode.codes import Coder
from detcli.core.geometry.boxes import swap_axes
from detcli.guess.search.agreement import Evidence, Slope, unit_of
from detcli.guess.tensors.quantization import Quantizations, requantized

_USUAL, _ROUND = (1, 5, 10), (2, 4, 8, 16, 20, 32, 64, 128, 256)  # divisors of codes; the input's side is usual too


def divisors(coder: Coder) -> Array:
    """Return what divides the x, y, w and h codes."""
    return np.asarray(np.array(coder.scales) / np.median(coder.factors[:: len(coder.factors) // 99 | 1], axis=0))


def with_divisors(decode: decoders.Offsets, values: Sequence[float] | Array, coder: Coder) -> decoders.Offsets:
    """Keep to the config's own way of saying it: scales, or variances."""
    if decode.scales or coder.formula == "linear" or (coder.y_first and not decode.variances):
        return replace(decode, scales=decoders.Scales(*(float(f"{value:.4g}") for value in values)), variances=None)
    return replace(decode, variances=tuple(float(f"{1 / value:.4g}") for value in values))


def measured_divisors(evidence: Evidence) -> Array | None:
    """Return the divisors under which neighbours' codes cancel the gap between their anchors, if those differ."""
    coder, size = evidence.coder, evidence.input_size
    old = divisors(coder)
    new, measured = old.copy(), []
    for start in (0, 2):
        slopes = _slopes(evidence, start)
        measured.append(bool(slopes))
        for axes, slope in slopes.items():
            for axis in axes if slope.is_off else ():
                new[start + axis] = _snap(old[start + axis] * slope.value, slope, (size.width, size.height)[axis])
    if (new == old).all():
        return None
    if not measured[1]:  # the sizes' scales then follow the centres'
        new[2:] = new[:2] if coder.formula == "linear" else np.where(new[:2] == 10, 5, old[2:] * new[:2] / old[:2])
    return new


def _slopes(evidence: Evidence, start: int) -> dict[tuple[int, ...], Slope]:
    """Return the slope of two codes, from `start`: one for both axes, unless they clearly differ."""
    coder, top, own = evidence.coder, evidence.top, slice(start, start + 2)
    codes = (swap_axes(top.codes[:, :4]) if coder.y_first else top.codes[:, :4]).astype(np.float64)
    moved = (codes / coder.scales * coder.factors[top.rows])[:, own]
    base, pairs = coder.references[top.rows, own].astype(np.float64), evidence.neighbours[0]
    if coder.formula == "linear" and start:
        return {}  # a size that owes nothing to its anchor agrees under any scale
    if coder.formula == "center_size" and start:
        base, pairs = np.log(np.maximum(base, 1e-9)), evidence.neighbours[1]
    else:
        unit = unit_of(coder, evidence.input_size)
        base, moved = base / unit, moved * (1 if coder.formula == "corner" else coder.centres[top.rows, 2:]) / unit
    across, down, both = (evidence.slope(pairs, base, moved, axes) for axes in ((0,), (1,), (0, 1)))
    if (
        across
        and down
        and min(across.pairs, down.pairs) >= 12
        and abs(np.log(across.value / down.value)) > 0.15 + across.scatter + down.scatter
    ):
        return {(0,): across, (1,): down}
    return {(0, 1): both} if both else {}


def _snap(value: float, slope: Slope, side: int) -> float:
    """A model whose pairs scatter more also leans more on its anchors, and so falls further short."""
    doubt = max(2 * slope.scatter / np.sqrt(slope.pairs / 3), 0.01)
    low, high, likeliest = 1 - doubt, 1 + 1.5 * slope.scatter + doubt, _shortfall(slope)
    misses = {
        choice: abs(np.log(choice / value / likeliest)) * (1 if choice in _ROUND and choice != side else 0.6)
        for choice in (*_USUAL, side, *_ROUND)
        if low <= choice / value <= high
    }
    return min(misses, key=misses.__getitem__) if misses else float(f"{value * likeliest:.{2 if doubt > 0.01 else 3}g}")


def _shortfall(slope: Slope) -> float:
    return 1 + 0.4 * slope.scatter


def measured_scales(config: Config, evidence: Evidence, centred: bool) -> Iterator[Config]:
    """Yield the config with its box tensors' scales set so that neighbours' centres meet.

    `centred`: the zero points are where the codes gather, which is half a cell if they count from its corner."""
    if not (pull := evidence.pull):
        return
    for middle in (0.0, 0.5)[: 1 + (centred and isinstance(config.decode, decoders.Grid))]:
        scaled = {}
        for at, (role, tensor) in enumerate(config.tensors.by_role()):
            if role == "boxes" and (given := tensor.quantization):
                # Rounding to integers adds scatter that does not shorten the slope. The 0.6 is fitted to six models.
                scale = float(f"{given.scales[0] / pull.value / _shortfall(pull) ** 0.6:.3g}")
                scaled[at] = replace(given, scale=scale, zero_point=given.zero - round(middle / scale))
        yield requantized(config, scaled)


def moves_boxes(config: Config, scaled: Quantizations) -> bool:
    """Whether the boxes can judge a change. A distribution over bins is the same under any zero point."""
    old = {at: each.quantization.scales for at, each in enumerate(config.tensors.all()) if each.quantization}
    return getattr(config.decode, "bins", 1) == 1 or any(old[at] != each.scales for at, each in scaled.items())
