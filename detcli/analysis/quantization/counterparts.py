"""Which array of the second dump is each of the config's tensors, and in what order its axes are."""

from collections.abc import Mapping, Sequence
from itertools import permutations

import msgspec
import numpy as np

from detcli.analysis.quantization.values import thinned
from detcli.core.arrays import Array, squeezed_shape
from detcli.errors import DetcliError

_MOST_AXES = 5
_ALIKE = 0.7  # the least correlation that shows another order of axes
_NAME_BONUS = 0.3  # in correlation: another array must be this much more alike than the one with the tensor's name

Order = tuple[int, ...]  # a transposition of the last axes, counted from the end; empty for none


class Counterpart(msgspec.Struct, frozen=True):
    name: str
    order: Order = ()
    signed: bool = False  # a file without a header was read as uint8, but holds int8

    def take(self, arrays: Mapping[str, Array], shape: tuple[int, ...]) -> Array:
        """Return the array in the shape that the config reads."""
        array = arrays.get(self.name)
        if array is None or array.size != np.prod(shape):
            found = "is missing" if array is None else f"is {list(array.shape)}"
            raise DetcliError(f'"{self.name}" {found}, but the other dump has {list(shape)}.')
        array = array.view(np.int8) if self.signed else array
        axes = _stored_axes(array.shape, shape, self.order)
        return array.reshape(axes).transpose(_whole(self.order, len(axes))).reshape(shape)

    def describe(self, stored: tuple[int, ...], shape: tuple[int, ...], layout: str) -> str:
        """Say how an array of the shape `stored` is laid out, where the config reads `shape` as `layout`."""
        axes = _stored_axes(stored, shape, self.order)
        text = f"its values lie as {list(axes)}, but the config reads {list(squeezed_shape(shape))}"
        if len(axes) != len(layout) or layout.islower():
            return text
        return f"{text} ({''.join(layout[axis] for axis in np.argsort(_whole(self.order, len(axes))))}, not {layout})"


def _rank(array: Array, shape: tuple[int, ...]) -> int:
    return max(len(squeezed_shape(array.shape)), len(squeezed_shape(shape)))


def _whole(order: Order, rank: int) -> list[int]:
    """Return an order for all axes. Leading ones, such as a varying number of tiles, stay where they are."""
    return [*range(rank - len(order)), *(rank + axis for axis in order)]


def _stored_axes(stored: tuple[int, ...], shape: tuple[int, ...], order: Order) -> tuple[int, ...]:
    """Return the axes that an array has in memory if `order` turns it into `shape`, whatever its file says."""
    own, wanted = squeezed_shape(stored), squeezed_shape(shape)
    return own if len(own) > len(wanted) else tuple(wanted[axis] for axis in np.argsort(_whole(order, len(wanted))))


def find_counterparts(
    tensors: Mapping[str, Sequence[Array]], names: Sequence[str | None], others: Sequence[Mapping[str, Array]]
) -> list[Counterpart]:
    """Pair tensors with the other dump's arrays by size and by values, the most alike first.

    `tensors` holds each tensor's title and its arrays in a few frames, and `others` the same frames of the other dump.
    `names` are the arrays that the config would pick there.
    """
    candidates = []
    for at, arrays in enumerate(tensors.values()):
        for name in (name for name, array in others[0].items() if array.size == arrays[0].size):
            likeness, counterpart = _best_match(name, arrays, others)
            candidates.append((likeness + _NAME_BONUS * (name == names[at]), at, counterpart))
    chosen: dict[int, Counterpart] = {}
    for _, at, counterpart in sorted(candidates, key=lambda candidate: -candidate[0]):
        if at not in chosen and all(counterpart.name != taken.name for taken in chosen.values()):
            chosen[at] = counterpart
    for at, (title, arrays) in enumerate(tensors.items()):
        if at not in chosen:
            found = ", ".join(f'"{name}" {list(array.shape)}' for name, array in others[0].items() if array.size)
            raise DetcliError(
                f"no array has the size of {title} {list(arrays[0].shape)} in the other dump; it has {found}.",
                "both models must end at the same tensors: `detcli run --tensor NAME` cuts the float one.",
            )
    return [chosen[at] for at in range(len(tensors))]


def _best_match(name: str, arrays: Sequence[Array], others: Sequence[Mapping[str, Array]]) -> tuple[float, Counterpart]:
    """The shapes suggest an order of axes. Another is taken only if the values agree far better in it."""
    wanted = thinned(arrays)

    def likeness(reading: Counterpart) -> float:
        taken = [reading.take(other, array.shape) for other, array in zip(others, arrays, strict=True)]
        if wanted.size < 2:
            return 0.0
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(np.corrcoef(wanted, thinned(taken), dtype=np.float32)[0, 1]))

    first, shape = others[0][name], arrays[0].shape
    rank = min(_MOST_AXES, *(_rank(other[name], array.shape) for other, array in zip(others, arrays, strict=True)))
    orders = [_trimmed(order) for order in permutations(range(-rank, 0))]
    orders.sort(key=lambda order: _stored_axes(first.shape, shape, order) != squeezed_shape(first.shape))
    signs = (False, True) if first.dtype == np.uint8 and first.ndim == 1 else (False,)
    readings = (Counterpart(name, order, signed) for order in orders for signed in signs)
    best = next(readings)
    score = likeness(best)
    for reading in readings:
        if score > 0.99:
            break
        if (rival := likeness(reading)) > max(_ALIKE, (1 + score) / 2):
            best, score = reading, rival
    return score, best


def _trimmed(order: Order) -> Order:
    while order and order[0] == -len(order):
        order = order[1:]
    return order
