"""The record of a command's inputs, which `files/guard.py` keeps from being replaced.

A file gets here without the command's help: when a reader opens it, when a config names it, and when it is listed as a
frame's tensor or photo. Nothing is recorded outside a command, so the Python interface pays nothing.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

Listing = Callable[[], Iterable[str]]


class Record:
    def __init__(self) -> None:
        self.paths: set[str] = set()
        self.listings: dict[str, Listing] = {}

    def __iter__(self) -> Iterator[str]:
        yield from list(self.paths)
        for listing in list(self.listings.values()):
            yield from listing()


_record: Record | None = None


def current() -> Record | None:
    return _record


@contextmanager
def recording(record: Record | None) -> Iterator[None]:
    """Add the inputs of a block, on any thread, to `record`. With None they are not recorded."""
    global _record
    outer, _record = _record, record
    try:
        yield
    finally:
        _record = outer


def note(*paths: object) -> None:
    """Record files that are read later, or by a library. What is no path is ignored."""
    if _record is not None:
        _record.paths.update(os.fsdecode(path) for path in paths if isinstance(path, str | bytes | os.PathLike))


def note_listing(name: str, listing: Listing) -> None:
    """Record many files. `listing` is called only if a file is to be replaced, so their paths take no memory."""
    if _record is not None:
        _record.listings[name] = listing


def open_input(path: str | os.PathLike[str]) -> BinaryIO:
    """Record a user's file, and open it to read."""
    note(path)
    return open(path, "rb")


def from_here(path: str | os.PathLike[str]) -> str:
    """Return a path from the working folder, so that it names no folder that the user did not type."""
    try:
        return os.path.relpath(path)
    except ValueError:  # it is on another of Windows' drives
        return os.fspath(path)
