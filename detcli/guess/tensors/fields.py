"""What a row's columns mean: a fused row's fields, the bins, the keypoints, the activation and the background."""

from collections.abc import Iterator, Mapping

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config.schema import Keypoints, Scores
from detcli.config.tensors import Role, Skip
from detcli.core.arrays import Array, sigmoid
from detcli.guess import known, penalties, thresholds
from detcli.guess.numbers import leading_run, middle, thinned
from detcli.guess.penalties import when
from detcli.guess.tensors import columns
from detcli.guess.tensors.columns import Columns
from detcli.guess.tensors.roles import MOST_CODES_AND_KEYPOINTS, RoleAssignment
from detcli.guess.tensors.rows import activated, background_columns
from detcli.importers.notes import Note

Fields = tuple[Skip | Role, ...]


class RowFormat(msgspec.Struct, frozen=True, kw_only=True):
    """`comments` has the evidence for a setting, and `doubts` why one is only assumed. Both go by dotted key."""

    scores: Scores
    fields: Fields = ()
    bins: int = 1
    per_class: bool = False  # each class has a box of its own
    keypoints: Keypoints | None = None
    penalty: float = 0.0
    comments: dict[str, str] = {}
    doubts: dict[str, Note] = {}

    def but(self, penalty: float = 0.0, **changes: object) -> "RowFormat":
        return replace(self, penalty=self.penalty + penalty, **changes)


def keypoints_in(width: int) -> Keypoints | None:
    """Return keypoints that fill `width` columns. How they are coded is settled once the boxes are known."""
    if width <= 0:
        return None
    return Keypoints(count=width // 2) if width % 2 == 0 else Keypoints(count=width // 3, values=3)


def row_formats(assignment: RoleAssignment, roles: Mapping[str, Columns]) -> Iterator[RowFormat]:
    """`roles` has the values of the assignment's roles, but for its prototypes."""
    points = keypoints_in(assignment.widths.get("keypoints", 0))
    objectness = roles["objectness"].table[:, 0] if "objectness" in roles else None
    if "fused" in roles:
        for each in _FusedRow(assignment, objectness).formats(roles["fused"]):
            if not (points and each.keypoints):
                yield each.but(keypoints=each.keypoints or points)
        return
    scores, width = roles["scores"].table, assignment.widths["boxes"]
    if objectness is None and assignment.shares_scores:
        return
    if objectness is not None and (len(objectness) != len(scores) or columns.is_score_sum(objectness, scores)):
        return
    if found := _of_scores(scores, objectness):
        is_centreness = objectness is not None and not roles["objectness"].mostly_low[0]
        found = found.but(when(is_centreness and width > 4, penalties.CENTRENESS_BESIDE_BINS))
        for each in _with_box_columns(found, roles["boxes"], points):
            yield each.but(when("angle" in roles and (each.keypoints or each.scores.background), penalties.ODD_ANGLE))
        if width == 4 * scores.shape[1] > 4:  # a cell's anchors would see an object together, and its classes do not
            are_classes = columns.are_classes(scores[columns.at_objects(scores.max(axis=1))])
            yield found.but(
                penalties.BOX_FOR_EACH_CLASS + when(not are_classes, penalties.UNLIKE_CLASSES), per_class=True
            )


def _with_box_columns(found: RowFormat, boxes: Columns, points: Keypoints | None) -> Iterator[RowFormat]:
    """A box tensor of more than four columns has bins, or keypoints after its codes."""
    if boxes.width > 4 and boxes.width % 4 == 0:
        penalty = penalties.UNLIKE_SIDES * min(columns.unlike_sides(boxes.sample), 1) + penalties.BINS
        yield found.but(penalty, bins=boxes.width // 4, keypoints=points)
    if boxes.width <= 4 or (not points and boxes.width <= MOST_CODES_AND_KEYPOINTS):
        yield found.but(keypoints=points or keypoints_in(boxes.width - 4))


def _of_scores(table: Array, objectness: Array | None) -> RowFormat | None:
    """Return the format of [rows, columns] scores; None if most rows would then hold an object."""
    sample, are_logits = thinned(table, 2000), not columns.are_probabilities(table)
    if are_logits and np.median(sample) > thresholds.LARGEST_LOGIT:
        return None
    kind = "logits" if are_logits else "probabilities"
    comments = {"scores.activation": f"the scores run {columns.span(table)}: {kind}"}
    plain = RowFormat(scores=Scores(activation="sigmoid" if are_logits else "none"), comments=comments)
    if not (found := _with_background(plain, table, sample) if objectness is None else plain):
        return None
    scores = found.scores
    classes = np.delete(activated(sample, scores.activation), background_columns(scores, table.shape[1]), axis=1)
    best = classes.max(axis=1)
    if objectness is not None:
        best = best * thinned(columns.as_probabilities(objectness), 2000)
        if columns.are_probabilities(objectness) == are_logits:
            scores = replace(scores, objectness_activation="none" if are_logits else "sigmoid")
        found = found.but(_unlike_classes(table, objectness))
    if scores.activation == "softmax" and scores.background == ("last",):  # as DETR's queries are
        return found.but(scores=scores)
    typical = float(np.median(best))
    return found.but(penalties.HIGH_SCORES * typical, scores=scores) if typical < thresholds.EMPTY_ROW else None


def _unlike_classes(table: Array, objectness: Array) -> float:
    """Where an objectness is high, one class should be. A centre-ness says nothing of that."""
    if middle(columns.as_probabilities(thinned(objectness, 2000))) > thresholds.LOW_PROBABILITY:
        return 0.0
    seen = table[columns.at_objects(objectness)]
    unsure = (columns.as_probabilities(seen).max(axis=1) < thresholds.FAINT).mean()
    return penalties.UNLIKE_CLASSES * max(float(unsure), not columns.are_classes(seen))


def _with_background(plain: RowFormat, table: Array, sample: Array) -> RowFormat | None:
    """Without an objectness, the scores alone must say that a row is empty. Return None if they cannot."""
    are_logits = plain.scores.activation != "none"
    if table.min() == table.max() or (are_logits and table.min() > thresholds.NEGATIVE_LOGIT):
        return None
    if (column := columns.find_background(sample)) is not None:
        scores = Scores(activation="softmax" if are_logits else "none", background=("last" if column else 0,))
        doubt = Note("usual_for_values", "logits with a background column are usually for a softmax, not a sigmoid")
        comments = plain.comments | {"scores.background": "this column is the highest in most rows"}
        return plain.but(scores=scores, comments=comments, doubts={"scores.activation": doubt} if are_logits else {})
    if table.shape[1] > 1 and columns.is_silent(activated(table.max(axis=0), plain.scores.activation)):
        doubt = Note("usual_for_values", "column 0 never scores; set null if it is a class that these frames lack")
        return plain.but(scores=replace(plain.scores, background=(0,)), doubts={"scores.background": doubt})
    return None if columns.is_softmax(sample) else plain  # that says what a row shows, but not whether it shows any


class _FusedRow:
    """The ways to cut a row into fields. `objectness` is that of a tensor of its own."""

    def __init__(self, assignment: RoleAssignment, objectness: Array | None) -> None:
        self.assignment, self.objectness = assignment, objectness
        self.coefficients = assignment.fused_coefficients

    def formats(self, row: Columns) -> Iterator[RowFormat]:
        per_cell = self.assignment.levels[0].per_cell
        if per_cell > 1 and not _anchors_are_alike(row, per_cell):
            return
        for bins, start in _box_places(row):
            box = slice(start, start + 4 * bins)
            for found in self._beside_the_box(row.without(box), row[box]):
                at = start if start <= 1 else len(found.fields)
                fields = (*found.fields[:at], "boxes", *found.fields[at:])
                is_misplaced = start == 1 and fields[0] != "objectness" and row.width > box.stop
                if is_misplaced or (self.assignment.first.order and fields != ("boxes", "objectness", "scores")):
                    continue
                penalty = when(start, penalties.BOX_LAST)
                penalty += when(bins not in (1, *known.BINS), penalties.ODD_BINS_IN_FUSED)
                penalty += when(per_cell > 1, penalties.SEVERAL_ANCHORS)
                penalty += when(bins > 1 and "objectness" in fields, penalties.OBJECTNESS_BESIDE_BINS)
                yield found.but(penalty, fields=fields, bins=bins)

    def _beside_the_box(self, rest: Columns, box: Columns) -> Iterator[RowFormat]:
        """Yield the formats of the other columns: scores, with perhaps an objectness before and more after."""
        width, table, outer = rest.width - self.coefficients, rest.table, self.objectness
        if width < 1 or (outer is not None and len(outer) != len(table)):
            return
        with_objectness = list(_after_an_objectness(rest[:width], box)) if outer is None else []
        for found, stop in with_objectness:
            yield from self._with_tail(found, rest[stop:])
        stops, is_low = self._ends_of_scores(rest, width), rest.mostly_low[0]
        for stop in stops:
            if outer is not None and columns.is_score_sum(outer, table[:, :stop]):
                continue
            if plain := _of_scores(table[:, :stop], outer):
                plain = plain.but(when(with_objectness, penalties.OBJECTNESS_AS_CLASS), fields=("scores",))
                yield from self._with_tail(plain, rest[stop:])
        if not (is_low or width in stops or self.coefficients) and columns.find_background(table) == 0:
            yield from (each.but(fields=("scores",)) for each in [_of_scores(table, None)] if each)

    def _ends_of_scores(self, rest: Columns, width: int) -> set[int]:
        """Return where scores that start at the first column may end."""
        low, probability, few = rest.mostly_low[:width], rest.probability[:width], self.assignment.has_few_rows
        # A background column, first or last, is high in most rows. So may be any class among a model's final rows.
        run = 1 + leading_run((low & (probability == probability[0]))[1:])
        if not (low[0] or run > 1 or self.objectness is not None or few or width == 2):
            return set()
        is_last_alike = run == width - 1 and probability[0] == probability[-1]
        if self.objectness is not None or (is_last_alike and columns.find_background(rest.table[:, :width]) == run):
            run = width
        return {run, leading_run(probability)} if few and probability[0] else {run}

    def _with_tail(self, found: RowFormat, tail: Columns) -> Iterator[RowFormat]:
        """Yield the format with a meaning for the columns after the scores, if the last can be the coefficients."""
        width = tail.width - self.coefficients
        if width < 0 or (self.coefficients and tail.low[width:].min() >= 0):
            return
        last: Fields = ("mask_coefficients",) if self.coefficients else ()
        if not width:
            yield found.but(fields=found.fields + last)
        elif width == 1 and not last and "angle" not in self.assignment.heads and tail.low[0] < tail.high[0]:
            yield found.but(penalties.ANGLE_COLUMN, fields=(*found.fields, "angle"))
        elif not found.keypoints and (width % 2 == 0 or width % 3 == 0) and not tail.mostly_low[:width].all():
            fields = (*found.fields, "keypoints", *last)
            yield found.but(penalties.KEYPOINT_COLUMNS, fields=fields, keypoints=keypoints_in(width))
        else:
            penalty = penalties.SKIPPED_COLUMNS + penalties.SKIPPED_SCORES * tail.mostly_low.mean()
            yield found.but(penalty, fields=(*found.fields, Skip(width), *last))


def _anchors_are_alike(row: Columns, per_cell: int) -> bool:
    """If a cell is cut in the wrong places, scores get among the codes of the centre."""
    cells = thinned(row.table[:, :2].reshape(-1, per_cell, 2), 2000)
    return bool(np.ptp(np.median(cells, axis=0), axis=0).max() < thresholds.WITHIN_CELL + np.std(cells) / 10)


def _box_places(row: Columns) -> Iterator[tuple[int, int]]:
    """Yield the bins and the first column of each place that could hold a box: at either end, or after a score."""
    starts = (0, 1, row.width - 4) if row.mostly_low[0] else (0, row.width - 4)
    yield from ((1, start) for start in dict.fromkeys(starts) if not row.mostly_low[start : start + 2].any())
    for is_first in (True, False):  # each end on its own, since the last keypoints also look like four sides
        found = []
        for bins in range(3, min((row.width - 1) // 4, thresholds.MOST_BINS) + 1):
            box = slice(0, 4 * bins) if is_first else slice(row.width - 4 * bins, None)
            if row.probability[box].mean() < 1 / 2 and _has_peaks(row.sample[:, box]):
                found.append((columns.unlike_sides(row.sample[:, box]), bins, box.start))
        yield from ((bins, start) for unlike, bins, start in sorted(found)[:2] if unlike < thresholds.UNLIKE_SIDES)


def _has_peaks(table: Array) -> bool:
    """Whether each side of a typical row has a likely bin. Most rows have no likely class."""
    return middle(table.reshape(len(table), 4, -1).max(axis=2).min(axis=1)) > thresholds.LOW_LOGIT


def _after_an_objectness(rest: Columns, box: Columns) -> Iterator[tuple[RowFormat, int]]:
    """Yield the formats in which the first column is an objectness, each with the column at which its scores end."""
    first, comment = rest.table[:, 0], "wherever the first score column is high, so is a class: it is the objectness"
    for start, stop in _class_spans(rest, box):
        classes = rest.table[:, start:stop]
        if columns.is_objectness(first, classes) and (found := _of_scores(classes, first)):
            fields: Fields = ("objectness", "keypoints", "scores") if start > 1 else ("objectness", "scores")
            comments = found.comments | {"tensors.fields": comment}
            yield found.but(fields=fields, keypoints=keypoints_in(start - 1), comments=comments), stop


def _class_spans(rest: Columns, box: Columns) -> Iterator[tuple[int, int]]:
    """Yield where the classes may start and stop if the first column is an objectness. They need not be low."""
    if (width := rest.width) < 2 or not (rest.mostly_low[0] or rest.low[0] == 1):
        return
    if rest.probability[0]:
        is_point = (~rest.probability | columns.follow_box(rest.sample, box.sample))[1:]
        classes, points = leading_run(~is_point), _decoded_points(is_point)
    else:
        classes, points = width - 1, _coded_points(rest.table[columns.at_objects(rest.table[:, 0]), 1:])
        if width > 8 and rest.median[1] > 0 and (width - 2) % 3 == 0 and not rest.mostly_low[2::3].any():
            yield 1, 2  # one class, and then keypoints
    if classes:
        yield 1, 1 + classes
    if 0 < points < width - 1 and (points % 2 == 0 or points % 3 == 0):
        yield 1 + points, width


def _decoded_points(is_point: Array) -> int:
    """Return how many first columns are keypoints, given which are coordinates. A visibility is none."""
    if not is_point[0]:
        return 0
    count = len(is_point) - leading_run(~is_point[::-1])
    return count + (not is_point[:count].all() or len(is_point) == 3)


def _coded_points(seen: Array) -> int:
    """Return how many first columns are keypoints, in rows of logits that see an object: the fewest after which only
    classes are left."""
    is_likely = np.median(seen, axis=0) > thresholds.LOW_LOGIT
    for count in (count for count in range(4, seen.shape[1]) if count % 2 == 0 or count % 3 == 0):
        if is_likely[:count].sum() >= max(count / 3, 2) and columns.are_classes(sigmoid(seen[:, count:])):
            return count
    return 0
