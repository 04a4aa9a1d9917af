"""A few frames' arrays before any config reads them: their shapes, their scales, and the roles that suit them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from detcli.config.anchors import TensorAnchors
from detcli.config.tensors import ANY_ROWS, Tensor
from detcli.config.values import Quantization
from detcli.core.arrays import Array, squeezed_shape
from detcli.core.tensors.layouts import WHOLE_ROLES, Cells, axes_of, make_head
from detcli.errors import DetcliError
from detcli.frames.sampler import Sample, Sampler
from detcli.guess import known, penalties, thresholds
from detcli.guess.facts import Facts
from detcli.guess.numbers import leading_run, thinned
from detcli.guess.penalties import when
from detcli.guess.tensors.columns import Columns, anchors_in
from detcli.guess.tensors.headerless import finished_shapes, guess_shapes, stored_type
from detcli.guess.tensors.padding import cropped, real_views, unused_channels
from detcli.guess.tensors.quantization import assume_scale, for_type
from detcli.guess.tensors.roles import RoleAssignment, find_assignments
from detcli.guess.tensors.views import Group, Shape, Values, View
from detcli.importers.notes import Note
from detcli.readers.tensors.formats import is_headerless

_VALUES = 2_000_000  # on which the columns are judged, unless two frames have more
_AS_STORED = Quantization(scale=1.0)


class MissingScaleError(DetcliError):
    """An integer tensor whose real values cannot be known."""


def headerless_names(sampler: Sampler) -> set[str]:
    parts = [(part.name or "", part.path(source.key)) for source in sampler.sources[:1] for part in source.parts]
    return {name for name, path in parts if is_headerless(path)}


def shaped(
    samples: Sequence[Sample], headerless: set[str], facts: Facts, rows: int | None = None
) -> Iterator["Arrays"]:
    """Yield the frames as they are, if their files have headers; and then, if they are flat, in each likely shape."""
    samples, headerless, stated, flat = _typed(samples, headerless, facts)
    if not headerless:
        yield from _unpadded(Arrays(samples, facts))
    guesses = guess_shapes(flat, facts.size, rows)
    if headerless and not guesses:
        guesses = [{}]
    for order, guess in enumerate(guesses):
        penalty = penalties.NEXT_SHAPE * order + when(not headerless, penalties.RESHAPED)
        yield from _unpadded(_in_shapes(samples, facts, headerless, guess | stated, penalty))


def _unpadded(arrays: "Arrays") -> Iterator["Arrays"]:
    """Yield the arrays without the padding that their sizes and values show, if any, and then as they are."""
    if views := real_views(arrays.first, arrays.facts.size):
        found = Arrays(
            _mapped(arrays.samples, cropped, views), arrays.facts, arrays.reshaped, arrays.penalty + penalties.PADDING
        )
        found.padded = {name: arrays.first[name].shape for name in views}
        yield found
    yield arrays


def shaped_as_finished(samples: Sequence[Sample], headerless: set[str], facts: Facts) -> Iterator["Arrays"]:
    """Yield the frames as they are, and if they are flat, in each shape that finished detections can have."""
    if len(first := samples[0].tensors) == 1 and (name := min(first)) in headerless:  # a list by score has no one type
        yield Arrays(_mapped(samples, _as_type, {name: np.dtype(np.uint8)}), facts, {name})
    samples, headerless, stated, flat = _typed(samples, headerless, facts)
    if not (headerless and flat):
        yield _in_shapes(samples, facts, headerless, stated, 0.0)
    for shapes in finished_shapes(flat):
        yield _in_shapes(samples, facts, headerless, shapes | stated, 0.0)


def _typed(
    samples: Sequence[Sample], headerless: set[str], facts: Facts
) -> tuple[list[Sample], set[str], dict[str, Shape], dict[str, Array]]:
    """Return the frames with each file's type and with 0 for NaN, which padding may hold; the names of the files that
    have no header; their stated shapes; and the other arrays of the first frame, if they are all flat."""
    first = samples[0].tensors
    headerless = {name for name in headerless if name in first and first[name].ndim == 1}
    fullest = {name: max((each.tensors[name] for each in samples), key=np.any) for name in headerless}
    typed = _mapped(samples, _as_type, {name: _stated_type(name, fullest[name], facts) for name in headerless})
    typed = _mapped(typed, _finite, dict.fromkeys(first, 0))
    stated = {name: tuple(map(int, shape)) for name in headerless if (shape := facts.named(name).get("shape"))}
    flat = {name: array for name, array in typed[0].tensors.items() if name not in stated}
    return typed, headerless, stated, flat if all(array.size in array.shape for array in flat.values()) else {}


def _in_shapes(
    samples: Sequence[Sample], facts: Facts, headerless: set[str], shapes: Mapping[str, Shape], penalty: float
) -> "Arrays":
    first = samples[0].tensors
    shapes = {name: shape for name, shape in shapes.items() if _can_have(first[name].size, shape)}
    return Arrays(_mapped(samples, np.reshape, shapes), facts, {*headerless, *shapes}, penalty)


def _can_have(size: int, shape: Shape) -> bool:
    return size % math.prod(shape) == 0 if ANY_ROWS in shape else size == math.prod(shape)


def _finite(array: Array, fill: float) -> Array:
    return array if (finite := np.isfinite(array)).all() else np.where(finite, array, fill).astype(array.dtype)


def _mapped(samples: Sequence[Sample], change: Callable[[Array, Any], Array], how: Mapping[str, Any]) -> list[Sample]:
    """Return the samples with the arrays that `how` names changed."""
    changed = ({name: change(each.tensors[name], how[name]) for name in how} for each in samples)
    return [replace(each, tensors={**each.tensors, **new}) for each, new in zip(samples, changed, strict=True)]


def _stated_type(name: str, data: Array, facts: Facts) -> np.dtype[np.generic]:
    entry = facts.named(name)
    quantization = entry.get("quantization") or {}
    if stated := entry.get("dtype") or quantization.get("dtype"):
        return np.dtype(str(stated).lower()).newbyteorder(">" if entry.get("byte_order") == "big" else "=")
    if (found := stored_type(data)) not in ("int8", "uint8"):
        return np.dtype(found)
    if not 0 <= (zero := np.mean(np.array(quantization.get("zero_point", 0), float))) <= 127:
        return np.dtype("int8" if zero < 0 else "uint8")
    others = {(each.get("quantization") or {}).get("dtype") for each in facts.entries} & {"int8", "uint8"}
    return np.dtype(str(others.pop()) if len(others) == 1 else found)


def _as_type(array: Array, dtype: np.dtype[np.generic]) -> Array:
    return array if array.nbytes % dtype.itemsize else np.ascontiguousarray(array).view(dtype)


class Arrays(Values):
    """`reshaped` are the arrays whose shape and type the config must state, and `penalty` is that of those shapes."""

    def __init__(
        self, samples: Sequence[Sample], facts: Facts, reshaped: set[str] | None = None, penalty: float = 0.0
    ) -> None:
        self.samples, self.facts, self.reshaped, self.penalty = samples, facts, reshaped or set(), penalty
        self.first = samples[0].tensors
        self.padded: dict[str, Shape] = {}  # the stored shapes of those that have been cropped
        self._few = samples[: max(_VALUES // (sum(array.size for array in self.first.values()) or 1), 2)]
        self._assumed: dict[tuple[str, Group], Note] = {}  # the origin of a role's quantization, if it was not stated
        self._columns: dict[object, Columns] = {}
        self._tensors: dict[object, tuple[Tensor, ...]] = {}

    @cached_property
    def constant(self) -> set[str]:
        """The large arrays that are the same in every frame, while others are not. They hold anchors or the like."""
        large = {name for name in self._same if self.first[name].size > 4 * thresholds.FEW_ROWS // 3}
        telling = {
            name for name in large if len(self._same) < len(self.first) and np.ptp(self.first[name].astype(float))
        }
        return {*telling, *self.anchors}

    @cached_property
    def _same(self) -> list[str]:
        others = [sample.tensors for sample in self.samples[1:4]]
        return [name for name, array in self.first.items() if all((array == other[name]).all() for other in others)]

    @cached_property
    def anchors(self) -> dict[str, tuple[int, TensorAnchors]]:
        """The arrays that hold anchors, as rows or as Caffe's two planes: how many, and in what format."""
        found = {}
        for name in self._same if len(self.first) > 1 else ():
            shape, array = squeezed_shape(self.first[name].shape), self.first[name]
            is_planes = len(shape) == 2 and shape[0] == 2 and shape[1] % 4 == 0
            if (is_planes or (len(shape) == 2 and shape[1] == 4)) and array.size >= 8 * thresholds.ENOUGH_ROWS:
                given = (
                    array.dtype.kind != "f" and self.facts.tensor("anchors", 0, name, "NC").quantization
                ) or _AS_STORED
                table = (array.reshape(1 + is_planes, -1, 4)[0].astype(float) - given.zero) * given.scales[0]
                if spec := anchors_in(table, is_constant=len(self._same) < len(self.first)):
                    found[name] = len(table), spec
        return found

    @property
    def shapes(self) -> dict[str, Shape]:
        unwanted = {*self.constant, *map(str, self.facts.stated("tensors.ignore") or ())}
        return {name: array.shape for name, array in self.first.items() if name not in unwanted}

    @cached_property
    def assignments(self) -> list[RoleAssignment]:
        """Those that the shapes, the values and the facts allow, the likeliest first."""
        found = find_assignments(self.shapes, self, self.role_fit)
        for name, (rows, _) in self.anchors.items():
            if name not in (self.facts.stated("tensors.ignore") or ()) and not self.facts.stated("anchors.path"):
                view = (View(name, "NC", rows, 4),)
                found += [
                    each.plus("anchors", view, 4, penalties.OWN_ANCHORS)
                    for each in found
                    if each.rows == rows and "anchors" not in each.heads
                ]
        kept = (each for each in found if not each.is_finished and self.keeps_to_facts(each))
        return sorted(kept, key=lambda each: each.penalty)

    def keeps_to_facts(self, assignment: RoleAssignment) -> bool:
        """Whether the tensors that were named have their roles, and all have their layouts."""
        for role, entries in self.facts.tensors.items():
            own = [view.name for view in assignment.heads.get(role, ())]
            if role != "fused" and any(str(entry["name"]) not in own for entry in entries if "name" in entry):
                return False
        views = ((role, at, view) for role, group in assignment.heads.items() for at, view in enumerate(group))
        return all(self.stated(role, at, view).layout == view.layout or view.channels == 1 for role, at, view in views)

    def magnitude(self, name: str) -> float:
        """Return a value that a tenth of the array exceeds, as a real value where that is known."""
        array, given = self.first[name], self.facts.tensor("", 0, name, "NC").quantization
        value = float(np.quantile(thinned(array.ravel(), 3000).astype(np.float64), 0.9))
        return (value - given.zero) * given.scales[0] if given and array.dtype.kind != "f" else value

    def padding(self, view: View) -> int:
        """Return how many last channels only fill a block, or a row, to its size."""
        if stated := self.facts.named(view.name).get("channels"):
            return max(view.channels - int(stated), 0)
        in_blocks = view.layout == "CHWC"
        if not in_blocks and (view.channels % 8 or view.cells <= (8 if view.grid else view.channels)):
            return 0
        block = self.first[view.name].shape[-1] if in_blocks else math.gcd(view.channels, 64)
        table = self._table(Tensor(name=view.name, layout=view.layout, quantization=_AS_STORED), view, self._few[:2])
        count = leading_run(unused_channels(table, self.first[view.name].dtype)[:-block:-1])
        if not count or count >= view.channels or np.median(table[:, -count - 1]) != np.median(table[:, -1]):
            return count % view.channels
        if not in_blocks:  # quantized classes that these frames lack are constant too
            return 0
        beyond_coco = view.channels - known.COCO_CLASSES
        return beyond_coco if 0 <= beyond_coco <= count else count

    def low_channels(self, group: Group) -> Array:
        try:
            return self.columns("fused", group, group[0].channels).mostly_low
        except DetcliError:
            return super().low_channels(group)

    def role_fit(self, role: str, group: Group, width: int) -> float | None:
        try:
            return self.columns(role, group, width).penalty_as(role)
        except MissingScaleError:
            return 0.0
        except DetcliError:
            return penalties.SCALES_UNLIKE_CHANNELS

    def stated(self, role: str, at: int, view: View) -> Tensor:
        """Return a head with its facts, and with its shape and type if its file has none."""
        tensor = self.facts.tensor(role, at, view.name, view.layout, view.stored_channels if view.padding else None)
        tensor = replace(tensor, group_by="field") if view.group_by == "field" else tensor
        array = self.first[view.name]
        if view.name in self.reshaped:
            shape = self.padded.get(view.name, array.shape)
            if view.name in self.samples[0].varying and view.layout == "NC":
                shape = (1, ANY_ROWS, view.channels)
            tensor = replace(tensor, shape=shape, dtype=array.dtype.name)
        if view.name not in self.padded:
            return tensor
        if view.grid and array.ndim == len(self.padded[view.name]):
            return replace(tensor, grid=view.grid)
        return replace(tensor, shape=array.shape, byte_strides=array.strides, dtype=array.dtype.name)

    def tensors(self, role: str, group: Group, width: int) -> tuple[Tensor, ...]:
        """Return a role's heads as a config states them. Raises MissingScaleError where no scale can be assumed."""
        if (role, group) not in self._tensors:
            self._tensors[role, group] = tuple(self._tensor(role, group, at, width) for at in range(len(group)))
        return self._tensors[role, group]

    def _tensor(self, role: str, group: Group, at: int, width: int) -> Tensor:
        tensor, dtype = self.stated(role, at, view := group[at]), self.first[view.name].dtype
        if dtype.kind == "f" or (role in WHOLE_ROLES and tensor.quantization is None) or tensor.is_list:
            return tensor
        if tensor.quantization:
            return replace(tensor, quantization=for_type(tensor.quantization, dtype))
        stored = self._table(replace(tensor, quantization=_AS_STORED), view, self._few).reshape(-1, width)
        others = [self.stated(role, place, each).quantization for place, each in enumerate(group) if place != at]
        if len(others) > 1 and len(set(others)) == 1 and others[0]:
            self._assumed[role, group] = Note("assumed_scale", "this is the one that the other heads share")
            return replace(tensor, quantization=others[0])
        if (assumed := assume_scale(role, stored, dtype)) is None:
            self._assumed.pop((role, group), None)
            key = f"tensors.{role}.{at}" if len(group) > 1 else f"tensors.{role}"
            raise MissingScaleError(
                f"{tensor.title} is {dtype.name}, and tensors cannot show their scale and zero point.",
                f"add --set '{key}.quantization={{scale: S, zero_point: Z}}' for each tensor (heads count from the "
                "finest). Or give `detcli init --from` the quantised model, or the float one with --images.",
            )
        quantization, self._assumed[role, group] = assumed
        return replace(tensor, quantization=quantization)

    def doubts(self, assignment: RoleAssignment) -> dict[str, Note]:
        """Return what is only assumed of how each role is stored, by its key. The gravest doubt gives the code."""
        found = {}
        for role, group in assignment.heads.items():
            stated, notes = [(view, self.facts.named(view.name)) for view in group], []
            if any(view.name in self.reshaped and not keys.get("shape") for view, keys in stated):
                reason = "the files state no shape, so the shapes and types are worked out from their sizes and values"
                notes.append(Note("guessed_shape", reason))
            if any(view.padding and not keys.get("channels") for view, keys in stated):
                notes.append(Note("guessed_padding", "the last channels hold no signal, so they are taken for padding"))
            if any(view.name in self.padded for view in group):
                notes.append(
                    Note("guessed_padding", "the last cells are unlike the others, so they are taken for padding")
                )
            if scale := self._assumed.get((role, group)):
                reason = f"tensors cannot show their quantization, so set the model's own; {scale.message}"
                notes.append(Note(scale.code, reason))
            if notes:
                found[f"tensors.{role}"] = Note(notes[-1].code, "; ".join(note.message for note in notes))
        return found

    def columns(self, role: str, group: Group, width: int) -> Columns:
        """Return a role's real values."""
        tensors = self.tensors(role, group, width)
        if (key := (tensors, width, group[0].order)) not in self._columns:
            if len(self._columns) > 12:
                self._columns.clear()
            tables = [
                self._table(tensor, view, [sample]).reshape(-1, width)
                for sample in self._few
                for tensor, view in zip(tensors, group, strict=True)
            ]
            self._columns[key] = Columns(np.concatenate(tables))
        return self._columns[key]

    def stacked(self, view: View) -> tuple[Array, float]:
        """Return [frames, cells, channels] of an array whose role is not known yet, and the step between its values."""
        role = "fused" if view.channels > 4 else "boxes" if view.channels == 4 else "scores"
        is_narrow = self.first[view.name].itemsize <= 2 and self.first[view.name].dtype.kind != "f"
        tensor = self.stated(role if is_narrow else "", 0, view)
        step = max(tensor.quantization.scales) if is_narrow and tensor.quantization else 0.0
        return self._table(tensor, view, self._few).reshape(-1, view.cells, view.channels), step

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
            cells = replace(cells, offsets=cells.offsets[:, : view.stored_channels])
            head = make_head(0, tensor, "class_ids", array, cells, anchor_major=view.layout == "by_class")
            table = head.read([array]).reshape(view.cells, -1)
            tables.append(table[:, view.order] if view.order else table)
        return np.concatenate(tables)
