"""detcli correlate"""

from typing import Annotated

import msgspec
import typer

from detcli.cli import terminal
from detcli.cli.array_files import OverwriteOption, check_output, write_output
from detcli.cli.options import JsonOption
from detcli.errors import DetcliError
from detcli.native import Engine
from detcli.ops.correlate import Comparison, correlate
from detcli.ops.windows import Search, Shape
from detcli.readers.tensors.formats import read_array


def command(
    first: Annotated[str, typer.Argument(metavar="A", help="A feature map of shape (B, C, H, W).")],
    second: Annotated[str, typer.Argument(metavar="B", help="The map that is shifted, of the same shape.")],
    max_displacement: Annotated[int, typer.Option(metavar="D", help="The largest shift.")],
    target: Annotated[str | None, typer.Argument(metavar="[OUT]", help="The .npy file to write.")] = None,
    pad: Annotated[int, typer.Option(metavar="N", help="Zeros on each side of the maps.")] = 0,
    kernel_size: Annotated[int, typer.Option(metavar="N", help="The window's side, an odd number.")] = 1,
    stride_1: Annotated[int, typer.Option(metavar="N", help="The step between windows.")] = 1,
    stride_2: Annotated[int, typer.Option(metavar="N", help="The step between shifts.")] = 1,
    comparison: Annotated[
        Comparison, typer.Option("--type", case_sensitive=False, help="Average a * b, or abs(a - b).")
    ] = "multiply",
    absolute: Annotated[bool, typer.Option("--abs", help="Write each mean's absolute value (Caffe's do_abs).")] = False,
    dimensions: Annotated[
        int | None, typer.Option(metavar="1|2", help="With 1, shift and pad only along x, for stereo. Default: 2.")
    ] = None,
    single_direction: Annotated[
        int, typer.Option(metavar="-1|0|1", help="Shift only left (-1) or right (1); implies --dimensions 1.")
    ] = 0,
    shape_only: Annotated[
        bool, typer.Option("--shape-only", help="Print the output's shape, and compute nothing.")
    ] = False,
    jobs: Annotated[int | None, typer.Option("--jobs", "-j", metavar="N", help="Threads. Default: all cores.")] = None,
    engine: Annotated[Engine | None, typer.Option(help="Default: native, if it was built.")] = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Compute the cost volume of two feature maps, as FlowNet's Correlation layers do."""
    search = Search(
        max_displacement=max_displacement,
        pad=pad,
        kernel_size=kernel_size,
        stride_1=stride_1,
        stride_2=stride_2,
        dimensions=dimensions,
        single_direction=single_direction,
    )
    if shape_only:
        target = None
    elif target is None:
        raise DetcliError("OUT is missing.", "name the .npy file to write, or pass --shape-only.")
    else:
        check_output(target, overwrite, [first, second])
    if single_direction and dimensions == 2:
        terminal.warn("as in Caffe, --single-direction has no effect with --dimensions 2.")

    one, other = read_array(first), read_array(second)
    try:
        shape = search.output_shape(one.shape, other.shape)
        if target is not None:
            settings = msgspec.structs.asdict(search)
            volume = correlate(one, other, **settings, type=comparison, absolute=absolute, engine=engine, jobs=jobs)
            write_output(target, volume)
    except DetcliError as error:
        raise error.within(f"{first} and {second}") from None
    if shape_only or as_json:
        _report(shape, search.openvino_shape(one.shape), as_json)


def _report(shape: Shape, openvino_shape: Shape, as_json: bool) -> None:
    if as_json:
        terminal.print_json({"shape": shape, "openvino_shape": openvino_shape})
        return
    terminal.say(list(shape))
    if openvino_shape != shape:
        terminal.say(f"OpenVINO's shape rule gives {list(openvino_shape)}")
