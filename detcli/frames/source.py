"""The files of one frame, or of one stack of frames."""

import os
from collections.abc import Iterable, Mapping
from typing import ClassVar, TypeVar

import msgspec
import numpy as np

from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.frames.grouping import FramePart
from detcli.readers.names import match_names
from detcli.readers.tensors.formats import extension, read_file
from detcli.readers.tensors.stored import Opened, Stored, check_total, in_memory
from detcli.readers.tensors.wanted import UNREAD, TensorFile, Wanted

T = TypeVar("T")


class Source(msgspec.Struct, frozen=True, gc=False):
    """`key` is what the files' paths call the frame; it is the id, unless an input list gives another."""

    id: str
    key: str
    parts: tuple[FramePart, ...]
    wanted: Wanted

    saves: ClassVar = False  # whether it computes its tensors, and writes them to files

    @property
    def paths(self) -> list[str]:
        return [part.path(self.key) for part in self.parts]

    @property
    def place(self) -> str:
        """How a message refers to these files."""
        paths = self.paths
        return paths[0] if len(paths) == 1 else os.path.commonprefix(paths) + "*"  # noqa: RUF071

    def rooted(self, root: str) -> "Source":
        """Return the source with paths that hold in any working folder."""
        parts = (FramePart(part.name, os.path.join(root, part.before), part.after) for part in self.parts)
        return msgspec.structs.replace(self, parts=tuple(parts))

    def saved(self) -> "Source":
        """Return the source with its files written. Only one that computes its tensors has any to write."""
        return self

    def saved_files(self) -> list[str]:
        return []

    def load(self) -> Mapping[str, Array]:
        """Return the arrays as stored, perhaps with a batch axis. They are read-only; large ones are mapped."""
        arrays = self.open()
        self._check_total(array for array in arrays.values() if not isinstance(array, Stored))
        return {name: in_memory(array) for name, array in arrays.items()}

    def open(self) -> dict[str, Opened]:
        """Return the arrays under the config's spelling of their names, with the large ones still in their files."""
        if not self.parts:
            raise DetcliError(f"{self.key} is in the input list, but its folder holds none of the tensors.")
        arrays: dict[str, Opened] = {}
        needless = self.wanted.needless([part.name or "" for part in self.parts])
        for position, part in enumerate(self.parts):
            name, path = part.name or "", part.path(self.key)
            unread = name and name in needless and extension(path) != ".pb"  # a .pb file holds a second name
            found = {name: UNREAD} if unread else read_file(TensorFile(path, name, position, self.wanted))
            if twice := arrays.keys() & found.keys():
                raise DetcliError(f'{path}: the frame already has a tensor "{min(twice)}".')
            arrays |= found
            if position:  # one file has a limit of its own
                self._check_total(array for array in arrays.values() if isinstance(array, np.ndarray))
        renamed = match_names(arrays, [*self.wanted.names, *self.wanted.ignore])
        return {renamed.get(name, name): array for name, array in arrays.items()}

    def _check_total(self, arrays: Iterable[Opened]) -> None:
        try:
            check_total(arrays)
        except DetcliError as error:
            raise error.within(self.place) from None
