"""Why a tensor of B is at fault, in a sentence that says what to do."""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from detcli.analysis.quantization.effects import Change
from detcli.analysis.quantization.values import Field, Line, Sums
from detcli.config.tensors import Tensor
from detcli.errors import plural
from detcli.models.twins.feeding import Part

Cause = Literal["layout", "swapped", "scale", "clipped", "shared_scale", "coarse", "unrelated", "noise", "config", Part]

# These were set on the first group of models in benchmarks/quantization_study.py.
_FEW_LEVELS = 48  # values that span fewer levels than this waste more than two of 8 bits
# The share of the detections that must change for each cause to be a fault. A cheaper remedy needs less.
_SLIGHT_SHARE = 0.01  # a wasted range; these detections need change only slightly
_RANGE_SHARE = 0.03  # a clipped or a wasted range
_SHARED_SHARE = 0.1  # a shared scale, which takes a change to the model
_HEAVY_SHARE = 0.35  # a sound range
_LEAST_CHANGED = 2
_EARLIER = (
    "so the error arises earlier. Check that both models got the same input (the order of the channels, the resize "
    "and the scaling); then calibrate again, or give the earlier layers more bits."
)


class Finding(msgspec.Struct, frozen=True):
    tensor: str
    cause: Cause
    message: str


class Evidence(msgspec.Struct, frozen=True, kw_only=True):
    tensor: Tensor  # with B's scale
    name: str  # in B
    is_integer: bool
    same_scale: str | None  # another tensor with this one's scale
    fields: Mapping[str, Field]
    change: Change  # when the tensor is taken from B
    by_clipping: Change  # when A's tensor is only clipped to B's range
    slightly_altered: int  # matched detections that are off by a part of what counts as a change
    detections: int

    @property
    def has_rounded_field(self) -> bool:
        return any(field.is_rounded for field in self.fields.values())

    def matters(self, count: int, share: float = _RANGE_SHARE) -> bool:
        return count >= max(_LEAST_CHANGED, share * self.detections)


def diagnose(tensors: Sequence[Evidence], is_harmed: bool) -> list[Finding]:
    """Return each tensor's first cause that holds, for the one that changes most first.

    A wrong scale or range is a fault by itself. A plain error is looked at only if the whole `is_harmed`.
    """
    tensors = sorted(tensors, key=lambda each: -each.change.changed)
    faults = [_wrong_scale(each) or _clipped(each) or _few_levels(each) for each in tensors]
    findings = [Finding(each.name, *fault) for each, fault in zip(tensors, faults, strict=True) if fault]
    others = [each for each, fault in zip(tensors, faults, strict=True) if not fault and each.change.changed]
    if not is_harmed or not others:
        return findings
    if not findings and len(tensors) > 1 and not any(each.has_rounded_field for each in tensors):
        return [Finding(others[0].name, "noise", f"Every tensor differs by more than its own rounding, {_EARLIER}")]
    heavy = [each for each in others if each.matters(each.change.changed, _HEAVY_SHARE)]
    blamed = heavy if heavy or findings else others[:1]
    return findings + [Finding(each.name, *_plain_error(each)) for each in blamed]


def _straightened(sums: Sums, step: float) -> Line | None:
    """Return the line from B's values to A's, if it removes most of an error that rounding cannot explain."""
    line = sums.line()
    if line and line.correlation > 0.9 and sums.error > max(2 * line.residual, 0.6 * step, 0.01 * sums.spread):
        return line
    return None


def _wrong_scale(evidence: Evidence) -> tuple[Cause, str] | None:
    fields, given = evidence.fields, evidence.tensor.quantization
    lines = {role: line for role, field in fields.items() if (line := _straightened(field.inside, field.step))}
    if not lines:
        return None
    role, line = next(iter(lines.items()))
    # In a fused tensor, one role may be in other units, such as boxes in pixels, while the scale is right.
    partly = any(
        other not in lines and field.inside.error * 10 < abs(line.slope - 1) * field.inside.spread
        for other, field in fields.items()
    )
    if not partly:
        line = sum((field.inside for field in fields.values()), Sums()).line() or line
    shift = -line.intercept / line.slope
    relation = f"{1 / line.slope:.4g} times A's"
    if abs(shift) > line.residual / line.slope:
        relation += f", plus {shift:.3g}"
    message = f'"{evidence.name}" is wrongly scaled: B\'s {role if partly else "values"} are {relation}.'
    if evidence.is_integer and given and not given.per_channel and not partly:
        scale = given.scales[0] * line.slope
        return "scale", f"{message} Use scale {scale:.4g} and zero_point {round(given.zero - line.intercept / scale)}."
    return "scale", f"{message} Check the units of both exports, and how B was dequantised."


def _clipped(evidence: Evidence) -> tuple[Cause, str] | None:
    if not evidence.matters(min(evidence.by_clipping.changed, evidence.change.changed)):
        return None
    role, field = max(evidence.fields.items(), key=lambda item: item[1].clipped / max(item[1].all.count, 1))
    return "clipped", (
        f'Requantise "{evidence.name}" with a wider range: it is clipped. B holds {field.low:.3g} to {field.high:.3g}, '
        f"but A's {role} reach from {field.least:.3g} to {field.most:.3g}."
    )


def _few_levels(evidence: Evidence) -> tuple[Cause, str] | None:
    by_use = sorted(evidence.fields.items(), key=lambda item: item[1].levels_used)
    (role, field), (widest, wide) = by_use[0], by_use[-1]
    if field.levels_used >= _FEW_LEVELS or not field.is_rounded:
        return None
    levels, changed = round(max(field.levels_used, 1)), evidence.change.changed
    used = f"only {plural(levels, 'level')}, with a step of {field.step:.3g}"
    if wide.levels_used >= _FEW_LEVELS:
        narrow = " and ".join(name for name, each in by_use[:-1] if each.levels_used < 2 * _FEW_LEVELS)
        message = (
            f'Cut the model with `detcli cut`, or requantise "{evidence.name}" with 16 bits: its {narrow} share one '
            f"scale with its {widest}, which reach from {wide.least:.3g} to {wide.most:.3g}. That leaves the {role} "
            f"{used}."
        )
        return ("shared_scale", message) if evidence.matters(changed, _SHARED_SHARE) else None
    if not (evidence.matters(changed) or evidence.slightly_altered > _SLIGHT_SHARE * evidence.detections):
        return None
    reason = f"A's {role} reach from {field.least:.3g} to {field.most:.3g}, and use {used}."
    if other := evidence.same_scale:
        return "shared_scale", f'Requantise "{evidence.name}" by itself: it shares one scale with "{other}". {reason}'
    return "coarse", f'Requantise "{evidence.name}" with a finer scale: it is too coarse. {reason}'


def _plain_error(evidence: Evidence) -> tuple[Cause, str]:
    name, fields = evidence.name, evidence.fields.values()
    if all(field.is_rounded for field in fields):
        step = max(field.step for field in fields)
        return (
            "coarse",
            f'Requantise "{name}" with more bits or a narrower range: a step of {step:.3g} is too coarse.',
        )
    if any((line := field.all.line()) is None or line.correlation < 0.5 for field in fields):
        return (
            "unrelated",
            f'"{name}" does not resemble A\'s tensor. Are both from one model and one photo?',
        )
    return "noise", f'"{name}" differs by more than its own rounding, {_EARLIER}'
