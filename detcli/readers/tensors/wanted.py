"""What a config says of a dump's arrays, so that the readers can leave the others unread."""

import math
import os
from collections.abc import Sequence
from functools import lru_cache

import msgspec
import numpy as np

from detcli import limits
from detcli.config.schema import Config
from detcli.config.tensors import Tensor
from detcli.errors import DetcliError
from detcli.readers.names import spells

UNREAD = np.empty(0, np.float32)  # stands for an array that is not needed, so that the others keep their positions


class Wanted(msgspec.Struct, frozen=True, cache_hash=True):
    """Without `tensors`, every array is read. With `tiled`, a tensor's shape may be that of one tile."""

    tensors: tuple[Tensor, ...] = ()
    ignore: tuple[str, ...] = ()
    tiled: bool = False

    @staticmethod
    def of(config: Config) -> "Wanted":
        return Wanted(tuple(config.tensors.all()), config.tensors.ignore, config.tiles is not None)

    @property
    def names(self) -> list[str]:
        """The names of the tensors that are picked by name."""
        return [tensor.name for tensor in self.tensors if tensor.name is not None and tensor.index is None]

    def candidates(self, name: str, position: int) -> list[Tensor]:
        """Return the tensor that claims an array by its position or name, or else those that are picked by shape."""
        claiming = [tensor for tensor in self.tensors if tensor.index == position]
        named = [tensor for tensor in self.tensors if tensor.index is None and tensor.name is not None]
        claiming = claiming or [tensor for tensor in named if tensor.name == name]
        claiming = claiming or [tensor for tensor in named if spells(name, tensor.name or "")]
        return claiming[:1] or [tensor for tensor in self.tensors if not is_claimed(tensor)]

    def needless(self, names: Sequence[str]) -> frozenset[str]:
        """Return those of a frame's arrays, given in order, that no tensor can be."""
        return _needless(self, tuple(names)) if self.tensors else frozenset()


EVERYTHING = Wanted()


class TensorFile(msgspec.Struct, frozen=True):
    """What a format's reader is given. `name` and `position` are those of a one-tensor file within its frame."""

    path: str
    name: str
    position: int
    wanted: Wanted

    @property
    def candidates(self) -> list[Tensor]:
        """The config's tensors that a one-tensor file may be, which give its type and shape if the format does not."""
        return self.wanted.candidates(self.name, self.position)

    def contents(self) -> bytes:
        if (size := os.path.getsize(self.path)) > limits.TENSOR_BYTES:
            raise DetcliError(f"the file has {size:,} bytes, but the limit for its format is {limits.TENSOR_BYTES:,}.")
        with open(self.path, "rb") as file:
            return file.read()


@lru_cache(maxsize=64)  # the frames of a dump share their names
def _needless(wanted: Wanted, names: tuple[str, ...]) -> frozenset[str]:
    ignored = {name for name in names if any(spells(name, other) for other in wanted.ignore)} - set(wanted.names)
    if len(names) - len(ignored) == len(wanted.tensors) == 1:  # the only array is the only tensor, whatever its name
        return frozenset(ignored)
    return frozenset(ignored | {name for position, name in enumerate(names) if not wanted.candidates(name, position)})


def is_claimed(tensor: Tensor) -> bool:
    """Whether a tensor is picked by its name or position, and so is this array whether or not it fits."""
    return tensor.name is not None or tensor.index is not None


def fitting_tensor(candidates: Sequence[Tensor], count: int) -> Tensor | None:
    """Return the candidate that an array of `count` values is."""
    return next((tensor for tensor in candidates if is_claimed(tensor) or math.prod(tensor.shape or ()) == count), None)
