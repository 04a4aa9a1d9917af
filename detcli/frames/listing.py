"""Files, folders, globs and standard input into the files that may hold tensors."""

import os
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from detcli.config.schema import Input
from detcli.errors import DetcliError
from detcli.readers.results.runs import RUN_FILE, UNFINISHED
from detcli.readers.tensors.formats import BUNDLE, SINGLE, TEXT, extension
from detcli.readers.tensors.trtexec_raw import parse_binding

_RESULTS = ("yolo", "tflite", "detection-output")  # the result formats that look like dumps
_KINDS = frozenset(SINGLE + BUNDLE)
_TENSORRT = rb'\s*(\[\s*\{\s*"(name"[^{]*"dimensions|dimensions|values)"|\{\s*"(lst|polygraphy_class)")'
_OTHER_JSON = rb'\s*(\{\s*["}]|\[\s*[]"\d[]|\[\s*\{\s*"(?!name")\w+"|\[\s*\{[^}]*\})'

File = tuple[str, str]  # a folder, empty or ending in "/", and a name


def slashed(path: str) -> str:
    """Return a path with "/" as its separator, which Windows takes too. The naming rules then need only that one."""
    return path.replace(os.sep, "/")


def rereadable(input: Input) -> Input:
    """Return an input that can be listed more than once, which standard input cannot."""
    return replace(input, path=tuple(map("".join, list_files(input.path)))) if "-" in input.path else input


def list_files(inputs: Sequence[str]) -> Iterator[File]:
    """Yield the inputs' files that have a dump's extension, in no fixed order."""
    for given in inputs:
        for path in map(slashed, _standard_input() if given == "-" else _expand(given)):
            is_only = len(inputs) == 1 and path == slashed(given)
            if os.path.isdir(path):
                yield from _walk(slashed(os.path.join(path, "")), ())
            elif extension(path) in _KINDS:
                name = os.path.basename(path)
                if not _is_companion(name) or is_only:
                    yield path[: -len(name)], name
            elif is_only:  # among several, it is likely a photo that the shell's * matched
                raise DetcliError(f"{path}: expected a tensor file, which ends in one of {', '.join(SINGLE + BUNDLE)}.")


def _is_companion(name: str) -> bool:
    """Whether a file is macOS's `._` twin of another, or a model's input that trtexec saved with the outputs."""
    return name.startswith("._") or (".input." in name and bool((binding := parse_binding(name)) and binding.is_input))


def _standard_input() -> Iterator[str]:
    data = sys.stdin.buffer.read().decode(sys.getfilesystemencoding(), "surrogateescape").removeprefix("\ufeff")
    for line in data.split("\0") if "\0" in data else data.splitlines():
        if path := line if os.path.lexists(line) else line.strip():
            yield from _expand(path)


def _expand(path: str) -> list[str]:
    if os.path.lexists(path):
        return [path]
    if not any(mark in path for mark in "*?["):
        raise DetcliError(f"{path}: there is no such file or folder.")
    import glob

    if paths := glob.glob(path, recursive=True):
        return paths
    raise DetcliError(f"{path}: no file matches this pattern.")


def _walk(folder: str, links: tuple[str, ...]) -> Iterator[File]:
    """Hidden files and detcli's own result folders are passed over."""
    inner = []
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name[0] == ".":
                continue
            if entry.is_dir():
                inner.append((name, entry.is_symlink()))
            elif name[name.rfind(".") :].lower() in _KINDS and not _is_companion(name):
                yield folder, name
    for name, is_link in inner:
        path = folder + name + "/"
        target = (os.path.realpath(path),) if is_link else ()
        is_results = name == UNFINISHED or (name in _RESULTS and os.path.exists(folder + RUN_FILE))
        if not is_results and not (target and target[0] in links):
            yield from _walk(path, links + target)


def may_be_dump(path: str) -> bool:
    """Whether a file is not plainly labels, sizes, a log or a model's input. A damaged dump passes, to fail later."""
    kind = extension(path)
    if kind == ".pb":
        return re.search(r"(?:^|/)input_\d+\.pb\Z", path) is None
    if kind not in (".json", *TEXT):
        return True
    try:
        with open(path, "rb") as file:
            head = file.read(1024).removeprefix(BOM_UTF8)
    except OSError:
        return True
    if kind in TEXT and head.startswith((b"\xff\xfe", b"\xfe\xff")):
        head = head.decode("utf-16", "replace").encode()
    if kind == ".json":
        return bool(re.match(_TENSORRT, head) or not re.match(_OTHER_JSON, head))
    words = re.sub(rb"(?i)#.*|nan|inf|[-+.,;\"\[\]\se\d]", b"", head)
    return len(words) * 5 <= len(head)
