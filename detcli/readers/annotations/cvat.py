"""CVAT for images 1.1: one XML file. Shapes of one label that are grouped are one object, as in CVAT's COCO export."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from detcli import limits
from detcli.core.masks import Masks
from detcli.errors import DetcliError
from detcli.readers.annotations import folders, polygons
from detcli.readers.annotations.coco import Annotation, Dataset, Image, as_json
from detcli.readers.annotations.elements import Document, numbers, text
from detcli.readers.text import read_bytes

# Each shape that can be scored, and the part of an object that it gives.
_PARTS = {"box": "box", "polygon": "area", "ellipse": "area", "mask": "area", "points": "points", "skeleton": "points"}
_ELLIPSE_CORNERS = 64


def read_cvat(path: str, data: bytes | None) -> Dataset | None:
    if data is None and os.path.isfile(inside := os.path.join(path, "annotations.xml")):
        data = read_bytes(inside, limits.JSON_BYTES)
    if data is None or not re.match(rb"\s*<", data):
        return None
    document = Document(data)
    root, entries = document.root, document.root.findall("image")
    if root.tag != "annotations" or root.find("track") is not None:
        raise DetcliError(
            "this XML is not CVAT's for images.", 'export as "CVAT for images 1.1"; for Pascal VOC, give the folder.'
        )
    images = folders.numbered_images([entry.get("name", "") for entry in entries])
    objects, skipped = [], Counter[str]()
    for image, entry in zip(images, entries, strict=True):
        with document.within(entry):
            text(entry, "name")
            image.width, image.height = (max(round(side), 0) or None for side in numbers(entry, "width", "height"))
        skipped.update(shape.tag for shape in entry if shape.tag not in (*_PARTS, "tag"))
        for shapes in _grouped(entry):
            with document.within(shapes[0]):
                found, label = _object(image, shapes), text(shapes[0], "label")
            if shapes[0].tag == "points" and not found.bbox[2] * found.bbox[3]:
                skipped["points"] += 1
            else:
                objects.append((label, found))
    warnings = [f"{path}: {count:,} <{tag}> shapes have no area, and were left out." for tag, count in skipped.items()]
    dataset = Dataset(images=images, categories=[], read_objects=list, has_ids=False, warnings=warnings)
    labels = (label for label in root.iterfind("meta//labels/label") if not label.findtext("parent"))
    return folders.set_objects(dataset, list(dict.fromkeys(text(label, "name") for label in labels)), objects)


def _grouped(entry: Element) -> Iterator[list[Element]]:
    """A group with two boxes, say, is two objects. Only polygons may come several to an object."""
    groups: dict[object, list[Element]] = defaultdict(list)
    for shape in (shape for shape in entry if shape.tag in _PARTS):
        group = shape.get("group_id", "0")
        groups[shape if group == "0" else (group, shape.get("label"))].append(shape)
    for shapes in groups.values():
        parts = [_PARTS[shape.tag] for shape in shapes if shape.tag != "polygon"]
        parts += ["area"] if len(parts) < len(shapes) else []
        yield from [shapes] if len(set(parts)) == len(parts) else ([shape] for shape in shapes)


def _object(image: Image, shapes: Sequence[Element]) -> Annotation:
    found, keypoints = None, []
    if outlines := [_outline(shape) for shape in shapes if shape.tag in ("polygon", "ellipse")]:
        found = polygons.outlined(image, outlines)
    for shape in shapes:
        if shape.tag == "mask":
            found = _masked(image, shape)
        elif _PARTS[shape.tag] == "points":
            keypoints = [point for each in shape.iter("points") for point in _keypoints(each)]
    for shape in (shape for shape in shapes if shape.tag == "box"):
        box = polygons.boxed(image, numbers(shape, "xtl", "ytl", "xbr", "ybr"), _rotation(shape))
        if found:
            box.segmentation, box.area = found.segmentation, found.area
        found = box
    marked = [value for x, y, visibility in keypoints if visibility for value in (x, y)]
    found = found or Annotation(image.id, 0, polygons.bounds(marked or [0, 0]), iscrowd=not marked)
    if keypoints:
        found.keypoints = as_json([value for point in keypoints for value in point])
    return found


def _rotation(shape: Element) -> float:
    return polygons.coordinate(shape.get("rotation", "0"))


def _points(shape: Element, least: int) -> list[float]:
    values = list(map(polygons.coordinate, re.split("[,;]", text(shape, "points").strip(";"))))
    if len(values) % 2 or len(values) < 2 * least:
        raise DetcliError(f"<{shape.tag}> needs x and y of {least} or more points, but has {len(values)} numbers.")
    return values


def _outline(shape: Element) -> list[float]:
    if shape.tag == "polygon":
        return _points(shape, 3)
    x, y, across, down = numbers(shape, "cx", "cy", "rx", "ry")
    angles = np.linspace(0, 2 * math.pi, _ELLIPSE_CORNERS, endpoint=False)
    points = (across * np.cos(angles) + 1j * down * np.sin(angles)) * np.exp(1j * math.radians(_rotation(shape)))
    return list(np.column_stack([x + points.real, y + points.imag]).ravel().tolist())


def _keypoints(shape: Element) -> list[tuple[float, float, int]]:
    values = _points(shape, 1)
    visibility = 0 if shape.get("outside") == "1" else 1 if shape.get("occluded") == "1" else 2
    return [(x, y, visibility) for x, y in zip(values[::2], values[1::2], strict=True)]


def _masked(image: Image, shape: Element) -> Annotation:
    """The run lengths start with zeros, and go along the rows of a window."""
    left, top, width, height = window = [round(value) for value in numbers(shape, "left", "top", "width", "height")]
    runs, size = text(shape, "rle"), image.size
    if not size or min(window) < 0 or left + width > size.width or top + height > size.height:
        raise DetcliError("the mask does not lie inside its image.")
    counts = list(map(int, runs.split(","))) if re.fullmatch(r"[0-9]{1,9}(, ?[0-9]{1,9})*", runs) else [-1]
    if not sum(counts) == width * height <= limits.PHOTO_PIXELS:
        raise DetcliError(f"the mask's run lengths do not add up to {width} x {height} pixels.")
    pixels = np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(height, width)
    code = Masks.from_patches(size, [(left, top, pixels)]).rle()[0]
    return Annotation(image.id, 0, (left, top, width, height), sum(counts[1::2]), segmentation=as_json(code))
