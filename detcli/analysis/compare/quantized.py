"""The rule for a quantised model against its float one, which `--quantized` and `--config` share.

Rounding moves every score a little, so boxes near the threshold come and go in a sound model too. Harm shows in the
boxes that are well above it. benchmarks/quantized_rule_study.py has the trials behind the limits.
"""

from collections.abc import Iterator

import msgspec
import numpy as np

from detcli.analysis.compare.pairing import Paired
from detcli.core.arrays import Array, Indices
from detcli.matching.borderline import Cuts
from detcli.matching.pairs import Batch, Match

MIN_MATCH = 0.75  # of all boxes, however faint
MAX_CHANGED = 0.06  # of the confident boxes may be lost, and as many may be new
MIN_IOU = 0.93  # the mean, of the confident boxes that match
MIN_MASK_IOU = 0.85
FEW_BOXES = 30  # of so few confident ones, two lost by chance break the limit
_MARGIN = 0.15  # over A's threshold, from which a box is confident
_FAINT = 0.25  # a lower threshold counts as this one


class Confident(msgspec.Struct, kw_only=True):
    """The boxes with at least `min_score`, or as far over their class's own threshold."""

    min_score: float
    matched: int = 0
    lost: int = 0
    new: int = 0
    mean_iou: float | None = None
    mean_mask_iou: float | None = None

    @staticmethod
    def over(cuts: Cuts) -> "Confident":
        return Confident(min_score=round(float(_least_scores(np.array(cuts.threshold or 0))), 4))

    def add(self, paired: Paired, match: Match, cuts: Cuts) -> None:
        """Count a batch. `cuts` are A's, so that B gains nothing by a higher threshold."""

        def are_confident(side: Batch, rows: Indices) -> Array:
            return np.asarray(side.found.scores[rows] >= _least_scores(cuts.thresholds(side.found.class_ids[rows])))

        self.lost += int(are_confident(paired.a, match.lost).sum())
        self.new += int(are_confident(paired.b, match.new).sum())
        if count := int((chosen := are_confident(paired.a, match.a)).sum()):
            self.mean_iou = self._mean(self.mean_iou, paired.ious[chosen])
            if "mask" in paired.errors:
                self.mean_mask_iou = self._mean(self.mean_mask_iou, np.nan_to_num(1 - paired.errors["mask"][chosen]))
            self.matched += count

    def _mean(self, so_far: float | None, values: Array) -> float:
        return float(((so_far or 0) * self.matched + values.sum()) / (self.matched + len(values)))

    def failures(self) -> Iterator[str]:
        if not (total := self.matched + self.lost):
            yield f"A has no box with a score of {self.min_score:.2g} or more, so nothing shows that B is sound."
            return
        if max(self.lost, self.new) > MAX_CHANGED * total:
            yield (
                f"of A's {total:,} confident boxes (from a score of {self.min_score:.2g}), B lost "
                f"{self.lost / total:.1%} and added {self.new / total:.1%}; the limit for each is {MAX_CHANGED:.0%}."
            )
        for what, mean, least in (("boxes", self.mean_iou, MIN_IOU), ("masks", self.mean_mask_iou, MIN_MASK_IOU)):
            if mean is not None and mean < least:
                yield f"the confident {what} have a mean IoU of {int(mean * 1e4) / 1e4:g}; the limit is {least:g}."


def _least_scores(thresholds: Array) -> Array:
    """Near 1 there is less room above the threshold."""
    thresholds = np.maximum(thresholds, _FAINT)
    return np.asarray(thresholds + np.clip((1 - thresholds) / 2, 0, _MARGIN))
