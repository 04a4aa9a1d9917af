"""The engine's structs, read from its own headers, so that Python and C++ cannot disagree on a field.

A value is a tree of plain data: a dict for a struct, a name for an enum, and for a `Span` a list or a NumPy array.
A dict has every field of its struct; `blank` makes one of zeros.
"""

import ctypes
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from detcli.native import engine_source

Tree = Mapping[str, Any]

NUMBERS: dict[str, Any] = {
    "bool": ctypes.c_bool,
    "int8_t": ctypes.c_int8,
    "uint8_t": ctypes.c_uint8,
    "int32_t": ctypes.c_int32,
    "uint32_t": ctypes.c_uint32,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}


class Field(NamedTuple):
    name: str
    type: str  # of one item
    span: bool  # it is a pointer and a count
    length: int  # of a fixed array; 0 if it is none
    holds: str  # the type of a `Buffer`'s items. Its own type is `Region`


@cache
def _declarations() -> dict[str, str]:
    text = re.sub(r"//.*", "", engine_source("plan.h") + engine_source("records.h"))
    return dict(re.findall(r"^(?:struct|enum class) (\w+)[^{;]*\{([^}]*)\};", text, re.MULTILINE))


@cache
def choices(enum: str) -> list[str]:
    """Return an enum's names in order, or none if the type is no enum."""
    body = _declarations().get(enum, ";")
    return [] if ";" in body else body.replace(",", " ").split()


@cache
def fields(struct: str) -> list[Field]:
    found = []
    for wrapper, item, names in re.findall(r"(?:(\w+)<)?(\w+)>? ([^;]+);", _declarations()[struct]):
        for name, length in re.findall(r"(\w+)(?:\[(\d+)\])?", names):
            kind = "Region" if wrapper == "Buffer" else item
            found.append(Field(name, kind, wrapper == "Span", int(length or 0), item))
    return found


class _Span(ctypes.Structure):
    _fields_ = (("items", ctypes.c_void_p), ("count", ctypes.c_size_t))


@cache
def c_type(name: str) -> Any:
    if name in NUMBERS or choices(name):
        return NUMBERS.get(name, ctypes.c_uint8)
    members = []
    for field in fields(name):
        member = _Span if field.span else c_type(field.type)
        members.append((field.name, member * field.length if field.length else member))
    return type(name, (ctypes.Structure,), {"_fields_": members})


def size_of(name: str) -> int:
    return ctypes.sizeof(c_type(name))


def blank(name: str) -> Any:
    if name in NUMBERS or choices(name):
        return next(iter(choices(name)), 0)
    return {
        field.name: [0] * field.length if field.span or field.length else blank(field.type) for field in fields(name)
    }


def pack(struct: str, tree: Tree) -> tuple[int, list[object]]:
    """Lay a tree out in memory. Returns the struct's address, and the objects that must live as long as it is used."""
    owners: list[object] = []

    def values(name: str, value: Any) -> Any:
        if name in NUMBERS:
            return value
        if names := choices(name):
            return names.index(value)
        return tuple([member(field, value[field.name]) for field in fields(name)])

    def member(field: Field, value: Any) -> Any:
        if not field.span:
            return tuple(value) if field.length else values(field.type, value)
        if isinstance(value, np.ndarray):
            owners.append(array := np.ascontiguousarray(value, np.dtype(NUMBERS[field.type])))
            return array.ctypes.data, array.size
        owners.append(items := (c_type(field.type) * len(value))(*[values(field.type, item) for item in value]))
        return ctypes.addressof(items), len(value)

    owners.append(root := c_type(struct)(*values(struct, tree)))
    return ctypes.addressof(root), owners
