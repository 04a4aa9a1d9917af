"""One file into its arrays, whatever its format. docs/dumps.md lists the formats."""

import os
from codecs import BOM_UTF8

import msgspec

from detcli import inputs, limits
from detcli.config.tensors import Tensor
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.readers.tensors.npy import read_npy, read_npz
from detcli.readers.tensors.raw import read_raw
from detcli.readers.tensors.stored import Opened, in_memory, naming
from detcli.readers.tensors.trtexec_raw import parse_binding, read_binding
from detcli.readers.tensors.wanted import Wanted

RAW = (".raw", ".bin")
TEXT = (".txt", ".csv")
SINGLE = (".npy", ".pb", *RAW, *TEXT)  # one tensor a file
BUNDLE = (".npz", ".json")  # a frame's tensors, by name


def extension(path: str) -> str:
    return path[path.rfind(".") :].lower()


def is_headerless(path: str) -> bool:
    """Whether a file is bare bytes, whose shape and type only a config can give."""
    return extension(path) in RAW and not parse_binding(path)


def read_array(path: str | os.PathLike[str], tensor: Tensor | None = None) -> Array:
    """Return the one array in a file, read-only. `tensor` gives the type and shape where the format does not."""
    path = os.fspath(path)
    if tensor is None and is_headerless(path):
        raise DetcliError(f"{path}: the file has no header, so its type and shape are not known.", "save it as .npy.")
    arrays = read_file(path, "", 0, Wanted((msgspec.structs.replace(tensor, index=0),) if tensor else ()))
    if len(arrays) != 1:
        raise DetcliError(f"{path}: expected one array, but it holds {len(arrays)}: {', '.join(arrays)}.")
    return in_memory(*arrays.values())


def read_file(path: str, name: str, position: int, wanted: Wanted) -> dict[str, Opened]:
    """Return a file's arrays by name. `name` and `position` are those of a one-tensor file within its frame."""
    inputs.note(path)
    with naming(path):
        return _read(path, name, position, wanted)


def _read(path: str, name: str, position: int, wanted: Wanted) -> dict[str, Opened]:
    kind = extension(path)
    if kind == ".npy":
        return {name: read_npy(path)}
    if kind == ".npz":
        return read_npz(path, wanted)
    if kind in RAW:
        candidates = wanted.candidates(name, position)
        if binding := parse_binding(path):
            return {name: read_binding(path, binding, candidates)}
        return {name: read_raw(path, candidates, wanted.tiled)}
    if kind in TEXT:
        from detcli.readers.tensors.text_dump import read_text

        return {name: read_text(_contents(path).removeprefix(BOM_UTF8), wanted.candidates(name, position))}
    if kind == ".pb":
        from detcli.readers.tensors.onnx_tensor import read_onnx_tensor

        own_name, array = read_onnx_tensor(_contents(path))
        return {name if name in wanted.names else own_name or name: array}
    if kind == ".json":
        from detcli.readers.tensors.tensorrt import read_json

        return {**read_json(_contents(path).removeprefix(BOM_UTF8), wanted)}
    raise DetcliError(f"expected a tensor file, which ends in one of {', '.join(SINGLE + BUNDLE)}.")


def _contents(path: str) -> bytes:
    if (size := os.path.getsize(path)) > limits.TENSOR_BYTES:
        raise DetcliError(f"the file has {size:,} bytes, but the limit for its format is {limits.TENSOR_BYTES:,}.")
    with open(path, "rb") as file:
        return file.read()
