"""Dumps that state neither type nor shape, so that the config must: bare bytes, and numbers as text."""

import math
import os
import re
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from detcli.config.tensors import Tensor
from detcli.config.values import IntegerType, StoredType
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.readers.stored import MAP_BYTES, Stored, check_size

_SEPARATORS = bytes.maketrans(b',;[]"', b"     ")
_BLOCK = re.compile(rb".{1,1000000}\S*", re.DOTALL)  # numbers are split a block at a time, to bound the memory
_COMMENT = re.compile(rb"(?<!\S)#(?![A-Z/0]+[!?]|N/A)[^\r\n]*")  # but not 1.#INF, or a spreadsheet's #DIV/0!
_STEPS = (("float32", 4), ("float16", 2), ("uint8 or int8", 1))
_MANY = 256  # no real tensor of floats has this many values and not one fraction


def read_raw(path: str, candidates: Sequence[Tensor]) -> Array | Stored:
    """Read bare bytes as the candidate that they fit. A file that no tensor claims is flat, and its type a guess."""
    size = os.path.getsize(path)
    fitting = [tensor for tensor in candidates if tensor.shape and _bytes(tensor) == size]
    if len({(tensor.shape, raw_type(tensor)) for tensor in fitting}) > 1:
        titles = " and ".join(tensor.title for tensor in fitting)
        raise DetcliError(f"its {size:,} bytes fit both {titles}.", "pick each by its name or its index too.")
    if fitting:
        dtype, shape = np.dtype(raw_type(fitting[0])), fitting[0].shape or ()
    elif claimants := [tensor for tensor in candidates if is_claimed(tensor) or _bytes(tensor) is None]:
        raise _misfit(claimants[0], size)
    else:
        dtype = _likely_type(path, size)
        shape = (size // dtype.itemsize,)
    check_size(shape, dtype, may_be_stacked=True)
    if size > MAP_BYTES:
        return Stored(path, 0, dtype, shape)
    with open(path, "rb") as file:
        return np.frombuffer(file.read(), dtype).reshape(shape)


def is_claimed(tensor: Tensor) -> bool:
    """Whether a tensor is picked by its name or position, and so is this file's whether or not it fits."""
    return tensor.name is not None or tensor.index is not None


def raw_type(tensor: Tensor) -> np.dtype[Any] | None:
    name = tensor.dtype or (tensor.quantization.dtype if tensor.quantization else None)
    return None if name is None else np.dtype(name).newbyteorder("<" if tensor.byte_order == "little" else ">")


def _bytes(tensor: Tensor) -> int | None:
    dtype = raw_type(tensor)
    return None if dtype is None or tensor.shape is None else math.prod(tensor.shape) * dtype.itemsize


def _likely_type(path: str, size: int) -> np.dtype[Any]:
    """Bytes that are not float32 read as huge, tiny and invalid floats."""
    values = np.abs(np.fromfile(path, "<f4", min(size // 4, 4096)))
    with np.errstate(invalid="ignore"):
        is_float = size % 4 == 0 and values.size and (values < 1e6).all() and np.median(values) > 1e-20
    return np.dtype("<f4" if is_float else "u1")


def _misfit(tensor: Tensor, size: int) -> DetcliError:
    dtype, shape = raw_type(tensor), tensor.shape
    fits = []
    if shape:
        types = [name for name in get_args(StoredType) if np.dtype(name).itemsize * math.prod(shape) == size]
        fits += [f"{list(shape)} of {' or '.join(types)}"] if types else []
    if dtype is not None and size and size % dtype.itemsize == 0:
        shapes = _shapes_of(size // dtype.itemsize, shape or ())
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
    return DetcliError(
        f"expected {_bytes(tensor):,} bytes for {tensor.title}, {dtype.name} {list(shape)}, but found {size:,}.",
        f"{would_fit}Check the tensor's dtype and shape, and that the file is whole." if fits else "dump it again.",
    )


def _shapes_of(count: int, near: tuple[int, ...]) -> list[list[int]]:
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


def read_text(data: bytes, candidates: Sequence[Tensor]) -> Array:
    """Read numbers between spaces, commas or semicolons. Without a stated shape, a line is a row."""
    data = _COMMENT.sub(b"", data) if b"#" in data else data
    if b";" in data or (b"\t" in data and b"." not in data):  # as spreadsheets write where the decimal mark is a comma
        data = re.sub(rb"(?<=\d),(?=\d)", b".", data)
    values = parse_numbers(data)
    if not values.size:
        raise DetcliError("expected numbers, but the file holds none.")
    tensor = fitting_tensor(candidates, values.size)
    if tensor is None or tensor.shape is None:
        return as_stored(_as_rows(values, data), tensor)
    if math.prod(tensor.shape) != values.size:
        raise DetcliError(
            f"expected {math.prod(tensor.shape):,} numbers for {tensor.title} {list(tensor.shape)}, "
            f"but found {values.size:,}.",
            f"that would fit the shape {' or '.join(map(str, _shapes_of(values.size, tensor.shape)))}.",
        )
    return as_stored(values.reshape(tensor.shape), tensor)


def fitting_tensor(candidates: Sequence[Tensor], count: int) -> Tensor | None:
    return next((tensor for tensor in candidates if is_claimed(tensor) or math.prod(tensor.shape or ()) == count), None)


def _as_rows(values: Array, data: bytes) -> Array:
    widths = (len(line.split()) for line in data.translate(_SEPARATORS).splitlines())
    rows = [(number, width) for number, width in enumerate(widths, 1) if width]
    for number, width in rows:
        if width != rows[0][1]:
            raise DetcliError(
                f"line {number} has {width} numbers, but line {rows[0][0]} has {rows[0][1]}.",
                "if a line is not a row, give the tensor's shape in the config.",
            )
    return values if 1 in (len(rows), rows[0][1]) else values.reshape(len(rows), -1)


def parse_numbers(data: bytes) -> Array:
    blocks = [np.empty(0)]
    for block in _BLOCK.finditer(data.translate(_SEPARATORS)):
        try:
            blocks.append(np.array(list(map(float, block[0].split()))))
        except ValueError as error:
            word = str(error).partition(": b")[2][:40]
            raise DetcliError(f"expected only numbers, but found {word}.", "start a heading's line with #.") from None
    return np.concatenate(blocks)


def as_stored(values: Array, tensor: Tensor | None) -> Array:
    """Give numbers that were text the type that they had: the stated one, else integers if they are all whole."""
    quantization = tensor.quantization if tensor else None
    names: Sequence[str] = [tensor.dtype] if tensor and tensor.dtype else []
    whole = bool(values.size and np.isfinite(values).all() and (values == np.rint(values)).all())
    if not names and whole and (quantization or (values.size >= _MANY and np.abs(values).max() > 1)):
        names = [quantization.dtype] if quantization and quantization.dtype else [*get_args(IntegerType), "float32"]
    for dtype in map(np.dtype, names or ["float32"]):
        if dtype.kind == "f" or (whole and np.iinfo(dtype).min <= values.min() <= values.max() <= np.iinfo(dtype).max):
            with np.errstate(over="ignore"):
                return values.astype(dtype)
    raise DetcliError(
        f"expected whole numbers that fit {names[0]}, but they run from {values.min():g} to {values.max():g}.",
        "set the tensor's dtype and quantization to the dump's own.",
    )
