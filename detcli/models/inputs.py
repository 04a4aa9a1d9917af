"""A photo into a network's input: placed by `model.resize`, scaled by `preprocess`, and stored as the input wants."""

import numpy as np
from PIL.Image import Image

from detcli.config.schema import Model, Preprocess
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.core.geometry.resize import placement
from detcli.errors import DetcliError
from detcli.models.network import NetworkInput
from detcli.native import kernels

_ONE = 1 << 11  # OpenCV's bilinear weights are fixed-point numbers with 11 bits


class Preparer:
    def __init__(self, input: NetworkInput, model: Model, preprocess: Preprocess) -> None:
        size = model.input_size
        if any(fixed not in (None, side) for fixed, side in zip(input.sides, (size.width, size.height), strict=True)):
            raise DetcliError(
                f"model.input_size is {size}, but the model's input is {input}.",
                f"if the config is for this model, add --input-size {input.size or 'WxH'}.",
            )
        self.input, self.model = input, model
        self._bgr = preprocess.channels == "bgr"
        self._tables = np.ascontiguousarray(_stored(np.arange(256)[:, None], input, preprocess).T)
        pad = _stored(np.array(preprocess.pad), input, preprocess)[: input.channels]
        blank = np.broadcast_to(pad, (size.height, size.width, input.channels))
        self._blank = np.ascontiguousarray(blank if input.channels_last else np.moveaxis(blank, -1, 0))

    def __call__(self, photo: Image) -> Array:
        """Return the input for an RGB photo. Boxes go back to the photo by the same `placement`."""
        input, size = self.input, self.model.input_size
        photo = photo.convert("L").convert("RGB") if input.channels == 1 else photo
        (left, top), (gain_x, gain_y) = placement(self.model, Size(*photo.size))
        across, down = _Axis(photo.width, size.width, left, gain_x), _Axis(photo.height, size.height, top, gain_y)
        pixels = np.frombuffer(photo.tobytes("raw", "RGBX"), np.uint8).reshape(photo.height, photo.width, 4)
        array = self._blank.copy()
        content = (np.moveaxis(array, -1, 0) if input.channels_last else array)[:, down.span, across.span]
        (kernels.resize if kernels else _resize)(pixels, across.blends, down.blends, self._tables, self._bgr, content)
        return array[None] if len(input.shape) == 4 else array


def takes_pixels(input: NetworkInput) -> bool:
    """A uint8 input with no scale is the photo itself; the model does its own scaling."""
    return input.dtype == "uint8" and input.quantization is None


def _stored(pixels: Array, input: NetworkInput, preprocess: Preprocess) -> Array:
    """Return what the input holds for these pixel values, with a last axis of three channels."""
    mean, std = (0, 1) if takes_pixels(input) else (preprocess.mean, preprocess.std)
    values = (pixels.astype(np.float32) - np.full(3, mean, np.float32)) / np.full(3, std, np.float32)
    if input.quantization:
        values = np.rint(values / np.float32(input.quantization.scales[0])) + input.quantization.zero
    if np.dtype(input.dtype).kind in "iu":
        values = np.clip(np.rint(values), np.iinfo(input.dtype).min, np.iinfo(input.dtype).max)
    stored: Array = values.astype(input.dtype)
    return stored


class _Axis:
    """The input pixels whose centres lie on the photo. `blends` has the two photo pixels of each, and their weights."""

    def __init__(self, photo_length: int, input_length: int, start: float, gain: float) -> None:
        first = min(int(np.ceil(start - 0.5)), input_length - 1)
        last = min(max(int(np.ceil(start + gain * photo_length - 0.5)), first + 1), input_length)
        self.span = slice(first, last)
        centres = ((np.arange(first, last) + 0.5 - start) / gain - 0.5).astype(np.float32)
        lower = np.floor(centres)
        weight = np.rint((centres - lower) * _ONE)
        pixels = [np.clip(lower + step, 0, photo_length - 1) for step in (0, 1)]
        self.blends = np.column_stack([*pixels, _ONE - weight, weight]).astype(np.int32)


def _resize(pixels: Array, x: Array, y: Array, tables: Array, bgr: bool, planes: Array) -> None:
    """Resize RGBX pixels as OpenCV's bilinear resize does, which most detectors use, and store them through `tables`.

    Pillow's own resize averages over more pixels when it shrinks, and that changes scores.
    """
    above, below = (
        (lines[:, x[:, 0]] * x[:, 2:3] + lines[:, x[:, 1]] * x[:, 3:]) >> 4
        for lines in (pixels[y[:, 0]], pixels[y[:, 1]])
    )
    resized = ((above * y[:, 2:3, None] >> 16) + (below * y[:, 3:, None] >> 16) + 2) >> 2
    for channel, plane in enumerate(planes):
        plane[:] = tables[channel][resized[..., 2 - channel if bgr else channel]]
