"""COCO's metrics for masks and for keypoints."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from detcli.analysis.evaluate.metrics import METRICS
from detcli.analysis.evaluate.truth import GroundTruth
from detcli.core.detections import Detections
from detcli.errors import DetcliError, import_extra
from detcli.readers.results.jsonl import RunLengths

Entry = dict[str, Any]  # of COCO's annotations or results
Coordinate = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]  # a polygon is traced pixel by pixel

_COCO_KEYPOINTS = 17  # hotcoco has the sigmas for these


class ShapeScores(msgspec.Struct, frozen=True):
    metrics: dict[str, float]
    class_aps: dict[int, float]  # by the category's position


class Shapes(ABC):
    """Collects one optional column of the detections, and scores it against the same field of the annotations."""

    iou_type: str
    names: Sequence[str]

    def __init__(self, truth: GroundTruth) -> None:
        self.truth = truth
        self.warnings: list[str] = []
        self.annotated: dict[int, Entry] = {}  # the shapes that were scored against, by the annotation's position
        self._entries: list[Entry] = []

    def add(self, image: int, found: Detections, has_boxes: bool) -> None:
        """As in pycocotools, a detection is small, medium or large by its box, if the results gave it one."""
        if shapes := self._shapes(found):
            xywh = np.hstack([found.xyxy[:, :2], found.xyxy[:, 2:].astype(float) - found.xyxy[:, :2]]).tolist()
            for shape, box, score, class_id in zip(
                shapes, xywh, found.scores.tolist(), found.class_ids.tolist(), strict=True
            ):
                boxed = {"bbox": box} if has_boxes else {}
                self._entries.append({"image_id": image, "category_id": class_id, "score": score, **boxed, **shape})

    def score(self, images: Iterable[int], categories: Mapping[int, int]) -> ShapeScores | None:
        """Return None if the results or the annotations lack these shapes."""
        truth, images = self.truth, sorted(images)
        if self._entries:
            self.annotated = self._annotated(np.flatnonzero(np.isin(truth.box_images, images)).tolist())
        if not self.annotated:
            return None
        hotcoco = import_extra("hotcoco", "eval")
        sizes = {at: truth.images[at] for at in images}
        coco = hotcoco.COCO(
            {
                "images": [{"id": at, "width": one.width or 0, "height": one.height or 0} for at, one in sizes.items()],
                "categories": [{"id": at, "name": str(at)} for at in range(len(truth.categories))],
                "annotations": [truth.entry(at) | shape for at, shape in self.annotated.items()],
            }
        )
        known = (entry for entry in self._entries if entry["category_id"] in categories)
        results = coco.load_res([entry | {"category_id": categories[entry["category_id"]]} for entry in known])
        run = hotcoco.COCOeval(coco, results, self.iou_type)
        self._configure(run.params)
        run.evaluate()
        run.accumulate()
        run.summary_lines()  # fills in the stats
        class_aps = np.asarray(run.eval["precision"])[..., 0, -1].mean(axis=(0, 1)).tolist()
        metrics = dict(zip(self.names, map(float, run.stats), strict=True))
        return ShapeScores(metrics, {at: ap for at, ap in enumerate(class_aps) if ap >= 0})

    def _decoded(self, at: int, field: str, kind: Any) -> Any:
        try:
            return msgspec.json.decode(getattr(self.truth.annotations[at], field), type=kind | None, strict=False)
        except msgspec.DecodeError as error:
            raise self._unusable(at, f"cannot be read: {field}: {error}") from None

    def _unusable(self, at: int, fault: str) -> DetcliError:
        return DetcliError(f"{self.truth.path}: annotations[{at}] {fault}.")

    def _configure(self, params: Any) -> None:  # noqa: B027
        """Change COCO's default parameters."""

    @abstractmethod
    def _shapes(self, found: Detections) -> list[Entry]: ...

    @abstractmethod
    def _annotated(self, annotations: list[int]) -> dict[int, Entry]: ...


class MaskShapes(Shapes):
    iou_type, names = "segm", METRICS

    def _shapes(self, found: Detections) -> list[Entry]:
        return [] if found.masks is None else [{"segmentation": code} for code in found.masks.rle()]

    def _annotated(self, annotations: list[int]) -> dict[int, Entry]:
        shapes = {at: self._decoded(at, "segmentation", list[list[Coordinate]] | RunLengths) for at in annotations}
        if lacking := sum(not shape for shape in shapes.values()):
            self.warnings.append(
                f"there is no mask AP, because {lacking:,} of {len(shapes):,} annotations have no segmentation."
            )
            return {}
        for at, shape in shapes.items():
            self._check(at, shape)
        return {at: {"segmentation": shape} for at, shape in shapes.items()}

    def _check(self, at: int, shape: list[list[float]] | RunLengths) -> None:
        """hotcoco would make some mask of each of these, and say nothing."""
        if not (size := self.truth.size(int(self.truth.box_images[at]))):
            raise self._unusable(at, "has a segmentation, but its image has no width and height")
        if isinstance(shape, list):
            if max(map(len, shape)) < 6 or any(len(polygon) % 2 for polygon in shape):
                raise self._unusable(at, "has a polygon that is not the x and y of at least three points")
        elif shape["size"] != (size.height, size.width):
            raise self._unusable(at, f"has a mask of [height, width] {list(shape['size'])}, but its image is {size}")
        elif isinstance(shape["counts"], list) and sum(shape["counts"]) != size.width * size.height:
            raise self._unusable(at, f"has run lengths that do not add up to {size} pixels")


class KeypointShapes(Shapes):
    iou_type = "keypoints"
    names = ("AP", "AP50", "AP75", "AP_medium", "AP_large", "AR", "AR50", "AR75", "AR_medium", "AR_large")

    def __init__(self, truth: GroundTruth, sigmas: Sequence[float] | None) -> None:
        super().__init__(truth)
        self._sigmas, self._counts = sigmas, set[int]()

    def _shapes(self, found: Detections) -> list[Entry]:
        if found.keypoints is None or not len(found):
            return []
        self._counts.add(found.keypoints.shape[1])
        points = np.ones((*found.keypoints.shape[:2], 3))  # the metric does not read a detection's visibility
        points[..., :2] = found.keypoints[..., :2]
        return [{"keypoints": row} for row in points.reshape(len(found), -1).tolist()]

    def _annotated(self, annotations: list[int]) -> dict[int, Entry]:
        """An object without marked keypoints counts neither way."""
        points = {at: self._decoded(at, "keypoints", list[Coordinate]) for at in annotations}
        lengths = {len(values) for values in points.values() if values}
        if not any(any(values[2::3]) for values in points.values() if values):
            self.warnings.append("there is no keypoint AP, because the annotations have no keypoints.")
            return {}
        if len(lengths | {3 * count for count in self._counts}) > 1:
            ours, theirs = (
                " or ".join(f"{n:g}" for n in sorted(each)) for each in (self._counts, {n / 3 for n in lengths})
            )
            self.warnings.append(
                f"there is no keypoint AP, because detections have {ours} keypoints and annotations have {theirs}."
            )
            return {}
        filled = {at: values or [0] * max(lengths) for at, values in points.items()}
        stated = {at: self.truth.annotations[at].num_keypoints for at in annotations}
        return {
            at: {
                "keypoints": values,
                "num_keypoints": sum(v > 0 for v in values[2::3]) if stated[at] is None else stated[at],
            }
            for at, values in filled.items()
        }

    def _configure(self, params: Any) -> None:
        (count,) = self._counts
        if self._sigmas:
            if len(self._sigmas) not in (1, count):
                raise DetcliError(
                    f"--keypoint-sigmas has {len(self._sigmas)} numbers, but there are {count} keypoints."
                )
            params.kpt_oks_sigmas = np.resize(self._sigmas, count).tolist()
        elif count != _COCO_KEYPOINTS:
            params.kpt_oks_sigmas = [1 / count] * count
            self.warnings.append(
                f"COCO's sigmas are for {_COCO_KEYPOINTS} keypoints, so these {count} each get 1/{count}. "
                "Give your own with --keypoint-sigmas."
            )
