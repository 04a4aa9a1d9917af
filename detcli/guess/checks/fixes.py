"""A fix's keys in groups, and the name of the fault that each group fixes."""

import re

from detcli.config import decode as decoders
from detcli.config.changes import plain
from detcli.config.flow import flow
from detcli.config.schema import Config
from detcli.config.tensors import Role, Tensor
from detcli.core.geometry.boxes import is_centred, is_y_first
from detcli.guess.checks.findings import Fix

# In the order in which they are reported. A key belongs to the group whose pattern matches most of it.
_GROUPS = {
    "names": r"tensors\..*\.(name|index)",
    "layout": r"tensors\..*\.(layout|shape|dtype|channels|byte_order)",
    "roles": r"tensors|masks",
    "quantization": r"tensors\..*quantization",
    "activation": r"scores\.(objectness_)?activation",
    "scores": r"scores",
    "input_size": r"model\.input_size",
    "resize": r"model\.(resize|rounding)",
    "labels": r"model",
    "format": r"decode\.format",
    "decode": r"decode",
    "anchors": r"anchors|compat|tensors\..*\.stride",
    "keypoints": r"keypoints",
    "angle": r"angle",
    "nms": r"nms",
    "clipping": r"",
}
_NAMES = {
    "keypoints": "the keypoints are decoded wrongly",
    "angle": "the angle is decoded wrongly",
    "clipping": "the boxes are clipped differently",
}
_SINGLE_COLUMNS: dict[Role, str] = {"objectness": "an objectness", "class_ids": "a class id", "angle": "an angle"}
_CORNERS = {True: "corners are read as centres", False: "centres are read as corners"}  # by what is assumed


def grouped(fix: Fix) -> list[Fix]:
    """Sections that come or go need each other, and so form one group."""
    joined = {"anchors": "decode"} if "decode" in fix else {}
    joined |= {"keypoints": "roles"} if {"tensors", "tensors.fields"} & fix.keys() else {}
    groups: dict[str, Fix] = {name: {} for name in _GROUPS}
    for key, value in fix.items():
        groups[joined.get(key) or _group(key)][key] = value
    return [dict(sorted(group.items(), key=lambda item: item[0] in joined)) for group in groups.values() if group]


def _group(key: str) -> str:
    return max(_GROUPS, key=lambda name: match.end() if (match := re.match(_GROUPS[name], key)) else -1)


def fault_code(fix: Fix) -> str:
    """Return the code of the fault that a group of keys fixes, such as `wrong_anchors`."""
    return f"wrong_{_group(next(iter(fix)))}"


def name_fault(old: Config, new: Config, fix: Fix) -> str:
    """Return what is wrong in `old`, in a few words, given a group of the keys in which `new` differs."""
    match group := _group(next(iter(fix))):
        case "names":
            return _of_names(old, new)
        case "layout":
            return _of_layout(old, new)
        case "roles":
            return _of_roles(old, new)
        case "quantization":
            return _of_quantization(old, new)
        case "anchors":
            return _of_anchors(old, new)
        case "format" | "decode":
            return _of_decode(group, old.decode, new.decode)
        case "activation":
            return _of_activation(old, new, fix)
        case "scores" if old.scores.background != new.scores.background:
            return _of_background(old, new)
        case "resize" if old.model.resize != new.model.resize:
            return f"the letterbox is wrong: the photos were resized by {new.model.resize}, not {old.model.resize}"
    return _NAMES.get(group) or "; ".join(_of_setting(key, old, new) for key in fix)


def _of_setting(key: str, old: Config, new: Config) -> str:
    section, name = key.split(".")
    before, after = (getattr(getattr(config, section), name) for config in (old, new))
    before, after = (str(each) if name == "input_size" else flow(plain(each)) for each in (before, after))
    words = {"method": "NMS method", "iou_threshold": "NMS IoU threshold", "rounding": "letterbox's rounding"}
    return f"the {words.get(name, name.replace('_', ' '))} is wrong: it should be {after}, not {before}"


def _pairs(old: Config, new: Config) -> list[tuple[Tensor, Tensor]]:
    return list(zip(old.tensors.all(), new.tensors.all(), strict=False))


def _of_names(old: Config, new: Config) -> str:
    before, after = ({tensor.name for tensor in side} for side in zip(*_pairs(old, new), strict=True))
    return "the tensors' names are in the wrong places" if before == after else "the tensors have other names"


def _of_layout(old: Config, new: Config) -> str:
    before, after = next(((a.layout, b.layout) for a, b in _pairs(old, new) if a.layout != b.layout), ("", ""))
    if {before, after} == {"NC", "CN"}:
        return f"a tensor is transposed: its layout is {after}, not {before}"
    return f"{after} is read as {before}" if after else "a tensor's shape, type or number of channels is wrong"


def _of_quantization(old: Config, new: Config) -> str:
    changed = [(a, a.quantization, b.quantization) for a, b in _pairs(old, new) if a.quantization != b.quantization]
    titles = " and ".join(tensor.title for tensor, _, _ in changed[:4]) + (" and others" if changed[4:] else "")
    scales = [(a.scale, b.scale) for _, a, b in changed if a and b and a.scale != b.scale]
    if any(before is None for _, before, _ in changed):
        return f"the scale of {titles} is missing"
    if scales and {a for a, _ in scales} == {b for _, b in scales}:
        return f"the scales of {titles} are exchanged"
    return f"the {'scale' if scales else 'zero point'} of {titles} is wrong"


def _of_roles(old: Config, new: Config) -> str:
    for role, name in _SINGLE_COLUMNS.items():
        if new.tensors.has(role) and not old.tensors.has(role):
            return f"{name} is taken for a class"
    if old.tensors.has("objectness") and not new.tensors.has("objectness"):
        return "something else is taken for an objectness"
    return "the tensors or their columns have the wrong roles"


def _of_background(old: Config, new: Config) -> str:
    if old.scores.background and new.scores.background:
        return "the wrong column is taken for the background"
    return "a class is taken for the background" if old.scores.background else "a background is taken for a class"


def _of_activation(old: Config, new: Config, fix: Fix) -> str:
    before, after = old.scores.activation, new.scores.activation
    if "scores.activation" not in fix:
        return f"the sigmoid of the objectness is {'missing' if new.scores.squashes_objectness else 'applied twice'}"
    if "none" in (before, after):
        return f"the {after} is missing" if before == "none" else f"the {before} is applied twice"
    return f"the scores need a {after}, not a {before}"


def _of_decode(group: str, old: decoders.DecodeSpec, new: decoders.DecodeSpec) -> str:
    corners = _CORNERS[is_centred(old.format)]
    is_swapped = is_y_first(old.format) != is_y_first(new.format)
    if type(old) is not type(new):
        if isinstance(new, decoders.Decoded):
            return "the boxes are decoded already, and are decoded again"
        kinds = f"the decode type should be {new.__struct_config__.tag}, not {old.__struct_config__.tag}"
        if isinstance(old, decoders.Corners) and is_centred(new.format):
            kinds += f" ({corners})"
        return f"{kinds}, and x and y are swapped" if is_swapped else kinds
    if group == "format":
        faults = {corners: is_centred(old.format) != is_centred(new.format), "x and y are swapped": is_swapped}
        return " and ".join(fault for fault, applies in faults.items() if applies)
    names = [name for name in old.__struct_fields__ if name != "format" and getattr(old, name) != getattr(new, name)]
    if {"scales", "variances"} & set(names):
        return "the scales or variances are wrong"
    return f"decode.{' and decode.'.join(names)} {'is' if len(names) == 1 else 'are'} wrong"


def _of_anchors(old: Config, new: Config) -> str:
    before, after = (getattr(config.anchors, "format", None) for config in (old, new))
    if before and after and before != after:
        if is_centred(before) == is_centred(after):
            return "x and y are swapped in the anchors' file"
        return f"in the anchors' file, {_CORNERS[is_centred(before)]}"
    same_kind = type(old.anchors) is type(new.anchors)
    if same_kind and getattr(old.anchors, "offset", 0) != getattr(new.anchors, "offset", 0):
        return "the anchors' offset within their cell is wrong"
    return "the anchors are wrong"
