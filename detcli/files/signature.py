"""A comment in a PNG or JPEG that says which command drew it, so that the command can tell its picture from a photo.

It holds a checksum of the rest of the file, since editors keep comments: a picture that was edited is the user's.
"""

import struct
from zlib import crc32

_PNG = b"\x89PNG"
_PNG_HEADER, _JPEG_HEADER = 33, 20  # the bytes up to the end of IHDR, and of JFIF's segment; these must come first


def signed(picture: bytes, author: str) -> bytes:
    start, comment = _comment(picture, author)
    return picture[:start] + comment + picture[start:]


def is_signed(path: str, author: str) -> bool:
    with open(path, "rb") as file:
        head = file.read(1024)
        if f"detcli {author} ".encode() not in head:
            return False
        data = head + file.read()
    start, comment = _comment(head, author)
    return signed(data[:start] + data[start + len(comment) :], author) == data


def _comment(picture: bytes, author: str) -> tuple[int, bytes]:
    """Return where the comment goes, and its bytes."""
    text = f"detcli {author} {crc32(picture):08x}".encode()
    if not picture.startswith(_PNG):
        return _JPEG_HEADER, b"\xff\xfe" + struct.pack(">H", len(text) + 2) + text
    chunk = b"tEXtComment\0" + text
    return _PNG_HEADER, struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", crc32(chunk))
