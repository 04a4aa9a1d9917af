"""A list that moves to a temporary file as it grows, so that memory holds only a number for each item."""

import pickle
import weakref
from array import array
from collections.abc import Iterable, Sequence
from tempfile import SpooledTemporaryFile
from typing import TypeVar

T = TypeVar("T")
_IN_MEMORY = 1 << 20  # bytes


class Spool(Sequence[T]):
    """The file has no name and is never seen by another program, so unpickling it is safe."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 (it is closed with the spool)
        weakref.finalize(self, self._file.close)
        self._starts, self._is_at_end = array("q", [0]), True
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        if not self._is_at_end:
            self._file.seek(self._starts[-1])
            self._is_at_end = True
        self._starts.append(self._starts[-1] + self._file.write(pickle.dumps(item, pickle.HIGHEST_PROTOCOL)))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, at: int) -> T:  # type: ignore[override]
        at, self._is_at_end = range(len(self))[at], False
        self._file.seek(self._starts[at])
        item: T = pickle.loads(self._file.read(self._starts[at + 1] - self._starts[at]))
        return item
