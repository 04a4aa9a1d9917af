"""Files that appear whole or not at all, under names that cannot leave their folder.

Every output is written through `replacing` or `filling`, which ask the guard first. A test holds that.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from detcli.files.guard import check_replacing

PARTIAL = ".partial"  # ends the name of a hidden file or folder that is still being written

# Separators, what Windows forbids, control characters, a leading dot, and a % that would read as an escape.
_UNSAFE = re.compile(r'[/\\:*?"<>|\x00-\x1f\x7f]|^\.|%(?=[0-9A-Fa-f]{2})')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9]) *(\.|$)", re.IGNORECASE)  # with any extension
_NAME_BYTES = 240  # file systems allow 255, and an extension is still to come


def safe_name(frame_id: str) -> str:
    """Return a file stem for a frame: its id, with unsafe characters escaped as in a URL. No two ids share one."""
    name = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", frame_id)
    if os.name == "nt" and _WINDOWS_DEVICE.match(name):
        name = f"%{ord(name[0]):02X}{name[1:]}"
    stored = os.fsencode(name)
    if 0 < len(stored) <= _NAME_BYTES:
        return name
    from hashlib import sha256

    # Escapes are in upper case, so no other name holds "%2d".
    return f"{stored[:200].decode(errors='ignore')}%2d{sha256(stored).hexdigest()[:32]}"


def safe_path(frame_id: str) -> str:
    """Return `safe_name` for an id that may be a relative path. Its folders stay folders."""
    parts = frame_id.split("/")
    return "/".join(map(safe_name, parts)) if {"", ".", ".."}.isdisjoint(parts) else safe_name(frame_id)


def _beside(target: str) -> str:
    folder = os.path.dirname(target)
    if not os.path.isdir(folder):
        with suppress(FileExistsError):  # a file in the way is reported, more clearly, by the write
            os.makedirs(folder)
    return os.path.join(folder, f".{os.urandom(6).hex()}{PARTIAL}")


@contextmanager
def _blaming(path: str, partial: str) -> Iterator[None]:
    """Make a failed write, such as on a full disk, name the file that the user asked for."""
    try:
        yield
    except OSError as error:
        if error.filename is None or str(error.filename).startswith(partial):
            error.filename = path
        raise


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Give a binary file that takes the place of `path` if the block ends well. Missing folders are made."""
    path = os.fspath(path)
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device is written to, never replaced
        with _blaming(path, path), open(path, "wb") as file:
            yield file
        return
    target = os.path.realpath(path) if os.path.islink(path) else os.path.join(os.curdir, path)
    partial = _beside(target)
    try:
        with _blaming(path, partial):
            with open(partial, "xb") as file:
                yield file
            check_replacing([path])  # only now are all the inputs known
            os.replace(partial, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise


def files_under(folder: str) -> Iterator[str]:
    """Yield the path from `folder` of each file in it, at any depth."""
    start = os.path.join(folder, "")
    for parent, _, names in os.walk(start):
        yield from (os.path.join(parent[len(start) :], name) for name in names)


@contextmanager
def filling(path: str | os.PathLike[str], outdated: Iterable[str] = ()) -> Iterator[str]:
    """Give an empty folder whose files and subfolders move into the folder `path` if the block ends well. Other files
    there stay, but for those named in `outdated`. If the guard refuses one file, none is moved."""
    import shutil

    target = os.path.realpath(path)
    exists = os.path.isdir(target)
    partial = _beside(os.path.join(target, "") if exists else target)
    try:
        with _blaming(os.fspath(path), partial):
            os.mkdir(partial)
            yield partial
            if not exists:
                os.rename(partial, target)
                return
            names = list(files_under(partial))
            stale = [name for name in outdated if name not in names and os.path.isfile(os.path.join(target, name))]
            check_replacing(os.path.join(path, name) for name in names + stale)
            for name in stale:
                os.remove(os.path.join(target, name))
            for name in names:
                os.makedirs(os.path.join(target, os.path.dirname(name)), exist_ok=True)
                os.replace(os.path.join(partial, name), os.path.join(target, name))
    finally:
        shutil.rmtree(partial, ignore_errors=True)
