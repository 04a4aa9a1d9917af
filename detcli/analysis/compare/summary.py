"""The parts of a comparison's report: spreads of errors, and counts for each class and frame."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from detcli.analysis.compare.aligning import Aligned, class_name
from detcli.analysis.compare.pairing import PairedFrame
from detcli.core.arrays import Array
from detcli.matching.pairs import match_rate, overlaps


class Spread(msgspec.Struct, frozen=True):
    mean: float
    p95: float
    max: float

    @staticmethod
    def of(parts: Sequence[Array]) -> "Spread | None":
        values = np.concatenate([np.empty(0), *parts])
        if not len(values):
            return None
        return Spread(float(values.mean()), float(np.quantile(values, 0.95)), float(values.max()))


class ClassReport(msgspec.Struct, frozen=True):
    class_id: int
    label: str | None
    matched: int
    lost: int
    new: int
    match_rate: float

    @property
    def name(self) -> str:
        return class_name(self.class_id, self.label)


class FrameReport(msgspec.Struct, frozen=True):
    id: str
    matched: int
    lost: int
    new: int
    mean_iou: float | None

    @staticmethod
    def of(frame: PairedFrame) -> "FrameReport":
        both, match = frame.both, frame.match
        mean_iou = float(overlaps(both.a, both.b, match.a, match.b).mean()) if len(match.a) else None
        return FrameReport(both.id, len(match.a), len(match.lost), len(match.new), mean_iou)


def class_reports(aligned: Aligned, frames: Sequence[PairedFrame]) -> list[ClassReport]:
    """Return the classes, worst first. The boxes of a frame that one set lacks count as lost or new."""

    def count(parts: list[Array]) -> Counter[int]:
        return Counter(class_id for part in parts for class_id in part.tolist())

    matched = count([one.both.a.class_ids[one.match.a] for one in frames])
    lost = count([one.both.a.class_ids[one.match.lost] for one in frames] + list(aligned.only_in_a.values()))
    new = count([one.both.b.class_ids[one.match.new] for one in frames] + list(aligned.only_in_b.values()))
    counts = {class_id: (matched[class_id], lost[class_id], new[class_id]) for class_id in matched + lost + new}
    reports = [ClassReport(one, aligned.names.get(one), *own, match_rate(*own)) for one, own in counts.items()]
    return sorted(reports, key=lambda one: (one.match_rate, -one.lost - one.new, one.class_id))


def share(rate: float) -> str:
    """Round down, so that a rate under the limit never reads as the limit."""
    return f"{int(rate * 1000 + 1e-9) / 10:g}%"
