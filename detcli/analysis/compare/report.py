"""The comparison of two sets of frames: the judgment of the whole, and then the patterns in what differs."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from detcli.analysis.compare.accuracy import Accuracy
from detcli.analysis.compare.aligning import Aligned
from detcli.analysis.compare.couples import Pattern
from detcli.analysis.compare.failures import exact_failures, limit_failures, missing_frames
from detcli.analysis.compare.gate import Limits
from detcli.analysis.compare.pairing import Pairing, Spread
from detcli.analysis.compare.patterns import RENUMBERING, find_patterns
from detcli.analysis.compare.quantized import FEW_BOXES, Confident
from detcli.analysis.compare.summary import ClassReport, FrameReport, Tally
from detcli.config.values import Unit
from detcli.errors import DetcliError
from detcli.matching.pairs import match_rate

_WORST = 5
_NO_BOXES = "there are no detections, so nothing was compared."


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """Lost boxes are only in A and new ones only in B, those of frames that the other set lacks among them."""

    agree: bool
    exact: bool
    quantized: bool
    failures: list[str]  # why they do not agree
    match_rate: float
    min_match: float
    frames: int  # in both sets
    only_in_a: list[str]
    only_in_b: list[str]
    matched: int
    equal: int  # of the matched, within the tolerances of an exact comparison
    lost: int
    new: int
    borderline: int
    confident: Confident
    unit: Unit
    score_error: Spread | None
    box_error: Spread | None  # of each pair's worst coordinate
    keypoint_error: Spread | None  # of each pair's worst keypoint
    mask_error: Spread | None  # 1 - IoU
    mean_iou: float | None
    AP: Accuracy | None
    classes: list[ClassReport]  # the worst first
    patterns: list[Pattern]
    pattern_frames: int  # the sample in which patterns were looked for
    match_rate_undone: float | None  # in that sample, with the patterns in boxes and classes undone
    worst_frames: list[FrameReport]
    warnings: list[str]


class Judged(msgspec.Struct, frozen=True, eq=False):
    """The report, and what the pictures are drawn from. The report's `worst_frames` are the first of `order`."""

    report: Comparison
    aligned: Aligned
    limits: Limits
    pairing: Pairing
    order: list[int]  # the places of all frames, the worst first
    is_harmed: bool  # whether the detections break a limit; missing frames alone do not make this true


def compare(aligned: Aligned, limits: Limits, accuracy: Accuracy | None = None) -> Judged:
    """Judge any two sources of frames. `limits.max_ap_loss` needs `accuracy`."""
    if aligned.unit != "pixels" and (limits.max_box_error, limits.max_keypoint_error) != (None, None):
        raise DetcliError(
            "a limit is in pixels, but neither set says how large the photos are.", "give --images or --sizes."
        )
    assert accuracy or limits.max_ap_loss is None
    pairing = Pairing(aligned, limits.min_iou, limits.exact)
    tally = Tally(pairing, limits)
    classes, (order, differing) = tally.classes(aligned.names), tally.ranked()
    accuracy = accuracy and replace(accuracy, score_threshold=pairing.highest_threshold())
    harm = list(
        exact_failures(aligned, tally) if limits.exact else limit_failures(aligned, tally, classes, limits, accuracy)
    )
    failures = [*missing_frames(aligned, pairing), *(harm if classes else [_NO_BOXES])]
    worst = order[: min(differing, _WORST)]
    found = find_patterns(aligned, tally, worst, limits.min_iou)
    matched, lost, new = map(tally.total, ("matched", "lost", "new"))
    report = Comparison(
        agree=not failures,
        exact=limits.exact,
        quantized=limits.quantized,
        failures=failures,
        match_rate=match_rate(matched, lost, new),
        min_match=limits.least_match,
        frames=pairing.shared,
        only_in_a=pairing.only_in["A"],
        only_in_b=pairing.only_in["B"],
        matched=matched,
        equal=matched - tally.total("unequal"),
        lost=lost,
        new=new,
        borderline=tally.borderline,
        confident=tally.confident,
        unit=aligned.unit,
        score_error=pairing.spread("score", with_jumps=True),
        box_error=pairing.spread("box"),
        keypoint_error=pairing.spread("keypoint"),
        mask_error=pairing.spread("mask"),
        mean_iou=float(tally.frames["iou"].sum() / matched) if matched else None,
        AP=accuracy,
        classes=classes,
        patterns=found.patterns,
        pattern_frames=found.frames,
        match_rate_undone=found.match_rate_undone,
        worst_frames=list(map(tally.frame, worst)),
        warnings=list(_warnings(aligned, tally, found.patterns, limits)) + ([] if classes else [_NO_BOXES]),
    )
    return Judged(report, aligned, limits, pairing, order, is_harmed=bool(classes and harm))


def _warnings(aligned: Aligned, tally: Tally, patterns: list[Pattern], limits: Limits) -> Iterator[str]:
    """Yield what is worth knowing, and is no failure under these limits."""
    yield from aligned.warnings
    if aligned.size_difference and not limits.exact:
        yield aligned.size_difference
    limited = {"keypoints": limits.max_keypoint_error, "masks": limits.min_mask_iou}
    if not (limits.exact or limits.quantized):
        yield from (sentence for name, sentence in tally.pairing.columns.sentences.items() if limited.get(name) is None)
    if limits.quantized and 0 < (count := tally.confident.matched + tally.confident.lost) < FEW_BOXES:
        yield f"A has few confident boxes ({count}), so chance may decide the verdict. Use more frames."
    if aligned.mixed_ids and any(pattern.kind in RENUMBERING for pattern in patterns):
        yield "COCO results hold category ids, and the other set has no labels to turn its class ids into them."
    if limits.exact and aligned.unlabelled:
        yield f"{aligned.unlabelled} has no labels, so only the class ids were compared."
