"""A result set's metrics, and what may be holding them down."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.analysis.evaluate.classes import class_warnings, line_up
from detcli.analysis.evaluate.metrics import BestF1, Evaluator, Scored
from detcli.analysis.evaluate.shapes import COCO_CAP, Collected, Shapes
from detcli.analysis.evaluate.truth import GroundTruth, Pairing
from detcli.analysis.result_sets import input_space, on_photo
from detcli.core.arrays import Array
from detcli.errors import DetcliError, plural
from detcli.frames.results import FrameResult, ResultSet
from detcli.frames.sizes import ImageSizes
from detcli.readers.labels.labels import Labels, recognise_labels
from detcli.readers.results.runs import FailedFrame

HIGH_THRESHOLD = 0.05  # published COCO figures use this or less

# An annotated image that is not in the results: counts as a frame without detections; is left out, as the user meant;
# or is left out and `missing`, which fails a gate.
Coverage = Literal["all", "subset", "expected"]


class ClassAp(msgspec.Struct, frozen=True):
    category_id: int
    name: str
    objects: int
    AP: float
    AP50: float
    mask_AP: float | None = None
    keypoint_AP: float | None = None


class Evaluation(msgspec.Struct, frozen=True, kw_only=True):
    metrics: dict[str, float]  # of the boxes
    box_metric: str  # "box"; for rotated detections "rotated box", or "upright box" if the annotations have no angles
    masks: dict[str, float] | None
    keypoints: dict[str, float] | None
    frames: int  # that were scored
    frames_run: int
    frames_annotated: int
    frames_without_objects: int  # of those that were scored; a lost folder of labels shows here
    frames_failed: int  # annotated, but left out because they could not be processed or do not fit their annotations
    frames_missing: int  # annotated, but left out because they are not in the results, which were to have them
    detections: int
    best_f1: BestF1
    classes: list[ClassAp]  # those with objects in the frames
    warnings: list[str]


class _Frames:
    """The annotated frames of a result set."""

    def __init__(self, results: ResultSet, truth: GroundTruth, photos: ImageSizes | None) -> None:
        self.results, self.pairing, self.found = results, Pairing(truth), Collected()
        self.misfits: dict[int, DetcliError] = {}  # the images whose frames cannot be held against them
        self.labels = Labels()  # those of a file of results grow as it is read
        self._space, self._photos = input_space(results), photos
        is_bare = results.kind == "jsonl" and not (results.record or results.labels)
        for frame in replace(results, labels=Labels()) if is_bare else results:  # or it is read twice, for its labels
            image = self.pairing.add(frame.id, frame.image_id if results.kind == "coco" else None)
            if image is not None:
                self._add(frame, image)
        self.class_ids = np.unique(self.found.rows["class_id"]).tolist()
        if is_bare:
            named = [(one, name) for one in self.class_ids if (name := self.labels.name(one))]
            self.labels = recognise_labels(named) or self.labels
        for image in self.misfits:
            del self.pairing.images[image]

    def _add(self, frame: FrameResult, image: int) -> None:
        own = None if self._space else frame.size
        try:
            if self._photos and self._photos.photo(frame.id):
                self.pairing.size(image, self._photos.lookup(frame.id))
            size = self.pairing.size(image, own)
        except DetcliError as error:
            self.misfits[image] = error
            return
        if not size and (self._space or frame.unit != "pixels"):
            path = self.pairing.truth.path
            raise DetcliError(
                f'neither the results nor {path} say how large the photo "{frame.id}" is.', "give --images."
            )
        found = (frame if own else on_photo(frame, size, self._space)).in_unit("pixels")
        self.found.add(image, self.pairing.fitted(image, found, size))
        self.found.has_boxes &= frame.has_boxes
        self.labels = frame.labels


class Evaluated(msgspec.Struct, frozen=True, eq=False, kw_only=True):
    """The report, and what the plot and the gallery are drawn from."""

    report: Evaluation
    precision: Array  # of the boxes: [10 IoU thresholds, 101 recalls, the report's classes]
    evaluator: Evaluator
    found: Collected
    categories: Mapping[int, int]  # as in `ClassMap`
    frame_ids: Mapping[int, str]  # by image
    failed: list[FailedFrame]  # and not scored
    shapes: Sequence[Shapes]  # that were scored


def evaluate(
    results: ResultSet,
    truth: GroundTruth,
    coverage: Coverage | None = None,
    sigmas: Sequence[float] | None = None,
    photos: ImageSizes | None = None,
) -> Evaluated:
    """Score the results. COCO results omit empty frames, so by default they cover all images, as in pycocotools."""
    coverage = coverage or ("all" if results.kind == "coco" else "expected")
    frames = _Frames(results, truth, photos)
    pairing, found = frames.pairing, frames.found
    if not pairing.images and (frames.misfits or pairing.skipped or coverage != "all"):
        raise next(iter(frames.misfits.values()), pairing.no_frames())
    failed = [(pairing.find(frame.id), frame) for frame in results.failed]
    failed += [(image, FailedFrame(truth.names[image], one.message, one.hint)) for image, one in frames.misfits.items()]
    evaluator = Evaluator(truth, range(len(truth.images)) if coverage == "all" else pairing.images)
    classes = line_up(truth, frames.labels, frames.class_ids, are_categories=results.kind == "coco")
    boxes = evaluator.score(found.rows, classes.categories)
    masks, keypoints = (
        evaluator.score(found.rows, classes.categories, shapes) if shapes else None
        for shapes in (evaluator.annotated.masks(found), evaluator.annotated.keypoints(found, sigmas))
    )
    shapes = [scored.shapes for scored in (boxes, masks, keypoints) if scored]
    unscored = set(range(len(truth.images))).difference(evaluator.images)
    lost = unscored.intersection(image for image, _ in failed)
    warnings = [
        *(f"{error.message} The frame is left out; {error.hint}" for error in list(frames.misfits.values())[:5]),
        *_left_out_warnings(frames, coverage, len(truth.images) - len(pairing.images)),
        *pairing.warnings(),
        *evaluator.annotated.warnings,
        *classes.warnings,
        *class_warnings(evaluator, found.rows, classes.categories, boxes.metrics["AP50"]),
        *_crowded_warnings(evaluator, shapes),
        *(_cut_warnings(frames) if boxes.metrics["AR100"] < 1 and pairing.images else ()),
    ]
    report = Evaluation(
        metrics=boxes.metrics,
        box_metric=boxes.shapes.name,
        masks=masks.metrics if masks else None,
        keypoints=keypoints.metrics if keypoints else None,
        frames=len(evaluator.images),
        frames_run=len(pairing.images) + len(pairing.skipped) + len(frames.misfits),
        frames_annotated=len(truth.images),
        frames_without_objects=len(evaluator.images) - len(evaluator.annotated_images),
        frames_failed=len(lost),
        frames_missing=len(unscored - lost) if coverage == "expected" else 0,
        detections=len(found.rows),
        best_f1=evaluator.best_f1(found.rows, classes.categories, boxes),
        classes=list(_class_aps(evaluator, boxes, masks, keypoints)),
        warnings=warnings,
    )
    return Evaluated(
        report=report,
        precision=boxes.precision,
        evaluator=evaluator,
        found=found,
        categories=classes.categories,
        frame_ids={} if results.kind == "coco" else pairing.images,
        failed=[frame for image, frame in failed if image is None or image in unscored],
        shapes=shapes,
    )


def _class_aps(
    evaluator: Evaluator, boxes: Scored, masks: Scored | None, keypoints: Scored | None
) -> Iterator[ClassAp]:
    for place, at in enumerate(np.flatnonzero(evaluator.objects).tolist()):
        category, curves = evaluator.truth.categories[at], boxes.precision[..., place]
        shape_aps = (scored.class_ap(place) if scored else None for scored in (masks, keypoints))
        objects = int(evaluator.objects[at])
        yield ClassAp(category.id, category.name, objects, float(curves.mean()), float(curves[0].mean()), *shape_aps)


def _left_out_warnings(frames: _Frames, coverage: Coverage, unseen: int) -> Iterator[str]:
    skipped, is_coco = frames.pairing.skipped, frames.results.kind == "coco"
    if skipped and unseen:
        yield (
            f'there are no annotations for {plural(len(skipped), "frame")} (such as "{skipped[0]}"), and '
            f"no results for {plural(unseen, 'annotated image')}. Check that the frames' ids are the images' names."
        )
    elif is_coco and unseen and coverage == "subset":
        yield "COCO results omit frames without detections, so if there were such frames, the numbers are too high."
    elif is_coco and unseen > len(frames.pairing.images):
        yield (
            f"{unseen:,} annotated images are not in the results, and count as frames without detections. "
            "If they were not run, add --subset."
        )
    if (failed := frames.results.failed) and coverage != "all":
        yield f'the numbers leave out {plural(len(failed), "frame")} that failed in the run, such as "{failed[0].id}".'


def _crowded_warnings(evaluator: Evaluator, scored: Sequence[Shapes]) -> Iterator[str]:
    objects = evaluator.truth.objects
    inside = np.isin(objects.images, evaluator.images)
    groups = objects.images[inside] * len(evaluator.objects) + objects.categories[inside]
    most = np.unique(groups, return_counts=True)[1].max()
    for shapes in scored:
        if most > shapes.cap:
            yield (
                f"the {shapes.name} AP cannot reach 1: COCO counts {shapes.cap} detections of a class in an image, "
                f"and one image has {most:,} such objects."
            )


def _cut_warnings(frames: _Frames) -> Iterator[str]:
    """AP counts every detection, however weak. Without a run's record, the cuts are read off the results."""
    rows, record = frames.found.rows, frames.results.record
    nms: dict[str, Any] = record.config.get("nms", {}) if record else {}
    counts = np.bincount(rows["image"], minlength=len(frames.pairing.truth.images))[list(frames.pairing.images)]
    cap = (nms.get("max_detections") or 0) if nms else int(counts.max())
    full = int((counts >= cap).sum()) if cap else 0
    if not nms and (cap < 3 or full < max(3, len(counts) / 4)):
        full = 0
    if full and cap < COCO_CAP:
        yield (
            f"a low cap lowers AP: {full:,} of {len(counts):,} frames stop at {cap} detections, and COCO counts "
            f"{COCO_CAP}. To measure the model, run it again with nms.max_detections set to {COCO_CAP}."
        )
    threshold = nms.get("score_threshold", float(rows["score"].min()) if len(rows) else 0)
    if threshold > HIGH_THRESHOLD * (1 if nms else 1.2) and full < len(counts):
        yield (
            f"a high threshold lowers AP: there is no score under {threshold:.3g}, and AP counts weak "
            "detections too. To measure the model, run it again with nms.score_threshold set to 0.01."
        )
