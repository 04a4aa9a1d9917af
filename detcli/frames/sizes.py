"""Each frame's photo, size and COCO image id."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import chain

import msgspec

from detcli.config.schema import Input
from detcli.config.values import Count, Size
from detcli.errors import DetcliError
from detcli.frames.photos import Photos
from detcli.readers.annotations.coco import Dataset, Image, ImageId, default_image_id
from detcli.readers.annotations.formats import read_dataset
from detcli.readers.annotations.index import ImageIndex
from detcli.readers.photos import EXTENSIONS, photo_size
from detcli.readers.text import as_text, parse_json

_FORMS = 'give annotations, or a map such as {"frame": {"width": 640, "height": 480}}.'


class _Entry(msgspec.Struct):
    width: Count
    height: Count


class _Map(Dataset):
    """A JSON map of sizes, by frame id."""


class ImageSizes:
    """A size comes from the frame's photo, else from `sizes`, else from `image_size`. Threads may share one."""

    def __init__(self, input: Input) -> None:
        self.input = input
        self._photos = Photos(input.images) if input.images else None
        self._dataset = read_dataset(input.sizes, _parse_map) if input.sizes else _parse_map(b"{}")
        self.annotated = not isinstance(self._dataset, _Map)  # the sizes come with ground truth
        self._index = ImageIndex([image.name for image in self._dataset.images], str(input.sizes))
        self.categories = self._dataset.categories

    @property
    def given(self) -> bool:
        """Whether there is any source of sizes. Without one, coordinates are the network input's."""
        return bool(self.input.images or self.input.sizes or self.input.image_size)

    def photo(self, frame_id: str) -> str | None:
        return None if self._photos is None else self._photos.find(frame_id)

    def any_photo(self, frame_id: str) -> str | None:
        """Return the frame's photo, or else the one in the data set that gives the sizes."""
        image = self._image(frame_id)
        return self.photo(frame_id) or (self._dataset.photos.get(image.id) if image else None)

    def lookup(self, frame_id: str) -> Size | None:
        """Return a frame's size, or None if no source of sizes is given."""
        if photo := self.photo(frame_id):
            return photo_size(photo)
        image = self._image(frame_id)
        size = (image and self._dataset.size(image)) or self.input.image_size
        if size is None and self.given:
            raise self._missing(frame_id)
        return size

    def image_id(self, frame_id: str) -> ImageId:
        image = self._image(frame_id) if self.annotated else None
        return image.id if image else default_image_id(frame_id)

    def image_ids(self, frame_ids: Iterable[str]) -> dict[str, ImageId]:
        """Return the ids that are not `default_image_id`: of these frames, and of each image by its own name."""
        found = {}
        for name in chain(self._index.short_names, frame_ids) if self.annotated else ():
            with suppress(DetcliError):
                if (at := self._index.find(name)) is not None:
                    found[name] = self._dataset.images[at].id
        return {name: image_id for name, image_id in found.items() if image_id != default_image_id(name)}

    def frame_id(self, image_id: ImageId) -> str:
        """Return the frame that a COCO image id stands for."""
        return self._frame_ids.get(image_id, str(image_id))

    @cached_property
    def _frame_ids(self) -> dict[ImageId, str]:
        if self._photos and not self.input.sizes:  # the id 9 is the photo 0009, unless another has that number too
            counts = Counter(map(default_image_id, self._photos))
            return {default_image_id(stem): stem for stem in self._photos if counts[default_image_id(stem)] == 1}
        named = zip(self._dataset.images, self._index.short_names, strict=True)
        return {image.id: name for image, name in named}

    def _image(self, frame_id: str) -> Image | None:
        at = self._index.claim(frame_id)
        return None if at is None else self._dataset.images[at]

    def _missing(self, frame_id: str) -> DetcliError:
        lacks = [f'{self.input.images} has no photo named "{frame_id}"'] if self.input.images else []
        hint = "a frame's id must be its photo's name or relative path, without the extension"
        if self.input.sizes:
            lacks.append(f'{self.input.sizes} has no size for "{frame_id}"')
            hint += "".join(f'; the sizes have ids such as "{name}"' for name in self._index.short_names[:1])
        return DetcliError(f"{', and '.join(lacks)}.", f"{hint}.")


def _parse_map(data: bytes) -> _Map:
    entries = parse_json(as_text(data))
    if not isinstance(entries, dict):
        raise DetcliError("expected a JSON object with the photos' sizes.", _FORMS)
    sizes = [(key, _size(key, entry)) for key, entry in entries.items()]
    for key, size in sizes[:]:  # people also list photos by their file names
        stem, extension = os.path.splitext(key)
        if extension[1:].lower() in EXTENSIONS and stem not in entries:
            sizes.append((stem, size))
    images = [Image(default_image_id(name), f"{name}.jpg", *size) for name, size in dict.fromkeys(sizes)]
    return _Map(images=images, categories=[], read_objects=list)


def _size(key: str, entry: object) -> tuple[int, int]:
    fields = {name.lower(): value for name, value in entry.items()} if isinstance(entry, dict) else entry
    try:
        found = msgspec.convert(fields, _Entry, strict=False)
    except msgspec.ValidationError as error:
        raise DetcliError(
            f'"{key}" needs a width and a height that are whole numbers above 0: {error}.', _FORMS
        ) from None
    return found.width, found.height
