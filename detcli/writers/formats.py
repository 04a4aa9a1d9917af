"""The text formats, each written a frame at a time."""

from collections.abc import Iterable
from typing import Literal

from detcli.files.writing import replacing
from detcli.readers.results.frame_result import FrameResult
from detcli.writers.coco import coco_chunks
from detcli.writers.jsonl import encode_line
from detcli.writers.table import csv_chunks
from detcli.writers.yolo import write_yolo

TextFormat = Literal["jsonl", "coco", "csv", "yolo"]
TEXT_FORMATS: tuple[TextFormat, ...] = ("jsonl", "coco", "csv", "yolo")


def _jsonl_chunks(results: Iterable[FrameResult]) -> Iterable[bytes]:
    return (encode_line(each.id, each.require_size(), each.unit, each.detections, each.labels) for each in results)


# The formats that are one file, as the pieces of that file.
CHUNKS = {"jsonl": _jsonl_chunks, "coco": coco_chunks, "csv": csv_chunks}


def write_format(format: str, results: Iterable[FrameResult], path: str, *, yolo_scores: bool = False) -> None:
    """Write one of `TEXT_FORMATS`, whole or not at all. For `yolo`, `path` is a folder."""
    if format == "yolo":
        write_yolo(results, path, yolo_scores)
        return
    with replacing(path) as file:
        file.writelines(CHUNKS[format](results))
