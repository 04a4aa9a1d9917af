"""detcli export"""

from collections.abc import Iterable, Iterator
from typing import Annotated

import typer

from detcli.analysis.result_sets import input_space
from detcli.cli import terminal
from detcli.cli.options import SetOption, SizesOption, overrides_from
from detcli.cli.pipes import while_read
from detcli.config.loading import load_config
from detcli.config.overrides import split_key, to_plain
from detcli.config.schema import Input
from detcli.errors import DetcliError, plural, suggest
from detcli.files.guard import check_folder, check_target
from detcli.files.writing import replacing
from detcli.frames.named import note_config
from detcli.frames.results import FrameResult, ResultSet, open_results
from detcli.frames.sizes import ImageSizes
from detcli.readers.labels.labels import load_labels
from detcli.readers.photos import photo_size
from detcli.readers.results.frame_result import InputSpace
from detcli.readers.results.runs import FORMAT_PATHS, RUN_FILE
from detcli.writers.datasets import DATASETS, write_dataset
from detcli.writers.formats import CHUNKS, TEXT_FORMATS, write_format
from detcli.writers.labelled import Labelled

_FORMATS = (*TEXT_FORMATS, *DATASETS)
_WEAK = 0.1  # a score that suits AP, but is nearly always a false label


def command(
    results: Annotated[
        str, typer.Argument(metavar="RESULTS", help="A result folder, a folder of shards, or a file of results.")
    ],
    format: Annotated[
        str, typer.Option("--format", "-f", metavar="FORMAT", help=f"What to write: {', '.join(_FORMATS)}.")
    ],
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A file, or - for standard output; for yolo and data sets, a folder.",
        ),
    ],
    sizes: SizesOption = None,
    images: Annotated[
        str | None,
        typer.Option("--images", metavar="DIR", help="The photos, if not the run's: for data sets and sizes."),
    ] = None,
    config: Annotated[
        str | None,
        typer.Option("--config", "-c", metavar="FILE|PRESET", help="The config of results that have no run.json."),
    ] = None,
    settings: SetOption = None,
    scores: Annotated[bool, typer.Option("--scores", help="End each yolo line with its score.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace what is at the output path.")] = False,
) -> None:
    """Convert results, or a folder of shards, to another format, or to a data set of labels to correct and train on."""
    format = _known(format.strip().lower())
    if settings and not config:
        raise DetcliError("--set changes a config, but none is given.", "add --config.")
    if other := [key for key in overrides_from(settings, {}) if split_key(key)[0] not in ("model", "output")]:
        raise DetcliError(
            f"export changes no detection, so --set {other[0]} would have no effect.",
            "give it to `detcli postprocess`, and export those results.",
        )
    if scores and format in DATASETS:
        raise DetcliError("a data set has no scores.", "leave out --scores, or write the format yolo.")
    loaded = load_config(config, overrides_from(settings, {})) if config else None
    note_config(to_plain(loaded) if loaded else {})
    given = ImageSizes(Input(sizes=sizes, images=images))
    found = open_results(results, given, load_labels(loaded.model) if loaded else None)
    if _is_folder(format, output):
        check_folder(output, overwrite)
    elif output != "-":
        check_target(output, overwrite, [found.path, *(part.path for part in found.parts)])
    frames = _Frames(found, InputSpace(loaded.model, loaded.output.clip) if loaded else None)
    if format in DATASETS:
        _write_dataset(frames, format, output)
    elif format == "yolo":
        write_format(format, frames, output, yolo_scores=scores)
    else:
        _write_file(CHUNKS[format](frames), output)
    _report(frames, format, output)


def _is_folder(format: str, output: str) -> bool:
    """A data set that is one file is written alone, without the photos, if the output is named as that file."""
    if format not in DATASETS:
        return format == "yolo"
    extension = DATASETS[format].extension
    return not (extension and (output == "-" or output.lower().endswith(extension)))


def _write_file(chunks: Iterable[bytes], output: str) -> None:
    if output == "-":
        with while_read():
            for chunk in chunks:
                terminal.write_results(chunk)
    else:
        with replacing(output) as file:
            file.writelines(chunks)


def _write_dataset(frames: "_Frames", format: str, output: str) -> None:
    found = frames.found
    if frames.space and found.record and not found.sizes.given:
        raise DetcliError("the boxes refer to the network's input, not to the photos.", "give --images or --sizes.")
    photos = found.sizes if found.sizes.input.images or not found.photos else ImageSizes(Input(images=found.photos))
    labelled = Labelled(frames, photos.any_photo)
    if _is_folder(format, output):
        write_dataset(DATASETS[format], labelled, output)
    else:
        [(_, chunks)] = DATASETS[format].files(labelled)
        _write_file(chunks, output)
    if bare := labelled.without_photo:
        terminal.warn(
            f'no photo was found for {plural(len(bare), "frame")}, such as "{bare[0]}", so the labels name a .jpg that '
            "may not be there. Give the photos' folder with --images."
        )
    if frames.weak:
        terminal.warn(
            f"{frames.weak:,} of these labels have a score under {_WEAK}. For fewer to correct, run "
            "`detcli postprocess` with a higher nms.score_threshold first."
        )
    if labelled.without_area:
        terminal.warn(f"detections without an area were left out: {labelled.without_area:,}.")
    if labelled.has_shapes and format == "voc":
        terminal.warn("Pascal VOC has only upright boxes. For masks, keypoints and angles, choose another format.")


def _known(format: str) -> str:
    if format in _FORMATS:
        return format
    if format in FORMAT_PATHS:
        raise DetcliError(
            f"the format {format} is a framework's own tensors, which cannot be made from results.",
            f"run `detcli postprocess --format {format}`.",
        )
    raise DetcliError(f'there is no format "{format}".', suggest(format, _FORMATS))


class _Frames:
    """The frames on their way to the writer: counted, and moved onto their photos if only now the sizes are known."""

    def __init__(self, found: ResultSet, space: InputSpace | None) -> None:
        self.found = found
        self.space = input_space(found) if found.record else space  # to which the boxes may belong
        self.frames = self.detections = self.weak = 0
        self.has_categories = self.left_masks = False

    def __iter__(self) -> Iterator[FrameResult]:
        for result in self.found:
            self.frames += 1
            self.detections += len(result.detections)
            self.weak += int((result.detections.scores < _WEAK).sum())
            self.has_categories |= result.labels.category_ids is not None
            placed = self._on_photo(result) if self.found.sizes.given else result
            if (photo := self.found.sizes.photo(result.id)) and (size := photo_size(photo)) != placed.size:
                raise DetcliError(
                    f'the frame "{result.id}" is {placed.size}, but {photo} is {size}.',
                    "give the photos of the run; if the boxes refer to the network's input, add --config.",
                )
            yield placed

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
