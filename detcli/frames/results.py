"""A result set of any kind, a frame at a time."""

import os
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

import msgspec

from detcli import inputs
from detcli.config.schema import Input
from detcli.config.tensors import Tensor
from detcli.errors import DetcliError, plural
from detcli.frames.inventory import take_inventory
from detcli.frames.named import note_config
from detcli.frames.sizes import ImageSizes
from detcli.frames.source import Source
from detcli.readers.labels.labels import Labels, recognise_labels
from detcli.readers.names import Spellings
from detcli.readers.results.formats import JSONL, TENSORS, ResultFormat, format_of
from detcli.readers.results.frame_result import FrameResult
from detcli.readers.results.jsonl import named_classes, read_jsonl
from detcli.readers.results.operators import EXPECTED, is_rows, read_operator_results
from detcli.readers.results.runs import (
    CONFIG_FILE,
    FORMAT_PATHS,
    RUN_FILE,
    TENSORS_FOLDER,
    FailedFrame,
    Part,
    RunRecord,
    find_parts,
    frame_ids,
    read_run,
    working_folders,
)
from detcli.readers.tensors.wanted import Wanted

__all__ = ["FrameResult", "ResultSet", "RunRecord", "open_results", "read_results", "read_run"]


class ResultSet(msgspec.Struct, frozen=True):
    """COCO results leave out empty frames, and their class ids are category ids unless `labels` leads back."""

    path: str
    format: ResultFormat
    parts: list[Part]  # of JSON Lines
    sizes: ImageSizes
    labels: Labels | None
    origin: RunRecord | None = None  # of an operator's tensors that lie where a run wrote them

    @property
    def kind(self) -> str:
        return self.format.name

    @property
    def record(self) -> RunRecord | None:
        """The run's record; of shards, the first one's."""
        return self.parts[0].record if self.parts else self.origin

    @property
    def photos(self) -> str | None:
        """The run's folder of photos, if it is still there."""
        typed = self.record and self.record.config.get("input", {}).get("images")
        places = (os.path.join(root, typed) for root in working_folders(self.folder)) if typed else ()
        return next(filter(os.path.isdir, places), None)

    @property
    def folder(self) -> str:
        """Where the run's record is."""
        return os.path.dirname(self.parts[0].path) if self.parts else _result_folder(self.path)

    @property
    def failed(self) -> list[FailedFrame]:
        records = [self.origin, *(part.record for part in self.parts)]
        return [frame for record in records if record for frame in record.failed]

    def __iter__(self) -> Iterator[FrameResult]:
        if self.format.read:
            for result in self.format.read(self.path, self.sizes.categories, self.labels):
                frame_id = result.id if result.given_image_id is None else self.sizes.frame_id(result.image_id)
                yield _sized(msgspec.structs.replace(result, id=frame_id), self.sizes)
        elif self.format is TENSORS:
            labels = self.labels or (self.origin.labels if self.origin else Labels())
            frames = _operator_frames(self.path, self.sizes, labels, escaped=self.origin is not None)
            yield from self._identified(frames, self.origin)
        for part in self.parts:
            labels = self.labels or (part.record.labels if part.record else self._bare_labels())
            yield from self._identified(self._read(part, labels.in_categories(self.sizes.categories)), part.record)

    def _read(self, part: Part, labels: Labels) -> Iterator[FrameResult]:
        """A folder must have the lines that it counts. A file that is named itself may have been edited."""
        frames = 0
        for result in read_jsonl(part.path, labels):
            frames += 1
            yield result
        if part.record and part.path != self.path and frames != part.record.counts.frames:
            raise DetcliError(
                f"{part.path} has {plural(frames, 'frame')}, but its {RUN_FILE} counts {part.record.counts.frames:,}.",
                "copy it again. If it was edited on purpose, name the file and not its folder.",
            )

    def _identified(self, results: Iterator[FrameResult], record: RunRecord | None) -> Iterator[FrameResult]:
        recorded = record.image_ids if record and not self.sizes.annotated else {}
        spelling = Spellings(recorded)
        for result in results:
            if recorded or self.sizes.annotated:
                image_id = recorded.get(spelling(result.id)) if recorded else self.sizes.image_id(result.id)
                result = msgspec.structs.replace(result, given_image_id=image_id)
            yield result

    def _bare_labels(self) -> Labels:
        """With no record, category ids follow from the labels: by the annotations, or as a built-in set's."""
        if not os.path.isfile(self.parts[0].path):  # a pipe can be read only once
            return Labels()
        named = named_classes(self.parts[0].path)
        known = recognise_labels(named) or Labels()
        own = Labels().renamed(dict(named)).in_categories(self.sizes.categories) if self.sizes.categories else known
        # A built-in set that agrees with the annotations is better than they are: it knows the fillers' ids too.
        agrees = all(known.category_id(class_id) == own.category_id(class_id) for class_id, _ in named)
        return known if agrees or not own.category_ids else own


def open_results(
    path: str | os.PathLike[str], sizes: ImageSizes | str | None = None, labels: Labels | None = None
) -> ResultSet:
    """Find out what a path holds. `sizes`, perhaps a file's path, gives COCO image ids and the sizes that results
    lack; `labels` stands in for those of a run's record."""
    sizes = sizes if isinstance(sizes, ImageSizes) else ImageSizes(Input(sizes=sizes))
    found = _open(os.fspath(path), sizes, labels)
    if found.record:
        _note_run(found, found.record)
    return found


def _note_run(found: ResultSet, record: RunRecord) -> None:
    """Count what a run read among the inputs, and what `run` saved beside its results."""
    for root in working_folders(found.folder):
        note_config(record.config, root, lambda: (id for part in found.parts for id in frame_ids(part.path)))
    top = os.path.join(found.folder, os.pardir if record.shard else "")
    inputs.note(os.path.join(top, CONFIG_FILE))
    note_config({"input": {"path": [TENSORS_FOLDER]}}, top)


def _result_folder(tensors: str) -> str:
    """Return the folder two steps above one of an operator's files, or one above their folder."""
    return os.path.join(tensors if os.path.isdir(tensors) else os.path.dirname(tensors), os.pardir)


def _open(path: str, sizes: ImageSizes, labels: Labels | None) -> ResultSet:
    if os.path.isdir(path):
        parts = find_parts(path)
        if parts:
            return ResultSet(path, JSONL, parts, sizes, labels)
        return ResultSet(path, TENSORS, [], sizes, labels, _origin(path))
    if not os.path.exists(path) and not any(sign in path for sign in "*?["):
        raise DetcliError(f"{path}: there is no such file or folder.", "name the result folder of a run.")
    if (format := format_of(path)) is not JSONL:
        return ResultSet(path, format, [], sizes, labels, _origin(os.path.dirname(path)) if format is TENSORS else None)
    folder, name = os.path.split(path)
    if name == RUN_FILE:
        raise DetcliError(f"{path} describes a run, but does not hold its results.", "name the folder that holds it.")
    return ResultSet(
        path, JSONL, [Part(path, read_run(folder) if name == FORMAT_PATHS["jsonl"] else None)], sizes, labels
    )


def read_results(
    path: str | os.PathLike[str], sizes: ImageSizes | str | None = None, labels: Labels | None = None
) -> Iterator[FrameResult]:
    """Yield the frames of a result folder, a folder of shards, JSON Lines, COCO results or an operator's tensors."""
    return iter(open_results(path, sizes, labels))


def _sized(result: FrameResult, sizes: ImageSizes) -> FrameResult:
    size = sizes.lookup(result.id)
    return msgspec.structs.replace(result, width=size.width, height=size.height) if size else result


def _operator_frames(path: str, sizes: ImageSizes, labels: Labels, escaped: bool) -> Iterator[FrameResult]:
    """Yield the frames in tensor files that are grouped as any dump is. Normalised boxes are taken as the photo's.

    Files that detcli wrote are `escaped`: their names spell unsafe characters as a URL does.
    """
    for source in _operator_sources(Input(path=(path,))):
        try:
            arrays = source.load()
        except DetcliError as error:
            raise DetcliError(error.message, EXPECTED if source.place.endswith(".csv") else error.hint) from None
        try:
            batch, unit = read_operator_results(arrays)
        except DetcliError as error:
            raise error.within(source.place) from None
        stem = unquote(source.key) if escaped else source.id
        for index, detections in enumerate(batch):
            frame_id = f"{stem}-{index}" if len(batch) > 1 else stem
            yield _sized(FrameResult(frame_id, None, None, unit, detections, labels), sizes)


def _operator_sources(input: Input) -> list[Source]:
    try:
        found = take_inventory(input)
        # Files of rows differ in size as one frame's tensors do, and so may be taken for those.
        names = {part.name for source in found.sources for part in source.parts}
        if (len(names) > 1 or found.strays) and all(map(is_rows, found.sources[0].load().values())):
            found = take_inventory(input, Wanted((Tensor(name="detection-output"),)))
    except DetcliError as error:
        raise DetcliError(error.message, EXPECTED) from None
    if found.strays:
        raise DetcliError(
            f"{found.strays[0]} does not follow the naming of the other frames' files.", "rename it, or move it."
        )
    return found.sources


def _origin(folder: str) -> RunRecord | None:
    """Return the record of the run that wrote a folder of an operator's tensors, if detcli did."""
    parent, name = os.path.split(os.path.abspath(folder))
    if name in ("tflite", "detection-output"):
        with suppress(DetcliError):  # a device's folder may have such a name, and another program's run.json
            if (record := read_run(parent)) and name in record.config.get("output", {}).get("formats", ()):
                return record
    return None
