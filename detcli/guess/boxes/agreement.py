"""Evidence without a reference: the rows that see one object must give it one box."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from detcli.config.schema import Model
from detcli.config.values import Size
from detcli.core.anchors.table import Anchors, Level
from detcli.core.arrays import Array, Floats, Indices
from detcli.core.decode.codes import Coder, decode, decode_rotated
from detcli.core.geometry import rotated
from detcli.core.geometry.boxes import to_cxcywh, to_xyxy
from detcli.core.geometry.overlap import plain_iou
from detcli.core.geometry.resize import transform
from detcli.guess import thresholds
from detcli.guess.numbers import weighted_median
from detcli.guess.tensors.rows import RowPairs, TopRows

_POWER = 3  # of a pair's IoU, so that two objects that touch count for little
_SMALLEST_SIDE = 1.5  # in pixels


def unit_of(coder: Coder, input_size: Size) -> Array:
    """Return the input's width and height in the coder's unit."""
    return np.array([input_size.width, input_size.height] if coder.pixels else [1, 1], np.float32)


def decode_normalized(coder: Coder, codes: Floats, rows: Indices, input_size: Size) -> Array:
    """Return the upright boxes of `box_codes`, [..., 4], as fractions of the input."""
    codes, unit = codes.reshape(rows.size, -1), np.tile(unit_of(coder, input_size), 2)
    if coder.angle is None:
        return np.asarray(decode(coder, codes, rows.reshape(-1)) / unit).reshape(*rows.shape, 4)
    boxes = decode_rotated(coder, coder.angle, codes[:, :-1], codes[:, -1:], rows.reshape(-1))
    pixels = np.array([input_size.width, input_size.height] * 2, np.float32)
    boxes[:, :4] *= pixels / unit
    return np.asarray(rotated.hull(boxes) / pixels).reshape(*rows.shape, 4)


def photo_places(model: Model, sizes: Sequence[Size | None]) -> tuple[Array, Array]:
    """Return where each photo starts in the input, and its sides there, as [photos, 2] fractions of the input."""
    found = [transform("input_normalized", "image_normalized", model, size or model.input_size) for size in sizes]
    return np.array([each.offset for each in found]), np.array([each.divisor for each in found])


def photo_stretch(input_size: Size, sizes: Sequence[Size | None]) -> Array:
    """Return [photos, 2]: what brings a photo's pixels to the input's, had it been stretched."""
    sides = [(size.width, size.height) for size in (size or input_size for size in sizes)]
    return np.divide((input_size.width, input_size.height), sides, dtype=np.float32)


class Slope(msgspec.Struct, frozen=True):
    """The share of the gap between two anchors that their codes make up. It is 1 under the right scale, or for a
    trained model a little less. `scatter` is the pairs' quartile range, as a share of it."""

    value: float
    scatter: float
    pairs: int
    frames: int

    @property
    def is_off(self) -> bool:
        low, high = next(bounds for frames, bounds in thresholds.SLOPES.items() if self.frames >= frames)
        return not low <= self.value <= high


class Gain(NamedTuple):
    """How much better one coding's boxes agree than another's, in IoU; and its standard error over the frames."""

    value: float
    error: float


class Evidence(msgspec.Struct, frozen=True, eq=False, dict=True):
    """What the top rows say of one way to decode them. A box that is flipped, tiny or not finite is all 0."""

    top: TopRows
    coder: Coder
    input_size: Size
    generated: Anchors | None = None  # the anchors of all rows, where the decode uses them
    stretch: Array | None = None  # [rows, 2]: the input's sides over the photo's, for boxes in the photo's pixels
    _log_overlaps: dict[float | None, float] = {}

    @property
    def levels(self) -> tuple[Level, ...]:
        return self.generated.levels if self.generated else ()

    @cached_property
    def boxes(self) -> Array:
        size = self.input_size
        boxes = decode_normalized(self.coder, self.top.codes, self.top.rows, size)
        boxes = boxes if self.stretch is None else boxes * np.tile(self.stretch, 2)
        sides = (boxes[:, 2:] - boxes[:, :2]) * (size.width, size.height)
        return np.where(((sides > _SMALLEST_SIDE) & (sides < 1e6)).all(axis=1, keepdims=True), boxes, np.float32(0))

    @cached_property
    def anchors(self) -> Array:
        """The top rows' anchors, as centre and size in fractions of the input."""
        return np.asarray(self.coder.centres[self.top.rows] / np.tile(unit_of(self.coder, self.input_size), 2))

    @cached_property
    def ious(self) -> Array:
        """Of each of the top rows' pairs."""
        return self.top.pairs.ious(self.boxes)

    @cached_property
    def inside(self) -> float:
        """The mean share of a box that lies in the input."""
        within, areas = (np.prod(each[:, 2:] - each[:, :2], axis=1) for each in (self.boxes.clip(0, 1), self.boxes))
        return float(np.average(within / (areas + 1e-30), weights=self.top.weights))

    @property
    def inside_factor(self) -> float:
        """What boxes that lie outside the input leave of a score. Right ones may overhang a little."""
        return min(self.inside / thresholds.NEARLY_ALL, 1)

    @cached_property
    def side(self) -> float:
        """The side of a typical box."""
        areas = np.prod(self.boxes[:, 2:] - self.boxes[:, :2], axis=1)
        return float(np.exp(np.average(np.log(areas + 1e-6), weights=self.top.weights) / 2))

    @property
    def may_be_crowd(self) -> bool:
        """Whether the boxes are so small that adjacent cells may see different objects."""
        return self.side < thresholds.SMALL

    @cached_property
    def _nearest(self) -> tuple[Array, Array]:
        """Each row's IoU with its closest partner, and whether it can be expected to have one."""
        nearest = self.top.pairs.most(self.ious, len(self.boxes))
        return nearest, self.top.has_neighbour | (nearest > thresholds.SAME_OBJECT)

    @cached_property
    def agreement(self) -> float:
        """The mean IoU of a row's box with its closest partner's. This is the number that verdicts rest on."""
        nearest, expected = self._nearest
        return float(np.average(nearest, weights=self.top.weights * expected + 1e-30))

    @property
    def support(self) -> int:
        """The confident rows on which `agreement` rests."""
        return int((self._nearest[1] & (self.top.scores >= thresholds.CONFIDENT)).sum())

    def _overlaps(self, side: float | None) -> Array:
        """Return, for each frame, the weighted sum of all its pairs' overlaps."""
        pairs, ious = self.top.pairs, self.ious
        if side:
            factors = np.repeat([1, side / self.side], 2).astype(np.float32)
            ious = pairs.ious(to_xyxy(to_cxcywh(self.boxes) * factors, "cxcywh"))
        return np.bincount(self.top.frames[pairs.first], pairs.weights * ious**_POWER, self.top.frames[-1] + 1)

    def log_overlap(self, side: float | None = None) -> float:
        """Return how well all pairs overlap, on the scale of the penalties. It is low in a crowd, so it compares only
        codings of the same rows. Larger boxes overlap more, right or wrong, so they can be brought to one `side`."""
        if side not in self._log_overlaps:
            total = self._overlaps(side).sum() + 1e-3 * self.top.weights.sum()
            self._log_overlaps[side] = float(np.log(total) / _POWER + np.log(self.inside_factor + 1e-3))
        return self._log_overlaps[side]

    def gain(self, other: "Evidence") -> Gain:
        side = max(self.side, other.side) if other.inside > thresholds.INSIDE else self.side
        ours, theirs = self._overlaps(side) + 1e-9, other._overlaps(side) + 1e-9
        gains, shares = np.log(ours / theirs) / _POWER, (ours + theirs) / (ours + theirs).sum()
        error = np.sqrt((shares**2 * (gains - gains @ shares) ** 2).sum() / max(1 - shares @ shares, 1 / 5))
        return Gain(self.log_overlap(side) - other.log_overlap(side), float(error))

    def iou_with(self, other: "Evidence") -> float:
        """Return the mean IoU of the same rows' boxes."""
        return float(np.average(plain_iou(self.boxes, other.boxes), weights=self.top.weights))

    @cached_property
    def neighbours(self) -> tuple[RowPairs, RowPairs]:
        """The confident pairs whose anchors lie close: those of one shape, and those of two shapes or levels."""
        pairs = self.top.confident_pairs
        if not len(self.coder.centres):
            return pairs[:0], pairs[:0]
        apart, sides = pairs.apart(self.anchors), self.anchors[:, 2:].max(axis=1)
        distance, alike = np.hypot(apart[:, 0], apart[:, 1]), abs(apart[:, 2:]).sum(axis=1) < 1e-4
        reach, (nearness, farthest) = np.maximum(sides[pairs.first], sides[pairs.second]), thresholds.ADJACENT
        closeness = np.where(alike & (distance > 1e-5), 1 / (distance + 1e-9), 0)
        closest = pairs.most(closeness, len(sides))
        adjacent = closeness > nearness * np.maximum(closest[pairs.first], closest[pairs.second])
        return pairs[adjacent & (distance < farthest * reach)], pairs[~alike & (distance < reach)]

    @cached_property
    def across_cells(self) -> float | None:
        return self._agreement_of(self.neighbours[0])

    @cached_property
    def between_shapes(self) -> float | None:
        return self._agreement_of(self.neighbours[1])

    def _closest(self, pairs: RowPairs) -> Array:
        return pairs.most(pairs.ious(self.boxes), len(self.boxes))

    def _agreement_of(self, pairs: RowPairs) -> float | None:
        """Like `agreement`, for one kind of neighbours. None where there are too few."""
        paired = pairs.most(np.ones(len(pairs.first)), len(self.boxes))
        enough = paired.sum() >= thresholds.FIRM_SUPPORT
        return float(np.average(self._closest(pairs), weights=self.top.weights * paired)) if enough else None

    def gain_between(self, other: "Evidence") -> float:
        """Return how much better levels and shapes agree than the other's. One object may lie within another, so a row
        counts only if it has a duplicate under one of the two."""
        ours, theirs = (each._closest(self.neighbours[1]) for each in (self, other))
        repeated = np.maximum(ours, theirs) > thresholds.CONVINCING
        enough = repeated.sum() >= 2 * thresholds.SUPPORT
        return float(np.average(ours - theirs, weights=self.top.weights * repeated)) if enough else 0.0

    @cached_property
    def centre_slope(self) -> Slope | None:
        """How much of the gap between two cells the centres of their boxes make up."""
        if not len(self.coder.centres):
            return None
        return self.slope(self.neighbours[0], self.anchors[:, :2], to_cxcywh(self.boxes)[:, :2] - self.anchors[:, :2])

    def slope(self, pairs: RowPairs, base: Array, moved: Array, axes: tuple[int, ...] = (0, 1)) -> Slope | None:
        """`base + moved`, each [rows, 2], should be the same for both rows of a pair. Crowded frames are left out."""
        gaps, moves = pairs.apart(base), pairs.apart(moved)
        # Along an axis on which two anchors nearly coincide, there is only noise to divide.
        usable = (abs(gaps) > 1e-4) & (abs(gaps) >= abs(gaps).max(axis=1, keepdims=True, initial=0) / 2)
        which, axis = np.nonzero(usable & np.isin([0, 1], axes))
        ratios, weights = -moves[which, axis] / gaps[which, axis], pairs.weights[which]
        frames, most = self.top.frames[pairs.first[which]], thresholds.SCATTER
        clear = [at for at in np.unique(frames) if _scatter(ratios[frames == at], weights[frames == at]) < most]
        kept = np.isin(frames, clear)
        if kept.sum() < thresholds.SUPPORT or (scatter := _scatter(ratios[kept], weights[kept])) > 2 * most:
            return None
        return Slope(weighted_median(ratios[kept], weights[kept]), scatter, int(kept.sum()), len(clear))


def _scatter(ratios: Array, weights: Array) -> float:
    """Few ratios often lie close by chance, so their scatter is taken from further out."""
    misses = abs(ratios - (typical := weighted_median(ratios, weights)))
    miss = weighted_median(misses, weights) if len(ratios) > 8 else float(misses.mean())
    return 2 * miss / typical if typical > 1e-9 and len(ratios) > 1 else np.inf
