"""What `run` adds to a result folder: each photo's tensors and inputs. All shards share them."""

import os
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count, takewhile

import numpy as np

from detcli.batch.folder import Mode
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.files.guard import spare_inputs, suspended
from detcli.files.writing import replacing
from detcli.frames.tile_files import TILE_MARK
from detcli.readers.names import natural_key
from detcli.readers.results.runs import CONFIG_FILE, TENSORS_FOLDER
from detcli.readers.tensors.npy import RUN_MARK, is_from_run

INPUTS_FOLDER, INPUT_LIST = "inputs", "input_list.txt"


class RunFolder:
    def __init__(self, path: str, saves_inputs: bool) -> None:
        if path in ("", "-") or (os.path.lexists(path) and not os.path.isdir(path)):
            raise DetcliError(f'--output must be a folder, but "{path}" is not.')
        self.path, self.saves_inputs = path, saves_inputs
        self.config, self.tensors = os.path.join(path, CONFIG_FILE), os.path.join(path, TENSORS_FOLDER)
        self._inputs, self._input_list = os.path.join(path, INPUTS_FOLDER), os.path.join(path, INPUT_LIST)

    def check_free(self, frame_ids: Collection[str] | None = None) -> None:
        """Refuse a folder that holds tensors or inputs: any at all, or those of a shard's frames."""
        taken = [path for frame_id, path in self._files(self.saves_inputs) if not frame_ids or frame_id in frame_ids]
        if not frame_ids and self.saves_inputs and os.path.lexists(self._input_list):
            taken.append(self._input_list)
        if taken:
            raise DetcliError(
                f"{self.path} holds files of an earlier run, such as {min(taken)}.",
                "--overwrite replaces the files of `run`"
                + (", and --resume finishes a run that was stopped." if os.path.exists(self.config) else "."),
            )

    def others_files(self, frame_ids: Collection[str]) -> list[str]:
        """Return the files among the tensors that `run` did not write, and that these frames will not replace."""
        own = set(map(self._tensor_file, frame_ids))
        return [path for _, path in self._files(False) if path not in own and not is_from_run(path)]

    @contextmanager
    def filling(self, mode: Mode, other_shards: Collection[str]) -> Iterator[None]:
        """Remove an earlier run's files if they are to be replaced, and list the inputs once all are saved."""
        spare_inputs([self._input_list] * self.saves_inputs)
        if mode == "overwrite":
            self._remove_earlier(other_shards)
        yield
        if self.saves_inputs:
            names = sorted((name for name in _names(self._inputs) if name.endswith(".raw")), key=natural_key)
            with suspended(), replacing(self._input_list) as file:
                file.write(b"".join(os.fsencode(f"{INPUTS_FOLDER}/{name}\n") for name in names))

    def save(self, frame_id: str, inputs: Sequence[Array], tensors: Mapping[str, Array]) -> None:
        for index, array in enumerate(inputs if self.saves_inputs else ()):
            with replacing(self._input_file(frame_id, index if len(inputs) > 1 else None)) as file:
                file.write(array.tobytes())
        write_tensors(self._tensor_file(frame_id), tensors)

    def saved_files(self, frame_id: str) -> list[str]:
        """Return the files of a frame that `save` has written, and that are still there."""
        inputs = (self._input_file(frame_id, tile) for tile in count())
        tiles = takewhile(os.path.isfile, inputs) if self.saves_inputs else ()
        whole = [self._input_file(frame_id, None)] * self.saves_inputs
        return [*filter(os.path.isfile, [self._tensor_file(frame_id), *whole]), *tiles]

    def _tensor_file(self, frame_id: str) -> str:
        return os.path.join(self.tensors, f"{frame_id}.npz")

    def _input_file(self, frame_id: str, tile: int | None) -> str:
        return os.path.join(self._inputs, f"{frame_id}.raw" if tile is None else f"{frame_id}{TILE_MARK}{tile}.raw")

    def _files(self, with_inputs: bool) -> Iterator[tuple[str, str]]:
        """Yield the frame id and the path of each file among the tensors, and perhaps the inputs."""
        for folder in (self.tensors, self._inputs)[: 1 + with_inputs]:
            for name in _names(folder):
                stem = os.path.splitext(name)[0]
                yield stem.rpartition(TILE_MARK)[0] or stem, os.path.join(folder, name)

    def _remove_earlier(self, other_shards: Collection[str]) -> None:
        """Remove the tensors that `run` wrote, and their inputs. Other files stay."""
        files = [(frame_id, path) for frame_id, path in self._files(True) if frame_id not in other_shards]
        spare_inputs(path for _, path in files)
        written = {frame_id: path for frame_id, path in files if is_from_run(path)}
        inputs = [path for frame_id, path in files if frame_id in written and path.endswith(".raw")]
        for path in (*inputs, *written.values(), *[self._input_list] * bool(inputs)):
            with suppress(FileNotFoundError):
                os.unlink(path)


def write_tensors(path: str, tensors: Mapping[str, Array]) -> None:
    """Write an .npz file. Unlike `np.savez`, this takes any name, such as "file"."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = RUN_MARK
        for name, array in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _names(folder: str) -> list[str]:
    return [name for name in os.listdir(folder) if name[0] != "."] if os.path.isdir(folder) else []
