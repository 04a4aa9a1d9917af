"""The record of a command's inputs, which `files/guard.py` keeps from being replaced.

A file gets here without the command's help: when Python opens it to read, when a config names it, and when it is
listed as a frame's tensor or photo. Nothing is recorded outside a command, so the Python interface pays nothing.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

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
    _watch_opens()
    outer, _record = _record, record
    try:
        yield
    finally:
        _record = outer


def note(*paths: object) -> None:
    """Record files that Python may never open, such as a model that a runtime reads. What is no path is ignored."""
    if _record is not None:
        _record.paths.update(os.fsdecode(path) for path in paths if isinstance(path, str | bytes | os.PathLike))


def note_listing(name: str, listing: Listing) -> None:
    """Record many files. `listing` is called only if a file is to be replaced, so their paths take no memory."""
    if _record is not None:
        _record.listings[name] = listing


@cache  # an audit hook cannot be removed, so one serves the whole process
def _watch_opens() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            note(arguments[0])

    sys.addaudithook(hook)
