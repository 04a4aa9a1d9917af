"""A photo's file without its metadata. The compressed pixels are copied, so nothing is lost and little time is taken.

Each format has a list of the parts that stay: the pixels, and what says how to show them. All else goes, known or not.
"""

import re
import struct
from collections.abc import Iterator

FORMATS = ("JPEG", "PNG", "WEBP")
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # of a JPEG segment; the others occur within compressed data
_SCAN, _END = 0xDA, 0xD9
_JFIF, _EXIF, _PROFILE, _ADOBE = 0xE0, 0xE1, 0xE2, 0xEE
# A TIFF header and one entry, the orientation, whose value follows.
_ORIENTATION_ONLY = b"Exif\0\0MM\0*" + struct.pack(">IHHHI", 8, 1, 0x0112, 3, 1)
_PNG_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"cICP", b"IDAT", b"IEND")
_WEBP_CHUNKS = (b"VP8X", b"ICCP", b"ALPH", b"VP8 ", b"VP8L")
_WEBP_ANIMATED, _WEBP_METADATA = 0x02, 0x0C  # among the flags of VP8X


def without_metadata(data: bytes, format: str, orientation: int) -> bytes | None:
    """Return a file of Pillow's `format` stripped, or None if it must be encoded again.

    Only a JPEG keeps an orientation, as EXIF: that is the one that all browsers follow.
    """
    try:
        if format == "JPEG":
            return b"".join(_jpeg_parts(data, orientation))
        if format == "PNG" and orientation == 1:
            return b"".join(_png_parts(data))
        if format == "WEBP" and orientation == 1:
            return _webp(data)
    except (struct.error, ValueError):
        pass
    return None


def _jpeg_parts(data: bytes, orientation: int) -> Iterator[bytes]:
    yield data[:2]
    turn = _segment(_EXIF, _ORIENTATION_ONLY + struct.pack(">HHI", orientation, 0, 0)) if orientation != 1 else b""
    end, marker = 2, 0
    while found := _MARKER.search(data, end):
        if marker == _SCAN:
            yield data[end : found.start()]
        if (marker := found[0][1]) == _END:
            yield found[0]
            return
        end = found.end() + struct.unpack_from(">H", data, found.end())[0]
        if marker != _JFIF:  # which must come first
            yield turn
            turn = b""
        yield _kept_segment(marker, data[found.end() + 2 : end])
    raise ValueError("the file is cut short")


def _kept_segment(marker: int, body: bytes) -> bytes:
    """JFIF's and Adobe's segments say in which colour space the pixels are. JFIF's may end in a thumbnail."""
    if marker == _JFIF and body.startswith(b"JFIF\0"):
        return _segment(marker, body[:12] + b"\0\0")
    if marker == _ADOBE and body.startswith(b"Adobe"):
        return _segment(marker, body[:12])
    is_profile = marker == _PROFILE and body.startswith(b"ICC_PROFILE\0")
    return _segment(marker, body) if marker < _JFIF or is_profile else b""


def _segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def _png_parts(data: bytes) -> Iterator[bytes]:
    yield data[:8]
    start, name = 8, b""
    while name != b"IEND":
        length, name = struct.unpack_from(">I4s", data, start)
        if name in _PNG_CHUNKS:
            yield data[start : start + length + 12]
        start += length + 12


def _webp(data: bytes) -> bytes | None:
    chunks, start = bytearray(), 12
    while start < 8 + struct.unpack_from("<I", data, 4)[0]:
        name, length = struct.unpack_from("<4sI", data, start)
        end = start + 8 + length + length % 2
        chunks += data[start:end] if name in _WEBP_CHUNKS else b""
        start = end
    if chunks.startswith(b"VP8X"):
        if chunks[8] & _WEBP_ANIMATED:
            return None
        chunks[8] &= ~_WEBP_METADATA
    return b"RIFF" + struct.pack("<I", len(chunks) + 4) + b"WEBP" + bytes(chunks)
