"""Columns of numbers and text, spelled and joined row by row. Every text format is written this way."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain, repeat

import numpy as np

from detcli.core.arrays import Floats, Indices
from detcli.native import kernels
from detcli.readers.labels.labels import Labels
from detcli.readers.results.columns import Cells

SpellClass = Callable[[int, Labels], bytes]


def number(value: np.float32) -> str:
    """Return the shortest decimal that reads back as `value`: never with an exponent, always with a decimal."""
    if abs(value) >= 2**24:
        return f"{int(value)}.0"
    return np.format_float_positional(value, unique=True, trim="0")


def join_rows(count: int, columns: list[Cells]) -> bytes:
    """Return `count` rows, with nothing between their cells or between them. Floats are taken as float32."""
    if kernels:
        text: bytes = kernels.join_rows(count, columns)
        return text
    return b"".join(chain.from_iterable(zip(*[_cells(count, column) for column in columns], strict=True)))


def _cells(count: int, column: Cells) -> Iterable[bytes]:
    if not isinstance(column, np.ndarray):
        return column if isinstance(column, list) else repeat(column, count)
    if column.dtype.kind != "f":
        return (b"%d" % value for value in column.tolist())
    return (",".join(map(number, row.ravel())).encode() for row in column.astype(np.float32))


def numbers(values: Floats) -> list[str]:
    """Return `number` of each value, in C order."""
    return join_rows(values.size, [np.ravel(values), b" "]).decode().split()


def anchor_columns(anchors: Indices, lead: bytes = b"") -> list[Cells]:
    """Return the columns that spell `lead` and the anchor, or nothing where the anchor is not known."""
    if min(anchors.tolist(), default=0) >= 0:
        return [lead, anchors]
    return [[b"" if anchor < 0 else b"%s%d" % (lead, anchor) for anchor in anchors.tolist()]]


def class_column(spell: SpellClass, class_ids: Indices, labels: Labels) -> list[bytes]:
    """Return `spell` of each class id. A class is spelled once, and not in every frame."""
    return list(map(_remembering(spell, labels), class_ids.tolist()))


@lru_cache(8)
def _remembering(spell: SpellClass, labels: Labels) -> Callable[[int], bytes]:
    return lru_cache(4096)(lambda class_id: spell(class_id, labels))
