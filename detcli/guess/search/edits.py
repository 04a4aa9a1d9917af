"""A recipe's neighbours: the same with one setting changed."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

import numpy as np
from msgspec.structs import replace

from detcli.config import anchors as generators
from detcli.config import decode as decoders
from detcli.config.anchors import AnchorSpec
from detcli.config.values import BoxFormat, Quantization, Size, Step, Unit
from detcli.core.geometry.boxes import is_centred, is_y_first
from detcli.errors import DetcliError
from detcli.guess.boxes.calibrate import measured_divisors, with_divisors
from detcli.guess.boxes.families import Recipe, other_decodes, swapped, with_rounded_anchors
from detcli.guess.boxes.pyramid import Pyramid
from detcli.guess.search.agreement import Evidence
from detcli.readers.tensors.formats import read_array

_SIDES = np.array([300, *range(32, 2049, 16)])  # of the inputs that are tried


def edited_decodes(recipe: Recipe, evidence: Evidence | None, quantized: bool = False) -> Iterator[Recipe]:
    """Where the codes are `quantized`, a slip in their scale is likelier than the scales that `evidence` measures."""
    own = recipe.decode
    if recipe.anchors is None:
        return
    edits: list[Any] = [swapped(own)]
    if isinstance(own, decoders.Distance):
        edits.append(replace(own, unit="pixels" if own.unit == "strides" else "strides"))
    if isinstance(own, decoders.Yolo):
        edits.append(replace(own, size="exp" if own.size == "square" else "square"))
        edits += [replace(own, scale_x_y=(spread,)) for spread in (1.0, 2.0)]
    if isinstance(own, decoders.Offsets):
        centred, corners = ("cycxhw", "yxyx") if is_y_first(own.format) else ("cxcywh", "xyxy")
        kept: dict[str, Any] = {"scales": own.scales, "variances": own.variances, "per_class": own.per_class}
        kinds: list[Any] = [decoders.CenterSize, decoders.Linear, decoders.CornerSize]
        edits += [
            kind(format=corners if kind is decoders.CornerSize else centred, **kept)
            for kind in kinds
            if not isinstance(own, kind)
        ]
        edits += [swapped(each) for each in edits[1:] if isinstance(each, decoders.CenterSize)]
        edits.append(replace(own, scales=None, variances=None))
        # On guessed anchors, other scales would only make up for wrong sizes.
        if evidence and not recipe.source and (measured := measured_divisors(evidence)) is not None:
            decode = with_divisors(own, measured, evidence.coder)
            yield replace(recipe, decode=decode, penalty=recipe.penalty + 0.012 + 0.1 * quantized, preset=None)
    for decode in edits:
        yield replace(recipe, decode=decode, penalty=recipe.penalty + 0.012, preset=None)
    yield from other_decodes(recipe)


def edited_anchors(recipe: Recipe) -> Iterator[Recipe]:
    for anchors in _other_anchors(recipe.anchors):
        yield replace(recipe, anchors=anchors)
    if recipe.anchors and recipe.anchors.quantization and not isinstance(recipe.anchors, generators.FileAnchors):
        with suppress(DetcliError):
            yield from with_rounded_anchors(replace(recipe, anchors=replace(recipe.anchors, quantization=None)))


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


def on_pyramid(recipe: Recipe, pyramid: Pyramid) -> Iterator[Recipe]:
    """Yield the recipe's own kind of anchors at a pyramid's input size, and on its grids."""
    own, resized = recipe.anchors, replace(recipe, input_size=pyramid.input_size)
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
    strides = pyramid.strides
    if not strides:
        return []
    # A level of one cell shows only a least stride.
    strides = tuple(
        2 * max(strides[:at])
        if at and stride <= max(strides[:at]) and pyramid.levels[at].count == pyramid.per_cell[at]
        else stride
        for at, stride in enumerate(strides)
    )
    cells = -(-_SIDES[:, None] // np.array(strides))
    sides = _SIDES[np.argwhere((cells * pyramid.per_cell) @ cells.T == rows)]
    shapes = np.log(sides[:, 0] / sides[:, 1])
    own = abs(np.log(pyramid.input_size.width / pyramid.input_size.height))
    order = np.argsort(np.minimum(abs(shapes), abs(abs(shapes) - own)), kind="stable")
    return [Size(*pair) for pair in sides[order[abs(shapes[order]) < 1.2][:5]].tolist()]
