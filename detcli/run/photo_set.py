"""The photos that `run` is given."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile

from PIL.Image import Image

from detcli.config.tiles import Tiles
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.frames.inventory import spread
from detcli.frames.listing import File, given_paths, is_results, slashed, walk
from detcli.frames.photos import Photos
from detcli.frames.tiles import tile_boxes
from detcli.inputs import from_here
from detcli.readers.names import frame_id_of, natural_key
from detcli.readers.photos import EXTENSIONS, has_photo_extension, is_photo, open_photo, photo_stem

_TRIED = 200  # photos, in search of a few that can be read
_OTHER_FORMATS = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dng")
_LARGEST = 2  # times the input's size; a larger sample is scaled down once, so that trials are quick


class PhotoSet:
    """Photos from files, folders, globs or standard input. An id is a photo's path from `folder`, the lowest folder
    that holds all of those, without its extension. `left_out` names what is no frame, but may be meant as one."""

    def __init__(self, arguments: Sequence[str], recursive: bool = False) -> None:
        paths = list(dict.fromkeys(given_paths(arguments)))
        folders = [path for path in paths if os.path.isdir(path)]
        named = {os.path.split(path) for path in set(paths).difference(folders)}
        self.folder = _shared_folder({*folders, *(folder or os.curdir for folder, _ in named)})
        self._photos = Photos(self.folder)
        self._unusual: dict[str, str] = {}  # the paths of photos with another extension, by id
        self.left_out = [] if recursive else _other_subfolders(folders)
        found = (file for folder in folders for file in _files(folder, recursive))
        ids = {*self._take(found, are_named=False), *self._take(iter(named), are_named=True)}
        self.ids = sorted(ids, key=natural_key)
        if not self.ids:
            raise DetcliError(f"{arguments[0]}: found no photos ({', '.join(EXTENSIONS)}).", self._hint(arguments[0]))

    def _hint(self, path: str) -> str | None:
        if any(each.endswith("/") for each in self.left_out):
            return "add --recursive for those in subfolders."
        if path.lower().endswith((".onnx", ".tflite")):
            return "the model comes first, and the photos after it."
        if path.lower().endswith((".yaml", ".yml", ".json", ".xml")):
            return "for a data set, name its folder of photos, such as images/val."
        return "for a video, save its frames first: ffmpeg -i VIDEO frames/%06d.jpg" if os.path.isfile(path) else None

    def _take(self, files: Iterator[File], are_named: bool) -> Iterator[str]:
        """Yield the photos' ids. A named file in a format that cannot be read is a frame too, which then fails."""
        lead = cache(lambda folder: slashed(os.path.relpath(folder or os.curdir, self.folder) + "/").removeprefix("./"))
        for folder, name in files:
            frame_id, path = lead(folder) + frame_id_of(photo_stem(name)), os.path.join(folder, name)
            is_usual, is_unreadable = has_photo_extension(name), name.lower().endswith(_OTHER_FORMATS)
            if "." in (name[0], frame_id[0]):  # its tensors would be hidden too. macOS's "._" twins are no photos
                self.left_out += [path] if is_usual and not name.startswith("._") else []
            elif is_usual:
                yield frame_id
            elif (is_unreadable and are_named) or is_photo(path):
                self._unusual[frame_id] = path
                yield frame_id
            elif is_unreadable or are_named:
                self.left_out.append(path)

    def path(self, frame_id: str) -> str:
        """Return the photo that every other command will find for this frame, which must be the one that was given."""
        found, given = self._photos.find(frame_id), self._unusual.get(frame_id)
        if found and given and os.path.basename(found) != os.path.basename(given):
            raise DetcliError(f'two photos have the id "{frame_id}": {given} and {found}.', "rename one of them.")
        return found or given or os.path.join(self.folder, frame_id)

    def open(self, frame_id: str) -> Image:
        return open_photo(self.path(frame_id))

    def sample(self, count: int, input_size: Size, tiles: Tiles | None) -> Iterator[tuple[str, Image]]:
        """Yield `count` photos from all over the set, with their ids, and then more. With tiles, a tile from its
        middle stands for each."""
        ids, faults = dict.fromkeys(each for many in (count, count**2, _TRIED) for each in spread(self.ids, many)), []
        for frame_id in ids:
            try:
                photo = self.open(frame_id)
                if tiles:
                    boxes = tile_boxes(tiles, Size(*photo.size))
                    photo = photo.crop(boxes[(len(boxes) - 1) // 2])
            except DetcliError as error:
                faults.append(error)
                continue
            factor = min(photo.width // input_size.width, photo.height // input_size.height) // _LARGEST
            yield frame_id, photo.reduce(factor) if factor > 1 else photo
        if len(faults) == len(ids):
            raise faults[0].within("no photo can be read; the first") if faults[1:] else faults[0]


def _files(folder: str, recursive: bool) -> Iterator[File]:
    files = walk(folder, lambda _: True)
    return files if recursive else takewhile(lambda file: os.path.samefile(file[0], folder), files)


def _other_subfolders(folders: Sequence[str]) -> list[str]:
    """Return the subfolders that hold photos at any depth, and that are not among `folders` themselves."""
    given = set(map(os.path.abspath, folders))
    names = ((folder, name) for folder in folders for name in sorted(os.listdir(folder)) if name[0] != ".")
    paths = (os.path.join(folder, name) for folder, name in names if not is_results(folder, name))
    inner = (path for path in paths if os.path.isdir(path) and os.path.abspath(path) not in given)
    return [f"{path}/" for path in inner if any(walk(path, has_photo_extension))]


def _shared_folder(folders: set[str]) -> str:
    """Return the lowest folder that holds all of these. It is an absolute path only if they all are."""
    if len(folders) <= 1:
        return min(folders, default=os.curdir)
    try:
        shared = os.path.commonpath(list(map(os.path.abspath, folders)))
    except ValueError:
        raise DetcliError("the photos are on several drives.", "run each drive's photos separately.") from None
    return shared if all(map(os.path.isabs, folders)) else from_here(shared)
