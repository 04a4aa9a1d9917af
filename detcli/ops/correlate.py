"""The cost volume of two feature maps, as in FlowNet's Correlation and Correlation1D layers."""

import math
import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from detcli import limits, native
from detcli.core.arrays import Floats
from detcli.errors import DetcliError
from detcli.ops.windows import LARGEST_SETTING, Search, Shape, check_range

Comparison = Literal["multiply", "subtract"]

MOST_SHIFTS = 1_000_000


def correlate(
    first: ArrayLike,
    second: ArrayLike,
    *,
    max_displacement: int,
    pad: int = 0,
    kernel_size: int = 1,
    stride_1: int = 1,
    stride_2: int = 1,
    type: Comparison = "multiply",
    absolute: bool = False,
    dimensions: int | None = None,
    single_direction: int = 0,
    engine: native.Engine | None = None,
    jobs: int | None = None,
) -> Floats:
    """Return the float32 cost volume [B, shifts, height, width] of two feature maps of one shape [B, C, H, W].

    Each value is the mean, over a window of `kernel_size` squared and all channels, of `a * b` (multiply) or
    `abs(a - b)` (subtract), where `b` is from `second`, shifted by multiples of `stride_2` up to `max_displacement`.
    Windows lie `stride_1` apart, on maps with `pad` zeros around them. `absolute` takes the magnitude of the mean.

    With `dimensions=1`, shifts and padding are horizontal only, and `single_direction` keeps the shifts to the left
    (-1) or to the right (1). It makes 1 the default; with `dimensions=2` it has no effect, as in Caffe. `jobs` threads,
    by default one a core, share the native engine's work.
    """
    search = Search(
        max_displacement=max_displacement,
        pad=pad,
        kernel_size=kernel_size,
        stride_1=stride_1,
        stride_2=stride_2,
        dimensions=dimensions,
        single_direction=single_direction,
    )
    if type not in ("multiply", "subtract"):
        raise DetcliError(f'there is no correlation type "{type}".', "the choices are multiply and subtract.")
    if jobs is not None:
        check_range("jobs", jobs, 1, LARGEST_SETTING)
    engine = native.choose_engine(engine)
    first, second = np.asarray(first), np.asarray(second)
    shape = search.output_shape(first.shape, second.shape)
    _check_size(search, first.shape, shape)

    maps = _as_floats(first, "first"), _as_floats(second, "second")
    out = np.empty(shape, np.float32)
    task = (*maps, out, search.shifts(), *search.origin, search.kernel_size, search.stride_1)
    if engine == "native":
        cores = os.cpu_count() or 1
        native.kernels.correlate(*task, type == "subtract", bool(absolute), min(int(jobs or cores), cores))
    else:
        _correlate(*task, type == "subtract", absolute)
    return out


def _check_size(search: Search, maps: Sequence[int], shape: Shape) -> None:
    most = f"the limit is {limits.TENSOR_BYTES >> 20} MiB"
    hint = "lower max_displacement or pad, raise a stride, or split the batch."
    if 4 * math.prod(shape) > limits.TENSOR_BYTES:
        raise DetcliError(f"the output {list(shape)} would take {math.prod(shape) >> 18:,} MiB; {most}.", hint)
    if shape[1] > MOST_SHIFTS:
        raise DetcliError(f"the output would have {shape[1]:,} channels; the limit is {MOST_SHIFTS:,}.", hint)
    reached = [
        (windows - 1) * search.stride_1 + search.kernel_size + (len(steps) - 1) * search.stride_2
        for windows, steps in zip(shape[2:], search.steps, strict=True)
    ]
    padded = [maps[1], *reached]
    if 4 * math.prod(padded) > limits.TENSOR_BYTES:
        raise DetcliError(f"a padded map {padded} would take {math.prod(padded) >> 18:,} MiB; {most}.", hint)


def _as_floats(array: NDArray[Any], which: str) -> Floats:
    if array.dtype.kind not in "fiu":
        raise DetcliError(f"the {which} feature map must hold real numbers, but its type is {array.dtype}.")
    with np.errstate(over="ignore"):
        floats: Floats = np.require(array, np.float32, ["C", "A"])
    if not np.isfinite(floats).all():
        raise DetcliError(f"the {which} feature map holds NaN, or values that are infinite in float32.")
    return floats


def _correlate(
    first: Floats,
    second: Floats,
    out: Floats,
    shifts: NDArray[np.int32],
    top: int,
    left: int,
    kernel_size: int,
    stride: int,
    subtract: bool,
    absolute: bool,
) -> None:
    """The native kernel's twin."""
    height, width = ((windows - 1) * stride + kernel_size for windows in out.shape[2:])
    (least_dy, least_dx), (range_y, range_x) = shifts.min(axis=0).tolist(), np.ptp(shifts, axis=0).tolist()
    for one, other, volume in zip(first, second, out, strict=True):
        fixed = _region(one, top, left, height, width)
        searched = _region(other, top + least_dy, left + least_dx, height + range_y, width + range_x)
        for plane, (y, x) in zip(volume, (shifts - (least_dy, least_dx)).tolist(), strict=True):
            moved = searched[:, y : y + height, x : x + width]
            costs = np.abs(fixed - moved).sum(axis=0) if subtract else np.einsum("chw,chw->hw", fixed, moved)
            for axis in (0, 1):
                costs = np.lib.stride_tricks.sliding_window_view(costs, kernel_size, axis).sum(axis=-1)
            plane[:] = costs[::stride, ::stride] / (kernel_size**2 * len(one))
    if absolute:
        np.abs(out, out=out)


def _region(planes: Floats, top: int, left: int, height: int, width: int) -> Floats:
    """Return a part of [C, H, W], with zeros where it lies outside."""
    region = np.zeros((len(planes), height, width), np.float32)
    inside = planes[:, max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    y, x = max(-top, 0), max(-left, 0)
    region[:, y : y + inside.shape[1], x : x + inside.shape[2]] = inside
    return region
