"""What `run` adds to a result folder: each photo's tensors and inputs. All shards share them."""

import os
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count, takewhile

import numpy as np

from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.files.guard import spare_inputs, suspended
from detcli.files.writing import replacing
from detcli.frames.tile_files import TILE_MARK
from detcli.readers.names import SLASH, frame_id_of, natural_key
from detcli.readers.results.runs import CONFIG_FILE, FORMAT_PATHS, TENSORS_FOLDER, frame_ids, read_run
from detcli.readers.tensors.npy import RUN_MARK, is_from_run

INPUTS_FOLDER, INPUT_LIST = "inputs", "input_list.txt"
_NAME_BYTES = 255  # in most file systems


class RunFolder:
    def __init__(self, path: str, saves_tensors: bool, saves_inputs: bool) -> None:
        if not path or (os.path.lexists(path) and not os.path.isdir(path)):
            raise DetcliError(f'--output must be a folder, but "{path}" is not.')
        self.path, self.saves_tensors, self.saves_inputs = path, saves_tensors, saves_inputs
        self.config, self.tensors = os.path.join(path, CONFIG_FILE), os.path.join(path, TENSORS_FOLDER)
        self._inputs, self.input_list = os.path.join(path, INPUTS_FOLDER), os.path.join(path, INPUT_LIST)

    def check_free(self, ids: Collection[str] | None = None) -> None:
        """Refuse a folder that holds tensors or inputs: any at all, or those of a shard's frames."""
        taken = [path for frame_id, path in self._files(self.saves_inputs) if not ids or frame_id in ids]
        if not ids and self.saves_inputs and os.path.lexists(self.input_list):
            taken.append(self.input_list)
        if taken:
            raise DetcliError(
                f"{self.path} holds files of an earlier run, such as {min(taken)}.",
                "--overwrite replaces the files of `run`"
                + (", and --resume finishes a run that was stopped." if os.path.exists(self.config) else "."),
            )

    def others_files(self, ids: Collection[str]) -> list[str]:
        """Return the files among the tensors that `run` did not write, and that these frames will not replace."""
        own = {self._tensor_file(frame_id) for frame_id in ids if self.saves_tensors}
        return [path for _, path in self._files(False) if path not in own and not is_from_run(path)]

    def earlier_files(self, results: str, other_shards: Collection[str]) -> list[str]:
        """Return what --overwrite removes: the tensors and inputs that `run` wrote, as their mark or the record in the
        folder `results` shows. Other files stay."""
        files = [(frame_id, path) for frame_id, path in self._files(True) if frame_id not in other_shards]
        spare_inputs(path for _, path in files)
        tensors = {frame_id: path for frame_id, path in files if is_from_run(path)}
        frames = set(tensors)
        with suspended():
            if (record := read_run(results)) and (record.checksums or {}).get("--save-inputs"):
                frames.update(frame_ids(os.path.join(results, FORMAT_PATHS["jsonl"])))
        inputs = [path for frame_id, path in files if frame_id in frames and path.endswith(".raw")]
        return [*inputs, *tensors.values(), *([self.input_list] if inputs else [])]

    @contextmanager
    def filling(self, earlier: Collection[str]) -> Iterator[None]:
        """Remove an earlier run's files, and list the inputs once all are saved."""
        for path in earlier:
            with suppress(FileNotFoundError):
                os.unlink(path)
        yield
        if self.saves_inputs:
            names = sorted((name for name in _names(self._inputs) if name.endswith(".raw")), key=natural_key)
            with suspended(), replacing(self.input_list) as file:
                file.write(b"".join(os.fsencode(f"{INPUTS_FOLDER}/{name}\n") for name in names))

    def save_input(self, frame_id: str, array: Array, tile: int | None) -> None:
        with replacing(_checked(self._input_file(frame_id, tile))) as file:
            file.write(array.tobytes())

    def save_tensors(self, frame_id: str, tensors: Mapping[str, Array]) -> None:
        write_tensors(_checked(self._tensor_file(frame_id)), tensors)

    def saved_files(self, frame_id: str) -> list[str]:
        """Return the files of a frame that were saved, and that are still there."""
        inputs = (self._input_file(frame_id, tile) for tile in count())
        tiles = takewhile(os.path.isfile, inputs) if self.saves_inputs else ()
        whole = [self._input_file(frame_id, None)] if self.saves_inputs else []
        return [*filter(os.path.isfile, [self._tensor_file(frame_id), *whole]), *tiles]

    def _tensor_file(self, frame_id: str) -> str:
        return os.path.join(self.tensors, f"{frame_id}.npz".replace("/", SLASH))

    def _input_file(self, frame_id: str, tile: int | None) -> str:
        name = f"{frame_id}.raw" if tile is None else f"{frame_id}{TILE_MARK}{tile}.raw"
        return os.path.join(self._inputs, name.replace("/", SLASH))

    def _files(self, with_inputs: bool) -> Iterator[tuple[str, str]]:
        """Yield the frame id and the path of each file among the tensors, and perhaps the inputs."""
        for folder in (self.tensors, self._inputs) if with_inputs else (self.tensors,):
            for name in _names(folder):
                stem = os.path.splitext(name)[0]
                yield frame_id_of(stem.rpartition(TILE_MARK)[0] or stem), os.path.join(folder, name)


def write_tensors(path: str, tensors: Mapping[str, Array]) -> None:
    """Write an .npz file. Unlike `np.savez`, this takes any name, such as "file"."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = RUN_MARK
        for name, array in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _checked(path: str) -> str:
    if len(os.fsencode(os.path.basename(path))) > _NAME_BYTES:
        raise DetcliError("the photo's path is too long for the name of one file.", "add --no-tensors, or shorten it.")
    return path


def _names(folder: str) -> list[str]:
    return [name for name in os.listdir(folder) if name[0] != "."] if os.path.isdir(folder) else []
