"""The one driver of hotcoco. It gets a few hundred images at a time, because it takes 400 bytes for a detection."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detcli.analysis.evaluate.shapes import COCO_CAP, AnnotatedShapes, Entry, Segmentation, Shapes
from detcli.analysis.evaluate.truth import GroundTruth
from detcli.config.values import Size
from detcli.core.arrays import Array, Indices
from detcli.errors import DetcliError, import_extra

# Our names for COCO's numbers, in the order of COCOeval.stats.
_METRICS = (
    *("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"),
    *("AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large"),
)
_KEYPOINT_METRICS = ("AP", "AP50", "AP75", "AP_medium", "AP_large", "AR", "AR50", "AR75", "AR_medium", "AR_large")
_BATCH_IMAGES = 200
_ANY = [[0, 1e10]]  # area

# What a detection matches, if not an annotation. One on a crowd, past the cap or without a category is IGNORED.
NOTHING, IGNORED = -1, -2


def count_objects(truth: GroundTruth, images: Sequence[int]) -> Indices:
    """Return the number of each category's objects in these images. A crowd is not counted."""
    counted = np.isin(truth.objects.images, images) & ~truth.objects.crowds
    return np.bincount(truth.objects.categories[counted], minlength=len(truth.categories))


class BestF1(msgspec.Struct, frozen=True):
    """The one score threshold, for all classes, with the best F1 at IoU 0.5. Scores equal to it pass."""

    threshold: float | None = None
    f1: float = 0.0
    precision: float = 0.0
    recall: float = 0.0


class Curve(msgspec.Struct, frozen=True):
    """What each score gives as a threshold, from the highest down. Scores equal to the threshold pass."""

    thresholds: Array
    precision: Array
    recall: Array
    f1: Array

    @staticmethod
    def of(scores: Array, hits: Array, objects: int) -> "Curve":
        order = np.argsort(-scores)
        ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # a threshold cannot separate equal scores
        correct, kept = hits[order].cumsum()[ends], ends + 1
        return Curve(scores[order][ends], correct / kept, correct / max(objects, 1), 2 * correct / (kept + objects))


class _Batch(NamedTuple):
    images: list[Entry]
    annotations: list[Entry]  # an id is the annotation's position, plus 1
    detections: Array | list[Entry]
    masks: list[Entry] | None  # beside an array of detections
    rows: Indices  # where the detections came from


class Evaluator:
    """Scores detections, as rows of `ROW`, against some of the ground truth's images."""

    def __init__(self, truth: GroundTruth, images: Iterable[int]) -> None:
        self.truth, self.images, self._hotcoco = truth, sorted(images), import_extra("hotcoco", "eval")
        self.objects = count_objects(truth, self.images)
        if not self.objects.any():
            raise DetcliError(
                f"{truth.path} has no object in the frames that were run, so there is no AP.",
                "check that the frames' ids are the photos' names.",
            )
        objects = truth.objects
        inside = np.flatnonzero(np.isin(objects.images, self.images))
        self._inside = inside[np.argsort(objects.images[inside], kind="stable")]
        self.annotated = AnnotatedShapes(truth, self._inside.tolist())
        self.annotated_images = np.unique(objects.images[inside[~objects.crowds[inside]]]).tolist()
        self._categories = [{"id": at, "name": str(at)} for at in range(len(truth.categories))]

    def score(
        self, rows: Array, categories: Mapping[int, int], shapes: Shapes | None = None, only_ap: bool = False
    ) -> "Scored":
        """Score the boxes, unless other `shapes` are given. `only_ap` skips the sizes and lower caps, which is most."""
        shapes = shapes or self.annotated.boxes(rows)
        stream = self._hotcoco.StreamingEval(self._categories, shapes.iou_type, params=self._params(shapes, only_ap))
        for batch in self._batches(rows, categories, shapes):
            stream.update(batch.images, batch.annotations, batch.detections, segmentation=batch.masks)
        return Scored(stream.finalize(), shapes, only_ap)

    def matches(self, rows: Array, categories: Mapping[int, int]) -> Indices:
        """Return the annotation that each detection's box finds at IoU 0.5, or else `NOTHING` or `IGNORED`."""
        shapes, matched = self.annotated.boxes(rows), np.full(len(rows), IGNORED)
        for batch in self._batches(rows, categories, shapes):
            file = {"images": batch.images, "annotations": batch.annotations, "categories": self._categories}
            coco = self._hotcoco.COCO(file)
            run = self._hotcoco.COCOeval(coco, coco.load_res(batch.detections), shapes.iou_type)
            params = run.params
            params.iou_thrs, params.max_dets, params.area_rng, params.area_rng_lbl = [0.5], [shapes.cap], _ANY, ["all"]
            run.evaluate()
            found = run.image_diagnostics(iou_thr=0.5, score_thr=np.inf)  # detections are numbered from 1
            matched[batch.rows[np.fromiter(found["dt_status"], np.int64) - 1]] = NOTHING
            matched[batch.rows[np.fromiter(found["dt_match"], np.int64) - 1]] = [
                n - 1 for n in found["dt_match"].values()
            ]
        return matched

    def best_f1(self, rows: Array, categories: Mapping[int, int], scored: "Scored") -> BestF1:
        """A detection's match does not depend on weaker ones, so only the best are matched: more of them, until a
        lower threshold could not win even if it found every object that all the detections find."""
        objects, findable = (
            int(self.objects.sum()),
            round(float(scored.recall50.clip(0) @ self.objects[self.objects > 0])),
        )
        scores, count = np.sort(rows["score"])[::-1], 3 * objects
        while findable:
            strong = rows.compress(rows["score"] >= scores[:count][-1])
            matched = self.matches(strong, categories)
            counted = matched != IGNORED
            curve = Curve.of(strong["score"][counted], matched[counted] >= 0, objects)
            f1 = curve.f1.max(initial=0)
            if len(strong) == len(rows) or 2 * findable / (counted.sum() + objects) <= f1:
                columns = curve.thresholds, curve.f1, curve.precision, curve.recall
                return BestF1(*(float(column[curve.f1.argmax()]) for column in columns))
            count *= 3
        return BestF1()

    def _params(self, shapes: Shapes, only_ap: bool) -> Any:
        params = self._hotcoco.Params(shapes.iou_type)
        params.max_dets = [shapes.cap] if only_ap else sorted({*params.max_dets, shapes.cap})
        if only_ap:
            params.area_rng, params.area_rng_lbl = _ANY, ["all"]
        params.cat_ids = np.flatnonzero(self.objects).tolist()  # the others have no AP, and take as long
        if shapes.sigmas:
            params.kpt_oks_sigmas = shapes.sigmas
        return params

    def _batches(self, rows: Array, categories: Mapping[int, int], shapes: Shapes) -> Iterator[_Batch]:
        """Rows of other images, and of classes without a category, are left out."""
        positions = _looked_up(rows["class_id"], categories)
        order = np.flatnonzero((positions >= 0) & np.isin(rows["image"], self.images))
        order = order[np.argsort(rows["image"][order], kind="stable")]
        starts = range(0, len(self.images), _BATCH_IMAGES)
        firsts = self.images[_BATCH_IMAGES::_BATCH_IMAGES]
        detections = np.split(order, np.searchsorted(rows["image"][order], firsts))
        annotations = np.split(self._inside, np.searchsorted(self.truth.objects.images[self._inside], firsts))
        for start, found, annotated in zip(starts, detections, annotations, strict=True):
            images = [self.truth.images[at] for at in self.images[start : start + _BATCH_IMAGES]]
            entries = [
                {"id": at, "width": image.width or 1, "height": image.height or 1}
                for at, image in zip(self.images[start:], images, strict=False)
            ]
            own = shapes.detected(rows.take(found)) if shapes.field else []
            if None in own:
                found, own = found[[shape is not None for shape in own]], list(filter(None, own))
            results = _results(rows.take(found), positions[found], own, shapes)
            yield _Batch(entries, self._annotations(annotated, shapes), *results, found)

    def _annotations(self, positions: Indices, shapes: Shapes) -> list[Entry]:
        columns = (column[positions].tolist() for column in self.truth.objects[1:])
        entries = [
            {"id": at + 1, "image_id": image, "category_id": category, "bbox": box, "area": area, "iscrowd": int(crowd)}
            for at, image, category, box, area, crowd in zip(positions.tolist(), *columns, strict=True)
        ]
        return [entry | shapes.annotated[entry["id"] - 1] for entry in entries] if shapes.annotated else entries


def _looked_up(class_ids: Indices, categories: Mapping[int, int]) -> Indices:
    """Return each class's category, or -1."""
    known, positions = np.array(sorted(categories.items()) or [(0, -1)], np.int64).T.copy()
    places = np.searchsorted(known, class_ids)
    return np.where(known.take(places, mode="clip") == class_ids, positions.take(places, mode="clip"), -1)


def _results(
    rows: Array, categories: Indices, own: list[Any], shapes: Shapes
) -> tuple[Array | list[Entry], list[Entry] | None]:
    """Return COCO results with their `own` shapes: as an array where hotcoco takes one, which is quicker.

    As in pycocotools, a detection is small, medium or large by its box, if the results gave it one.
    """
    low, high = rows["xyxy"][:, :2].astype(float), rows["xyxy"][:, 2:].astype(float)
    table = np.column_stack([rows["image"], low, high - low, rows["score"], categories])
    has_boxes = shapes.found is not None and shapes.found.has_boxes
    if shapes.field is None or (shapes.field == "segmentation" and has_boxes):
        return table, own or None
    return [
        {"image_id": int(image), "category_id": int(category), "score": score, shapes.field: shape}
        | ({"bbox": box} if has_boxes else {})
        for (image, *box, score, category), shape in zip(table.tolist(), own, strict=True)
    ], None


class Scored:
    """One finished evaluation. As in COCO's own tools, -1 stands for a number that has no objects behind it."""

    def __init__(self, run: Any, shapes: Shapes, only_ap: bool) -> None:
        self._run, self.shapes = run, shapes
        run.accumulate()
        run.summary_lines()  # fills in the stats
        names = _KEYPOINT_METRICS if shapes.iou_type == "keypoints" else _METRICS
        self.metrics = dict(zip(names[: 3 if only_ap else None], map(float, run.stats), strict=False))
        precision, recall = run.eval["precision"], run.eval["recall"]
        self.precision: Array = precision[
            ..., 0, -1
        ].copy()  # [10 IoU thresholds, 101 recalls, categories with objects]
        self.recall50: Array = recall[0, :, 0, -1]  # of each of those
        if shapes.cap > COCO_CAP and not only_ap:  # hotcoco gives the recall at the last cap under this name
            capped = recall[:, :, 0, -2]
            self.metrics["AR100"] = float(capped[capped >= 0].mean())

    def class_ap(self, place: int) -> float | None:
        ap = float(self.precision[..., place].mean())
        return ap if ap >= 0 else None

    def ap_within(self, subsets: Sequence[Sequence[int]]) -> list[float]:
        """Return the AP over each of these sets of images."""
        found = self._run.slice_by({str(at): list(images) for at, images in enumerate(subsets)})
        return [float(found[str(at)]["AP"]) for at in range(len(subsets))]


def run_lengths(shape: Segmentation, size: Size) -> Mapping[str, Any]:
    """Return the mask that an annotation is scored as."""
    if not isinstance(shape, list):
        return shape
    masks = import_extra("hotcoco", "eval").mask
    code = masks.merge([masks.frPoly(each, size.height, size.width) for each in shape if len(each) >= 6])
    return {"size": code["size"], "counts": code["counts"].decode()}
