"""A result folder: the names of its files, its run.json, and how shards join."""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from detcli import __version__, limits
from detcli.errors import DetcliError
from detcli.inputs import from_here, open_input
from detcli.readers.annotations.coco import ImageId
from detcli.readers.labels.labels import Labels
from detcli.readers.results.identity import Identity, differences, identity
from detcli.readers.text import as_text, parse_json, read_bytes

FORMAT_VERSION = 1
RUN_FILE = "run.json"
STAMPS_FILE = ".detcli-stamps"  # what holds only on the machine of the run; see batch/stamps.py
UNFINISHED = "detcli-unfinished"  # the folder, inside a result folder, in which a run works
CONFIG_FILE, TENSORS_FOLDER = "config.yaml", "tensors"  # what `detcli run` adds
# Where each format goes in a result folder. The last three are folders.
FORMAT_PATHS = {
    "jsonl": "detections.jsonl",
    "coco": "detections.coco.json",
    "csv": "detections.csv",
    "yolo": "yolo",
    "tflite": "tflite",
    "detection-output": "detection-output",
}
_SHARD = re.compile(r"shard-([0-9]+)-of-([0-9]+)")


class Shard(msgspec.Struct, frozen=True):
    index: int  # from 1
    count: int

    @property
    def folder(self) -> str:
        return f"shard-{self.index}-of-{self.count}"


class Counts(msgspec.Struct, kw_only=True):
    frames: int = 0  # the lines of detections.jsonl; failed frames have none
    failed: int = 0
    detections: int = 0
    by_class: dict[int, int] = {}


class FailedFrame(msgspec.Struct, frozen=True):
    id: str
    error: str
    hint: str | None = None


class RunRecord(msgspec.Struct, kw_only=True):
    """run.json. It appears last, holds all that `export` needs, and has no times, so that its bytes repeat."""

    format_version: int = FORMAT_VERSION
    detcli: str = __version__
    engine: str = ""
    shard: Shard | None = None
    inputs: str | None = None  # a digest of the ids of the whole job's inputs, so the same in every shard
    checksums: dict[str, int] | None = None  # see `identity`; version 0.1.0 has none
    counts: Counts = msgspec.field(default_factory=Counts)
    failed: list[FailedFrame] = []
    config: dict[str, Any] = {}  # `to_plain(config)`
    labels: Labels = Labels()
    image_ids: dict[str, ImageId] = {}  # `ImageSizes.image_ids`

    @property
    def identity(self) -> Identity:
        return identity(self.config, self.inputs, self.checksums or {})

    @property
    def lacks_sizes(self) -> bool:
        """Whether the run knew no photo's size, so that its boxes, widths and heights are the network input's."""
        given = self.config.get("input", {})
        return "model" in self.config and not any(given.get(key) for key in ("images", "sizes", "image_size"))

    def encode(self) -> bytes:
        import json

        text = json.dumps(msgspec.to_builtins(self), indent=2, ensure_ascii=False)
        return f"{text}\n".encode(errors="backslashreplace")


def read_run(folder: str) -> RunRecord | None:
    """Return the record in a result folder, or None if it has none."""
    path = os.path.join(folder, RUN_FILE)
    if not os.path.isfile(path):
        return None
    try:
        tree = parse_json(as_text(read_bytes(path, limits.JSON_BYTES)))
        version = tree.get("format_version") if isinstance(tree, dict) else None
        if version is None:
            raise DetcliError("this is not detcli's run.json: it has no format_version.")
        if version != FORMAT_VERSION:
            raise DetcliError(
                f"the format version is {version}, but this detcli reads version {FORMAT_VERSION}.", "upgrade detcli."
            )
        return msgspec.convert(tree, RunRecord, str_keys=True)
    except msgspec.ValidationError as error:
        raise DetcliError(f"{path}: the file is damaged: {error}.") from None
    except DetcliError as error:
        raise error.within(path) from None


def working_folder_mark(folder: str) -> str | int | None:
    """Return what leads from a result folder back to the working folder, without spelling out the user's folders.

    That is a checksum of its path if it lies above the results, and else the way back along a relative `folder`.
    """
    if Path.cwd() in Path(folder).resolve().joinpath(RUN_FILE).parents:
        return _checksum(Path.cwd())
    with suppress(ValueError):  # they are on two of Windows' drives
        return None if os.path.isabs(folder) else os.path.relpath(os.getcwd(), os.path.realpath(folder))
    return None


def working_folders(folder: str) -> list[str]:
    """Return the folders from which the paths in a run's record may lead: the run's own working folder, and ours."""
    import json

    own: list[Path] = []
    with suppress(OSError, ValueError, LookupError, TypeError), open_input(os.path.join(folder, STAMPS_FILE)) as file:
        mark, above = json.load(file)["working_folder"], Path(folder).resolve().joinpath(RUN_FILE).parents
        own = [each for each in above if _checksum(each) == mark] or [Path(folder, mark).resolve()]
    return [*(from_here(each) for each in own if each != Path.cwd()), ""]


def _checksum(folder: Path) -> int:
    return zlib.crc32(os.fsencode(folder))


class _Line(msgspec.Struct):
    id: str


def frame_ids(path: str) -> Iterator[str]:
    """Yield the ids in a file of JSON Lines, as far as it is there and can be read."""
    with suppress(FileNotFoundError), open(path, "rb") as lines:
        for line in lines:
            with suppress(msgspec.DecodeError):
                yield msgspec.json.decode(line, type=_Line).id


class Part(msgspec.Struct, frozen=True):
    """A JSON Lines file, with the record of the run that wrote it where that is known."""

    path: str
    record: RunRecord | None = None


def find_parts(path: str) -> list[Part]:
    """Return the finished JSON Lines of a result folder, or of its shards in order; none if it is neither."""
    names = os.listdir(path)
    shards = [Shard(int(match[1]), int(match[2])) for match in map(_SHARD.fullmatch, names) if match]
    is_run = not {RUN_FILE, FORMAT_PATHS["jsonl"], UNFINISHED}.isdisjoint(names)
    if is_run and shards:
        raise DetcliError(
            f"{path} holds both the results of a whole run and shards.",
            f"name {os.path.join(path, FORMAT_PATHS['jsonl'])}, or move the shards to a folder of their own.",
        )
    return [_finished(path)] if is_run else _joined(path, shards) if shards else []


def _finished(folder: str, shard: Shard | None = None) -> Part:
    record, path = read_run(folder), os.path.join(folder, FORMAT_PATHS["jsonl"])
    if not os.path.isfile(path) or (record is None and (shard or os.path.exists(os.path.join(folder, UNFINISHED)))):
        raise DetcliError(
            f"{folder}: the run has not finished, or its files were removed.",
            "wait for it, or repeat its `postprocess` or `run` with --resume.",
        )
    if shard and record and record.shard not in (None, shard):
        raise DetcliError(
            f"{folder}: its {RUN_FILE} belongs to another shard.", "restore the shard folders' original names."
        )
    return Part(path, record)


def _joined(folder: str, shards: list[Shard]) -> list[Part]:
    totals = sorted({shard.count for shard in shards})
    if len(totals) > 1:
        raise DetcliError(
            f"{folder} holds shards of different jobs: of {' and of '.join(map(str, totals))}.",
            "move the older ones away.",
        )
    total, present = totals[0], {shard.index for shard in shards}
    if missing := [index for index in range(1, min(total, len(shards) + 10) + 1) if index not in present]:
        listed = ", ".join(Shard(index, total).folder for index in missing)
        raise DetcliError(
            f"{folder} has {len(shards)} of {total} shards; missing: {listed}{', ...' * (total > len(shards) + 10)}.",
            f"run `detcli postprocess` with --shard {missing[0]}/{total}, or copy that shard's folder here.",
        )
    ordered = [Shard(index, total) for index in range(1, total + 1)]
    parts = [_finished(os.path.join(folder, shard.folder), shard) for shard in ordered]
    records = {shard.folder: part.record for shard, part in zip(ordered, parts, strict=True) if part.record}
    first = min(records, key=lambda name: records[name].checksums is None)  # one whose identity is whole, if any is
    for name, record in records.items():
        if changed := differences(_shared(records[first]), _shared(record)):
            raise DetcliError(
                f"{folder}: {name} and {first} are from different jobs: they differ in {', '.join(changed)}.",
                "run every shard with the same config and inputs.",
            )
    return parts


def _shared(record: RunRecord) -> Identity:
    """Return what shards must share. Labels count as they were read, and each machine may have its own font."""
    return record.identity | {"model.labels": repr(record.labels), "output.font": None}
