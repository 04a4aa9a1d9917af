"""What squeeze and correlate share: their output is one .npy file."""

from typing import Annotated

import numpy as np
import typer

from detcli.cli import terminal
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.files.guard import check_target
from detcli.files.writing import replacing

OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace OUT if it exists.")]


def check_output(path: str, overwrite: bool, inputs: list[str]) -> None:
    if not path.lower().endswith(".npy"):
        raise DetcliError(f"{path}: the output is a NumPy array, so its name must end in .npy.")
    check_target(path, overwrite, inputs)


def write_output(path: str, array: Array) -> None:
    with replacing(path) as file:
        np.save(file, array, allow_pickle=False)
    terminal.note(f"wrote {path}: {array.dtype.name} {list(array.shape)}")
