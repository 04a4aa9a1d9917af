"""The anchors of feature pyramids, whose sizes are in input pixels."""

import numpy as np
from msgspec.structs import replace

from detcli.config.anchors import AnchorGeneratorAnchors, EfficientDetAnchors, MultiscaleAnchors
from detcli.config.schema import AnchorConfig
from detcli.core.anchors.grids import (
    cell_indices,
    centres_from_corners,
    corners,
    find_levels,
    floats,
    one_each,
    populate,
)
from detcli.core.anchors.table import Anchors, Level
from detcli.core.arrays import Array


def multiscale(spec: MultiscaleAnchors, config: AnchorConfig) -> Anchors:
    """A cell's anchors go by ratio, then octave."""
    size = config.model.input_size
    levels, octaves = _pyramid(spec, config)
    roots, octaves = np.sqrt(floats(spec.aspect_ratios))[:, np.newaxis], floats(octaves)
    boxes = []
    for level in levels:
        across, down = level.stride
        x, y = cell_indices(level)
        # TensorFlow centres an anchor in its cell only where the stride divides the side.
        x = x * across + (0 if size.width % round(across) else across / 2)
        y = y * down + (0 if size.height % round(down) else down / 2)
        widths, heights = octaves * roots * (spec.anchor_scale * across), octaves / roots * (spec.anchor_scale * down)
        boxes.append(corners(level, x, y, widths.ravel(), heights.ravel()))
    xyxy = np.concatenate(boxes) * floats(1 / floats([size.width, size.height] * 2))
    return Anchors(boxes=centres_from_corners(xyxy), centred=True, pixels=False, levels=levels)


def efficientdet(spec: EfficientDetAnchors, config: AnchorConfig) -> Anchors:
    """A cell's anchors go by octave, then ratio. The cells divide the input evenly, and the sizes follow them."""
    size = config.model.input_size
    nominal, octaves = _pyramid(spec, config)
    levels = tuple(replace(at, stride=(size.width / at.grid.width, size.height / at.grid.height)) for at in nominal)
    factors = [ratio if isinstance(ratio, tuple) else (ratio**0.5, 1 / ratio**0.5) for ratio in spec.aspect_ratios]
    shapes = (spec.anchor_scale * octaves[:, np.newaxis, np.newaxis] * factors).reshape(-1, 2)
    boxes = []
    for level in levels:
        x, y = (indices.astype(np.float64) + 0.5 for indices in cell_indices(level))
        boxes.append(corners(level, x * level.stride[0], y * level.stride[1], *(shapes * level.stride).T))
    return Anchors(boxes=np.concatenate(boxes), centred=False, pixels=True, levels=levels)


def anchor_generator(spec: AnchorGeneratorAnchors, config: AnchorConfig) -> Anchors:
    """A cell's anchors go by ratio, then size, around its top left corner. Half sizes are whole pixels."""
    size = config.model.input_size
    bare = [
        replace(level, stride=(size.width // level.grid.width, size.height // level.grid.height))
        for level in find_levels(spec, config)
    ]
    shapes = list(zip(one_each(spec.sizes, len(bare), "sizes"), spec.aspect_ratios, strict=True))
    levels = populate(bare, (len(sizes) * len(ratios) for sizes, ratios in shapes))
    boxes = []
    for level, (sizes, ratios) in zip(levels, shapes, strict=True):
        roots = np.sqrt(floats(ratios))[:, np.newaxis]
        widths, heights = (2 * np.rint(factor * floats(sizes) / 2).ravel() for factor in (1 / roots, roots))
        x, y = cell_indices(level)
        boxes.append(corners(level, x * level.stride[0], y * level.stride[1], widths, heights))
    return Anchors(boxes=np.concatenate(boxes), centred=False, pixels=True, levels=levels)


def _pyramid(spec: MultiscaleAnchors | EfficientDetAnchors, config: AnchorConfig) -> tuple[tuple[Level, ...], Array]:
    """Return the levels (3 to 7 by default), and the factors by which a level's sizes span an octave."""
    bare = find_levels(spec, config, default=(8, 16, 32, 64, 128))
    levels = populate(bare, [len(spec.aspect_ratios) * spec.scales_per_octave] * len(bare))
    return levels, 2 ** (np.arange(spec.scales_per_octave) / spec.scales_per_octave)
