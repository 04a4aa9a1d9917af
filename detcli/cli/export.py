"""detcli export"""

import os
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from detcli.cli import terminal
from detcli.cli.options import SetOption, SizesOption, overrides_from
from detcli.config.loading import load_config
from detcli.errors import DetcliError, suggest
from detcli.readers.labels import load_labels
from detcli.readers.results import FrameResult, ResultSet, open_results
from detcli.readers.runs import FORMAT_PATHS, RUN_FILE
from detcli.writers.formats import CHUNKS, TEXT_FORMATS, write_format


def command(
    results: Annotated[
        str, typer.Argument(metavar="RESULTS", help="A result folder, a folder of shards, or a file of results.")
    ],
    format: Annotated[str, typer.Option("--format", "-f", metavar="|".join(TEXT_FORMATS), help="What to write.")],
    output: Annotated[
        str,
        typer.Option("--output", "-o", metavar="PATH", help="A file, or - for standard output; for yolo, a folder."),
    ],
    sizes: SizesOption = None,
    config: Annotated[
        str | None,
        typer.Option("--config", "-c", metavar="FILE|PRESET", help="For labels and category ids, with no run.json."),
    ] = None,
    settings: SetOption = None,
    scores: Annotated[bool, typer.Option("--scores", help="End each yolo line with its score.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace what is at the output path.")] = False,
) -> None:
    """Write a result set, or a folder of shards, as JSON Lines, COCO results, CSV or YOLO text."""
    format = _known(format.strip().lower())
    if settings and not config:
        raise DetcliError("--set changes a config, but none is given.", "add --config.")
    labels = load_labels(load_config(config, overrides_from(settings, {})).model) if config else None
    found = open_results(results, sizes, labels)
    _check_target(output, format, found, [sizes, config], overwrite)
    tally = _Tally(found)
    if output == "-":
        sys.stdout.buffer.writelines(CHUNKS[format](tally))
        sys.stdout.flush()
    else:
        write_format(format, tally, output, yolo_scores=scores)
    _report(tally, format, output)


def _known(format: str) -> str:
    if format in TEXT_FORMATS:
        return format
    if format in FORMAT_PATHS:
        raise DetcliError(
            f"the format {format} holds a framework's own tensors, which results cannot give back.",
            f"run `detcli postprocess --format {format}`.",
        )
    raise DetcliError(f'there is no format "{format}".', suggest(format, TEXT_FORMATS))


def _check_target(output: str, format: str, found: ResultSet, others: list[str | None], overwrite: bool) -> None:
    if format == "yolo" and (output == "-" or os.path.isfile(output)):
        raise DetcliError(f"{output}: yolo is a file for each frame, so --output must be a folder.")
    if output == "-" or not os.path.exists(output):
        return
    if format != "yolo" and os.path.isdir(output):
        raise DetcliError(
            f"{output} is a folder.", f"name a file, such as {os.path.join(output, FORMAT_PATHS[format])}"
        )
    inputs = [*others, None if found.parts else found.path]
    for part in found.parts:
        inputs += [part.path, os.path.join(os.path.dirname(part.path), RUN_FILE)]
    if any(path and os.path.exists(path) and os.path.samefile(path, output) for path in inputs):
        raise DetcliError(f"{output} is one of this command's inputs.", "choose another --output.")
    taken = any(os.scandir(output)) if os.path.isdir(output) else os.path.isfile(output) and os.path.getsize(output)
    if taken and not overwrite:
        state = "is not empty" if format == "yolo" else "already exists"
        raise DetcliError(f"{output} {state}.", "add --overwrite, or choose another --output.")


class _Tally:
    """Counts the frames on their way to the writer."""

    def __init__(self, found: ResultSet) -> None:
        self.found = found
        self.frames = self.detections = 0
        self.has_categories = False

    def __iter__(self) -> Iterator[FrameResult]:
        for result in self.found:
            self.frames += 1
            self.detections += len(result.detections)
            self.has_categories |= result.labels.category_ids is not None
            yield result


def _report(tally: _Tally, format: str, output: str) -> None:
    found = tally.found
    if failed := found.failed:
        names = ", ".join(frame.id for frame in failed[:5]) + ", ..." * (len(failed) > 5)
        terminal.warn(f"{_counted(len(failed), 'frame')} failed in the run, and cannot be exported: {names}")
    if format == "coco" and found.kind != "coco" and not (found.record or found.labels):
        rule = "follows from its label" if tally.has_categories else "is its class_id"
        terminal.note(
            f"there is no {RUN_FILE}, so a detection's category_id {rule}; --config gives the run's own.", "note"
        )
    shards = f" of {len(found.parts)} shards" * (len(found.parts) > 1)
    if output != "-":
        counts = f"{_counted(tally.detections, 'detection')} in {_counted(tally.frames, 'frame')}"
        terminal.note(f"Wrote {counts}{shards} to {output}")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
