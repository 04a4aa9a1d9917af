"""Which frame, and which of its tensors, each file is."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from heapq import nsmallest

import msgspec

from detcli.errors import DetcliError
from detcli.frames.listing import File, slashed
from detcli.frames.rows import are_frames_of_rows
from detcli.readers.names import name_pattern, spells
from detcli.readers.tensors.formats import BUNDLE, extension, read_array
from detcli.readers.tensors.trtexec_raw import parse_binding

LONE_NAME = "output"  # of a frame's only tensor, where nothing names it
_VENDOR_FOLDER = re.compile(r"(?:.*/)?(Result_\d+|test_data_set_\d+)/")
_FEW = 32  # more files than this are not the tensors of one frame
_ROWS_BYTES = 500_000  # a larger file is not read to see whether it holds finished detections
_SAMPLE = 2000  # files, from whose names the naming of all is learnt


class FramePart(msgspec.Struct, frozen=True, gc=False):
    """One file of a frame, whose path is `before + key + after`. Frames share their parts, which keeps them small.

    `after` is None where the path does not hold the key, and is just `before`. A bundle has no `name`.
    """

    name: str | None
    before: str
    after: str | None

    def path(self, key: str) -> str:
        return self.before if self.after is None else self.before + key + self.after


Placed = tuple[str, str | None, str, str | None]  # a frame's key, and the fields of a FramePart


def by_pattern(files: Iterable[File], pattern: str, names: Sequence[str], strays: list[str]) -> Iterator[Placed]:
    """Place files by a pattern, which is matched against the end of each path. `*` stands for any text."""
    fields = re.findall(r"\{.*?\}", pattern)
    if fields.count("{id}") != 1 or set(fields) - {"{id}", "{name}"} or len(fields) > 2:
        raise DetcliError(
            f'the pattern "{pattern}" must hold {{id}} once, {{name}} at most once, and no other field.',
            'for example: --pattern "{name}-{id}.npy"',
        )
    if "{name}" not in fields and len(names) > 1 and extension(pattern) not in BUNDLE:
        raise DetcliError(f'the pattern "{pattern}" needs {{name}}, as the config has {len(names)} tensors.')
    meanings = {"{id}": "(?P<id>[^/]+?)", "{name}": f"(?P<name>{_any_of(names) or '[^/]+?'})", "*": "[^/]*?"}
    pieces = re.split(r"(\{id\}|\{name\}|\*)", slashed(pattern))
    expression = re.compile("(?:.*/)?" + "".join(meanings.get(piece) or re.escape(piece) for piece in pieces), re.I)
    resolve = _resolver(names)
    for folder, file in files:
        path = folder + file
        if found := expression.fullmatch(path) or expression.fullmatch(path := slashed(os.path.abspath(path))):
            name = resolve(found["name"]) if "{name}" in fields else names[0] if names else LONE_NAME
            start, end = found.span("id")
            yield found["id"], None if extension(file) in BUNDLE else name, path[:start], path[end:]
        else:
            strays.append(folder + file)


def by_names(files: Iterable[File], names: Sequence[str], strays: list[str]) -> Iterator[Placed]:
    """Place `<id>.<name>.npy`, `<id>_<name>.npy` and `<id>/<name>.npy`; the longest name wins."""
    ending = re.compile(rf"[._/]((?i:{_any_of(names)}))\.[^./]+\Z").search
    nested = any("/" in name for name in names)  # then the name may have become folders
    resolve = _resolver(names)
    for folder, file in files:
        usual = file.endswith(".npy")
        if not usual and (placed := _by_format(folder, file)):
            yield placed
        elif not (found := ending(f"/{folder}{file if usual else _plain(file)}", 0 if nested else len(folder))):
            strays.append(folder + file)
        elif (cut := found.start() - 1 - len(folder)) > 0:
            yield file[:cut], resolve(found[1]), folder, file[cut:]
        else:
            yield _in_folder(folder[: found.start()], folder + file, resolve(found[1]))


def by_guess(files: Iterable[File], count: int | None, strays: list[str]) -> Iterator[Placed]:
    """Place files whose tensors' names are not known, by what the files' names share. A frame has `count` tensors."""
    found: dict[File, None] = {}
    for folder, file in files:
        if placed := _by_format(folder, file):
            yield placed
        elif binding := parse_binding(file):
            yield _in_folder(folder, folder + file, binding.name)
        elif vendor := _VENDOR_FOLDER.match(folder):
            yield _in_folder(vendor[0], folder + file, _stem(folder[vendor.end() :] + file))
        else:
            found[folder, file] = None
    loose = list(found)
    del found
    stems = [_stem(file) for _, file in loose]
    distinct = len(set(stems))
    if distinct * 2 <= len(stems) and distinct <= _FEW:  # each folder has the same few names
        yield from (_in_folder(folder, folder + file, _stem(file)) for folder, file in loose)
    elif (cuts := _cuts(stems, ".") or _cuts(stems, "_")) and _ends_are_names(loose, stems, cuts):
        for (folder, file), stem, cut in zip(loose, stems, cuts, strict=True):
            if cut:
                yield stem[:cut], stem[cut + 1 :], folder, file[cut:]
            else:
                strays.append(folder + file)
    elif count != 1 and len(loose) <= _FEW and (_unlike(loose) or len(loose) == count):
        yield from (_in_folder(folder, folder + file, _stem(file)) for folder, file in loose)
    elif count in (None, 1):
        yield from (lone(folder + file, LONE_NAME) for folder, file in loose)
    else:
        strays.extend(folder + file for folder, file in loose)


def lone(path: str, name: str) -> Placed:
    """Place a file that is its frame's only tensor."""
    if vendor := _VENDOR_FOLDER.match(path):
        return _in_folder(vendor[0], path, name)
    start, end = path.rfind("/") + 1, path.rfind(".")
    if parse_binding(path):
        return _in_folder(path[:start], path, name)
    return path[start:end], name, path[:start], path[end:]


def _by_format(folder: str, file: str) -> Placed | None:
    """Place a file that names its own tensors."""
    dot = file.rfind(".")
    kind = file[dot:].lower()
    if kind in BUNDLE:
        return file[:dot], None, folder, file[dot:]
    if kind == ".pb" and re.fullmatch(r"output_\d+", file[:dot]):
        return _in_folder(folder, folder + file, file[:dot])
    return None


def _in_folder(folder: str, path: str, name: str) -> Placed:
    """Place a file in the frame that is named after `folder`, with which its path starts."""
    end = len(folder.rstrip("/"))
    start = folder.rfind("/", 0, end) + 1
    if folder[start:end] in ("", ".", ".."):
        return os.path.basename(os.path.abspath(folder)), name, path, None
    return folder[start:end], name, path[:start], path[end:]


def _plain(file: str) -> str:
    """Return a file's name without the shape and type that trtexec adds."""
    return f"{binding.name}.raw" if (binding := parse_binding(file)) else file


def _stem(file: str) -> str:
    return file[: file.rfind(".")]


def _any_of(names: Sequence[str]) -> str:
    return "|".join(name_pattern(name) for name in sorted(names, key=len, reverse=True))


def _resolver(names: Sequence[str]) -> Callable[[str], str]:
    """Return the function that gives the configured name for a spelling of it."""

    @cache
    def resolve(spelling: str) -> str:
        return spelling if spelling in names else next((name for name in names if spells(spelling, name)), spelling)

    return resolve


def _cuts(stems: list[str], mark: str) -> list[int]:
    """Return where each stem's id ends (0 if nowhere), or nothing if most stems lack the mark."""

    def places(stem: str) -> list[int]:
        return [found.start() for found in marks(stem, 1, len(stem) - 1)]

    def merit(stem: str, at: int) -> tuple[int, ...]:
        """A name is a word that many ids share; an id is shared by several names."""
        siblings, frames = ids[stem[:at]], names[stem[at:]]
        return not stem[at + 1].isdigit(), min(siblings, frames) > 1, frames, siblings > 1, -at

    if sum(mark in stem[1:-1] for stem in stems) * 2 <= len(stems):
        return []
    marks = re.compile(re.escape(mark)).finditer
    sample = nsmallest(_SAMPLE, stems)  # whole frames, as their files sort together
    ids = Counter(stem[:at] for stem in sample for at in places(stem))
    names = Counter(stem[at:] for stem in sample for at in places(stem))
    cuts = {stem: max(places(stem), key=partial(merit, stem), default=0) for stem in sample}
    endings = {stem[cut:] for stem, cut in cuts.items() if cut}
    return [
        cuts[stem] if stem in cuts else next((at for at in places(stem) if stem[at:] in endings), 0) for stem in stems
    ]


def _ends_are_names(files: list[File], stems: list[str], cuts: list[int]) -> bool:
    """Whether what follows the cuts names tensors, as in `a_boxes`, and does not number frames, as in `cam_1`."""
    endings = Counter(stem[cut:] for stem, cut in zip(stems, cuts, strict=True) if cut)
    if len(endings) > _FEW * 4 or endings.total() * 2 <= len(stems):
        return False
    recurring = max(endings.values()) > 1
    if all(ending[1:].isdigit() for ending in endings):
        return _unlike(files)
    return recurring or next(iter(endings))[0] == "." or _unlike(files)


def _unlike(files: list[File]) -> bool:
    """Whether the files differ in size as a frame's tensors do, and one tensor's frames do not."""
    paths = [folder + file for folder, file in nsmallest(4 * _FEW, files)]
    sizes = Counter(os.path.getsize(path) for path in paths if os.path.exists(path))
    if len(sizes) < 2 or max(sizes.values()) * 3 > len(paths) * 2:
        return False
    return max(sizes) > _ROWS_BYTES or not are_frames_of_rows([shape for path in paths for shape in _table_shape(path)])


def _table_shape(path: str) -> Iterator[tuple[int, ...]]:
    with suppress(DetcliError, OSError):
        if len(shape := read_array(path).shape) > 1:  # one line of text is flat
            yield shape
