"""Names the rules by which two sets differ. Each that is found is undone, so that the next can show."""

from collections import Counter
from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from detcli.analysis.compare.aligning import Both
from detcli.analysis.compare.geometry import Pattern, Undo, find_rule
from detcli.analysis.matching import Agreement, join, match, pair
from detcli.core.arrays import Array
from detcli.core.detections import Detections

_BEST = 30  # boxes of a frame that are looked at for classes
_SAMPLE = 500  # frames
_CHANCE = 1e-3  # the most that a threshold's evidence may be likely to arise from scattered losses


def find_patterns(frames: Sequence[Both], unit: str, agreement: Agreement) -> tuple[list[Pattern], Agreement]:
    """Return the patterns, and the agreement once those in the boxes and classes are undone."""
    patterns = []
    if rule := find_rule(frames, unit):
        patterns += rule.patterns
        frames = [msgspec.structs.replace(frame, b=_moved(frame, rule.undo)) for frame in frames]
    if classes := _classes(frames):
        patterns.append(classes[0])
        frames = [msgspec.structs.replace(frame, b=_renumbered(frame.b, classes[1])) for frame in frames]
    a, b = [frame.a for frame in frames], [frame.b for frame in frames]
    if patterns:
        agreement = match(a, b)
    if scores := _scores(frames):
        return [*patterns, scores], agreement
    noise = 1.5 * float(np.quantile(abs(agreement.score_errors), 0.95)) if agreement.matched else 0.0
    if agreement.matched:
        patterns += _cuts(a, b, [frame.a for frame in agreement.frames], noise, "BA")
        patterns += _cuts(b, a, [frame.b for frame in agreement.frames], noise, "AB")
    return patterns, agreement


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
    return join(left), join(right)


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
    message = f"the same boxes have other scores: B's less A's is {typical:+.3g} as a rule"
    return Pattern("scores", message, {"difference": typical})


def _cuts(
    full: Sequence[Detections], cut: Sequence[Detections], paired: Sequence[Array], noise: float, names: str
) -> list[Pattern]:
    """Find a cap or a threshold by which `cut` lacks the weakest boxes of `full`, whose `paired` boxes it has."""
    counts = np.array([[len(one), len(other)] for one, other in zip(full, cut, strict=True)])
    scores, kept = join(full).scores, np.unique(join(cut).scores)
    ranks = np.concatenate([np.arange(len(frame)) for frame in full])
    lost = ~np.concatenate([np.isin(np.arange(len(frame)), own) for frame, own in zip(full, paired, strict=True)])
    cap, floor = int(counts[:, 1].max()), float(kept[0])
    # Coarser scores raise the lowest one by up to a step, under the same threshold.
    slack = max(noise, float(np.diff(kept[:8]).min(initial=0.1))) if noise > 1e-5 else noise
    patterns = []

    beyond = (ranks >= cap) & (scores > floor + slack)
    frames_beyond = np.unique(np.repeat(np.arange(len(full)), counts[:, 0])[beyond])
    stopped = counts[frames_beyond, 1] == cap
    capped = (
        stopped.sum() >= 2 and stopped.mean() >= 0.9 and _stands_out(lost, beyond, (ranks < cap) & (scores >= floor))
    )
    if capped:
        most = int(counts[:, 0].max())
        message = f"a different cap: {names[0]} stops at {cap} detections in a frame, and {names[1]} has up to {most}"
        patterns.append(Pattern("cap", message, {names[0]: cap, names[1]: most}))

    has_room = np.repeat((counts[:, 1] < counts[:, 0]) & ((counts[:, 1] < cap) | (not capped)), counts[:, 0])
    under = has_room & (scores < floor - slack)
    if _stands_out(lost, under, (scores >= floor) & (ranks < cap)):
        least = float(scores.min())
        message = (
            f"a different threshold: {names[0]} has no score under {floor:.3g}, and {names[1]} goes down to {least:.3g}"
        )
        patterns.append(Pattern("threshold", message, {names[0]: floor, names[1]: least}))
    return patterns


def _stands_out(lost: Array, suspects: Array, others: Array) -> bool:
    """Whether the suspects are lost, and too many for the rate at which the others are."""
    rate = (lost[others].sum() + 0.1) / (others.sum() + 1)
    count = int(lost[suspects].sum())
    return bool(count >= 0.8 * suspects.sum() and rate < 0.5 and rate**count < _CHANCE)
