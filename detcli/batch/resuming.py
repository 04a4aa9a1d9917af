"""Whether the work in a result folder is that of this job, so that `--resume` may keep it."""

import os
import zlib
from collections.abc import Iterable
from contextlib import closing

import msgspec

from detcli import __version__
from detcli.api import Pipeline
from detcli.batch.chunks import Chunk
from detcli.batch.job import Job, on_threads
from detcli.batch.publish import result_names
from detcli.batch.stamps import read_stamps
from detcli.batch.worker import Worker
from detcli.config.loading import named_files
from detcli.config.overrides import to_plain
from detcli.errors import DetcliError, first_few
from detcli.readers.results.identity import INPUTS, Identity, differences, identity
from detcli.readers.results.runs import FORMAT_PATHS, RunRecord

_FILES_SHOWN = 8
_VERSION = "detcli's version"


def begun_identity(job: Job, checksums: dict[str, int]) -> Identity:
    """Return what a run's log starts with: its identity, with how it is cut into chunks, and by which version."""
    layout = msgspec.json.encode([(len(chunk.sources), chunk.start, chunk.stop) for chunk in job.chunks])
    inputs = f"{job.inputs}-{zlib.crc32(layout):08x}"
    return {_VERSION: __version__} | identity(to_plain(job.config), inputs, checksums)


def check_begun(job: Job, checksums: dict[str, int], begun: Identity) -> None:
    _check_identity(job, begun, begun_identity(job, checksums))


def check_chunk(job: Job, chunk: Chunk, stamp: int) -> None:
    """Refuse if a finished chunk's files have other sizes or modification times than when it was done."""
    if stamp != job.worker.with_saved(job.worker.stamp(chunk), chunk):
        first, last = chunk.sources[0].id, chunk.sources[-1].id
        span = f'the frame "{first}"' if first == last else f'the frames "{first}" to "{last}"'
        listed = first_few(job.worker.files(chunk), _FILES_SHOWN)
        saved = ", or its saved tensors or inputs were changed or removed" if chunk.sources[0].saves else ""
        raise _refusal(job, f"the size or modification time of a file has changed{saved}, in {span} ({listed})")


def check_finished(job: Job, checksums: dict[str, int], record: RunRecord) -> None:
    assert job.folder is not None
    _check_identity(job, record.identity, identity(to_plain(job.config), job.inputs, checksums))
    stamps = read_stamps(job.folder, record)
    if stamps is None:
        _check_by_running(job, job.folder, record)
        return
    _check_results(job, stamps.changed_results(job.folder))
    _check_identity(job, {INPUTS: len(stamps.chunks)}, {INPUTS: len(job.chunks)})
    for chunk, stamp in zip(job.chunks, stamps.chunks, strict=True):
        check_chunk(job, chunk, stamp)


def _check_by_running(job: Job, folder: str, record: RunRecord) -> None:
    """A copy of a folder may lack the stamps. Then the only proof is that the frames give the same lines again."""
    # A folder such as annotated/ is not made where no frame has a file for it.
    names = [name for name in result_names(job.config.output) if "." in name]
    _check_results(job, (path for name in names if not os.path.exists(path := os.path.join(folder, name))))
    output = msgspec.structs.replace(job.config.output, formats=("jsonl",), annotate=False)
    worker = Worker(Pipeline(msgspec.structs.replace(job.config, output=output), job.engine), None)
    path = os.path.join(folder, FORMAT_PATHS["jsonl"])
    with open(path, "rb") as lines, closing(on_threads(worker, job.chunks, None)) as results:
        if any(lines.read(len(result.lines)) != result.lines for result in results) or lines.read(1):
            raise _refusal(job, f"{path} does not match the inputs any more, so it or an input has changed")


def _check_identity(job: Job, then: Identity, now: Identity) -> None:
    files = named_files(job.config)
    if changed := [f"{key} ({files[key]})" if key in files else key for key in differences(then, now)]:
        raise _refusal(job, f"the config or inputs have changed, in {', '.join(changed)}")


def _check_results(job: Job, changed: Iterable[str]) -> None:
    for path in changed:
        fate = "changed" if os.path.exists(path) else "removed"
        raise DetcliError(f"{job.folder}: cannot resume: {path} was {fate}.", "start again with --overwrite.")


def _refusal(job: Job, reason: str) -> DetcliError:
    hint = "run with the same config and inputs, or start again with --overwrite."
    return DetcliError(f"{job.folder}: cannot resume: {reason}.", hint)
