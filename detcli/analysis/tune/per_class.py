"""A score threshold for each class, and what those thresholds gain on frames that were not used to choose them.

Thresholds are chosen from one run at a low threshold. They are measured by running again with them, because a box
that a threshold removes before NMS no longer suppresses others, or counts against a cap.
"""

import tempfile
from collections.abc import Collection, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.analysis.evaluate.metrics import IGNORED, Curve, count_objects
from detcli.analysis.evaluate.truth import GroundTruth
from detcli.analysis.tune.folds import Folds
from detcli.analysis.tune.sweep import Progress, Sweep
from detcli.api import Pipeline
from detcli.config.schema import ClassRef, Config
from detcli.core.arrays import Array
from detcli.errors import import_extra
from detcli.frames.listing import rereadable
from detcli.readers.labels.labels import Labels
from detcli.readers.results.runs import FailedFrame

MIN_OBJECTS = 10
_LOWEST = 0.01  # no lower threshold is tried
_WIDE_CAP = 300  # under a small cap, the first run would hide false detections that appear once others are removed
_PRECISION_SLACK = 0.05  # a held-out precision this near the goal needs no warning
_OUTCOME = np.dtype([("image", "i4"), ("class_id", "i8"), ("score", "f4"), ("hit", "?")])

Status = Literal["tuned", "too few objects", "precision not reached", "no correct detection"]


class Quality(msgspec.Struct, frozen=True):
    """Detections are correct at an IoU of 0.5."""

    precision: float
    recall: float
    f1: float

    @staticmethod
    def of(hits: Array, objects: int) -> "Quality":
        correct, kept = int(hits.sum()), len(hits)
        return Quality(correct / max(kept, 1), correct / max(objects, 1), 2 * correct / max(kept + objects, 1))


class ClassThreshold(msgspec.Struct, frozen=True, kw_only=True):
    class_id: int
    label: str | None
    objects: int
    status: Status
    threshold: float | None  # None where the config's own stays
    baseline: Quality
    held_out: Quality | None


class Totals(Quality, frozen=True):
    """The tuned classes together. `gain` is over the config's own thresholds: in precision if that is the goal."""

    gain: float
    f1_all_classes: float


class ClassTuning(msgspec.Struct, frozen=True, kw_only=True):
    frames: int
    min_precision: float | None  # None where the goal is the best F1
    min_objects: int
    classes: list[ClassThreshold]  # those with objects, the commonest first
    baseline: Totals
    best: Totals  # on the frames that chose the thresholds
    held_out: Totals | None  # each fold is run with the thresholds that were chosen on the other folds
    shared_threshold: float | None  # the best single threshold for all classes, for comparison
    shared_held_out: Totals | None
    set: dict[str, Any]  # the overrides that give the thresholds
    failed: list[FailedFrame]
    warnings: list[str]

    @property
    def goal(self) -> str:
        return "the best F1" if self.min_precision is None else f"a precision of {self.min_precision:g}"

    @property
    def measure(self) -> str:
        return "F1" if self.min_precision is None else "precision"


def tune_classes(
    config: Config, truth: GroundTruth, min_precision: float | None, min_objects: int, progress: Progress
) -> ClassTuning:
    import_extra("hotcoco", "eval")  # before the long part
    config = replace(config, input=rereadable(config.input))
    own = Pipeline(config).config.nms  # with class ids in place of labels
    cap = own.max_detections and max(own.max_detections, _WIDE_CAP)
    lenient = replace(own, score_threshold=_LOWEST, class_thresholds={}, max_detections=cap)
    with tempfile.TemporaryDirectory(prefix="detcli-tune-") as folder:
        first = Sweep(config, [own, lenient], truth, folder)
        first.run(progress)
        folds = Folds(first)
        chooser = _Chooser(folds, truth, first.rows(1), min_precision)
        objects = chooser.objects(folds.evaluator.images)
        common = [class_id for class_id in objects if objects[class_id] >= min_objects]
        chosen, shared = chooser.for_each(common, folds.evaluator.images), chooser.for_all(folds.evaluator.images)

        by_fold = [chooser.for_each(chosen, images) for images in folds.training]
        grid = [replace(own, class_thresholds=own.class_thresholds | each) for each in (chosen, *by_fold)]
        for one in map(chooser.for_all, folds.training):
            grid.append(own if one is None else replace(own, score_threshold=one, class_thresholds={}))
        second = Sweep(config, grid, truth, tempfile.mkdtemp(dir=folder))
        second.run(progress)
        before, after = _outcomes(folds, first.rows(0)), _outcomes(folds, second.rows(0))
        unseen, unseen_shared = (
            _outcomes(folds, folds.pool(second, range(start, start + len(by_fold)))) if by_fold else None
            for start in (1, 1 + len(by_fold))
        )
        warnings = folds.warnings(first.rows(1))

    def quality(outcomes: Array, class_ids: Collection[int]) -> Quality:
        hits = outcomes["hit"][np.isin(outcomes["class_id"], list(class_ids))]
        return Quality.of(hits, sum(objects[class_id] for class_id in class_ids))

    def totals(outcomes: Array) -> Totals:
        new, old = quality(outcomes, chosen), quality(before, chosen)
        gain = new.f1 - old.f1 if min_precision is None else new.precision - old.precision
        overall = Quality.of(outcomes["hit"], int(folds.evaluator.objects.sum()))
        return Totals(new.precision, new.recall, new.f1, gain, overall.f1)

    labels = first.pipeline.labels
    missed: Status = "no correct detection" if min_precision is None else "precision not reached"
    classes = [
        ClassThreshold(
            class_id=class_id,
            label=labels.name(class_id),
            objects=objects[class_id],
            status="tuned" if class_id in chosen else missed if class_id in common else "too few objects",
            threshold=chosen.get(class_id),
            baseline=quality(before, [class_id]),
            held_out=None if unseen is None else quality(unseen, [class_id]),
        )
        for class_id in sorted(objects, key=lambda class_id: -objects[class_id])
        if objects[class_id]
    ]
    tuning = ClassTuning(
        frames=len(first.images),
        min_precision=min_precision,
        min_objects=min_objects,
        classes=classes,
        baseline=totals(before),
        best=totals(after),
        held_out=None if unseen is None else totals(unseen),
        shared_threshold=shared,
        shared_held_out=None if unseen_shared is None else totals(unseen_shared),
        set={"nms.class_thresholds": {_reference(one, labels): value for one, value in chosen.items()}},
        failed=first.failed,
        warnings=warnings,
    )
    return replace(tuning, warnings=warnings + _cautions(tuning))


def _outcomes(folds: Folds, rows: Array) -> Array:
    """Return the image, class and score of each detection that counts, and whether it is a hit."""
    matched = folds.evaluator.matches(rows, folds.classes.categories)
    rows, hits = rows[matched != IGNORED], matched[matched != IGNORED] >= 0
    outcomes = np.empty(len(rows), _OUTCOME)
    outcomes[["image", "class_id", "score"]], outcomes["hit"] = rows[["image", "class_id", "score"]], hits
    return outcomes


class _Chooser:
    """Chooses thresholds on some of the images, from the detections of a run at the lowest threshold."""

    def __init__(self, folds: Folds, truth: GroundTruth, rows: Array, min_precision: float | None) -> None:
        self._truth, self._categories, self._outcomes = truth, folds.classes.categories, _outcomes(folds, rows)
        self._min_precision = min_precision

    def objects(self, images: Sequence[int]) -> dict[int, int]:
        counts = count_objects(self._truth, images)
        return {class_id: int(counts[category]) for class_id, category in sorted(self._categories.items())}

    def for_each(self, class_ids: Collection[int], images: Sequence[int]) -> dict[int, float]:
        seen, objects = self._within(images), self.objects(images)
        chosen = {one: self._choose(seen[seen["class_id"] == one], objects[one]) for one in class_ids}
        return {class_id: threshold for class_id, threshold in chosen.items() if threshold is not None}

    def for_all(self, images: Sequence[int]) -> float | None:
        return self._choose(self._within(images), int(count_objects(self._truth, images).sum()))

    def _within(self, images: Sequence[int]) -> Array:
        return self._outcomes[np.isin(self._outcomes["image"], images)]

    def _choose(self, outcomes: Array, objects: int) -> float | None:
        """Return the threshold with the best F1, or with the best recall at the precision that is asked for."""
        curve = Curve.of(outcomes["score"], outcomes["hit"], objects)
        merit = curve.f1 if self._min_precision is None else curve.recall * (curve.precision >= self._min_precision)
        if not merit.any():
            return None
        best = int(merit.argmax())
        return _between(float(np.append(curve.thresholds, _LOWEST)[best + 1]), float(curve.thresholds[best]))


def _between(dropped: float, kept: float) -> float:
    """Return a short number in the middle of two scores. Frameworks differ on a score that equals the threshold."""
    middle = (dropped + kept) / 2
    rounded = (round(middle, digits) for digits in range(2, 9))
    return next((short for short in rounded if abs(short - middle) < (kept - dropped) / 4), middle)


def _reference(class_id: int, labels: Labels) -> ClassRef:
    """Return a class's label if a config can name the class by it, and else its id."""
    name = labels.name(class_id)
    return name if name and name[0].isalpha() and labels.names.count(name) == 1 else class_id


def _cautions(tuning: ClassTuning) -> list[str]:
    held_out, shared = tuning.held_out, tuning.shared_held_out
    if not any(each.status == "tuned" for each in tuning.classes):
        return ["no class was tuned, so the thresholds stay as they are."]
    if held_out is None or shared is None:
        return []
    if tuning.min_precision is not None:
        short = held_out.precision < tuning.min_precision - _PRECISION_SLACK
        return [f"on held-out frames the precision is only {held_out.precision:.2f}; annotate more frames."] * short
    rival = max(held_out.f1_all_classes, tuning.baseline.f1_all_classes)
    if shared.f1_all_classes > rival and tuning.shared_threshold is not None:
        return [
            "on held-out frames, one threshold for all classes gives a better F1. To use it, "
            f"set nms.score_threshold to {tuning.shared_threshold:g}."
        ]
    if tuning.best.gain < 0:
        return [
            "the thresholds lose even on the frames that chose them, so keep your own. They come from a run at a low "
            "threshold, which misleads where weak boxes change others, as in merged tiles or weighted NMS."
        ]
    return ["the thresholds gain nothing on held-out frames, so keep your own."] * (held_out.gain <= 0)
