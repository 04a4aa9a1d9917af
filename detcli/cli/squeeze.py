"""detcli squeeze"""

from typing import Annotated

import typer

from detcli.cli.array_files import OverwriteOption, check_output, write_output
from detcli.errors import DetcliError
from detcli.ops.squeeze import squeeze
from detcli.readers.tensors.formats import read_array


def command(
    source: Annotated[str, typer.Argument(metavar="IN", help="A file that holds one array.")],
    target: Annotated[str, typer.Argument(metavar="OUT", help="The .npy file to write.")],
    axes: Annotated[
        list[int] | None,
        typer.Option(
            "--axis",
            metavar="A",
            help="An axis to drop (ONNX's axes, TensorFlow's squeeze_dims); -1 is the last. Repeatable. "
            "Default: every axis of size 1.",
        ),
    ] = None,
    lenient: Annotated[
        bool, typer.Option("--lenient", help="Keep an --axis whose size is not 1, as OpenVINO and Paddle do.")
    ] = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Drop a tensor's axes of size 1."""
    check_output(target, overwrite, [source])
    array = read_array(source)
    try:
        squeezed = squeeze(array, axes, lenient=lenient)
    except DetcliError as error:
        raise error.within(source) from None
    write_output(target, squeezed)
