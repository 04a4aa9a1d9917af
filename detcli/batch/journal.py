"""The folder in which a run works: its lines so far, and a log by which it can go on after any kind of stop.

The log is JSON Lines: the run's settings, then an entry for each chunk, written after the chunk's lines. Whatever
follows the last entry that checks out is cut off.
"""

import os
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any, BinaryIO

import msgspec

from detcli.batch.lock import LOCK_FILE, FolderLock
from detcli.batch.worker import ChunkResult, Tally

_LOG = "log"
_LINES = "lines"


class Entry(msgspec.Struct, frozen=True, array_like=True):
    length: int
    checksum: int
    stamp: int
    tally: Tally


class Journal:
    """Holds the folder's lock from when it is made until it is closed or removed."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.lines_path = os.path.join(folder, _LINES)
        self._log_path = os.path.join(folder, _LOG)
        self._lock = FolderLock(folder)
        self._files: list[BinaryIO] = []  # the lines and the log, while chunks are added

    def settings(self) -> dict[str, Any] | None:
        """Return the settings of the run that was begun here, if one was."""
        try:
            return msgspec.json.decode(next(self._log_lines(), b""), type=dict[str, Any])
        except msgspec.DecodeError:
            return None

    def begin(self, settings: dict[str, Any]) -> None:
        self._empty()
        self._open(0, 0)
        _append(self._files[1], msgspec.json.encode(settings) + b"\n")

    def entries(self) -> Iterator[Entry]:
        """Yield the chunks that are safely done. When all are taken, the journal is ready for the next."""
        with closing(self._log_lines()) as log, open(self.lines_path, "rb") as lines:
            logged, length = len(next(log)), 0
            for text in log:
                try:
                    entry = msgspec.json.decode(text, type=Entry)
                except msgspec.DecodeError:
                    break
                if len(data := lines.read(entry.length)) != entry.length or zlib.crc32(data) != entry.checksum:
                    break
                yield entry
                logged, length = logged + len(text), length + entry.length
        self._open(length, logged)

    def add(self, result: ChunkResult) -> None:
        lines, log = self._files
        entry = Entry(len(result.lines), zlib.crc32(result.lines), result.stamp, result.tally)
        _append(lines, result.lines)
        _append(log, msgspec.json.encode(entry) + b"\n")

    def close_files(self) -> None:
        """A network file system may report a full disk only now."""
        with ExitStack() as files:
            while self._files:
                files.enter_context(self._files.pop())

    def close(self) -> None:
        with suppress(OSError):
            self.close_files()
        self._lock.release()

    def remove(self) -> None:
        self.close_files()
        self._empty()
        self._lock.remove()
        with suppress(OSError):  # another run has begun
            os.rmdir(self.folder)

    def _log_lines(self) -> Generator[bytes, None, None]:
        with suppress(FileNotFoundError), open(self._log_path, "rb") as log:
            yield from (line for line in log if line.endswith(b"\n"))

    def _open(self, lines_length: int, log_length: int) -> None:
        for path, length in ((self.lines_path, lines_length), (self._log_path, log_length)):
            self._files.append(open(path, "ab"))  # noqa: SIM115
            self._files[-1].truncate(length)

    def _empty(self) -> None:
        """The log goes first, so that a stop half-way leaves no run that seems begun."""
        for name in (_LOG, *os.listdir(self.folder)):
            if name != LOCK_FILE:
                delete(os.path.join(self.folder, name))


def _append(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()


def delete(path: str) -> None:
    """Remove a file or a folder of our own."""
    if os.path.isdir(path):
        import shutil

        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
