"""What ONNX and TFLite graphs have in common. A format only reads its nodes, and writes and runs a part of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from detcli.config.values import Quantization
from detcli.core.arrays import Array
from detcli.models.network import NetworkInput

Arrays = dict[str, Array]
Function = Callable[[Mapping[str, Array]], Arrays]  # from inputs to outputs, by name
Kind = Literal[
    "layer",  # multiplies by a table of weights
    "storage",  # quantises or dequantises
    "shape",  # reads a tensor's shape, and none of its values
    "choice",  # compares, ranks or suppresses, so that values decide which rows go on. A custom operator may too
    "pick",  # takes from its first input the rows that its second names
    "other",
]


class Node(Struct, frozen=True, eq=False):
    name: str
    kind: Kind
    inputs: tuple[str, ...]  # with those that the body of a loop or a branch reads
    outputs: tuple[str, ...]
    inner: tuple["Node", ...] = ()  # that body


class Graph(ABC):
    files: list[str]  # the model, and any weights that it keeps beside itself
    nodes: list[Node]  # in the order in which they run
    inputs: list[NetworkInput]
    outputs: list[str]
    channels_last: bool  # in what a convolution gives
    roles: Mapping[str, str] = {}  # the tensors that an operator in the model takes as `boxes` and `scores`

    @abstractmethod
    def constant(self, name: str) -> Array | None:
        """Return a tensor that the file holds, as it is stored."""

    @abstractmethod
    def quantization(self, name: str) -> Quantization | None:
        """Return the one scale of an integer tensor, or of the integers that a float tensor was made from."""

    @abstractmethod
    def cut(self, outputs: Sequence[str], examples: Mapping[str, Array] | None = None) -> bytes:
        """Return the model's file, ending at these tensors. Inputs and outputs get the shapes of their `examples`."""

    @abstractmethod
    def load(self, outputs: Sequence[str]) -> Function:
        """Return the model as a function from its inputs to any of its tensors, as it stores them."""

    @abstractmethod
    def load_part(
        self,
        inputs: Mapping[str, Array],
        outputs: Sequence[str],
        bypassed: Mapping[str, str],
        noise: np.random.Generator | None = None,
    ) -> Function:
        """Return a function from tensors like `inputs` to later ones, with float32 in place of every quantised type.

        Each key of `bypassed` is not computed, but copied from the tensor that it maps to. With `noise`, every rounded
        constant moves by half a step up or down.
        """

    @property
    def tensors(self) -> list[str]:
        """The inner tensors and outputs that depend on an input's values, in the order in which they are computed."""
        variable = self.after(each.name for each in self.inputs)
        return [name for node in self.nodes for name in node.outputs if name in variable]

    def before(
        self,
        names: Iterable[str],
        stop: Collection[str] = (),
        bypassed: Mapping[str, str] = {},
        values_only: bool = False,
    ) -> list[Node]:
        """Return the nodes that compute these tensors from those in `stop`, or else from the model's inputs."""
        needed, found = set(names).difference(stop), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                found.append(node)
                reads = [bypassed[node.outputs[0]]] if node.outputs[0] in bypassed else node.inputs
                if not (values_only and node.kind == "shape"):
                    needed.update(name for name in reads if name not in stop)
        return found[::-1]

    def after(self, names: Iterable[str]) -> set[str]:
        """Return these tensors, and all that depend on their values."""
        found = set(names)
        for node in self.nodes:
            if node.kind != "shape" and not found.isdisjoint(node.inputs):
                found.update(node.outputs)
        return found

    def writer(self, name: str) -> Node | None:
        return next((node for node in self.nodes if name in node.outputs), None)

    def node_name(self, name: str) -> str:
        """Return the name of the node that computes a tensor, before any that only quantise it."""
        while (node := self.writer(name)) and node.kind == "storage":
            name = node.inputs[0]
        return node.name if node else ""

    def readers(self, name: str) -> list[Node]:
        """Return the nodes that read a tensor's values."""
        return [node for node in self.nodes if name in node.inputs and node.kind != "shape"]


def as_float32(stored: Array, scale: Array | None, zero: Array | int, noise: np.random.Generator | None) -> Array:
    """Return a constant's real values, for `load_part`. One that is neither quantised nor float16 stays as it is."""
    if scale is not None:
        values, step = (stored.astype(np.float32) - np.float32(zero)) * scale, scale
    elif stored.dtype == np.float16:
        values, step = stored.astype(np.float32), np.nan_to_num(np.spacing(stored), posinf=0, neginf=0)
    else:
        return stored
    return np.asarray(values + step * noise.choice([-0.5, 0.5], values.shape) if noise else values, np.float32)
