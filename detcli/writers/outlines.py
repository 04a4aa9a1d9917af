"""A mask as one polygon, which runs through its border pixels. Filling it, border included, gives the mask back."""

from collections.abc import Iterator

import numpy as np

from detcli.core.arrays import Indices
from detcli.core.masks import Patch
from detcli.core.run_lengths import to_patch
from detcli.native import kernels


def outline(code: str, height: int, around: bool = False) -> Indices:
    """Return [points, 2] of x and y for a run-length code: three points or more, or none for an empty mask.

    Separate pieces, and holes, are joined to the rest by a line that is walked there and back. With `around`, the
    polygon runs around the border pixels, not through them, so that its area is the mask, as COCO's tools take it.
    """
    if kernels:  # the same walk, which looks pixels up in the runs
        points: Indices = kernels.outline(code, height, around)
        return points
    borders = _borders(to_patch(code, height), around)
    ring = next(borders, np.empty((0, 2), np.int64))
    for border in borders:
        leave = _nearest(ring, border[0])
        enter = _nearest(border, ring[leave])
        ring = np.concatenate([ring[: leave + 1], border[enter:], border[: enter + 1], ring[leave:]])
    arriving, leaving = ring - np.roll(ring, 1, axis=0), np.roll(ring, -1, axis=0) - ring
    turns = ring[(arriving != leaving).any(axis=1)]
    return turns if len(turns) > 2 or not len(ring) else np.resize(turns if len(turns) else ring, (3, 2))


def _nearest(points: Indices, point: Indices) -> int:
    return int(np.square(points - point).sum(axis=1).argmin())


def _borders(patch: Patch, around: bool) -> Iterator[Indices]:
    """Yield the pixels along each border, walking with the mask on the right. Pixels that share a corner are joined."""
    left, top, pixels = patch
    padded = np.pad(pixels, 1)
    width, is_set = padded.shape[1], padded.tobytes()
    steps = (1, width, -1, -width)  # east, south, west, north
    corners = (0, 1, width + 1, width)  # of a pixel: where its edge starts, for each heading
    walked = set()
    for start in (np.flatnonzero(padded[1:] & ~padded[:-1]) + width).tolist():  # pixels with nothing above them
        if (start, 0) in walked:
            continue
        path, edges, at, heading = [], [], start, 0
        while (at, heading) not in walked:
            walked.add((at, heading))
            edges.append(at + corners[heading])
            ahead, to_the_left = at + steps[heading], steps[heading - 1]
            if is_set[ahead + to_the_left]:
                at, heading = ahead + to_the_left, (heading - 1) % 4
                path.append(at)
            elif is_set[ahead]:
                at = ahead
                path.append(at)
            else:
                heading = (heading + 1) % 4
        rows, columns = np.divmod(edges if around else path or [start], width)
        yield np.column_stack([columns + left - 1, rows + top - 1])
