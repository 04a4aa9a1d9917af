"""COCO's annotation files, and their structures, into which every other format is read too."""

import os
from collections.abc import Callable
from typing import TypeVar

import msgspec

from detcli import limits
from detcli.config.values import Count, Size
from detcli.errors import DetcliError
from detcli.readers.photos import photo_size
from detcli.readers.text import read_bytes

ImageId = int | str
T = TypeVar("T")
_USUAL_NAMES = ("_annotations.coco.json", "annotations.json")  # in a folder; the first is Roboflow's
ABSENT = msgspec.Raw(b"null")


class Image(msgspec.Struct, gc=False):
    id: ImageId
    file_name: str = ""
    width: Count | None = None
    height: Count | None = None

    @property
    def name(self) -> str:
        """The photo's path without its extension."""
        return without_extension(self.file_name) or str(self.id)

    @property
    def size(self) -> Size | None:
        return Size(self.width, self.height) if self.width and self.height else None


class Category(msgspec.Struct):
    id: int
    name: str = ""


class Annotation(msgspec.Struct, gc=False):
    """An object, in pixels. `bbox` is the x, y, width and height of its upright box."""

    image_id: ImageId
    category_id: int
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: int | bool = 0
    num_keypoints: int | None = None
    # Shapes are the bulk of a file, and stay JSON unless the results have such shapes too.
    segmentation: msgspec.Raw = ABSENT
    keypoints: msgspec.Raw = ABSENT
    rotated: msgspec.Raw = ABSENT  # as in `Detections`
    obb: msgspec.Raw = ABSENT  # hotcoco's name for the same
    attributes: msgspec.Raw = ABSENT  # CVAT's; with a `rotation` among them, `bbox` is the box before it is turned


class Dataset(msgspec.Struct, kw_only=True):
    images: list[Image]
    categories: list[Category]
    read_objects: Callable[[], list[Annotation]]  # sizes and class names do not need them
    has_ids: bool = True  # else the format has none, and the images and categories were numbered on reading
    photos: dict[ImageId, str] = {}  # their paths, where the data set comes with them
    lacks_photos: bool = False  # there are only label files, so a photo without objects is not among the images
    in_fractions: bool = False  # the objects are read in fractions of the photos, so they need each size
    warnings: list[str] = []

    def size(self, image: Image) -> Size | None:
        """Return the size that is stated, or else that of the upright photo."""
        if image.size is None and image.id in self.photos:
            size = photo_size(self.photos[image.id])
            image.width, image.height = size.width, size.height
        return image.size


class _Sections(msgspec.Struct):
    images: msgspec.Raw = ABSENT
    categories: msgspec.Raw = ABSENT


class _Header(msgspec.Struct):
    images: list[Image]
    categories: list[Category]


class _Objects(msgspec.Struct):
    annotations: list[Annotation]


def read_coco(path: str, data: bytes | None) -> Dataset | None:
    inside = (os.path.join(path, name) for name in _USUAL_NAMES if data is None)
    if found := next(filter(os.path.isfile, inside), None):
        data = read_bytes(found, limits.JSON_BYTES)
    return None if data is None else parse_coco(data)


def parse_coco(data: bytes) -> Dataset | None:
    """Return None if this is no annotation file. Images are sorted by id, the order in which COCO breaks ties."""
    try:
        sections = msgspec.json.decode(data, type=_Sections)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    lists = {name: raw for name, raw in msgspec.structs.asdict(sections).items() if memoryview(raw)[0] == ord("[")}
    if not lists:
        return None
    header = _decoded(msgspec.json.encode({"images": [], "categories": []} | lists), _Header)
    return Dataset(
        images=sorted(header.images, key=lambda image: (isinstance(plain_id(image.id), str), plain_id(image.id))),
        categories=sorted(header.categories, key=lambda category: category.id),
        read_objects=lambda: _decoded(data, _Objects).annotations,
    )


def _decoded(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind, strict=False)
    except msgspec.DecodeError as error:
        raise DetcliError(f"these are not valid COCO annotations: {error}.") from None
    except UnicodeDecodeError:
        raise DetcliError("this is not UTF-8 text.", "save the file as UTF-8.") from None


def as_json(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))


def without_extension(path: str) -> str:
    return os.path.splitext(path.strip().replace("\\", "/"))[0]


def default_image_id(frame_id: str) -> ImageId:
    """Without an annotation file, an image's id is the frame's, as a number where it is one that fits 64 bits."""
    digits = frame_id.lstrip("0") or "0"
    is_number = frame_id.isascii() and frame_id.isdecimal() and len(digits) <= 19 and int(digits) < 2**63
    return int(digits) if is_number else frame_id


def plain_id(image_id: ImageId) -> ImageId:
    """Some tools write a numeric id as text."""
    return default_image_id(image_id) if isinstance(image_id, str) else image_id
