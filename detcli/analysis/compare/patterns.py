"""Names the rules by which two sets differ. Each that is found is undone, so that the next can show."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np

from detcli.analysis.compare.aligning import Aligned, Both
from detcli.analysis.compare.angles import find_angle_rule
from detcli.analysis.compare.geometry import Pattern, Undo, find_rule
from detcli.analysis.compare.losses import Losses
from detcli.analysis.compare.pairing import PairedFrame
from detcli.core.detections import Detections
from detcli.matching.pairs import Agreement, boxes_only, match, pair

_BEST = 30  # boxes of a frame that are looked at for classes
_SAMPLE = 500  # frames


def find_patterns(aligned: Aligned, agreement: Agreement, min_iou: float) -> tuple[list[Pattern], Agreement]:
    """Return the patterns, and the agreement once those in the boxes and classes are undone."""
    frames, patterns = aligned.frames, []
    if angles := find_angle_rule(frames):
        patterns.append(angles[0])
        frames = angles[1]
    frames = [Both(frame.id, boxes_only(frame.a), boxes_only(frame.b), frame.extent) for frame in frames]
    if rule := find_rule(frames, aligned.unit, aligned.input_size):
        patterns += rule.patterns
        frames = [msgspec.structs.replace(frame, b=_moved(frame, rule.undo)) for frame in frames]
    if classes := _classes(frames):
        patterns.append(classes[0])
        frames = [msgspec.structs.replace(frame, b=_renumbered(frame.b, classes[1])) for frame in frames]
    a, b = [frame.a for frame in frames], [frame.b for frame in frames]
    if patterns:
        agreement = match(a, b, min_iou)
    if aligned.label_difference and not classes:
        patterns.append(Pattern("labels", aligned.label_difference.removesuffix(".")))
    if scores := _scores(frames):
        return [*patterns, scores], agreement
    noise = 1.5 * float(np.quantile(abs(agreement.score_errors), 0.95)) if agreement.matched else 0.0
    if agreement.matched or not any(len(frame.a) and len(frame.b) for frame in frames):
        patterns += Losses(a, b, [frame.a for frame in agreement.frames], noise, "B").patterns(aligned)
        patterns += Losses(b, a, [frame.b for frame in agreement.frames], noise, "A").patterns(aligned)
    return patterns, agreement


def column_patterns(frames: Sequence[PairedFrame]) -> Iterator[Pattern]:
    """Name masks or keypoints that are far off where the boxes agree. Quantisation moves them far less."""
    far_off: dict[str, list[bool]] = {"masks": [], "keypoints": []}
    for frame in frames:
        if len((errors := frame.errors).mask) or len(errors.keypoint):
            boxes = frame.both.a.xyxy[frame.match.a]
            sides = abs(boxes[:, 2:] - boxes[:, :2]).max(axis=1)
            agree = errors.box < 0.1 * sides
            far_off["masks"] += (errors.mask[agree] > 0.5).tolist() if len(errors.mask) else []
            far_off["keypoints"] += (errors.keypoint > sides / 4)[agree].tolist() if len(errors.keypoint) else []
    for kind, how in (("masks", "have a mask IoU under 0.5"), ("keypoints", "have one off by a quarter of the box")):
        if (count := sum(far_off[kind])) > 0.2 * (total := len(far_off[kind])):
            yield Pattern(kind, f"different {kind} in the same boxes: {count:,} of {total:,} {how}", {"pairs": count})


def _moved(frame: Both, undo: Undo) -> Detections:
    with np.errstate(all="ignore"):
        xyxy = undo(frame.b.xyxy.astype(float), np.tile(frame.extent or (1, 1), 2)).astype(np.float32)
    return msgspec.structs.replace(frame.b, xyxy=xyxy)


def _renumbered(found: Detections, back: Callable[[int], int]) -> Detections:
    return msgspec.structs.replace(found, class_ids=np.array(list(map(back, found.class_ids.tolist())), np.int64))


def _pairs(frames: Sequence[Both], max_score_gap: float, by_class: bool) -> tuple[Detections, Detections]:
    """Return the best boxes of a sample of the frames that lie in the same place, as A and as B has them."""
    left, right = [], []
    for frame in frames[:: len(frames) // _SAMPLE + 1]:
        a, b = frame.a[:_BEST], frame.b[:_BEST]
        in_a, in_b = pair(a, b, 0.7, max_score_gap, by_class)
        left.append(a[in_a])
        right.append(b[in_b])
    return Detections.join(left), Detections.join(right)


def _classes(frames: Sequence[Both]) -> tuple[Pattern, Callable[[int], int]] | None:
    a, b = _pairs(frames, 0.1, by_class=False)
    pairs = list(zip(a.class_ids.tolist(), b.class_ids.tolist(), strict=True))
    if len(pairs) < 2 or len(_pairs(frames, 0.1, by_class=True)[0]) >= 0.8 * len(pairs):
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


def _scores(frames: Sequence[Both]) -> Pattern | None:
    a, b = _pairs(frames, np.inf, by_class=True)
    if len(a) < 8:
        return None
    gaps = b.scores - a.scores
    typical = float(np.median(gaps))
    if abs(typical) < 0.05 or np.mean(gaps * typical > 0) < 0.95:
        return None
    message = f"different scores: B's are {abs(typical):.3g} {'higher' if typical > 0 else 'lower'} than A's (median)"
    return Pattern("scores", message, {"difference": typical})
