"""Instance masks, each cut to a window of its image: as pixels from the engines, and as run-length codes from files."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli import limits
from detcli.config.values import Size
from detcli.core import run_lengths
from detcli.core.arrays import Array, Indices
from detcli.errors import DetcliError
from detcli.native import kernels

Patch = tuple[int, int, NDArray[np.bool_]]  # the left and the top of a window, and its [height, width] pixels


_LONGEST_SIDE = 2**31 - 1  # as for any Size


class Masks:
    """A mask for each detection, all in an image of `size`. Outside its window a mask is empty."""

    def __init__(self, size: Size, windows: NDArray[np.int32], pixels: NDArray[np.uint8]) -> None:
        self.size, self._windows, self._pixels = size, windows, pixels

    @property
    def windows(self) -> NDArray[np.int32]:
        """[K, 4]: x1, y1, x2, y2, inside the image; x2 and y2 are one past the last pixel."""
        return self._windows

    @property
    def pixels(self) -> NDArray[np.uint8]:
        """0 or 1: one window after another, each row by row."""
        return self._pixels

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, which: Array | slice | int) -> "Masks":
        patches = self.patches()
        return Masks.from_patches(self.size, [patches[index] for index in np.atleast_1d(np.arange(len(self))[which])])

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of `dense()`."""
        return len(self), self.size.height, self.size.width

    def patches(self) -> list[Patch]:
        """Return each mask as (left, top, the booleans of its window)."""
        patches, start = [], 0
        for left, top, right, bottom in self.windows.tolist():
            end = start + (bottom - top) * (right - left)
            patches.append((left, top, self.pixels[start:end].view(bool).reshape(bottom - top, right - left)))
            start = end
        return patches

    def areas(self) -> Indices:
        """Return the number of pixels that are set in each mask."""
        return np.array(list(map(run_lengths.area, self.codes())), np.int64)

    def dense(self) -> NDArray[np.bool_]:
        """Return the whole masks, [K, height, width]."""
        whole = np.zeros(self.shape, bool)
        for mask, (left, top, patch) in zip(whole, self.patches(), strict=True):
            mask[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
        return whole

    def codes(self) -> list[str]:
        """Return the text of each mask's run-length code."""
        if kernels:
            return list(kernels.run_lengths(self.windows, self.pixels, self.size.width, self.size.height))
        return [run_lengths.from_patch(*patch, self.size) for patch in self.patches()]

    def coded(self) -> "Masks":
        """Return the same masks as run-length codes, which are small to keep."""
        return _CodedMasks(self.size, self.codes())

    def rle(self) -> list[dict[str, Any]]:
        """Return each mask in COCO's run-length code: `{"size": [height, width], "counts": "..."}`."""
        return [{"size": [int(self.size.height), int(self.size.width)], "counts": code} for code in self.codes()]

    @staticmethod
    def from_patches(size: Size, patches: Sequence[Patch]) -> "Masks":
        windows = [(left, top, left + patch.shape[1], top + patch.shape[0]) for left, top, patch in patches]
        pixels = np.concatenate([np.empty(0, bool), *(patch.reshape(-1) for _, _, patch in patches)])
        return Masks(size=size, windows=np.array(windows, np.int32).reshape(-1, 4), pixels=pixels.view(np.uint8))

    @staticmethod
    def from_dense(whole: Array) -> "Masks":
        """Make masks from [K, height, width] values, where anything but 0 is set."""
        patches: list[Patch] = []
        for mask in np.asarray(whole, bool):
            rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
            left, top, right, bottom = (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1) if len(rows) else (0,) * 4
            patches.append((int(left), int(top), mask[top:bottom, left:right]))
        return Masks.from_patches(Size(width=whole.shape[2], height=whole.shape[1]), patches)

    @staticmethod
    def from_rle(codes: Iterable[Mapping[str, Any]]) -> "Masks":
        """Make masks from one or more run-length codes of one size, whose `counts` are text or lists of numbers."""
        codes = list(codes)
        sizes = {tuple(code["size"]) for code in codes}
        if len(sizes) != 1:
            raise DetcliError(f"a frame's masks must all have one size, but they have {len(sizes)} sizes.")
        sides = sizes.pop()
        if len(sides) != 2 or min(sides) < 1 or max(sides) > _LONGEST_SIDE:
            raise DetcliError(f"a mask's size is {list(sides)}, but its image's [height, width] is expected.")
        size = Size(width=sides[1], height=sides[0])
        return _CodedMasks(size, [run_lengths.checked(code["counts"], size) for code in codes])

    @staticmethod
    def join(parts: Sequence["Masks"]) -> "Masks":
        """Return the masks of one or more parts, which have one size, in turn."""
        if all(isinstance(part, _CodedMasks) for part in parts):
            return _CodedMasks(parts[0].size, [code for part in parts for code in part.codes()])
        return Masks.from_patches(parts[0].size, [patch for part in parts for patch in part.patches()])


class _CodedMasks(Masks):
    """Masks that stay run-length codes. Their pixels are made whenever they are asked for, and are not kept."""

    def __init__(self, size: Size, codes: list[str]) -> None:
        self.size, self._codes = size, codes

    @property
    def windows(self) -> NDArray[np.int32]:
        return np.array([run_lengths.window(code, self.size.height) for code in self._codes], np.int32).reshape(-1, 4)

    @property
    def pixels(self) -> NDArray[np.uint8]:
        return Masks.from_patches(self.size, self.patches()).pixels

    def __len__(self) -> int:
        return len(self._codes)

    def __getitem__(self, which: Array | slice | int) -> Masks:
        return _CodedMasks(self.size, [self._codes[at] for at in np.atleast_1d(np.arange(len(self))[which]).tolist()])

    def patches(self) -> list[Patch]:
        check_windows(self.windows)
        return [run_lengths.to_patch(code, self.size.height) for code in self._codes]

    def codes(self) -> list[str]:
        return self._codes


def check_windows(windows: NDArray[np.int32]) -> None:
    check_total(sum((right - left) * (bottom - top) for left, top, right, bottom in windows.tolist()))


def check_total(pixels: int) -> None:
    if pixels > limits.MASK_PIXELS:
        raise DetcliError(
            f"the boxes of this frame's masks cover more than the limit of {limits.MASK_PIXELS:,} pixels in all.",
            "raise nms.score_threshold, or lower nms.max_detections.",
        )
