"""Where a set of detections was cut, at a score threshold or at a cap, and which of another set's boxes lie there."""

from collections.abc import Mapping

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.core.arrays import Array, Indices

MAX_SLACK = 0.05  # a score further than this from a cut is not "at" it, however noisy the sets are
_SCORE_STEP = 1 / 255  # of an 8-bit score
_LOWEST = 6  # scores that show how closely a set comes to its threshold
_CROWD = 5  # boxes within MAX_SLACK of the lowest score, for that to be plainly a threshold
_LEAST_CAP, _FULL_FRAMES = 5, 3  # a count is plainly a cap if so many frames stop at it, or if it is a multiple of 10


class Noise(msgspec.Struct, frozen=True):
    """How far paired scores differ at most, and paired boxes as a rule. The defaults are for sets without a pair."""

    score: float = 0.0
    box: float = np.inf

    @staticmethod
    def of(score_error_p95: float, median_box_error: float) -> "Noise":
        return Noise(min(1.5 * score_error_p95, MAX_SLACK), median_box_error)


class Cuts(msgspec.Struct, frozen=True):
    """A set's threshold lies at `threshold`, or up to `leeway` below. None is a cut that is not known."""

    threshold: float | None = None
    leeway: float = 0.0
    cap: int | None = None
    class_thresholds: Mapping[int, float] = {}

    def filled_from(self, other: "Cuts") -> "Cuts":
        """Return these cuts, with the other's where they are not known."""
        return replace(other if self.threshold is None else self, cap=self.cap or other.cap)

    def thresholds(self, class_ids: Indices) -> Array:
        """Return the threshold for each box; minus infinity where it is not known."""
        found = np.full(len(class_ids), -np.inf if self.threshold is None else self.threshold)
        for class_id, threshold in self.class_thresholds.items():
            found[class_ids == class_id] = threshold
        return found

    def at_threshold(self, scores: Array, class_ids: Indices, noise: Noise) -> Array:
        """Return which of the other set's boxes may have fallen under this set's threshold."""
        over = scores - self.thresholds(class_ids).astype(np.float32)
        is_under = over < noise.score if self.leeway else over <= noise.score  # a lowest score was itself kept
        return np.asarray(is_under & (over >= -self.leeway - noise.score))


class Extremes:
    """A set's lowest scores and its fullest frames, from which its cuts can be told."""

    def __init__(self) -> None:
        self._lowest, self._levels = np.empty(0), np.empty(0)
        self._histogram = np.zeros(101, np.int64)  # of the scores, in hundredths
        self._most = self._frames_with_most = 0

    def add(self, scores: Array, counts: Indices) -> "Extremes":
        """Take some frames' scores, and how many each frame has."""
        ordered = np.sort(scores)
        self._lowest = np.sort(np.concatenate([self._lowest, ordered[:_LOWEST]]))[:_LOWEST]
        levels = ordered[np.flatnonzero(np.diff(ordered, prepend=-np.inf))[:_LOWEST]]
        self._levels = np.union1d(self._levels, levels)[:_LOWEST]
        self._histogram += np.diff(ordered.searchsorted(np.arange(102) / 100))
        if (most := int(counts.max(initial=0))) > self._most:
            self._most, self._frames_with_most = most, 0
        self._frames_with_most += int((counts == self._most).sum())
        return self

    @property
    def lowest(self) -> float:
        return float(self._lowest.min(initial=np.inf))

    @property
    def step(self) -> float:
        """The step between the lowest scores, which is how coarsely they are quantised there."""
        return float(np.clip(np.diff(self._levels).max(initial=0), _SCORE_STEP, MAX_SLACK))

    def supposed(self) -> Cuts:
        """Return the cuts if the lowest score is at a threshold, and the fullest frame at a cap."""
        if not len(self._lowest):
            return Cuts()
        spacing = float(np.diff(self._lowest).mean()) if len(self._lowest) > 1 else 0.0
        return Cuts(self.lowest, min(max(3 * spacing, self.step), MAX_SLACK), self._most)

    def shown(self) -> Cuts:
        """Return the cuts that are plain to see. At a threshold the scores crowd, and above it they go on."""
        supposed, start = self.supposed(), int(np.clip(self.lowest, 0, 1) * 100)
        at, above, further = (self._histogram[start + step : start + step + 5].sum() for step in (0, 5, 10))
        is_cap = self._most >= _LEAST_CAP and (self._frames_with_most >= _FULL_FRAMES or self._most % 10 == 0)
        return replace(supposed if at >= _CROWD and above and further else Cuts(), cap=self._most if is_cap else None)


def cuts_of(stated: tuple[Cuts, Cuts], sets: tuple[Extremes, Extremes]) -> tuple[Cuts, Cuts]:
    """Return each set's cuts: those stated, else those that it shows, else the other's if it keeps to them."""
    a, b = (known.filled_from(extremes.shown()) for known, extremes in zip(stated, sets, strict=True))

    def borrowing(own: Cuts, extremes: Extremes, other: Cuts) -> Cuts:
        keeps_to = other.threshold is not None and extremes.lowest >= other.threshold - MAX_SLACK
        return own.filled_from(other if keeps_to else Cuts(cap=other.cap))

    return borrowing(a, sets[0], b), borrowing(b, sets[1], a)
