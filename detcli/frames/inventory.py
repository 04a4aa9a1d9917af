"""The inputs, grouped into sources: the files of one frame, or of one stack of frames."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

import msgspec

from detcli import inputs
from detcli.config.schema import Input
from detcli.errors import DetcliError, first_few
from detcli.frames import grouping
from detcli.frames.grouping import FramePart, Placed
from detcli.frames.listing import File, list_files, may_be_dump, slashed
from detcli.frames.source import Source
from detcli.frames.tile_files import join_tiles
from detcli.readers.names import SLASH, frame_id_of, natural_key
from detcli.readers.tensors.formats import EXPECTED, TEXT, extension
from detcli.readers.tensors.npy import is_from_run
from detcli.readers.tensors.wanted import EVERYTHING, Wanted

T = TypeVar("T")


class Inventory(msgspec.Struct, frozen=True):
    sources: list[Source]
    strays: list[str]  # files that look like tensors, but belong to no frame


def spread(items: Sequence[T], count: int) -> list[T]:
    """Return at most `count` items, evenly spaced from the first to the last."""
    count = min(count, len(items))
    return [items[index * (len(items) - 1) // max(count - 1, 1)] for index in range(count)]


def find_sources(input: Input, wanted: Wanted = EVERYTHING) -> Sequence[Source]:
    """Return the sources in natural order. Without wanted tensors, names and grouping are worked out from the files."""
    return take_inventory(input, wanted).sources


def take_inventory(input: Input, wanted: Wanted = EVERYTHING) -> Inventory:
    if not input.path:
        raise DetcliError("there is no input.", "name the tensor files or their folder, or set input.path.")
    names = wanted.names if len(wanted.names) == len(wanted.tensors) else []
    known = [*names, *wanted.ignore] if names else []
    strays: list[str] = []
    frames: dict[str, tuple[FramePart, ...]] = {}
    others: list[str] = []
    # Text whose name says that it is a tensor is taken for one; JSON's name says nothing.
    doubted = (".json", ".pb") if names or input.pattern else (".json", ".pb", *TEXT)
    files = _sifted(list_files(input), doubted, input.path, others)
    if input.pattern is not None:
        placed = grouping.by_pattern(files, input.pattern, known if "{name}" in input.pattern else names, strays)
    elif names:
        placed = grouping.by_names(files, known, strays)
    else:
        placed = grouping.by_guess(files, len(wanted.tensors) or None, strays)
    # Where tensors are picked by position, an ignored file keeps its place.
    _collect(frames, (file for file in placed if not (names and file[1] in wanted.ignore)))
    strays = ["".join(file) for file in _sifted((("", path) for path in set(strays)), TEXT, input.path, others)]
    if len(names) == 1 and input.pattern is None:
        strays = _adopt(frames, strays, names[0])
    strays = sorted({*strays, *_among_frames(others, frames, input)}, key=natural_key)
    if not frames:
        raise _nothing_found(input, names, strays)
    inputs.note_listing(f"tensors in {input.path}", lambda: (part.path(key) for key in frames for part in frames[key]))
    if input.list is None:
        named = frame_id_of if _has_paths_for_ids(frames) else str
        sources = [Source(named(key), key, frames[key], wanted) for key in frames]
    else:
        keys = _listed(input, input.list, frames)
        sources = [Source(frame_id_of(id), keys[id], frames.get(keys[id], ()), wanted) for id in keys]
    sources.sort(key=lambda source: natural_key(source.id))
    if wanted.tiled:
        sources = join_tiles(sources)
    return Inventory(sources, strays)


def _has_paths_for_ids(frames: dict[str, tuple[FramePart, ...]]) -> bool:
    """Whether `run` wrote these files for photos in subfolders. In another program's file names, %2F is just text."""
    key = next((key for key in frames if SLASH in key), None)
    return key is not None and is_from_run(frames[key][0].path(key))


def _sifted(files: Iterable[File], doubted: tuple[str, ...], given: Sequence[str], others: list[str]) -> Iterator[File]:
    """Put aside the files of some kinds that are plainly no dumps, unless one is the whole input."""
    for file in files:
        if (
            not file[1].lower().endswith(doubted)
            or may_be_dump(path := "".join(file))
            or (len(given), slashed(given[0])) == (1, path)
        ):
            yield file
        else:
            others.append(path)


def _among_frames(others: list[str], frames: dict[str, tuple[FramePart, ...]], input: Input) -> list[str]:
    """Return the files that were put aside though the frames are of their kind, and so might be damaged frames."""
    others = [path for path in others if extension(path) != ".pb"]
    kinds = {extension(part.path(key)) for key, parts in frames.items() for part in parts} if others else set()
    named = {os.path.abspath(path) for path in (input.sizes, input.list) if path}
    return [path for path in others if extension(path) in kinds and os.path.abspath(path) not in named]


def _listed(input: Input, path: str, found: Collection[str]) -> dict[str, str]:
    """Return {frame id: Result_N} from Qualcomm's input list. A folder that the device never wrote is a frame too."""
    from detcli.readers.tensors.qualcomm import read_input_list

    keys = {frame_id: f"Result_{number}" for number, frame_id in enumerate(read_input_list(path))}
    if unlisted := set(found).difference(keys.values()):
        raise DetcliError(
            f"{path} lists {len(keys):,} inputs, from Result_0 on, but the dump has {min(unlisted, key=natural_key)}.",
            "input.list must be the list that the device ran.",
        )
    hand_picked = any(given == "-" or "Result_" in given for given in input.path)
    return {frame_id: key for frame_id, key in keys.items() if key in found or not hand_picked}


def _collect(frames: dict[str, tuple[FramePart, ...]], placed: Iterable[Placed]) -> None:
    """Add files to their frames. Frames whose files are named alike share one tuple of parts."""
    joined: dict[
        tuple[object, ...], tuple[FramePart, ...]
    ] = {}  # which keeps each tuple alive, and so its id() its own
    for key, name, before, after in placed:
        known = frames.get(key, ())
        step = (id(known), name, before, after)
        if (parts := joined.get(step)) is None:
            parts = _join(key, known, FramePart(name, before, after))
            parts = joined[step] = joined.setdefault(parts, parts)
            joined[(id(known),)] = known
        frames[key] = parts


def _join(key: str, known: tuple[FramePart, ...], part: FramePart) -> tuple[FramePart, ...]:
    for other in known:
        if other.name == part.name or other.name is None or part.name is None:
            first, second = sorted((other.path(key), part.path(key)))
            if os.path.abspath(first) == os.path.abspath(second):
                return known
            if second == "_native".join(os.path.splitext(first)):  # Qualcomm can write both; the floats are read
                return known if first == other.path(key) else tuple(part if each is other else each for each in known)
            raise DetcliError(
                f'two inputs have the id "{key}": {first} and {second}.',
                "rename one, or run each folder on its own; --pattern says where a file's name holds the id.",
            )
    return tuple(sorted((*known, part), key=lambda part: natural_key(part.name or "")))


def _adopt(frames: dict[str, tuple[FramePart, ...]], strays: list[str], name: str) -> list[str]:
    """Make each stray file a frame of a one-tensor config, unless it lies beside a frame as its other tensor."""
    named = {key for key, parts in frames.items() if parts[0].name is not None}
    others = [path for path in strays if named and not named.isdisjoint(_owners(path))]
    _collect(frames, (grouping.lone(path, name) for path in sorted(set(strays).difference(others))))
    return others


def _owners(path: str) -> Iterator[str]:
    folder, file = os.path.split(os.path.splitext(path)[0])
    return chain([os.path.basename(folder)], (file[: mark.start()] for mark in re.finditer("[._]", file)))


def _nothing_found(input: Input, names: Sequence[str], strays: list[str]) -> DetcliError:
    place = ", ".join("standard input" if path == "-" else path for path in input.path[:3])
    if not strays:
        return DetcliError(f"{place}: found no tensor files.", EXPECTED)
    found = first_few([os.path.basename(path) for path in strays], 4)
    if input.pattern is not None:
        expected = f'files named as "{input.pattern}"' + (f", where the name is {' or '.join(names)}" if names else "")
    elif names:
        expected = " and ".join(f"<id>.{name}.npy" for name in names[:2]) + " or similar"
    else:
        expected = "several files for each frame, such as <id>.<name>.npy"
    return DetcliError(
        f"{place}: expected {expected}, but found {found}.",
        "set the dump's tensor names (--set tensors.boxes.name=NAME), or say how its files are named (--pattern).",
    )
