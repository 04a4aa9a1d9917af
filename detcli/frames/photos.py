"""A folder of photos, in which each frame finds its own."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from detcli import inputs
from detcli.errors import DetcliError
from detcli.readers.names import Spellings, frame_id_of
from detcli.readers.photos import has_photo_extension, is_photo, photo_stem


class Photos:
    """The photos in a folder, by stem. The frame `a/1` has the photo `1` in the subfolder `a`.

    Each folder is listed once. macOS's `._` twins are passed over.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = os.fspath(folder)
        self._extensions: dict[str, str] = {}
        self._rivals: dict[str, list[str]] = {}
        self._subfolders: dict[str, Photos | None] = {}
        spellings: dict[str, str] = {}  # so that 100,000 photos share one "jpg"
        try:
            entries = os.scandir(self.folder)
        except OSError as error:
            raise DetcliError(
                f"{self.folder}: expected a folder of photos ({error.strerror}).", "check --images or input.images."
            ) from None
        with entries:
            for entry in entries:
                stem, _, extension = entry.name.rpartition(".")
                if entry.is_dir():
                    self._subfolders[entry.name] = None
                elif has_photo_extension(entry.name) and not stem.startswith("._"):
                    first = self._extensions.setdefault(stem, spellings.setdefault(extension, extension))
                    if first != extension:
                        self._rivals.setdefault(stem, [f"{stem}.{first}"]).append(entry.name)
        self._spelling, self._folder_spelling = Spellings(self._extensions), Spellings(self._subfolders)
        inputs.note_listing(f"photos in {self.folder}", self._paths)

    def _paths(self) -> Iterator[str]:
        for stem, extension in self._extensions.items():
            yield from (os.path.join(self.folder, name) for name in self._rivals.get(stem, [f"{stem}.{extension}"]))

    def __len__(self) -> int:
        return len(self._extensions)

    def __iter__(self) -> Iterator[str]:
        """Yield the stems, in no particular order."""
        return iter(self._extensions)

    def find(self, frame_id: str) -> str | None:
        """Return the path of the frame's photo, or None if there is none."""
        stem = self._spelling(frame_id)
        if stem in self._extensions:
            names = self._rivals.get(stem) or [f"{stem}.{self._extensions[stem]}"]
        elif "/" in (path := frame_id_of(frame_id)):
            return self._find_below(*path.split("/", 1))
        else:
            names = [name for name in self._others.get(stem, ()) if is_photo(os.path.join(self.folder, name))]
            inputs.note(*(os.path.join(self.folder, name) for name in names))
        if len(names) > 1:
            raise DetcliError(
                f'{self.folder}: expected one photo for the frame "{stem}", but found {" and ".join(sorted(names))}.',
                "keep the one that the detector saw, and move the rest away.",
            )
        return os.path.join(self.folder, names[0]) if names else None

    def _find_below(self, folder: str, rest: str) -> str | None:
        if (folder := self._folder_spelling(folder)) not in self._subfolders:
            return None
        photos = self._subfolders[folder]
        if photos is None:
            photos = self._subfolders[folder] = Photos(os.path.join(self.folder, folder))
        return photos.find(rest)

    @cached_property
    def _others(self) -> dict[str, list[str]]:
        """The names that have another extension or none, by stem. Only their contents show whether they are photos."""
        others = defaultdict(list)
        for name in os.listdir(self.folder):
            if not has_photo_extension(name):
                others[photo_stem(name)].append(name)
        return others
