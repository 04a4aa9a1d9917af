"""Each frame's photo, size and COCO image id."""

import os
from functools import cached_property

import msgspec

from detcli import limits
from detcli.config.schema import Input
from detcli.config.values import Count, Size
from detcli.errors import DetcliError
from detcli.frames.photos import Photos
from detcli.readers.annotations.coco import Annotations, Category, ImageId, default_image_id, parse_annotations
from detcli.readers.names import Spellings
from detcli.readers.photos import EXTENSIONS, photo_size
from detcli.readers.text import as_text, parse_json, read_bytes

_FORMS = 'give COCO annotations, or a map such as {"frame": {"width": 640, "height": 480}}.'


class _Entry(msgspec.Struct):
    width: Count
    height: Count


class ImageSizes:
    """A size comes from the frame's photo, else from the sizes file, else from `image_size`. Threads may share one."""

    def __init__(self, input: Input) -> None:
        self.input = input
        self.categories: list[Category] = []  # of an annotation file
        self.image_ids: dict[str, ImageId] = {}  # by frame id; only those that are not `default_image_id`
        self.annotated = False  # the sizes file is a COCO annotation file
        self._sizes: dict[str, Size | None] = {}
        self._ambiguous: set[str] = set()
        self._photos = Photos(input.images) if input.images else None
        if input.sizes:
            try:
                self._read(read_bytes(input.sizes, limits.JSON_BYTES))
            except DetcliError as error:
                raise error.within(input.sizes) from None
        self._spelling = Spellings(self._sizes)

    @property
    def given(self) -> bool:
        """Whether there is any source of sizes. Without one, coordinates are the network input's."""
        return bool(self.input.images or self.input.sizes or self.input.image_size)

    def photo(self, frame_id: str) -> str | None:
        return self._photos.find(frame_id) if self._photos else None

    def lookup(self, frame_id: str) -> Size | None:
        """Return a frame's size, or None if no source of sizes is given."""
        if photo := self.photo(frame_id):
            return photo_size(photo)
        size = self._sizes.get(self._listed(frame_id)) or self.input.image_size
        if size is None and self.given:
            raise self._missing(frame_id)
        return size

    def image_id(self, frame_id: str) -> ImageId:
        listed = self._listed(frame_id)
        return self.image_ids[listed] if listed in self.image_ids else default_image_id(listed)

    def frame_id(self, image_id: ImageId) -> str:
        """Return the frame that a COCO image id stands for."""
        return self._frame_ids.get(image_id, str(image_id))

    @cached_property
    def _frame_ids(self) -> dict[ImageId, str]:
        return {self.image_id(frame): frame for frame in self._sizes if frame not in self._ambiguous}

    def _read(self, data: bytes) -> None:
        if (annotations := parse_annotations(data)) is not None:
            self._read_annotations(annotations)
            return
        entries = parse_json(as_text(data))
        if not isinstance(entries, dict):
            raise DetcliError("expected a JSON object with the photos' sizes.", _FORMS)
        self._sizes = {key: _size(key, entry) for key, entry in entries.items()}
        for key in entries:  # people also list photos by their file names
            stem, extension = os.path.splitext(key)
            is_photo = extension[1:].lower() in EXTENSIONS and stem not in entries
            if is_photo and self._sizes.setdefault(stem, self._sizes[key]) != self._sizes[key]:
                self._ambiguous.add(stem)

    def _read_annotations(self, annotations: Annotations) -> None:
        self.annotated, self.categories = True, annotations.categories
        for image in annotations.images:
            stem = image.stem
            if stem in self._sizes:
                self._ambiguous.add(stem)
            self._sizes[stem] = Size(image.width, image.height) if image.width and image.height else None
            if image.id != default_image_id(stem):
                self.image_ids[stem] = image.id

    def _listed(self, frame_id: str) -> str:
        """Return a frame's id as the sizes file spells it."""
        if (listed := self._spelling(frame_id)) in self._ambiguous:
            raise DetcliError(
                f'{self.input.sizes} lists several images named "{frame_id}".',
                "a frame is found by its photo's name without the folder and extension, so those must differ.",
            )
        return listed

    def _missing(self, frame_id: str) -> DetcliError:
        lacks = [f'{self.input.images} has no photo named "{frame_id}"'] if self.input.images else []
        hint = "a frame's id must be its photo's file name without the extension"
        if self.input.sizes:
            lacks.append(f'{self.input.sizes} has no size for "{frame_id}"')
            hint += f'; the file lists ids such as "{next(iter(self._sizes))}"' if self._sizes else ""
        return DetcliError(f"{', and '.join(lacks)}.", f"{hint}.")


def _size(key: str, entry: object) -> Size:
    fields = {name.lower(): value for name, value in entry.items()} if isinstance(entry, dict) else entry
    try:
        found = msgspec.convert(fields, _Entry, strict=False)
    except msgspec.ValidationError as error:
        raise DetcliError(
            f'"{key}" needs a width and a height that are whole numbers above 0: {error}.', _FORMS
        ) from None
    return Size(found.width, found.height)
