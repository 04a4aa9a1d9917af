"""What the values of a wiring's columns mean: a fused row's fields, the activation, the background, the bins."""

from collections.abc import Iterator, Mapping

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config.schema import Keypoints, Scores
from detcli.config.tensors import Role, Skip
from detcli.core.arrays import Array, sigmoid, softmax
from detcli.guess import thresholds
from detcli.guess.tensors import columns as tests
from detcli.guess.tensors.columns import Columns, thinned
from detcli.guess.tensors.wiring import USUAL_BINS, Wiring

Fields = tuple[Skip | Role, ...]


class Meaning(msgspec.Struct, frozen=True, kw_only=True):
    """`notes` has the evidence for a setting, and `checks` why one is only assumed. Both go by dotted key."""

    scores: Scores
    fields: Fields = ()
    bins: int = 1
    keypoints: Keypoints | None = None
    penalty: float = 0.0
    notes: dict[str, str] = {}
    checks: dict[str, str] = {}

    def but(self, penalty: float = 0.0, notes: dict[str, str] | None = None, **changes: object) -> "Meaning":
        return replace(self, penalty=self.penalty + penalty, notes=self.notes | (notes or {}), **changes)


def keypoints_in(width: int) -> Keypoints | None:
    """Return keypoints that fill `width` columns. How they are coded is settled once the boxes are known."""
    if not width:
        return None
    return Keypoints(count=width // 2) if width % 2 == 0 else Keypoints(count=width // 3, values=3)


def find_meanings(wiring: Wiring, roles: Mapping[str, Columns]) -> Iterator[Meaning]:
    """`roles` has the values of the wiring's roles, but for its prototypes."""
    points = wiring.widths.get("keypoints", 0)
    gate = roles["objectness"].table[:, 0] if "objectness" in roles else None
    if "fused" in roles:
        for meaning in _of_fused(roles["fused"], wiring, gate):
            if not (points and meaning.keypoints):
                yield meaning.but(keypoints=meaning.keypoints or keypoints_in(points))
        return
    scores, width = roles["scores"].table, wiring.widths["boxes"]
    if gate is not None and (len(gate) != len(scores) or tests.is_score_sum(gate, scores)):
        return
    chosen = "class_ids" in roles and wiring.rows <= thresholds.FEW_ROWS
    for meaning in _of_scores(scores, gate, chosen):
        # Beside classes that are low by themselves, a second score is FCOS's centre-ness; DFL heads have none.
        meaning = meaning.but(0.01 * (gate is not None and width > 4 and not roles["objectness"].mostly_low[0]))
        if width > 4 and width % 4 == 0:
            unlike = _unlike_sides(roles["boxes"].some)
            yield meaning.but(0.04 * min(unlike, 1) - 0.02, bins=width // 4, keypoints=keypoints_in(points))
        if width <= 4 or (not points and width <= 48):
            yield meaning.but(keypoints=keypoints_in(points or max(width - 4, 0)))


def _of_fused(columns: Columns, wiring: Wiring, gate: Array | None) -> Iterator[Meaning]:
    """Yield the ways to cut a row into fields."""
    width, per_cell = columns.width, wiring.levels[0].per_cell
    masks = wiring.widths.get("prototypes", 0) if "mask_coefficients" not in wiring.widths else 0
    if wiring.first.layout == "by_class":
        if (columns.table == 0).all(axis=1).mean() > 0.5 and columns.probability[4] and columns.high[4] > 0:
            yield Meaning(scores=Scores(), fields=("boxes", "scores"), penalty=-0.02)
        return
    if per_cell > 1 and not _anchors_are_alike(columns, per_cell):
        return
    if per_cell == 1 and gate is None:
        yield from _with_class_ids(columns, wiring, masks)
    for bins, first in _box_places(columns):
        size = 4 * bins
        rest = columns[size:] if first else columns[: width - size]
        for meaning in _of_rest(rest, wiring, masks, gate):
            fields = ("boxes", *meaning.fields) if first else (*meaning.fields, "boxes")
            # A cell of one wide row also passes for the first of its anchors.
            penalty = 0.01 * (not first) + 0.005 * (bins not in (1, *USUAL_BINS)) - 0.02 * (per_cell > 1)
            # DFL heads have no objectness: one class and its keypoints only look like one.
            yield meaning.but(penalty + 0.2 * (bins > 1 and "objectness" in fields), fields=fields, bins=bins)


def _anchors_are_alike(columns: Columns, per_cell: int) -> bool:
    """If a cell is cut in the wrong places, scores get among the codes of the centre."""
    cells = thinned(columns.table[:, :2].reshape(-1, per_cell, 2), 2000)
    return bool(np.ptp(np.median(cells, axis=0), axis=0).max() < 1.5 + np.std(cells) / 10)


def _box_places(columns: Columns) -> Iterator[tuple[int, bool]]:
    """Yield the number of bins, and whether the box comes first, for each place that could hold one."""
    for first in (True, False):  # each end on its own, since the last keypoints also look like four sides
        found = []
        for bins in range(1, min((columns.width - 1) // 4, 64) + 1):
            box = slice(0, 4 * bins) if first else slice(-4 * bins, None)
            if bins == 1 and not columns.mostly_low[box][:2].any():
                yield bins, first
            if bins > 2 and columns.probability[box].mean() < 0.5 and _has_peaks(columns.some[:, box]):
                found.append((_unlike_sides(columns.some[:, box]), bins))
        yield from ((bins, first) for unlike, bins in sorted(found)[:2] if unlike < 0.6)


def _has_peaks(table: Array) -> bool:
    """Whether each side of a typical row has a likely bin. Most rows have no likely class."""
    return tests.middle(table.reshape(len(table), 4, -1).max(axis=2).min(axis=1)) > thresholds.LOW_LOGIT


def _unlike_sides(table: Array) -> float:
    """The bins of a box's four sides have much the same profile. Return 0 if they are equal, and 1 if unrelated."""
    sides = table.mean(axis=0).reshape(4, -1)
    return float((sides - sides.mean(axis=0)).std() / (0.87 * sides.std() + 1e-9))


def _with_class_ids(columns: Columns, wiring: Wiring, masks: int) -> Iterator[Meaning]:
    """Yield the fields of rows that hold a box, one score and a class id in any order, and perhaps more after them."""
    whole = columns.whole & (columns.high < 10_000)
    for start in range(min(columns.width - 3, 4)) if columns.width > 5 else ():
        stop = min(columns.width, max(start + 4, 6) + (start == 1))
        others = [*range(start), *range(start + 4, stop)]
        scores = [at for at in others if columns.probability[at] and not whole[at]]
        ids = [at for at in others if whole[at]]
        constant_side = (columns.low == columns.high)[start : start + 4].any()
        if len(scores) != 1 or not ids or len(ids) + 1 < len(others) or constant_side:
            continue
        class_id = max(ids, key=lambda at: (columns.high[at] > columns.low[at], -abs(at - scores[0])))
        if columns.low[class_id] == 1 == columns.high[class_id] and wiring.rows > thresholds.FEW_ROWS:
            continue  # the only class, behind an objectness
        roles: dict[int, Skip | Role] = {at: Skip(1) for at in others}
        roles |= {start: "boxes", scores[0]: "scores", class_id: "class_ids"}
        fields, key = tuple(roles[at] for at in sorted(roles)), "tensors.fields"
        notes = {key: f"column {class_id} holds whole numbers"}
        checks = {key: "the skipped column holds whole numbers, such as a frame's index"} if len(ids) > 1 else {}
        meaning = Meaning(scores=Scores(), fields=fields, penalty=-0.03, notes=notes, checks=checks)
        yield from _with_tail(meaning, columns[len(others) + 4 :], wiring, masks)


def _of_rest(rest: Columns, wiring: Wiring, masks: int, outer_gate: Array | None) -> Iterator[Meaning]:
    """Yield the meanings of the columns beside the box: scores, with perhaps an objectness before and more after."""
    width, table, few = rest.width - masks, rest.table, wiring.rows <= thresholds.FEW_ROWS
    if width < 1 or (outer_gate is not None and len(outer_gate) != len(table)):
        return
    low, probability = rest.mostly_low[:width], rest.probability[:width]
    found = False
    for start, stop in _gated_classes(rest, width) if outer_gate is None else ():
        if tests.is_objectness(table[:, 0], table[:, start:stop]):
            fields: Fields = ("objectness", "keypoints", "scores") if start > 1 else ("objectness", "scores")
            note = "wherever the first score column is high, so is a class: it is the objectness"
            for meaning in _of_scores(table[:, start:stop], table[:, 0], False):
                meaning = meaning.but(0, {"tensors.fields": note}, fields=fields, keypoints=keypoints_in(start - 1))
                found = True
                yield from _with_tail(meaning, rest[stop:], wiring, masks)
    # A background column, first or last, is high in most rows. So may be any class among a model's own best rows.
    run = _run(np.append(True, (low & (probability == probability[0]))[1:]))
    whole = run == width - 1 and probability[0] == probability[-1] and tests.leading_column(table[:, :width]) == run
    stops = {width if whole or outer_gate is not None else run, *[_run(probability)] * (few and bool(probability[0]))}
    for stop in stops if low[0] or run > 1 or outer_gate is not None or few or width == 2 else ():
        if outer_gate is not None and tests.is_score_sum(outer_gate, table[:, :stop]):
            continue
        for meaning in _of_scores(table[:, :stop], outer_gate, False):
            yield from _with_tail(meaning.but(0.15 * found, fields=("scores",)), rest[stop:], wiring, masks)
    if width > 1 and not low[0] and tests.leading_column(table[:, :width]) == 0 and width not in stops:
        yield from (each.but(fields=("scores",)) for each in _of_scores(table[:, :width], None, False) if not masks)


def _run(flags: Array) -> int:
    """Return how many of the first flags are set."""
    return int(np.append(flags, False).argmin())


def _gated_classes(rest: Columns, width: int) -> Iterator[tuple[int, int]]:
    """Yield where the classes may start and stop if the first column is an objectness. They need not be low."""
    if width < 2 or not (rest.mostly_low[0] or rest.low[0] == 1):
        return
    after = rest.probability[1:width]
    if not rest.probability[0]:
        yield 1, width
        if width > 8 and rest.median[1] > 0 and (width - 2) % 3 == 0 and not rest.mostly_low[2:width:3].any():
            yield 1, 2  # one class, and then keypoints
        if width == 12 and rest.median[11] > 0:
            yield 11, 12  # YOLOv5-face has five keypoints before its class
    elif after[0]:
        stop = 1 + _run(after)
        # Coordinates that are fractions of the input are spread all over it, and classes are not.
        spread = (rest.median[2:stop] > 0.25) & (rest.median[2:stop] < 0.75) & (rest.some[:, 2:stop].std(axis=0) > 0.2)
        yield 1, 2 + _run(~spread) if spread.sum() >= 4 else stop
    elif after[-1] and (points := int(after.argmax())) % 2 == 0 and after[points:].all():
        yield 1 + points, width


def _with_tail(meaning: Meaning, tail: Columns, wiring: Wiring, masks: int) -> Iterator[Meaning]:
    """Yield the meanings of the columns after the scores. The last `masks` of them are a mask's coefficients."""
    width = tail.width - masks
    if width < 0 or (masks and tail.low[width:].min() >= 0):
        return
    last: Fields = ("mask_coefficients",) if masks else ()
    if not width:
        yield meaning.but(fields=meaning.fields + last)
    elif width == 1 and not masks and "angle" not in wiring.heads and tail.low[0] < tail.high[0]:
        yield meaning.but(0.005, fields=(*meaning.fields, "angle"))
    elif not meaning.keypoints and (width % 2 == 0 or width % 3 == 0) and not tail.mostly_low[:width].all():
        yield meaning.but(0.01, fields=(*meaning.fields, "keypoints", *last), keypoints=keypoints_in(width))
    else:
        yield meaning.but(0.05 + 0.1 * tail.mostly_low.mean(), fields=(*meaning.fields, Skip(width), *last))


def _of_scores(table: Array, gate: Array | None, chosen: bool) -> Iterator[Meaning]:
    """Yield the meaning of [rows, columns] scores, unless most rows would then hold an object."""
    some, squashed, width = thinned(table, 2000), tests.are_probabilities(table), table.shape[1]
    if gate is None and (table.min() == table.max() or (not squashed and table.min() > -0.5)):
        return
    if not squashed and np.median(some) > 30:
        return
    scores = Scores(activation="none" if squashed else "sigmoid")
    notes = {"scores.activation": f"the scores run {tests.span(table)}: {'probabilities' if squashed else 'logits'}"}
    checks = {}
    if gate is None and (column := tests.leading_column(some)) is not None:
        scores = Scores(activation="none" if squashed else "softmax", background=("last" if column else 0,))
        notes["scores.background"] = "this column is the highest in most rows"
        if not squashed:
            checks["scores.activation"] = "logits with a background column are usually for a softmax, not a sigmoid"
    elif gate is None and width > 1 and tests.is_idle(table.max(axis=0) if squashed else sigmoid(table.max(axis=0))):
        scores = replace(scores, background=(0,))
        checks["scores.background"] = "column 0 never scores; set null if it is a class that these frames lack"
    elif gate is None and tests.is_softmax(some):
        return  # a softmax without a background says what a row shows, but not whether it shows anything
    values = some if squashed else softmax(some) if scores.activation == "softmax" else sigmoid(some)
    best = np.delete(values, [-1 if at == "last" else at for at in scores.background], axis=1).max(axis=1)
    if gate is not None:
        best = best * thinned(tests.as_probabilities(gate), 2000)
        if tests.are_probabilities(gate) != squashed:
            scores = replace(scores, objectness_activation="sigmoid" if squashed else "none")
    chosen = chosen or (scores.activation == "softmax" and scores.background == ("last",))  # as DETR's queries are
    if chosen or np.median(best) < 0.9 * thresholds.SURE:
        yield Meaning(scores=scores, notes=notes, checks=checks, penalty=0.1 * float(np.median(best)) * (not chosen))
