"""An array amid padding that is full of NaN or of large values. Each function also gives the keys that describe it."""

import numpy as np


def junk(shape, dtype):
    return np.full(shape, np.nan if dtype.kind == "f" else np.iinfo(dtype).max, dtype)


def unpadded(rng, array, layout):
    return array, {}


def _amid_junk(rng, array):
    """Return a view that equals the array, and its memory. Its axes lie in any order, each with margins or gaps."""
    order = rng.permutation(array.ndim) if rng.random() < 0.4 else np.arange(array.ndim)
    steps = rng.choice([1, 1, 1, 1, 1, 2], array.ndim)
    before, after = rng.choice([0, 0, 1, 3], (2, array.ndim)) * (np.array(array.shape) > 1)
    memory = junk((before + array.shape * steps + after)[order], array.dtype)
    cuts = map(slice, before, before + array.shape * steps, steps)
    view = memory.transpose(np.argsort(order))[tuple(cuts)]
    view[...] = array
    return view, memory


def as_view(rng, array, layout):
    return _amid_junk(rng, array)[0], {}


def in_buffer(rng, array, layout):
    """A driver's flat buffer, which ends after its last value."""
    view, memory = _amid_junk(rng, array)
    if not array.size or max(array.shape) == array.size:
        return array, {}
    offset = view.ctypes.data - memory.ctypes.data
    last = offset + int(np.dot(np.subtract(view.shape, 1), view.strides))
    keys = {"shape": view.shape, "byte_strides": view.strides, "byte_offset": offset}
    return memory.reshape(-1)[: last // array.itemsize + 1], keys


def in_larger_grid(rng, array, layout):
    axes = "N" + layout.replace("CHWC", "BHWC")
    if "H" not in layout:
        return array, {}
    more = [rng.integers(4) * (axis in "HW") for axis in axes]
    larger = junk(np.add(array.shape, more), array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger, {"grid": f"{array.shape[axes.index('W')]}x{array.shape[axes.index('H')]}"}
