"""Checks of the box codes that need only a sample of rows. `postprocess` runs them on its first frame."""

from collections.abc import Iterator
from typing import get_args

import numpy as np

from detcli.config import decode as decoders
from detcli.config.schema import Config
from detcli.config.values import BoxFormat
from detcli.core.arrays import Array
from detcli.core.decode.codes import Coder
from detcli.core.geometry.boxes import is_centred, is_y_first, swap_axes, to_xyxy
from detcli.guess import thresholds
from detcli.guess.checks.findings import Finding, value_range
from detcli.guess.numbers import middle
from detcli.guess.tensors.columns import are_corners, are_probabilities, are_undecoded, ordered_share
from detcli.guess.tensors.rows import SampledRows


def check_codes(config: Config, coder: Coder, rows: SampledRows) -> Iterator[Finding]:
    """Yield the faults in the `decode` section that the codes show by themselves."""
    codes = rows.codes[rows.codes.any(axis=1)]  # without padding
    if codes.shape[1] != 4 or len(codes) < thresholds.SUPPORT:
        return
    if (codes[:, 0] == middle(codes[:, 0])).mean() > thresholds.FILLER:
        return
    if isinstance(config.decode, decoders.Decoded):
        yield from _decoded_format(config, config.decode, codes)
    elif len(codes) >= thresholds.ENOUGH_ROWS:
        yield from _decoded_again(config, coder, rows)
        activation = getattr(config.decode, "activation", None)
        if activation == ("sigmoid" if are_probabilities(codes[:, :2]) else "none"):
            fix = {"decode.activation": "none" if activation == "sigmoid" else "sigmoid"}
            yield Finding.error("centre_activation", fix, **value_range(codes[:, :2]))


def _decoded_again(config: Config, coder: Coder, rows: SampledRows) -> Iterator[Finding]:
    """Codes say nothing of where their anchor is, but decoded boxes lie on it."""
    size = np.array([config.model.input_size.width, config.model.input_size.height], np.float32)
    anchors = coder.centres[rows.numbers, :2] / (size if coder.pixels else 1)
    if min(anchors.std(axis=0)) < thresholds.SPREAD_OF_ANCHORS or middle(rows.codes[:, :2].min(axis=1)) <= 0:
        return
    misses = {}
    for box_format in get_args(BoxFormat):
        codes = swap_axes(rows.codes) if is_y_first(box_format) else rows.codes
        centres = codes[:, :2] if is_centred(box_format) else (codes[:, :2] + codes[:, 2:]) / 2
        for unit, extent in (("normalized", 1), ("pixels", size)):
            misses[box_format, unit] = middle(np.abs(centres / extent - anchors).max(axis=1))
    (box_format, unit), miss = min(misses.items(), key=lambda entry: entry[1])
    if miss < thresholds.ON_ANCHOR:
        fix = {"decode.type": "decoded", "decode.format": box_format, "decode.unit": unit}
        yield Finding.error("already_decoded", fix, format=box_format, unit=unit)


def _decoded_format(config: Config, decode: decoders.Decoded, codes: Array) -> Iterator[Finding]:
    if are_undecoded(codes):
        yield Finding.error("not_decoded", **value_range(codes[:, :2]))
        return
    if decode.format not in get_args(BoxFormat):  # the checks below know only corners and centres
        codes, decode = to_xyxy(codes, decode.format), decoders.Decoded(format="xyxy", unit=decode.unit)
    ordered, y_first = ordered_share(codes), is_y_first(decode.format)
    if is_centred(decode.format) and are_corners(codes) and len(codes) >= thresholds.FIRM_SUPPORT:
        yield Finding.error("corners_as_centres", {"decode.format": "yxyx" if y_first else "xyxy"}, share=ordered)
    elif not is_centred(decode.format) and ordered < thresholds.MOST:
        fix = {"decode.format": "cycxhw" if y_first else "cxcywh"}
        yield Finding.error("centres_as_corners", fix, share=1 - ordered)
    typical, size = middle(codes.max(axis=1)), config.model.input_size
    unit = "pixels" if typical > thresholds.PIXELS else "normalized"
    is_unclear = thresholds.FRACTIONS < typical <= thresholds.PIXELS or min(size.width, size.height) <= 16
    if (unit == "normalized") != (decode.unit == "normalized") and not is_unclear:
        yield Finding.error("other_unit", {"decode.unit": unit}, coordinate=typical)
