"""detcli init"""

from typing import Annotated

import typer
from msgspec.structs import asdict

from detcli.cli import terminal
from detcli.cli.options import (
    ImagesOption,
    InputSizeOption,
    JsonOption,
    PatternOption,
    SetOption,
    SizesOption,
    overrides_from,
    parse_size,
)
from detcli.cli.pipes import while_read
from detcli.cli.verdicts import check_lines, verdict_fields, verdict_line
from detcli.config.loading import load_config, preset_names
from detcli.errors import DetcliError
from detcli.files.guard import check_target
from detcli.guess.init.init import NoTensorsError, make_draft
from detcli.importers.draft import Draft
from detcli.importers.notes import Note
from detcli.importers.presets import describe_preset
from detcli.importers.saving import save_draft
from detcli.models.graphs.loading import is_model
from detcli.verdict import passes


def command(
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="FILE", help="The config to write.")] = None,
    preset: Annotated[str | None, typer.Option("--preset", metavar="NAME", help="Start from a preset.")] = None,
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="Start from a model's .tflite, .onnx, .prototxt, .xml, pipeline.config or .cfg, "
            "from a metadata.yaml or infer_cfg.yml, or from an operator's attributes in .json or .yaml.",
        ),
    ] = None,
    tensors: Annotated[
        list[str] | None,
        typer.Option(
            "--tensors",
            metavar="INPUT",
            help="A dump (file, folder or quoted glob), whose tensor names the config takes. "
            "Alone, the recipe is worked out from it. Repeatable.",
        ),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option("--reference", metavar="RESULTS", help="Trusted detections for some of the dump's frames."),
    ] = None,
    input_size: InputSizeOption = None,
    settings: SetOption = None,
    images: ImagesOption = None,
    sizes: SizesOption = None,
    pattern: PatternOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a config that exists.")] = False,
    show: Annotated[bool, typer.Option("--list", help="Show the presets.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Write a config: from a preset, from a model's own description, or from its tensors."""
    if show:
        with while_read():
            _list_presets(as_json)
        return
    if preset and source:
        raise DetcliError("--preset and --from are two places to start from.", "give one of them.")
    if not (preset or source or tensors):
        raise DetcliError(
            "there is nothing to start from.", "give --preset NAME (see --list), --from FILE or --tensors."
        )
    if output is None:
        raise DetcliError("--output is required.", "name the config to write, as in --output model.yaml.")
    check_target(output, overwrite, [preset, source, reference, sizes, *(tensors or ())])

    inputs = tensors[0] if tensors and len(tensors) == 1 else tensors or None
    flags = {"input.path": inputs, "input.images": images, "input.sizes": sizes, "input.pattern": pattern}
    overrides = overrides_from(settings, {**flags, "model.input_size": parse_size(input_size)})
    try:
        if source and is_model(source) and tensors and overrides.get("input.images"):
            from detcli.run.from_board import from_board

            draft = from_board(source, overrides, reference, output)
        else:
            draft = make_draft(overrides, model=source, preset=preset, reference=reference, output=output)
    except NoTensorsError as error:
        if not (source and error.can_run):
            raise
        from detcli.run.without_dump import from_photos

        draft = from_photos(source, images, overrides)
    files = save_draft(draft, output, overwrite)
    _report(draft, files, as_json)
    if not passes(draft.judgement.verdict):
        raise typer.Exit(1)


def _list_presets(as_json: bool) -> None:
    presets = [
        {"name": name, "input_size": load_config(name).model.input_size, "description": describe_preset(name)}
        for name in preset_names()
    ]
    if as_json:
        terminal.print_json({"presets": presets})
    else:
        rows = [[str(cell).partition("\n")[0] for cell in preset.values()] for preset in presets]
        terminal.print_table(["Preset", "Input", "Detector"], rows)


def _report(draft: Draft, files: list[str], as_json: bool) -> None:
    for remark in draft.remarks:
        terminal.note(remark.message)
    judgement = draft.judgement
    for warning in draft.warnings:
        if warning.message != judgement.reason:
            terminal.warn(warning.message)
    for line in check_lines(draft.unknown, judgement):
        terminal.note(line, "check", "bold yellow")
    terminal.note(f"wrote {' and '.join(files)}")
    terminal.note(verdict_line(judgement, "init"))
    if as_json:
        with while_read():
            terminal.print_json({"files": files} | verdict_fields(judgement) | _notes_as_json(draft))


def _notes_as_json(draft: Draft) -> dict[str, object]:
    notes: list[tuple[str, str | None, Note]] = [("check", key, note) for key, note in draft.unknown.items()]
    notes += [("warning", None, note) for note in draft.warnings]
    notes += [("remark", None, note) for note in draft.remarks]
    return {
        "check": {key: note.message for key, note in draft.unknown.items()},
        "warnings": [note.message for note in draft.warnings],
        "remarks": [note.message for note in draft.remarks],
        "notes": [{"kind": kind, "key": key} | asdict(note) for kind, key, note in notes],
    }
