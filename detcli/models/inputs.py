"""A photo into a network's input: placed by `model.resize`, scaled by `preprocess`, and stored as the input wants."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from detcli.config.schema import Interpolation, Model, Preprocess
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.core.geometry.resize import placement, resized_box
from detcli.errors import DetcliError, import_extra
from detcli.models.network import NetworkInput
from detcli.native import kernels

Photo = Image.Image | Array  # in RGB; an array is uint8 [height, width, 3], in C order

_ONE = 1 << 11  # OpenCV's bilinear weights are fixed-point numbers with 11 bits
_BY_OPENCV = ("cubic", "area", "nearest")


class Preparer:
    def __init__(self, input: NetworkInput, model: Model, preprocess: Preprocess) -> None:
        size = model.input_size
        if any(fixed not in (None, side) for fixed, side in zip(input.sides, (size.width, size.height), strict=True)):
            raise DetcliError(
                f"model.input_size is {size}, but the model's input is {input}.",
                f"if the config is for this model, set model.input_size to {input.size or 'a size that fits'}.",
            )
        self.input, self.model = input, model
        self._bgr, self._interpolation = preprocess.channels == "bgr", preprocess.interpolation
        if self._interpolation in _BY_OPENCV:
            import_extra("cv2", "opencv")
        self._tables = np.ascontiguousarray(_stored(np.arange(256)[:, None], input, preprocess).T)
        pad = _stored(np.array(preprocess.pad), input, preprocess)[: input.channels]
        blank = np.broadcast_to(pad, (size.height, size.width, input.channels))
        self._blank = np.ascontiguousarray(blank if input.channels_last else np.moveaxis(blank, -1, 0))

    def __call__(self, photo: Photo) -> Array:
        input, interpolation = self.input, self._interpolation
        if input.channels == 1:
            photo = as_image(photo).convert("L").convert("RGB")
        size, outer = size_of(photo), self.model.input_size
        if interpolation == "warp":
            (left, top), (gain_x, gain_y) = placement(self.model, size)
            across, down = (
                _warped(size.width, outer.width, left, gain_x),
                _warped(size.height, outer.height, top, gain_y),
            )
        else:
            x, y, width, height = resized_box(self.model, size)
            size = size_of(photo := _resized_by_library(photo, width, height, interpolation))
            across, down = _axis(size.width, x, width, interpolation), _axis(size.height, y, height, interpolation)
        array = self._blank.copy()
        content = (np.moveaxis(array, -1, 0) if input.channels_last else array)[:, down.span, across.span]
        resize = kernels.resize if kernels else _resize
        resize(_pixels(photo), across.blends, down.blends, self._tables, self._bgr, content)
        return array[None] if len(input.shape) == 4 else array


def size_of(photo: Photo) -> Size:
    return Size(*photo.size) if isinstance(photo, Image.Image) else Size(photo.shape[1], photo.shape[0])


def as_image(photo: Photo) -> Image.Image:
    return photo if isinstance(photo, Image.Image) else Image.fromarray(photo)


def _pixels(photo: Photo) -> Array:
    """Pillow keeps four bytes a pixel, and gives them fastest as they are."""
    if not isinstance(photo, Image.Image):
        return photo
    return np.frombuffer(photo.tobytes("raw", "RGBX"), np.uint8).reshape(photo.height, photo.width, 4)


def takes_pixels(input: NetworkInput) -> bool:
    """A uint8 input with no scale is the photo itself; the model does its own scaling."""
    return input.dtype == "uint8" and input.quantization is None


def _stored(pixels: Array, input: NetworkInput, preprocess: Preprocess) -> Array:
    """Return what the input holds for these pixel values, with a last axis of three channels."""
    mean, std = (0, 1) if takes_pixels(input) else (preprocess.mean, preprocess.std)
    values = (pixels - np.full(3, mean, float)) / np.full(3, std, float)
    if input.quantization:
        values = np.rint(values.astype(np.float32) / np.float32(input.quantization.scales[0])) + input.quantization.zero
    if np.dtype(input.dtype).kind in "iu":
        values = np.clip(np.rint(values), np.iinfo(input.dtype).min, np.iinfo(input.dtype).max)
    stored: Array = values.astype(input.dtype)
    return stored


def _resized_by_library(photo: Photo, width: int, height: int, interpolation: Interpolation) -> Photo:
    """Return the photo at its new size, or as it is for the interpolations that blend just two pixels on each axis."""
    if interpolation == "antialias":
        return as_image(photo).resize((width, height), Image.Resampling.BILINEAR)
    if interpolation in _BY_OPENCV:
        cv2 = import_extra("cv2", "opencv")
        method = getattr(cv2, f"INTER_{interpolation.upper()}")
        return np.asarray(cv2.resize(np.asarray(photo), (width, height), interpolation=method))
    return photo


class _Axis(NamedTuple):
    span: slice  # of the input's pixels that show the photo
    blends: Array  # for each of those, two of the photo's pixels and their weights


def _axis(length: int, start: int, resized: int, interpolation: Interpolation) -> _Axis:
    """Return the axis of a photo of `length` pixels that covers `resized` pixels of the input."""
    steps, scale = np.arange(resized), 1 / (resized / length)  # rounded as in OpenCV
    if interpolation == "asymmetric":
        places = steps * scale
    elif interpolation == "align_corners":
        places = steps * ((length - 1) / max(resized - 1, 1))
    else:
        places = (steps + 0.5) * scale - 0.5
    blends = _blends(places)
    blends[:, :2] = blends[:, :2].clip(0, length - 1)
    return _Axis(slice(start, start + resized), blends)


def _warped(length: int, input_length: int, start: float, gain: float) -> _Axis:
    """An affine warp needs no whole sides, and blends the photo's edge with black."""
    first, stop = max(math.floor(start - gain) + 1, 0), min(math.ceil(start + gain * length), input_length)
    blends = _blends((np.arange(first, stop) - start) / gain)
    pixels, weights = blends[:, :2], blends[:, 2:]
    weights[(pixels < 0) | (pixels >= length)] = 0
    pixels[:] = pixels.clip(0, length - 1)
    return _Axis(slice(first, stop), blends)


def _blends(places: Array) -> Array:
    places = places.astype(np.float32)
    lower = np.floor(places)
    weight = np.rint((places - lower) * _ONE)
    return np.column_stack([lower, lower + 1, _ONE - weight, weight]).astype(np.int32)


def _resize(pixels: Array, x: Array, y: Array, tables: Array, bgr: bool, planes: Array) -> None:
    """Resize pixels as OpenCV's bilinear resize does, which most detectors use, and store them through `tables`."""
    above, below = (
        (lines[:, x[:, 0]] * x[:, 2:3] + lines[:, x[:, 1]] * x[:, 3:]) >> 4
        for lines in (pixels[y[:, 0]], pixels[y[:, 1]])
    )
    resized = ((above * y[:, 2:3, None] >> 16) + (below * y[:, 3:, None] >> 16) + 2) >> 2
    for channel, plane in enumerate(planes):
        plane[:] = tables[channel][resized[..., 2 - channel if bgr else channel]]
