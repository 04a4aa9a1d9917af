"""What `eval --gallery` shows: each frame's annotations and detections, matched as COCO does at IoU 0.5."""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from detcli.analysis.evaluate.report import Evaluated
from detcli.analysis.evaluate.shapes import Shapes
from detcli.analysis.evaluate.truth import GroundTruth
from detcli.config.values import Size
from detcli.core.detections import Detections
from detcli.core.masks import Masks
from detcli.drawing.gallery.contents import Contents, Scene, enclosing
from detcli.drawing.pictures import DEFAULT_DISPLAY_THRESHOLD
from detcli.errors import import_extra
from detcli.frames.results import ResultSet


def evaluated(run: Evaluated, results: ResultSet) -> Contents:
    """The slider starts at the threshold with the best F1, and the frames with most mistakes there come first."""
    best = run.report.best_f1.threshold
    threshold = DEFAULT_DISPLAY_THRESHOLD if best is None else best
    worst_first = sorted(_matched(run), key=lambda frame: -frame.scene.differences(threshold))
    return Contents(
        subject="eval",
        sources=(run.truth.path, results.path),
        threshold=threshold,
        frames=(_with_shapes(frame, run.shapes) for frame in worst_first),
        names={category.id: category.name for category in run.truth.categories},
        failed=results.failed,
    )


class _Matched(NamedTuple):
    scene: Scene  # without masks, and without the annotations' keypoints
    annotations: list[int]  # their positions in the file
    masks: list[dict[str, Any]]  # of the detections


def _matched(run: Evaluated) -> Iterator[_Matched]:
    """Classes become categories. Those without one are left out, as they are from the metrics."""
    truth, matches = run.truth, run.scored.matches()
    by_image = defaultdict(list)
    for at, image in enumerate(truth.box_images.tolist()):
        by_image[image].append(at)
    start = 0  # of a frame's detections among all that were scored
    for image, kept in run.frames.items():
        known = np.isin(kept.found.class_ids, list(run.categories))
        categories = [truth.categories[run.categories[each]].id for each in kept.found.class_ids[known].tolist()]
        found = replace(kept.found[known], class_ids=np.array(categories, np.int64))
        own = by_image[image]
        annotated = _boxes(truth, own)
        counted = {row: matches[start + row] for row in range(len(found)) if start + row in matches}
        start += len(found)
        scene = Scene(
            id=truth.images[image].stem if truth.images[image].file_name else kept.id,
            size=truth.size(image)
            or (Size(*kept.masks[0]["size"][::-1]) if kept.masks else enclosing([annotated, found])),
            sets=[annotated, found],
            pairs=[(own.index(at), row) for row, at in counted.items() if at is not None],
            excused=(np.flatnonzero(truth.crowds[own]).tolist(), sorted(set(range(len(found))) - counted.keys())),
        )
        yield _Matched(scene, own, list(compress(kept.masks, known)))


def _boxes(truth: GroundTruth, annotations: list[int]) -> Detections:
    corner, sides = truth.xywh[annotations, :2], truth.xywh[annotations, 2:]
    return Detections(
        xyxy=np.hstack([corner, corner + sides]).astype(np.float32),
        scores=np.full(len(annotations), np.inf, np.float32),
        class_ids=np.array([truth.annotations[at].category_id for at in annotations], np.int64),
        anchors=np.full(len(annotations), -1),
    )


def _with_shapes(frame: _Matched, shapes: Sequence[Shapes]) -> Scene:
    """Add the detections' masks, and those masks and keypoints of the annotations that were scored against."""
    (annotated, found), size = frame.scene.sets, frame.scene.size
    fields = [ChainMap(*(each.annotated.get(at, {}) for each in shapes)) for at in frame.annotations]
    if points := [each["keypoints"] for each in fields if "keypoints" in each]:
        annotated = replace(annotated, keypoints=np.array(points, np.float32).reshape(len(points), -1, 3))
    if codes := [_run_lengths(each["segmentation"], size) for each in fields if "segmentation" in each]:
        annotated = replace(annotated, masks=Masks.from_rle(codes))
    if frame.masks:
        found = replace(found, masks=Masks.from_rle(frame.masks))
    return replace(frame.scene, sets=[annotated, found])


def _run_lengths(shape: Sequence[Sequence[float]] | Mapping[str, Any], size: Size) -> Mapping[str, Any]:
    if isinstance(shape, Mapping):
        return shape
    masks = import_extra("hotcoco", "eval").mask
    code = masks.merge([masks.frPoly(each, size.height, size.width) for each in shape if len(each) >= 6])
    return {"size": code["size"], "counts": code["counts"].decode()}
