"""What is scored: boxes, rotated boxes, masks or keypoints. Each kind gives the fields that COCO's tools need."""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Annotated, Any

import msgspec
import numpy as np

from detcli.analysis.evaluate.truth import GroundTruth
from detcli.core.arrays import Array
from detcli.core.detections import Detections
from detcli.errors import DetcliError
from detcli.readers.annotations.polygons import FARTHEST, smallest_rectangle
from detcli.readers.results.columns import RotatedBox, RunLengths

Entry = dict[str, Any]  # of COCO's annotations or results
Coordinate = Annotated[float, msgspec.Meta(ge=-FARTHEST, le=FARTHEST)]
Segmentation = list[list[Coordinate]] | RunLengths

# A detection in the photo's pixels. `image` is a position in the ground truth, and `rank` its place in the frame.
# `rotated` is NaN for an upright box.
ROW = np.dtype(
    [("image", "i4"), ("rank", "i4"), ("class_id", "i8"), ("xyxy", "f4", 4), ("score", "f4"), ("rotated", "f4", 5)]
)
COCO_CAP = 100  # detections of an image and class that the metrics look at
_COCO_KEYPOINTS = 17  # hotcoco has the sigmas for these


def rows_of(image: int, found: Detections) -> Array:
    rows = np.empty(len(found), ROW)
    rows["image"], rows["rank"], rows["class_id"] = image, np.arange(len(found)), found.class_ids
    rows["xyxy"], rows["score"] = found.xyxy, found.scores
    rows["rotated"] = np.nan if found.rotated is None else found.rotated
    return rows


class Collected:
    """The detections on annotated images, in the annotations' pixels."""

    def __init__(self) -> None:
        self._rows = bytearray()  # NumPy joins arrays of records slowly
        self.masks: dict[int, tuple[tuple[int, int], list[str]]] = {}  # by image: its height and width, and the codes
        self.keypoints: dict[int, Array] = {}
        self.has_boxes = True  # else they are those around the masks or keypoints

    def add(self, image: int, found: Detections) -> None:
        self._rows += rows_of(image, found).view(np.uint8).data
        if len(found) and found.masks is not None:
            self.masks[image] = (found.masks.size.height, found.masks.size.width), found.masks.codes()
        if len(found) and found.keypoints is not None:
            self.keypoints[image] = found.keypoints

    def mask(self, image: int, rank: int) -> Entry:
        size, codes = self.masks[image]
        return {"size": size, "counts": codes[rank]}

    @property
    def rows(self) -> Array:
        return np.frombuffer(self._rows, ROW)


class Shapes(msgspec.Struct, frozen=True, kw_only=True):
    """One kind of shape, on both sides."""

    name: str = "box"
    iou_type: str = "bbox"
    cap: int = COCO_CAP
    annotated: dict[int, Entry] = {}  # the fields that an annotation gains, by its position
    found: Collected | None = None
    sigmas: list[float] | None = None

    @property
    def field(self) -> str | None:
        """What holds the shape in COCO's results, if it is no plain box."""
        return {"obb": "obb", "segm": "segmentation", "keypoints": "keypoints"}.get(self.iou_type)

    def detected(self, rows: Array) -> list[Any]:
        """Return each detection's `field`, or None for one that lacks this shape."""
        if self.found is None:
            return [None if math.isnan(box[0]) else box for box in rows["rotated"].tolist()]
        places = zip(rows["image"].tolist(), rows["rank"].tolist(), strict=True)
        if self.field == "segmentation":
            masks, mask = self.found.masks, self.found.mask
            return [mask(image, rank) if image in masks else None for image, rank in places]
        points = {image: _flat(self.found.keypoints.get(image)) for image in np.unique(rows["image"]).tolist()}
        return [points[image][rank] if points[image] else None for image, rank in places]


def _flat(keypoints: Array | None) -> list[list[float]]:
    if keypoints is None:
        return []
    points = np.ones((*keypoints.shape[:2], 3))  # the metric does not read a detection's visibility
    points[..., :2] = keypoints[..., :2]
    return list(points.reshape(len(points), -1).tolist())


class _Cvat(msgspec.Struct):
    rotation: Coordinate = 0  # degrees, clockwise


class AnnotatedShapes:
    """The shapes of some annotations. Each kind is read when results first ask for it; `warnings` say why it lacks."""

    def __init__(self, truth: GroundTruth, positions: list[int]) -> None:
        self._truth, self._positions = truth, positions
        self.warnings: list[str] = []

    def boxes(self, rows: Array) -> Shapes:
        if np.isnan(rows["rotated"][:, 0]).all():
            return Shapes()
        if not self._rotated:
            return Shapes(name="upright box")
        # As in DOTA, there is no cap: an aerial photo may hold hundreds of objects of a class.
        return Shapes(name="rotated box", iou_type="obb", cap=max(len(rows), COCO_CAP + 1), annotated=self._rotated)

    def masks(self, found: Collected) -> Shapes | None:
        if not (found.masks and self._masks):
            return None
        return Shapes(name="mask", iou_type="segm", annotated=self._masks, found=found)

    def keypoints(self, found: Collected, sigmas: Sequence[float] | None) -> Shapes | None:
        if not (found.keypoints and self._keypoints):
            return None
        ours = {points.shape[1] for points in found.keypoints.values()}
        theirs = {len(values) / 3 for values in self._keypoints.values() if values}
        if len(ours | theirs) > 1:
            detected, annotated = (" or ".join(f"{n:g}" for n in sorted(each)) for each in (ours, theirs))
            self._warn(
                f"there is no keypoint AP, because detections have {detected} keypoints "
                f"and annotations have {annotated}."
            )
            return None
        count, entries = ours.pop(), {}
        for at, values in self._keypoints.items():  # an object without marked keypoints counts neither way
            stated = self._truth.objects.annotations[at].num_keypoints
            marked = sum(visibility > 0 for visibility in values[2::3]) if stated is None else stated
            entries[at] = {"keypoints": values or [0] * 3 * count, "num_keypoints": marked}
        sigmas = self._sigmas(sigmas, count)
        return Shapes(name="keypoint", iou_type="keypoints", cap=20, annotated=entries, found=found, sigmas=sigmas)

    def _sigmas(self, given: Sequence[float] | None, count: int) -> list[float] | None:
        if given and len(given) not in (1, count):
            raise DetcliError(f"--keypoint-sigmas has {len(given)} numbers, but there are {count} keypoints.")
        if given or count == _COCO_KEYPOINTS:
            return list(np.resize(given, count).tolist()) if given else None
        self._warn(
            f"COCO's sigmas are for {_COCO_KEYPOINTS} keypoints, so these {count} each get 1/{count}. "
            "Give your own to `detcli eval --keypoint-sigmas`."
        )
        return [1 / count] * count

    @cached_property
    def _rotated(self) -> dict[int, Entry]:
        """Among annotations with angles, one that has none lies upright."""
        boxes = {at: self._rotated_box(at) for at in self._positions}
        if not any(boxes.values()):
            self._warn(
                "the annotations have no rotated boxes or polygons, so each detection was scored as the upright box "
                "around it. These numbers do not check the angles."
            )
            return {}
        boxes = {at: box or self._turned(at, 0) for at, box in boxes.items()}
        return {at: {"obb": list(box), "area": abs(box[2] * box[3])} for at, box in boxes.items() if box}

    def _rotated_box(self, at: int) -> RotatedBox | None:
        box: RotatedBox | None = self._field(at, "rotated", RotatedBox) or self._field(at, "obb", RotatedBox)
        attributes = self._field(at, "attributes", _Cvat | list[Any])
        if not box and isinstance(attributes, _Cvat) and attributes.rotation:
            box = self._turned(at, attributes.rotation)
        if not box and isinstance(polygons := self._field(at, "segmentation", Segmentation), list) and any(polygons):
            self._check_polygons(at, polygons)
            box = smallest_rectangle([value for polygon in polygons for value in polygon])
        return box

    def _turned(self, at: int, degrees: float) -> RotatedBox:
        x, y, width, height = self._truth.objects.annotations[at].bbox
        return x + width / 2, y + height / 2, width, height, float(np.radians(degrees))

    @cached_property
    def _masks(self) -> dict[int, Entry]:
        shapes = {at: self._field(at, "segmentation", Segmentation) for at in self._positions}
        if lacking := sum(not shape for shape in shapes.values()):
            self._warn(f"there is no mask AP, because {lacking:,} of {len(shapes):,} annotations have no segmentation.")
            return {}
        for at, shape in shapes.items():
            self._check_mask(at, shape)
        return {at: {"segmentation": shape} for at, shape in shapes.items()}

    def _check_mask(self, at: int, shape: Segmentation) -> None:
        """hotcoco would make some mask of each of these, and say nothing."""
        if not (size := self._truth.size(int(self._truth.objects.images[at]))):
            return  # no frame has this image, so nothing is held against the mask
        if isinstance(shape, list):
            self._check_polygons(at, shape)
        elif shape["size"] != (size.height, size.width):
            raise self._unusable(at, f"has a mask of [height, width] {list(shape['size'])}, but its image is {size}")
        elif isinstance(shape["counts"], list) and sum(shape["counts"]) != size.width * size.height:
            raise self._unusable(at, f"has run lengths that do not add up to {size} pixels")

    def _check_polygons(self, at: int, polygons: list[list[float]]) -> None:
        if max(map(len, polygons)) < 6 or any(len(polygon) % 2 for polygon in polygons):
            raise self._unusable(at, "has a polygon that is not the x and y of at least three points")

    @cached_property
    def _keypoints(self) -> dict[int, list[float]]:
        points = {at: self._field(at, "keypoints", list[Coordinate]) or [] for at in self._positions}
        if not any(any(values[2::3]) for values in points.values()):
            self._warn("there is no keypoint AP, because the annotations have no keypoints.")
            return {}
        return points

    def _field(self, at: int, field: str, kind: Any) -> Any:
        try:
            return _decoder(kind).decode(getattr(self._truth.objects.annotations[at], field))
        except msgspec.DecodeError as error:
            raise self._unusable(at, f"cannot be read: {field}: {error}") from None

    def _unusable(self, at: int, fault: str) -> DetcliError:
        return DetcliError(f"{self._truth.path}: annotations[{at}] {fault}.")

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)


@cache
def _decoder(kind: Any) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(kind | None, strict=False)
