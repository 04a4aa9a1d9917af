"""Ultralytics' exports. Their metadata says what the model does, and the outputs' shapes say in which form."""

import ast
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from detcli.config.loading import load_config
from detcli.config.overrides import Tree
from detcli.config.values import Count, Size
from detcli.errors import DetcliError
from detcli.importers.attributes import Attributes
from detcli.importers.draft import Draft, Output, draft_of
from detcli.importers.outputs import ignore_others, label_settings, outline
from detcli.importers.picture import Picture
from detcli.importers.source import Source
from detcli.readers.labels.formats import names_in

_MASK_COEFFICIENTS = 32  # unless a model was built with another count, which its prototypes then show
_KEYS = ("task", "imgsz", "kpt_shape", "end2end", "args", "head", "version")
# Each task's role, which comes last in a row.
_ROLES = {"detect": None, "segment": "mask_coefficients", "pose": "keypoints", "obb": "angle"}
_KEYPOINTS_NORMALIZED = (8, 3, 31)  # TensorFlow Lite's keypoints are pixels in 8.3.20, and fractions in this version
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (4, 8, 16), (16, 32))
_COCO_KEYPOINTS = (17, 3)


class Metadata(Struct, frozen=True, kw_only=True):
    """What is None is not stated: YOLOv5 gives only names, and so does an OpenVINO .xml."""

    names: list[str]
    task: str | None
    size: Size | None
    keypoints: tuple[int, int] | None  # their count, and the values of each
    picks: bool | None  # whether the model chooses its own detections, end to end or by NMS
    is_detr: bool | None
    version: tuple[int, ...]


class Form(Struct, frozen=True, kw_only=True):
    """One way in which an export lays its detections out."""

    head: Literal["yolov8", "yolov5", "end-to-end", "rt-detr"]
    task: str
    fields: tuple[str, ...]
    layout: str
    keypoints: tuple[int, int] | None = None
    prototypes: tuple[int, str] | None = None  # their count and layout


def literal(value: object) -> Any:
    """Return the value that a text spells in Python; other text, and what is not text, stays as it is."""
    try:
        return ast.literal_eval(value.strip()) if isinstance(value, str) else value
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return value


def read_metadata(values: Mapping[str, object]) -> Metadata | None:
    """Read the keys that the exporter writes, whose values may be text. None: there are no names."""
    names = literal(values.get("names"))
    if not (isinstance(names, list | dict) and names):
        return None
    facts = Attributes({key: literal(values.get(key)) for key in _KEYS}, "the metadata")
    task = facts.one("task", str, "").lower() or None
    if task and task not in _ROLES:
        raise DetcliError(f"this model's task is {task}, but only {', '.join(_ROLES)} give detections.")
    sides, points = facts.several("imgsz", Count), facts.several("kpt_shape", Count)
    if len(sides) > 2 or len(points) not in (0, 2):
        raise DetcliError("the metadata's imgsz and kpt_shape must be two numbers each.")
    head = facts.one("head", str, "")
    model = head or str(values.get("description") or "")
    return Metadata(
        names=names_in(names),
        task=task,
        size=Size(sides[-1], sides[0]) if sides else None,
        keypoints=(points[0], points[1]) if points else None,
        # The exporter that names RT-DETR's head gives finished rows for it; earlier ones gave every score.
        picks=head == "RTDETRDecoder"
        or facts.child("args").one("nms", bool, False)
        or facts.one("end2end", bool, True if "V10" in model.upper() else None),
        is_detr="RTDETR" in model.upper().replace("-", "") if model else None,
        version=tuple(map(int, re.findall(r"[0-9]{1,9}", facts.one("version", str, ""))[:3])),
    )


def import_metadata(source: Source, values: Mapping[str, object]) -> Draft:
    """Read a metadata.yaml alone, as if it lay beside the usual ONNX export."""
    metadata = read_metadata(values)
    if metadata is None:
        raise DetcliError("expected the classes under the key names.")
    outputs = [Output(name="output0", shape=(1, None, None))]
    if metadata.task == "segment":
        outputs.append(Output(name="output1", shape=(1, _MASK_COEFFICIENTS, None, None)))
    draft = import_network(source, Picture(), outputs, metadata)
    draft.header = f"From {source.name}, Ultralytics' metadata, without its model."
    draft.outputs = ()
    draft.mark("tensors", "these are the outputs of the ONNX export; --tensors finds those of another.")
    if "decode.unit" not in draft.unknown:
        draft.mark("decode.unit", "TensorFlow Lite exports give normalized boxes; --tensors settles it.")
    return draft


def import_network(source: Source, picture: Picture, outputs: Sequence[Output], metadata: Metadata | None) -> Draft:
    """Return the config that a network's metadata and outputs amount to, or else an outline of the outputs."""
    if metadata is None:
        return outline(source, source.input_size(picture.size, resizable=False), outputs)
    size = source.input_size(picture.size or metadata.size, resizable=picture.size is None)
    tables = [output for output in outputs if len(output.shape) == 3]
    maps = [output for output in outputs if len(output.shape) == 4]
    prototypes = maps[0] if len(maps) == 1 else None
    forms = _forms(metadata, tables[0], prototypes, picture, size) if len(tables) == 1 else []
    if forms:
        draft = _config(forms[0], metadata, tables[0], prototypes)
        draft.header = f"From {source.name} and its Ultralytics metadata. Its outputs:"
        draft.header += "".join(f"\n  {output.title}" for output in outputs)
        draft.outputs = tuple(outputs)
        ignore_others(draft, outputs)
        _mark_guesses(draft, forms, metadata)
        if source.suffix in (".tflite", ".lite") and forms[0].head != "rt-detr":
            _set_tflite_units(draft, forms[0], metadata, picture)
    else:  # cut before the decoder, as for an NPU
        draft, usual = outline(source, size, outputs), draft_of(load_config("yolov8")).tree
        draft.set("model", {key: usual["model"][key] for key in ("resize", "rounding")})
        draft.set("preprocess", usual["preprocess"])
        draft.header += "\nThe labels, the letterbox and the preprocessing follow from its Ultralytics metadata."
        draft.columns = (len(metadata.names),)
    draft.tree["model"].pop("labels", None)
    draft.set("model", {"input_size": size, **label_settings(metadata.names)})
    if (8,) <= metadata.version < (8, 4):
        _follow_8_3(draft)
    elif metadata.version >= (8, 4):
        _mark_later_rules(draft, metadata.version)
    return draft


def _forms(metadata: Metadata, table: Output, prototypes: Output | None, picture: Picture, size: Size) -> list[Form]:
    """Return the forms that the metadata and the shapes allow, the likeliest first."""
    found = []
    for head, fields, layout in _heads(metadata):
        columns, rows = table.shape[1:] if layout == "CN" else table.shape[:0:-1]
        width = 4 + len(fields[2:]) + (1 if "class_ids" in fields else len(metadata.names))
        odd = rows is not None and not _are_usual_rows(rows, head, size)
        for task, extra, details in _tasks(metadata, prototypes, picture):
            if columns in (None, width + extra) and (head != "rt-detr" or task == "detect"):
                roles = (*fields, *filter(None, [_ROLES[task]]))
                found.append((odd, Form(head=head, task=task, fields=roles, layout=layout, **details)))
    return [form for odd, form in found if not odd] or [form for _, form in found]


def _heads(metadata: Metadata) -> Iterator[tuple[Any, tuple[str, ...], str]]:
    plain, picked = ("boxes", "scores"), ("boxes", "scores", "class_ids")
    if not metadata.is_detr and not metadata.picks:
        if metadata.task is None:
            yield "yolov5", ("boxes", "objectness", "scores"), "NC"
        yield "yolov8", plain, "CN"
        yield "yolov8", plain, "NC"
    if not metadata.is_detr and metadata.picks is not False:
        yield "end-to-end", picked, "NC"
    if metadata.is_detr is not False:
        yield from (("rt-detr", fields, "NC") for fields in ((picked, plain) if metadata.picks else (plain, picked)))


def _tasks(metadata: Metadata, prototypes: Output | None, picture: Picture) -> Iterator[tuple[str, int, Tree]]:
    """Yield each possible task, with the columns that it adds to a row."""
    if prototypes and metadata.task in (None, "segment"):
        ends = [(prototypes.shape[1], "CHW"), (prototypes.shape[3], "HWC")]
        count, layout = ends[picture.channels_last] if ends[0][0] == ends[1][0] else min(ends, key=_unlike_a_count)
        count = count or _MASK_COEFFICIENTS
        yield "segment", count, {"prototypes": (count, layout)}
    elif metadata.task == "segment":
        yield "segment", _MASK_COEFFICIENTS, {}
    if metadata.task in (None, "detect"):
        yield "detect", 0, {}
    if metadata.task in (None, "obb"):
        yield "obb", 1, {}
    if metadata.task in (None, "pose"):
        points = metadata.keypoints or _COCO_KEYPOINTS
        yield "pose", math.prod(points), {"keypoints": points}


def _unlike_a_count(end: tuple[int | None, str]) -> tuple[bool, float]:
    return end[0] != _MASK_COEFFICIENTS, end[0] or math.inf


def _are_usual_rows(rows: int, head: str, size: Size) -> bool:
    """YOLOv8 has a row for each cell and YOLOv5 up to three. The rows of the other heads do not follow the cells."""
    cells = [sum(math.ceil(size.width / step) * math.ceil(size.height / step) for step in steps) for steps in _STRIDES]
    if head == "yolov8":
        return rows in cells
    return (rows in cells or rows / 3 in cells) == (head == "yolov5")


def _config(form: Form, metadata: Metadata, table: Output, prototypes: Output | None) -> Draft:
    draft = draft_of(
        load_config("yolov8-obb" if form.task == "obb" else "yolov5" if form.head == "yolov5" else "yolov8")
    )
    draft.tree["tensors"] = {}
    # Spelled out although they are defaults, since these are what people look for.
    draft.override({"decode.format": "cxcywh", "decode.unit": "pixels", "scores.activation": "none"})
    draft.set("tensors", {"fused": {"name": table.name, "layout": form.layout} | table.stored, "fields": form.fields})
    draft.comments["nms"] = "the file has no thresholds; these are the ones that Ultralytics predicts with"
    if form.keypoints:
        draft.set("keypoints", {"count": form.keypoints[0], "values": form.keypoints[1]})
    if form.prototypes and prototypes:
        draft.set("tensors.prototypes", {"name": prototypes.name, "layout": form.prototypes[1]} | prototypes.stored)
        draft.set("masks", {"count": form.prototypes[0]} | ({"crop": "before_resize"} if form.head == "yolov5" else {}))
    elif form.task == "segment":
        reason = "the last columns are mask coefficients, but the model has no prototypes output, so no masks are made"
        draft.set("tensors.fields", [*form.fields[:-1], {"skip": _MASK_COEFFICIENTS}], reason)
    if "class_ids" not in form.fields:
        draft.columns = (len(metadata.names),)
    if form.head in ("end-to-end", "rt-detr"):
        draft.tree["nms"] = {"method": "none", "score_threshold": draft.tree["nms"]["score_threshold"]}
    if form.head == "end-to-end" and form.task != "obb":
        draft.set("decode.format", "xyxy")
    if form.head == "rt-detr":
        draft.override({"model.resize": "stretch", "decode.unit": "normalized", "nms.multi_label": False})
        del draft.tree["model"]["rounding"], draft.tree["output"]
    if form.task == "pose" and not metadata.keypoints:
        draft.mark("keypoints", "the file has no kpt_shape; these are COCO's 17 keypoints.")
    return draft


def _mark_guesses(draft: Draft, forms: Sequence[Form], metadata: Metadata) -> None:
    first, *others = forms
    rivals = [form for form in others if (form.head, form.fields) != (first.head, first.fields)]
    if rivals and (metadata.task is None or metadata.picks is None or first.head == "rt-detr"):
        draft.mark(
            "tensors.fields",
            f"the file would also fit the {rivals[0].head} head, whose columns are {', '.join(rivals[0].fields)}.",
        )
    elif metadata.task is None and first.task in ("pose", "obb"):
        draft.mark("tensors.fields", "the task is not stated; put the export's metadata.yaml beside the model.")
    if any(form.head == "rt-detr" for form in forms) and not metadata.is_detr:
        draft.mark("decode", "RT-DETR gives normalized cxcywh, and an end-to-end YOLO xyxy; the file names neither.")


def _set_tflite_units(draft: Draft, form: Form, metadata: Metadata, picture: Picture) -> None:
    """Coordinates are fractions, but for the finished rows of the newer exporter, whose input is channels first."""
    if form.head != "end-to-end" or picture.channels_last:
        draft.set("decode.unit", "normalized")
    if form.keypoints and () < metadata.version < _KEYPOINTS_NORMALIZED:
        draft.assume("keypoints.unit", "pixels", "exports up to 8.3.20 give pixels, and those from 8.3.31 normalized.")


def _follow_8_3(draft: Draft) -> None:
    """Give the results of the version that made the export."""
    reason = "as Ultralytics did before 8.4"
    if "rounding" in draft.tree["model"]:
        draft.set("model.rounding", "padding", reason)
    if "masks" in draft.tree:
        draft.set("masks.crop", "before_resize", reason)
    if "angle" in draft.tree["tensors"].get("fields", ()):
        draft.set("angle.regularize", True, reason)


def _mark_later_rules(draft: Draft, version: tuple[int, ...]) -> None:
    """The defaults are those of 8.4.190, and two of them came in the course of 8.4."""
    if "rounding" in draft.tree["model"] and version < (8, 4, 174):
        draft.mark("model.rounding", "right from Ultralytics 8.4.174; to match an earlier one, padding is nearer.")
    if "masks" in draft.tree and version < (8, 4, 93):
        draft.assume("masks.crop", "after_resize", "right from Ultralytics 8.4.93; earlier ones crop before_resize.")
