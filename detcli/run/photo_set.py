"""The photos that `run` is given."""

import os
from collections.abc import Sequence
from glob import iglob

from PIL.Image import Image

from detcli.config.tiles import Tiles
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.frames.inventory import spread
from detcli.frames.photos import Photos
from detcli.frames.tiles import tile_boxes
from detcli.readers.names import natural_key
from detcli.readers.photos import EXTENSIONS, open_photo

_TRIED = 200  # photos, in search of a few that can be read
_OTHER_FORMATS = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dng")
_LARGEST = 2  # times the input's size; a larger sample is scaled down once, so that trials are quick


class PhotoSet:
    """A folder of photos, or some photos of one folder. `ids` are their stems, in natural order."""

    def __init__(self, paths: Sequence[str]) -> None:
        for path in paths:
            if not os.path.exists(path):
                raise DetcliError(f"{path}: there is no such folder or photo.")
        whole = len(paths) == 1 and os.path.isdir(paths[0])
        folders = {paths[0]} if whole else {os.path.dirname(path) or "." for path in paths}
        if len(folders) > 1 or (not whole and any(map(os.path.isdir, paths))):
            raise DetcliError(
                "expected one folder of photos, or photos from one folder.", "run each folder separately."
            )
        self.folder, self._named = folders.pop(), None if whole else paths
        self._photos = Photos(self.folder)
        named = {
            stem for stem, end in map(os.path.splitext, map(os.path.basename, paths)) if end[1:].lower() in EXTENSIONS
        }
        stems = sorted((stem for stem in self._photos if whole or stem in named), key=natural_key)
        # A hidden photo would give a hidden tensor file, which other commands pass over.
        self.ids, self._hidden = ([stem for stem in stems if stem.startswith(".") == dot] for dot in (False, True))
        if not self.ids:
            raise DetcliError(
                f"{paths[0]}: found no photos ({', '.join(EXTENSIONS)}). Subfolders are not searched.",
                "for a video, save its frames first: ffmpeg -i VIDEO frames/%06d.jpg",
            )

    def left_out(self) -> list[str]:
        """Return the names of hidden photos, of photos in other formats, and of subfolders that hold photos."""
        names = list(map(os.path.basename, self._named)) if self._named else iglob("*", root_dir=self.folder)
        folders = () if self._named else iglob("*/", root_dir=self.folder)
        return [
            *sorted(os.path.dirname(name) + "/" for name in folders if _holds_photos(os.path.join(self.folder, name))),
            *sorted(name for name in names if name.lower().endswith(_OTHER_FORMATS)),
            *self._hidden,
        ]

    def path(self, frame_id: str) -> str:
        return self._photos.find(frame_id) or ""

    def open(self, frame_id: str) -> Image:
        return open_photo(self.path(frame_id))

    def sample(self, count: int, input_size: Size, tiles: Tiles | None) -> dict[str, Image]:
        """Return a few photos from all over the set, by id. With tiles, a tile from its middle stands for each."""
        sample, faults = {}, []
        for frame_id in dict.fromkeys(spread(self.ids, count) + spread(self.ids, _TRIED)):
            try:
                photo = self.open(frame_id)
                if tiles:
                    boxes = tile_boxes(tiles, Size(*photo.size))
                    photo = photo.crop(boxes[(len(boxes) - 1) // 2])
            except DetcliError as error:
                faults.append(error)
                continue
            factor = min(photo.width // input_size.width, photo.height // input_size.height) // _LARGEST
            sample[frame_id] = photo.reduce(factor) if factor > 1 else photo
            if len(sample) == count:
                break
        if not sample:
            raise faults[0].within("no photo can be read; the first") if faults[1:] else faults[0]
        return sample


def _holds_photos(folder: str) -> bool:
    return any(name.rpartition(".")[2].lower() in EXTENSIONS for name in iglob("*", root_dir=folder))
