"""One file into its arrays, whatever its format. docs/dumps.md lists the formats."""

import os
from codecs import BOM_UTF8
from collections.abc import Sequence
from functools import partial

import msgspec

from detcli import limits
from detcli.config.tensors import Tensor
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.readers.headerless import read_raw, read_text
from detcli.readers.names import match_names, spells
from detcli.readers.npy import read_npy, read_npz
from detcli.readers.stored import Stored, in_memory

RAW = (".raw", ".bin")
TEXT = (".txt", ".csv")
SINGLE = (".npy", ".pb", *RAW, *TEXT)  # one tensor a file
BUNDLE = (".npz", ".json")  # a frame's tensors, by name


def extension(path: str) -> str:
    return path[path.rfind(".") :].lower()


def read_array(path: str | os.PathLike[str], tensor: Tensor | None = None) -> Array:
    """Return the one array in a file, read-only. `tensor` gives the type and shape where the format does not."""
    path = os.fspath(path)
    if tensor is None and extension(path) in RAW:
        raise DetcliError(f"{path}: the file has no header, so its type and shape are not known.", "save it as .npy.")
    arrays = read_file(path, "", 0, [msgspec.structs.replace(tensor, index=0)] if tensor else [])
    if len(arrays) != 1:
        raise DetcliError(f"{path}: expected one array, but it holds {len(arrays)}: {', '.join(arrays)}.")
    return in_memory(*arrays.values())


def read_file(path: str, name: str, position: int, tensors: Sequence[Tensor]) -> dict[str, Array | Stored]:
    """Return a file's arrays by name. `name` and `position` are those of a one-tensor file within its frame."""
    try:
        return _read(path, name, position, tensors)
    except DetcliError as error:
        raise error.within(path) from None
    except OSError as error:
        raise DetcliError(f"{path}: {error.strerror or error}.") from None
    except MemoryError:
        raise DetcliError(f"{path}: there is not enough memory to read it.", "try fewer --jobs.") from None


def wanted_names(tensors: Sequence[Tensor]) -> list[str]:
    """Return the names of the tensors that are picked by name."""
    return [tensor.name for tensor in tensors if tensor.name is not None and tensor.index is None]


def candidates(tensors: Sequence[Tensor], name: str, position: int) -> list[Tensor]:
    """Return the configured tensor that claims an array, or else those that are picked by shape."""
    claiming = [tensor for tensor in tensors if tensor.index == position]
    named = [tensor for tensor in tensors if tensor.index is None and tensor.name is not None]
    claiming = claiming or [tensor for tensor in named if tensor.name == name]
    claiming = claiming or [tensor for tensor in named if spells(name, tensor.name or "")]
    return claiming[:1] or [tensor for tensor in tensors if tensor.index is None and tensor.name is None]


def _read(path: str, name: str, position: int, tensors: Sequence[Tensor]) -> dict[str, Array | Stored]:
    kind = extension(path)
    if kind == ".npy":
        return {name: read_npy(path)}
    if kind == ".npz":
        return read_npz(path, partial(_members, tensors))
    if kind in RAW:
        return {name: read_raw(path, candidates(tensors, name, position))}
    if kind in TEXT:
        return {name: read_text(_contents(path).removeprefix(BOM_UTF8), candidates(tensors, name, position))}
    if kind == ".pb":
        from detcli.readers.onnx_tensor import read_onnx_tensor

        own_name, array = read_onnx_tensor(_contents(path))
        return {name if name in wanted_names(tensors) else own_name or name: array}
    if kind == ".json":
        from detcli.readers.tensorrt import read_json

        data = _contents(path).removeprefix(BOM_UTF8)
        return {**read_json(data, partial(candidates, tensors))}
    raise DetcliError(f"expected a tensor file, which ends in one of {', '.join(SINGLE + BUNDLE)}.")


def _members(tensors: Sequence[Tensor], names: list[str]) -> list[str]:
    """Where an archive has every tensor by name, its other members are left unread."""
    matched = match_names(names, wanted_names(tensors))
    return list(matched) if tensors and len(matched) == len(tensors) else names


def _contents(path: str) -> bytes:
    if (size := os.path.getsize(path)) > limits.TENSOR_BYTES:
        raise DetcliError(f"the file has {size:,} bytes, but the limit for its format is {limits.TENSOR_BYTES:,}.")
    with open(path, "rb") as file:
        return file.read()
