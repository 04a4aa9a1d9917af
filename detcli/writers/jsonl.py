"""The one spelling of a line of detections.jsonl. The native engine's writer must give the same bytes."""

import msgspec

from detcli.config.values import Size, Unit
from detcli.core.detections import Detections
from detcli.readers.labels.labels import Labels
from detcli.readers.results.columns import Cells, json_members
from detcli.writers.rows import anchor_columns, class_column, join_rows


def string(text: str) -> bytes:
    """Return a JSON string. Bytes of a file's name that are not UTF-8 are spelled out."""
    return msgspec.json.encode(text.encode(errors="backslashreplace").decode())


def line_start(frame_id: str, size: Size, unit: Unit) -> bytes:
    """Return a line up to and including `"detections":[`."""
    fields = string(frame_id), size.width, size.height, unit.encode()
    return b'{"id":%s,"width":%d,"height":%d,"unit":"%s","detections":[' % fields


def class_fragment(class_id: int, labels: Labels) -> bytes:
    """Return `"class_id":0,"label":"person"`, without the label where there is none."""
    name = labels.name(class_id)
    return b'"class_id":%d' % class_id + (b"" if name is None else b',"label":' + string(name))


def encode_line(frame_id: str, size: Size, unit: Unit, detections: Detections, labels: Labels) -> bytes:
    """Return one frame's line, with its newline. An anchor that is not known is left out."""
    columns: list[Cells] = [b',{"box":[', detections.xyxy, b'],"score":', detections.scores, b","]
    columns += (
        class_column(class_fragment, detections.class_ids, labels),
        *anchor_columns(detections.anchors, b',"anchor":'),
    )
    columns += *json_members(detections, coco=False), b"}"
    return line_start(frame_id, size, unit) + join_rows(len(detections), columns)[1:] + b"]}\n"
