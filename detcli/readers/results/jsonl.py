"""Our own JSON Lines, a line at a time."""

import codecs
import math
from collections.abc import Iterator
from typing import Annotated, Generic, TypeVar

import msgspec
import numpy as np

from detcli import limits
from detcli.config.values import Count, Unit
from detcli.core.detections import Detections
from detcli.errors import DetcliError
from detcli.inputs import note
from detcli.readers.labels.labels import Labels
from detcli.readers.results.columns import as_finite, read_columns, with_columns
from detcli.readers.results.frame_result import FrameResult
from detcli.readers.text import read_lines

Whole = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
T = TypeVar("T")
_SURELY_FINITE = 1e38  # as a float32


class _Class(msgspec.Struct, gc=False, frozen=True):
    class_id: Whole
    label: str | None = None


class _Detection(_Class, gc=False, frozen=True, kw_only=True):
    box: tuple[float, float, float, float]
    score: float
    anchor: Whole | None = None


class _Line(msgspec.Struct, Generic[T], gc=False):
    id: str | int
    width: Count
    height: Count
    unit: Unit
    detections: list[T]


def _lines(path: str, item: type[T]) -> Iterator[tuple[int, _Line[T]]]:
    decode = msgspec.json.Decoder(_Line[item], strict=False).decode  # type: ignore[valid-type]
    note(path)
    with open(path, "rb", buffering=1 << 18) as file:
        for number, text in enumerate(read_lines(file, limits.JSON_BYTES), 1):
            if not (content := text.removeprefix(codecs.BOM_UTF8).strip()):
                continue
            try:
                yield number, decode(content)
            except msgspec.ValidationError as error:
                raise DetcliError(
                    f"{path}, line {number}: this is not a frame's results: {error}.",
                    'a line has "id", "width", "height", "unit" and "detections", each with "box", "score" and '
                    '"class_id".',
                ) from None
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise DetcliError(
                    f"{path}, line {number}: this is not a line of JSON: {error}.",
                    "each frame must be whole, on one line, in UTF-8; the file may have been cut short.",
                ) from None


def named_classes(path: str) -> set[tuple[int, str]]:
    """Return every (class id, label) in a file."""
    found: set[_Class] = set()
    for _, line in _lines(path, _Class):
        found.update(line.detections)
    return {(item.class_id, item.label) for item in found if item.label is not None}


def read_jsonl(path: str, labels: Labels) -> Iterator[FrameResult]:
    """Yield each line. A label on a line is kept, and `labels` supplies the rest and the category ids."""
    agreed: set[tuple[int, str | None]] = set()  # with `labels`, as they are now
    for number, line in _lines(path, with_columns(_Detection, coco=False)):
        items = line.detections
        written = frozenset([(item.class_id, item.label) for item in items])
        try:
            detections = _detections(items)
            if not written <= agreed:
                renamed = labels.renamed({item.class_id: item.label for item in items if item.label is not None})
                agreed = agreed if renamed is labels else set()
                agreed.update(pair for pair in written if pair[1] in (None, renamed.name(pair[0])))
                labels = renamed
        except DetcliError as error:
            raise error.within(f"{path}, line {number}") from None
        yield FrameResult(str(line.id), line.width, line.height, line.unit, detections, labels, written_labels=written)


def _detections(items: list[_Detection]) -> Detections:
    if not items:
        return Detections.empty()
    # This runs for every frame of an export. Flat lists of a known type convert several times as fast as rows.
    count, values = len(items), [item.score for item in items]
    for item in items:
        values += item.box
    table = np.fromiter(values, np.float32, 5 * count) if math.hypot(*values) < _SURELY_FINITE else as_finite(values)
    class_ids = np.fromiter([item.class_id for item in items], np.int64, count)
    anchors = np.fromiter([-1 if item.anchor is None else item.anchor for item in items], np.int64, count)
    return Detections(table[count:].reshape(count, 4), table[:count], class_ids, anchors, **read_columns(items, False))
