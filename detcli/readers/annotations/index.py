"""Finds the image that a frame's id names. Both are paths without an extension, but may start in different folders."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from unicodedata import normalize

from detcli.errors import DetcliError


class ImageIndex:
    """The frame `a/1` finds the image `a/1` or else `photos/a/1`, or else `1`; it never finds `b/1`."""

    def __init__(self, names: Sequence[str], source: str) -> None:
        self._source, self._claims = source, dict[int, str]()
        names = [name.removeprefix("./") for name in names]
        levels = zip(*{tuple(name.split("/")[:-1]) for name in names}, strict=False)
        self._folder = "/".join(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))  # shared
        self._names = [name.removeprefix(f"{self._folder}/") for name in names]
        self._whole: dict[str, list[int]] = defaultdict(list)
        self._ends: dict[str, list[int]] = defaultdict(list)
        for at, name in enumerate(map(_composed, self._names)):
            self._whole[name].append(at)
            while name := name.partition("/")[2]:
                self._ends[name].append(at)

    @cached_property
    def short_names(self) -> list[str]:
        """The id that each image's frame is likely to have: with folders only if the file names do not all differ."""
        stems = [name.rpartition("/")[2] for name in self._names]
        return stems if max(Counter(stems).values(), default=1) == 1 else self._names

    def find(self, frame_id: str) -> int | None:
        """Return the position of the frame's image."""
        name, folder = _composed(frame_id), _composed(self._folder)
        found = self._whole.get(name.removeprefix(f"{folder}/")) or self._whole.get(name) or self._ends.get(name)
        lead = ""
        while not found and "/" in name:
            first, _, name = name.partition("/")
            lead += f"/{first}"
            if not folder or f"/{folder}".endswith(lead) or lead.endswith(f"/{folder}"):
                found = self._whole.get(name)
        if found and found[1:]:
            first, second = (self._names[at] for at in found[:2])
            raise DetcliError(
                f'{self._source} lists several images named "{frame_id}": "{first}" and "{second}".',
                "a frame is found by its photo's path without the extension, so those must differ.",
            )
        return found[0] if found else None

    def claim(self, frame_id: str) -> int | None:
        """As `find`, but refuse a second frame in another folder for one image."""
        at = self.find(frame_id)
        if at is not None and "/" in frame_id and self._claims.setdefault(at, frame_id) != frame_id:
            raise same_image(self._claims[at], frame_id, self._source)
        return at


def same_image(first: str, second: str, source: str) -> DetcliError:
    return DetcliError(
        f'the frames "{first}" and "{second}" are the same image of {source}.', "give each image's frame only once."
    )


def _composed(name: str) -> str:
    """macOS may store "é" as two characters, where others store one."""
    return normalize("NFC", name)
