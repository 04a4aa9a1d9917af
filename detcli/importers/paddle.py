"""PaddleDetection's infer_cfg.yml: labels, input size, preprocessing and, for PicoDet, the strides and NMS."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from detcli.config.values import Count, Fraction, Positive, Size
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.importers.attributes import Attributes
from detcli.importers.draft import Draft
from detcli.importers.operators import paddle_matrix_nms, paddle_multiclass_nms
from detcli.importers.outputs import label_settings
from detcli.importers.source import Source
from detcli.readers.labels.formats import names_in

_NO_BOXES = ("HRNet", "HigherHRNet", "METRO_Body", "SOLOv2", "DeepSORT")
# The defaults of PaddleDetection's own NMS classes, which are not the operators'.
_NMS_DEFAULTS = {"score_threshold": 0.05, "nms_top_k": -1, "keep_top_k": 100, "background_label": -1}
_NMS = {
    "MultiClassNMS": (paddle_multiclass_nms, {"nms_threshold": 0.5}),
    "MatrixNMS": (paddle_matrix_nms, {"post_threshold": 0.05, "normalized": False}),
}
_PICODET_BINS = 8
_INTERPOLATIONS = {0: "nearest", 1: "linear", 2: "cubic", 3: "area"}  # by OpenCV's numbers


def import_paddle(source: Source, values: Mapping[str, Any]) -> Draft:
    document = Attributes(values, "the file")
    arch = document.one("arch", str, "")
    if arch in _NO_BOXES:
        raise DetcliError(f"this model's arch is {arch}, which gives no boxes.")
    if "RCNN" in arch.upper():
        raise DetcliError(
            f"this model's arch is {arch}, a two-stage detector, whose second stage no config can do.",
            "dump its finished detections, and use `detcli init --tensors` on those.",
        )
    draft = _selection(values.get("NMS"))
    if "DETR" in arch and not values.get("NMS"):
        draft.tree["nms"] = {"method": "none", "score_threshold": _NMS_DEFAULTS["score_threshold"]}
        draft.mark("nms", "a DETR needs no NMS; the file gives no score threshold.")
    if document.one("metric", str, "") == "RBOX":
        draft.warn("unsupported", "this model gives rotated boxes, but the file does not say how; add --tensors.")
    draft.header = f"From {source.name}, of PaddleDetection's {arch or 'exporter'}."
    draft.set("decode.unit", "pixels")
    draft.unknown.pop("decode.unit", None)
    draft.mark("tensors", "the file does not describe the outputs; these are those of an export without NMS.")
    draft.mark("decode", "right if the model's scale_factor input is 1; --tensors settles it.")
    if arch == "PicoDet" and (strides := document.several("fpn_stride", Count)):
        _set_picodet_heads(draft, strides)
    _read_steps(draft, document.children("Preprocess"), source)
    if "draw_threshold" in document:
        draft.set("output.display_threshold", document.one("draw_threshold", Fraction))
    if values.get("label_list"):
        names = names_in(values["label_list"])
        draft.set("model", label_settings(names))
        draft.columns = (len(names),)
        if document.one("with_background", bool, False):
            draft.set("scores.background", 0)
    if document.one("mask", bool, False):
        draft.warn("unsupported", "this model has a mask head of its own, whose masks detcli does not read.")
    return draft


def _selection(stated: object) -> Draft:
    if stated is not None and not isinstance(stated, dict):
        raise DetcliError("NMS: expected a mapping of names to values.")
    given = dict(stated or {})
    name = str(given.pop("name", "MultiClassNMS"))
    if name not in _NMS:
        raise DetcliError(f'NMS: expected the name {" or ".join(_NMS)}, but found "{name}".')
    reader, defaults = _NMS[name]
    attributes = Attributes(_NMS_DEFAULTS | defaults | given, "NMS")
    attributes.ignore("trt", "cpu")
    draft = reader(attributes)
    draft.warnings += attributes.leftover_warnings()
    if not stated:
        draft.mark("nms", "the file has no NMS section; copy these values from the model's training config.")
    return draft


def _set_picodet_heads(draft: Draft, strides: list[int]) -> None:
    """The exporter writes this arch only where it leaves the decode out. The scores of all levels come first."""
    levels = range(len(strides))
    draft.tree["tensors"] = {
        "boxes": [{"index": len(strides) + level} for level in levels],
        "scores": [{"index": level} for level in levels],
    }
    draft.tree["decode"] = {"type": "distance", "bins": _PICODET_BINS}
    draft.set("anchors", {"type": "points", "strides": strides})
    draft.set("output.clip", True)
    draft.mark("tensors", "the file does not name the outputs; this is the exporter's order. --tensors settles it.")
    draft.mark("decode", f"the file does not state reg_max; PicoDet's usual 7 makes {_PICODET_BINS} bins.")


def _read_steps(draft: Draft, steps: list[Attributes], source: Source) -> None:
    """Follow a photo, which starts as RGB from 0 to 255, through the preprocessing."""
    mean, std, pad = np.zeros(3), np.ones(3), None
    size, resize, is_fixed, channels = None, "stretch", False, "rgb"
    for step in steps:
        step.place = kind = step.one("type", str)
        if kind == "Resize":
            keeps_ratio = step.one("keep_ratio", bool, step.one("max_size", int, 1) > 0)
            size, is_fixed = _size(step, "target_size"), not keeps_ratio
            resize = "letterbox_top_left" if keeps_ratio else "stretch"
            _set_interpolation(draft, step.one("interp", int, 1))
        elif kind == "LetterBoxResize":
            size, resize, is_fixed, pad = _size(step, "target_size"), "letterbox", True, 127.5 * std + mean
            draft.set("preprocess.interpolation", "area")
        elif kind == "WarpAffine":  # CenterNet's
            size = Size(step.one("input_w", Count, 512), step.one("input_h", Count, 512))
            resize, is_fixed, pad, channels = "letterbox", not step.one("keep_res", bool, False), mean, "bgr"
            draft.set("preprocess.interpolation", "warp")
        elif kind == "Pad":
            size, is_fixed, pad = _size(step, "size"), True, _three(step, "fill_value", 114) * std + mean
        elif kind == "PadStride":
            pad = mean if pad is None else pad
        elif kind in ("NormalizeImage", "Normalize"):
            std = std * (255 if step.one("is_scale", bool, True) else 1)
            if step.one("norm_type", str, "mean_std") == "mean_std":
                mean, std = mean + std * _three(step, "mean", 0), std * _three(step, "std", 1, Positive)
        elif kind == "Permute" and step.one("to_bgr", bool, False):
            mean, std, pad, channels = mean[::-1], std[::-1], None if pad is None else pad[::-1], "bgr"
        elif kind not in ("Permute", "Decode"):
            draft.mark("preprocess", f"detcli does not know the step {kind}, and leaves it out.")
    draft.set("model", {"input_size": source.input_size(size, resizable=True), "resize": resize})
    if not is_fixed and not source.size:
        draft.mark("model.input_size", "the input's size follows each photo's; this holds only if it is padded to it.")
    draft.set_preprocess(channels, mean.tolist(), std.tolist(), None if pad is None else pad.clip(0, 255).tolist())


def _set_interpolation(draft: Draft, number: int) -> None:
    if number not in _INTERPOLATIONS:
        draft.assume("preprocess.interpolation", "linear", f"detcli does not have OpenCV's interpolation {number}.")
    elif _INTERPOLATIONS[number] != "linear":
        draft.set("preprocess.interpolation", _INTERPOLATIONS[number])


def _size(step: Attributes, name: str) -> Size:
    """A size is one number, or a height and a width."""
    sides = step.several(name, Count)
    if len(sides) not in (1, 2):
        raise DetcliError(f"{step.place}: {name}: expected a height and a width, but found {len(sides)} numbers.")
    return Size(sides[-1], sides[0])


def _three(step: Attributes, name: str, default: float, kind: Any = float) -> Array:
    return np.array(step.each_channel(name, kind, default))
