"""Masks from coefficients and prototypes, as Ultralytics makes them. Only the pixels under a box are worked out.

A logit is the running float32 sum of each coefficient times its prototype. The logits are resized once or twice,
bilinearly, and a pixel is set where its logit is above 0.
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from detcli.config.schema import Config, Resize
from detcli.config.values import Size
from detcli.core.arrays import Array, Floats, Indices
from detcli.core.masks import Masks, check_total

_INPUT_PIXELS = 4  # for each sample of a prototype: Ultralytics 8.4 takes this for granted when it removes the padding


class Masking(msgspec.Struct, frozen=True, kw_only=True):
    """The `masks` section, settled for one grid of prototypes."""

    grid: Size
    input_size: Size
    resize: Resize
    crop_first: bool  # at the input's size, the logits are cropped and then resized (Ultralytics 8.3)
    truncate: bool  # at the photo's size, the padding is truncated to whole samples (Ultralytics 8.3)

    @property
    def warning(self) -> str | None:
        """Prototypes cover the input, so they have its shape, give or take a cell."""
        grid, size = self.grid, self.input_size
        if abs(grid.width * size.height - grid.height * size.width) <= max(size.width, size.height):
            return None
        return (
            f"the prototypes are {grid}, which is not the shape of the {size} input, so the masks will be distorted. "
            "Check model.input_size and the prototypes' layout; if their lines are padded, give their stride."
        )

    @staticmethod
    def of(config: Config, grid: Size | None) -> "Masking | None":
        if config.masks is None or grid is None:
            return None
        crop_first = config.masks.crop == "before_resize"
        return Masking(
            grid=grid,
            input_size=config.model.input_size,
            resize=config.model.resize,
            crop_first=crop_first,
            truncate=crop_first or config.model.rounding == "padding",
        )


class Axis(msgspec.Struct, frozen=True):
    """Along one axis, the `count` samples from `start` are resized to `size`."""

    start: int
    count: int
    size: int

    def sources(self, samples: range) -> tuple[Indices, Indices, Floats]:
        """Return the two samples that each of these blends, and the share of the second."""
        centres = np.arange(samples.start, samples.stop).astype(np.float32) + np.float32(0.5)
        places = np.maximum(np.float32(self.count / self.size) * centres - np.float32(0.5), np.float32(0))
        low = np.minimum(places.astype(np.int64), self.count - 1)
        return low + self.start, np.minimum(low + 1, self.count - 1) + self.start, places - low.astype(np.float32)

    def reached_by(self, sources: range) -> range:
        """Return the samples that blend any of these."""
        low, high, _ = self.sources(range(self.size))
        return range(int(np.searchsorted(high, sources.start)), int(np.searchsorted(low, sources.stop)))


Stage = tuple[Axis, Axis]  # x, y
Window = tuple[range, range]  # columns, rows


def make_masks(masking: Masking, prototypes: Floats, coefficients: Floats, xyxy: Floats, photo: Size | None) -> Masks:
    """`prototypes` is [cells, count]. The boxes are in the masks' pixels: those of `photo`, or else the input's."""
    grid, size = masking.grid, photo or masking.input_size
    planes = np.ascontiguousarray(prototypes.T).reshape(-1, grid.height, grid.width)
    stages = _to_photo(masking, photo) if photo else [_whole(grid, size)]
    crop_first = masking.crop_first and not photo
    if crop_first:
        shrink = np.array([grid.width / size.width, grid.height / size.height] * 2, np.float32)
        crops = [_under(box * shrink, grid) for box in xyxy]
        windows = [(stages[0][0].reached_by(columns), stages[0][1].reached_by(rows)) for columns, rows in crops]
    else:
        crops, windows = [(range(grid.width), range(grid.height))] * len(xyxy), [_under(box, size) for box in xyxy]
    windows = [window if all(window + crop) else (range(0),) * 2 for window, crop in zip(windows, crops, strict=True)]
    check_total(sum(len(columns) * len(rows) for columns, rows in windows))
    patches = []
    for weights, window, crop in zip(coefficients, windows, crops, strict=True):
        logits = resized_logits(planes, weights, stages, window, crop) if all(window) else np.empty((0, 0))
        patches.append((window[0].start, window[1].start, logits > 0))
    return Masks.from_patches(size, patches)


def _under(xyxy: Floats, size: Size) -> Window:
    """Return the pixels with x1 <= column < x2 and y1 <= row < y2."""
    left, top, right, bottom = np.clip(np.ceil(xyxy), 0, [size.width, size.height] * 2).astype(int).tolist()
    return range(left, right), range(top, bottom)


def resized_logits(planes: Floats, weights: Floats, stages: Sequence[Stage], window: Window, crop: Window) -> Floats:
    """Return a window of the logits after all the stages. Before the first, they are 0 outside `crop`."""
    columns, rows = window
    if not stages:
        logits = np.zeros((len(rows), len(columns)), np.float32)
        for weight, plane in zip(weights, planes[:, rows.start : rows.stop, columns.start : columns.stop], strict=True):
            logits += weight * plane
        return np.where(np.outer(np.isin(rows, crop[1]), np.isin(columns, crop[0])), logits, np.float32(0))
    (left, right, across), (top, bottom, down) = stages[-1][0].sources(columns), stages[-1][1].sources(rows)
    needed = range(left[0], right[-1] + 1), range(top[0], bottom[-1] + 1)
    source = resized_logits(planes, weights, stages[:-1], needed, crop)
    lines = _blend(source[:, left - left[0]], source[:, right - left[0]], across)
    return _blend(lines[top - top[0]], lines[bottom - top[0]], down[:, np.newaxis])


def _blend(first: Array, second: Array, share: Floats) -> Floats:
    blended: Floats = first * (np.float32(1) - share) + second * share
    return blended


def _whole(source: Size, target: Size) -> Stage:
    return Axis(0, source.width, target.width), Axis(0, source.height, target.height)


def _to_photo(masking: Masking, photo: Size) -> list[Stage]:
    """Ultralytics 8.4 first makes the grid 2 or 4 times finer, where the padding is then a whole number of samples."""
    grid, centred = masking.grid, masking.resize == "letterbox"
    if masking.resize == "stretch":
        return [_whole(grid, photo)]
    if masking.truncate:
        return [without_padding(grid, photo, centred, truncate=True)]
    finest = Size(grid.width * _INPUT_PIXELS, grid.height * _INPUT_PIXELS)
    x, y = without_padding(finest, photo, centred)
    factor = _INPUT_PIXELS // math.gcd(_INPUT_PIXELS, x.start, x.count, y.start, y.count)
    fine = Size(grid.width * factor, grid.height * factor)
    unpadding = without_padding(fine, photo, centred)
    return [_whole(grid, fine), unpadding] if factor > 1 else [unpadding]


def without_padding(grid: Size, photo: Size, centred: bool, truncate: bool = False) -> Stage:
    """Return the resize from the photo's part of a letterboxed grid to the photo. The arithmetic is float64."""
    gain = min(grid.height / photo.height, grid.width / photo.width)

    def axis(samples: int, pixels: int) -> Axis:
        if truncate:
            padding = (samples - pixels * gain) / (2 if centred else 1)
            start = int(padding) if centred else 0
            return Axis(start, max(int(samples - padding) - start, 1), pixels)
        count = max(round(pixels * gain), 1)
        return Axis((samples - count) // 2 if centred else 0, count, pixels)

    return axis(grid.width, photo.width), axis(grid.height, photo.height)
