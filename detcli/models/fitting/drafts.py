"""A draft before and after its fit: what it takes from the model's description, and what it then says of itself."""

from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from typing import Any

from detcli.config.changes import plain
from detcli.config.overrides import Tree
from detcli.config.tensors import FRAME_ROLES, ROLES
from detcli.config.values import Quantization
from detcli.importers.draft import Draft, lookup, tensor_entries
from detcli.importers.saving import config_of
from detcli.models.fitting.roles import tensor_settings
from detcli.models.fitting.selection import CAPS, Selection
from detcli.models.tail.reference import Reference

FITTED_SECTIONS = ("tensors", "anchors", "decode", "scores", "keypoints", "angle")
_WITHOUT_LIST = ("fused", *ROLES, *FRAME_ROLES, "background", "scale_x_y")  # where they have one item
_USUAL_NMS: Tree = {"method": "regular", "score_threshold": 0.25, "iou_threshold": 0.45, "multi_label": False}
_ROTATED_NMS: Tree = _USUAL_NMS | {"method": "yolact", "overlap": "probiou", "iou_threshold": 0.7}
_NO_NMS: Tree = {"method": "none", "score_threshold": 0.25, "multi_label": False}


def without_decode(stated: Draft, name: str, has_own_nms: bool) -> Draft:
    """Return what a description states of the things that the graph does not hold."""
    draft, regularize = deepcopy(stated), lookup(stated.tree, "angle.regularize")
    draft.override(dict.fromkeys((*FITTED_SECTIONS, "nms") if has_own_nms else FITTED_SECTIONS))
    draft.tree = {"version": 1} | {key: value for key, value in draft.tree.items() if value is not None}
    draft.outputs, draft.warnings = (), []
    draft.header = f"From {name} and its graph."
    if regularize:
        draft.set("angle.regularize", True, stated.comments.get("angle.regularize"))
    return draft


def assume_nms(draft: Draft, has_queries: bool) -> None:
    """Give a draft that has no NMS the usual one."""
    if "nms" not in draft.tree:
        usual = _NO_NMS if has_queries else _ROTATED_NMS if "angle" in draft.tree["tensors"] else _USUAL_NMS
        draft.assume(
            "nms", usual, "the model has no NMS, so the usual method and thresholds are assumed", "not_in_graph"
        )


def apply_selection(draft: Draft, selection: Selection) -> None:
    """Give the draft the tail's own settings. A tail that neither suppresses nor caps leaves NMS to the config."""
    if not selection.settings:
        return
    settings = {key: value for key, value in selection.settings.items() if value is not None}
    if not selection.has_threshold:
        settings["nms.score_threshold"] = draft.tree["nms"]["score_threshold"]
    if settings["nms.method"] == "none" and settings.keys().isdisjoint(CAPS):
        del settings["nms.method"]
        draft.override({"scores.background": None} | settings)
    else:
        draft.override({"scores.background": None, "nms": None} | settings)
        draft.comments["nms"] = "the model's own" + ("" if selection.has_threshold else ", but for the threshold")


def for_finished_outputs(reference: Reference, selection: Selection, classes: int) -> Draft | None:
    """Return the config that reads the tail's finished outputs, if they hold all that its rows do."""
    form, draft = selection.form, deepcopy(reference.draft)
    tensors = draft.tree["tensors"]
    extras = {*tensors, *map(str, tensors.get("fields", ()))} & {"angle", "keypoints", "mask_coefficients"}
    if not {"boxes", "scores", *extras} <= form.fields.keys() or (classes > 1 and "class_ids" not in form.fields):
        return None
    columns: dict[str, list[Any]] = {name: [None] * width for name, width in form.widths.items()}
    for role, field in form.fields.items():
        columns[field.name][field.start : field.stop] = [None if role == "rows" else role] * (field.stop - field.start)
    columns = {name: roles for name, roles in columns.items() if any(roles)}
    if not (settings := tensor_settings(columns, {name: {"name": name} for name in columns})):
        return None
    draft.override(dict.fromkeys(("tensors", "anchors", "decode", "scores", "nms")))
    draft.set("tensors", settings["tensors"] | ({"count": {"name": form.count}} if form.count else {}))
    draft.set("decode", {"type": "decoded", **form.fields["boxes"].keys})
    draft.set("nms", {"method": "none", "score_threshold": reference.draft.tree["nms"]["score_threshold"]})
    if prototypes := tensors.get("prototypes"):
        draft.set("tensors.prototypes", prototypes | {"name": reference.sources[prototypes["name"]][0]})
    if "keypoints" in form.fields:
        draft.set("keypoints", form.fields["keypoints"].keys)
    return draft


def mark_photo_pixels(draft: Draft, sized: Collection[str]) -> None:
    """Boxes that depend on an input of the photo's size are in the photo's pixels. The probes gave the input's."""
    tensors = dict(tensor_entries(draft.tree))
    boxes = [entry["name"] for key, entry in tensors.items() if key.startswith(("tensors.boxes", "tensors.fused"))]
    is_in_pixels = draft.tree["decode"]["type"] == "decoded" and draft.tree["decode"].get("unit", "pixels") == "pixels"
    if boxes[0] in sized and is_in_pixels:
        draft.set("decode.unit", "image_pixels")
        draft.tree.get("keypoints", {}).pop("unit", None)


def finish(draft: Draft, quantization: Callable[[str], Quantization | None], names: Sequence[str]) -> None:
    """Give each tensor the model's own scale, ignore the rest of `names`, and leave defaults out."""
    entries = [entry for _, entry in tensor_entries(draft.tree)]
    for entry in entries:
        entry["quantization"] = plain(quantization(entry["name"]))
    if others := [name for name in names if name not in (entry["name"] for entry in entries)]:
        draft.assume("tensors.ignore", others, f"the results leave out {', '.join(others)}.", "no_role")
    config = config_of(draft)
    for section in FITTED_SECTIONS:
        keys = draft.tree[section] = plain(getattr(config, section)) or {}
        lists = {key: value for key, value in keys.items() if key in _WITHOUT_LIST and isinstance(value, list)}
        keys |= {key: value[0] for key, value in lists.items() if len(value) == 1 and section != "anchors"}
    # These are spelled out even where they are defaults, since people look for them.
    draft.set("decode.format", config.decode.format)
    draft.set("scores.activation", config.scores.activation)
    for _, entry in tensor_entries(draft.tree):
        entry.get("quantization", {}).setdefault("zero_point", 0)
    for key in draft.arrays:
        draft.set(key, f"{key}.npy")
    draft.tree = {key: value for key, value in draft.tree.items() if value}
