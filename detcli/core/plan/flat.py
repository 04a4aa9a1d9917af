"""The flat plan of a config and a set of tensor shapes, or of NMS alone."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from detcli.config.anchors import TensorAnchors
from detcli.core.arrays import Array, Floats
from detcli.core.decode.codes import Coder, takes_anchors_variances
from detcli.core.geometry.boxes import is_centred, is_y_first
from detcli.core.nms.selection import Selection
from detcli.core.plan.flat_tensors import tensor_fields
from detcli.core.plan.plan import Plan, spaces_of
from detcli.core.plan.structs import Tree, blank, size_of
from detcli.core.plan.workspace import NO_LIMIT, Budget, lay_out, nms_needs, power_of_two
from detcli.core.tensors.detection_lists import COLUMNS

_SCAN_BYTES = 16384  # the most that bounds.h takes of `spare` for rows' maxima


def flatten(plan: Plan, arrays: Sequence[Array], budget: Budget) -> Tree:
    """Only the arrays' shapes and types matter."""
    config, model, masking = plan.config, plan.config.model, plan.masking
    decoded, middle, result = spaces_of(config, plan.coder)
    selection = _selection(plan.selection, _pairs(plan))
    return {
        "rows": plan.heads.rows,
        "score_columns": plan.heads.score_columns,
        **tensor_fields(plan, arrays),
        "scoring": _scoring(plan),
        "coder": _coder(plan.coder),
        "anchor_rows": _anchor_rows(plan),
        "spaces": {
            "input_size": (model.input_size.width, model.input_size.height),
            "resize": model.resize,
            "rounding": model.rounding,
            "decoded": decoded,
            "nms": middle,
            "result": result,
            "clip_for_nms": bool(config.nms.clip),
            "clip_to_last_pixel": config.nms.clip == "last_pixel",
            "clip_result": config.output.clip,
        },
        "masking": {
            "grid": (masking.grid.width, masking.grid.height),
            "in_photo": config.masks.size == "photo",
            "crop_first": masking.crop_first,
            "truncate": masking.truncate,
        }
        if masking and config.masks
        else blank("Masking"),
        "overlap": _overlap(plan.selection),
        "selection": selection,
        "workspace": lay_out(_needs(plan, selection, budget)),
    }


def flatten_nms(selection: Selection, boxes: int, groups: int, budget: Budget) -> Tree:
    """Return the plan for NMS on at most so many boxes that are given outright."""
    flat, rotated = _selection(selection, boxes), selection.overlap.formula in ("probiou", "polygon")
    needs = nms_needs(flat, boxes, groups, rotated, budget) | {"band": boxes, "spare": boxes, "classes": groups}
    parts = {"overlap": _overlap(selection), "selection": {**flat, "together": False}, "workspace": lay_out(needs)}
    return {**blank("Plan"), **parts}


def most_candidates(plan: Plan) -> int:
    """Return how many candidates can go through NMS in one frame."""
    nms, selection = plan.config.nms, plan.selection
    bounds = [_pairs(plan), nms.max_candidates, nms.top_k and nms.top_k * int(np.isfinite(selection.floors).sum())]
    if nms.level_top_k and nms.level_top_k_of == "candidates":
        bounds.append(nms.level_top_k * len(selection.level_ends))
    return min(bound for bound in bounds if bound is not None)


def most_entries(plan: Plan) -> int:
    """Return how many candidates the method can ever have to hold on to."""
    nms, selection = plan.config.nms, plan.selection
    offered = int(np.isfinite(selection.floors).sum())
    bounds: list[int | None] = [most_candidates(plan)]
    if nms.method in ("regular", "fast", "weighted"):
        bounds += [nms.max_detections, selection.class_cap and selection.class_cap * offered]
    return 0 if nms.method == "none" else min(bound for bound in bounds if bound is not None)


def _pairs(plan: Plan) -> int:
    """Return the most candidates that a frame can have."""
    one_each = plan.selection.best_only or plan.heads.classes_chosen
    return plan.heads.rows * (1 if one_each else int(np.isfinite(plan.selection.floors).sum()))


def _scoring(plan: Plan) -> Tree:
    scores, heads = plan.config.scores, plan.heads
    background = np.zeros(1, bool) if heads.classes_chosen else plan.selection.background
    first, last = np.flatnonzero(~background)[[0, -1]].tolist()
    weights = None if isinstance(scores.combine, str) else scores.combine
    return {
        "activation": scores.activation,
        "squash_objectness": scores.squashes_objectness,
        "combine": "weighted" if weights else scores.combine,
        "objectness_weight": weights.objectness if weights else 1,
        "class_weight": weights.classes if weights else 1,
        "objectness_floor": -math.inf if scores.objectness_threshold is None else scores.objectness_threshold,
        "background": int(background.argmax()) if background.any() else -1,
        "first_class": first,
        "class_count": last + 1 - first,
        "rows_of_a_class": heads.listed_classes and heads.rows // heads.listed_classes,
        "class_offset": scores.class_offset,
        "class_id_slack": heads.class_id_slack,
        "padding": -math.inf if heads.padding is None else heads.padding,
    }


def _coder(coder: Coder) -> Tree:
    points, angle = blank("PointCoder"), blank("AngleCoder")
    if keypoints := coder.keypoints:
        unit = "box" if keypoints.unit == "box" else "decoded" if coder.point_anchors is None else "anchors"
        points = {name: getattr(keypoints, name) for name in ("count", "values", "scale", "offset")} | {
            "unit": unit,
            "squash_visibility": keypoints.activation == "sigmoid",
            "divisor": coder.point_transform.divisor,
            "factor": coder.point_transform.factor,
        }
    plain: tuple[str, ...] = (
        "formula",
        "y_first",
        "by_axis",
        "per_class",
        "wide",
        "bins",
        "scales",
        "extra",
        "max_log_size",
    )
    plain += ("centre_activation", "size_activation")
    return {name: getattr(coder, name) for name in plain} | {
        "point_anchors": _table(coder.centres[:0] if coder.point_anchors is None else coder.point_anchors),
        "references": _table(coder.references),
        "factors": _table(coder.factors),
        "scaled_distances": coder.formula == "distance" and (set(coder.scales) != {1} or (coder.factors != 1).any()),
        "points": points,
        "angle": {name: getattr(coder.angle, name) for name in angle} if coder.angle else angle,
    }


def _anchor_rows(plan: Plan) -> Tree:
    config, heads = plan.config, plan.heads.anchors
    if not isinstance(source := config.anchors, TensorAnchors):
        return dict(blank("AnchorRows"))
    return {
        "y_first": is_y_first(source.format),
        "centred": is_centred(source.format),
        "centre_from_corner": config.rules.centre_from_corner or bool(plan.coder.extra),
        "with_variances": heads[0].shape[2] > 4 and not source.variances and takes_anchors_variances(config.decode),
    }


def _table(rows: Floats) -> Tree:
    return {**blank("AnchorTable"), "values": rows[:1] if (rows == rows[:1]).all() else rows}


def _overlap(selection: Selection) -> Tree:
    overlap = selection.overlap
    return {
        **{
            name: getattr(overlap, name)
            for name in ("sort_corners", "nested_is_whole", "extra", "union_epsilon", "beta")
        },
        "measure": "signed_areas" if overlap.formula == "signed" else overlap.formula,
        "nan_suppresses": selection.nan_suppresses,
        "at_most_iou": overlap.formula in ("plain", "diou"),
    }


def _selection(selection: Selection, pairs: int) -> Tree:
    nms, floors, groups = selection.nms, selection.floors, selection.groups
    method = "greedy" if nms.method in ("regular", "fast") else nms.method
    together, offered = not groups.any(), int(np.isfinite(floors).sum())
    rules: dict[str, Array] = {
        "floor": floors,
        "group": groups,
        "background": selection.background,
        "uses_threshold": selection.uses_threshold,
    }
    unusual = (floors != floors[-1]) | (selection.uses_threshold != selection.uses_threshold[-1]) | selection.background
    unusual |= groups != (0 if together else np.arange(len(groups)))
    ruled = int(np.flatnonzero(unusual).max(initial=-1)) + 1
    caps = {"max_detections": nms.max_detections, "class_cap": selection.class_cap, "top_k": nms.top_k}
    caps |= {"max_candidates": nms.max_candidates, "level_top_k": nms.level_top_k}
    limits = {name: NO_LIMIT if cap is None or cap >= pairs else min(cap, NO_LIMIT) for name, cap in caps.items()}
    if method == "weighted":  # its leaders must fit their room, and every candidate may join one
        wanted = min(limits["max_candidates"], limits["top_k"] * offered)
    else:
        wanted = min(
            limits["max_detections"], limits["max_candidates"], min(limits["top_k"], limits["class_cap"]) * offered
        )
    grids = [level.grid for level in selection.peak_levels]
    ends = selection.level_ends or np.cumsum([level.count for level in selection.peak_levels]).tolist()
    return {
        "method": method,
        "thresholds": {"score": nms.score_threshold, "iou": nms.iou_threshold or 0},
        "rules": [{name: table.item(column) for name, table in rules.items()} for column in range(ruled)],
        "other_rule": {name: table.item(-1) for name, table in rules.items()},
        "together": together,
        **{name: getattr(selection, name) for name in ("best_only", "class_first", "drop_flipped", "anchor_major")},
        **{name: getattr(selection, name) for name in ("classes_per_box", "sigma")},
        **{name: getattr(selection, name) for name in ("least_floor", "inclusive", "wide_limit")},
        "gaussian": nms.decay == "gaussian",
        "offered": offered,
        **limits,
        "level_top_k_of_anchors": nms.level_top_k_of == "anchors",
        "local_peaks": nms.local_peaks,
        "levels": [
            {
                "first_row": start,
                "rows": end - start,
                "width": grids[at].width if grids else 0,
                "height": grids[at].height if grids else 0,
            }
            for at, (start, end) in enumerate(pairwise([0, *ends]))
        ],
        "eta": nms.eta if method == "greedy" else 1,
        "post_threshold": nms.post_threshold,
        "first_width": min(2 * wanted + 16, NO_LIMIT),
    }


def _needs(plan: Plan, selection: Tree, budget: Budget) -> dict[str, int]:
    heads, coder, rows = plan.heads, plan.coder, plan.heads.rows
    entries, band = min(most_entries(plan), budget.entries), min(_pairs(plan) + 2, budget.band)
    points = coder.keypoints.count * coder.keypoints.values if coder.keypoints else 0
    groups = int(np.count_nonzero(np.bincount(plan.selection.groups[np.isfinite(plan.selection.floors)])))
    # A row's mark in the cache of boxes is one byte.
    decoded = power_of_two(max(min(rows, budget.decoded), rows // 254 + 1))
    decoded = decoded if _pairs(plan) > rows and not (coder.per_class or coder.angle) else 1
    needs = nms_needs(selection, entries, groups, bool(coder.angle), budget) | {
        "unpacked": 1 + rows * COLUMNS if heads.detection_list else 0,
        "bounds": rows,
        "values": max(heads.score_columns if plan.config.scores.activation == "softmax" else 0, 4 * coder.bins),
        "points": points,
        "columns": heads.score_columns * any(head.strides[2] > 1 for head in heads.scores),
        "band": band,
        "spare": max(band, min(budget.band, _SCAN_BYTES // size_of("Candidate") + 1)),
        "best": selection["classes_per_box"] + 1,
        "cuts": len(selection["levels"]),
        # With class ids, a row brings at most its class and its group's.
        "classes": power_of_two(min(rows + len(selection["rules"]) + 1, len(plan.selection.floors)) * 5 // 4 + 1)
        if heads.class_ids
        else len(plan.selection.floors),
        "decoded": decoded,
        "decoded_rows": decoded,
        "sums": entries * (5 + points) * (selection["method"] == "weighted"),
    }
    if (masking := plan.masking) and plan.config.masks:
        refined = plan.config.masks.size == "photo" and masking.resize != "stretch" and not masking.truncate
        fine = (4 * masking.grid.width + 8) * refined  # a vector may be read from the last sample on
        needs |= {"weights": plan.config.masks.count, "logits": masking.grid.width + 8, "fine_lines": 3 * fine}
        needs |= {"fine_taps": fine, "strip_lines": 2 * budget.strip, "strip_taps": budget.strip}
    return needs
