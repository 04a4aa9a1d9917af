"""`detcli inspect`"""

from typing import TYPE_CHECKING, Annotated

import typer

from detcli.cli import options, terminal
from detcli.cli.pipes import while_read
from detcli.errors import plural

if TYPE_CHECKING:
    from detcli.guess.inspect import DumpReport


def command(
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Tensor files, folders or globs.")],
    pattern: options.PatternOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show what each tensor is: its shape, type, range and likely role."""
    from detcli.config.schema import Input
    from detcli.guess.inspect import inspect_dump

    report = inspect_dump(Input(path=tuple(inputs), pattern=pattern))
    for warning in report.warnings:
        terminal.warn(warning)
    with while_read():
        if as_json:
            terminal.print_json(report)
        else:
            _show(report)


def _show(report: "DumpReport") -> None:
    terminal.print_table(
        ("tensor", "shape", "type", "range", "levels", "NaN", "inf"),
        (
            (
                tensor.name,
                list(tensor.shape),
                tensor.dtype,
                "none" if tensor.min is None else f"{tensor.min:.5g} to {tensor.max:.5g}",
                *(f"{count:,}" for count in (tensor.levels, tensor.nans, tensor.infinities)),
            )
            for tensor in report.tensors
        ),
    )
    terminal.say()
    for tensor in report.tensors:
        rows = f"{tensor.batch} x {tensor.rows}" if tensor.batch > 1 else tensor.rows
        reading = f"{tensor.layout}, {rows} rows of {tensor.columns}"
        terminal.say(f"{tensor.name} ({reading}): {tensor.appears_to_be}.")
    some = f"{report.examined} of " if report.examined < report.frames else ""
    noun = "stack" if any(tensor.batch > 1 for tensor in report.tensors) else "frame"
    terminal.say(f"\nFrom {some}{plural(report.frames, noun)}.")
