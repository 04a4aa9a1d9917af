"""A coding's neighbours: the same with one setting changed."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

import numpy as np
from msgspec.structs import replace

from detcli.config import anchors as generators
from detcli.config.anchors import AnchorSpec
from detcli.config.values import BoxFormat, Quantization, Size, Step, Unit
from detcli.core.geometry.boxes import is_centred
from detcli.errors import DetcliError
from detcli.guess import penalties
from detcli.guess.boxes.coding import BoxCoding, swapped, with_rounded_anchors
from detcli.guess.boxes.families import family_of, other_decodes
from detcli.guess.boxes.pyramid import Pyramid
from detcli.readers.tensors.formats import read_array

_SIDES = np.array([300, *range(32, 2049, 16)])  # of the inputs that are tried
_MOST_OBLONG = 1.2  # the logarithm of their aspect ratio


def edited_decodes(coding: BoxCoding) -> Iterator[BoxCoding]:
    if coding.anchors is None:
        return
    for decode in (swapped(coding.decode), *family_of(coding.decode).edits(coding.decode)):
        yield coding.but(penalties.EDITED_DECODE, decode=decode, preset=None)
    yield from other_decodes(coding)


def edited_anchors(coding: BoxCoding) -> Iterator[BoxCoding]:
    own = coding.anchors
    yield from (coding.but(anchors=anchors) for anchors in _other_anchors(own))
    if own and own.quantization and not isinstance(own, generators.FileAnchors):
        with suppress(DetcliError):
            if rounded := with_rounded_anchors(coding.but(anchors=replace(own, quantization=None))):
                yield rounded


def _other_anchors(own: AnchorSpec | None) -> Iterator[AnchorSpec]:
    if isinstance(own, generators.PointAnchors):
        yield from (replace(own, offset=offset) for offset in (0.0, 0.5))
    elif isinstance(own, generators.YoloAnchors):
        yield replace(own, order="cell" if own.order == "anchor" else "anchor")
        yield replace(own, sizes=own.sizes[::-1])
        yield replace(own, sizes=tuple(level[::-1] for level in own.sizes))
        yield replace(own, sizes=tuple(tuple(pair[::-1] for pair in level) for level in own.sizes))
    elif isinstance(own, generators.Layered):
        yield from (replace(own, layers=layers) for layers in _other_layers(own.layers))
    elif isinstance(own, generators.FileAnchors):
        yield from (replace(own, format=name) for name in get_args(BoxFormat))
        yield from (replace(own, unit=unit) for unit in get_args(Unit))
        yield from _with_a_scale(own)
    if isinstance(own, generators.Levels):
        yield replace(own, strides=own.strides[::-1], grids=own.grids[::-1])


def _other_layers(layers: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    settings: list[dict[str, Any]] = [{"offset": 0.5}, {"clip": False}]
    if isinstance(layers[0], generators.PriorBoxLayer):
        settings += [{key: value} for key in ("min_max_aspect_ratios_order", "flip") for value in (True, False)]
        settings.append({"scale_all_sizes": True})
    yield layers[::-1]
    yield from (tuple(replace(layer, **setting) for layer in layers) for setting in settings)
    if isinstance(layers[0], generators.ClusteredLayer):
        yield tuple(replace(layer, widths=layer.heights, heights=layer.widths) for layer in layers)
    if any(at.step and at.stride in (at.step.width, at.step.height) for at in layers):
        yield tuple(replace(at, step=Step(at.stride, at.stride)) if at.step and at.stride else at for at in layers)
    else:
        yield tuple(replace(layer, step=None) for layer in layers)


def _with_a_scale(own: generators.FileAnchors) -> Iterator[AnchorSpec]:
    """Anchors cover the input evenly, so their mean centre is its middle."""
    stored = read_array(own.path) if own.path.lower().endswith(".npy") and not own.quantization else np.empty(0)
    if stored.dtype.kind in "iu" and stored.shape[-1:] == (4,) and stored.size:
        zero = int(np.iinfo(stored.dtype.name).min) if stored.dtype.itemsize == 1 else 0
        centre = float(stored[..., : 2 if is_centred(own.format or "cxcywh") else 4].mean()) - zero
        scale = 1.0 if own.unit == "pixels" else float(f"{0.5 / max(centre, 1):.4g}")
        yield replace(own, quantization=Quantization(scale=scale, zero_point=zero))


def on_pyramid(coding: BoxCoding, pyramid: Pyramid) -> Iterator[BoxCoding]:
    """Yield the coding's own kind of anchors at a pyramid's input size, and on its grids."""
    own, resized = coding.anchors, replace(coding, input_size=pyramid.input_size)
    yield resized
    if isinstance(own, generators.Levels):
        placed = replace(own, **{"strides": (), "grids": ()} | pyramid.placement)
        if isinstance(placed, generators.PointAnchors):
            placed = replace(placed, per_cell=pyramid.per_cell[0])
        yield replace(resized, anchors=placed)
    elif isinstance(own, generators.Layered) and len(own.layers) == len(pyramid.strides):
        pairs = zip(own.layers, pyramid.strides, strict=True)
        layers = tuple(replace(layer, stride=stride, grid=None) for layer, stride in pairs)
        yield replace(resized, anchors=replace(own, layers=layers))


def fitting_sizes(pyramid: Pyramid, rows: int) -> list[Size]:
    """Return the inputs at which a pyramid's strides give this many rows, those nearest to its shape first."""
    strides = list(pyramid.strides)
    if not strides:
        return []
    for at, level in enumerate(pyramid.levels[1:], 1):
        coarsest = max(pyramid.strides[:at])
        if level.count == level.per_cell and strides[at] <= coarsest:  # a level of one cell shows only a least stride
            strides[at] = 2 * coarsest
    cells = -(-_SIDES[:, None] // np.array(strides))
    sides = _SIDES[np.argwhere((cells * pyramid.per_cell) @ cells.T == rows)]
    shapes = np.log(sides[:, 0] / sides[:, 1])
    own = abs(np.log(pyramid.input_size.width / pyramid.input_size.height))
    order = np.argsort(np.minimum(abs(shapes), abs(abs(shapes) - own)), kind="stable")
    return [Size(*pair) for pair in sides[order[abs(shapes[order]) < _MOST_OBLONG][:5]].tolist()]
