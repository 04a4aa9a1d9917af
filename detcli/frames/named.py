"""The files that a config names, for a command that reads only the config or its results, and must not replace them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from detcli import inputs
from detcli.config.convert import convert
from detcli.config.loading import PATH_KEYS
from detcli.config.schema import Input
from detcli.config.tensors import Tensors
from detcli.errors import DetcliError
from detcli.frames.inventory import find_sources
from detcli.frames.listing import list_files
from detcli.frames.photos import Photos
from detcli.readers.tensors.wanted import EVERYTHING, Wanted


def note_config(tree: Mapping[str, Any], root: str = "", frame_ids: Callable[[], Iterable[str]] = tuple) -> None:
    """Count a config's files, tensors and photos among the inputs. Its paths lead from the folder `root`.

    `frame_ids` gives frames whose tensors may be gone. Nothing is listed unless a file is to be replaced.
    """

    def listing() -> list[str]:
        with inputs.recording(found := inputs.Record()), suppress(DetcliError):
            _note_files(tree, root, frame_ids())
        return list(found)

    inputs.note_listing(f"config {id(tree)} from {root}", listing)


def _note_files(tree: Mapping[str, Any], root: str, frame_ids: Iterable[str]) -> None:
    named = [(tree.get(section) or {}).get(name) for section, name in PATH_KEYS]
    inputs.note(*(os.path.join(root, path) for path in named if isinstance(path, str)))
    input = convert(tree.get("input") or {}, Input)
    paths = [os.path.join(root, path) for path in input.path if path != "-"]
    dumped = [frame_id for path in paths for frame_id in _note_dump(Input(path=(path,), pattern=input.pattern), tree)]
    if input.images:
        photos = Photos(os.path.join(root, input.images))
        for frame_id in (*dumped, *frame_ids):
            with suppress(DetcliError):
                photos.find(frame_id)


def _note_dump(input: Input, tree: Mapping[str, Any]) -> Iterator[str]:
    """Note a dump's files, and yield its frames' ids. If it has no clear frames, all that may be tensors count."""
    try:
        tensors = convert(tree["tensors"], Tensors) if tree.get("tensors") else None
        sources = find_sources(input, Wanted(tuple(tensors.all()), tensors.ignore) if tensors else EVERYTHING)
        yield from (source.id for source in sources)
    except DetcliError:
        with suppress(DetcliError):
            inputs.note(*map("".join, list_files(input)))
