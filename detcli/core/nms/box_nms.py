"""NMS on boxes that are given outright."""

from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from detcli.config.compat import RULES, Compat
from detcli.config.convert import convert
from detcli.config.schema import Nms, Overlap, Scores
from detcli.core.arrays import Floats, Indices
from detcli.core.nms.candidates import Candidates
from detcli.core.nms.selection import Selection, make_selection
from detcli.core.nms.suppression import suppress
from detcli.core.plan.compiled import load
from detcli.core.plan.flat import flatten_nms
from detcli.core.plan.workspace import DESK, power_of_two
from detcli.errors import DetcliError, suggest
from detcli.native import Engine, choose_engine

_LOWEST = -3.4e38


def nms(
    xyxy: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    *,
    class_ids: ArrayLike | None = None,
    score_threshold: float | None = None,
    max_detections: int | None = None,
    overlap: Overlap = "iou",
    compat: Compat = "tflite",
    method: Literal["regular", "yolact"] = "regular",
    engine: Engine | None = None,
) -> Indices:
    """Return the indices of the boxes that NMS keeps, best first; equal scores go by lower index.

    A box is dropped if it overlaps a kept one by more than `iou_threshold`; with `class_ids`, one of its own class.
    With the method `yolact`, any better box counts, kept or not. `compat` names the framework whose edge rules apply.

    Boxes are [N, 4], or rotated [N, 5]: cx, cy, w, h and radians. Their `overlap` is then "probiou", or "polygon",
    which "iou" also means for them. Scores are [N]. Both are taken as float32.
    """
    boxes, values = np.ascontiguousarray(xyxy, np.float32), np.ascontiguousarray(scores, np.float32)
    rotated = overlap in ("probiou", "polygon") or (overlap == "iou" and boxes.shape[-1] == 5)
    width = 5 if rotated else 4
    boxes = boxes if boxes.size else boxes.reshape(0, width)
    if values.ndim != 1 or boxes.shape != (len(values), width):
        raise DetcliError(
            f"expected boxes [N, {width}] and scores [N] for the overlap {overlap}, but found {list(boxes.shape)} and "
            f"{list(values.shape)}."
        )
    groups = None
    if class_ids is not None:
        if np.shape(class_ids) != values.shape:
            raise DetcliError(f"expected class_ids [{len(values)}], but found {list(np.shape(class_ids))}.")
        groups = np.unique(class_ids, return_inverse=True)[1].astype(np.int64, copy=False)
    floor = _LOWEST if score_threshold is None else score_threshold
    overlap = "polygon" if rotated and overlap == "iou" else overlap
    settings = (method, iou_threshold, floor, max_detections, overlap, compat)
    columns = 1 if groups is None else int(groups.max(initial=0)) + 1
    if choose_engine(engine) == "native":
        compiled = _compiled(power_of_two(len(values)), power_of_two(columns), *settings)
        kept: Indices | None = compiled.suppress_boxes(boxes, values, groups)
        if kept is not None:
            return kept
    if len(broken := np.flatnonzero(~np.isfinite(np.column_stack([boxes, values])).all(axis=1))):
        raise DetcliError(f"box {broken[0]} or its score is NaN or infinite.")
    groups = np.zeros(len(values), np.int64) if groups is None else groups
    return _with_numpy(boxes, values, groups, _selection(*settings, columns=columns))


def _with_numpy(boxes: Floats, scores: Floats, columns: Indices, selection: Selection) -> Indices:
    found = Candidates(np.arange(len(scores)), columns, scores)[scores >= selection.floors[0]]
    found = found[found.order(class_first=False)]
    return found.rows[suppress(found, boxes[found.rows], selection).kept]


def _selection(
    method: str,
    iou_threshold: float,
    score_threshold: float,
    cap: int | None,
    overlap: Overlap,
    compat: Compat,
    columns: int = 1,
) -> Selection:
    for name, value, choices in (("compat", compat, RULES), ("method", method, ("regular", "yolact"))):
        if value not in choices:
            raise DetcliError(f'{name}: "{value}" is not a valid choice.', suggest(str(value), choices))
    settings = {"iou_threshold": iou_threshold, "score_threshold": score_threshold, "max_detections": cap}
    return make_selection(
        convert({"method": method, "overlap": overlap, **settings}, Nms), Scores(), RULES[compat], columns
    )


@lru_cache(256)
def _compiled(boxes: int, groups: int, *settings: Any) -> Any:
    return load(flatten_nms(_selection(*settings), boxes, groups, DESK))
