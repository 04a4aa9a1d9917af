"""A model's tail as a function of its heads, which can be run on made-up values: probes."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from detcli.config.values import Size
from detcli.core.arrays import Array, dequantize, sigmoid
from detcli.models.graphs.graph import Arrays, Function, Graph
from detcli.models.network import NetworkInput, feed, photo_input
from detcli.models.tail.heads import find_heads

WIDE = 25.0  # probes this large saturate every activation, and meet every limit
_BOUNDS = 4  # a clip has at most this many: one for each side of the input
_SAMPLED_VALUES = 12
_SAMPLED_CLIP = 5_000


class Tail:
    """Quantised and float16 tails are run in float32, so that a probe is neither rounded nor saturated.

    The `dense` tensors are the heads and all that follows from them before any choice among rows, such as NMS.
    Vendors also add a sigmoid to a head, where the graph has none or a later one. `squashed` names those tensors.
    """

    def __init__(self, graph: Graph, size: Size) -> None:
        self.graph, self.size = graph, size
        photo = photo_input(graph.inputs)
        self.feed = feed(graph.inputs, _noise(photo, size))
        self.sized = graph.after(name for name in self.feed if name != photo.name)  # by an input of the photo's size
        self.queries: tuple[str, ...] = ()  # a transformer's boxes and logits
        self._start_at(find_heads(graph))
        if self.heads and not any(map(self.grid_of, self.heads)) and (found := self._query_tensors()):
            self.queries = found
            self._start_at(find_heads(graph, found))

    def _start_at(self, heads: list[str]) -> None:
        graph = self.graph
        self.heads, self._nodes = heads, graph.before(graph.outputs, heads, values_only=True)
        own = graph.after(heads) & {*heads, *(name for node in self._nodes for name in node.outputs)}
        self._own, self._picks = [name for name in graph.tensors if name in own], dict[str, str]()
        self.squashed = {f"sigmoid({name})": name for name in heads}
        self.dense = self._unchosen = self._before_choices()
        self.finished = [name for name in graph.outputs if name in own and name not in self.dense]
        self._functions: dict[object, Function] = {}
        self._run_body(own)

    def _run_body(self, own: set[str]) -> None:
        """The tail also reads the shapes of the body's tensors, and any input of sizes. No probe changes those."""
        graph, heads = self.graph, self.heads
        shapes = [node.outputs[0] for node in graph.nodes if node.kind == "shape" and node.inputs[0] not in own]
        needed = {name for node in graph.before(graph.outputs, [*heads, *shapes]) for name in node.inputs}
        stored = graph.load([*heads, *(name for name in shapes if name in needed)])(self.feed) if heads else {}
        self.example = {name: self._real(name, stored.pop(name)) for name in heads}  # what the body gives for the feed
        self._fixed = stored | {name: array for name, array in self.feed.items() if name in needed}

    def _before_choices(self) -> list[str]:
        chosen, own = set[str](), set(self._own)
        for node in self._nodes:
            chooses = node.kind == "choice" and node.outputs[0] in own
            follows = node.kind != "shape" and node.outputs[0] not in self._picks and not chosen.isdisjoint(node.inputs)
            if chooses or follows:
                chosen.update(node.outputs)
        return [name for name in self._own if name not in chosen]

    def let_all_rows_through(self) -> None:
        """Some tails pick the best rows first, and decode only those. From now on, `ends` have them all."""
        chosen = set(self._own).difference(self.dense)
        picks = (node for node in self._nodes if node.kind == "pick" and node.inputs[1] in chosen)
        self._picks = {node.outputs[0]: node.inputs[0] for node in picks if node.inputs[0] not in chosen}
        self._functions, self._unchosen = {}, self._before_choices()
        for cached in ("wide", "even", "clips", "ends"):
            vars(self).pop(cached, None)

    def _real(self, name: str, stored: Array) -> Array:
        scale = self.graph.quantization(name) if stored.dtype.kind in "iu" else None
        return dequantize(stored, scale.scales[0], scale.zero) if scale else stored.astype(np.float32)

    def run(self, probe: Arrays, names: Sequence[str], clipped: bool = True, noise: int = 0) -> Arrays:
        """Return these dense tensors for a probe. Unless `clipped`, the tail's clips are left out. `noise` above 0
        seeds a tail whose rounded constants are each half a step off."""
        return self._run(probe, names, self._picks | ({} if clipped else self.clips), noise)

    def finish(self, probe: Arrays) -> Arrays:
        """Return the model's outputs for a probe."""
        return self._run(probe, [name for name in self.graph.outputs if name in self._own], {}, 0)

    def _run(self, probe: Arrays, names: Sequence[str], bypassed: dict[str, str], noise: int) -> Arrays:
        own, inputs = [self.own_name(name) for name in names], self._fixed | probe
        probe = probe | {name: sigmoid(probe[head]) for name, head in self.squashed.items() if name in own}
        inner = [name for name in dict.fromkeys(own) if name not in probe]
        if inner and (key := (*inner, len(bypassed), noise)) not in self._functions:
            generator = np.random.default_rng(noise) if noise else None
            self._functions[key] = self.graph.load_part(inputs, inner, bypassed, generator)
        found = probe | (self._functions[key](inputs) if inner else {})
        return {name: found[each] for name, each in zip(names, own, strict=True)}

    def own_name(self, name: str) -> str:
        """Return the tail's tensor for an operator's role, or for a head before it is quantised and dequantised."""
        name = self.graph.roles.get(name, name)
        while name not in self._own and (readers := self.graph.readers(name)) and readers[0].kind == "storage":
            name = readers[0].outputs[0]
        return name

    def knows(self, name: str) -> bool:
        """Whether a tensor is dense, and so a config may read it."""
        return name in self.squashed or self.own_name(name) in self.dense

    def probe(self, seed: int, low: float = -2, high: float = 2) -> Arrays:
        """Return random values for the heads. A transformer's boxes stay between 0 and 1."""
        generator, probe = np.random.default_rng(seed), {}
        for name, example in self.example.items():
            values = generator.random(example.shape, np.float32) * np.float32(high - low) + np.float32(low)
            probe[name] = sigmoid(values) if name in self.queries[:1] else values
        return probe

    def grid_of(self, head: str) -> tuple[Size, int] | None:
        """Return a head's grid and the axis of its channels, if it is a map with the proportions of the input."""
        shape, size = self.example[head].shape, self.size
        for axis in (3, 1) if self.graph.channels_last else (1, 3):
            if len(shape) == 4 and shape[0] == 1:
                height, width = shape[1:3] if axis == 3 else shape[2:]
                if abs(width * size.height - height * size.width) < 2 * max(size.width, size.height):
                    return Size(width, height), axis
        return None

    def channels_of(self, head: str) -> int:
        grid = self.grid_of(head)
        return int(self.example[head].shape[grid[1] if grid else -1])

    @cached_property
    def wide(self) -> Arrays:
        """Every dense tensor of floats, for one wide probe."""
        return _floats(self.run(self.probe(0, -WIDE, WIDE), [*self._unchosen, *self.squashed]))

    @property
    def even_probe(self) -> Arrays:
        """A probe that is the same in every cell."""
        return {name: np.full_like(example, 0.5) for name, example in self.example.items()}

    @cached_property
    def even(self) -> Arrays:
        """The ends for that probe."""
        return self.run(self.even_probe, self.ends, clipped=False)

    def _only_source(self, name: str) -> str | None:
        """Return the one dense tensor that this one is computed from, if there is just one."""
        node = None if name in self.heads else self.graph.writer(name)
        sources = {each for each in node.inputs if each in self._unchosen} if node else ()
        return next((each for each in sources if len(sources) == 1 and each in self.wide), None)

    @cached_property
    def clips(self) -> dict[str, str]:
        """Each tensor that only limits another's values, and that other. A fit is simpler without them."""
        found, runs = {}, [self.wide, *(self.run(self.probe(0, low, 0.1), self._unchosen) for low in (-WIDE, -0.1))]
        for name, values in self.wide.items():
            if (source := self._only_source(name)) and self.wide[source].shape == values.shape:
                some = slice(None, None, values.size // _SAMPLED_CLIP + 1)
                after, before = (np.concatenate([run[each].flat[some] for run in runs]) for each in (name, source))
                bounds, kept = np.unique(after[after != before]), np.unique(after[after == before])
                if 0 < len(bounds) <= _BOUNDS and len(kept) > 1:
                    found[name] = source
        return found

    @cached_property
    def ends(self) -> list[str]:
        """The tensors in which the dense part ends. Before a choice, they are the whole tables that it picks from."""
        later = set(self._own).difference(self._unchosen)
        read = {
            name for node in self._nodes if node.kind != "shape" and node.outputs[0] in later for name in node.inputs
        }
        outputs = [name for name in self.graph.outputs if name in self.wide]
        return list(dict.fromkeys(outputs + [self._whole(name) for name in reversed(self.wide) if name in read]))

    def _whole(self, name: str) -> str:
        while (source := self._only_source(name)) and (name in self.clips or self._is_taken_from(name, source)):
            name = source
        return name

    def _is_taken_from(self, name: str, source: str) -> bool:
        values = np.random.default_rng(0).choice(self.wide[name].ravel(), _SAMPLED_VALUES)
        return all((self.wide[source] == value).any() for value in values)

    def _query_tensors(self) -> tuple[str, str] | None:
        """Return a transformer's boxes and logits. Its last layers give only corrections, which its tail adds up."""
        graph = self.graph
        found = _floats(self.run(self.example, [name for name in self.dense if name not in self.sized]))
        tables = {name: array for name, array in found.items() if array.ndim > 1 and math.prod(array.shape[:-2]) == 1}
        boxes = [name for name, array in tables.items() if _may_be_boxes(array)]
        boxes = [name for name in boxes if not are_corners(tables[name])] or boxes
        if not boxes:
            return None
        related = graph.after(boxes[-1:]) | {name for node in graph.before(boxes[-1:]) for name in node.outputs}
        logits = [
            name
            for name, array in tables.items()
            if name not in related and array.shape[:-1] == tables[boxes[-1]].shape[:-1] and array.min() < 0
        ]
        return (boxes[-1], logits[-1]) if logits else None


def _floats(arrays: Arrays) -> Arrays:
    """A tensor may also hold integers, or be a list of tensors."""
    found = {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}
    return {name: array for name, array in found.items() if array.dtype.kind == "f" and array.size}


def _may_be_boxes(table: Array) -> bool:
    """Whether rows of four values are fractions of the input, which lie around its middle and not all at one side."""
    return bool(table.shape[-1] == 4 and np.abs(table).max() < 4 and 0.1 < table[..., :2].mean() < 0.9)


def are_probabilities(wide: Array, axis: int | None = None) -> Array:
    """Whether values for a wide probe stay between 0 and 1, give or take a runtime's rounding."""
    return np.asarray(np.abs(wide - 0.5).max(axis) < 0.5001)


def are_corners(boxes: Array) -> bool:
    """Whether a model's real boxes are two corners, and not a centre and a size."""
    return bool((boxes[..., 2:] >= boxes[..., :2]).mean() > 0.98)


def _noise(photo: NetworkInput, size: Size) -> Array:
    sides = (size.height, size.width)
    shape = (1, *sides, photo.channels) if photo.channels_last else (1, photo.channels, *sides)
    noise = np.random.default_rng(0).random(shape[-len(photo.shape) :])
    return (noise if photo.dtype.startswith("float") else noise * 100).astype(photo.dtype)
