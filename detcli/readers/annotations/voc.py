"""Pascal VOC: an XML file for each photo. Pixels count from 1, and a box includes its last one."""

import os
from collections.abc import Iterator

from detcli import limits
from detcli.errors import DetcliError
from detcli.readers.annotations import elements, folders, polygons
from detcli.readers.annotations.coco import Annotation, Dataset, Image, without_extension
from detcli.readers.text import read_bytes


def read_voc(path: str, data: bytes | None) -> Dataset | None:
    """Read a folder, or one of its splits, such as ImageSets/Main/val.txt."""
    is_split = data is not None and "ImageSets" in os.path.abspath(path).split(os.sep)[-3:-1]
    if data is not None and not is_split:
        return None
    root = os.path.normpath(os.path.join(path, "../../..")) if is_split else path
    labels = folders.inner(root, "Annotations")
    if not folders.files_in(labels, ["xml"]):
        return None
    items = folders.items_in(labels, "xml")
    dataset, files = folders.dataset_of(list(_in_split(path, labels, items)) if is_split else items)
    objects: list[tuple[str, Annotation]] = []
    for image, label in files:
        try:
            objects += _objects(image, elements.Document(read_bytes(label, limits.LABEL_BYTES)))
        except DetcliError as error:
            raise error.within(label) from None
    return folders.set_objects(dataset, folders.listed_names(labels), objects)


def _in_split(path: str, labels: str, items: list[folders.Item]) -> Iterator[folders.Item]:
    by_name = {without_extension(os.path.relpath(item.label, labels)): item for item in items if item.label}
    for name, number in {line: number for number, line in folders.lines_of(path)}.items():
        if name not in by_name:
            raise DetcliError(f'line {number}: {labels} has no file "{name[:200]}.xml".')
        yield by_name[name]


def _objects(image: Image, document: elements.Document) -> Iterator[tuple[str, Annotation]]:
    """The <filename> is not read, as it is often out of date. A difficult object counts neither way."""
    root = document.root
    if root.tag != "annotation":
        raise DetcliError(f"expected Pascal VOC's <annotation>, but found <{root.tag}>.")
    if (size := root.find("size[width][height]")) is not None:
        with document.within(size):
            image.width, image.height = (
                max(round(side), 0) or None for side in elements.numbers(size, "width", "height")
            )
    for element in root.iterfind(".//object"):
        with document.within(element):
            if (box := element.find("bndbox")) is None:
                raise DetcliError("<object> has no <bndbox>.")
            left, top, right, bottom = elements.numbers(box, "xmin", "ymin", "xmax", "ymax")
            degrees = element.findtext("attributes/attribute[name='rotation']/value")  # as CVAT writes it
            found = polygons.boxed(image, [left - 1, top - 1, right, bottom], polygons.coordinate(degrees or "0"))
            found.iscrowd = element.findtext("difficult", "").strip().lower() in ("1", "true")
            name = elements.text(element, "name")
        yield name, found
