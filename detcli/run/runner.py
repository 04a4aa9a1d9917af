"""A model run on photos, as a source of frames for a batch."""

from typing import ClassVar

from msgspec.structs import replace

from detcli.config.schema import Config, Preprocess
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.frames.source import Source
from detcli.frames.tile_files import stack_tiles
from detcli.frames.tiles import tile_boxes
from detcli.models.inputs import Preparer
from detcli.models.network import Network
from detcli.readers.tensors.stored import Opened
from detcli.readers.tensors.wanted import Wanted
from detcli.run.folder import RunFolder
from detcli.run.photo_set import PhotoSet


class Runner:
    """Prepares photos as the config says, and runs the network on them. Threads may share one."""

    def __init__(self, network: Network, config: Config, photos: PhotoSet, folder: RunFolder) -> None:
        self.network, self.photos, self.folder = network, photos, folder
        self._prepare = Preparer(network.input, config.model, config.preprocess or Preprocess())
        self._tiles, self._wanted = config.tiles, Wanted.of(config)

    def sources(self) -> list[Source]:
        return [_PhotoSource(frame_id, frame_id, (), self._wanted, self) for frame_id in self.photos.ids]

    def run(self, frame_id: str) -> tuple[list[Array], dict[str, Array]]:
        """Return the input of each tile, and the tensors. With tiles, those are each tensor's first axis."""
        photo = self.photos.open(frame_id)
        if self._tiles is None:
            prepared = self._prepare(photo)
            return [prepared], self.network(prepared)
        inputs, outputs = [], []
        for tile in tile_boxes(self._tiles, Size(*photo.size)):
            prepared = self._prepare(photo.crop(tile))
            inputs += [prepared] * self.folder.saves_inputs
            outputs.append(self.network(prepared))
        return inputs, stack_tiles(iter(outputs), len(outputs))


class _PhotoSource(Source, frozen=True):
    """A trial opens one and writes nothing. The batch calls `saved` first, which keeps the tensors at hand."""

    runner: Runner
    tensors: dict[str, Array] | None = None

    saves: ClassVar = True

    @property
    def place(self) -> str:
        return self.runner.photos.path(self.id)

    def open(self) -> dict[str, Opened]:
        return {**(self.tensors or self.runner.run(self.id)[1])}

    def saved(self) -> Source:
        inputs, tensors = self.runner.run(self.id)
        self.runner.folder.save(self.id, inputs, tensors)
        return replace(self, tensors=tensors)

    def saved_files(self) -> list[str]:
        return self.runner.folder.saved_files(self.id)
