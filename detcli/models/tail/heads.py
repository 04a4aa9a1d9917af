"""Where a model's body ends. The body is every node from which a learned layer can be reached."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

import numpy as np

from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.models.graphs.graph import Graph, Node
from detcli.readers.names import match_names

_RAMP_ERROR = 0.02  # of the range; rounding to int8 leaves 0.004
_SMALL_MATRIX = 64  # values


def find_heads(graph: Graph, also: Iterable[str] = ()) -> list[str]:
    """Return the body's tensors that the tail reads. The tensors `also`, and all before them, count as body."""
    weights, variable = _weights(graph), {*graph.tensors}
    layers = [node for node in graph.nodes if node.kind == "layer" and _are_learned(_largest(weights, node.inputs[1:]))]
    ends = [*also, *(name for node in layers for name in node.outputs if name in variable)]
    body = {name for node in graph.before(ends, values_only=True) for name in node.outputs if name in variable}
    tail = graph.before(graph.outputs, body, values_only=True)
    read = {*graph.outputs, *(name for node in tail if node.kind != "shape" for name in node.inputs)}
    return [_with_bias(graph, name, weights, variable) for name in graph.tensors if name in body and name in read]


def find_tensors(graph: Graph, names: Collection[str]) -> list[str]:
    """Return the model's own names for these, which a device's tools may have respelled. Refuse any that it lacks."""
    known = [*graph.roles, *(name for node in graph.nodes for name in node.outputs)]
    own = {name: name for name in names} if set(names) <= set(known) else match_names(names, known)
    for name in names:
        if name not in own:
            of_node = [node.outputs[0] for node in graph.nodes if node.name == name]
            nearest = of_node or get_close_matches(name, known, n=1)
            hints = [f'did you mean "{each}"?' for each in nearest]
            if heads := find_heads(graph):
                hints.append(f"its last learned layers give these, where `detcli cut` cuts: {', '.join(heads)}")
            raise DetcliError(f'the model has no tensor "{name}".', "\n".join(hints) or None)
    return list(dict.fromkeys(own[name] for name in names))


def first_layer(graph: Graph) -> str | None:
    """Return the output of the first learned layer that the photo reaches."""
    weights, variable = _weights(graph), {*graph.tensors}
    layers = (node for node in graph.nodes if node.kind == "layer" and node.outputs[0] in variable)
    return next((node.outputs[0] for node in layers if _are_learned(_largest(weights, node.inputs[1:]))), None)


def _weights(graph: Graph) -> dict[str, Array]:
    """Return the largest table of weights behind each tensor that is the same for every photo."""
    variable, found = graph.after(each.name for each in graph.inputs), dict[str, Array]()
    for node in graph.nodes:
        for name in (*node.inputs, *node.outputs):
            values = None if name in variable or name in found else graph.constant(name)
            if values is not None and (values.dtype.kind == "f" or values.dtype.name in ("int8", "uint8", "int16")):
                found[name] = values
        if variable.isdisjoint(node.outputs) and (largest := _largest(found, node.inputs)) is not None:
            found |= dict.fromkeys(node.outputs, largest)
    return found


def _largest(weights: dict[str, Array], names: Iterable[str]) -> Array | None:
    return max((weights[name] for name in names if name in weights), key=np.size, default=None)


def _are_learned(weights: Array | None) -> bool:
    """Exporters also use layers for fixed formulas: DFL's 0, 1, 2, ..., and a matrix of halves that converts boxes."""
    if weights is None or weights.size == 1:
        return False
    if weights.size > _SMALL_MATRIX:
        return True
    values = weights.astype(np.float64).ravel()
    ramp = np.linspace(values[0], values[-1], values.size)
    is_ramp = values.size > 3 and np.abs(values - ramp).max() < _RAMP_ERROR * (values[-1] - values[0])
    converts = values.min() < 0 and {0, 1} <= {*np.abs(values)} <= {0, 0.5, 1}
    return not (is_ramp or converts)


def _with_bias(graph: Graph, name: str, weights: dict[str, Array], variable: Collection[str]) -> str:
    """Follow a layer's output through what still belongs to the layer: its rounding, and a weight for each channel."""

    def belongs(node: Node) -> bool:
        if node.kind == "storage":
            return True
        table = _largest(weights, node.inputs)
        is_alone = len(node.outputs) == 1 and sum(each in variable for each in node.inputs) == 1
        return is_alone and table is not None and table.squeeze().ndim == 1 and _are_learned(table)

    while name not in graph.outputs and len(readers := graph.readers(name)) == 1 and belongs(readers[0]):
        name = readers[0].outputs[0]
    return name
