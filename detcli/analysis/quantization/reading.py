"""A dump's stored arrays as real values, role by role, and real values back into arrays that the engines read."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from detcli.analysis.quantization.dumps import Dump, DumpPair, with_tensors
from detcli.analysis.quantization.values import Levels, float_levels, thinned
from detcli.api import Pipeline
from detcli.config.schema import Config
from detcli.config.tensors import FRAME_ROLES, ROLES, Tensor
from detcli.core.arrays import Array, Floats
from detcli.core.tensors.heads import Head
from detcli.core.tensors.strides import real_values
from detcli.models.twins.scales import fit_scale
from detcli.models.twins.search import tamed
from detcli.models.twins.storage import Form

_EXACT = 1 << 24  # float32 holds whole numbers up to here


class Reader:
    """One side of a pair, with its own scales. `notes` tell of those that had to be fitted."""

    def __init__(self, config: Config, pair: DumpPair, dump: Dump) -> None:
        self.notes: list[str] = []
        self._levels: dict[object, dict[str, Levels | None]] = {}
        own, other = ([getattr(frame, side) for frame in pair.sample] for side in ("ab" if dump is pair.a else "ba"))
        samples = list(zip(*own, strict=True))
        names, others = pair.names(dump), list(zip(*other, strict=True))
        self.tensors = [
            self._scaled(role, tensor, dump, names[at], samples[at], others[at])
            for at, (role, tensor) in enumerate(config.tensors.by_role())
        ]
        self.pipeline = Pipeline(with_tensors(config, self.tensors))
        self.pipeline.plan(own[0])
        self._float_levels = [float_levels(arrays) if arrays[0].dtype.kind == "f" else None for arrays in samples]

    def _scaled(
        self, role: str, tensor: Tensor, dump: Dump, name: str | None, own: Sequence[Array], other: Sequence[Array]
    ) -> Tensor:
        """Give an integer tensor the config's scale, or that of its `run` folder, or else one fitted to the floats."""
        given, dtype, against_floats = tensor.quantization, own[0].dtype, other[0].dtype.kind == "f"
        if dtype.kind == "f" or role in ("class_ids", "batch_index", "count") or tensor.is_list:
            return tensor
        usable = given is not None and given.dtype in (None, dtype.name)
        if (stated := dump.stated.get(name)) and not (usable and against_floats):
            return replace(tensor, quantization=stated)
        if usable or not against_floats:
            return tensor
        real, stored = (thinned([real_values(tensor, array) for array in side]) for side in (other, own))
        if (fitted := fit_scale(Form(real.shape), tamed(real[None]), stored[None])) is None:
            return tensor
        self.notes.append(
            f"the config has no {dtype.name} scale for {tensor.title} in {dump.path}, so it was fitted to the floats: "
            f"scale {fitted.scale:.4g}, zero_point {fitted.zero}."
        )
        return replace(tensor, quantization=fitted)

    def fields(self, arrays: Sequence[Array], index: int) -> dict[str, list[Floats]]:
        """Return each role's real values in one tensor, as [rows, columns] for each tile."""
        tiles = self.pipeline.tiles(arrays)
        return {role: [head.read(tile) for tile in tiles] for role, head in self._heads(arrays, index)}

    def levels(self, arrays: Sequence[Array], index: int) -> dict[str, Levels | None]:
        """Return what each role of one tensor can hold; None where it is not quantised."""
        stored = self.pipeline.tiles(arrays)[0][index]
        if self.tensors[index].is_list:  # its counts lie among its values
            return dict.fromkeys(role for role, _ in self._heads(arrays, index))
        if stored.dtype.kind == "f" or self.tensors[index].quantization is None:
            return {role: self._float_levels[index] for role, _ in self._heads(arrays, index)}
        if (key := (index, stored.shape, stored.dtype)) not in self._levels:
            self._levels[key] = {role: _levels(head, stored) for role, head in self._heads(arrays, index)}
        return self._levels[key]

    def as_floats(self, arrays: Sequence[Array], index: int, fields: Mapping[str, Sequence[Floats]]) -> Floats:
        """Return a float32 tensor that holds these values. It is the reverse of `fields`."""
        tiles = self.pipeline.tiles(arrays)
        places = np.arange(tiles[0][index].size)
        filled = np.zeros((len(tiles), len(places)), np.float32)
        for role, head in self._heads([array.astype(np.float32, copy=False) for array in arrays], index):
            high, low = (_read(head, part).astype(np.intp) for part in np.divmod(places, _EXACT))
            filled[:, high * _EXACT + low] = fields[role]
        return filled.reshape(arrays[index].shape)

    def _heads(self, arrays: Sequence[Array], index: int) -> Iterator[tuple[str, Head]]:
        heads = self.pipeline.plan(arrays).heads
        for role in (*ROLES, *FRAME_ROLES):
            yield from ((role, head) for head in getattr(heads, role, ()) if head.array == index)


def _levels(head: Head, stored: Array) -> Levels:
    limits = np.iinfo(stored.dtype)
    low, high = (_read(head, np.full_like(stored, end)) for end in (limits.min, limits.max))
    if low.size and not np.ptp(low) and not np.ptp(high):  # one scale serves all channels
        low, high = low[0, 0], high[0, 0]
    return Levels(low, high, (high - low) / np.float32(limits.max - limits.min))


def _read(head: Head, array: Array) -> Floats:
    return replace(head, array=0).read([array])
