"""What `eval --gallery` shows: each frame's annotations and detections, matched as COCO does at IoU 0.5."""

from collections import ChainMap, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from detcli.analysis.evaluate.metrics import IGNORED, run_lengths
from detcli.analysis.evaluate.report import Evaluated
from detcli.analysis.result_sets import short_names
from detcli.core.arrays import Array, Indices
from detcli.core.detections import Detections
from detcli.core.masks import Masks
from detcli.drawing.gallery.contents import Contents, Scene, enclosing
from detcli.drawing.pictures import DEFAULT_DISPLAY_THRESHOLD
from detcli.frames.results import ResultSet


def evaluated(run: Evaluated, results: ResultSet) -> Contents:
    """The slider starts at the threshold with the best F1, where the page's precision and recall are the report's."""
    best, truth = run.report.best_f1.threshold, run.evaluator.truth
    return Contents(
        subject="eval",
        sources=short_names(truth.path, results.path),
        threshold=DEFAULT_DISPLAY_THRESHOLD if best is None else best,
        frames=(_with_shapes(frame, run) for frame in _matched(run)),
        names={category.id: category.name for category in truth.categories},
        failed=run.failed,
    )


class _Matched(NamedTuple):
    scene: Scene  # with upright boxes only
    image: int
    annotations: list[int]  # their positions in the ground truth
    rows: Array


def _matched(run: Evaluated) -> Iterator[_Matched]:
    """Classes become categories. Those without one are left out, as they are from the metrics."""
    truth, objects = run.evaluator.truth, run.evaluator.truth.objects
    rows = run.found.rows[np.isin(run.found.rows["class_id"], list(run.categories))]
    matches, annotations_of, rows_of = (
        run.evaluator.matches(rows, run.categories),
        _by(objects.images),
        _by(rows["image"]),
    )
    for image in run.evaluator.images:
        own, detected, matched = annotations_of[image], rows[rows_of[image]], matches[rows_of[image]]
        corner, sides = objects.xywh[own, :2], objects.xywh[own, 2:]
        categories = [objects.annotations[at].category_id for at in own]
        annotated = _detections(np.hstack([corner, corner + sides]), np.full(len(own), np.inf), categories)
        categories = [truth.categories[run.categories[each]].id for each in detected["class_id"].tolist()]
        found = _detections(detected["xyxy"], detected["score"], categories)
        scene = Scene(
            id=run.frame_ids.get(image, truth.names[image]),
            size=truth.size(image) or enclosing([annotated, found]),
            sets=[annotated, found],
            pairs=[(own.index(at), row) for row, at in enumerate(matched.tolist()) if at >= 0],
            excused=(np.flatnonzero(objects.crowds[own]).tolist(), np.flatnonzero(matched == IGNORED).tolist()),
        )
        yield _Matched(scene, image, own, detected)


def _by(images: Indices) -> dict[int, list[int]]:
    positions = defaultdict(list)
    for at, image in enumerate(images.tolist()):
        positions[image].append(at)
    return positions


def _detections(xyxy: Array, scores: Array, class_ids: list[int]) -> Detections:
    classes = np.array(class_ids, np.int64)
    return Detections(xyxy.astype(np.float32), scores.astype(np.float32), classes, np.full_like(classes, -1))


def _with_shapes(frame: _Matched, run: Evaluated) -> Scene:
    """Add the detections' shapes, and those of the annotations that were scored against."""
    (annotated, found), size, ranks = frame.scene.sets, frame.scene.size, frame.rows["rank"]
    fields = [ChainMap(*(each.annotated.get(at, {}) for each in run.shapes)) for at in frame.annotations]
    if points := [each["keypoints"] for each in fields if "keypoints" in each]:
        annotated = replace(annotated, keypoints=np.array(points, np.float32).reshape(len(points), -1, 3))
    if boxes := [each["obb"] for each in fields if "obb" in each]:
        annotated = replace(annotated, rotated=np.array(boxes, np.float32))
    if codes := [run_lengths(each["segmentation"], size) for each in fields if "segmentation" in each]:
        annotated = replace(annotated, masks=Masks.from_rle(codes))
    if frame.image in run.found.keypoints:
        found = replace(found, keypoints=run.found.keypoints[frame.image][ranks])
    if not np.isnan(frame.rows["rotated"]).all():
        found = replace(found, rotated=frame.rows["rotated"])
    if frame.image in run.found.masks and len(ranks):
        found = replace(found, masks=Masks.from_rle(run.found.mask(frame.image, rank) for rank in ranks.tolist()))
    return replace(frame.scene, sets=[annotated, found])
