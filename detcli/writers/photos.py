"""Copies of photos, which are made to be sent on, and so have no metadata."""

import errno
import os
from typing import BinaryIO

from detcli.files.writing import replacing
from detcli.readers.photos import PhotoFile, open_photo, read_photo

FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".webp": "WEBP", ".bmp": "BMP"}


def write_copy(source: str, target: str, photo: PhotoFile | None = None) -> None:
    """Write a photo in the format of `target`'s extension. Where it has that already, its compressed pixels are copied.

    `photo` is what `read_photo` gave, if that is at hand and nothing is drawn on it yet.
    """
    format, photo = FORMATS[os.path.splitext(target)[1].lower()], photo or read_photo(source, decode=False)
    with replacing(target) as file:
        if photo.stripped and photo.format == format:
            file.write(photo.stripped)
        else:
            pixels = photo.pixels or open_photo(source)
            pixels.save(file, format, quality=85, compress_level=1, icc_profile=pixels.info.get("icc_profile"))
            check_whole(file, format)


def check_whole(file: BinaryIO, kind: str) -> None:
    """Pillow does not notice if a full disk takes only a part of its last write, so look for a JPEG's end."""
    if kind == "JPEG" and file.seekable():
        file.flush()
        with open(file.name, "rb") as written:
            written.seek(max(written.seek(0, os.SEEK_END) - 2, 0))
            if written.read() != b"\xff\xd9":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
