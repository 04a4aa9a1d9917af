"""How much two boxes overlap, in each of the senses that frameworks give it."""

from typing import Literal

import msgspec
import numpy as np

from detcli.config.compat import Rules
from detcli.config.schema import Nms
from detcli.core.arrays import Array, Floats

Formula = Literal["plain", "touching", "signed", "diou", "ios", "ioc", "ioe", "probiou", "polygon"]
_Corners = tuple[Array, ...]  # x1, y1, x2 and y2 apart: NumPy is several times slower along a last axis of two


class Overlap(msgspec.Struct, frozen=True, kw_only=True):
    """A formula and its constants.

    - plain: IoU, and 0 unless the intersection has both a width and a height.
    - touching (Paddle): 0 only if one box starts after the other ends. Nothing is clamped, so 0/0 occurs.
    - signed (OpenCV): IoU in float64, but 1 if the signed areas add up to nothing, however far apart the boxes are.
    - ios, ioc, ioe: the intersection over the smaller box, the candidate, or the box that encloses both.
    - probiou, polygon: of rotated boxes, in core/geometry/rotated_overlap.py.
    """

    formula: Formula = "plain"
    sort_corners: bool = False
    extra: float = 0.0  # added to every side
    union_epsilon: float = 0.0
    beta: float = 1.0
    nested_is_whole: bool = False  # polygon only

    @staticmethod
    def of(nms: Nms, rules: Rules, given_as_corners: bool = True, rotated: bool = False) -> "Overlap":
        formula: Formula = "plain"
        geometry = "touching" if rules.touching_in_matrix and nms.method == "matrix" else rules.geometry
        if rotated and nms.overlap == "iou":
            formula = "polygon"
        elif nms.overlap not in ("iou", "iou_plus_one"):
            formula = nms.overlap
        elif geometry == "touching" or (geometry == "signed" and nms.overlap == "iou"):
            formula = geometry
        return Overlap(
            formula=formula,
            sort_corners=rules.geometry == "sorted" and given_as_corners,
            extra=float(nms.overlap == "iou_plus_one"),
            union_epsilon=nms.union_epsilon,
            beta=nms.beta,
            nested_is_whole=rules.nested_is_whole,
        )

    def __call__(self, kept: Floats, candidate: Floats) -> Floats:
        """Return the overlaps of xyxy or rotated boxes, which broadcast against each other."""
        with np.errstate(all="ignore"):
            if self.formula in ("probiou", "polygon"):
                from detcli.core.geometry.rotated_overlap import polygon, probiou

                if self.formula == "probiou":
                    return probiou(kept, candidate)
                return polygon(kept, candidate, self.nested_is_whole)
            return self._measure(_corners(kept, self.sort_corners), _corners(candidate, self.sort_corners))

    def _measure(self, a: _Corners, b: _Corners) -> Floats:
        if self.formula == "signed":
            return _signed(a, b)
        width, height = _sides(_common(a, b), self.extra)
        shared, area_a, area_b = width * height, _area(a, self.extra), _area(b, self.extra)
        meet = (width > 0) & (height > 0)
        if self.formula == "touching":
            meet = (b[0] <= a[2]) & (a[0] <= b[2]) & (b[1] <= a[3]) & (a[1] <= b[3])
            area_a = np.where((a[2] < a[0]) | (a[3] < a[1]), np.float32(0), area_a)
            area_b = np.where((b[2] < b[0]) | (b[3] < b[1]), np.float32(0), area_b)
        if self.formula == "ios":
            whole = np.minimum(area_a, area_b)
        elif self.formula == "ioc":
            whole = area_b
        elif self.formula == "ioe":
            whole = _area(_hull(a, b))
        else:
            whole = area_a + area_b - shared + np.float32(self.union_epsilon)
        ratio = np.where(meet, shared / whole, np.float32(0))
        if self.formula != "diou":
            return ratio
        diagonal = _squared_length(*_sides(_hull(a, b)))
        apart = ((a[axis] + a[axis + 2]) / np.float32(2) - (b[axis] + b[axis + 2]) / np.float32(2) for axis in (0, 1))
        distance = _squared_length(*apart) / diagonal
        penalty = (distance.astype(np.float64) ** float(np.float32(self.beta))).astype(np.float32)
        return np.where(diagonal == 0, ratio, ratio - penalty)


plain_iou = Overlap()  # in the boxes' own type; 0 where a box is flipped or has no area


def _corners(xyxy: Floats, in_order: bool) -> _Corners:
    x1, y1, x2, y2 = xyxy[..., 0], xyxy[..., 1], xyxy[..., 2], xyxy[..., 3]
    if in_order:
        return np.minimum(x1, x2), np.minimum(y1, y2), np.maximum(x1, x2), np.maximum(y1, y2)
    return x1, y1, x2, y2


def _common(a: _Corners, b: _Corners) -> _Corners:
    return np.maximum(a[0], b[0]), np.maximum(a[1], b[1]), np.minimum(a[2], b[2]), np.minimum(a[3], b[3])


def _hull(a: _Corners, b: _Corners) -> _Corners:
    return np.minimum(a[0], b[0]), np.minimum(a[1], b[1]), np.maximum(a[2], b[2]), np.maximum(a[3], b[3])


def _sides(box: _Corners, extra: float = 0.0) -> tuple[Floats, Floats]:
    width, height = box[2] - box[0], box[3] - box[1]
    return (width + np.float32(extra), height + np.float32(extra)) if extra else (width, height)


def _area(box: _Corners, extra: float = 0.0) -> Floats:
    width, height = _sides(box, extra)
    return width * height


def _squared_length(x: Floats, y: Floats) -> Floats:
    return x * x + y * y


def _signed(a: _Corners, b: _Corners) -> Floats:
    a, b = (tuple(side.astype(np.float64) for side in box) for box in (a, b))
    width, height = _sides(_common(a, b))
    shared, areas = np.where((width > 0) & (height > 0), width * height, 0), _area(a) + _area(b)
    distance = np.where(areas <= np.finfo(np.float64).eps, 0, 1 - shared / (areas - shared))
    return np.float32(1) - distance.astype(np.float32)
