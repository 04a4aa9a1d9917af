"""Every setting on every annotated frame. Frames are read once, and the detections wait in a temporary folder."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from detcli.analysis.evaluate.shapes import ROW, rows_of
from detcli.analysis.evaluate.truth import GroundTruth, Pairing
from detcli.api import Pipeline
from detcli.batch.worker import printable
from detcli.config.schema import Config, Nms
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.frames.frame import Frame, Frames
from detcli.readers.results.runs import FailedFrame

Progress = Callable[[str], None]

_BLOCK_BYTES = 32 << 20  # of tensors, held at one time
_BLOCK_FRAMES = 256
_TIMED_FRAMES = 8


class _Annotated(NamedTuple):
    frame: Frame
    image: int  # in the ground truth
    size: Size


class Sweep:
    """A cap only cuts the results short, so settings that differ in nothing else share the run of the largest.

    With tiles the cap is each tile's, so every setting is run.
    """

    def __init__(self, config: Config, grid: Sequence[Nms], truth: GroundTruth, folder: str) -> None:
        self._config = msgspec.structs.replace(
            config, output=msgspec.structs.replace(config.output, coordinates="pixels")
        )
        self._grid, self.pairing, self._folder = grid, Pairing(truth), folder
        self._runs = [index if config.tiles else _widest_like(nms, grid) for index, nms in enumerate(grid)]
        self.pipeline = self._pipeline(0)
        self.images = self.pairing.images
        self.failed: list[FailedFrame] = []
        self.class_ids: set[int] = set()
        self.seconds: list[float] = []  # a frame, for each setting
        self._rows_per_box: dict[int, int] = {}

    def run(self, progress: Progress, timed: bool = False) -> None:
        for block in self._blocks():
            to_time = timed and not self.seconds
            for index in range(len(self._grid)) if to_time else sorted(set(self._runs)):
                pipeline = self._pipeline(index)
                if index in self._runs:
                    self._save(index, pipeline, block)
                if to_time:
                    self.seconds.append(_time(pipeline, block[:_TIMED_FRAMES]))
            progress(f"{len(self.images):,} frames run")
        if not self.images and self.failed:
            raise DetcliError(self.failed[0].error, self.failed[0].hint)
        if not self.images:
            raise self.pairing.no_frames()

    def _save(self, index: int, pipeline: Pipeline, block: Sequence[_Annotated]) -> None:
        rows = b"".join(self._detect(pipeline, each).tobytes() for each in block)
        self.class_ids.update(np.unique(np.frombuffer(rows, ROW)["class_id"]).tolist())
        self._rows_per_box[index] = pipeline.plan(block[0].frame.arrays).selection.classes_per_box
        with open(self._path(index), "ab") as file:
            file.write(rows)

    def rows(self, index: int) -> Array:
        """Return what `postprocess` would give under a setting."""
        run, cap = self._runs[index], self._grid[index].max_detections
        rows = np.fromfile(self._path(run), ROW)
        return (
            rows if cap is None or self._config.tiles else rows.compress(rows["rank"] < cap * self._rows_per_box[run])
        )

    def _path(self, index: int) -> str:
        return os.path.join(self._folder, str(index))

    def _pipeline(self, index: int) -> Pipeline:
        return Pipeline(msgspec.structs.replace(self._config, nms=self._grid[index]))

    def _blocks(self) -> Iterator[list[_Annotated]]:
        block: list[_Annotated] = []
        for each in self._annotated():
            block.append(each)
            size = len(block) * sum(array.nbytes for array in each.frame.arrays)
            if len(block) == _BLOCK_FRAMES or size >= _BLOCK_BYTES:
                yield block
                block = []
        if block:
            yield block

    def _annotated(self) -> Iterator[_Annotated]:
        """Only annotated frames need a size; it is the annotations', unless the config has a source of sizes."""
        frames = Frames(self.pipeline)
        for frame in frames.read(frames.sources, self._fail):
            if (image := self.pairing.add(frame.id)) is None:
                continue
            try:
                if (size := self.pairing.size(image, frame.image_size)) is None:
                    path = self.pairing.truth.path
                    raise DetcliError(f'{path} has no size for "{frame.id}".', "give --images or --sizes.")
                annotated = _Annotated(frame, image, size)
                self._detect(self.pipeline, annotated)  # bad values show only in a run
            except DetcliError as error:
                self._fail(frame.id, error)
                del self.images[image]
                continue
            yield annotated

    def _detect(self, pipeline: Pipeline, annotated: _Annotated) -> Array:
        frame, image, size = annotated
        try:
            found = msgspec.structs.replace(pipeline.run(frame.arrays, size), masks=None)
        except DetcliError as error:
            raise error.within(f"frame {frame.id}") from None
        return rows_of(image, self.pairing.fitted(image, found, size))

    def _fail(self, frame_id: str, error: DetcliError) -> None:
        self.failed.append(FailedFrame(printable(frame_id), printable(error.message), error.hint))


def _widest_like(nms: Nms, grid: Sequence[Nms]) -> int:
    """Return the setting with the largest cap among those that are otherwise the same."""
    uncapped = [msgspec.structs.replace(other, max_detections=None) for other in (nms, *grid)]
    family = [index for index, other in enumerate(uncapped[1:]) if other == uncapped[0]]
    return max(family, key=lambda index: grid[index].max_detections or np.inf)


def _time(pipeline: Pipeline, frames: Sequence[_Annotated]) -> float:
    """Return the engine's mean time for a frame, as processor time, which other programs barely move."""
    for _ in range(2):  # the first pass builds the plan and the routes
        start = time.thread_time()
        for frame, _, size in frames:
            pipeline.run(frame.arrays, size)
    return (time.thread_time() - start) / len(frames)
