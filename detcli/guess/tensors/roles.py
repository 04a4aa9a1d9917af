"""Which group of arrays has which role, and with how many anchors in a cell."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import permutations, product

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config.tensors import Layout
from detcli.config.values import Size
from detcli.core.anchors.table import Level
from detcli.core.arrays import Array, squeezed_shape
from detcli.frames.sampler import Sample
from detcli.guess import known, penalties, thresholds
from detcli.guess.penalties import when
from detcli.guess.tensors.views import MOST_PER_CELL, Group, Shape, Values, View, as_grid, find_groups

# Given a role, a group and its columns: how unlike the role the values are, or None if they cannot have it.
RoleFit = Callable[[str, Group, int], float | None]

_MOST_ARRAYS = 64
_MOST_ASSIGNMENTS = 400
_MOST_FURTHER_ROLES = 4  # beside the boxes and the scores
_PROTOTYPE_LAYOUTS: tuple[Layout, ...] = ("CHW", "HWC", "HCW", "CHWC")
MOST_CODES_AND_KEYPOINTS = 48  # columns of a box tensor that has no bins


class RoleAssignment(msgspec.Struct, frozen=True):
    """Each role's heads, and its number of columns."""

    heads: dict[str, Group]
    widths: dict[str, int]
    penalty: float

    @property
    def levels(self) -> tuple[Level, ...]:
        """A level for each head. A table is a grid of one line."""
        role = "fused" if "fused" in self.heads else "boxes"
        return tuple(
            Level(view.grid or Size(view.cells, 1), view.channels // self.widths[role], (1, 1))
            for view in self.heads[role]
        )

    @property
    def rows(self) -> int:
        return sum(level.count for level in self.levels)

    @property
    def has_few_rows(self) -> bool:
        return self.rows <= thresholds.FEW_ROWS

    @property
    def is_finished(self) -> bool:
        """Whether these are the roles of finished detections, which finished.py finds by their values."""
        has_classes = "class_ids" in self.heads and not self.first.grid
        return has_classes or "count" in self.heads or self.first.layout == "by_class"

    @property
    def shares_scores(self) -> bool:
        view = (self.heads.get("fused") or self.heads["scores"])[0]
        return view.stored_channels < view.channels

    @property
    def first(self) -> View:
        return next(iter(self.heads.values()))[0]

    @property
    def names(self) -> list[str]:
        return [view.name for group in self.heads.values() for view in group]

    @property
    def fused_coefficients(self) -> int:
        """How many of a fused row's last columns are a mask's coefficients."""
        return 0 if "mask_coefficients" in self.widths else self.widths.get("prototypes", 0)

    def plus(self, role: str, group: Group, width: int, penalty: float) -> "RoleAssignment":
        return RoleAssignment(self.heads | {role: group}, self.widths | {role: width}, self.penalty + penalty)


def find_assignments(
    shapes: Mapping[str, Shape], values: Values | None = None, fit: RoleFit = lambda role, group, width: 0.0
) -> list[RoleAssignment]:
    """Return the role assignments of one frame's arrays, the likeliest first."""
    shapes = {name: shape for name, shape in shapes.items() if math.prod(shape) > 0}
    if len(shapes) > _MOST_ARRAYS:
        return []
    found: dict[object, RoleAssignment] = {}
    for groups in find_groups(shapes, values := values or Values()):
        for assignment in _assignments(groups, shapes, values, fit):
            found.setdefault((frozenset(assignment.heads.items()), frozenset(assignment.widths.items())), assignment)
    return sorted(found.values(), key=lambda assignment: assignment.penalty)[:_MOST_ASSIGNMENTS]


def _assignments(
    groups: Sequence[Group], shapes: Mapping[str, Shape], values: Values, fit: RoleFit
) -> Iterator[RoleAssignment]:
    """Choose the boxes and scores, then the other roles that each row has, then those of the whole frame."""
    if sum(view.cells for view in groups[0]) < 8:
        return
    grouped = {view.name for group in groups for view in group}
    spare = {name: shape for name, shape in shapes.items() if name not in grouped}
    for core in (*_fused(groups), *_regrouped(groups, values), *_boxes_and_scores(groups, fit)):
        others = [*(group for group in groups if group[0].name not in core.names), *_joined(spare, core.rows)]
        for with_rows in _with_row_roles(core, others[:_MOST_FURTHER_ROLES], fit):
            penalty = penalties.LAYOUTS.get(core.first.layout, 0)
            penalty += when(core.rows < max(core.widths.values()), penalties.MORE_COLUMNS_THAN_ROWS)
            for counted in _with_count(replace(with_rows, penalty=with_rows.penalty + penalty), spare):
                yield from completed(counted, shapes, grouped)


def _fused(groups: Sequence[Group]) -> Iterator[RoleAssignment]:
    for group in groups:
        for width in _widths(group):
            per_cell = group[0].channels // width
            if width >= 5 and per_cell <= 9 and all(view.channels == group[0].channels for view in group):
                penalty = when(per_cell not in (1, known.YOLO_ANCHORS), penalties.ODD_ANCHORS_IN_FUSED)
                yield RoleAssignment({"fused": group}, {"fused": width}, penalty)


def _regrouped(groups: Sequence[Group], values: Values) -> Iterator[RoleAssignment]:
    """Yield fused cells that have all their anchors' boxes and objectness first, and the class scores after them."""
    group, channels = groups[0], groups[0][0].channels
    if len(groups) > 1 or not _are_whole_cells(group) or any(view.channels != channels for view in group):
        return
    low = values.low_channels(group)
    for group_by in ("field", "anchor"):
        fronts = (_boxes_and_objectness(anchors, group_by) for anchors in range(min((channels - 1) // 5, 6), 1, -1))
        if (
            front := next((each for each in fronts if low[each[:, 4]].all() and not low[each[:, :2]].any()), None)
        ) is None:
            continue
        classes = np.arange(front.size, channels)
        options = [(np.tile(classes, (len(front), 1)), penalties.SHARED_SCORES)]
        if group_by == "field" and len(classes) % len(front) == 0:
            options.append((classes.reshape(len(front), -1), penalties.GROUPED_BY_FIELD))
        for scores, penalty in options:
            order = np.hstack([front, scores])
            heads = tuple(view.in_order(order, group_by) for view in group)
            yield RoleAssignment({"fused": heads}, {"fused": order.shape[1]}, penalty)


def _boxes_and_objectness(anchors: int, group_by: str) -> Array:
    """Return the channels of each anchor's box and objectness, [anchors, 5]."""
    first = np.arange(5 * anchors)
    if group_by == "anchor":
        return first.reshape(anchors, 5)
    return np.column_stack([first[: 4 * anchors].reshape(anchors, 4), first[4 * anchors :]])


def _are_whole_cells(group: Group) -> bool:
    return bool(group[0].grid and not group[0].per_cell)


def _boxes_and_scores(groups: Sequence[Group], fit: RoleFit) -> Iterator[RoleAssignment]:
    for boxes, group in permutations(groups, 2):
        for width, scores in _with_scores(boxes, group, may_share=len(groups) > 2):
            per_cell = [view.channels // width for view in boxes]
            columns = _columns(scores, per_cell)
            prior = _box_penalty(width, columns or 0)
            if prior is None or not columns or (box_fit := fit("boxes", boxes, width)) is None:
                continue
            if (score_fit := fit("scores", scores, columns)) is None:
                continue
            anchored = when(max(per_cell) > 1, penalties.ANCHORS_IN_POINT_HEAD)
            penalty = prior + box_fit + score_fit + when(width > 4 and boxes[0].grid, anchored)
            penalty += when(scores[0].order, penalties.SHARED_SCORES)
            found = RoleAssignment({"boxes": boxes, "scores": scores}, {"boxes": width, "scores": columns}, penalty)
            if width > 2:
                yield found
                continue
            for sizes in groups:  # a heat map has its centres' offsets and its sizes apart
                is_pair = sizes not in (boxes, scores) and _columns(sizes, per_cell) == 2
                if is_pair and (size_fit := fit("sizes", sizes, 2)) is not None:
                    yield found.plus("sizes", sizes, 2, size_fit + anchored)


def _with_scores(boxes: Group, scores: Group, may_share: bool) -> Iterator[tuple[int, Group]]:
    """Yield each width of the boxes with the scores as they are, and as a cell's anchors would share them."""
    for width in _widths(boxes):
        yield width, scores
        if may_share and width == 4 < boxes[0].channels and _are_whole_cells(scores) and len(boxes) == len(scores):
            orders = (
                np.tile(np.arange(own.channels), (box.channels // 4, 1)) for box, own in zip(boxes, scores, strict=True)
            )
            yield width, tuple(map(View.in_order, scores, orders))


def _widths(group: Group) -> list[int]:
    """Return the numbers of columns into which all the heads' cells divide."""

    def fits(view: View, count: int) -> bool:
        return count == (view.per_cell or 1) if view.per_cell or not view.grid else count <= MOST_PER_CELL

    common = math.gcd(*(view.channels for view in group))
    widths = (width for width in range(2, common + 1) if common % width == 0)
    return [width for width in widths if all(fits(view, view.channels // width) for view in group)]


def _box_penalty(width: int, classes: int) -> float | None:
    """A box is four codes, those of each class, only a centre, four distributions, or four codes and then keypoints."""
    if width in (2, 4, 4 * classes) or width / 4 in known.BINS:
        return 0
    if width % 2 == 0 and 8 <= width <= MOST_CODES_AND_KEYPOINTS:
        return penalties.KEYPOINTS_AFTER_CODES
    return penalties.ODD_BINS_IN_BOXES if width % 4 == 0 and width <= 4 * thresholds.MOST_BINS else None


def _columns(group: Group, per_cell: Sequence[int]) -> int | None:
    if len(group) != len(per_cell):  # one table that joins the levels
        return group[0].channels
    widths = {view.channels / count for view, count in zip(group, per_cell, strict=True)}
    return int(min(widths)) if len(widths) == 1 and min(widths).is_integer() else None


def _joined(spare: Mapping[str, Shape], rows: int) -> Iterator[Group]:
    """Yield the tables that have the rows of all levels, such as keypoints as [points, values, rows]."""
    for name, shape in spare.items():
        tight = squeezed_shape(shape)
        if 2 <= len(tight) <= 3 and rows in (tight[0], tight[-1]):
            yield (View(name, "CN" if tight[-1] == rows else "NC", rows, math.prod(tight) // rows),)
        elif tight == (rows,):
            yield (View(name, "NC" if shape[-1] == 1 or len(shape) == 1 else "flat", rows, 1),)


def _with_row_roles(assignment: RoleAssignment, others: Sequence[Group], fit: RoleFit) -> Iterator[RoleAssignment]:
    """Yield the assignment with each further group in each role that it could have, or left out."""
    if not others:
        yield assignment
        return
    group, rest, widths = others[0], others[1:], assignment.widths
    is_joined = group[0].cells == assignment.rows and not group[0].grid
    width = group[0].channels if is_joined else _columns(group, [level.per_cell for level in assignment.levels]) or 0
    possible = {
        "objectness": width == 1,
        "class_ids": width == 1 and (widths.get("scores") == 1 or widths.get("fused") == 5),
        "angle": width == 1,
        "keypoints": width > 1 and (width % 2 == 0 or width % 3 == 0),
        "mask_coefficients": 4 <= width <= 128,
    }
    for role in possible:
        if possible[role] and role not in widths and (penalty := fit(role, group, width)) is not None:
            is_rare = role == "angle" or (role == "keypoints" and width in (2, known.MASK_COEFFICIENTS))
            penalty += when(
                "fused" in widths and (role == "objectness" or width == 4), penalties.CORE_ROLE_BESIDE_FUSED
            )
            penalty += when(is_rare, penalties.RARE_ROLE)
            yield from _with_row_roles(assignment.plus(role, group, width, penalty), rest, fit)
    yield from _with_row_roles(assignment, rest, fit)


def _with_count(assignment: RoleAssignment, spare: Mapping[str, Shape]) -> Iterator[RoleAssignment]:
    if assignment.has_few_rows and not assignment.first.grid:
        names = (name for name, shape in spare.items() if math.prod(shape) == 1)
        yield from (assignment.plus("count", (View(name, "NC", 1, 1),), 1, 0) for name in names)
    yield assignment


def completed(
    assignment: RoleAssignment, shapes: Mapping[str, Shape], grouped: Collection[str] = ()
) -> Iterator[RoleAssignment]:
    """Yield the assignment with and without prototypes for its masks, and with the penalty of the unused arrays."""
    found = [] if "mask_coefficients" in assignment.widths else [assignment]
    spare = (name for name in shapes if name not in (*assignment.names, *grouped))
    for name, layout in product(spare, _PROTOTYPE_LAYOUTS):
        if (view := as_grid(name, shapes[name], layout)) and _can_be_prototypes(view, assignment.widths):
            penalty = penalties.LAYOUTS.get(layout, 0)
            penalty += when(layout != assignment.first.layout, penalties.PROTOTYPES_LAID_OUT_APART)
            penalty += when(view.channels != known.MASK_COEFFICIENTS, penalties.ODD_PROTOTYPE_COUNT)
            penalty += when(view.cells < 16 * 16, penalties.FEW_PROTOTYPE_CELLS)
            found.append(assignment.plus("prototypes", (view,), view.channels, penalty))
    for each in found:
        unused = len(shapes.keys() - each.names)
        penalty = penalties.UNUSED_ARRAYS * unused / len(shapes) + when(unused, penalties.ANY_UNUSED_ARRAY)
        yield replace(each, penalty=each.penalty + penalty)


def _can_be_prototypes(view: View, widths: Mapping[str, int]) -> bool:
    if view.cells < 16 or view.channels < 4:
        return False
    if "mask_coefficients" in widths:
        return view.channels == widths["mask_coefficients"]
    return view.channels < widths.get("fused", 0) - 4


def is_stack(arrays: Mapping[str, Array]) -> bool:
    """Whether the first axis, which the arrays share, counts frames: they are no less likely a frame without it."""
    whole, first = (find_assignments({name: array.shape[cut:] for name, array in arrays.items()}) for cut in (0, 1))
    if not (whole and first):
        return bool(first)
    if whole[0].first.per_cell == known.YOLO_ANCHORS or whole[0].first.layout == "by_class":
        return False
    return first[0].penalty <= whole[0].penalty and first[0].rows * 2 > max(first[0].widths.values())


def is_empty_result(samples: Sequence[Sample]) -> bool:
    """Whether these are a model's final detections, with a count of 0 or nothing but padding in every frame."""
    shapes = {name: array.shape for name, array in samples[0].tensors.items()}
    blank = {name for name in shapes if all(sample.tensors[name].max() <= 0 for sample in samples)}
    if not blank:
        return False
    for each in find_assignments(shapes):
        has_class_ids = each.has_few_rows and ("class_ids" in each.heads or each.widths.get("fused") in (6, 7))
        if (has_class_ids or each.first.layout == "by_class") and len(each.names) == len(shapes):
            return each.heads["count"][0].name in blank if "count" in each.heads else blank == shapes.keys()
    return False
