"""The smallest change of setting that keeps a box, or removes a double. Every change offered has been run."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Context, Decimal
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from detcli.analysis.explain.fates import Key, Traced, Verdict
from detcli.api import Pipeline
from detcli.config.loading import override
from detcli.config.schema import Config
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.errors import DetcliError

Fix = dict[str, Any]  # --set overrides
Goal = Callable[[frozenset[Key]], bool]

_IOU = "nms.iou_threshold"
_CAPS = ("max_classes_per_detection", "max_candidates", "top_k", "detections_per_class", "max_detections")
_MAX_STEPS = 40  # of one search; each step clears one obstacle
_DIGITS = Context(prec=3, rounding="ROUND_FLOOR")


class Trials:
    """Runs one frame under changed settings."""

    def __init__(self, config: Config, arrays: Sequence[Array], image_size: Size | None) -> None:
        self._config, self._arrays, self._size = config, arrays, image_size
        self._traced = lru_cache(16)(lambda text: Traced(self._pipeline(text), arrays, image_size))
        self._kept = lru_cache(256)(self._run)
        self.base = self.traced({})

    def _pipeline(self, text: bytes) -> Pipeline:
        return Pipeline(override(self._config, msgspec.json.decode(text)))

    def _run(self, text: bytes) -> frozenset[Key]:
        try:
            found = self._pipeline(text).run(self._arrays, self._size)
        except DetcliError:  # the change lets in a box that overflows, or does not go with another setting
            return frozenset()
        return frozenset(map(Key, found.anchors.tolist(), found.class_ids.tolist()))

    def traced(self, fix: Fix) -> Traced:
        return self._traced(msgspec.json.encode(fix, order="sorted"))

    def kept(self, fix: Fix) -> frozenset[Key]:
        return self._kept(msgspec.json.encode(fix, order="sorted"))

    def side_effects(self, fix: Fix) -> int:
        """Return how many other detections of the frame come or go."""
        return len(self.kept(fix) ^ self.kept({})) - 1

    def keep(self, key: Key) -> Fix | None:
        """Return the smallest change under which the candidate is among the results."""
        return self._smallest(self._ways_in(key), lambda kept: key in kept)

    def remove(self, first: Key, second: Key) -> Fix | None:
        """Return the smallest change under which `second` goes and `first` stays."""
        return self._smallest(self._ways_out(first, second), lambda kept: first in kept and second not in kept)

    def _smallest(self, fixes: Iterable[Fix], goal: Goal) -> Fix | None:
        """Smallest means the fewest keys, and then the fewest other detections that change."""
        working = [self._tighten(fix, goal) for fix in fixes if goal(self.kept(fix))]
        return min(working, key=lambda fix: (len(fix), self.side_effects(fix)), default=None)

    def _tighten(self, fix: Fix, goal: Goal) -> Fix:
        """Bring each setting back as near to the config's own value as the goal allows."""

        def works(key: str, value: object) -> bool:
            return goal(self.kept(fix | {key: value}))

        fix, nms = dict(fix), self._config.nms
        if _IOU in fix and nms.iou_threshold is not None:
            # Suppression is not monotonic in the IoU threshold: a box let in may suppress the suppressor.
            fix[_IOU] = next(value for value in _hundredths(nms.iou_threshold, fix[_IOU]) if works(_IOU, value))
        for name in _CAPS:
            if (key := f"nms.{name}") in fix and (own := getattr(nms, name)) < fix[key]:
                fix[key] = own + bisect_left(range(own, fix[key]), True, key=lambda cap: works(key, cap))
        for key in list(fix):
            without = {other: value for other, value in fix.items() if other != key}
            if goal(self.kept(without)):
                return self._tighten(without, goal)
        return fix

    def _ways_in(self, key: Key) -> Iterator[Fix]:
        """Clear the candidate's obstacles one after another, trying each remedy for each."""
        queue: list[Fix] = [{}]
        for fix in queue:  # it grows meanwhile
            try:
                traced = self.traced(fix)
            except DetcliError:
                continue
            verdict = traced.verdict(key)
            if verdict.fate == "kept":
                yield fix
            elif len(queue) < _MAX_STEPS:
                queue += [fix | step for step in self._remedies(traced, verdict, fix) if fix | step not in queue]

    def _remedies(self, traced: Traced, verdict: Verdict, fix: Fix) -> Iterator[Fix]:
        nms, fate, class_id = traced.config.nms, verdict.fate, verdict.subject.class_id
        if fate == "class_filter":
            yield {"nms.classes": [*(nms.classes or ()), class_id]}
        elif fate == "objectness":
            yield {"scores.objectness_threshold": _at_most(verdict.value)}
        elif fate == "not_best_class":
            if nms.method == "fast":
                yield {"nms.max_classes_per_detection": max(int(verdict.value), 2)}
            yield {"nms.method": "regular"} if nms.by_box else {"nms.multi_label": True}
        elif fate == "decayed" and nms.method == "matrix":
            yield {"nms.post_threshold": _below(verdict.value)}
        elif fate in ("score_threshold", "decayed"):
            floor = traced.plan.selection.floors[class_id - traced.offset]
            inclusive = floor == np.float32(traced.threshold(class_id))
            yield self._threshold(class_id, (_at_most if inclusive else _below)(verdict.value))
        elif fate in ("top_k", "max_candidates"):
            yield {f"nms.{fate}": int(verdict.value)}
        elif fate in ("detections_per_class", "max_detections"):
            yield {f"nms.{fate}": 4 * getattr(nms, fate)}
        if verdict.rival and fate != "not_best_class":
            yield from _remedies_for_overlap(traced, verdict, fix)

    def _threshold(self, class_id: int, value: float) -> Fix:
        """Change the threshold that holds for this class, under the name that the config gives it."""
        own = dict(zip(self.base.config.nms.class_thresholds, self._config.nms.class_thresholds, strict=False))
        if class_id in own:
            return {"nms.class_thresholds": {str(own[class_id]): value}}
        return {"nms.score_threshold": value}

    def _ways_out(self, first: Key, second: Key) -> Iterator[Fix]:
        nms, overlap = self.base.config.nms, self.base.overlap(first, second)
        if first.anchor == second.anchor:
            yield {"nms.max_classes_per_detection": 1} if nms.method == "fast" else {"nms.multi_label": False}
        if nms.method in ("soft", "matrix"):
            above = -_below(-float(self.base.trace.detections.scores[self.base.places[second]]))
            yield {"nms.post_threshold": above} if nms.method == "matrix" else self._threshold(second.class_id, above)
        fix: Fix = {} if nms.method in ("regular", "fast", "weighted") else {"nms.method": "regular"}
        if not overlap > 0:
            return
        if nms.iou_threshold is None or overlap <= nms.iou_threshold:
            fix[_IOU] = max(math.ceil(min(overlap, 1) * 100 - 1e-4) - 1, 0) / 100
        groups = self.base.plan.selection.groups
        if groups[first.class_id - self.base.offset] != groups[second.class_id - self.base.offset]:
            both = {first.class_id, second.class_id}
            joined = both.union(*(map(int, group) for group in nms.groups if both & set(group)))
            fix["nms.groups"] = [*(list(group) for group in nms.groups if not both & set(group)), sorted(joined)]
        yield fix


def _remedies_for_overlap(traced: Traced, verdict: Verdict, fix: Fix) -> Iterator[Fix]:
    nms = traced.config.nms
    if nms.uses_iou_threshold and nms.iou_threshold is not None:
        if nms.iou_threshold < verdict.overlap <= 1:
            yield {_IOU: min(math.floor(verdict.overlap * 100) + 1, 100) / 100}
        elif nms.eta < 1:
            yield {"nms.eta": 1.0}
    # Once the search has begun to raise the threshold, the other ways have been queued without it.
    if verdict.rival and verdict.rival.class_id != verdict.subject.class_id and _IOU not in fix:
        if nms.class_agnostic:
            yield {"nms.class_agnostic": False}
        elif nms.groups:
            yield {"nms.groups": [[one for one in group if one != verdict.subject.class_id] for group in nms.groups]}
        else:
            yield {"nms.method": "regular"}


def _hundredths(start: float, end: float) -> list[float]:
    """Return the multiples of 0.01 after `start`, up or down to `end`, which is one."""
    between = [value / 100 for value in range(101) if min(start, end) < value / 100 < max(start, end)]
    return [*(between if start < end else reversed(between)), end]


def _at_most(score: float) -> float:
    """Return the largest number of three digits that, as a float32, does not exceed the score."""
    return float(_DIGITS.create_decimal(str(np.float32(score))))


def _below(score: float) -> float:
    value = _at_most(score)
    if np.float32(value) < np.float32(score):
        return value
    return float(_DIGITS.next_minus(Decimal(str(value)))) if value else -0.001
