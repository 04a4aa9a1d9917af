"""A gallery's page and data, written a frame at a time.

A page that is opened from disk may not read files, but it may load scripts. So the data is in scripts, in pieces:
`index-N.js` has just enough of each frame to filter by, and `frames-N.js` has the shapes, for the frames in view.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from importlib.resources import files
from urllib.parse import quote

import msgspec
import numpy as np
from msgspec import Raw

from detcli.drawing.colours import class_colour, ink_on
from detcli.drawing.gallery import DATA, PAGE
from detcli.drawing.gallery.contents import NEVER, Contents, Kind, Span, levels, shapes
from detcli.drawing.pictures import SKELETONS
from detcli.files.writing import replacing
from detcli.writers.jsonl import string

_INDEX_BYTES, _FRAMES_BYTES = 1 << 20, 1 << 17  # at which a piece ends
# A gallery is sent on, so a message keeps only the last part of an absolute path. Folders' names may hold spaces.
_ABSOLUTE_FOLDER = re.compile(r"""(?<![^\s"'(])(?:[A-Za-z]:)?[/\\]+[^\s/\\](?:(?!: )[^"\n])*[/\\]""")
_DIFFERENCES = ("lost", "new", "changed")


def write_gallery(folder: str, contents: Contents) -> None:
    """Write all of a gallery but its photos."""
    index, details = _Pieces(folder, "index", _INDEX_BYTES), _Pieces(folder, "frames", _FRAMES_BYTES)
    start, counts, has_masks, lone = contents.threshold, _Totals(), False, 0
    for frame in contents.frames:
        entry = Raw(string(frame.id)), counts.add(frame.spans(start))
        index.add((*entry, {"onlyIn": frame.only_in}) if frame.only_in else entry)
        lone += frame.only_in is not None
        sets, photo = [shapes(found, start) for found in frame.sets], frame.photo and quote(os.fsencode(frame.photo))
        details.add((frame.size.width, frame.size.height, photo, sets, frame.pairs, frame.changed, frame.excused))
        has_masks |= any(found.masks is not None for found in frame.sets)
    for failure in contents.failed:
        error, hint = (text and _ABSOLUTE_FOLDER.sub("", text) for text in (failure.error, failure.hint))
        index.add((Raw(string(failure.id)), (), {"error": error, "hint": hint}))
    summary = {
        "subject": contents.subject,
        "sources": [Raw(string(path)) for path in contents.sources],
        "threshold": None if start is None else levels(np.array([start]), start)[0],
        "frames": details.count,
        "failed": index.count - details.count,
        "lone": lone,
        "indexStarts": index.close(),
        "frameStarts": details.close(),
        "classes": [_class(each, contents.names.get(each)) for each in sorted({key[0] for key in counts.groups})],
        "groups": [(*key, list(counts.steps[group].items())) for key, group in counts.groups.items()],
        "skeletons": SKELETONS,
        "hasMasks": has_masks,
    }
    with replacing(os.path.join(folder, PAGE)) as page:
        # Without "<", no text of the user's can end the script element that holds it.
        page.write(_template().replace(b"{{run}}", msgspec.json.encode(summary).replace(b"<", b"\\u003c")))


class _Totals:
    """Exact counts at every threshold, for each group: one kind of one class."""

    def __init__(self) -> None:
        self.groups: dict[tuple[int, Kind], int] = {}
        self.steps: dict[int, Counter[float]] = defaultdict(Counter)  # how a count changes as the threshold falls

    def add(self, spans: Iterable[Span]) -> list[float]:
        """Count a frame, and return what the page filters and ranks it by: each difference, or in a run each class.
        Each is three numbers: a group, its highest threshold, and how far down from there it holds (0 for all)."""
        best: dict[int, float] = {}
        listed: list[float] = []
        for class_id, kind, low, high in spans:
            group = self.groups.setdefault((class_id, kind), len(self.groups))
            self.steps[group][high] += 1
            if low != NEVER:
                self.steps[group][low] -= 1
            if kind in _DIFFERENCES:
                listed += group, high, 0 if low == NEVER else high - low
            elif kind == "found" and high > best.get(group, NEVER):
                best[group] = high
        return listed + [number for group, high in best.items() for number in (group, high, 0)]


class _Pieces:
    """A long list, as numbered scripts that each pass a part of it to the page's `receive`."""

    def __init__(self, folder: str, name: str, most_bytes: int) -> None:
        self.count = 0
        self._folder, self._name, self._most_bytes = os.path.join(folder, DATA), name, most_bytes
        self._starts: list[int] = []
        self._waiting = bytearray()

    def add(self, item: object) -> None:
        if not self._waiting:
            self._starts.append(self.count)
        self._waiting += b"," + msgspec.json.encode(item)
        self.count += 1
        if len(self._waiting) >= self._most_bytes:
            self.close()

    def close(self) -> list[int]:
        """Write what is waiting, and return the position in the list at which each piece starts."""
        if self._waiting:
            name = f"{self._name}-{len(self._starts) - 1}"
            text = f"[{self._waiting[1:].decode()}]"  # browsers parse JSON in a string faster than the same as code
            with replacing(os.path.join(self._folder, f"{name}.js")) as file:
                file.write(b'receive("%b",%b);\n' % (name.encode(), msgspec.json.encode(text)))
            self._waiting.clear()
        return self._starts


def _class(class_id: int, name: str | None) -> tuple[int, str, str, str]:
    colour = class_colour(class_id)
    return class_id, name or f"class {class_id}", f"#{bytes(colour).hex()}", f"#{bytes(ink_on(colour)).hex()}"


def _template() -> bytes:
    """Return page.html with each style sheet and script that it names in its place."""
    parts = files("detcli.drawing.gallery") / "page"
    page = (parts / "page.html").read_bytes()
    return re.sub(rb"\{\{(\w+\.\w+)\}\}", lambda name: (parts / name[1].decode()).read_bytes(), page)
