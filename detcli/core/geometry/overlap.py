"""How much two boxes overlap, in each of the senses that frameworks give it."""

from typing import Literal

import msgspec
import numpy as np

from detcli.config.compat import Rules
from detcli.config.schema import Nms
from detcli.core.arrays import Floats

Formula = Literal["plain", "touching", "signed", "diou", "ios", "ioc", "ioe", "probiou", "polygon"]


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

    def _measure(self, a: tuple[Floats, Floats], b: tuple[Floats, Floats]) -> Floats:
        if self.formula == "signed":
            return _signed(a, b)
        extra = np.float32(self.extra)
        sides = np.minimum(a[1], b[1]) - np.maximum(a[0], b[0]) + extra
        shared, area_a, area_b = _area(sides), _area(a[1] - a[0] + extra), _area(b[1] - b[0] + extra)
        meet = (sides > 0).all(axis=-1)
        if self.formula == "touching":
            meet = ((b[0] <= a[1]) & (a[0] <= b[1])).all(axis=-1)
            area_a = np.where((a[1] < a[0]).any(axis=-1), np.float32(0), area_a)
            area_b = np.where((b[1] < b[0]).any(axis=-1), np.float32(0), area_b)
        hull = np.maximum(a[1], b[1]) - np.minimum(a[0], b[0])
        if self.formula == "ios":
            whole = np.minimum(area_a, area_b)
        elif self.formula == "ioc":
            whole = area_b
        elif self.formula == "ioe":
            whole = _area(hull)
        else:
            whole = area_a + area_b - shared + np.float32(self.union_epsilon)
        ratio = np.where(meet, shared / whole, np.float32(0))
        if self.formula != "diou":
            return ratio
        diagonal = _squared_length(hull)
        distance = _squared_length((a[0] + a[1]) / np.float32(2) - (b[0] + b[1]) / np.float32(2)) / diagonal
        penalty = (distance.astype(np.float64) ** float(np.float32(self.beta))).astype(np.float32)
        return np.where(diagonal == 0, ratio, ratio - penalty)


def _corners(xyxy: Floats, in_order: bool) -> tuple[Floats, Floats]:
    low, high = xyxy[..., :2], xyxy[..., 2:]
    return (np.minimum(low, high), np.maximum(low, high)) if in_order else (low, high)


def _area(sides: Floats) -> Floats:
    return sides[..., 0] * sides[..., 1]


def _squared_length(xy: Floats) -> Floats:
    return xy[..., 0] * xy[..., 0] + xy[..., 1] * xy[..., 1]


def _signed(a: tuple[Floats, Floats], b: tuple[Floats, Floats]) -> Floats:
    a_low, a_high, b_low, b_high = (corner.astype(np.float64) for corner in (*a, *b))
    sides = np.minimum(a_high, b_high) - np.maximum(a_low, b_low)
    shared = np.where((sides > 0).all(axis=-1), sides.prod(axis=-1), 0)
    areas = (a_high - a_low).prod(axis=-1) + (b_high - b_low).prod(axis=-1)
    distance = np.where(areas <= np.finfo(np.float64).eps, 0, 1 - shared / (areas - shared))
    return np.float32(1) - distance.astype(np.float32)
