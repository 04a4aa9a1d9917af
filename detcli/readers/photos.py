"""Photos, as a viewer shows them: upright and in RGB. Pillow is imported only when one is opened."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from detcli import inputs, limits
from detcli.config.values import Size
from detcli.errors import DetcliError

if TYPE_CHECKING:
    from PIL.Image import Image

EXTENSIONS = ("jpg", "jpeg", "jfif", "png", "webp", "bmp", "tif", "tiff", "gif", "ppm", "pgm")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF")
ORIENTATION = 0x0112  # EXIF's tag
_HOT_SHARE, _HOT_FACTOR = 0.001, 1.25  # at most this share of the pixels is hot, and they are this far above the rest

# Pillow warns of damaged metadata, which does no harm here, and of sizes that are within our own limit.
warnings.filterwarnings("ignore", module=r"PIL\.")


def has_photo_extension(name: str) -> bool:
    stem, _, extension = name.rpartition(".")
    return bool(stem) and extension.lower() in EXTENSIONS


def photo_stem(name: str) -> str:
    """Return a file's name without its extension. The digits that end `frame.0001` are no extension."""
    stem, extension = os.path.splitext(name)
    return name if extension[1:].isdigit() else stem


def is_photo(path: str) -> bool:
    """Whether a file starts as a photo does, whatever its name."""
    from PIL import Image

    try:
        with open(path, "rb") if os.path.isfile(path) else io.BytesIO() as file:
            Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True


def photo_size(path: str | os.PathLike[str]) -> Size:
    """Return a photo's size after EXIF rotation, from its header alone."""
    with _opened(path) as (image, orientation):
        width, height = image.size
    return Size(height, width) if orientation >= 5 else Size(width, height)


def open_photo(path: str | os.PathLike[str]) -> "Image":
    """Return a photo's pixels, upright and in RGB. Of its metadata, only a colour profile that still applies stays."""
    with _opened(path) as (image, _):
        return upright_rgb(image)


class PhotoFile(NamedTuple):
    pixels: "Image | None"  # as `open_photo` gives them
    format: str
    stripped: bytes | None  # the file without its metadata, if other programs show that as we do


def read_photo(path: str, decode: bool = True) -> PhotoFile:
    """Open a photo once, both to draw on it and to copy it."""
    from detcli.readers.photo_metadata import FORMATS, without_metadata

    with _opened(path) as (image, orientation), open(path, "rb") as file:
        format = "JPEG" if image.format == "MPO" else str(image.format)  # MPO is a JPEG with further pictures after it
        is_deep_grey = image.mode[0] in "IF"
        stripped = (
            without_metadata(file.read(), format, orientation) if format in FORMATS and not is_deep_grey else None
        )
        return PhotoFile(upright_rgb(image) if decode else None, format, stripped)


def upright_rgb(image: "Image") -> "Image":
    """Return an image as `open_photo` does. It may be changed in place."""
    from PIL import ImageOps

    is_turned = orientation_of(image) != 1
    image.load()
    profile = image.info.get("icc_profile") if image.mode in ("RGB", "RGBA") else None
    if is_turned:
        image.info = {key: image.info[key] for key in image.info.keys() & {"transparency"}}  # or Pillow rewrites it
        ImageOps.exif_transpose(image, in_place=True)
    photo = _as_rgb(image)
    photo.info = {"icc_profile": profile} if profile else {}
    return photo


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple["Image", int]]:
    """Give a photo that is not yet decoded, and its EXIF orientation. Whatever fails becomes a DetcliError."""
    from PIL import Image, UnidentifiedImageError

    too_large = f"{path}: a photo may have {limits.PHOTO_PIXELS:,} pixels, but this one has"
    shrink = "scale it down. `postprocess` can also take its size from --sizes, in place of --images."
    try:
        with inputs.open_input(path) as file:
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > limits.PHOTO_PIXELS:
                raise DetcliError(f"{too_large} {image.width} x {image.height}.", shrink)
            yield image, orientation_of(image)
    except DetcliError:
        raise
    except Image.DecompressionBombError:
        raise DetcliError(f"{too_large} far more.", shrink) from None
    except UnidentifiedImageError:
        raise DetcliError(
            f"{path}: expected a photo ({', '.join(_FORMATS)}), but the file is empty, damaged or something else.",
            "copy it again, or convert it to JPEG or PNG.",
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:  # Pillow's decoders raise each of these
        reason = getattr(error, "strerror", None) or error
        raise DetcliError(f"{path}: the photo cannot be read ({reason}).", "copy it again.") from None


def orientation_of(image: "Image") -> int:
    """Return the turn that a photo's EXIF asks for, or else its XMP; 1 for none."""
    from PIL import Image

    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    try:
        # PngImageFile.getexif would decode every pixel, to look for a chunk that belongs before them.
        orientation = Image.Image.getexif(image).get(ORIENTATION)
    except Exception:  # viewers show a photo with damaged EXIF as it is stored
        return 1
    return int(orientation) if orientation is not None and orientation in range(2, 9) else 1


def _as_rgb(image: "Image") -> "Image":
    from PIL import Image

    if image.mode[0] in "IF":  # Pillow's own conversion would cut these off at 255
        image = Image.fromarray(_as_bytes(np.asarray(image)))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        paper = Image.new("RGB", image.size, "white")
        paper.paste(image, mask=image)
        return paper
    return image if image.mode == "RGB" else image.convert("RGB")


def _as_bytes(grey: np.ndarray) -> np.ndarray:
    """Scale deep grey to 8 bits. Floats, and sensors of up to 14 bits, are scaled to their peak, or they look black.

    Hot pixels are not the peak: it is the highest value that is near the bulk of the bright ones.
    """
    values = np.nan_to_num(grey.astype(np.float32), copy=False, posinf=0, neginf=0)
    bright = float(np.quantile(values, 1 - _HOT_SHARE, method="higher"))
    peak = float(values.max(where=values <= _HOT_FACTOR * bright, initial=0)) or float(values.max())
    values *= 255 / (65535 if 1 << 14 <= bright < 1 << 16 else peak or 1)
    return np.rint(values.clip(0, 255, out=values), out=values).astype(np.uint8)
