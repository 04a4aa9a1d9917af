"""Rules that need only a sample of rows. `postprocess` runs them on its first frame, and the search on each config.

A finding's message is the evidence. Its fix is only a suggestion, to be tried before it is offered.
"""

from collections.abc import Iterator
from typing import get_args

import numpy as np

from detcli.config.decode import Decoded, Yolo
from detcli.config.schema import Config
from detcli.config.values import BoxFormat
from detcli.core.arrays import Array, sigmoid, softmax
from detcli.core.decode.codes import Coder
from detcli.core.geometry.boxes import is_centred, is_y_first, swap_axes
from detcli.guess import thresholds
from detcli.guess.findings import Finding, Fix
from detcli.guess.numbers import middle
from detcli.guess.tensors import columns
from detcli.guess.tensors.columns import are_probabilities, span
from detcli.guess.tensors.rows import SampledRows, background_columns

_SIGMOID_OF_1 = 0.7311


def check_scores(config: Config, rows: SampledRows) -> Iterator[Finding]:
    """Yield the first fault in the scores. Each rule takes for granted that those before it have passed."""
    rules = (_transposed, _class_ids, _coarse, _activation, _objectness_activation, _squashed_twice, _background)
    for rule in rules if rows.scores.size else ():
        if finding := rule(config, rows):
            yield finding
            if finding.severity == "error":
                return


def _transposed(config: Config, rows: SampledRows) -> Finding | None:
    """Without anchors, nothing else says which axis of a fused tensor holds the rows."""
    heads, fused = rows.heads, config.tensors.fused
    if config.anchors or len(fused) != 1 or heads.score_columns <= 3 * heads.rows or rows.scores.max() < 0.5:
        return None
    if rows.scores.max() < 50 and (rows.scores > thresholds.SURE).sum(axis=1).max() < 0.2 * heads.score_columns:
        return None
    message = f"the tensor has {heads.rows} rows of {heads.score_columns} classes, as if it were transposed"
    return Finding("error", message, {"tensors.fused.layout": "NC" if fused[0].layout == "CN" else "CN"})


def _class_ids(config: Config, rows: SampledRows) -> Finding | None:
    """A model that picks its own classes gives a score and a whole number."""
    scores = rows.scores if rows.objectness is None else np.hstack([rows.objectness, rows.scores])
    if config.tensors.fields not in (("boxes", "scores"), ("boxes", "objectness", "scores")) or scores.shape[1] != 2:
        return None
    for at, (ids, other) in enumerate((scores.T, scores.T[::-1])):
        if columns.are_whole(ids) and ids.max() > 1 and are_probabilities(other):
            order = ["scores", "class_ids"] if at else ["class_ids", "scores"]
            fix = {"tensors.fields": ["boxes", *order], "scores.activation": "none"}
            return Finding("error", f"column {4 + at} holds whole numbers, {span(ids)}, as class ids do", dict(fix))
    return None


def _activation(config: Config, rows: SampledRows) -> Finding | None:
    """Probabilities need no activation. Logits need a softmax if a background column leads them, else a sigmoid."""
    scores, given = rows.scores, config.scores.activation
    if are_probabilities(scores):
        if given == "none" or scores.min() == scores.max():
            return None
        rule = "every row adds up to 1" if columns.is_softmax(scores, rows.step) else f"they run {span(scores)}"
        return Finding("error", f"the scores are probabilities already ({rule})", {"scores.activation": "none"})
    leader = _softmax_leader(config, rows)
    if given == "none":
        return _outside_range(config, rows, leader)
    if given == "sigmoid" and leader is not None and middle(scores[:, leader]) > -0.7:
        # A model can also train its background column under a sigmoid. Its other columns are then far below 0.
        others = np.delete(scores, leader, axis=1).max(axis=1)
        sure = scores.shape[1] == 2 or middle(others) > thresholds.LOW_LOGIT or columns.is_log_softmax(scores)
        sure = sure and not columns.is_softmax(sigmoid(scores))  # two opposite logits suit either
        message = f"column {leader} is the highest in nearly every row, as the background of a softmax is"
        return Finding("error" if sure else "warning", message, {"scores.activation": "softmax"})
    if given == "softmax" and leader is None:
        best = middle(scores.max(axis=1))
        low = rows.objectness is None and best < thresholds.LOW_LOGIT and not columns.is_log_softmax(scores)
        if low or scores.shape[1] == 1:
            message = f"there is no background column, and a typical row's best logit is {best:.3g}"
            return Finding("error", message, {"scores.activation": "sigmoid"})
    return None


def _outside_range(config: Config, rows: SampledRows, leader: int | None) -> Finding | None:
    """Values outside 0 to 1 are logits only if they are negative in most rows of every class."""
    scores, slack = rows.scores, 0.05 + rows.step
    if -slack < scores.min() and scores.max() < 1 + slack:
        return None
    stray = ((scores < -slack) | (scores > 1 + slack)).any(axis=0)
    # A threshold that no probability could have shows that other numbers are wanted.
    wanted = not 0 <= config.nms.score_threshold <= 1
    gate_is_logit = rows.objectness is not None and rows.objectness.min() < -1
    negative = gate_is_logit or ((scores < 0).mean(axis=0) > 0.7).mean() > 0.9
    signed = stray.mean() > 0.9 and scores.min() < -slack
    if signed and (leader is not None or negative or (scores.min() < -1 and not rows.are_dense)):
        fix = {"scores.activation": "sigmoid" if leader is None else "softmax"}
        return Finding("warning" if wanted else "error", f"the scores run {span(scores)}, as logits do", dict(fix))
    which = "the scores" if stray.all() else f"{stray.sum()} of the {scores.shape[1]} score columns"
    message = f"{which} run {span(scores[:, stray])}, so they are neither probabilities nor logits"
    return None if wanted else Finding("error", message)


def _softmax_leader(config: Config, rows: SampledRows) -> int | None:
    """Return the background column of logits that are meant for a softmax."""
    if rows.objectness is not None:
        return None
    leader = columns.find_background(softmax(rows.scores))
    leader = columns.find_background(rows.scores) if leader is None else leader
    is_background = leader is not None and leader in background_columns(config.scores, rows.heads.score_columns)
    return leader if leader is None or is_background or middle(rows.scores[:, leader]) > -0.7 else None


def _objectness_activation(config: Config, rows: SampledRows) -> Finding | None:
    values, squashed = rows.objectness, config.scores.squashes_objectness
    if values is None or values.min() == values.max() or squashed != are_probabilities(values):
        return None
    if squashed:
        message = f"the objectness is a probability already (it runs {span(values)})"
        return Finding("error", message, {"scores.objectness_activation": "none"})
    fix: Fix | None = {"scores.objectness_activation": "sigmoid"} if -1e6 < values.min() < -0.5 else None
    return Finding("error", f"the objectness runs {span(values)}, so it is no probability", fix)


def _squashed_twice(config: Config, rows: SampledRows) -> Finding | None:
    """A second activation inside the model leaves a narrow range, which no setting can widen."""
    scores, slack = rows.scores, rows.step + 1e-3
    low, high = scores.min(), scores.max()
    if config.scores.activation != "none" or low == high or not rows.are_dense:
        return None
    floor, ceiling = np.array([1, np.e]) / (scores.shape[1] - 1 + np.e)
    if 0.5 - slack <= low < 0.53 and high <= _SIGMOID_OF_1 + slack:
        name = "sigmoid"
    elif floor - slack <= low and 0.9 * ceiling < high <= ceiling + slack and columns.is_softmax(scores, rows.step):
        name = "softmax"
    else:
        return None
    message = f"the {name} is applied twice inside the model: the scores run only {span(scores)}"
    return Finding("error", f"{message}. Only a new export of the model can fix that")


def _background(config: Config, rows: SampledRows) -> Finding | None:
    """No object is everywhere, so a column that alone is high in most rows is a background."""
    scores = rows.final_scores(config.scores)
    leader = columns.find_background(scores) if (scores > thresholds.SURE).sum(axis=1).mean() < 1.5 else None
    if (
        leader is None
        or leader in background_columns(config.scores, rows.heads.score_columns)
        or config.nms.classes
        or not rows.are_dense
    ):
        return None
    message = f"column {leader} is above 0.5 in {(scores[:, leader] > thresholds.SURE).mean():.0%} of the rows"
    return Finding("error", message, {"scores.background": "last" if leader else 0})


def _coarse(config: Config, rows: SampledRows) -> Finding | None:
    return collapsed(rows.step, rows.scores)


def collapsed(step: float, scores: Array) -> Finding | None:
    """An integer tensor's step can be too wide for scores, as when they share it with boxes in pixels."""
    probabilities = scores.min() > -step / 2 and scores.max() < 1 + step
    if not step or not (probabilities or scores.min() < -1):
        return None
    levels = int((1 if probabilities else 5.9) / step) + 1  # from 5% to 95%, a logit rises by 5.9
    ruinous, coarse = (17, 48) if probabilities else (6, 12)
    if levels > coarse:
        return None
    message = (
        f"quantization has {'collapsed' if levels <= ruinous else 'coarsened'} the scores: their step is {step:.3g}, "
        f"which leaves {levels} level{'s' * (levels > 1)}. If the scale is the model's own, export the scores as a "
        "tensor of their own, or with more bits"
    )
    return Finding("error" if levels <= ruinous else "warning", message)


def check_threshold(config: Config, rows: SampledRows) -> Iterator[Finding]:
    threshold = config.nms.score_threshold
    if threshold > 1 and (config.scores.activation != "none" or are_probabilities(rows.scores)):
        fix = {"nms.score_threshold": threshold / 100 if threshold in range(2, 100) else 0.5}
        if not config.nms.class_thresholds:
            yield Finding("error", f"the threshold is {threshold:g}, but the scores run from 0 to 1", dict(fix))


def check_codes(config: Config, coder: Coder, rows: SampledRows) -> Iterator[Finding]:
    """Yield the faults in the `decode` section that the codes show by themselves."""
    codes = rows.codes[rows.codes.any(axis=1)]  # without padding
    if codes.shape[1] != 4 or len(codes) < thresholds.SUPPORT or (codes[:, 0] == middle(codes[:, 0])).mean() > 0.4:
        return
    many = len(codes) >= thresholds.ENOUGH_ROWS
    if isinstance(config.decode, Decoded):
        yield from _decoded_format(config, config.decode, codes, many)
    elif many:
        yield from _decoded_again(config, coder, rows)
    if isinstance(decode := config.decode, Yolo) and many:
        squashed, message = are_probabilities(codes[:, :2]), f"the centres' codes run {span(codes[:, :2])}"
        if squashed == (decode.activation == "sigmoid"):
            yield Finding("error", message, {"decode.activation": "none" if squashed else "sigmoid"})


def _decoded_again(config: Config, coder: Coder, rows: SampledRows) -> Iterator[Finding]:
    """Codes say nothing of where their anchor is, but decoded boxes lie on it."""
    size = np.array([config.model.input_size.width, config.model.input_size.height], np.float32)
    anchors = coder.centres[rows.numbers, :2] / (size if coder.pixels else 1)
    if min(anchors.std(axis=0)) < 0.15 or middle(rows.codes[:, :2].min(axis=1)) <= 0:
        return
    misses = {}
    for box_format in get_args(BoxFormat):
        codes = swap_axes(rows.codes) if is_y_first(box_format) else rows.codes
        centres = codes[:, :2] if is_centred(box_format) else (codes[:, :2] + codes[:, 2:]) / 2
        for unit, extent in (("normalized", 1), ("pixels", size)):
            misses[box_format, unit] = middle(np.abs(centres / extent - anchors).max(axis=1))
    (box_format, unit), miss = min(misses.items(), key=lambda entry: entry[1])
    if miss < 0.08:
        fix = {"decode.type": "decoded", "decode.format": box_format, "decode.unit": unit}
        yield Finding("error", f"read as {box_format} ({unit}), each row lies on its own anchor", dict(fix))


def _decoded_format(config: Config, decode: Decoded, codes: Array, many: bool) -> Iterator[Finding]:
    if columns.are_undecoded(codes):
        yield Finding("error", f"the boxes' first two numbers run {span(codes[:, :2])}, so they are not decoded yet")
        return
    ordered, y_first = columns.ordered_share(codes), is_y_first(decode.format)
    if is_centred(decode.format) and columns.are_corners(codes) and (many or len(codes) >= 12):
        message = f"in {ordered:.0%} of the rows the last two numbers exceed the first two, as a far corner does"
        yield Finding("error", message, {"decode.format": "yxyx" if y_first else "xyxy"})
    elif not is_centred(decode.format) and ordered < 0.6:
        message = f"{1 - ordered:.0%} of the boxes have a negative width or height"
        yield Finding("error", message, {"decode.format": "cycxhw" if y_first else "cxcywh"})
    typical, size = middle(codes.max(axis=1)), config.model.input_size
    unit = "pixels" if typical > thresholds.PIXELS else "normalized"
    if unit != decode.unit and not 1.5 < typical <= thresholds.PIXELS and min(size.width, size.height) > 16:
        yield Finding("error", f"a typical coordinate is {typical:.3g}", {"decode.unit": unit})
