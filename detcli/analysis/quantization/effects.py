"""How the detections change when some tensors are taken from B."""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.analysis.compare.aligning import Aligned, Both
from detcli.analysis.compare.pairing import Pairing
from detcli.core.detections import Detections
from detcli.matching.borderline import Cuts
from detcli.matching.pairs import MIN_IOU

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


def effect(frames: Sequence[Both], cuts: Cuts) -> tuple[Change, int]:
    """Return the change from each frame's A to its B, and how many matched detections are slightly off or more."""
    cuts = replace(cuts, threshold=max(cuts.threshold or 0, MIN_SCORE))
    replaced = lost = new = altered = slightly_altered = 0
    for paired, match in Pairing(Aligned("pixels", frames, cuts=(cuts, cuts)), MIN_IOU):
        boxes = paired.a.found.xyxy[match.a]
        reach = _SIDE_CHANGE * abs(boxes[:, 2:] - boxes[:, :2]).max(axis=1, initial=1)
        limits = {"score": _SCORE_CHANGE, "box": reach, "keypoint": reach, "mask": _MASK_CHANGE}
        worst = np.fmax.reduce([paired.errors[name] / limits[name] for name in limits.keys() & paired.errors.keys()])
        altered, slightly_altered = altered + int((worst > 1).sum()), slightly_altered + int((worst > _SLIGHT).sum())
        replaced += int(np.maximum(paired.a.per_frame(match.lost), paired.b.per_frame(match.new)).sum())
        lost, new = lost + len(match.lost), new + len(match.new)
    return Change(replaced + altered, lost, new, altered), slightly_altered
