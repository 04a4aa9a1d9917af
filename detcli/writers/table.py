"""CSV: a row for each detection. Ids and labels stay text in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Iterator

import numpy as np

from detcli.errors import DetcliError
from detcli.readers.frame_result import FrameResult
from detcli.writers.jsonl import number_rows

COLUMNS = ("id", "width", "height", "unit", "x1", "y1", "x2", "y2", "score", "class_id", "label", "anchor")


def as_text(cell: str) -> str:
    """Lead what a spreadsheet would run as a formula with an apostrophe."""
    risky = cell.startswith(("\t", "\r", "\n")) or cell.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20"))
    return f"'{cell}" if risky else cell


def csv_chunks(results: Iterable[FrameResult]) -> Iterator[bytes]:
    """The header waits for the first detection, which shows whether there are keypoints."""
    columns: list[str] = []
    for result in results:
        if not len(result.detections):
            continue
        own = _columns(result)
        if columns and own != columns:
            raise DetcliError(
                f'the frame "{result.id}" has other keypoints than those before it, so one table cannot hold both.',
                "export each model's results apart.",
            )
        yield _encoded(_rows(result) if columns else [own, *_rows(result)])
        columns = own
    if not columns:
        yield _encoded([COLUMNS])


def _columns(result: FrameResult) -> list[str]:
    points = result.detections.keypoints
    count, values = (0, 0) if points is None else points.shape[1:]
    return [*COLUMNS, *(f"keypoint{index}_{part}" for index in range(count) for part in "xyv"[:values])]


def _rows(result: FrameResult) -> list[list[object]]:
    found = result.detections
    frame = [as_text(result.id), result.width, result.height, result.unit]
    points = [] if found.keypoints is None else [found.keypoints.reshape(len(found), -1)]
    rows = number_rows(np.column_stack([found.xyxy, found.scores, *points]))
    class_ids = found.class_ids.tolist()
    labels = {class_id: as_text(result.labels.name(class_id) or "") for class_id in set(class_ids)}
    return [
        [*frame, *row[:5], class_id, labels[class_id], "" if anchor < 0 else anchor, *row[5:]]
        for row, class_id, anchor in zip(rows, class_ids, found.anchors.tolist(), strict=True)
    ]


def _encoded(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")
