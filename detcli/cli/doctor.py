"""`detcli doctor`"""

from typing import TYPE_CHECKING, Annotated

import typer

from detcli.cli import options, terminal
from detcli.cli.pipes import while_read
from detcli.errors import plural

if TYPE_CHECKING:
    from detcli.guess.doctor.doctor import Report

_VERDICTS = {
    "verified": "the config gives the model's own rows. No graph holds the resize mode or the preprocessing.",
    "likely": "nothing in the model's graph speaks against the config, but it does not prove all of it.",
    "doubtful": "the model's graph does not prove the config.",
    "wrong": "the config does not fit the model or the tensors.",
}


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
            terminal.print_json(({"verdict": report.verdict} if report.verdict else {}) | {"findings": report.findings})
        else:
            _show(report, reference is not None)
    if any(finding.is_error for finding in report.findings):
        raise typer.Exit(1)


def _show(report: "Report", referenced: bool) -> None:
    from detcli.config.flow import as_options
    from detcli.guess.checks.findings import Fix

    for finding in report.findings:
        terminal.say(f"{finding.severity}: {finding.message}")
        if finding.fix:
            terminal.say(f"  fix: {as_options(finding.fix)}")
        terminal.say()
    errors = [finding for finding in report.findings if finding.is_error]
    frames = f" in {plural(report.frames, 'frame')}" if report.frames else ""
    terminal.say(f"{plural(len(errors), 'error') if errors else 'No errors'}{frames}.")
    fixes: list[Fix] = [finding.fix for finding in errors if finding.fix]
    if len(fixes) > 1:
        terminal.say(f"All the fixes: {as_options({key: value for fix in fixes for key, value in fix.items()})}")
    if any(finding.fix is None for finding in errors):
        terminal.say("An error without a fix can hide others: run doctor again when it is fixed.")
    if report.verdict:
        terminal.say(f"{report.verdict}: {_VERDICTS[report.verdict]}")
    elif not errors and not referenced:
        terminal.say(
            "Only --reference can check the letterbox, the anchors' sizes, the class offset and the NMS settings."
        )
