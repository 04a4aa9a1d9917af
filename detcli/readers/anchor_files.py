"""Anchors and variances in files: rows of four numbers, or the planes that a PriorBox layer gives."""

import csv
import os
from contextlib import suppress

import numpy as np

from detcli import limits
from detcli.config.anchors import FileAnchors
from detcli.config.schema import AnchorConfig
from detcli.config.values import BoxFormat, Quantization
from detcli.core.anchors.table import Anchors, normalize
from detcli.core.arrays import Array, Floats, dequantize
from detcli.core.geometry.boxes import is_centred, is_y_first, swap_axes
from detcli.errors import DetcliError
from detcli.readers.tensors.formats import read_array
from detcli.readers.text import as_text, read_bytes

_HEADINGS: dict[str, BoxFormat] = {
    "x1 y1 x2 y2": "xyxy",
    "y1 x1 y2 x2": "yxyx",
    "xmin ymin xmax ymax": "xyxy",
    "ymin xmin ymax xmax": "yxyx",
    "cx cy w h": "cxcywh",
    "cy cx h w": "cycxhw",
}
_CSV_BYTES = 64 * limits.ANCHORS


def read_anchors(spec: FileAnchors, config: AnchorConfig) -> Anchors:
    stored, stated = _read(spec.path, "anchors.path", spec.quantization)
    indexed = spec.unit == "pixels" and config.rules.priors.indexed_pixel_priors
    try:
        values = _real(stored, spec.quantization)
        if (planes := _as_planes(values, spec.format or stated)) is not None:
            (boxes, variances), stated = _from_planes(planes, indexed), "xyxy"
        else:
            boxes, variances = _rows(values, indexed and values.shape[-1:] == (5,)), None
        box_format = _settle_format(spec.format, stated)
    except DetcliError as error:
        raise error.within(spec.path) from None
    boxes = swap_axes(boxes) if is_y_first(box_format) else boxes
    if indexed:
        boxes = normalize(boxes, config.model.input_size)
    return Anchors(
        boxes=np.ascontiguousarray(boxes),
        centred=is_centred(box_format),
        pixels=spec.unit == "pixels" and not indexed,
        variances=variances,
    )


def read_variances(path: str, count: int) -> Floats:
    """Return [count, 4], or [1, 4] where the file has four numbers for all anchors."""
    stored, _ = _read(path, "anchors.variances")
    try:
        if stored.dtype.kind != "f":
            raise DetcliError(f"the variances are {stored.dtype.name}, but floats are expected.")
        rows = _rows(_real(stored, None))
        if len(rows) not in (1, count):
            raise DetcliError(
                f"there are variances for {len(rows)} anchors, but the config gives {count} anchors.",
                "check model.input_size and the anchors against the exported model.",
            )
    except DetcliError as error:
        raise error.within(path) from None
    return rows


def _read(path: str, key: str, quantization: Quantization | None = None) -> tuple[Array, BoxFormat | None]:
    """Return a file's numbers, and the format of its boxes if it names its columns."""
    if not os.path.isfile(path):
        raise DetcliError(
            f"{path}: there is no such file.", f"check {key}; a path in a config is relative to the config file."
        )
    if not path.lower().endswith(".csv"):
        return read_array(path), None
    try:
        values, stated = _parse_csv(as_text(read_bytes(path, _CSV_BYTES)))
    except (DetcliError, csv.Error) as error:
        raise (error if isinstance(error, DetcliError) else DetcliError(f"{error}.")).within(path) from None
    # Text has no type, so only the numbers can show that they are stored integers.
    if quantization and (values == np.round(values)).all():
        values = (values - quantization.zero) * np.float32(quantization.scales[0])
    return values, stated


def _parse_csv(text: str) -> tuple[Array, BoxFormat | None]:
    stated = None
    values: list[float] = []
    lines = csv.reader(text.splitlines(), skipinitialspace=True)
    for line in lines:
        words = " ".join(" ".join(line).lower().split())
        if words in _HEADINGS and not values and not stated:
            stated = _HEADINGS[words]
        elif words:
            values += _four_numbers(line, lines.line_num)
    return np.array(values).reshape(-1, 4), stated


def _four_numbers(line: list[str], number: int) -> list[float]:
    with suppress(ValueError):
        if len(line) >= 4 and not "".join(line[4:]).strip():
            return [float(field) for field in line[:4]]
    raise DetcliError(
        f'line {number}: expected four numbers with commas between, but found "{",".join(line)[:80]}".',
        "the only other line allowed is a heading, such as x1,y1,x2,y2 or cx,cy,w,h.",
    )


def _real(stored: Array, quantization: Quantization | None) -> Floats:
    dtype = stored.dtype
    if dtype.kind not in "fiu":
        raise DetcliError(f"the anchors are {dtype.name}, but numbers are expected.")
    if dtype.kind != "f" and quantization is None:
        raise DetcliError(
            f"the anchors are {dtype.name}, but the config gives them no scale.",
            "set anchors.quantization to the model's own {scale: ..., zero_point: ...}; for pixels, use scale 1.",
        )
    if dtype.kind != "f" and quantization and quantization.dtype not in (None, dtype.name):
        raise DetcliError(
            f"the anchors are {dtype.name}, but the config's scale and zero point are for {quantization.dtype}.",
            "set anchors.quantization to your model's dtype, scale and zero_point.",
        )
    scale, zero = (quantization.scales[0], quantization.zero) if quantization and dtype.kind != "f" else (1.0, 0)
    with np.errstate(over="ignore"):
        values = dequantize(stored, scale, zero)
    broken = ~np.isfinite(values)
    if broken.any():
        first = [int(at) for at in np.argwhere(broken)[0]]
        raise DetcliError(
            f"the values should be finite, but {broken.sum():,} of {values.size:,} are NaN or infinite, the first "
            f"at {first}.",
            "export them from the model again, or use a generator.",
        )
    return values


def _as_planes(values: Floats, box_format: BoxFormat | None) -> Floats | None:
    """Return [batch, 1 or 2, numbers] for a shape of planes. Where it could also be rows, a format says rows."""
    if values.ndim > 3 and values.shape[-1] == 1:  # Caffe pads a shape to four axes
        values = values[..., 0]
    shape = values.shape
    if len(shape) < 2 or not values.size:
        return None
    if shape[-1] == 4:
        two = box_format is None and len(shape) > 2 and values.squeeze().shape[0] == 2 and values.squeeze().ndim < 4
        return values.reshape(1, 2, -1) if two else None
    if shape[-1] > 4 and (shape[-2] == 2 or (shape[-2] == 1 and len(shape) > 2)):
        return values.reshape(-1, *shape[-2:])
    return None


def _from_planes(images: Floats, indexed: bool) -> tuple[Floats, Floats | None]:
    """The first plane holds the priors and the second, if any, starts with four variances for each."""
    width = 5 if indexed else 4
    if images.shape[-1] % width:
        raise DetcliError(
            f"the planes of {images.shape[-1]} numbers do not divide into priors of {width} numbers.",
            "priors have five numbers, the first a batch index, only with compat openvino and anchors.unit pixels.",
        )
    boxes = _rows(images[0, 0].reshape(-1, width), indexed)
    for other in images[1:]:
        same_boxes = np.array_equal(other[0].reshape(-1, width)[:, -4:], boxes)
        if not (same_boxes and np.array_equal(other[1:], images[0, 1:])):
            raise DetcliError(
                f"the shape {list(images.shape)} holds different priors for each image, but one set is expected."
            )
    return boxes, images[0, 1, : boxes.size].reshape(-1, 4) if images.shape[1] == 2 else None


def _rows(values: Floats, indexed: bool = False) -> Floats:
    """Return [N, 4] from any shape that ends in 4 (5 if `indexed`), unit axes aside, or from a flat list."""
    width, shape = 5 if indexed else 4, values.squeeze().shape
    if not values.size or values.size % width or (len(shape) > 1 and shape[-1] != width):
        turned = len(shape) == 2 and shape[0] == 4
        raise DetcliError(
            f"expected N x 4 numbers, or the planes [1, 2, 4N], but found the shape {list(values.shape)}.",
            "transpose it, so that each row is an anchor." if turned else "check that this is the right tensor.",
        )
    rows = values.reshape(-1, width)
    if len(rows) > limits.ANCHORS:
        raise DetcliError(f"there are {len(rows):,} anchors, but the limit is {limits.ANCHORS:,}.")
    if indexed and (rows[:, 0] == -1).any():
        raise DetcliError(
            f"prior {(rows[:, 0] == -1).argmax()} has the batch index -1, which ends the list early.",
            "cut the priors, and the tensors' rows, at that point.",
        )
    return rows[:, -4:]


def _settle_format(given: BoxFormat | None, stated: BoxFormat | None) -> BoxFormat:
    if given and stated and given != stated:
        raise DetcliError(f"this file holds {stated} boxes, but anchors.format is {given}.", f"set it to {stated}.")
    if box_format := given or stated:
        return box_format
    raise DetcliError(
        "the order of each anchor's four numbers is not known.",
        "set anchors.format: cycxhw for a TFLite model's own anchors, xyxy for those that `detcli anchors` writes.",
    )
