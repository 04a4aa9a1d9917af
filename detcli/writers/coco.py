"""COCO's results format: a list of detections, with boxes as x, y, width and height in pixels."""

from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from detcli.errors import DetcliError
from detcli.readers.labels.labels import Labels
from detcli.readers.results.columns import Cells, json_members
from detcli.readers.results.frame_result import FrameResult
from detcli.writers.jsonl import string
from detcli.writers.rows import class_column, join_rows

_LARGEST = np.finfo(np.float32).max


def coco_chunks(results: Iterable[FrameResult]) -> Iterator[bytes]:
    numbered = array("q")  # 8 bytes a frame, where a set would take 80
    lead = b"[\n"
    for result in results:
        image_id = result.image_id
        if isinstance(image_id, int) and abs(image_id) < 2**63:
            numbered.append(image_id)
        if len(result.detections):
            yield lead + _entries(result, b"%d" % image_id if isinstance(image_id, int) else string(image_id))
            lead = b",\n"
    ordered = np.sort(numbered)
    if len(twice := ordered[1:][ordered[1:] == ordered[:-1]]):
        raise DetcliError(
            f"two frames have the COCO image id {twice[0]}, so their detections would be mixed.",
            f'the ids "{twice[0]}" and "0{twice[0]}" are the same number: rename one, or give annotations (--sizes).',
        )
    yield b"[]\n" if lead == b"[\n" else b"\n]\n"


def _entries(result: FrameResult, image_id: bytes) -> bytes:
    result.require_photo_masks("COCO results")
    found = result.in_unit("pixels")
    with np.errstate(over="ignore"):
        sides = np.maximum(np.minimum(found.xyxy[:, 2:] - found.xyxy[:, :2], _LARGEST), -_LARGEST)
    columns: list[Cells] = [b',\n{"image_id":%s,"category_id":' % image_id]
    columns += class_column(_category, found.class_ids, result.labels), b',"bbox":[', found.xyxy[:, :2], b",", sides
    columns += b'],"score":', found.scores, *json_members(found, coco=True), b"}"
    return join_rows(len(found), columns)[2:]


def _category(class_id: int, labels: Labels) -> bytes:
    return b"%d" % labels.category_id(class_id)
