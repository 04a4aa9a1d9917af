"""Faults made mechanically: each key of a config, changed to each of its other plausible values."""

from itertools import permutations
from typing import get_args

import msgspec
from msgspec import inspect

from detcli.config.changes import plain
from detcli.config.decode import DecodeSpec
from detcli.config.tensors import Tensor
from detcli.config.values import Section, Size

# What tensors cannot show: the resize mode, the class offset, NMS, and the absolute size of custom anchors.
_SECTIONS = ("model", "tensors", "anchors", "decode", "scores", "keypoints", "angle", "masks")
_UNSEEN = {"resize", "rounding", "class_offset", "labels", "crop", "regularize"}
_ANCHOR_SIZES = {"min_sizes", "max_sizes", "widths", "heights"}
_UNSET = {
    "background": [0, "last"],
    "objectness_activation": ["none", "sigmoid"],
    "variances": [[0.1, 0.1, 0.2, 0.2], [1, 1, 1, 1]],
    "scales": [{"x": 10, "y": 10, "w": 5, "h": 5}],
}


def mutations(config):
    """Yield overrides, each of which changes one key."""
    for section in _SECTIONS:
        if (value := getattr(config, section)) is not None and (section != "angle" or config.tensors.has("angle")):
            yield from _of_section(section, value)
    tensors = list(_tensors(config))
    for (key, tensor), (other_key, other) in permutations(tensors, 2):
        if key < other_key and (
            key.split(".")[1] == other_key.split(".")[1] or key[-1] == other_key[-1] or len(tensors) < 4
        ):
            yield {f"{key}.name": other.name, f"{other_key}.name": tensor.name}
            if tensor.quantization and other.quantization:
                yield {f"{key}.quantization": _whole(other), f"{other_key}.quantization": _whole(tensor)}
    # Exports differ in the layout and the quantization of all their heads at once.
    for name in ("layout", "quantization.scale", "quantization.zero_point") if len(tensors) > 1 else ():
        each = [[fix for fix in _of_section(key, tensor) if f"{key}.{name}" in fix] for key, tensor in tensors]
        for fixes in zip(*filter(None, each), strict=False):
            yield {key: value for fix in fixes for key, value in fix.items()}


def _whole(tensor):
    return {"zero_point": 0} | plain(tensor.quantization)


def _tensors(config):
    roles = [role for role, _ in config.tensors.by_role()]
    for at, (role, tensor) in enumerate(config.tensors.by_role()):
        yield f"tensors.{role}" + f".{at - roles.index(role)}" * (roles.count(role) > 1), tensor


def _of_section(key, section):
    for field in inspect.type_info(type(section)).fields:
        name, value = field.name, getattr(section, field.name)
        if name in _UNSEEN or (key, name) == ("masks", "size"):
            continue
        if isinstance(value, Section) and not isinstance(value, Size) and name != "scales":
            yield from _of_section(f"{key}.{name}", value)
        if isinstance(value, tuple) and value and isinstance(value[0], Section) and name != "fields":
            # The first and the last of several heads or layers stand for them all.
            for at in sorted({0, len(value) - 1}):
                yield from _of_section(
                    f"{key}.{name}" + f".{at}" * (len(value) > 1 or not isinstance(value[0], Tensor)), value[at]
                )
        for other in _other_values(key, name, value, field.type):
            if other != plain(value):
                yield {f"{key}.{name}": other}
    if key == "decode":
        for kind in (kind for kind in get_args(DecodeSpec) if kind is not type(section)):
            formats = _choices(next(each.type for each in inspect.type_info(kind).fields if each.name == "format"))
            box_format = next(
                (
                    each
                    for each in (section.format, *formats)
                    if each in formats and ("y" in each[:2]) == (section.format[:2] in ("yx", "cy"))
                ),
                formats[0],
            )
            kept = {
                name: plain(getattr(section, name))
                for name in ("scales", "variances")
                if getattr(section, name, None) and name in kind.__struct_fields__
            }
            yield {"decode": {"type": kind.__struct_config__.tag, "format": box_format} | kept}


def _choices(kind):
    members = kind.types if isinstance(kind, inspect.UnionType) else [kind]
    return [value for member in members if isinstance(member, inspect.LiteralType) for value in member.values]


def _other_values(key, name, value, kind):
    if name == "input_size":
        sizes = [(value.height, value.width), (640, 640), (320, 320), (416, 416), (640, 480)]
        return [{"width": width, "height": height} for width, height in sizes]
    if name == "fields" and value:
        fields = plain(value)
        without = [field for field in fields if field != "objectness"]
        gated = [field for each in without for field in ["objectness"] * (each == "scores") + [each]]
        return [
            fields[::-1],
            without,
            gated,
            *([*fields[:at], fields[at + 1], fields[at], *fields[at + 2 :]] for at in range(len(fields) - 1)),
        ]
    if name == "name":
        return ["another"]
    if name in ("offset", "label_offset") and "quantization" not in key and not isinstance(value, Section):
        return [value - 1, value + 1] if name == "label_offset" else [0, 0.5] if "anchors" in key else [0, -0.5, 0.5]
    if name == "zero_point":
        return [] if isinstance(value, tuple) else [-value, 0, value + 128, value - 128]
    if name == "scales" and isinstance(value, Section):
        x, y, w, h = msgspec.structs.astuple(value)
        return [None, *(dict(zip("xywh", each, strict=True)) for each in _rescaled([x, y, w, h]))]
    if name == "variances" and value:
        return [None, *_rescaled(list(value))]
    if value is None or value == ():
        return _UNSET.get(name, []) if key in ("scores", "decode") else []
    if isinstance(value, bool):
        return [not value]
    if choices := _choices(kind):
        return choices
    if isinstance(value, int | float):
        return [
            value * 2,
            value // 2 if isinstance(value, int) else value / 2,
            *([value - 1] * (name in ("count", "bins"))),
        ]
    if name == "background":
        return [None, 0, "last"]
    if name in ("scale", "scale_x_y"):
        return [[each * factor for each in value] for factor in (2, 0.5)]
    if isinstance(value, tuple) and name not in ("shape", "ignore"):
        items = plain(value)
        return [items[::-1], *([] if name in _ANCHOR_SIZES else [items[:-1], items[1:]])]
    return [None] if name == "quantization" else []


def _rescaled(values):
    """Return four scales or variances doubled, halved, with the centre's and the size's exchanged, and all alike."""
    return [
        [2 * each for each in values],
        [each / 2 for each in values],
        values[2:] + values[:2],
        values[:2] * 2,
        values[2:] * 2,
    ]
