"""What the two runtimes have in common: one photo input, and named outputs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, get_args

import msgspec

from detcli.config.values import Quantization, Size, StoredType
from detcli.core.arrays import Array
from detcli.errors import DetcliError


class NetworkInput(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    shape: tuple[int | None, ...]  # None where a length is dynamic
    dtype: str
    quantization: Quantization | None = None

    @property
    def channels_last(self) -> bool:
        return self.shape[-1] in (1, 3)

    @property
    def channels(self) -> int:
        return self.shape[-1 if self.channels_last else -3] or 3

    @property
    def sides(self) -> tuple[int | None, int | None]:
        """The width and the height."""
        height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return width, height

    @property
    def size(self) -> Size | None:
        """None where the size is dynamic."""
        width, height = self.sides
        return Size(width, height) if width and height else None

    def __str__(self) -> str:
        return f'"{self.name}" [{", ".join(str(length or "?") for length in self.shape)}]'


class Network(Protocol):
    """A loaded model. Each call computes on the calling thread alone, and threads may call at the same time."""

    files: list[str]  # the model, and any weights that it keeps beside itself
    input: NetworkInput
    outputs: dict[str, Quantization | None]  # each output's name, and the scale of an integer one

    def __call__(self, array: Array) -> dict[str, Array]: ...


def photo_input(inputs: Sequence[NetworkInput]) -> NetworkInput:
    """Return a model's only input, which must hold one photo."""
    if len(inputs) != 1:
        raise DetcliError(
            f"expected a model with one input, but it has {len(inputs)}: {', '.join(map(str, inputs))}.",
            "export it with the photo as its only input.",
        )
    [found] = inputs
    if len(found.shape) not in (3, 4) or found.channels not in (1, 3):
        raise DetcliError(f"expected an input for a photo with 1 or 3 channels, but the input is {found}.")
    if found.dtype not in get_args(StoredType):
        raise DetcliError(f"the input {found} is {found.dtype}, but floats or integers are expected.")
    if len(found.shape) == 4 and found.shape[0] not in (1, None):
        raise DetcliError(f"the input {found} takes {found.shape[0]} photos at a time.", "export with a batch of 1.")
    return found


@contextmanager
def runtime_errors(failure: str, hint: str | None = None) -> Iterator[None]:
    """Turn a runtime's exceptions, which have no common base class, into a message that starts with `failure`."""
    try:
        yield
    except (DetcliError, MemoryError):
        raise
    except Exception as error:
        raise DetcliError(f"{failure}: {' '.join(str(error).split()).rstrip('.')}.", hint) from None
