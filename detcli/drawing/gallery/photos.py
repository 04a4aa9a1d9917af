"""The gallery's clean photos. Where a browser shows a file as detcli does, its bytes are copied, which costs little."""

import os
from typing import TYPE_CHECKING

from detcli.drawing.gallery import PHOTOS
from detcli.drawing.pictures import check_whole
from detcli.files.writing import replacing, safe_name
from detcli.readers.photos import open_photo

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
        if _shown_alike(source, kind):
            with open(source, "rb") as original:
                file.write(original.read())
        else:
            photo = photo or open_photo(source)
            photo.save(file, kind, quality=85, compress_level=1, icc_profile=photo.info.get("icc_profile"))
            check_whole(file, kind)


def _shown_alike(source: str, kind: str) -> bool:
    """Browsers do not brighten deep grey, and all of them turn a photo upright only by a JPEG's EXIF."""
    from PIL import Image

    try:
        with Image.open(source, formats=[kind]) as image:
            has_exif, has_xmp = "exif" in image.info, "xmp" in image.info
            return image.mode[0] not in "IF" and (kind == "JPEG" if has_exif else not has_xmp)
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
