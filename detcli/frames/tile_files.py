"""A frame whose tiles were run one by one, so that each has files of its own."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from detcli.core.arrays import Array
from detcli.errors import DetcliError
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
        return {**stack_tiles([dict(self.tiles[number].load()) for number in sorted(self.tiles)])}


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


def stack_tiles(tiles: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Return the tensors with the tiles as their first axis, which takes the place of a batch axis of 1."""
    if len({frozenset((name, array.shape, array.dtype) for name, array in tile.items()) for tile in tiles}) > 1:
        raise DetcliError("the tensors change from tile to tile.", "if the model has NMS, export it without.")
    return {
        name: (np.concatenate if first.shape[:1] == (1,) else np.stack)([tile[name] for tile in tiles])
        for name, first in tiles[0].items()
    }
