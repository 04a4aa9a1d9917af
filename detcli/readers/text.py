"""Files that people type or save by hand."""

import codecs
import os
from collections.abc import Iterator
from typing import BinaryIO

from detcli.errors import DetcliError
from detcli.inputs import open_input


def read_bytes(path: str, limit: int) -> bytes:
    """Return a text file's bytes, without a byte order mark."""
    try:
        with open_input(path) as file:
            size = os.path.getsize(path) if os.path.isfile(path) else 0  # a pipe does not tell its size
            data = b"" if size > limit else file.read(size or limit + 1)
    except OSError as error:
        raise DetcliError(f"{error.strerror}.") from None
    if max(size, len(data)) > limit:
        raise DetcliError(f"the file is larger than the limit of {limit >> 20} MiB.")
    return data.removeprefix(codecs.BOM_UTF8)


def read_lines(file: BinaryIO, limit: int) -> Iterator[bytes]:
    for number, line in enumerate(iter(lambda: file.readline(limit + 1), b""), 1):
        if len(line) > limit:
            raise DetcliError(f"{file.name}, line {number}: the line is longer than the limit of {limit >> 20} MiB.")
        yield line


def as_text(data: bytes) -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DetcliError(f"line {line} is not UTF-8 text.", "save the file as UTF-8.") from None
    if "\0" in text:
        raise DetcliError("this is not UTF-8 text: it holds zero bytes.", "save the file as UTF-8.")
    return text


def parse_json(text: str) -> object:
    """Parse JSON, refusing a key that is given twice. An error gives its line."""
    import json

    def mapping(pairs: list[tuple[str, object]]) -> dict[str, object]:
        found: dict[str, object] = {}
        for key, value in pairs:
            if found.setdefault(key.strip(), value) != value:
                raise DetcliError(f'the key "{key.strip()}" is given twice.', "keep one of them.")
        return found

    def refuse(word: str) -> object:
        raise DetcliError(f"this is not valid JSON: it holds {word}.", "put a number or null in its place.")

    try:
        return json.loads(text, object_pairs_hook=mapping, parse_constant=refuse)
    except json.JSONDecodeError as error:
        raise DetcliError(
            f"line {error.lineno}, column {error.colno}: this is not valid JSON: {error.msg}.",
            "JSON needs double quotes, and allows no comments and no comma before a closing bracket.",
        ) from None
    except DetcliError:
        raise
    except (RecursionError, ValueError):
        raise DetcliError("the JSON is nested too deeply, or holds a number of thousands of digits.") from None
