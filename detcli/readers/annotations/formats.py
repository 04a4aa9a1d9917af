"""The one table of annotation formats."""

import os
from collections.abc import Callable
from importlib import import_module

from detcli import limits
from detcli.errors import DetcliError
from detcli.readers.annotations.coco import Dataset
from detcli.readers.text import as_text, parse_json, read_bytes

# A module and its function, which gets a path and the file's bytes (None for a folder), and returns None for another
# format. The first that knows the path reads it. Each is imported only if it is reached.
_FORMATS = (
    ("coco", "read_coco"),
    ("cvat", "read_cvat"),
    ("yolo", "read_described"),
    ("voc", "read_voc"),
    ("dota", "read_dota"),
    ("yolo", "read_label_folder"),
)
FORMATS = "COCO's JSON, a YOLO data.yaml or label folder, a Pascal VOC or DOTA folder, or CVAT's XML"


def read_dataset(path: str, parse_other: Callable[[bytes], Dataset] | None = None) -> Dataset:
    """`parse_other` gets a file that is in none of the formats."""
    try:
        data = None if os.path.isdir(path) else read_bytes(path, limits.JSON_BYTES)
        for module, function in _FORMATS:
            found: Dataset | None = getattr(import_module(f"{__package__}.{module}"), function)(path, data)
            if found:
                return found
        if data is not None and parse_other:
            return parse_other(data)
        if data is not None and as_text(data).lstrip().startswith("{"):
            parse_json(as_text(data))  # says where it is damaged
        raise DetcliError("no annotations were found there.", f"give {FORMATS}.")
    except DetcliError as error:
        raise error.within(path) from None
