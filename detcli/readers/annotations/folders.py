"""What the formats with a label file for each photo share: finding the two, and the names of the classes."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple
from unicodedata import normalize

from detcli import inputs, limits
from detcli.errors import DetcliError, plural
from detcli.inputs import from_here
from detcli.readers.annotations.coco import Annotation, Category, Dataset, Image, default_image_id, without_extension
from detcli.readers.annotations.index import ImageIndex
from detcli.readers.names import natural_key
from detcli.readers.photos import EXTENSIONS
from detcli.readers.text import as_text, read_bytes

_LABEL_FOLDERS = re.compile(r"labels|labelTxt.*|annotations", re.IGNORECASE)
_PHOTO_FOLDERS = ("images", "JPEGImages", "Images")
_OWN_FOLDER = re.compile(r"(?<![^/])(images|JPEGImages|labels|labelTxt|annotations)/", re.IGNORECASE)
_SPLITS = ("train", "val", "valid", "validation", "test")
_NAME_FILES = ("classes.txt", "obj.names", "labels.txt", "labelmap.txt")
_NO_LABELS = re.compile(
    rf"classes|labels|labelmap|readme.*|{'|'.join(_SPLITS)}", re.IGNORECASE
)  # other text that lies there


class Item(NamedTuple):
    """One image of a data set. Either file may be missing."""

    name: str  # the path that its photo has, or would have
    photo: str | None
    label: str | None


def files_in(folder: str, extensions: Collection[str]) -> list[str]:
    """Return the paths from `folder` of such files, at any depth. Hidden files and folders are passed over."""
    found = []
    for parent, folders, names in os.walk(start := os.path.join(folder, ""), followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".") and not _leads_back(parent, name)]
        wanted = (name for name in names if name[0] != "." and name.rpartition(".")[2].lower() in extensions)
        found += [os.path.join(parent[len(start) :], name) for name in wanted]
    return found


def _leads_back(parent: str, name: str) -> bool:
    return PurePath(os.path.realpath(parent)).is_relative_to(os.path.realpath(os.path.join(parent, name)))


def inner(folder: str, pattern: str) -> str:
    """Return the one subfolder with such a name, or else the folder itself."""
    names = [name for name in os.listdir(folder) if re.fullmatch(pattern, name, re.IGNORECASE)]
    paths = [path for name in names if os.path.isdir(path := os.path.join(folder, name))]
    if paths[1:]:
        raise DetcliError(f"there are several folders of labels: {', '.join(sorted(names))}.", "name one of them.")
    return paths[0] if paths else folder


def _twin(folder: str, is_own: re.Pattern[str], others: Sequence[str]) -> str:
    """Return the folder that has one of `others` in place of the last name of its own kind, or else the folder."""
    parts = PurePath(os.path.abspath(folder)).parts
    for at in [at for at, part in enumerate(parts) if is_own.fullmatch(part)][-1:]:
        for twin in (os.path.join(*parts[:at], other, *parts[at + 1 :]) for other in others):
            if os.path.isdir(twin):
                return twin if os.path.isabs(folder) else from_here(twin)
    return folder


def yolo_labels_of(photo_folder: str) -> str:
    return _twin(photo_folder, re.compile("images", re.IGNORECASE), ["labels", "Labels"])


def items_in(labels: str, extension: str, photos: str | None = None) -> list[Item]:
    """Pair the label files in a folder with the photos. Letter case counts only where it tells two files apart."""
    photos = photos or _twin(labels, _LABEL_FOLDERS, _PHOTO_FOLDERS)
    files = {_stem(name): name for name in files_in(labels, [extension])}
    alike = {_folded(name): name for name in files}
    pictures = {name: _stem(name) for name in files_in(photos, EXTENSIONS)}
    stems, unused, items = set(pictures.values()), dict(files), []
    for name, stem in pictures.items():
        if stem not in files and (other := alike.get(_folded(stem))) and other not in stems:
            stem = other
        unused.pop(stem, None)
        photo = os.path.join(photos, name)
        items.append(Item(photo, photo, os.path.join(labels, files[stem]) if stem in files else None))
    return items + [
        Item(os.path.join(photos, name) if pictures else name, None, os.path.join(labels, name))
        for name in filter(is_label, unused.values())
    ]


def is_label(name: str) -> bool:
    return not _NO_LABELS.fullmatch(without_extension(os.path.basename(name)))


def _stem(path: str) -> str:
    """Return what a photo's path and its label file's share, as in val/images/1.jpg and val/labels/1.txt."""
    return _OWN_FOLDER.sub("", without_extension(path))


def _folded(name: str) -> str:
    return normalize("NFC", name).casefold()


def with_photos(items: Sequence[Item]) -> tuple[Sequence[Item], list[str]]:
    """Leave out the label files that have no photo, unless none has one. Return a warning too."""
    lone = [item.label for item in items if not item.photo]
    if not lone or len(lone) == len(items):
        return items, []
    warning = f"{plural(len(lone), 'label file')} without a photo, such as {lone[0]}: left out, as in Ultralytics."
    return [item for item in items if item.photo], [warning]


def dataset_of(items: Sequence[Item]) -> tuple[Dataset, list[tuple[Image, str]]]:
    """Return a data set that has only its images yet, and each label file with its image."""
    has_photos = any(item.photo for item in items)
    items = sorted(items, key=lambda item: natural_key(item.name))
    paths = [os.path.abspath(item.name) if has_photos else item.name for item in items]
    dataset = Dataset(images=numbered_images(paths), categories=[], read_objects=list, has_ids=False)
    paired = list(zip(dataset.images, items, strict=True))
    dataset.photos, dataset.lacks_photos = {one.id: item.photo for one, item in paired if item.photo}, not has_photos
    inputs.note_listing(
        f"the files of {id(dataset)}", lambda: filter(None, (path for item in items for path in item[1:]))
    )
    return dataset, [(image, item.label) for image, item in paired if item.label]


def numbered_images(paths: Sequence[str]) -> list[Image]:
    """An image gets the id that its frame has in COCO results, unless another image would get that too."""
    ids = list(map(default_image_id, ImageIndex(list(map(without_extension, paths)), "").short_names))
    counts = Counter(ids)
    return [
        Image(one if counts[one] == 1 else f"{one} ({at})", path)
        for at, (one, path) in enumerate(zip(ids, paths, strict=True))
    ]


def set_objects(dataset: Dataset, listed: Sequence[str], objects: Sequence[tuple[str, Annotation]]) -> Dataset:
    """Add objects whose classes are names. Those that are not `listed` follow in the order of the alphabet."""
    names = [*listed, *sorted({name for name, _ in objects}.difference(listed))]
    ids = {name: at for at, name in reversed(list(enumerate(names)))}
    for name, annotation in objects:
        annotation.category_id = ids[name]
    dataset.categories = [Category(at, name) for at, name in enumerate(names)]
    dataset.read_objects = lambda: [annotation for _, annotation in objects]
    return dataset


def find_above(labels: str, names: Sequence[str]) -> str | None:
    """Return such a file in a folder of labels, or in the folders of the data set above it."""
    folder = os.path.normpath(labels)
    for _ in range(4):
        if found := next((path for name in names if os.path.isfile(path := os.path.join(folder, name))), None):
            return found
        name = os.path.basename(os.path.abspath(folder))
        if not (_LABEL_FOLDERS.fullmatch(name) or name.lower().startswith((*_SPLITS, "obj_"))):
            return None
        folder = os.path.normpath(os.path.join(folder, os.pardir))
    return None


def listed_names(labels: str) -> list[str]:
    path = find_above(labels, _NAME_FILES)
    names = [line for _, line in lines_of(path)] if path else []
    if path and path.endswith("labelmap.txt"):  # CVAT's, with a colour, parts and actions after each name
        return [name for line in names if (name := line.rsplit(":", 3)[0]) != "background"]
    return names


def lines_of(path: str) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each line that is not blank or a comment."""
    try:
        text = as_text(read_bytes(path, limits.LABEL_BYTES))
    except DetcliError as error:
        raise error.within(path) from None
    for number, line in enumerate(text.splitlines(), 1):
        if (line := line.strip()) and line[0] != "#":
            yield number, line
