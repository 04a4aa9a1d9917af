"""The one table of a detection's optional columns: how each is read, written and compared.

A new column is a field of `Detections` and a row of `COLUMNS`. If it is a few plain numbers, `OptionalColumn` is all
that it needs.
"""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, TypedDict

import msgspec
import numpy as np

from detcli.core import run_lengths
from detcli.core.arrays import Array, Floats
from detcli.core.detections import Detections
from detcli.core.geometry.rotated import corners
from detcli.core.masks import Masks
from detcli.errors import DetcliError

# Text for every row; text for each row; or each row's whole number, or its floats with commas between them.
Cells = bytes | list[bytes] | Array
RotatedBox = tuple[float, float, float, float, float]

EXACT_SCORE = 1e-5  # how far equal scores may be apart, and other numbers that are no coordinates


class RunLengths(TypedDict):
    size: tuple[int, int]
    counts: str | list[int]


def as_finite(values: Iterable[object]) -> Floats:
    with np.errstate(over="ignore"):
        array = np.array(values, np.float32)
    if not np.isfinite(array).all():
        raise DetcliError("a number is NaN, infinite or too large for a float32.")
    return array


def reach_of(values: Array, tolerance: Array | float) -> Array:
    """Return how far an equal number may be from each. As float32, 100.01 is a little more than 0.01 from 100."""
    return np.asarray(np.spacing(abs(values).astype(np.float32)).astype(float) + tolerance)


class OptionalColumn:
    """[detections, parts] floats, which are a list in JSON. `field` is the name in `Detections`."""

    def __init__(
        self, field: str, one: str, several: str, parts: Sequence[str] = (), key: str = "", coco_key: str = ""
    ) -> None:
        self.field, self.one, self.several, self.parts = field, one, several, parts
        self.key, self.coco_key = key or field, coco_key or field

    def of(self, found: Detections) -> Any:
        return getattr(found, self.field)

    def json_type(self, coco: bool) -> Any:
        """Return the type of one detection's value in JSON Lines, or in COCO results."""
        return tuple[(float,) * len(self.parts)]  # type: ignore[misc]

    def read(self, values: list[Any], coco: bool) -> Any:
        """Return the column from each detection's value, or None if those are to be passed over."""
        return as_finite(self._whole(values))

    def json(self, values: Any, coco: bool) -> Iterator[Cells]:
        yield from (b"[", values, b"]")

    def csv(self, values: Any) -> tuple[list[str], Array | list[tuple[object, ...]]]:
        """Return the headings, and each detection's cells."""
        return [f"{self.field}_{part}" for part in self.parts], values

    def describe(self, values: Any) -> dict[str, str]:
        """Return what the column holds, and in words its shape. Equal detections have the same description."""
        return {self.several: self.several}

    def errors(self, a: Any, b: Any) -> dict[str, Array]:
        """Return how far the rows of A are from those of B, by the error's name. Leave out what cannot be measured."""
        return {self.field: abs(a.astype(float) - b).max(axis=1)}

    def are_equal(self, a: Any, b: Any, coordinate: float) -> Array:
        """Return which rows are equal, where the descriptions are. Coordinates may be `coordinate` apart."""
        return np.asarray((abs(a.astype(float) - b) <= reach_of(a, EXACT_SCORE)).all(axis=1))

    def _whole(self, values: list[Any]) -> list[Any]:
        if not all(values):
            raise DetcliError(f"some of a frame's detections have {self.one}, but others have none.")
        return values


class _Keypoints(OptionalColumn):
    def json_type(self, coco: bool) -> Any:
        return list[float] if coco else list[list[float]]

    def read(self, values: list[Any], coco: bool) -> Floats:
        if coco:
            if len({len(row or ()) for row in values}) > 1 or len(values[0]) % 3:
                raise DetcliError("an image's detections must all have the same number of x, y, v keypoints.")
            return as_finite(values).reshape(len(values), -1, 3)
        shapes = {(len(points or ()), len(point)) for points in values for point in points or [[]]}
        if len(shapes) > 1 or shapes.pop()[1] not in (2, 3):
            raise DetcliError("all detections need the same number of keypoints, each [x, y] or [x, y, visibility].")
        return as_finite(values)

    def json(self, values: Floats, coco: bool) -> Iterator[Cells]:
        yield b"["
        if coco:
            points = np.ones((*values.shape[:2], 3), np.float32)  # COCO asks for v = 1 where there is none
            points[..., : values.shape[2]] = values
            yield points
        else:
            for index in range(values.shape[1]):
                yield from (b",[" if index else b"[", values[:, index], b"]")
        yield b"]"

    def csv(self, values: Floats) -> tuple[list[str], Array]:
        count, parts = values.shape[1:]
        return [f"keypoint{index}_{part}" for index in range(count) for part in "xyv"[:parts]], values

    def describe(self, values: Floats) -> dict[str, str]:
        visibility = {"keypoint visibility": "keypoint visibility"} if values.shape[2] == 3 else {}
        return {"keypoints": f"{values.shape[1]} keypoints", **visibility}

    def errors(self, a: Floats, b: Floats) -> dict[str, Array]:
        """The errors are those of the worst keypoint."""
        if a.shape[1] != b.shape[1]:
            return {}
        errors = {"keypoint": np.hypot(*(a[..., axis].astype(float) - b[..., axis] for axis in (0, 1))).max(axis=1)}
        if a.shape[2] == b.shape[2] == 3:
            errors["visibility"] = abs(a[..., 2].astype(float) - b[..., 2]).max(axis=1)
        return errors

    def are_equal(self, a: Floats, b: Floats, coordinate: float) -> Array:
        reach = reach_of(a, np.array([coordinate, coordinate, EXACT_SCORE])[: a.shape[2]])
        return np.asarray((abs(a.astype(float) - b) <= reach).all(axis=(1, 2)))


class _Rotated(OptionalColumn):
    def errors(self, a: Floats, b: Floats) -> dict[str, Array]:
        """A quarter turn with the sides swapped is the same rectangle, so any corner may be the first."""
        own, others = corners(a.astype(float)), corners(b.astype(float))
        return {"box": np.min([abs(own - np.roll(others, turn, axis=1)).max(axis=(1, 2)) for turn in range(4)], axis=0)}

    def are_equal(self, a: Floats, b: Floats, coordinate: float) -> Array:
        return np.asarray(self.errors(a, b)["box"] <= reach_of(abs(corners(a)).max(axis=(1, 2)), coordinate))


class _Masks(OptionalColumn):
    def json_type(self, coco: bool) -> Any:
        return RunLengths | list[msgspec.Raw] if coco else RunLengths

    def read(self, values: list[Any], coco: bool) -> Masks | None:
        codes = [value if isinstance(value, dict) else None for value in values]  # COCO's results have no polygons
        return Masks.from_rle(self._whole(codes)) if any(codes) else None

    def json(self, values: Masks, coco: bool) -> Iterator[Cells]:
        yield b'{"size":[%d,%d],"counts":' % (values.size.height, values.size.width)
        yield list(map(msgspec.json.encode, values.codes()))
        yield b"}"

    def csv(self, values: Masks) -> tuple[list[str], list[tuple[object, ...]]]:
        size = values.size
        return ["mask_height", "mask_width", "mask_counts"], [
            (size.height, size.width, text) for text in values.codes()
        ]

    def describe(self, values: Masks) -> dict[str, str]:
        return {"masks": f"masks of {values.size}"}

    def errors(self, a: Masks, b: Masks) -> dict[str, Array]:
        """The error is 1 - IoU."""
        return {"mask": 1 - np.array(list(map(run_lengths.iou, a.codes(), b.codes())))} if a.size == b.size else {}

    def are_equal(self, a: Masks, b: Masks, coordinate: float) -> Array:
        return np.array([own == other for own, other in zip(a.codes(), b.codes(), strict=True)], bool)


# In the order in which they are written.
COLUMNS = (
    _Keypoints("keypoints", "keypoints", "keypoints"),
    _Rotated("rotated", "a rotated box", "rotated boxes", parts=("cx", "cy", "w", "h", "radians")),
    _Masks("masks", "a mask", "masks", key="mask", coco_key="segmentation"),
)


def columns_of(found: Detections) -> list[tuple[OptionalColumn, Any]]:
    """Return the columns that the detections have, with their values."""
    return [(column, values) for column in COLUMNS if (values := column.of(found)) is not None]


def with_columns(base: type[msgspec.Struct], coco: bool) -> Any:
    """Return the type of a detection's JSON object: `base`, with a field for each column."""
    fields = [(column.field, column.json_type(coco) | None, None) for column in COLUMNS]
    keys = {column.field: column.coco_key if coco else column.key for column in COLUMNS}
    return msgspec.defstruct(base.__name__, fields, bases=(base,), rename=keys, kw_only=True)


def read_columns(items: Sequence[object], coco: bool) -> dict[str, Any]:
    """Return the columns that a frame's JSON objects have, as arguments for `Detections`."""
    listed = ((column, list(map(attrgetter(column.field), items))) for column in COLUMNS)
    return {column.field: column.read(values, coco) for column, values in listed if any(values)}


def json_members(found: Detections, coco: bool) -> Iterator[Cells]:
    """Yield the members of each detection's JSON object for its columns, each led by a comma."""
    for column, values in columns_of(found):
        yield b',"%s":' % (column.coco_key if coco else column.key).encode()
        yield from column.json(values, coco)
