"""How far the two detections of each pair are apart, and which detections count as equal."""

import msgspec
import numpy as np

from detcli.config.values import Unit
from detcli.core import run_lengths
from detcli.core.arrays import Array, Indices
from detcli.core.detections import Detections
from detcli.core.geometry.rotated import corners
from detcli.core.geometry.sweep import Pairs
from detcli.matching.assignment import Places, assign
from detcli.matching.pairs import class_groups

EXACT_SCORE = 1e-5  # also for a keypoint's visibility
# Where no size is known, the photo is taken to be 1,000 pixels wide and high.
EXACT_COORDINATE: dict[Unit, float] = {"pixels": 0.01, "normalized": 1e-5}

_NONE = np.empty(0)


class Errors(msgspec.Struct, frozen=True, eq=False, kw_only=True):
    """An entry for each pair, or none at all where the two sides do not both have that column."""

    score: Array
    box: Array  # of the worst coordinate; for a rotated box, that is one of its corners'
    keypoint: Array = _NONE  # the distance of the worst keypoint
    visibility: Array = _NONE
    mask: Array = _NONE  # 1 - IoU


def extras(found: Detections) -> dict[str, str]:
    """Describe the optional columns. Two columns can be compared if they have the same description."""
    described = {}
    if found.keypoints is not None:
        count, values = found.keypoints.shape[1:]
        described["keypoints"] = f"{count} keypoints"
        if values == 3:
            described["keypoint visibility"] = "keypoint visibility"
    if found.rotated is not None:
        described["rotated boxes"] = "rotated boxes"
    if found.masks is not None:
        described["masks"] = f"masks of {found.masks.size}"
    return described


def measure(a: Detections, b: Detections, rows: Indices, columns: Indices) -> Errors:
    """Return the errors of the pairs `a[rows]` and `b[columns]`."""
    errors = {
        "score": abs(a.scores[rows].astype(float) - b.scores[columns]),
        "box": abs(a.xyxy[rows].astype(float) - b.xyxy[columns]).max(axis=1),
    }
    if a.rotated is not None and b.rotated is not None:
        errors["box"] = np.maximum(errors["box"], _corner_error(a.rotated[rows], b.rotated[columns]))
    if a.keypoints is not None and b.keypoints is not None and a.keypoints.shape[1] == b.keypoints.shape[1]:
        values = min(a.keypoints.shape[2], b.keypoints.shape[2])
        gaps = a.keypoints[rows, :, :values].astype(float) - b.keypoints[columns, :, :values]
        errors["keypoint"] = np.hypot(gaps[..., 0], gaps[..., 1]).max(axis=1)
        if values == 3:
            errors["visibility"] = abs(gaps[..., 2]).max(axis=1)
    if a.masks is not None and b.masks is not None and a.masks.size == b.masks.size:
        own, others = a.masks.codes(), b.masks.codes()
        errors["mask"] = np.array(
            [1 - run_lengths.iou(own[row], others[column]) for row, column in zip(rows, columns, strict=True)]
        )
    return Errors(**errors)


def equal_pairs(a: Detections, b: Detections, unit: Unit) -> Pairs:
    """Pair as many equal detections as there can be, whatever their order. Masks must be equal to the pixel."""
    if not len(a) or not len(b) or extras(a) != extras(b):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    limit = EXACT_COORDINATE[unit]
    tolerances = [0, EXACT_SCORE, *[limit] * 4]
    if a.keypoints is not None:
        tolerances += [limit, limit, EXACT_SCORE][: a.keypoints.shape[2]] * a.keypoints.shape[1]
    own, others = _numbers(a), _numbers(b)
    # Results are held as float32, in which 100.01 is a little more than 0.01 from 100.
    reach = tolerances + np.spacing(abs(own).astype(np.float32)) * np.greater(tolerances, 0)

    def cost(rows: Indices, columns: Indices) -> Array:
        errors = measure(a, b, rows, columns)
        equal = (errors.box <= reach[rows, 2:6].max(axis=1)) & (abs(own[rows] - others[columns]) <= reach[rows]).all(
            axis=1
        )
        return np.where(equal & (errors.mask == 0) if len(errors.mask) else equal, errors.box, np.inf)

    groups = class_groups(a, b)
    return assign(
        Places.around(own[:, 2:4], reach[:, 2:4], groups[0]), Places.around(others[:, 2:4], 0, groups[1]), cost, True
    )


def _numbers(found: Detections) -> Array:
    points = [] if found.keypoints is None else [found.keypoints.reshape(len(found), -1)]
    return np.column_stack([found.class_ids, found.scores, found.xyxy, *points])


def _corner_error(a: Array, b: Array) -> Array:
    """A quarter turn with the sides swapped is the same rectangle, so any corner may be the first."""
    own, others = corners(a.astype(float)), corners(b.astype(float))
    return np.asarray(np.min([abs(own - np.roll(others, turn, axis=1)).max(axis=(1, 2)) for turn in range(4)], axis=0))
