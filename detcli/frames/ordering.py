"""Which of a runtime's outputs is which of the config's tensors, where a list has lost their names."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, groupby, islice

import numpy as np

from detcli.config.tensors import Tensors
from detcli.core.anchors.table import Anchors
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.frames.stacks import Fits

Order = tuple[int, ...]  # for each of `tensors.all()`, its position in the list

_MOST_ORDERS = 5000  # that are tried; each takes about a millisecond


def find_order(tensors: Tensors, anchors: Anchors | None, arrays: Sequence[Array], fits: Fits) -> Order:
    """Return the only order in which the arrays' shapes and types fit the config. Others in the list are left out."""
    roles = [(role, len(list(heads))) for role, heads in groupby(role for role, _ in tensors.by_role())]
    choices = [_choices(role, count, anchors, arrays) for role, count in roles]
    orders, fitting = list(islice(_disjoint(choices, ()), _MOST_ORDERS)), []
    for order in orders if len(orders) < _MOST_ORDERS else ():
        with suppress(DetcliError):
            fits([arrays[position] for position in order])
            fitting.append(order)
    if len(fitting) == 1:
        return fitting[0]
    shapes = ", ".join(str(list(array.shape)) for array in arrays)
    raise DetcliError(
        f"a list has no names, and its shapes ({shapes}) do not show which tensor is which.",
        f"pass a dict with the keys {', '.join(str(tensor.name) for tensor in tensors.all())}.",
    )


def _choices(role: str, count: int, anchors: Anchors | None, arrays: Sequence[Array]) -> list[Order]:
    """Return the arrays that may be a role's heads. They share their channels, and grow as the levels do."""
    positions: Sequence[int] = range(len(arrays))
    if role in ("class_ids", "count", "batch_index"):  # any other role's integers would need a scale
        positions = [at for at in positions if arrays[at].dtype.name in ("int32", "int64")] or positions
    if count == 1:
        return [(at,) for at in positions]
    if not anchors or len(anchors.levels) != count:
        return []
    ranks = np.argsort(np.argsort([level.count for level in anchors.levels]))
    alike = defaultdict(list)
    for at in sorted(positions, key=lambda at: arrays[at].size):
        shape = arrays[at].shape[1:] if arrays[at].ndim > 3 or arrays[at].shape[:1] == (1,) else arrays[at].shape
        for axis, length in enumerate(shape):
            alike[axis, length].append(at)
    groups = (heads for group in alike.values() for heads in combinations(group, count))
    rising = (heads for heads in groups if len({arrays[at].size for at in heads}) == count)
    return sorted({tuple(heads[rank] for rank in ranks) for heads in rising})


def _disjoint(choices: Sequence[Sequence[Order]], start: Order) -> Iterator[Order]:
    if not choices:
        yield start
    for heads in choices[0] if choices else ():
        if set(heads).isdisjoint(start):
            yield from _disjoint(choices[1:], start + heads)
