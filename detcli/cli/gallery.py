"""`--gallery`, which compare and eval share."""

import os
from typing import Annotated

import typer

from detcli.cli import terminal
from detcli.config.schema import Input
from detcli.drawing.gallery import PAGE
from detcli.drawing.gallery.contents import Contents
from detcli.drawing.gallery.folders import write_own_gallery
from detcli.errors import plural
from detcli.frames.results import ResultSet
from detcli.frames.sizes import ImageSizes

GalleryOption = Annotated[
    str | None,
    typer.Option("--gallery", metavar="DIR", help="Write a web page that shows every frame, the worst first."),
]


def save_gallery(folder: str, contents: Contents, images: str | None, *sets: ResultSet) -> None:
    """Without `images`, the photos are those of a run among `sets`, if they are still there."""
    images = images or next((each.photos for each in sets if each.photos), None)
    bare = write_own_gallery(folder, contents, ImageSizes(Input(images=images)))
    if not images:
        terminal.warn("the gallery has boxes but no photos. Name their folder with --images.")
    elif bare:
        has_only_ids = any(each.kind == "coco" and not each.sizes.annotated for each in sets)
        advice = " If image ids are not the photos' names, give the annotations as --sizes." if has_only_ids else ""
        terminal.warn(f'{images} has no readable photo for {plural(len(bare), "frame")}, such as "{bare[0]}".{advice}')
    terminal.note(f"wrote {os.path.join(folder, PAGE)}" + f", with the photos in {images}" * bool(images))
