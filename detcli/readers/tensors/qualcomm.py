"""Qualcomm's input list. `snpe-net-run` and `qnn-net-run` write the outputs for its Nth input into `Result_N/`."""

import re

from detcli import limits
from detcli.errors import DetcliError
from detcli.readers.text import as_text, read_bytes


def read_input_list(path: str) -> list[str]:
    """Return each input's frame id: the stem of the first file on its line."""
    try:
        lines = as_text(read_bytes(path, limits.JSON_BYTES)).splitlines()
    except DetcliError as error:
        raise error.within(path) from None
    ids: dict[str, int] = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and line[0] not in "#%":  # those name the output layers and tensors
            frame_id = _frame_id(line)
            if ids.setdefault(frame_id, number) != number:
                raise DetcliError(
                    f'{path}: two inputs have the id "{frame_id}", on lines {ids[frame_id]} and {number}.',
                    "a frame is named after its input file, so those names must differ.",
                )
    return list(ids)


def _frame_id(line: str) -> str:
    """A line is `path`, `path path`, or `name:=path name:=path`."""
    first = re.split(r"(?i)(?<=\.raw|\.bin)\s|\s+\S+:=", line.partition(":=")[2] or line)[0].strip()
    return re.sub(r"(?i)(\.(jpe?g|png|bmp))?\.[^.]*\Z", "", re.split(r"[/\\]", first)[-1])
