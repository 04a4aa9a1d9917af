"""Pairs the rows of two tables one to one, looking only at rows that are near each other."""

from collections.abc import Callable, Iterator

import numpy as np

from detcli.core.arrays import Array, Indices

Pairs = tuple[Indices, Indices]  # rows of A, and their partners in B
Cost = Callable[[Indices, Indices], Array]  # of each of these pairs; infinite where the two cannot be partners

_CHOICES = 8  # the cheapest partners of a row that are remembered
_BLOCK = 20_000  # pairs that are tested at one time


def assign(a: Array, b: Array, reach: Array, cost: Cost, most_pairs: bool = False) -> Pairs:
    """Return pairs in A's order, taking the cheapest first. Partners differ by at most `reach` in every column.

    `reach` has A's shape. With `most_pairs`, rows then change partners where that lets another row have one.
    """
    partners, owners = [-1] * len(a), [-1] * len(b)
    edges, costs, crowded = [np.empty((2, 0), np.int64)], [np.empty(0)], [np.empty(0, np.int64)]
    for rows, columns, values in _ranked(a, b, reach, cost, np.arange(len(a)), np.arange(len(b))):
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        edges.append(np.stack([rows, columns])[:, ranks < _CHOICES])
        costs.append(values[ranks < _CHOICES])
        crowded.append(rows[ranks == _CHOICES])
    choices = np.concatenate(edges, axis=1)
    choices = choices[:, np.lexsort((choices[0], np.concatenate(costs)))]

    def take(rows: Indices, columns: Indices) -> None:
        for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
            if partners[row] < 0 and owners[column] < 0:
                partners[row], owners[column] = column, row

    take(*choices)
    # In a pile of like rows, a row's few choices may all be taken. It then takes the cheapest that is still free.
    if waiting := [row for row in np.concatenate(crowded).tolist() if partners[row] < 0]:
        for rows, columns, _ in _ranked(a, b, reach, cost, np.sort(waiting), np.flatnonzero(np.less(owners, 0))):
            take(rows, columns)
    if most_pairs and -1 in partners and -1 in owners:
        _add_pairs(choices, partners, owners)
    found = np.array(partners, np.int64)
    return np.flatnonzero(found >= 0), found[found >= 0]


def _ranked(
    a: Array, b: Array, reach: Array, cost: Cost, rows: Indices, columns: Indices
) -> Iterator[tuple[Indices, Indices, Array]]:
    """Yield the possible pairs and their costs, some rows at a time, sorted by row and then by cost."""
    for near_rows, near_columns in _within_reach(a, b, reach, rows[np.isfinite(a[rows]).all(axis=1)], columns):
        values = cost(near_rows, near_columns)
        order = np.lexsort((values, near_rows))
        order = order[np.isfinite(values[order])]
        yield near_rows[order], near_columns[order], values[order]


def _within_reach(a: Array, b: Array, reach: Array, rows: Indices, columns: Indices) -> Iterator[Pairs]:
    """Halve A's rows as a k-d tree does, keeping for each half only the rows of B that it can reach."""
    if not len(rows) or not len(columns):
        return
    own, others = a[rows], b[columns]
    low, high = own - reach[rows], own + reach[rows]
    if len(rows) == 1 or len(rows) * len(columns) <= _BLOCK:
        near = np.ones((len(rows), len(columns)), bool)
        for least, values, most in zip(low.T, others.T, high.T, strict=True):
            near &= (least[:, None] <= values) & (values <= most[:, None])
        in_a, in_b = np.nonzero(near)
        yield rows[in_a], columns[in_b]
        return
    columns = columns[((low.min(axis=0) <= others) & (others <= high.max(axis=0))).all(axis=1)]
    widest = (np.ptp(own, axis=0) / (reach[rows].mean(axis=0) + 1e-30)).argmax()
    for half in np.array_split(rows[np.argsort(own[:, widest], kind="stable")], 2):
        yield from _within_reach(a, b, reach, half, columns)


def _add_pairs(choices: Indices, partners: list[int], owners: list[int]) -> None:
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
