"""Two result sets, frame by frame, in one unit and one numbering of the classes."""

from itertools import product
from unicodedata import normalize

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.analysis.result_sets import input_space, on_photo, recorded_model
from detcli.config.values import Size, Unit
from detcli.core.arrays import Indices
from detcli.core.detections import Detections
from detcli.errors import DetcliError, plural
from detcli.frames.results import FrameResult, ResultSet
from detcli.frames.sizes import ImageSizes
from detcli.readers.annotations.coco import ImageId, default_image_id
from detcli.readers.results.frame_result import InputSpace


class Both(msgspec.Struct, frozen=True, eq=False):
    """A frame in both sets, best first. `extent` is the photo's width and height in their unit, where it is known."""

    id: str
    a: Detections
    b: Detections
    extent: tuple[float, float] | None
    relabelled: tuple[int, ...] = ()  # the class ids that have other labels in B


class Aligned(msgspec.Struct, frozen=True, eq=False):
    unit: Unit
    frames: list[Both]
    only_in_a: dict[str, Indices]  # a frame's id, and its detections' class ids
    only_in_b: dict[str, Indices]
    names: dict[int, str]  # of the classes
    warnings: list[str]
    mixed_ids: bool = False  # one set has COCO's category ids, and nothing leads to them from the other's class ids
    size_difference: str | None = None  # a sentence, if the sets disagree on a photo's size
    label_difference: str | None = None  # a sentence, if they disagree on a class's label
    unlabelled: str | None = None  # A or B, if only the other set has labels
    input_size: Size | None = None  # of the network, where a run's record gives it

    def name(self, class_id: int) -> str:
        return class_name(class_id, self.names.get(class_id))


def class_name(class_id: int, label: str | None) -> str:
    return label or f"class {class_id}"


def align(a: ResultSet, b: ResultSet, sizes: ImageSizes) -> Aligned:
    """Pixels are the unit wherever every frame's size is known, from either set or from `sizes`."""
    names: dict[int, str] = {}
    as_categories = "coco" in (a.kind, b.kind)
    left, right = _read(a, as_categories, names), _read(b, as_categories, names)
    _require_overlap(a, b, left, right)
    # COCO results say that a frame is empty by leaving it out.
    for results, own, others in ((a, left, right), (b, right, left)):
        if results.kind == "coco":
            own |= {
                key: replace(frame, detections=Detections.empty()) for key, frame in others.items() if key not in own
            }
    shared = [(frame, right[key]) for key, frame in left.items() if key in right]
    spaces = input_space(a, b), input_space(b, a)
    photo_sizes = [_size(both, spaces, sizes) for both in shared]
    in_pixels = all(photo_sizes) or any(frame.unit == "pixels" for both in shared for frame in both)
    unit: Unit = "pixels" if in_pixels else "normalized"
    labelled = [any(label for frame in side for _, label in frame.written_labels) for side in zip(*shared, strict=True)]
    frames, label_difference = [], None
    for (one, other), size in zip(shared, photo_sizes, strict=True):
        found = on_photo(one, size, spaces[0]).in_unit(unit), on_photo(other, size, spaces[1]).in_unit(unit)
        extent = (1, 1) if unit == "normalized" else (size.width, size.height) if size else None
        frame_id = max(one.id, other.id, key=len)  # a COCO image id has lost its leading zeros
        relabelled = _relabelled(one, other) if all(labelled) and not as_categories else {}
        label_difference = label_difference or next(iter(relabelled.values()), None)
        frames.append(Both(frame_id, *(_without_filler(*found) if as_categories else found), extent, tuple(relabelled)))
    model = recorded_model(a.record or b.record)
    return Aligned(
        unit=unit,
        frames=frames,
        only_in_a=_only(left, right),
        only_in_b=_only(right, left),
        names=names,
        warnings=[
            f'{plural(len(failed), "frame")} failed in the run of {side}, such as "{failed[0].id}".'
            for side, failed in (("A", a.failed), ("B", b.failed))
            if failed
        ],
        mixed_ids=(a.kind == "coco") != (b.kind == "coco") and not any(one.labels.category_ids for one in shared[0]),
        size_difference=None if any(spaces) else _size_difference(shared),
        label_difference=label_difference,
        unlabelled="AB"[labelled.index(False)] if a.kind == b.kind and sum(labelled) == 1 else None,
        input_size=model.input_size if model else None,
    )


def _without_filler(a: Detections, b: Detections) -> tuple[Detections, Detections]:
    """COCO results give a visibility of 1 to keypoints that have none."""
    if a.keypoints is None or b.keypoints is None or a.keypoints.shape[2] == b.keypoints.shape[2]:
        return a, b
    return replace(a, keypoints=a.keypoints[..., :2]), replace(b, keypoints=b.keypoints[..., :2])


def _read(results: ResultSet, as_categories: bool, names: dict[int, str]) -> dict[ImageId, FrameResult]:
    by_id: dict[ImageId, FrameResult] = {}
    for frame in results:
        found, labels = frame.detections, frame.labels
        classes = found.class_ids.tolist()
        numbers = {one: labels.category_id(one) if as_categories else one for one in set(classes)}
        for one, number in numbers.items():
            if name := labels.name(one):
                names.setdefault(number, name)
        found = replace(found, class_ids=np.array([numbers[one] for one in classes], np.int64))
        frame = replace(frame, detections=found[np.argsort(-found.scores, kind="stable")])
        # With annotations, a COCO image id has already become its frame's id.
        text = str(frame.image_id) if as_categories and not results.sizes.annotated else frame.id
        text = normalize("NFC", text)  # macOS may store "é" as two characters
        key = default_image_id(text) if as_categories else text
        if key in by_id:
            raise DetcliError(f'{results.path}: the frame "{frame.id}" is there twice.', "keep one of them.")
        by_id[key] = frame
    return by_id


def _require_overlap(
    a: ResultSet, b: ResultSet, left: dict[ImageId, FrameResult], right: dict[ImageId, FrameResult]
) -> None:
    if left.keys().isdisjoint(right):
        examples = [f'ids such as "{next(iter(side.values())).id}"' if side else "no frames" for side in (left, right)]
        raise DetcliError(
            f"the sets have no frame in common: {a.path} has {examples[0]}, and {b.path} has {examples[1]}.",
            "frames are paired by id; for COCO results, give the annotation file as --sizes.",
        )


def _only(own: dict[ImageId, FrameResult], other: dict[ImageId, FrameResult]) -> dict[str, Indices]:
    return {frame.id: frame.detections.class_ids for key, frame in own.items() if key not in other}


def _size(
    both: tuple[FrameResult, FrameResult], spaces: tuple[InputSpace | None, InputSpace | None], sizes: ImageSizes
) -> Size | None:
    """Return the size in whose pixels a frame is compared: the photo's, or failing that the network input's."""
    frame_id = max((frame.id for frame in both), key=len)
    known = [frame for frame, space in zip(both, spaces, strict=True) if frame.size and not space]
    in_pixels = [frame for frame in known if frame.unit == "pixels"]
    if size := (in_pixels[0].size if in_pixels else sizes.lookup(frame_id) or (known[0].size if known else None)):
        return size
    # Without a size, the photo's pixels can be held only against the photo's pixels.
    placed = [(frame, space) for frame, space in zip(both, spaces, strict=True) if len(frame.detections)]
    of_photo = {frame.unit == "pixels" and not space for frame, space in placed}
    if len(of_photo) > 1:
        raise DetcliError(
            f'only one set has "{frame_id}" in the photo\'s pixels, and neither says how large the photo is.',
            "give --images or --sizes.",
        )
    return None if True in of_photo else both[0].size or both[1].size


def _size_difference(shared: list[tuple[FrameResult, FrameResult]]) -> str | None:
    resized = [(one, other) for one, other in shared if one.size and other.size and one.size != other.size]
    if not resized:
        return None
    one, other = resized[0]
    return (
        f'the size differs in {plural(len(resized), "frame")} ("{one.id}" is {one.size} in A and {other.size} in B), '
        "so the boxes were stretched to one size."
    )


def _relabelled(one: FrameResult, other: FrameResult) -> dict[int, str]:
    """Return a sentence for each class id whose labels differ in a frame."""
    found: dict[int, str] = {}
    if one.written_labels != other.written_labels:
        for (class_id, a), (same_id, b) in product(*(sorted(each.written_labels, key=str) for each in (one, other))):
            if class_id == same_id and a != b:
                own, others = (f'"{name}"' if name else "unlabelled" for name in (a, b))
                sentence = f'the labels differ: class {class_id} is {own} in A and {others} in B, as in "{one.id}".'
                found.setdefault(class_id, sentence)
    return found
