"""The smallest change of setting that keeps a box, or removes a double. Every change offered has been run."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Context, Decimal
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
import numpy as np

from detcli import limits
from detcli.analysis.explain.fates import Key, Traced, Verdict
from detcli.api import Pipeline
from detcli.config.loading import override
from detcli.config.schema import Config
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.errors import DetcliError

Fix = dict[str, Any]  # --set overrides
T = TypeVar("T")

_IOU = "nms.iou_threshold"
_CAP = "nms.max_detections"
_COUNTS = ("max_classes_per_detection", "max_candidates", "top_k", "detections_per_class")
_MAX_STEPS = 40  # of one search; each step clears one obstacle
_STEPS_FOR_RIVALS = 4  # that a search goes on for, once it has one answer
_DIGITS = Context(prec=3, rounding="ROUND_FLOOR")


class Trials:
    """Runs one frame under changed settings. A search traces to see what is in the way, and then runs to tighten."""

    def __init__(self, config: Config, arrays: Sequence[Array], image_size: Size | None) -> None:
        self._config, self._arrays, self._size = config, arrays, image_size
        self._pipeline = _remembered(lambda fix: Pipeline(override(config, fix)))
        self._traced = _remembered(lambda fix: Traced(self._pipeline(fix), arrays, image_size))
        self._results = _remembered(self._run, 512)
        self.base = self._traced({})

    def keep(self, key: Key) -> Fix | None:
        """Return the smallest change under which the candidate is among the results."""

        def survives(fix: Fix) -> bool:
            return self._has(fix | self._focus(fix, key) | {_CAP: None}, key)

        ways = ({name: value for name, value in fix.items() if name != _CAP} for fix in self._ways_in(key))
        fixes = (self._with_room(self._tighten(fix, survives), key) for fix in ways if survives(fix))
        return self._smallest(fix for fix in fixes if self._has(fix, key))

    def remove(self, first: Key, second: Key) -> Fix | None:
        """Return the smallest change under which `second` goes and `first` stays."""

        def parts(fix: Fix) -> bool:
            return self._has(fix, first) and not self._has(fix, second)

        return self._smallest(self._tighten(fix, parts) for fix in self._ways_out(first, second) if parts(fix))

    def side_effects(self, fix: Fix) -> int:
        """Return how many other detections of the frame come or go."""
        return len(np.setxor1d(self._results(fix), self._results({}))) - 1

    def _run(self, fix: Fix) -> Array:
        """Return a number for each detection, in order."""
        try:
            found = self._pipeline(fix).run(self._arrays, self._size)
        except DetcliError:  # the change lets in a box that overflows, or does not go with another setting
            return np.empty(0, np.int64)
        return found.class_ids * limits.ANCHORS + found.anchors

    def _places(self, fix: Fix, key: Key) -> Array:
        return np.flatnonzero(self._results(fix) == key.class_id * limits.ANCHORS + key.anchor)

    def _has(self, fix: Fix, key: Key) -> bool:
        return len(self._places(fix, key)) > 0

    def _smallest(self, fixes: Iterable[Fix]) -> Fix | None:
        """Smallest means the fewest keys, and then the fewest other detections that change."""
        return min(fixes, key=lambda fix: (len(fix), self.side_effects(fix)), default=None)

    def _focus(self, fix: Fix, key: Key) -> Fix:
        """Return a filter for the classes that can touch the candidate, the frame's cap aside. It saves most work."""
        selection = self._pipeline(fix).plan(self._arrays).selection
        column, offered = key.class_id - self.base.offset, np.isfinite(selection.floors)
        if selection.nms.by_box or selection.nms.max_candidates or not offered[column]:
            return {}
        columns = np.flatnonzero(offered & (selection.groups == selection.groups[column]))
        return {"nms.classes": (columns + self.base.offset).tolist()}

    def _with_room(self, fix: Fix, key: Key) -> Fix:
        """Raise the frame's cap to the candidate's place, if that lies beyond it."""
        if self._has(fix, key) or not len(places := self._places(fix | {_CAP: None}, key)):
            return fix
        return fix | {_CAP: int(places[0]) // self._pipeline(fix).plan(self._arrays).selection.classes_per_box + 1}

    def _tighten(self, fix: Fix, works: Callable[[Fix], bool]) -> Fix:
        """Bring each setting back as near to the config's own value as still works."""
        fix, nms = dict(fix), self._config.nms
        if _IOU in fix and nms.iou_threshold is not None:
            # Suppression is not monotonic in the IoU threshold: a box let in may suppress the suppressor.
            fix[_IOU] = next(iou for iou in _hundredths(nms.iou_threshold, fix[_IOU]) if works(fix | {_IOU: iou}))
        for name in _COUNTS:
            if (key := f"nms.{name}") in fix and (own := getattr(nms, name)) < fix[key]:
                fix[key] = own + bisect_left(range(own, fix[key]), True, key=lambda count: works(fix | {key: count}))
        for key in fix:
            without = {other: value for other, value in fix.items() if other != key}
            if works(without):
                return self._tighten(without, works)
        return fix

    def _ways_in(self, key: Key) -> Iterator[Fix]:
        """Clear the candidate's obstacles one after another, trying each remedy for each."""
        queue: list[Fix] = [{}]
        steps = _MAX_STEPS
        for fix in queue:  # it grows meanwhile
            try:
                traced = self._traced(fix | self._focus(fix, key))
            except DetcliError:
                continue
            verdict = traced.verdict(key)
            if verdict.fate == "kept":
                steps = min(steps, len(queue) + _STEPS_FOR_RIVALS)
                yield fix
            elif len(queue) < steps:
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
        if verdict.rival and fate != "not_best_class" and not (fate == "decayed" and "nms.score_threshold" in fix):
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


def _remembered(function: Callable[[Fix], T], count: int = 16) -> Callable[[Fix], T]:
    cached = lru_cache(count)(lambda text: function(msgspec.json.decode(text)))
    return lambda fix: cached(msgspec.json.encode(fix, order="sorted"))


def _remedies_for_overlap(traced: Traced, verdict: Verdict, fix: Fix) -> Iterator[Fix]:
    nms = traced.config.nms
    if nms.uses_iou_threshold and nms.iou_threshold is not None:
        if nms.iou_threshold < verdict.overlap <= 1:
            yield {_IOU: 1.0}  # tightened later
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
