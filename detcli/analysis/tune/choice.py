"""Finds the NMS setting with the best AP, and measures its gain on frames that were not used to choose it."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from typing import Any

import msgspec

from detcli.analysis.evaluate.metrics import BestF1
from detcli.analysis.evaluate.truth import GroundTruth
from detcli.analysis.tune.folds import Folds
from detcli.analysis.tune.grid import choose_methods, make_grid, overrides_for
from detcli.analysis.tune.sweep import Progress, Sweep
from detcli.config.schema import Config, Method, Nms
from detcli.errors import import_extra
from detcli.readers.results.runs import FailedFrame

_SAME_AP = 1e-4  # a gain smaller than this does not replace an earlier setting


class Setting(msgspec.Struct, frozen=True, kw_only=True):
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
    box_metric: str  # as in `Evaluation`
    engine: str
    settings_tried: int
    baseline: Setting
    best: Setting
    held_out: HeldOut | None
    keeps_own: bool  # the best setting is worse than the user's, at least on held-out frames, and is not written
    failed: list[FailedFrame]
    warnings: list[str]
    settings: list[Setting]  # by falling AP


class _Scores(msgspec.Struct, frozen=True):
    """What one set of results scores: on all frames, and without each fold."""

    metrics: dict[str, float]
    best_f1: BestF1
    training: list[float]


def tune(config: Config, truth: GroundTruth, asked: Collection[str], progress: Progress) -> Tuning:
    import_extra("hotcoco", "eval")  # before the long part
    methods = choose_methods(config, asked)
    grid = make_grid(config.nms, methods)
    first = 0 if config.nms.method in methods else 1  # the config's own setting cannot win if its method is ruled out
    with tempfile.TemporaryDirectory(prefix="detcli-tune-") as folder:
        sweep = Sweep(config, grid, truth, folder)
        sweep.run(progress, timed=True)
        folds = Folds(sweep)
        scores = list(_score_settings(sweep, folds, len(grid), progress))
        settings = [_setting(*each, config.nms) for each in zip(grid, scores, sweep.seconds, strict=True)]
        best = _winner([setting.AP for setting in settings], first)
        winners = [_winner(aps, first) for aps in zip(*(each.training for each in scores), strict=True)]
        held_out = None
        if winners:
            ap = folds.score(folds.pool(sweep, winners)).metrics["AP"]
            held_out = HeldOut(len(winners), ap, ap - settings[0].AP)
        warnings = folds.warnings(sweep.rows(best))
        box_metric = folds.evaluator.annotated.boxes(sweep.rows(best)).name
    keeps_own = settings[best].AP < settings[0].AP or bool(held_out and held_out.gain < 0)
    if best and held_out and held_out.gain <= 0 and settings[best].AP > settings[0].AP:
        warnings.append("the best setting gains nothing on held-out frames, so its higher AP may be luck.")
    return Tuning(
        frames=len(sweep.images),
        box_metric=box_metric,
        engine=sweep.pipeline.engine,
        settings_tried=len(settings),
        baseline=settings[0],
        best=settings[best],
        held_out=held_out,
        keeps_own=keeps_own,
        failed=sweep.failed,
        warnings=warnings,
        settings=sorted(settings, key=lambda setting: (setting is not settings[best], -setting.AP)),
    )


def _score_settings(sweep: Sweep, folds: Folds, count: int, progress: Progress) -> Iterator[_Scores]:
    known: dict[bytes, _Scores] = {}  # under a cap, most thresholds give the same results
    for index in range(count):
        rows = sweep.rows(index)
        if (digest := sha256(rows.tobytes()).digest()) not in known:
            scored = folds.score(rows)
            best_f1 = folds.evaluator.best_f1(rows, folds.classes.categories, scored)
            known[digest] = _Scores(scored.metrics, best_f1, scored.ap_within(folds.training))
        yield known[digest]
        progress(f"{index + 1} of {count} settings scored")


def _setting(nms: Nms, scores: _Scores, seconds: float, own: Nms) -> Setting:
    return Setting(
        method=nms.method,
        decay=nms.decay if nms.method in ("soft", "matrix") else None,
        iou_threshold=nms.iou_threshold if nms.uses_iou_threshold else None,
        score_threshold=nms.score_threshold,
        max_detections=nms.max_detections,
        AP=scores.metrics["AP"],
        AP50=scores.metrics["AP50"],
        best_f1=scores.best_f1.f1,
        best_f1_threshold=scores.best_f1.threshold,
        microseconds=round(seconds * 1e6, 1),
        set=overrides_for(nms, own),
    )


def _winner(aps: Sequence[float], first: int) -> int:
    good_enough = max(aps[first:]) - _SAME_AP
    return next(index for index in range(first, len(aps)) if aps[index] >= good_enough)
