"""Ways in which B's rotated boxes can differ from A's in their angles alone."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from detcli.analysis.compare.aligning import Both
from detcli.analysis.compare.geometry import Pattern
from detcli.core.arrays import Array
from detcli.core.detections import Detections
from detcli.core.geometry.boxes import to_xyxy
from detcli.core.geometry.rotated import hull
from detcli.matching.pairs import boxes_only, pair, rotated_iou

_FRAMES, _BOXES = 300, 30  # the sample: frames, and the best boxes of each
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


def find_angle_rule(frames: Sequence[Both]) -> tuple[Pattern, list[Both]] | None:
    """Return the pattern, and the frames with B's angles corrected."""
    own, others = [], []
    for frame in frames[:: len(frames) // _FRAMES + 1]:
        if frame.a.rotated is not None and frame.b.rotated is not None:
            rows, columns = pair(_squares(frame.a, frame.a.rotated), _squares(frame.b, frame.b.rotated))
            own.append(frame.a.rotated[rows])
            others.append(frame.b.rotated[columns])
    if sum(map(len, own)) < 2:
        return None
    a, b = np.concatenate(own), np.concatenate(others)
    misfits = {text: 1 - rotated_iou(a, _turned(b, undo)).mean() for text, undo in _RULES.items()}
    best = min(misfits, key=misfits.__getitem__)
    if misfits[best] + 1e-4 > _CLEAR * (1 - rotated_iou(a, b).mean()):
        return None
    corrected = [replace(frame, b=_corrected(frame.b, _RULES[best])) for frame in frames]
    return Pattern("angle", f"different angles: {best}"), corrected


def _squares(found: Detections, rotated: Array) -> Detections:
    """Return the best boxes as upright squares of the same centre and area, which no angle changes."""
    sides = np.sqrt(abs(rotated[:, 2:3] * rotated[:, 3:4]))
    return replace(boxes_only(found), xyxy=to_xyxy(np.hstack([rotated[:, :2], sides, sides]), "cxcywh"))[:_BOXES]


def _turned(rotated: Array, undo: Callable[[Array], Array]) -> Array:
    return np.hstack([rotated[:, :4], undo(rotated[:, 4:])])


def _corrected(found: Detections, undo: Callable[[Array], Array]) -> Detections:
    if found.rotated is None:
        return found
    rotated = _turned(found.rotated, undo)
    return replace(found, xyxy=hull(rotated), rotated=rotated)
