"""The one table of annotation formats."""

from collections.abc import Callable

from detcli import limits
from detcli.errors import DetcliError
from detcli.readers.annotations.coco import Dataset, parse_coco
from detcli.readers.text import as_text, parse_json, read_bytes


def _refuse(data: bytes) -> Dataset:
    parse_json(as_text(data))
    raise DetcliError("expected COCO annotations: a JSON object with images, annotations and categories.")


def read_dataset(path: str, parse_other: Callable[[bytes], Dataset] = _refuse) -> Dataset:
    """`parse_other` gets a file that is in none of the formats."""
    try:
        data = read_bytes(path, limits.JSON_BYTES)
        return parse_coco(data) or parse_other(data)
    except DetcliError as error:
        raise error.within(path) from None
