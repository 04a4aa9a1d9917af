"""`detcli doctor`"""

from typing import TYPE_CHECKING, Annotated

import typer

from detcli.cli import options, terminal
from detcli.cli.pipes import while_read
from detcli.cli.verdicts import verdict_fields, verdict_line
from detcli.errors import plural
from detcli.verdict import passes

if TYPE_CHECKING:
    from detcli.guess.doctor.doctor import Report


def command(
    config: options.ConfigOption,
    inputs: options.InputsArgument = None,
    reference: Annotated[
        str | None,
        typer.Option(metavar="RESULTS", help="Trusted detections for a few frames: JSON Lines or COCO results."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option("--model", metavar="MODEL", help="An .onnx or .tflite file, whose graph the config must match."),
    ] = None,
    settings: options.SetOption = None,
    images: options.ImagesOption = None,
    sizes: options.SizesOption = None,
    pattern: options.PatternOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Check a config against data or its model: what is wrong, and the setting that fixes it."""
    from detcli.guess.doctor.doctor import diagnose

    report = diagnose(options.config_from(config, settings, inputs, images, sizes, pattern), reference, model)
    with while_read():
        if as_json:
            terminal.print_json(verdict_fields(report.judgement) | {"findings": report.findings})
        else:
            _show(report)
    if not passes(report.judgement.verdict):
        raise typer.Exit(1)


def _show(report: "Report") -> None:
    from detcli.config.flow import as_options
    from detcli.guess.checks.findings import Fix

    for finding in report.findings:
        terminal.say(f"{finding.severity}: {finding.message}")
        if finding.fix:
            terminal.say(f"  fix: {as_options(finding.fix)}")
        terminal.say()
    errors = [finding for finding in report.findings if finding.is_error]
    if report.frames:
        terminal.say(f"Examined {plural(report.frames, 'frame')}.")
    fixes: list[Fix] = [finding.fix for finding in errors if finding.fix]
    if len(fixes) > 1:
        terminal.say(f"All the fixes: {as_options({key: value for fix in fixes for key, value in fix.items()})}")
    if any(finding.fix is None for finding in errors):
        terminal.say("An error without a fix can hide others: run doctor again when it is fixed.")
    terminal.say(verdict_line(report.judgement, "doctor"))
