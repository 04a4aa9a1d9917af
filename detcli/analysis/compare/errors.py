"""How far the two detections of each pair are apart, and which detections count as equal."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from detcli.analysis.compare.aligning import Both
from detcli.config.values import Unit
from detcli.core.arrays import Array, Indices
from detcli.core.detections import Detections
from detcli.core.geometry.sweep import Pairs
from detcli.matching.assignment import Places, assign
from detcli.matching.pairs import Batch, box_errors, class_groups
from detcli.readers.results.columns import EXACT_SCORE, OptionalColumn, columns_of, reach_of

# Where no size is known, the photo is taken to be 1,000 pixels wide and high.
EXACT_COORDINATE: dict[Unit, float] = {"pixels": 0.01, "normalized": 1e-5}

# An entry for each pair, by name: "score", "box" (its worst coordinate, or a rotated box's worst corner), and those
# of the optional columns, which are NaN where a frame's two sets do not both have the column.
Errors = dict[str, Array]


def describe_columns(found: Detections) -> dict[str, str]:
    return {name: words for column, values in columns_of(found) for name, words in column.describe(values).items()}


class Joined:
    """Some frames of both sets as two batches. The optional columns stay with their frames, where they may differ."""

    def __init__(self, frames: Sequence[Both]) -> None:
        self.a, self.b = Batch.of([frame.a for frame in frames]), Batch.of([frame.b for frame in frames])
        self._with_columns = {at: one for at, one in enumerate(frames) if columns_of(one.a) or columns_of(one.b)}

    def errors(self, rows: Indices, columns: Indices) -> Errors:
        a, b = self.a.found, self.b.found
        errors = {
            "score": abs(a.scores[rows].astype(float) - b.scores[columns]),
            "box": box_errors(a, b, rows, columns),
        }
        for places, column, own, others in self._values(rows, columns):
            for name, values in column.errors(own, others).items():
                if name not in errors:
                    errors[name] = np.full(len(rows), np.nan)
                errors[name][places] = np.fmax(errors[name][places], values)
        return errors

    def equal_pairs(self, unit: Unit) -> Pairs:
        """Pair as many equal detections as there can be, whatever their order. Masks must be equal to the pixel."""
        a, b, limit = self.a.found, self.b.found, EXACT_COORDINATE[unit]
        if not len(a) or not len(b):
            return self.a.frames[:0], self.b.frames[:0]
        is_alike = np.ones(len(self.a.counts), bool)
        for at, frame in self._with_columns.items():
            is_alike[at] = describe_columns(frame.a) == describe_columns(frame.b)

        def cost(rows: Indices, columns: Indices) -> Array:
            own, scores = a.xyxy.take(rows, axis=0), a.scores[rows]
            equal = (abs(own.astype(float) - b.xyxy.take(columns, axis=0)) <= reach_of(own, limit)).all(axis=1)
            equal &= abs(scores.astype(float) - b.scores[columns]) <= reach_of(scores, EXACT_SCORE)
            equal &= is_alike[self.a.frames[rows]]
            so_far = np.flatnonzero(equal)
            for places, column, values, others in self._values(rows[so_far], columns[so_far]):
                equal[so_far[places]] &= column.are_equal(values, others, limit)
            return np.where(equal, box_errors(a, b, rows, columns), np.inf)

        corners, other_corners = (found.xyxy[:, :2].T.astype(float, order="C") for found in (a, b))
        groups, reach = class_groups(self.a, self.b), 2 * limit + 1e-6 * abs(corners)
        places = Places.around(corners, reach, groups[0]), Places.around(other_corners, 0, groups[1])
        return assign(*places, cost, most_pairs=True)

    def _values(self, rows: Indices, columns: Indices) -> Iterator[tuple[Indices, OptionalColumn, Any, Any]]:
        """Yield some of the pairs' places, a column that both sets have in their frame, and its values in each."""
        if not self._with_columns or not len(rows):
            return
        frames, own, others = self.a.frames[rows], self.a.ranks[rows], self.b.ranks[columns]
        for at, frame in self._with_columns.items():
            if len(places := np.flatnonzero(frames == at)):
                for column, values in columns_of(frame.a):
                    if (other_values := column.of(frame.b)) is not None:
                        yield places, column, values[own[places]], other_values[others[places]]


class ColumnDifferences:
    """Collects a sentence for each optional column that one set lacks in a frame, or has in another shape."""

    def __init__(self) -> None:
        self.sentences: dict[str, str] = {}  # by the column's name in `describe_columns`

    def add(self, frame: Both) -> None:
        if not len(frame.a) or not len(frame.b):
            return
        a, b = describe_columns(frame.a), describe_columns(frame.b)
        for name in a | b if a != b else ():
            if a.get(name) != b.get(name):
                own, other = (side.get(name, f"no {name}") for side in (a, b))
                self.sentences.setdefault(name, f'A has {own} and B has {other}, as in "{frame.id}".')
        if "keypoints" in self.sentences:
            self.sentences.pop("keypoint visibility", None)
