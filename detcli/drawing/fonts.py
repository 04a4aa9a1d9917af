"""Text as cached masks: rendering it holds the GIL, and costs more than all other drawing."""

import threading
from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

from detcli.errors import DetcliError

# Pillow's own font has little beyond ASCII. These add accents, Greek and Cyrillic on Linux, macOS and Windows.
_SYSTEM_FONTS = ("DejaVuSans.ttf", "Arial.ttf", "arial.ttf")
_NO_CHARACTER = "\U0010ffff"
_PROBE_SIZE = 16
_BOLDER = [round(255 * (level / 255) ** 0.7) for level in range(256)]  # thin strokes fade in a JPEG
_LOCK = threading.RLock()  # a FreeType face serves one thread at a time


@lru_cache(maxsize=64)
def load_font(size: int, path: str | None = None) -> ImageFont.FreeTypeFont:
    """Return the font in the file `path`, or Pillow's own, at `size` pixels."""
    if path is None:
        font = ImageFont.load_default(size)
        if not isinstance(font, ImageFont.FreeTypeFont):
            raise DetcliError("Pillow was built without FreeType, and cannot draw text.", "install Pillow's wheel.")
        return font
    try:
        return ImageFont.truetype(path, size)
    except OSError as error:
        raise DetcliError(
            f"{path}: output.font must be a TrueType or OpenType file, but this cannot be opened as one ({error}).",
            "give the path of a .ttf, .otf or .ttc file; fc-list shows those that are installed.",
        ) from None


class Lettering:
    """Writes each text in the first font that has all of its characters: the user's, Pillow's or the system's."""

    def __init__(self, path: str | None = None) -> None:
        self._fonts = [path, None] if path else [None]
        load_font(_PROBE_SIZE, path)

    def can_write(self, text: str) -> bool:
        return any(_covers(font, text) for font in self._fonts) or _covers(_system_font(), text)

    def mask(self, text: str, size: int) -> Image.Image:
        """Return one line of text as a mask of `line_height(size)` rows, which is shared and must not be changed."""
        for font in self._fonts:
            if _covers(font, text):
                return _render(text, size, font)
        return _render(text, size, _system_font())


def line_height(size: int) -> int:
    return round(size * 1.4)


@lru_cache(maxsize=2048)
def _render(text: str, size: int, path: str | None) -> Image.Image:
    with _LOCK:
        font = load_font(size, path)
        left, _, right, _ = font.getbbox(text, anchor="ls")
        mask = Image.new("L", (max(1, round(right - min(left, 0))), line_height(size)))
        ImageDraw.Draw(mask).text((-min(left, 0), round(size * 1.04)), text, fill=255, font=font, anchor="ls")
    return mask.point(_BOLDER)


@lru_cache(maxsize=1)
def _system_font() -> str | None:
    for name in _SYSTEM_FONTS:
        try:
            return str(ImageFont.truetype(name).path)
        except OSError:
            continue
    return None


@lru_cache(maxsize=4096)
def _covers(path: str | None, text: str) -> bool:
    return all(_has_glyph(path, character) for character in text if character.isprintable() and character != " ")


@lru_cache(maxsize=1 << 16)
def _has_glyph(path: str | None, character: str) -> bool:
    """Pillow does not show a font's character map; but all that a font lacks is drawn as one and the same box."""
    glyph, missing = (_render(text, _PROBE_SIZE, path) for text in (character, _NO_CHARACTER))
    return glyph.tobytes() != missing.tobytes()
