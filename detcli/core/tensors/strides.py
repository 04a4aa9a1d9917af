"""Values that do not lie end to end: a driver's padded buffer, or a NumPy view. Both are read through strides."""

import math

import numpy as np

from detcli import limits
from detcli.config.tensors import Tensor
from detcli.core.arrays import Array, squeezed_shape
from detcli.core.tensors.layouts import axes_of
from detcli.errors import DetcliError

Sizes = tuple[int, ...]


def span(shape: Sizes, strides: Sizes, itemsize: int) -> int:
    """Return the bytes from an array's first value to the end of its last."""
    return 0 if 0 in shape else sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) + itemsize


def buffer_sizes(tensor: Tensor, itemsize: int, form: tuple[Sizes, Sizes] | None = None) -> range:
    """Return the bytes that a buffer with `byte_strides` may have: it ends anywhere in the padding after its last
    value. `form` stands in for the tensor's shape and strides."""
    shape, strides = form or (tensor.shape or (), tensor.byte_strides)
    least = span(shape, strides, itemsize)
    most = max(least, *(size * stride for size, stride in zip(shape, strides, strict=True)))
    return range(tensor.byte_offset + least, tensor.byte_offset + most + 1)


def usual_buffer_size(tensor: Tensor, itemsize: int) -> int:
    """Return the bytes that a driver most likely allocates. A border before the first value counts within them."""
    sizes = buffer_sizes(tensor, itemsize)
    return max(sizes[0], sizes[-1] - tensor.byte_offset)


def buffer_shape(tensor: Tensor, size: int, itemsize: int) -> Sizes | None:
    """Return the shape for a buffer of `size` bytes that the tensor's `byte_strides` fit: flat, or a row a frame."""
    shape, strides = tensor.shape or (), tensor.byte_strides
    if size % itemsize or size not in buffer_sizes(tensor, itemsize):
        return None
    is_stack = len(_forms(tensor)) > 1 and size == shape[0] * strides[0] and strides[0] % itemsize == 0
    return (shape[0], strides[0] // itemsize) if is_stack else (size // itemsize,)


def is_buffer(tensor: Tensor, array: Array) -> bool:
    """Whether `byte_strides` apply. An array that has the stated shape already has strides of its own."""
    shape = squeezed_shape(array.shape)
    return bool(tensor.byte_strides) and all(shape != squeezed_shape(stated) for stated, _ in _forms(tensor))


def stated_view(tensor: Tensor, array: Array) -> tuple[Array, int]:
    """Return a view with the tensor's shape and strides, and the elements by which `byte_offset` moves it on."""
    if not is_buffer(tensor, array):
        return array, 0
    itemsize = np.dtype(tensor.stated_type or array.dtype).itemsize  # a float dump may stand for an integer buffer
    _check_strides(tensor, itemsize)
    for shape, strides in _forms(tensor):
        if array.size * itemsize in buffer_sizes(tensor, itemsize, (shape, strides)):
            steps = [stride // itemsize * array.itemsize for stride in strides]
            view = np.lib.stride_tricks.as_strided(array.reshape(-1), shape, steps, writeable=False)
            return view, tensor.byte_offset // itemsize
    raise wrong_buffer_size(tensor, array.size * itemsize, itemsize)


def real_values(tensor: Tensor, array: Array) -> Array:
    """Return a view of the array without what its `byte_strides` pass over."""
    view, start = stated_view(tensor, array)
    return np.lib.stride_tricks.as_strided(array.reshape(-1)[start:], view.shape, view.strides) if start else view


def wrong_buffer_size(tensor: Tensor, size: int, itemsize: int) -> DetcliError:
    _check_strides(tensor, itemsize)
    sizes = buffer_sizes(tensor, itemsize)
    expected = f"{sizes[0]:,} to {sizes[-1]:,}" if len(sizes) > 1 else f"{sizes[0]:,}"
    hint = "check its dtype, shape and byte_strides against what the driver reports."
    if size == math.prod(tensor.shape or ()) * itemsize:
        hint = "that is its size without any padding, so leave byte_strides out."
    elif size > sizes[-1]:
        hint += f" If it ends in more padding, start the shape with 1 and byte_strides with {size}."
    return DetcliError(
        f"{tensor.title} has {size:,} bytes, but the shape {list(tensor.shape or ())} with the byte_strides "
        f"{list(tensor.byte_strides)} takes {expected}.",
        hint,
    )


def readable(tensor: Tensor, array: Array) -> Array:
    """Return the array itself if the native engine can read it where it lies, and otherwise a C-ordered copy."""
    if array.dtype.isnative and (array.flags.c_contiguous or _is_plain_view(tensor, array)):
        return array
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def blank(shape: Sizes, dtype: np.dtype[np.generic], strides: Sizes | None) -> Array:
    """Return an array to plan with. Its memory is never touched, and so costs nothing."""
    if strides is None:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, np.empty(span(shape, strides, dtype.itemsize), np.uint8), strides=strides)


def _is_plain_view(tensor: Tensor, array: Array) -> bool:
    """Whether each axis runs forwards in whole values, over no more memory than a tensor may have."""
    forwards = all(stride > 0 and stride % array.itemsize == 0 for stride in _moving(array.shape, array.strides))
    in_limit = span(array.shape, array.strides, array.itemsize) <= limits.TENSOR_BYTES
    return forwards and in_limit and not (tensor.is_list or is_buffer(tensor, array))


def _moving(shape: Sizes, strides: Sizes) -> list[int]:
    """Return the strides that matter: an axis of size 1 may have any."""
    return [stride for size, stride in zip(shape, strides, strict=True) if size > 1]


def _forms(tensor: Tensor) -> list[tuple[Sizes, Sizes]]:
    """Return the stated shape and strides; and those of one frame, if their first axis may count frames."""
    shape, strides = tensor.shape or (), tensor.byte_strides
    may_be_stack = len(shape) > len(axes_of(tensor)) and shape[0] > 1
    return [(shape, strides), (shape[1:], strides[1:])] if may_be_stack else [(shape, strides)]


def _check_strides(tensor: Tensor, itemsize: int) -> None:
    shape, strides = tensor.shape or (), tensor.byte_strides
    whole = not any(step % itemsize for step in (*_moving(shape, strides), tensor.byte_offset))
    axes = sorted((stride, size) for size, stride in zip(shape, strides, strict=True) if size > 1)
    reach, overlap = itemsize, False
    for stride, size in axes:
        overlap |= stride < reach
        reach += (size - 1) * stride
    if overlap or not whole:
        fault = "values would overlap" if whole else f"they are not multiples of a value's {itemsize} bytes"
        raise DetcliError(
            f"the byte_strides {list(strides)} of {tensor.title} do not fit its shape {list(shape)}: {fault}.",
            "byte_strides and byte_offset count bytes, not values, and each stride belongs to one axis of the shape.",
        )
