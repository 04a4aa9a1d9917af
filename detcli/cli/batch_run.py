"""A batch on the command line: its options, and what is said before, during and after the work."""

import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Annotated

import typer

from detcli.batch.folder import Mode, ResultFolder
from detcli.batch.job import STANDARD_OUTPUT, Job, on_threads
from detcli.batch.publish import result_names
from detcli.batch.worker import ChunkResult, Tally
from detcli.cli import terminal
from detcli.cli.pipes import while_read
from detcli.cli.progress import Failures, progress, summarise
from detcli.drawing.pictures import display_threshold
from detcli.errors import DetcliError, plural
from detcli.files.guard import suspended
from detcli.guess.checks.quick import quick_warning
from detcli.native import Engine, choose_engine, describe_engine
from detcli.readers.labels.labels import label_warnings, model_classes
from detcli.readers.results.runs import RUN_FILE, Shard

_FAILURES_SHOWN = 20  # the others are in run.json

FormatsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--format",
        metavar="FORMAT",
        help="Also write coco, csv, yolo, tflite or detection-output, beside jsonl. Repeatable.",
    ),
]
AnnotateOption = Annotated[
    bool | None,
    typer.Option("--annotate/--no-annotate", help="Write pictures and the gallery. Default: yes, if there are photos."),
]
JobsOption = Annotated[
    int | None, typer.Option("--jobs", "-j", min=1, max=1024, metavar="N", help="Threads. Default: one for each core.")
]
EngineOption = Annotated[
    Engine | None, typer.Option("--engine", help="Both give the same results. Default: native, if it was built.")
]
ResumeOption = Annotated[bool, typer.Option("--resume", help="Finish a run that was stopped.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run's results.")]
ShardOption = Annotated[
    str | None,
    typer.Option(
        "--shard", metavar="I/N", help="Do only part I of N, counting from 1, and write it to DIR/shard-I-of-N/."
    ),
]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Print only warnings and errors.")]


def choose_mode(resume: bool, overwrite: bool) -> Mode:
    if resume and overwrite:
        raise DetcliError("--resume keeps earlier work, and --overwrite replaces it.", "give one of them.")
    return "resume" if resume else "overwrite" if overwrite else "new"


def check_streaming(
    output: str | None, resume: bool, annotate: bool | None, formats: list[str] | None, saves: bool = False
) -> None:
    if output == STANDARD_OUTPUT and (resume or annotate or saves or set(formats or ()) - {"jsonl"}):
        raise DetcliError(
            "--output - streams JSON Lines and writes no file, so it cannot resume, annotate or give another format.",
            "give --output a folder.",
        )


def parse_shard(text: str | None) -> Shard | None:
    if text is None:
        return None
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise DetcliError(f'--shard "{text}": expected I/N, with I from 1 to N.', "for example: --shard 1/4")
    return Shard(int(found[1]), int(found[2]))


def run_job(
    job: Job,
    mode: Mode,
    started: float,
    threads: int | None,
    quiet: bool,
    scheduler: str | None = None,
    around: AbstractContextManager[object] | None = None,
) -> int:
    """Do a job, report on it and return the exit status. `started` is the `time.monotonic()` of the command's start.

    The work is done inside `around`, which is entered once the result folder is locked.
    """
    run = _Run(job, threads, scheduler, quiet)
    if job.folder is not None:
        run.to_folder(mode, around or nullcontext())
    if job.folder is not None or run.to_standard_output():
        run.conclude(time.monotonic() - started)
    return 1 if run.tally.failed else 0


class _Run:
    def __init__(self, job: Job, threads: int | None, scheduler: str | None, quiet: bool) -> None:
        self.job, self.threads, self.quiet = job, threads, quiet
        self.tally, self.fresh = Tally(), 0
        self.cluster = None
        if scheduler is not None:
            from detcli.batch.cluster import Cluster

            self.cluster = Cluster(scheduler)

    def to_standard_output(self) -> bool:
        """Return False if the reader left early, with all that it wanted."""

        def write(result: ChunkResult) -> None:
            terminal.write_results(result.lines)
            sys.stdout.buffer.flush()

        with while_read():
            self._work(0, write, Failures(None), self.quiet or sys.stdout.isatty())
            return True
        return False

    def to_folder(self, mode: Mode, around: AbstractContextManager[object]) -> None:
        flags = "--resume in place of --overwrite" if mode == "overwrite" else "--resume"
        again = f"to continue, repeat the command with {flags}."
        try:
            with closing(ResultFolder(self.job, mode)) as folder:
                self.tally = folder.tally
                if folder.done:
                    state = "the run had already finished" if folder.complete else "continuing"
                    self._say(f"{state}, with {plural(self.tally.frames, 'frame')} done", "resume")
                with around:
                    self._work(folder.done, folder.add, Failures(_FAILURES_SHOWN), self.quiet)
                folder.finish(self.tally)
        except KeyboardInterrupt:
            terminal.note(again, "interrupted", "bold yellow")
            raise
        except BrokenPipeError:  # of standard error
            raise
        except OSError as error:
            raise DetcliError(
                f"{self.job.folder}: the results cannot be written: {error.strerror or error}.",
                f"fix that first. Then, {again}",
            ) from None

    def _work(self, done: int, write: Callable[[ChunkResult], None], failures: Failures, quiet: bool) -> None:
        job, chunks = self.job, self.job.chunks[done:]
        self._introduce()
        failures.tell(self.tally.failed)
        total = sum(chunk.size for chunk in job.chunks)
        results = self.cluster.results(job, chunks) if self.cluster else on_threads(job.worker, chunks, self.threads)
        behind = total - sum(chunk.size for chunk in chunks)
        with suspended(), closing(results), progress(behind, total, quiet) as advance:
            for result, chunk in zip(results, chunks, strict=True):
                self.tally.add(result.tally)
                self.fresh += result.tally.frames
                failures.tell(result.tally.failed)
                write(result)
                advance(chunk.size)

    def _say(self, message: str, label: str) -> None:
        if not self.quiet:
            terminal.note(message, label, "bold")

    def _introduce(self) -> None:
        job = self.job
        if choose_engine(job.engine) != "native":
            self._say(describe_engine(job.engine), "using")
        if self.cluster:
            self._say(f"{plural(self.cluster.threads, 'thread')} at {self.cluster.address}", "using")
        if self.cluster and not self.cluster.threads:
            terminal.warn("the scheduler has no workers yet; waiting for `dask worker`.")
        if not job.worker.sizes.given:
            model, formats = job.config.model, job.config.output.formats
            fact = f"no --images or --sizes, so coordinates are those of the network's {model.input_size} input"
            # These formats are read as the photo's, and hold no size that would show otherwise.
            if "coco" in formats or ("yolo" in formats and model.resize != "stretch"):
                terminal.warn(f"{fact}, and will not fit the photos.")
            else:
                self._say(f"{fact}.", "note")
        if job.strays:
            terminal.warn(job.unread)
        plan = job.pipeline.plan(job.first_arrays)
        if plan.heads.score_columns > plan.heads.rows:  # a table may have been read across
            from detcli.frames.other_presets import other_presets

            if advice := other_presets(job.config, job.every_array(job.first_source)):
                terminal.warn(f"this config reads {plan.heads.score_columns:,} classes, but {advice}")
        parts = plan.masking, job.worker.annotator
        for warning in (quick_warning(job.pipeline, [job.first_arrays]), *(part.warning for part in parts if part)):
            if warning:
                terminal.warn(warning)

    def conclude(self, seconds: float) -> None:
        job, tally, output = self.job, self.tally, self.job.config.output
        labels = job.pipeline.labels
        for warning in label_warnings(labels, model_classes(job.pipeline.plan(job.first_arrays)), tally.by_class):
            terminal.warn(warning)
        if len(tally.score_columns) > 1:
            counts = ", ".join(f'{count} in "{frame}"' for count, frame in sorted(tally.score_columns.items()))
            terminal.warn(f"the frames differ in their number of score columns ({counts}); are they from one model?")
        if output.annotate and self.fresh and tally.pictures < tally.frames:
            missing = plural(tally.frames - tally.pictures, "frame")
            terminal.warn(f"{job.config.input.images} has no photo to annotate for {missing}.")
        if not self.quiet:
            summarise(tally, labels, seconds, self.fresh)
        if tally.undrawn:
            under = f"{plural(tally.undrawn, 'detection')} with a score under {display_threshold(output):g}"
            self._say(f"{under}; lower output.display_threshold to draw them.", "not drawn")
        if job.folder:
            paths = {name: os.path.join(job.folder, name) for name in result_names(output)}
            names = [
                f"{name}/" if os.path.isdir(path) else name for name, path in paths.items() if os.path.exists(path)
            ]
            self._say(f"{os.path.join(job.folder, '')} ({', '.join(sorted(names))})", "results")
        if tally.failed:
            record = f"; {os.path.join(job.folder, RUN_FILE)} lists them" if job.folder else ""
            total = plural(tally.frames + len(tally.failed), "frame")
            terminal.error(DetcliError(f"{len(tally.failed):,} of {total} failed{record}."))
