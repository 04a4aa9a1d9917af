"""How what a detection has beside its box is coded: its keypoints and its angle."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

import numpy as np
from msgspec.structs import replace

from detcli.config.decode import DecodeSpec
from detcli.config.schema import Angle, Config, Keypoints
from detcli.core.arrays import Array
from detcli.core.decode.codes import decode_keypoints, with_keypoints
from detcli.core.geometry.overlap import plain_iou
from detcli.core.tensors.heads import Heads, read
from detcli.guess import penalties, thresholds
from detcli.guess.boxes.agreement import Evidence, unit_of
from detcli.guess.boxes.coding import is_decoded
from detcli.guess.boxes.families import family_of
from detcli.guess.numbers import middle, thinned
from detcli.guess.penalties import when
from detcli.guess.tensors.columns import are_probabilities, follow_box
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.rows import are_chosen

_RAW_ANGLE = Angle(activation="sigmoid", offset=-0.25, unit="pi")  # YOLOv8's
_BOUNDS_MARGIN = 0.05  # of the box, around keypoints that may lie on one line


def keypoint_codings(codes: Array, decode: DecodeSpec, has_cells: bool) -> Iterator[tuple[Keypoints, float]]:
    """Yield the usual codings of [rows, columns] of keypoints, each with a penalty."""
    width = codes.shape[1]
    # One point's x is nearer to the next point's than to its y or its visibility.
    sizes: tuple[Literal[2, 3], ...] = (2, 3)
    gaps = {
        values: np.log(abs(np.roll(codes, values, axis=1) - codes).mean() + 1e-9)
        for values in sizes
        if width % values == 0
    }
    for values, gap in gaps.items():
        has_logits = values == 3 and not are_probabilities(codes[:, 2::3])
        plain = Keypoints(count=width // values, values=values, activation="sigmoid" if has_logits else "none")
        yield from ((each, penalty + gap - min(gaps.values())) for each, penalty in _codings(plain, decode, has_cells))


def _codings(plain: Keypoints, decode: DecodeSpec, has_cells: bool) -> Iterator[tuple[Keypoints, float]]:
    family, values = family_of(decode), plain.values
    doubled = family.doubles_keypoints(decode, values)
    yield plain, when(doubled, penalties.OTHER_KEYPOINTS)
    for unit in ("box",) if getattr(decode, "unit", None) == "image_pixels" else ("pixels", "normalized", "box"):
        yield replace(plain, unit=unit), penalties.DECODED_KEYPOINTS
    if not is_decoded(decode):
        yield replace(plain, scale=2.0, offset=-0.5), when(not doubled, penalties.OTHER_KEYPOINTS)
        yield replace(plain, scale=2.0), penalties.ODD_KEYPOINTS
        yield replace(plain, offset=-0.5), penalties.ODD_KEYPOINTS
    if has_cells and family.keypoints_from_corner:  # YOLOv5-face's, and YOLO-pose's
        yield replace(plain, origin="corner"), when(values == 3, penalties.OTHER_KEYPOINTS) + penalties.FROM_CORNER
        in_strides = replace(plain, origin="corner", unit="strides", scale=2.0, offset=-0.5)
        yield in_strides, when(values == 2, penalties.OTHER_KEYPOINTS) + penalties.FROM_CORNER


def _follow_their_boxes(heads: Heads, arrays: Sequence[Array]) -> bool:
    """Whether the first point goes over the input with its decoded box, which shares of that box do not."""
    if heads.rows < thresholds.ENOUGH_ROWS or are_chosen(heads):
        return False
    rows = thinned(np.arange(heads.rows), 400)
    return bool(follow_box(read(heads.keypoints, arrays, rows)[:, :2], read(heads.boxes, arrays, rows)).all())


class KeypointFit:
    """Keypoints lie on their box, and the rows that see one object agree on them."""

    def __init__(self, config: Config, reading: Reading, evidence: Evidence) -> None:
        self.config, self.evidence = config, evidence
        self.codes = reading.top_values(partial(read, (heads := reading.locate(config)).keypoints))
        self.are_decoded = is_decoded(config.decode) and _follow_their_boxes(heads, reading.arrays[0])
        self.pairs = evidence.top.pairs[evidence.ious > thresholds.CONVINCING]

    def best(self) -> Keypoints | None:
        """Return the coding that fits best, or None if under none the columns are points on their box."""
        options = keypoint_codings(self.codes, self.config.decode, has_cells=bool(self.evidence.levels))
        may_be_shares = not (self.are_decoded or self.config.tensors.has("angle"))
        options = (option for option in options if may_be_shares or option[0].unit != "box")
        ordered = sorted(options, key=lambda option: option[1] - self.score(option[0]))
        return next((keypoints for keypoints, _ in ordered if self.are_points(keypoints)), None)

    def points(self, keypoints: Keypoints) -> Array:
        """Return [rows, count, 2] as fractions of the input."""
        evidence, size = self.evidence, self.evidence.input_size
        coder, unit = evidence.coder, unit_of(evidence.coder, size)
        if keypoints != coder.keypoints:
            coder = with_keypoints(coder, keypoints, evidence.generated, size)
        unit = unit if evidence.stretch is None else unit / evidence.stretch[:, None]
        boxes: Array = (evidence.boxes.reshape(-1, 2, 2) * unit).reshape(-1, 4)
        points = decode_keypoints(
            coder, keypoints, self.codes, evidence.top.rows, boxes if keypoints.unit == "box" else None
        )
        return np.asarray(points[..., :2] / unit)

    def cover(self, points: Array) -> float:
        """Return the IoU of the points' bounds with their box."""
        boxes = self.evidence.boxes
        margin = _BOUNDS_MARGIN * (boxes[:, 2:] - boxes[:, :2])
        bounds = np.hstack([points.min(axis=1) - margin, points.max(axis=1) + margin])
        return float(np.average(np.nan_to_num(plain_iou(bounds, boxes)), weights=self.evidence.top.weights))

    def score(self, keypoints: Keypoints) -> float:
        """Return the logarithm of the points' cover, over how far apart the rows of one object put them."""
        points = self.points(keypoints)
        score = np.log(min(self.cover(points), thresholds.FULL_COVER) + 1e-3)
        if len(self.pairs.first) >= thresholds.SUPPORT:
            sides = np.ptp(points, axis=1).max(axis=1)[self.pairs.first] + 1e-9
            apart = np.median(abs(self.pairs.apart(points)).sum(axis=2), axis=1) / sides
            score -= np.log(np.average(apart.clip(0, 1), weights=self.pairs.weights) + 1e-2)
        return float(np.nan_to_num(score, nan=-9))

    def are_points(self, keypoints: Keypoints) -> bool:
        """A mask's coefficients also scatter around a box. But they stray from it, or move along with their anchor."""
        points, boxes, evidence = self.points(keypoints), self.evidence.boxes[:, None], self.evidence
        margin, cover = (boxes[..., 2:] - boxes[..., :2]) / 4, self.cover(points)
        near = ((points > boxes[..., :2] - margin) & (points < boxes[..., 2:] + margin)).all(axis=2)
        share = np.average(near.mean(axis=1), weights=evidence.top.weights)
        if is_decoded(self.config.decode) and keypoints.unit != "box" and share > thresholds.NEARLY_ALL:
            return True  # a few points cover little of their box, but no other columns follow it over the input
        if share < thresholds.MOST or cover < thresholds.OFF_BOX:
            return False
        if keypoints.is_relative and len(evidence.coder.centres):
            gaps = self.pairs.apart(evidence.anchors[:, :2])
            lengths = np.square(gaps).sum(axis=1)
            along, apart = (self.pairs.apart(points).mean(axis=1) * gaps).sum(axis=1), lengths > 1e-8
            if apart.sum() >= thresholds.SUPPORT:
                return abs(middle(along[apart] / lengths[apart])) < thresholds.MOST
        return cover > 3 * thresholds.OFF_BOX


def angle_codes(reading: Reading) -> Array:
    return np.concatenate([frame.codes[:, -1] for frame in reading.frames[:4]])


def usual_angles(decode: DecodeSpec, reading: Reading) -> list[Angle]:
    """Return the codings that the angles' range allows, the likeliest first."""
    values, (perhaps, surely) = angle_codes(reading), thresholds.DEGREES
    if (largest := abs(values).max()) > perhaps:
        return [Angle(unit="degrees"), _RAW_ANGLE] if largest > surely else [_RAW_ANGLE, Angle(unit="degrees")]
    if is_decoded(decode):
        return [Angle()]
    if are_probabilities(values):
        return [replace(_RAW_ANGLE, activation="none"), Angle()]
    return [_RAW_ANGLE, Angle()] if reading.bins > 1 else [Angle(), _RAW_ANGLE]
