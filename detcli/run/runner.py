"""A model run on photos, as a source of frames for a batch."""

from functools import partial
from typing import ClassVar

from msgspec.structs import replace

from detcli.config.schema import Config
from detcli.core.arrays import Array
from detcli.frames.source import Source
from detcli.models.inference import Inference
from detcli.models.network import Network
from detcli.readers.tensors.stored import Opened
from detcli.readers.tensors.wanted import Wanted
from detcli.run.folder import RunFolder
from detcli.run.photo_set import PhotoSet


class Runner:
    """Runs the network on the photos, and saves what `folder` asks for. Threads may share one."""

    def __init__(self, network: Network, config: Config, photos: PhotoSet, folder: RunFolder | None) -> None:
        self.photos, self.folder = photos, folder
        self._infer, self._wanted = Inference(network, config), Wanted.of(config)
        self._tried: dict[str, dict[str, Array]] = {}  # the last trial's tensors, which the batch need not make again
        self.frame_bytes = 0  # that the last trial's tensors and inputs would take on the disk

    def sources(self) -> list[Source]:
        return [_PhotoSource(frame_id, frame_id, (), self._wanted, self) for frame_id in self.photos.ids]

    def trial(self, frame_id: str) -> dict[str, Array]:
        """Return a photo's tensors, and write nothing."""
        self._tried.clear()
        inputs: list[int] = []
        tensors = self._infer(self.photos.open(frame_id), lambda array, _: inputs.append(array.nbytes))
        saves_tensors = self.folder and self.folder.saves_tensors
        self.frame_bytes = sum(array.nbytes for array in tensors.values()) if saves_tensors else 0
        if self.folder and self.folder.saves_inputs:  # so the batch must prepare the photo again
            self.frame_bytes += sum(inputs)
        else:
            self._tried[frame_id] = tensors
        return tensors

    def run(self, frame_id: str) -> dict[str, Array]:
        save_input = partial(self.folder.save_input, frame_id) if self.folder and self.folder.saves_inputs else None
        tensors = self._tried.pop(frame_id, None) or self._infer(self.photos.open(frame_id), save_input)
        if self.folder and self.folder.saves_tensors:
            self.folder.save_tensors(frame_id, tensors)
        return tensors


class _PhotoSource(Source, frozen=True):
    """A trial opens one and writes nothing. The batch calls `saved` first, which keeps the tensors at hand."""

    runner: Runner
    tensors: dict[str, Array] | None = None

    saves: ClassVar = True

    @property
    def place(self) -> str:
        return self.runner.photos.path(self.id)

    def open(self) -> dict[str, Opened]:
        return {**(self.tensors or self.runner.trial(self.id))}

    def saved(self) -> Source:
        return replace(self, tensors=self.runner.run(self.id))

    def saved_files(self) -> list[str]:
        return self.runner.folder.saved_files(self.id) if self.runner.folder else []
