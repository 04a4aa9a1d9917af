"""Scores the sweep, picks the winner, and measures what picking gains on frames that had no say in it."""

import tempfile
from collections.abc import Collection, Sequence
from hashlib import sha256
from typing import Any

import msgspec
import numpy as np

from detcli.analysis.evaluate.metrics import BestF1, Evaluator
from detcli.analysis.evaluate.report import class_warnings
from detcli.analysis.evaluate.truth import GroundTruth
from detcli.analysis.tune.grid import make_grid, overrides_for
from detcli.analysis.tune.sweep import Progress, Sweep
from detcli.config.schema import Config, Method, Nms
from detcli.errors import import_extra
from detcli.readers.runs import FailedFrame

_FOLDS = 5
_FEW_FRAMES = 30
_SAME_AP = 1e-4  # a gain smaller than this does not unseat an earlier setting


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    """One setting on all frames. `set` holds the overrides that give it."""

    method: Method
    decay: str | None
    iou_threshold: float | None
    score_threshold: float
    max_detections: int | None
    AP: float
    AP50: float
    best_f1: float
    best_f1_threshold: float | None
    microseconds: float  # a frame
    set: dict[str, Any]


class HeldOut(msgspec.Struct, frozen=True):
    """Each fold's frames are run with the setting that won on the other folds; `AP` is that of all those results."""

    folds: int
    AP: float
    gain: float  # over the config's own setting


class Tuning(msgspec.Struct, frozen=True, kw_only=True):
    frames: int
    engine: str
    settings_tried: int
    baseline: Trial
    best: Trial
    held_out: HeldOut | None
    failed: list[FailedFrame]
    warnings: list[str]
    settings: list[Trial]  # by falling AP


class _Marks(msgspec.Struct, frozen=True):
    """What one set of results scores: on all frames, and without each fold."""

    metrics: dict[str, float]
    best_f1: BestF1
    training: list[float]


def tune(config: Config, truth: GroundTruth, methods: Collection[str], progress: Progress) -> Tuning:
    import_extra("hotcoco", "eval")  # before the long part
    grid = make_grid(config.nms, methods)
    first = 0 if config.nms.method in methods else 1  # the config's own setting cannot win if its method is ruled out
    with tempfile.TemporaryDirectory(prefix="detcli-tune-") as folder:
        sweep = Sweep(config, grid, truth, folder)
        sweep.run(progress)
        judge = _Judge(sweep, truth)
        marks = []
        for index in range(len(grid)):
            marks.append(judge.mark(index))
            progress(f"{index + 1} of {len(grid)} settings scored")
        trials = [_trial(*each, config.nms) for each in zip(grid, marks, sweep.seconds, strict=True)]
        best = _winner([trial.AP for trial in trials], first)
        winners = [_winner(aps, first) for aps in zip(*(mark.training for mark in marks), strict=True)]
        held_out = judge.held_out(winners, trials[0].AP) if winners else None
        warnings = judge.warnings(best, trials[best].AP50)
    return Tuning(
        frames=len(sweep.images),
        engine=sweep.pipeline.engine,
        settings_tried=len(trials),
        baseline=trials[0],
        best=trials[best],
        held_out=held_out,
        failed=sweep.failed,
        warnings=warnings + _cautions(sweep, held_out, changed=best != 0),
        settings=sorted(trials, key=lambda trial: (trial is not trials[best], -trial.AP)),
    )


class _Judge:
    """Scores a sweep's settings. The images are dealt into folds in order of id, so the same input gives the same."""

    def __init__(self, sweep: Sweep, truth: GroundTruth) -> None:
        self._sweep, self._truth, self._evaluator = sweep, truth, Evaluator(truth, sweep.images)
        labels, images = sweep.pipeline.labels, self._evaluator.images
        names = {class_id: labels.name(class_id) for class_id in sorted(sweep.class_ids)}
        self._classes = truth.line_up(names, {class_id: labels.category_id(class_id) for class_id in names})
        self._folds = [images[start::_FOLDS] for start in range(min(_FOLDS, len(images)))] if images[1:] else []
        self._others = [sorted(set(images).difference(fold)) for fold in self._folds]
        self._marks: dict[bytes, _Marks] = {}

    def mark(self, index: int) -> _Marks:
        rows = self._sweep.rows(index)
        digest = sha256(rows.tobytes()).digest()  # under a cap, most thresholds give the same results
        if digest not in self._marks:
            scored = self._evaluator.score(rows, self._classes.categories, only_ap=True)
            self._marks[digest] = _Marks(scored.metrics, scored.best_f1(), scored.ap_within(self._others))
        return self._marks[digest]

    def held_out(self, winners: Sequence[int], baseline: float) -> HeldOut:
        """`winners` holds, for each fold, the setting that did best without it."""
        results = zip(map(self._sweep.rows, winners), self._folds, strict=True)
        pooled = np.concatenate([rows[np.isin(rows["image"], fold)] for rows, fold in results])
        ap = self._evaluator.score(pooled, self._classes.categories, only_ap=True).metrics["AP"]
        return HeldOut(len(winners), ap, ap - baseline)

    def warnings(self, index: int, ap50: float) -> list[str]:
        rows, categories = self._sweep.rows(index), self._classes.categories
        return self._classes.warnings + class_warnings(self._truth, self._evaluator, rows, categories, ap50)


def _trial(nms: Nms, marks: _Marks, seconds: float, own: Nms) -> Trial:
    return Trial(
        method=nms.method,
        decay=nms.decay if nms.method in ("soft", "matrix") else None,
        iou_threshold=nms.iou_threshold if nms.uses_iou_threshold else None,
        score_threshold=nms.score_threshold,
        max_detections=nms.max_detections,
        AP=marks.metrics["AP"],
        AP50=marks.metrics["AP50"],
        best_f1=marks.best_f1.f1,
        best_f1_threshold=marks.best_f1.threshold,
        microseconds=round(seconds * 1e6, 1),
        set=overrides_for(nms, own),
    )


def _winner(aps: Sequence[float], first: int) -> int:
    good_enough = max(aps[first:]) - _SAME_AP
    return next(index for index in range(first, len(aps)) if aps[index] >= good_enough)


def _cautions(sweep: Sweep, held_out: HeldOut | None, changed: bool) -> list[str]:
    cautions = []
    if sweep.skipped:
        cautions.append(
            f'frames without annotations were left out: {len(sweep.skipped):,}, such as "{sweep.skipped[0]}".'
        )
    if len(sweep.images) < _FEW_FRAMES:
        cautions.append(f"there are too few annotated frames for a choice to trust: {len(sweep.images)}.")
    if changed and held_out and held_out.gain <= 0:
        cautions.append("tuning gained nothing on held-out frames, so the winner's lead may be luck.")
    return cautions
