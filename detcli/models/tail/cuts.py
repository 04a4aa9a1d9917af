"""Where a model may be cut, so that a config does the rest."""

from collections.abc import Iterator

import numpy as np

from detcli.models.tail.oracle import Oracle
from detcli.models.tail.tail import Tail, are_probabilities


def early_cuts(oracle: Oracle) -> Iterator[list[str]]:
    """Yield the cut at the heads, and then cuts that leave their scales and activations in the model too."""
    tail, others = oracle.tail, unrelated(oracle)
    heads = list(dict.fromkeys(part.name for part in oracle.parts(oracle.heads)))
    yield heads + others
    steps = [_steps(tail, head) for head in heads]
    logits = tuple([each[0], *(name for name in each if not are_probabilities(tail.wide[name]))][-1] for each in steps)
    for cut in dict.fromkeys([logits, tuple(each[-1] for each in steps)]):
        if list(cut) != heads:
            yield [*cut, *others]


def unrelated(oracle: Oracle) -> list[str]:
    """Return the tensors that hold no rows, such as mask prototypes. What leads to them stays in the model."""
    tail, graph = oracle.tail, oracle.tail.graph
    related = graph.after(oracle.heads)
    ends = [name for name in (*tail.ends, *graph.outputs) if name not in related and name in tail.dense]
    covered = related | {name for node in graph.before(ends, tail.heads) for name in node.inputs}
    return list(dict.fromkeys([*ends, *(name for name in tail.heads if name not in covered)]))


def _steps(tail: Tail, head: str) -> list[str]:
    """Return a head, and each later tensor that changes it alike in every cell and is all that the rest reads of it."""
    graph, wide, steps = tail.graph, tail.wide, [head]
    own = graph.after([head]) - graph.after(name for name in tail.heads if name != head)
    alike = [name for name in wide if name in own and tail.knows(name) and wide[name].size == wide[head].size]
    for name, values in tail.run(tail.even_probe, alike).items():
        rest = graph.before(graph.outputs, [name], values_only=True)
        is_all = head not in graph.outputs and not set(rest).intersection(graph.readers(head))
        is_even = len(np.unique(values.round(4))) <= tail.channels_of(head)
        if is_all and is_even and not np.array_equal(np.sort(wide[name], None), np.sort(wide[steps[-1]], None)):
            steps.append(name)
    return steps
