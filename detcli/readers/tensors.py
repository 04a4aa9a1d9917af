"""One file into its arrays, whatever its format. docs/dumps.md lists the formats."""

import os
from collections.abc import Sequence

from detcli.config.tensors import Tensor
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.readers.names import match_names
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
    arrays = read_file(path, "", tensor)
    if len(arrays) != 1:
        raise DetcliError(f"{path}: expected one array, but it holds {len(arrays)}: {', '.join(arrays)}.")
    return in_memory(*arrays.values())


def read_file(path: str, name: str, tensor: Tensor | None, wanted: Sequence[str] = ()) -> dict[str, Array | Stored]:
    """Return a file's arrays by name; `name` is for one that the file does not name.

    Where an archive has all of `wanted`, its other members are left unread.
    """
    try:
        return _read(path, name, tensor, wanted)
    except DetcliError as error:
        raise error.within(path) from None
    except OSError as error:
        raise DetcliError(f"{path}: {error.strerror or error}.") from None
    except MemoryError:
        raise DetcliError(f"{path}: there is not enough memory to read it.", "try fewer --jobs.") from None


def _read(path: str, name: str, tensor: Tensor | None, wanted: Sequence[str]) -> dict[str, Array | Stored]:
    def choose(names: list[str]) -> list[str]:
        matched = match_names(names, wanted)
        return list(matched) if wanted and len(matched) == len(wanted) else names

    kind = extension(path)
    if kind == ".npy":
        return {name: read_npy(path)}
    if kind == ".npz":
        return read_npz(path, choose)
    raise DetcliError(f"expected a tensor file, which ends in one of {', '.join(SINGLE + BUNDLE)}.")
