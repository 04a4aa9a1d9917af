"""The comparison of two result sets."""

import msgspec

from detcli.analysis.compare.aligning import Aligned
from detcli.analysis.compare.gate import Limits, column_differences, exact_failures, limit_failures
from detcli.analysis.compare.geometry import Pattern
from detcli.analysis.compare.pairing import PairedFrame, pair_frames
from detcli.analysis.compare.patterns import column_patterns, find_patterns
from detcli.analysis.compare.summary import ClassReport, FrameReport, Spread, class_reports, share
from detcli.config.values import Unit
from detcli.errors import DetcliError
from detcli.matching.pairs import match_rate

_WORST = 5


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """Lost boxes are only in A and new ones only in B, those of frames that the other set lacks among them."""

    agree: bool
    exact: bool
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
    unit: Unit
    score_error: Spread | None
    box_error: Spread | None  # of each pair's worst coordinate
    keypoint_error: Spread | None  # of each pair's worst keypoint
    mask_error: Spread | None  # 1 - IoU
    mean_iou: float | None
    classes: list[ClassReport]  # the worst first
    patterns: list[Pattern]
    match_rate_undone: float | None  # in the shared frames, with the patterns in boxes and classes undone
    worst_frames: list[FrameReport]
    warnings: list[str]


def compare(aligned: Aligned, limits: Limits) -> tuple[Comparison, list[PairedFrame]]:
    """Return the report, and every shared frame with its pairs. The report's `worst_frames` are the first of them."""
    if aligned.unit != "pixels" and (limits.max_box_error, limits.max_keypoint_error) != (None, None):
        raise DetcliError(
            "a limit is in pixels, but neither set says how large the photos are.", "give --images or --sizes."
        )
    frames, shared = pair_frames(aligned, limits.min_iou, limits.exact)
    patterns, undone = find_patterns(aligned, shared, limits.min_iou)
    patterns += column_patterns(frames)
    classes = class_reports(aligned, frames)
    lost, new = sum(one.lost for one in classes), sum(one.new for one in classes)
    rate = match_rate(shared.matched, lost, new)

    failures = list(exact_failures(aligned, frames) if limits.exact else limit_failures(frames, classes, limits))
    warnings = _warnings(aligned, frames, patterns, limits)
    if not classes:
        failures.append("there are no detections, so nothing was compared.")
        warnings.append(failures[-1])
    elif not limits.exact and not rate >= limits.min_match:
        failures.insert(0, f"{share(rate)} of the boxes match, and {limits.min_match * 100:g}% must.")

    reports = list(map(FrameReport.of, frames))
    badness = [_badness(frame, report, limits) for frame, report in zip(frames, reports, strict=True)]
    order = sorted(range(len(frames)), key=badness.__getitem__, reverse=True)
    errors = [frame.errors for frame in frames]
    comparison = Comparison(
        agree=not failures,
        exact=limits.exact,
        failures=failures,
        match_rate=rate,
        min_match=1.0 if limits.exact else limits.min_match,
        frames=len(frames),
        only_in_a=list(aligned.only_in_a),
        only_in_b=list(aligned.only_in_b),
        matched=shared.matched,
        equal=shared.matched - sum(frame.unequal for frame in frames),
        lost=lost,
        new=new,
        borderline=shared.borderline,
        unit=aligned.unit,
        score_error=Spread.of([one.score for one in errors] + [frame.score_jumps for frame in frames]),
        box_error=Spread.of([one.box for one in errors]),
        keypoint_error=Spread.of([one.keypoint for one in errors]),
        mask_error=Spread.of([one.mask for one in errors]),
        mean_iou=float(shared.ious.mean()) if shared.matched else None,
        classes=classes,
        patterns=patterns,
        match_rate_undone=None if undone is shared else undone.rate,
        worst_frames=[reports[at] for at in order[:_WORST] if any(badness[at])],
        warnings=[warning for warning in warnings if not classes or warning not in failures],
    )
    return comparison, [frames[at] for at in order]


def _badness(frame: PairedFrame, report: FrameReport, limits: Limits) -> tuple[int, float]:
    """Rank frames by the boxes that fail, and then by how little the pairs overlap."""
    over = frame.unequal if limits.exact else sum(map(len, limits.over(frame).values()))
    return report.lost + report.new + over, round(1 - (report.mean_iou or 1), 4) if frame.unequal else 0


def _warnings(aligned: Aligned, frames: list[PairedFrame], patterns: list[Pattern], limits: Limits) -> list[str]:
    warnings = [*aligned.warnings, *filter(None, [aligned.size_difference]), *column_differences(frames)]
    if aligned.mixed_ids and any(pattern.kind.startswith("class") for pattern in patterns):
        warnings.append(
            "COCO results hold category ids, and the other set has no labels to turn its class ids into them."
        )
    if limits.exact and aligned.unlabelled:
        warnings.append(f"{aligned.unlabelled} has no labels, so only the class ids were compared.")
    sides = [side for frame in aligned.frames for side in (frame.a, frame.b)]
    for column, limit in (("keypoints", limits.max_keypoint_error), ("masks", limits.min_mask_iou)):
        if limit is not None and all(getattr(side, column) is None for side in sides):
            warnings.append(f"neither set has {column}, so the limit for them checks nothing.")
    return warnings
