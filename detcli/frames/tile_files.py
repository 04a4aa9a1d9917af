"""A frame whose tiles were run one by one, so that each has files of its own."""

from collections.abc import Iterator, Mapping
from itertools import chain

import numpy as np
from msgspec.structs import replace

from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.frames.rows import may_be_rows, pad_rows
from detcli.frames.source import Source
from detcli.readers.tensors.stored import Opened

TILE_MARK = ".tile-"  # between a frame's id and a tile's number, from 0


class _TileFiles(Source, frozen=True):
    tiles: dict[int, Source]

    @property
    def paths(self) -> list[str]:
        return [path for tile in self.tiles.values() for path in tile.paths]

    def rooted(self, root: str) -> Source:
        return replace(self, tiles={number: tile.rooted(root) for number, tile in self.tiles.items()})

    def open(self) -> dict[str, Opened]:
        if missing := set(range(len(self.tiles))) - self.tiles.keys():
            raise DetcliError(f"there are no files for {self.id}{TILE_MARK}{min(missing)}.")
        return {**stack_tiles((self.tiles[number].load() for number in sorted(self.tiles)), len(self.tiles))}


def join_tiles(sources: list[Source]) -> list[Source]:
    """Make one source of all those whose ids are `<frame>.tile-<number>`."""
    joined: dict[str, Source] = {}
    for source in sources:
        frame_id, _, number = source.id.rpartition(TILE_MARK)
        if not (frame_id and number.isdecimal()):
            joined[source.id] = source
            continue
        frame = joined.setdefault(frame_id, _TileFiles(frame_id, frame_id, (), source.wanted, {}))
        if not isinstance(frame, _TileFiles) or frame.tiles.setdefault(int(number), source) is not source:
            raise DetcliError(f'the frame "{frame_id}" is given twice: {frame.place} and {source.place}.', "keep one.")
    return list(joined.values())


def stack_tiles(tiles: Iterator[Mapping[str, Array]], count: int) -> dict[str, Array]:
    """Return the tensors with the tiles as their first axis, which takes the place of a batch axis of 1.

    Each tile is copied into its place as it comes, so the tensors are in memory only once.
    """
    first = next(tiles)
    every = chain([first], tiles)
    each = pad_rows(list(every)) if all(map(may_be_rows, first.values())) else every
    stacked: dict[str, Array] = {}
    for index, tile in enumerate(each):
        tile = {name: array[0] if array.shape[:1] == (1,) else array for name, array in tile.items()}
        stacked = stacked or {name: np.empty((count, *array.shape), array.dtype) for name, array in tile.items()}
        forms = {name: (array.shape[1:], array.dtype) for name, array in stacked.items()}
        if forms != {name: (array.shape, array.dtype) for name, array in tile.items()}:
            raise DetcliError("the tensors change from tile to tile.", "check that all tiles are from one model.")
        for name, array in tile.items():
            stacked[name][index] = array
    return stacked
