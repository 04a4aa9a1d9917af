"""Scales measured on the frames: of a decode's codes, and of quantized tensors."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, product

import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.schema import Config
from detcli.config.tensors import Tensor
from detcli.config.values import Quantization
from detcli.core.arrays import Array
from detcli.core.decode.codes import Coder
from detcli.core.geometry.boxes import swap_axes
from detcli.guess.search.agreement import Evidence, Slope, unit_of

_USUAL, _ROUND = (1, 5, 10), (2, 4, 8, 16, 20, 32, 64, 128, 256)  # divisors of codes; the input's side is usual too
# What is often wrong with a typed zero point, and the factors by which a typed scale is; each with its penalty.
_SLIPS: dict[str | float, float] = {
    "sign": 0.002, "signed": 0.003, "unsigned": 0.003, 2: 0.004, 0.5: 0.005, 10: 0.006, 0.1: 0.007,
}  # fmt: skip

Scaled = dict[int, Quantization]  # by a tensor's place in `config.tensors.all()`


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


def requantized(config: Config, scaled: Scaled) -> Config:
    heads: dict[str, tuple[Tensor, ...]] = {}
    for at, (role, tensor) in enumerate(config.tensors.by_role()):
        heads[role] = (*heads.get(role, ()), replace(tensor, quantization=scaled.get(at, tensor.quantization)))
    return replace(config, tensors=replace(config.tensors, **heads))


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


def other_quantizations(config: Config, arrays: Sequence[Array]) -> Iterator[tuple[Scaled, float]]:
    """Yield the usual slips undone, each with a penalty: values exchanged, a wrong sign or type, a scale off by a
    round factor. Each is tried on one head, and on all the heads of a role with those that share their values."""
    roles: dict[str, Scaled] = {}
    for at, (role, tensor) in enumerate(config.tensors.by_role()):
        if tensor.quantization and arrays[at].dtype.kind != "f":
            roles.setdefault(role, {})[at] = tensor.quantization
    given = {at: each for heads in roles.values() for at, each in heads.items()}
    couples = [[pair] for pair in combinations(given if len(given) <= 9 else roles.get("boxes", ()), 2)]
    couples += [list(zip(a, b, strict=True)) for a, b in combinations(roles.values(), 2) if len(a) == len(b) > 1]
    # A head that has the same values as another of its role has not got them by an exchange.
    alike = {at for heads in roles.values() for at in heads if list(heads.values()).count(heads[at]) > 1}
    couples = [[(a, b) for a, b in pairs if given[a] != given[b]] for pairs in couples]
    for pairs in (pairs for pairs in filter(None, couples) if len(pairs) > 1 or not alike & set(pairs[0])):
        partners = dict(pairs) | {b: a for a, b in pairs}
        yield {at: _typed(given[other], given[at]) for at, other in partners.items()}, 0.0
        if not any(partners.keys() <= heads.keys() for heads in roles.values()):
            yield {at: replace(given[at], scale=given[other].scale) for at, other in partners.items()}, 0.001
    for at, each in roles.get("boxes", {}).items() if isinstance(config.decode, decoders.CenterSize) else ():
        if not each.per_channel and abs((zero := int(np.median(arrays[at]))) - each.zero) > 20:  # offsets gather at 0
            yield {at: replace(each, zero_point=zero, offset=0)}, 0.006
    for heads in roles.values():
        shared = [heads[at] for at in heads if at in alike]
        yield from (({at: each}, 0.0) for at, each in product(heads, dict.fromkeys(shared)))
        together = [at for at in given if at in heads or given[at] in shared]
        for group in [together, *([at] for at in heads if len(heads) > 1)]:
            slips = {at: _slips(given[at], arrays[at]) for at in group}
            for name, penalty in _SLIPS.items():
                if all(name in each for each in slips.values()):
                    yield {at: each[name] for at, each in slips.items()}, penalty + 0.001 * (len(group) < len(heads))


def moves_boxes(config: Config, scaled: Scaled) -> bool:
    """Whether the boxes can judge a change. A distribution over bins is the same under any zero point."""
    old = {at: each.quantization.scales for at, each in enumerate(config.tensors.all()) if each.quantization}
    return getattr(config.decode, "bins", 1) == 1 or any(old[at] != each.scales for at, each in scaled.items())


def _typed(quantization: Quantization, like: Quantization) -> Quantization:
    return quantization if quantization.dtype == like.dtype else replace(quantization, dtype=None)


def _slips(given: Quantization, array: Array) -> dict[str | float, Quantization]:
    """Return the quantization with each of `_SLIPS` undone, but for the zero points that its type cannot hold."""
    low, high = np.iinfo(array.dtype).min, np.iinfo(array.dtype).max
    half = (high - low + 1) // 2
    zeros = {"sign": -given.zero, "signed": given.zero + half, "unsigned": given.zero - half}
    found: dict[str | float, Quantization] = {each: _times(given, each) for each in _SLIPS if not isinstance(each, str)}
    for name, zero in zeros.items():
        if low <= zero <= high and len(given.zeros) == 1:
            with suppress(ValueError):  # the config states another type than the array has
                found[name] = replace(given, zero_point=zero, offset=0)
    return found


def _times(given: Quantization, factor: float) -> Quantization:
    scales = tuple(float(f"{scale * factor:.9g}") for scale in given.scales)
    return replace(given, scale=scales if len(scales) > 1 else scales[0])
