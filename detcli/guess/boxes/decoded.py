"""Boxes that the model has decoded itself: their format, their unit and the size of the input."""

import math
from collections.abc import Iterator

import msgspec
import numpy as np

from detcli.config.decode import Decoded
from detcli.config.values import Size, Unit
from detcli.core.arrays import Array
from detcli.core.geometry.boxes import to_xyxy
from detcli.core.geometry.overlap import plain_iou
from detcli.guess import known, thresholds
from detcli.guess.boxes.families import Recipe, swapped
from detcli.guess.boxes.grids import regular_pyramids
from detcli.guess.tensors import columns
from detcli.guess.tensors.reading import Reading

_ANY = Size(640, 640)
_GRID_ROWS = 300  # fewer show no order
_SHUFFLED = 0.2  # the penalty of rows that go neither by cell nor by score. Codes in pixels agree well as boxes, too


class DecodedBoxes(msgspec.Struct, frozen=True):
    """`in_order`: the rows sweep the input line by line, which no codes do. `selected`: they are a model's own choice,
    with one row for an object. `reach` is how far the centres go across and down, in their own unit."""

    decode: Decoded
    in_order: bool
    selected: bool
    by_score: bool
    reach: tuple[float, float]
    grid_size: Size | None  # an input on whose usual grids the rows lie

    def recipes(self, size: Size | None) -> Iterator[Recipe]:
        penalty = _SHUFFLED * (not (self.in_order or self.by_score or self.selected))
        recipe = Recipe(input_size=size or self.size, anchors=None, decode=self.decode, penalty=penalty)
        yield recipe
        if not self.in_order:
            yield msgspec.structs.replace(recipe, decode=swapped(self.decode), penalty=penalty + 0.02)

    @property
    def size(self) -> Size:
        """The likeliest input. Only its shape can be known from fractions, and a few boxes show only a least size."""
        if self.grid_size or self.decode.unit == "normalized":
            return self.grid_size or _ANY
        if self.in_order:
            return Size(*(max(round(side / 32), 1) * 32 for side in self.reach))
        return next((Size(side, side) for side in known.SQUARE_INPUTS if side >= max(self.reach)), _ANY)

    def contradicts(self, size: Size) -> bool:
        """Whether the boxes cannot come from an input of this size. Fractions fit any of the right shape."""
        ratios = np.log(np.divide((size.width, size.height), (self.size.width, self.size.height)))
        if self.decode.unit == "normalized":
            return bool(self.grid_size and abs(ratios[0] - ratios[1]) > 0.07)
        if self.in_order:
            return bool(abs(ratios).max() > (0.02 if self.grid_size else 0.15))
        return self.reach[0] > 1.1 * size.width or self.reach[1] > 1.1 * size.height


def find_decoded(reading: Reading) -> DecodedBoxes | None:
    """Return what the codes are, if they are boxes already."""
    readouts = reading.frames[:4]
    table = np.concatenate([each.codes[np.isfinite(each.scores[:, 0]), :4] for each in readouts]).astype(np.float64)
    table = table[table.any(axis=1)]  # without padding
    by_score = all((np.diff(readout.best) <= 0).all() for readout in readouts) or bool(reading.heads.listed_classes)
    if reading.bins > 1 or not len(table) or (table[:, 2:] < 0).mean() > 0.1 or columns.are_undecoded(table):
        return None
    corners = columns.are_corners(table)
    centres, frame = (
        (each[:, :2] + each[:, 2:4]) / 2 if corners else each[:, :2] for each in (table, readouts[0].codes)
    )
    low, middle, high = np.quantile(centres, (0.03, 0.5, 0.97), axis=0)
    if (high <= 0).any() or (low < -0.1 * high).any() or (middle < 0.15 * high).any():
        return None
    unit: Unit = "pixels" if high.max() > 4 * thresholds.PIXELS else "normalized"
    slow = columns.slow_axis(frame)
    in_order = reading.rows >= _GRID_ROWS and not by_score and slow is not None
    few = reading.rows <= thresholds.FEW_ROWS or by_score
    if unit == "normalized" and not in_order and not (few and 0.1 < high.max() < 1.1):
        return None
    # Without an order to go by: TensorFlow and Hailo put y first, in corners that are fractions of the input.
    apart = bool(reading.config.tensors.class_ids or reading.heads.listed_classes)
    y_first = bool(slow == 0 if in_order else corners and unit == "normalized" and apart)
    decode = Decoded(format=(("cxcywh", "cycxhw"), ("xyxy", "yxyx"))[corners][y_first], unit=unit)
    # Among many rows, a few that see nothing may lie anywhere.
    furthest = np.quantile(centres, 1 if by_score or reading.rows <= _GRID_ROWS else 0.9, axis=0)
    reach = np.quantile(centres, (0.1, 0.9), axis=0).sum(axis=0) if in_order else furthest
    order = -1 if y_first else 1
    reach, frame = reach[::order], frame[:, ::order]
    grid_size = _grid_size(frame / reach, reach if unit == "pixels" else None) if in_order else None
    selected = few and not in_order and not _repeat(reading, decode)
    return DecodedBoxes(decode, in_order, selected, by_score, tuple(reach.tolist()), grid_size)


def _grid_size(centres: Array, pixels: Array | None) -> Size | None:
    """Return the input of the usual pyramid whose finest cells lie under the first rows' centres."""
    found = []
    for pyramid in regular_pyramids(len(centres)):
        size, level = pyramid.input_size, pyramid.levels[0]
        if pixels is not None and abs(np.log(pixels / (size.width, size.height))).max() > 0.12:
            continue
        across, down = level.grid.width, level.grid.height
        cells = np.arange(0, across * down, 3)
        places = (np.column_stack([cells % across, cells // across]) + 0.5) / (across, down)
        for step in {1, level.per_cell}:
            miss = np.median(abs(centres[cells * step] - places).max(axis=1))
            found.append((round(float(miss), 2), abs(math.log(level.stride[0] / 8)), size.width, size.height))
    return Size(*min(found)[2:]) if found and min(found)[0] < 0.05 else None


def _repeat(reading: Reading, decode: Decoded) -> bool:
    """Whether most confident rows have a twin, so that NMS is still due."""
    top, pairs = reading.top, reading.top.confident_pairs
    boxes, confident = to_xyxy(top.codes[:, :4], decode.format), top.scores >= thresholds.CONFIDENT
    twins = pairs.most(plain_iou(boxes[pairs.first], boxes[pairs.second]) > 0.75, len(boxes))
    return bool(confident.sum() >= thresholds.SUPPORT and twins[confident].mean() >= 0.75)
