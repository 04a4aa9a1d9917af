"""The box coder by itself: boxes into codes against prior boxes, and back."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from detcli.config.compat import RULES, Compat
from detcli.config.decode import CenterSize, Corner, CornerSize, DecodeSpec
from detcli.config.values import Size
from detcli.core.anchors.table import Anchors
from detcli.core.arrays import Floats
from detcli.core.decode.codes import Coder, decode, make_coder
from detcli.core.geometry.boxes import to_cxcywh
from detcli.errors import DetcliError, suggest

CodeType = Literal["center_size", "corner", "corner_size"]


def decode_boxes(
    codes: ArrayLike,
    priors: ArrayLike,
    *,
    type: CodeType = "center_size",
    variances: ArrayLike = (1, 1, 1, 1),
    plus_one: bool = False,
    compat: Compat = "tflite",
) -> Floats:
    """Return the xyxy boxes that `codes` (x first) stand for. Codes, xyxy priors and variances broadcast as [..., 4].

    With `plus_one`, a centre-size box's last pixel counts: Paddle's `box_normalized=False`.
    """
    flat, coder, shape = _prepare(codes, priors, type, variances, plus_one, compat)
    return decode(coder, flat, np.arange(len(flat))).reshape(shape)


def encode_boxes(
    xyxy: ArrayLike,
    priors: ArrayLike,
    *,
    type: CodeType = "center_size",
    variances: ArrayLike = (1, 1, 1, 1),
    plus_one: bool = False,
    compat: Compat = "tflite",
) -> Floats:
    """Return the codes that `decode_boxes` turns back into `xyxy`; `xyxy[:, None]` pairs every box with every prior.

    With `plus_one` this follows Paddle, whose round trip moves a box by half a pixel towards the origin.
    """
    boxes, coder, shape = _prepare(xyxy, priors, type, variances, plus_one, compat)
    near, far = coder.references[:, :2], coder.references[:, 2:]
    with np.errstate(all="ignore"):
        if type == "center_size":
            target = to_cxcywh(boxes)
            growth = np.abs((target[:, 2:] + np.float32(coder.extra)) / far).astype(np.float64)
            offsets = np.hstack([(target[:, :2] - near) / far, np.log(growth).astype(np.float32)])
        else:
            offsets = (boxes - coder.references) / (np.tile(far - near, 2) if type == "corner_size" else np.float32(1))
        codes: Floats = (offsets / coder.factors).astype(np.float32)
    if not np.isfinite(codes).all():
        raise DetcliError("a box cannot be encoded: its size, its prior's size or a variance is 0, NaN or infinite.")
    return codes.reshape(shape)


def _prepare(
    values: ArrayLike, priors: ArrayLike, code_type: CodeType, variances: ArrayLike, plus_one: bool, compat: Compat
) -> tuple[Floats, Coder, tuple[int, ...]]:
    specs: dict[str, DecodeSpec] = {
        "center_size": CenterSize(format="cxcywh", plus_one=plus_one),
        "corner": Corner(),
        "corner_size": CornerSize(),
    }
    for name, value, choices in (("type", code_type, specs), ("compat", compat, RULES)):
        if value not in choices:
            raise DetcliError(f'{name}: "{value}" is not a valid choice.', suggest(str(value), choices))
    if plus_one and code_type != "center_size":
        raise DetcliError("plus_one applies only to the type center_size.")
    arrays = [np.asarray(array, np.float32) for array in (values, priors, variances)]
    shapes = [array.shape for array in arrays]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        shape = ()
    if not shape or any(each[-1:] != (4,) for each in shapes):
        raise DetcliError(f"expected three arrays that broadcast as [..., 4], but found the shapes {shapes}.")
    flat, boxes, factors = (np.broadcast_to(array, shape).reshape(-1, 4) for array in arrays)
    anchors = Anchors(boxes=boxes, centred=False, pixels=False, variances=factors)
    return flat, make_coder(specs[code_type], anchors, RULES[compat], Size(1, 1)), shape
