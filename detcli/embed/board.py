"""All that a board needs for one config: its flat plan, and the frames of its self-test."""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.api import Pipeline
from detcli.config.schema import Config
from detcli.config.tensors import Tensor
from detcli.config.values import Size
from detcli.core.anchors.table import Anchors
from detcli.core.arrays import Array, Floats
from detcli.core.detections import Detections
from detcli.core.engine import Trace
from detcli.core.nms.selection import Selection
from detcli.core.plan.flat import flatten, most_entries
from detcli.core.plan.plan import Plan
from detcli.core.plan.structs import Tree, size_of
from detcli.core.plan.workspace import BOARD, Budget
from detcli.core.tensors.strides import buffer_sizes, stated_view
from detcli.embed.anchor_tables import on_grids
from detcli.embed.frames import GivenFrame
from detcli.errors import DetcliError
from detcli.readers.labels.labels import Labels

_ANCHOR_TABLES = ("point_anchors", "references", "factors")
_TABLE_BYTES = 6 << 10  # for tables of exp and sigmoid; with the rest, all constants then fit in 10 kB


class StoredFrame(msgspec.Struct, frozen=True, eq=False):
    """A frame of the self-test, with the NumPy engine's detections."""

    id: str
    arrays: list[Array]
    size: Size | None
    found: Detections
    mask_boxes: Floats | None


class Board(msgspec.Struct, frozen=True, eq=False):
    plan: Plan
    flat: Tree
    labels: Labels
    frames: list[StoredFrame]
    max_detections: int
    most_entries: int | None  # candidates that the workspace holds, if a frame can need more


def sizes_of(tensor: Tensor, array: Array) -> range:
    """Return the bytes that a program may pass for a tensor like this array."""
    view, _ = stated_view(tensor, array)
    if view is array:
        return range(array.nbytes, array.nbytes + 1)
    return buffer_sizes(tensor, array.itemsize, (view.shape, view.strides))


def check_embeddable(config: Config) -> None:
    if config.nms.max_detections is None:
        raise DetcliError(
            "a board needs a limit on the detections, but nms.max_detections is not set.",
            "set it in the config, or pass --set nms.max_detections=100.",
        )


def make_board(pipeline: Pipeline, given: Sequence[GivenFrame]) -> Board:
    config, frames, candidates = pipeline.config, [], 0
    for frame in given:
        try:
            trace = pipeline.trace(frame.arrays, frame.size)
        except DetcliError as error:
            raise error.within(frame.id) from None
        frames.append(StoredFrame(*frame, trace.detections, trace.mask_boxes))
        candidates = max(candidates, _candidates_needed(pipeline.plan(frame.arrays).selection, trace))
    plan = pipeline.plan(frames[0].arrays)
    # The engine may read anywhere in the arrays that it was planned for, so those must be the shortest.
    shortest = [
        array.reshape(-1)[: sizes_of(tensor, array)[0] // array.itemsize]
        for tensor, array in zip(config.tensors.all(), frames[0].arrays, strict=True)
    ]
    budget = _with_wide_bands(_budget(plan, candidates), plan, shortest)
    possible = max(plan.heads.rows * plan.heads.score_columns, 1)
    return Board(
        plan=plan,
        flat=with_few_constants(flatten(plan, shortest, budget), pipeline.anchors),
        labels=pipeline.labels,
        frames=frames,
        max_detections=min(config.nms.max_detections or 1, possible) * max(plan.selection.classes_per_box, 1),
        most_entries=budget.entries if budget.entries < most_entries(plan) else None,
    )


def with_few_constants(flat: Tree, anchors: Anchors | None) -> Tree:
    """Compute the anchors. Where heads differ in scale, each has its own tables, and the sigmoids are computed too."""
    tables = {name: on_grids(flat["coder"][name], anchors) for name in _ANCHOR_TABLES if anchors}
    heads = [*flat["boxes"], *flat["scores"]]
    by_bytes = {np.asarray(head[name]).tobytes() for head in heads for name in ("powers", "sigmoids")}
    scores = flat["scores"]
    if sum(map(len, by_bytes)) > _TABLE_BYTES:
        scores = [{**head, "sigmoids": []} for head in scores]
    return {**flat, "coder": {**flat["coder"], **tables}, "scores": scores}


def _candidates_needed(selection: Selection, trace: Trace) -> int:
    """Return at least as many as the engine holds. It stops before a score that is lower than all of a full list's,
    unless scores can be negative, and so rise."""
    scores, kept = trace.candidates.scores, trace.outcome.kept
    if len(kept) != selection.nms.max_detections or selection.floors.min() < 0:
        return len(scores)
    return int((scores >= trace.outcome.scores[kept].min()).sum())


def _budget(plan: Plan, candidates: int) -> Budget:
    """Make room for as many candidates as the config allows. If it sets no limit, for twice what the frames need."""
    nms = plan.config.nms
    if nms.method in ("regular", "fast", "weighted") or nms.max_candidates or nms.top_k or nms.level_top_k:
        return replace(BOARD, entries=most_entries(plan))
    return replace(BOARD, entries=max(BOARD.entries, 2 * candidates))


def _with_wide_bands(budget: Budget, plan: Plan, arrays: Sequence[Array]) -> Budget:
    """Each band of candidates costs a pass over the rows. So that a frame's time stays linear in its rows, a band gets
    room for a quarter of them, as far as that does not double the workspace."""
    spare_candidates = flatten(plan, arrays, budget)["workspace"]["bytes"] // (2 * size_of("Candidate"))
    return replace(budget, band=max(budget.band, min(plan.heads.rows // 4, spare_candidates)))
