"""One array, read in its layout and with its quantization, as a head."""

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config.tensors import Tensor
from detcli.config.values import Quantization
from detcli.core.arrays import Array, Indices, squeezed_shape
from detcli.core.tensors.heads import Head, Packing
from detcli.errors import DetcliError

STORED_TYPES = ("float32", "float16", "float64", "uint8", "int8", "uint16", "int16", "int32")
WHOLE_ROLES = ("class_ids", "batch_index", "count")  # their integers need no scale, and may be int64

# Rows are a grid of one line, the classes of by_class are its anchors, and B is the blocks of channels.
_AXES = {"NC": "WC", "CN": "CW", "flat": "W", "by_class": "ACW", "CHWC": "BHWC"}
_AXES |= {"list_by_class": "AW", "list_by_score": "W"}


def axes_of(tensor: Tensor) -> str:
    """Return a letter for each axis of one frame."""
    return _AXES.get(tensor.layout, tensor.layout)


def fit_rank(array: Array, rank: int) -> Array:
    """Drop surplus axes of size 1, the leading ones first."""
    surplus = [axis for axis, size in enumerate(array.shape) if size == 1][: max(array.ndim - rank, 0)]
    return array.reshape(squeezed_shape(array.shape, surplus)) if surplus else array


def has_batch_axis(tensor: Tensor, array: Array) -> bool:
    """Whether the array has more axes than its layout, even without those of size 1."""
    return len(squeezed_shape(array.shape)) > len(axes_of(tensor))


class Cells(msgspec.Struct, frozen=True, eq=False):
    """An array as a grid of cells, in elements. `offsets` is [anchors, channels], from the start of a cell."""

    height: int
    width: int
    line_stride: int
    cell_stride: int
    offsets: Indices

    @staticmethod
    def of(array: Array, axes: str) -> "Cells":
        sizes = dict.fromkeys("HAB", 1) | dict(zip(axes, array.shape, strict=True))
        # NumPy gives an axis of size 1 any stride that it likes.
        steps = dict.fromkeys("HAB", 0) | {
            axis: step // array.itemsize * (sizes[axis] > 1) for axis, step in zip(axes, array.strides, strict=True)
        }
        anchors, blocks, channels = (np.arange(sizes[axis]) * steps[axis] for axis in "ABC")
        offsets = np.add.outer(anchors, np.add.outer(blocks, channels).reshape(-1))
        return Cells(sizes["H"], sizes["W"], steps["H"], steps["W"], offsets)

    @property
    def channels(self) -> int:
        return int(self.offsets.shape[1])


def make_head(index: int, tensor: Tensor, role: str, array: Array, cells: Cells, anchor_major: bool = True) -> Head:
    """Return plain strides where they can describe the cells, since those are the quickest to read."""
    quantization, dtype = quantization_of(tensor, role, array), array.dtype.name
    start = int(cells.offsets[0, 0]) if cells.offsets.size else 0
    offsets = cells.offsets - start
    anchors, channels = offsets.shape
    anchor_step = int(offsets[1, 0]) if anchors > 1 and channels else 0
    channel_step = int(offsets[0, 1]) if anchors and channels > 1 else 1
    even = np.array_equal(offsets, np.add.outer(np.arange(anchors) * anchor_step, np.arange(channels) * channel_step))
    one_run = cells.width == 1 or cells.height == 1 or cells.line_stride == cells.width * cells.cell_stride
    axes = [(cells.height * cells.width, cells.cell_stride or cells.line_stride), (anchors, anchor_step)]
    outer, inner = axes[::-1] if anchor_major else axes
    if even and not quantization.per_channel and (one_run or anchors == 1):
        if not one_run:
            outer, inner = (cells.height, cells.line_stride), (cells.width, cells.cell_stride)
        shape, strides = (outer[0], inner[0], channels), (outer[1], inner[1], channel_step or 1)
        return Head(index, dtype, start, shape, strides, quantization.scales[0], quantization.zero)
    packing = Packing(
        anchor_major=anchor_major,
        width=cells.width,
        line_stride=cells.line_stride,
        cell_stride=cells.cell_stride,
        offsets=offsets,
        scales=_for_each_channel(tensor, "scale", quantization.scales, offsets),
        zeros=_for_each_channel(tensor, "zero_point", quantization.zeros, offsets),
    )
    return Head(index, dtype, start, (outer[0], inner[0], channels), (0, 0, 0), 1.0, 0, packing=packing)


def with_channels(tensor: Tensor, cells: Cells, chosen: Indices) -> tuple[Tensor, Cells]:
    """Return the tensor and the cells for some of a cell's channels. `chosen` is [anchors, columns]."""
    if (quantization := tensor.quantization) and quantization.per_channel:
        scales = _for_each_channel(tensor, "scale", quantization.scales, cells.offsets)[0, chosen]
        zeros = _for_each_channel(tensor, "zero_point", quantization.zeros, cells.offsets)[0, chosen].astype(int)
        own = replace(quantization, scale=tuple(scales.flat), zero_point=tuple(zeros.flat), offset=0)
        tensor = replace(tensor, quantization=own)
    return tensor, replace(cells, offsets=cells.offsets[0, chosen])


def _for_each_channel(tensor: Tensor, key: str, values: tuple[float, ...], offsets: Indices) -> Array:
    """A list runs over all the channels of a cell, or over those of one anchor."""
    if len(values) not in (1, offsets.shape[1], offsets.size):
        raise DetcliError(
            f"{tensor.title} has {offsets.size} channels, but its quantization.{key} has {len(values)} values.",
            "give one value, or one for each channel; check the tensor's layout too.",
        )
    return np.resize(np.array(values, np.float32), offsets.shape)


def quantization_of(tensor: Tensor, role: str, array: Array) -> Quantization:
    dtype, whole = array.dtype, role in WHOLE_ROLES
    if dtype.name not in STORED_TYPES and not (whole and dtype.name == "int64"):
        raise DetcliError(f"{tensor.title} is {dtype.name}, but one of {', '.join(STORED_TYPES)} is expected.")
    if dtype.kind == "f" or (whole and tensor.quantization is None):
        return Quantization(scale=1.0)
    return integer_quantization(tensor, dtype.name, f"tensors.{role}")


def integer_quantization(tensor: Tensor, dtype: str, key: str) -> Quantization:
    """Return the scale and zero point of an integer tensor, whose settings stand at `key`."""
    quantization = tensor.quantization
    if quantization is None:
        hint = f"set {key}.quantization to the model's own {{scale: ..., zero_point: ...}}."
        if key.startswith("tensors."):
            hint += f" In a list of heads, that is {key}.0.quantization, and so on."
        raise DetcliError(f"{tensor.title} is {dtype}, but the config gives it no scale.", hint)
    if quantization.dtype not in (None, dtype):
        raise DetcliError(
            f"{tensor.title} is {dtype}, but the config's scale and zero point are for {quantization.dtype}.",
            f"set {key}.quantization to your model's dtype, scale and zero_point.",
        )
    return quantization
