"""What the two runtimes have in common: one input for the photo, perhaps others for its size, and named outputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol, get_args

import msgspec
import numpy as np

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


class Scaling(NamedTuple):
    """A photo's size, and the input's pixels for each of its own."""

    photo: Size
    gain_x: float = 1.0
    gain_y: float = 1.0


# The inputs by which a model maps its boxes to the photo: of RT-DETR and D-FINE, and of PaddleDetection.
_SIZE_INPUTS: dict[str, Callable[[Size, float, float], tuple[float, float]]] = {
    "orig_target_sizes": lambda photo, *_: (photo.width, photo.height),
    "scale_factor": lambda _, gain_x, gain_y: (gain_y, gain_x),
    "im_shape": lambda photo, gain_x, gain_y: (round(photo.height * gain_y), round(photo.width * gain_x)),
}


class Network(Protocol):
    """A loaded model. Each call computes on the calling thread alone, and threads may call at the same time."""

    files: list[str]  # the model, and any weights that it keeps beside itself
    input: NetworkInput
    outputs: dict[str, Quantization | None]  # each output's name, and the scale of an integer one

    def __call__(self, array: Array, scaling: Scaling | None = None) -> dict[str, Array]:
        """Run on a prepared photo. `scaling` is as in `feed`."""


def photo_input(inputs: Sequence[NetworkInput]) -> NetworkInput:
    """Return the input that holds one photo. Any others must be for its size."""
    others = [each for each in inputs if not _size_name(each)]
    if len(others) != 1:
        raise DetcliError(
            f"expected one input for the photo, but the model's inputs are {', '.join(map(str, inputs)) or 'none'}.",
            f"export it with no other inputs than the photo and {', '.join(_SIZE_INPUTS)}.",
        )
    [found] = others
    if len(found.shape) not in (3, 4) or found.channels not in (1, 3):
        raise DetcliError(f"expected an input for a photo with 1 or 3 channels, but the input is {found}.")
    if found.dtype not in get_args(StoredType):
        raise DetcliError(f"the input {found} is {found.dtype}, but floats or integers are expected.")
    if len(found.shape) == 4 and found.shape[0] not in (1, None):
        raise DetcliError(f"the input {found} takes {found.shape[0]} photos at a time.", "export with a batch of 1.")
    return found


def feed(inputs: Sequence[NetworkInput], array: Array, scaling: Scaling | None = None) -> dict[str, Array]:
    """Return an array for each input, by name. `array` is the prepared photo.

    Without `scaling`, the model is told that this is the photo itself, so that its boxes stay in the input's pixels.
    """
    [photo] = (each for each in inputs if not _size_name(each))
    arrays = {photo.name: array}
    for each in inputs:
        if name := _size_name(each):
            height, width = array.shape[-3:-1] if photo.channels_last else array.shape[-2:]
            values = _SIZE_INPUTS[name](*(scaling or Scaling(Size(width, height))))
            arrays[each.name] = np.array(values, each.dtype, ndmin=len(each.shape))
    return arrays


def _size_name(input: NetworkInput) -> str | None:
    """Converters add to the names, as in `serving_default_scale_factor:0`."""
    is_pair = len(input.shape) <= 2 and input.shape[-1:] in ((2,), (None,))
    return next((name for name in _SIZE_INPUTS if name in input.name), None) if is_pair else None


@contextmanager
def runtime_errors(failure: str, hint: str | None = None) -> Iterator[None]:
    """Turn a runtime's exceptions, which have no common base class, into a message that starts with `failure`."""
    try:
        yield
    except (DetcliError, MemoryError):
        raise
    except Exception as error:
        raise DetcliError(f"{failure}: {' '.join(str(error).split()).rstrip('.')}.", hint) from None
