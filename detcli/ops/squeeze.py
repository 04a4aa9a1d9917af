"""Dropping axes of size 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from detcli.core.arrays import squeezed_shape


def squeeze(data: ArrayLike, axes: Sequence[int] | None = None, *, lenient: bool = False) -> NDArray[Any]:
    """Return `data` without the named axes of size 1; with none named, without all of them.

    A negative axis counts from the end. A named axis of another size is an error, or stays if `lenient`.
    """
    array = np.asarray(data)
    return array.reshape(squeezed_shape(array.shape, None if axes is None else list(axes), lenient))
