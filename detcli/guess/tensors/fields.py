"""What a row's columns mean: a fused row's fields, the bins, the keypoints, the activation and the background."""

from collections.abc import Iterator, Mapping

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config.schema import Keypoints, Scores
from detcli.config.tensors import Role, Skip
from detcli.core.arrays import Array
from detcli.guess import known, penalties, thresholds
from detcli.guess.numbers import leading_run, middle, thinned
from detcli.guess.penalties import when
from detcli.guess.tensors import columns
from detcli.guess.tensors.columns import Columns
from detcli.guess.tensors.roles import MOST_CODES_AND_KEYPOINTS, RoleAssignment
from detcli.guess.tensors.rows import activated, background_columns
from detcli.importers.notes import Note

Fields = tuple[Skip | Role, ...]

_MOST_CLASS_ID = 10_000


class RowFormat(msgspec.Struct, frozen=True, kw_only=True):
    """`comments` has the evidence for a setting, and `doubts` why one is only assumed. Both go by dotted key."""

    scores: Scores
    fields: Fields = ()
    bins: int = 1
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
    if objectness is not None and (len(objectness) != len(scores) or columns.is_score_sum(objectness, scores)):
        return
    if found := _of_scores(scores, objectness, are_final="class_ids" in roles and assignment.has_few_rows):
        is_centreness = objectness is not None and not roles["objectness"].mostly_low[0]
        found = found.but(when(is_centreness and width > 4, penalties.CENTRENESS_BESIDE_BINS))
        yield from _with_box_columns(found, roles["boxes"], points)


def _with_box_columns(found: RowFormat, boxes: Columns, points: Keypoints | None) -> Iterator[RowFormat]:
    """A box tensor of more than four columns has bins, or keypoints after its codes."""
    if boxes.width > 4 and boxes.width % 4 == 0:
        penalty = penalties.UNLIKE_SIDES * min(columns.unlike_sides(boxes.sample), 1) + penalties.BINS
        yield found.but(penalty, bins=boxes.width // 4, keypoints=points)
    if boxes.width <= 4 or (not points and boxes.width <= MOST_CODES_AND_KEYPOINTS):
        yield found.but(keypoints=points or keypoints_in(boxes.width - 4))


def _of_scores(table: Array, objectness: Array | None, are_final: bool = False) -> RowFormat | None:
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
    if are_final or (scores.activation == "softmax" and scores.background == ("last",)):  # as DETR's queries are
        return found.but(scores=scores)
    typical = float(np.median(best))
    return found.but(penalties.HIGH_SCORES * typical, scores=scores) if typical < thresholds.EMPTY_ROW else None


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
        if self.assignment.first.layout == "by_class":
            if (row.table == 0).all(axis=1).mean() > 1 / 2 and row.probability[4] and row.high[4] > 0:
                yield RowFormat(scores=Scores(), fields=("boxes", "scores"), penalty=penalties.ROWS_BY_CLASS)
            return
        if per_cell > 1 and not _anchors_are_alike(row, per_cell):
            return
        if per_cell == 1 and self.objectness is None and row.width > 5:
            yield from self._with_class_ids(row)
        for bins, is_first in _box_places(row):
            for found in self._beside_the_box(row[4 * bins :] if is_first else row[: -4 * bins]):
                fields = ("boxes", *found.fields) if is_first else (*found.fields, "boxes")
                penalty = when(not is_first, penalties.BOX_LAST)
                penalty += when(bins not in (1, *known.BINS), penalties.ODD_BINS_IN_FUSED)
                penalty += when(per_cell > 1, penalties.SEVERAL_ANCHORS)
                penalty += when(bins > 1 and "objectness" in fields, penalties.OBJECTNESS_BESIDE_BINS)
                yield found.but(penalty, fields=fields, bins=bins)

    def _with_class_ids(self, row: Columns) -> Iterator[RowFormat]:
        """Yield the fields of rows that hold a box, one score and a class id in any order, and perhaps more after."""
        whole, constant, key = row.whole & (row.high < _MOST_CLASS_ID), row.low == row.high, "tensors.fields"
        for start in range(min(row.width - 3, 4)):
            stop = min(row.width, 7 if start in (1, 3) else 6)  # 7: with a frame's index
            others = [*range(start), *range(start + 4, stop)]
            scores = [at for at in others if row.probability[at] and not whole[at]]
            ids = [at for at in others if whole[at]]
            if len(scores) != 1 or not ids or len(ids) + 1 < len(others) or constant[start : start + 4].any():
                continue
            class_id = max(ids, key=lambda at: (not constant[at], -abs(at - scores[0])))
            if row.low[class_id] == 1 == row.high[class_id] and not self.assignment.has_few_rows:
                continue  # the only class, behind an objectness
            roles: dict[int, Skip | Role] = dict.fromkeys(others, Skip(1))
            roles |= {start: "boxes", scores[0]: "scores", class_id: "class_ids"}
            doubt = Note("no_role", "the skipped column holds whole numbers, such as a frame's index")
            found = RowFormat(
                scores=Scores(),
                fields=tuple(roles[at] for at in sorted(roles)),
                penalty=penalties.CLASS_IDS,
                comments={key: f"column {class_id} holds whole numbers"},
                doubts={key: doubt} if len(ids) > 1 else {},
            )
            yield from self._with_tail(found, row[stop:])

    def _beside_the_box(self, rest: Columns) -> Iterator[RowFormat]:
        """Yield the formats of the other columns: scores, with perhaps an objectness before and more after."""
        width, table, outer = rest.width - self.coefficients, rest.table, self.objectness
        if width < 1 or (outer is not None and len(outer) != len(table)):
            return
        with_objectness = list(_after_an_objectness(rest, width)) if outer is None else []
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


def _box_places(row: Columns) -> Iterator[tuple[int, bool]]:
    """Yield the number of bins, and whether the box comes first, for each place that could hold one."""
    for is_first in (True, False):  # each end on its own, since the last keypoints also look like four sides
        found = []
        for bins in range(1, min((row.width - 1) // 4, thresholds.MOST_BINS) + 1):
            box = slice(0, 4 * bins) if is_first else slice(-4 * bins, None)
            if bins == 1 and not row.mostly_low[box][:2].any():
                yield bins, is_first
            if bins > 2 and row.probability[box].mean() < 1 / 2 and _has_peaks(row.sample[:, box]):
                found.append((columns.unlike_sides(row.sample[:, box]), bins))
        yield from ((bins, is_first) for unlike, bins in sorted(found)[:2] if unlike < thresholds.UNLIKE_SIDES)


def _has_peaks(table: Array) -> bool:
    """Whether each side of a typical row has a likely bin. Most rows have no likely class."""
    return middle(table.reshape(len(table), 4, -1).max(axis=2).min(axis=1)) > thresholds.LOW_LOGIT


def _after_an_objectness(rest: Columns, width: int) -> Iterator[tuple[RowFormat, int]]:
    """Yield the formats in which the first column is an objectness, each with the column at which its scores end."""
    first, comment = rest.table[:, 0], "wherever the first score column is high, so is a class: it is the objectness"
    for start, stop in _class_spans(rest, width):
        classes = rest.table[:, start:stop]
        if columns.is_objectness(first, classes) and (found := _of_scores(classes, first)):
            fields: Fields = ("objectness", "keypoints", "scores") if start > 1 else ("objectness", "scores")
            comments = found.comments | {"tensors.fields": comment}
            yield found.but(fields=fields, keypoints=keypoints_in(start - 1), comments=comments), stop


def _class_spans(rest: Columns, width: int) -> Iterator[tuple[int, int]]:
    """Yield where the classes may start and stop if the first column is an objectness. They need not be low."""
    if width < 2 or not (rest.mostly_low[0] or rest.low[0] == 1):
        return
    after = rest.probability[1:width]
    if not rest.probability[0]:
        yield 1, width
        if width > 8 and rest.median[1] > 0 and (width - 2) % 3 == 0 and not rest.mostly_low[2:width:3].any():
            yield 1, 2  # one class, and then keypoints
        if (points := known.KEYPOINTS_FIRST.get(width, 0)) and rest.median[1 + points] > 0:
            yield 1 + points, width
    elif after[0]:
        stop = 1 + leading_run(after)
        # Coordinates that are fractions of the input are spread all over it, and classes are not.
        is_central = abs(rest.median[2:stop] - 1 / 2) < 1 / 4
        spread = is_central & (rest.sample[:, 2:stop].std(axis=0) > thresholds.SPREAD_OF_COORDINATES)
        yield 1, 2 + leading_run(~spread) if spread.sum() >= 4 else stop
    elif after[-1] and (points := int(after.argmax())) % 2 == 0 and after[points:].all():
        yield 1 + points, width
