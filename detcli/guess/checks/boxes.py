"""Checks of the boxes that a config gives."""

from collections.abc import Iterator

import numpy as np

from detcli.config import decode as decoders
from detcli.config.anchors import FileAnchors, PointAnchors
from detcli.config.changes import plain
from detcli.config.schema import Config
from detcli.core.decode.codes import decode
from detcli.core.geometry.boxes import to_cxcywh
from detcli.guess import thresholds
from detcli.guess.boxes.agreement import Evidence, unit_of
from detcli.guess.boxes.coding import SWAPPED
from detcli.guess.boxes.decoded import DecodedBoxes
from detcli.guess.boxes.edges import Edges, is_clearly_more
from detcli.guess.boxes.families import family_of
from detcli.guess.checks.findings import Finding
from detcli.guess.numbers import middle
from detcli.guess.tensors.columns import slow_axis
from detcli.guess.tensors.rows import SampledRows


def check_decoded(config: Config, boxes: DecodedBoxes | None) -> Iterator[Finding]:
    spec = config.decode
    if not isinstance(spec, decoders.Decoded) or boxes is None or config.boxes_in_image:
        return
    misses_edge = spec.unit == "normalized" and abs(np.log(boxes.reach)).max() > thresholds.OTHER_EDGE
    shows_size = spec.unit == "pixels" or config.model.resize != "stretch"
    if boxes.in_grid_order and spec.format != boxes.decode.format:
        yield Finding.error("axes_swapped", {"decode.format": boxes.decode.format})
    elif boxes.in_grid_order and misses_edge:
        yield Finding.error("centres_miss_edge", reach=max(boxes.reach))
    elif shows_size and boxes.contradicts(config.model.input_size, spec.format):
        fix, (across, down) = {"model.input_size": plain(boxes.size)}, boxes.reach
        if boxes.grid_size:
            yield Finding.error("other_grids", fix, size=str(boxes.size))
        else:
            yield Finding.error("other_reach", fix, across=across, down=down)


def check_boxes(config: Config, evidence: Evidence, has_support: bool) -> Iterator[Finding]:
    """Yield what is implausible about the best rows' boxes. `has_support`: several rows see each object."""
    best, anchors, centres = evidence.top.best_score, config.anchors, evidence.coder.centres
    if best < thresholds.FAINT:
        return
    if isinstance(anchors, FileAnchors) and anchors.format and len(centres) > 100 and slow_axis(centres[:, :2]) == 0:
        yield Finding.warning("anchor_axes_swapped", {"anchors.format": SWAPPED[anchors.format]})
    if share := _uncovered(evidence):
        yield Finding.error("anchors_miss_input", share=share)
    elif evidence.inside < thresholds.INSIDE and not config.boxes_in_image:
        is_sure = evidence.inside < thresholds.OUTSIDE and best > thresholds.SURE
        yield Finding.of(is_sure, "boxes_outside", share=evidence.inside)
    elif has_support and (finding := _disagreement(config, evidence)):
        yield finding


def _uncovered(evidence: Evidence) -> float | None:
    """Return the share of the input's side over which a level's anchors spread, if that is not all of it."""
    coder, start, (slack, cells_of_slack) = evidence.coder, 0, thresholds.COVER_SLACK
    for level in evidence.levels:
        first, last = coder.centres[[start, start + level.count - 1], :2] / unit_of(coder, evidence.input_size)
        start += level.count
        for reach, cells in zip((first + last).tolist(), (level.grid.width, level.grid.height), strict=True):
            if abs(reach - 1) > slack + cells_of_slack / cells:
                return float(reach)
    return None


def _disagreement(config: Config, evidence: Evidence) -> Finding | None:
    """In a crowd, or where one object lies within another, close rows disagree under the right config too."""
    agreement, between, across = evidence.agreement, evidence.between_shapes, evidence.across_cells
    family, crowd = family_of(config.decode), evidence.may_be_crowd
    if agreement < thresholds.CONVINCING:
        enough = evidence.support >= thresholds.FIRM_SUPPORT and evidence.top.frames[-1] + 1 >= thresholds.ENOUGH_FRAMES
        if agreement < thresholds.UNRELATED or (agreement < thresholds.REFUTED and enough and not crowd):
            return Finding.error("rows_disagree", iou=agreement)
        return Finding.warning("rows_disagree_in_crowd" if crowd else "rows_disagree", iou=agreement)
    # Without anchor sizes, levels can differ only by a part of a cell. Boxes far apart are then different objects'.
    if family.unit == "anchors" and between is not None and between < thresholds.SAME_OBJECT:
        return Finding.of(between < thresholds.UNRELATED, "shapes_disagree", iou=between)
    if family.stays_in_cell(config.decode):
        return None
    if across is not None and across < thresholds.SAME_OBJECT:
        return Finding.warning("cells_disagree_in_crowd" if crowd else "cells_disagree", iou=across)
    if (slope := evidence.centre_slope) and slope.is_off and not config.tensors.has("sizes"):
        low, high = thresholds.POSSIBLE_SLOPES
        return Finding.of(slope.frames > 1 and not low < slope.value < high, "codes_off_scale", share=slope.value)
    return None


def check_bins(rows: SampledRows) -> Iterator[Finding]:
    """Under a wrong scale the rows still agree, since a distribution keeps its peak."""
    if rows.codes.shape[1] > 4 and rows.codes.size and "int" in rows.heads.boxes[0].dtype:
        spread, (low, high) = middle(np.ptp(rows.codes.reshape(len(rows.codes), 4, -1), axis=2)), thresholds.BIN_SPANS
        if not low < spread < high:
            yield Finding.warning("odd_bins", span=spread)


def check_offset(config: Config, evidence: Evidence, rows: SampledRows) -> Iterator[Finding]:
    """Boxes' centres gather in the middle of their cells. That shows an offset where no object joins two levels."""
    if not evidence.levels or not family_of(config.decode).has_centre or rows.codes.shape[1] != 4:
        return
    coder, size, level = evidence.coder, evidence.input_size, evidence.levels[0]
    codes, numbers = rows.codes[rows.numbers < level.count], rows.numbers[rows.numbers < level.count]
    if not len(codes):  # they are all padding
        return
    pixels = np.divide((size.width, size.height), unit_of(coder, size))
    moved = to_cxcywh(decode(coder, codes, numbers))[:, :2] - coder.centres[numbers, :2]
    place = float(((np.median(moved, axis=0) + coder.centres[0, :2]) * pixels / level.stride).mean())
    is_signed = getattr(config.decode, "activation", None) == "tanh"  # such centres gather at the cell's corner
    if abs(place - (0 if is_signed else 0.5)) > thresholds.OFF_CENTRE:
        offset = config.anchors.offset + round(1 - 2 * place) / 2 if isinstance(config.anchors, PointAnchors) else None
        fix = {"anchors.offset": offset} if offset in (0, 0.5) else None
        yield Finding.warning("centres_off_cell", fix, place=place)


def check_edges(config: Config, edges: Edges) -> Iterator[Finding]:
    """Distances from a point have no centre, so their offset shows only at the input's edges."""
    if isinstance(anchors := config.anchors, PointAnchors) and anchors.offset in (0, 0.5):
        own, other = edges.share(), edges.share(shift=0.5 - 2 * anchors.offset)
        if is_clearly_more(other, own):
            yield Finding.warning("boxes_miss_edge", {"anchors.offset": 0.5 - anchors.offset}, old=own, new=other)
