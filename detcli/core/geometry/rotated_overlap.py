"""How much two rotated boxes overlap. The boxes are [..., 5], and broadcast against each other."""

from itertools import pairwise

import numpy as np

from detcli.core.arrays import Array, Floats, cos, exp, log, sin

_EPSILON = np.float32(1e-7)


def probiou(first: Floats, second: Floats) -> Floats:
    """Return Ultralytics' ProbIoU, in float32: 1 less the Hellinger distance between the boxes' Gaussians."""
    a1, b1, c1, determinant1 = _covariance(first)
    a2, b2, c2, determinant2 = _covariance(second)
    a, b, c = a1 + a2, b1 + b2, c1 + c2
    dx, dy = first[..., 0] - second[..., 0], first[..., 1] - second[..., 1]
    determinant, half, one = a * b - c * c, np.float32(0.5), np.float32(1)
    apart = (a * (dy * dy) + b * (dx * dx)) / (determinant + _EPSILON) * np.float32(0.25)
    skew = c * dx * dy / (determinant + _EPSILON) * half
    shape = log(determinant / (np.float32(4) * np.sqrt(determinant1 * determinant2) + _EPSILON) + _EPSILON) * half
    bhattacharyya = np.clip(apart - skew + shape, _EPSILON, np.float32(100))  # a NaN stays one
    overlap: Floats = one - np.sqrt(one - exp(-bhattacharyya) + _EPSILON)
    return overlap


def _covariance(boxes: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return a, b and c of the matrix [[a, c], [c, b]], and its determinant."""
    p, q = (boxes[..., at] * boxes[..., at] / np.float32(12) for at in (2, 3))
    x, y = cos(boxes[..., 4]), sin(boxes[..., 4])
    a, b, c = p * (x * x) + q * (y * y), p * (y * y) + q * (x * x), (p - q) * x * y
    return a, b, c, np.maximum(a * b - c * c, np.float32(0))


def polygon(first: Floats, second: Floats, nested_is_whole: bool) -> Floats:
    """Return the IoU of the true rectangles, worked out in float64. A negative side counts by its length."""
    a, b = _Rectangle(first), _Rectangle(second)
    seen, back = _Seen(b, a), _Seen(a, b)
    shared = seen.shared_area()
    ratio = np.minimum(shared / (a.area + b.area - shared), 1)
    ratio = np.where(seen.apart | back.apart | (a.area == 0) | (b.area == 0), 0, ratio)
    if nested_is_whole:
        ratio = np.where(seen.inside | back.inside, 1, ratio)
    return ratio.astype(np.float32)


class _Rectangle:
    def __init__(self, boxes: Floats) -> None:
        self.x, self.y, width, height = (boxes[..., at].astype(np.float64) for at in range(4))
        self.half_width, self.half_height, self.area = np.abs(width) / 2, np.abs(height) / 2, np.abs(width * height)
        self.cos, self.sin = cos(boxes[..., 4]).astype(np.float64), sin(boxes[..., 4]).astype(np.float64)


class _Seen:
    """A rectangle in the axes of another, `frame`, which there is upright around the origin."""

    def __init__(self, box: _Rectangle, frame: _Rectangle) -> None:
        self.frame = frame
        dx, dy = box.x - frame.x, box.y - frame.y
        self.x, self.y = dx * frame.cos + dy * frame.sin, dy * frame.cos - dx * frame.sin
        turn_cos, turn_sin = box.cos * frame.cos + box.sin * frame.sin, box.sin * frame.cos - box.cos * frame.sin
        self.along = box.half_width * turn_cos, box.half_width * turn_sin
        self.across = -box.half_height * turn_sin, box.half_height * turn_cos
        reach_x, reach_y = (np.abs(self.along[axis]) + np.abs(self.across[axis]) for axis in (0, 1))
        off_x, off_y = np.abs(self.x), np.abs(self.y)
        self.apart = (off_x - reach_x >= frame.half_width) | (off_y - reach_y >= frame.half_height)
        self.inside = (off_x + reach_x < frame.half_width) & (off_y + reach_y < frame.half_height)

    def shared_area(self) -> Array:
        """Add up the signed area under each edge, with the edge clamped into the frame."""
        corners = [
            (self.x + u * self.along[0] + v * self.across[0], self.y + u * self.along[1] + v * self.across[1])
            for u, v in ((1, 1), (1, -1), (-1, -1), (-1, 1))
        ]
        total = self._under(*corners[3], *corners[0])
        for start, end in pairwise(corners):
            total = total + self._under(*start, *end)
        return np.asarray(np.abs(total))

    def _under(self, x0: Array, y0: Array, x1: Array, y1: Array) -> Array:
        right, top = self.frame.half_width, self.frame.half_height
        start, end = np.clip(x0, -right, right), np.clip(x1, -right, right)
        slope = (y1 - y0) / (x1 - x0)
        first, last = y0 + (start - x0) * slope, y0 + (end - x0) * slope
        low, high = np.minimum(first, last), np.maximum(first, last)
        # The shares of the edge that lie below and above the frame, where its clamped height is constant.
        below = np.where(high > low, np.clip((-top - low) / (high - low), 0, 1), 0)
        above = np.where(high > low, np.clip((high - top) / (high - low), 0, 1), 0)
        middle = (np.clip(low, -top, top) + np.clip(high, -top, top)) / 2
        return np.where(start == end, 0, (end - start) * ((above - below) * top + (1 - above - below) * middle))
