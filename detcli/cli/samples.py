"""detcli samples"""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from detcli.cli import terminal
from detcli.files.guard import check_folder
from detcli.files.writing import filling
from detcli.samples import HOME

_FOLDERS = ("configs", "sample_data")


def command(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files of the same names in DIR.")] = False,
) -> None:
    """Copy the sample photos, tensors and configs into a folder. The examples in the manual run there."""
    check_folder(folder, overwrite)
    with filling(folder) as scratch:
        for name in _FOLDERS:
            shutil.copytree(Path(HOME, name), Path(scratch, name))
    terminal.note(f"wrote {Path(folder, 'configs')} and {Path(folder, 'sample_data')}")
    terminal.note("in that folder, try: detcli postprocess --config configs/demo.yaml --output out")
