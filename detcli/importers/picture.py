"""Which of a network's inputs is the photo, whatever the file's format."""

from collections.abc import Sequence

from msgspec import Struct

from detcli.config.values import Size
from detcli.importers.draft import Shape
from detcli.importers.source import size_of


class Picture(Struct, frozen=True):
    """The input of a network that takes the photo."""

    size: Size | None = None  # None where it is dynamic
    channels_last: bool = False


def find_picture(inputs: Sequence[Shape]) -> Picture:
    """Return the input that is a photo. A network that was cut in two takes feature maps, whose size is not that."""
    shapes = [shape[-3:] for shape in inputs if len(shape) in (3, 4)]
    # One or four channels are a photo's only where there is no other input: a box head's map has four too.
    for channels in (3, 1, 4) if len(shapes) == 1 else (3,):
        for first, second, third in shapes:
            if third == channels:
                return Picture(size_of(second, first), channels_last=True)
            if first == channels:
                return Picture(size_of(third, second))
    return Picture()
