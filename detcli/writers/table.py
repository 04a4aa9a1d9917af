"""CSV: a row for each detection. Ids and labels stay text in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Iterator

from detcli.core.detections import Detections
from detcli.errors import DetcliError
from detcli.readers.labels.labels import Labels
from detcli.readers.results.columns import Cells, columns_of
from detcli.readers.results.frame_result import FrameResult
from detcli.writers.rows import anchor_columns, class_column, join_rows

COLUMNS = ("id", "width", "height", "unit", "x1", "y1", "x2", "y2", "score", "class_id", "label", "anchor")
_END = b"\r\n"


def as_text(cell: str) -> str:
    """Lead what a spreadsheet would run as a formula with an apostrophe."""
    risky = cell.startswith(("\t", "\r", "\n")) or cell.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20"))
    return f"'{cell}" if risky else cell


def csv_chunks(results: Iterable[FrameResult]) -> Iterator[bytes]:
    """The header waits for the first detection, which shows the optional columns."""
    header: list[str] = []
    for result in results:
        if not len(result.detections):
            continue
        names, optional = _optional(result.detections)
        if not header:
            header = [*COLUMNS, *names]
            yield _cells(*header) + _END
        elif header != [*COLUMNS, *names]:
            raise DetcliError(
                f'the frame "{result.id}" has other keypoints, masks or angles than those before it, so one table '
                "cannot hold both.",
                "export each model's results separately.",
            )
        yield _rows(result, optional)
    if not header:
        yield _cells(*COLUMNS) + _END


def _optional(found: Detections) -> tuple[list[str], list[Cells]]:
    """Return the names of the optional columns, and their cells, each led by a comma."""
    names: list[str] = []
    columns: list[Cells] = []
    for column, values in columns_of(found):
        headings, cells = column.csv(values)
        names += headings
        if isinstance(cells, list):
            columns += b",", [_cells(*(as_text(str(cell)) for cell in row)) for row in cells]
        else:
            columns += b",", cells
    return names, columns


def _rows(result: FrameResult, optional: list[Cells]) -> bytes:
    found, frame = result.detections, _cells(as_text(result.id), result.width, result.height, result.unit)
    columns: list[Cells] = [frame + b",", found.xyxy, b",", found.scores]
    columns += class_column(_class_cells, found.class_ids, result.labels), *anchor_columns(found.anchors)
    return join_rows(len(found), [*columns, *optional, _END])


def _class_cells(class_id: int, labels: Labels) -> bytes:
    return b",%s," % _cells(class_id, as_text(labels.name(class_id) or ""))


def _cells(*values: object) -> bytes:
    """Return two or more cells, quoted where they must be."""
    text = io.StringIO()
    csv.writer(text).writerow(values)
    return text.getvalue().encode(errors="backslashreplace").removesuffix(_END)
