"""Names the rules by which two sets differ, from a sample. Each that is found is undone, so that the next can show."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.analysis.compare.aligning import Aligned
from detcli.analysis.compare.angles import find_angle_rule
from detcli.analysis.compare.couples import Couples, Pattern
from detcli.analysis.compare.geometry import find_rule
from detcli.analysis.compare.losses import Losses
from detcli.analysis.compare.summary import Tally
from detcli.analysis.compare.suppression import find_suppression
from detcli.core.arrays import Array
from detcli.core.detections import Detections
from detcli.matching.pairs import Agreement, Batch, match_batches, pair_batches

_FRAMES, _BOXES = 300, 20_000  # the sample: frames, and boxes of a set
_BEST = 30  # boxes of a frame that are looked at for classes and scores
RENUMBERING = {"class_offset", "class_numbering"}
_WIPING = {*RENUMBERING, "scores", "cap", "threshold"}  # these can take all of a class, or of a frame
_IN_PLACE = 0.92  # the mean IoU of the best pairs
_BY_OVERLAP = {"nms_box_format", "nms_threshold"}


class Found(msgspec.Struct, frozen=True):
    patterns: list[Pattern]
    frames: int  # of the sample
    match_rate_undone: float | None = None  # once the patterns in the boxes and classes are undone


def find_patterns(aligned: Aligned, tally: Tally, worst: Sequence[int], min_iou: float) -> Found:
    shared, places = tally.pairing.shared, _sampled(tally, worst)
    labels = [Pattern("labels", aligned.label_difference.removesuffix("."))] if aligned.label_difference else []
    if not places or not (tally.borderline or any(map(tally.total, ("unequal", "lost", "new")))):
        return Found(labels, shared)
    a, b, extents = _sample(aligned, places)
    patterns, b = _undo(a, b, extents, aligned)
    agreement = match_batches(a, b, min_iou)
    undone = agreement.rate if patterns else None
    if not _has(patterns, RENUMBERING):
        patterns += labels
    if scores := _scores(a, b):
        patterns.append(scores)
    elif agreement.matched:
        losses = _losses(a, b, agreement, tally, places, extents if aligned.unit == "pixels" else None)
        # Boxes that are out of place, or were of other sizes, overlap otherwise in any NMS.
        best = np.argsort(-a.found.scores[agreement.match.a])[:_BEST]
        are_off = agreement.ious[best].mean() < _IN_PLACE or _has(patterns, {"size"})
        patterns += (pattern for pattern in losses if not (are_off and pattern.kind in _BY_OVERLAP))
    are_unrelated = not agreement.matched and (a.counts * b.counts).any()
    if not are_unrelated and not _has(patterns, _WIPING):
        patterns += [*tally.wipeouts[0].patterns(aligned), *tally.wipeouts[1].patterns(aligned)]
    return Found([*patterns, *column_patterns(tally)], len(places), undone)


def _sampled(tally: Tally, worst: Sequence[int]) -> list[int]:
    """Return the places of frames that are spread over those that both sets have, and of the `worst` among them."""
    shared, boxes = tally.pairing.shared, tally.total("matched") + max(tally.total("lost"), tally.total("new"))
    step = max(math.ceil(shared / _FRAMES), math.ceil(boxes / _BOXES), 1)
    return sorted({*range(0, shared, step), *(at for at in worst if at < shared)})


def _has(patterns: list[Pattern], kinds: set[str]) -> bool:
    return any(pattern.kind in kinds for pattern in patterns)


def column_patterns(tally: Tally) -> Iterator[Pattern]:
    """Name masks or keypoints that are far off where the boxes agree. Quantisation moves them far less."""
    for error, how in (("mask", "have a mask IoU under 0.5"), ("keypoint", "have one off by a quarter of the box")):
        total, count = map(int, tally.far_off.get(error, (0, 0)))
        if count > 0.2 * total:
            message = f"different {error}s in the same boxes: {count:,} of {total:,} {how}"
            yield Pattern(f"{error}s", message, {"pairs": count})


def _sample(aligned: Aligned, places: Sequence[int]) -> tuple[Batch, Batch, Array | None]:
    """Return both sets' boxes, and each frame's extent if all are known."""
    a, b, extents = [], [], []
    for frame in map(aligned.frames.__getitem__, places):
        a.append(replace(frame.a, masks=None))
        b.append(replace(frame.b, masks=None))
        extents.append(frame.extent if len(frame.a) and len(frame.b) else frame.extent or (1, 1))
    return Batch.of(a), Batch.of(b), np.array(extents, float) if all(extents) else None


def _undo(a: Batch, b: Batch, extents: Array | None, aligned: Aligned) -> tuple[list[Pattern], Batch]:
    """Return the patterns in the angles, the boxes and the classes, and B without them."""
    patterns, found = [], b.found
    if angles := find_angle_rule(a, b):
        patterns, found = [angles[0]], angles[1]
    found = replace(found, rotated=None)
    if rule := find_rule(Couples(a, replace(b, found=found), extents), aligned.unit, aligned.input_size):
        patterns += rule.patterns
        with np.errstate(all="ignore"):
            sides = np.ones(4) if extents is None else np.tile(extents[b.frames], 2)
            found = replace(found, xyxy=rule.undo(found.xyxy.astype(float), sides).astype(np.float32))
    if classes := _classes(a, replace(b, found=found)):
        patterns.append(classes[0])
        found = replace(found, class_ids=np.array(list(map(classes[1], found.class_ids.tolist())), np.int64))
    return patterns, replace(b, found=found) if patterns else b


def _losses(
    a: Batch, b: Batch, agreement: Agreement, tally: Tally, places: Sequence[int], extents: Array | None
) -> Iterator[Pattern]:
    noise = 1.5 * float(np.quantile(abs(agreement.score_errors), 0.95))
    rows, columns = agreement.match.a, agreement.match.b
    sides = Losses(a, b, (rows, columns), noise, "B"), Losses(b, a, (columns, rows), noise, "A")
    for losses, wipeouts in zip(sides, tally.wipeouts, strict=True):
        classes, frames = wipeouts.groups(only_sure=True)
        full = losses.full
        losses.unexplained &= ~np.isin(full.found.class_ids, classes) & ~np.isin(places, frames)[full.frames]
    found = [find_suppression(losses, extents) for losses in sides]
    if found[0] and found[1] and found[0].kind == found[1].kind:  # neither set is then the one that differs
        found = [None, None]
    # An NMS that misreads boxes also keeps some that it should drop.
    is_misread = any(pattern and pattern.kind == "nms_box_format" for pattern in found)
    for losses, pattern in zip(sides, found, strict=True):
        if pattern and not (is_misread and pattern.kind == "nms_threshold"):
            yield pattern
        if not pattern or pattern.kind not in _BY_OVERLAP:  # those drop the weaker boxes, as a cut does
            yield from losses.cuts()


def _pairs(a: Batch, b: Batch, max_score_gap: float, by_class: bool) -> tuple[Detections, Detections]:
    """Return the best boxes that lie in the same place, as A and as B has them."""
    a, b = a.best(_BEST), b.best(_BEST)
    rows, columns = pair_batches(a, b, 0.7, max_score_gap, by_class)
    return a.found[rows], b.found[columns]


def _classes(own: Batch, others: Batch) -> tuple[Pattern, Callable[[int], int]] | None:
    a, b = _pairs(own, others, 0.1, by_class=False)
    pairs = list(zip(a.class_ids.tolist(), b.class_ids.tolist(), strict=True))
    if len(pairs) < 2 or len(_pairs(own, others, 0.1, by_class=True)[0]) >= 0.8 * len(pairs):
        return None
    step, votes = Counter(other - one for one, other in pairs).most_common(1)[0]
    table = {other: one for (one, other), _ in reversed(Counter(pairs).most_common())}
    consistent = sum(table[other] == one for one, other in pairs)
    if step and votes >= 0.6 * len(pairs) and votes >= 0.75 * consistent:
        amount = "one" if abs(step) == 1 else abs(step)
        message = f"classes off by {amount}: B's class id is A's {step:+d}"
        return Pattern("class_offset", message, {"offset": step}), lambda other: other - step
    # A table can explain anything that it sees only once.
    if consistent >= 0.8 * len(pairs) and len(pairs) >= 3 * len(table):
        changed = Counter(both for both in pairs if both[0] != both[1]).most_common(3)
        listed = ", ".join(f"{one} is {other}" for (one, other), _ in changed)
        message = f"the classes are numbered differently: from A to B, {listed}"
        return Pattern("class_numbering", message), lambda other: table.get(other, other)
    return None


def _scores(own: Batch, others: Batch) -> Pattern | None:
    a, b = _pairs(own, others, np.inf, by_class=True)
    if len(a) < 8:
        return None
    gaps = b.scores - a.scores
    typical = float(np.median(gaps))
    if abs(typical) < 0.05 or np.mean(gaps * typical > 0) < 0.95:
        return None
    message = f"different scores: B's are {abs(typical):.3g} {'higher' if typical > 0 else 'lower'} than A's (median)"
    return Pattern("scores", message, {"difference": typical})
