"""A frame whose first axis is the tiles of its photo: where each tile lies, and its detections moved there."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from msgspec.structs import replace

from detcli import limits
from detcli.config.schema import Config
from detcli.config.tiles import Tiles
from detcli.config.values import Size, Unit
from detcli.core.arrays import Array
from detcli.core.detections import Detections
from detcli.core.geometry.resize import Transform
from detcli.core.masks import Masks
from detcli.core.nms.selection import Thresholds
from detcli.core.plan.plan import check_image_size
from detcli.errors import DetcliError, plural
from detcli.frames.stacks import Fits, Planner, stack_length
from detcli.native import Engine

if TYPE_CHECKING:
    from detcli.frames.merging import Merged


class Tile(NamedTuple):
    """A rectangle of the photo, in pixels. `x2` and `y2` are one past its last pixel."""

    x1: int
    y1: int
    x2: int
    y2: int

    @property
    def size(self) -> Size:
        return Size(self.x2 - self.x1, self.y2 - self.y1)


def tile_boxes(tiles: Tiles, photo: Size) -> list[Tile]:
    """Return a photo's tiles row by row, and then the whole photo if `tiles.whole` is set and it has several."""
    overlap_x, overlap_y = tiles.overlaps
    lefts, tops = _starts(photo.width, tiles.size.width, overlap_x), _starts(photo.height, tiles.size.height, overlap_y)
    if len(lefts) * len(tops) > limits.TILES:
        raise DetcliError(
            f"a photo of {photo} has {len(lefts) * len(tops):,} tiles of {tiles.size}, but the limit is "
            f"{limits.TILES:,}.",
            "check tiles.size and tiles.overlap.",
        )
    columns, rows = _spans(lefts, tiles.size.width, photo.width), _spans(tops, tiles.size.height, photo.height)
    boxes = [Tile(x1, y1, x2, y2) for y1, y2 in rows for x1, x2 in columns]
    return [*boxes, Tile(0, 0, photo.width, photo.height)] if tiles.whole and len(boxes) > 1 else boxes


def _starts(side: int, tile: int, overlap: float) -> range:
    step = tile - int(overlap * tile)
    return range(0, max(side - tile, 0) + step, step)


def _spans(starts: range, tile: int, side: int) -> list[tuple[int, int]]:
    """The last tile is moved back to end at the photo's edge, and is short only if the photo is."""
    return [(max(min(start, side - tile), 0), min(start + tile, side)) for start in starts]


def for_one_tile(config: Config) -> Config:
    """Return the config that processes each tile, as if it were a photo. One without tiles stays as it is."""
    return replace(config, tiles=None, output=replace(config.output, coordinates="pixels")) if config.tiles else config


def split_tiles(one_tile: Config, arrays: Sequence[Array], fits: Fits) -> list[Sequence[Array]]:
    """Return each tile's arrays. `fits` raises unless it is given those of one tile."""
    try:
        return list(zip(*arrays, strict=True)) if stack_length(one_tile, arrays, fits) else [arrays]
    except DetcliError:
        if all(array.ndim > 1 and len(array) == 1 for array in arrays):  # a batch of one frame
            return split_tiles(one_tile, [array[0] for array in arrays], fits)
        raise


def result_size(config: Config, photo: Size | None) -> Size:
    """Return the size that a frame's results refer to: its photo's, or else that of the network's input."""
    check_image_size(config, photo)
    if photo is None and config.tiles:
        raise DetcliError(
            "the config has tiles, so the photo's size is needed, but it is not known.",
            "give --images or --sizes, or set input.image_size. In Python, pass image_size.",
        )
    return photo or config.model.input_size


def place_tiles(tiles: Tiles, photo: Size, count: int) -> list[Tile]:
    """Return where a frame's tiles lie, after checking that it has as many as its photo."""
    boxes = tile_boxes(tiles, photo)
    # SAHI does not run the whole photo where it is the only tile, but a dump may hold it all the same.
    if count == len(boxes) or (tiles.whole and len(boxes) == 1 and count == 2):
        return boxes
    cut = len(tile_boxes(replace(tiles, whole=False), photo))
    hint = "check tiles.size, tiles.overlap and the photo's size."
    if tiles.whole and count == cut:
        hint = "put the whole photo's output after the tiles', or set tiles.whole to false."
    elif not tiles.whole and count == cut + 1:
        hint = "if the last one is the whole photo, set tiles.whole to true."
    whole = ", and tiles.whole adds the whole photo" if len(boxes) > cut else ""
    whole = whole if tiles.whole else ", and tiles.whole is false"
    raise DetcliError(
        f"the tensors' first axis has {plural(count, 'tile')}, but {len(boxes):,} should be there: "
        f"a photo of {photo} has {cut:,} of {tiles.size}{whole}.",
        hint,
    )


class TileRunner(Planner, Protocol):
    engine: Engine

    def run_tiles(
        self, tiles: Iterable[tuple[Sequence[Array], Size | None]], thresholds: Thresholds | None
    ) -> Iterator[Detections]: ...


def merge_tiles(
    runner: TileRunner, arrays: Sequence[Array], photo: Size, thresholds: Thresholds | None = None
) -> "Merged":
    """Run a frame's tiles, and merge their detections in pixels of the photo. `anchors` count on through the tiles."""
    from detcli.frames.merging import merge

    tiles, each = runner.config.tiles, runner.tiles(arrays)
    assert tiles is not None
    boxes, sizes, corners = _layout(tiles, photo, len(each))
    parts: list[Detections] = []
    try:
        for box, found in zip(boxes, runner.run_tiles(zip(each, sizes, strict=False), thresholds), strict=True):
            parts.append(_extras_on_photo(found, box, photo))
    except DetcliError as error:
        raise error.within(f"tile {len(parts)}") from None
    found, numbers = Detections.join(parts), np.arange(len(parts)).repeat(list(map(len, parts)))
    has_area, exact = found.xyxy[:, 2:] > found.xyxy[:, :2], found.xyxy + corners.take(numbers, axis=0)
    found = replace(
        found, xyxy=exact.astype(np.float32), anchors=found.anchors + numbers * runner.plan(each[0]).heads.rows
    )
    if not has_area.all():
        kept = np.flatnonzero(has_area.all(axis=1))
        found, exact = found[kept], exact[kept]
    return merge(found, exact, tiles, runner.engine)


@lru_cache(maxsize=16)  # a camera's frames all have one size
def _layout(tiles: Tiles, photo: Size, count: int) -> tuple[list[Tile], list[Size], Array]:
    """Return a frame's tiles, their sizes, and what moves a box from each onto the photo."""
    boxes = place_tiles(tiles, photo, count)
    return boxes, [box.size for box in boxes], np.array([box[:2] * 2 for box in boxes], np.float64)


def in_unit(pixels: Detections, photo: Size, unit: Unit) -> Detections:
    return pixels if unit == "pixels" else pixels.moved(Transform(divisor=(photo.width, photo.height)))


def _extras_on_photo(found: Detections, box: Tile, photo: Size) -> Detections:
    """Move a tile's keypoints, rotated boxes and masks onto the photo, but not its upright boxes."""
    masks = found.masks
    if found.keypoints is None and found.rotated is None and masks is None:
        return found
    if masks is not None:
        masks = Masks(photo, masks.windows + np.array(box[:2] * 2, np.int32), masks.pixels)
    return replace(found.moved(Transform(offset=(-box.x1, -box.y1))), xyxy=found.xyxy, masks=masks)
