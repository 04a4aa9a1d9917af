"""Which of a model's tensors a dump holds, told by the names and the sizes of its arrays."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from detcli.config.overrides import Tree
from detcli.config.schema import Input
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.frames.sampler import Sampler
from detcli.guess.tensors.arrays import headerless_names
from detcli.guess.tensors.headerless import stored_type
from detcli.importers.draft import Draft, tensor_entries
from detcli.models.proof import Prover
from detcli.readers.names import match_names, natural_key

_ITEM_SIZES = (1, 4, 2)  # bytes, in a file without a header

Shapes = Mapping[str, tuple[int, ...]]


class Dump:
    """A dump's first frame."""

    def __init__(self, frames: Input) -> None:
        sampler = Sampler(frames, count=1)
        arrays = sampler.stacks()[0].tensors
        if not any(array.size for array in arrays.values()):
            raise DetcliError("the dump's first frame holds no values.", "dump it again.")
        self._arrays = {name: arrays[name] for name in sorted(arrays, key=natural_key)}
        self._headerless, self._has_photos = headerless_names(sampler), bool(frames.images)

    def tensors_of(self, prover: Prover) -> list[str] | None:
        """Return the first of the model's likely cuts whose tensors are all here."""
        for names in self._cuts(prover):
            shapes = _shapes(prover, names)
            if len(self._pairs(shapes)) == len(names):
                return names
        return None

    def _cuts(self, prover: Prover) -> Iterator[list[str]]:
        tail = prover.tail
        if len(match_names(self._arrays, prover.outputs)) == len(prover.outputs):
            yield prover.outputs
        named = list(match_names(self._arrays, filter(tail.knows, prover.graph.tensors)).values())
        if len(named) == len(self._arrays) or (named and prover.config_for(named).draft):
            yield named
        yield from (prover.outputs, prover.cut().tensors, tail.heads, tail.ends)

    def _pairs(self, shapes: Shapes) -> dict[str, str]:
        """Return the array for each tensor: that of its name, or else the next one of its size."""
        named = {name: array for array, name in match_names(self._arrays, shapes).items()}
        best = named
        for item_size in _ITEM_SIZES if self._headerless else (1,):
            pairs = dict(named)
            for name, shape in shapes.items():
                free = (each for each in self._arrays if each not in pairs.values())
                if array := next((each for each in free if self._count(each, item_size) == math.prod(shape)), None):
                    pairs.setdefault(name, array)
            best = max(best, pairs, key=len)
        return best

    def _count(self, name: str, item_size: int) -> float:
        return self._arrays[name].nbytes / item_size if name in self._headerless else self._arrays[name].size

    def rename(self, draft: Draft, prover: Prover) -> None:
        """Give the draft's tensors the dump's names, and those in files without a header their shapes and types."""
        entries = {entry.get("name", ""): entry for _, entry in tensor_entries(draft.tree)}
        shapes = _shapes(prover, list(entries))
        pairs = self._pairs(shapes)
        bare = {name: array for name, array in pairs.items() if array in self._headerless and shapes[name]}
        values = {name: self._typed(array, shapes[name], entries[name]) for name, array in bare.items()}
        is_turned = _are_turned(values, shapes, prover.graph.channels_last)
        for name, array in values.items():
            entries[name] |= _stored(shapes[name], entries[name], is_turned, prover.graph.channels_last)
            entries[name]["dtype"] = array.dtype.name
        for name, array_name in pairs.items():
            entries[name]["name"] = array_name
        draft.outputs = tuple(replace(output, name=pairs.get(output.name, output.name)) for output in draft.outputs)
        unscaled = (
            values.get(name, self._arrays[pairs[name]]) for name in pairs if not entries[name].get("quantization")
        )
        if not self._has_photos and not prover.tail.finished and any(array.dtype.kind in "iu" for array in unscaled):
            draft.warn("not_stated", "the model has no scales for the dump's integers. With --images, they are fitted.")
        sizes = Counter(math.prod(shapes[name]) for name in pairs if not match_names([pairs[name]], [name]))
        if max(sizes.values(), default=0) > 1:
            reason = "some of the dump's arrays have the same size, and are taken in the order of the model's tensors."
            draft.warn("close_rival", reason)

    def _typed(self, name: str, shape: Sequence[int], entry: Tree) -> Array:
        data = np.ascontiguousarray(self._arrays[name]).reshape(-1).view(np.uint8)
        item_size, likely = max(data.size // math.prod(shape), 1), stored_type(data)
        stated = (entry.get("quantization") or {}).get("dtype")
        types = (stated, likely, "int8", "float16", "float32")
        dtype = next((each for each in types if each and np.dtype(each).itemsize == item_size), "uint8")
        return data[: data.size - data.size % item_size].view(dtype)


def _shapes(prover: Prover, names: Sequence[str]) -> Shapes:
    """A tensor whose shape varies, as that of finished detections may, has none."""
    tail = prover.tail
    own = {name: tail.own_name(name) for name in names}
    return {name: tail.wide[each].shape if tail.knows(name) and each in tail.wide else () for name, each in own.items()}


def _turned(shape: tuple[int, ...], channels_last: bool) -> tuple[int, ...]:
    """Return a map's shape with its channels at the other end."""
    return (shape[0], shape[3], *shape[1:3]) if channels_last else (shape[0], *shape[2:], shape[1])


def _are_turned(values: Mapping[str, Array], shapes: Shapes, channels_last: bool) -> bool:
    """Whether the maps' channels are at the other end than in the model. Read rightly, neighbouring cells are alike."""
    steps = np.zeros(2)
    for name, array in values.items():
        if len(shape := shapes[name]) == 4 and array.size == math.prod(shape):
            for at, (each, is_last) in enumerate(
                [(shape, channels_last), (_turned(shape, channels_last), not channels_last)]
            ):
                maps = np.nan_to_num(array.astype(np.float64)).reshape(each)
                maps = np.moveaxis(maps, 3, 1) if is_last else maps
                steps[at] += sum(np.abs(np.diff(maps, axis=axis)).sum() for axis in (2, 3)) / (maps.std() or 1)
    return bool(steps[1] < steps[0])


def _stored(shape: tuple[int, ...], entry: Tree, is_turned: bool, channels_last: bool) -> Tree:
    if len(shape) != 4 or not is_turned:
        return {"shape": list(shape)}
    layout = {"layout": "CHW" if channels_last else "HWC"} if "layout" in entry else {}
    return {"shape": list(_turned(shape, channels_last))} | layout
