"""Holds every command that a test calls to this rule: a file that it reads is on its record of inputs."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import detcli
from detcli import inputs

PACKAGE = os.path.join(os.path.dirname(detcli.__file__), "")
# These look at a file only to see what kind it is, or read what the command is about to replace.
NO_INPUTS = {"may_be_dump", "is_photo", "format_of", "is_from_run", "_log_lines", "frame_ids", "read_stamps"}

_opened = None


def _hook(event, arguments):
    if event != "open" or _opened is None or (record := inputs.current()) is None:
        return
    path, _, flags = arguments
    frame = sys._getframe(1)
    while frame and not frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    if frame and not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
        _opened.append((record, os.fsdecode(path), frame.f_code.co_name))


sys.addaudithook(_hook)


@contextmanager
def checking_inputs():
    global _opened
    opened = _opened = []
    try:
        yield
    finally:
        _opened = None
    users = os.path.realpath(tempfile.gettempdir())  # where a test's files are, unlike the package's and Python's
    ours = (sys.prefix, sys.base_prefix, str(Path(PACKAGE).parent))
    unsure = {
        os.path.realpath(path): reader
        for record, path, reader in opened
        if path not in record.paths and reader not in NO_INPUTS and os.path.isfile(path)
    }
    unsure = {path: reader for path, reader in unsure.items() if path.startswith(users) and not path.startswith(ours)}
    for path in opened[0][0] if unsure else ():
        unsure.pop(os.path.realpath(path), None)
    assert not unsure, f"the guard does not know of {unsure}; use inputs.open_input or inputs.note"
