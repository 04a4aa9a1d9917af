"""Objects from polygons, which are flat lists of x and y, and from the corners of boxes."""

import math
from collections.abc import Sequence

import numpy as np

from detcli.core.geometry.rotated import hull
from detcli.errors import DetcliError
from detcli.readers.annotations.coco import Annotation, Image, as_json

Point = tuple[float, float]
FARTHEST = 1e6  # pixels; a polygon is traced one by one


def coordinate(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) <= FARTHEST:
        raise DetcliError(f'expected a number within {FARTHEST:,.0f} of 0, but found "{text[:40]}".')
    return value


def outlined(image: Image, polygons: list[list[float]], category: int = 0) -> Annotation:
    box = bounds([value for polygon in polygons for value in polygon])
    return Annotation(image.id, category, box, sum(map(_area, polygons)), segmentation=as_json(polygons))


def boxed(image: Image, xyxy: Sequence[float], degrees: float) -> Annotation:
    """Return the object in a box that is then turned clockwise about its centre."""
    left, top, right, bottom = xyxy
    if right < left or bottom < top:
        raise DetcliError("the box's right or bottom edge comes before its left or top one.")
    if not degrees:
        return Annotation(image.id, 0, bounds(xyxy))
    turned = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top, math.radians(degrees)]
    return Annotation(image.id, 0, bounds(hull(np.array(turned, np.float32)).tolist()), rotated=as_json(turned))


def bounds(polygon: Sequence[float]) -> tuple[float, float, float, float]:
    """Return the x, y, width and height of the upright box around the points."""
    xs, ys = polygon[0::2], polygon[1::2]
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


def _area(polygon: Sequence[float]) -> float:
    xs, ys = polygon[0::2], polygon[1::2]
    return abs(sum(xs[at - 1] * ys[at] - xs[at] * ys[at - 1] for at in range(len(xs)))) / 2


def smallest_rectangle(polygon: Sequence[float]) -> tuple[float, float, float, float, float]:
    """Return the rotated box of least area around the points, as Ultralytics and MMRotate make one of four corners.

    One of its sides lies along an edge of the convex hull.
    """
    points = sorted(zip(polygon[0::2], polygon[1::2], strict=True))
    ring, boxes = _chain(points) + _chain(points[::-1]), []
    for (x0, y0), (x1, y1) in zip(ring, ring[1:] + ring[:1], strict=True):
        angle = math.atan2(y1 - y0, x1 - x0)
        cos, sin = math.cos(angle), math.sin(angle)
        left, top, width, height = bounds([value for x, y in ring for value in (x * cos + y * sin, y * cos - x * sin)])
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
