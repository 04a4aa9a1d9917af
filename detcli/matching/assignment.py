"""Pairs the rows of two tables one to one, looking only at rows that are near each other."""

from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from detcli.core.arrays import Array, Indices
from detcli.core.geometry.sweep import Pairs, Sweep

Cost = Callable[[Indices, Indices], Array]  # of each of these pairs; infinite where the two cannot be partners

_CHOICES = 8  # the cheapest partners of a row that are remembered


class Places(msgspec.Struct, frozen=True, eq=False):
    """Where a table's rows are. Partners are in the same group, and their boxes meet."""

    boxes: Array
    groups: Indices

    def __getitem__(self, rows: Indices) -> "Places":
        return Places(self.boxes[rows], self.groups[rows])

    @staticmethod
    def around(points: Array, reach: Array | float, groups: Indices) -> "Places":
        """`points` are [2, rows]: all x, and all y."""
        with np.errstate(invalid="ignore"):
            return Places(np.concatenate([points - reach, points + reach]).T, groups)


def assign(a: Places, b: Places, cost: Cost, most_pairs: bool = False) -> Pairs:
    """Return pairs in A's order, taking the cheapest first. Of equal costs, the earlier rows go first.

    With `most_pairs`, rows then change partners where that lets another row have one.
    """
    partners, owners = np.full(len(a.groups), -1), np.full(len(b.groups), -1)
    edges, costs, crowded = [np.empty((2, 0), np.int64)], [np.empty(0)], [np.empty(0, np.int64)]
    for rows, columns, values in _possible(a, b, cost):
        if (rows[_CHOICES:] == rows[:-_CHOICES]).any():
            crowded.append(np.unique(rows[_CHOICES:][rows[_CHOICES:] == rows[:-_CHOICES]]))
            cheapest = _cheapest_of_rows(rows, values)
            rows, columns, values = rows[cheapest], columns[cheapest], values[cheapest]
        edges.append(np.stack([rows, columns]))
        costs.append(values)
    choices, values = np.concatenate(edges, axis=1), np.concatenate(costs)
    _take_unrivalled(choices, values, partners, owners)
    are_free = (partners[choices[0]] < 0) & (owners[choices[1]] < 0)
    _take_in_turn(_cheapest_first(choices[:, are_free], values[are_free]), partners, owners)
    # In a pile of like rows, a row's few choices may all be taken. It then takes the cheapest that is still free.
    piled = np.concatenate(crowded)
    if len(waiting := piled[partners[piled] < 0]):
        free = np.flatnonzero(owners < 0)
        for rows, columns, own_costs in _possible(a[waiting], b[free], lambda i, j: cost(waiting[i], free[j])):
            _take_in_turn(np.stack([waiting[rows], free[columns]])[:, np.lexsort((own_costs, rows))], partners, owners)
    if most_pairs and (partners[choices[0]] < 0).any() and (owners[choices[1]] < 0).any():
        _add_pairs(_cheapest_first(choices, values), partners, owners)
    paired = np.flatnonzero(partners >= 0)
    return paired, partners[paired]


def _possible(a: Places, b: Places, cost: Cost) -> Iterator[tuple[Indices, Indices, Array]]:
    """Yield the possible pairs and their costs, some rows at a time, in the order of the rows."""
    for rows, columns in Sweep(b.boxes, b.groups).pairs(a.boxes, a.groups):
        if len(rows):
            finite = np.flatnonzero(np.isfinite(values := cost(rows, columns)))
            yield rows[finite], columns[finite], values[finite]


def _cheapest_of_rows(rows: Indices, values: Array) -> Indices:
    """Return the places of each row's cheapest `_CHOICES`. A row may have thousands, so few are sorted."""
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    counts = np.diff(starts, append=len(rows))
    # Cut a row into that many parts: the cheapest of each are together no cheaper than the row's cheapest.
    parts = (starts[:, None] + counts[:, None] * np.arange(_CHOICES) // _CHOICES).ravel()
    bounds = np.minimum.reduceat(values, parts).reshape(-1, _CHOICES).max(axis=1)
    places = np.flatnonzero(values <= np.repeat(bounds, counts))
    places = places[np.lexsort((values[places], rows[places]))]
    return places[np.arange(len(places)) - np.searchsorted(rows[places], rows[places]) < _CHOICES]


def _cheapest_first(choices: Indices, values: Array) -> Indices:
    return choices[:, np.lexsort((choices[1], choices[0], values))]


def _take_unrivalled(choices: Indices, values: Array, partners: Indices, owners: Indices) -> None:
    """Take the pairs that are cheaper than any other of their row or column. That is most, and needs no loop."""
    (rows, columns), unrivalled = choices, np.ones(len(values), bool)
    for side, count in ((rows, len(partners)), (columns, len(owners))):
        least = np.full(count, np.inf)
        np.minimum.at(least, side, values)
        is_least = values == least[side]
        unrivalled &= is_least & (np.bincount(side[is_least], minlength=count)[side] == 1)
    partners[rows[unrivalled]], owners[columns[unrivalled]] = columns[unrivalled], rows[unrivalled]


def _take_in_turn(choices: Indices, partners: Indices, owners: Indices) -> None:
    for row, column in zip(*choices.tolist(), strict=True):
        if partners[row] < 0 and owners[column] < 0:
            partners[row], owners[column] = column, row


def _add_pairs(choices: Indices, partners: Indices, owners: Indices) -> None:
    """Find each row without a partner an augmenting path, as in Kuhn's algorithm."""
    options: dict[int, list[int]] = {}
    for row, column in choices.T.tolist():
        options.setdefault(row, []).append(column)
    for start in [row for row in options if partners[row] < 0]:
        wanted_by: dict[int, int] = {}  # a column, and the row that would take it
        queue, free = [start], -1
        for row in queue:  # it grows meanwhile
            columns = [column for column in options[row] if column not in wanted_by]
            wanted_by |= dict.fromkeys(columns, row)
            if (free := next((column for column in columns if owners[column] < 0), -1)) >= 0:
                break
            queue += [owners[column] for column in columns]
        while free >= 0:
            row = wanted_by[free]
            owners[free] = row
            partners[row], free = free, partners[row]
