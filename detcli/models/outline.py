"""What a tail without a decode still shows about some tensors, as facts for the search."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from itertools import groupby
from typing import Literal

import numpy as np
from msgspec.structs import replace

from detcli.config.changes import plain
from detcli.config.schema import Activation
from detcli.core.anchors.table import Level
from detcli.errors import DetcliError
from detcli.importers.draft import Draft, Output
from detcli.models.proof import Prover
from detcli.models.tail.tail import are_probabilities
from detcli.models.tail.tracing import Trace


def outline_of(prover: Prover, names: Sequence[str]) -> Draft:
    """Return what the model states of its photos and labels, with these tensors as its outputs."""
    stated = prover.stated
    draft = deepcopy(stated.facts() if "decode" in stated.tree else stated)
    if "decode" in stated.tree and names != prover.graph.outputs:
        draft.override({"nms": None, "output": None})  # those were for its own outputs
        draft.tree = {key: value for key, value in draft.tree.items() if value is not None}
    shapes = {output.name: output.shape for output in stated.outputs}
    draft.outputs = tuple(_output(prover, Output(name=name, shape=shapes.get(name, ()))) for name in names)
    draft.tree["tensors"] = {"fused": [{"name": output.name} | output.stored for output in draft.outputs]}
    return draft


def _output(prover: Prover, output: Output) -> Output:
    tail, name = prover.tail, output.name
    output = replace(output, quantization=plain(prover.quantization(name)))
    with suppress(DetcliError):  # a tail that cannot be run on probes shows nothing
        if tail.knows(name) and tail.own_name(name) in tail.wide:
            output = replace(output, shape=tail.wide[tail.own_name(name)].shape)
            if trace := prover.tracer([name]).get(name):
                output = replace(output, levels=_levels(prover, trace), activation=_activation(prover, name, trace))
    return output


def _levels(prover: Prover, trace: Trace) -> tuple[Level, ...]:
    """Return the grids whose cells a table joins into its rows, in order."""
    layout, size = prover.tracer.layout_of(trace), prover.size
    if layout not in ("NC", "CN") or len(trace.grids) < 2:
        return ()
    cells = np.moveaxis(trace.cells.squeeze(), -1 if layout == "CN" else 0, 0)
    cells = cells.reshape(len(cells), -1)[:, 0]
    firsts = list(prover.tracer.first_cell.values())
    levels = []
    for index, rows in groupby(np.searchsorted(firsts, cells, "right") - 1):
        grid = prover.tracer.grid_of(firsts[index])
        per_cell = len(list(rows)) // (grid.width * grid.height)
        levels.append(Level(grid, per_cell, (size.width / grid.width, size.height / grid.height)))
    return tuple(levels) if all(level.per_cell for level in levels) else ()


def _activation(prover: Prover, name: str, trace: Trace) -> Activation | Literal["unknown"] | None:
    """Return what a config must apply to a tensor's scores, which are most of the columns that end as probabilities."""
    tail, found = prover.tail, list[int]()
    grid, own = next(iter(trace.grids.items()))
    if are_probabilities(tail.wide[tail.own_name(name)].take(own.places), axis=0).any():
        return "none"
    for end, each in prover.tracer(tail.ends).items():
        if columns := each.grids.get(grid):
            channels = columns.channels[are_probabilities(tail.wide[end].take(columns.places), axis=0)]
            found += [count for count in channels[:, own.channels.any(axis=0)].sum(axis=1).tolist() if count]
    if found:
        return "softmax" if np.median(found) > 1 else "sigmoid"
    return None if tail.clips else "unknown"
