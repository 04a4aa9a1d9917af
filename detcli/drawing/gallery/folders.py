"""The two ways in which a gallery comes about: within a run's folder, or as a folder of its own."""

import os
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from detcli.config.schema import Output
from detcli.drawing.gallery.contents import Contents, Scene
from detcli.drawing.gallery.writing import write_gallery
from detcli.drawing.pictures import copy_name, display_threshold
from detcli.errors import DetcliError
from detcli.files.writing import filling
from detcli.frames.results import ResultSet
from detcli.frames.sizes import ImageSizes
from detcli.writers.photos import write_copy


def write_run_gallery(folder: str, results: ResultSet, output: Output) -> None:
    """Write a run's gallery. The photos were copied into `folder` as their frames were drawn."""
    names: dict[int, str | None] = {}

    def frames() -> Iterator[Scene]:
        for result in results:
            found, source = result.in_unit("pixels"), results.sizes.photo(result.id)
            names.update({each: result.labels.name(each) for each in set(found.class_ids.tolist()) - names.keys()})
            yield Scene(
                id=result.id, size=result.require_size(), sets=[found], photo=source and copy_name(result.id, source)
            )

    threshold = display_threshold(output)
    write_gallery(
        folder, Contents(subject="run", threshold=threshold, frames=frames(), names=names, failed=results.failed)
    )


def write_own_gallery(folder: str, contents: Contents, photos: ImageSizes) -> list[str]:
    """Write a gallery with its photos, whole or not at all. Return the frames that have no readable photo."""
    bare: list[str] = []

    def with_photo(frame: Scene, scratch: str) -> Scene:
        with suppress(DetcliError):
            if source := photos.photo(frame.id):
                write_copy(source, os.path.join(scratch, name := copy_name(frame.id, source)))
                return replace(frame, photo=name)
        bare.append(frame.id)
        return frame

    with filling(folder) as scratch:
        write_gallery(scratch, replace(contents, frames=(with_photo(frame, scratch) for frame in contents.frames)))
    return bare
