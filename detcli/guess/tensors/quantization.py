"""Quantizations that nobody stated: those that can be assumed, and a stated one with a likely typo undone."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations, product

import numpy as np
from msgspec.structs import replace

from detcli.config.schema import Config
from detcli.config.tensors import Tensor
from detcli.config.values import Quantization
from detcli.core.arrays import Array
from detcli.core.tensors.layouts import WHOLE_ROLES
from detcli.guess import known, penalties, thresholds
from detcli.guess.penalties import when
from detcli.importers.notes import Note

Quantizations = dict[int, Quantization]  # by a tensor's place in `config.tensors.all()`
Correction = tuple[Quantizations, float]  # with its penalty

QUANTIZED_TYPES = ("int8", "uint8", "int16", "uint16")
_SPREAD_OF_OFFSETS = 1.3  # that 70% of the centres' codes stay within, under the usual variances
_MOST_PIXELS = 8192  # along a photo's side
_FAR_FROM_ZERO_POINT = 20  # steps; offsets from anchors gather at 0


def requantized(config: Config, changed: Quantizations) -> Config:
    heads: dict[str, tuple[Tensor, ...]] = {}
    for at, (role, tensor) in enumerate(config.tensors.by_role()):
        heads[role] = (*heads.get(role, ()), replace(tensor, quantization=changed.get(at, tensor.quantization)))
    return replace(config, tensors=replace(config.tensors, **heads))


def with_unit_scales(config: Config, arrays: Sequence[Array]) -> Config:
    """Return a config whose shapes can be checked, though an integer tensor lacks a scale of its own type."""
    changed = {}
    for at, ((role, tensor), array) in enumerate(zip(config.tensors.by_role(), arrays, strict=True)):
        given = tensor.quantization
        lacking = role not in WHOLE_ROLES if given is None else given.dtype not in (None, array.dtype.name)
        if lacking and array.dtype.kind != "f" and tensor.layout != "list_by_score":
            changed[at] = Quantization(scale=1.0)
    return requantized(config, changed) if changed else config


def for_type(given: Quantization, dtype: np.dtype[np.generic]) -> Quantization:
    """Return the quantization that gives the same values, for an array whose type is not the stated one."""
    if given.dtype in (None, dtype.name) or given.per_channel:
        return given
    if np.dtype(given.dtype).itemsize != dtype.itemsize:
        return replace(given, dtype=None)
    shift = int(np.iinfo(dtype.name).min - np.iinfo(given.dtype or "").min)
    return replace(given, dtype=dtype.name, zero_point=given.zero + shift, offset=0)


def assume_scale(role: str, stored: Array, dtype: np.dtype[np.generic]) -> tuple[Quantization, Note] | None:
    """Probabilities fill their type from its lowest value. Offsets from anchors spread about 1 either side of 0."""
    if role == "boxes" and dtype.itemsize > 1 and _are_pixels(stored):
        return Quantization(scale=1.0), Note("assumed_scale", "they fill so little of their type that they are pixels")
    if dtype.itemsize > 2:
        return None
    lowest, levels, width = int(np.iinfo(dtype.name).min), 256**dtype.itemsize, stored.shape[1]
    low = lowest + levels / 8
    after_softmax = width == 2 and (abs((stored - lowest).sum(axis=1) - levels) <= 2).all()
    if role in ("scores", "objectness") and (after_softmax or np.quantile(stored, 0.4) < low):
        note = Note("assumed_scale", "this is the usual one for probabilities")
        return Quantization(scale=1 / levels, zero_point=lowest), note
    if role != "boxes" or width < 4 or (zero := int(np.median(stored[:, :2]))) < low:
        return None
    if width > 4 and abs(np.median(stored[:, 0]) - np.median(stored[:, 1])) > levels / 50:
        return None
    if width == 4 and (lent := _of_a_preset(zero, dtype.name)):
        return lent
    scale = _SPREAD_OF_OFFSETS / max(float(np.quantile(abs(stored[:, :2] - zero), 0.7)), 1)
    return Quantization(scale=float(f"{scale:.2g}"), zero_point=zero), Note(
        "estimated_scale", "this one is an estimate"
    )


def _are_pixels(stored: Array) -> bool:
    return bool(stored.max() < _MOST_PIXELS and stored.min() > -thresholds.OVERHANG * stored.max())


def _of_a_preset(zero: int, dtype: str) -> tuple[Quantization, Note] | None:
    for name, preset in known.presets().items():
        for given in (tensor.quantization for tensor in preset.tensors.boxes):
            if given and given.dtype == dtype and abs(zero - given.zero) <= 3:
                return given, Note("assumed_scale", f"this is that of the preset {name}, whose zero point fits")
    return None


def typos_undone(config: Config, arrays: Sequence[Array], codes_gather_at_zero: bool) -> Iterator[Correction]:
    """Yield the usual typos undone: values exchanged, a wrong sign or type, or a scale that is off by a round factor.
    Each is tried on one head, and on all the heads of a role with those that share their values."""
    roles: dict[str, Quantizations] = {}
    for at, (role, tensor) in enumerate(config.tensors.by_role()):
        if tensor.quantization and arrays[at].dtype.kind != "f":
            roles.setdefault(role, {})[at] = tensor.quantization
    given = {at: each for heads in roles.values() for at, each in heads.items()}
    shared = {at for heads in roles.values() for at in heads if list(heads.values()).count(heads[at]) > 1}
    yield from _exchanged(roles, given, shared)
    for at, each in roles.get("boxes", {}).items():
        if codes_gather_at_zero and not each.per_channel:
            zero = int(np.median(arrays[at]))
            if abs(zero - each.zero) > _FAR_FROM_ZERO_POINT:
                yield {at: replace(each, zero_point=zero, offset=0)}, penalties.ZERO_POINT_MEASURED
    for heads in roles.values():
        yield from _mistyped(heads, given, [heads[at] for at in heads if at in shared], arrays)


def _exchanged(roles: Mapping[str, Quantizations], given: Quantizations, shared: set[int]) -> Iterator[Correction]:
    """Two tensors may have each other's values, or all the heads of two roles."""
    exchanges = [[pair] for pair in combinations(given if len(given) <= 9 else roles.get("boxes", ()), 2)]
    exchanges += [list(zip(a, b, strict=True)) for a, b in combinations(roles.values(), 2) if len(a) == len(b) > 1]
    for pairs in exchanges:
        partners = {at: other for a, b in pairs if given[a] != given[b] for at, other in ((a, b), (b, a))}
        # A head that has the same values as another of its role has not got them by an exchange.
        if not partners or (len(partners) == 2 and shared & partners.keys()):
            continue
        yield {at: _typed(given[other], given[at]) for at, other in partners.items()}, 0.0
        if not any(partners.keys() <= heads.keys() for heads in roles.values()):
            scales = {at: replace(given[at], scale=given[other].scale) for at, other in partners.items()}
            yield scales, penalties.EXCHANGED_SCALES_ONLY


def _typed(quantization: Quantization, like: Quantization) -> Quantization:
    return quantization if quantization.dtype == like.dtype else replace(quantization, dtype=None)


def _mistyped(
    heads: Quantizations, given: Quantizations, shared: list[Quantization], arrays: Sequence[Array]
) -> Iterator[Correction]:
    """`shared` are the values that several of a role's `heads` have."""
    yield from (({at: each}, 0.0) for at, each in product(heads, dict.fromkeys(shared)))
    together = [at for at in given if at in heads or given[at] in shared]
    for places in [together, *([at] for at in heads if len(heads) > 1)]:
        for options in zip(*(_single_typos(given[at], arrays[at]) for at in places), strict=True):
            changed = {at: each for at, (each, _) in zip(places, options, strict=True) if each}
            if len(changed) == len(places):
                yield changed, options[0][1] + when(len(places) < len(heads), penalties.ONE_HEAD_ONLY)


def _single_typos(given: Quantization, array: Array) -> Iterator[tuple[Quantization | None, float]]:
    """Yield each typo undone, with its penalty; None where the array's type cannot hold the zero point."""
    half = 256**array.itemsize // 2
    yield _with_zero(given, -given.zero, array), penalties.ZERO_POINT_SIGN
    yield _with_zero(given, given.zero + half, array), penalties.ZERO_POINT_OF_OTHER_TYPE
    yield _with_zero(given, given.zero - half, array), penalties.ZERO_POINT_OF_OTHER_TYPE
    for factor, penalty in penalties.SCALE_FACTORS.items():
        scales = tuple(float(f"{scale * factor:.9g}") for scale in given.scales)
        yield replace(given, scale=scales if len(scales) > 1 else scales[0]), penalty


def _with_zero(given: Quantization, zero: int, array: Array) -> Quantization | None:
    if np.iinfo(array.dtype).min <= zero <= np.iinfo(array.dtype).max and len(given.zeros) == 1:
        with suppress(ValueError):  # the config states another type than the array has
            return replace(given, zero_point=zero, offset=0)
    return None


def usual_for_probabilities(config: Config, arrays: Sequence[Array]) -> Iterator[Correction]:
    """Yield the scores counted from the lowest value of their type, and then also with the scale that fills it."""
    moved, rescaled = {}, {}
    for at, ((role, tensor), array) in enumerate(zip(config.tensors.by_role(), arrays, strict=True)):
        if role in ("fused", "scores", "objectness") and tensor.quantization and array.dtype.kind != "f":
            moved[at] = replace(tensor.quantization, zero_point=int(np.iinfo(array.dtype).min), offset=0)
            rescaled[at] = replace(moved[at], scale=1 / 256**array.itemsize)
    yield moved, penalties.PROBABILITIES_ZERO_POINT
    if not config.tensors.fused:
        yield rescaled, penalties.PROBABILITIES_SCALE
