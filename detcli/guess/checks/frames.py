"""Checks of a reading that need all the rows of its frames, or its labels."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from msgspec.structs import replace

from detcli.config.changes import plain
from detcli.config.schema import Config
from detcli.core.arrays import Array
from detcli.core.nms.candidates import score_matrix
from detcli.core.tensors.heads import read
from detcli.guess import thresholds
from detcli.guess.checks.findings import Finding, Fix, errors, until_error
from detcli.guess.checks.scores import check_scores
from detcli.guess.numbers import middle, thinned
from detcli.guess.tensors.columns import (
    as_probabilities,
    is_objectness,
    is_score_sum,
    is_silent,
    is_softmax,
    is_surely_objectness,
)
from detcli.guess.tensors.quantization import QUANTIZED_TYPES
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.rows import SampledRows, background_columns
from detcli.readers.labels.labels import likely_offset, load_labels


def check_reading(reading: Reading) -> list[Finding]:
    """Return the faults in a reading's scores. An error in the sample of its rows ends the checks."""
    config, rows = reading.config, reading.sampled
    rules = (check_scores, _flood, _probability_scale)
    found = [_moving_labels(each, reading) for each in until_error(chain(*(rule(config, rows) for rule in rules)))]
    if errors(found) or not (rows.are_dense and rows.scores.size):
        return found
    return [*found, *_objectness(reading), *_sigmoid_background(reading), *_unlike_heads(reading)]


def _moving_labels(finding: Finding, reading: Reading) -> Finding:
    config = reading.config
    if finding.fix == {"scores.background": 0} and labels_start_late(config, reading.columns):
        return replace(finding, fix={"scores.background": 0, "scores.class_offset": config.scores.class_offset - 1})
    return finding


def labels_start_late(config: Config, columns: int) -> bool:
    """Whether the labels would name every column but the first, if the classes were moved down by one."""
    labels = load_labels(config.model)
    return config.scores.class_offset + labels.offset + columns - 1 == len(labels.names) > 0


def fits_labels(reading: Reading) -> bool:
    """Whether some offset lines the labels up with the score columns, or there is nothing to line up."""
    labels, classes = load_labels(reading.config.model), reading.classes(reading.config)
    if not (labels.names and classes) or reading.heads.class_ids:
        return True
    return likely_offset(labels, classes, {}) is not None


def _flood(config: Config, rows: SampledRows) -> Iterator[Finding]:
    if not (rows.are_dense and rows.scores.size) or config.nms.classes:
        return
    scores = rows.final_scores(config.scores)
    scores[:, background_columns(config.scores, rows.heads.score_columns)] = 0
    share = (scores.max(axis=1) > thresholds.SURE).mean()
    if share > (thresholds.FLOOD if rows.heads.rows > thresholds.FEW_ROWS // 2 else thresholds.FLOOD_OF_QUERIES):
        yield Finding.error("flood", share=share)


def _probability_scale(config: Config, rows: SampledRows) -> Iterator[Finding]:
    """Stored probabilities crowd at their type's lowest value, which must mean 0. Its highest means about 1."""
    heads = [head for head in rows.heads.scores if head.dtype in ("int8", "uint8") and not head.packing]
    top = max(((np.iinfo(head.dtype).max - head.zero) * head.scale for head in heads), default=1)
    if config.scores.activation == "none" and top < thresholds.CAPPED:
        is_sure = len(rows.heads.scores) == 1 and (top == 255 / 512 or top < thresholds.CONFIDENT)
        yield Finding.of(is_sure, "scores_capped", highest=top)


def _objectness(reading: Reading) -> Iterator[Finding]:
    config, heads, frames = reading.config, reading.heads, reading.arrays[:4]
    if heads.classes_chosen or not (config.tensors.fused or heads.objectness):
        return
    scores = np.concatenate([read(heads.scores, arrays) for arrays in frames])
    given = np.concatenate([read(heads.objectness, arrays)[:, 0] for arrays in frames]) if heads.objectness else None
    others = scores[:, 1:] if given is None else np.column_stack([scores[:, 1:], given])
    if given is not None and is_score_sum(given, scores) and scores.shape[1] > 1:
        yield Finding.error("score_sum_as_objectness")
    elif _may_start_with_objectness(config, scores) and is_objectness(scores[:, 0], others):
        is_labelled = given is None and len(load_labels(config.model).names) == scores.shape[1]
        is_sure, fields = is_surely_objectness(scores[:, 0], others), _without_objectness(config)
        fields.insert(fields.index("scores"), "objectness")
        if is_sure or not is_labelled:
            yield Finding.of(is_sure and not is_labelled, "objectness_as_class", {"tensors.fields": fields})
    elif given is not None and "objectness" in config.tensors.fields:
        yield from _class_as_objectness(config, as_probabilities(given), as_probabilities(scores.max(axis=1)))


def _without_objectness(config: Config) -> list[object]:
    return [plain(each) for each in config.tensors.fields if each != "objectness"]


def _class_as_objectness(config: Config, column: Array, best: Array) -> Iterator[Finding]:
    is_a_class = middle(best) < thresholds.TRAINED_CLASS and (column * best).max() < thresholds.FAINT
    if is_a_class and max(column.max(), best.max()) > thresholds.SURE:
        fix = {"tensors.fields": _without_objectness(config)}
        yield Finding.error("class_as_objectness", fix, objectness=column.max(), classes=best.max())


def _may_start_with_objectness(config: Config, scores: Array) -> bool:
    """An objectness that is read after the scores may be the last class, and the first score the real objectness."""
    fields = config.tensors.fields
    if scores.shape[1] < 2 or "scores" not in fields or config.scores.background:
        return False
    is_free = not config.tensors.has("objectness") or "objectness" in fields[fields.index("scores") :]
    return is_free and as_probabilities(scores[:, 0]).max() > thresholds.CONFIDENT


def _sigmoid_background(reading: Reading) -> Iterator[Finding]:
    """Under a sigmoid, a background column is nearly 0 everywhere, and a class is high in a few rows."""
    config, heads, rows = reading.config, reading.heads, reading.sampled
    background = background_columns(config.scores, heads.score_columns)
    if heads.score_columns < 2 or config.scores.activation == "softmax":
        return
    if heads.objectness and (not background or is_softmax(rows.scores, rows.step)):
        return
    peaks = np.max([score_matrix(heads, config.scores, arrays).max(axis=0) for arrays in reading.arrays[:8]], axis=0)
    shares = (rows.final_scores(config.scores) > thresholds.SURE).mean(axis=0)
    for column in background:
        if peaks[column] > thresholds.SURE and shares[column] < thresholds.SOME:
            yield _class_as_background(reading, column, peaks)
    if 0 not in background and is_silent(peaks) and peaks.max() > thresholds.SURE:
        fix, offset = {"scores.background": 0}, config.scores.class_offset
        if offset == -1:
            yield Finding.error("silent_class_below_zero", fix, peak=peaks[0], others=peaks.max())
        elif not background and labels_start_late(config, reading.columns):
            fix["scores.class_offset"] = offset - 1
            yield Finding.error("silent_class_shifts_labels", fix, peak=peaks[0], others=peaks.max())


def _class_as_background(reading: Reading, column: int, peaks: Array) -> Finding:
    labels, heads = load_labels(reading.config.model), reading.heads
    is_named = len(labels.names) == heads.score_columns and reading.config.scores.class_offset + labels.offset in (
        0,
        -1,
    )
    fix: Fix = {"scores.background": None} | ({"scores.class_offset": -labels.offset} if is_named else {})
    return Finding.of(is_named or heads.objectness or is_silent(peaks), "class_as_background", fix, column=column)


def _unlike_heads(reading: Reading) -> Iterator[Finding]:
    """The levels of one model give an empty cell much the same logits, and none sees objects everywhere."""
    config, tensors = reading.config, reading.config.tensors.all()
    role = reading.heads.objectness or reading.heads.scores
    heads = [head for head in role if head.rows >= 25 and "int" in head.dtype]
    if config.scores.activation != "sigmoid" or not heads:
        return
    typical = [middle(thinned(head.read(reading.arrays[0]), 200)) for head in heads]
    (lowest, highest), (most, least), usual = (
        thresholds.USUAL_LOGITS,
        thresholds.LEVEL_LOGITS,
        float(np.median(typical)),
    )
    for head, own in zip(heads, typical, strict=True):
        tensor = tensors[head.array]
        if own > thresholds.LOW_LOGIT or own < thresholds.LOWEST_LOGIT:
            yield Finding.error("head_out_of_range", tensor=tensor.title, logit=own)
        elif not lowest < usual < highest and head is heads[0]:
            yield Finding.warning("odd_logits", logit=usual)
        elif len(heads) > 2 and not most * usual < own < least * usual:
            others = {tensors[other.array].quantization for other in heads if other is not head}
            if tensor.quantization not in others:
                yield Finding.of(len(others) == 1, "heads_differ", tensor=tensor.title, logit=own, others=usual)


def check_saturation(reading: Reading) -> Iterator[Finding]:
    """Box codes that hit the ends of their type were cut off when the model was quantized."""
    top, heads = reading.top, reading.heads.boxes
    if any(head.packing or head.dtype not in QUANTIZED_TYPES for head in heads):
        return
    places = np.searchsorted([head.first_row for head in heads], top.rows, "right") - 1
    ends = np.array([(np.array([np.iinfo(at.dtype).min, np.iinfo(at.dtype).max]) - at.zero) * at.scale for at in heads])
    codes, (low, high) = top.codes[:, : 4 * reading.bins], ends[places].T[..., None]
    if reading.bins > 1:  # a distribution loses something only if its top is flat
        cut = np.isclose(codes, high).reshape(len(codes), 4, -1).sum(axis=2) > 1
    else:  # a distance or a coordinate may well be 0
        cut = np.isclose(codes, high) | (np.isclose(codes, low) & (low < 0))
    share = float(np.average(cut.mean(axis=1), weights=top.weights))
    if share > thresholds.SATURATED and top.best_score > thresholds.CONFIDENT:
        yield Finding.of(share > 2 * thresholds.SATURATED, "codes_saturated", share=share, dtype=heads[0].dtype)
