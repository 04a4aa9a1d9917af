"""The tuned settings, as a config that extends the user's."""

from detcli.analysis.tune.choice import Tuning
from detcli.analysis.tune.per_class import ClassTuning
from detcli.config.loading import load_config, override
from detcli.config.overrides import Tree, to_plain
from detcli.config.schema import Config
from detcli.importers.config_text import write_config


def save_tuned(path: str, source: str, config: Config, tuning: Tuning | ClassTuning) -> None:
    """`config` is `source` with the command line's overrides, which are kept, as is the input."""
    settings: Tree
    if tuning.keeps_own:
        settings, header = {}, f"On {tuning.frames:,} frames, detcli tune found nothing that is surely better."
    elif isinstance(tuning, Tuning):
        settings, header = tuning.best.set, _header(tuning)
    else:
        settings, header = tuning.set, _class_header(tuning)
    winner, base = to_plain(override(config, settings)), to_plain(load_config(source))
    base.pop("input", None)  # not inherited; nor is the output's path, which holds the untuned results
    for tree in (base, winner):
        tree.get("output", {}).pop("path", None)
    if "-" in config.input.path:
        del winner["input"]["path"]
    write_config(path, {"version": 1, "extends": source} | _changes(base, winner), header=header)


def _changes(base: Tree, wanted: Tree) -> Tree:
    """Return the layer that turns `base` into `wanted`."""
    if base.get("type") != wanted.get("type"):
        return wanted
    layer: Tree = {name: None for name, value in base.items() if name not in wanted and value != {}}
    for name, value in wanted.items():
        if value != base.get(name, {}):
            both = isinstance(value, dict) and isinstance(base.get(name), dict)
            layer[name] = _changes(base[name], value) if both else value
    return layer


def _header(tuning: Tuning) -> str:
    before, best, held_out = tuning.baseline, tuning.best, tuning.held_out
    lines = [f"Chosen by detcli tune on {tuning.frames:,} frames. AP went from {before.AP:.3f} to {best.AP:.3f}."]
    if held_out:
        lines.append(f"The gain on held-out frames was {held_out.gain:+.3f}.")
    if best.best_f1_threshold is not None:
        lines.append(f"AP favours a low score threshold. F1 is best with a threshold of {best.best_f1_threshold:.3g}.")
    return "\n".join(lines)


def _class_header(tuning: ClassTuning) -> str:
    header = f"Chosen by detcli tune --per-class on {tuning.frames:,} frames, for {tuning.goal}."
    if held_out := tuning.held_out:
        header += f"\nThe gain in {tuning.measure} on held-out frames was {held_out.gain:+.3f}."
    return header
