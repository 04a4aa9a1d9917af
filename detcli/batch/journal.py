"""The folder in which a run works: its lines so far, and a log by which it can go on after any kind of stop.

The log is JSON Lines: the run's settings, then an entry for each chunk, written after the chunk's lines. Whatever
follows the last entry that checks out is cut off. The log is also the lock, which the system frees when a run dies.
"""

import errno
import fcntl
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from typing import Any

import msgspec

from detcli.batch.worker import Outcome, Tally
from detcli.errors import DetcliError

_LOG = "log"
_LINES = "lines"


class Entry(msgspec.Struct, frozen=True, array_like=True):
    length: int
    checksum: int
    stamp: int
    tally: Tally


class Journal:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.lines_path = os.path.join(folder, _LINES)
        self._log_path = os.path.join(folder, _LOG)
        self._log = self._lock()
        self._log_file = FileIO(self._log, "r+")  # owns the descriptor
        self._lines: int | None = None

    def _lock(self) -> int:
        busy = DetcliError(
            f"{os.path.dirname(self.folder)}: another run is writing here.",
            "wait for it, or give this one its own --output or --shard.",
        )
        os.makedirs(self.folder, exist_ok=True)
        try:
            log = os.open(self._log_path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
            try:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):  # a file system without locks
                    raise
            if os.path.samestat(os.fstat(log), os.stat(self._log_path)):  # else a run that was ending removed it
                return log
        except (BlockingIOError, FileNotFoundError):
            pass
        raise busy

    def settings(self) -> dict[str, Any] | None:
        """Return the settings of the run that was begun here, if one was."""
        try:
            return msgspec.json.decode(next(self._log_lines(), b""), type=dict[str, Any])
        except msgspec.DecodeError:
            return None

    def begin(self, settings: dict[str, Any]) -> None:
        os.ftruncate(self._log, 0)
        self._empty()
        self._open_lines(0)
        self._append(self._log, msgspec.json.encode(settings) + b"\n")

    def entries(self) -> Iterator[Entry]:
        """Yield the chunks that are safely done. When all are taken, the journal is ready for the next."""
        log = self._log_lines()
        logged, length = len(next(log)), 0
        with open(self.lines_path, "a+b") as lines:
            lines.seek(0)
            for text in log:
                try:
                    entry = msgspec.json.decode(text, type=Entry)
                except msgspec.DecodeError:
                    break
                if len(data := lines.read(entry.length)) != entry.length or zlib.crc32(data) != entry.checksum:
                    break
                yield entry
                logged, length = logged + len(text), length + entry.length
        os.ftruncate(self._log, logged)
        self._open_lines(length)

    def add(self, outcome: Outcome) -> None:
        assert self._lines is not None
        entry = Entry(len(outcome.lines), zlib.crc32(outcome.lines), outcome.stamp, outcome.tally)
        self._append(self._lines, outcome.lines)
        self._append(self._log, msgspec.json.encode(entry) + b"\n")

    def close_lines(self) -> None:
        """A network file system may report a full disk only now."""
        if self._lines is not None:
            lines, self._lines = self._lines, None
            os.close(lines)

    def close(self) -> None:
        """Free the lock."""
        with suppress(OSError):
            self.close_lines()
        self._log_file.close()

    def remove(self) -> None:
        os.ftruncate(self._log, 0)
        self._empty()
        os.unlink(self._log_path)
        self.close()  # NFS keeps a stand-in for a removed file until it is closed
        with suppress(OSError):  # another run has begun
            os.rmdir(self.folder)

    def _log_lines(self) -> Iterator[bytes]:
        # Not opened anew: on NFS, closing any descriptor of a file frees its lock.
        with open(self._log, "rb", closefd=False) as log:
            log.seek(0)
            yield from (line for line in log if line.endswith(b"\n"))

    def _open_lines(self, length: int) -> None:
        self._lines = os.open(self.lines_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        os.ftruncate(self._lines, length)

    def _empty(self) -> None:
        for name in os.listdir(self.folder):
            if name != _LOG:
                delete(os.path.join(self.folder, name))

    @staticmethod
    def _append(descriptor: int, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]


def delete(path: str) -> None:
    """Remove a file or a folder of our own."""
    if os.path.isdir(path):
        import shutil

        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
