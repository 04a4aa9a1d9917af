"""detcli anchors"""

from typing import Annotated

import typer

from detcli.cli import terminal
from detcli.cli.options import ConfigOption, SetOption
from detcli.config.loading import load_anchor_config, load_tree
from detcli.config.overrides import parse_settings
from detcli.errors import DetcliError
from detcli.files.guard import check_target
from detcli.files.writing import replacing
from detcli.frames.named import note_config
from detcli.readers.anchors import load_anchors
from detcli.writers.anchors import KINDS, write_anchors


def command(
    source: ConfigOption,
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .npy, .csv or .h file (x1, y1, x2, y2 as fractions of the input), or a .png plot.",
        ),
    ],
    settings: SetOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE if it exists.")] = False,
) -> None:
    """Write a config's anchors, or plot them. The config needs only `model` and `anchors`."""
    config = load_anchor_config(source, parse_settings(settings or ()))
    anchors = load_anchors(config)
    if anchors is None and config.anchors:
        raise DetcliError(f"{source} takes its anchors from a tensor, so each frame has its own.")
    if anchors is None:
        raise DetcliError(
            f"{source} has no anchors section.",
            "a model that decodes its own boxes needs none; for its raw heads, see `detcli init --list`.",
        )
    note_config(load_tree(source, parse_settings(settings or ())))
    check_target(output, overwrite)
    if output.lower().endswith(".png"):
        from detcli.drawing.anchors_plot import plot_anchors

        with replacing(output) as file:
            plot_anchors(anchors, config.model.input_size).save(file, "PNG")
    elif output.lower().endswith(KINDS):
        write_anchors(output, anchors, config.model.input_size)
    else:
        raise DetcliError(f"{output}: the name must end in one of {', '.join(KINDS)}, .png, which picks the format.")
    grids = ", ".join(f"{level.grid}x{level.per_cell}" for level in anchors.levels)
    terminal.note(f"wrote {output}: {len(anchors):,} anchors" + (f" ({grids})" if grids else ""))
