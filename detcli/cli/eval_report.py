"""The report of detcli eval, as text."""

from detcli.analysis.evaluate.report import Evaluation
from detcli.cli import terminal
from detcli.errors import plural

_BOX_TITLES = {"box": "Boxes", "rotated box": "Rotated boxes", "upright box": "Upright boxes around the rotated ones"}


def print_evaluation(found: Evaluation) -> None:
    terminal.say(
        f"{plural(found.frames, 'frame')} evaluated, of {found.frames_run:,} run and {found.frames_annotated:,} "
        f"annotated, with {plural(found.detections, 'detection')}."
    )
    if found.frames_without_objects:
        terminal.say(f"The annotations have no object for {found.frames_without_objects:,} of them.")
    terminal.say()
    title = _BOX_TITLES[found.box_metric] if found.masks or found.keypoints or found.box_metric != "box" else None
    _print_metrics(title, found.metrics, "upright " if found.box_metric == "upright box" else "")
    for title, metrics in (("Masks", found.masks), ("Keypoints", found.keypoints)):
        if metrics:
            _print_metrics(title, metrics)
    if (best := found.best_f1).threshold is not None:
        terminal.say(
            f"The best F1 of the boxes at IoU 0.5 is {best.f1:.3f}, with a score threshold of {best.threshold:.3g} "
            f"(precision {best.precision:.3f}, recall {best.recall:.3f}).\n"
        )
    columns = ["AP", "AP50", *["mask_AP"] * bool(found.masks), *["keypoint_AP"] * bool(found.keypoints)]
    terminal.print_table(
        ["Class", "Objects", *(name[0].upper() + name[1:].replace("_", " ") for name in columns)],
        [
            [one.name or one.category_id, one.objects, *(_number(getattr(one, name)) for name in columns)]
            for one in sorted(found.classes, key=lambda one: -one.objects)
        ],
    )


def _print_metrics(title: str | None, metrics: dict[str, float], prefix: str = "") -> None:
    """Print the APs beside the ARs."""
    if title:
        terminal.say(title)
    cells = [f"{prefix}{name:<10} {_number(value):<5}" for name, value in metrics.items()]
    for precision, recall in zip(cells[: len(cells) // 2], cells[len(cells) // 2 :], strict=True):
        terminal.say(f"{precision}     {recall}".rstrip())
    terminal.say()


def _number(value: float | None) -> str:
    return "-" if value is None or value < 0 else f"{value:.3f}"
