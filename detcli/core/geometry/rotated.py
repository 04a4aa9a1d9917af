"""Rotated boxes, [..., 5]: cx, cy, w, h and radians. A positive angle turns the w side from +x towards +y."""

import numpy as np

from detcli.core.arrays import Floats, cos, sin
from detcli.core.geometry.resize import Transform


def corners(rotated: Floats) -> Floats:
    """Return the four corners, [..., 4, 2], in Ultralytics' order."""
    centre, half, angle = rotated[..., :2], rotated[..., 2:4] / np.float32(2), rotated[..., 4:]
    along = half[..., :1] * np.concatenate([cos(angle), sin(angle)], axis=-1)
    across = half[..., 1:] * np.concatenate([-sin(angle), cos(angle)], axis=-1)
    front, back = centre + along, centre - along
    return np.stack([front + across, front - across, back - across, back + across], axis=-2)


def hull(rotated: Floats) -> Floats:
    """Return the upright xyxy box around each rotated one."""
    points = corners(rotated)
    return np.concatenate([points.min(axis=-2), points.max(axis=-2)], axis=-1)


def regularized(rotated: Floats) -> Floats:
    """Return the same rectangles with angles from 0 to pi / 2, as Ultralytics' `regularize_rboxes` does."""
    angle, half_turn = rotated[:, 4:], np.float32(np.pi)
    sides = np.where(angle % half_turn >= half_turn / 2, rotated[:, 3:1:-1], rotated[:, 2:4])
    return np.hstack([rotated[:, :2], sides, angle % (half_turn / 2)])


def unstretched(rotated: Floats, transform: Transform) -> Floats:
    """Move boxes between two spaces of pixels, where x and y are scaled differently.

    That turns a rectangle into a parallelogram. As in detectron2, the result has the lengths of its sides, and the
    direction of its w side.
    """
    divisor, angle = np.array(transform.divisor, np.float32), rotated[:, 4:]
    along, across = np.hstack([cos(angle), sin(angle)]) / divisor, np.hstack([sin(angle), cos(angle)]) / divisor
    gains = np.column_stack([np.sqrt(x * x + y * y) for x, y in (along.T, across.T)])
    turned = np.arctan2(along[:, 1:].astype(np.float64), along[:, :1].astype(np.float64)).astype(np.float32)
    return np.hstack([transform.points(rotated[:, :2]), rotated[:, 2:4] * gains, turned])
