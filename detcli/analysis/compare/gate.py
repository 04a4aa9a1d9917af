"""The limits that two result sets must keep to."""

import msgspec
import numpy as np

from detcli.analysis.compare import quantized
from detcli.analysis.compare.pairing import Paired
from detcli.core.arrays import Array, Indices
from detcli.errors import DetcliError
from detcli.matching.pairs import MIN_IOU

MIN_MATCH = 0.98
# The limits that hold for every pair, and the error that each is for.
PAIR_LIMITS = {
    "max_score_error": "score",
    "max_box_error": "box",
    "max_keypoint_error": "keypoint",
    "min_mask_iou": "mask",
}


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """`exact` takes the place of all the others. None is a limit that was not given."""

    exact: bool = False
    quantized: bool = False
    min_iou: float = MIN_IOU
    min_match: float | None = None
    min_class_match: float | None = None
    max_score_error: float | None = None
    max_box_error: float | None = None
    max_keypoint_error: float | None = None
    min_mask_iou: float | None = None
    max_ap_loss: float | None = None

    @staticmethod
    def given(exact: bool, quantized: bool, **options: float | None) -> "Limits":
        """Return the limits for the command's options."""
        chosen = {name: value for name, value in options.items() if value is not None}
        if exact and (others := ["quantized"] if quantized else list(chosen)):
            flag = "--" + others[0].replace("_", "-")
            raise DetcliError(
                f"--exact has its own limits, so it cannot be used with {flag}.", "leave one of them out."
            )
        return Limits(exact=exact, quantized=quantized, **chosen)

    @property
    def least_match(self) -> float:
        usual = 1.0 if self.exact else quantized.MIN_MATCH if self.quantized else MIN_MATCH
        return usual if self.min_match is None else self.min_match

    def over(self, paired: Paired) -> dict[str, tuple[Indices, Array]]:
        """Return, for each limit on pairs, the rows of A whose errors are over it, and those errors."""
        found = {}
        for name, error in PAIR_LIMITS.items():
            if (limit := getattr(self, name)) is not None and error in paired.errors:
                rows, errors = (
                    paired.scores_with_jumps() if error == "score" else (paired.pairs[0], paired.errors[error])
                )
                is_over = errors > (1 - limit if error == "mask" else limit)
                found[name] = rows[is_over], errors[is_over]
        return found

    def broken_by(self, paired: Paired) -> list[int]:
        """Return the places of the pairs that fail."""
        if self.exact:
            return list(range(paired.unequal))
        rows = [row for over, _ in self.over(paired).values() for row in over.tolist()]
        return [int(place) for place in np.flatnonzero(np.isin(paired.pairs[0], rows))]
