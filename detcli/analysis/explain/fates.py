"""What became of one box and class, read from the real stages."""

from collections.abc import Sequence
from itertools import product
from typing import Literal, cast

import msgspec
import numpy as np

from detcli.api import Pipeline
from detcli.config.values import Size
from detcli.core.arrays import Array, Floats, Indices, sigmoid
from detcli.core.detections import Detections
from detcli.core.engine import nms_boxes, place
from detcli.core.nms.candidates import (
    Candidates,
    best_classes,
    find_candidates,
    find_peaks,
    read_class_ids,
    score_matrix,
)
from detcli.core.nms.suppression import Fate, Outcome, admit
from detcli.core.tensors.heads import read

# The first five are settled by the scores alone; the others are core.nms.Fate's names.
FateName = Literal[
    "kept",
    "class_filter",
    "objectness",
    "not_best_class",
    "score_threshold",
    "not_peak",
    "level_top_k",
    "max_candidates",
    "top_k",
    "flipped",
    "suppressed",
    "decayed",
    "merged",
    "detections_per_class",
    "max_detections",
    "empty_mask",
]


class Key(msgspec.Struct, frozen=True):
    """A candidate: a row of the tensors, under one class."""

    anchor: int
    class_id: int


class Verdict(msgspec.Struct, frozen=True):
    """`subject` is the candidate that met this fate: in fast NMS, a box's other classes go the way of its best.

    `value` is the number that decided it: a score (after any decay), an objectness or a place in a ranking.
    """

    fate: FateName
    subject: Key
    value: float = 0.0
    rival: Key | None = None
    overlap: float = 0.0


class BeforeNms:
    """One frame under one config, up to NMS, which is the slow stage. `scores` ignore the objectness threshold."""

    def __init__(self, pipeline: Pipeline, arrays: Sequence[Array], image_size: Size) -> None:
        self.pipeline, self.config, self.size = pipeline, pipeline.config, image_size
        self.plan, self.route, self.arrays = pipeline.plan(arrays), pipeline.route(image_size), arrays
        heads, selection = self.plan.heads, self.plan.selection
        self.offset = self.config.scores.class_offset
        self.chosen_columns = read_class_ids(heads, arrays)
        self.scores = self._gated_scores = score_matrix(heads, self.config.scores, arrays)
        if self.config.scores.objectness_threshold is not None:
            ungated = msgspec.structs.replace(self.config.scores, objectness_threshold=None)
            self.scores = score_matrix(heads, ungated, arrays)
        self.candidates = found = find_candidates(self._gated_scores, selection, self.chosen_columns)
        self._cuts = Outcome(found)
        peaks = find_peaks(self._gated_scores, found, selection)
        self._admitted = admit(found, self._nms_boxes(found.rows, found.columns), selection, peaks, self._cuts)

    def _nms_boxes(self, rows: Indices, columns: Indices) -> Floats:
        with np.errstate(all="ignore"):
            return nms_boxes(self.plan, self.arrays, self.route, rows, columns)

    def placed(self, rows: Indices, columns: Indices) -> Detections:
        """Return candidates in the results' coordinates."""
        scores = self.scores[rows, columns if self.chosen_columns is None else 0]
        with np.errstate(all="ignore"):
            return place(self.plan, self.route, Candidates(rows, columns, scores), self._nms_boxes(rows, columns))

    def score(self, key: Key) -> float:
        return float(self.scores[key.anchor, key.class_id - self.offset if self.chosen_columns is None else 0])

    def overlap(self, better: Key, worse: Key) -> float:
        """Return the overlap as NMS measures it."""
        columns = np.array([better.class_id, worse.class_id]) - self.offset
        return float(self.plan.selection.overlap(*self._nms_boxes(np.array([better.anchor, worse.anchor]), columns)))

    def threshold(self, class_id: int) -> float:
        return self.config.nms.class_thresholds.get(class_id, self.config.nms.score_threshold)

    def key_of(self, index: int) -> Key:
        return Key(int(self.candidates.rows[index]), int(self.candidates.columns[index]) + self.offset)

    def follow(self, key: Key) -> Verdict | int:
        """Return what stopped a candidate before NMS, or else the index under which it enters NMS."""
        selection, column = self.plan.selection, key.class_id - self.offset
        if not np.isfinite(selection.floors[column]):
            return Verdict("class_filter", key)
        if np.isneginf(self._gated_scores[key.anchor, 0]):
            objectness = read(self.plan.heads.objectness, self.arrays)[key.anchor]
            squashed = sigmoid(objectness) if self.config.scores.squashes_objectness else objectness
            return Verdict("objectness", key, float(squashed[0]))
        if selection.best_only and self.chosen_columns is None:
            best_column = int(np.where(selection.background, -np.inf, self.scores[key.anchor]).argmax())
            if best_column != column:
                return self._as_other_class(key, Key(key.anchor, best_column + self.offset))
        index = np.flatnonzero((self.candidates.rows == key.anchor) & (self.candidates.columns == column))
        if not len(index):
            return Verdict("score_threshold", key, self.score(key))
        return int(index[0]) if index[0] in self._admitted else self._cut(key, int(index[0]))

    def _as_other_class(self, key: Key, best: Key) -> Verdict | int:
        selection = self.plan.selection
        every = msgspec.structs.replace(selection, classes_per_box=int(np.isfinite(selection.floors).sum()))
        ranking = best_classes(self.scores, np.array([key.anchor]), every).columns.tolist()
        rank = ranking.index(key.class_id - self.offset) + 1
        if selection.classes_per_box > 1 and rank <= selection.classes_per_box:
            return self.follow(best)
        return Verdict("not_best_class", key, rank, best)

    def _cut(self, key: Key, index: int) -> Verdict:
        """Each cut ranks the candidates that the earlier cuts left."""
        found, fates = self.candidates, self._cuts.fates
        fate, earlier_cuts = Fate(fates[index]), [Fate.NOT_PEAK, Fate.LEVEL_TOP_K, Fate.MAX_CANDIDATES, Fate.TOP_K]
        if fate == Fate.FLIPPED:
            return Verdict("flipped", key)
        if fate == Fate.NOT_PEAK:
            return Verdict("not_peak", key, rival=max(self._cells_around(key), key=self.score))
        order = found.order(class_first=True) if fate == Fate.MAX_CANDIDATES else np.arange(len(found))
        ahead = order[: np.flatnonzero(order == index)[0] + 1]
        ahead = ahead[~np.isin(fates[ahead], earlier_cuts[: earlier_cuts.index(fate)])]
        if fate == Fate.TOP_K:
            ahead = ahead[found.columns[ahead] == found.columns[index]]
        elif fate == Fate.LEVEL_TOP_K:
            levels = np.searchsorted(self.plan.selection.level_ends, found.rows[ahead], side="right")
            ahead = ahead[levels == levels[-1]]
            if self.config.nms.level_top_k_of == "anchors":
                rows = found.rows[ahead].tolist()
                return Verdict("level_top_k", key, len(set(rows[: rows.index(key.anchor) + 1])))
        return Verdict(_name(fate), key, len(ahead))

    def _cells_around(self, key: Key) -> list[Key]:
        selection, row = self.plan.selection, key.anchor
        for level in selection.peak_levels:
            if row < level.count:
                break
            row -= level.count
        width, height, step = level.grid.width, level.grid.height, 1 if selection.anchor_major else level.per_cell
        y, x = divmod(row // step % (width * height), width)
        return [
            Key(key.anchor + (down * width + right) * step, key.class_id)
            for down, right in product((-1, 0, 1), repeat=2)
            if 0 <= x + right < width and 0 <= y + down < height
        ]


class Traced(BeforeNms):
    """One frame under one config, through all the stages."""

    def __init__(self, pipeline: Pipeline, arrays: Sequence[Array], image_size: Size) -> None:
        self.trace = pipeline.trace(arrays, image_size)  # first, since it checks the arrays
        super().__init__(pipeline, arrays, image_size)
        self.results = found = self.trace.detections
        self.places = {key: at for at, key in enumerate(map(Key, found.anchors.tolist(), found.class_ids.tolist()))}

    def verdict(self, key: Key) -> Verdict:
        if key in self.places:
            return Verdict("kept", key, self.places[key] + 1)
        if isinstance(index := self.follow(key), Verdict):
            return index
        outcome = self.trace.outcome
        fate, rival, score = Fate(outcome.fates[index]), int(outcome.rivals[index]), float(outcome.scores[index])
        lowered = score != self.candidates.scores[index]
        if rival < 0 or not (lowered or fate in (Fate.SUPPRESSED, Fate.MERGED, Fate.DECAYED)):
            return Verdict(_name(fate), self.key_of(index), score)
        return Verdict(_name(fate), self.key_of(index), score, self.key_of(rival), float(outcome.overlaps[index]))


def _name(fate: Fate) -> FateName:
    return cast(FateName, fate.name.lower())
