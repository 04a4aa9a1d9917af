"""The candidates that are at the place which the user asks about."""

import msgspec
import numpy as np

from detcli.analysis.explain.fates import Key, Traced
from detcli.config.values import Size, Unit
from detcli.core.arrays import Array, Indices
from detcli.core.detections import Detections
from detcli.core.geometry.boxes import to_cxcywh
from detcli.core.geometry.resize import Pair, Transform
from detcli.core.nms.candidates import real_rows
from detcli.matching.pairs import iou

_MIN_IOU_WITH_BOX = 0.2  # of a candidate, to count as being at --box
_POOL = 2000  # the most relevant candidates, from which a varied few are listed
_ALIKE = 2  # candidates listed for one object and class, before other objects get their turn


class Query(msgspec.Struct, frozen=True):
    """Where to look, in the results' coordinates. With neither a point nor a box, it is the whole frame."""

    at: tuple[float, ...] | None = None
    box: tuple[float, ...] | None = None
    class_ids: tuple[int, ...] | None = None


def pixel_scale(unit: Unit, size: Size) -> Pair:
    """Return the factors from the results' coordinates to pixels, which rotated boxes need."""
    return (1, 1) if unit == "pixels" else (size.width, size.height)


def _nearness(traced: Traced, found: Detections, query: Query) -> Array:
    """Return how well each box fits the place: above 0 if it is there at all, and 1 at best."""
    if query.box:
        overlaps = iou(found.xyxy, np.array(query.box))
        return np.where(overlaps >= _MIN_IOU_WITH_BOX, overlaps**2, 0)
    finite = np.isfinite(found.xyxy).all(axis=1)
    if not query.at:
        return finite.astype(float)
    with np.errstate(all="ignore"):
        if found.rotated is None:
            boxes = to_cxcywh(found.xyxy.astype(float))
            offsets = query.at - boxes[:, :2]
        else:  # measured along the box's own sides
            scale = pixel_scale(traced.config.output.coordinates, traced.size)
            boxes = Transform(factor=scale).rotated(found.rotated).astype(float)
            (x, y), cos, sin = (np.multiply(query.at, scale) - boxes[:, :2]).T, np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
            offsets = np.column_stack([x * cos + y * sin, y * cos - x * sin])
        off_centre = np.nan_to_num(abs(2 * offsets / boxes[:, 2:4]), posinf=2).max(axis=1)
    return np.where(finite & (off_centre <= 1), (1 - 0.9 * off_centre) ** 2, 0)


def _offers(traced: Traced, query: Query) -> tuple[Indices, Indices, Array]:
    """Return the row, column and relevance of each box and class at the place."""
    every_row = np.arange(real_rows(traced.plan.heads, traced.arrays))
    if traced.plan.heads.listed_classes:  # each class is filled up with rows of zeros
        every_row = every_row[traced.scores[every_row, 0] > 0]
    wanted = ~traced.plan.selection.background
    if query.class_ids is not None:
        wanted &= np.isin(np.arange(len(wanted)) + traced.offset, query.class_ids)
    if traced.chosen_columns is not None:
        chosen = traced.chosen_columns[every_row]
        nearness = _nearness(traced, traced.placed(every_row, chosen), query)
        there = (nearness > 0) & wanted[chosen]
        return every_row[there], chosen[there], _relevance(traced.scores[every_row[there], 0], nearness[there])
    own_boxes = range(len(wanted) if traced.plan.coder.per_class else 1)
    by_column = [_nearness(traced, traced.placed(every_row, np.full_like(every_row, at)), query) for at in own_boxes]
    nearness = np.broadcast_to(np.stack(by_column, axis=1), (len(every_row), len(wanted)))
    rows, columns = np.nonzero((nearness > 0) & wanted)
    return rows, columns, _relevance(traced.scores[rows, columns], nearness[rows, columns])


def _relevance(scores: Array, nearness: Array) -> Array:
    return np.asarray((scores - scores.min(initial=0)) * nearness)  # scores may be negative


def best_there(traced: Traced, query: Query, count: int) -> list[Key]:
    """Choose the detections that are there, for at least half the list if there are as many, and the best lost ones."""
    found = traced.results
    relevance = _relevance(found.scores, nearness := _nearness(traced, found, query))
    there = (nearness > 0) & (np.isin(found.class_ids, query.class_ids) if query.class_ids is not None else True)
    order = np.flatnonzero(there)[np.argsort(-relevance[there], kind="stable")]
    kept = list(map(Key, found.anchors[order].tolist(), found.class_ids[order].tolist()))

    rows, columns, relevance = _offers(traced, query)
    order = np.argsort(-relevance, kind="stable")[: _POOL + len(found)]
    rows, columns = rows[order], columns[order]
    boxes, keys = traced.placed(rows, columns).xyxy, list(map(Key, rows.tolist(), (columns + traced.offset).tolist()))
    varied: list[int] = []
    repeats: list[int] = []
    winners = [index for index, key in enumerate(keys) if key in traced.places]
    for index in (index for index, key in enumerate(keys) if key not in traced.places):
        listed = winners + varied
        alike = (columns[listed] == columns[index]) & (iou(boxes[listed], boxes[index]) > 0.5)
        (varied if alike.sum() < _ALIKE else repeats).append(index)
        if len(varied) == count:
            break
    lost = [keys[index] for index in varied + repeats]
    kept = kept[: max((count + 1) // 2, count - len(lost))]
    return (kept + lost)[:count]
