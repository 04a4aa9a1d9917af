"""NumPy's .npy and .npz files. Pickles are never loaded, and no declared size is trusted."""

import io
import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.readers.tensors.stored import MAP_BYTES, Opened, Packed, Stored, check_size, in_memory, naming
from detcli.readers.tensors.wanted import UNREAD, TensorFile

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

MAGIC = b"\x93NUMPY"
RUN_MARK = b"written by detcli run"  # the comment that ends each .npz file of `run`
_HEADER_BYTES = 10_000  # NumPy's own limit
_COPY_AGAIN = "the file was cut short or damaged; dump or copy it again."


class Header(NamedTuple):
    text: bytes  # all that comes before the values
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool
    nbytes: int


def read_npy(file: TensorFile) -> dict[str, Opened]:
    with open(file.path, "rb") as stream:
        header = read_header(stream, os.fstat(stream.fileno()).st_size)
        return {file.name: _stored(file.path, 0, header) if header.nbytes > MAP_BYTES else _values(stream, header)}


def read_npz(file: TensorFile) -> dict[str, Opened]:
    """Return the members. The first few megabytes are read now, the rest when they are needed."""
    arrays: dict[str, Opened] = {}
    with open_archive(file.path) as archive:
        members = npy_members(archive)
        needless, budget = file.wanted.needless(list(members)), MAP_BYTES
        for name, info in members.items():
            arrays[name] = UNREAD if name in needless else _read_member(file.path, archive, info, budget)
            budget -= info.file_size if isinstance(arrays[name], np.ndarray) and name not in needless else 0
    return arrays


def is_from_run(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        file.seek(-len(RUN_MARK), os.SEEK_END)
        return file.read() == RUN_MARK
    return False


def read_values(file: IO[bytes], size: int) -> Array:
    """Return the array in a .npy file of `size` bytes that is already in memory."""
    return _values(file, read_header(file, size))


def read_header(file: IO[bytes], size: int) -> Header:
    """Read the header of a file of `size` bytes, and check that the values are all there."""
    start = file.read(12)
    if not start.startswith(MAGIC):
        found = f"starts with {start[:8]!r}" if start else "is empty"
        hint = "name an archive .npz, and a file without a header .raw." if start else _COPY_AGAIN
        raise DetcliError(f"expected a .npy header, but the file {found}.", hint)
    end = 10 if start[6:7] == b"\x01" else 12
    length = end + int.from_bytes(start[8:end], "little")
    if length > size:
        raise DetcliError(f"the file is truncated: it ends inside its header, after {size:,} bytes.", _COPY_AGAIN)
    header = _parse_header(start + file.read(min(max(length - 12, 0), _HEADER_BYTES)))
    if (found_bytes := size - length) != header.nbytes:
        expected = f"{header.dtype.name} {list(header.shape)} takes {header.nbytes:,} bytes"
        if found_bytes < header.nbytes:
            check_size(header.shape, header.dtype, may_be_stacked=True)
            raise DetcliError(f"the file is truncated: {expected}, but it holds {found_bytes:,}.", _COPY_AGAIN)
        raise DetcliError(f"{expected}, but the file holds {found_bytes:,}.", "save one array a file, or stack them.")
    return header


@lru_cache(maxsize=256)  # the frames of a dump share their headers, and parsing one takes longer than reading a file
def _parse_header(text: bytes) -> Header:
    from tokenize import TokenError

    file = io.BytesIO(text)
    try:
        first = np.lib.format.read_magic(file) == (1, 0)
        parse = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = parse(file)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError, MemoryError, IndexError):
        raise DetcliError("the .npy header cannot be read.", _COPY_AGAIN) from None
    if dtype.hasobject:
        raise DetcliError(
            "it holds pickled Python objects, which are never loaded.",
            "save each tensor as a plain array, with numpy.save or numpy.savez.",
        )
    if len(shape) > 32 or dtype.shape or not dtype.itemsize or not all(0 <= side < 2**48 for side in shape):
        raise DetcliError(f"the .npy header declares {dtype} {list(shape)}, which is not a valid array.", _COPY_AGAIN)
    if 0 in shape:
        check_size(shape, dtype)
    return Header(text, dtype, shape, fortran, math.prod(shape) * dtype.itemsize)


def _values(file: IO[bytes], header: Header) -> Array:
    data = file.read(header.nbytes)
    try:
        return np.frombuffer(data, header.dtype).reshape(header.shape, order="F" if header.fortran else "C")
    except ValueError:
        raise DetcliError(f"expected {header.nbytes:,} bytes of values, but read {len(data):,}.", _COPY_AGAIN) from None


def _stored(path: str, offset: int, header: Header) -> Stored:
    check_size(header.shape, header.dtype, may_be_stacked=True)
    return Stored(path, offset + len(header.text), header.dtype, header.shape, header.fortran)


@contextmanager
def open_archive(path: str) -> Iterator["ZipFile"]:
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError, struct.error) as error:
        raise DetcliError(f"this is not a whole .npz archive ({error}).", _COPY_AGAIN) from None


def npy_members(archive: "ZipFile") -> dict[str, "ZipInfo"]:
    return {info.filename[:-4]: info for info in archive.infolist() if info.filename[-4:].lower() == ".npy"}


def _read_member(path: str, archive: "ZipFile", info: "ZipInfo", budget: int) -> Opened:
    """Read a member's values if they fit in `budget` bytes, and else only its header."""
    try:
        with archive.open(info) as member:
            header = read_header(member, info.file_size)
            if header.nbytes <= budget:
                return _values(member, header)
            if header.nbytes > MAP_BYTES and not info.compress_type:
                return _stored(path, member_offset(path, info), header)
            return Packed(header.dtype, header.shape, partial(_unpack, path, info, header))
    except DetcliError as error:
        raise error.within(f'"{info.filename[:-4]}"') from None


def _unpack(path: str, info: "ZipInfo", header: Header) -> Array:
    with naming(path), open_archive(path) as archive:
        check_size(header.shape, header.dtype)
        return in_memory(_read_member(path, archive, info, header.nbytes))


def member_offset(path: str, info: "ZipInfo") -> int:
    """A member's bytes follow its local header: 30 bytes that end with the lengths of two more fields."""
    with open(path, "rb") as file:
        file.seek(info.header_offset + 26)
        offset: int = info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        if offset + info.file_size > os.fstat(file.fileno()).st_size:
            raise EOFError("an array goes past the end of the file")
    return offset
