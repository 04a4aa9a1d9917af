"""detcli compare A B --config C"""

from detcli.analysis.quantization.effects import MIN_SCORE, Change
from detcli.analysis.quantization.report import Costs, TensorReport
from detcli.cli import terminal
from detcli.cli.compare_report import verdict
from detcli.cli.progress import Failures
from detcli.errors import plural

_FAILURES_SHOWN = 20  # the JSON has them all


def tell_costs(costs: Costs) -> None:
    Failures(_FAILURES_SHOWN).tell(costs.failed)
    for note in costs.notes:
        terminal.note(note, "note", "bold")


def print_costs(costs: Costs) -> None:
    def share(value: float | None) -> str:
        return "-" if value is None else "<0.01%" if 0 < value < 1e-4 else f"{value * 100:.3g}%"

    def counts(change: Change) -> list[int]:
        return [change.changed, change.lost, change.new]

    def row(each: TensorReport) -> list[object]:
        values = [f"{each.rms_error:.3g}", f"{each.max_error:.3g}", share(each.saturated), share(each.clipped)]
        loss = [f"{value:.3f}" for value in each.AP_loss.values()]
        return [each.name, "+".join(each.roles), each.dtype, *values, *counts(each), *loss]

    if unrelated := [each for each in costs.findings if each.cause == "unrelated" and not each.tensor]:
        terminal.say(f"A and B differ. {unrelated[0].message}")  # the figures would mean nothing
        return
    _print_verdict(costs)
    frames = plural(costs.frames, "frame")
    terminal.say(f"\nA has {plural(costs.detections, 'detection')} with a score of {MIN_SCORE} or more, in {frames}.")
    terminal.say("Each row shows what changes when only that tensor is taken from B.\n")
    headings = ["Tensor", "Role", "Type", "RMS error", "Largest", "At range ends", "Clipped", "Changed", "Lost", "New"]
    total: list[object] = ["all", *[""] * 6, *counts(costs.all_tensors)]
    headings += ["AP lost" if kind == "box" else f"{kind.title()} AP lost" for kind in costs.AP_a]
    total += [f"{value - costs.AP_b[kind]:.3f}" for kind, value in costs.AP_a.items()]
    terminal.print_table(headings, [*map(row, costs.tensors), *([total] if len(costs.tensors) > 1 else [])])
    if ap := costs.comparison.AP:
        lines = [f"{kind.title()} AP is {ap.a[kind]:.3f} for A and {ap.b[kind]:.3f} for B." for kind in ap.a]
        terminal.say("\n" + "\n".join([*lines, *filter(None, [ap.caveat()])]))


def _print_verdict(costs: Costs) -> None:
    if costs.comparison.agree and costs.findings:
        terminal.say("A and B differ: the detections keep to their limits, but a tensor is at fault.")
    else:
        terminal.say(verdict(costs.comparison))
    if costs.agree:
        terminal.say("No tensor is at fault.")
    for finding in costs.findings:
        terminal.say(finding.message)
    for pattern in costs.comparison.patterns:
        terminal.say(f"There is a pattern: {pattern.message}.")
