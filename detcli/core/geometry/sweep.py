"""The one search for boxes that meet: sweep and prune, along x. It decides how much work is done, never a result."""

from collections.abc import Iterator

import numpy as np

from detcli.core.arrays import Array, Indices, ranges

Pairs = tuple[Indices, Indices]  # rows of one table, and their partners in another

_BLOCK = 16_000  # pairs that are tested at one time, which stay in the cache
_FAR = 1e6  # an x beyond this is sorted as if it were here, which leaves each group a stretch of the axis to itself


class Sweep:
    """Upright boxes as [N, 4] corners in order, which may be infinite. Boxes that only touch meet too.

    With `groups`, which are numbered from 0, a box meets only those of its own group. One with a NaN meets none.
    """

    def __init__(self, boxes: Array, groups: Indices | int = 0) -> None:
        lefts = _along(boxes[:, 0], groups)
        self._rows = np.argsort(lefts, kind="stable")
        self._lefts = lefts[self._rows]
        self._farthest = np.fmax.accumulate(_along(boxes[:, 2], groups)[self._rows])  # the right edge so far
        self._sides = boxes.T.take(self._rows, axis=1)

    def near(self, box: Array) -> Indices:
        """Return the rows that meet one box, in order. This is for boxes without groups."""
        left, top, right, bottom = box.tolist()
        span = slice(self._farthest.searchsorted(min(left, _FAR)), self._lefts.searchsorted(max(right, -_FAR), "right"))
        x1, y1, x2, y2 = self._sides[:, span]
        return np.sort(self._rows[span].compress((x1 <= right) & (x2 >= left) & (y1 <= bottom) & (y2 >= top)))

    def pairs(self, boxes: Array, groups: Indices | int = 0) -> Iterator[Pairs]:
        """Yield rows of `boxes`, in order, and the rows here that they meet. A row's pairs all come at one time."""
        left, top, right, bottom = np.ascontiguousarray(boxes.T)
        x1, y1, x2, y2 = self._sides
        starts = self._farthest.searchsorted(_along(left, groups))
        counts = np.maximum(self._lefts.searchsorted(_along(right, groups), "right") - starts, 0)
        cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _BLOCK)) + 1
        for block in np.split(np.arange(len(boxes)), cuts):
            rows, places = np.repeat(block, counts[block]), ranges(starts[block], counts[block])
            meet = np.flatnonzero((y1[places] <= bottom[rows]) & (y2[places] >= top[rows]))
            rows, places = rows[meet], places[meet]
            meet = np.flatnonzero((x1[places] <= right[rows]) & (x2[places] >= left[rows]))
            yield rows[meet], self._rows[places[meet]]


def _along(x: Array, groups: Indices | int) -> Array:
    """Return places on one axis, on which the groups lie one after another."""
    return np.asarray(np.clip(x, -_FAR, _FAR, dtype=np.float64) + groups * (4 * _FAR))
