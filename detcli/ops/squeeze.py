"""Dropping axes of size 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from detcli.errors import DetcliError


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


def squeeze(data: ArrayLike, axes: Sequence[int] | None = None, *, lenient: bool = False) -> NDArray[Any]:
    """Return `data` without the named axes of size 1; with none named, without all of them.

    A negative axis counts from the end. A named axis of another size is an error, or stays if `lenient`.
    """
    array = np.asarray(data)
    return array.reshape(squeezed_shape(array.shape, None if axes is None else list(axes), lenient))
