"""Which boxes can overlap a box, so that NMS need not measure the others. This never changes a result."""

import numpy as np

from detcli.core.arrays import Floats, Indices
from detcli.core.geometry.overlap import Overlap
from detcli.core.geometry.sweep import Sweep

_FEW = 500  # boxes; measuring this many takes little longer than leaving some out
_PROBIOU_REACH = 9 / 12**0.5  # in diagonals: 9 standard deviations, beyond which float32 rounds the overlap to 0


class Neighbours:
    """The bounds of some of the `boxes`. Where two boxes' bounds are apart, their overlap is 0 or less."""

    def __init__(self, boxes: Floats, members: Indices, overlap: Overlap) -> None:
        """`members` are in rising order."""
        self._members, self._sweep = members, None
        if len(members) <= _FEW:
            return
        own = boxes[members].astype(np.float64)
        with np.errstate(all="ignore"):
            if overlap.formula in ("polygon", "probiou"):
                centres, sides = own[:, :2], own[:, 2:4]
                diagonals = np.hypot(*sides.T)[:, None]
                reach = diagonals / 2
                if overlap.formula == "probiou":  # its epsilon and its rounding spoil this for tiny, thin or huge boxes
                    plump = sides.prod(axis=1, keepdims=True) > np.maximum(diagonals**2 / 50, 1)
                    reach = np.where(plump & (diagonals < 1e4), diagonals * _PROBIOU_REACH, np.inf)
            else:
                centres, sides = (own[:, :2] + own[:, 2:]) / 2, own[:, 2:] - own[:, :2]
                reach = sides / 2
            reach = reach * 1.001 + overlap.extra
            # Some formulas give a box that is empty, flipped or huge an overlap with boxes that are far away.
            ordinary = np.hstack([sides > 1e-6, abs(own) < 1e15]).all(axis=1, keepdims=True)
            bounds = np.where(ordinary, centres - reach, -np.inf), np.where(ordinary, centres + reach, np.inf)
        self._bounds = np.hstack(bounds)
        self._sweep = Sweep(self._bounds)

    def of(self, index: int, later_only: bool = False) -> Indices:
        """Return the members that may overlap a member, in order: all of them, itself too, or those after it."""
        position = int(self._members.searchsorted(index))
        start = position + 1 if later_only else 0
        if self._sweep is None:
            return self._members[start:]
        near = self._sweep.near(self._bounds[position])
        return self._members[near[near.searchsorted(start) :]]
