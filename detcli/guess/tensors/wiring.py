"""What shapes allow: which array has which role, in which layout, with how many anchors in a cell."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, permutations

import msgspec
from msgspec.structs import replace

from detcli.config.tensors import Layout
from detcli.config.values import Size
from detcli.core.anchors.table import Level
from detcli.core.arrays import Array, squeezed_shape
from detcli.guess.thresholds import FEW_ROWS

Shape = tuple[int, ...]

USUAL_BINS = (16, 8, 17)  # of a side's distribution: YOLOv8, NanoDet and PicoDet, GFL and YOLOv6
# Each layout of a grid, with its penalty.
GRIDS: dict[Layout, float] = {"HWC": 0, "CHW": 0, "AHWC": 0, "HWAC": 0, "ACHW": 0.002, "HCW": 0.004, "CHWC": 0.004}
_BLOCKS = (2, 4, 8, 16, 32, 64)  # of channels
MOST_PER_CELL = 24
_MOST_COLUMNS = 5000
_MOST_ARRAYS = 64
_MOST_WIRINGS = 400


class View(msgspec.Struct, frozen=True):
    """One way to read an array. Without a grid, a cell is a row. `channels` are the real ones of a whole cell."""

    name: str
    layout: Layout
    cells: int
    channels: int
    grid: Size | None = None
    per_cell: int | None = None  # where an axis shows it
    padding: int = 0  # channels after the real ones


Heads = tuple[View, ...]  # of one role, the finest first


class Values:
    """What the search for wirings asks about the arrays' values. This base class knows none."""

    def tone(self, name: str) -> float:
        """Return a number that puts arrays of one shape in the same order on every level."""
        return 0.0

    def padding(self, view: View) -> int:
        return 0

    def penalty(self, role: str, heads: Heads, width: int) -> float | None:
        """Return how unlike the role the values are, or None if they cannot have it."""
        return 0.0


class Wiring(msgspec.Struct, frozen=True):
    """Each role's heads, and its number of columns."""

    heads: dict[str, Heads]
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
    def first(self) -> View:
        return next(iter(self.heads.values()))[0]

    @property
    def names(self) -> list[str]:
        return [view.name for views in self.heads.values() for view in views]

    def plus(self, role: str, heads: Heads, width: int, penalty: float) -> "Wiring":
        return Wiring(self.heads | {role: heads}, self.widths | {role: width}, self.penalty + penalty)


def find_wirings(shapes: Mapping[str, Shape], values: Values | None = None) -> list[Wiring]:
    """Return the wirings of one frame's arrays, the likeliest first."""
    shapes = {name: shape for name, shape in shapes.items() if math.prod(shape) > 0}
    values, found = values or Values(), dict[object, Wiring]()
    for views in _styles(shapes, values) if len(shapes) <= _MOST_ARRAYS else ():
        for slots in _slots(views, values):
            for core in _boxes_and_scores(slots, values):
                others = [slot for slot in slots if slot not in core.heads.values()]
                spare = {name: shape for name, shape in shapes.items() if all(name not in _names(s) for s in slots)}
                for wiring in _with_others(core, [*others, *_joined(spare, core.rows)][:4], values):
                    for whole in _with_frame_roles(wiring, spare, values):
                        unused = sum(name not in whole.names for name in shapes)
                        penalty = 0.1 * unused / len(shapes) + 0.02 * bool(unused) + GRIDS.get(core.first.layout, 0)
                        penalty += whole.penalty + 0.05 * (core.rows < max(core.widths.values()))
                        key = frozenset(whole.heads.items()), frozenset(whole.widths.items())
                        found.setdefault(key, replace(whole, penalty=penalty))
    return sorted(found.values(), key=lambda wiring: wiring.penalty)[:_MOST_WIRINGS]


def _names(heads: Heads) -> list[str]:
    return [view.name for view in heads]


def _styles(shapes: Mapping[str, Shape], values: Values) -> Iterator[list[View]]:
    """An exporter lays all its heads out alike, so each layout is tried on all the arrays that it fits."""
    tight = {name: squeezed_shape(shape) for name, shape in shapes.items()}
    for layout in GRIDS:
        other: Layout = "AHWC" if layout == "HWC" else layout  # the same order, with an axis for the anchors
        grids = (as_grid(name, shape, layout) or as_grid(name, shape, other) for name, shape in shapes.items())
        views = [view for view in grids if view]
        if any(len(tight[view.name]) >= len(layout) - (layout == "CHWC") for view in views):
            yield [_unpadded(view, values) for view in views]
    # A table has three axes only where each class has its own box.
    narrow = {name: shape for name, shape in tight.items() if len(shape) in (1, 2) or shape[2:] == (4,)}
    tables = {name: (shape[0], math.prod(shape[1:])) for name, shape in narrow.items()}
    # One column that lies along the last of several axes, as in [1, N], is flat.
    ends = {name: len(tight[name]) == 1 and len(shapes[name]) > 1 and shapes[name][-1] > 1 for name in tables}
    plain = {name: View(name, "flat" if ends[name] else "NC", *shape) for name, shape in tables.items()}
    turned = {name: View(name, "CN", *shape[::-1]) if shape[1] > 1 else plain[name] for name, shape in tables.items()}
    yield list(plain.values())
    yield list(turned.values())
    yield [max(plain[name], turned[name], key=lambda view: view.cells) for name in tables]
    for rows in sorted({shape[0] // 4 for shape in tight.values() if len(shape) == 1 and shape[0] % 4 == 0}):
        flat = [name for name, shape in tight.items() if len(shape) == 1 and shape[0] % rows == 0]
        views = [View(name, "flat", rows, tight[name][0] // rows) for name in flat]
        views += [view for each in (plain, turned) for view in each.values() if view.cells == rows > view.channels > 1]
        if len(views) > 1:
            yield views
    for name, shape in shapes.items():
        if len(shape) >= 3 and shape[-2] == 5 and math.prod(shape[:-3]) == 1:
            yield [View(name, "by_class", shape[-3] * shape[-1], 5)]


def as_grid(name: str, shape: Shape, layout: Layout) -> View | None:
    if len(shape) < len(layout) or math.prod(shape[: -len(layout)]) != 1:
        return None
    axes = dict(zip(layout, shape[-len(layout) :], strict=True))
    width, height, per_cell = axes["W"], axes["H"], axes.get("A")
    if max(width, height) > 4 * min(width, height) + 1 or (per_cell or 1) > MOST_PER_CELL:
        return None
    if layout == "CHWC" and shape[-1] not in _BLOCKS:
        return None
    return View(name, layout, width * height, math.prod(shape) // (width * height), Size(width, height), per_cell)


def _unpadded(view: View, values: Values) -> View:
    padding = 0 if view.per_cell else values.padding(view)
    return replace(view, channels=view.channels - padding, padding=padding)


def _slots(views: Sequence[View], values: Values) -> Iterator[list[Heads]]:
    """Group the views into levels, and yield them as slots: the heads of one role, whichever it is."""
    levels: dict[tuple[int, Size | None], list[View]] = {}
    for view in sorted(views, key=lambda view: -view.cells):
        if view.channels <= _MOST_COLUMNS:
            levels.setdefault((view.cells, view.grid), []).append(view)
    # Arrays of one shape go by their values, or else by their order in the dump.
    by_tone = [sorted(level, key=lambda view: (view.channels, values.tone(view.name))) for level in levels.values()]
    by_order = [sorted(level, key=lambda view: view.channels) for level in levels.values()]
    groups: dict[object, list[list[View]]] = {}
    for way, ordered in enumerate((by_order, by_tone)):
        for level in ordered:
            for likeness in (len(level), tuple(view.channels for view in level)):
                groups.setdefault((way, likeness), []).append(level)
    for alike in {str(group): group for group in groups.values() if len(group[0]) <= 6}.values():
        if all(_is_coarser(fine[0], coarse[0]) for fine, coarse in pairwise(alike)):
            yield list(map(_evenly_padded, zip(*alike, strict=True)))
        elif not alike[0][0].grid:
            yield list(zip(alike[0], strict=True))


def _is_coarser(fine: View, coarse: View) -> bool:
    if fine.grid and coarse.grid:
        sides = ((fine.grid.width, coarse.grid.width), (fine.grid.height, coarse.grid.height))
        return all(2 * after - 1 <= before + 2 and (after < before or before == 1) for before, after in sides)
    return coarse.cells > fine.cells / 40


def _evenly_padded(heads: Heads) -> Heads:
    """A class that one level never sees looks like padding there."""
    if len({view.channels + view.padding for view in heads}) > 1:
        return heads
    fullest = min(heads, key=lambda view: view.padding)
    return tuple(replace(view, channels=fullest.channels, padding=fullest.padding) for view in heads)


def _boxes_and_scores(slots: Sequence[Heads], values: Values) -> Iterator[Wiring]:
    if sum(view.cells for view in slots[0]) < 8:
        return
    for slot in slots:
        for width in _widths(slot):
            count = slot[0].channels // width
            if width >= 5 and count <= 9 and all(view.channels == slot[0].channels for view in slot):
                yield Wiring({"fused": slot}, {"fused": width}, 0.002 * (count not in (1, 3)))
    for boxes, scores in permutations(slots, 2):
        for width in _widths(boxes):
            per_cell = [view.channels // width for view in boxes]
            prior, columns = _box_penalty(width), _columns(scores, per_cell)
            if prior is None or not columns or (box_fit := values.penalty("boxes", boxes, width)) is None:
                continue
            if (score_fit := values.penalty("scores", scores, columns)) is None:
                continue
            penalty = prior + box_fit + score_fit + 0.01 * (width > 4 and max(per_cell) > 1 and bool(boxes[0].grid))
            wiring = Wiring({"boxes": boxes, "scores": scores}, {"boxes": width, "scores": columns}, penalty)
            if width > 2:
                yield wiring
            for sizes in (slot for slot in slots if width == 2 and slot not in (boxes, scores)):
                if _columns(sizes, per_cell) == 2 and (fit := values.penalty("sizes", sizes, 2)) is not None:
                    yield wiring.plus("sizes", sizes, 2, fit + 0.01 * (max(per_cell) > 1))


def _widths(slot: Heads) -> list[int]:
    """Return the numbers of columns into which all the heads' cells divide."""

    def fits(view: View, count: int) -> bool:
        return count == (view.per_cell or 1) if view.per_cell or not view.grid else count <= MOST_PER_CELL

    common = math.gcd(*(view.channels for view in slot))
    widths = (width for width in range(2, common + 1) if common % width == 0)
    return [width for width in widths if all(fits(view, view.channels // width) for view in slot)]


def _box_penalty(width: int) -> float | None:
    """A box is four codes, four distributions, four codes and then keypoints, or only a centre."""
    if width in (2, 4) or (width % 4 == 0 and width // 4 in USUAL_BINS):
        return 0
    return 0.005 if width % 2 == 0 and 8 <= width <= 48 else 0.01 if width % 4 == 0 and width <= 256 else None


def _columns(slot: Heads, per_cell: Sequence[int]) -> int | None:
    if len(slot) != len(per_cell):  # one table that joins the levels
        return slot[0].channels
    widths = {view.channels / count for view, count in zip(slot, per_cell, strict=True)}
    return int(min(widths)) if len(widths) == 1 and min(widths).is_integer() else None


def _joined(spare: Mapping[str, Shape], rows: int) -> Iterator[Heads]:
    """Yield the tables that have the rows of all levels, such as keypoints as [points, values, rows]."""
    for name, shape in spare.items():
        tight = squeezed_shape(shape)
        if 2 <= len(tight) <= 3 and rows in (tight[0], tight[-1]):
            yield (View(name, "CN" if tight[-1] == rows else "NC", rows, math.prod(tight) // rows),)
        elif tight == (rows,):
            yield (View(name, "NC" if shape[-1] == 1 or len(shape) == 1 else "flat", rows, 1),)


def _with_others(wiring: Wiring, others: Sequence[Heads], values: Values) -> Iterator[Wiring]:
    """Yield the wiring with each further slot in each role that it could have, or left out."""
    if not others:
        yield wiring
        return
    joined = others[0][0].cells == wiring.rows and not others[0][0].grid
    width = others[0][0].channels if joined else _columns(others[0], [at.per_cell for at in wiring.levels]) or 0
    roles = {
        "objectness": width == 1,
        "class_ids": width == 1 and (wiring.widths.get("scores") == 1 or wiring.widths.get("fused") == 5),
        "angle": width == 1,
        "keypoints": width > 1 and (width % 2 == 0 or width % 3 == 0),
        "mask_coefficients": 4 <= width <= 128,
    }
    for role in (role for role, fits in roles.items() if fits and role not in wiring.heads):
        if (penalty := values.penalty(role, others[0], width)) is not None:
            penalty += 0.1 * ("fused" in wiring.heads and (role == "objectness" or width == 4))
            penalty += 0.003 * (role == "angle") + 0.003 * (role == "keypoints" and width in (2, 32))
            yield from _with_others(wiring.plus(role, others[0], width, penalty), others[1:], values)
    yield from _with_others(wiring, others[1:], values)


def _with_frame_roles(wiring: Wiring, spare: Mapping[str, Shape], values: Values) -> Iterator[Wiring]:
    """Yield the wiring with and without a count of its rows, and prototypes for its masks."""
    spare = {name: shape for name, shape in spare.items() if name not in wiring.names}
    for name in (name for name, shape in spare.items() if math.prod(shape) == 1 and wiring.rows <= FEW_ROWS):
        if values.penalty("count", heads := (View(name, "NC", 1, 1),), 1) is not None and not wiring.first.grid:
            yield wiring.plus("count", heads, 1, 0)
    coefficients = wiring.widths.get("mask_coefficients")
    if coefficients is None:
        yield wiring
    for name, shape in spare.items():
        for layout in ("CHW", "HWC", "HCW", "CHWC"):
            view = as_grid(name, shape, layout)
            if view is None or view.cells < 16 or view.channels < 4:
                continue
            in_fused = not coefficients and view.channels < wiring.widths.get("fused", 0) - 4
            if view.channels == coefficients or in_fused:
                penalty = GRIDS[layout] + 0.001 * (layout != wiring.first.layout)
                penalty += 0.02 * (view.cells < 256) + 0.01 * (view.channels != 32)
                yield wiring.plus("prototypes", (view,), view.channels, penalty)


def is_stack(arrays: Mapping[str, Array]) -> bool:
    """Whether the first axis, which the arrays share, counts frames: they are no less likely a frame without it."""
    whole, first = (find_wirings({name: array.shape[cut:] for name, array in arrays.items()}) for cut in (0, 1))
    if not (whole and first):
        return bool(first)
    if whole[0].first.per_cell == 3 or whole[0].first.layout == "by_class":
        return False
    return first[0].penalty <= whole[0].penalty and first[0].rows * 2 > max(first[0].widths.values())
