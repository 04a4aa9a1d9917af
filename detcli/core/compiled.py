"""A plan, handed to the native engine."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from detcli.core.arrays import Array
from detcli.core.heads import Head
from detcli.core.plan import Plan
from detcli.native import kernels


class Scan(msgspec.Struct, frozen=True):
    """How the engine's one pass covers the arrays."""

    array_bytes: list[int]
    classes: list[Head]  # each run of score columns between background columns
    others: list[Head]  # every other float, which only has to be finite
    background: int | None


def compile_plan(plan: Plan, arrays: Sequence[Array]) -> Any:
    heads = plan.heads
    background = np.zeros(1, bool) if heads.class_ids else plan.selection.background
    classes = [head.columns(start, count) for head in heads.scores for start, count in _runs(~background)]
    holders = {head.array: head for head in heads.scores}
    others = []
    for index, array in enumerate(arrays):
        if array.dtype.kind != "f" or not array.size:
            continue
        if (scores := holders.get(index)) is None:
            others.append(Head(index, array.dtype.name, 0, (1, 1, array.size), (0, 0, 1), 1.0, 0))
            continue
        unread = np.ones(array.size // scores.rows, bool)
        unread[scores.first_column : scores.first_column + len(background)] = background
        others += [scores.columns(start - scores.first_column, count) for start, count in _runs(unread)]
    first_background = int(background.argmax()) if background.any() else None
    return kernels.Plan(plan, Scan([array.nbytes for array in arrays], classes, others, first_background))


def _runs(mask: Array) -> list[tuple[int, int]]:
    """Return the start and the length of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return [(start, end - start) for start, end in zip(edges[::2], edges[1::2], strict=True)]
