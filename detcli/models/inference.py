"""A photo through a network, whole or tile by tile, as a config says."""

from collections.abc import Callable, Iterator

from detcli.config.schema import Config, Preprocess
from detcli.core.arrays import Array
from detcli.core.geometry.resize import placement
from detcli.frames.tile_files import stack_tiles
from detcli.frames.tiles import tile_boxes
from detcli.models.inputs import Photo, Preparer, as_image, size_of
from detcli.models.network import Network, Scaling

OnInput = Callable[[Array, int | None], object]  # takes a prepared input, and its tile's number if there are several


class Inference:
    """Threads may share one."""

    def __init__(self, network: Network, config: Config) -> None:
        self._network, self._config = network, config
        self.prepare = Preparer(network.input, config.model, config.preprocess or Preprocess())

    def pieces(self, photo: Photo) -> tuple[Iterator[Photo], int]:
        """Return what the network sees, and how many: the photo's tiles, or the photo alone."""
        if self._config.tiles is None:
            return iter([photo]), 1
        image, size = as_image(photo), size_of(photo)
        boxes = tile_boxes(self._config.tiles, size)
        return (photo if box.size == size else image.crop(box) for box in boxes), len(boxes)

    def __call__(self, photo: Photo, on_input: OnInput | None = None) -> dict[str, Array]:
        """Return the tensors of an RGB photo. With tiles, those are each tensor's first axis."""
        pieces, count = self.pieces(photo)

        def run(number: int, piece: Photo) -> dict[str, Array]:
            prepared = self.prepare(piece)
            if on_input:
                on_input(prepared, number if count > 1 else None)
            if not self._config.boxes_in_image:
                return self._network(prepared)
            _, gains = placement(self._config.model, size := size_of(piece))
            return self._network(prepared, Scaling(size, *gains))

        outputs = map(run, range(count), pieces)
        return stack_tiles(outputs, count) if self._config.tiles else next(outputs)
