"""Boxes that the model has decoded itself: their format, their unit and the size of the input."""

import math

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.values import Size, Unit
from detcli.core.arrays import Array
from detcli.core.geometry.boxes import to_xyxy
from detcli.guess import known, penalties, thresholds
from detcli.guess.boxes.coding import SWAPPED, BoxCoding, swapped
from detcli.guess.penalties import when
from detcli.guess.tensors.columns import are_corners, are_undecoded, slow_axis
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.views import yolo_grids

_ANY = Size(640, 640)
_GRID_ROWS = 300  # fewer show no order


class DecodedBoxes(msgspec.Struct, frozen=True):
    decode: decoders.Decoded
    in_grid_order: bool  # the rows sweep the input line by line, which no codes do
    is_final: bool  # they are the model's final detections, with one row for an object
    by_score: bool  # they are sorted by it
    reach: tuple[float, float]  # how far the centres go across and down, in their own unit
    grid_size: Size | None  # an input on whose usual grids the rows lie

    def codings(self, size: Size | None) -> list[BoxCoding]:
        penalty = when(not (self.in_grid_order or self.by_score or self.is_final), penalties.ROWS_IN_NO_ORDER)
        coding = BoxCoding(input_size=size or self.size, anchors=None, decode=self.decode, penalty=penalty)
        if self.in_grid_order:
            return [coding]
        return [coding, coding.but(penalties.SWAPPED_DECODED_AXES, decode=swapped(self.decode))]

    @property
    def size(self) -> Size:
        """The likeliest input. Only its shape can be known from fractions, and a few boxes show only a least size."""
        if self.grid_size or self.decode.unit == "normalized":
            return self.grid_size or _ANY
        if self.in_grid_order:
            return Size(*(max(round(side / 32), 1) * 32 for side in self.reach))
        return next((Size(side, side) for side in known.SQUARE_INPUTS if side >= max(self.reach)), _ANY)

    def contradicts(self, size: Size) -> bool:
        """Whether the boxes cannot come from an input of this size. Fractions fit any of the right shape."""
        ratios = np.log(np.divide((size.width, size.height), (self.size.width, self.size.height)))
        if self.decode.unit == "normalized":
            return bool(self.grid_size and abs(ratios[0] - ratios[1]) > thresholds.OTHER_SHAPE)
        if self.in_grid_order:
            return bool(abs(ratios).max() > (thresholds.OTHER_GRID if self.grid_size else thresholds.OTHER_REACH))
        return max(self.reach[0] / size.width, self.reach[1] / size.height) > 1 + thresholds.OVERHANG


def find_decoded(reading: Reading) -> DecodedBoxes | None:
    """Return what the codes are, if they are boxes already."""
    frames = reading.frames[:4]
    table = np.concatenate([each.codes[np.isfinite(each.scores[:, 0]), :4] for each in frames]).astype(np.float64)
    table = table[table.any(axis=1)]  # without padding
    if reading.bins > 1 or not len(table) or (table[:, 2:] < 0).mean() > thresholds.SOME or are_undecoded(table):
        return None
    corners, by_score = are_corners(table), _is_by_score(reading)
    centres, first_frame = _centres(table, corners), _centres(frames[0].codes, corners)
    slow = slow_axis(first_frame) if reading.rows >= _GRID_ROWS and not by_score else None
    in_grid_order, few = slow is not None, reading.rows <= thresholds.FEW_ROWS or by_score
    if (unit := _unit(centres, in_grid_order, few)) is None:
        return None
    y_first = slow == 0 if in_grid_order else corners and unit == "normalized" and _has_classes_apart(reading)
    decode = decoders.Decoded(format="xyxy" if corners else "cxcywh", unit=unit)
    if y_first:
        decode = replace(decode, format=SWAPPED[decode.format])
        centres, first_frame = centres[:, ::-1], first_frame[:, ::-1]
    if in_grid_order:
        reach = np.quantile(centres, (0.1, 0.9), axis=0).sum(axis=0)
        grid_size = _grid_size(first_frame / reach, reach if unit == "pixels" else None)
        return DecodedBoxes(decode, True, False, False, tuple(reach.tolist()), grid_size)
    # Among many rows, a few that see nothing may lie anywhere.
    reach = np.quantile(centres, 1 if by_score or reading.rows <= _GRID_ROWS else thresholds.NEARLY_ALL, axis=0)
    return DecodedBoxes(
        decode, False, few and not _has_duplicates(reading, decode), by_score, tuple(reach.tolist()), None
    )


def _centres(boxes: Array, corners: bool) -> Array:
    return (boxes[:, :2] + boxes[:, 2:4]) / 2 if corners else boxes[:, :2]


def _is_by_score(reading: Reading) -> bool:
    return reading.heads.are_listed or all((np.diff(frame.best) <= 0).all() for frame in reading.frames[:4])


def _has_classes_apart(reading: Reading) -> bool:
    """TensorFlow and Hailo do, and they put y first, in corners that are fractions of the input."""
    return bool(reading.config.tensors.class_ids or reading.heads.are_listed)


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
