"""An array that lies in a file, and is read only when it is needed: whole, mapped, or a few frames at a time."""

import errno
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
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


class Packed(msgspec.Struct, frozen=True):
    """An archive's member that cannot be mapped. `whole` unpacks it."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    whole: Callable[[], Array]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


Opened = Array | Stored | Packed


def in_memory(array: Opened) -> Array:
    return array if isinstance(array, np.ndarray) else array.whole()


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Turn whatever goes wrong in reading a file into a DetcliError that names it."""
    try:
        yield
    except DetcliError as error:
        raise error.within(path) from None
    except OSError as error:
        raise DetcliError(f"{path}: {error.strerror or error}.") from None


def check_total(arrays: Iterable[Opened]) -> None:
    """Refuse arrays that are together past the limit for one frame."""
    if (total := sum(array.nbytes for array in arrays)) > limits.FRAME_BYTES:
        raise DetcliError(
            f"the arrays take {total:,} bytes together, but the limit for a frame is {limits.FRAME_BYTES:,}.",
            "dump only the detector's outputs, or name them in a config. Save a large stack uncompressed.",
        )


def check_size(shape: tuple[int, ...], dtype: np.dtype[Any], *, may_be_stacked: bool = False) -> None:
    """Refuse a tensor past the limit, before any room is made for it."""
    if 0 in shape and math.prod(filter(None, shape)) > limits.EMPTY_TENSOR:
        raise DetcliError(
            f"the shape {list(shape)} holds no values, and its other sides multiply to more than the limit of "
            f"{limits.EMPTY_TENSOR:,}.",
            "the file may be damaged; dump it again.",
        )
    size = math.prod(shape[1:] if may_be_stacked and len(shape) > 1 else shape) * dtype.itemsize
    if size > limits.TENSOR_BYTES:
        raise DetcliError(
            f"{dtype.name} {list(shape)} takes {math.prod(shape) * dtype.itemsize:,} bytes, but the limit for a tensor "
            f"is {limits.TENSOR_BYTES:,}.",
            "if these are many frames, stack them along the first axis of an uncompressed file.",
        )
