"""All that a board needs for one config: its flat plan, and the frames of its self-test."""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.api import Pipeline
from detcli.config.schema import Config
from detcli.config.values import Size
from detcli.core.anchors.table import Anchors
from detcli.core.arrays import Array, Floats
from detcli.core.detections import Detections
from detcli.core.engine import Trace
from detcli.core.nms.selection import Selection
from detcli.core.plan.flat import flatten, most_entries
from detcli.core.plan.plan import Plan
from detcli.core.plan.structs import Tree
from detcli.core.plan.workspace import BOARD, Budget
from detcli.embed import literals
from detcli.embed.anchor_tables import on_grids
from detcli.embed.frames import GivenFrame
from detcli.errors import DetcliError
from detcli.readers.labels.labels import Labels

# Each band of candidates costs a pass over the rows. With so many bands for all rows, time stays linear in the rows.
_BANDS = 5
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
    config: Config
    labels: Labels
    plan: Tree
    frames: list[StoredFrame]
    max_detections: int
    most_candidates: int | None  # that the workspace holds, if a frame can have more

    def constants(self) -> dict[str, int]:
        """Return the header's constants, without their prefix."""
        keypoints, arrays = self.config.keypoints, self.frames[0].arrays
        return {
            "TENSORS": len(arrays),
            **{f"TENSOR_{index}_BYTES": array.nbytes for index, array in enumerate(arrays)},
            "WORKSPACE_BYTES": self.plan["workspace"]["bytes"],
            "MAX_DETECTIONS": self.max_detections,
            "KEYPOINTS": keypoints.count if keypoints else 0,
            "KEYPOINT_VALUES": keypoints.values if keypoints else 0,
            "ROTATED": int(self.config.tensors.has("angle")),
            "MASKS": int(self.config.masks is not None),
        }

    def tensor_lines(self) -> list[str]:
        lines = []
        for index, (role, tensor) in enumerate(self.config.tensors.by_role()):
            array, quantization = self.frames[0].arrays[index], tensor.quantization
            name = "" if tensor.name is None else f" {literals.string(tensor.name)}"
            line = f"tensors[{index}]{name}: {role}, {array.dtype.name} {list(array.shape)}, layout {tensor.layout}"
            if quantization and array.dtype.kind != "f":
                one = f"scale {quantization.scales[0]:.9g}, zero point {quantization.zero}"
                line += ", a scale for each channel" if quantization.per_channel else f", {one}"
            lines.append(f"{line}, {array.nbytes:,} bytes")
        return lines

    def needs(self) -> list[str]:
        labels = sum(len((name or "").encode(errors="replace")) + 3 for name in self.labels.names)
        lines = [
            f"workspace: {self.plan['workspace']['bytes']:,} bytes of RAM",
            f"constants: about {round(literals.Constant('Plan', self.plan).bytes + labels, -2):,} bytes",
            f"results: at most {self.max_detections:,} detections",
        ]
        if self.most_candidates:
            lines.append(f"candidates: at most {self.most_candidates:,}; a frame that needs more gets an error status")
        return lines + self.tensor_lines()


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
    budget, possible = _budget(plan, candidates), max(plan.heads.rows * plan.heads.score_columns, 1)
    return Board(
        config=config,
        labels=pipeline.labels,
        plan=with_few_constants(flatten(plan, frames[0].arrays, budget), pipeline.anchors),
        frames=frames,
        max_detections=min(config.nms.max_detections or 1, possible) * max(plan.selection.classes_per_box, 1),
        most_candidates=budget.entries if budget.entries < most_entries(plan) else None,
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
    budget = replace(BOARD, band=max(BOARD.band, plan.heads.rows // _BANDS))
    if nms.method in ("regular", "fast", "weighted") or nms.max_candidates or nms.top_k or nms.level_top_k:
        return replace(budget, entries=most_entries(plan))
    return replace(budget, entries=max(BOARD.entries, 2 * candidates))
