"""Faults that show only in all of a reading's rows, or once its boxes are decoded. Findings are as in checks.py."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.anchors import FileAnchors, PointAnchors
from detcli.config.changes import plain
from detcli.config.schema import Config
from detcli.core.arrays import Array
from detcli.core.decode.codes import decode
from detcli.core.geometry.boxes import to_cxcywh
from detcli.core.nms.candidates import score_matrix
from detcli.core.tensors.heads import read
from detcli.guess import thresholds
from detcli.guess.boxes.decoded import DecodedBoxes
from detcli.guess.boxes.families import SWAPPED
from detcli.guess.checks import checks
from detcli.guess.findings import Finding, Fix
from detcli.guess.numbers import middle, thinned
from detcli.guess.search.agreement import Evidence, unit_of
from detcli.guess.tensors import columns
from detcli.guess.tensors.columns import as_probabilities
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.rows import SampledRows, background_columns
from detcli.readers.labels.labels import load_labels


def check_reading(reading: Reading) -> Iterator[Finding]:
    """Yield the faults in a reading's scores, as far as the first error."""
    config, rows = reading.config, reading.sampled
    for rule in (_dequantized_steps, checks.check_scores, _flood, _probability_scale):
        for finding in rule(config, rows):
            if finding.fix == {"scores.background": 0} and labels_start_late(config, reading.columns):
                offset = config.scores.class_offset - 1
                finding = replace(finding, fix={"scores.background": 0, "scores.class_offset": offset})
            yield finding
            if finding.severity == "error":
                return
    if rows.are_dense:
        for rule_of_all in (_objectness, _idle_background, _unlike_heads):
            yield from rule_of_all(reading)


def _flood(config: Config, rows: SampledRows) -> Iterator[Finding]:
    if not (rows.are_dense and rows.scores.size) or config.nms.classes:
        return
    scores = rows.final_scores(config.scores)
    scores[:, background_columns(config.scores, rows.heads.score_columns)] = 0
    share = (scores.max(axis=1) > thresholds.SURE).mean()
    if share > (thresholds.FLOOD if rows.heads.rows > thresholds.FEW_ROWS // 2 else 0.95):
        yield Finding("error", f"{share:.0%} of the rows score above 0.5, which floods the results")


def labels_start_late(config: Config, columns: int) -> bool:
    """Whether the labels would name every column but the first, if the classes were moved down by one."""
    labels = load_labels(config.model)
    return config.scores.class_offset + labels.offset + columns - 1 == len(labels.names) > 0


def _probability_scale(config: Config, rows: SampledRows) -> Iterator[Finding]:
    """Stored probabilities crowd at their type's lowest value, which must mean 0. Its highest means about 1."""
    heads = [head for head in rows.heads.scores if head.dtype in ("int8", "uint8") and not head.packing]
    top = max(((np.iinfo(head.dtype).max - head.zero) * head.scale for head in heads), default=1)
    if config.scores.activation == "none" and top < 0.55:
        sure = len(rows.heads.scores) == 1 and (top in (255 / 512, 255 / 1024) or top < 0.3)
        message = f"the scores cannot exceed {top:.3g} with this scale and zero point"
        yield Finding("error" if sure else "warning", message)


def _dequantized_steps(config: Config, rows: SampledRows) -> Iterator[Finding]:
    """Scores that were dequantized before they were saved still lie on their steps."""
    scores = rows.scores if rows.objectness is None else np.hstack([rows.objectness, rows.scores])
    # Where every score has fallen to 0, only the boxes beside them show the step.
    tables = [scores, np.hstack([rows.codes, scores])] if config.tensors.fused else [scores]
    if not rows.step and scores.size and (finding := checks.collapsed(max(map(_step, tables)), scores)):
        yield finding


def _step(values: Array) -> float:
    """Return the step of the lattice that the values fill, or 0. A few made-up values lie on one by chance."""
    if len(np.unique(values[:: len(values) // 200 | 1])) > 256:
        return 0.0
    levels, counts = np.unique(values, return_counts=True)
    if not 2 <= len(levels) <= 256 or counts.sum() - counts.max() < (30 if len(levels) > 2 else 100):
        return 0.0
    step = float(np.diff(levels).min())
    multiples = levels / step
    filled = len(levels) > 16 or len(levels) > 0.7 * (np.ptp(multiples) + 1)
    return step if filled and np.abs(multiples - multiples.round()).max() < 0.05 else 0.0


def _objectness(reading: Reading) -> Iterator[Finding]:
    config, heads, frames = reading.config, reading.heads, reading.arrays[:4]
    if heads.classes_chosen or not (config.tensors.fused or heads.objectness):
        return
    scores = np.concatenate([read(heads.scores, arrays) for arrays in frames])
    gate = np.concatenate([read(heads.objectness, arrays)[:, 0] for arrays in frames]) if heads.objectness else None
    fields = config.tensors.fields
    ungated = [plain(each) for each in fields if each != "objectness"]
    # An objectness that is read after the scores may be the last class, and the first score the real objectness.
    late = gate is not None and "scores" in fields and "objectness" in fields[fields.index("scores") :]
    leads = scores.shape[1] > 1 and "scores" in fields and (gate is None or late)
    leads = leads and as_probabilities(scores[:, 0]).max() > thresholds.CONFIDENT
    others = scores[:, 1:] if gate is None else np.column_stack([scores[:, 1:], gate])
    if gate is not None and columns.is_score_sum(gate, scores) and scores.shape[1] > 1:
        yield Finding("error", "the objectness is only the sum of each cell's class scores, and it lowers every score")
    elif leads and not config.scores.background and columns.is_objectness(scores[:, 0], others):
        labelled = gate is None and len(load_labels(config.model).names) == scores.shape[1]
        sure, at = columns.is_surely_objectness(scores[:, 0], others), ungated.index("scores")
        fix: Fix = {"tensors.fields": [*ungated[:at], "objectness", *ungated[at:]]}
        message = "the first score column rises with the others and is lower in empty rows, as an objectness is"
        if sure or not labelled:
            yield Finding("error" if sure and not labelled else "warning", message, fix)
    elif gate is not None and "objectness" in fields:
        gate, best = as_probabilities(gate), as_probabilities(scores.max(axis=1))
        if middle(best) < 0.02 and (gate * best).max() < 0.15 and max(gate.max(), best.max()) > thresholds.SURE:
            message = f"the objectness reaches {gate.max():.2g} and the classes {best.max():.2g}, but never in one row"
            yield Finding("error", message, {"tensors.fields": ungated})


def _idle_background(reading: Reading) -> Iterator[Finding]:
    """Under a sigmoid, a background column is nearly 0 everywhere, and a class is high in a few rows."""
    config, heads = reading.config, reading.heads
    if heads.score_columns < 2 or config.scores.activation == "softmax":
        return
    labels, offset = load_labels(config.model), config.scores.class_offset
    background, gated = background_columns(config.scores, heads.score_columns), bool(heads.objectness)
    if gated and (not background or columns.is_softmax(reading.sampled.scores, reading.sampled.step)):
        return
    peaks = np.max([score_matrix(heads, config.scores, arrays).max(axis=0) for arrays in reading.arrays[:8]], axis=0)
    shares = (reading.sampled.final_scores(config.scores) > thresholds.SURE).mean(axis=0)
    for column in background:
        if peaks[column] > thresholds.SURE and shares[column] < 0.1:
            named = len(labels.names) == heads.score_columns and offset + labels.offset in (0, -1)
            message = f"column {column} is high in only a few rows, as a class is and a background is not"
            fix: Fix = {"scores.background": None} | ({"scores.class_offset": -labels.offset} if named else {})
            yield Finding("error" if named or gated or columns.is_silent(peaks) else "warning", message, fix)
    if 0 not in background and columns.is_silent(peaks) and peaks.max() > thresholds.SURE:
        message = f"column 0 never exceeds {peaks[0]:.2g}, where others reach {peaks.max():.2g}"
        if offset == -1:
            yield Finding("error", f"{message}, and it would be class -1", {"scores.background": 0})
        elif not background and labels_start_late(config, reading.columns):
            fix = {"scores.background": 0, "scores.class_offset": offset - 1}
            yield Finding("error", f"{message}, and the last column has no label", fix)


def _unlike_heads(reading: Reading) -> Iterator[Finding]:
    """The levels of one model give an empty cell much the same logits, and none sees objects everywhere."""
    config, tensors = reading.config, reading.config.tensors.all()
    role = reading.heads.objectness or reading.heads.scores
    heads = [head for head in role if head.rows >= 25 and "int" in head.dtype]
    if config.scores.activation != "sigmoid" or not heads:
        return
    typical = [middle(thinned(head.read(reading.arrays[0]), 200)) for head in heads]
    for head, own in zip(heads, typical, strict=True):
        usual, title = float(np.median(typical)), tensors[head.array].title
        if own > thresholds.LOW_LOGIT or own < -40:
            yield Finding("error", f"a typical logit of {title} is {own:.3g}, where -5 to -20 is usual")
        elif not -24 < usual < -3.2 and head is heads[0]:
            yield Finding("warning", f"a typical logit is {usual:.3g}, where -5 to -20 is usual: check the scales")
        elif len(heads) > 2 and not 1.4 * usual < own < 0.7 * usual:
            message = f"a typical logit of {title} is {own:.3g}, but of the other levels {usual:.3g}"
            others = {tensors[other.array].quantization for other in heads if other is not head}
            if tensors[head.array].quantization not in others:
                yield Finding("error" if len(others) == 1 else "warning", message)


def check_decoded(config: Config, boxes: DecodedBoxes | None) -> Iterator[Finding]:
    spec, size = config.decode, config.model.input_size
    if not isinstance(spec, decoders.Decoded) or boxes is None:
        return
    if boxes.in_order and spec.format != boxes.decode.format:
        message = "what is read as x climbs from the first row to the last, as y does in a feature map"
        yield Finding("error", message, {"decode.format": boxes.decode.format})
    elif boxes.in_order and spec.unit == "normalized" and abs(np.log(boxes.reach)).max() > 0.2:
        yield Finding("error", f"the boxes' centres reach {max(boxes.reach):.2g}, but the input's edge is 1")
    elif boxes.contradicts(size) and (spec.unit == "pixels" or config.model.resize != "stretch"):
        where = f"the rows lie on the grids of a {boxes.size} input"
        where = where if boxes.grid_size else "the boxes reach {:.0f} across and {:.0f} down".format(*boxes.reach)
        yield Finding("error", where, {"model.input_size": plain(boxes.size)})


def check_boxes(config: Config, evidence: Evidence, witnessed: bool) -> Iterator[Finding]:
    """Yield what is implausible about the decoded boxes. `witnessed`: several rows see each object."""
    top = evidence.top
    if top.scores.max() < thresholds.FAINT:
        return
    if isinstance(config.anchors, FileAnchors) and len(evidence.coder.centres) > 100:  # noqa: SIM102
        if columns.slow_axis(evidence.coder.centres[:, :2]) == 0 and config.anchors.format:
            message = "the anchors' x climbs from the first row to the last, as y should"
            yield Finding("warning", message, {"anchors.format": SWAPPED[config.anchors.format]})
    if reach := _uncovered(evidence):
        yield Finding("error", f"the anchors of a level cover {reach:.0%} of the input's side, and not all of it")
    elif evidence.inside < thresholds.INSIDE:
        message = f"only {evidence.inside:.0%} of the best boxes' area lies inside the input"
        yield Finding("error" if evidence.inside < 0.5 and top.scores.max() > thresholds.SURE else "warning", message)
    elif witnessed:
        yield from _disagreement(config, evidence)


def _disagreement(config: Config, evidence: Evidence) -> Iterator[Finding]:
    """In a crowd, or where one object lies within another, close rows disagree under the right config too."""
    agreement, between, across = evidence.agreement, evidence.between_shapes, evidence.across_cells
    crowd = evidence.side < thresholds.SMALL
    excuse = ". A crowd of small objects can cause that too" if crowd else ""
    # Without anchor sizes, levels can differ only by a part of a cell. Boxes far apart are then different objects'.
    sized = not isinstance(config.decode, decoders.Distance | decoders.Grid | decoders.Decoded)
    if agreement < thresholds.CONVINCING:
        enough = evidence.support >= 3 * thresholds.SUPPORT and evidence.top.frames[-1] + 1 >= thresholds.ENOUGH_FRAMES
        message = f"the rows that see one object disagree on its box (mean IoU {agreement:.2f}; 0.85 is usual)"
        yield Finding(
            "error" if agreement < thresholds.REFUTED and enough and not crowd else "warning", message + excuse
        )
    elif sized and between is not None and between < thresholds.BETWEEN_SHAPES:
        message = f"different levels or anchor shapes disagree on a box (mean IoU {between:.2f}; 0.8 is usual)"
        yield Finding("warning", message)
    elif isinstance(config.decode, decoders.Yolo) and max(config.decode.scale_x_y) < 1.5:
        return  # a centre cannot leave its cell, so neighbours need not agree
    elif across is not None and across < thresholds.BETWEEN_SHAPES:
        message = f"neighbouring cells disagree on an object's box (mean IoU {across:.2f}; 0.85 is usual)"
        yield Finding("warning", message + excuse)
    elif (pull := evidence.pull) and pull.is_off and not config.tensors.has("sizes"):
        message = f"neighbouring cells' codes make up {pull.value:.0%} of the gap between them; 90% is usual"
        yield Finding("error" if pull.frames > 1 and not 0.58 < pull.value < 1.35 else "warning", message)


def check_bins(rows: SampledRows) -> Iterator[Finding]:
    """Under a wrong scale the rows still agree, since a distribution keeps its peak. Measured spans: 3.6 to 8."""
    if rows.codes.shape[1] > 4 and rows.codes.size and "int" in rows.heads.boxes[0].dtype:
        span = middle(np.ptp(rows.codes.reshape(len(rows.codes), 4, -1), axis=2))
        if not 1.5 < span < 30:
            yield Finding("warning", f"the logits of a box's side span {span:.3g}, where 3 to 10 is usual")


def check_offset(config: Config, evidence: Evidence, rows: SampledRows) -> Iterator[Finding]:
    """Boxes' centres gather in the middle of their cells. That shows an offset where no object joins two levels."""
    if not evidence.levels or isinstance(config.decode, decoders.Distance) or rows.codes.shape[1] != 4:
        return
    coder, size, level = evidence.coder, evidence.input_size, evidence.levels[0]
    codes, numbers = rows.codes[rows.numbers < level.count], rows.numbers[rows.numbers < level.count]
    pixels = np.divide((size.width, size.height), unit_of(coder, size))
    moved = to_cxcywh(decode(coder, codes, numbers))[:, :2] - coder.centres[numbers, :2]
    place = float(((np.median(moved, axis=0) + coder.centres[0, :2]) * pixels / level.stride).mean())
    if abs(place - 0.5) > 0.35:
        message = f"a typical box's centre lies at {place:.2f} of its cell, and not in the middle"
        offset = config.anchors.offset + round(1 - 2 * place) / 2 if isinstance(config.anchors, PointAnchors) else None
        yield Finding("warning", message, {"anchors.offset": offset} if offset in (0, 0.5) else None)


def _uncovered(evidence: Evidence) -> float | None:
    """Return the share of the input's side over which a level's anchors spread, if that is not all of it."""
    coder, start = evidence.coder, 0
    for level in evidence.levels:
        first, last = coder.centres[[start, start + level.count - 1], :2] / unit_of(coder, evidence.input_size)
        start += level.count
        for reach, cells in zip((first + last).tolist(), (level.grid.width, level.grid.height), strict=True):
            if abs(reach - 1) > 0.1 + 1.2 / cells:
                return float(reach)
    return None


def check_saturation(reading: Reading) -> Iterator[Finding]:
    """Box codes that hit the ends of their type were cut off when the model was quantized."""
    top, heads = reading.top, reading.heads.boxes
    if any(head.packing or ("8" not in head.dtype and "int16" not in head.dtype) for head in heads):
        return
    places = np.searchsorted([head.first_row for head in heads], top.rows, "right") - 1
    ends = np.array([(np.array([np.iinfo(at.dtype).min, np.iinfo(at.dtype).max]) - at.zero) * at.scale for at in heads])
    codes, (low, high) = top.codes[:, : 4 * reading.bins], ends[places].T[..., None]
    # A distance or a coordinate may well be 0, and a distribution loses something only if its top is flat.
    cut = np.isclose(codes, high) | (np.isclose(codes, low) & (low < 0) & (reading.bins == 1))
    sides = cut.reshape(len(cut), 4, -1).sum(axis=2) > (reading.bins > 1)
    share = float(np.average(sides.mean(axis=1), weights=top.weights))
    if share > thresholds.SATURATED and top.scores.max() > thresholds.CONFIDENT:
        message = (
            f"{share:.0%} of the best rows' box codes are saturated: they sit at an end of {heads[0].dtype}. "
            "Quantize the model again, with a wider range for the boxes"
        )
        yield Finding("error" if share > 2 * thresholds.SATURATED else "warning", message)
