"""The usual ways to turn pixels into a model's input."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from detcli.config.convert import convert
from detcli.config.overrides import Tree, to_plain
from detcli.config.schema import Preprocess
from detcli.importers.draft import RARELY_STATED, Draft
from detcli.models.inputs import takes_pixels
from detcli.models.network import NetworkInput

_IMAGENET = Preprocess(mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))
_USUAL = (  # the commonest first
    Preprocess(mean=0, std=255),
    Preprocess(mean=127.5, std=127.5),
    Preprocess(mean=0, std=1),
    _IMAGENET,
    Preprocess(mean=(123, 117, 104), std=1),  # Caffe's
)
_NEAR = 0.1  # two scalings whose ranges differ by less than this share are taken for one


def stated_input(draft: Draft) -> Tree:
    """Return what a model's file states of its photos and labels, without what the importer only assumes."""
    stated = {}
    for section in {"model", "preprocess"} - draft.unknown.keys():
        values = draft.tree.get(section) or {}
        if section == "preprocess" and section in draft.tree:  # a stated section may leave its defaults out
            filled = asdict(convert(values, Preprocess))
            values = {key: value for key, value in filled.items() if key in values or key not in RARELY_STATED}
        stated[section] = {key: values[key] for key in values if f"{section}.{key}" not in draft.unknown}
    return stated


def usual_ways(input: NetworkInput, family: Preprocess | None, stated: Mapping[str, Any]) -> list[Preprocess]:
    """Return a way for each scaling that suits the input, the family's first. `stated` keys hold in all of them."""
    ways = list(_USUAL)
    if takes_pixels(input):
        ways = [Preprocess(mean=0, std=1)]
    elif quantization := input.quantization:  # its range was measured on prepared photos, so it is that of the pixels
        limits, scale = np.iinfo(input.dtype), quantization.scales[0]
        std = 255 / ((limits.max - limits.min) * scale)
        filling = Preprocess(mean=round((quantization.zero - limits.min) * scale * std, 3), std=round(std, 3))
        uneven = [way for way in _USUAL if isinstance(way.mean, tuple) and _near(way, filling)]
        ways = uneven or ([filling] if limits.bits == 8 else ways)
    if family:
        ways = [
            replace(with_channels(way, family.channels), pad=family.pad, interpolation=family.interpolation)
            for way in ways
        ]
        if input.dtype.startswith("float"):
            ways = [family, *(way for way in ways if not _near(way, family))]
    ways = [with_channels(way, stated.get("channels", way.channels)) for way in ways]
    return list(dict.fromkeys(convert(to_plain(way) | dict(stated), Preprocess) for way in ways))


def with_channels(way: Preprocess, channels: Any) -> Preprocess:
    """Return the same scaling of each colour, with the colours in this order."""
    if channels == way.channels:
        return way
    mean, std, pad = (each[::-1] if isinstance(each, tuple) else each for each in (way.mean, way.std, way.pad))
    return replace(way, channels=channels, mean=mean, std=std, pad=pad)


def other_channel_order(way: Preprocess) -> Preprocess:
    return with_channels(way, "bgr" if way.channels == "rgb" else "rgb")


def _near(one: Preprocess, other: Preprocess) -> bool:
    ends = [(np.array([[0], [255]]) - way.mean) / way.std for way in (one, other)]
    (low, high), (other_low, other_high) = ((each.min(), each.max()) for each in ends)
    return bool(abs(low - other_low) + abs(high - other_high) < _NEAR * (high - low))
