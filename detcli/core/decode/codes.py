"""Codes into boxes and keypoints."""

from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config import decode as spec
from detcli.config.anchors import TensorAnchors
from detcli.config.compat import Rules
from detcli.config.schema import Angle, Config, Keypoints
from detcli.config.values import Size
from detcli.core.anchors.table import Anchors
from detcli.core.arrays import Array, Floats, Indices, cos, exp, sigmoid, sin, softmax, tanh
from detcli.core.geometry.boxes import is_centred, is_y_first, swap_axes, to_cxcywh, to_xyxy
from detcli.core.geometry.resize import Transform
from detcli.errors import DetcliError

Formula = Literal[
    "center_size", "linear", "corner", "corner_size", "yolo", "distance", "corners", "centres", "top_left"
]

_DECODED: dict[Formula, spec.DecodedFormat] = {"corners": "xyxy", "centres": "cxcywh", "top_left": "xywh"}
_RADIANS = {"radians": 1.0, "degrees": np.pi / 180, "pi": np.pi}


class AngleCoder(msgspec.Struct, frozen=True, kw_only=True):
    """The angle is `(code + offset) * factor` radians, after a sigmoid if `squash` is set."""

    squash: bool
    offset: float
    factor: float
    regularize: bool


class Coder(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """A formula and all that it needs. Tables have a row for each anchor, x first, and none for decoded boxes."""

    formula: Formula
    y_first: bool
    pixels: bool  # whether boxes come out in pixels, or normalised
    centres: Floats  # cx, cy, w, h
    references: Floats  # the same; but corners for the corner formulas, and for yolo the cell, then w, h
    factors: Floats  # variances; for yolo the strides, then scale_x_y twice
    scales: tuple[float, float, float, float] = (1.0, 1.0, 1.0, 1.0)
    by_axis: bool = False  # the codes of one axis come first, as in xxyy
    per_class: bool = False
    wide: bool = False
    extra: float = 0.0  # 1 where a box's last pixel counts
    max_log_size: float = float("inf")
    bins: int = 1
    centre_activation: spec.CentreActivation = "none"  # yolo
    size_activation: spec.SizeActivation = "none"  # yolo
    keypoints: Keypoints | None = None
    point_anchors: Floats | None = None  # for keypoints that are offsets: their origin, then their unit's w, h
    point_transform: Transform = Transform()  # for decoded keypoints: from their unit to that of the boxes
    angle: AngleCoder | None = None


def coder_of(config: Config, anchors: Anchors | None, rows: Floats | None = None) -> Coder:
    """Return a config's coder. Where a tensor holds the anchors, `rows` are a frame's; else one stands in for them."""
    rules = config.rules
    if isinstance(config.anchors, TensorAnchors):
        anchors = anchors_from_tensor(config.anchors, np.ones((1, 4), np.float32) if rows is None else rows)
        rules = replace(rules, refuse_flipped_anchors=False)  # unused rows may hold anything
    angle = config.angle if config.tensors.has("angle") else None
    return make_coder(config.decode, anchors, rules, config.model.input_size, config.keypoints, angle)


def anchors_from_tensor(source: TensorAnchors, rows: Floats) -> Anchors:
    boxes = swap_axes(rows[:, :4]) if is_y_first(source.format) else rows[:, :4]
    anchors = Anchors(boxes=boxes, centred=is_centred(source.format), pixels=source.unit == "pixels")
    if isinstance(source.variances, tuple):
        return anchors.with_variances(source.variances)
    return anchors.with_variances(rows[:, 4:]) if rows.shape[1] > 4 else anchors


def takes_anchors_variances(decode: spec.Decoder) -> bool:
    in_pixels = isinstance(decode, spec.Linear) and decode.unit == "pixels"
    return isinstance(decode, spec.Offsets) and not (decode.scales or decode.variances or in_pixels)


def make_coder(
    decode: spec.DecodeSpec,
    anchors: Anchors | None,
    rules: Rules,
    input_size: Size,
    keypoints: Keypoints | None = None,
    angle: Angle | None = None,
) -> Coder:
    coder = _box_coder(decode, anchors, rules, input_size)
    coder = with_keypoints(coder, keypoints, anchors, input_size) if keypoints else coder
    if angle is None:
        return coder
    factor = _RADIANS[angle.unit] if angle.clockwise else -_RADIANS[angle.unit]
    squash = angle.activation == "sigmoid"
    return replace(
        coder, angle=AngleCoder(squash=squash, offset=angle.offset, factor=factor, regularize=angle.regularize)
    )


def with_keypoints(coder: Coder, keypoints: Keypoints, anchors: Anchors | None, input_size: Size) -> Coder:
    transform, sides = Transform(), (input_size.width, input_size.height)
    if keypoints.unit == ("normalized" if coder.pixels else "pixels"):
        transform = Transform(factor=sides) if coder.pixels else Transform(divisor=sides)
    origins = _point_anchors(keypoints, coder.centres, anchors, input_size) if keypoints.is_relative else None
    return replace(coder, keypoints=keypoints, point_transform=transform, point_anchors=origins)


def _point_anchors(keypoints: Keypoints, centres: Floats, anchors: Anchors | None, input_size: Size) -> Floats | None:
    """Return None beside decoded boxes, whose keypoints are decoded too."""
    if (keypoints.unit, keypoints.origin) == ("anchors", "center"):
        return centres if len(centres) else None
    if anchors is None or not (anchors.levels and len(centres)):
        raise DetcliError("keypoints in strides, or from a cell's corner, need generated anchors and coded boxes.")
    cells = anchors.cells(input_size)
    origins = cells if keypoints.origin == "corner" else centres
    units = cells if keypoints.unit == "strides" else centres
    return np.hstack([origins[:, :2], units[:, 2:]])


def _box_coder(decode: spec.DecodeSpec, anchors: Anchors | None, rules: Rules, input_size: Size) -> Coder:
    none = np.empty((0, 4), np.float32)
    cornered: Formula = "top_left" if decode.format in ("xywh", "yxhw") else "corners"
    coder = Coder(
        formula="centres" if is_centred(decode.format) else cornered,
        by_axis=decode.format in ("xxyy", "yyxx"),
        y_first=is_y_first(decode.format),
        pixels=isinstance(decode, spec.Decoded) and decode.unit != "normalized",
        centres=none,
        references=none,
        factors=none,
        per_class=decode.per_class,
        extra=float(getattr(decode, "plus_one", False)),
    )
    if isinstance(decode, spec.Decoded) or anchors is None:
        return coder
    centres = anchors.boxes if anchors.centred else _centres(anchors.boxes, coder.extra, rules)
    ones = np.ones_like(centres)
    coder = replace(coder, pixels=anchors.pixels, centres=centres, references=centres, factors=ones)
    if isinstance(decode, spec.Offsets):
        return _with_offsets(coder, decode, anchors, rules, input_size)
    if isinstance(decode, spec.Yolo):
        return _with_cells(coder, decode, anchors, input_size)
    if isinstance(decode, spec.Grid):
        return replace(coder, formula="center_size")
    if decode.unit == "pixels":
        pixel = (1, 1) if anchors.pixels else (1 / input_size.width, 1 / input_size.height)
        centres = np.hstack([centres[:, :2], ones[:, 2:] * np.array(pixel, np.float32)])
    coder = replace(coder, formula="distance", bins=decode.bins, centres=centres, references=centres)
    return _scaled(coder, decode)


def _scaled(coder: Coder, decode: spec.Scaled) -> Coder:
    if decode.scales:
        return replace(coder, scales=(decode.scales.x, decode.scales.y, decode.scales.w, decode.scales.h))
    if decode.variances:
        return replace(coder, factors=coder.factors * np.array(decode.variances, np.float32))
    return coder


def _centres(xyxy: Floats, extra: float, rules: Rules) -> Floats:
    centres = to_cxcywh(xyxy)
    centres[:, 2:] += np.float32(extra)
    if rules.centre_from_corner or extra:
        centres[:, :2] = xyxy[:, :2] + centres[:, 2:] / np.float32(2)
    return centres


def _with_offsets(coder: Coder, decode: spec.Offsets, anchors: Anchors, rules: Rules, input_size: Size) -> Coder:
    """The decode section's scales or variances come first; without either, the anchors' variances apply."""
    changes: dict[str, object] = {"formula": decode.__struct_config__.tag}
    if isinstance(decode, spec.Linear) and decode.unit == "pixels":
        changes["scales"] = (input_size.width, input_size.height) * 2
    if anchors.variances is not None and takes_anchors_variances(decode):
        changes["factors"] = anchors.variances
    if isinstance(decode, spec.Corner | spec.CornerSize):
        changes["references"] = to_xyxy(anchors.boxes, "cxcywh" if anchors.centred else "xyxy")
    if isinstance(decode, spec.CenterSize):
        if rules.refuse_flipped_anchors and (flipped := (coder.centres[:, 2:] < 0).any(axis=1)).any():
            raise DetcliError(
                f"anchor {flipped.argmax()} has a negative width or height, which the config's compat forbids.",
                "check anchors.format; compat mindspore accepts such anchors.",
            )
        changes |= {"wide": rules.wide_decode, "max_log_size": decode.max_log_size or coder.max_log_size}
    return _scaled(replace(coder, **changes), decode)


def _with_cells(coder: Coder, decode: spec.Yolo, anchors: Anchors, input_size: Size) -> Coder:
    levels = anchors.levels
    if not levels:
        raise DetcliError("decode.type yolo needs a grid, but an anchor file has none.", "use anchors.type yolo.")
    if len(decode.scale_x_y) not in (1, len(levels)):
        raise DetcliError(f"decode.scale_x_y has {len(decode.scale_x_y)} values, but there are {len(levels)} levels.")
    unit = (1, 1) if anchors.pixels else (input_size.width, input_size.height)
    spreads = np.broadcast_to(decode.scale_x_y, len(levels))
    by_level = [[*np.divide(level.stride, unit), spread, spread] for level, spread in zip(levels, spreads, strict=True)]
    factors = np.repeat(np.array(by_level, np.float32), [level.count for level in levels], axis=0)
    cells = np.floor(coder.centres[:, :2] / factors[:, :2] + np.float32(0.25))
    origins = cells - (factors[:, 2:] - np.float32(1)) / np.float32(2)
    return replace(
        coder,
        formula="yolo",
        references=np.hstack([origins, coder.centres[:, 2:]]),
        factors=factors,
        centre_activation=decode.activation,
        size_activation=decode.size,
    )


def decode(coder: Coder, codes: Floats, rows: Indices) -> Floats:
    """Return xyxy boxes for `codes`, [K, 4 * bins], which belong to the anchors `rows`. They may overflow."""
    with np.errstate(all="ignore"):
        codes = _four_codes(coder, codes)
        if coder.formula in _DECODED:
            return to_xyxy(codes, _DECODED[coder.formula])
        return _apply(coder, codes, coder.references[rows], coder.factors[rows])


def decode_rotated(coder: Coder, angle: AngleCoder, codes: Floats, angle_codes: Floats, rows: Indices) -> Floats:
    """Return [K, 5] rotated boxes. Distances run along the turned box's own axes; any other box turns on its centre."""
    angles = sigmoid(angle_codes) if angle.squash else angle_codes
    angles = (angles + np.float32(angle.offset)) * np.float32(angle.factor)
    if coder.formula == "centres":
        return np.hstack([_four_codes(coder, codes), angles])
    if coder.formula != "distance":
        return np.hstack([to_cxcywh(decode(coder, codes, rows)), angles])
    distances, anchors = _offsets(coder, _four_codes(coder, codes), coder.factors[rows]), coder.references[rows]
    u, v = np.hsplit((distances[:, 2:] - distances[:, :2]) / np.float32(2), 2)
    shift = np.hstack([u * cos(angles) - v * sin(angles), u * sin(angles) + v * cos(angles)])
    sides = (distances[:, :2] + distances[:, 2:]) * anchors[:, 2:]
    return np.hstack([shift * anchors[:, 2:] + anchors[:, :2], sides, angles])


def _four_codes(coder: Coder, codes: Floats) -> Floats:
    """Return one code for each side or size, x first."""
    if coder.bins > 1:
        weights = softmax(codes.reshape(len(codes), 4, coder.bins))
        codes = (weights * np.arange(coder.bins)).sum(axis=-1).astype(np.float32)
    if coder.by_axis:
        codes = codes[..., [0, 2, 1, 3]]
    return swap_axes(codes) if coder.y_first else codes


def _offsets(coder: Coder, codes: Floats, factors: Floats) -> Array:
    offsets: Array = codes.astype(np.float64 if coder.wide else np.float32) / np.array(coder.scales, np.float32)
    return np.asarray(offsets * factors)


def _activated(codes: Floats, activation: str) -> Floats:
    return codes if activation == "none" else {"sigmoid": sigmoid, "tanh": tanh, "exp": exp}[activation](codes)


def _from_cells(coder: Coder, codes: Floats, reference: Floats, factors: Floats) -> Floats:
    centre = (_activated(codes[:, :2], coder.centre_activation) * factors[:, 2:] + reference[:, :2]) * factors[:, :2]
    if coder.size_activation == "square":
        shares = codes[:, 2:] if coder.centre_activation == "none" else sigmoid(codes[:, 2:])
        growth = np.square(shares * np.float32(2))
    else:
        growth = _activated(codes[:, 2:], coder.size_activation)
    return _around(centre, growth * reference[:, 2:], coder.extra)


def _apply(coder: Coder, codes: Floats, reference: Floats, factors: Floats) -> Floats:
    if coder.formula == "yolo":
        return _from_cells(coder, codes, reference, factors)
    near, far, offsets = reference[:, :2], reference[:, 2:], _offsets(coder, codes, factors)
    if coder.formula == "distance":
        return np.hstack([near - offsets[:, :2] * far, near + offsets[:, 2:] * far])
    if coder.formula == "corner_size":
        offsets = offsets * np.tile(far - near, 2)
    if coder.formula in ("corner", "corner_size"):
        return np.asarray(reference + offsets, np.float32)
    growth = offsets[:, 2:]
    if coder.formula == "center_size":
        growth = np.exp(np.minimum(growth, np.float32(coder.max_log_size)).astype(np.float64)).astype(growth.dtype)
    return _around((offsets[:, :2] * far + near).astype(np.float32), growth * far, coder.extra)


def _around(centre: Floats, size: Array, extra: float) -> Floats:
    half = (size / 2).astype(np.float32)
    return np.hstack([centre - half, centre + half - np.float32(extra)])


def decode_keypoints(coder: Coder, keypoints: Keypoints, codes: Floats, rows: Indices, xyxy: Floats | None) -> Floats:
    """Return [K, count, values] for `codes`, [K, count * values]. `xyxy` is given if they are fractions of it."""
    points = codes.reshape(len(codes), keypoints.count, keypoints.values).copy()
    xy: Array = points[..., 1::-1] if coder.y_first else points[..., :2]
    xy = xy * np.float32(keypoints.scale) + np.float32(keypoints.offset)
    if xyxy is not None:
        xy = xy * (xyxy[:, np.newaxis, 2:] - xyxy[:, np.newaxis, :2]) + xyxy[:, np.newaxis, :2]
    elif not keypoints.is_relative:
        xy = coder.point_transform.points(xy)
    elif coder.point_anchors is not None:
        anchor = coder.point_anchors[rows, np.newaxis]
        if coder.formula != "yolo":
            xy = xy / np.array(coder.scales[:2], np.float32) * coder.factors[rows, np.newaxis, :2]
        xy = xy * anchor[..., 2:] + anchor[..., :2]
    points[..., :2] = xy
    if keypoints.activation == "sigmoid":
        points[..., 2:] = sigmoid(points[..., 2:])
    return points
