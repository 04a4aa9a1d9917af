"""Anchor sizes that no generator explains: estimated from the rows that see one object."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from detcli.config.decode import CenterSize, Yolo
from detcli.core.arrays import Array, Indices, sigmoid
from detcli.core.geometry.boxes import is_y_first, swap_axes
from detcli.guess import known, penalties, thresholds
from detcli.guess.boxes.agreement import Evidence
from detcli.guess.boxes.anchors import prior_boxes, yolo_anchors
from detcli.guess.boxes.coding import CENTRED, BoxCoding, Coders, center_size
from detcli.guess.boxes.families import YOLO_DECODES, family_of
from detcli.guess.boxes.pyramid import Places, Pyramid
from detcli.guess.numbers import snap, snap_size, weighted_median
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.rows import RowPairs, TopRows

_SLOPE = 0.9  # a trained model's code makes up this much of the way from its anchor to the object
_BEST_ROWS_SLOPE = 0.985  # and its best rows this much; measured on face detectors
_TRUSTED_SLOPES = 0.7, 1.3  # that correct the common scale of estimated sizes
_WIDEST = 17  # anchor, in strides
# Rules of thumb: an anchor in strides; the logarithm's rise over a cell's shapes
_USUAL_WIDTH, _SHAPE_GROWTH = 3.5, 0.7
_PRIOR = 0.08  # the weight of a rule of thumb, against 1 for a pair of sure rows
_REACH = 1.6  # in strides, within which two cells may see one object
_OVERLAP_RAMP = 0.25, 0.4  # a pair counts from this IoU, and fully from so much more
_SCALED_CODES = 0.35  # under SSD's variances, 30% of the centres' codes exceed this; they spread about 1 around 0
_SQUARE = 0.15, 0.01  # the logarithm of a typical aspect ratio below which anchors are square: estimated; solved
_ROUNDING = 0.12, 0.03  # of an estimated side: a square's; another's

SizedDecode = CenterSize | Yolo


class SizedCodes(msgspec.Struct, frozen=True, eq=False):
    """Rows' codes as (x, y) pairs: a box's centre is `cell's centre + shift + offset * anchor`, in input pixels, and
    its size is `anchor * exp(growth)`."""

    places: Places
    shift: Array
    offset: Array
    growth: Array

    @staticmethod
    def of(codes: Array, rows: Indices, pyramid: Pyramid, decode: SizedDecode) -> "SizedCodes":
        codes = (swap_axes(codes) if is_y_first(decode.format) else codes).astype(np.float64)
        places, none = pyramid.places(rows), np.zeros_like(codes[..., :2])
        if isinstance(decode, CenterSize):
            scales = msgspec.structs.astuple(decode.scales) if decode.scales else 1
            codes = codes * (decode.variances or 1) / scales
            return SizedCodes(places, none, codes[..., :2], codes[..., 2:].clip(-8, 8))
        activated_codes = sigmoid(codes) if decode.activation == "sigmoid" else codes
        stretch = np.broadcast_to(decode.scale_x_y, len(pyramid.levels))[places.levels, None]
        growth = codes[..., 2:] if decode.size == "exp" else 2 * np.log(np.maximum(2 * activated_codes[..., 2:], 1e-4))
        return SizedCodes(places, (activated_codes[..., :2] - 0.5) * stretch * places.strides, none, growth.clip(-8, 8))

    def boxes(self, sizes: Array) -> Array:
        anchors = sizes[self.places.shapes]
        centres = self.places.centres + self.shift + self.offset * anchors
        halves = anchors * np.exp(self.growth) / 2
        return np.concatenate([centres - halves, centres + halves], axis=-1)


def estimated_codings(pyramid: Pyramid, reading: Reading) -> Iterator[BoxCoding]:
    """Yield codings with anchor sizes measured on the frames."""
    top, (low, high) = TopRows.of(reading.frames, 120), _TRUSTED_SLOPES
    for order, decode in enumerate(_sized_decodes(pyramid, reading)):
        sizes = estimate_sizes(top, pyramid, decode)
        if isinstance(decode, CenterSize):  # the surest rows show the common scale best
            coder = Coders().coder(_sized_coding(pyramid, decode, sizes), reading.config, reading.rows)
            slope = coder and Evidence(reading.top, coder, pyramid.input_size).centre_slope
            if slope and low < slope.value < high:
                sizes = sizes * (_BEST_ROWS_SLOPE / slope.value)
        coding = _sized_coding(pyramid, decode, tidy_estimates(sizes, np.ones(len(sizes), bool)))
        penalty = penalties.ESTIMATED_SIZES + penalties.OVERFIT / len(reading.samples)
        yield coding.but(penalty + penalties.NEXT_ESTIMATED_DECODE * order)


def _sized_decodes(pyramid: Pyramid, reading: Reading) -> Sequence[SizedDecode]:
    codes = reading.top.codes
    if reading.config.tensors.has("objectness"):
        return [family_of(decode).adapted(decode, codes) for decode in YOLO_DECODES]
    variances = known.SSD_VARIANCES if np.quantile(abs(codes[:, :2]), 0.7) > _SCALED_CODES else known.NO_VARIANCES
    return [] if pyramid.anchor_major else [center_size(name, variances) for name in CENTRED]


def _sized_coding(pyramid: Pyramid, decode: SizedDecode, sizes: Array) -> BoxCoding:
    is_yolo = isinstance(decode, Yolo)
    return BoxCoding(
        input_size=pyramid.input_size,
        anchors=yolo_anchors(pyramid, sizes) if is_yolo else prior_boxes(pyramid, sizes, pyramid.even_steps, False),
        decode=decode,
        source="sizes estimated from the rows that see the same object",
        pyramid=pyramid,
        estimated=tuple(range(len(sizes))),
    )


def estimate_sizes(top: TopRows, pyramid: Pyramid, decode: SizedDecode, given: Array | None = None) -> Array:
    """Return [shapes, 2] sizes in input pixels. `given` has NaN for those that are to be estimated.

    Two shapes that see one object must give it one size, which sets their ratio. One shape in two cells must give it
    one centre, which sets its own size. Rules of thumb carry the sizes to the shapes that see nothing.
    """
    codes = SizedCodes.of(top.codes, top.rows, pyramid, decode)
    places, pairs = codes.places, top.pairs_within(thresholds.SOME)
    reach = _REACH * np.maximum(places.strides[pairs.first], places.strides[pairs.second])
    pairs = pairs[(abs(pairs.apart(places.centres)) <= reach).all(axis=1)]
    one, other = pairs.first, pairs.second
    # A large object has hundreds of pairs, which say little more than a few of them.
    crowd = np.bincount(np.append(one, other), minlength=len(top.rows))
    confidence = np.sqrt(top.weights[one] * top.weights[other] / (crowd[one] * crowd[other]) ** 0.5)
    confidence = confidence / max(top.weights.max(), 1e-3)
    # Rows of two levels may see a small object within a large one, so they count only once their boxes overlap.
    weights, (start, width) = np.where(places.levels[one] == places.levels[other], confidence, 0), _OVERLAP_RAMP
    given = np.full((sum(pyramid.per_cell), 2), np.nan) if given is None else given
    for _ in range(4):
        pairs = RowPairs(one, other, weights)
        sizes = np.stack([_solve(codes, pairs, pyramid, given[:, axis], axis) for axis in (0, 1)], 1)
        boxes = codes.boxes(sizes)
        weights = confidence * np.clip((pairs.ious(boxes) - start) / width, 1e-4, 1)
    return sizes


def _solve(codes: SizedCodes, pairs: RowPairs, pyramid: Pyramid, given: Array, axis: int) -> Array:
    """Least squares in the logarithms of one axis's sizes."""
    system, one, other, weights = _System(len(given)), pairs.first, pairs.second, pairs.weights
    a, b = codes.places.shapes[one], codes.places.shapes[other]
    system.differ(a, b, (codes.growth[other] - codes.growth[one])[:, axis] / _SLOPE, np.where(a != b, weights, 0))
    apart = (codes.places.centres[other] - codes.places.centres[one])[:, axis]
    made_up = (codes.offset[one] - codes.offset[other])[:, axis]
    for shape in np.unique(a):
        pairs = (a == shape) & (b == shape) & (apart != 0)
        slope = weighted_median(made_up[pairs] / apart[pairs], weights[pairs]) if pairs.any() else 0
        # A slope near 0 comes from rows that are unsure of their box, and not from a huge anchor.
        if slope > 0 and _SLOPE / slope < _WIDEST * abs(apart[pairs]).min():
            system.equal(shape, np.log(_SLOPE / slope), 0.5 * weights[pairs].sum())
    _add_rules(system, pyramid, axis)
    for shape in np.flatnonzero(~np.isnan(given)).tolist():
        system.equal(shape, np.log(given[shape]), 1e6)
    sizes: Array = np.where(np.isnan(given), np.exp(np.linalg.solve(system.matrix, system.vector).clip(0, 9)), given)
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
            system.equal(shape, strides[at] + np.log(_USUAL_WIDTH), _PRIOR / 50)
        system.differ(own[1:], own[:-1], _SHAPE_GROWTH / len(own), _PRIOR / 5)
        if at:
            count = min(len(own), len(shapes[at - 1]))
            alike = _PRIOR if len(own) == len(shapes[at - 1]) else _PRIOR / 3
            system.differ(own[:count], shapes[at - 1][:count], strides[at] - strides[at - 1], alike)


def tidy_estimates(sizes: Array, estimated: Array) -> Array:
    """Round the estimated sizes as roughly as they are known; they are squares if all the others are, or nearly."""
    ratios = abs(np.log(sizes[:, 0] / sizes[:, 1]))
    square = np.median(ratios) < _SQUARE[0] if estimated.all() else np.median(ratios[~estimated]) < _SQUARE[1]
    tidy, (rough, fine) = sizes.copy(), _ROUNDING
    for shape in np.flatnonzero(estimated):
        side = float(np.sqrt(sizes[shape].prod()))
        tidy[shape] = snap_size(side, rough) if square else [snap(side, fine) for side in sizes[shape].tolist()]
    return tidy
