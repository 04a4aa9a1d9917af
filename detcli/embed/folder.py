"""The files that `embed` writes: templates, filled in with a board's plan."""

import os
import re
from collections.abc import Mapping

from detcli import __version__
from detcli.embed import interface, literals
from detcli.embed.board import Board
from detcli.embed.selftest import frames_header
from detcli.errors import DetcliError
from detcli.files.writing import filling
from detcli.native import engine_source
from detcli.readers.labels.labels import Labels

_TEMPLATES = os.path.join(os.path.dirname(__file__), "templates")
_LICENCE = f"Written by detcli {__version__}. SPDX-License-Identifier: Apache-2.0"
_TAKEN = (
    "alloca assert ctype endian errno features float limits malloc math stdarg stddef stdint stdio stdlib string "
    "strings time unistd "  # a header of this name would hide the C library's
    "all clean help install test "  # CMake's own targets
    "m selftest selftest_frames"  # the folder's
)


def check_name(name: str) -> None:
    if name.lower() in _TAKEN.split():
        raise DetcliError(f'--name "{name}" is taken by a C header or a CMake target.', f"try {name}_detector.")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise DetcliError(
            f'--name "{name}" cannot start the names of C files and functions.',
            "use up to 40 letters, digits and underscores, starting with a letter.",
        )


def write_folder(path: str, name: str, board: Board, tiled: bool = False) -> None:
    one_tile = [
        f"tiles: {name}_detect takes one tile as if it were the photo. Your code must move and merge the results."
    ]
    values = {
        "licence": _LICENCE,
        "name": name,
        "needs": "\n".join(f"    {line}" for line in interface.needs(board) + one_tile * tiled),
        "tensor_lines": "\n".join(f"   {line}" for line in interface.tensor_lines(board) + one_tile * tiled),
        "plan": literals.Constant("Plan", board.flat).definition("fixed_plan"),
        **interface.header_values(board, name),
        **_label_values(board.labels),
    }
    files = {_renamed(each.name, name): _filled(each.path, name, values) for each in os.scandir(_TEMPLATES)}
    files["selftest_frames.h"] = f"/* {_LICENCE} */\n{frames_header(board)}"
    with filling(path) as scratch:
        for file_name, text in files.items():
            with open(os.path.join(scratch, file_name), "w", encoding="ascii", newline="\n") as file:
                file.write(text)


def _renamed(text: str, name: str) -> str:
    return re.sub(
        r"\bdetector(?=_|\.[hco])|\bDETECTOR(?=_)", lambda old: name.upper() if old[0].isupper() else name, text
    )


def _filled(template: str, name: str, values: Mapping[str, str]) -> str:
    """Fill in each `@key@`, and paste the engine's headers where `@include file@` stands."""
    pasted: set[str] = set()

    def header(file_name: str) -> str:
        if file_name in pasted:
            return ""
        pasted.add(file_name)
        text = engine_source(file_name).replace("#pragma once\n", "")
        return re.sub(r'#include "(.+)"\n', lambda include: header(include[1]), text)

    with open(template, encoding="ascii") as file:
        text = _renamed(file.read(), name)
    return re.sub(r"@(include )?([\w.]+)@", lambda mark: header(mark[2]) if mark[1] else values[mark[2]], text)


def _label_values(labels: Labels) -> dict[str, str]:
    names = [(name or "").replace("\0", " ") for name in labels.names]
    starts = [0]
    for name in names:
        starts.append(starts[-1] + len(name.encode(errors="backslashreplace")) + 1)
    return {
        "label_origin": str(-labels.offset),
        "label_text": "".join(f"\n    {literals.string(name + chr(0))}" for name in names) or '""',
        "label_type": "uint16_t" if starts[-1] < 1 << 16 else "uint32_t",
        "label_starts": literals.braced(map(str, starts)),
    }
