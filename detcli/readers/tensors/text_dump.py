"""Numbers as text, which state neither their type nor, beyond their lines, their shape."""

import io
import math
import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress
from typing import get_args

import numpy as np

from detcli.config.tensors import Tensor
from detcli.config.values import IntegerType
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.readers.tensors.raw import shapes_of
from detcli.readers.tensors.wanted import TensorFile, fitting_tensor

_SEPARATORS = bytes.maketrans(b',;[]"\r', b"     \n")
_ONE_A_LINE = bytes.maketrans(b" \t\v\f", b"\n\n\n\n")
_UTF_16 = (b"\xff\xfe", b"\xfe\xff")
_COMMENT = re.compile(rb"#(?<!\S#)(?![A-Z/0]+[!?]|N/A)[^\r\n]*")  # but not 1.#INF, or a spreadsheet's #DIV/0!
_NUMBER = re.compile(rb"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)")
_HEADING = "start a heading's line with #."
_MANY = 256  # no real tensor of floats has this many values and not one fraction
_INNER_COMMA = re.compile(rb",(?<=\d,)(?=\d)")
_QUOTED = re.compile(rb'"\s*([-+]?\d+),(\d+(?:[eE][-+]?\d+)?)\s*"')
_THOUSANDS = re.compile(rb'"\s*[-+]?\d{1,3}(?:,\d{3})+(?:\.\d+)?\s*"')
_POINT_THOUSANDS = re.compile(rb"\d{1,3}(?:\.\d{3})+,\d+(?=\"?;)")
_ONLY_SEPARATES = re.compile(rb"\.|,[-+\[]|\D,\d|,\d+,\d")  # a decimal point, or a comma that cannot be a decimal mark
_NOT_0_OR_1 = re.compile(rb"[2-9]|\d\d")
_ONLY_DECIMAL = re.compile(rb"\d[ ]+[-+]?\d|\d,(?:0\d|\d{6}|\d+[eE])")  # spaces separate, or a fraction follows


def read_text(file: TensorFile) -> dict[str, Array]:
    return {file.name: _parse(file.contents().removeprefix(BOM_UTF8), file.candidates)}


def _parse(data: bytes, candidates: Sequence[Tensor]) -> Array:
    """Read numbers between spaces, commas or semicolons. Without a stated shape, a line is a row."""
    if data.startswith(_UTF_16):
        raise DetcliError("the file is UTF-16 text.", "save it as UTF-8; in PowerShell, use Out-File -Encoding utf8.")
    data = _COMMENT.sub(b"", data) if b"#" in data else data
    values = parse_numbers(data := _with_decimal_points(data, candidates))
    tensor = fitting_tensor(candidates, values.size)
    if not (values.size or (tensor and tensor.varies)):
        raise DetcliError("expected numbers, but the file holds none.")
    if tensor is None or tensor.shape is None:
        return as_stored(_as_rows(values, data), tensor)
    if 2 * math.prod(tensor.shape) == values.size and b"," in data and b"." not in data:
        raise DetcliError(
            f"there are twice as many numbers as {tensor.title} {list(tensor.shape)} has, and no decimal point.",
            "if commas are both decimal marks and separators, print the numbers with decimal points.",
        )
    if math.prod(shape := tensor.shape_for(values.size)) != values.size:
        if tensor.varies:
            raise DetcliError(f"its {values.size:,} numbers are not whole rows of {tensor.title} {list(tensor.shape)}.")
        raise DetcliError(
            f"expected {math.prod(tensor.shape):,} numbers for {tensor.title} {list(tensor.shape)}, "
            f"but found {values.size:,}.",
            f"that would fit the shape {' or '.join(map(str, shapes_of(values.size, tensor.shape)))}.",
        )
    return as_stored(values.reshape(shape), tensor)


def _with_decimal_points(data: bytes, candidates: Sequence[Tensor]) -> bytes:
    """Replace the commas that are decimal marks, as spreadsheets and printf write them in many countries."""
    if b"," not in data or not _INNER_COMMA.search(data):
        return data
    if b"." in data and b'"' in data and (number := _THOUSANDS.search(data)):
        raise DetcliError(f"{number[0].decode()} has a comma between thousands.", "save the numbers without it.")
    if b";" in data and b"." in data and (number := _POINT_THOUSANDS.search(data)):
        raise DetcliError(f"{number[0].decode()} has a point between thousands.", "save the numbers without it.")
    if b"." not in data and _QUOTED.search(data):
        return _QUOTED.sub(rb"\1.\2", data)
    if b";" in data or (b"\t" in data and b"." not in data):
        return _INNER_COMMA.sub(b".", data)
    if _ONLY_SEPARATES.search(data):
        return data
    # What is left, such as a line "0,5", may be one number or two.
    decimal = _INNER_COMMA.sub(b".", data)
    counts = {math.prod(tensor.shape) for tensor in candidates if tensor.shape}
    for reading in (data, decimal) if counts else ():
        if len(reading.translate(_SEPARATORS).split()) in counts:
            return reading
    if _ONLY_DECIMAL.search(data):
        return decimal
    integers = any(tensor.quantization or tensor.dtype in get_args(IntegerType) for tensor in candidates)
    if integers or not candidates or not _NOT_0_OR_1.search(data):  # "1,0" throughout is two classes' scores
        return data
    raise DetcliError(
        "its commas could be decimal marks, or could separate whole numbers.",
        "give the tensor's shape in the config, or save the file with decimal points.",
    )


def _as_rows(values: Array, data: bytes) -> Array:
    if 1 not in values.shape:
        return values
    widths = (len(line.split()) for line in data.replace(b"\r\n", b"\n").translate(_SEPARATORS).splitlines())
    rows = [(number, width) for number, width in enumerate(widths, 1) if width]
    for number, width in rows:
        if width != rows[0][1]:
            raise DetcliError(
                f"line {number} has {width} numbers, but line {rows[0][0]} has {rows[0][1]}.",
                "if a line is not a row, give the tensor's shape in the config.",
            )
    return values.ravel()


def parse_numbers(data: bytes) -> Array:
    """Return a row for each line. If the lines differ in length, all the numbers are one column."""
    data = data.translate(_SEPARATORS)
    if not data or data.isspace():
        return np.empty((0, 1))
    with suppress(ValueError):
        return _table(data)
    try:
        return _table(data.translate(_ONE_A_LINE))
    except ValueError:
        word = next((found[0] for found in re.finditer(rb"\S+", data) if not _NUMBER.fullmatch(found[0])), b"")
        hint = "the array was cut short in printing; save it whole." if b"..." in word else _HEADING
        raise DetcliError(f"expected only numbers, but found {repr(word)[1:41]}.", hint) from None


def _table(data: bytes) -> Array:
    return np.loadtxt(io.BytesIO(data), comments=None, ndmin=2, encoding="ascii")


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
