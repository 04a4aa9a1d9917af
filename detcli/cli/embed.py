"""detcli embed"""

from typing import Annotated

import typer

from detcli.api import Pipeline
from detcli.cli import terminal
from detcli.cli.options import (
    ConfigOption,
    ImagesOption,
    InputsArgument,
    PatternOption,
    SetOption,
    SizesOption,
    config_from,
)
from detcli.embed.board import check_embeddable, make_board
from detcli.embed.folder import check_name, write_folder
from detcli.embed.frames import made_up_frame, read_frames
from detcli.embed.interface import needs
from detcli.errors import plural
from detcli.files.guard import check_folder
from detcli.frames.tiles import for_one_tile


def command(
    source: ConfigOption,
    output: Annotated[str, typer.Option("--output", "-o", metavar="DIR", help="The folder for the C and C++ files.")],
    inputs: InputsArgument = None,
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="The prefix for the names of the C files and functions.")
    ] = "detector",
    frames: Annotated[
        int | None,
        typer.Option(
            "--frames", min=1, max=100, metavar="N", help="Frames in the self-test. Default: up to 3, in 1 MB."
        ),
    ] = None,
    images: ImagesOption = None,
    sizes: SizesOption = None,
    pattern: PatternOption = None,
    settings: SetOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files of the same names in DIR.")] = False,
) -> None:
    """Write a config's post-processing as C and C++ for a board. It needs no heap, and gives the same results.

    The INPUT frames become the self-test. It is optional if the config states each tensor's shape and dtype.
    """
    check_name(name)
    config = config_from(source, settings, inputs, images, sizes, pattern)
    check_embeddable(config)
    check_folder(output, overwrite)
    pipeline = Pipeline(for_one_tile(config))
    given = read_frames(Pipeline(config), frames, terminal.warn) if config.input.path else [made_up_frame(pipeline)]
    board = make_board(pipeline, given)
    write_folder(output, name, board, tiled=bool(config.tiles))
    for line in needs(board):
        terminal.say(line)
    count, found = len(board.frames), sum(len(frame.found) for frame in board.frames)
    terminal.say(
        f"self-test: {plural(count, 'frame' if config.input.path else 'made-up frame')}, {plural(found, 'detection')}"
    )
    if config.tiles:
        terminal.warn(f"{name}_detect takes one tile and that tile's size. Merging the tiles is left to your code.")
    if not found:
        terminal.warn("the self-test's frames have no detections, so it checks little. Give frames that show objects.")
    terminal.note(f"wrote {output}; its README.md says how to build it")
