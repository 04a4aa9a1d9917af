"""The metadata that Ultralytics' exporter writes into a model, as Python literals or JSON."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from detcli.config.loading import load_config
from detcli.config.values import Size, Unit
from detcli.errors import DetcliError
from detcli.importers.draft import Draft, Output, draft_of
from detcli.importers.outputs import label_settings, outline
from detcli.importers.source import Source, size_of

_MASK_CODES = 32
_PICKED = 6  # a box, its score and its class


def literal(value: object) -> Any:
    """Return the value that a text spells; other text, and what is not text, stays as it is."""
    try:
        return ast.literal_eval(value.strip()) if isinstance(value, str) else value
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return value


def import_described(
    source: Source, stated: Size | None, outputs: Sequence[Output], metadata: Mapping[str, object], unit: Unit
) -> Draft:
    """Return the recipe that a model's metadata and outputs amount to, or else an outline of the outputs."""
    facts = {key: literal(value) for key, value in metadata.items()}
    names = facts.get("names")
    names = list(names.values()) if isinstance(names, dict) else names
    if not (isinstance(names, list) and names):
        return outline(source, source.input_size(stated, resizable=False), outputs)
    if facts.get("task") not in (None, "detect", "segment", "pose"):
        raise DetcliError(
            f"this model's task is {facts['task']}, but only detect, segment and pose give upright boxes."
        )
    trained = _pair(facts.get("imgsz"))
    size = source.input_size(stated or (trained and size_of(*trained[::-1])), resizable=stated is None)
    draft = _recipe(source, outputs, facts, len(names), unit) or outline(source, size, outputs)
    draft.tree["model"].pop("labels", None)
    draft.set("model", {"input_size": size, **label_settings([str(name) for name in names])})
    return draft


def _pair(value: object) -> tuple[int, int] | None:
    is_pair = isinstance(value, list | tuple) and len(value) == 2 and all(isinstance(item, int) for item in value)
    return (value[0], value[1]) if is_pair else None  # type: ignore[index]


def _recipe(source: Source, outputs: Sequence[Output], facts: dict[str, Any], classes: int, unit: Unit) -> Draft | None:
    tables = [output for output in outputs if len(output.shape) == 3]
    if len(tables) != 1:
        return None
    _, first, last = tables[0].shape
    points = _pair(facts.get("kpt_shape")) or (0, 0)
    extra = points[0] * points[1] + _MASK_CODES * (facts.get("task") == "segment")
    arguments = facts.get("args") if isinstance(facts.get("args"), dict) else {}
    is_detr = "RTDETR" in f"{facts.get('head')} {facts.get('description')}".upper().replace("-", "")
    picks = facts.get("end2end") is True or (arguments or {}).get("nms") or (is_detr and last != 4 + classes)
    if picks and last == _PICKED + extra:
        draft = _picked(facts)
    elif first == 4 + classes + extra or (first is None and last is None and "task" in facts):
        draft = _from_preset("yolov8", "CN")
    elif last in (4 + classes + extra, 5 + classes + extra):
        draft = _from_preset("yolov8" if last == 4 + classes + extra else "yolov5", "NC")
    elif last == 5 + classes + _MASK_CODES and "task" not in facts:
        draft, extra = _from_preset("yolov5", "NC"), _MASK_CODES
    else:
        return None
    draft.set("tensors.fused", {"name": tables[0].name} | tables[0].stored)
    draft.set("decode.unit", unit)
    if picks and unit == "normalized":
        draft.unknown["decode.unit"] = "some exporters leave these boxes in pixels; --tensors settles it."
    if last == _PICKED and not picks and (is_detr or "end2end" not in facts):
        draft.unknown["tensors.fields"] = "an end-to-end export has six columns too: [boxes, scores, class_ids]."
    if points[0]:
        draft.set("tensors.fields", [*draft.tree["tensors"]["fields"], "keypoints"])
        draft.set("keypoints", {"count": points[0], "values": points[1]})
    elif extra:
        reason = "these columns are mask coefficients; detcli gives the boxes alone"
        draft.set("scores.background", list(range(classes, classes + extra)), reason)
    if is_detr:
        draft.override({"model.resize": "stretch", "decode": {"format": "cxcywh", "unit": "normalized"}})
        draft.tree["nms"] = {"method": "none", "multi_label": False, "score_threshold": 0.25}
        del draft.tree["model"]["rounding"]
    elif _is_before_8_4(facts.get("version")):
        draft.set("model.rounding", "padding", "as this version of Ultralytics undoes its letterbox")
    draft.header = f"From {source.name} and its Ultralytics metadata. Its output: {tables[0].title}"
    draft.comments["nms"] = "the file has no thresholds; these are the ones that Ultralytics predicts with"
    return draft


def _is_before_8_4(version: object) -> bool:
    return str(version).startswith(("8.0.", "8.1.", "8.2.", "8.3."))


def _from_preset(name: str, layout: str) -> Draft:
    draft = draft_of(load_config(name))
    draft.set("tensors.fused.layout", layout)
    return draft


def _picked(facts: dict[str, Any]) -> Draft:
    """The model has chosen each box's class, and needs no NMS."""
    if facts.get("task") == "segment":
        raise DetcliError(
            "a segmentation model that picks its own boxes is not supported.", "export it with nms=False."
        )
    draft = _from_preset("yolov8", "NC")
    draft.set("tensors.fields", ["boxes", "scores", "class_ids"])
    draft.set("decode.format", "xyxy")
    draft.tree["nms"] = {"method": "none", "score_threshold": 0.25}
    return draft
