"""The counts of a comparison, for each class and frame. They take a few numbers for a frame."""

from collections import Counter
from collections.abc import Mapping

import msgspec
import numpy as np

from detcli.analysis.compare.aligning import class_name
from detcli.analysis.compare.gate import Limits
from detcli.analysis.compare.losses import Wipeouts
from detcli.analysis.compare.pairing import Paired, Pairing, count_classes
from detcli.analysis.compare.quantized import Confident
from detcli.core.arrays import Indices
from detcli.matching.pairs import Match, match_rate

_FRAME = np.dtype([(name, "i4") for name in ("matched", "lost", "new", "unequal", "over")] + [("iou", "f8")])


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


class Tally:
    """Goes through all frames once. A frame's `over` counts its errors past a limit, and `iou` is its pairs' sum."""

    def __init__(self, pairing: Pairing, limits: Limits) -> None:
        self.pairing, self._limits = pairing, limits
        self.frames = np.zeros(len(pairing.ids), _FRAME)
        self.borderline = 0
        self.worst: dict[str, tuple[float, str]] = {}  # by a broken limit's name: the largest error, and its frame
        self.far_off: dict[str, Indices] = {}  # by an error's name: the boxes that agree, and those where it is large
        self.confident = Confident.over(pairing.cuts[0])
        self.wipeouts = Wipeouts(pairing, "B"), Wipeouts(pairing, "A")
        self._classes: list[Counter[int]] = [Counter(), Counter(), Counter()]  # matched, lost and new
        start = 0
        for paired, match in pairing:
            self._add(start, paired, match)
            self._add_errors(start, paired)
            self.confident.add(paired, match, pairing.cuts[0])
            self.wipeouts[0].add(start, paired.a, match.lost, match.borderline_a, paired.b, paired.is_lone)
            self.wipeouts[1].add(start, paired.b, match.new, match.borderline_b, paired.a, paired.is_lone)
            start += len(paired.is_lone)

    def _add(self, start: int, paired: Paired, match: Match) -> None:
        a, b, frames = paired.a, paired.b, self.frames[start : start + len(paired.is_lone)]
        kinds = (("matched", a, match.a), ("lost", a, match.lost), ("new", b, match.new))
        for (kind, side, rows), classes in zip(kinds, self._classes, strict=True):
            frames[kind] = side.per_frame(rows)
            classes.update(count_classes(side.found.class_ids[rows]))
        frames["unequal"], frames["iou"] = a.per_frame(match.a[: paired.unequal]), a.per_frame(match.a, paired.ious)
        self.borderline += len(match.borderline_a) + len(match.borderline_b)

    def _add_errors(self, start: int, paired: Paired) -> None:
        for name, (rows, errors) in self._limits.over(paired).items():
            if len(rows):
                self.frames["over"][start : start + len(paired.is_lone)] += paired.a.per_frame(rows)
                frame_id = self.pairing.ids[start + paired.a.frames[rows[errors.argmax()]]]
                self.worst[name] = max(self.worst.get(name, (0.0, "")), (float(errors.max()), frame_id))
        for name in paired.errors.keys() & {"mask", "keypoint"}:
            boxes = paired.a.found.xyxy[paired.pairs[0]]
            sides, errors = abs(boxes[:, 2:] - boxes[:, :2]).max(axis=1), paired.errors[name]
            agree = (paired.errors["box"] < 0.1 * sides) & ~np.isnan(errors)
            is_far = errors > (0.5 if name == "mask" else sides / 4)
            self.far_off[name] = self.far_off.get(name, 0) + np.array([agree.sum(), is_far[agree].sum()])

    def total(self, kind: str) -> int:
        return int(self.frames[kind].sum())

    def classes(self, names: Mapping[int, str]) -> list[ClassReport]:
        """Return the classes, worst first."""
        matched, lost, new = self._classes
        counts = {class_id: (matched[class_id], lost[class_id], new[class_id]) for class_id in matched + lost + new}
        reports = [ClassReport(one, names.get(one), *own, match_rate(*own)) for one, own in counts.items()]
        return sorted(reports, key=lambda one: (one.match_rate, -one.lost - one.new, one.class_id))

    def frame(self, at: int) -> FrameReport:
        matched, lost, new, _, _, iou = self.frames[at].tolist()
        return FrameReport(self.pairing.ids[at], matched, lost, new, iou / matched if matched else None)

    def ranked(self) -> tuple[list[int], int]:
        """Return the frames' places, and how many of them differ. Those with most boxes that fail come first, and
        then those whose pairs overlap least."""
        frames = self.frames
        failing = frames["lost"] + frames["new"] + frames["unequal" if self._limits.exact else "over"]
        misfit = np.where(frames["unequal"], 1 - frames["iou"] / np.maximum(frames["matched"], 1), 0).round(4)
        return np.lexsort((-misfit, -failing)).tolist(), int(((failing > 0) | (misfit > 0)).sum())
