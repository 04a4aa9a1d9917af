"""The files of `trtexec --dumpRawBindingsToFile`, whose names describe them: `boxes.output.1.4420.4.fp32.raw`."""

import math
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detcli.config.tensors import Tensor
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.readers.tensors.raw import read_bare, read_raw
from detcli.readers.tensors.stored import Stored
from detcli.readers.tensors.wanted import TensorFile

_TYPES = {"fp32": "<f4", "fp16": "<f2", "int8": "i1", "uint8": "u1", "int32": "<i4", "int64": "<i8", "bool": "?"}
_OTHER_TYPES = ("bf16", "fp8", "fp4", "int4")
_NAME = re.compile(
    rf"(.+)\.(input|output)\.((?:-?[0-9]{{1,12}}\.){{0,8}}|\.)({'|'.join((*_TYPES, *_OTHER_TYPES))})\.raw",
    re.IGNORECASE,
)


class Binding(NamedTuple):
    name: str
    is_input: bool
    shape: tuple[int, ...]
    type: str


def parse_binding(path: str) -> Binding | None:
    """Return what a file's name says, if trtexec gave it."""
    if "put." not in path.lower() or not (found := _NAME.fullmatch(os.path.basename(path))):
        return None
    shape = tuple(int(side) for side in found[3].split(".") if side)
    return Binding(found[1], found[2].lower() == "input", shape, found[4].lower())


def read_bare_bytes(file: TensorFile) -> dict[str, Array | Stored]:
    """Read a file without a header, as its name or else the config describes it."""
    if binding := parse_binding(file.path):
        return {file.name: _read_binding(file.path, binding, file.candidates)}
    return {file.name: read_raw(file.path, file.candidates, file.wanted.tiled)}


def _read_binding(path: str, binding: Binding, candidates: Sequence[Tensor]) -> Array | Stored:
    """A shape and type that the config states come before those in the name."""
    if len(candidates) == 1 and candidates[0].shape and candidates[0].dtype:
        return read_raw(path, candidates)
    if binding.type not in _TYPES:
        raise DetcliError(f"the type {binding.type} is not supported.", "run trtexec with --outputIOFormats=fp32:chw.")
    if min(binding.shape, default=0) < 0:
        raise DetcliError(
            "the name has a dimension of -1, so the tensor's shape is not known.", "run trtexec with --exportOutput."
        )
    dtype, size = np.dtype(_TYPES[binding.type]), os.path.getsize(path)
    if (expected := math.prod(binding.shape) * dtype.itemsize) != size:
        raise DetcliError(
            f"its name says {dtype.name} {list(binding.shape)}, which is {expected:,} bytes, but it has {size:,}.",
            "copy it again. If the engine pads its outputs, state the tensor's shape and dtype in the config.",
        )
    return read_bare(path, dtype, binding.shape)
