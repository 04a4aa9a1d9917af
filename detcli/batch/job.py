"""A run before it writes anything: its frames found and cut into chunks, and one of them proved to work."""

import os
import zlib
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from itertools import islice
from typing import Protocol

import msgspec
import numpy as np

from detcli.api import Pipeline
from detcli.batch.chunks import Chunk, cut
from detcli.batch.worker import ChunkResult, Worker
from detcli.config.schema import Config
from detcli.core.arrays import Array
from detcli.errors import DetcliError, first_few, plural
from detcli.frames.inventory import Inventory, spread
from detcli.frames.source import Source
from detcli.native import Engine
from detcli.readers.results.runs import UNFINISHED, Shard
from detcli.readers.tensors.wanted import EVERYTHING

STANDARD_OUTPUT = "-"
_CHUNK_FRAMES = 64
_CHUNK_PICTURES = 8
_TRIALS = 1000  # if none of this many frames, spread over the job, works, the job is given up
_MOST_THREADS = 16  # by default; each reserves about 70 MB of address space


class Job:
    """`folder` is where the results go, or None for standard output. Making a Job writes nothing.

    `sources` take the place of the files that `config.input` names.
    """

    def __init__(
        self, config: Config, engine: Engine | None = None, shard: Shard | None = None, sources: Sequence[Source] = ()
    ) -> None:
        path = config.output.path
        if not path:
            raise DetcliError(
                "no output is given for the results.", "give --output DIR, or --output - for standard output."
            )
        self.config, self.engine, self.shard = settled(config), engine, shard
        self.folder = None if path == STANDARD_OUTPUT else os.path.join(path, shard.folder) if shard else path
        self.pipeline = Pipeline(self.config, engine)
        self.worker = Worker(self.pipeline, self.folder and os.path.join(self.folder, UNFINISHED))
        inventory = Inventory(list(sources), []) if sources else self.worker.frames.inventory
        self.sources, self.strays = inventory.sources, inventory.strays
        self.checksums: dict[str, int] = {}  # of whatever else the results depend on, such as a model, by its name
        self.first_source, self.first_arrays = self._first_good()
        output = self.config.output
        most = _CHUNK_PICTURES if output.annotate else _CHUNK_FRAMES
        self.chunks = cut(self.pipeline, self.sources, shard, most, "detection-output" not in output.formats)

    @property
    def inputs(self) -> str:
        """A digest of the sources' ids, the same in every shard."""
        ids = "/".join([source.id for source in self.sources])
        return f"{len(self.sources)}-{zlib.crc32(os.fsencode(ids)):08x}"

    @property
    def unread(self) -> str:
        """What to say of the files that belong to no frame."""
        return f"Skipped {plural(len(self.strays), 'file')} that no frame uses: {first_few(self.strays)}."

    def _first_good(self) -> tuple[Source, list[Array]]:
        """Return a frame that can be processed, with the arrays of its first tile. If all fail, one message serves."""
        faults: list[DetcliError] = []
        trials = self.worker.frames.read(spread(self.sources, _TRIALS), lambda _, error: faults.append(error))
        for frame in islice(trials, _TRIALS):
            try:
                self.worker.detect(frame)
                first_tile = self.pipeline.tiles(frame.arrays)[0]
                return frame.source, list(map(np.array, first_tile)) if self.config.tiles else frame.arrays
            except DetcliError as error:
                faults.append(DetcliError(error.message, error.hint))  # without the traceback, which holds the arrays
        tried = f"all {len(faults):,} frames" + (" that were tried" if len(faults) >= _TRIALS else "")
        fault = faults[0] if len(faults) == 1 else faults[0].within(f"{tried} fail; the first")
        from detcli.frames.other_presets import with_other_presets

        fault = with_other_presets(fault, self.config, self.every_array(self.sources[0]))
        raise DetcliError(f"{fault.message} {self.unread}", fault.hint) if self.strays else fault

    @staticmethod
    def every_array(source: Source) -> Mapping[str, Array]:
        """Return all that a source's files hold, whatever the config wants; nothing if they need it to be read."""
        try:
            return msgspec.structs.replace(source, wanted=EVERYTHING).load()
        except DetcliError:
            return {}


def settled(config: Config) -> Config:
    """Return the config with what is written spelled out."""
    output = config.output
    formats = tuple(dict.fromkeys(("jsonl", *output.formats)))
    annotate = bool(config.input.images) and output.annotate is not False
    if output.path == STANDARD_OUTPUT:
        formats, annotate = ("jsonl",), False
    on_photo = ["pictures"] if annotate else []
    on_photo += [f"{format} results" for format in formats if format in ("coco", "yolo")]
    if on_photo and config.masks and config.masks.size == "input":
        raise DetcliError(
            f"{' and '.join(on_photo)} need masks of the photo's size, but masks.size is input.",
            "use --set masks.size=photo. To keep the input's size, write only jsonl or csv, with --no-annotate.",
        )
    output = msgspec.structs.replace(output, path=None, formats=formats, annotate=annotate)
    return msgspec.structs.replace(config, output=output)


def on_threads(worker: Worker, chunks: Sequence[Chunk], threads: int | None) -> Generator[ChunkResult, None, None]:
    """Yield the chunks' results in order. Only a few wait at a time, however slowly they are taken."""
    # Once glibc has freed a block this large, it keeps the memory of smaller ones, such as photos. Otherwise it gives
    # that back to the system after each frame, and fetching it again takes a sixth of the time of `run`.
    bytes(16 << 20)
    threads = min(threads or min(_cores(), _MOST_THREADS), len(chunks))
    if threads <= 1:
        yield from map(worker.process, chunks)
        return
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(threads)
    try:
        yield from in_order((pool.submit(worker.process, chunk) for chunk in chunks), 2 * threads)
    finally:
        pool.shutdown(cancel_futures=True)


class Promise(Protocol):
    def result(self) -> ChunkResult: ...


def in_order(promises: Iterator[Promise], ahead: int) -> Iterator[ChunkResult]:
    """Yield the results of futures that are submitted as they are drawn, with `ahead` of them under way."""
    waiting = deque(islice(promises, ahead))
    while waiting:
        result = waiting.popleft().result()
        waiting.extend(islice(promises, 1))
        yield result


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
