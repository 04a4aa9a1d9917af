"""The AP of both sets against annotations."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from detcli.analysis.compare.aligning import FRACTIONS, Aligned
from detcli.config.values import Size
from detcli.core.detections import Detections
from detcli.core.geometry.resize import Transform
from detcli.errors import plural

if TYPE_CHECKING:
    from detcli.analysis.evaluate.truth import GroundTruth

HIGH_THRESHOLD = 0.05  # the highest at which published APs are measured


class Accuracy(msgspec.Struct, frozen=True, kw_only=True):
    """`a` and `b` are the APs by kind: "box", and "mask" or "keypoint" where A and the annotations have those."""

    a: dict[str, float]
    b: dict[str, float]
    frames_without_annotations: int
    score_threshold: float | None = None  # the higher of the sets', or else of their lowest scores

    def failures(self, max_loss: float) -> Iterator[str]:
        if not self.a.get("box"):
            yield "A's AP is 0, so no loss can show. Check that the annotations are for these photos and classes."
        for kind, own in self.a.items():
            if (loss := own - self.b[kind]) > max_loss + 1e-9:
                change = f"by {loss:.4f}, from {own:.4f} to {self.b[kind]:.4f}"
                yield f"the {kind} AP falls {change}; the limit is {max_loss:g}."
        if count := self.frames_without_annotations:
            yield f"the AP leaves out {plural(count, 'frame')} without annotations. To allow that, add --subset."

    def caveat(self) -> str | None:
        if self.score_threshold is None or self.score_threshold <= HIGH_THRESHOLD:
            return None
        return (
            f"This AP is measured at a score threshold of {self.score_threshold:.3g}, so it is lower than a published "
            "one, and does not show what happens to fainter boxes. For the usual AP, use nms.score_threshold=0.001."
        )


def measure_accuracy(aligned: Aligned, truth: "GroundTruth", subset: bool) -> Accuracy:
    """A frame that a set lacks has missed its objects there."""
    from detcli.analysis.evaluate.variants import Variants

    variants = Variants(truth)
    for frame in aligned.frames:
        sets: dict[object, Detections] = {"a": frame.a, "b": frame.b}
        in_fractions = frame.extent == FRACTIONS
        size = variants.size(frame.id, None if in_fractions or not frame.extent else Size(*map(int, frame.extent)))
        if in_fractions and size:
            sets = {side: found.moved(Transform(factor=(size.width, size.height))) for side, found in sets.items()}
        variants.add(frame.id, size, sets)
    aps = variants.score(aligned.labels)
    aligned.warnings.extend(variants.warnings)
    return Accuracy(a=aps["a"], b=aps["b"], frames_without_annotations=0 if subset else len(variants.pairing.skipped))
