"""Raw scores into the (row, column) pairs that enter NMS, in the order in which it visits them."""

from collections.abc import Sequence

import msgspec
import numpy as np

from detcli import limits
from detcli.config.schema import Scores, Weights
from detcli.core.arrays import Array, Floats, Indices, power, sigmoid, softmax
from detcli.core.nms.selection import Selection
from detcli.core.tensors.heads import Heads, read
from detcli.errors import DetcliError


class Candidates(msgspec.Struct, frozen=True, eq=False):
    rows: Indices
    columns: Indices
    scores: Floats

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Array) -> "Candidates":
        return Candidates(self.rows[which], self.columns[which], self.scores[which])

    def order(self, class_first: bool) -> Indices:
        """Return the indices that sort by falling score, then by the tie rule."""
        ties = (self.rows, self.columns) if class_first else (self.columns, self.rows)
        return np.lexsort((*ties, -self.scores))


def score_matrix(heads: Heads, scores: Scores, arrays: Sequence[Array]) -> Floats:
    """Return every final score, [rows, columns]; -inf in a row that fails the objectness threshold or is not used."""
    with np.errstate(all="ignore"):
        values = _scores(heads, scores, arrays)
    if heads.count or heads.batch_index or heads.class_ids or heads.padding is not None:
        values[~used_rows(heads, arrays)] = -np.inf
    return values


def _scores(heads: Heads, scores: Scores, arrays: Sequence[Array]) -> Floats:
    values = read(heads.scores, arrays)
    if scores.activation != "none":
        values = sigmoid(values) if scores.activation == "sigmoid" else softmax(values).astype(np.float32)
    if not heads.objectness:
        return values
    objectness = read(heads.objectness, arrays)
    if scores.squashes_objectness:
        objectness = sigmoid(objectness)
    if isinstance(weights := scores.combine, Weights):
        values = power(values, weights.classes) * power(objectness, weights.objectness)
    else:
        values = values * objectness
    if scores.combine == "geometric_mean":
        values = np.sqrt(np.maximum(values, np.float32(0)))
    if scores.objectness_threshold is not None:
        values[objectness[:, 0] < np.float32(scores.objectness_threshold)] = -np.inf
    return values


def real_rows(heads: Heads, arrays: Sequence[Array]) -> int:
    """Return how many rows come before the count and the end marker. Those after them may hold anything."""
    count = float(read(heads.count, arrays)[0, 0]) if heads.count else float(heads.rows)
    if not (0 <= count <= heads.rows and count.is_integer()):
        raise DetcliError(
            f"tensors.count holds {count:g}, but a whole number from 0 to the {heads.rows:,} rows is expected.",
            "check which tensor it names, and that tensor's dtype.",
        )
    frames = read(heads.batch_index, arrays)[: int(count), 0] if heads.batch_index else np.empty(0, np.float32)
    others = np.flatnonzero(abs(frames) > 0.5)  # a quantised index is not quite whole
    if len(others) and frames[others[0]] > 0:
        raise DetcliError(
            f"the batch_index of row {others[0]} holds {frames[others[0]]:g}, but one frame's rows have 0.",
            "for files that hold a batch, set tensors.fused.batch_size. For one frame's rows, skip that column.",
        )
    return int(others[0] if len(others) else count)


def _filled_rows(heads: Heads, arrays: Sequence[Array]) -> Array:
    filled = np.arange(heads.rows) < real_rows(heads, arrays)
    if heads.padding is None:
        return filled
    return np.asarray(filled & (read(heads.scores, arrays) != np.float32(heads.padding)).any(axis=1))


def used_rows(heads: Heads, arrays: Sequence[Array]) -> Array:
    """Return whether each row is used: it is real, its scores are not padding, and its class id is not -1."""
    used = _filled_rows(heads, arrays)
    return used & (abs(read(heads.class_ids, arrays)[:, 0] + 1) > heads.class_id_slack) if heads.class_ids else used


def read_class_ids(heads: Heads, arrays: Sequence[Array]) -> Indices | None:
    """Return each row's column, for a head that has chosen its class itself."""
    if heads.listed_classes:
        return np.repeat(np.arange(heads.listed_classes, dtype=np.int64), heads.rows // heads.listed_classes)
    if not heads.class_ids:
        return None
    values = read(heads.class_ids, arrays)[:, 0]
    values[~_filled_rows(heads, arrays)] = 0
    ids = np.floor(values + np.float32(0.5))
    if (wrong := (ids < -1) | (ids >= limits.CLASSES) | (abs(values - ids) > heads.class_id_slack)).any():
        coarse = any(not head.packing and head.scale >= 0.99 and head.scale != 1 for head in heads.class_ids)
        raise DetcliError(
            f"row {wrong.argmax()} has the class id {values[wrong.argmax()]:g}, but a whole number from 0 to "
            f"{limits.CLASSES - 1:,} is expected, or -1 for an unused row.",
            "the tensor's scale is too coarse for class ids: export them as a tensor of their own."
            if coarse
            else "check tensors.class_ids, or the order of tensors.fields.",
        )
    return np.asarray(np.maximum(ids, 0), np.int64)


def find_candidates(matrix: Floats, selection: Selection, class_ids: Indices | None = None) -> Candidates:
    if class_ids is not None:
        rows = np.flatnonzero(matrix[:, 0] >= selection.floors[class_ids])
        found = Candidates(rows, class_ids[rows], matrix[rows, 0])
    elif selection.best_only:
        best = np.where(selection.background, -np.inf, matrix).argmax(axis=1)
        scores = matrix[np.arange(len(matrix)), best]
        rows = np.flatnonzero(scores >= selection.floors[best])
        found = Candidates(rows, best[rows], scores[rows])
    else:
        rows, columns = np.nonzero(matrix >= selection.floors)
        found = Candidates(rows, columns, matrix[rows, columns])
    return found[found.order(selection.class_first)]


def find_peaks(matrix: Floats, found: Candidates, selection: Selection) -> Array | None:
    """Return whether each candidate's score is the highest, or equal to it, of its class in the 3 x 3 cells around."""
    if not selection.peak_levels:
        return None
    highest, start = np.empty_like(matrix), 0
    for level in selection.peak_levels:
        height, width = level.grid.height, level.grid.width
        shape = (level.per_cell, height, width, -1) if selection.anchor_major else (1, height, width, -1)
        padded = np.pad(matrix[start : start + level.count].reshape(shape), [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
        lines = np.maximum.reduce([padded[:, at : at + height] for at in range(3)])
        around = np.maximum.reduce([lines[:, :, at : at + width] for at in range(3)])
        highest[start : start + level.count] = around.reshape(level.count, -1)
        start += level.count
    return np.asarray(found.scores >= highest[found.rows, found.columns])


def best_classes(matrix: Floats, rows: Indices, selection: Selection) -> Candidates:
    """Return `classes_per_box` entries for each row: its best classes, the lower first among equals."""
    offered = np.flatnonzero(np.isfinite(selection.floors))
    ranks = np.argsort(-matrix[rows][:, offered], axis=1, kind="stable")[:, : selection.classes_per_box]
    rows, columns = np.repeat(rows, selection.classes_per_box), offered[ranks].reshape(-1)
    return Candidates(rows, columns, matrix[rows, columns])
