"""The NumPy engine. It does everything the long way round, and is the specification of the native one."""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config.tensors import ROLES
from detcli.core.arrays import Array, Floats, Indices
from detcli.core.decode.codes import decode, decode_keypoints, decode_rotated
from detcli.core.decode.prototypes import make_masks
from detcli.core.detections import Detections
from detcli.core.geometry import rotated
from detcli.core.nms.candidates import (
    Candidates,
    best_classes,
    find_candidates,
    find_peaks,
    read_class_ids,
    real_rows,
    score_matrix,
)
from detcli.core.nms.suppression import BoxOverflowError, Fate, Outcome, require_finite, suppress, weighted_mean
from detcli.core.plan.plan import Plan, Route, frame_coder
from detcli.core.tensors.heads import read, read_codes
from detcli.core.tensors.strides import real_values
from detcli.errors import DetcliError


class Trace(msgspec.Struct, frozen=True, eq=False):
    """What each stage made of a frame. `boxes` holds what `nms_boxes` gives for each candidate."""

    scores: Floats
    candidates: Candidates
    boxes: Floats
    outcome: Outcome
    detections: Detections
    mask_boxes: Floats | None = None  # what each detection's mask was cropped to, in the mask's pixels


def run(plan: Plan, arrays: Sequence[Array], route: Route) -> Trace:
    check_finite(plan, arrays)
    scores = score_matrix(plan.heads, plan.config.scores, arrays)
    candidates = find_candidates(scores, plan.selection, read_class_ids(plan.heads, arrays))
    try:
        with np.errstate(all="ignore"):
            boxes = nms_boxes(plan, arrays, route, candidates.rows, candidates.columns)
            outcome = suppress(candidates, boxes, plan.selection, find_peaks(scores, candidates, plan.selection))
            detections, mask_boxes = _results(plan, arrays, route, scores, candidates, boxes, outcome)
    except BoxOverflowError as error:
        raise DetcliError(
            f"row {error.args[0]} decodes to a value that is NaN or infinite.",
            "check decode.type, decode.scales and the quantization, or run `detcli doctor`.",
        ) from None
    return Trace(scores, candidates, boxes, outcome, detections, mask_boxes)


def check_finite(plan: Plan, arrays: Sequence[Array]) -> None:
    for index, (tensor, stored) in enumerate(zip(plan.config.tensors.all(), arrays, strict=True)):
        with np.errstate(all="ignore"):
            array = listed.unpack(stored) if (listed := plan.heads.detection_list) else real_values(tensor, stored)
            broken = ~np.isfinite(array.astype(np.float32, copy=False)) if array.dtype.kind == "f" else np.False_
        if broken.any() and not (plan.heads.partial and _used_values_are_finite(plan, arrays, index)):
            first = [int(at) for at in np.argwhere(broken)[0]]
            raise DetcliError(
                f"{tensor.title} should be finite, but {broken.sum():,} of its {array.size:,} values are NaN or "
                f"infinite, the first at {first}.",
                "the model may overflow in float16, or the dump may have been read as the wrong type.",
            )


def _used_values_are_finite(plan: Plan, arrays: Sequence[Array], index: int) -> bool:
    rows = real_rows(plan.heads, arrays)
    heads = [head for role in ROLES for head in getattr(plan.heads, role) if head.array == index]
    used = [head.read(arrays)[: max(rows - head.first_row, 0)] for head in heads]
    used += [head.read(arrays) for head in plan.heads.prototypes if head.array == index]
    return all(np.isfinite(values).all() for values in used)


def decode_rows(plan: Plan, arrays: Sequence[Array], rows: Indices, columns: Indices | None = None) -> Floats:
    """Return these rows' upright boxes, in the decoder's unit. `columns` matters where each class has its own box."""
    codes, coder = read_codes(plan.heads, arrays), frame_coder(plan, arrays)
    if coder.per_class:
        codes = codes.reshape(len(codes), plan.heads.score_columns, 4 * coder.bins)
        return decode(coder, codes[rows, 0 if columns is None else columns], rows)
    return decode(coder, codes[rows], rows)


def nms_boxes(plan: Plan, arrays: Sequence[Array], route: Route, rows: Indices, columns: Indices) -> Floats:
    """Return these candidates' boxes as NMS sees them: xyxy, or [K, 5] where they are rotated."""
    if plan.coder.angle is None:
        return route.to_nms.boxes(decode_rows(plan, arrays, rows, columns))
    codes, angles = read_codes(plan.heads, arrays)[rows], read(plan.heads.angle, arrays)[rows]
    return route.to_nms.rotated(decode_rotated(frame_coder(plan, arrays), plan.coder.angle, codes, angles, rows))


def place(plan: Plan, route: Route, found: Candidates, boxes: Floats, points: Floats | None = None) -> Detections:
    """Return candidates as detections in the results' coordinates, given their `nms_boxes`. They have no masks yet."""
    placed = Detections(
        xyxy=boxes[:, :4],
        scores=found.scores,
        class_ids=found.columns + plan.config.scores.class_offset,
        anchors=found.rows,
        keypoints=points,
    )
    if plan.coder.angle:
        boxes = rotated.regularized(boxes) if plan.coder.angle.regularize else boxes
        placed = replace(placed, rotated=boxes).in_pixels(route.to_pixels, route.stretched)
    return placed.moved(route.to_output)


def _results(
    plan: Plan,
    arrays: Sequence[Array],
    route: Route,
    scores: Floats,
    found: Candidates,
    boxes: Floats,
    outcome: Outcome,
) -> tuple[Detections, Floats | None]:
    def of_kept(values: Floats) -> Floats:
        kept = weighted_mean(values, outcome) if plan.config.nms.method == "weighted" else values[outcome.kept]
        return np.repeat(kept, plan.selection.classes_per_box, axis=0)

    kept, boxes = Candidates(found.rows, found.columns, outcome.scores)[outcome.kept], of_kept(boxes)
    if plan.selection.classes_per_box > 1:
        kept = best_classes(scores, kept.rows, plan.selection)
    points = None
    if plan.coder.keypoints:
        codes = read(plan.heads.keypoints, arrays)[found.rows]
        own_boxes = decode_rows(plan, arrays, found.rows) if plan.coder.keypoints.unit == "box" else None
        points = decode_keypoints(frame_coder(plan, arrays), plan.coder.keypoints, codes, found.rows, own_boxes)
        points[..., :2] = route.to_nms.points(points[..., :2])
        points = of_kept(points)
    results = place(plan, route, kept, boxes, points)
    if not (finite := results.finite()).all():
        raise BoxOverflowError(int(kept.rows[finite.argmin()]))
    # Adding 0 turns -0 into 0, so that both engines write the same text.
    columns = {name: getattr(results, name) for name in ("xyxy", "scores", "keypoints", "rotated")}
    results = replace(results, **{name: column + 0 for name, column in columns.items() if column is not None})
    if plan.masking is None:
        return results, None
    prototypes, coefficients = read(plan.heads.prototypes, arrays), read(plan.heads.mask_coefficients, arrays)
    require_finite(boxes := route.to_pixels.boxes(boxes), kept.rows)
    masks = make_masks(plan.masking, prototypes, coefficients[kept.rows], boxes, route.mask_photo)
    filled = masks.areas() > 0
    outcome.drop(~filled[:: plan.selection.classes_per_box or 1], Fate.EMPTY_MASK)
    return replace(results, masks=masks)[filled], boxes[filled]
