"""Checks of the scores that need only a sample of rows. `postprocess` runs them on its first frame."""

from collections.abc import Iterator

import numpy as np

from detcli.config.schema import Config
from detcli.core.arrays import Array, sigmoid, softmax
from detcli.guess import thresholds
from detcli.guess.checks.findings import Finding, Fix, until_error, value_range
from detcli.guess.numbers import middle
from detcli.guess.tensors.columns import (
    are_probabilities,
    are_whole,
    find_background,
    is_log_softmax,
    is_softmax,
    lattice_step,
)
from detcli.guess.tensors.rows import SampledRows, background_columns

_SIGMOID_OF_1 = 0.7311
_LOGITS_5_TO_95 = 5.9  # how far a logit rises from a probability of 5% to one of 95%


def check_scores(config: Config, rows: SampledRows) -> Iterator[Finding]:
    rules = (_transposed, _class_ids, _coarse, _activation, _objectness_activation, _activation_twice, _background)
    if rows.scores.size:
        yield from until_error(rule(config, rows) for rule in rules)


def _transposed(config: Config, rows: SampledRows) -> Finding | None:
    """Without anchors, nothing else says which axis of a fused tensor holds the rows."""
    heads, fused, scores = rows.heads, config.tensors.fused, rows.scores
    if config.anchors or len(fused) != 1 or heads.score_columns <= 3 * heads.rows or scores.max() < thresholds.SURE:
        return None
    if scores.max() < 50 and (scores > thresholds.SURE).sum(axis=1).max() < heads.score_columns / 5:
        return None
    fix = {"tensors.fused.layout": "NC" if fused[0].layout == "CN" else "CN"}
    return Finding.error("transposed", fix, rows=heads.rows, classes=heads.score_columns)


def _class_ids(config: Config, rows: SampledRows) -> Finding | None:
    """A model that picks its own classes gives a score and a whole number."""
    scores = rows.objectness_and_scores
    if config.tensors.fields not in (("boxes", "scores"), ("boxes", "objectness", "scores")) or scores.shape[1] != 2:
        return None
    for at, order in enumerate((["class_ids", "scores"], ["scores", "class_ids"])):
        if are_whole(ids := scores[:, at]) and ids.max() > 1 and are_probabilities(scores[:, 1 - at]):
            fix: Fix = {"tensors.fields": ["boxes", *order], "scores.activation": "none"}
            return Finding.error("class_ids_as_scores", fix, column=4 + at, **value_range(ids))
    return None


def _coarse(config: Config, rows: SampledRows) -> Finding | None:
    """Scores that were dequantized before they were saved, as a QDQ model's are, still lie on their steps."""
    if rows.step:
        return check_step(rows.step, rows.scores)
    scores = rows.objectness_and_scores
    # Where every score has fallen to 0, only the boxes beside them show the step.
    tables = [scores, np.hstack([rows.codes, scores])] if config.tensors.fused else [scores]
    return check_step(max(map(lattice_step, tables)), scores)


def check_step(step: float, scores: Array) -> Finding | None:
    """An integer tensor's step can be too wide for scores, as when they share it with boxes in pixels."""
    probabilities = scores.min() > -step / 2 and scores.max() < 1 + step
    if not step or not (probabilities or scores.min() < -1):
        return None
    levels = int((1 if probabilities else _LOGITS_5_TO_95) / step) + 1
    collapsed, coarse = thresholds.PROBABILITY_LEVELS if probabilities else thresholds.LOGIT_LEVELS
    if levels <= collapsed:
        return Finding.error("scores_collapsed", step=step, levels=levels)
    return Finding.warning("scores_coarse", step=step, levels=levels) if levels <= coarse else None


def _activation(config: Config, rows: SampledRows) -> Finding | None:
    """Probabilities need no activation. Logits need a softmax if a background column leads them, else a sigmoid."""
    scores, given = rows.scores, config.scores.activation
    if are_probabilities(scores):
        if given == "none" or scores.min() == scores.max():
            return None
        code = "already_softmax" if is_softmax(scores, rows.step) else "already_probabilities"
        return Finding.error(code, {"scores.activation": "none"}, **value_range(scores))
    background = _softmax_background(config, rows)
    if given == "none":
        return _outside_range(config, rows, background)
    if given == "sigmoid" and background is not None and middle(scores[:, background]) > thresholds.BACKGROUND_LOGIT:
        fix = {"scores.activation": "softmax"}
        return Finding.of(is_surely_softmax(scores, background), "needs_softmax", fix, column=background)
    if given == "softmax" and background is None:
        best = middle(scores.max(axis=1))
        is_low = rows.objectness is None and best < thresholds.LOW_LOGIT and not is_log_softmax(scores)
        if is_low or scores.shape[1] == 1:
            return Finding.error("needs_sigmoid", {"scores.activation": "sigmoid"}, logit=best)
    return None


def _softmax_background(config: Config, rows: SampledRows) -> int | None:
    """Return the background column of logits that are meant for a softmax."""
    if rows.objectness is not None:
        return None
    column = find_background(softmax(rows.scores))
    column = find_background(rows.scores) if column is None else column
    if column is None or column in background_columns(config.scores, rows.heads.score_columns):
        return column
    return column if middle(rows.scores[:, column]) > thresholds.BACKGROUND_LOGIT else None


def is_surely_softmax(logits: Array, background: int) -> bool:
    """A model can also train its background column under a sigmoid. Its other columns are then far below 0."""
    if is_softmax(sigmoid(logits)):  # two opposite logits suit either
        return False
    others = np.delete(logits, background, axis=1).max(axis=1)
    return logits.shape[1] == 2 or middle(others) > thresholds.LOW_LOGIT or is_log_softmax(logits)


def _outside_range(config: Config, rows: SampledRows, background: int | None) -> Finding | None:
    """Values outside 0 to 1 are logits only if they are negative in most rows of every class."""
    scores, slack = rows.scores, thresholds.OUT_OF_RANGE + rows.step
    if -slack < scores.min() and scores.max() < 1 + slack:
        return None
    stray = ((scores < -slack) | (scores > 1 + slack)).any(axis=0)
    is_intended = not 0 <= config.nms.score_threshold <= 1  # no probability could have such a threshold
    is_signed = stray.mean() > thresholds.NEARLY_ALL and scores.min() < -slack
    if is_signed and (background is not None or _are_low_logits(rows)):
        fix = {"scores.activation": "sigmoid" if background is None else "softmax"}
        return Finding.of(not is_intended, "scores_are_logits", fix, **value_range(scores))
    code = "scores_out_of_range" if stray.all() else "columns_out_of_range"
    found = Finding.error(code, count=stray.sum(), columns=scores.shape[1], **value_range(scores[:, stray]))
    return None if is_intended else found


def _are_low_logits(rows: SampledRows) -> bool:
    if (rows.objectness is not None and rows.objectness.min() < -1) or (rows.scores.min() < -1 and not rows.are_dense):
        return True
    return bool(((rows.scores < 0).mean(axis=0) > thresholds.MOSTLY_NEGATIVE).mean() > thresholds.NEARLY_ALL)


def _objectness_activation(config: Config, rows: SampledRows) -> Finding | None:
    values, has_sigmoid = rows.objectness, config.scores.squashes_objectness
    if values is None or values.min() == values.max() or has_sigmoid != are_probabilities(values):
        return None
    if has_sigmoid:
        fix = {"scores.objectness_activation": "none"}
        return Finding.error("objectness_already_probability", fix, **value_range(values))
    fix = {"scores.objectness_activation": "sigmoid"} if -1e6 < values.min() < thresholds.NEGATIVE_LOGIT else {}
    return Finding.error("objectness_out_of_range", fix, **value_range(values))


def _activation_twice(config: Config, rows: SampledRows) -> Finding | None:
    """A second activation inside the model leaves a narrow range, which no setting can widen."""
    scores, slack = rows.scores, rows.step + 1e-3
    low, high = scores.min(), scores.max()
    if config.scores.activation != "none" or low == high or not rows.are_dense:
        return None
    if 0.5 - slack <= low < thresholds.SIGMOID_OF_LOW and high <= _SIGMOID_OF_1 + slack:
        return Finding.error("activation_twice_in_model", activation="sigmoid", low=low, high=high)
    floor, ceiling = np.array([1, np.e]) / (scores.shape[1] - 1 + np.e)
    if (
        floor - slack <= low
        and thresholds.NEARLY_ALL * ceiling < high <= ceiling + slack
        and is_softmax(scores, rows.step)
    ):
        return Finding.error("activation_twice_in_model", activation="softmax", low=low, high=high)
    return None


def _background(config: Config, rows: SampledRows) -> Finding | None:
    """No object is everywhere, so a column that alone is high in most rows is a background."""
    scores = rows.final_scores(config.scores)
    sure = scores > thresholds.SURE
    if config.nms.classes or not rows.are_dense or sure.sum(axis=1).mean() >= thresholds.ONE_SURE_CLASS:
        return None
    column = find_background(scores)
    if column is None or column in background_columns(config.scores, rows.heads.score_columns):
        return None
    fix = {"scores.background": "last" if column else 0}
    return Finding.error("background_as_class", fix, column=column, share=sure[:, column].mean())


def check_threshold(config: Config, rows: SampledRows) -> Iterator[Finding]:
    threshold = config.nms.score_threshold
    are_fractions = config.scores.activation != "none" or are_probabilities(rows.scores)
    if threshold > 1 and are_fractions and not config.nms.class_thresholds:
        fix = {"nms.score_threshold": threshold / 100 if threshold in range(2, 100) else thresholds.SURE}
        yield Finding.error("threshold_above_one", fix, threshold=threshold)
