"""`explain` for a frame of tiles: each tile at the place is explained by itself, and then what the merge did."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from detcli.analysis.explain.fates import Key
from detcli.analysis.explain.fixes import Trials
from detcli.analysis.explain.place import Query, pixel_scale
from detcli.analysis.explain.remedies import Fix
from detcli.analysis.explain.report import Box, Candidate, Duplicate, Explanation, candidates_at, doubles, short
from detcli.api import Pipeline
from detcli.config.loading import override
from detcli.config.tiles import Tiles
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.core.geometry.resize import Transform
from detcli.frames.merging import measure
from detcli.frames.tiles import Tile, for_one_tile, in_unit, merge_tiles, place_tiles

B = TypeVar("B", bound=Box)


def explain_tiles(
    pipeline: Pipeline, tiles: Tiles, frame_id: str, arrays: Sequence[Array], photo: Size, query: Query, count: int
) -> Explanation:
    """List up to `count` candidates of all the tiles together; those in the results come first."""
    frame, each = _TiledFrame(pipeline, arrays, photo), pipeline.tiles(arrays)
    placed, one_tile = place_tiles(tiles, photo, len(each)), for_one_tile(pipeline.config)

    @lru_cache(4)  # a photo may have hundreds of tiles
    def trials(index: int) -> Trials:
        return Trials(one_tile, each[index], placed[index].size)

    found: list[Candidate] = []
    for index, tile in enumerate(placed):
        if (asked := frame.query_in(tile, query)) is not None:
            found += (frame.on_photo(one, index, tile) for one in candidates_at(trials(index).base, asked, count))
    candidates = []
    for one in sorted(found, key=lambda one: (one.key not in frame.results, -one.score))[:count]:
        if one.fate == "kept":
            candidates.append(frame.after_merge(one))
        else:
            index, row = divmod(one.anchor, frame.rows)
            candidates.append(frame.with_fix(one, trials(index).keep(Key(row, one.class_id))))
    kept = sorted((one for one in candidates if one.fate == "kept"), key=lambda one: frame.results[one.key])
    twice = [frame.duplicate(frame.results[a.key], frame.results[b.key]) for a, b in doubles(kept, frame.scale)]
    return Explanation(frame_id, frame.unit, query, candidates, twice)


class _TiledFrame:
    def __init__(self, pipeline: Pipeline, arrays: Sequence[Array], photo: Size) -> None:
        assert pipeline.config.tiles
        self.pipeline, self.tiles, self.arrays, self.photo = pipeline, pipeline.config.tiles, arrays, photo
        self.merged = merge_tiles(pipeline, arrays, photo)
        found = self.merged.detections
        self.results = {key: at for at, key in enumerate(map(Key, found.anchors.tolist(), found.class_ids.tolist()))}
        self.rows = pipeline.plan(arrays).heads.rows  # of one tile
        self.unit = pipeline.config.output.coordinates
        self.scale = pixel_scale(self.unit, photo)
        self.name = "IoU" if self.tiles.match == "iou" else "overlap (ios)"

    def query_in(self, tile: Tile, query: Query) -> Query | None:
        """Return the query in a tile's pixels, or None if the place is outside it."""
        if not (place := query.at or query.box):
            return query
        corners = np.reshape(place, (-1, 2)) * self.scale - tile[:2]
        sides = (tile.size.width, tile.size.height)
        if (corners[-1] < 0).any() or (corners[0] > sides).any():
            return None
        inside = tuple(np.clip(corners, 0, sides).ravel().tolist())
        return replace(query, at=inside) if query.at else replace(query, box=inside)

    def on_photo(self, one: Candidate, index: int, tile: Tile) -> Candidate:
        """Return a tile's candidate in the results' coordinates, with its anchor counted through the tiles."""

        def moved(box: B) -> B:
            corners = list(map(short, way.boxes(np.array([box.box], np.float32))[0]))
            rotated = box.rotated and list(map(short, way.rotated(np.array([box.rotated], np.float32))[0]))
            return replace(box, box=corners, rotated=rotated, anchor=box.anchor + index * self.rows)

        way = Transform(offset=(-tile.x1, -tile.y1), divisor=self.scale)
        by = one.by and moved(one.by)
        reason = "passed its own NMS" if one.fate == "kept" else one.reason.replace(str(one.by), str(by))
        where = "the whole photo" if tile.size == self.photo else f"tile {index}"
        return replace(moved(one), by=by, reason=f"in {where}: {reason}")

    def with_fix(self, one: Candidate, fix: Fix | None) -> Candidate:
        """Give a candidate the fix that keeps it in its tile, with what it then needs to pass the merge."""
        if fix and one.key not in (changed := self._with(fix)).results:
            more = changed.after_merge(one).fix
            fix = more and fix | more
        return replace(one, fix=fix, side_effects=self._side_effects(fix))

    def after_merge(self, one: Candidate) -> Candidate:
        """Return the fate of a candidate that passed its own tile's NMS."""
        key, before = one.key, self.merged.before
        rows = np.flatnonzero((before.anchors == key.anchor) & (before.class_ids == key.class_id))
        if not len(rows):
            return replace(one, fate="flipped", reason=f"{one.reason}, but has no width or height")
        place = int(self.merged.places[rows[0]])
        result = self._box(place)
        if result.anchor == one.anchor and self.results.get(key) == place:
            return replace(one, box=result.box, reason=f"{one.reason}, and kept as detection {place + 1}")
        overlap = self._overlap(before.xyxy[rows[0]], place)
        ways = self._ways(result, one, merging=False, threshold=min(_percent(overlap) + 1, 100) / 100)
        fix = self._first(ways, lambda results: key in results)
        dropped = self.tiles.merge == "nms" or before.rotated is not None
        return replace(
            one,
            fate="suppressed" if dropped else "merged",
            reason=f"{one.reason}, then {'suppressed by' if dropped else 'merged into'} {result} at {self.name} "
            f"{overlap:.3f}; tiles.threshold is {self.tiles.threshold:g}",
            by=result,
            overlap=short(overlap),
            fix=fix,
            side_effects=self._side_effects(fix),
        )

    def duplicate(self, first_place: int, second_place: int) -> Duplicate:
        first, second = self._box(first_place), self._box(second_place)
        overlap = self._overlap(self.merged.detections.xyxy[second_place], first_place)
        if first.class_id != second.class_id and not self.tiles.class_agnostic:
            why = "but tiles are merged within each class"
        else:
            why = f"and tiles.threshold is {self.tiles.threshold:g}, for the boxes as they were before merging"
        ways = self._ways(first, second, merging=True, threshold=max(_percent(overlap), 1) / 100)
        fix = self._first(ways, lambda results: first.key in results and second.key not in results)
        reason = f"their {self.name} is {overlap:.3f}, {why}"
        return Duplicate(first, second, short(overlap), reason, fix, self._side_effects(fix))

    def _box(self, place: int) -> Box:
        found = in_unit(self.merged.detections[place : place + 1], self.photo, self.unit)
        return Box.of(found, 0, self.pipeline.labels)

    def _overlap(self, xyxy: Array, place: int) -> float:
        """Return a box's overlap with the leader of a group, as that was before it grew."""
        before = self.merged.before
        leader = (self.merged.places == place) & (before.anchors == self.merged.detections.anchors[place])
        return float(measure(self.tiles)(before.xyxy[leader][0], xyxy))

    def _ways(self, first: Box, second: Box, merging: bool, threshold: float) -> Iterator[Fix]:
        """Yield the settings that might merge two boxes, or keep them apart."""
        classes: Fix = {}
        if first.class_id != second.class_id and self.tiles.class_agnostic != merging:
            yield (classes := {"tiles.class_agnostic": merging})
        if self.tiles.match != (match := "ios" if merging else "iou"):
            yield classes | {"tiles.match": match}
        yield classes | {"tiles.threshold": threshold}

    def _first(self, ways: Iterator[Fix], works: Callable[[dict[Key, int]], bool]) -> Fix | None:
        return next((fix for fix in ways if works(self._with(fix).results)), None)

    def _side_effects(self, fix: Fix | None) -> int | None:
        return max(len(self._with(fix).results.keys() ^ self.results.keys()) - 1, 0) if fix else None

    def _with(self, fix: Fix) -> "_TiledFrame":
        return _TiledFrame(Pipeline(override(self.pipeline.config, fix)), self.arrays, self.photo)


def _percent(overlap: float) -> int:
    """Round down, but for a float32's error: 0.9 is stored as 0.89999998."""
    return math.floor(overlap * 100 + 1e-5)
