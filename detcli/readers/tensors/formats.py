"""The table of dump formats, and one file into its arrays. docs/dumps.md lists the formats for users."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

import msgspec

from detcli import inputs
from detcli.config.tensors import Tensor
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.readers.tensors.npy import MAGIC
from detcli.readers.tensors.stored import Opened, in_memory, naming
from detcli.readers.tensors.trtexec_raw import parse_binding
from detcli.readers.tensors.wanted import TensorFile, Wanted


class DumpFormat(NamedTuple):
    """The reader takes a `TensorFile`, and returns its arrays by name. Its module is imported on first use."""

    module: str
    reader: str
    bundle: bool = False  # a file holds all of a frame's tensors, by name; else it holds one


FORMATS = {
    ".npy": DumpFormat("npy", "read_npy"),
    ".npz": DumpFormat("npy", "read_npz", bundle=True),
    ".raw": DumpFormat("trtexec_raw", "read_bare_bytes"),
    ".bin": DumpFormat("trtexec_raw", "read_bare_bytes"),
    ".pb": DumpFormat("onnx_tensor", "read_onnx_tensor"),
    ".txt": DumpFormat("text_dump", "read_text"),
    ".csv": DumpFormat("text_dump", "read_text"),
    ".json": DumpFormat("tensorrt", "read_json", bundle=True),
}
BUNDLE = tuple(kind for kind, format in FORMATS.items() if format.bundle)
RAW = tuple(kind for kind, format in FORMATS.items() if format == FORMATS[".raw"])
TEXT = tuple(kind for kind, format in FORMATS.items() if format == FORMATS[".txt"])
EXPECTED = f"expected a tensor file, which ends in one of {', '.join(FORMATS)}."
_PRINTED = re.compile(rb"(?:\xef\xbb\xbf)?[\s -~]*\d[\s,;][\s -~]*")  # ASCII text with a separator after a digit


def extension(path: str) -> str:
    return path[path.rfind(".") :].lower()


def kind_of(path: str) -> str:
    """Return a file's key in `FORMATS`. A pattern may give any extension, and then the file's start decides."""
    if (kind := extension(path)) in FORMATS:
        return kind
    head = b""
    with suppress(OSError), inputs.open_input(path) as file:
        head = file.read(4096)
    return ".npy" if head.startswith(MAGIC) else ".txt" if _PRINTED.fullmatch(head) else ".raw"


def is_headerless(path: str) -> bool:
    """Whether a file is bare bytes, whose shape and type only a config can give."""
    return kind_of(path) in RAW and not parse_binding(path)


def read_array(path: str | os.PathLike[str], tensor: Tensor | None = None) -> Array:
    """Return the one array in a file, read-only. `tensor` gives the type and shape where the format does not."""
    path = os.fspath(path)
    if extension(path) not in FORMATS:
        raise DetcliError(f"{path}: {EXPECTED}")
    if tensor is None and is_headerless(path):
        raise DetcliError(f"{path}: the file has no header, so its type and shape are not known.", "save it as .npy.")
    wanted = Wanted((msgspec.structs.replace(tensor, index=0),) if tensor else ())
    arrays = read_file(TensorFile(path, "", 0, wanted))
    if len(arrays) != 1:
        raise DetcliError(f"{path}: expected one array, but it holds {len(arrays)}: {', '.join(arrays)}.")
    return in_memory(*arrays.values())


def read_file(file: TensorFile) -> Mapping[str, Opened]:
    inputs.note(file.path)
    format = FORMATS[kind_of(file.path)]
    with naming(file.path):
        arrays: Mapping[str, Opened] = getattr(import_module(f"{__package__}.{format.module}"), format.reader)(file)
    return arrays
