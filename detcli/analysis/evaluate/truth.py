"""A data set's objects, and how a run's frames pair with its images."""

import math
import os
import re
from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np

from detcli.config.values import Size
from detcli.core.arrays import Array, Indices
from detcli.core.detections import Detections
from detcli.core.geometry.resize import Transform
from detcli.errors import DetcliError, plural
from detcli.files.writing import safe_path
from detcli.inputs import from_here
from detcli.readers.annotations.coco import Annotation, Image, ImageId, default_image_id, plain_id
from detcli.readers.annotations.formats import read_dataset
from detcli.readers.annotations.index import ImageIndex, same_image
from detcli.readers.results.frame_result import masks_off_photo

_SAME_SHAPE = 0.02  # the ratio of a photo's sides moves by less than this when it is resized


class Objects(NamedTuple):
    annotations: list[Annotation]
    images: Indices
    categories: Indices
    xywh: Array
    areas: Array
    crowds: Array


class GroundTruth:
    """Images and categories go by their positions."""

    def __init__(self, path: str) -> None:
        self.path, self.dataset = path, read_dataset(path)
        self.images, self.categories = self.dataset.images, self.dataset.categories
        self._by_id = self._positions("images", [plain_id(image.id) for image in self.images])
        self.category_positions = self._positions("categories", [category.id for category in self.categories])
        self._index = ImageIndex([image.name for image in self.images], path)
        self.names = list(self._index.short_names)  # of the images
        if all(image.size or image.id in self.dataset.photos for image in self.images):
            _ = self.objects  # bad ones are refused before the long part

    @property
    def photos(self) -> str | None:
        """The folder of the data set's own photos."""
        folders = {os.path.dirname(path) or os.curdir for path in self.dataset.photos.values()}
        return (os.path.commonpath(list(map(from_here, folders))) or os.curdir) if folders else None

    @cached_property
    def objects(self) -> Objects:
        """Labels in fractions of photos that are not at hand need their frames' sizes: pair the frames first."""
        try:
            boxes = self.dataset.read_objects()
            images = np.array([self._by_id[plain_id(box.image_id)] for box in boxes], np.int64)
            categories = np.array([self.category_positions[box.category_id] for box in boxes], np.int64)
        except KeyError as error:
            raise DetcliError(
                f"{self.path}: an annotation refers to {error}, which is not among the images or categories."
            ) from None
        except DetcliError as error:
            raise error.within(self.path) from None
        xywh = np.array([box.bbox for box in boxes], float).reshape(-1, 4)
        areas = np.array([box.bbox[2] * box.bbox[3] if box.area is None else box.area for box in boxes], float)
        if not (np.isfinite(xywh).all() and np.isfinite(areas).all()):
            raise DetcliError(f"{self.path}: an annotation's bbox or area is not finite.")
        return Objects(boxes, images, categories, xywh, areas, np.array([box.iscrowd for box in boxes], bool))

    def size(self, image: int) -> Size | None:
        return self.dataset.size(self.images[image])

    def image_of(self, frame_id: str) -> int | None:
        """Return the image that the frame is named after; or else that with its id, unless its name says otherwise."""
        image = self._index.find(frame_id)
        if image is not None or (image := self._index.find(safe_path(frame_id))) is not None:  # as `export` names it
            return image
        number = default_image_id(frame_id)
        image = self._by_id.get(number)
        agrees = image is not None and (not self.images[image].file_name or _last_number(self.names[image]) == number)
        return image if agrees else None

    def image_with_id(self, image_id: ImageId) -> int | None:
        """Return the image that COCO results mean. Ours have the frame's id, if they were made without annotations."""
        image_id = plain_id(image_id)
        if (image := self._by_id.get(image_id)) is not None:
            return image
        if isinstance(image_id, str):
            return self.image_of(image_id)
        if image_id in self._numbered_names:
            raise DetcliError(
                f"the results have the image id {image_id}, which {self.path} lacks; it has a photo named "
                f'"{self._numbered_names[image_id]}". So the other ids may mean other photos too.',
                f"score the run's folder, or make the COCO results with `detcli export --sizes {self.path}`.",
            )
        return None

    @cached_property
    def _numbered_names(self) -> dict[ImageId, str]:
        return {default_image_id(name): name for name in self.names}

    def add_image(self, name: str) -> int:
        """Add a photo that has no objects."""
        self._by_id[plain_id(name)] = len(self.images)
        self.images.append(Image(name))
        self.names.append(name)
        return len(self.images) - 1

    def _positions(self, kind: str, ids: list[ImageId]) -> dict[ImageId, int]:
        positions = {one: at for at, one in enumerate(ids)}
        if len(positions) < len(ids):
            raise DetcliError(f"{self.path}: two {kind} have the id {Counter(ids).most_common(1)[0][0]}.")
        return positions


def _last_number(name: str) -> ImageId | None:
    """COCO's own photos are named after their ids, as in COCO_val2014_000000000139."""
    digits = re.search(r"(?<![0-9])[0-9]+$", name)
    return default_image_id(digits[0]) if digits else None


class Pairing:
    """The frames of one run, each with its image."""

    def __init__(self, truth: GroundTruth) -> None:
        self.truth = truth
        self.images: dict[int, str] = {}  # and their frames' ids; a caller deletes a frame that then fails
        self.skipped: list[str] = []  # frames without annotations
        self._resized: dict[int, str] = {}
        self._unlabelled: list[str] = []  # frames that are taken to have no objects

    def find(self, frame_id: str, image_id: ImageId | None = None) -> int | None:
        """Return the frame's image, if it has one. `image_id` is that of COCO results."""
        truth = self.truth
        image = truth.image_of(frame_id) if image_id is None else truth.image_with_id(image_id)
        if image is None and truth.dataset.lacks_photos:
            image = truth.add_image(frame_id)
            self._unlabelled.append(frame_id)
        return image

    def add(self, frame_id: str, image_id: ImageId | None = None) -> int | None:
        """As `find`, and count the frame as run."""
        image = self.find(frame_id, image_id)
        if image is None:
            self.skipped.append(frame_id)
        elif image in self.images:
            raise same_image(self.images[image], frame_id, self.truth.path)
        else:
            self.images[image] = frame_id
        return image

    def size(self, image: int, own: Size | None) -> Size | None:
        """Return the frame's `own` size, or else its image's. Refuse a photo that was annotated lying on its side."""
        annotated = self.truth.size(image)
        if not (own or annotated) and self.truth.dataset.in_fractions:
            raise DetcliError(
                f'{self.truth.path} has fractions of the photo "{self.images[image]}", but not its size.',
                "give --images.",
            )
        if own and not annotated:
            self.truth.images[image].width, self.truth.images[image].height = own.width, own.height
        elif own and annotated and _is_turned(own, annotated):
            raise DetcliError(
                f'the upright photo "{self.images[image]}" is {own}, but {self.truth.path} says {annotated}. '
                "The likely cause is an EXIF rotation, which the annotations ignore.",
                "remove the photo's EXIF orientation and run it again, or annotate it upright.",
            )
        return own or annotated

    def fitted(self, image: int, found: Detections, size: Size | None) -> Detections:
        """Move detections in the pixels of `size` into those of the annotations."""
        annotated = self.truth.size(image)
        if not annotated and found.masks is not None:
            annotated = self.size(image, found.masks.size)
        if annotated and found.masks is not None and found.masks.size != annotated:
            error = masks_off_photo("COCO's metrics", found.masks.size, annotated)
            raise error.within(f'the frame "{self.images[image]}"')
        if not size or not annotated or size == annotated:
            return found
        self._resized[image] = f'"{self.images[image]}" is {size}, not {annotated}'
        divisor = size.width / annotated.width, size.height / annotated.height
        return found.in_pixels(Transform(divisor=divisor), stretched=divisor[0] != divisor[1])

    def warnings(self) -> list[str]:
        warnings, resized = list(self.truth.dataset.warnings), list(self._resized.values())
        if resized:
            warnings.append(
                f"the annotations give another size for {plural(len(resized), 'frame')} ({resized[0]}), so the boxes "
                "were stretched to fit. That is wrong if they are other photos, or if a letterbox was not undone."
            )
        if 2 * len(self._unlabelled) > len(self.images):
            warnings.append(
                f'most frames have no label file (such as "{self._unlabelled[0]}"), and count as having no objects.'
            )
        return warnings

    def no_frames(self) -> DetcliError:
        """Return the error for frames of which none is annotated."""
        images = self.truth.images
        ours = f'Frames have ids such as "{self.skipped[0]}"' if self.skipped else "There are no frames"
        theirs = f'such as "{self.truth.names[0]}" (id {images[0].id})' if images else "none"
        return DetcliError(
            f"no frame is among the images of {self.truth.path}. {ours}; its images are {theirs}.",
            "a frame's id must be its photo's name or relative path, without the extension.",
        )


def _is_turned(own: Size, annotated: Size) -> bool:
    ratio, other = own.width / own.height, annotated.width / annotated.height
    if math.isclose(ratio, other, rel_tol=_SAME_SHAPE):
        return own != annotated and (own.height, own.width) == (annotated.width, annotated.height)
    return math.isclose(ratio, 1 / other, rel_tol=_SAME_SHAPE)
