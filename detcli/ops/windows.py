"""The windows and shifts of FlowNet's Correlation and Correlation1D layers. ops/correlate.py computes the values."""

import math
from collections.abc import Sequence
from numbers import Integral

import msgspec
import numpy as np
from numpy.typing import NDArray

from detcli.errors import DetcliError

Shape = tuple[int, int, int, int]

LARGEST_SETTING = 1_000_000


class Search(msgspec.Struct, frozen=True, kw_only=True):
    """Where the windows lie and how far they are shifted: all that the output's shape depends on."""

    max_displacement: int
    pad: int = 0
    kernel_size: int = 1
    stride_1: int = 1
    stride_2: int = 1
    dimensions: int | None = None  # default: 1 with a single_direction, else 2
    single_direction: int = 0

    def __post_init__(self) -> None:
        if self.dimensions is None:
            msgspec.structs.force_setattr(self, "dimensions", 1 if self.single_direction else 2)
        ranges = dict.fromkeys(("max_displacement", "pad"), (0, LARGEST_SETTING))
        ranges |= dict.fromkeys(("kernel_size", "stride_1", "stride_2"), (1, LARGEST_SETTING))
        for name, (least, most) in (ranges | {"dimensions": (1, 2), "single_direction": (-1, 1)}).items():
            check_range(name, getattr(self, name), least, most)
            msgspec.structs.force_setattr(self, name, int(getattr(self, name)))  # NumPy's small integers overflow
        if self.kernel_size % 2 == 0:
            raise DetcliError(f"kernel_size must be odd, but it is {self.kernel_size}.")

    @property
    def steps(self) -> tuple[range, range]:
        """The vertical and the horizontal shifts, in units of stride_2. Caffe's "left" omits 0 and goes one further."""
        radius = self.max_displacement // self.stride_2
        both = range(-radius, radius + 1)
        if self.dimensions == 2:
            return both, both
        return range(1), {-1: range(-radius - 1, 0), 0: both, 1: range(radius + 1)}[self.single_direction]

    @property
    def origin(self) -> tuple[int, int]:
        """The top and left of the first window, in the maps' own coordinates."""
        inset = self.max_displacement - self.pad
        return inset if self.dimensions == 2 else 0, inset

    def shifts(self) -> NDArray[np.int32]:
        """Return each output channel's (dy, dx); dx runs fastest."""
        grid = np.meshgrid(*self.steps, indexing="ij")
        return np.asarray(np.stack(grid, axis=-1).reshape(-1, 2) * self.stride_2, np.int32)

    def output_shape(self, first: Sequence[int], second: Sequence[int]) -> Shape:
        """Return the shape of the cost volume of two maps of these shapes."""
        if len(first) != 4 or tuple(first) != tuple(second) or 0 in first:
            raise DetcliError(
                f"expected two feature maps of one shape [B, C, H, W], with no side of 0, but found {list(first)} and "
                f"{list(second)}.",
                "a single map of [C, H, W] needs a batch axis in front." if len(first) == 3 else None,
            )
        top, left = self.origin
        height, width = self._windows(first[2], top), self._windows(first[3], left)
        if min(height, width) < 1:
            raise DetcliError(
                f"no window of kernel_size {self.kernel_size} fits maps {first[2]} high and {first[3]} wide, with "
                f"max_displacement {self.max_displacement} and pad {self.pad}.",
                "lower kernel_size, since 1-D correlation does not pad rows."
                if self.dimensions == 1 and height < 1
                else f"a pad of {self.max_displacement + self.kernel_size // 2} makes room for every position.",
            )
        return first[0], math.prod(map(len, self.steps)), height, width

    def openvino_shape(self, shape: Sequence[int]) -> Shape:
        """Return what OpenVINO's Model Optimizer infers: the 1-D layer's sides, with its unfloored channels squared."""
        radius = self.max_displacement / self.stride_2
        side = radius + 1 if self.single_direction else 2 * radius + 1
        return shape[0], int(side * side), self._windows(shape[2], 0), self._windows(shape[3], self.origin[1])

    def _windows(self, side: int, inset: int) -> int:
        return math.ceil((side - 2 * inset - (self.kernel_size - 1)) / self.stride_1)


def check_range(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise DetcliError(f"{name} must be a whole number from {least} to {most:,}, but it is {value!r}.")
