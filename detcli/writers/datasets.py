"""Results as labels to correct and train on: COCO's and YOLO's data sets, Pascal VOC and CVAT for images 1.1."""

import html
import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import NamedTuple

import msgspec
import numpy as np
import yaml
from msgspec.structs import replace

from detcli.core.detections import Detections
from detcli.core.geometry.rotated import corners
from detcli.core.masks import Patch
from detcli.files.writing import filling, safe_path
from detcli.readers.labels.labels import Labels
from detcli.readers.results.columns import Cells
from detcli.writers.jsonl import string
from detcli.writers.labelled import Labelled, LabelledPhoto, class_name, with_marked_keypoints
from detcli.writers.outlines import outline
from detcli.writers.rows import class_column, join_rows, numbers
from detcli.writers.yolo import yolo_text

File = tuple[str, Iterable[bytes]]  # its path in the data set, and its pieces
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def _coco_chunks(frames: Labelled) -> Iterator[bytes]:
    """An image keeps the id that it has in COCO results, if that is a number that no other has."""
    images: dict[int, bytes] = {}
    spare_ids, written = count(1), 0
    yield b'{"info":{},"licenses":[],"annotations":['
    for frame in frames:
        image_id, size, found = frame.result.image_id, frame.size, with_marked_keypoints(frame)
        while not isinstance(image_id, int) or image_id in images:
            image_id = next(spare_ids)
        name = string(frame.file_name)
        images[image_id] = b'{"id":%d,"file_name":%s,"width":%d,"height":%d}' % (
            image_id,
            name,
            size.width,
            size.height,
        )
        if len(found):
            columns: list[Cells] = [b',\n{"id":', np.arange(len(found)) + written + 1, b',"image_id":%d' % image_id]
            columns += class_column(_coco_category, found.class_ids, frame.result.labels), *_coco_shapes(found), b"}"
            yield join_rows(len(found), columns)[0 if written else 1 :]
            written += len(found)
    extras = {"keypoints": [str(at + 1) for at in range(frames.keypoints)], "skeleton": []} if frames.keypoints else {}
    names = {frames.labels.category_id(class_id): name for class_id, name in frames.classes(gaps=False).items()}
    categories = [{"id": one, "name": name, "supercategory": ""} | extras for one, name in names.items()]
    yield b'\n],"images":[\n%s\n],"categories":%s}\n' % (b",\n".join(images.values()), msgspec.json.encode(categories))


def _coco_category(class_id: int, labels: Labels) -> bytes:
    return b',"category_id":%d,"iscrowd":0' % labels.category_id(class_id)


def _coco_shapes(found: Detections) -> Iterator[Cells]:
    sides = found.xyxy[:, 2:] - found.xyxy[:, :2]
    yield from (b',"bbox":[', found.xyxy[:, :2], b",", sides, b'],"area":')
    if found.masks is not None:
        rings = (outline(code, found.masks.size.height, around=True) for code in found.masks.codes())
        polygons = [msgspec.json.encode(ring.ravel().tolist()) for ring in rings]
        yield from (found.masks.areas(), b',"segmentation":[', polygons, b"]")
    elif found.rotated is not None:
        yield from (found.rotated[:, 2] * found.rotated[:, 3], b',"segmentation":[[', corners(found.rotated), b"]]")
    else:
        yield from (sides[:, 0] * sides[:, 1], b',"segmentation":[]')
    if found.keypoints is not None:
        marked = np.count_nonzero(found.keypoints[..., 2], axis=1)
        points = [
            [int(value) if at % 3 == 2 else round(value, 3) for at, value in enumerate(row)]
            for row in found.keypoints.reshape(len(found), -1).tolist()
        ]
        yield from (b',"num_keypoints":', marked, b',"keypoints":', list(map(msgspec.json.encode, points)))


def _yolo_files(frames: Labelled) -> Iterator[File]:
    for frame in frames:
        yield f"labels/{safe_path(frame.result.id)}.txt", [_yolo_lines(frame)]
    keypoints = {"kpt_shape": [frames.keypoints, 3]} if frames.keypoints else {}
    settings = {"train": "images", "val": "images", **keypoints, "names": frames.classes(gaps=True)}
    text = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
    yield "data.yaml", [b"# All photos are in both splits. Divide them before you train.\n", text.encode()]


def _yolo_lines(frame: LabelledPhoto) -> bytes:
    found, size = with_marked_keypoints(frame), frame.size
    if found.masks is None:
        return yolo_text(replace(frame.result, unit="pixels", detections=found))
    rings = (outline(code, size.height, around=True) / (size.width, size.height) for code in found.masks.codes())
    rows = zip(found.class_ids.tolist(), rings, strict=True)
    return "".join(f"{class_id} {' '.join(numbers(ring.astype(np.float32)))}\n" for class_id, ring in rows).encode()


def _voc_files(frames: Labelled) -> Iterator[File]:
    """VOC counts pixels from 1, and a box includes its last one."""
    stems = []
    for frame in frames:
        found, size = frame.objects, frame.size
        head = (
            f"<annotation>\n  <filename>{_xml(frame.file_name)}</filename>\n"
            f"  <size><width>{size.width}</width><height>{size.height}</height><depth>3</depth></size>\n"
        )
        left, top, right, bottom = (found.xyxy + np.array([1, 1, 0, 0], np.float32)).T.copy()
        columns: list[Cells] = [
            b"  <object>\n    <name>",
            class_column(_xml_name, found.class_ids, frame.result.labels),
        ]
        columns += [b"</name><pose>Unspecified</pose><truncated>0</truncated><difficult>0</difficult>\n"]
        columns += b"    <bndbox><xmin>", left, b"</xmin><ymin>", top, b"</ymin><xmax>", right, b"</xmax><ymax>"
        columns += bottom, b"</ymax></bndbox>\n  </object>\n"
        stems.append(safe_path(frame.result.id))
        yield f"Annotations/{stems[-1]}.xml", [head.encode(), join_rows(len(found), columns), b"</annotation>\n"]
    yield "ImageSets/Main/default.txt", [os.fsencode(f"{stem}\n") for stem in stems]
    classes = dict.fromkeys(_NOT_XML.sub(" ", name) for name in frames.classes(gaps=False).values())
    yield "labelmap.txt", [f"{name}:::\n".encode() for name in classes]  # CVAT and Datumaro need it


def _cvat_chunks(frames: Labelled) -> Iterator[bytes]:
    """The labels must come first, and are known last, so the images wait in memory."""
    images = []
    for number, frame in enumerate(frames):
        name, size = _xml(frame.file_name), frame.size
        head = f'  <image id="{number}" name="{name}" width="{size.width}" height="{size.height}">\n'
        images.append(head.encode() + _cvat_shapes(frame.objects, frame.result.labels) + b"  </image>\n")
    names = dict.fromkeys(map(_xml, frames.classes(gaps=False).values()))
    labels = "".join(f"    <label><name>{name}</name><type>any</type><attributes/></label>\n" for name in names)
    yield b'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n'
    yield f"  <meta><task><size>{len(images)}</size><mode>annotation</mode><labels>\n".encode()
    yield f"{labels}  </labels></task></meta>\n".encode()
    yield from images
    yield b"</annotations>\n"


def _cvat_shapes(found: Detections, labels: Labels) -> bytes:
    """An object's box, mask and keypoints are shapes of one group."""
    if not len(found):
        return b""
    common: list[Cells] = [
        b' label="',
        class_column(_xml_name, found.class_ids, labels),
        b'" source="auto" occluded="0',
    ]
    if found.masks is not None or found.keypoints is not None:
        common += b'" group_id="', np.arange(len(found)) + 1
    boxes, turn = found.xyxy, list[Cells]()
    if (rotated := found.rotated) is not None:
        boxes = np.hstack([rotated[:, :2] - abs(rotated[:, 2:4]) / 2, rotated[:, :2] + abs(rotated[:, 2:4]) / 2])
        turn = [b'" rotation="', np.degrees(rotated[:, 4]) % 360]
    left, top, right, bottom = boxes.T.copy()
    columns = [b"    <box", *common, b'" xtl="', left, b'" ytl="', top, b'" xbr="', right, b'" ybr="', bottom, *turn]
    if found.masks is not None:
        columns += [b'"/>\n    <mask', *common, list(map(_cvat_mask, found.masks.patches()))]
    if found.keypoints is not None:
        points = [";".join(f"{x:.3f},{y:.3f}" for x, y, *_ in row).encode() for row in found.keypoints.tolist()]
        columns += [b'"/>\n    <points', *common, b'" points="', points]
    return join_rows(len(found), [*columns, b'"/>\n'])


def _cvat_mask(patch: Patch) -> bytes:
    left, top, pixels = patch
    changes = np.flatnonzero(np.diff(pixels.ravel(), prepend=False))
    runs = str(np.diff(changes, prepend=0, append=pixels.size).tolist())[1:-1]
    return f'" rle="{runs}" left="{left}" top="{top}" width="{pixels.shape[1]}" height="{pixels.shape[0]}'.encode()


def _xml(text: str) -> str:
    return html.escape(_NOT_XML.sub(" ", text))


def _xml_name(class_id: int, labels: Labels) -> bytes:
    return _xml(class_name(class_id, labels)).encode()


class Format(NamedTuple):
    files: Callable[[Labelled], Iterable[File]]
    photos: str = "images"  # the folder for their copies
    extension: str | None = None  # of a format that is one file, which can be written alone


DATASETS = {
    "coco-dataset": Format(lambda frames: [("annotations.json", _coco_chunks(frames))], extension=".json"),
    "yolo-dataset": Format(_yolo_files),
    "voc": Format(_voc_files, photos="JPEGImages"),
    "cvat": Format(lambda frames: [("annotations.xml", _cvat_chunks(frames))], extension=".xml"),
}


def write_dataset(format: Format, frames: Labelled, folder: str) -> None:
    """Write the labels and copies of the photos, whole or not at all."""
    with filling(folder) as partial:
        frames.copy_photos_to = os.path.join(partial, format.photos)
        for name, chunks in format.files(frames):
            os.makedirs(os.path.dirname(path := os.path.join(partial, name)), exist_ok=True)
            with open(path, "wb") as file:
                file.writelines(chunks)
