"""`detcli inspect`"""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from detcli.cli import options, terminal
from detcli.cli.model_report import print_ends
from detcli.cli.pipes import while_read
from detcli.config.values import Size
from detcli.errors import plural
from detcli.models.graphs.loading import is_model

if TYPE_CHECKING:
    from detcli.guess.inspect import DumpReport


def command(
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Tensor files, folders or globs; or a model.")
    ],
    pattern: options.PatternOption = None,
    input_size: options.InputSizeOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show each tensor's shape, type, range and likely role; or a model's inputs, outputs and cut."""
    if len(inputs) == 1 and is_model(inputs[0]) and not os.path.isdir(inputs[0]):
        _inspect_model(inputs[0], options.input_size_from(input_size), as_json)
        return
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


def _inspect_model(path: str, size: Size | None, as_json: bool) -> None:
    from detcli.models.describing import ends_of, run_to
    from detcli.models.proof import Prover

    prover = Prover(path, size)
    proof = prover.cut()
    outputs, cut = (ends_of(prover, run_to(prover, names)) for names in (prover.outputs, proof.tensors))
    decode = proof.draft.tree["decode"]["type"] if proof.draft else None
    with while_read():
        if as_json:
            terminal.print_json({"inputs": prover.graph.inputs, "outputs": outputs, "cut": cut, "decode": decode})
            return
        rows = [
            (each.name, f"[{', '.join(str(n or '?') for n in each.shape)}]", each.dtype) for each in prover.graph.inputs
        ]
        terminal.print_table(("input", "shape", "type"), rows)
        terminal.say()
        print_ends("output", outputs)
        print_ends("cut", cut)
        for note in proof.findings:
            terminal.say(f"note: {note.message}")
        known = f"After the cut, decode.type is {decode}. " if decode else ""
        terminal.say(f"{known}`detcli cut` writes the cut model and its config.")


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
