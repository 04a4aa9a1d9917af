"""Array types, and the float32 functions that both engines must round alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.errors import DetcliError

Array = NDArray[Any]
Floats = NDArray[np.float32]
Indices = NDArray[np.int64]


def exp(values: Array) -> Floats:
    """Return exp, rounded once: NumPy's own float32 exp misses the C library's last bit on 39% of inputs."""
    with np.errstate(over="ignore"):
        result: Floats = np.exp(values.astype(np.float64)).astype(np.float32)
    return result


def log(values: Array) -> Floats:
    return np.asarray(np.log(values, dtype=np.float64), np.float32)


def sin(angles: Array) -> Floats:
    return np.asarray(np.sin(angles, dtype=np.float64), np.float32)


def cos(angles: Array) -> Floats:
    return np.asarray(np.cos(angles, dtype=np.float64), np.float32)


def tanh(values: Array) -> Floats:
    return np.asarray(np.tanh(values, dtype=np.float64), np.float32)


def power(values: Array, exponent: float) -> Floats:
    """A negative value counts as 0."""
    return np.asarray(np.power(np.maximum(values, 0), np.float32(exponent), dtype=np.float64), np.float32)


def sigmoid(values: Array) -> Floats:
    with np.errstate(over="ignore"):
        result: Floats = (1 / (1 + np.exp(-values.astype(np.float64)))).astype(np.float32)
    return result


def softmax(values: Array) -> NDArray[np.float64]:
    """Return the softmax over the last axis, not yet rounded."""
    wide = values.astype(np.float64)
    powers = np.exp(wide - wide.max(axis=-1, keepdims=True))
    result: NDArray[np.float64] = powers / powers.sum(axis=-1, keepdims=True)
    return result


def dequantize(stored: Array, scale: float | Floats, zero: int | Floats) -> Floats:
    return (stored.astype(np.float32) - np.asarray(zero, np.float32)) * np.asarray(scale, np.float32)


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """Return `range(start, start + length)` for each start and length, one after another."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def squeezed_shape(shape: Sequence[int], axes: Sequence[int] | None = None, lenient: bool = False) -> tuple[int, ...]:
    rank = len(shape)
    for axis in axes or ():
        if not -rank <= axis < rank:
            hint = f"axes run from {-rank} to {rank - 1}." if rank else None
            raise DetcliError(f"axis {axis} is out of range for the shape {list(shape)}.", hint)
        if shape[axis] != 1 and not lenient:
            raise DetcliError(
                f"axis {axis} of the shape {list(shape)} has size {shape[axis]}, not 1.",
                "name another axis, or leave it in place with --lenient.",
            )
    named = {axis % rank for axis in axes} if axes else range(rank)
    return tuple(size for axis, size in enumerate(shape) if size != 1 or axis not in named)
