"""A serialised ONNX TensorProto, as in `test_data_set_0/output_0.pb`. The field numbers are those of onnx.proto."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.readers.tensors.stored import check_size
from detcli.readers.tensors.wanted import TensorFile

_DIMS, _DATA_TYPE, _NAME, _RAW_DATA, _EXTERNAL_DATA = 1, 2, 8, 9, 13
_FLOAT_DATA, _INT32_DATA, _INT64_DATA, _DOUBLE_DATA = 4, 5, 7, 10
# Each data type's dtype, and the field that holds its values where raw_data does not.
_TYPES = {
    1: ("<f4", _FLOAT_DATA),
    2: ("u1", _INT32_DATA),
    3: ("i1", _INT32_DATA),
    4: ("<u2", _INT32_DATA),
    5: ("<i2", _INT32_DATA),
    6: ("<i4", _INT32_DATA),
    7: ("<i8", _INT64_DATA),
    9: ("?", _INT32_DATA),
    10: ("<f2", _INT32_DATA),
    11: ("<f8", _DOUBLE_DATA),
}
_DAMAGED = "this is not a complete ONNX TensorProto."


def read_onnx_tensor(file: TensorFile) -> dict[str, Array]:
    """The name in the file counts, unless the config picks the file by its own."""
    own_name, array = _parse(file.contents())
    return {file.name if file.name in file.wanted.names else own_name or file.name: array}


def _parse(data: bytes) -> tuple[str, Array]:
    """Return the tensor's name, which may be empty, and its values."""
    fields: defaultdict[int, bytearray] = defaultdict(bytearray)
    for number, payload in _fields(data):
        fields[number] += payload  # a repeated field reads the same, packed or not
    shape, data_type = tuple(_varints(fields[_DIMS])), next(_varints(fields[_DATA_TYPE]), 0)
    if not data_type or len(shape) > 32 or max(shape, default=0) >= 2**48:
        raise DetcliError(_DAMAGED)
    if data_type not in _TYPES:
        raise DetcliError(f"ONNX's data type {data_type} is not supported.", "save the output as float32.")
    if _EXTERNAL_DATA in fields:
        raise DetcliError("the tensor's values are in another file.", "read that file as .raw, with a dtype and shape.")
    dtype, field = np.dtype(_TYPES[data_type][0]), _TYPES[data_type][1]
    check_size(shape, dtype)
    stored = bytes(fields[_RAW_DATA] or fields[field])
    if not fields[_RAW_DATA] and field in (_INT32_DATA, _INT64_DATA):  # each holds a value's bits, a float16's too
        stored = np.fromiter(_varints(stored), np.uint64).astype(f"<u{dtype.itemsize}").tobytes()
    if len(stored) != math.prod(shape) * dtype.itemsize:
        raise DetcliError(f"it declares {dtype.name} {list(shape)}, but holds {len(stored):,} bytes of values.")
    return fields[_NAME].decode(errors="replace"), np.frombuffer(stored, dtype).reshape(shape)


def _fields(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        tag, start = _varint(data, at)
        match tag & 7:
            case 0:
                _, at = _varint(data, start)
            case 1 | 5:
                at = start + (8 if tag & 7 == 1 else 4)
            case 2:
                length, start = _varint(data, start)
                at = start + length
            case _:
                raise DetcliError(_DAMAGED)
        if at > len(data) or tag < 8:
            raise DetcliError(_DAMAGED)
        yield tag >> 3, data[start:at]


def _varints(data: bytes | bytearray) -> Iterator[int]:
    at = 0
    while at < len(data):
        value, at = _varint(data, at)
        yield value


def _varint(data: bytes | bytearray, at: int) -> tuple[int, int]:
    value = 0
    for length, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * length
        if byte < 128:
            return value % 2**64, at + length + 1
    raise DetcliError(_DAMAGED)
