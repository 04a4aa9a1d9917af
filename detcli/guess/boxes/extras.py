"""How what a detection has beside its box is coded: its keypoints and its angle."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.decode import DecodeSpec
from detcli.config.schema import Angle, Config, Keypoints
from detcli.core.arrays import Array
from detcli.core.decode.codes import decode_keypoints, make_coder
from detcli.core.geometry.overlap import plain_iou
from detcli.core.tensors.heads import read
from detcli.guess import penalties, thresholds
from detcli.guess.boxes.agreement import Evidence, unit_of
from detcli.guess.boxes.coding import is_decoded
from detcli.guess.boxes.families import family_of
from detcli.guess.numbers import middle
from detcli.guess.penalties import when
from detcli.guess.tensors.columns import are_probabilities
from detcli.guess.tensors.reading import Reading

_RAW_ANGLE = Angle(activation="sigmoid", offset=-0.25, unit="pi")  # YOLOv8's
_BOUNDS_MARGIN = 0.05  # of the box, around keypoints that may lie on one line


class KeypointFit:
    """Keypoints lie on their box, and the rows that see one object agree on them."""

    def __init__(self, config: Config, reading: Reading, evidence: Evidence) -> None:
        self.config, self.evidence = config, evidence
        self.codes = reading.top_values(partial(read, reading.locate(config).keypoints))
        self.pairs = evidence.top.pairs[evidence.ious > thresholds.CONVINCING]

    def best(self) -> Keypoints | None:
        """Return the coding that fits best, or None if under none the columns are points on their box."""
        ordered = sorted(self._options(), key=lambda option: option[1] - self.score(option[0]))
        return next((keypoints for keypoints, _ in ordered if self.are_points(keypoints)), None)

    def _options(self) -> Iterator[tuple[Keypoints, float]]:
        """Yield the usual codings, each with a penalty."""
        width, decode = self.codes.shape[1], self.config.decode
        for values in (values for values in (2, 3) if width % values == 0):
            has_logits = values == 3 and not are_probabilities(self.codes[:, 2::3])
            plain = Keypoints(count=width // values, values=values, activation="sigmoid" if has_logits else "none")
            doubled = family_of(decode).doubles_keypoints(decode, values)
            yield plain, when(doubled, penalties.OTHER_KEYPOINTS)
            for unit in ("pixels", "normalized", "box"):
                yield replace(plain, unit=unit), penalties.DECODED_KEYPOINTS
            if not is_decoded(decode):
                yield replace(plain, scale=2.0, offset=-0.5), when(not doubled, penalties.OTHER_KEYPOINTS)
                yield replace(plain, scale=2.0), penalties.ODD_KEYPOINTS
                yield replace(plain, offset=-0.5), penalties.ODD_KEYPOINTS

    def points(self, keypoints: Keypoints) -> Array:
        """Return [rows, count, 2] as fractions of the input."""
        evidence, size = self.evidence, self.evidence.input_size
        coder, unit = evidence.coder, unit_of(evidence.coder, size)
        if keypoints != coder.keypoints:  # one of the options, which all start from their anchor's centre
            decode = decoders.Decoded(format="xyxy", unit="pixels" if coder.pixels else "normalized")
            transform = make_coder(decode, None, self.config.rules, size, keypoints).point_transform
            coder = replace(
                coder, point_transform=transform, point_anchors=coder.centres if len(coder.centres) else None
            )
        boxes = evidence.boxes * np.tile(unit, 2) if keypoints.unit == "box" else None
        points = decode_keypoints(coder, keypoints, self.codes, evidence.top.rows, boxes)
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
        if np.average(near.mean(axis=1), weights=evidence.top.weights) < thresholds.MOST or cover < thresholds.OFF_BOX:
            return False
        if keypoints.unit == "anchors" and len(evidence.coder.centres):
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
