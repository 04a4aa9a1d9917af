"""Checks of what a detection has beside its box: keypoints, an angle and a mask."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from detcli.config.changes import changes
from detcli.config.schema import Config, Keypoints
from detcli.core.arrays import Array
from detcli.core.tensors.heads import read
from detcli.core.tensors.strides import real_values
from detcli.guess import thresholds
from detcli.guess.boxes.agreement import Evidence
from detcli.guess.boxes.coding import is_decoded
from detcli.guess.boxes.extras import KeypointFit, angle_codes, usual_angles
from detcli.guess.checks.findings import Finding, value_range
from detcli.guess.tensors.columns import are_probabilities
from detcli.guess.tensors.reading import Reading

_RADIANS = {"radians": 1, "degrees": np.pi / 180, "pi": np.pi}


def unread_columns(config: Config, reading: Reading) -> int:
    """Return how many columns follow the boxes' codes and their keypoints. TensorFlow Lite's operator allows such."""
    heads = reading.locate(config)
    box = heads.boxes[0]
    used = sum(head.shape[2] for head in (box, *heads.keypoints[:1]) if head.array == box.array)
    tensor = config.tensors.all()[box.array]
    width = tensor.channels or real_values(tensor, reading.arrays[0][box.array]).size // box.rows
    return width - used if config.tensors.boxes and tensor.layout in ("NC", "CN") else 0


def check_keypoints(config: Config, reading: Reading, evidence: Evidence) -> Iterator[Finding]:
    if (own := config.keypoints) is None or evidence.top.best_score < thresholds.CONFIDENT:
        return
    if (unread := unread_columns(config, reading)) and unread % own.values == 0 and not config.tensors.has("keypoints"):
        yield Finding.error("keypoints_unread", {"keypoints.count": own.count + unread // own.values}, columns=unread)
        return
    fit = KeypointFit(config, reading, evidence)
    best = fit.best()
    fix = changes(config, replace(config, keypoints=best)) if best and _moves_points(fit, own, best) else None
    if fit.cover(fit.points(own)) < thresholds.OFF_BOX and not fit.are_points(own):
        yield Finding.error("keypoints_off_box", fix)
    elif best is None and not fit.are_points(own):
        yield Finding.warning("keypoints_stray")
    elif best and fix and (gain := fit.score(best) - fit.score(own)) > 0:
        yield Finding.of(gain > thresholds.CLEAR_KEYPOINT_GAIN, "keypoints_fit_better", fix)
    elif own.values == 3:
        yield from _visibility(own, fit.codes[:, 2::3])


def _moves_points(fit: KeypointFit, own: Keypoints, other: Keypoints) -> bool:
    if other.values != own.values:
        return True
    distance, share = thresholds.POINTS_MOVED
    moved = abs(fit.points(other) - fit.points(own)).max(axis=2).mean(axis=1) > distance * fit.evidence.side
    return bool(np.average(moved, weights=fit.evidence.top.weights) > share)


def _visibility(own: Keypoints, values: Array) -> Iterator[Finding]:
    if own.activation == "sigmoid" and are_probabilities(values):
        yield Finding.error("keypoint_activation", {"keypoints.activation": "none"}, **value_range(values))
    elif own.activation != "sigmoid" and values.min() < -1:
        yield Finding.error("keypoint_activation", {"keypoints.activation": "sigmoid"}, **value_range(values))


def check_angle(config: Config, reading: Reading) -> Iterator[Finding]:
    """Decoded boxes agree under any coding of their angle, so only its range says anything."""
    if not config.tensors.has("angle") or not is_decoded(config.decode):
        return
    own, values, (least, most) = config.angle, angle_codes(reading), thresholds.ANGLE_SPANS
    usual = replace(usual_angles(config.decode, reading)[0], regularize=own.regularize)
    if own != usual:
        is_sure = own.activation == "none" and not least < np.ptp(values) * _RADIANS[own.unit] < most
        fix = changes(config, replace(config, angle=usual))
        yield Finding.of(is_sure, "odd_angles", fix, unit=usual.unit, **value_range(values))


def check_masks(config: Config, reading: Reading, evidence: Evidence) -> Iterator[Finding]:
    """An object fills a good part of its box, but a mask is not set everywhere."""
    heads, top = reading.locate(config), evidence.top
    if (grid := heads.prototype_grid) is None or top.best_score < thresholds.SURE:
        return
    coefficients, shares = reading.top_values(partial(read, heads.mask_coefficients)), []
    for frame, arrays in enumerate(reading.arrays[:4]):
        prototypes = read(heads.prototypes, arrays).reshape(grid.height, grid.width, -1)
        for row in np.flatnonzero((top.frames == frame) & (top.scores > thresholds.SURE))[::3]:
            left, upper, right, lower = (evidence.boxes[row].clip(0, 1) * ((grid.width, grid.height) * 2)).astype(int)
            mask = prototypes @ coefficients[row] > 0
            shares.append((mask[upper : lower + 1, left : right + 1].mean(), mask.mean()))
    if shares:
        (within, everywhere), (least, most) = np.median(shares, axis=0), thresholds.MASK_SHARES
        if within < least or everywhere > most or within < everywhere:
            yield Finding.of(len(shares) >= thresholds.SUPPORT, "masks_off_box", box=within, input=everywhere)
