"""Two result sets, frame by frame, in one unit and one numbering of the classes."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Literal
from unicodedata import normalize

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.analysis.result_sets import config_difference, input_space, on_photo, recorded_cuts, recorded_model
from detcli.analysis.spool import Spool
from detcli.config.values import Size, Unit
from detcli.core.detections import Detections
from detcli.errors import DetcliError, plural
from detcli.frames.results import FrameResult, ResultSet
from detcli.frames.sizes import ImageSizes
from detcli.matching.borderline import Cuts
from detcli.readers.annotations.coco import ImageId, default_image_id
from detcli.readers.labels.labels import Labels
from detcli.readers.results.frame_result import InputSpace

Side = Literal["A", "B"]
FRACTIONS = (1, 1)  # the extent of a frame whose boxes are fractions of the photo
_NOTHING = Detections.empty()


class Both(msgspec.Struct, frozen=True, eq=False):
    """A frame of both sets, best first. `extent` is the photo's width and height in their unit, where it is known."""

    id: str
    a: Detections
    b: Detections
    extent: tuple[float, float] | None
    relabelled: tuple[int, ...] = ()  # the class ids that have other labels in B
    only_in: Side | None = None  # if the other set lacks the frame, and so has no boxes here


class Aligned(msgspec.Struct, frozen=True, eq=False):
    """What `compare` judges, from whatever source. For many frames, `frames` is a `Spool`.

    The frames that a set lacks come last.
    """

    unit: Unit
    frames: Sequence[Both]
    names: dict[int, str] = {}  # of the classes
    cuts: tuple[Cuts, Cuts] = (Cuts(), Cuts())  # that the sets' configs state
    failed: list[str] = []  # the frames that neither set has, though a run tried them
    warnings: list[str] = []
    mixed_ids: bool = False  # one set has COCO's category ids, and nothing leads to them from the other's class ids
    size_difference: str | None = None  # a sentence, if the sets disagree on a photo's size
    label_difference: str | None = None  # a sentence, if they disagree on a class's label
    unlabelled: Side | None = None  # if only the other set has labels
    input_size: Size | None = None  # of the network, where a config gives it
    labels: Labels = Labels()  # by which the classes are found in annotations

    def name(self, class_id: int) -> str:
        return class_name(class_id, self.names.get(class_id))


def class_name(class_id: int, label: str | None) -> str:
    return label or f"class {class_id}"


class _Entry(msgspec.Struct, frozen=True, gc=False):
    """What memory holds of a frame. `at` is its place in its set's spool, or None if the set left it out as empty."""

    id: str
    size: Size | None
    unit: Unit
    at: int | None
    has_boxes: bool = False


class _Set:
    """A set's frames, to be taken in any order. With `as_categories`, ids and classes are COCO's."""

    def __init__(self, results: ResultSet, as_categories: bool, names: dict[int, str], photos: ImageSizes) -> None:
        self.results, self.labels, self.is_labelled = results, Labels(), False
        self.entries: dict[ImageId, _Entry] = {}
        self.as_categories = as_categories
        self._frames: Spool[tuple[Detections, frozenset[tuple[int, str | None]]]] = Spool()
        numbers: dict[int, int] = {}  # of the classes that have been seen under these labels
        # Without a record, a file is read once more to find its category ids, unless it is given labels.
        for frame in results if as_categories or results.record else replace(results, labels=Labels()):
            found, numbers = frame.detections, numbers if frame.labels is self.labels else {}
            self.labels, classes = frame.labels, found.class_ids.tolist()
            for one in set(classes).difference(numbers):
                numbers[one] = self.labels.category_id(one) if as_categories else one
                if name := self.labels.name(one):
                    names.setdefault(numbers[one], name)
            if as_categories:
                found = replace(found, class_ids=np.array([numbers[one] for one in classes], np.int64))
            if results.kind == "coco" and not results.sizes.annotated:  # its image ids have lost their leading zeros
                frame = replace(frame, id=photos.frame_id(frame.image_id))
            self._add(frame, found)

    def _add(self, frame: FrameResult, found: Detections) -> None:
        # With annotations, a COCO image id has become its image's name, which a run may spell with more folders.
        sizes = self.results.sizes
        image_id = sizes.image_id(frame.id) if sizes.annotated else frame.image_id
        key = self.key(str(image_id) if self.as_categories else frame.id)
        if key in self.entries:
            raise DetcliError(f'{self.results.path}: the frame "{frame.id}" is there twice.', "keep one of them.")
        self.entries[key] = _Entry(frame.id, frame.size, frame.unit, len(self._frames), len(found) > 0)
        self.is_labelled = self.is_labelled or any(label for _, label in frame.written_labels)
        if (found.scores[1:] > found.scores[:-1]).any():
            found = found[np.argsort(-found.scores, kind="stable")]
        self._frames.append((found, frame.written_labels))

    def add_empty_frames(self, other: "_Set") -> None:
        """COCO results say that a frame is empty by leaving it out."""
        for key, entry in other.entries.items() if self.results.kind == "coco" else ():
            self.entries.setdefault(key, replace(entry, at=None, has_boxes=False))

    def key(self, frame_id: str) -> ImageId:
        text = normalize("NFC", frame_id)  # macOS may store "é" as two characters
        return default_image_id(text) if self.as_categories else text

    def load(self, entry: _Entry) -> FrameResult:
        found, written = (_NOTHING, frozenset()) if entry.at is None else self._frames[entry.at]
        width, height = (entry.size.width, entry.size.height) if entry.size else (None, None)
        return FrameResult(entry.id, width, height, entry.unit, found, written_labels=written)


def align(a: ResultSet, b: ResultSet, sizes: ImageSizes, subset: bool = False) -> Aligned:
    """Pixels are the unit wherever every frame's size is known, from either set or from `sizes`.

    With `subset`, the frames that a set lacks are left out.
    """
    names: dict[int, str] = {}
    as_categories = "coco" in (a.kind, b.kind)
    left, right = _Set(a, as_categories, names, sizes), _Set(b, as_categories, names, sizes)
    _require_overlap(left, right)
    if not subset:
        left.add_empty_frames(right)
        right.add_empty_frames(left)
    shared = [(entry, right.entries[key]) for key, entry in left.entries.items() if key in right.entries]
    frames: Spool[Both] = Spool()
    unit, label_difference = _add_shared_frames(frames, left, right, shared, sizes)
    for both in () if subset else _lone_frames(left, right, sizes):
        frames.append(both)
    model = recorded_model(a.record or b.record)
    has_category_ids = left.labels.category_ids or right.labels.category_ids
    labelled_alike = a.kind != b.kind or left.is_labelled == right.is_labelled
    return Aligned(
        unit=unit,
        frames=frames,
        names=names,
        cuts=(recorded_cuts(a.record, as_categories), recorded_cuts(b.record, as_categories)),
        failed=[] if subset else _failed_in_both(left, right),
        warnings=list(_warnings(a, b, subset)),
        mixed_ids=as_categories and a.kind != b.kind and not has_category_ids,
        size_difference=None if input_space(a, b) or input_space(b, a) else _size_difference(shared),
        label_difference=label_difference,
        unlabelled=None if labelled_alike else "B" if left.is_labelled else "A",
        input_size=model.input_size if model else None,
        labels=Labels().renamed(names) if as_categories or not left.labels.names else left.labels,
    )


def _add_shared_frames(
    frames: Spool[Both], left: _Set, right: _Set, shared: list[tuple[_Entry, _Entry]], sizes: ImageSizes
) -> tuple[Unit, str | None]:
    """Return the frames' unit, and a sentence on the first label that differs."""
    spaces = input_space(left.results, right.results), input_space(right.results, left.results)
    photo_sizes = [_size(both, spaces, sizes) for both in shared]
    in_pixels = all(photo_sizes) or any(entry.unit == "pixels" for both in shared for entry in both)
    unit: Unit = "pixels" if in_pixels else "normalized"
    by_label, label_difference = left.is_labelled and right.is_labelled and not left.as_categories, None
    for entries, size in zip(shared, photo_sizes, strict=True):
        one, other = left.load(entries[0]), right.load(entries[1])
        found = on_photo(one, size, spaces[0]).in_unit(unit), on_photo(other, size, spaces[1]).in_unit(unit)
        relabelled = _relabelled(one, other) if by_label else {}
        label_difference = label_difference or next(iter(relabelled.values()), None)
        found = _without_filler(*found) if left.as_categories else found
        frames.append(Both(max(one.id, other.id, key=len), *found, _extent(size, unit), tuple(relabelled)))
    return unit, label_difference


def _failed_in_both(left: _Set, right: _Set) -> list[str]:
    failed = {left.key(frame.id): frame.id for frame in [*left.results.failed, *right.results.failed]}
    return [frame_id for key, frame_id in failed.items() if key not in left.entries and key not in right.entries]


def _warnings(a: ResultSet, b: ResultSet, subset: bool) -> Iterator[str]:
    for side, failed in (("A", a.failed), ("B", b.failed)):
        if failed:
            yield f'{plural(len(failed), "frame")} failed in the run of {side}, such as "{failed[0].id}".'
    if a.record and b.record and (difference := config_difference(a.record.config, b.record.config)):
        yield difference
    if subset and "coco" in (a.kind, b.kind):
        yield "COCO results omit frames without detections, so --subset leaves those out too."


def _extent(size: Size | None, unit: Unit) -> tuple[float, float] | None:
    return FRACTIONS if unit == "normalized" else (size.width, size.height) if size else None


def _lone_frames(left: _Set, right: _Set, sizes: ImageSizes) -> Iterator[Both]:
    """Yield the frames that one set lacks. They are only counted and drawn, so a photo's size may be unknown."""
    for own, other in ((left, right), (right, left)):
        space = input_space(own.results, other.results)
        for entry in (entry for key, entry in own.entries.items() if key not in other.entries):
            try:
                size = _size((entry, entry), (space, space), sizes)
            except DetcliError:
                size = entry.size
            unit = "pixels" if size else entry.unit
            found = on_photo(own.load(entry), size, space).in_unit(unit)
            sets = (found, _NOTHING) if own is left else (_NOTHING, found)
            yield Both(entry.id, *sets, _extent(size, unit), only_in="A" if own is left else "B")


def _without_filler(a: Detections, b: Detections) -> tuple[Detections, Detections]:
    """COCO results give a visibility of 1 to keypoints that have none."""
    if a.keypoints is None or b.keypoints is None or a.keypoints.shape[2] == b.keypoints.shape[2]:
        return a, b
    return replace(a, keypoints=a.keypoints[..., :2]), replace(b, keypoints=b.keypoints[..., :2])


def _require_overlap(left: _Set, right: _Set) -> None:
    if left.entries.keys().isdisjoint(right.entries):
        own, other = (
            f'{side.results.path} has ids such as "{next(iter(side.entries.values())).id}"'
            if side.entries
            else f"{side.results.path} has no frames"
            for side in (left, right)
        )
        raise DetcliError(
            f"the sets have no frame in common: {own}, and {other}.",
            "frames are paired by id; for COCO results, give the annotation file as --sizes.",
        )


def _size(
    both: tuple[_Entry, _Entry], spaces: tuple[InputSpace | None, InputSpace | None], sizes: ImageSizes
) -> Size | None:
    """Return the size in whose pixels a frame is compared: the photo's, or failing that the network input's."""
    frame_id = max((frame.id for frame in both), key=len)
    known = [frame for frame, space in zip(both, spaces, strict=True) if frame.size and not space]
    in_pixels = [frame for frame in known if frame.unit == "pixels"]
    needs_size = any(frame.unit != "pixels" or space for frame, space in zip(both, spaces, strict=True))
    if not (known or needs_size or sizes.input.sizes or sizes.photo(frame_id)):
        return None
    if size := (in_pixels[0].size if in_pixels else sizes.lookup(frame_id) or (known[0].size if known else None)):
        return size
    # Without a size, the photo's pixels can be held only against the photo's pixels.
    placed = [(frame, space) for frame, space in zip(both, spaces, strict=True) if frame.has_boxes]
    of_photo = {frame.unit == "pixels" and not space for frame, space in placed}
    if len(of_photo) > 1:
        raise DetcliError(
            f'only one set has "{frame_id}" in the photo\'s pixels, and neither says how large the photo is.',
            "give --images or --sizes.",
        )
    return None if True in of_photo else both[0].size or both[1].size


def _size_difference(shared: list[tuple[_Entry, _Entry]]) -> str | None:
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
    written = one.written_labels | other.written_labels
    if len(dict(written)) < len(written):
        for (class_id, a), (same_id, b) in product(*(sorted(each.written_labels, key=str) for each in (one, other))):
            if class_id == same_id and a != b:
                own, others = (f'"{name}"' if name else "unlabelled" for name in (a, b))
                sentence = f'the labels differ: class {class_id} is {own} in A and {others} in B, as in "{one.id}".'
                found.setdefault(class_id, sentence)
    return found
