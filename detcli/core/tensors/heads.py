"""Where each role's numbers lie in a frame's arrays. Nothing is copied: a head is a set of strides."""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli import limits
from detcli.config.values import Size
from detcli.core.arrays import Array, Floats, Indices, dequantize
from detcli.core.tensors.detection_lists import DetectionList


class Packing(msgspec.Struct, frozen=True, eq=False, kw_only=True):
    """How to read a head that three strides and one scale cannot describe. The tables are [anchors, channels].

    A value is at `cell // width * line_stride + cell % width * cell_stride + offsets[anchor, channel]`.
    """

    anchor_major: bool  # the head's [outer, inner] is [anchors, cells]; else [cells, anchors]
    width: int
    line_stride: int
    cell_stride: int
    offsets: Indices
    scales: Floats
    zeros: Floats

    def columns(self, cut: slice) -> "Packing":
        return replace(self, offsets=self.offsets[:, cut], scales=self.scales[:, cut], zeros=self.zeros[:, cut])

    def starts(self, cells: Indices) -> Indices:
        lines, places = np.divmod(cells, max(self.width, 1))
        return np.asarray(lines * self.line_stride + places * self.cell_stride)

    def read(self, flat: Array, cells: int) -> Floats:
        values = dequantize(flat[np.add.outer(self.starts(np.arange(cells)), self.offsets)], self.scales, self.zeros)
        return values.swapaxes(0, 1) if self.anchor_major else values


class Head(msgspec.Struct, frozen=True):
    """An [outer, inner, channels] view of one array, in elements. Its rows are `outer * inner`, outer first."""

    array: int
    dtype: str
    offset: int
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]
    scale: float
    zero: int
    first_row: int = 0  # within its role
    first_column: int = 0  # within its array's row
    packing: Packing | None = None  # in place of offset, strides, scale and zero
    detection_list: DetectionList | None = None  # the head then lies in the table that this unpacks from the array

    @property
    def rows(self) -> int:
        return self.shape[0] * self.shape[1]

    def columns(self, start: int, count: int) -> "Head":
        offset = self.offset + start * self.strides[2]
        packing = self.packing and self.packing.columns(slice(start, start + count))
        first = self.first_column + start
        return replace(self, offset=offset, shape=(*self.shape[:2], count), first_column=first, packing=packing)

    def _flat(self, arrays: Sequence[Array]) -> Array:
        array = arrays[self.array]
        return (self.detection_list.unpack(array) if self.detection_list else array.reshape(-1))[self.offset :]

    def read(self, arrays: Sequence[Array]) -> Floats:
        with np.errstate(all="ignore"):
            flat = self._flat(arrays)
            if self.packing:
                values = self.packing.read(flat, self.shape[self.packing.anchor_major])
            else:
                steps = [step * flat.itemsize for step in self.strides]
                values = dequantize(np.lib.stride_tricks.as_strided(flat, self.shape, steps), self.scale, self.zero)
        return values.reshape(self.rows, self.shape[2])

    def take(self, arrays: Sequence[Array], rows: Indices) -> Floats:
        """Return some of the head's rows, without reading the others."""
        with np.errstate(all="ignore"):
            flat, places = self._flat(arrays), np.divmod(rows, max(self.shape[1], 1))
            if packing := self.packing:
                anchors, cells = places if packing.anchor_major else places[::-1]
                stored = flat[packing.starts(cells)[:, None] + packing.offsets[anchors]]
                return dequantize(stored, packing.scales[anchors], packing.zeros[anchors])
            starts = places[0] * self.strides[0] + places[1] * self.strides[1]
            return dequantize(flat[starts[:, None] + np.arange(self.shape[2]) * self.strides[2]], self.scale, self.zero)


class Heads(msgspec.Struct, frozen=True):
    """Each role's heads. A role that the model lacks has none."""

    boxes: tuple[Head, ...]
    scores: tuple[Head, ...]
    objectness: tuple[Head, ...] = ()
    keypoints: tuple[Head, ...] = ()
    class_ids: tuple[Head, ...] = ()
    sizes: tuple[Head, ...] = ()
    angle: tuple[Head, ...] = ()
    mask_coefficients: tuple[Head, ...] = ()
    anchors: tuple[Head, ...] = ()  # four columns, or eight with their variances
    batch_index: tuple[Head, ...] = ()
    count: tuple[Head, ...] = ()
    prototypes: tuple[Head, ...] = ()  # a row for each cell of `prototype_grid`, line by line
    prototype_grid: Size | None = None
    grids: tuple[Size | None, ...] = ()  # each array's real cells, where its layout has a grid
    listed_classes: int = 0  # in the layout by_class, the rows fall into this many equal runs, one for each class
    partial: bool = False  # the arrays have unused values, which need not be finite
    padding: float | None = None  # a row whose scores all have this value is unused

    @property
    def rows(self) -> int:
        return sum(head.rows for head in self.scores)

    @property
    def score_columns(self) -> int:
        return self.scores[0].shape[2]

    @property
    def detection_list(self) -> DetectionList | None:
        return self.scores[0].detection_list

    @property
    def are_listed(self) -> bool:
        """Whether the rows are room for an NMS's results, and so nearly all unused."""
        return bool(self.listed_classes or self.detection_list)

    @property
    def class_columns(self) -> int:
        """How many classes there can be, the background among them."""
        if self.class_ids:
            return (self.detection_list and self.detection_list.classes) or limits.CLASSES
        return self.listed_classes or self.score_columns

    @property
    def class_id_slack(self) -> float:
        """How far a class id may be from a whole number: half a step of its quantization, if that is finer than 1."""
        steps = [head.packing.scales.max() if head.packing else head.scale for head in self.class_ids]
        return float(np.float32(0.505 * max(steps))) if steps and max(steps) < 0.99 else 0.0

    @property
    def classes_chosen(self) -> bool:
        """Whether each row comes with its class, and has one score."""
        return bool(self.class_ids or self.listed_classes)


def read(heads: Sequence[Head], arrays: Sequence[Array], rows: Indices | None = None) -> Floats:
    """Return a role's real values, [rows, columns]: of all its rows, or of the given ones."""
    if rows is None:
        return np.concatenate([head.read(arrays) for head in heads])
    table = np.empty((len(rows), heads[0].shape[2]), np.float32)
    for head in heads:
        own = (rows >= head.first_row) & (rows < head.first_row + head.rows)
        table[own] = head.take(arrays, rows[own] - head.first_row)
    return table


def read_codes(heads: Heads, arrays: Sequence[Array]) -> Floats:
    """Return each row's box codes, with its sizes where those are a role of their own."""
    codes = read(heads.boxes, arrays)
    return np.hstack([codes, read(heads.sizes, arrays)]) if heads.sizes else codes
