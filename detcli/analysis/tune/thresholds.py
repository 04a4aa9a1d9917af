"""Chooses a score threshold for a class, from the outcomes of runs at trial thresholds.

Mostly one run at a low threshold tells what every higher one gives. Where boxes are merged, as those of tiles are, a
weak box changes the strong one that takes it in. There each threshold needs a run of its own.
"""

from collections.abc import Collection, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.analysis.evaluate.metrics import IGNORED, Curve, count_objects
from detcli.analysis.tune.folds import Folds
from detcli.config.schema import Config, Nms
from detcli.core.arrays import Array

_LOWEST = 0.01  # no lower threshold is tried
_STEPS = (_LOWEST, *(step / 20 for step in range(1, 20)))
_WIDE_CAP = 300  # under a small cap, a run at the lowest threshold would hide false detections that appear at others
_OUTCOME = np.dtype([("image", "i4"), ("class_id", "i8"), ("score", "f4"), ("hit", "?")])


class Quality(msgspec.Struct, frozen=True):
    """Detections are correct at an IoU of 0.5."""

    precision: float
    recall: float
    f1: float

    @staticmethod
    def of(hits: Array, objects: int) -> "Quality":
        correct, kept = int(hits.sum()), len(hits)
        return Quality(correct / max(kept, 1), correct / max(objects, 1), 2 * correct / max(kept + objects, 1))

    def rank(self, min_precision: float | None) -> tuple[float, ...]:
        """Return what makes one better than another: the F1; or the precision up to the goal, and then the recall."""
        return (self.f1,) if min_precision is None else (min(self.precision, min_precision), self.recall)


def trial_settings(config: Config, own: Nms) -> list[Nms]:
    if config.tiles or own.method == "weighted":
        return [replace(own, score_threshold=threshold, class_thresholds={}) for threshold in _STEPS]
    cap = own.max_detections and max(own.max_detections, _WIDE_CAP)
    return [replace(own, score_threshold=_LOWEST, class_thresholds={}, max_detections=cap)]


def outcomes_of(folds: Folds, rows: Array) -> Array:
    """Return the image, class and score of each detection that counts, and whether it is a hit."""
    matched = folds.evaluator.matches(rows, folds.classes.categories)
    rows, hits = rows[matched != IGNORED], matched[matched != IGNORED] >= 0
    outcomes = np.empty(len(rows), _OUTCOME)
    outcomes[["image", "class_id", "score"]], outcomes["hit"] = rows[["image", "class_id", "score"]], hits
    return outcomes


class Chooser:
    """Chooses thresholds on some of the images. `trials` holds the outcomes of `trial_settings`."""

    def __init__(self, folds: Folds, trials: Sequence[Array], min_precision: float | None) -> None:
        self._truth, self._categories = folds.evaluator.truth, folds.classes.categories
        self._trials, self._min_precision = trials, min_precision

    def objects(self, images: Sequence[int]) -> dict[int, int]:
        counts = count_objects(self._truth, images)
        return {class_id: int(counts[category]) for class_id, category in sorted(self._categories.items())}

    def for_each(self, class_ids: Collection[int], images: Sequence[int]) -> dict[int, float]:
        trials, objects = self._within(images), self.objects(images)
        chosen = {
            one: self._choose([seen[seen["class_id"] == one] for seen in trials], objects[one]) for one in class_ids
        }
        return {class_id: threshold for class_id, threshold in chosen.items() if threshold is not None}

    def for_all(self, images: Sequence[int]) -> float | None:
        return self._choose(self._within(images), int(count_objects(self._truth, images).sum()))

    def _within(self, images: Sequence[int]) -> list[Array]:
        return [outcomes[np.isin(outcomes["image"], images)] for outcomes in self._trials]

    def _choose(self, trials: Sequence[Array], objects: int) -> float | None:
        """Return the threshold with the best F1, or with the best recall at the precision that is asked for."""
        if len(trials) == 1:
            curve = Curve.of(trials[0]["score"], trials[0]["hit"], objects)
        else:
            qualities = [msgspec.structs.astuple(Quality.of(outcomes["hit"], objects)) for outcomes in trials[::-1]]
            curve = Curve(np.array(_STEPS[::-1]), *np.transpose(qualities))
        values = curve.f1 if self._min_precision is None else curve.recall * (curve.precision >= self._min_precision)
        if not values.any():
            return None
        best = int(values.argmax())
        kept, dropped = np.append(curve.thresholds, _LOWEST)[best : best + 2].tolist()
        return _between(dropped, kept) if len(trials) == 1 else float(kept)


def _between(dropped: float, kept: float) -> float:
    """Return a short number in the middle of two scores. Frameworks differ on a score that equals the threshold."""
    middle = (dropped + kept) / 2
    rounded = (round(middle, digits) for digits in range(2, 9))
    return next((short for short in rounded if abs(short - middle) < (kept - dropped) / 4), middle)
