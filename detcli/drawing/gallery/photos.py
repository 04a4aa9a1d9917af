"""The gallery's clean photos. Where a browser shows a file as detcli does, its compressed pixels are copied."""

import os
from typing import TYPE_CHECKING

from detcli.drawing.gallery import PHOTOS
from detcli.drawing.pictures import check_whole
from detcli.files.writing import replacing, safe_name
from detcli.readers.photos import open_photo, stripped_photo

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = {".jpg": "JPEG", ".png": "PNG", ".webp": "WEBP", ".bmp": "BMP"}  # any other photo becomes a JPEG


def copy_name(frame_id: str, source: str) -> str:
    """Return the path of a photo's copy within the gallery's folder."""
    extension = os.path.splitext(source)[1].lower()
    return f"{PHOTOS}/{safe_name(frame_id)}{extension if extension in FORMATS else '.jpg'}"


def copy_photo(frame_id: str, source: str, folder: str, photo: "Image | None" = None) -> None:
    """Put a photo into a gallery's folder. `photo` is what `open_photo` gave, if that is at hand and still clean."""
    name = copy_name(frame_id, source)
    kind = FORMATS[os.path.splitext(name)[1]]
    with replacing(os.path.join(folder, name)) as file:
        if stripped := stripped_photo(source, kind):
            file.write(stripped)
        else:
            photo = photo or open_photo(source)
            photo.save(file, kind, quality=85, compress_level=1, icc_profile=photo.info.get("icc_profile"))
            check_whole(file, kind)
