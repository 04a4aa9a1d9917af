"""Detections as the objects of a data set, which is what all data set formats write."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from detcli import limits
from detcli.config.values import Size
from detcli.core.arrays import Array, Floats
from detcli.core.detections import Detections
from detcli.errors import DetcliError
from detcli.files.writing import safe_path
from detcli.readers.labels.labels import Labels, stand_in
from detcli.readers.results.frame_result import FrameResult
from detcli.writers.photos import FORMATS, write_copy

_VISIBLE = 0.5  # the least visibility of a keypoint that is marked, as in Ultralytics' pictures


class LabelledPhoto(NamedTuple):
    result: FrameResult
    size: Size
    objects: Detections  # in pixels
    file_name: str  # of the photo, from its folder


class Labelled:
    """The frames, to be read once. The classes and the counts are whole when all have been read."""

    def __init__(self, results: Iterable[FrameResult], find_photo: Callable[[str], str | None]) -> None:
        self._results, self._find_photo = results, find_photo
        self.labels, self._class_ids = Labels(), set[int]()
        self.copy_photos_to: str | None = None
        self.keypoints = 0  # of each object
        self.has_shapes = False  # other than upright boxes
        self.without_photo: list[str] = []
        self.without_area = 0  # detections that were left out

    def __iter__(self) -> Iterator[LabelledPhoto]:
        seen = set()
        for result in self._results:
            if result.id in seen:
                raise DetcliError(f'two frames have the id "{result.id}", and a data set has each photo once.')
            seen.add(result.id)
            result.require_photo_masks("data sets")
            size, found = result.require_size(), result.in_unit("pixels")
            if not (usable := _have_area(found)).all():
                found, self.without_area = found[usable], self.without_area + int((~usable).sum())
            self.labels = result.labels
            self._class_ids.update(found.class_ids.tolist())
            if len(found):
                self.keypoints = self.keypoints if found.keypoints is None else found.keypoints.shape[1]
                self.has_shapes |= any(each is not None for each in (found.keypoints, found.rotated, found.masks))
            yield LabelledPhoto(result, size, found, self._photo(result.id))

    def _photo(self, frame_id: str) -> str:
        """Return the photo's name. A copy is no link, because Ultralytics writes over a JPEG that it finds damaged."""
        if not (photo := self._find_photo(frame_id)):
            self.without_photo.append(frame_id)
        extension = os.path.splitext(photo)[1] if photo else ".jpg"
        if self.copy_photos_to is None:
            return frame_id + extension
        is_usual = extension.lower() in FORMATS  # Ultralytics skips rarer ones without a word
        name = safe_path(frame_id) + (extension if is_usual else ".png")
        if photo:
            write_copy(photo, os.path.join(self.copy_photos_to, name))
        return name

    def classes(self, gaps: bool) -> dict[int, str]:
        """Return the names of the classes that have a label or a detection; with `gaps`, of all from 0 to the last."""
        labels = self.labels
        class_ids = self._class_ids | {at - labels.offset for at, name in enumerate(labels.names) if name}
        if gaps and self._class_ids and not 0 <= min(self._class_ids) <= max(class_ids) < limits.CLASSES:
            raise DetcliError(f"this format needs class ids from 0 to {limits.CLASSES - 1:,}.", "write coco-dataset.")
        every = range(max(class_ids, default=0) + 1) if gaps else sorted(class_ids)
        return {class_id: class_name(class_id, labels) for class_id in every}


def class_name(class_id: int, labels: Labels) -> str:
    return labels.name(class_id) or stand_in(class_id)


def _have_area(found: Detections) -> Array:
    boxes = [found.xyxy] if found.masks is None else [found.xyxy, found.masks.windows]
    return np.asarray(np.hstack([box[:, 2:] > box[:, :2] for box in boxes]).all(axis=1))


def with_marked_keypoints(frame: LabelledPhoto) -> Detections:
    """As in COCO and YOLO, a keypoint is marked with a visibility of 2, or is 0, 0, 0: hidden, or outside the photo."""
    if (points := frame.objects.keypoints) is None:
        return frame.objects
    inside = (points[..., :2] >= 0) & (points[..., :2] <= (frame.size.width, frame.size.height))
    is_marked = inside.all(axis=-1) & (points[..., 2:] >= _VISIBLE).all(axis=-1)
    marked: Floats = np.zeros((*points.shape[:2], 3), np.float32)
    marked[is_marked, :2], marked[is_marked, 2] = points[is_marked, :2], 2
    return replace(frame.objects, keypoints=marked)
