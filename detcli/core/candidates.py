"""Raw scores into the (row, column) pairs that enter NMS, in the order in which it visits them."""

from collections.abc import Sequence

import msgspec
import numpy as np

from detcli import limits
from detcli.config.schema import Scores
from detcli.core.arrays import Array, Floats, Indices, sigmoid, softmax
from detcli.core.heads import Heads, read
from detcli.core.selection import Selection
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
    """Return every final score, [rows, columns]; -inf in a row that fails the objectness threshold."""
    values = read(heads.scores, arrays)
    if scores.activation != "none":
        values = sigmoid(values) if scores.activation == "sigmoid" else softmax(values).astype(np.float32)
    if not heads.objectness:
        return values
    objectness = read(heads.objectness, arrays)
    if scores.squashes_objectness:
        objectness = sigmoid(objectness)
    with np.errstate(over="ignore"):
        values = values * objectness
    if scores.combine == "geometric_mean":
        values = np.sqrt(np.maximum(values, np.float32(0)))
    if scores.objectness_threshold is not None:
        values[objectness[:, 0] < np.float32(scores.objectness_threshold)] = -np.inf
    return values


def read_class_ids(heads: Heads, arrays: Sequence[Array]) -> Indices | None:
    """Return each row's column, for a head that has chosen its class itself."""
    if not heads.class_ids:
        return None
    values = read(heads.class_ids, arrays)[:, 0]
    wrong = (values < 0) | (values >= limits.CLASSES) | (values != np.floor(values))
    if wrong.any():
        raise DetcliError(
            f"row {wrong.argmax()} has the class id {values[wrong.argmax()]}, but a whole number from 0 to "
            f"{limits.CLASSES - 1:,} is expected.",
            "check the order of tensors.fields.",
        )
    return values.astype(np.int64)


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


def best_classes(matrix: Floats, rows: Indices, selection: Selection) -> Candidates:
    """Return `classes_per_box` entries for each row: its best classes, the lower first among equals."""
    offered = np.flatnonzero(np.isfinite(selection.floors))
    ranks = np.argsort(-matrix[rows][:, offered], axis=1, kind="stable")[:, : selection.classes_per_box]
    rows, columns = np.repeat(rows, selection.classes_per_box), offered[ranks].reshape(-1)
    return Candidates(rows, columns, matrix[rows, columns])
