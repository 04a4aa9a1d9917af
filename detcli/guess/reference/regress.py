"""Codings solved from rows whose boxes are known: variances, steps, offsets and each shape's size."""

from collections.abc import Iterator
from itertools import product

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.anchors import PointAnchors
from detcli.core.arrays import Array, Floats, Indices, sigmoid
from detcli.core.decode.codes import Coder
from detcli.core.geometry.boxes import is_y_first, swap_axes, to_cxcywh
from detcli.guess import known, penalties, thresholds
from detcli.guess.boxes.agreement import decode_normalized, unit_of
from detcli.guess.boxes.anchors import prior_boxes, yolo_anchors
from detcli.guess.boxes.coding import CENTRED, BoxCoding, Centred, center_size
from detcli.guess.boxes.pyramid import Places, Pyramid
from detcli.guess.boxes.sizes import SizedCodes
from detcli.guess.numbers import roundest, snap, snap_size, weighted_median
from detcli.guess.penalties import when

_Step = tuple[float, float, float]  # across, down, offset
_USUAL = (0.1, 0.2, 1.0, 0.5, 0.125, 0.25)  # variances
_NEAR_USUAL, _NEAR_MEASURED = 0.02, 0.4  # a variance or offset this near is the usual one; a usual one is worth trying
_OFFSET_SLACK, _STRETCH_SLACK = 0.004, 0.015  # within which one level's offset, and YOLO's scale_x_y, are rounded


class KnownBoxes(msgspec.Struct, frozen=True, eq=False):
    """Rows, their codes, and the boxes that they must give, as fractions of the input."""

    rows: Indices
    codes: Floats
    xyxy: Array


class SolvedAnchors(msgspec.Struct, frozen=True, eq=False):
    """A coding, but for the sizes of the shapes that no box used, which are NaN."""

    pyramid: Pyramid
    decode: decoders.CenterSize | decoders.Yolo
    sizes: Array
    steps: tuple[_Step, ...] = ()
    clip: bool = False

    def coding(self, sizes: Array | None = None) -> BoxCoding:
        sizes = np.nan_to_num(self.sizes, nan=1) if sizes is None else sizes
        anchors = (
            prior_boxes(self.pyramid, sizes, self.steps, self.clip) if self.steps else yolo_anchors(self.pyramid, sizes)
        )
        return BoxCoding(
            input_size=self.pyramid.input_size,
            anchors=anchors,
            decode=self.decode,
            source="sizes solved from the reference",
            pyramid=self.pyramid,
            estimated=tuple(np.flatnonzero(np.isnan(self.sizes[:, 0])).tolist()),
        )

    def rounded(self, tolerance: float) -> "SolvedAnchors":
        sizes = [
            [side if np.isnan(side) else snap_size(side, tolerance) for side in pair] for pair in self.sizes.tolist()
        ]
        return replace(self, sizes=np.array(sizes))


def solve_anchors(pairs: KnownBoxes, pyramid: Pyramid) -> Iterator[SolvedAnchors]:
    """Yield a solution for each family of decodes whose anchors have sizes, the usual constants first."""
    size = pyramid.input_size
    boxes = to_cxcywh(pairs.xyxy) * ((size.width, size.height) * 2)
    if not pyramid.anchor_major:
        for box_format in CENTRED:
            yield from _offsets(pairs, boxes, pyramid, box_format)
    has_sigmoid = bool(pairs.codes[:, :2].min() >= 0 and pairs.codes[:, :2].max() <= 1)
    forms = [decoders.Yolo(size="square"), decoders.Yolo(size="exp")]
    for decode in [replace(form, activation="none") for form in forms if has_sigmoid] + forms:
        decode = replace(decode, scale_x_y=_stretches(pairs, boxes, pyramid, decode))
        codes = SizedCodes.of(pairs.codes, pairs.rows, pyramid, decode)
        yield SolvedAnchors(pyramid, decode, _sizes(boxes[:, 2:], codes.growth, codes.places, pyramid))


def _offsets(pairs: KnownBoxes, boxes: Array, pyramid: Pyramid, box_format: Centred) -> Iterator[SolvedAnchors]:
    codes = (swap_axes(pairs.codes) if is_y_first(box_format) else pairs.codes).astype(np.float64)
    places = pyramid.places(pairs.rows)
    slopes = [_slope(codes[:, axis], np.log(boxes[:, axis]), places.shapes) for axis in (2, 3)]
    growths = [usual[2:] for usual in known.VARIANCES]
    if min(slopes) > 0:
        growths = [pair for pair in growths if abs(np.log(np.divide(pair, slopes))).max() < _NEAR_MEASURED]
        growths.append((_tidy(slopes[0]), _tidy(slopes[1])))
    for growth in dict.fromkeys(growths):
        sizes = _sizes(boxes[:, 2:], (codes[:, 2:] * growth).clip(-8, 8), places, pyramid)
        reach = codes[:, :2] * sizes[places.shapes]
        variances = _centre_variances(boxes[:, :2], reach, places, pyramid)
        steps = _steps(boxes[:, :2] - reach * variances, boxes[:, 2:], places, pyramid)
        yield SolvedAnchors(pyramid, center_size(box_format, (*variances, *growth)), sizes, steps)


def _tidy(factor: float) -> float:
    return (
        snap(factor, _NEAR_USUAL, *_USUAL)
        if min(abs(np.log(np.divide(_USUAL, factor)))) < _NEAR_USUAL
        else snap(factor, 2e-4)
    )


def _slope(x: Array, y: Array, groups: Indices) -> float:
    """Return the slope that lines with one intercept a group share, by the median of pairs; 0 without a pair."""
    order = np.lexsort((x, groups))
    x, y, groups = x[order], y[order], groups[order]
    starts, ends = np.searchsorted(groups, groups), np.searchsorted(groups, groups, "right")
    partners = starts + (np.arange(len(x)) - starts + (ends - starts) // 2) % (ends - starts)
    run, rise = x[partners] - x, y[partners] - y
    apart = abs(run) > 1e-6
    return weighted_median(rise[apart] / run[apart], abs(run[apart])) if apart.any() else 0.0


def _sizes(sides: Array, growth: Array, places: Places, pyramid: Pyramid) -> Array:
    sizes, implied = np.full((sum(pyramid.per_cell), 2), np.nan), sides / np.exp(growth)
    for shape in np.unique(places.shapes):
        sizes[shape] = np.median(implied[places.shapes == shape], axis=0).clip(1e-2, 1e5)
    return sizes


def _usual_steps(pyramid: Pyramid) -> list[list[_Step]]:
    """Return the usual placings of the cells, each with a step and an offset for every level."""
    even = [(across, down) for across, down, _ in pyramid.even_steps]
    whole = [(float(stride), float(stride)) for stride in pyramid.strides] or even
    floored = [(float(int(across)), float(int(down))) for across, down in even]
    placings = [(whole, 0.5), (even, 0.5), (whole, 0.0), (floored, 0.0)]
    return [[(*step, offset) for step in steps] for steps, offset in placings]


def _centres(steps: Array, cells: Array) -> Array:
    centres: Array = (cells + steps[..., 2:]) * steps[..., :2]
    return centres


def _centre_variances(centres: Array, reach: Array, places: Places, pyramid: Pyramid) -> tuple[float, float]:
    """Return the variances of x and y under the placing of the cells that leaves the least unexplained."""
    fits = []
    weights = abs(reach) / places.strides + 1e-9
    placings = _usual_steps(pyramid)
    if len(centres) > 3:
        for steps in placings[:2]:  # with whatever offset fits
            sides = np.array(steps)[places.levels, :2]
            design = np.column_stack([(reach / sides).ravel(), np.ones(reach.size)])
            offset = np.linalg.lstsq(design, (centres / sides - places.cells).ravel(), rcond=None)[0][1]
            placings.append([(across, down, float(offset)) for across, down, _ in steps])
    for steps in placings:
        moved = centres - _centres(np.array(steps)[places.levels], places.cells)
        ratios = moved / np.where(reach == 0, 1, reach)
        variances = [weighted_median(ratios[:, axis], weights[:, axis]) for axis in (0, 1)]
        fits.append((float(np.median(abs(moved - reach * variances) / places.strides)), variances))
    variances = [max(variance, 1e-4) for variance in min(fits)[1]]
    return _tidy(variances[0]), _tidy(variances[1])


def _steps(centres: Array, sides: Array, places: Places, pyramid: Pyramid) -> tuple[_Step, ...]:
    """Return each level's step and offset from its anchors' centres: the one that fits all, or a better one."""
    placings = np.array(_usual_steps(pyramid))
    for steps in placings[:2].copy():
        offset = float(np.median(centres / steps[places.levels, :2] - places.cells))
        steps[:, 2] = roundest(offset - _NEAR_USUAL, offset + _NEAR_USUAL, 0.5)
        placings = np.append(placings, [steps], axis=0)

    def errors(steps: Array, at: Array) -> Array:
        found: Array = np.log((abs(_centres(steps, places.cells[at]) - centres[at]) / sides[at]).mean(axis=-1) + 1e-4)
        return found

    overall = errors(placings[:, places.levels], np.arange(len(centres))).mean(axis=1)
    best, chosen = int((overall + penalties.NEXT_PLACING * np.arange(len(placings))).argmin()), []
    for level in range(len(pyramid.levels)):
        at = np.flatnonzero(places.levels == level)
        options = [
            placings[best, level],
            *placings[:, level],
            *_fitted_step(places.cells[at], centres[at], placings[0, level]),
        ]
        costs = [errors(step, at).mean() + when(order, np.log(4)) for order, step in enumerate(options) if len(at)]
        across, down, offset = options[int(np.argmin(costs)) if costs else 0].tolist()
        chosen.append((across, down, offset))
    return tuple(chosen)


def _fitted_step(cells: Array, centres: Array, usual: Array) -> Iterator[Array]:
    if not len(cells):
        return
    steps = [_slope(cells[:, axis], centres[:, axis], np.zeros(len(cells), np.int64)) for axis in (0, 1)]
    if min(steps) > 0:
        offset = float(np.median(centres / steps - cells))
        yield np.array(
            [*(snap(step, 1e-3) for step in steps), roundest(offset - _OFFSET_SLACK, offset + _OFFSET_SLACK)]
        )
    elif len(cells) > 1:
        yield np.array([*(snap(max(step, 1), 1e-3) for step in np.median(centres / (cells + 0.5), axis=0)), usual[2]])


def _stretches(pairs: KnownBoxes, boxes: Array, pyramid: Pyramid, decode: decoders.Yolo) -> tuple[float, ...]:
    """Return YOLO's scale_x_y, which stretches a centre's range beyond its cell."""
    places = pyramid.places(pairs.rows)
    shifts = (sigmoid(pairs.codes[:, :2]) if decode.activation == "sigmoid" else pairs.codes[:, :2]) - 0.5
    ratios = (boxes[:, :2] - places.centres) / places.strides / np.where(shifts == 0, 1, shifts)

    def stretch(rows: Array) -> float:
        found = weighted_median(ratios[rows].ravel(), abs(shifts[rows]).ravel() + 1e-9)
        return snap(min(max(found, 0.5), 4), _STRETCH_SLACK, 1.0, 2.0)

    overall = stretch(places.levels >= 0)
    levels = (places.levels == level for level in range(len(pyramid.levels)))
    stretches = tuple(stretch(rows) if rows.any() and overall < thresholds.WITHIN_CELL else overall for rows in levels)
    return stretches if len(set(stretches)) > 1 else (overall,)


def solve_distances(pairs: KnownBoxes, coding: BoxCoding, coder: Coder) -> Iterator[BoxCoding]:
    """Yield a coding of distances in the unit, and from the points, that the boxes ask for."""
    decode, points, size = coding.decode, coding.anchors, coding.input_size
    if not (len(pairs.rows) and isinstance(decode, decoders.Distance) and isinstance(points, PointAnchors)):
        return
    origins = np.tile(coder.centres[pairs.rows, :2] / unit_of(coder, size), 2)
    own = decode_normalized(coder, pairs.codes, pairs.rows, size)
    factor = float(np.median(to_cxcywh(pairs.xyxy)[:, 2:] / to_cxcywh(own)[:, 2:]))
    moved = (pairs.xyxy - origins - factor * (own - origins)) * np.tile((size.width, size.height), 2)
    if 1e-3 < factor < 1e3 and not decode.scales:
        x, y, w, h = (snap(old * factor, _OFFSET_SLACK, 1.0) for old in decode.variances or known.NO_VARIANCES)
        shift = points.shift + float(np.median(moved))
        points = replace(points, shift=roundest(shift - _NEAR_USUAL, shift + _NEAR_USUAL))
        variances = None if (x, y, w, h) == known.NO_VARIANCES else (x, y, w, h)
        yield replace(coding, anchors=points, decode=replace(decode, variances=variances), preset=None)


def solve_factors(pairs: KnownBoxes, coding: BoxCoding, coder: Coder) -> Iterator[BoxCoding]:
    """Yield the coding's own anchors with the scales or variances that the boxes ask for."""
    if not len(pairs.rows):
        return
    anchors = coder.centres[pairs.rows] / np.tile(unit_of(coder, coding.input_size), 2)
    boxes = to_cxcywh(pairs.xyxy)
    with np.errstate(all="ignore"):
        moved, grown = (boxes[:, :2] - anchors[:, :2]) / anchors[:, 2:], boxes[:, 2:] / anchors[:, 2:]
        for box_format, linear in product(CENTRED, (False, True)):
            codes = swap_axes(pairs.codes) if is_y_first(box_format) else pairs.codes
            ratios = np.nan_to_num(np.hstack([moved, grown if linear else np.log(grown)]) / codes)
            x, y, w, h = (weighted_median(ratios[:, at], abs(codes[:, at]) + 1e-9) for at in range(4))
            if not 1e-5 < min(x, y, w, h) <= max(x, y, w, h) < 1e3:
                continue
            if linear:
                scales = decoders.Scales(*(snap_size(1 / factor, 1e-2) for factor in (x, y, w, h)))
                yield replace(coding, decode=decoders.Linear(format=box_format, scales=scales), preset=None)
            else:
                decode = center_size(box_format, (_tidy(x), _tidy(y), _tidy(w), _tidy(h)))
                if decode == decoders.CenterSize(format=box_format) and (coder.factors != 1).any():
                    decode = decoders.CenterSize(format=box_format, variances=(1, 1, 1, 1))
                yield replace(coding, decode=decode, preset=None)
