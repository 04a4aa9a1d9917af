"""Where a tail's finished detections lie in its outputs, found by the values of detections that we know."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import get_args

import numpy as np
from msgspec import Struct
from numpy.lib.stride_tricks import sliding_window_view

from detcli.config.decode import DecodedFormat
from detcli.config.overrides import Tree
from detcli.config.values import Size, Unit
from detcli.core.arrays import Array, Indices
from detcli.core.geometry.boxes import to_xyxy
from detcli.models.graphs.graph import Arrays
from detcli.models.tail.scenes import FLOOR, Scene

_ROLES = ("scores", "boxes", "rows", "class_ids", "angle", "keypoints", "mask_coefficients")
_CLOSE = 1e-4  # relative; both sides come from the same float32 values
_CHUNK = 256  # detections that are compared with all candidates at a time


class Field(Struct, frozen=True):
    """Neighbouring columns of an output. `keys` say in which form it holds its role."""

    name: str
    start: int
    stop: int
    keys: Tree


class Form(Struct, frozen=True):
    """`fields` go by role. That of `rows` holds a detection's row, as the indices of an NMS do."""

    size: Size
    is_clipped: bool  # the boxes, to the input
    widths: dict[str, int]  # of each output that is a table
    count: str | None
    fields: dict[str, Field]

    @property
    def class_offset(self) -> int | None:
        return self.fields["class_ids"].keys["offset"] or None if "class_ids" in self.fields else None

    def detections(self, scene: Scene) -> Indices:
        """Return which candidate each detection in the outputs is, or -1 for one that is none of them."""
        tables = _tables(scene.outputs, self.widths)
        found = {role: tables[field.name][:, field.start : field.stop] for role, field in self.fields.items()}
        count = min(map(len, found.values()))
        used = np.arange(min(count, int(scene.outputs[self.count].item())) if self.count else count)
        used = used[found["scores"][used, 0] > FLOOR] if "scores" in found else used
        if not (len(used) and len(scene.rows)):
            return np.full(len(used), -1)
        observed = np.hstack([values[used] for values in found.values()])
        expected = np.hstack([self.expected(scene, role, field.keys) for role, field in self.fields.items()])
        nearest = np.concatenate([_nearest(observed[at : at + _CHUNK], expected) for at in range(0, len(used), _CHUNK)])
        return np.where(_are_close(observed, expected[nearest]), nearest, -1)

    def expected(self, scene: Scene, role: str, keys: Tree) -> Array:
        """Return the candidates' values for a role, as an output with these keys would hold them."""
        sides, values = np.array([self.size.width, self.size.height]), scene.values
        unit = sides if keys.get("unit") == "normalized" else 1
        if role in ("rows", "class_ids"):
            return np.asarray((scene.rows if role == "rows" else scene.columns + keys["offset"])[:, None])
        if role == "keypoints":
            points = values["keypoints"].reshape(len(scene.rows), -1, 2) / unit
            seen = [values["visibilities"][..., None]] if "visibilities" in values else []
            return np.concatenate([points, *seen], axis=-1).reshape(len(points), -1)
        if role != "boxes":
            return values[role]
        boxes = values["boxes"].clip(0, np.tile(sides, 2)) if self.is_clipped else values["boxes"]
        corners = to_xyxy(boxes, "cxcywh") if "angle" in values else boxes
        corners = (corners.reshape(-1, 2, 2) / unit).reshape(-1, 4)
        return np.asarray(corners @ np.linalg.inv(to_xyxy(np.eye(4), keys["format"])))  # every format is linear


def _nearest(observed: Array, expected: Array) -> Indices:
    distances = np.zeros((len(observed), len(expected)))
    for column in range(min(observed.shape[1], 7)):  # the score, the row, the class and the box
        distances += np.abs(observed[:, column, None] - expected[:, column])
    return np.asarray(distances.argmin(axis=1))


def _are_close(found: Array, expected: Array) -> Array:
    return np.asarray((np.abs(found - expected) <= _CLOSE * (1 + np.abs(expected).max(-1, keepdims=True))).all(axis=-1))


def _tables(outputs: Arrays, widths: dict[str, int]) -> Arrays:
    return {name: outputs[name].reshape(-1, width).astype(np.float64) for name, width in widths.items()}


def _variants(role: str) -> Iterator[Tree]:
    if role == "boxes":
        yield from ({"format": each, "unit": unit} for each, unit in product(get_args(DecodedFormat), get_args(Unit)))
    elif role == "keypoints":
        yield from ({"unit": unit} for unit in get_args(Unit))
    elif role == "class_ids":
        yield from ({"offset": offset} for offset in (0, -1, 1))
    else:
        yield {}


def find_form(singles: Sequence[Scene], crowd: Scene, size: Size, is_clipped: bool) -> Form | None:
    """Return the form in which the outputs hold each single detection, or None if they do not tell which it is."""
    form = Form(size, is_clipped, *_tables_and_count(singles, crowd), {})
    lines = [_line_of_best(scene, _tables(scene.outputs, form.widths)) for scene in singles]
    if not singles or not all(lines):
        return None
    free = {name: np.array([line[name] for line in lines]) for name in lines[0] if all(name in line for line in lines)}
    for role in _ROLES:
        if role in (*singles[0].values, "rows", "class_ids") and (field := _find_field(form, singles, free, role)):
            form.fields[role] = field
            free[field.name][:, field.start : field.stop] = np.nan
    return form if {"rows", "boxes"} & form.fields.keys() else None


def _tables_and_count(singles: Sequence[Scene], crowd: Scene) -> tuple[dict[str, int], str | None]:
    """Return the width of each output that is a table, and the first output that is a single number."""
    widths, counts = {}, []
    for name, array in crowd.outputs.items():
        if isinstance(array, np.ndarray) and array.dtype.kind in "fiu" and array.size:
            width = math.prod(array.squeeze().shape[1:])
            if array.size == 1:
                counts.append(name)
            elif not any(scene.outputs[name].size % width for scene in singles):
                widths[name] = width
    return widths, next(iter(counts), None)


def _line_of_best(scene: Scene, tables: Arrays) -> Arrays:
    """Return each output's line for the best candidate: where its score is, or else the first."""
    hits = (np.argwhere(np.abs(table - scene.values["scores"][0]) < 1e-6) for table in tables.values())
    line = next((found[0, 0] for found in hits if len(found)), 0)
    return {name: table[line] for name, table in tables.items() if line < len(table)}


def _find_field(form: Form, singles: Sequence[Scene], lines: Arrays, role: str) -> Field | None:
    """A single class looks like a batch index, which comes first. So later columns are preferred."""
    for keys, (name, values) in product(_variants(role), reversed(lines.items())):
        expected = np.array([form.expected(scene, role, keys)[:1] for scene in singles])
        width = expected.shape[-1]
        if values.shape[1] >= width:
            starts = np.flatnonzero(_are_close(sliding_window_view(values, width, axis=1), expected).all(axis=0))
            if len(starts):
                return Field(name, int(starts[-1]), int(starts[-1]) + width, keys)
    return None
