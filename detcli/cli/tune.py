"""detcli tune"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from detcli.analysis.evaluate.truth import GroundTruth
from detcli.analysis.tune.choice import tune
from detcli.analysis.tune.grid import METHODS
from detcli.analysis.tune.per_class import MIN_OBJECTS, ClassTuning, tune_classes
from detcli.analysis.tune.saving import save_tuned
from detcli.analysis.tune.sweep import Progress
from detcli.cli import terminal
from detcli.cli.eval import AnnotationsOption
from detcli.cli.options import (
    ConfigOption,
    ImagesOption,
    InputsArgument,
    JsonOption,
    PatternOption,
    SetOption,
    SizesOption,
    config_from,
)
from detcli.cli.pipes import while_read
from detcli.cli.tune_report import print_classes, print_settings
from detcli.errors import DetcliError, suggest
from detcli.files.guard import check_target


def command(
    source: ConfigOption,
    annotations: AnnotationsOption,
    inputs: InputsArgument = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write the tuned config.")
    ] = None,
    methods: Annotated[
        list[str] | None,
        typer.Option("--method", metavar="METHOD", help=f"Try only this NMS method: {', '.join(METHODS)}. Repeatable."),
    ] = None,
    per_class: Annotated[
        bool, typer.Option("--per-class", help="Keep the NMS settings, and find a score threshold for each class.")
    ] = False,
    precision: Annotated[
        float | None,
        typer.Option(
            min=0.01, max=1, metavar="SHARE", help="With --per-class: aim for this precision, not the best F1."
        ),
    ] = None,
    min_objects: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help=f"With --per-class: skip classes with fewer objects. Default: {MIN_OBJECTS}."
        ),
    ] = None,
    show_all: Annotated[bool, typer.Option("--all", help="List every setting, or every class.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a config that exists.")] = False,
    settings: SetOption = None,
    images: ImagesOption = None,
    sizes: SizesOption = None,
    pattern: PatternOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the NMS settings with the best mAP, or a score threshold for each class, from the saved tensors."""
    if per_class and methods:
        raise DetcliError("--per-class keeps the config's NMS method.", "tune with --method first, then --per-class.")
    if not per_class and (precision is not None or min_objects):
        raise DetcliError("--precision and --min-objects need --per-class.", "add --per-class.")
    chosen = [method.strip().lower() for method in methods or ()]
    for method in chosen:
        if method not in METHODS:
            raise DetcliError(f'--method: tune has no method "{method}".', suggest(method, METHODS))
    config = config_from(source, settings, inputs, images, sizes, pattern)
    if output is not None:
        check_target(output, overwrite, [annotations, *config.input.path])
    truth = GroundTruth(annotations)
    with _progress() as progress:
        tuning = (
            tune_classes(config, truth, precision, min_objects or MIN_OBJECTS, progress)
            if per_class
            else tune(config, truth, chosen, progress)
        )
    for frame in tuning.failed:
        terminal.error(DetcliError(f'frame "{frame.id}" is skipped: {frame.error}'))
    for warning in tuning.warnings:
        terminal.warn(warning)
    with while_read():
        if as_json:
            terminal.print_json(tuning)
        elif isinstance(tuning, ClassTuning):
            print_classes(tuning, show_all)
        else:
            print_settings(tuning, show_all)
    if output is None:
        terminal.note("pass --output FILE to write the tuned config")
    elif tuning.keeps_own and chosen and config.nms.method not in chosen:
        hint = f"to take that loss, add --set nms.method={chosen[0]}."
        terminal.error(DetcliError(f"{output} was not written: {config.nms.method} NMS, your own, is better.", hint))
        raise typer.Exit(1)
    else:
        save_tuned(output, source, config, tuning)
        terminal.note(f"wrote {output}" + (", with your own settings" if tuning.keeps_own else ""))
    raise typer.Exit(1 if tuning.failed else 0)


@contextmanager
def _progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console

    with Console(stderr=True).status("reading the frames") as status:
        yield status.update
