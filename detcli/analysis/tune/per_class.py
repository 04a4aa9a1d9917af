"""A score threshold for each class, and what those thresholds gain on frames that were not used to choose them.

Thresholds are measured by running again with them, because a box that a threshold removes before NMS no longer
suppresses others, or counts against a cap. A class that then does worse than before keeps the user's threshold.
"""

import tempfile
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.analysis.evaluate.truth import GroundTruth
from detcli.analysis.tune.folds import Folds
from detcli.analysis.tune.sweep import Progress, Sweep
from detcli.analysis.tune.thresholds import Chooser, Quality, outcomes_of, trial_settings
from detcli.api import Pipeline
from detcli.config.schema import ClassRef, Config, Nms
from detcli.core.arrays import Array
from detcli.errors import import_extra
from detcli.frames.listing import rereadable
from detcli.readers.labels.labels import Labels
from detcli.readers.results.runs import FailedFrame

MIN_OBJECTS = 10
_PRECISION_SLACK = 0.05  # a held-out precision this near the goal counts as reaching it

Status = Literal["tuned", "yours is better", "too few objects", "precision not reached", "no correct detection"]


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

    def is_worse(self, other: "Totals", min_precision: float | None) -> bool:
        if min_precision is None:
            return self.f1 < other.f1 or self.f1_all_classes < other.f1_all_classes
        return self.rank(min_precision - _PRECISION_SLACK) < other.rank(min_precision - _PRECISION_SLACK)


class ClassTuning(msgspec.Struct, frozen=True, kw_only=True):
    frames: int
    box_metric: str  # as in `Evaluation`
    min_precision: float | None  # None where the goal is the best F1
    min_objects: int
    classes: list[ClassThreshold]  # those with objects, the commonest first
    baseline: Totals
    best: Totals  # on the frames that chose the thresholds
    held_out: Totals | None  # each fold is run with the thresholds that were chosen on the other folds
    shared_threshold: float | None  # the best single threshold for all classes, for comparison
    shared_held_out: Totals | None
    set: dict[str, Any]  # the overrides that give the thresholds
    keeps_own: bool  # the thresholds are worse than the user's, and are not written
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
    with tempfile.TemporaryDirectory(prefix="detcli-tune-") as folder:

        def swept(grid: Sequence[Nms]) -> Sweep:
            sweep = Sweep(config, grid, truth, tempfile.mkdtemp(dir=folder))
            sweep.run(progress)
            return sweep

        return _Search(swept, own, trial_settings(config, own), min_precision).tuning(min_objects)


class _Search:
    def __init__(
        self, swept: Callable[[Sequence[Nms]], Sweep], own: Nms, trials: list[Nms], min_precision: float | None
    ) -> None:
        self._swept, self._own, self._min_precision = swept, own, min_precision
        self._first = swept([own, *trials])
        self._folds = Folds(self._first)
        self._before, *outcomes = (outcomes_of(self._folds, self._first.rows(at)) for at in range(1 + len(trials)))
        self._chooser = Chooser(self._folds, outcomes, min_precision)
        self._objects = self._chooser.objects(self._folds.evaluator.images)

    def tuning(self, min_objects: int) -> ClassTuning:
        folds, objects, labels = self._folds, self._objects, self._first.pipeline.labels
        common = [class_id for class_id in objects if objects[class_id] >= min_objects]
        proposed = self._chooser.for_each(common, folds.evaluator.images)
        chosen, sweep, after = self._confirmed(proposed)
        count = len(folds.training)
        unseen, unseen_shared = (
            outcomes_of(folds, folds.pool(sweep, range(start, start + count))) if count else None
            for start in (1, 1 + count)
        )
        classes = [
            ClassThreshold(
                class_id=one,
                label=labels.name(one),
                objects=objects[one],
                status="tuned"
                if one in chosen
                else self._why_not(one, proposed)
                if one in common
                else "too few objects",
                threshold=chosen.get(one),
                baseline=self._quality(self._before, [one]),
                held_out=None if unseen is None else self._quality(unseen, [one]),
            )
            for one in sorted(objects, key=lambda one: -objects[one])
            if objects[one]
        ]
        baseline, best = self._totals(self._before, chosen), self._totals(after, chosen)
        held_out = None if unseen is None else self._totals(unseen, chosen)
        tuning = ClassTuning(
            frames=len(self._first.images),
            box_metric=folds.evaluator.annotated.boxes(self._first.rows(1)).name,
            min_precision=self._min_precision,
            min_objects=min_objects,
            classes=classes,
            baseline=baseline,
            best=best,
            held_out=held_out,
            shared_threshold=self._chooser.for_all(folds.evaluator.images),
            shared_held_out=None if unseen_shared is None else self._totals(unseen_shared, chosen),
            set={"nms.class_thresholds": {_reference(one, labels): value for one, value in chosen.items()}},
            keeps_own=any(totals.is_worse(baseline, self._min_precision) for totals in (best, held_out) if totals),
            failed=self._first.failed,
            warnings=folds.warnings(self._first.rows(1)),
        )
        return replace(tuning, warnings=tuning.warnings + _cautions(tuning))

    def _confirmed(self, thresholds: dict[int, float]) -> tuple[dict[int, float], Sweep, Array]:
        """Return the thresholds under which no class does worse in a real run, its sweep and its outcomes.

        The sweep's further settings are what the other folds choose for each fold: for each class, then one for all.
        """
        own, training = self._own, self._folds.training
        grid = [
            self._with(each) for each in (thresholds, *(self._chooser.for_each(thresholds, one) for one in training))
        ]
        for shared in map(self._chooser.for_all, training):
            grid.append(own if shared is None else replace(own, score_threshold=shared, class_thresholds={}))
        sweep = self._swept(grid)
        after = outcomes_of(self._folds, sweep.rows(0))
        kept = {
            one: value for one, value in thresholds.items() if self._rank(after, one) >= self._rank(self._before, one)
        }
        return (kept, sweep, after) if kept == thresholds else self._confirmed(kept)

    def _with(self, thresholds: dict[int, float]) -> Nms:
        return replace(self._own, class_thresholds=self._own.class_thresholds | thresholds)

    def _why_not(self, class_id: int, proposed: Collection[int]) -> Status:
        own, goal = self._quality(self._before, [class_id]), self._min_precision
        if class_id in proposed or (own.recall > 0 and own.precision >= (goal or 0)):
            return "yours is better"
        return "no correct detection" if goal is None else "precision not reached"

    def _quality(self, outcomes: Array, class_ids: Collection[int]) -> Quality:
        hits = outcomes["hit"][np.isin(outcomes["class_id"], list(class_ids))]
        return Quality.of(hits, sum(self._objects[class_id] for class_id in class_ids))

    def _rank(self, outcomes: Array, class_id: int) -> tuple[float, ...]:
        return self._quality(outcomes, [class_id]).rank(self._min_precision)

    def _totals(self, outcomes: Array, class_ids: Collection[int]) -> Totals:
        new, old = self._quality(outcomes, class_ids), self._quality(self._before, class_ids)
        gain = new.f1 - old.f1 if self._min_precision is None else new.precision - old.precision
        overall = Quality.of(outcomes["hit"], int(self._folds.evaluator.objects.sum()))
        return Totals(new.precision, new.recall, new.f1, gain, overall.f1)


def _reference(class_id: int, labels: Labels) -> ClassRef:
    """Return a class's label if a config can name the class by it, and else its id."""
    name = labels.name(class_id)
    return name if name and name[0].isalpha() and labels.class_ids(name) == [class_id] else class_id


def _cautions(tuning: ClassTuning) -> list[str]:
    held_out, shared = tuning.held_out, tuning.shared_held_out
    if not any(each.status == "tuned" for each in tuning.classes):
        return ["no class was tuned, so the thresholds stay as they are."]
    cautions = []
    if tuning.keeps_own:
        is_seen = tuning.best.is_worse(tuning.baseline, tuning.min_precision)
        frames = "the frames that chose them" if is_seen else "held-out frames"
        cautions.append(
            f"the thresholds gain nothing: with all classes together, yours do better on {frames}, and stay."
        )
    if held_out is None or shared is None:
        return cautions
    if tuning.min_precision is None:
        rival = max(held_out.f1_all_classes, tuning.baseline.f1_all_classes)
        if shared.f1_all_classes > rival and tuning.shared_threshold is not None:
            cautions.append(
                "on held-out frames, one threshold for all classes gives a better F1. To use it, "
                f"set nms.score_threshold to {tuning.shared_threshold:g}."
            )
    elif held_out.precision < tuning.min_precision - _PRECISION_SLACK:
        cautions.append(f"on held-out frames the precision is only {held_out.precision:.2f}; annotate more frames.")
    return cautions
