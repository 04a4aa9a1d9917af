"""A job's frames, cut into chunks: what a thread or a Dask worker takes at a time, and what a resumed run skips."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from detcli.api import Pipeline
from detcli.errors import DetcliError
from detcli.frames.source import Source
from detcli.frames.stacks import open_stack
from detcli.readers.results.runs import Shard
from detcli.readers.tensors.stored import MAP_BYTES, Stored

_FEW = 16  # so few sources are all opened beforehand; and a small job still makes about this many chunks
_INDEXED = re.compile(r"(.*)-(0|[1-9][0-9]*)")


class Chunk(msgspec.Struct, frozen=True):
    """Whole sources; or, with `stop`, some frames of one stack. `size` counts an unopened source as one frame."""

    sources: Sequence[Source]
    size: int
    start: int = 0
    stop: int | None = None


class _Extent(msgspec.Struct, frozen=True):
    length: int
    least: int  # frames in a chunk, since a stack that is not mapped is read whole for each


def cut(pipeline: Pipeline, sources: Sequence[Source], shard: Shard | None, most: int, divisible: bool) -> list[Chunk]:
    """Return a shard's chunks, of about `most` frames at most. Shards are runs of frames, so they join end to end."""
    stacks = _stacks(pipeline, sources)
    _check_ids(pipeline, sources)
    total = len(sources) + sum(extent.length - 1 for extent in stacks.values())
    low, high = (
        (0, total) if shard is None else (total * index // shard.count for index in (shard.index - 1, shard.index))
    )
    size = max(min(most, (high - low) // _FEW), 1)
    chunks: list[Chunk] = []
    for frame, first, last in _runs(len(sources), stacks):
        extent = stacks.get(first)
        if extent is None:
            begin, end = first + max(low - frame, 0), min(last, first + high - frame)
            groups = (sources[at : min(at + size, end)] for at in range(begin, end, size))
            chunks += (Chunk(group, len(group)) for group in groups)
        elif divisible:
            begin, end = max(low - frame, 0), min(high - frame, extent.length)
            step = max(size, extent.least)
            spans = ((at, min(at + step, end)) for at in range(begin, end, step))
            chunks += (Chunk([sources[first]], stop - start, start, stop) for start, stop in spans)
        elif low <= frame < high:
            chunks.append(Chunk([sources[first]], extent.length))
    return chunks


def _runs(count: int, stacks: dict[int, _Extent]) -> Iterator[tuple[int, int, int]]:
    """Yield each stack, and each run of other sources, as its first frame's number and its range of sources."""
    frame = first = 0
    for position in [*sorted(stacks), count]:
        if first < position:
            yield frame, first, position
        if position < count:
            yield frame + position - first, position, position + 1
            frame += position - first + stacks[position].length
            first = position + 1


def _stacks(pipeline: Pipeline, sources: Sequence[Source]) -> dict[int, _Extent]:
    """Return the stacks by position. A dump that starts with a single frame is taken to go on so: a stack met later
    is still processed, only not shared out."""
    if len(sources) > _FEW and _extent(pipeline, sources[0]) is None:
        return {}
    extents = (_extent(pipeline, source) for source in sources)
    return {position: extent for position, extent in enumerate(extents) if extent}


def _extent(pipeline: Pipeline, source: Source) -> _Extent | None:
    if not source.parts:  # a photo that a model has yet to see is one frame
        return None
    try:
        stack = open_stack(pipeline, source)
    except DetcliError:
        return None  # it fails again in its turn
    if stack.length is None:
        return None
    if any(isinstance(array, Stored) for array in stack.arrays):
        return _Extent(stack.length, 1)
    small = all(array.nbytes <= MAP_BYTES for array in stack.arrays)
    return _Extent(stack.length, max(stack.length // _FEW, _FEW) if small else stack.length)


def _check_ids(pipeline: Pipeline, sources: Sequence[Source]) -> None:
    """The frames of a stack `a` are `a-0`, `a-1` and so on, which other files may be called too."""
    indexed = [source for source in sources if "-" in source.id and _INDEXED.fullmatch(source.id)]
    by_id = {source.id: source for source in sources} if indexed else {}
    for source in indexed:
        stem, _, index = source.id.rpartition("-")
        extent = _extent(pipeline, by_id[stem]) if stem in by_id else None
        if extent and int(index) < extent.length and _extent(pipeline, source) is None:
            raise DetcliError(
                f'two inputs have the id "{source.id}": {source.place}, and frame {index} of {by_id[stem].place}.',
                "rename one of them.",
            )
