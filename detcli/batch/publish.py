"""A finished run's files, moved into its result folder in place of an earlier run's.

Every step can be repeated, so a run that is killed half-way through is completed by the next.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from detcli.batch.stamps import read_stamps
from detcli.config.convert import convert
from detcli.config.schema import Output
from detcli.drawing import gallery, pictures
from detcli.files.writing import PARTIAL, files_under, safe_name, safe_path
from detcli.readers.results.runs import FORMAT_PATHS, RUN_FILE, STAMPS_FILE, RunRecord, frame_ids, read_run

_LINES = FORMAT_PATHS["jsonl"]
_FRAME_FILES = {"yolo": (".txt",), "tflite": (".npz",), "detection-output": (".npy", ".npz")}


def result_names(output: Output) -> list[str]:
    """Return the files and folders that a run writes, in the order in which they appear: run.json last."""
    others = [FORMAT_PATHS[format] for format in output.formats if format != "jsonl"]
    return [*([pictures.FOLDER, *gallery.NAMES] if output.annotate else []), *others, _LINES, RUN_FILE]


def result_files(folder: str, names: Iterable[str]) -> Iterator[str]:
    """Yield the files that `folder` has at or under these names, as paths from it with "/" on every system."""
    for name in names:
        if os.path.isfile(path := os.path.join(folder, name)):
            yield name
        yield from (f"{name}/{inner.replace(os.sep, '/')}" for inner in files_under(path))


def recorded_output(record: RunRecord) -> Output:
    return convert(record.config.get("output", {}), Output)


def is_ready(work: str) -> bool:
    """Whether a run has all its files in its working folder, or has begun to move them."""
    return os.path.exists(os.path.join(work, RUN_FILE))


def publish(work: str, lines: str, folder: str) -> None:
    record = read_run(work)
    assert record is not None
    if earlier := read_run(folder):
        _remove(folder, earlier)
    for name in (STAMPS_FILE, *result_names(recorded_output(record))):
        source, target = lines if name == _LINES else os.path.join(work, name), os.path.join(folder, name)
        if os.path.isdir(source):
            _move_files(source, target)
        elif os.path.exists(source):
            os.replace(source, target)


def _move_files(source: str, target: str) -> None:
    merge = os.path.lexists(target)  # with what the user keeps there
    for name in files_under(source):
        if name.endswith(PARTIAL) and os.path.basename(name)[0] == ".":  # left by a kill
            os.unlink(os.path.join(source, name))
        elif merge:
            import shutil

            os.makedirs(os.path.join(target, os.path.dirname(name)), exist_ok=True)
            shutil.move(os.path.join(source, name), os.path.join(target, name))  # the target may link to another disk
    if not merge:
        os.rename(source, target)


def _remove(folder: str, earlier: RunRecord) -> None:
    """Remove what an earlier run wrote, and nothing else."""
    output = recorded_output(earlier)
    if stamps := read_stamps(folder, earlier):
        names: Iterable[str] = stamps.results.keys() & result_files(folder, result_names(output))
    else:  # its lines name its frames, and so their files
        names = (name for id in frame_ids(os.path.join(folder, _LINES)) for name in _frame_files(id, output))
    for name in names:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(folder, name))
    for path in (os.path.join(folder, name) for name in result_names(output)):
        if os.path.isdir(path):
            for inner, _, _ in os.walk(path, topdown=False):
                with suppress(OSError):
                    os.rmdir(inner)
        elif os.path.lexists(path):
            os.unlink(path)


def _frame_files(frame_id: str, output: Output) -> Iterator[str]:
    if output.annotate:
        yield pictures.picture_name(frame_id, output)
    for format in _FRAME_FILES.keys() & output.formats:
        # DetectionOutput has one file for a whole stack.
        stems = {frame_id, re.sub(r"-\d+\Z", "", frame_id)} if format == "detection-output" else {frame_id}
        for stem in map(safe_path if format == "yolo" else safe_name, stems):
            yield from (f"{FORMAT_PATHS[format]}/{stem}{ending}" for ending in _FRAME_FILES[format])
