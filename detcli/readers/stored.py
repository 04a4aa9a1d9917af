"""An array that lies in a file, and is read whole, mapped, or read a few frames at a time."""

import errno
import math
from typing import Any

import msgspec
import numpy as np

from detcli import limits
from detcli.core.arrays import Array
from detcli.errors import DetcliError

MAP_BYTES = 8 << 20  # a larger array is left in its file until its frames are wanted


class Stored(msgspec.Struct, frozen=True):
    path: str
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def whole(self) -> Array:
        """Return the array, read-only and mapped."""
        return self._map(0, self.shape, self.fortran)

    def frames(self, start: int, stop: int) -> Array:
        """Return `array[start:stop]`. Only that much is mapped, so the file may exceed the address space."""
        count, frame = self.shape[0], self.shape[1:]
        values = math.prod(frame)
        if not self.fortran:
            return self._map(start * values, (stop - start, *frame))
        # In Fortran order each frame is spread over the whole file, which is a table of [values, frames].
        table = np.empty((values, stop - start), self.dtype)
        step = max(MAP_BYTES // (count * self.dtype.itemsize), 1)
        for first in range(0, values, step):
            table[first : first + step] = self._map(first * count, (min(step, values - first), count))[:, start:stop]
        return table.reshape(*frame[::-1], stop - start).T

    def _map(self, first: int, shape: tuple[int, ...], fortran: bool = False) -> Array:
        offset = self.offset + first * self.dtype.itemsize
        try:
            return np.asarray(np.memmap(self.path, self.dtype, "r", offset, shape, "F" if fortran else "C"))
        except OSError as error:
            hint = "raise `ulimit -v`, or split the file." if error.errno == errno.ENOMEM else None
            raise DetcliError(f"{self.path}: {error.strerror}.", hint) from None


def in_memory(array: Array | Stored) -> Array:
    return array.whole() if isinstance(array, Stored) else array


def check_size(shape: tuple[int, ...], dtype: np.dtype[Any], *, may_be_stacked: bool = False) -> None:
    """Refuse a tensor past the limit, before any room is made for it."""
    size = math.prod(shape[1:] if may_be_stacked and len(shape) > 1 else shape) * dtype.itemsize
    if size > limits.TENSOR_BYTES:
        raise DetcliError(
            f"{dtype.name} {list(shape)} takes {math.prod(shape) * dtype.itemsize:,} bytes, but the limit for a tensor "
            f"is {limits.TENSOR_BYTES:,}.",
            "if these are many frames, stack them along the first axis of an uncompressed file.",
        )
