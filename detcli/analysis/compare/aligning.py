"""Two result sets, frame by frame, in one unit and one numbering of the classes."""

import msgspec
import numpy as np

from detcli.analysis.result_sets import keeps_letterbox, lacks_sizes
from detcli.config.values import Size, Unit
from detcli.core.detections import Detections
from detcli.errors import DetcliError
from detcli.readers.coco import ImageId, default_image_id
from detcli.readers.results import FrameResult, ResultSet
from detcli.readers.sizes import ImageSizes


class Both(msgspec.Struct, frozen=True, eq=False):
    """A frame in both sets, best first. `extent` is the photo's width and height in their unit, where it is known."""

    id: str
    a: Detections
    b: Detections
    extent: tuple[float, float] | None


class Aligned(msgspec.Struct, frozen=True, eq=False):
    unit: Unit
    frames: list[Both]
    only_in_a: dict[str, int]  # a frame's id, and its number of detections
    only_in_b: dict[str, int]
    names: dict[int, str]  # of the classes
    warnings: list[str]


def align(a: ResultSet, b: ResultSet, sizes: ImageSizes) -> Aligned:
    """Pixels are the unit wherever every frame's size is known, from either set or from `sizes`."""
    names: dict[int, str] = {}
    as_categories = "coco" in (a.kind, b.kind)
    left, right = _read(a, as_categories, names), _read(b, as_categories, names)
    _require_overlap(a, b, left, right)
    # COCO results say that a frame is empty by leaving it out.
    for results, own, other in ((a, left, right), (b, right, left)):
        if results.kind == "coco":
            own |= {key: frame for key, frame in other.items() if key not in own and not len(frame.detections)}
    shared = [(frame, right[key]) for key, frame in left.items() if key in right]
    photo_sizes = [_size(one, other, sizes) for one, other in shared]
    in_pixels = all(photo_sizes) or any(frame.unit == "pixels" for both in shared for frame in both)
    unit: Unit = "pixels" if in_pixels else "normalized"
    frames = [
        Both(
            max(one.id, other.id, key=len),  # a COCO image id has lost its leading zeros
            _in_unit(one, unit, size),
            _in_unit(other, unit, size),
            (1, 1) if unit == "normalized" else (size.width, size.height) if size else None,
        )
        for (one, other), size in zip(shared, photo_sizes, strict=True)
    ]
    return Aligned(unit, frames, _only(left, right), _only(right, left), names, _warnings(a, b, shared))


def _read(results: ResultSet, as_categories: bool, names: dict[int, str]) -> dict[ImageId, FrameResult]:
    frames, unsized = list(results), lacks_sizes(results)
    by_id: dict[ImageId, FrameResult] = {}
    for frame in frames:
        found, labels = frame.detections, frame.labels
        classes = found.class_ids.tolist()
        numbers = {one: labels.category_id(one) if as_categories else one for one in set(classes)}
        for one, number in numbers.items():
            if name := labels.name(one):
                names.setdefault(number, name)
        found = Detections(
            found.xyxy, found.scores, np.array([numbers[one] for one in classes], np.int64), found.anchors
        )
        frame = msgspec.structs.replace(frame, detections=found[np.argsort(-found.scores, kind="stable")])
        key = _key(frame) if as_categories else frame.id
        if key in by_id:
            raise DetcliError(f'{results.path}: the frame "{frame.id}" is there twice.', "keep one of them.")
        by_id[key] = msgspec.structs.replace(frame, width=None, height=None) if unsized else frame
    return by_id


def _key(frame: FrameResult) -> ImageId:
    return default_image_id(frame.image_id) if isinstance(frame.image_id, str) else frame.image_id


def _require_overlap(
    a: ResultSet, b: ResultSet, left: dict[ImageId, FrameResult], right: dict[ImageId, FrameResult]
) -> None:
    if left.keys().isdisjoint(right):
        examples = [f'ids such as "{next(iter(side.values())).id}"' if side else "no frames" for side in (left, right)]
        raise DetcliError(
            f"the sets have no frame in common: {a.path} has {examples[0]}, and {b.path} has {examples[1]}.",
            "frames are paired by id; for COCO results, --sizes with the annotation file leads from ids to names.",
        )


def _only(own: dict[ImageId, FrameResult], other: dict[ImageId, FrameResult]) -> dict[str, int]:
    return {frame.id: len(frame.detections) for key, frame in own.items() if key not in other}


def _size(one: FrameResult, other: FrameResult, sizes: ImageSizes) -> Size | None:
    """A set in pixels knows the photo's size; a normalised one may be giving the network input's."""
    in_pixels = next((frame.size for frame in (one, other) if frame.size and frame.unit == "pixels"), None)
    return in_pixels or sizes.lookup(max(one.id, other.id, key=len)) or one.size or other.size


def _in_unit(frame: FrameResult, unit: Unit, size: Size | None) -> Detections:
    if size:
        frame = msgspec.structs.replace(frame, width=size.width, height=size.height)
    try:
        return frame.in_unit(unit)
    except DetcliError as error:
        raise DetcliError(
            f"one set is in pixels and the other normalised, and {error.message}", "give --sizes or --images."
        ) from None


def _warnings(a: ResultSet, b: ResultSet, shared: list[tuple[FrameResult, FrameResult]]) -> list[str]:
    warnings = []
    for one, other in shared:
        if one.unit == other.unit == "pixels" and one.size and other.size and one.size != other.size:
            warnings.append(
                f'the sets differ in the photos\' sizes: "{one.id}" is {one.size} in A and {other.size} in B.'
            )
            break
    for own, other_set in ((a, b), (b, a)):
        if keeps_letterbox(own) and other_set.kind != "tensors" and not keeps_letterbox(other_set):
            warnings.append(f"{own.path} was run without sizes, so its boxes still include the letterbox's padding.")
    return warnings
