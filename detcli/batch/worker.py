"""One chunk's frames into their lines of JSON, pictures and operator tensors. A bad frame is recorded and skipped."""

import os
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import msgspec

from detcli.api import Pipeline
from detcli.batch.chunks import Chunk
from detcli.batch.shortcut import Shortcut, find_shortcut
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.core.detections import Detections
from detcli.core.plan.plan import Plan
from detcli.drawing.pictures import copy_name, picture_name
from detcli.errors import DetcliError
from detcli.files.writing import replacing, safe_name
from detcli.frames.frame import Frame, Frames
from detcli.frames.source import Source
from detcli.frames.tiles import result_size
from detcli.readers.photos import read_photo
from detcli.readers.results.runs import FORMAT_PATHS, FailedFrame
from detcli.writers import operators
from detcli.writers.jsonl import encode_line
from detcli.writers.photos import write_copy

if TYPE_CHECKING:
    from detcli.drawing.annotating import Annotator


class Tally(msgspec.Struct, omit_defaults=True):
    """What some frames came to."""

    frames: int = 0  # that have a line
    by_class: dict[int, int] = {}
    failed: list[FailedFrame] = []
    pictures: int = 0
    undrawn: int = 0  # detections under the display threshold
    score_columns: dict[int, str] = {}  # each count that occurs, with the first frame that has it

    def add(self, other: "Tally") -> None:
        self.frames += other.frames
        self.failed += other.failed
        self.pictures += other.pictures
        self.undrawn += other.undrawn
        self.score_columns = other.score_columns | self.score_columns
        self.count(other.by_class)

    def count(self, by_class: dict[int, int]) -> None:
        for class_id, count in by_class.items():
            self.by_class[class_id] = self.by_class.get(class_id, 0) + count


class ChunkResult(msgspec.Struct, frozen=True):
    lines: bytes
    tally: Tally
    stamp: int  # of the chunk's files; see Worker.stamp


class Worker:
    """Processes chunks, and writes the files that belong to single frames into `folder`. Threads may share one."""

    def __init__(self, pipeline: Pipeline, folder: str | None) -> None:
        self.pipeline, self.folder = pipeline, folder
        self.output = pipeline.config.output
        self.frames = Frames(pipeline)
        self.sizes = self.frames.sizes
        self._shortcut: Shortcut | None = None
        self.annotator: Annotator | None = None
        if self.output.annotate:
            from detcli.drawing import annotating as drawing

            self.annotator = drawing.Annotator(self.output, pipeline.labels)

    def process(self, chunk: Chunk) -> ChunkResult:
        stamp = self.stamp(chunk) if self.folder else 0
        tally = Tally()
        lines: list[bytes] = []
        quick = self._by_shortcut(chunk.sources, tally) if len(chunk.sources) > 1 else {}
        for source in chunk.sources:
            line = quick.get(source.id)
            lines += self._source(source, chunk, tally) if line is None else [line]
        return ChunkResult(b"".join(lines), tally, self.with_saved(stamp, chunk))

    def files(self, chunk: Chunk) -> list[str]:
        """Return the paths of a chunk's tensors and photos."""
        paths = [path for source in chunk.sources for path in source.paths]
        if self.pipeline.config.input.images:
            ids = [source.id for source in chunk.sources]
            for frame_id in ids + [f"{ids[0]}-{index}" for index in range(chunk.start, chunk.stop or 0)]:
                with suppress(DetcliError):
                    paths += filter(None, [self.sizes.photo(frame_id)])
        return paths

    def stamp(self, chunk: Chunk) -> int:
        """Return a checksum of the sizes and times of a chunk's files, by which a resumed run knows them unchanged."""
        facts: list[int] = []
        for path in self.files(chunk):
            try:
                status = os.stat(path)
                facts += status.st_size, status.st_mtime_ns
            except OSError:
                facts.append(-1)
        return zlib.crc32(msgspec.json.encode(facts))

    def with_saved(self, stamp: int, chunk: Chunk) -> int:
        """Add to a finished chunk's stamp the sizes of any files in which its sources saved their tensors."""
        for source in chunk.sources:
            for path in source.saved_files():
                stamp = zlib.crc32(b"%d," % os.path.getsize(path), stamp)
        return stamp

    def detect(self, frame: Frame, size: Size | None = None) -> tuple[Detections, Size]:
        size = size or self.size(frame.id)
        try:
            return self.pipeline.run(frame.arrays, size), size
        except DetcliError as error:
            raise error.within(frame.place) from None

    def size(self, frame_id: str) -> Size:
        """Return the size of a frame's photo; where none is given, coordinates are the network input's."""
        return result_size(self.pipeline.config, self.sizes.lookup(frame_id))

    def _by_shortcut(self, sources: Sequence[Source], tally: Tally) -> dict[str, bytes | None]:
        """Return the lines, by id, of the frames that need nothing more and that the native engine vouches for."""
        if self.annotator or not sources[0].parts or {"tflite", "detection-output"}.intersection(self.output.formats):
            return {}
        shortcut = self._shortcut = self._shortcut or find_shortcut(self.pipeline, sources[0])
        if shortcut is None:
            return {}
        fitting, sizes = [], []
        unsized = None if self.sizes.given else self.pipeline.config.model.input_size
        for source in filter(shortcut.fits, sources):
            try:
                sizes.append(unsized or self.size(source.id))
            except DetcliError:
                continue
            fitting.append(source)
        lines, by_class = shortcut.lines(fitting, sizes)
        done = [source.id for source, line in zip(fitting, lines, strict=True) if line]
        tally.add(
            Tally(len(done), by_class, score_columns={len(shortcut.fragments): printable(done[0])} if done else {})
        )
        return dict(zip([source.id for source in fitting], lines, strict=True))

    def _source(self, source: Source, chunk: Chunk, tally: Tally) -> list[bytes]:
        lines: list[bytes] = []
        batch: list[tuple[Detections, Plan] | None] = []
        with _recording(source.id, tally):
            for frame in self.frames.read([source.saved()], start=chunk.start, stop=chunk.stop):
                rows = None
                with _recording(frame.id, tally):
                    lines.append(self._frame(frame, tally))
                    rows = self._for_operator("detection-output", frame.arrays)
                batch.append(rows)
            if plans := [rows[1] for rows in batch if rows]:
                found = [rows[0] if rows else Detections.empty() for rows in batch]  # a failed frame keeps its number
                self._save("detection-output", source.id, *operators.detection_output_file(found, plans[0]))
        return lines

    def _frame(self, frame: Frame, tally: Tally) -> bytes:
        frame_id, arrays = frame.id, frame.arrays
        path = frame.photo if self.annotator else None
        file = read_photo(path) if path else None
        photo = file.pixels if file else None
        found, size = self.detect(frame, Size(*photo.size) if photo else None)
        unit = self.output.coordinates
        tflite = operators.tflite_file(*rows) if (rows := self._for_operator("tflite", arrays)) else None
        if self.annotator and self.folder and path and photo:
            write_copy(path, os.path.join(self.folder, copy_name(frame_id, path)), file)
            target = os.path.join(self.folder, picture_name(frame_id, self.output))
            tally.undrawn += self.annotator.write(photo, found, unit, target)
            tally.pictures += 1
        if tflite:
            self._save("tflite", frame_id, *tflite)
        tally.frames += 1
        tally.score_columns.setdefault(self.pipeline.plan(arrays).heads.score_columns, printable(frame_id))
        tally.count(Counter(found.class_ids.tolist()))
        return encode_line(frame_id, size, unit, found, self.pipeline.labels)

    def _for_operator(self, format: str, arrays: list[Array]) -> tuple[Detections, Plan] | None:
        """Return a frame's detections as a framework's operator gives them, if that format is wanted."""
        if format not in self.output.formats:
            return None
        plan = self.pipeline.plan(arrays)
        return self.pipeline.run(arrays, operators.operator_size(format, plan)), plan

    def _save(self, format: str, name: str, extension: str, data: bytes) -> None:
        assert self.folder is not None
        with replacing(os.path.join(self.folder, FORMAT_PATHS[format], safe_name(name) + extension)) as file:
            file.write(data)


@contextmanager
def _recording(frame_id: str, tally: Tally) -> Iterator[None]:
    """Record a frame's fault and go on. An OSError is a fault of the output and ends the run, as a MemoryError does."""
    try:
        yield
    except DetcliError as error:
        tally.failed.append(FailedFrame(printable(frame_id), printable(error.message), error.hint))


def printable(text: str) -> str:
    """Spell out the bytes of a file's name that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
