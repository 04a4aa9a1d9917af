"""Anchor sizes that no generator explains: estimated from the rows that see one object, and written out as layers."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config import anchors as generators
from detcli.config.anchors import AnchorSpec
from detcli.config.decode import CenterSize, Yolo
from detcli.config.values import Step
from detcli.core.arrays import Array, Indices, sigmoid
from detcli.core.geometry.boxes import is_y_first, swap_axes
from detcli.core.geometry.overlap import plain_iou
from detcli.guess.boxes.families import CENTRED, VARIANCES, YOLO_DECODES, Coders, Recipe, center_size
from detcli.guess.boxes.pyramid import Places, Pyramid
from detcli.guess.numbers import snap, snap_size, weighted_median
from detcli.guess.search.agreement import Evidence
from detcli.guess.tensors.columns import are_probabilities
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.rows import RowPairs, TopRows

_LEAN = 0.9  # a trained model's code makes up this much of the way from its anchor to the object
_WIDEST = 17  # anchor, in strides
_PULL = 0.985  # that the best rows of trained face detectors have on their true anchors
_ESTIMATE = 0.02  # the penalty of sizes that were fitted to the very rows that weigh them
_OVERFIT = 0.16  # and what they gain over the true ones on one frame; on several, less
_PRIOR = 0.08  # the weight of a rule of thumb, against 1 for a pair of sure rows


class Codes(msgspec.Struct, frozen=True, eq=False):
    """Rows' codes as (x, y) pairs: a box's centre is `cell's centre + shift + offset * anchor`, in input pixels, and
    its size is `anchor * exp(growth)`."""

    places: Places
    shift: Array
    offset: Array
    growth: Array

    @staticmethod
    def of(codes: Array, rows: Indices, pyramid: Pyramid, decode: CenterSize | Yolo) -> "Codes":
        codes = (swap_axes(codes) if is_y_first(decode.format) else codes).astype(np.float64)
        places, none = pyramid.places(rows), np.zeros_like(codes[..., :2])
        if isinstance(decode, CenterSize):
            scales = msgspec.structs.astuple(decode.scales) if decode.scales else 1
            codes = codes * (decode.variances or 1) / scales
            return Codes(places, none, codes[..., :2], codes[..., 2:].clip(-8, 8))
        squashed = sigmoid(codes) if decode.activation == "sigmoid" else codes
        spread = np.broadcast_to(decode.scale_x_y, len(pyramid.levels))[places.levels, None]
        growth = codes[..., 2:] if decode.size == "exp" else 2 * np.log(np.maximum(2 * squashed[..., 2:], 1e-4))
        return Codes(places, (squashed[..., :2] - 0.5) * spread * places.strides, none, growth.clip(-8, 8))

    def boxes(self, sizes: Array) -> Array:
        anchors = sizes[self.places.shapes]
        centres = self.places.centres + self.shift + self.offset * anchors
        halves = anchors * np.exp(self.growth) / 2
        return np.concatenate([centres - halves, centres + halves], axis=-1)


def estimated_recipes(pyramid: Pyramid, reading: Reading) -> Iterator[Recipe]:
    """Yield recipes with anchor sizes measured on the frames."""
    centres = reading.top.codes[:, :2]
    # Variances of 0.1 and 0.2 are chosen so that codes spread about 1 either side of 0.
    variances = VARIANCES[0 if np.quantile(abs(centres), 0.7) > 0.35 else 1]
    decodes: list[CenterSize | Yolo] = [center_size(name, variances) for name in CENTRED if not pyramid.anchor_major]
    if reading.config.tensors.has("objectness"):
        squashed = are_probabilities(centres)
        decodes = [replace(each, activation="none" if squashed else "sigmoid") for each in YOLO_DECODES]
    top = TopRows.of(reading.frames, 120)
    for order, decode in enumerate(decodes):
        sizes = estimate_sizes(top, pyramid, decode)
        coder = Coders()(sized_recipe(pyramid, decode, sizes), reading.config, reading.rows)
        # The surest rows show the common scale best.
        if isinstance(decode, CenterSize) and coder and (pull := Evidence(reading.top, coder, pyramid.input_size).pull):
            sizes = sizes * (_PULL / pull.value if 0.7 < pull.value < 1.3 else 1)
        recipe = sized_recipe(pyramid, decode, tidy_estimates(sizes, np.ones(len(sizes), bool)))
        yield replace(recipe, penalty=_ESTIMATE + _OVERFIT / len(reading.samples) + 0.003 * order)


def sized_recipe(pyramid: Pyramid, decode: CenterSize | Yolo, sizes: Array) -> Recipe:
    is_yolo = isinstance(decode, Yolo)
    return Recipe(
        input_size=pyramid.input_size,
        anchors=yolo_anchors(pyramid, sizes) if is_yolo else layers(pyramid, sizes, pyramid.even_steps, False),
        decode=decode,
        source="sizes estimated from the rows that see the same object",
        pyramid=pyramid,
        estimated=tuple(range(len(sizes))),
    )


def estimate_sizes(top: TopRows, pyramid: Pyramid, decode: CenterSize | Yolo, known: Array | None = None) -> Array:
    """Return [shapes, 2] sizes in input pixels. `known` has NaN for those that are to be estimated.

    Two shapes that see one object must give it one size, which sets their ratio. One shape in two cells must give it
    one centre, which sets its own size. Rules of thumb carry the sizes to the shapes that see nothing.
    """
    codes = Codes.of(top.codes, top.rows, pyramid, decode)
    places, pairs = codes.places, top.pairs[top.scores[top.pairs.second] > 0.1 * top.scores[top.pairs.first]]
    reach = 1.6 * np.maximum(places.strides[pairs.first], places.strides[pairs.second])
    pairs = pairs[(abs(pairs.apart(places.centres)) <= reach).all(axis=1)]
    one, other = pairs.first, pairs.second
    # A large object has hundreds of pairs, which say little more than a few of them.
    crowd = np.bincount(np.append(one, other), minlength=len(top.rows))
    sureness = np.sqrt(top.weights[one] * top.weights[other] / (crowd[one] * crowd[other]) ** 0.5)
    sureness = sureness / max(top.weights.max(), 1e-3)
    # Rows of two levels may see a small object within a large one, so they count only once their boxes overlap.
    weights = sureness * (places.levels[one] == places.levels[other])
    known = np.full((sum(pyramid.per_cell), 2), np.nan) if known is None else known
    for _ in range(4):
        pairs = RowPairs(one, other, weights)
        sizes = np.stack([_solve(codes, pairs, pyramid, known[:, axis], axis) for axis in (0, 1)], 1)
        boxes = codes.boxes(sizes)
        weights = sureness * np.clip((plain_iou(boxes[one], boxes[other]) - 0.25) / 0.4, 1e-4, 1)
    return sizes


def _solve(codes: Codes, pairs: RowPairs, pyramid: Pyramid, known: Array, axis: int) -> Array:
    """Least squares in the logarithms of one axis's sizes."""
    system, one, other, weights = _System(len(known)), pairs.first, pairs.second, pairs.weights
    a, b = codes.places.shapes[one], codes.places.shapes[other]
    system.differ(a, b, (codes.growth[other] - codes.growth[one])[:, axis] / _LEAN, weights * (a != b))
    apart = (codes.places.centres[other] - codes.places.centres[one])[:, axis]
    made_up = (codes.offset[one] - codes.offset[other])[:, axis]
    for shape in np.unique(a):
        pairs = (a == shape) & (b == shape) & (apart != 0)
        slope = weighted_median(made_up[pairs] / apart[pairs], weights[pairs]) if pairs.any() else 0
        # A slope near 0 comes from rows that are unsure of their box, and not from a huge anchor.
        if slope > 0 and _LEAN / slope < _WIDEST * abs(apart[pairs]).min():
            system.equal(shape, np.log(_LEAN / slope), 0.5 * weights[pairs].sum())
    _add_rules(system, pyramid, axis)
    for shape in np.flatnonzero(~np.isnan(known)).tolist():
        system.equal(shape, np.log(known[shape]), 1e6)
    sizes: Array = np.where(np.isnan(known), np.exp(np.linalg.solve(system.matrix, system.vector).clip(0, 9)), known)
    return sizes


class _System:
    """Normal equations."""

    def __init__(self, count: int) -> None:
        self.matrix, self.vector = np.zeros((count, count)), np.zeros(count)

    def equal(self, shape: int, value: float, weight: float) -> None:
        self.matrix[shape, shape] += weight
        self.vector[shape] += weight * value

    def differ(self, a: Indices, b: Indices, by: Array | float, weights: Array | float) -> None:
        """Add `a - b = by`."""
        for mine, theirs, sign in ((a, b, 1), (b, a, -1)):
            np.add.at(self.matrix, (mine, mine), weights)
            np.add.at(self.matrix, (mine, theirs), -weights)
            np.add.at(self.vector, mine, sign * weights * by)


def _add_rules(system: _System, pyramid: Pyramid, axis: int) -> None:
    """A level repeats the shapes of the one before, larger as its stride is; an anchor is a few strides wide."""
    shapes = pyramid.by_level(np.arange(len(system.vector)))
    strides = np.log([level.stride[axis] for level in pyramid.levels])
    for at, own in enumerate(shapes):
        for shape in own:
            system.equal(shape, strides[at] + np.log(3.5), _PRIOR / 50)
        system.differ(own[1:], own[:-1], 0.7 / len(own), _PRIOR / 5)
        if at:
            count = min(len(own), len(shapes[at - 1]))
            alike = _PRIOR if len(own) == len(shapes[at - 1]) else _PRIOR / 3
            system.differ(own[:count], shapes[at - 1][:count], strides[at] - strides[at - 1], alike)


def usual_sizes(pyramid: Pyramid) -> Array:
    """Return the sizes that the rules of thumb give by themselves."""
    system = _System(sum(pyramid.per_cell))
    _add_rules(system, pyramid, 0)
    sides: Array = np.exp(np.linalg.solve(system.matrix, system.vector))
    return np.column_stack([sides, sides])


def tidy_estimates(sizes: Array, estimated: Array) -> Array:
    """Round the estimated sizes as roughly as they are known; they are squares if all the others are, or nearly."""
    ratios = abs(np.log(sizes[:, 0] / sizes[:, 1]))
    square = np.median(ratios) < 0.15 if estimated.all() else np.median(ratios[~estimated]) < 0.01
    tidy = sizes.copy()
    for shape in np.flatnonzero(estimated):
        side = float(np.sqrt(sizes[shape].prod()))
        tidy[shape] = snap_size(side, 0.12) if square else [snap(side, 0.03) for side in sizes[shape].tolist()]
    return tidy


def yolo_anchors(pyramid: Pyramid, sizes: Array) -> AnchorSpec:
    pairs = tuple(tuple((width, height) for width, height in level.tolist()) for level in pyramid.by_level(sizes))
    return generators.YoloAnchors(sizes=pairs, order="anchor" if pyramid.anchor_major else "cell", **pyramid.placement)


def layers(pyramid: Pyramid, sizes: Array, steps: Sequence[tuple[float, float, float]], clip: bool) -> AnchorSpec:
    """Return prior boxes with these sizes. `steps` has each level's step across, step down and offset."""
    squares, others = [], []
    for at, (level, own) in enumerate(zip(pyramid.levels, pyramid.by_level(sizes), strict=True)):
        (across, down, offset), (widths, heights) = steps[at], map(tuple, own.T.tolist())
        even = np.allclose((across, down), pyramid.even_steps[at][:2], 1e-6)
        place: dict[str, Any] = {"stride": pyramid.strides[at]} if pyramid.strides else {"grid": level.grid}
        place |= {"step": None if even else Step(across, down), "offset": offset}
        squares.append(generators.PriorBoxLayer(**place, clip=clip or None, min_sizes=widths))
        others.append(generators.ClusteredLayer(**place, clip=clip, widths=widths, heights=heights))
    if (sizes == np.round(sizes[:, ::-1])).all() and all(offset == 0.5 for *_, offset in steps):
        return generators.PriorBoxAnchors(layers=tuple(squares))
    return generators.ClusteredAnchors(layers=tuple(others))
