"""The report of detcli compare, as text."""

from collections.abc import Iterator

from detcli.analysis.compare.errors import EXACT_COORDINATE
from detcli.analysis.compare.failures import share
from detcli.analysis.compare.gate import MIN_MATCH
from detcli.analysis.compare.pairing import Spread
from detcli.analysis.compare.quantized import Confident
from detcli.analysis.compare.report import Comparison
from detcli.cli import terminal
from detcli.readers.results.columns import EXACT_SCORE

_LISTED = 3  # frames or classes on one line


def print_comparison(found: Comparison) -> None:
    terminal.say(verdict(found) + "\n")
    for heading, text in _lines(found):
        terminal.say(f"{heading:<13}{text}")
    if found.AP and (caveat := found.AP.caveat()):
        terminal.say("\n" + caveat)
    if found.worst_frames:
        terminal.say()
        terminal.print_table(
            ["Worst frames", "Matched", "Lost", "New", "Mean IoU"],
            [
                [one.id, one.matched, one.lost, one.new, "-" if one.mean_iou is None else f"{one.mean_iou:.3f}"]
                for one in found.worst_frames
            ],
        )
    has_cause = found.patterns or found.only_in_a or found.only_in_b
    if 0 < found.match_rate < found.min_match == MIN_MATCH and not has_cause:
        hint = "if B is a quantised model, add --quantized: boxes near the threshold always differ then."
        terminal.note(hint, "hint", "bold cyan")


def verdict(found: Comparison) -> str:
    if not found.classes and not found.borderline:
        return "Neither A nor B has a box, so nothing shows that they agree."
    if found.failures:
        return "A and B differ: " + "\nAlso, ".join(found.failures)
    if found.exact:
        coordinate = f"{EXACT_COORDINATE[found.unit]:g} {'pixels' if found.unit == 'pixels' else 'of the photo'}"
        return f"A and B agree exactly: coordinates are within {coordinate}, and scores within {EXACT_SCORE:.5f}."
    rate = f"{share(found.match_rate)} of the boxes match, and {found.min_match * 100:g}% must."
    if found.quantized:
        rate = f"of the confident boxes, {_confident(found.confident)}."
    return f"A and B agree: {rate}" + (" But see the pattern below." if found.patterns else "")


def _confident(boxes: Confident) -> str:
    masks = "" if boxes.mean_mask_iou is None else f" ({boxes.mean_mask_iou:.3f} for masks)"
    overlap = "" if boxes.mean_iou is None else f" with a mean IoU of {boxes.mean_iou:.3f}{masks}"
    return f"{boxes.matched:,} match{overlap}, {boxes.lost:,} are lost and {boxes.new:,} are new"


def _lines(found: Comparison) -> Iterator[tuple[str, str]]:
    yield from _counts(found)
    yield from _errors(found)
    for message in [pattern.message for pattern in found.patterns] or ["none"]:
        yield "pattern", message
    if found.match_rate_undone is not None:
        yield "", f"with B's boxes and classes corrected, {share(found.match_rate_undone)} match"
    if found.patterns and found.pattern_frames < found.frames:
        yield "", f"(patterns were looked for in {found.pattern_frames:,} of the frames)"


def _counts(found: Comparison) -> Iterator[tuple[str, str]]:
    yield "frames", f"{found.frames:,} in both"
    for side, ids in (("A", found.only_in_a), ("B", found.only_in_b)):
        if ids:
            yield "", f"{len(ids):,} only in {side}: {_first(ids)}"
    counts = f"{found.matched:,} matched ({found.equal:,} exactly), {found.lost:,} lost (only in A), {found.new:,} new"
    yield "boxes", f"{counts} (only in B)" + ("" if found.exact else f", {found.borderline:,} borderline")
    if found.quantized:
        yield "confident", f"from a score of {found.confident.min_score:.2g}: {_confident(found.confident)}"
    if found.classes:
        low = [f"{one.name} {share(one.match_rate)}" for one in found.classes if one.match_rate < 1]
        whole = f"{len(found.classes) - len(low):,} of {len(found.classes):,} match fully"
        yield "classes", f"{whole}; the worst: {_first(low)}" if low else whole


def _errors(found: Comparison) -> Iterator[tuple[str, str]]:
    if found.score_error:
        yield "score error", _spread(found.score_error)
    if found.box_error:
        yield "box error", f"{_spread(found.box_error)} ({found.unit}); mean IoU {found.mean_iou:.3f}"
    if found.keypoint_error:
        yield "keypoints", f"error: {_spread(found.keypoint_error)} ({found.unit})"
    if mask := found.mask_error:
        yield "mask IoU", f"mean {1 - mask.mean:.4g}, 95% at least {1 - mask.p95:.4g}, lowest {1 - mask.max:.4g}"
    if ap := found.AP:
        yield from ((f"{kind} AP", f"{ap.a[kind]:.3f} for A, {ap.b[kind]:.3f} for B") for kind in ap.a)


def _first(items: list[str]) -> str:
    return ", ".join([*items[:_LISTED], "..."] if len(items) > _LISTED else items)


def _spread(errors: Spread) -> str:
    return f"mean {errors.mean:.3g}, 95% within {errors.p95:.3g}, largest {errors.max:.3g}"
