"""Patterns in the boxes that one set lacks. Each is named only if scattered losses would hardly look like it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from detcli.analysis.compare.aligning import Aligned
from detcli.analysis.compare.geometry import Pattern
from detcli.core.arrays import Array, Indices
from detcli.core.detections import Detections
from detcli.matching.pairs import iou, score_step

_CHANCE = 1e-3  # a pattern is named if scattered losses would give its evidence less often than this
_NMS_FRAMES, _NMS_BOXES = 500, 300  # the sample that is searched for overlaps: frames, and the best boxes of each
_NMS_LIMITS = (0.3, 0.5, 0.7)  # span the IoU thresholds in common use


class Losses:
    """The boxes of a `full` set, and which of them a `cut` set lacks. `name` is the cut set's: A or B."""

    def __init__(
        self, full: Sequence[Detections], cut: Sequence[Detections], paired: Sequence[Array], noise: float, name: str
    ) -> None:
        self.cut_name, self.full_name = name, "A" if name == "B" else "B"
        self.full, self.cut = Detections.join(full), Detections.join(cut)
        self.offered, self.kept = np.array([list(map(len, full)), list(map(len, cut))])
        self.frames = np.repeat(np.arange(len(full)), self.offered)
        self.ranks = np.concatenate([np.arange(count) for count in self.offered])
        self.lost = ~np.concatenate([np.isin(np.arange(n), own) for n, own in zip(self.offered, paired, strict=True)])
        self.cap, self.floor = int(self.kept.max()), float(self.cut.scores.min()) if len(self.cut) else -np.inf
        # Coarser scores raise the lowest one by up to a step, under the same threshold.
        self.slack = noise + (score_step(self.cut.scores) if noise > 1e-5 else 0)
        lowest = np.array([one.scores.min() if len(one) == self.cap > 1 else self.floor for one in cut])
        self.strong = self.full.scores >= lowest[self.frames] + self.slack  # no threshold or cap would drop these
        self.unexplained = np.ones(len(self.full), bool)

    def patterns(self, aligned: Aligned) -> Iterator[Pattern]:
        if self.lost.any():
            yield from self._whole_groups(aligned)
            yield from self._suppression()
            yield from self._cuts()

    def _whole_groups(self, aligned: Aligned) -> Iterator[Pattern]:
        """Name classes and frames of which the cut set has nothing. Either can cause the other."""
        class_ids, cut, full = self.full.class_ids, self.cut_name, self.full_name
        in_empty, in_missing = self.kept[self.frames] == 0, ~np.isin(class_ids, self.cut.class_ids)
        others = ~in_empty & ~in_missing
        classes = self._lost_groups(class_ids, in_missing, others, least=2)
        if len(np.unique(class_ids[in_empty])) > 1:  # the frames may have taken some classes with them
            classes = np.intersect1d(classes, class_ids[~in_empty & self.strong])
        if len(classes):
            boxes = np.isin(class_ids, classes)
            listed = ", ".join(map(aligned.name, classes[:3].tolist())) + ", ..." * (len(classes) > 3)
            message = f"a lost class: {cut} has no {listed}, and {full} has {boxes.sum():,} such boxes"
            yield Pattern("lost_class", message, {"classes": len(classes), full: int(boxes.sum())})
            self.unexplained &= ~boxes
        if len(frames := self._lost_groups(self.frames, in_empty & self.unexplained, others, least=1)):
            example = f'such as "{aligned.frames[frames[0]].id}", where {full} has {self.offered[frames[0]]:,}'
            message = f"empty frames: {cut} has no boxes in {len(frames):,} of {len(self.kept):,} frames, {example}"
            yield Pattern("empty_frames", message, {cut: len(frames)})
            self.unexplained &= ~np.isin(self.frames, frames)

    def _lost_groups(self, groups: Indices, missing: Array, others: Array, least: int) -> Indices:
        """Return the groups with `least` strong boxes among the missing, if chance would not lose them all."""
        found, counts = np.unique(groups[missing & self.strong], return_counts=True)
        found, counts = found[counts >= least], counts[counts >= least]
        ways = math.comb(len(np.unique(groups)), len(found))
        return found if self._unlikely(int(counts.sum()), others, ways) else found[:0]

    def _unlikely(self, count: int, others: Array, ways: int = 1) -> bool:
        """Whether `count` losses, chosen in one of so many `ways`, are too many for the loss rate of the others."""
        lost = self.lost[others & self.strong]
        rate = (lost.sum() + 0.1) / (len(lost) + 1)
        return count > 0 and (
            not lost.any() or (rate < 0.5 and count * math.log(rate) + math.log(ways) < math.log(_CHANCE))
        )

    def _suppression(self) -> Iterator[Pattern]:
        """Look for lost boxes that lie on a better box of another class, which both sets have."""
        across, within = np.full((2, len(self.full)), np.nan)
        starts, step = np.cumsum(self.offered) - self.offered, len(self.offered) // _NMS_FRAMES + 1
        for start, count in zip(starts[::step], self.offered[::step], strict=True):
            part = slice(start, start + min(count, _NMS_BOXES))
            boxes = self.full[part]
            overlaps = iou(boxes.xyxy[:, None], boxes.xyxy) * (
                (boxes.scores[:, None] <= boxes.scores) & ~self.lost[part]
            )
            np.fill_diagonal(overlaps, 0)
            same = boxes.class_ids[:, None] == boxes.class_ids
            across[part], within[part] = ((overlaps * mask).max(axis=1, initial=0) for mask in (~same, same))
        for limit in _NMS_LIMITS:
            suspects = (across > limit) & self.strong & self.unexplained
            lost = suspects & self.lost
            if lost.sum() < 0.8 * suspects.sum() or not self._unlikely(
                int(lost.sum()), (across <= limit) & self.unexplained
            ):
                continue
            # If the full set lets its own class overlap as much, the sets may differ in their IoU thresholds alone.
            # One box is evidence only if it lies on the other almost wholly.
            if np.median(across[lost]) > max(np.nanquantile(within, 0.95), _NMS_LIMITS[-1] * (lost.sum() == 1)):
                message = (
                    f"NMS across classes: {self.cut_name} drops boxes that overlap a better box of another class, and "
                    f"{self.full_name} keeps them (see nms.class_agnostic and nms.multi_label)"
                )
                yield Pattern("class_agnostic", message, {self.full_name: int(lost.sum())})
                self.unexplained &= ~lost
                return

    def _cuts(self) -> Iterator[Pattern]:
        cut, full, scores = self.cut_name, self.full_name, self.full.scores
        # A threshold would not stop several frames at one count, nor drop a score that it keeps elsewhere.
        over = (self.ranks >= self.cap) & self.unexplained
        high = over & (scores > self.floor + self.slack)
        capped = self._stopped(high, 1 if high.sum() > 2 else 2) or (self.cap > 1 and self._stopped(over, 3))
        if capped:
            most = int(self.offered.max())
            message = f"a different cap: {cut} stops at {self.cap} detections in a frame, and {full} has up to {most}"
            yield Pattern("cap", message, {cut: self.cap, full: most})
        has_room = (self.kept < self.offered) & ((self.kept < self.cap) | (not capped))
        if self._stand_out(has_room[self.frames] & (scores < self.floor - self.slack) & self.unexplained):
            least = float(scores.min())
            message = f"a different threshold: {cut}'s lowest score is {self.floor:.3g}, and {full}'s is {least:.3g}"
            yield Pattern("threshold", message, {cut: self.floor, full: least})

    def _stopped(self, suspects: Array, least: int) -> bool:
        """Whether the suspects' frames are at the cap, at least `least` of them."""
        full = self.kept[np.unique(self.frames[suspects])] == self.cap
        return bool(full.sum() >= least and full.mean() >= 0.9 and self._stand_out(suspects))

    def _stand_out(self, suspects: Array) -> bool:
        """Whether the suspects are lost, and too many for the rate at which boxes within both cuts are."""
        others = self.lost[(self.ranks < self.cap) & (self.full.scores >= self.floor) & self.unexplained]
        rate, count = (others.sum() + 0.1) / (len(others) + 1), int(self.lost[suspects].sum())
        return bool(len(others) and count >= 0.8 * suspects.sum() and rate < 0.5 and rate**count < _CHANCE)
