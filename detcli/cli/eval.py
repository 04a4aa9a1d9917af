"""detcli eval"""

from typing import Annotated

import msgspec
import typer

from detcli.analysis.evaluate.gate import ap_failures
from detcli.analysis.evaluate.report import evaluate
from detcli.analysis.evaluate.truth import GroundTruth
from detcli.cli import terminal
from detcli.cli.eval_report import print_evaluation
from detcli.cli.gallery import GalleryOption, save_gallery
from detcli.cli.gates import limit_option
from detcli.cli.options import JsonOption, RedrawOption, numbers_from
from detcli.cli.pipes import while_read
from detcli.config.schema import Input
from detcli.errors import DetcliError, import_extra
from detcli.files.guard import check_folder, check_target
from detcli.frames.results import open_results
from detcli.frames.sizes import ImageSizes
from detcli.readers.annotations.formats import FORMATS

AnnotationsOption = Annotated[str, typer.Option("--annotations", metavar="PATH", help=f"The ground truth: {FORMATS}.")]


def command(
    results: Annotated[
        str, typer.Argument(metavar="RESULTS", help="A result folder, a folder of shards, JSON Lines or COCO results.")
    ],
    annotations: AnnotationsOption,
    min_ap: Annotated[float | None, limit_option("--min-ap", "AP", "The box AP to reach, from 0 to 1.")] = None,
    min_mask_ap: Annotated[float | None, limit_option("--min-mask-ap", "AP", "The mask AP to reach.")] = None,
    min_keypoint_ap: Annotated[
        float | None, limit_option("--min-keypoint-ap", "AP", "The keypoint AP to reach.")
    ] = None,
    all_images: Annotated[
        bool, typer.Option("--all-images", help="Count annotated images without results as empty, as for COCO results.")
    ] = False,
    subset: Annotated[
        bool, typer.Option("--subset", help="The results are meant to cover only some of the annotated images.")
    ] = False,
    keypoint_sigmas: Annotated[
        str | None,
        typer.Option(
            "--keypoint-sigmas", metavar="S,S,...", help="The OKS sigmas: one for each keypoint, or one for all."
        ),
    ] = None,
    plot: Annotated[
        str | None,
        typer.Option("--plot", metavar="FILE", help="Draw the boxes' precision-recall curves (.png or .jpg)."),
    ] = None,
    gallery: GalleryOption = None,
    images: Annotated[
        str | None,
        typer.Option(
            "--images", metavar="DIR", help="The photos, if not the run's: for --gallery, and for their sizes."
        ),
    ] = None,
    overwrite: RedrawOption = False,
    as_json: JsonOption = False,
) -> None:
    """Measure COCO's AP and AR for boxes, masks and keypoints, on the frames that have annotations."""
    import_extra("hotcoco", "eval")
    sigmas = numbers_from("--keypoint-sigmas", keypoint_sigmas)
    if sigmas and min(sigmas) <= 0:
        raise DetcliError(f"--keypoint-sigmas: each must be above 0, but one is {min(sigmas):g}.")
    if all_images and subset:
        raise DetcliError("--all-images counts the images without results, and --subset leaves them out.", "give one.")
    found = open_results(results)
    photos = ImageSizes(Input(images=images)) if images else None
    if plot:
        check_target(plot, overwrite, [results, annotations])
    if gallery is not None:
        check_folder(gallery, overwrite)
    truth = GroundTruth(annotations)
    run = evaluate(found, truth, "all" if all_images else "subset" if subset else None, sigmas, photos)
    evaluation = run.report
    for warning in evaluation.warnings:
        terminal.warn(warning)
    failures = ap_failures(evaluation, min_ap, min_mask_ap, min_keypoint_ap)
    if plot:
        from detcli.analysis.evaluate.plot import draw_curves
        from detcli.drawing.annotating import save_picture

        save_picture(draw_curves(evaluation, run.precision), plot)
        terminal.note(f"wrote {plot}")
    if gallery:
        from detcli.analysis.evaluate.gallery import evaluated

        save_gallery(gallery, evaluated(run, found), images or found.photos or truth.photos)
    with while_read():
        if as_json:
            report = msgspec.structs.asdict(evaluation)
            terminal.print_json(report.pop("metrics") | report | {"failures": failures})
        else:
            print_evaluation(evaluation)
    for failure in failures:
        terminal.note(failure, "failed", "bold red")
    raise typer.Exit(1 if failures else 0)
