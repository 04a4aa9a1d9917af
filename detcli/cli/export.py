"""detcli export"""

from collections.abc import Iterator
from typing import Annotated

import typer

from detcli.analysis.result_sets import input_space
from detcli.cli import terminal
from detcli.cli.options import SetOption, SizesOption, overrides_from
from detcli.cli.pipes import while_read
from detcli.config.loading import load_config
from detcli.errors import DetcliError, plural, suggest
from detcli.files.guard import check_folder, check_target
from detcli.frames.results import FrameResult, ResultSet, open_results
from detcli.readers.labels.labels import load_labels
from detcli.readers.results.frame_result import InputSpace
from detcli.readers.results.runs import FORMAT_PATHS, RUN_FILE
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
        typer.Option("--config", "-c", metavar="FILE|PRESET", help="The config of results that have no run.json."),
    ] = None,
    settings: SetOption = None,
    scores: Annotated[bool, typer.Option("--scores", help="End each yolo line with its score.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace what is at the output path.")] = False,
) -> None:
    """Convert results, or a folder of shards, to JSON Lines, COCO results, CSV or YOLO text."""
    format = _known(format.strip().lower())
    if settings and not config:
        raise DetcliError("--set changes a config, but none is given.", "add --config.")
    loaded = load_config(config, overrides_from(settings, {})) if config else None
    found = open_results(results, sizes, load_labels(loaded.model) if loaded else None)
    if format == "yolo":
        check_folder(output, overwrite)
    elif output != "-":
        check_target(output, overwrite, [found.path, *(part.path for part in found.parts)])
    frames = _Frames(found, InputSpace(loaded.model, loaded.output.clip) if loaded else None)
    if output == "-":
        with while_read():
            for chunk in CHUNKS[format](frames):
                terminal.write_results(chunk)
    else:
        write_format(format, frames, output, yolo_scores=scores)
    _report(frames, format, output)


def _known(format: str) -> str:
    if format in TEXT_FORMATS:
        return format
    if format in FORMAT_PATHS:
        raise DetcliError(
            f"the format {format} is a framework's own tensors, which cannot be made from results.",
            f"run `detcli postprocess --format {format}`.",
        )
    raise DetcliError(f'there is no format "{format}".', suggest(format, TEXT_FORMATS))


class _Frames:
    """The frames on their way to the writer: counted, and moved onto their photos if only now the sizes are known."""

    def __init__(self, found: ResultSet, space: InputSpace | None) -> None:
        self.found = found
        self.space = input_space(found) if found.record else space  # to which the boxes may belong
        self.frames = self.detections = 0
        self.has_categories = self.left_masks = False

    def __iter__(self) -> Iterator[FrameResult]:
        for result in self.found:
            self.frames += 1
            self.detections += len(result.detections)
            self.has_categories |= result.labels.category_ids is not None
            yield self._on_photo(result) if self.found.sizes.given else result

    def _on_photo(self, result: FrameResult) -> FrameResult:
        found = self.found
        if self.space is None or found.kind == "coco":
            return result
        in_input = found.kind == "tensors" or result.size == self.space.model.input_size
        size = found.sizes.lookup(result.id) if in_input else None
        self.left_masks |= size not in (None, result.size) and result.detections.masks is not None
        return result.on_photo(self.space, size) if size else result


def _report(frames: _Frames, format: str, output: str) -> None:
    found = frames.found
    if failed := found.failed:
        names = ", ".join(frame.id for frame in failed[:5]) + ", ..." * (len(failed) > 5)
        terminal.warn(f"{plural(len(failed), 'frame')} failed in the run, and cannot be exported: {names}")
    if frames.space and not found.sizes.given:
        if found.kind == "tensors" and frames.space.model.resize != "stretch":
            terminal.warn("the boxes are fractions of the network's input, letterbox included. Add --sizes to undo it.")
        elif found.kind == "jsonl" and found.record and format in ("coco", "yolo"):
            terminal.warn("the run had no photo sizes, so the boxes refer to the network's input. Add --sizes.")
    if frames.left_masks and format == "jsonl":
        terminal.warn(
            "the boxes were moved to the photos, but the masks still have the network input's size. For masks on the "
            "photos, run postprocess again with --sizes."
        )
    if format == "coco" and found.kind != "coco" and not (found.record or found.labels):
        rule = "follows from its label" if frames.has_categories else "is its class_id"
        terminal.note(
            f"with no {RUN_FILE}, a detection's category_id {rule}; add --config to use the run's labels.", "note"
        )
    if output != "-":
        counts = f"{plural(frames.detections, 'detection')} in {plural(frames.frames, 'frame')}"
        shards = f" of {len(found.parts)} shards" * (len(found.parts) > 1)
        terminal.note(f"wrote {counts}{shards} to {output}")
