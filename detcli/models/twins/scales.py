"""The scale and zero point that turn a board's integers into the float model's values."""

from typing import Any

import numpy as np

from detcli.config.values import Quantization
from detcli.core.arrays import Array
from detcli.models.twins.storage import Form

_PER_CHANNEL = 0.5  # scales for each channel must leave only this share of the squared error
_NOISY = 0.15  # of the integers' variance, that the real values do not explain
_TOP = 10  # values
_SHARED_ZERO = 1.25  # and then one zero point for all may leave this many times as much


def fit_scale(form: Form, real: Array, stored: Array, is_per_channel: bool = False) -> Quantization | None:
    """Return the best fit for [frames, *shape], with lists if each channel has its own. None if the values are even.

    The noise is in the integers, so those are fitted to the real values, and not the other way round. Where there
    is much of it, that line comes out too flat, and the sorted values give a better one.
    """
    limits = np.iinfo(stored.dtype)
    x, y = (np.moveaxis(form.table(each), 1, 0).astype(np.float64) for each in (real, stored))
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    gains, zeros, error = _lines(x.reshape(1, -1), y.reshape(1, -1), limits)
    if len(x) > 1 and (own := _lines(x, y, limits))[2] < (1 if is_per_channel else _PER_CHANNEL) * error:
        usual = {(limits.min + limits.max + 1) // 2, limits.min, round(float(np.median(own[1])))}
        shared = min((_lines(x, y, limits, zero) for zero in usual), key=lambda lines: lines[2])
        gains, zeros, _ = shared if shared[2] < _SHARED_ZERO * own[2] else own
    elif gains[0] > 0 and error > _NOISY * y.var() * y.size:
        gains, zeros, _ = _lines(np.sort(x.reshape(1, -1)), np.sort(y.reshape(1, -1)), limits)
    if not (gains > 0).any():
        return None
    scales = 1 / np.where(gains > 0, gains, np.median(gains[gains > 0]))
    if x.min() >= 0 and x.max() <= 1 and len(scales) == 1:  # probabilities err least at the top, and end at 1
        top_x, top_y = np.sort(x, None)[-_TOP:], np.maximum(np.sort(y, None)[-_TOP:] - zeros, 1)
        scales = np.minimum(scales, min(top_x.sum() / top_y.sum(), 1 / top_y[-1]))
    scale, zero = [float(f"{each:.4g}") for each in scales], [int(each) for each in zeros]
    dtype: Any = stored.dtype.name
    return Quantization(
        dtype=dtype,
        scale=tuple(scale) if len(scale) > 1 else scale[0],
        zero_point=tuple(zero) if len(set(zero)) > 1 else zero[0],
    )


def _lines(x: Array, y: Array, limits: "np.iinfo[Any]", zero: int | None = None) -> tuple[Array, Array, float]:
    """Return each row's `y = gain * x + zero`, with a whole zero, and the squared error. The type's ends clip y."""
    inside = (y > limits.min) & (y < limits.max)
    for _ in range(3):
        a, b, count = x * inside, y * inside, inside.sum(axis=1) + 1e-30
        sum_a, sum_b, aa, ab = a.sum(axis=1), b.sum(axis=1), np.einsum("cn,cn->c", a, a), np.einsum("cn,cn->c", a, b)
        gains = (ab - sum_a * sum_b / count) / (aa - sum_a**2 / count + 1e-30)
        zeros = np.rint((sum_b - gains * sum_a) / count) if zero is None else np.full(len(x), zero)
        zeros = zeros.clip(limits.min, limits.max)
        gains = (ab - zeros * sum_a) / (aa + 1e-30)
        expected = gains[:, None] * x + zeros[:, None]
        inside = (expected >= limits.min) & (expected <= limits.max)
    return gains, zeros, float(np.square(expected.clip(limits.min, limits.max) - y).sum())
