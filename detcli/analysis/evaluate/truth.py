"""A COCO annotation file, and how frames and classes line up with its images and categories."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property

import msgspec
import numpy as np

from detcli import limits
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.readers.annotations.coco import Category, Image, ImageId, default_image_id
from detcli.readers.labels.labels import Labels
from detcli.readers.names import Spellings
from detcli.readers.text import as_text, read_bytes

_EXPECTED = "expected COCO annotations: a JSON object with images, annotations and categories"


class Annotation(msgspec.Struct, gc=False):
    image_id: ImageId
    category_id: int
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: int | bool = 0
    # These two are the bulk of a file, and are decoded only for results that have masks or keypoints.
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    keypoints: msgspec.Raw = msgspec.Raw(b"null")
    num_keypoints: int | None = None


class _File(msgspec.Struct):
    images: list[Image]
    annotations: list[Annotation]
    categories: list[Category]


class GroundTruth:
    """Images and categories go by their position in order of id, which is the order in which COCO breaks ties."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            self._read(msgspec.json.decode(as_text(read_bytes(path, limits.JSON_BYTES)), type=_File, strict=False))
        except (msgspec.DecodeError, RecursionError) as error:
            raise DetcliError(f"{path}: {_EXPECTED}. {error}.") from None
        except DetcliError as error:
            raise error.within(path) from None

    def _read(self, file: _File) -> None:
        self.images = sorted(file.images, key=lambda image: _sortable(image.id))
        self.categories = sorted(file.categories, key=lambda category: category.id)
        self._by_id = _positions("images", [_plain(image.id) for image in self.images])
        self.category_positions = _positions("categories", [category.id for category in self.categories])
        stems = Counter(image.stem for image in self.images)
        self._by_stem = {image.stem: at if stems[image.stem] == 1 else None for at, image in enumerate(self.images)}
        boxes = self.annotations = file.annotations
        try:
            self.box_images = np.array([self._by_id[_plain(box.image_id)] for box in boxes], np.int64)
            self.box_categories = np.array([self.category_positions[box.category_id] for box in boxes], np.int64)
        except KeyError as error:
            raise DetcliError(
                f"an annotation refers to {error}, which is not among the images or categories."
            ) from None
        self.xywh = np.array([box.bbox for box in boxes], float).reshape(-1, 4)
        self.areas = np.array([box.bbox[2] * box.bbox[3] if box.area is None else box.area for box in boxes], float)
        self.crowds = np.array([box.iscrowd for box in boxes], bool)
        if not (np.isfinite(self.xywh).all() and np.isfinite(self.areas).all()):
            raise DetcliError("an annotation's bbox or area is not finite.")

    def entry(self, at: int) -> dict[str, object]:
        """Return an annotation's box in COCO's form, with positions in place of the ids."""
        return {
            "id": at + 1,
            "image_id": int(self.box_images[at]),
            "category_id": int(self.box_categories[at]),
            "bbox": self.xywh[at].tolist(),
            "area": float(self.areas[at]),
            "iscrowd": int(self.crowds[at]),
        }

    @cached_property
    def _spelling(self) -> Spellings:
        return Spellings(self._by_stem)

    def image_of(self, frame_id: str) -> int | None:
        """Return the image with the frame's id as its file's stem, or else as its own id."""
        frame_id = self._spelling(frame_id)
        if frame_id not in self._by_stem:
            return self.image_with_id(frame_id)
        if self._by_stem[frame_id] is None:
            raise DetcliError(
                f'{self.path} lists several images with the stem "{frame_id}".',
                "a frame is found by its photo's name without the folder and extension, so those must differ.",
            )
        return self._by_stem[frame_id]

    def image_with_id(self, image_id: ImageId) -> int | None:
        return self._by_id.get(_plain(image_id))

    def size(self, image: int) -> Size | None:
        entry = self.images[image]
        return Size(entry.width, entry.height) if entry.width and entry.height else None

    def no_frames(self, example: str | None) -> DetcliError:
        """Return the error for frames of which none is annotated."""
        ours = f'Frames have ids such as "{example}"' if example else "There are no frames"
        theirs = f'such as "{self.images[0].file_name}" (id {self.images[0].id})' if self.images else "none"
        return DetcliError(
            f"no frame is among the images of {self.path}. {ours}; its images are {theirs}.",
            "a frame's id must be the stem of an image's file_name, or the image's id.",
        )

    def same_image(self, first: str, second: str) -> DetcliError:
        return DetcliError(
            f'the frames "{first}" and "{second}" are the same image of {self.path}.',
            "give each image's frame only once.",
        )

    def line_up_labels(self, labels: Labels, class_ids: Iterable[int]) -> "ClassMap":
        """Find the categories of a config's classes."""
        names = {class_id: labels.name(class_id) for class_id in sorted(class_ids)}
        return self.line_up(names, {class_id: labels.category_id(class_id) for class_id in names})

    def line_up(self, names: Mapping[int, str | None], declared: Mapping[int, int]) -> "ClassMap":
        """Find each class's category. Names come first; `declared` holds the category ids that the results give."""
        by_name = {_folded(category.name): at for at, category in reversed(list(enumerate(self.categories)))}
        named = {one: by_name[_folded(name)] for one, name in names.items() if name and _folded(name) in by_name}
        by_id = {one: self.category_positions[at] for one, at in declared.items() if at in self.category_positions}
        if not named:
            warnings = []
            if by_id and any(names.values()) and any(by_name):
                warnings.append(f"no label is the name of a category in {self.path}, so classes are matched by id.")
            return ClassMap(by_id, warnings)
        # A label that is spelled another way ("motorbike") follows the rule that the other labels obey, if any.
        positions, taken = self.category_positions, set(named.values())
        rules = [by_id, *({one: positions[one + k] for one in names if one + k in positions} for k in (0, 1, -1))]
        rules += [{one: one + k for one in names if 0 <= one + k < len(positions)} for k in (0, -1)]
        rule = next((rule for rule in rules if named.items() <= rule.items() and len(rule) < 2 * len(named)), {})
        found = {one: at for one, at in rule.items() if at not in taken} | named
        moved = [one for one, at in named.items() if one in declared and by_id.get(one) != at]
        if not moved:
            return ClassMap(found, [])
        example = f'"{names[moved[0]]}" is category {declared[moved[0]]} in the results'
        theirs = f"{self.categories[named[moved[0]]].id} in {self.path}"
        return ClassMap(found, [f"the category ids differ ({example}, and {theirs}), so classes are matched by name."])


class ClassMap(msgspec.Struct, frozen=True):
    categories: dict[int, int]  # a class id, and its category's position
    warnings: list[str]


def _folded(name: str) -> str:
    return "".join(letter for letter in name.casefold() if letter not in " _-")


def _plain(image_id: ImageId) -> ImageId:
    """Some tools write a numeric id as text."""
    return default_image_id(image_id) if isinstance(image_id, str) else image_id


def _sortable(image_id: ImageId) -> tuple[bool, ImageId]:
    return isinstance(_plain(image_id), str), _plain(image_id)


def _positions(kind: str, ids: list[ImageId]) -> dict[ImageId, int]:
    positions = {one: at for at, one in enumerate(ids)}
    if len(positions) < len(ids):
        raise DetcliError(f"two {kind} have the id {Counter(ids).most_common(1)[0][0]}.")
    return positions
