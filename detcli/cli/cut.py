"""`detcli cut`"""

from typing import TYPE_CHECKING, Annotated

import typer

from detcli.cli import options, terminal
from detcli.cli.model_report import print_ends
from detcli.cli.pipes import while_read
from detcli.cli.verdicts import check_lines, verdict_fields, verdict_line
from detcli.files.guard import check_folder
from detcli.verdict import Judgement, passes

if TYPE_CHECKING:
    from detcli.run.cutting import Cut


def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="An .onnx or .tflite file, float or quantised.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="DIR", help="The folder for the model and config.")],
    input_size: options.InputSizeOption = None,
    images: Annotated[
        str | None,
        typer.Option("--images", metavar="DIR", help="Photos, which show the preprocessing and any missing decode."),
    ] = None,
    tensors: Annotated[
        list[str] | None, typer.Option("--tensor", metavar="NAME", help="Cut at this tensor instead. Repeatable.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files of the same names in DIR.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Cut a model after its last learned layers, and write the config for the rest, checked against the model."""
    from detcli.run.cutting import cut_model

    size = options.input_size_from(input_size)
    check_folder(output, overwrite, [model])
    cut = cut_model(model, output, size, tensors or (), images, overwrite)
    with while_read():
        if as_json:
            terminal.print_json(_as_json(cut))
        else:
            _show(cut)
    if not passes(_judgement(cut).verdict):
        raise typer.Exit(1)


def _not_in_graph(cut: "Cut") -> list[str]:
    has_nms = cut.prover.selection and cut.proof.draft and "nms" not in cut.proof.draft.unknown
    return ["model.resize", "preprocess"] if has_nms else ["nms", "model.resize", "preprocess"]


def _as_json(cut: "Cut") -> dict[str, object]:
    proof, marks = cut.proof, cut.proof.draft.unknown if cut.proof.draft else {}
    findings = [{"code": note.code, "message": note.message, **note.fields} for note in proof.findings]
    findings += [{"code": note.code, "message": note.message, "key": key} for key, note in marks.items()]
    return {
        **verdict_fields(_judgement(cut)),
        "files": cut.files,
        "input_size": cut.prover.size,
        "tensors": cut.ends,
        "largest_differences": proof.differences,
        "not_in_graph": _not_in_graph(cut),
        "findings": findings,
    }


def _show(cut: "Cut") -> None:
    proof, judgement = cut.proof, _judgement(cut)
    print_ends("tensor", cut.ends)
    for note in proof.findings:
        terminal.say(f"note: {note.message}")
    for line in check_lines(proof.draft.unknown if proof.draft else {}, judgement):
        terminal.say(f"check: {line}")
    terminal.say(f"wrote {', '.join(cut.files)}")
    terminal.say(verdict_line(judgement, "cut"))


def _judgement(cut: "Cut") -> Judgement:
    draft = cut.proof.draft
    return draft.judgement if draft and draft.doubts else Judgement(cut.proof.verdict, _reason(cut))


def _reason(cut: "Cut") -> str:
    from detcli.models.tail.rows import IN_PIXELS

    proof, oracle, selection = cut.proof, cut.prover.oracle, cut.prover.selection
    if proof.draft is None:
        return "no config was written."
    if proof.verdict == "likely":
        return "the graph proves a part of the config, and nothing speaks against the rest; see above."
    if proof.verdict != "verified" or oracle is None:
        return "the graph does not prove all of the config; see above. `detcli doctor` checks it on a dump."
    largest = ", ".join(
        f"{quantity.replace('_', ' ')} {difference:.2g}{' px' if quantity in IN_PIXELS else ''}"
        for quantity, difference in proof.differences.items()
    )
    rounding = ", within the rounding of the model's own constants" if oracle.is_rounded else ""
    kept = f", and keeps the same {selection.detections:,} detections" if selection else ""
    return (
        f"the config gives the model's own {len(oracle.cells):,} rows{kept}. Largest differences: {largest}{rounding}. "
        f"The graph does not hold {', '.join(_not_in_graph(cut))}."
    )
