"""A mask as one polygon, which runs through its border pixels. Filling it, border included, gives the mask back.

A border is walked with the mask on the right, and pixels that share a corner are joined. It is found from the mask's
runs alone: the walk goes east over the top of a run or west under its bottom, then up or down to the next such edge.
"""

from collections.abc import Iterator

import numpy as np

from detcli.core.arrays import Array, Indices, ranges
from detcli.core.run_lengths import column_runs


def outline(code: str, height: int, around: bool = False) -> Indices:
    """Return [points, 2] of x and y for a run-length code: three points or more, or none for an empty mask.

    Separate pieces, and holes, are joined to the rest by a line that is walked there and back. With `around`, the
    polygon runs around the border pixels, not through them, so that its area is the mask, as COCO's tools take it.
    """
    borders = _borders(*column_runs(code, height), height, around)
    if (ring := next(borders, None)) is None:
        return np.empty((0, 2), np.int64)
    for border in borders:
        leave = _nearest(ring, border[:, 0])
        enter = _nearest(border, ring[:, leave])
        ring = np.concatenate([ring[:, : leave + 1], border[:, enter:], border[:, : enter + 1], ring[:, leave:]], 1)
    steps = np.diff(np.concatenate([ring[:, -1:], ring, ring[:, :1]], axis=1))
    changes = steps[:, 1:] != steps[:, :-1]
    turns = ring.compress(changes[0] | changes[1], axis=1).T
    return turns if len(turns) > 2 else np.resize(turns if len(turns) else ring.T, (3, 2))


def _nearest(points: Indices, point: Indices) -> int:
    return int(((points[0] - point[0]) ** 2 + (points[1] - point[1]) ** 2).argmin())


def _borders(columns: Indices, tops: Indices, bottoms: Indices, height: int, around: bool) -> Iterator[Indices]:
    """Yield [2, pixels] along each border, the highest border first. Each ends on the pixel where it began."""
    if not (runs := len(columns)):
        return
    # The edges are the runs' tops, and then their bottoms. Each lies on a line between two rows.
    x, line, is_bottom = (
        np.concatenate([columns, columns]),
        np.concatenate([tops, bottoms]),
        np.arange(2 * runs) >= runs,
    )
    following = _following(x, line, is_bottom, height)
    walk, ends = _cycles(following, np.argsort(tops, kind="stable"))
    if around:  # both ends of each edge, but for one that the next edge starts from
        tips = np.stack([np.column_stack([x + is_bottom, x + 1 - is_bottom]), np.column_stack([line, line])])[:, walk]
        borders = np.split(tips.reshape(2, -1), 2 * ends[:-1], axis=1)
        yield from (border.compress((border != np.roll(border, 1, axis=1)).any(axis=0), axis=1) for border in borders)
        return
    # After an edge come the pixels beside the way down or up, if there is one, and then the next edge's own pixel.
    then = following[walk]
    descent = line[then] - line[walk]
    is_down, counts = descent > 0, abs(descent) + 1
    last = np.cumsum(counts) - 1
    pixels = np.empty((2, last[-1] + 1), np.int64)
    pixels[0] = np.repeat(x[walk] + 1 - is_bottom[walk] - is_down, counts)
    pixels[1] = abs(ranges(np.where(is_down, line[walk], 1 - line[walk]), counts))
    pixels[0, last], pixels[1, last] = x[then], (line - is_bottom)[then]
    for border in np.split(pixels, last[ends[:-1] - 1] + 1, axis=1):
        # At an outer corner, one pixel lies beside two edges.
        moves = border != np.concatenate([border[:, -1:], border[:, :-1]], axis=1)
        yield border.compress(moves[0] | moves[1], axis=1) if moves.any() else border[:, :1]


def _following(x: Indices, line: Indices, is_bottom: Array, height: int) -> Indices:
    """Return the edge that comes after each. Down the gap between two columns, the edges' ends are joined in pairs.

    Where pixels touch at a corner, the top's end comes first, which keeps them in one piece.
    """
    gaps = np.concatenate([x + 1 - is_bottom, x + is_bottom])  # where the walk leaves each edge, and where it enters
    places = (gaps * (height + 1) + np.concatenate([line, line])) * 2 + np.concatenate([is_bottom, is_bottom])
    order = np.argsort(places, kind="stable")
    left, entered = np.minimum(order[::2], order[1::2]), np.maximum(order[::2], order[1::2]) - len(x)
    following = np.empty_like(x)
    following[left] = entered
    return following


def _cycles(following: Indices, starts: Indices) -> tuple[Indices, Indices]:
    """Return the edges of each border in turn, from the first of `starts` on it, and where each border ends."""
    ahead, walk, ends = following.tolist(), [], []
    for edge in starts.tolist():
        if ahead[edge] >= 0:
            while (after := ahead[edge]) >= 0:
                walk.append(edge)
                ahead[edge], edge = -1, after
            ends.append(len(walk))
            if len(walk) == len(ahead):
                break
    return np.fromiter(walk, np.int64, len(walk)), np.array(ends)
