"""Patterns in the boxes that one set lacks. Each is named only if scattered losses would hardly look like it."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from detcli.analysis.compare.aligning import Aligned, Side
from detcli.analysis.compare.couples import Pattern
from detcli.analysis.compare.pairing import Pairing
from detcli.core.arrays import Array, Indices
from detcli.core.geometry.sweep import Pairs
from detcli.matching.borderline import Extremes
from detcli.matching.pairs import Batch

CHANCE = 1e-3  # a pattern is named if scattered losses would give its evidence less often than this
ALONE = 3  # it is also named if it explains every loss, and there are this many or the scores have no noise
NO_NOISE = 1e-5


def other_side(side: Side) -> Side:
    return "A" if side == "B" else "B"


def is_unlikely(count: int, lost: int, among: int, ways: int = 1) -> bool:
    """Whether `count` losses, chosen in one of so many `ways`, are too many for the loss rate of the other boxes."""
    rate = (lost + 0.1) / (among + 1)
    return count > 0 and rate < 0.5 and count * math.log(rate) + math.log(ways) < math.log(CHANCE)


def _clear_of_cap(full: Batch, cut: Batch, cap: int | None, slack: float) -> Array:
    lowest = np.where(cut.counts == (cap or -1), cut.lowest_scores(), -np.inf)
    return np.asarray(full.found.scores >= lowest[full.frames] + slack)


class Wipeouts:
    """The classes and the frames of which the `cut` set has nothing, among all frames. Either can cause the other.

    Only strong boxes are evidence: those that no threshold or cap of the cut set would drop.
    """

    def __init__(self, pairing: Pairing, cut: Side) -> None:
        self._pairing, self._cut, self._full = pairing, cut, other_side(cut)
        self._cuts, self._kept_classes = pairing.cuts["AB".index(cut)], list(pairing.classes["AB".index(cut)])
        # A lowest score excuses nothing, but what lies under it is no evidence of these patterns either.
        self._cuts = self._cuts.filled_from(pairing.extremes["AB".index(cut)].supposed())
        self._suspects: Counter[tuple[int, int]] = Counter()  # by frame and class; the frame is -1 if it is not empty
        self._offered: dict[int, int] = {}  # the full set's boxes in those frames
        self._others = self._others_lost = 0

    def add(self, start: int, full: Batch, lost: Indices, borderline: Indices, cut: Batch, is_lone: Array) -> None:
        """Count a batch, whose first frame is at `start`. A frame that a set lacks fails by itself."""
        found, slack = full.found, self._pairing.noise.score
        is_strong = found.scores >= self._cuts.thresholds(found.class_ids) + slack
        is_strong &= _clear_of_cap(full, cut, self._cuts.cap, slack) & ~is_lone[full.frames]
        is_strong[borderline] = False
        lost = lost[is_strong[lost]]
        frames, class_ids = full.frames[lost], found.class_ids[lost]
        in_empty = cut.counts[frames] == 0
        suspect = in_empty | ~np.isin(class_ids, self._kept_classes)
        places = np.where(in_empty, start + frames, -1)
        self._suspects.update(zip(places[suspect].tolist(), class_ids[suspect].tolist(), strict=True))
        self._offered |= {start + at: int(full.counts[at]) for at in set(frames[in_empty].tolist())}
        self._others += int(is_strong.sum() - suspect.sum())
        self._others_lost += int((~suspect).sum())

    def groups(self, only_sure: bool = False) -> tuple[list[int], list[int]]:
        """Return the lost classes and the emptied frames. With `only_sure`, `ALONE` does not apply."""

        def significant(counts: Counter[int], least: int, groups: int) -> list[int]:
            found = sorted(group for group, count in counts.items() if count >= least)
            evidence = sum(counts[group] for group in found), self._others_lost, self._others
            is_alone = not self._others_lost and (evidence[0] >= ALONE or self._pairing.noise.score <= NO_NOISE)
            return (
                found if (is_alone and not only_sure) or is_unlikely(*evidence, math.comb(groups, len(found))) else []
            )

        by_class, by_frame = Counter[int](), Counter[int]()
        for (_, class_id), count in self._suspects.items():
            by_class[class_id] += 0 if class_id in self._kept_classes else count
        classes = significant(by_class, 2, len(self._pairing.classes["AB".index(self._full)]))
        if len({class_id for frame, class_id in self._suspects if frame >= 0}) > 1:
            classes = [one for one in classes if (-1, one) in self._suspects]  # the frames took the others with them
        for (frame, class_id), count in self._suspects.items():
            if frame >= 0 and class_id not in classes:
                by_frame[frame] += count
        return classes, significant(by_frame, 1, self._pairing.shared)

    def patterns(self, aligned: Aligned, only_sure: bool = False) -> Iterator[Pattern]:
        (classes, frames), cut, full = self.groups(only_sure), self._cut, self._full
        if classes:
            boxes = sum(self._pairing.classes["AB".index(full)][one] for one in classes)
            listed = ", ".join([*map(aligned.name, classes[:3]), *(["..."] if len(classes) > 3 else [])])
            message = f"a lost class: {cut} has no {listed}, and {full} has {boxes:,} such boxes"
            yield Pattern("lost_class", message, {"classes": len(classes), full: boxes})
        if frames:
            example = f'such as "{self._pairing.ids[frames[0]]}", where {full} has {self._offered[frames[0]]:,}'
            message = (
                f"empty frames: {cut} has no boxes in {len(frames):,} of {self._pairing.shared:,} frames, {example}"
            )
            yield Pattern("empty_frames", message, {cut: len(frames)})


class Losses:
    """The boxes of a `full` set in a sample of the frames, and which of them the `cut` set lacks."""

    def __init__(self, full: Batch, cut: Batch, pairs: Pairs, noise: float, cut_name: Side) -> None:
        self.full, self.cut, self.cut_name, self.full_name = full, cut, cut_name, other_side(cut_name)
        self.pairs, self.lost = pairs, np.bincount(pairs[0], minlength=len(full)) == 0
        extremes = Extremes().add(cut.found.scores, cut.counts)
        self.cap, self.floor = int(cut.counts.max()), extremes.lowest
        # Coarser scores raise the lowest one by up to a step, under the same threshold.
        self.slack = noise + (extremes.step if noise > NO_NOISE else 0)
        self.strong = full.found.scores >= self.floor + self.slack  # no threshold or cap would drop these
        self.strong &= _clear_of_cap(full, cut, self.cap if self.cap > 1 else None, self.slack)
        self.unexplained = np.ones(len(full), bool)

    def cuts(self) -> Iterator[Pattern]:
        cut, full, scores = self.cut_name, self.full_name, self.full.found.scores
        # A threshold would not stop several frames at one count, nor drop a score that it keeps elsewhere.
        over = (self.full.ranks >= self.cap) & self.unexplained
        high = over & (scores > self.floor + self.slack)
        capped = self._stopped(high, 1 if high.sum() > 2 else 2) or (self.cap > 1 and self._stopped(over, 3))
        if capped:
            most = int(self.full.counts.max())
            message = f"a different cap: {cut} stops at {self.cap} detections in a frame, and {full} has up to {most}"
            yield Pattern("cap", message, {cut: self.cap, full: most})
        has_room = (self.cut.counts < self.full.counts) & ((self.cut.counts < self.cap) | (not capped))
        if self._stand_out(has_room[self.full.frames] & (scores < self.floor - self.slack) & self.unexplained):
            least = float(scores.min())
            message = f"a different threshold: {cut}'s lowest score is {self.floor:.3g}, and {full}'s is {least:.3g}"
            yield Pattern("threshold", message, {cut: self.floor, full: least})

    def _stopped(self, suspects: Array, least: int) -> bool:
        """Whether the suspects' frames are at the cap, at least `least` of them."""
        full = self.cut.counts[np.unique(self.full.frames[suspects])] == self.cap
        return bool(full.sum() >= least and full.mean() >= 0.9 and self._stand_out(suspects))

    def _stand_out(self, suspects: Array) -> bool:
        """Whether the suspects are lost, and too many for the rate at which boxes within both cuts are."""
        others = self.lost[(self.full.ranks < self.cap) & (self.full.found.scores >= self.floor) & self.unexplained]
        count = int(self.lost[suspects].sum())
        return len(others) > 0 and count >= 0.8 * suspects.sum() and is_unlikely(count, others.sum(), len(others))
