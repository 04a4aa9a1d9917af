"""A few frames' arrays before any config reads them: their shapes, their scales, and the roles that suit them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from detcli.config.tensors import Tensor
from detcli.config.values import Quantization
from detcli.core.arrays import Array
from detcli.core.tensors.layouts import Cells, axes_of, make_head
from detcli.errors import DetcliError
from detcli.frames.sampler import Sample, Sampler
from detcli.guess import thresholds
from detcli.guess.boxes.families import presets
from detcli.guess.facts import Facts
from detcli.guess.tensors.columns import Columns, thinned
from detcli.guess.tensors.headerless import guess_shapes, stored_type
from detcli.guess.tensors.wiring import Heads, Shape, Values, View, Wiring, find_wirings
from detcli.readers.tensors.formats import is_headerless

_VALUES = 2_000_000  # on which the columns are judged, unless two frames have more
_AS_STORED = Quantization(scale=1.0)


class MissingScaleError(DetcliError):
    """An integer tensor whose real values cannot be known."""


def headerless_names(sampler: Sampler) -> set[str]:
    parts = [(part.name or "", part.path(source.key)) for source in sampler.sources[:1] for part in source.parts]
    return {name for name, path in parts if is_headerless(path)}


def shaped(samples: Sequence[Sample], bare: set[str], facts: Facts, rows: int | None = None) -> Iterator["Arrays"]:
    """Yield the frames as they are, and then, if they are flat, in each likely shape. `bare` files have no header."""
    first = samples[0].tensors
    bare = {name for name in bare if name in first and first[name].ndim == 1}
    types = {name: _stated_type(name, first[name], facts) for name in bare}
    samples = _mapped(samples, _as_type, types)
    first = samples[0].tensors
    stated = {name: tuple(map(int, facts.named(name)["shape"])) for name in bare if facts.named(name).get("shape")}
    flat = {name: array for name, array in first.items() if array.size in array.shape and name not in stated}
    if not bare:
        yield Arrays(samples, facts)
    guesses = guess_shapes(flat, facts.size, rows) if flat and len(flat) + len(stated) == len(first) else []
    for order, guess in enumerate(guesses or [{}] * bool(bare)):
        shapes = {name: shape for name, shape in (guess | stated).items() if math.prod(shape) == first[name].size}
        doubt = 0.002 * order + 0.02 * (not bare)
        yield Arrays(_mapped(samples, np.reshape, shapes), facts, {*bare, *shapes}, doubt)


def _mapped(samples: Sequence[Sample], change: Callable[[Array, Any], Array], how: Mapping[str, Any]) -> list[Sample]:
    """Return the samples with the arrays that `how` names changed."""
    changed = ({name: change(each.tensors[name], how[name]) for name in how} for each in samples)
    return [replace(each, tensors={**each.tensors, **new}) for each, new in zip(samples, changed, strict=True)]


def _stated_type(name: str, data: Array, facts: Facts) -> np.dtype[np.generic]:
    entry = facts.named(name)
    quantization = entry.get("quantization") or {}
    if stated := entry.get("dtype") or quantization.get("dtype"):
        return np.dtype(str(stated).lower()).newbyteorder(">" if entry.get("byte_order") == "big" else "=")
    found = stored_type(data)
    others = {(each.get("quantization") or {}).get("dtype") for each in facts.entries} & {"int8", "uint8"}
    zero = np.mean(np.array(quantization.get("zero_point", 0), float))
    if found in ("int8", "uint8"):
        found = "int8" if zero < 0 else "uint8" if zero > 127 else str(others.pop()) if len(others) == 1 else found
    return np.dtype(found)


def _as_type(array: Array, dtype: np.dtype[np.generic]) -> Array:
    return array if array.nbytes % dtype.itemsize else np.ascontiguousarray(array).view(dtype)


class Arrays(Values):
    """`described` are the arrays whose shape and type the config must state."""

    def __init__(
        self, samples: Sequence[Sample], facts: Facts, described: set[str] | None = None, doubt: float = 0.0
    ) -> None:
        self.samples, self.facts, self.described, self.doubt = samples, facts, described or set(), doubt
        self.first = samples[0].tensors
        self.few = samples[: max(_VALUES // sum(array.size for array in self.first.values()), 2)]
        self.assumed: dict[tuple[str, Heads], str] = {}  # where a role's quantization comes from, if it was not stated
        self._columns: dict[object, Columns] = {}
        self._tensors: dict[object, tuple[Tensor, ...]] = {}

    @cached_property
    def constant(self) -> set[str]:
        """The large arrays that are the same in every frame, while others are not. They hold anchors or the like."""
        others = [sample.tensors for sample in self.samples[1:4]]
        same = {name for name, array in self.first.items() if all((array == other[name]).all() for other in others)}
        large = {name for name in same if self.first[name].size > 4 * thresholds.FEW_ROWS // 3}
        return {name for name in large if len(same) < len(self.first) and np.ptp(self.first[name].astype(float))}

    @property
    def shapes(self) -> dict[str, Shape]:
        unwanted = {*self.constant, *map(str, self.facts.stated("tensors.ignore") or ())}
        return {name: array.shape for name, array in self.first.items() if name not in unwanted}

    @cached_property
    def wirings(self) -> list[Wiring]:
        return [wiring for wiring in find_wirings(self.shapes, self) if self.facts.allow(wiring)]

    def tone(self, name: str) -> float:
        """Return a value that a tenth of the array exceeds, as a real value where that is known."""
        array, quantization = self.first[name], self.facts.tensor("", 0, View(name, "NC", 0, 0)).quantization
        value = float(np.quantile(thinned(array.ravel(), 3000).astype(np.float64), 0.9))
        scaled = quantization if array.dtype.kind != "f" else None
        return (value - scaled.zero) * scaled.scales[0] if scaled else value

    def padding(self, view: View) -> int:
        """Return how many last channels only fill a block, or a row, to its size. They have one value throughout."""
        if stated := self.facts.named(view.name).get("channels"):
            return max(view.channels - int(stated), 0)
        if view.layout != "CHWC" and (view.channels % 8 or view.cells <= 8):
            return 0
        block = self.first[view.name].shape[-1] if view.layout == "CHWC" else 16
        table = self._table(Tensor(name=view.name, layout=view.layout, quantization=_AS_STORED), view, self.few[:2])
        fill = table[0, -1]
        count = int(np.append((table == fill).all(axis=0)[:-block:-1], False).argmin())
        if not count or count >= view.channels or np.median(table[:, -count - 1]) != fill:
            return count % view.channels
        # Quantized classes that these frames lack are constant too.
        return 0 if view.layout != "CHWC" else view.channels - 80 if 0 <= view.channels - 80 <= count else count

    def penalty(self, role: str, heads: Heads, width: int) -> float | None:
        try:
            columns = self.columns(role, heads, width)
        except MissingScaleError:
            return 0.0
        except DetcliError:  # the stated scales are for another number of channels
            return 0.1
        if role in ("class_ids", "count"):
            return 0.0 if columns.whole[0] else None
        low, top = columns.mostly_low, float(columns.high.max())
        if (columns.low == columns.high).all() or (width <= 2 and top > 1 and columns.whole.all()):
            return None
        if role == "scores":
            return 0.02 * float(1 - low.mean())
        if role == "objectness":
            return 0.0 if columns.probability[0] or columns.low[0] < -1 else None
        if role == "sizes" or (role == "boxes" and width == 2):  # a centre's offsets lie within their cell
            return 0.02 * ((top < 1.5) == (role == "sizes")) + 0.02 * low.all()
        if role == "mask_coefficients" and columns.low.min() >= 0:
            return None
        return None if low[:2].all() and low.mean() > 0.9 * (width > 4) else 0.0

    def tensors(self, role: str, heads: Heads, width: int) -> tuple[Tensor, ...]:
        """Return a role's heads as a config states them. Raises MissingScaleError where no scale can be assumed."""
        if (role, heads) not in self._tensors:
            self._tensors[role, heads] = tuple(self._tensor(role, heads, at, width) for at in range(len(heads)))
        return self._tensors[role, heads]

    def stated(self, role: str, at: int, view: View) -> Tensor:
        """Return a head with its facts, and with its shape and type if its file has none."""
        tensor, array = self.facts.tensor(role, at, view), self.first[view.name]
        return replace(tensor, shape=array.shape, dtype=array.dtype.name) if view.name in self.described else tensor

    def _tensor(self, role: str, heads: Heads, at: int, width: int) -> Tensor:
        tensor, array = self.stated(role, at, view := heads[at]), self.first[view.name]
        if array.dtype.kind == "f" or (role in ("class_ids", "count") and tensor.quantization is None):
            return tensor
        if given := tensor.quantization:
            if given.dtype in (None, array.dtype.name) or given.per_channel:
                return tensor
            if np.dtype(given.dtype).itemsize != array.itemsize:
                return replace(tensor, quantization=replace(given, dtype=None))
            shift = int(np.iinfo(array.dtype).min - np.iinfo(given.dtype or "").min)  # the same values, other sign
            shifted = replace(given, dtype=array.dtype.name, zero_point=given.zero + shift, offset=0)
            return replace(tensor, quantization=shifted)
        stored = self._table(replace(tensor, quantization=_AS_STORED), view, self.few).reshape(-1, width)
        others = [self.stated(role, place, each).quantization for place, each in enumerate(heads) if place != at]
        if len(others) > 1 and len(set(others)) == 1 and others[0]:
            self.assumed[role, heads] = "this is the one that the other heads share"
            return replace(tensor, quantization=others[0])
        quantization, self.assumed[role, heads] = _assume_scale(role, stored, array.dtype)
        if quantization is None:
            key = f"tensors.{role}" + f".{at}" * (len(heads) > 1)
            raise MissingScaleError(
                f"{tensor.title} is {array.dtype.name}, and tensors cannot show their scale and zero point.",
                f"add --from MODEL, or --set '{key}.quantization={{scale: S, zero_point: Z}}' for each tensor "
                "(heads count from the finest).",
            )
        return replace(tensor, quantization=quantization)

    def columns(self, role: str, heads: Heads, width: int) -> Columns:
        """Return a role's real values."""
        tensors = self.tensors(role, heads, width)
        if (tensors, width) not in self._columns:
            if len(self._columns) > 12:
                self._columns.clear()
            tables = [
                self._table(tensor, view, [sample]).reshape(-1, width)
                for sample in self.few
                for tensor, view in zip(tensors, heads, strict=True)
            ]
            self._columns[tensors, width] = Columns(np.concatenate(tables))
        return self._columns[tensors, width]

    def _table(self, tensor: Tensor, view: View, samples: Sequence[Sample]) -> Array:
        """Return [cells, channels]."""
        tables = []
        for sample in samples:
            array, axes = sample.tensors[view.name], axes_of(tensor)
            array = np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
            if view.grid or view.layout == "by_class":
                array = array.reshape(array.shape[-len(axes) :])
            else:
                axes = "CW" if view.layout == "CN" else "WC"
                array = array.reshape((-1, view.cells) if axes == "CW" else (view.cells, -1))
            cells = Cells.of(array, axes)
            cells = replace(cells, offsets=cells.offsets[:, : view.channels])
            head = make_head(0, tensor, "class_ids", array, cells, anchor_major=view.layout == "by_class")
            tables.append(head.read([array]).reshape(view.cells, -1))
        return np.concatenate(tables)


def _assume_scale(role: str, stored: Array, dtype: np.dtype[np.generic]) -> tuple[Quantization | None, str]:
    """Probabilities fill their type from its lowest value. Offsets from anchors spread about 1 either side of 0."""
    if dtype.itemsize > 2:
        return None, ""
    lowest, levels = int(np.iinfo(dtype.name).min), 256**dtype.itemsize
    after_softmax = stored.shape[1] == 2 and (abs((stored - lowest).sum(axis=1) - levels) <= 2).all()
    if role in ("scores", "objectness") and (after_softmax or np.quantile(stored, 0.4) < lowest + levels / 8):
        return Quantization(scale=1 / levels, zero_point=lowest), "this is the usual one for probabilities"
    if role != "boxes" or stored.shape[1] < 4 or (zero := int(np.median(stored[:, :2]))) < lowest + levels / 8:
        return None, ""
    if stored.shape[1] > 4 and abs(np.median(stored[:, 0]) - np.median(stored[:, 1])) > levels / 50:
        return None, ""
    for name, preset in presets().items():
        for given in (tensor.quantization for tensor in preset.tensors.boxes):
            if given and given.dtype == dtype.name and abs(zero - given.zero) <= 3 and stored.shape[1] == 4:
                return given, f"this is that of the preset {name}, whose zero point fits"
    spread = float(np.quantile(abs(stored[:, :2] - zero), 0.7))
    return Quantization(scale=float(f"{1.3 / max(spread, 1):.2g}"), zero_point=zero), "this one is an estimate"
