"""What became of one box and class, read from a trace of the real stages."""

from collections.abc import Sequence
from typing import Literal, cast

import msgspec
import numpy as np

from detcli.api import Pipeline
from detcli.config.values import Size
from detcli.core.arrays import Array, Floats, Indices, sigmoid
from detcli.core.candidates import best_classes, read_class_ids, score_matrix
from detcli.core.engine import decode_rows
from detcli.core.heads import read
from detcli.core.nms import Fate

# The first five are settled before NMS; the others are core.nms.Fate's names.
FateName = Literal[
    "kept",
    "class_filter",
    "objectness",
    "not_best_class",
    "score_threshold",
    "max_candidates",
    "top_k",
    "flipped",
    "suppressed",
    "decayed",
    "merged",
    "detections_per_class",
    "max_detections",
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


class Traced:
    """One frame under one config. `scores` are those before NMS, whatever the objectness threshold says."""

    def __init__(self, pipeline: Pipeline, arrays: Sequence[Array], image_size: Size | None) -> None:
        self.pipeline, self.config = pipeline, pipeline.config
        self.trace = pipeline.trace(arrays, image_size)
        self.plan, self.route, self._arrays = pipeline.plan(arrays), pipeline.route(image_size), arrays
        self.offset = self.config.scores.class_offset
        self.chosen_columns = read_class_ids(self.plan.heads, arrays)
        self.scores = self.trace.scores
        if self.config.scores.objectness_threshold is not None:
            ungated = msgspec.structs.replace(self.config.scores, objectness_threshold=None)
            self.scores = score_matrix(self.plan.heads, ungated, arrays)
        found = self.trace.detections
        self.places = {
            Key(*key): at for at, key in enumerate(zip(found.anchors.tolist(), found.class_ids.tolist(), strict=True))
        }

    def nms_boxes(self, rows: Indices, columns: Indices) -> Floats:
        with np.errstate(all="ignore"):
            return self.route.to_nms.boxes(decode_rows(self.plan, self._arrays, rows, columns))

    def boxes(self, rows: Indices, columns: Indices) -> Floats:
        """Return boxes in the results' coordinates."""
        with np.errstate(all="ignore"):
            return self.route.to_output.boxes(self.nms_boxes(rows, columns))

    def score(self, key: Key) -> float:
        return float(self.scores[key.anchor, key.class_id - self.offset if self.chosen_columns is None else 0])

    def overlap(self, better: Key, worse: Key) -> float:
        """Return the overlap as NMS measures it."""
        columns = np.array([better.class_id, worse.class_id]) - self.offset
        return float(self.plan.selection.overlap(*self.nms_boxes(np.array([better.anchor, worse.anchor]), columns)))

    def threshold(self, class_id: int) -> float:
        return self.config.nms.class_thresholds.get(class_id, self.config.nms.score_threshold)

    def verdict(self, key: Key) -> Verdict:
        selection, column = self.plan.selection, key.class_id - self.offset
        if key in self.places:
            return Verdict("kept", key, self.places[key] + 1)
        if not np.isfinite(selection.floors[column]):
            return Verdict("class_filter", key)
        if np.isneginf(self.trace.scores[key.anchor, 0]):
            objectness = read(self.plan.heads.objectness, self._arrays)[key.anchor]
            squashed = sigmoid(objectness) if self.config.scores.squashes_objectness else objectness
            return Verdict("objectness", key, float(squashed[0]))
        if selection.best_only and self.chosen_columns is None:
            best_column = int(np.where(selection.background, -np.inf, self.scores[key.anchor]).argmax())
            if best_column != column:
                return self._as_other_class(key, Key(key.anchor, best_column + self.offset))
        found = self.trace.candidates
        index = np.flatnonzero((found.rows == key.anchor) & (found.columns == column))
        return self._in_nms(key, int(index[0])) if len(index) else Verdict("score_threshold", key, self.score(key))

    def _as_other_class(self, key: Key, best: Key) -> Verdict:
        selection = self.plan.selection
        every = msgspec.structs.replace(selection, classes_per_box=int(np.isfinite(selection.floors).sum()))
        ranking = best_classes(self.scores, np.array([key.anchor]), every).columns.tolist()
        place = ranking.index(key.class_id - self.offset) + 1
        if selection.classes_per_box > 1 and place <= selection.classes_per_box:
            return self.verdict(best)
        return Verdict("not_best_class", key, place, best)

    def _in_nms(self, key: Key, index: int) -> Verdict:
        found, outcome = self.trace.candidates, self.trace.outcome
        fate = Fate(outcome.fates[index])
        name = cast(FateName, fate.name.lower())
        if fate == Fate.TOP_K:
            ahead = (found.columns[:index] == found.columns[index]) & (outcome.fates[:index] != Fate.MAX_CANDIDATES)
            return Verdict(name, key, int(ahead.sum()) + 1)
        if fate == Fate.MAX_CANDIDATES:
            return Verdict(name, key, int(np.flatnonzero(found.order(class_first=True) == index)[0]) + 1)
        rival, score = int(outcome.rivals[index]), float(outcome.scores[index])
        if rival < 0 or fate not in (Fate.SUPPRESSED, Fate.MERGED, Fate.DECAYED):
            return Verdict(name, key, score)
        by = Key(int(found.rows[rival]), int(found.columns[rival]) + self.offset)
        return Verdict(name, key, score, by, float(outcome.overlaps[index]))
