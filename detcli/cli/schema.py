"""detcli schema"""

import json
from typing import Annotated

import typer

from detcli.cli import terminal
from detcli.config.json_schema import json_schema
from detcli.files.guard import check_target
from detcli.files.writing import replacing


def command(
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")
    ] = "detcli.schema.json",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE if it exists.")] = False,
) -> None:
    """Write the JSON Schema for configs, so that an editor can complete and check them."""
    check_target(output, overwrite)
    with replacing(output) as file:
        file.write(json.dumps(json_schema(), indent=1).encode() + b"\n")
    terminal.note(f"wrote {output}. To use it, start a config with this line (the path is relative to the config):")
    terminal.note(f"# yaml-language-server: $schema={output}")
