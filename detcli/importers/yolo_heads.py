"""YOLO's anchor-based heads, as Darknet and OpenVINO describe them, into a config."""

import msgspec

from detcli.config.values import Count, Index, Positive, Size
from detcli.errors import DetcliError
from detcli.importers.attributes import Attributes
from detcli.importers.draft import Draft
from detcli.importers.source import grids_or_strides


class YoloHead(msgspec.Struct, kw_only=True):
    origin: str  # the layer that gives its tensor
    grid: Size
    sizes: list[list[float]]  # each anchor's width and height, in input pixels
    classes: int
    scale_x_y: float = 1.0


def anchor_sizes(layer: Attributes, grid: Size, size: Size, *, in_cells: bool) -> list[list[float]]:
    """Return the anchors that a head's mask picks, or else its first `num`."""
    numbers = layer.several("anchors", Positive)
    mask = layer.several("mask", Index) or range(layer.one("num", Count, 1))
    last = mask[-1] if isinstance(mask, range) else max(mask)
    if len(numbers) % 2 or last >= len(numbers) // 2:
        raise DetcliError(
            f"{layer.place}: expected a width and a height for anchor {last}, but anchors has {len(numbers)} numbers."
        )
    across, down = (size.width / grid.width, size.height / grid.height) if in_cells else (1, 1)
    return [[numbers[2 * index] * across, numbers[2 * index + 1] * down] for index in mask]


def yolo_draft(heads: list[YoloHead], size: Size) -> Draft:
    if len({head.classes for head in heads}) > 1:
        raise DetcliError(f"the heads have different numbers of classes: {', '.join(str(h.classes) for h in heads)}.")
    tree = {
        "version": 1,
        "compat": "caffe",
        "model": {"input_size": {"width": size.width, "height": size.height}},
        "tensors": {
            "fused": [{"name": f"output{index}", "layout": "CHW"} for index in range(len(heads))],
            "fields": ["boxes", "objectness", "scores"],
        },
        "decode": {"type": "yolo"},
        "scores": {"activation": "sigmoid"},
        "nms": {"method": "regular", "score_threshold": 0.25, "iou_threshold": 0.45},
    }
    draft = Draft(tree=tree, columns=(heads[0].classes,))
    levels = grids_or_strides([head.grid for head in heads], size)
    draft.set("anchors", {"type": "yolo", **levels, "sizes": [head.sizes for head in heads]})
    spreads = [head.scale_x_y for head in heads]
    if set(spreads) != {1}:
        draft.set("decode.scale_x_y", spreads if len(set(spreads)) > 1 else spreads[0])
    draft.comments["compat"] = "as in Darknet, a score must exceed the threshold"
    draft.comments["nms"] = "the file has no thresholds; these are the ones that Darknet's detector starts with"
    for index, head in enumerate(heads):
        shape = [len(head.sizes) * (5 + head.classes), head.grid.height, head.grid.width]
        draft.comments[f"tensors.fused.{index}"] = f"{head.origin}, {shape}"
    return draft
