"""Bare bytes, which state neither type nor shape, so that the config must."""

import math
import os
from collections.abc import Sequence
from typing import Any, get_args

import msgspec
import numpy as np

from detcli.config.tensors import Tensor
from detcli.config.values import StoredType
from detcli.core.arrays import Array
from detcli.core.tensors.picking import raw_type
from detcli.core.tensors.strides import buffer_shape, usual_buffer_size, wrong_buffer_size
from detcli.errors import DetcliError
from detcli.readers.tensors.stored import MAP_BYTES, Stored, check_size
from detcli.readers.tensors.wanted import is_claimed

_STEPS = (("float32", 4), ("float16", 2), ("uint8 or int8", 1))


def read_raw(path: str, candidates: Sequence[Tensor], tiled: bool = False) -> Array | Stored:
    """Read bare bytes as the candidate that they fit. A file that no tensor claims is flat, and its type a guess."""
    size = os.path.getsize(path)
    candidates = [_as_tiles(tensor, size) for tensor in candidates] if tiled else candidates
    fitting = [tensor for tensor in candidates if _shape_in(tensor, size)]
    if len({(tensor.shape, raw_type(tensor)) for tensor in fitting}) > 1:
        titles = " and ".join(tensor.title for tensor in fitting)
        raise DetcliError(f"its {size:,} bytes fit both {titles}.", "pick each by its name or its index too.")
    if fitting:
        dtype, shape = np.dtype(raw_type(fitting[0])), _shape_in(fitting[0], size) or ()
    elif claimants := [tensor for tensor in candidates if is_claimed(tensor) or _bytes(tensor) is None]:
        raise _misfit(claimants[0], size)
    else:
        dtype = _likely_type(path, size)
        shape = (size // dtype.itemsize,)
    return read_bare(path, dtype, shape)


def read_bare(path: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array | Stored:
    """Read a file that is known to hold just these values."""
    check_size(shape, dtype, may_be_stacked=True)
    if math.prod(shape) * dtype.itemsize > MAP_BYTES:
        return Stored(path, 0, dtype, shape)
    with open(path, "rb") as file:
        return np.frombuffer(file.read(), dtype).reshape(shape)


def _as_tiles(tensor: Tensor, size: int) -> Tensor:
    """Photos differ in their number of tiles, so a file may hold any number of the stated shape."""
    one = _bytes(tensor) or size + 1
    count, rest = divmod(size, one)
    if not tensor.shape or count < 2 or rest:
        return tensor
    strides = tensor.byte_strides and (one, *tensor.byte_strides)
    return msgspec.structs.replace(tensor, shape=(count, *tensor.shape), byte_strides=strides)


def _bytes(tensor: Tensor, size: int = 0) -> int | None:
    """Return a tensor's size; if its rows vary, with as many as `size` bytes hold."""
    dtype = raw_type(tensor)
    if dtype is None or tensor.shape is None:
        return None
    if tensor.byte_strides:
        return usual_buffer_size(tensor, dtype.itemsize)
    return math.prod(tensor.shape_for(size // dtype.itemsize)) * dtype.itemsize


def _shape_in(tensor: Tensor, size: int) -> tuple[int, ...] | None:
    """Return the shape in which a file of this size holds the tensor, or None if it cannot."""
    if (dtype := raw_type(tensor)) and tensor.byte_strides:
        return buffer_shape(tensor, size, dtype.itemsize)
    return tensor.shape_for(size // dtype.itemsize) if dtype and _bytes(tensor, size) == size else None


def _likely_type(path: str, size: int) -> np.dtype[Any]:
    """Bytes that are not float32 read as huge, tiny and invalid floats."""
    values = np.abs(np.fromfile(path, "<f4", min(size // 4, 4096)))
    with np.errstate(invalid="ignore"):
        is_float = size % 4 == 0 and values.size and (values < 1e6).all() and np.median(values) > 1e-20
    return np.dtype("<f4" if is_float else "u1")


def _misfit(tensor: Tensor, size: int) -> DetcliError:
    dtype, shape = raw_type(tensor), tensor.shape
    if tensor.byte_strides and dtype:
        return wrong_buffer_size(tensor, size, dtype.itemsize)
    if tensor.varies and dtype:
        return DetcliError(
            f"its {size:,} bytes are not whole rows of {tensor.title}, {dtype.name} {list(shape or ())}.",
            "check the tensor's dtype and shape, and that the file is whole.",
        )
    fits = []
    if shape:
        types = [name for name in get_args(StoredType) if np.dtype(name).itemsize * math.prod(shape) == size]
        fits += [f"{list(shape)} of {' or '.join(types)}"] if types else []
    if dtype is not None and size and size % dtype.itemsize == 0:
        shapes = shapes_of(size // dtype.itemsize, shape or ())
        fits.append(f"{dtype.name} of shape {' or '.join(map(str, shapes))}")
    if not fits and size:
        fits = [f"{size // step:,} values of {name}" for name, step in _STEPS if size % step == 0]
    would_fit = f"that would fit {'; or '.join(fits)}. " if fits else ""
    if dtype is None or shape is None:
        lacking = " and ".join(key for key, value in (("dtype", dtype), ("shape", shape)) if value is None)
        return DetcliError(
            f"the file has no header, so {tensor.title} needs its {lacking} in the config; it holds {size:,} bytes.",
            f"{would_fit}A tensor is written as in {{name: boxes, dtype: float32, shape: [1, 1917, 4]}}.",
        )
    hint = f"{would_fit}Check the tensor's dtype and shape, and that the file is whole."
    if size > math.prod(shape) * dtype.itemsize:
        hint += " If the driver pads it, give its byte_strides."
    return DetcliError(
        f"expected {_bytes(tensor):,} bytes for {tensor.title}, {dtype.name} {list(shape)}, but found {size:,}.",
        hint if fits else "dump it again.",
    )


def shapes_of(count: int, near: tuple[int, ...]) -> list[list[int]]:
    """Return the shapes of `count` values that differ from `near` in one axis, or are a stack of it."""
    whole = math.prod(near)
    shapes = [
        [*near[:axis], count * side // whole, *near[axis + 1 :]]
        for axis, side in enumerate(near)
        if count * side % whole == 0
    ]
    if near and near[0] != 1 and count % whole == 0:
        shapes.append([count // whole, *near])
    return shapes or [[count]]
