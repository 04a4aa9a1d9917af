"""Finished detections: rows of a box, a score and mostly a class, in whichever arrays and order.

The arrays are laid side by side as one table, its unused rows are left out, and the others show each column's role.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby, product

import numpy as np

from detcli.config.schema import Scores
from detcli.config.tensors import Layout, Role, Skip, Tensor
from detcli.core.arrays import Array, squeezed_shape
from detcli.core.tensors.detection_lists import DetectionList
from detcli.core.tensors.layouts import quantization_of
from detcli.errors import DetcliError
from detcli.guess import penalties, thresholds
from detcli.guess.penalties import when
from detcli.guess.tensors.arrays import Arrays
from detcli.guess.tensors.columns import Columns, are_classes, as_probabilities, is_softmax
from detcli.guess.tensors.fields import RowFormat, keypoints_in
from detcli.guess.tensors.roles import RoleAssignment, completed
from detcli.guess.tensors.views import Shape, View
from detcli.importers.notes import Note

Roles = dict[int, Role]  # by a column's place in the table; one that is skipped has none
Form = tuple[RoleAssignment, RowFormat]

_BESIDE_BOX = 3  # columns that may come before a box: a batch index, a class and a score
_MOST_COLUMNS = 128  # of the box's array: with a score, a class and keypoints
_MOST_RUNS = 4
_MOST_CLASS_ID = 10_000
_WHOLE = Note(
    "no_role", "a column of whole numbers is skipped; if it numbers a batch's frames, see tensors.fused.batch_size"
)


def finished_forms(arrays: Arrays) -> Iterator[Form]:
    """Yield each way in which the arrays hold finished detections, or rows that have chosen their class."""
    yield from _as_list(arrays)
    shapes = {name: squeezed_shape(shape) for name, shape in arrays.shapes.items()}
    lengths = {size for shape in shapes.values() if len(shape) == 2 for size in shape}
    for rows in sorted(lengths) or [1]:
        views = [view for name, shape in shapes.items() if (view := _as_table(name, shape, rows))]
        if sum(view.channels for view in views) >= 5 and min(view.channels for view in views) <= _MOST_COLUMNS:
            with suppress(DetcliError):  # a stated scale is for other channels
                yield from _Table(arrays, views).forms()


def _as_table(name: str, shape: Shape, rows: int) -> View | None:
    if rows == 1 and len(shape) <= 1:
        return View(name, "NC", 1, math.prod(shape))
    if len(shape) == 3 and math.prod(shape) > rows * _MOST_COLUMNS:  # a mask for each row
        return None
    if 0 < len(shape) <= 3 and rows in (shape[0], shape[-1]):
        return View(name, "NC" if shape[0] == rows else "CN", rows, math.prod(shape) // rows)
    return None


class _Table:
    """Arrays with the same rows. `real` has the used rows of all frames."""

    def __init__(self, arrays: Arrays, views: Sequence[View]) -> None:
        self.arrays, self.views, self.rows = arrays, views, views[0].cells
        self.owners = [view for view in views for _ in range(view.channels)]
        values, steps = zip(*map(arrays.stacked, views), strict=True)
        table = np.concatenate(values, axis=2)
        self.count, before_end = self._count(len(table))
        self.marker = None if self.count else _end_marker(table)
        if self.marker is not None:
            before_end = np.cumsum(table[..., self.marker] < 0, axis=1) == 0
        is_blank = np.isin(table[..., :16], (-1, 0, 1)).all(axis=2) & (table.max(axis=2) % 1 == 0)
        self.ends_in_junk, self.blank = not is_blank[~before_end].all(), table[before_end & is_blank]
        self.real = Columns(table[before_end & ~is_blank])
        self.frames = np.nonzero(before_end & ~is_blank)[0]
        is_short = self.rows < thresholds.ENOUGH_ROWS and all(view.layout == "NC" for view in views)
        self.is_sparse = bool(self.count or len(self.frames) < is_blank.size or is_short)
        slack = np.repeat([step / 2 + 1e-6 if step < 0.2 else 0 for step in steps], [view.channels for view in views])
        ids = self.real.table.round()
        self.whole: Array = np.asarray(((abs(self.real.table - ids) <= slack) & (ids >= -1)).all(axis=0))

    def _count(self, frames: int) -> tuple[View | None, Array]:
        """Return the array that says how many rows are real, if there is one, and which rows these are."""
        for name, shape in self.arrays.shapes.items():
            if math.prod(shape) == 1 < self.rows:
                counts = self.arrays.stacked(view := View(name, "NC", 1, 1))[0][:frames, 0]
                if np.isin(counts, np.arange(self.rows + 1)).all():
                    return view, np.arange(self.rows) < counts
        return None, np.ones((frames, self.rows), bool)

    def forms(self) -> Iterator[Form]:
        if not len(self.frames) or not (self.is_sparse or self.whole.any()) or is_softmax(self.real.table):
            return
        for box in self._boxes():
            for scores in self._scores(box):
                roles: Roles = {**dict.fromkeys(box, "boxes"), **dict.fromkeys(scores, "scores")}
                roles |= self._whole_roles(box, scores)
                if "class_ids" in roles.values() or (self.is_sparse and self._were_chosen(scores)):
                    yield from self._with_the_rest(roles, scores)

    def _were_chosen(self, scores: range) -> bool:
        """Whether the rows have passed a threshold, or are sorted. Any few numbers look like a box and a score."""
        best = self.real.table[:, scores].max(axis=1)
        is_sorted = (np.diff(self.frames) == 0).sum() >= thresholds.FIRM_SUPPORT and not self._rises(best)
        return bool(self.count or is_sorted or np.quantile(as_probabilities(best), 1 / 4) > thresholds.FAINT)

    def _columns_of(self, view: View) -> range:
        return range(start := self.owners.index(view), start + view.channels)

    def _boxes(self) -> Iterator[range]:
        """Yield the runs of four columns that could be a box: at an array's start or end."""
        varies = (self.real.low < self.real.high) | (len(self.frames) < thresholds.SUPPORT)
        for own in (self._columns_of(view) for view in self.views if view.channels <= _MOST_COLUMNS):
            starts = sorted(
                start for start in {*own[: _BESIDE_BOX + 1], own.stop - 4} if own.start <= start <= own.stop - 4
            )
            for box in (range(start, start + 4) for start in starts):
                in_pixels = self.real.high[box].max() > thresholds.PIXELS
                if varies[box].all() and (in_pixels or not self.whole[box].any()):
                    yield box

    def _scores(self, box: range) -> Iterator[range]:
        """Yield the places of one score, and those of a score for each class."""
        table, owner = self.real.table, self.owners[box[0]]
        is_score = ~self.whole & ((abs(table - 1 / 2) <= 1 / 2 + thresholds.SLACK) | (table == -1)).all(axis=0)
        for view in self.views:
            rest = [at for at in self._columns_of(view) if at not in box]
            if view is owner or view.channels == 1:
                for at in dict.fromkeys([*rest[: _BESIDE_BOX + 1], *rest[-2:]]):
                    are_logits = not self.whole[at] and self.real.low[at] < 0 and not self._rises(table[:, at])
                    if is_score[at] or (are_logits and len(table) >= thresholds.FIRM_SUPPORT):
                        yield range(at, at + 1)
            is_run = len(rest) > 1 and rest[-1] - rest[0] == len(rest) - 1
            if view is owner and view.name in self.arrays.reshaped:  # a classifier's scores can be cut so
                continue
            if is_run and self.is_sparse and self.real.probability[rest].all() and are_classes(table[:, rest]):
                yield range(rest[0], rest[-1] + 1)

    def _rises(self, scores: Array, classes: Array | None = None) -> float:
        """Return how often a score is above the one before it in its frame and class. NMS sorts its rows."""
        follows = np.diff(self.frames) == 0
        if classes is not None and (is_same := follows & (np.diff(classes) == 0)).sum() >= thresholds.SUPPORT:
            follows = is_same
        return float((np.diff(scores)[follows] > 0).sum() / max(follows.sum(), 1))

    def _whole_roles(self, box: range, scores: range) -> Roles:
        """Of the columns of whole numbers, a batch index is 0, and the class goes up and down within a frame."""
        table, roles = self.real.table.round(), Roles()
        own = [at for at, view in enumerate(self.owners) if view is self.owners[box[0]] or view.channels == 1]
        free = [at for at in own if self.whole[at] and at not in (*box, *scores)]
        zeros = [at for at in free if not table[:, at].any()]
        if self.marker in zeros and (self.ends_in_junk or len(free) > 1):
            roles[self.marker] = "batch_index"
        elif zeros and len(free) > 1:
            roles[zeros[0]] = "batch_index"
        ids = [at for at in free if at not in roles and self.real.high[at] < _MOST_CLASS_ID]
        if not self.is_sparse and self.rows > thresholds.FEW_ROWS:  # ones are then the only class, after an objectness
            ids = [at for at in ids if (table[:, at] != 1).any()]
        if ids and len(scores) == 1:
            roles[max(ids, key=lambda at: (self._rises(-table[:, at]) > 0, -abs(at - scores[0])))] = "class_ids"
        return roles

    def _with_the_rest(self, taken: Roles, scores: range) -> Iterator[Form]:
        """Yield each choice of roles for the runs of other columns. Without a class id, none may be skipped."""
        places = groupby(range(self.real.width), lambda at: (at in taken, self.owners[at]))
        runs = [list(run) for (is_taken, _), run in places if not is_taken]
        for choice in product(*(self._roles_of(run, taken) for run in runs[:_MOST_RUNS])):
            roles = taken | {at: role for run, (role, _) in zip(runs, choice, strict=False) for at in run if role}
            named = [role for role, _ in choice if role]
            may_skip = "class_ids" in taken.values() or len(roles) == self.real.width
            if may_skip and len(set(named)) == len(named) and (form := self._form(roles, scores)):
                row = form[1].but(sum(penalty for _, penalty in choice))
                yield from ((assignment, row) for assignment in completed(form[0], self.arrays.shapes))

    def _roles_of(self, run: list[int], taken: Roles) -> list[tuple[Role | None, float]]:
        """Return the roles that some columns could have, each with its penalty."""
        width, real = len(run), self.real
        is_empty = (real.low[run] == real.high[run]).all() and len(self.frames) > 1
        is_array = width == self.owners[run[0]].channels  # which has its penalty if it is unused
        if is_empty or (width == 1 and self.whole[run[0]]):
            return [(None, 0.0)]
        if width == 1 and taken.get(run[0] + 1) == "scores" and real.probability[run[0]]:
            return [("objectness", 0.0)]
        found: list[tuple[Role | None, float]] = []
        if width == 1 and (taken.get(run[0] - 1) == "boxes" or run[0] == self._columns_of(self.owners[run[0]])[-1]):
            found.append(("angle", penalties.ANGLE_COLUMN))
        elif (width % 2 == 0 or width % 3 == 0) and not real.mostly_low[run].all():
            found.append(("keypoints", penalties.KEYPOINT_COLUMNS))
        skipping = penalties.SKIPPED_COLUMNS + penalties.SKIPPED_SCORES * real.mostly_low[run].mean()
        found = found or [(None, when(not is_array, skipping))]
        return [*found, ("mask_coefficients", 0.0)] if width >= 4 and real.low[run].min() < 0 else found

    def _form(self, roles: Roles, scores: range) -> Form | None:
        """Return the roles as a config has them, which is possible if only an array of boxes and scores has several."""
        heads: dict[str, tuple[View, ...]] = {"count": (self.count,)} if self.count else {}
        fields: list[Skip | Role] = []
        for view in self.views:
            runs = groupby(map(roles.get, self._columns_of(view)))
            own = [role or Skip(len(list(run))) for role, run in runs]
            if len(own) > 1:
                if "boxes" not in own or "scores" not in own:
                    return None
                heads, fields = {"fused": (view,)} | heads, own
            elif isinstance(own[0], str):
                heads[own[0]] = (view,)
        widths = {role: group[0].channels for role, group in heads.items()}
        columns = {role: [at for at in roles if roles[at] == role] for role in roles.values()}
        if "mask_coefficients" in columns:
            widths["mask_coefficients"] = len(columns["mask_coefficients"])
        return RoleAssignment(heads, widths, 0.0), self._row(columns, scores).but(fields=tuple(fields))

    def _row(self, columns: Mapping[Role, list[int]], scores: range) -> RowFormat:
        table, ids = self.real.table, columns.get("class_ids")
        unused = np.append(self.blank[:, scores[0]], table[table[:, scores[0]] == -1, scores[0]])
        are_logits = not unused.any() and not self.real.probability[scores].all()
        best = table[:, scores].max(axis=1) * table[:, columns.get("objectness", [])].prod(axis=1)
        rises = self._rises(best, table[:, ids[0]] if ids else None) if self.rows <= thresholds.FEW_ROWS else 0
        padding = float(unused.min()) if len(unused) and (unused.min() < 0 or not ids) else None
        padding = padding or 0.0 if len(scores) > 1 else padding  # which also tells that an NMS has chosen the rows
        skips_whole = not set(np.flatnonzero(self.whole)) <= set(chain(*columns.values()))
        comments = {"tensors.fields": "the class ids are whole numbers"} if ids else {}
        penalty = penalties.FINISHED + when(not ids, penalties.NO_CLASS_IDS) + penalties.UNSORTED * rises
        return RowFormat(
            scores=Scores(activation="sigmoid" if are_logits else "none", padding=padding),
            keypoints=keypoints_in(len(columns.get("keypoints", ()))),
            penalty=penalty + when(not table[:, columns["boxes"]].any(axis=0).all(), penalties.ZEROS_IN_BOX),
            comments=comments | {"scores.padding": "the unused rows have this score"},
            doubts={"tensors.fields": _WHOLE} if skips_whole else {},
        )


def _end_marker(table: Array) -> int | None:
    """Return the first column that in every frame is 0 until it is -1, as a batch index is."""
    for column in np.flatnonzero((table[:, 0] <= 0).all(axis=0) & (table == -1).any(axis=(0, 1))).tolist():
        values = table[..., column]
        if np.isin(np.take_along_axis(values, (values != 0).argmax(axis=1)[:, None], axis=1), (0, -1)).all():
            return int(column)
    return None


def _as_list(arrays: Arrays) -> Iterator[Form]:
    """Yield the layout in which one array has the boxes and scores of each class, or a list of them (HailoRT)."""
    layouts: tuple[Layout, ...] = ("by_class", "list_by_class", "list_by_score")
    for name, layout in ((name, layout) for name in arrays.shapes for layout in layouts):
        with suppress(DetcliError):
            tensor = arrays.facts.tensor("fused", 0, name, layout)
            tables = [_listed(tensor, sample.tensors[name]) for sample in arrays.samples]
            rows = np.concatenate([table[table[:, :5].any(axis=1)] for table in tables])
            if _are_detections(rows) and (tensor.is_list or len(rows) < sum(map(len, tables)) / 2):
                # A list with too few classes passes too, but leaves rows unread.
                penalty = penalties.FINISHED + penalties.LISTED_ROWS * math.log(len(rows))
                penalty += when(len(tables[0]) % 10, penalties.ODD_ROOM)
                row = RowFormat(scores=Scores(), fields=("boxes", "scores"), penalty=penalty)
                yield RoleAssignment({"fused": (View(name, layout, len(tables[0]), 5),)}, {"fused": 5}, 0.0), row


def _listed(tensor: Tensor, array: Array) -> Array:
    """Return the rows for which an array has room, each a box and a score. Raises unless it fits the layout."""
    if tensor.layout == "list_by_score":
        found = DetectionList.by_score(tensor, array)
    elif tensor.layout == "list_by_class":
        found = DetectionList.by_class(tensor, array, quantization_of(tensor, "fused", array))
    elif array.shape[-2:-1] == (5,) and math.prod(array.shape[:-3]) == 1 and array.ndim > 2:
        given = quantization_of(tensor, "fused", array)
        return (array.swapaxes(-1, -2).reshape(-1, 5).astype(np.float32) - given.zero) * given.scales[0]
    else:
        raise DetcliError("the array has no rows by class.")
    return found.unpack(array)[1:].reshape(found.rows, -1)


def _are_detections(rows: Array) -> bool:
    has_scores = len(rows) and rows[:, 4].min() > 0 and rows[:, 4].max() <= 1 + thresholds.SLACK
    return bool(has_scores and (rows[:, 2:4] > rows[:, :2]).all(axis=1).mean() > thresholds.NEARLY_ALL)
