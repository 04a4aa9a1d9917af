"""detcli init"""

from typing import Annotated

import typer

from detcli.cli import terminal
from detcli.cli.options import ImagesOption, JsonOption, PatternOption, SetOption, SizesOption, overrides_from
from detcli.config.convert import convert
from detcli.config.loading import load_config, preset_names
from detcli.config.overrides import apply_overrides, to_plain
from detcli.config.schema import Input
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.importers.draft import Draft
from detcli.importers.presets import describe_preset, import_preset
from detcli.importers.saving import check_target, expect_beside, save_draft


def command(
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="FILE", help="The config to write.")] = None,
    preset: Annotated[str | None, typer.Option("--preset", metavar="NAME", help="Start from a preset.")] = None,
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="Start from a model's .tflite, .onnx, .prototxt, .xml, pipeline.config or .cfg, "
            "or from an operator's attributes in .json or .yaml.",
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
    input_size: Annotated[
        str | None, typer.Option("--input-size", metavar="WxH", help="The network's input, as in 320x240.")
    ] = None,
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
    sources = [preset, source, reference, sizes, *(tensors or ())]
    check_target(output, overwrite, sources)

    flags = {"input.path": tensors or None, "input.images": images, "input.sizes": sizes, "input.pattern": pattern}
    overrides = overrides_from(settings, {**flags, "model.input_size": _size(input_size)})
    draft = _start(preset, source, overrides)
    if draft:
        expect_beside(draft, output)
    draft = _complete(draft, overrides, bool(tensors), reference)
    _report(draft, save_draft(draft, output, overwrite, sources), as_json)


def _size(text: str | None) -> object:
    try:
        return None if text is None else to_plain(convert(text, Size))
    except DetcliError:
        raise DetcliError(f'--input-size: expected a width and a height, as in 320x240, but found "{text}".') from None


def _start(preset: str | None, source: str | None, overrides: dict[str, object]) -> Draft | None:
    if source:
        from detcli.importers.formats import import_file

        return import_file(source, overrides)
    if preset:
        draft = import_preset(preset)
        draft.override(overrides)
        return draft
    return None


def _complete(draft: Draft | None, overrides: dict[str, object], has_dump: bool, reference: str | None) -> Draft:
    """Let the dump and the reference settle what they can."""
    frames = convert(apply_overrides(draft.tree if draft else {}, overrides).get("input") or {}, Input)
    if reference and not frames.path:
        raise DetcliError("--reference needs the tensors that gave those results.", "add --tensors INPUT.")
    if draft and has_dump:
        from detcli.importers.dumps import fit_to_dump

        fit_to_dump(draft, frames, overrides)
    if draft and not reference:
        return draft
    from detcli.analysis.guess import guess_config

    return guess_config(draft, overrides, frames, reference)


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
    for warning in draft.warnings:
        terminal.warn(warning)
    for key, reason in draft.unknown.items():
        terminal.note(f"{key}: {reason}", "check", "bold yellow")
    terminal.note(f"wrote {' and '.join(files)}")
    if as_json:
        terminal.print_json({"files": files, "check": draft.unknown, "warnings": draft.warnings})
