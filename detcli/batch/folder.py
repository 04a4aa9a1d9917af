"""A run into a result folder. Nothing there changes until every frame is done; docs/batches.md has the promises."""

import os
from typing import Any, Literal

from detcli.batch.checksums import job_checksums
from detcli.batch.job import Job
from detcli.batch.journal import Journal, delete
from detcli.batch.publish import is_ready, publish, recorded_output, result_files, result_names
from detcli.batch.resuming import begun_identity, check_begun, check_chunk, check_finished
from detcli.batch.stamps import Stamps, result_stamp
from detcli.batch.worker import ChunkResult, Tally
from detcli.config.overrides import to_plain
from detcli.errors import DetcliError
from detcli.files.guard import spare_inputs, suspended
from detcli.files.writing import PARTIAL, replacing
from detcli.native import describe_engine
from detcli.readers.results.runs import (
    FORMAT_PATHS,
    RUN_FILE,
    UNFINISHED,
    Counts,
    RunRecord,
    read_run,
    working_folder_mark,
)

Mode = Literal["new", "resume", "overwrite"]

_MAY_REPLACE = "--overwrite"  # in the log's settings
_WAYS_OUT = (
    "--overwrite replaces them, and --resume finishes a run that was stopped. "
    "To gather results in a loop, use --output - >> all.jsonl."
)


class ResultFolder:
    """Holds the folder's lock from when it is made. `done` chunks, which came to `tally`, need no more work."""

    def __init__(self, job: Job, mode: Mode) -> None:
        assert job.folder is not None
        self.job, self.path = job, job.folder
        self.done, self.tally = 0, Tally()
        self.complete = False  # --resume found nothing left to do
        if os.path.lexists(self.path) and not os.path.isdir(self.path):
            raise DetcliError(
                f"{self.path}: this is a file, but --output names a folder.",
                "to write to standard output, use --output -",
            )
        self._spare_inputs()
        self._checksums = job_checksums(job)
        self._stamps: list[int] = []  # of the chunks that are done
        self.journal = Journal(os.path.join(self.path, UNFINISHED))
        if is_ready(self.journal.folder) and mode != "new":
            publish(self.journal.folder, self.journal.lines_path, self.path)
        begun = self.journal.settings() if os.path.exists(self.journal.lines_path) or mode == "new" else None
        try:
            with suspended():
                self._start(mode, begun)
        except DetcliError:
            if begun is None:
                self.journal.remove()
            self.close()
            raise

    def _start(self, mode: Mode, begun: dict[str, Any] | None) -> None:
        if begun and mode == "new":
            raise DetcliError(f"{self.path} holds the results of a run that has not finished.", _WAYS_OUT)
        earlier = read_run(self.path)
        if mode == "resume" and begun:
            self._go_on(begun)
        elif mode == "resume" and earlier:
            check_finished(self.job, self._checksums, earlier)
            self.complete, self.done = True, len(self.job.chunks)
            self.tally = Tally(earlier.counts.frames, earlier.counts.by_class, earlier.failed)
        else:
            if mode != "overwrite":
                self._check_free()
            self.journal.begin(begun_identity(self.job, self._checksums) | {_MAY_REPLACE: mode == "overwrite"})

    def _go_on(self, begun: dict[str, Any]) -> None:
        if not begun.pop(_MAY_REPLACE, False):
            self._check_free()  # files may have been put here since
        check_begun(self.job, self._checksums, begun)
        for entry in self.journal.entries():
            check_chunk(self.job, self.job.chunks[self.done], entry.stamp)
            self._stamps.append(entry.stamp)
            self.tally.add(entry.tally)
            self.done += 1

    def add(self, result: ChunkResult) -> None:
        self.journal.add(result)
        self._stamps.append(result.stamp)

    def close(self) -> None:
        self.journal.close()

    def finish(self, tally: Tally) -> None:
        """Make the other formats from the lines, and put everything in its place. `tally` is the whole run's."""
        job, work = self.job, self.journal.folder
        self.journal.close_files()
        if not self.complete:
            if tally.failed and not tally.frames and not job.shard:
                self.journal.remove()
                raise DetcliError(f"every frame fails. The first error: {tally.failed[0].error}", tally.failed[0].hint)
            record = self._record(tally)
            with suspended():
                self._derive(record)
                self._stamp()
                with replacing(os.path.join(work, RUN_FILE)) as file:
                    file.write(record.encode())
            publish(work, self.journal.lines_path, self.path)
        self.journal.remove()

    def _record(self, tally: Tally) -> RunRecord:
        job, by_class = self.job, dict(sorted(tally.by_class.items()))
        return RunRecord(
            engine=describe_engine(job.engine),
            shard=job.shard,
            inputs=job.inputs,
            checksums=self._checksums,
            counts=Counts(
                frames=tally.frames, failed=len(tally.failed), detections=sum(by_class.values()), by_class=by_class
            ),
            failed=tally.failed,
            config=to_plain(job.config),
            labels=job.pipeline.labels.in_categories(job.worker.sizes.categories),
            image_ids=job.worker.sizes.image_ids(source.id for source in job.sources),
        )

    def _derive(self, record: RunRecord) -> None:
        output, sizes, work = self.job.config.output, self.job.worker.sizes, self.journal.folder
        formats = [format for format in output.formats if format in ("coco", "csv", "yolo")]
        if not (formats or output.annotate):
            return
        from detcli.frames.results import ResultSet
        from detcli.readers.results.formats import JSONL
        from detcli.readers.results.runs import Part
        from detcli.writers.formats import write_format

        results = ResultSet(work, JSONL, [Part(self.journal.lines_path, record)], sizes, None)
        for format in formats:
            delete(path := os.path.join(work, FORMAT_PATHS[format]))
            write_format(format, results, path)
        if output.annotate:
            from detcli.drawing.gallery.folders import write_run_gallery

            write_run_gallery(work, results, output)

    def _stamp(self) -> None:
        work, lines = self.journal.folder, FORMAT_PATHS["jsonl"]
        names = (
            name for name in result_files(work, result_names(self.job.config.output)) if not name.endswith(PARTIAL)
        )
        results = {name: result_stamp(name, os.path.join(work, name)) for name in names}
        results[lines] = result_stamp(lines, self.journal.lines_path)
        Stamps(self._stamps, results, working_folder_mark(self.path)).write(work)

    def _check_free(self) -> None:
        paths = {name: os.path.join(self.path, name) for name in result_names(self.job.config.output)}
        if taken := [
            name for name, path in paths.items() if (os.listdir(path) if os.path.isdir(path) else os.path.lexists(path))
        ]:
            raise DetcliError(f"{self.path} holds earlier results ({', '.join(taken)}).", _WAYS_OUT)

    def _spare_inputs(self) -> None:
        """Refuse a run whose results would lie on, or among, what it reads."""
        with suspended():  # the earlier record is no input
            earlier = read_run(self.path)
        names = result_names(self.job.config.output) + (result_names(recorded_output(earlier)) if earlier else [])
        spare_inputs(os.path.join(self.path, name) for name in result_files(self.path, {*names, UNFINISHED}))
