"""SAHI's three merges, which make one detection of those that several tiles have of an object.

Boxes are visited by falling score, and ties go by their corners. A box that is in no group yet leads a new one, and
takes the free boxes that match it. In `nmm` the members take boxes for their leader too. `nms` keeps only the leaders;
the other two grow each leader's box around its members.
"""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from detcli.config.tiles import Tiles
from detcli.core.arrays import Array, Indices
from detcli.core.detections import Detections
from detcli.core.geometry.overlap import Overlap
from detcli.core.geometry.sweep import Sweep
from detcli.core.masks import Masks, Patch, check_total
from detcli.native import Engine, choose_engine, kernels


class Merged(NamedTuple):
    detections: Detections  # best first
    before: Detections  # those of all the tiles
    places: Indices  # for each of `before`, its group's place in `detections`


def measure(tiles: Tiles) -> Overlap:
    return Overlap(formula="ios" if tiles.match == "ios" else "plain")


class Groups(NamedTuple):
    """The first three have a row for each group, best first. The others have one for each box."""

    leaders: Indices
    class_ids: Indices
    xyxy: Array
    places: Indices  # of the box's group
    united: Indices  # the same, but -1 for a box that is left out of its group's box and mask


def merge(found: Detections, exact: Array, tiles: Tiles, engine: Engine | None = None) -> Merged:
    """`exact` is `found.xyxy` in float64, before rounding. Keypoints are the leader's, and masks are united."""
    method = "nms" if found.rotated is not None else tiles.merge  # a grown box would not fit the rotated one
    chained, grows = method == "nmm", method != "nms"
    if choose_engine(engine) == "native":
        rules = tiles.threshold, tiles.match == "ios", tiles.class_agnostic, chained, grows
        groups = Groups(*kernels.merge(exact, found.scores, found.class_ids, *rules))
    else:
        groups = _merge(found, exact, tiles, chained, grows)
    leaders = found[groups.leaders]
    masks = _united(found.masks, groups.united) if grows and found.masks else leaders.masks
    return Merged(replace(leaders, xyxy=groups.xyxy, class_ids=groups.class_ids, masks=masks), found, groups.places)


def _merge(found: Detections, exact: Array, tiles: Tiles, chained: bool, grows: bool) -> Groups:
    groups, scores = _groups(found, tiles, chained), found.scores
    groups.sort(key=lambda group: (-scores[group[0]], 0 if tiles.class_agnostic else found.class_ids[group[0]]))
    places, united = np.full((2, len(found)), -1)
    xyxy, naming = np.empty((len(groups), 4), np.float32), []
    for place, group in enumerate(groups):
        xyxy[place], merged = _grow(exact, group if grows else group[:1], tiles)
        places[group], united[merged] = place, place
        # Of the merged boxes with the best score, the last gives the class.
        naming.append([index for index in merged if scores[index] == scores[group[0]]][-1])
    return Groups(np.array([group[0] for group in groups], np.int64), found.class_ids[naming], xyxy, places, united)


def _groups(found: Detections, tiles: Tiles, chained: bool) -> list[list[int]]:
    """Return the groups in their leaders' order: each a leader, and then its members in the order of taking."""
    boxes, scores, overlap, sweep = found.xyxy, found.scores, measure(tiles), Sweep(found.xyxy)
    order = np.lexsort((*boxes.T[::-1], -scores))
    turns, free = np.argsort(order), np.ones(len(found), bool)
    groups: list[list[int]] = []
    group_of: dict[int, list[int]] = {}
    for index in order.tolist():
        if free[index]:
            free[index] = False
            groups.append(group_of.setdefault(index, [index]))
        elif not chained:
            continue
        others = sweep.near(boxes[index])
        others = others[free[others] & (tiles.class_agnostic | (found.class_ids[others] == found.class_ids[index]))]
        if not len(others):
            continue
        others = others[overlap(boxes[index], boxes[others]) >= np.float32(tiles.threshold)]
        if chained:
            others = np.sort(others[(scores[others] < scores[index]) | (boxes[others] == boxes[index]).all(axis=1)])
        else:
            others = order[np.sort(turns[others])]
        free[others] = False
        group_of[index] += others.tolist()
        group_of |= dict.fromkeys(others.tolist(), group_of[index])
    return groups


def _grow(boxes: Array, group: list[int], tiles: Tiles) -> tuple[Array, list[int]]:
    """Return a group's box, and those merged into it. A member that does not match the box as it has grown is lost."""
    box, merged, overlap = boxes[group[0]], group[:1], measure(tiles)
    for index in group[1:]:
        if overlap(box, boxes[index]) >= tiles.threshold:
            box = np.concatenate([np.minimum(box[:2], boxes[index, :2]), np.maximum(box[2:], boxes[index, 2:])])
            merged.append(index)
    return box, merged


def _united(masks: Masks, places: Indices) -> Masks:
    patches, total, rows = masks.patches(), 0, np.argsort(places)
    united: list[Patch] = []
    for group in np.split(rows, np.searchsorted(places[rows], range(places.max() + 1)))[1:]:
        left, top = masks.windows[group, :2].min(axis=0).tolist()
        right, bottom = masks.windows[group, 2:].max(axis=0).tolist()
        check_total(total := total + (bottom - top) * (right - left))
        pixels = np.zeros((bottom - top, right - left), bool)
        for x, y, patch in map(patches.__getitem__, group):
            pixels[y - top : y - top + patch.shape[0], x - left : x - left + patch.shape[1]] |= patch
        united.append((left, top, pixels))
    return Masks.from_patches(masks.size, united)
