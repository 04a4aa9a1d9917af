"""The anchors that frameworks and published models have, placed on a pyramid; and any sizes as a config's anchors."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from detcli.config import anchors as generators
from detcli.config.anchors import AnchorSpec
from detcli.config.decode import DecodeSpec
from detcli.config.values import Step
from detcli.core.arrays import Array
from detcli.guess import known, penalties
from detcli.guess.boxes.coding import center_size
from detcli.guess.boxes.pyramid import Pyramid

# Widths and heights from the finest level, whether they come with YOLOv3's decode, and their penalty.
_YOLO_SIZES = {
    "YOLOv3 and YOLOv5": ("10 13 16 30 33 23 30 61 62 45 59 119 116 90 156 198 373 326", False, 0.0),
    "YOLOv4 and YOLOv7": ("12 16 19 36 40 28 36 75 76 55 72 146 142 110 192 243 459 401", False, penalties.YOLOV4),
    "YOLOv5 P6": ("19 27 44 40 38 94 96 68 86 152 180 137 140 301 303 264 238 542 436 615 739 380 925 792", False, 0.0),
    "YOLOv5-face": ("4 5 8 10 13 16 23 29 43 55 73 105 146 217 231 300 335 433", False, penalties.RARE_YOLO),
    "YOLOv3-tiny": ("10 14 23 27 37 58 81 82 135 169 344 319", True, 0.0),
    "YOLOv4-tiny": ("23 27 37 58 81 82 81 82 135 169 344 319", True, penalties.YOLOV4_TINY),
    "Yolo-FastestV2": (
        "12.64 19.39 37.88 51.48 55.71 138.31 126.91 78.23 131.57 214.55 279.92 258.87",
        False,
        penalties.RARE_YOLO,
    ),
}
_SSD_RATIOS = (1.0, 2.0, 0.5, 3.0, 0.3333)
_DEFAULT_BOX_SCALES = ((0.2, 0.95), (0.15, 0.9))  # of torchvision's SSDLite and its default

Prior = tuple[AnchorSpec, DecodeSpec, float, str]  # with a penalty, and the source of the sizes


def published_yolo_anchors(pyramid: Pyramid) -> Iterator[tuple[AnchorSpec, str, bool, float]]:
    """Yield the anchors that are as many as the pyramid's, with their source and the rest of their entry."""
    order = 1 if pyramid.levels[0].count >= pyramid.levels[-1].count else -1
    for name, (text, is_tiny, penalty) in _YOLO_SIZES.items():
        sizes = np.array(text.split(), float).reshape(-1, known.YOLO_ANCHORS, 2)[::order]
        if pyramid.per_cell == [known.YOLO_ANCHORS] * len(sizes):
            yield yolo_anchors(pyramid, sizes.reshape(-1, 2)), f"the published anchors of {name}", is_tiny, penalty


def unit_anchors(pyramid: Pyramid) -> AnchorSpec:
    layers = zip(pyramid.strides, pyramid.per_cell, strict=True)
    strides = tuple(stride for stride, per_cell in layers for _ in range(per_cell))
    return generators.MediaPipeAnchors(
        strides=strides, min_scale=1, max_scale=1, interpolated_scale_aspect_ratio=0, fixed_anchor_size=True
    )


def default_priors(pyramid: Pyramid) -> Iterator[Prior]:
    """Yield each framework's generator with its defaults, and the decode that goes with it."""
    per_cell = pyramid.per_cell
    if len(per_cell) >= 4:
        yield from _ssd_priors(pyramid)
    if len(per_cell) >= 3 and len(set(per_cell)) == 1 and per_cell[0] % 3 == 0:
        yield from _octave_priors(pyramid, per_cell[0] // 3)


def _ssd_priors(pyramid: Pyramid) -> Iterator[Prior]:
    where, per_cell = pyramid.placement, pyramid.per_cell
    for count, interpolated in product((5, 3), (1.0, 0.0)):
        if count + interpolated == per_cell[-1]:
            ssd = generators.SsdAnchors(
                aspect_ratios=_SSD_RATIOS[:count],
                interpolated_scale_aspect_ratio=interpolated,
                reduce_boxes_in_lowest_layer=per_cell[0] != per_cell[-1],
                **where,
            )
            yield ssd, center_size("cycxhw", known.SSD_VARIANCES), 0.0, "the defaults of TensorFlow's SSD generator"
    if set(per_cell) <= {4, 6}:
        ratios = tuple((2.0, 3.0)[: count // 2 - 1] for count in per_cell)
        decode = center_size("cxcywh", known.SSD_VARIANCES)
        for low, high in _DEFAULT_BOX_SCALES:
            boxes = generators.DefaultBoxAnchors(aspect_ratios=ratios, min_scale=low, max_scale=high, **where)
            yield boxes, decode, penalties.DEFAULT_BOXES, "torchvision's usual default boxes"


def _octave_priors(pyramid: Pyramid, octaves: int) -> Iterator[Prior]:
    """Three aspect ratios at each of a few scales, as RetinaNet has them."""
    where = pyramid.placement
    for scale, penalty in penalties.ANCHOR_SCALES.items():
        efficient = generators.EfficientDetAnchors(anchor_scale=scale, scales_per_octave=octaves, **where)
        yield efficient, center_size("cycxhw", known.NO_VARIANCES), penalty, "EfficientDet's usual anchors"
        multiscale = generators.MultiscaleAnchors(anchor_scale=scale, scales_per_octave=octaves, **where)
        yield multiscale, center_size("cycxhw", known.SSD_VARIANCES), penalty, "TensorFlow's usual multiscale anchors"
    sides = [4 * pyramid.levels[0].stride[0] * 2**level for level in range(len(pyramid.levels))]
    sizes = tuple(tuple(float(int(side * 2 ** (step / octaves))) for step in range(octaves)) for side in sides)
    torch = generators.AnchorGeneratorAnchors(sizes=sizes, aspect_ratios=((0.5, 1.0, 2.0),) * len(sizes), **where)
    yield torch, center_size("cxcywh", known.NO_VARIANCES), 0.0, "torchvision's usual RetinaNet anchors"


def yolo_anchors(pyramid: Pyramid, sizes: Array) -> AnchorSpec:
    pairs = tuple(tuple((width, height) for width, height in level.tolist()) for level in pyramid.by_level(sizes))
    return generators.YoloAnchors(sizes=pairs, order="anchor" if pyramid.anchor_major else "cell", **pyramid.placement)


def prior_boxes(pyramid: Pyramid, sizes: Array, steps: Sequence[tuple[float, float, float]], clip: bool) -> AnchorSpec:
    """Return prior boxes with these sizes. `steps` has each level's step across, step down and offset."""
    squares, others = [], []
    for at, (level, own) in enumerate(zip(pyramid.levels, pyramid.by_level(sizes), strict=True)):
        (across, down, offset), (widths, heights) = steps[at], map(tuple, own.T.tolist())
        even = np.allclose((across, down), pyramid.even_steps[at][:2], 1e-6)
        place: dict[str, Any] = {"stride": pyramid.strides[at]} if pyramid.strides else {"grid": level.grid}
        place |= {"step": None if even else Step(across, down), "offset": offset}
        squares.append(generators.PriorBoxLayer(**place, clip=clip or None, min_sizes=widths))
        others.append(generators.ClusteredLayer(**place, clip=clip, widths=widths, heights=heights))
    if (sizes == np.round(sizes[:, ::-1])).all() and all(offset == 0.5 for *_, offset in steps):
        return generators.PriorBoxAnchors(layers=tuple(squares))
    return generators.ClusteredAnchors(layers=tuple(others))
