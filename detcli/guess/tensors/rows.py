"""A config's rows as real values: a sample of them, a whole frame's, and the best of all frames."""

from collections.abc import Sequence
from functools import cached_property

import msgspec
import numpy as np

from detcli.config.schema import Scores, Weights
from detcli.core.arrays import Array, Floats, Indices, sigmoid, softmax
from detcli.core.geometry.overlap import plain_iou
from detcli.core.nms.candidates import read_class_ids, score_matrix, used_rows
from detcli.core.tensors.heads import Head, Heads, read
from detcli.errors import DetcliError
from detcli.guess import thresholds

_BESIDE = 12  # rows this close in a tensor lie in the same cell or the next


def box_codes(heads: Heads, arrays: Sequence[Array], rows: Indices | None = None) -> Floats:
    """Return all that a box is made from: its codes, and then its angle's if it has one."""
    return np.hstack([read(role, arrays, rows) for role in (heads.boxes, heads.sizes, heads.angle) if role])


def background_columns(scores: Scores, columns: int) -> list[int]:
    found = [columns - 1 if column == "last" else column for column in scores.background]
    if max(found, default=-1) >= columns:
        raise DetcliError(f"the background is column {max(found)}, but there are {columns} score columns.")
    return found


def activated(scores: Array, activation: str) -> Array:
    if activation == "none":
        return scores.copy()
    return sigmoid(scores) if activation == "sigmoid" else softmax(scores)


def are_chosen(heads: Heads) -> bool:
    """Whether the heads show by themselves that the model's own top-k or NMS has chosen their rows."""
    has_unused_rows = heads.are_listed or heads.count or heads.batch_index or heads.padding is not None
    return bool(has_unused_rows or (heads.classes_chosen and heads.rows <= thresholds.FEW_ROWS))


class SampledRows(msgspec.Struct, frozen=True, eq=False):
    """The same rows of several frames, before any activation."""

    heads: Heads
    numbers: Indices
    codes: Floats
    scores: Floats
    objectness: Floats | None

    @staticmethod
    def of(heads: Heads, frames: Sequence[Sequence[Array]], values: int) -> "SampledRows":
        """Take evenly spaced rows of C-ordered frames, about `values` values in all."""
        width = heads.score_columns + heads.boxes[0].shape[2]
        count = min(heads.rows, max(values // (width * len(frames)), thresholds.ENOUGH_ROWS))
        spaced = np.arange(count) * heads.rows // max(count, 1)
        numbers = [spaced[used_rows(heads, arrays)[spaced]] for arrays in frames]
        if are_chosen(heads):  # nearly all of these rows may be padding
            filled = (used_rows(heads, arrays) & read(heads.scores, arrays).any(axis=1) for arrays in frames)
            numbers = [np.flatnonzero(each)[:count] for each in filled]

        def take(role: Sequence[Head]) -> Floats:
            return np.concatenate([read(role, arrays, rows) for arrays, rows in zip(frames, numbers, strict=True)])

        codes = np.hstack([take(role) for role in (heads.boxes, heads.sizes) if role])
        objectness = take(heads.objectness) if heads.objectness else None
        return SampledRows(heads, np.concatenate(numbers), codes, take(heads.scores), objectness)

    @property
    def step(self) -> float:
        """The coarsest step between stored scores; 0 for floats, and with a scale for each channel."""
        return max(0.0 if "float" in head.dtype or head.packing else head.scale for head in self.heads.scores)

    @property
    def are_dense(self) -> bool:
        """Whether most rows must see nothing. A model's final detections may hold only objects."""
        return not (self.heads.rows < thresholds.ENOUGH_ROWS or are_chosen(self.heads))

    @property
    def objectness_and_scores(self) -> Floats:
        return self.scores if self.objectness is None else np.hstack([self.objectness, self.scores])

    def final_scores(self, spec: Scores) -> Array:
        scores = activated(self.scores, spec.activation)
        if self.objectness is None:
            return scores
        objectness = sigmoid(self.objectness) if spec.squashes_objectness else self.objectness
        if isinstance(weights := spec.combine, Weights):
            return np.asarray(scores.clip(0) ** weights.classes * objectness.clip(0) ** weights.objectness)
        return scores * objectness


class FrameRows(msgspec.Struct, frozen=True, eq=False):
    """All of one frame's rows. The scores of a background column, and of a row that is not real, are 0."""

    codes: Floats  # [rows, columns of a box]
    scores: Floats  # [rows, columns]
    best: Floats  # [rows]
    columns: Indices  # [rows]: of the best score, or the class that the model has chosen
    class_codes: Floats | None = None  # [rows, columns, 4], if each class has its own box; `codes` are the best one's

    def codes_at(self, rows: Indices, columns: Indices | int) -> Floats:
        return self.codes[rows] if self.class_codes is None else self.class_codes[rows, columns]

    @staticmethod
    def of(heads: Heads, spec: Scores, arrays: Sequence[Array], per_class: bool = False) -> "FrameRows":
        scores = score_matrix(heads, spec, arrays)
        scores[:, background_columns(spec, scores.shape[1])] = 0
        rows, columns = np.arange(len(scores)), scores.argmax(axis=1)
        codes, chosen = box_codes(heads, arrays), read_class_ids(heads, arrays)
        class_codes = codes.reshape(*scores.shape, -1) if per_class else None
        codes, best = codes if class_codes is None else class_codes[rows, columns], scores[rows, columns].clip(0)
        return FrameRows(codes, scores, best, columns if chosen is None else chosen, class_codes)


class RowPairs(msgspec.Struct, frozen=True, eq=False):
    """Top rows that may see one object, by their places among all top rows. The first has the better score."""

    first: Indices
    second: Indices
    weights: Array

    def __getitem__(self, which: Array | np.bool_ | slice) -> "RowPairs":
        return RowPairs(self.first[which], self.second[which], self.weights[which])

    def apart(self, values: Array) -> Array:
        return np.asarray(values[self.first] - values[self.second])

    def ious(self, boxes: Array) -> Array:
        return plain_iou(boxes.take(self.first, axis=0), boxes.take(self.second, axis=0))

    def most(self, values: Array, rows: int) -> Array:
        """Return each row's largest value among its pairs, or 0."""
        most = np.zeros(rows, values.dtype)
        for side in (self.first, self.second):
            np.maximum.at(most, side, values)
        return most


class TopRows(msgspec.Struct, frozen=True, eq=False, dict=True):
    """The best-scoring rows of all frames. They do not depend on how boxes are decoded."""

    frames: Indices
    rows: Indices
    columns: Indices
    scores: Floats
    codes: Floats

    @staticmethod
    def of(frames: Sequence[FrameRows], count: int = thresholds.TOP_ROWS) -> "TopRows":
        rows = [np.argsort(-frame.best, kind="stable")[:count] for frame in frames]
        columns, scores, codes = (
            np.concatenate([getattr(frame, name)[best] for frame, best in zip(frames, rows, strict=True)])
            for name in ("columns", "best", "codes")
        )
        return TopRows(np.repeat(np.arange(len(rows)), len(rows[0])), np.concatenate(rows), columns, scores, codes)

    @property
    def best_score(self) -> float:
        return float(self.scores.max())

    @cached_property
    def weights(self) -> Array:
        """The rows below a frame's few objects show nothing, so a row counts by the square of its score."""
        return np.asarray(np.square(self.scores.clip(0, 1), dtype=np.float64) + 1e-12)

    @cached_property
    def pairs(self) -> RowPairs:
        """Rows of one frame and class. A large object has hundreds of pairs, so each row shares its weight out."""
        columns, scores = (values.reshape(self.frames[-1] + 1, -1, 1) for values in (self.columns, self.scores))
        paired = (columns == columns.swapaxes(1, 2)) & (scores.swapaxes(1, 2) > thresholds.PAIRED_SCORE * scores)
        frames, first, second = np.nonzero(np.triu(paired, 1))
        first, second, weights = first + frames * scores.shape[1], second + frames * scores.shape[1], self.weights
        crowd = weights + sum(np.bincount(a, weights[b], len(weights)) for a, b in ((first, second), (second, first)))
        pairs = RowPairs(first, second, weights[first] * weights[second] / np.sqrt(crowd[first] * crowd[second]))
        return pairs[pairs.weights > 1e-4 * pairs.weights.max(initial=0)]

    def pairs_within(self, share: float) -> RowPairs:
        """Return the pairs whose second score is more than a share of the first."""
        return self.pairs[self.scores[self.pairs.second] > share * self.scores[self.pairs.first]]

    @cached_property
    def confident_pairs(self) -> RowPairs:
        return self.pairs[self.scores[self.pairs.second] >= thresholds.CONFIDENT]

    @cached_property
    def has_neighbour(self) -> Array:
        """Which rows have a partner in their own cell or the next, and so must repeat its box."""
        pairs = self.pairs_within(thresholds.NEIGHBOUR_SCORE)
        return pairs.most(abs(pairs.apart(self.rows)) <= _BESIDE, len(self.rows))
