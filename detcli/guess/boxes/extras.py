"""What a detection has beside its box: how its keypoints and its angle are coded, and whether its mask is plausible."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.changes import changes
from detcli.config.schema import Angle, Config, Keypoints
from detcli.core.arrays import Array
from detcli.core.decode.codes import decode_keypoints, make_coder
from detcli.core.geometry.overlap import plain_iou
from detcli.core.tensors.heads import Head, read
from detcli.guess import thresholds
from detcli.guess.findings import Finding, Fix
from detcli.guess.numbers import middle
from detcli.guess.search.agreement import Evidence, unit_of
from detcli.guess.tensors.columns import are_probabilities, span
from detcli.guess.tensors.reading import Reading

_RAW_ANGLE = Angle(activation="sigmoid", offset=-0.25, unit="pi")  # YOLOv8's
_CLEARLY = 0.15  # by which other keypoints must fit better
_OFF_BOX = 0.03  # an IoU of the keypoints' bounds with their box, below which they do not belong to it


def _top_values(reading: Reading, role: tuple[Head, ...]) -> Array:
    rows = reading.top.rows.reshape(len(reading.samples), -1)
    return np.concatenate([read(role, *each) for each in zip(reading.arrays, rows, strict=True)])


class KeypointFit:
    """Keypoints lie on their box, and the rows that see one object agree on them."""

    def __init__(self, config: Config, reading: Reading, evidence: Evidence) -> None:
        self.config, self.evidence = config, evidence
        self.codes = _top_values(reading, reading.locate(config).keypoints)
        self.pairs = evidence.top.pairs[evidence.overlaps > 0.7]

    def options(self) -> Iterator[tuple[Keypoints, float]]:
        """Yield the usual codings, each with a penalty."""
        width, decode = self.codes.shape[1], self.config.decode
        for values in (values for values in (2, 3) if width % values == 0):
            squash = values == 3 and not are_probabilities(self.codes[:, 2::3])
            plain = Keypoints(count=width // values, values=values, activation="sigmoid" if squash else "none")
            doubled = getattr(decode, "bins", 1) > 1 or (isinstance(decode, decoders.Yolo) and values == 3)
            yield plain, 0.05 * doubled
            yield from ((replace(plain, unit=unit), 0.02) for unit in ("pixels", "normalized", "box"))
            if not isinstance(decode, decoders.Decoded):  # YOLOv8 doubles the codes, and counts from the cell's corner
                yield replace(plain, scale=2.0, offset=-0.5), 0.05 * (not doubled)
                yield replace(plain, scale=2.0), 0.1
                yield replace(plain, offset=-0.5), 0.1

    def points(self, keypoints: Keypoints) -> Array:
        """Return [rows, count, 2] as fractions of the input."""
        evidence, size = self.evidence, self.evidence.input_size
        decode = decoders.Decoded(format="xyxy", unit="pixels" if evidence.coder.pixels else "normalized")
        transform = make_coder(decode, None, self.config.rules, size, keypoints).point_transform
        coder, unit = replace(evidence.coder, point_transform=transform), unit_of(evidence.coder, size)
        boxes = evidence.boxes * np.tile(unit, 2) if keypoints.unit == "box" else None
        points = decode_keypoints(coder, keypoints, self.codes, evidence.top.rows, boxes)
        return np.asarray(points[..., :2] / unit)

    def measure(self, keypoints: Keypoints) -> tuple[float, float]:
        """Return the IoU of the points' bounds with their box, and a number for ranking."""
        points, top = self.points(keypoints), self.evidence.top
        margin = 0.05 * (self.evidence.boxes[:, 2:] - self.evidence.boxes[:, :2])
        bounds = np.hstack([points.min(axis=1) - margin, points.max(axis=1) + margin])
        cover = float(np.average(np.nan_to_num(plain_iou(bounds, self.evidence.boxes)), weights=top.weights))
        merit = np.log(min(cover, 0.35) + 1e-3)
        if len(self.pairs.first) >= thresholds.SUPPORT:
            sides = np.ptp(points, axis=1).max(axis=1)[self.pairs.first] + 1e-9
            apart = np.median(abs(self.pairs.apart(points)).sum(axis=2), axis=1) / sides
            merit -= np.log(np.average(apart.clip(0, 1), weights=self.pairs.weights) + 0.01)
        return cover, float(np.nan_to_num(merit, nan=-9))

    def are_points(self, keypoints: Keypoints) -> bool:
        """A mask's coefficients also scatter around a box. But they stray from it, or move along with their anchor."""
        points, boxes, evidence = self.points(keypoints), self.evidence.boxes[:, None], self.evidence
        margin = 0.25 * (boxes[..., 2:] - boxes[..., :2])
        near = ((points > boxes[..., :2] - margin) & (points < boxes[..., 2:] + margin)).all(axis=2)
        cover = self.measure(keypoints)[0]
        if np.average(near.mean(axis=1), weights=evidence.top.weights) < 0.6 or cover < _OFF_BOX:
            return False
        if keypoints.unit != "anchors" or not len(evidence.coder.centres):
            return cover > 3 * _OFF_BOX
        gaps = self.pairs.apart(evidence.anchors[:, :2])
        lengths = np.square(gaps).sum(axis=1)
        along, apart = (self.pairs.apart(points).mean(axis=1) * gaps).sum(axis=1), lengths > 1e-8
        if apart.sum() < thresholds.SUPPORT:
            return cover > 3 * _OFF_BOX
        return abs(middle(along[apart] / lengths[apart])) < 0.6

    def best(self) -> Keypoints | None:
        """Return the coding that fits best, or None if under none the columns are points on their box."""
        ordered = sorted(self.options(), key=lambda option: option[1] - self.measure(option[0])[1])
        return next((keypoints for keypoints, _ in ordered if self.are_points(keypoints)), None)


def unread_columns(config: Config, reading: Reading) -> int:
    """Return how many columns follow the boxes' codes and their keypoints. TensorFlow Lite's operator allows such."""
    heads = reading.locate(config)
    box = heads.boxes[0]
    used = sum(head.shape[2] for head in (box, *heads.keypoints[:1]) if head.array == box.array)
    tensor = config.tensors.all()[box.array]
    width = tensor.channels or reading.arrays[0][box.array].size // box.rows
    return width - used if config.tensors.boxes and tensor.layout in ("NC", "CN") else 0


def check_keypoints(config: Config, reading: Reading, evidence: Evidence) -> Iterator[Finding]:
    if (own := config.keypoints) is None or evidence.top.scores.max() < thresholds.CONFIDENT:
        return
    if (unread := unread_columns(config, reading)) and unread % own.values == 0 and not config.tensors.has("keypoints"):
        fix: Fix | None = {"keypoints.count": own.count + unread // own.values}
        yield Finding("error", f"{unread} more columns follow the keypoints, and nothing reads them", fix)
        return
    fit = KeypointFit(config, reading, evidence)
    (cover, merit), best = fit.measure(own), fit.best()
    fix = changes(config, replace(config, keypoints=best)) if best else None
    if best and fix and best.values == own.values:
        moved = abs(fit.points(best) - fit.points(own)).max(axis=2).mean(axis=1) > 0.01 * evidence.side
        fix = fix if np.average(moved, weights=evidence.top.weights) > 0.3 else None
    gain = fit.measure(best)[1] - merit if best and fix else 0.0
    if cover < _OFF_BOX:
        yield Finding("error", "the keypoints do not lie on their boxes", fix)
    elif best is None and not fit.are_points(own):
        yield Finding("warning", "the keypoints stray from their boxes. These columns may be a mask's coefficients")
    elif gain > 0:
        message = "with the fix, the keypoints lie better on their boxes, and the rows of one object agree more on them"
        yield Finding("error" if gain > _CLEARLY else "warning", message, fix)
    elif own.values == 3 and are_probabilities(shown := fit.codes[:, 2::3]) == (own.activation == "sigmoid"):
        fix = {"keypoints.activation": "none" if own.activation == "sigmoid" else "sigmoid"}
        if own.activation == "sigmoid" or shown.min() < -1:
            yield Finding("error", f"the keypoints' third values run {span(shown)}", fix)


def usual_angles(config: Config, reading: Reading) -> list[Angle]:
    """Return the codings that the angles' range allows, the likeliest first."""
    values = np.concatenate([readout.codes[:, -1] for readout in reading.frames[:4]])
    squashed = replace(_RAW_ANGLE, activation="none")
    if abs(values).max() > 10:
        return [Angle(unit="degrees"), _RAW_ANGLE][:: 1 if abs(values).max() > 30 else -1]
    if isinstance(config.decode, decoders.Decoded):
        return [Angle()]
    if are_probabilities(values):
        return [squashed, Angle()]
    return [_RAW_ANGLE, Angle()][:: 1 if reading.bins > 1 else -1]


def check_angle(config: Config, reading: Reading) -> Iterator[Finding]:
    """Decoded boxes agree under any coding of their angle, so only its range says anything."""
    if not config.tensors.has("angle") or not isinstance(config.decode, decoders.Decoded):
        return
    own, usual = replace(config.angle, regularize=False), usual_angles(config, reading)[0]
    if own == usual:
        return
    values = np.concatenate([readout.codes[:, -1] for readout in reading.frames[:4]])
    turn = np.ptp(values) * {"radians": 1, "degrees": np.pi / 180, "pi": np.pi}[own.unit]
    sure = own.activation == "none" and not 0.2 < turn < 2.02 * np.pi
    fix = changes(config, replace(config, angle=replace(usual, regularize=config.angle.regularize)))
    message = f"the angles run {span(values)}, and such angles are usually {usual.unit} that need no other setting"
    yield Finding("error" if sure else "warning", message, fix)


def check_masks(config: Config, reading: Reading, evidence: Evidence) -> Iterator[Finding]:
    """An object fills a good part of its box, but a mask is not set everywhere."""
    heads, top = reading.locate(config), evidence.top
    if heads.prototype_grid is None or top.scores.max() < thresholds.SURE:
        return
    coefficients, grid, shares = _top_values(reading, heads.mask_coefficients), heads.prototype_grid, []
    for frame, arrays in enumerate(reading.arrays[:4]):
        prototypes = read(heads.prototypes, arrays).reshape(grid.height, grid.width, -1)
        for row in np.flatnonzero((top.frames == frame) & (top.scores > thresholds.SURE))[::3]:
            left, upper, right, lower = (evidence.boxes[row].clip(0, 1) * ((grid.width, grid.height) * 2)).astype(int)
            mask = prototypes @ coefficients[row] > 0
            shares.append((mask[upper : lower + 1, left : right + 1].mean(), mask.mean()))
    within, everywhere = np.median(shares, axis=0) if shares else (0.5, 0.5)
    if within < 0.1 or everywhere > 0.95 or within < everywhere:
        message = (
            f"the masks do not follow their boxes: they fill {within:.0%} of the box and {everywhere:.0%} of the "
            "input. Check the layout and the quantization of the prototypes and the coefficients"
        )
        yield Finding("error" if len(shares) >= thresholds.SUPPORT else "warning", message)
