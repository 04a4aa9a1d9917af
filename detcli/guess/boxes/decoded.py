"""Boxes that the model has decoded itself: their format, their unit and the size of the input."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Literal

import msgspec
import numpy as np

from detcli.config import decode as decoders
from detcli.config.decode import DecodedFormat
from detcli.config.values import Size, Unit
from detcli.core.arrays import Array
from detcli.core.geometry.boxes import is_centred, is_y_first, to_cxcywh, to_xyxy
from detcli.guess import known, penalties, thresholds
from detcli.guess.boxes.coding import BoxCoding, swapped
from detcli.guess.numbers import middle
from detcli.guess.penalties import when
from detcli.guess.tensors.columns import are_corners, are_undecoded, ordered_share, slow_axis
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.rows import are_chosen
from detcli.guess.tensors.views import yolo_grids

_ANY = Size(640, 640)
_GRID_ROWS = 300  # fewer show no order


class DecodedBoxes(msgspec.Struct, frozen=True, eq=False):
    decode: decoders.Decoded
    in_grid_order: bool  # the rows sweep the input line by line, which no codes do
    is_final: bool  # they are the model's final detections, with one row for an object
    by_score: bool  # they are sorted by it
    reach: tuple[float, float]  # how far the centres go across and down, in their own unit
    grid_size: Size | None  # an input on whose usual grids the rows lie
    best: Array | None = None  # the codes of the confident rows, where no grid shows their format
    photos: Array | None = None  # the width and height of each one's photo, if all are known

    def codings(self, size: Size | None) -> list[BoxCoding]:
        """Return the formats and units that the values allow, the likeliest first."""
        penalty = when(not (self.in_grid_order or self.by_score or self.is_final), penalties.ROWS_IN_NO_ORDER)
        coding = BoxCoding(input_size=size or self.size, anchors=None, decode=self.decode, penalty=penalty)
        if self.best is None:
            return [coding]
        found = []
        for (box_format, rarity), (unit, extents, more) in product(self._formats(), self._units(coding.input_size)):
            decode = decoders.Decoded(format=box_format, unit=unit)
            for each, turn in ((decode, 0.0), (swapped(decode), penalties.SWAPPED_DECODED_AXES)):
                outside = _outside(to_xyxy(self.best, each.format) / np.tile(extents, 2))
                found.append(
                    (outside, coding.but(rarity + more + turn + penalties.OUTSIDE_EXTENT * outside, decode=each))
                )
        most = min(outside for outside, _ in found) + thresholds.MISFIT
        return sorted((each for outside, each in found if outside < most), key=lambda each: each.penalty)

    def _formats(self) -> Iterator[tuple[DecodedFormat, float]]:
        """A size is above its box's start in a few rows by chance, and a far corner in all."""
        assert self.best is not None
        yield (own := self.decode.format), 0.0
        are_surely_corners = not is_centred(own) and len(self.best) >= 2 * thresholds.SUPPORT
        if (self.is_final or self.by_score) and not are_surely_corners:
            others: tuple[DecodedFormat, ...] = ("cycxhw", "yxhw") if is_y_first(own) else ("cxcywh", "xywh")
            yield from ((each, penalties.RARE_FORMAT) for each in others if each != own)

    def _units(self, size: Size) -> Iterator[tuple[Unit | Literal["image_pixels"], Array, float]]:
        """Yield each unit with its extent and its penalty. Of two that hold the boxes, the smaller is likelier."""
        if self.decode.unit == "normalized":
            yield "normalized", np.ones(2), 0.0
            return
        yield "pixels", (sides := np.array([size.width, size.height])), 0.0
        if self.photos is not None:
            larger = float(np.log((self.photos / sides).max(axis=1)).mean())
            yield "image_pixels", self.photos, penalties.IN_PHOTO + penalties.LARGER_EXTENT * min(larger, 0)

    @property
    def size(self) -> Size:
        """The likeliest input. Only its shape can be known from fractions, and a few boxes show only a least size."""
        if self.grid_size or self.decode.unit == "normalized":
            return self.grid_size or _ANY
        if self.in_grid_order:
            return Size(*(max(round(side / 32), 1) * 32 for side in self.reach))
        return next((Size(side, side) for side in known.SQUARE_INPUTS if side >= max(self.reach)), _ANY)

    def contradicts(self, size: Size, box_format: DecodedFormat) -> bool:
        """Whether the boxes cannot come from an input of this size. Fractions fit any of the right shape."""
        ratios = np.log(np.divide((size.width, size.height), (self.size.width, self.size.height)))
        if self.decode.unit == "normalized":
            return bool(self.grid_size and abs(ratios[0] - ratios[1]) > thresholds.OTHER_SHAPE)
        if self.in_grid_order:
            return bool(abs(ratios).max() > (thresholds.OTHER_GRID if self.grid_size else thresholds.OTHER_REACH))
        across, down = self.reach if is_y_first(box_format) == is_y_first(self.decode.format) else self.reach[::-1]
        return max(across / size.width, down / size.height) > 1 + thresholds.OVERHANG


def find_decoded(reading: Reading) -> DecodedBoxes | None:
    """Return what the codes are, if they are boxes already."""
    frames = reading.frames[:4]
    table = np.concatenate([each.codes[np.isfinite(each.scores[:, 0]), :4] for each in frames]).astype(np.float64)
    table = table[table.any(axis=1)]  # without padding
    if reading.bins > 1 or not len(table) or (table[:, 2:] < 0).mean() > thresholds.SOME or are_undecoded(table):
        return None
    is_chosen = are_chosen(reading.heads)
    box_format, by_score = _format(table, is_chosen), _is_by_score(reading)
    centres, first_frame = _centres(table, box_format), _centres(frames[0].codes, box_format)
    slow = slow_axis(first_frame) if reading.rows >= _GRID_ROWS and not (by_score or is_chosen) else None
    in_grid_order, few = slow is not None, reading.rows <= thresholds.FEW_ROWS or by_score or is_chosen
    if (unit := _unit_of_chosen(table) if is_chosen else _unit(centres, in_grid_order, few)) is None:
        return None
    decode = decoders.Decoded(format=box_format, unit=unit)
    if slow == 0 if in_grid_order else box_format == "xyxy" and unit == "normalized" and _has_classes_apart(reading):
        decode, centres, first_frame = swapped(decode), centres[:, ::-1], first_frame[:, ::-1]
    if in_grid_order:
        reach = np.quantile(centres, (0.1, 0.9), axis=0).sum(axis=0)
        grid_size = _grid_size(first_frame / reach, reach if unit == "pixels" else None)
        return DecodedBoxes(decode, True, False, False, tuple(reach.tolist()), grid_size)
    # Among many rows, a few that see nothing may lie anywhere.
    reach = np.quantile(centres, 1 if by_score or reading.rows <= _GRID_ROWS else thresholds.NEARLY_ALL, axis=0)
    is_final = few and not _has_duplicates(reading, decode)
    return DecodedBoxes(decode, False, is_final, by_score, tuple(reach.tolist()), None, *_best_rows(reading))


def _format(table: Array, is_chosen: bool) -> DecodedFormat:
    if are_corners(table):
        return "xyxy"
    by_axis = is_chosen and len(table) >= thresholds.FIRM_SUPPORT and ordered_share(table[:, [0, 2, 1, 3]]) == 1
    return "xxyy" if by_axis else "cxcywh"


def _centres(codes: Array, box_format: DecodedFormat) -> Array:
    return to_cxcywh(to_xyxy(codes[:, :4], box_format))[:, :2]


def _best_rows(reading: Reading) -> tuple[Array, Array | None]:
    top, sizes = reading.top, [sample.image_size for sample in reading.samples]
    best = top.scores >= min(thresholds.CONFIDENT, top.best_score)
    photos = np.array([(size.width, size.height) for size in sizes if size])
    return top.codes[best, :4].astype(np.float64), photos[top.frames[best]] if all(sizes) else None


def _outside(boxes: Array) -> float:
    """Return the mean share of a box that lies outside 0 to 1, beyond what a model's own boxes overhang."""
    within = boxes.clip(-thresholds.SLACK, 1 + thresholds.SLACK)
    inner, whole = ((each[:, 2:] - each[:, :2]).clip(0).prod(axis=1) for each in (within, boxes))
    return float(1 - (inner / (whole + 1e-30)).mean())


def _is_by_score(reading: Reading) -> bool:
    return reading.heads.are_listed or all((np.diff(frame.best) <= 0).all() for frame in reading.frames[:4])


def _has_classes_apart(reading: Reading) -> bool:
    """TensorFlow and Hailo do, and they put y first, in corners that are fractions of the input. int64 is PyTorch's."""
    heads = reading.heads
    return bool(heads.are_listed or (reading.config.tensors.class_ids and heads.class_ids[0].dtype != "int64"))


def _unit_of_chosen(table: Array) -> Unit | None:
    """A few detections need not spread over the input."""
    typical = middle(table.max(axis=1))
    return "pixels" if typical > thresholds.PIXELS else "normalized" if typical < thresholds.FRACTIONS else None


def _unit(centres: Array, in_grid_order: bool, few: bool) -> Unit | None:
    """Return the unit of centres that spread over an input from its corner, or None if they do not."""
    low, typical, high = np.quantile(centres, (0.03, 0.5, 0.97), axis=0)
    if (high <= 0).any() or (low < -thresholds.OVERHANG * high).any() or (typical < thresholds.CORNERED * high).any():
        return None
    if high.max() > 4 * thresholds.PIXELS:
        return "pixels"
    return (
        "normalized" if in_grid_order or (few and thresholds.OVERHANG < high.max() < 1 + thresholds.OVERHANG) else None
    )


def _grid_size(centres: Array, pixels: Array | None) -> Size | None:
    """Return the input of the usual pyramid whose finest cells lie under the first rows' centres."""
    found = []
    for size, grids, per_cell in yolo_grids(len(centres)):
        if pixels is not None and abs(np.log(pixels / (size.width, size.height))).max() > thresholds.NEAR_GRID:
            continue
        across, down = grids[0].width, grids[0].height
        cells = np.arange(0, across * down, 3)
        places = (np.column_stack([cells % across, cells // across]) + 0.5) / (across, down)
        for step in {1, per_cell}:
            miss = np.median(abs(centres[cells * step] - places).max(axis=1))
            found.append((round(float(miss), 2), abs(math.log(size.width / across / 8)), size.width, size.height))
    return Size(*min(found)[2:]) if found and min(found)[0] < thresholds.ON_CELLS else None


def _has_duplicates(reading: Reading, decode: decoders.Decoded) -> bool:
    """Whether most confident rows have a duplicate, so that NMS is still due."""
    top, pairs, (iou, share) = reading.top, reading.top.confident_pairs, thresholds.DUPLICATES
    boxes, confident = to_xyxy(top.codes[:, :4], decode.format), top.scores >= thresholds.CONFIDENT
    repeated = pairs.most(pairs.ious(boxes) > iou, len(boxes))
    return bool(confident.sum() >= thresholds.SUPPORT and repeated[confident].mean() >= share)
