"""Anchors and variances in files: rows of four numbers, or the planes that a PriorBox layer gives."""

import csv
import os

import numpy as np

from detcli import limits
from detcli.config.anchors import FileAnchors
from detcli.config.schema import AnchorConfig
from detcli.config.values import BoxFormat, Quantization
from detcli.core.anchors.table import Anchors
from detcli.core.arrays import Array, Floats, dequantize
from detcli.core.boxes import is_centred, is_y_first, swap_axes
from detcli.errors import DetcliError
from detcli.readers.tensors import read_array

_HEADINGS: dict[str, BoxFormat] = {
    "x1 y1 x2 y2": "xyxy",
    "y1 x1 y2 x2": "yxyx",
    "xmin ymin xmax ymax": "xyxy",
    "ymin xmin ymax xmax": "yxyx",
    "cx cy w h": "cxcywh",
    "cy cx h w": "cycxhw",
}
_CSV_BYTES = 100 * limits.ANCHORS


def read_anchors(spec: FileAnchors, config: AnchorConfig) -> Anchors:
    stored, stated = _read(spec.path, "anchors.path")
    size = config.model.input_size
    indexed = spec.unit == "pixels" and config.rules.priors.indexed_pixel_priors
    try:
        values = _real(stored, spec.quantization)
        if _holds_planes(values.shape, spec.format or stated):
            (boxes, variances), stated = _from_planes(values, indexed), "xyxy"
        else:
            boxes, variances = _rows(values, indexed and values.shape[-1:] == (5,)), None
        box_format = _settle_format(spec.format, stated)
    except DetcliError as error:
        raise error.within(spec.path) from None
    boxes = swap_axes(boxes) if is_y_first(box_format) else boxes
    if indexed:
        boxes = boxes / np.array([size.width, size.height] * 2, np.float32)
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


def _read(path: str, key: str) -> tuple[Array, BoxFormat | None]:
    """Return a file's numbers, and the format of its boxes if it names its columns."""
    if not os.path.isfile(path):
        raise DetcliError(f"{path}: there is no such file.", f"check {key}; a path in a config is relative to it.")
    if not path.lower().endswith(".csv"):
        return read_array(path), None
    try:
        return _read_csv(path)
    except DetcliError as error:
        raise error.within(path) from None
    except (UnicodeError, csv.Error) as error:
        raise DetcliError(f"{path}: this is not CSV in UTF-8 ({error}).", "save it as that, or as .npy.") from None


def _read_csv(path: str) -> tuple[Array, BoxFormat | None]:
    if os.path.getsize(path) > _CSV_BYTES:
        raise DetcliError(f"the file is larger than the limit of {_CSV_BYTES:,} bytes.")
    stated, values = None, []
    with open(path, encoding="utf-8-sig", newline="") as file:
        lines = csv.reader(file, skipinitialspace=True)
        for line in lines:
            text = " ".join(" ".join(line).lower().split())
            if not text:
                continue
            if not values and not stated and text in _HEADINGS:
                stated = _HEADINGS[text]
                continue
            try:
                first, second, third, fourth = map(float, line[:4] if not "".join(line[4:]).strip() else line)
            except ValueError:
                raise DetcliError(
                    f'line {lines.line_num}: expected four numbers with commas between, but found "{",".join(line)[:80]}".',
                    "the only other line allowed is a heading, such as x1,y1,x2,y2 or cx,cy,w,h.",
                ) from None
            values += [first, second, third, fourth]
    return np.array(values).reshape(-1, 4), stated


def _real(stored: Array, quantization: Quantization | None) -> Floats:
    dtype = stored.dtype
    if dtype.kind not in "fiu":
        raise DetcliError(f"the anchors are {dtype.name}, but numbers are expected.")
    if dtype.kind != "f" and quantization is None:
        raise DetcliError(
            f"the anchors are {dtype.name}, but the config gives them no scale.",
            "set anchors.quantization to the model's own {scale: ..., zero_point: ...}; whole pixels have scale 1.",
        )
    if dtype.kind != "f" and quantization and quantization.dtype not in (None, dtype.name):
        raise DetcliError(
            f"the anchors are {dtype.name}, but the config's scale and zero point are for {quantization.dtype}.",
            "set anchors.quantization to this export's own dtype, scale and zero_point.",
        )
    scale, zero = (quantization.scale, quantization.zero) if quantization and dtype.kind != "f" else (1.0, 0)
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


def _holds_planes(shape: tuple[int, ...], box_format: BoxFormat | None) -> bool:
    """Planes are [2, 4N] or [batch, 1 or 2, 4N]. [2, 4] could also be two rows, which need a format."""
    if len(shape) < 2 or shape[-2] > 2 or shape[-1] < 4 or 0 in shape:
        return False
    if shape[-1] == 4:
        return box_format is None and len(shape) == 3 and shape[0] == 1
    return shape[-2] == 2 or len(shape) > 2


def _from_planes(values: Floats, indexed: bool) -> tuple[Floats, Floats | None]:
    """The first plane holds the priors and the second, if any, starts with four variances for each."""
    width = 5 if indexed else 4
    if values.shape[-1] % width:
        raise DetcliError(
            f"the planes of the shape {list(values.shape)} do not divide into priors of {width} numbers.",
            "priors have five numbers, the first a batch index, only with compat openvino and anchors.unit pixels.",
        )
    images = values.reshape(-1, *values.shape[-2:])
    boxes = _rows(images[0, 0].reshape(-1, width), indexed)
    for other in images[1:]:
        same_boxes = np.array_equal(other[0].reshape(-1, width)[:, -4:], boxes)
        if not (same_boxes and np.array_equal(other[1:], images[0, 1:])):
            raise DetcliError(
                f"the shape {list(values.shape)} holds other priors for each image of a batch, but one set is expected."
            )
    return boxes, images[0, 1, : boxes.size].reshape(-1, 4) if values.shape[-2] == 2 else None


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
