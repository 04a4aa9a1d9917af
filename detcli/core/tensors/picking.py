"""Which of a frame's arrays each configured tensor is."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detcli.config.tensors import Tensor
from detcli.core.arrays import Array, squeezed_shape
from detcli.core.tensors.strides import buffer_shape
from detcli.errors import DetcliError

_BYTES = np.dtype([("byte", "u1")])  # which no real tensor has


def as_array(value: ArrayLike) -> Array:
    """Return a caller's array without a copy. Bare bytes are marked, for `as_stated` to give them a type."""
    array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)
    is_buffer = isinstance(value, bytes | bytearray | memoryview) and array.ndim == 1 and array.dtype == np.uint8
    return array.view(_BYTES) if is_buffer else array


def raw_type(tensor: Tensor) -> np.dtype[Any] | None:
    """Return the type that the config states for a tensor's bytes."""
    name = tensor.stated_type
    return None if name is None else np.dtype(name).newbyteorder("<" if tensor.byte_order == "little" else ">")


def as_stated(tensor: Tensor, array: Array) -> Array:
    """Return a flat buffer in the shape that the config states, and any other array as it is."""
    if array.dtype == _BYTES:
        dtype = raw_type(tensor) or np.dtype(np.uint8)
        if array.size % dtype.itemsize:
            raise DetcliError(
                f"{tensor.title} has {array.size:,} bytes, which is not a whole number of {dtype.name} values."
            )
        array = array.view(dtype)
    if tensor.byte_strides:
        shape = buffer_shape(tensor, array.nbytes, array.itemsize) if array.ndim == 1 else None
        return array.reshape(shape) if shape else array
    if not tensor.shape or tensor.layout == "flat" or len(squeezed_shape(tensor.shape)) < 2:
        return array
    if _is_flat(tensor, array):
        return array.reshape(tensor.shape_for(array.size))
    if array.ndim == 1 and array.size:
        needed = f"{'a multiple of ' * tensor.varies}{abs(math.prod(tensor.shape)):,}"
        raise DetcliError(
            f"{tensor.title} is a flat buffer of {array.size:,} {array.dtype.name} values, but its shape "
            f"{list(tensor.shape)} needs {needed}.",
            "check the shape and the type. With several frames or tiles, the shape starts with their number.",
        )
    return array


def pick(tensors: Sequence[Tensor], arrays: Mapping[str, Array], ignore: Collection[str] = ()) -> list[Array]:
    """Return one array for each tensor. Positions count in the order of `arrays`, the ignored ones included."""
    return list(map(as_stated, tensors, map(arrays.__getitem__, pick_names(tensors, arrays, ignore))))


def pick_names(tensors: Sequence[Tensor], arrays: Mapping[str, Array], ignore: Collection[str] = ()) -> list[str]:
    useful = [name for name in arrays if name not in ignore]
    if len(tensors) == len(useful) == 1 and not tensors[0].index:  # whatever it is called, it can be no other
        return useful
    names = [_find(tensor, arrays, useful) for tensor in tensors]
    for position, name in enumerate(names):
        if name in names[:position]:
            first = tensors[names.index(name)].title
            raise DetcliError(
                f'{first} and {tensors[position].title} are both the array "{name}".',
                "pick each tensor by its own name or index.",
            )
    return names


def _is_flat(tensor: Tensor, array: Array) -> bool:
    """Whether an array holds the values of the tensor's shape end to end, or at its `byte_strides`."""
    step = (raw_type(tensor) or array.dtype).itemsize if array.dtype == _BYTES else 1
    if tensor.byte_strides:
        itemsize = (raw_type(tensor) or array.dtype).itemsize
        return buffer_shape(tensor, array.size // step * itemsize, itemsize) is not None
    is_line = array.ndim == 1 if tensor.varies else array.size in array.shape
    return is_line and array.size == math.prod(tensor.shape_for(array.size // step)) * step


def _find(tensor: Tensor, arrays: Mapping[str, Array], useful: list[str]) -> str:
    if tensor.index is not None:
        matches = list(arrays)[tensor.index : tensor.index + 1]
    elif tensor.name is not None:
        matches = [tensor.name] if tensor.name in arrays else []
    else:
        wanted = squeezed_shape(tensor.shape or ())
        shapes = {name: arrays[name].shape for name in useful}
        matches = [name for name, shape in shapes.items() if squeezed_shape(shape) == wanted]
        matches = matches or [name for name, shape in shapes.items() if squeezed_shape(shape[1:]) == wanted]
        matches = matches or [name for name in useful if _is_flat(tensor, arrays[name])]
    if len(matches) > 1:
        raise DetcliError(f"{tensor.title} could be any of {', '.join(matches)}.", "pick it by name or by index.")
    if not matches:
        found = ", ".join(f'"{name}"' for name in arrays) or "no tensors"
        raise DetcliError(
            f"{tensor.title} is missing; the frame has {found}.",
            "set the dump's names with --set tensors.ROLE.name=NAME, or let `detcli doctor` match them.",
        )
    return matches[0]
