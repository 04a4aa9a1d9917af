"""What the files of a dump have in common, so that the native engine can read all but the first without parsing."""

import os
import struct
from typing import NamedTuple

from detcli.readers.tensors.formats import RAW, extension
from detcli.readers.tensors.npy import member_offset, npy_members, open_archive, read_header

KINDS = (".npy", ".npz", *RAW)


class FileTemplate(NamedTuple):
    """A file of this size, with these bytes and checksums, holds arrays of the same names, types and shapes."""

    size: int
    known: list[tuple[int, bytes]]  # each with its start
    checked: list[tuple[int, int, int]]  # the start and size of a member, and the start of its CRC-32
    starts: list[int]  # of each array's values


def read_template(path: str) -> FileTemplate | None:
    """Return the template of a good file of one of `KINDS`, or None if it is compressed."""
    size, kind = os.path.getsize(path), extension(path)
    if kind == ".npz":
        return _archive_template(path, size)
    with open(path, "rb") as file:
        header = read_header(file, size).text if kind == ".npy" else b""
    return FileTemplate(size, [(0, header)], [], [len(header)])


def _archive_template(path: str, size: int) -> FileTemplate | None:
    """A member's time and CRC are 8 bytes, from byte 10 of its local header and byte 12 of its directory entry."""
    checked, starts, varying = [], [], []
    with open_archive(path) as archive, open(path, "rb") as file:
        entries, entry = {}, archive.start_dir
        for info in archive.infolist():
            file.seek(entry + 28)  # an entry has 46 bytes, and three more fields whose lengths are here
            entries[info], entry = entry, entry + 46 + sum(struct.unpack("<3H", file.read(6)))
        for info in npy_members(archive).values():
            if info.compress_type:
                return None
            file.seek(start := member_offset(path, info))
            starts.append(start + len(read_header(file, info.file_size).text))
            checked.append((start, info.file_size, entries[info] + 16))
            varying.append((starts[-1], start + info.file_size))
            varying += ((at, at + 8) for at in (info.header_offset + 10, entries[info] + 12))
        known, end = [], 0
        for start, stop in [*sorted(varying), (size, size)]:
            file.seek(end)
            known.append((end, file.read(max(start - end, 0))))
            end = stop
    return FileTemplate(size, known, checked, starts)
