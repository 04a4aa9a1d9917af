"""detcli compare"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from detcli.analysis.compare.accuracy import measure_accuracy
from detcli.analysis.compare.aligning import align
from detcli.analysis.compare.gate import Limits
from detcli.analysis.compare.report import Comparison, Judged, compare
from detcli.analysis.result_sets import short_names
from detcli.cli import terminal
from detcli.cli.compare_report import print_comparison
from detcli.cli.gallery import GalleryOption, save_gallery
from detcli.cli.gates import limit_option
from detcli.cli.options import (
    ImagesOption,
    JsonOption,
    PatternOption,
    RedrawOption,
    SetOption,
    SizesOption,
    config_from,
    overrides_from,
)
from detcli.cli.pipes import while_read
from detcli.config.schema import Input
from detcli.errors import DetcliError
from detcli.files.guard import check_folder, check_target
from detcli.files.writing import safe_name
from detcli.frames.results import ResultSet, open_results
from detcli.frames.sizes import ImageSizes
from detcli.models.graphs.loading import is_model
from detcli.readers.results.formats import FORMATS

if TYPE_CHECKING:
    from detcli.analysis.evaluate.truth import GroundTruth
    from detcli.analysis.quantization.report import Costs

_KINDS = ", ".join(["a result folder", *(format.words for format in FORMATS)])


def command(
    a: Annotated[
        str, typer.Argument(metavar="A", help=f"The reference: {_KINDS}; with --config, a dump or the float model.")
    ],
    b: Annotated[str, typer.Argument(metavar="B", help="The results to check, of any of those kinds.")],
    exact: Annotated[
        bool,
        typer.Option(
            "--exact",
            help="The gate for a port: require the same frames, detections, classes, labels and masks, with "
            "coordinates within 0.01 pixels and scores within 0.00001.",
        ),
    ] = False,
    quantized: Annotated[
        bool,
        typer.Option(
            "--quantized",
            help="The gate for float against int8: B must keep the confident boxes, and keep them in place.",
        ),
    ] = False,
    subset: Annotated[bool, typer.Option("--subset", help="Judge only the frames that both sets have.")] = False,
    min_match: Annotated[
        float | None, limit_option("--min-match", "SHARE", "The share of all boxes that must match. Default: 0.98.")
    ] = None,
    min_class_match: Annotated[
        float | None, limit_option("--min-class-match", "SHARE", "The share of each class's boxes that must match.")
    ] = None,
    min_iou: Annotated[
        float | None, limit_option("--min-iou", "IOU", "The IoU at which two boxes match. Default: 0.5.", least=0.01)
    ] = None,
    max_score_error: Annotated[
        float | None, limit_option("--max-score-error", "ERROR", "How far any score may be off.", most=None)
    ] = None,
    max_box_error: Annotated[
        float | None, limit_option("--max-box-error", "PIXELS", "How far any edge of a box may be off.", most=None)
    ] = None,
    max_keypoint_error: Annotated[
        float | None, limit_option("--max-keypoint-error", "PIXELS", "How far any keypoint may be off.", most=None)
    ] = None,
    min_mask_iou: Annotated[
        float | None, limit_option("--min-mask-iou", "IOU", "The IoU that every pair of masks must reach.")
    ] = None,
    max_ap_loss: Annotated[
        float | None, limit_option("--max-ap-loss", "AP", "How much AP B may lose, as in 0.01; needs --annotations.")
    ] = None,
    config: Annotated[
        str | None,
        typer.Option(
            "--config",
            "-c",
            metavar="FILE|PRESET",
            help="B is a tensor dump, and A the float model or its dump: judge them as --quantized does, "
            "and find the tensor or the input that costs accuracy.",
        ),
    ] = None,
    annotations: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Ground truth, for the AP of A and B; with --config, also each tensor's cost."
        ),
    ] = None,
    settings: SetOption = None,
    draw: Annotated[
        str | None, typer.Option("--draw", metavar="DIR", help="Draw both sets on the worst frames; needs --images.")
    ] = None,
    gallery: GalleryOption = None,
    overwrite: RedrawOption = False,
    images: ImagesOption = None,
    sizes: SizesOption = None,
    pattern: PatternOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check that two sets of results agree and say how they differ; or, with --config, judge a tensor dump."""
    limits = Limits.given(
        exact,
        quantized or (config is not None and not exact),
        min_match=min_match,
        min_class_match=min_class_match,
        min_iou=min_iou,
        max_score_error=max_score_error,
        max_box_error=max_box_error,
        max_keypoint_error=max_keypoint_error,
        min_mask_iou=min_mask_iou,
        max_ap_loss=max_ap_loss,
    )
    if is_model(b) or (is_model(a) and config is None):
        raise DetcliError(
            "a model can be compared only with a dump of its tensors, and the config for that.",
            "the order is: detcli compare MODEL DUMP --config CONFIG. `detcli init --from MODEL --tensors DUMP "
            "--images PHOTOS` writes the config.",
        )
    if (settings or pattern) and config is None:
        raise DetcliError(
            f"{'--set' if settings else '--pattern'} changes a config, but none is given.", "add --config."
        )
    if max_ap_loss is not None and not annotations:
        raise DetcliError("--max-ap-loss needs the ground truth.", "give it with --annotations.")
    loaded = None if config is None else config_from(config, settings, None, images, sizes, pattern)
    images = loaded.input.images if loaded else images
    _check_outputs(draw, gallery, images, overwrite)
    photos = ImageSizes(Input(images=images, sizes=sizes))
    truth = _ground_truth(annotations) if annotations else None
    if loaded:
        from detcli.analysis.quantization.report import compare_dumps
        from detcli.cli.compare_dumps import print_costs, tell_costs

        costs, judged = compare_dumps(
            a, b, loaded, limits, truth, subset, "model.resize" in overrides_from(settings, {})
        )
        tell_costs(costs)
        report: Comparison | Costs = costs
        sets: Sequence[ResultSet] = ()
    else:
        sets = _open_sets(a, b, photos, annotations)
        aligned = align(sets[0], sets[1], photos, subset)
        judged = compare(aligned, limits, measure_accuracy(aligned, truth, subset) if truth else None)
        report = judged.report
    for warning in report.warnings:
        terminal.warn(warning)
    if draw:
        _draw(judged, photos, draw, overwrite)
    if gallery:
        from detcli.analysis.compare.gallery import compared

        save_gallery(gallery, compared(judged, short_names(a, b)), images, *sets)
    with while_read():
        if as_json:
            terminal.print_json(report)
        elif loaded:
            print_costs(costs)
        else:
            print_comparison(judged.report)
    raise typer.Exit(0 if report.agree else 1)


def _check_outputs(draw: str | None, gallery: str | None, images: str | None, overwrite: bool) -> None:
    if draw and not images:
        raise DetcliError("--draw needs the photos.", "name their folder with --images.")
    if draw and images and os.path.realpath(draw) == os.path.realpath(images):
        raise DetcliError(f"{draw} holds the photos themselves.", "give --draw a folder of its own.")
    if gallery is not None:
        check_folder(gallery, overwrite)


def _open_sets(a: str, b: str, photos: ImageSizes, annotations: str | None) -> list[ResultSet]:
    """The readers get only what names the frames; `align` looks sizes up once both sets have said what they know."""
    sets = [open_results(path, photos if photos.annotated else None) for path in (a, b)]
    if annotations and not photos.input.sizes and any(each.kind == "coco" for each in sets):
        return [open_results(path, annotations) for path in (a, b)]  # their ids are the annotations'
    return sets


def _ground_truth(path: str) -> "GroundTruth":
    from detcli.analysis.evaluate.truth import GroundTruth

    return GroundTruth(path)


def _draw(judged: Judged, photos: ImageSizes, folder: str, overwrite: bool) -> None:
    from detcli.analysis.compare.picture import draw_both
    from detcli.drawing.annotating import save_picture

    worst = [judged.aligned.frames[at] for at in judged.order[: len(judged.report.worst_frames)]]
    paths = [os.path.join(folder, f"{safe_name(frame.id)}.jpg") for frame in worst]
    for path in paths:
        check_target(path, overwrite)
    for frame, path in zip(worst, paths, strict=True):
        if photo := photos.photo(frame.id):
            save_picture(draw_both(frame, judged.pairing.of(frame)[1], judged.aligned.names, photo), path)
            terminal.note(f"wrote {path}")
        else:
            terminal.warn(f'{photos.input.images} has no photo named "{frame.id}", so it is not drawn.')
    if not worst:
        terminal.note("no frame differs, so nothing is drawn")
