"""Anchors as a file: normalised xyxy rows in .npy, .csv or a C header."""

import os
import re
from collections.abc import Iterator

import numpy as np

from detcli.config.values import Size
from detcli.core.anchors.table import Anchors
from detcli.core.arrays import Floats
from detcli.files.writing import replacing

KINDS = (".npy", ".csv", ".h")


def write_anchors(path: str, anchors: Anchors, input_size: Size) -> None:
    """Write the kind of file that the extension names. Every number reads back as the same float32."""
    stem, kind = os.path.splitext(os.path.basename(path).lower())
    xyxy = anchors.normalized_xyxy(input_size)
    with replacing(path) as file:
        if kind == ".npy":
            np.save(file, xyxy, allow_pickle=False)
        else:
            lines = _csv(xyxy) if kind == ".csv" else _header(xyxy, input_size, _identifier(stem))
            file.writelines(f"{line}\n".encode() for line in lines)


def _csv(xyxy: Floats) -> Iterator[str]:
    yield "x1,y1,x2,y2"
    for row in xyxy:
        yield ",".join(map(str, row))


def _identifier(stem: str) -> str:
    """Name the table after its file, so that two models' headers can be included together."""
    words = re.findall("[a-z0-9]+", stem)
    if "anchors" not in words or words[0][0].isdigit():
        words = ["anchors", *(word for word in words if word != "anchors")]
    return "_".join(words)


def _header(xyxy: Floats, size: Size, name: str) -> Iterator[str]:
    macro = name.upper()
    yield "/* Written by `detcli anchors`. A row is x1, y1, x2, y2, as fractions of the network's input. */"
    yield f"#ifndef {macro}_H\n#define {macro}_H\n"
    yield f"#define {macro}_COUNT {len(xyxy)}"
    yield f"#define {macro}_INPUT_WIDTH {size.width}"
    yield f"#define {macro}_INPUT_HEIGHT {size.height}\n"
    yield f"static const float {name}[{macro}_COUNT][4] = {{"
    for row in xyxy:
        yield f"    {{{'f, '.join(map(str, row))}f}},"
    yield "};\n\n#endif"
