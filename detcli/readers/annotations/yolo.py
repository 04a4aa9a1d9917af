"""YOLO data sets, laid out as Ultralytics, Roboflow and Darknet do. A line is a class, then fractions of the photo."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from detcli import limits
from detcli.config.document import parse_yaml, read_yaml
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.readers.annotations import folders, polygons
from detcli.readers.annotations.coco import Annotation, Category, Dataset, Image, as_json, without_extension
from detcli.readers.annotations.folders import Item
from detcli.readers.labels.formats import names_in
from detcli.readers.labels.lines import as_id
from detcli.readers.photos import EXTENSIONS

_DESCRIPTIONS = ("data.yaml", "dataset.yaml", "data.yml")
_SLACK = 0.01  # Ultralytics lets a fraction lie this far outside 0 to 1
_UNKNOWN_SIZE = Size(640, 640)  # of a photo that has neither a file nor a frame: it only says which objects are small
_LINES = "a line is a class and then x, y, width and height, perhaps with keypoints; or a class and a polygon."


class _Line(NamedTuple):
    class_id: int
    values: tuple[float, ...]  # a box, or from six on a polygon
    keypoints: tuple[float, ...] = ()  # x, y and visibility


def read_described(path: str, data: bytes | None) -> Dataset | None:
    """Read the `val` split of a data.yaml, which may be given as its folder; or the photos that a text file lists."""
    if data is None:
        names = [name for name in _DESCRIPTIONS if os.path.isfile(os.path.join(path, name))]
        return _described(path, read_yaml(os.path.join(path, names[0]))) if names else None
    if path.lower().endswith((".yaml", ".yml")):
        return _described(os.path.dirname(path), parse_yaml(data))
    if path.lower().endswith(".txt") and data.rstrip().rpartition(b".")[2].decode("latin-1").lower() in EXTENSIONS:
        return _undescribed(os.path.dirname(path), list(_listed(path)))
    return None


def read_label_folder(path: str, data: bytes | None) -> Dataset | None:
    """Read a folder of label files, the folder of their photos, or one that holds both."""
    if data is not None:
        return None
    labels = folders.yolo_labels_of(path) if (inner := folders.inner(path, "labels")) == path else inner
    items = folders.items_in(labels, "txt")
    return _undescribed(labels, items) if any(item.label for item in items) else None


def _undescribed(folder: str, items: Sequence[Item]) -> Dataset:
    description = folders.find_above(folder, _DESCRIPTIONS)
    return _dataset(
        items, _settings(read_yaml(description)) if description else {"names": folders.listed_names(folder)}
    )


def _settings(tree: object) -> dict[str, Any]:
    if not isinstance(tree, dict):
        raise DetcliError("expected a YOLO data set's keys, such as val and names.")
    return {key.lower(): value for key, value in tree.items() if value is not None}


def _described(folder: str, tree: object) -> Dataset:
    settings = _settings(tree)
    split = settings.get("val") or settings.get("validation") or settings.get("valid")
    if len(others := [settings[key] for key in ("train", "test") if settings.get(key)]) == 1:
        split = split or others[0]  # the only one, as in CVAT's export
    if not split:
        raise DetcliError("this YOLO data set has no `val` split.", "add it, or give the folder of a split's labels.")
    items: dict[Item, None] = {}
    for entry in split if isinstance(split, list) else [split]:
        path = _located(folder, str(settings.get("path", "")), str(entry))
        found = (
            list(_listed(path)) if os.path.isfile(path) else folders.items_in(folders.yolo_labels_of(path), "txt", path)
        )
        if not any(item.label for item in found):
            raise DetcliError(f"no photo of {path} has a label file.", "YOLO keeps images/a.jpg's in labels/a.txt.")
        items |= dict.fromkeys(found)
    kept, warnings = folders.with_photos(list(items))
    dataset = _dataset(kept, settings)
    dataset.warnings += warnings
    return dataset


def _located(folder: str, root: str, entry: str) -> str:
    """Return where a split is. `root` may be from here, from the working folder, from a `datasets` folder, or stale."""
    root, entry = root.replace("\\", "/"), entry.replace("\\", "/")
    roots = os.path.join(folder, root), root or folder, os.path.join(folder, "datasets", root), folder
    # Roboflow's paths begin with a "../" that is not meant, or in older exports with the data set's own folder.
    for start in (*roots, os.path.join(folder, os.pardir)):
        for path in (os.path.normpath(os.path.join(start, each)) for each in (entry, entry.removeprefix("../"))):
            if os.path.exists(path) or folders.yolo_labels_of(path) != path:
                return path
    raise DetcliError(f'the split "{entry}" is not there.', "correct `path` or `val`, as seen from the YAML file.")


def _listed(path: str) -> Iterator[Item]:
    """Yield the photos of a list. Its paths are from its own folder, the working folder, or Darknet's `data`."""
    here, labels_of = os.path.dirname(path), cache(folders.yolo_labels_of)
    for number, line in folders.lines_of(path):
        line = line.replace("\\", "/")
        for place in (os.path.join(here, line), line, os.path.join(here, line.partition("/")[2])):
            folder, name = os.path.split(photo := os.path.normpath(place))
            label = os.path.join(labels_of(folder), f"{without_extension(name)}.txt")
            if any(found := [each if os.path.isfile(each) else None for each in (photo, label)]):
                yield Item(photo, *found)
                break
        else:
            raise DetcliError(f'{path}, line {number}: there is no photo "{line[:200]}".')


def _dataset(items: Sequence[Item], settings: Mapping[str, Any]) -> Dataset:
    dataset, files = folders.dataset_of(items)
    names, shape = _names(settings), _keypoint_shape(settings)

    @cache
    def lines() -> list[tuple[Image, _Line]]:
        found = [(image, line) for image, path in files for line in _read(path, len(names) or limits.CLASSES, shape)]
        lengths = {len(line.values) for _, line in found}
        if len(lengths) == 1 and len(found) > 9 and lengths.pop() > 8:
            dataset.warnings.append(
                "every line has as many numbers, and was read as a polygon. If they are boxes with keypoints, the "
                "numbers are wrong: give a data.yaml with kpt_shape."
            )
        return found

    names = names or [""] * (1 + max((line.class_id for _, line in lines()), default=-1))
    dataset.categories, dataset.in_fractions = [Category(*each) for each in enumerate(names)], True
    dataset.read_objects = lambda: [_object(one, dataset.size(one) or _UNKNOWN_SIZE, line) for one, line in lines()]
    return dataset


def _names(settings: Mapping[str, Any]) -> list[str]:
    names = [name.strip() for name in names_in(settings.get("names", []))]
    count = as_id(settings.get("nc", len(names)))
    if (names and count != len(names)) or not 0 <= count <= limits.CLASSES:
        raise DetcliError(f"nc is {count:,}, but there are {len(names):,} names.", "correct one of them.")
    return names or [""] * count


def _keypoint_shape(settings: Mapping[str, Any]) -> tuple[int, int] | None:
    if (shape := settings.get("kpt_shape")) is None:
        return None
    if not isinstance(shape, list) or len(shape) != 2 or as_id(shape[0]) < 1 or as_id(shape[1]) not in (2, 3):
        raise DetcliError("kpt_shape must be the number of keypoints, and 2 or 3, as in [17, 3].")
    return as_id(shape[0]), as_id(shape[1])


def _read(path: str, classes: int, shape: tuple[int, int] | None) -> list[_Line]:
    """As in Ultralytics, a line that is there twice counts once."""
    lines = []
    for number, text in folders.lines_of(path):
        try:
            lines.append(_parse(text, classes, shape))
        except DetcliError as error:
            raise error.within(f"{path}, line {number}") from None
    return list(dict.fromkeys(lines))


def _parse(text: str, classes: int, shape: tuple[int, int] | None) -> _Line:
    try:
        class_id, *values = map(float, text.split())
    except ValueError:
        raise DetcliError(f'expected numbers with spaces between them, but found "{text[:60]}".', _LINES) from None
    if not (class_id.is_integer() and 0 <= class_id < classes):
        raise DetcliError(f"the class is {class_id:g}, but the classes are 0 to {classes - 1}.")
    rest, keypoints = values[4:], []
    if shape and len(rest) != shape[0] * shape[1]:
        raise DetcliError(f"kpt_shape asks for {5 + shape[0] * shape[1]} numbers, but there are {1 + len(values)}.")
    if shape and shape[1] == 2:
        points = zip(rest[::2], rest[1::2], strict=True)
        keypoints = [value for x, y in points for value in ((0, 0, 0) if min(x, y) < 0 else (x, y, 2))]
    elif shape or _are_keypoints(rest):
        keypoints = rest
    elif len(values) < 4 or len(values) % 2:
        raise DetcliError(f"there are {1 + len(values)} numbers.", f"{_LINES} Labels have no score.")
    values = values[:4] if keypoints else values
    if outside := [value for value in values + keypoints[0::3] + keypoints[1::3] if not -_SLACK <= value <= 1 + _SLACK]:
        raise DetcliError(
            f"{outside[0]:g} is not between 0 and 1.", "YOLO's numbers are fractions of the photo's size."
        )
    if len(values) == 4 and min(values[2:]) < 0:
        raise DetcliError("the box has a negative side.", _LINES)
    return _Line(int(class_id), tuple(values), tuple(keypoints))


def _are_keypoints(values: list[float]) -> bool:
    """Without kpt_shape, they are known by their visibilities, where those rule out a polygon."""
    visibilities = set(values[2::3])
    return len(values) % 3 == 0 and visibilities <= {0, 1, 2} and (2 in visibilities or len(values) % 2 == 1)


def _object(image: Image, size: Size, line: _Line) -> Annotation:
    sides = size.width, size.height
    values = [value * sides[at % 2] for at, value in enumerate(line.values)]
    if len(values) > 4:
        return polygons.outlined(image, [values], line.class_id)
    x, y, width, height = values
    found = Annotation(image.id, line.class_id, (x - width / 2, y - height / 2, width, height))
    if line.keypoints:
        found.keypoints = as_json([value * (*sides, 1)[at % 3] for at, value in enumerate(line.keypoints)])
    return found
