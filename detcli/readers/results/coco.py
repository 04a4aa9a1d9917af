"""COCO's results format: one list of detections, in any order, in pixels."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from detcli import limits
from detcli.core.arrays import Floats
from detcli.core.detections import Detections
from detcli.errors import DetcliError
from detcli.readers.annotations.coco import ABSENT, Category, ImageId
from detcli.readers.labels.labels import Labels
from detcli.readers.results.columns import as_finite, read_columns, with_columns
from detcli.readers.results.frame_result import FrameResult
from detcli.readers.results.jsonl import Whole
from detcli.readers.text import read_bytes


class _Entry(msgspec.Struct, gc=False):
    image_id: ImageId
    category_id: Whole
    score: float
    bbox: msgspec.Raw = ABSENT  # as numbers, all boxes would take three times the memory. Results for masks may lack it


_BOXES = msgspec.json.Decoder(list[tuple[float, float, float, float] | None], strict=False)


def read_coco_results(path: str, categories: Sequence[Category], labels: Labels | None) -> Iterator[FrameResult]:
    """Yield the images that have detections. Class ids are the category ids, unless `labels` leads back from them."""
    try:
        by_image: dict[ImageId, list[_Entry]] = {}
        for entry in _entries(path):
            by_image.setdefault(entry.image_id, []).append(entry)
        if labels is None:
            labels = Labels().renamed({item.id: item.name for item in categories if item.name})
        class_ids = {category: index - labels.offset for index, category in enumerate(labels.category_ids or ())}
        for image_id, entries in by_image.items():
            found, has_boxes = _detections(entries, class_ids)
            yield FrameResult(str(image_id), None, None, "pixels", found, labels, image_id, has_boxes=has_boxes)
    except DetcliError as error:
        raise error.within(path) from None


def _entries(path: str) -> list[_Entry]:
    try:
        entry = with_columns(_Entry, coco=True)
        return msgspec.json.decode(read_bytes(path, limits.JSON_BYTES), type=list[entry], strict=False)  # type: ignore[valid-type]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DetcliError(
            f"these are not COCO results: {error}.",
            'expected a list of objects with "image_id", "category_id", "bbox" and "score".',
        ) from None


def _detections(entries: list[_Entry], class_ids: dict[int, int]) -> tuple[Detections, bool]:
    """Return an image's detections, and whether the file gives their boxes."""
    entries.sort(key=lambda entry: -entry.score)
    categories = [entry.category_id for entry in entries]
    if class_ids and (unknown := set(categories) - class_ids.keys()):
        raise DetcliError(f"the category {min(unknown)} is not among the labels.", "check model.labels.")
    try:
        optional = read_columns(entries, coco=True)
        xywh = _BOXES.decode(b"[%b]" % b",".join([entry.bbox for entry in entries]))
    except msgspec.DecodeError as error:
        raise DetcliError(f'image {entries[0].image_id}: a "bbox" is not four numbers: {error}.') from None
    except DetcliError as error:
        raise error.within(f"image {entries[0].image_id}") from None
    boxes = [(x, y, x + w, y + h) for x, y, w, h in filter(None, xywh)]
    xyxy = as_finite(boxes) if len(boxes) == len(entries) else _boxes_around(optional, entries[0].image_id)
    classes = np.array([class_ids.get(category, category) for category in categories], np.int64)
    scores = as_finite([entry.score for entry in entries])
    return Detections(xyxy, scores, classes, np.full_like(classes, -1), **optional), len(boxes) == len(entries)


def _boxes_around(columns: dict[str, Any], image_id: ImageId) -> Floats:
    if columns.get("masks"):
        return as_finite(columns["masks"].windows)
    if "keypoints" not in columns:
        raise DetcliError(f'a detection of image {image_id} has no "bbox".')
    points = columns["keypoints"][..., :2]
    return np.hstack([points.min(axis=1), points.max(axis=1)])
