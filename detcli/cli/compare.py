"""detcli compare"""

import os
from typing import Annotated

import typer

from detcli.analysis.compare.aligning import Aligned, align
from detcli.analysis.compare.gallery import compared
from detcli.analysis.compare.gate import Limits
from detcli.analysis.compare.pairing import PairedFrame
from detcli.analysis.compare.report import compare
from detcli.cli import terminal
from detcli.cli.compare_report import print_comparison
from detcli.cli.gallery import GalleryOption, save_gallery
from detcli.cli.gates import limit_option
from detcli.cli.options import ImagesOption, JsonOption, RedrawOption, SetOption, SizesOption, config_from
from detcli.cli.pipes import while_read
from detcli.config.schema import Input
from detcli.errors import DetcliError
from detcli.files.guard import check_folder, check_target
from detcli.files.writing import safe_name
from detcli.frames.results import open_results
from detcli.frames.sizes import ImageSizes

_KINDS = "a result folder, JSON Lines, COCO results, TFLite's four output tensors or DetectionOutput rows"


def command(
    a: Annotated[str, typer.Argument(metavar="A", help=f"The reference: {_KINDS}.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The results to check, of any of those kinds.")],
    exact: Annotated[
        bool,
        typer.Option(
            "--exact",
            help="The gate for a port: require the same frames, detections, classes, labels and masks, with "
            "coordinates within 0.01 pixels and scores within 0.00001.",
        ),
    ] = False,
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
    config: Annotated[
        str | None,
        typer.Option(
            "--config",
            "-c",
            metavar="FILE|PRESET",
            help="A and B are tensor dumps of one model, such as float and int8: find the tensor that costs accuracy.",
        ),
    ] = None,
    annotations: Annotated[
        str | None, typer.Option(metavar="FILE", help="With --config: COCO annotations, for each tensor's cost in AP.")
    ] = None,
    settings: SetOption = None,
    draw: Annotated[
        str | None, typer.Option("--draw", metavar="DIR", help="Draw both sets on the worst frames; needs --images.")
    ] = None,
    gallery: GalleryOption = None,
    overwrite: RedrawOption = False,
    images: ImagesOption = None,
    sizes: SizesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check that two sets of results agree and say how they differ; or, with --config, two tensor dumps."""
    limits = Limits.given(
        exact,
        min_match=min_match,
        min_class_match=min_class_match,
        min_iou=min_iou,
        max_score_error=max_score_error,
        max_box_error=max_box_error,
        max_keypoint_error=max_keypoint_error,
        min_mask_iou=min_mask_iou,
    )
    if config is not None:
        from detcli.cli.compare_dumps import report_costs

        if limits != Limits() or draw or gallery:
            raise DetcliError("--config compares tensors, so it takes no limit, --exact, --draw or --gallery.")
        raise report_costs(a, b, config_from(config, settings, None, images, sizes, None), annotations, as_json)
    if annotations or settings:
        raise DetcliError("--annotations and --set belong to --config.", "to score results, use `detcli eval`.")
    if draw and not images:
        raise DetcliError("--draw needs the photos.", "name their folder with --images.")
    if draw and images and os.path.realpath(draw) == os.path.realpath(images):
        raise DetcliError(f"{draw} holds the photos themselves.", "give --draw a folder of its own.")
    if gallery is not None:
        check_folder(gallery, overwrite)
    photos = ImageSizes(Input(images=images, sizes=sizes))
    # The readers get only what names the frames; `align` looks sizes up once both sets have said what they know.
    named = photos if photos.annotated else None
    sets = open_results(a, named), open_results(b, named)
    aligned = align(*sets, photos)
    comparison, frames = compare(aligned, limits)
    for warning in comparison.warnings:
        terminal.warn(warning)
    if draw:
        _draw(aligned, frames[: len(comparison.worst_frames)], photos, draw, overwrite)
    if gallery:
        save_gallery(gallery, compared(aligned, frames, limits, (a, b)), images, *sets)
    with while_read():
        if as_json:
            terminal.print_json(comparison)
        else:
            print_comparison(comparison)
    raise typer.Exit(0 if comparison.agree else 1)


def _draw(aligned: Aligned, worst: list[PairedFrame], photos: ImageSizes, folder: str, overwrite: bool) -> None:
    from detcli.analysis.compare.picture import draw_both
    from detcli.drawing.annotating import save_picture

    paths = [os.path.join(folder, f"{safe_name(each.both.id)}.jpg") for each in worst]
    for path in paths:
        check_target(path, overwrite)
    for each, path in zip(worst, paths, strict=True):
        frame, pairs = each.both, each.match
        if photo := photos.photo(frame.id):
            save_picture(draw_both(frame, pairs, aligned.names, photo), path)
            terminal.note(f"wrote {path}")
        else:
            terminal.warn(f'{photos.input.images} has no photo named "{frame.id}", so it is not drawn.')
    if not worst:
        terminal.note("no frame differs, so nothing is drawn")
