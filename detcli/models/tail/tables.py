"""The ends of a tail as tables of rows, in which each column has a kind that tells how it behaves."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
from msgspec import Struct

from detcli.core.arrays import Array, Indices
from detcli.models.tail.tail import Tail, are_probabilities
from detcli.models.tail.tracing import Trace, Tracer

# A kind is a letter. x and y follow the cell's column and line, and v varies with the cell in another way. Of the
# columns that are alike in every cell, p is a probability, c is a constant and r is any other.
_BOXES = {"cxcywh": "xy[rpv]{2}", "cycxhw": "yx[rpv]{2}", "unordered": "vv[rpv]{2}"}
_BOXES |= {corners: corners for corners in ("xyxy", "yxyx", "xxyy", "yyxx")}
_FOLLOWS = 0.8  # a correlation; anchors that are clipped or dense do not follow their cells exactly
_SAME = 1e-4  # relative; a runtime's vector and scalar loops differ in the last bits


class Table(Struct, frozen=True, eq=False):
    """A tensor's rows for one grid."""

    name: str
    places: Indices  # [rows, columns], in the flattened tensor
    kinds: str
    channels: Array  # [columns, the heads' channels], for a cell's first anchor


class Run(Struct, frozen=True):
    """Neighbouring columns of a table."""

    table: Table
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def places(self) -> Indices:
        return self.table.places[:, self.start : self.stop]

    @property
    def kinds(self) -> str:
        return self.table.kinds[self.start : self.stop]

    @property
    def channels(self) -> Array:
        return self.table.channels[self.start : self.stop]

    @property
    def all_channels(self) -> Array:
        return np.asarray(self.channels.any(axis=0))


def column_kinds(tail: Tail, tracer: Tracer, name: str, trace: Trace) -> str:
    """Return the kinds of a cell's columns, in the largest grid of one of the tail's ends."""
    grid, columns = max(trace.grids.items(), key=lambda item: len(item[1].places))
    even, wide = tail.even[name].take(columns.places), tail.wide[name].take(columns.places)
    lines, across = np.divmod(np.arange(len(even)), grid.width)
    varies = np.ptp(even, axis=0) > _SAME * np.abs(even).max(axis=0)
    are_scores = are_probabilities(wide, axis=0)
    tests = {
        "c": ~columns.channels.any(axis=1),
        "x": varies & (_correlation(even, across) > _FOLLOWS),
        "y": varies & (_correlation(even, lines) > _FOLLOWS),
        "v": varies,
        "p": are_scores,
    }
    if tail.queries:  # a transformer's rows follow no grid, but it is known which head has the boxes
        boxes, logits = (columns.channels[:, tracer.channels[head]].any(axis=1) for head in tail.queries)
        tests |= {"v": boxes, "p": are_scores & logits}
    return "".join(np.select(list(tests.values()), list(tests), "r"))


@np.errstate(all="ignore")
def _correlation(values: Array, steps: Array) -> Array:
    return np.asarray((steps - steps.mean()) @ (values - values.mean(0)) / (len(steps) * steps.std() * values.std(0)))


def find_boxes(kinds: str) -> tuple[int, str] | None:
    """Return the first column of the first box, and its format."""
    found = ((match.start(), name) for name, pattern in _BOXES.items() if (match := re.search(pattern, kinds)))
    return min(found, default=None)


def tables_by_grid(tail: Tail, tracer: Tracer, traces: Mapping[str, Trace]) -> Iterator[list[Table]]:
    """Yield the tables of each grid that has boxes. The table with the boxes is first."""
    kinds = {name: column_kinds(tail, tracer, name, trace) for name, trace in traces.items()}
    with_boxes = [name for name in traces if find_boxes(kinds[name])]
    with_boxes.sort(key=lambda name: len(kinds[name]) if set(kinds[name]) <= {"x", "y"} else 0)  # or else keypoints
    for grid in tracer.first_cell:
        own = {name: trace.grids[grid] for name, trace in traces.items() if grid in trace.grids}
        if (first := next((name for name in with_boxes if name in own), None)) is None:
            continue
        pattern, tables = kinds[first].replace("v", "r"), []
        width = next(n for n in range(4, len(pattern) + 1) if pattern == pattern[:n] * (len(pattern) // n))
        anchors = max(len(own[first].channels) // width, 1)
        for name in dict.fromkeys([first, *own]):
            count, rest = divmod(len(own[name].channels), anchors)
            if not rest and count <= len(kinds[name]):
                places, channels = own[name].places.reshape(-1, count), own[name].channels[:count]
                tables.append(Table(name, places, kinds[name][:count], channels))
        if tables and find_boxes(tables[0].kinds):
            yield tables
