"""A model's inputs, its outputs, and the tensors at which it is cut."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from detcli.config.values import Quantization
from detcli.models.graphs.graph import Arrays
from detcli.models.proof import Prover


class End(Struct, frozen=True):
    """A tensor at which a model ends, or is cut."""

    name: str
    node: str  # the one that computes it, before any quantisation
    shape: tuple[int, ...]
    dtype: str
    quantization: Quantization | None


def run_to(prover: Prover, names: Sequence[str]) -> Arrays:
    """Return these tensors as the model stores them, for its example input."""
    own = [prover.graph.roles.get(name, name) for name in names]
    return prover.graph.load(own)(prover.tail.feed) if own else {}


def ends_of(prover: Prover, arrays: Arrays) -> list[End]:
    graph = prover.graph
    found = {name: np.asarray(array) for name, array in arrays.items()}
    return [
        End(name, graph.node_name(name), each.shape, each.dtype.name, graph.quantization(name))
        for name, each in found.items()
    ]
