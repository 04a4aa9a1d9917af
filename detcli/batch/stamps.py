"""The side file by which `--resume` knows that a finished run's inputs and results are as the run left them.

It depends on the inputs' modification times, so it is kept apart from the results, which hold no times.
"""

import json
import os
from collections.abc import Iterator

import msgspec

from detcli.batch.checksums import file_checksum
from detcli.files.writing import replacing
from detcli.readers.results.runs import STAMPS_FILE, RunRecord


class Stamps(msgspec.Struct, frozen=True):
    chunks: list[int]  # `Worker.stamp` of each
    results: dict[str, int]  # `result_stamp` of each file, by its path in the result folder
    working_folder: str | int | None = None  # from which the paths in run.json lead; see `working_folder_mark`

    def write(self, folder: str) -> None:
        # The standard library's JSON, unlike msgspec's, can hold a file name that is not UTF-8.
        with replacing(os.path.join(folder, STAMPS_FILE)) as file:
            file.write(json.dumps(msgspec.structs.asdict(self), sort_keys=True).encode())

    def changed_results(self, folder: str) -> Iterator[str]:
        for name, stamp in self.results.items():
            if not os.path.isfile(path := os.path.join(folder, name)) or result_stamp(name, path) != stamp:
                yield path


def read_stamps(folder: str, record: RunRecord) -> Stamps | None:
    """Return the stamps of the run that has this record, if they are still there."""
    if record.checksums is None:  # version 0.1.0 writes none, and leaves those of a run that it replaces
        return None
    try:
        with open(os.path.join(folder, STAMPS_FILE), "rb") as file:
            return msgspec.convert(json.load(file), Stamps)
    except (FileNotFoundError, ValueError, msgspec.ValidationError):
        return None


def result_stamp(name: str, path: str) -> int:
    """Return the checksum of a main file, or the size of one of the many in a subfolder."""
    return os.path.getsize(path) if "/" in name else file_checksum(path)
