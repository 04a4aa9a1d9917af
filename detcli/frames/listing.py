"""Files, folders, globs and standard input into the files that may hold tensors, or photos."""

import os
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from detcli.config.schema import Input
from detcli.errors import DetcliError
from detcli.readers.results.runs import RUN_FILE, UNFINISHED
from detcli.readers.tensors.formats import EXPECTED, FORMATS, TEXT, extension
from detcli.readers.tensors.trtexec_raw import parse_binding

_RESULTS = ("yolo", "tflite", "detection-output", "annotated")  # a run's folders whose files look like inputs
_NEVER_INPUTS = (UNFINISHED, "gallery-photos")
_TENSORRT = rb'\s*(\[\s*\{\s*"(name"[^{]*"dimensions|dimensions|values)"|\{\s*"(lst|polygraphy_class)")'
_OTHER_JSON = rb'\s*(\{\s*["}]|\[\s*[]"\d[]|\[\s*\{\s*"(?!name")\w+"|\[\s*\{[^}]*\})'

File = tuple[str, str]  # a folder, empty or ending in "/", and a name


def slashed(path: str) -> str:
    """Return a path with "/" as its separator, which Windows takes too. The naming rules then need only that one."""
    return path.replace(os.sep, "/")


def rereadable(input: Input) -> Input:
    """Return an input that can be listed more than once, which standard input cannot."""
    return replace(input, path=tuple(map("".join, list_files(input)))) if "-" in input.path else input


def given_paths(inputs: Sequence[str]) -> Iterator[str]:
    """Yield the files and folders that the arguments name, with globs expanded, and `-` read from standard input."""
    for given in inputs:
        yield from map(slashed, _standard_input() if given == "-" else _expand(given))


def list_files(input: Input) -> Iterator[File]:
    """Yield the input's files that have a dump's extension or end as its pattern does, in no fixed order."""
    pattern = input.pattern or "*"
    endings = tuple(FORMATS) if pattern.endswith("*") else (*FORMATS, re.split(r"[}*/\\]", pattern)[-1].lower())

    def is_tensor(name: str) -> bool:
        return name.lower().endswith(endings) and not _is_companion(name)

    only = slashed(input.path[0]) if len(input.path) == 1 else None
    for path in given_paths(input.path):
        name = os.path.basename(path)
        if os.path.isdir(path):
            yield from walk(path, lambda name: name[0] != "." and is_tensor(name))
        elif is_tensor(name) or (path == only and name.lower().endswith(endings)):
            yield path[: -len(name)], name
        elif path == only:  # among several, it is likely a photo that the shell's * matched
            raise DetcliError(f"{path}: {EXPECTED}", "for another extension, name it in --pattern.")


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


def walk(folder: str, keep: Callable[[str], bool], links: tuple[str, ...] = ()) -> Iterator[File]:
    """Yield the files whose names to `keep`, at any depth. Hidden folders and detcli's results are passed over."""
    folder, inner = slashed(os.path.join(folder, "")), []
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if entry.is_dir():
                inner.append((name, entry.is_symlink()))
            elif keep(name):
                yield folder, name
    for name, is_link in inner:
        path = folder + name + "/"
        target = (os.path.realpath(path),) if is_link else ()
        if name[0] != "." and not is_results(folder, name) and not (target and target[0] in links):
            yield from walk(path, keep, links + target)


def is_results(parent: str, name: str) -> bool:
    """Whether a subfolder is one that detcli wrote."""
    return name in _NEVER_INPUTS or (name in _RESULTS and os.path.exists(os.path.join(parent, RUN_FILE)))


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
