"""The one guard on outputs: no file is replaced without --overwrite, and no input of the command ever is.

`replacing` and `filling` ask it before they replace anything. A command calls `check_target` or
`check_folder` before its work, which passes on --overwrite and makes a refusal early.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

from detcli import inputs
from detcli.errors import DetcliError


class _Command(inputs.Record):
    overwrite = False


def guarding() -> AbstractContextManager[None]:
    """Guard one command's outputs. `main` runs every command in this."""
    return inputs.recording(_Command())


def suspended() -> AbstractContextManager[None]:
    """For work that writes only into a scratch folder of its own, and reads too many files to record."""
    return inputs.recording(None)


def check_target(path: str, overwrite: bool, sources: Iterable[str | None] = ()) -> None:
    """Refuse a file that the command may not write. `sources` are inputs that it has yet to open."""
    if os.path.isdir(path) or not os.path.basename(path) or path == "-":
        raise DetcliError(f'"{path}" is not a name for a file.', "name a file, not a folder.")
    _begin(overwrite, sources)
    _check([path], overwrite)


def check_folder(path: str, overwrite: bool, sources: Iterable[str | None] = ()) -> None:
    """Refuse a folder that the command may not fill. Its files are checked one by one when they are replaced."""
    if path in ("", "-") or (os.path.lexists(path) and not os.path.isdir(path)):
        raise DetcliError(f'this output is a folder of files, but "{path}" is not a folder.', "name a folder.")
    _begin(overwrite, sources)
    if not overwrite and os.path.isdir(path) and os.listdir(path):
        raise DetcliError(
            f"{path} is not empty.", "pass --overwrite to replace files of the same name, or choose another folder."
        )


def check_replacing(paths: Iterable[str]) -> None:
    """Refuse if one of these files exists and may not be replaced."""
    if isinstance(command := inputs.current(), _Command):
        _check(paths, command.overwrite)


def _check(paths: Iterable[str], overwrite: bool) -> None:
    existing = [path for path in paths if os.path.isfile(path)]
    spare_inputs(existing)
    if existing and not overwrite:
        raise DetcliError(f"{existing[0]} exists already.", "pass --overwrite to replace it, or choose another name.")


def spare_inputs(paths: Iterable[str]) -> None:
    """Refuse if one of these files is an input, under any name: through a link, or in another letter case."""
    if not (targets := dict(_identified(paths))):
        return
    for identity, source in _identified(inputs.current() or ()):
        if path := targets.get(identity):
            alias = "" if os.path.abspath(source) == os.path.abspath(path) else f" (as {source})"
            raise DetcliError(
                f"{path} is an input of this command{alias}, and its own inputs are never replaced.",
                "choose another name for the output.",
            )


def _begin(overwrite: bool, sources: Iterable[str | None]) -> None:
    inputs.note(*sources)
    if isinstance(command := inputs.current(), _Command):
        command.overwrite = overwrite


def _identified(paths: Iterable[str]) -> Iterator[tuple[object, str]]:
    """Yield each path that leads to a file, after a value that is the same for all of that file's names."""
    for path in paths:
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            continue
        if stat.S_ISREG(status.st_mode):
            # Some of Windows' network drives number every file 0.
            yield (status.st_dev, status.st_ino or os.path.normcase(os.path.realpath(path))), path
