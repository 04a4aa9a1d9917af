"""Ways in which B's rotated boxes can differ from A's in their angles alone."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from detcli.analysis.compare.couples import Pattern
from detcli.core.arrays import Array
from detcli.core.detections import Detections
from detcli.core.geometry.boxes import to_xyxy
from detcli.core.geometry.rotated import hull
from detcli.matching.pairs import MAX_SCORE_GAP, MIN_IOU, Batch, pair_the_rest, rotated_iou

_BOXES = 30  # the best of a frame
_CLEAR = 0.4  # of the error, at most this much may remain once a rule is undone

# What B does, and the way from its angles back to A's.
_RULES: dict[str, Callable[[Array], Array]] = {
    "B turns its boxes the other way (see angle.clockwise)": np.negative,
    "B's boxes are turned by 90 degrees, or have width and height swapped": lambda angles: angles - np.pi / 2,
    "B's angles are 45 degrees larger than A's (see angle.offset)": lambda angles: angles - np.pi / 4,
    "B's angles are 45 degrees smaller than A's (see angle.offset)": lambda angles: angles + np.pi / 4,
    "B has degrees where radians are expected (see angle.unit)": np.radians,
    "B's angles are A's, taken for degrees (see angle.unit)": np.degrees,
}


def find_angle_rule(own: Batch, others: Batch) -> tuple[Pattern, Detections] | None:
    """Return the pattern, and B's boxes with their angles corrected."""
    if own.found.rotated is None or others.found.rotated is None:
        return None
    rotated = others.found.rotated
    best_a, best_b = np.flatnonzero(own.ranks < _BOXES), np.flatnonzero(others.ranks < _BOXES)
    squares = _squares(own, own.found.rotated), _squares(others, rotated)
    rows, columns = pair_the_rest(*squares, (best_a, best_b), MIN_IOU, MAX_SCORE_GAP)
    if len(rows) < 2:
        return None
    a, b = own.found.rotated[rows], rotated[columns]
    misfits = {text: 1 - rotated_iou(a, _turned(b, undo)).mean() for text, undo in _RULES.items()}
    best = min(misfits, key=misfits.__getitem__)
    if misfits[best] + 1e-4 > _CLEAR * (1 - rotated_iou(a, b).mean()):
        return None
    corrected = _turned(rotated, _RULES[best])
    return Pattern("angle", f"different angles: {best}"), replace(others.found, xyxy=hull(corrected), rotated=corrected)


def _squares(batch: Batch, rotated: Array) -> Batch:
    """Return the boxes as upright squares of the same centre and area, which no angle changes."""
    sides = np.sqrt(abs(rotated[:, 2:3] * rotated[:, 3:4]))
    xyxy = to_xyxy(np.hstack([rotated[:, :2], sides, sides]), "cxcywh")
    return replace(batch, found=replace(batch.found, xyxy=xyxy, rotated=None))


def _turned(rotated: Array, undo: Callable[[Array], Array]) -> Array:
    return np.hstack([rotated[:, :4], undo(rotated[:, 4:])])
