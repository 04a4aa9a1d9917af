"""Which array of the second dump is each of the config's tensors, and how it is stored."""

import math
from collections.abc import Mapping, Sequence
from itertools import permutations

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.core.arrays import Array, squeezed_shape
from detcli.errors import DetcliError
from detcli.models.twins.search import Candidate, Twin, likeness, rivals
from detcli.models.twins.storage import Form

_ALIKE = 0.7  # the least likeness that shows another storage
_SAME = 0.95  # and that which needs no search
_NAME_BONUS = 0.3  # another array must be this much more alike than the one with the tensor's name


class Counterpart(msgspec.Struct, frozen=True):
    """Of the two arrays, one is the `twin`'s plain tensor and the other its file. `is_plain` says which this is."""

    name: str
    twin: Twin
    is_plain: bool

    def take(self, arrays: Mapping[str, Array], shape: tuple[int, ...]) -> Array:
        """Return the array as the config reads it, with zeros for any padding."""
        if (array := arrays.get(self.name)) is None:
            raise DetcliError(f'"{self.name}" is missing, but the other dump has {list(shape)}.')
        twin = self.twin.for_shape(squeezed_shape(array.shape if self.is_plain else shape))
        try:
            flat = array.reshape(-1) if self.is_plain else array.reshape(-1).view(twin.dtype)
            if not twin.is_rearranged:
                return flat.reshape(shape)
            if not self.is_plain:
                return flat[twin.places].reshape(shape)
            filled = np.zeros(math.prod(shape), flat.dtype)
            filled[twin.places.reshape(-1)] = flat
            return filled.reshape(shape)
        except (ValueError, IndexError):
            raise DetcliError(f'"{self.name}" is {list(array.shape)}, but the other dump has {list(shape)}.') from None

    def describe(self, stored: tuple[int, ...], shape: tuple[int, ...], layout: str) -> str:
        """Say how an array of the shape `stored` is laid out, where the config reads `shape` as `layout`."""
        axes, order = list(squeezed_shape(shape)), self.twin.order
        if self.is_plain or self.twin.is_padded:
            return f"its values lie as {list(squeezed_shape(stored))}, but the config reads {axes}"
        text = f"its values lie as {[axes[axis] for axis in order]}, but the config reads {axes}"
        if len(axes) != len(layout) or layout.islower():
            return text
        return f"{text} ({''.join(layout[axis] for axis in order)}, not {layout})"


def find_counterparts(
    tensors: Sequence[Sequence[Array]], names: Sequence[str | None], others: Sequence[Mapping[str, Array]]
) -> list[Counterpart | None]:
    """Pair tensors with the other dump's arrays by their values, the most alike first.

    `tensors` holds each tensor's arrays in a few frames, and `others` the same frames of the other dump. `names` are
    the arrays that the config would pick there.
    """
    found = []
    for at, arrays in enumerate(tensors):
        for name in sorted((name for name in others[0] if others[0][name].size), key=lambda name: name != names[at]):
            if counterpart := _best_match(name, arrays, [other.get(name, arrays[0][:0]) for other in others]):
                found.append((counterpart.twin.likeness + _NAME_BONUS * (name == names[at]), at, counterpart))
                if name == names[at] and counterpart.twin.likeness > _SAME:
                    break
    chosen: dict[int, Counterpart] = {}
    for _, at, counterpart in sorted(found, key=lambda each: -each[0]):
        if at not in chosen and all(counterpart.name != taken.name for taken in chosen.values()):
            chosen[at] = counterpart
    return [chosen.get(at) for at in range(len(tensors))]


def _best_match(name: str, own: Sequence[Array], other: Sequence[Array]) -> Counterpart | None:
    """The shapes suggest an order of axes. Another storage is taken only if the values agree far better in it."""
    alike = [at for at in range(len(own)) if (own[at].shape, other[at].shape) == (own[0].shape, other[0].shape)]
    is_bare = other[0].ndim == 1 and other[0].dtype == np.uint8
    is_plain = not is_bare and (other[0].size, -other[0].squeeze().ndim) < (own[0].size, -own[0].squeeze().ndim)
    plain, file = ([side[at] for at in alike] for side in ((other, own) if is_plain else (own, other)))
    form, frames = Form(squeezed_shape(plain[0].shape) or (1,)), np.stack([array.reshape(-1) for array in file])
    candidate, best = Candidate("", form, plain), None
    if plain[0].size == file[0].size:
        orders = permutations(range(len(form.shape)))
        fitting = (order for order in orders if tuple(form.shape[at] for at in order) == squeezed_shape(file[0].shape))
        best = Twin("", form, frames.dtype, form.packed(next(fitting, range(len(form.shape)))))
        best = replace(best, likeness=likeness(form, candidate.values, best.read(frames)))
    least = max(_ALIKE, (1 + best.likeness) / 2 if best else 0)
    found = () if best and best.likeness > _SAME else rivals(frames, is_bare, [candidate])
    best = max((twin for twin in found if twin.likeness > least), key=lambda twin: twin.rank, default=best)
    return Counterpart(name, best, is_plain) if best else None
