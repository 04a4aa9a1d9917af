"""Prior boxes as Caffe, OpenVINO and Paddle make them: normalised corners, a layer at a time.

The order of the float32 steps is each framework's own, since the results are equal to the bit.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from detcli.config import anchors as spec
from detcli.config.compat import PriorRules
from detcli.config.schema import AnchorConfig
from detcli.config.values import Size
from detcli.core.anchors.grids import cell_indices, find_level, floats, head_strides, lay_out, populate, stretch
from detcli.core.anchors.table import Anchors, Level, normalize
from detcli.core.arrays import Array, Floats
from detcli.core.geometry.boxes import to_xyxy
from detcli.errors import DetcliError

L = TypeVar("L", bound=spec.Layer)
_SAME_RATIO = 1e-6


def prior_box(source: spec.PriorBoxAnchors, config: AnchorConfig) -> Anchors:
    rules, size = config.rules.priors, config.model.input_size
    levels = _levels(source.layers, config, lambda layer: _count_shapes(layer, rules))
    centred = all(layer.clip_sizes and not layer.clip for layer in source.layers)
    boxes = []
    for layer, level in zip(source.layers, levels, strict=True):
        shapes = (*_centres(layer, level, rules.derived_step_centres), *_shapes(layer, rules, size))
        if layer.clip_sizes:
            rows = normalize(lay_out(level, *shapes), size).clip(0, 1)
            rows = rows if centred else to_xyxy(rows, "cxcywh")
        else:
            rows = _normalised(level, size, rules.normalise, *shapes)
        boxes.append(rows.clip(0, 1) if layer.clip else rows)
    return _joined(source.layers, levels, boxes, centred)


def density_prior_box(source: spec.DensityAnchors, config: AnchorConfig) -> Anchors:
    rules = config.rules.priors

    def count(layer: spec.DensityLayer) -> int:
        return len(_dense_ratios(layer, rules)) * sum(density**2 for density in layer.densities)

    levels, size = _levels(source.layers, config, count), config.model.input_size
    centred = all(layer.origin == "corner" and not layer.clip for layer in source.layers)
    boxes = []
    for layer, level in zip(source.layers, levels, strict=True):
        if layer.origin == "corner":
            rows = normalize(_dense_from_corners(layer, level, rules), size)
            rows = rows if centred else to_xyxy(rows, "cxcywh")
        else:
            rows = _dense(layer, level, rules, size)
            # Whatever `clip` says, the near corner is at least 0 and the far one at most 1.
            rows = np.hstack([np.maximum(rows[:, :2], 0), np.minimum(rows[:, 2:], 1)])
        boxes.append(rows.clip(0, 1) if layer.clip else rows)
    return _joined(source.layers, levels, boxes, centred)


def clustered(source: spec.ClusteredAnchors, config: AnchorConfig) -> Anchors:
    """Only OpenVINO has this operator, so its rules hold under any compat: it divides, and clips by default."""
    levels = _levels(source.layers, config, lambda layer: len(layer.widths))
    boxes = []
    for layer, level in zip(source.layers, levels, strict=True):
        shapes = (*_centres(layer, level, False), floats(layer.widths), floats(layer.heights))
        rows = _normalised(level, config.model.input_size, "divide", *shapes)
        boxes.append(rows if layer.clip is False else rows.clip(0, 1))
    return _joined(source.layers, levels, boxes)


def expand_ratios(ratios: Sequence[float], flip: bool) -> list[float]:
    """Return 1, then each ratio that is not yet listed, with `flip` followed by its inverse."""
    listed = [1.0]
    for ratio in floats(ratios):
        if not (np.abs(floats(listed) - ratio) < _SAME_RATIO).any():
            listed += [ratio, np.float32(1) / ratio] if flip else [ratio]
    return listed


def _levels(layers: Sequence[L], config: AnchorConfig, per_cell: Callable[[L], int]) -> tuple[Level, ...]:
    """Return each layer's level, whose stride is the step between its centres."""
    size, heads = config.model.input_size, head_strides(config)
    if heads and len(heads) != len(layers):
        raise DetcliError(f"anchors.layers has {len(layers)} layers, but the tensors have {len(heads)} strides.")
    levels = []
    for at, layer in enumerate(layers):
        key = f"anchors.layers.{at}"
        if heads and layer.stride not in (None, heads[at]):
            raise DetcliError(
                f"{key}.stride is {layer.stride}, but its tensor's stride is {heads[at]}.",
                "give the strides in one place.",
            )
        grid = find_level(size, heads[at] if heads else layer.stride, layer.grid, key).grid
        step = _given_step(layer)
        if step is None:
            step = floats([size.width, size.height]) / floats([grid.width, grid.height])
        elif isinstance(layer, spec.PriorBoxLayer) and not layer.scale_all_sizes:
            step = step * size.height
        levels.append(Level(grid, 1, (float(step[0]), float(step[1]))))
    return populate(levels, map(per_cell, layers))


def _given_step(layer: spec.Layer) -> Floats | None:
    """If either side of a step is 0, both follow from the grid."""
    step = layer.step
    return floats([step.width, step.height]) if step and step.width and step.height else None


def _centres(layer: spec.Layer, level: Level, derived_step_centres: bool) -> tuple[Floats, Floats]:
    offset = 0.5 if derived_step_centres and _given_step(layer) is None else layer.offset
    x, y = cell_indices(level)
    return (x + offset) * level.stride[0], (y + offset) * level.stride[1]


def _ratios(layer: spec.PriorBoxLayer | spec.DensityLayer, rules: PriorRules) -> list[float]:
    return expand_ratios(layer.aspect_ratios, rules.flip if layer.flip is None else layer.flip)


def _count_shapes(layer: spec.PriorBoxLayer, rules: PriorRules) -> int:
    stretched = len(layer.min_sizes) if layer.scale_all_sizes else 1
    return len(layer.min_sizes) + len(layer.max_sizes) + stretched * (len(_ratios(layer, rules)) - 1)


def _shapes(layer: spec.PriorBoxLayer, rules: PriorRules, size: Size) -> tuple[Floats, Floats]:
    """Return the widths and heights of a cell's priors."""
    others = _ratios(layer, rules)[1:]
    low, high = floats(layer.min_sizes), floats(layer.max_sizes)
    if not layer.scale_all_sizes:
        low = low * size.height
        return stretch([*low, *[low[0]] * len(others)], [1.0] * len(low) + others)
    if rules.whole_sizes:
        low, high = np.trunc(low), np.trunc(high)
        if not low.all():
            raise DetcliError(
                f"anchors: this compat cuts sizes to whole pixels, which makes min_sizes {list(layer.min_sizes)} 0.",
                "give the sizes in input pixels.",
            )
    max_first = layer.min_max_aspect_ratios_order
    max_first = rules.max_square_first if max_first is None else max_first
    shapes = []
    for at, side in enumerate(low):
        larger = [(np.sqrt(side * high[at]), 1.0)] if layer.max_sizes else []
        stretched = [(side, ratio) for ratio in others]
        shapes += [(side, 1.0), *(larger + stretched if max_first else stretched + larger)]
    return stretch(*floats(shapes).T)


def _dense_ratios(layer: spec.DensityLayer, rules: PriorRules) -> Sequence[float]:
    return layer.fixed_ratios or _ratios(layer, rules)


def _dense(layer: spec.DensityLayer, level: Level, rules: PriorRules, size: Size) -> Floats:
    """A cell's priors go by size, ratio, sub-row and sub-column; they are spread over the step, or over their size."""
    ratios = floats(_dense_ratios(layer, rules))
    over_step = rules.density_spread == "step"
    mean_step = int(floats(level.stride).sum() / 2)
    table = []
    for side, density in zip(floats(layer.fixed_sizes), layer.densities, strict=True):
        reach, shift = (mean_step / 2, mean_step // density) if over_step else (int(side) // 2, int(side / density))
        ratio, row, column = np.indices((len(ratios), density, density)).reshape(3, -1)
        sides = np.full(len(ratios), side)
        if not over_step and not layer.fixed_ratios:
            sides[0] = int(side)  # the square that the expansion adds has a whole size
        widths, heights = stretch(sides[ratio], ratios[ratio])
        table.append(np.stack(np.broadcast_arrays(reach, shift / 2, column * shift, row * shift, widths, heights)))
    reaches, half_shifts, across, down, widths, heights = floats(np.hstack(table))
    precision = np.float64 if over_step else np.float32
    x, y = (
        floats(centres.astype(precision) - reaches + half_shifts) + along
        for centres, along in zip(_centres(layer, level, rules.derived_step_centres), (across, down), strict=True)
    )
    return _normalised(level, size, "divide_float64" if over_step else rules.normalise, x, y, widths, heights)


def _dense_from_corners(layer: spec.DensityLayer, level: Level, rules: PriorRules) -> Floats:
    """Return cxcywh in pixels, in the order of `_dense`. A size that is not repeated keeps the layer's offset."""
    shapes = []
    for side, density in zip(layer.fixed_sizes, layer.densities, strict=True):
        places = np.arange(density) / density if density > 1 else [layer.offset]
        shapes += [(x, y, side, ratio) for ratio in _dense_ratios(layer, rules) for y in places for x in places]
    across, down, sides, ratios = floats(shapes).T
    x, y = cell_indices(level)
    return lay_out(level, (x + across) * level.stride[0], (y + down) * level.stride[1], *stretch(sides, ratios))


def _normalised(level: Level, size: Size, how: str, x: Array, y: Array, widths: Array, heights: Array) -> Floats:
    if how == "divide_float64":
        x, y = x.astype(np.float64), y.astype(np.float64)
    edges = (x - widths / 2, y - heights / 2, x + widths / 2, y + heights / 2)
    pairs = zip(edges, (size.width, size.height) * 2, strict=True)
    return lay_out(level, *(edge * (1 / floats(side)) if how == "reciprocal" else edge / side for edge, side in pairs))


def _joined(
    layers: Sequence[spec.Layer], levels: tuple[Level, ...], boxes: list[Floats], centred: bool = False
) -> Anchors:
    anchors = Anchors(boxes=np.concatenate(boxes), centred=centred, pixels=False, levels=levels)
    variances = [layer.variances for layer in layers if layer.variances]
    if len(variances) < len(layers):
        return anchors
    return replace(anchors, variances=np.repeat(floats(variances), [level.count for level in levels], axis=0))
