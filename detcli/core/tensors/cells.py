"""One array as a grid of cells: which axis is which, and what of it is only padding."""

import math

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli import limits
from detcli.config.schema import Config
from detcli.config.tensors import Tensor
from detcli.config.values import Size
from detcli.core.anchors.table import Level
from detcli.core.arrays import Array, squeezed_shape
from detcli.core.tensors.layouts import Cells, axes_of, fit_rank
from detcli.errors import DetcliError

_LINE_BYTES = 8  # Hailo's devices pad each line of an HCW tensor to a multiple of this
_ONE_COLUMN_ROLES = ("scores", "objectness", "class_ids", "angle", "batch_index")  # which then need no axis for it


class Source(msgspec.Struct, frozen=True, eq=False):
    """One of a frame's arrays, and what the rest of the config says of it."""

    index: int
    role: str
    tensor: Tensor
    array: Array  # with the shape and strides that the tensor states
    start: int  # elements before its first value
    level: Level | None = None
    rows: int | None = None  # where they are known without its shape

    @property
    def name(self) -> str:
        return f"{self.tensor.title} {list(self.array.shape)}"

    @property
    def as_read(self) -> str:
        return f"{self.name} read as {self.tensor.layout}"


def cells_of(source: Source, config: Config, box_width: int) -> Cells:
    """Return the array's real cells and channels. `box_width` is the columns of one box, with its keypoints."""
    array, axes = _with_axes(source, config, box_width)
    if math.prod(size or 1 for size, axis in zip(array.shape, axes, strict=True) if axis in "ABC") > limits.ANCHORS:
        raise DetcliError(
            f"{source.as_read} has more columns than the limit of {limits.ANCHORS:,}.",
            "check the tensor's layout; if all its rows are on one axis, set the layout to flat.",
        )
    cells, channels = Cells.of(array, axes), source.tensor.channels
    if (channels or 0) > cells.channels:
        raise DetcliError(
            f"{source.as_read} has {cells.channels} channels, but the config sets its channels to {channels}."
        )
    cells = replace(cells, offsets=cells.offsets[:, :channels] + source.start)
    if "H" not in axes:
        return cells
    width, height = _real_grid(source, cells.width, cells.height, config.model.input_size)
    return replace(cells, width=width, height=height)


def cell_count(tensor: Tensor, array: Array) -> int:
    """Return the real cells of an array in the layout of a grid, and 0 for any other."""
    if tensor.grid:
        return tensor.grid.width * tensor.grid.height
    axes = axes_of(tensor)
    sizes = dict(zip(axes, fit_rank(array, len(axes)).shape, strict=False))
    return int(sizes.get("H", 0) * sizes.get("W", 0))


def has_variances(source: Source) -> bool:
    """Whether these are Caffe's priors: a plane of corners, and one of variances."""
    return source.role == "anchors" and squeezed_shape(source.array.shape) == (2, 4 * (source.rows or 0))


def _with_axes(source: Source, config: Config, box_width: int) -> tuple[Array, str]:
    """Return a view of the array, and a letter for each of its axes."""
    role, layout = source.role, source.tensor.layout
    if has_variances(source):
        return source.array.reshape(2, -1, 4), "BWC"
    axes = _axes(source, config, box_width)
    array = fit_rank(source.array, len(axes))
    if axes == "WC" and array.shape == (0,):  # no detections, as `np.array([])` holds them
        return array.reshape(0, 0), axes
    if "C" in axes and role in _ONE_COLUMN_ROLES:
        if layout == "NC" and array.shape == (1, source.rows):
            array = array[0]
        if array.ndim == len(axes) - 1:
            array = np.expand_dims(array, axes.index("C"))
    one_row = config.tensors.has("class_ids") if role == "fused" else array.size == box_width and not config.anchors
    if layout == "NC" and array.ndim == 1 and one_row:
        array = array[np.newaxis]  # a frame of one detection, as one line of text gives it
    if array.ndim != len(axes):
        per_class = role == "boxes" and array.ndim == 3 and array.shape[0] == source.rows
        raise DetcliError(
            f"{source.name} does not fit the layout {layout}, which has {len(axes)} "
            f"{'axes' if len(axes) > 1 else 'axis'} for one frame.",
            "if each class has a box of its own, set decode.per_class to true."
            if per_class
            else "set the tensor's layout (NC, CN, CHW, HWC, flat, ...); `detcli inspect` shows what a dump holds.",
        )
    return (_unflatten(source, array, config, box_width), "WC") if axes == "W" else (array, axes)


def _axes(source: Source, config: Config, box_width: int) -> str:
    """Columns may come on two axes: a box for each class as [classes, 4], and keypoints as [points, values]."""
    shape, layout, points = source.array.shape, source.tensor.layout, config.keypoints
    pair = (points.count, points.values) if points and source.role == "keypoints" else None
    if len(shape) >= 3 and layout == "CN" and shape[-3:-1] == pair:
        return "BCW"
    if len(shape) >= 3 and layout == "NC" and source.rows in (None, shape[-3]):
        box_for_each_class = source.role == "boxes" and config.decode.per_class and shape[-1] == box_width
        if shape[-2:] == pair or box_for_each_class:
            return "WBC"
    return axes_of(source.tensor)


def _unflatten(source: Source, array: Array, config: Config, box_width: int) -> Array:
    rows = source.rows
    if rows is None and source.role == "boxes" and not config.decode.per_class:
        rows = array.size // box_width
    if rows is None:
        raise DetcliError(f"{source.name} is flat, and the config does not give its number of rows.", "use layout NC.")
    if array.size % rows if rows else array.size:
        raise DetcliError(
            f"{source.name} has {array.size} values, which is not a multiple of the {rows} anchors.",
            "check model.input_size and the anchors against the exported model.",
        )
    return array.reshape(rows, array.size // rows if rows else 0)


def _real_grid(source: Source, width: int, height: int, input_size: Size) -> tuple[int, int]:
    """Return a head's grid without any padding, after checking it against the anchors and its stride."""
    tensor = source.tensor
    expected = [source.level.grid] if source.level else []
    if tensor.stride:
        expected.append(Size(-(-input_size.width // tensor.stride), -(-input_size.height // tensor.stride)))
    if tensor.grid:
        if tensor.grid.width > width or tensor.grid.height > height:
            raise DetcliError(
                f"{source.as_read} has a grid of {width}x{height}, but the config sets its grid to {tensor.grid}."
            )
        width, height = tensor.grid.width, tensor.grid.height
    elif expected and tensor.layout == "HCW":
        step = max(_LINE_BYTES // source.array.itemsize, 1)
        width = expected[0].width if width == -(-expected[0].width // step) * step else width
    for grid in expected:
        if (grid.width, grid.height) != (width, height):
            raise _wrong_grid(source, width, height, grid, input_size)
    return width, height


def _wrong_grid(source: Source, width: int, height: int, expected: Size, input_size: Size) -> DetcliError:
    found, remedy = f"{source.as_read} has a grid of {width}x{height}", f"set the tensor's grid to {expected}"
    may_be_padded = width >= expected.width and height >= expected.height and not source.tensor.grid
    if may_be_padded and height == expected.height:
        return DetcliError(
            f"{found}, so each line has {width - expected.width} more cells than this head's {expected}.",
            f"drivers pad lines in this way: {remedy}. If those cells are real, the input is wider than {input_size}.",
        )
    hint = "check model.input_size, the tensor's layout and stride, and the order of the heads."
    return DetcliError(
        f"{found}, but an input of {input_size} gives this head {expected}.",
        f"{hint} If the further cells are padding, {remedy}." if may_be_padded else hint,
    )
