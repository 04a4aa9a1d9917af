"""Values as C and C++ source. Whatever a user wrote stays text."""

import re
from collections.abc import Iterable
from textwrap import indent, wrap
from typing import Any

import numpy as np

from detcli.core.plan.structs import NUMBERS, Field, Tree, choices, fields, size_of

# Quotes and backslashes end a string, `?` can start a trigraph, and `*` can start or end a comment.
_UNSAFE = re.compile(rb"[^ -~]|[\"\\?*@`]")


def string(text: str) -> str:
    """Return a string literal, which is also safe inside a comment."""
    escaped = _UNSAFE.sub(lambda byte: b"\\%03o" % byte[0][0], text.encode(errors="backslashreplace"))
    return f'"{escaped.decode()}"'


def number(value: Any, c_type: str) -> str:
    if c_type == "bool":
        return "true" if value else "false"
    if c_type not in ("float", "double"):
        return str(int(value))
    rounded = np.float32(value) if c_type == "float" else np.float64(value)
    if np.isinf(rounded):
        return "HUGE_VALF" if rounded > 0 else "-HUGE_VALF"
    return str(rounded) + "f" * (c_type == "float")  # the shortest decimal that reads back as the same number


def braced(items: Iterable[str]) -> str:
    """Return a list in braces, on several lines if it is long."""
    text = ", ".join(items)
    return f"{{{text}}}" if len(text) < 80 else "{\n" + indent("\n".join(wrap(text, 116)), "    ") + "\n}"


class Constant:
    """One of the engine's structs, and the arrays that it points to. Equal arrays are stored once."""

    def __init__(self, struct: str, tree: Tree) -> None:
        self.struct, self.bytes = struct, size_of(struct)
        self._arrays: dict[tuple[str, str], str] = {}  # the name for each type and contents
        self._value = self._value_of(struct, tree)

    def definition(self, name: str) -> str:
        arrays = [f"constexpr {c_type} {array}[] = {body};\n" for (c_type, body), array in self._arrays.items()]
        return "".join(arrays) + f"constexpr {self.struct} {name} = {self._value};"

    def _value_of(self, c_type: str, value: Any) -> str:
        if c_type in NUMBERS:
            return number(value, c_type)
        if choices(c_type):
            return f"{c_type}::{value}"
        members = {field.name: self._member(field, value[field.name]) for field in fields(c_type)}
        if len(members) <= 4 and not any("\n" in text for text in members.values()):
            return f"{{{', '.join(members.values())}}}"
        return "{\n" + indent("\n".join(f"/* {name} */ {text}," for name, text in members.items()), "    ") + "\n}"

    def _member(self, field: Field, value: Any) -> str:
        if not field.span and not field.length:
            return self._value_of(field.type, value)
        items = [self._value_of(field.type, item) for item in (value.flat if isinstance(value, np.ndarray) else value)]
        body = braced(items) if field.type in NUMBERS else f"{{{', '.join(items)}}}"
        if field.length or not items:
            return body if field.length else "{nullptr, 0}"
        if (field.type, body) not in self._arrays:
            self._arrays[field.type, body] = f"{field.name}_{len(self._arrays)}"
            self.bytes += len(items) * size_of(field.type)
        return f"{{{self._arrays[field.type, body]}, {len(items)}}}"
