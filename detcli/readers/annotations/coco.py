"""COCO's annotation files, as far as sizes, ids and names go."""

import os

import msgspec

from detcli.config.values import Count
from detcli.errors import DetcliError

ImageId = int | str


class Image(msgspec.Struct, gc=False):
    id: ImageId
    file_name: str = ""
    width: Count | None = None
    height: Count | None = None

    @property
    def stem(self) -> str:
        """The id of this photo's frame."""
        name = self.file_name.strip().replace("\\", "/").rpartition("/")[2]
        return os.path.splitext(name)[0] or str(self.id)


class Category(msgspec.Struct):
    id: int
    name: str = ""


class _Sections(msgspec.Struct):
    images: msgspec.Raw = msgspec.Raw(b"null")
    categories: msgspec.Raw = msgspec.Raw(b"null")


class Annotations(msgspec.Struct):
    images: list[Image]
    categories: list[Category]


def parse_annotations(data: bytes) -> Annotations | None:
    """Return the images and categories, skipping the boxes, which are the bulk. None: this is no annotation file."""
    try:
        sections = msgspec.json.decode(data, type=_Sections)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    lists = {name: raw for name, raw in msgspec.structs.asdict(sections).items() if memoryview(raw)[0] == ord("[")}
    if not lists:
        return None
    try:
        joined = msgspec.json.encode({"images": [], "categories": []} | lists)
        return msgspec.json.decode(joined, type=Annotations, strict=False)
    except msgspec.DecodeError as error:
        raise DetcliError(f"these are not valid COCO annotations: {error}.") from None
    except UnicodeDecodeError:
        raise DetcliError("this is not UTF-8 text.", "save the file as UTF-8.") from None


def default_image_id(frame_id: str) -> ImageId:
    """Without an annotation file, an image's id is the frame's, as a number where it is one that fits 64 bits."""
    digits = frame_id.lstrip("0") or "0"
    is_number = frame_id.isascii() and frame_id.isdecimal() and len(digits) <= 19 and int(digits) < 2**63
    return int(digits) if is_number else frame_id
