"""Scores a sweep's results against the annotations, and splits its images into folds for cross-validation."""

from collections.abc import Sequence

import numpy as np

from detcli.analysis.evaluate.classes import class_warnings, line_up
from detcli.analysis.evaluate.metrics import Evaluator, Scored
from detcli.analysis.tune.sweep import Sweep
from detcli.core.arrays import Array

_FOLDS = 5
_FEW_FRAMES = 30


class Folds:
    """The images go into the folds in turn, in order of id, so the same input gives the same folds."""

    def __init__(self, sweep: Sweep) -> None:
        truth = sweep.pairing.truth
        self._sweep, self.evaluator = sweep, Evaluator(truth, sweep.images)
        self.classes, images = line_up(truth, sweep.pipeline.labels, sweep.class_ids), self.evaluator.images
        self.held_out = [images[start::_FOLDS] for start in range(min(_FOLDS, len(images)))] if images[1:] else []
        self.training = [sorted(set(images).difference(fold)) for fold in self.held_out]

    def score(self, rows: Array) -> Scored:
        return self.evaluator.score(rows, self.classes.categories, only_ap=True)

    def pool(self, sweep: Sweep, settings: Sequence[int]) -> Array:
        """Join each fold's results under its own setting, which was chosen without that fold."""
        results = zip(map(sweep.rows, settings), self.held_out, strict=True)
        return np.concatenate([rows[np.isin(rows["image"], fold)] for rows, fold in results])

    def warnings(self, rows: Array) -> list[str]:
        sweep, categories, ap50 = self._sweep, self.classes.categories, self.score(rows).metrics["AP50"]
        found = [*sweep.pairing.warnings(), *self.evaluator.annotated.warnings, *self.classes.warnings]
        found += class_warnings(self.evaluator, rows, categories, ap50)
        if skipped := sweep.pairing.skipped:
            found.append(f'frames without annotations were left out: {len(skipped):,}, such as "{skipped[0]}".')
        if len(sweep.images) < _FEW_FRAMES:
            found.append(
                f"there are too few annotated frames to trust the result: {len(sweep.images)}. "
                f"Use at least {_FEW_FRAMES}."
            )
        return found
