"""The `nms` section and the compat's rules, resolved into the numbers that both engines work from."""

from numbers import Real
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from detcli.config.compat import Rules
from detcli.config.schema import ClassRef, Nms, Scores
from detcli.core.anchors.table import Level
from detcli.core.arrays import Floats, Indices
from detcli.core.geometry.overlap import Overlap
from detcli.errors import DetcliError, plural

_LARGEST_SCORE = 1e38  # float32 has a larger number, which a score can reach; detector.cpp has the same limit


class Thresholds(NamedTuple):
    """What one call puts in place of `nms.score_threshold` and `nms.iou_threshold`. None keeps the config's."""

    score: float | None = None
    iou: float | None = None

    def checked(self) -> "Thresholds":
        if self.score is not None and not _is_between(self.score, -_LARGEST_SCORE, _LARGEST_SCORE):
            raise DetcliError(f"score_threshold is {self.score!r}, but a finite number is expected, such as 0.25.")
        if self.iou is not None and not _is_between(self.iou, 0, 1):
            raise DetcliError(f"iou_threshold is {self.iou!r}, but a number from 0 to 1 is expected.")
        return self

    def applied_to(self, nms: Nms) -> Nms:
        given = {"score_threshold": self.score, "iou_threshold": self.iou}
        return msgspec.structs.replace(nms, **{key: float(value) for key, value in given.items() if value is not None})


def _is_between(value: object, low: float, high: float) -> bool:
    is_number = type(value) is float or (isinstance(value, Real) and not isinstance(value, bool))
    return is_number and low <= value <= high  # type: ignore[operator]


class Selection(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """The tables have an entry for each score column."""

    nms: Nms
    overlap: Overlap
    background: NDArray[np.bool_]
    floors: Floats  # the least score that passes; inf for the background and for a class that is filtered out
    uses_threshold: NDArray[np.bool_]  # the floor comes from nms.score_threshold, so a call may change it
    inclusive: bool  # a score that equals its threshold passes
    least_floor: float = float("-inf")  # whatever the thresholds
    groups: Indices  # columns of one group suppress each other
    best_only: bool  # a box offers only its best class
    class_first: bool  # equal scores go by column, then row; else by row, then column
    class_cap: int | None
    classes_per_box: int
    limit: float  # the IoU threshold, as the float32 that an overlap must exceed
    wide_limit: bool
    sigma: float
    nan_suppresses: bool
    drop_flipped: bool
    level_ends: tuple[int, ...] = ()  # with level_top_k: the row after each level's last
    peak_levels: tuple[Level, ...] = ()  # with local_peaks: the grids
    anchor_major: bool = False  # of those grids


def make_selection(
    nms: Nms, scores: Scores, rules: Rules, columns: int, given_as_corners: bool = True, rotated: bool = False
) -> Selection:
    """`nms` must refer to classes by id; the Postprocessor looks labels up."""

    def column_of(class_id: ClassRef, key: str) -> int:
        column = int(class_id) - scores.class_offset
        if not 0 <= column < columns:
            first, last = scores.class_offset, scores.class_offset + columns - 1
            raise DetcliError(f"nms.{key} names class {class_id}, but the scores hold classes {first} to {last}.")
        return column

    background = _background(scores, columns)
    best_only = nms.by_box or not nms.multi_label
    floors, uses_threshold = np.full(columns, nms.score_threshold, np.float32), np.ones(columns, bool)
    for class_id, threshold in nms.class_thresholds.items():
        column = column_of(class_id, "class_thresholds")
        floors[column], uses_threshold[column] = threshold, False
    inclusive = rules.inclusive_best_class if best_only else rules.inclusive
    inclusive = rules.inclusive_soft if nms.method == "soft" else inclusive
    if not inclusive:
        floors = np.nextafter(floors, np.float32(np.inf))
    if nms.classes is not None:
        floors[~np.isin(np.arange(columns), [column_of(class_id, "classes") for class_id in nms.classes])] = np.inf
    floors[background] = np.inf

    together = nms.class_agnostic or (nms.by_box and not nms.groups)
    groups = np.zeros(columns, np.int64) if together else np.arange(columns, dtype=np.int64)
    members = [sorted({column_of(class_id, "groups") for class_id in group}) for group in nms.groups if group]
    if len(set().union(*members)) < sum(map(len, members)):
        raise DetcliError("nms.groups names a class in more than one group.")
    for group in members:
        groups[group] = group[0]

    return Selection(
        nms=nms,
        overlap=Overlap.of(nms, rules, given_as_corners, rotated),
        background=background,
        floors=floors,
        uses_threshold=uses_threshold & np.isfinite(floors),
        inclusive=inclusive,
        groups=groups,
        best_only=best_only,
        class_first=rules.class_breaks_ties and not nms.by_box,
        class_cap=None if nms.by_box else nms.detections_per_class,
        classes_per_box=min(nms.max_classes_per_detection, int(np.isfinite(floors).sum()))
        if nms.method == "fast"
        else 1,
        limit=float32_limit(nms.iou_threshold or 0.0, rules),
        wide_limit=rules.wide_limit,
        sigma=(nms.sigma or 2.0) if nms.method == "matrix" else (nms.sigma or 0.5) * rules.sigma_factor,
        nan_suppresses=rules.nan_suppresses,
        drop_flipped=rules.drop_flipped,
    )


def float32_limit(threshold: float, rules: Rules) -> float:
    """A float32 overlap exceeds a float64 threshold just when it exceeds the threshold rounded down."""
    limit = np.float32(threshold)
    return float(np.nextafter(limit, np.float32(0)) if rules.wide_limit and float(limit) > threshold else limit)


def _background(scores: Scores, columns: int) -> NDArray[np.bool_]:
    background = np.zeros(columns, bool)
    for entry in scores.background:
        column = columns - 1 if entry == "last" else entry
        if column >= columns:
            raise DetcliError(f"scores.background is column {column}, but the scores have only {columns} columns.")
        background[column] = True
    if background.all():
        raise DetcliError(
            f"the scores have {plural(columns, 'column')}, so after scores.background no class is left.",
            "set scores.background to null if the model has no background column.",
        )
    return background
