"""Polygons, as flat lists of x and y."""

import math
from collections.abc import Sequence

Point = tuple[float, float]


def bounds(polygon: Sequence[float]) -> tuple[float, float, float, float]:
    """Return the x, y, width and height of the upright box around the points."""
    xs, ys = polygon[0::2], polygon[1::2]
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


def area(polygon: Sequence[float]) -> float:
    xs, ys = polygon[0::2], polygon[1::2]
    return abs(sum(xs[at - 1] * ys[at] - xs[at] * ys[at - 1] for at in range(len(xs)))) / 2


def smallest_rectangle(polygon: Sequence[float]) -> tuple[float, float, float, float, float]:
    """Return the rotated box of least area around the points, as Ultralytics and MMRotate make one of four corners.

    One of its sides lies along an edge of the convex hull.
    """
    points = sorted(zip(polygon[0::2], polygon[1::2], strict=True))
    hull, boxes = _chain(points) + _chain(points[::-1]), []
    for (x0, y0), (x1, y1) in zip(hull, hull[1:] + hull[:1], strict=True):
        angle = math.atan2(y1 - y0, x1 - x0)
        cos, sin = math.cos(angle), math.sin(angle)
        left, top, width, height = bounds([value for x, y in hull for value in (x * cos + y * sin, y * cos - x * sin)])
        along, across = left + width / 2, top + height / 2
        boxes.append((along * cos - across * sin, along * sin + across * cos, width, height, angle))
    return min(boxes, key=lambda box: box[2] * box[3])


def _chain(points: list[Point]) -> list[Point]:
    """Return one half of the convex hull of sorted points, without its last point (Andrew's monotone chain)."""
    chain: list[Point] = []
    for x, y in points:
        while chain[1:]:
            (x0, y0), (x1, y1) = chain[-2:]
            if (x1 - x0) * (y - y0) > (y1 - y0) * (x - x0):
                break
            chain.pop()
        chain.append((x, y))
    return chain[:-1]
