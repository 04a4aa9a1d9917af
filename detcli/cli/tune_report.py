"""What `tune` prints."""

from operator import attrgetter

from detcli.analysis.tune.choice import Setting, Tuning
from detcli.analysis.tune.per_class import ClassThreshold, ClassTuning
from detcli.analysis.tune.thresholds import Quality
from detcli.cli import terminal

_BEST_SHOWN = 4
_ONE_FRAME = "With one frame, none can be held out, so the gain on other frames is unknown."


def _shown(tuning: Tuning) -> list[Setting]:
    """Return the best few, the best of each method, cap and threshold, and the config's own setting."""

    def best_of_each(*fields: str) -> list[Setting]:
        firsts: dict[object, Setting] = {}
        for setting in tuning.settings:
            firsts.setdefault(attrgetter(*fields)(setting), setting)
        return list(firsts.values())

    wanted = [*best_of_each("method", "iou_threshold")[:_BEST_SHOWN], tuning.baseline]
    wanted += best_of_each("method") + best_of_each("max_detections") + best_of_each("score_threshold")
    distinct = [*best_of_each("method", "iou_threshold", "AP"), tuning.baseline]
    return [setting for setting in tuning.settings if setting in wanted and setting in distinct]


def print_settings(tuning: Tuning, show_all: bool) -> None:
    def row(setting: Setting) -> list[object]:
        return [
            "best" if setting is tuning.best else "yours" if setting is tuning.baseline else "",
            f"{setting.method} {setting.decay or ''}".strip(),
            "-" if setting.iou_threshold is None else f"{setting.iou_threshold:g}",
            f"{setting.score_threshold:g}",
            setting.max_detections or "-",
            *(f"{value:.3f}" for value in (setting.AP, setting.AP50, setting.best_f1)),
            "-" if setting.best_f1_threshold is None else f"{setting.best_f1_threshold:.3g}",
            f"{setting.microseconds:,.0f}",
        ]

    settings = tuning.settings if show_all else _shown(tuning)
    terminal.say(
        f"{tuning.settings_tried} settings tried on {tuning.frames:,} frames, with the {tuning.engine} engine"
        + ("; --all lists them all.\n" if len(settings) < len(tuning.settings) else ".\n")
    )
    headings = ["", "Method", "IoU", "Score", "Max", "AP", "AP50", "Best F1", "At score", "us/frame"]
    terminal.print_table(headings, map(row, settings))
    change = f"from {tuning.baseline.AP:.3f} to {tuning.best.AP:.3f}"
    terminal.say(f"\n{tuning.box_metric.capitalize()} AP goes {change} on the frames used for tuning.")
    if held_out := tuning.held_out:
        terminal.say(f"On held-out frames it is {held_out.AP:.3f}, a gain of {held_out.gain:+.3f}.")
    else:
        terminal.say(_ONE_FRAME)


def print_classes(tuning: ClassTuning, show_all: bool) -> None:
    def row(each: ClassThreshold) -> list[object]:
        threshold = each.status if each.threshold is None else f"{each.threshold:g}"
        return [each.label or each.class_id, each.objects, threshold, f"{each.baseline.f1:.3f}", *_cells(each.held_out)]

    terminal.say(f"A score threshold for each class, for {tuning.goal} at IoU 0.5, on {tuning.frames:,} frames.\n")
    if shown := [each for each in tuning.classes if show_all or each.status != "too few objects"]:
        headings = ["Class", "Objects", "Threshold", "F1 before", "Held-out precision", "Recall", "F1"]
        terminal.print_table(headings, map(row, shown))
        terminal.say()
    if rare := len(tuning.classes) - len(shown):
        terminal.say(
            f"Classes with fewer than {tuning.min_objects} objects keep your threshold ({rare} of them; see --all).\n"
        )
    if any(each.threshold is not None for each in tuning.classes):
        _print_totals(tuning)


def _print_totals(tuning: ClassTuning) -> None:
    totals = {"yours": tuning.baseline, "tuned, on the frames used for tuning": tuning.best}
    if tuning.held_out:
        totals["tuned, on held-out frames"] = tuning.held_out
    if tuning.shared_held_out and tuning.shared_threshold is not None:
        totals[f"{tuning.shared_threshold:g} for all, on held-out frames"] = tuning.shared_held_out
    rows = [[name, *_cells(each), f"{each.f1_all_classes:.3f}"] for name, each in totals.items()]
    terminal.print_table(["Thresholds", "Tuned classes: precision", "Recall", "F1", "All classes: F1"], rows)
    if held_out := tuning.held_out:
        change = f"{'lose' if held_out.gain < 0 else 'gain'} {abs(held_out.gain):.3f}"
        terminal.say(f"\nOn held-out frames, the tuned classes {change} in {tuning.measure}.")
    else:
        terminal.say(f"\n{_ONE_FRAME}")


def _cells(quality: Quality | None) -> list[str]:
    return [f"{value:.3f}" for value in (quality.precision, quality.recall, quality.f1)] if quality else ["-"] * 3
