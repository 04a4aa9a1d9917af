"""How the detections change when some tensors are taken from B."""

import msgspec
import numpy as np

from detcli.analysis.compare.errors import measure
from detcli.core.detections import Detections
from detcli.core.geometry.sweep import Pairs
from detcli.matching.pairs import agreement_of, boxes_only, pair

MIN_SCORE = 0.1  # fainter detections come and go with any noise
# A matched detection has changed if it is off by more than one of these. Sound 8-bit tensors stay within them.
_SCORE_CHANGE = 0.05
_SIDE_CHANGE = 0.05  # of the box's longer side, for an edge, a corner or a keypoint
_MASK_CHANGE = 0.1  # 1 - IoU
_SLIGHT = 0.3  # of those limits


class Change(msgspec.Struct, frozen=True):
    """Boxes at the score threshold or at the cap are not counted. `changed` counts a lost and a new box once."""

    changed: int = 0
    lost: int = 0
    new: int = 0
    altered: int = 0  # matched, but with another score, place or mask


def visible(found: Detections) -> Detections:
    return found[found.scores >= MIN_SCORE]


class Effect:
    """Collects each frame's detections from A, and those with a change made."""

    def __init__(self) -> None:
        self._frames: list[tuple[Detections, Detections, Pairs]] = []
        self._altered = self.slightly_altered = 0

    def add(self, a: Detections, b: Detections) -> None:
        rows, columns = pairs = pair(a, b)
        errors = measure(a, b, rows, columns)
        reach = _SIDE_CHANGE * abs(a.xyxy[rows, 2:] - a.xyxy[rows, :2]).max(axis=1, initial=1)
        shares = [errors.score / _SCORE_CHANGE, errors.box / reach]
        shares += [errors.keypoint / reach] if len(errors.keypoint) else []
        shares += [errors.mask / _MASK_CHANGE] if len(errors.mask) else []
        worst = np.max(shares, axis=0)
        self._altered += int((worst > 1).sum())
        self.slightly_altered += int((worst > _SLIGHT).sum())
        self._frames.append((boxes_only(a), boxes_only(b), pairs))

    def total(self) -> Change:
        if not self._frames:
            return Change()
        a, b, pairs = zip(*self._frames, strict=True)
        found = agreement_of(a, b, pairs)
        replaced = sum(max(len(frame.lost), len(frame.new)) for frame in found.frames)
        return Change(replaced + self._altered, found.lost, found.new, self._altered)
