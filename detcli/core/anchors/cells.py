"""The anchors of YOLO-like heads: centre and size, in input pixels."""

import numpy as np

from detcli.config.anchors import PointAnchors, YoloAnchors
from detcli.config.schema import AnchorConfig
from detcli.core.anchors.grids import cell_indices, find_levels, floats, lay_out, one_each, populate
from detcli.core.anchors.table import Anchors, Level
from detcli.core.arrays import Floats


def points(spec: PointAnchors, config: AnchorConfig) -> Anchors:
    bare = find_levels(spec, config, default=(8, 16, 32))
    levels = populate(bare, [spec.per_cell] * len(bare))
    boxes = [_around_cells(level, spec.offset, floats([level.stride]), spec.shift) for level in levels]
    return Anchors(boxes=np.concatenate(boxes), centred=True, pixels=True, levels=levels)


def yolo(spec: YoloAnchors, config: AnchorConfig) -> Anchors:
    bare = find_levels(spec, config)
    levels = populate(bare, map(len, one_each(spec.sizes, len(bare), "sizes")))
    boxes = []
    for level, sizes in zip(levels, spec.sizes, strict=True):
        rows = _around_cells(level, 0.5, floats(sizes))
        boxes.append(rows.reshape(-1, len(sizes), 4).swapaxes(0, 1).reshape(-1, 4) if spec.order == "anchor" else rows)
    return Anchors(
        boxes=np.concatenate(boxes), centred=True, pixels=True, levels=levels, anchor_major=spec.order == "anchor"
    )


def _around_cells(level: Level, offset: float, sizes: Floats, shift: float = 0.0) -> Floats:
    x, y = cell_indices(level)
    return lay_out(level, (x + offset) * level.stride[0] + shift, (y + offset) * level.stride[1] + shift, *sizes.T)
