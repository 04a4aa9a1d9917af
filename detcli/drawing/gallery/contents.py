"""What a gallery shows: what to draw on each frame, and at which score thresholds each thing is counted."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import msgspec
import numpy as np

from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.core.detections import Detections
from detcli.core.geometry.rotated import corners
from detcli.drawing.pictures import VISIBLE
from detcli.readers.results.frame_result import masks_off_photo
from detcli.readers.results.runs import FailedFrame

# The page counts scores in thousandths, called levels. An annotation has no score, and shows at every threshold.
ALWAYS, NEVER = 10**9, -(10**9)
_FARTHEST = 1e9  # pixels

# "found" is the one kind in a single set. Between two sets, "excused" is unmatched but not held against either,
# and "changed" is matched but past a limit.
Kind = Literal["found", "matched", "changed", "lost", "new", "excused"]
Span = tuple[int, Kind, float, float]  # a class id, a kind, and the levels at which it is so: low < threshold <= high


class Scene(msgspec.Struct, frozen=True, eq=False, kw_only=True):
    """`sets` holds one set of detections, or two to compare, in the pixels of `size`. Annotations score infinity."""

    id: str
    size: Size
    photo: str | None = None  # the path of its copy, from the gallery's folder
    sets: Sequence[Detections]
    pairs: Sequence[tuple[int, int]] = ()  # a row of the first set, and its match in the second
    changed: Collection[int] = ()  # places in `pairs`
    excused: tuple[Collection[int], Collection[int]] = ((), ())  # rows of each set
    only_in: str | None = None  # the one set that has this frame, if the other lacks it

    def __post_init__(self) -> None:
        for found in self.sets:
            if found.masks is not None and found.masks.size != self.size:
                raise masks_off_photo("pictures", found.masks.size, self.size).within(f'the frame "{self.id}"')

    def spans(self, start: float | None) -> Iterator[Span]:
        """Yield all that is counted. Between the two scores of a pair, the better one is alone. See `sortOut`."""
        sides = [list(zip(found.class_ids.tolist(), levels(found.scores, start), strict=True)) for found in self.sets]
        changed = set(self.changed)
        for place, (one, other) in enumerate(self.pairs):
            (class_id, a), (_, b) = sides[0][one], sides[1][other]
            yield class_id, "changed" if place in changed else "matched", NEVER, min(a, b)
            if a != b:
                yield class_id, "lost" if a > b else "new", min(a, b), max(a, b)
        for side, rows in enumerate(sides):
            paired, excused = {pair[side] for pair in self.pairs}, set(self.excused[side])
            alone: Kind = "found" if len(sides) == 1 else "new" if side else "lost"
            for row, (class_id, level) in enumerate(rows):
                if row not in paired:
                    yield class_id, "excused" if row in excused else alone, NEVER, level


class Contents(msgspec.Struct, frozen=True, kw_only=True):
    subject: Literal["run", "compare", "eval"]
    sources: tuple[str, ...] = ()  # the paths of two sets
    threshold: float | None  # where the slider starts; None for the lowest score
    frames: Iterable[Scene]
    names: Mapping[int, str | None]  # of the classes; it is read after the frames
    failed: Iterable[FailedFrame]  # frames that have a message in place of a picture


def enclosing(sets: Sequence[Detections]) -> Size:
    """Return a size for a frame whose photo's is not known: that of its masks, or else enough for its boxes."""
    sizes = [found.masks.size for found in sets if found.masks is not None]
    far_corner = np.vstack([found.xyxy[:, 2:] for found in sets]).max(axis=0, initial=1)
    return sizes[0] if sizes else Size(*np.ceil(far_corner.clip(1, _FARTHEST)).astype(int).tolist())


def levels(scores: Array, start: float | None) -> list[float]:
    """Return the highest threshold, in whole thousandths, that each score reaches when both are float32.

    Where the slider starts is a level too, if it lies between two, so that the page opens with the report's counts.
    """
    scores = scores.astype(np.float32)
    nearest = np.rint(scores.astype(float) * 1000).clip(NEVER + 2, ALWAYS)
    reached = (nearest - (np.float32(nearest / 1000) > scores)).astype(np.int64)
    found: list[float] = reached.tolist()
    if start is not None:
        for at in np.flatnonzero((np.float32(reached / 1000) < np.float32(start)) & (np.float32(start) <= scores)):
            found[at] = start * 1000
    return found


def shapes(found: Detections, start: float | None) -> list[list[Any]]:
    """Return each detection as its class id, level and box, and then its optional columns by name, if it has any."""
    rows = zip(found.class_ids.tolist(), levels(found.scores, start), _rounded(found.xyxy), strict=True)
    plain: list[list[Any]] = [[class_id, level, *box] for class_id, level, box in rows]
    optional: dict[str, list[Any]] = {}
    if found.keypoints is not None:
        seen = (found.keypoints[..., 2:] >= VISIBLE).all(axis=-1, keepdims=True)
        optional["keypoints"] = _rounded(np.where(seen, found.keypoints[..., :2], np.nan))  # NaN is written as null
    if found.rotated is not None:
        optional["corners"] = _rounded(corners(found.rotated))
    if found.masks is not None:
        optional["mask"] = [code["counts"] for code in found.masks.rle()]
    for row, *values in zip(plain, *optional.values(), strict=True) if optional else ():
        row.append(dict(zip(optional, values, strict=True)))
    return plain


def _rounded(pixels: Array) -> list[Any]:
    rounded: list[Any] = pixels.astype(float).clip(-_FARTHEST, _FARTHEST).round(1).tolist()
    return rounded
