"""DOTA: a text file for each photo, and on each line four corners in pixels, a class name and perhaps a difficulty."""

import os
import re
from collections.abc import Iterator

from detcli.errors import DetcliError
from detcli.readers.annotations import folders, polygons
from detcli.readers.annotations.coco import Annotation, Dataset, Image

_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
_LINE = re.compile(r"((?:[-+.0-9eE]+ ){8})(\S+|[^-+.0-9].*?)(?: ([0-9]))?")  # a name with spaces starts with no number


def read_dota(path: str, data: bytes | None) -> Dataset | None:
    if data is not None:
        return None
    labels = folders.inner(path, "labelTxt.*")
    paths = (f"{labels}/{name}" for name in folders.files_in(labels, ["txt"]) if folders.is_label(name))
    first = next((line for each in paths for _, line in folders.lines_of(each)), "")
    is_named = (match := _LINE.fullmatch(" ".join(first.split()))) and re.match(
        r"[^-+.0-9]", match[2]
    )  # YOLO has only numbers
    if not (is_named or _HEADER.match(first) or "labeltxt" in os.path.basename(os.path.abspath(labels)).lower()):
        return None
    dataset, files = folders.dataset_of(folders.items_in(labels, "txt"))
    objects = [each for image, label in files for each in _objects(image, label)]
    return folders.set_objects(dataset, folders.listed_names(labels), objects)


def _objects(image: Image, path: str) -> Iterator[tuple[str, Annotation]]:
    """A difficult object counts neither way, as a crowd does in COCO."""
    for number, line in folders.lines_of(path):
        if _HEADER.match(line):
            continue
        try:
            if not (match := _LINE.fullmatch(" ".join(line.split()))):
                raise DetcliError(
                    f'expected x and y of four corners, a class and a difficulty, but found "{line[:80]}".'
                )
            found = polygons.outlined(image, [list(map(polygons.coordinate, match[1].split()))])
        except DetcliError as error:
            raise error.within(f"{path}, line {number}") from None
        found.iscrowd = match[3] not in (None, "0")
        yield match[2], found
