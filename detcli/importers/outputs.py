"""A model that states no post-processing, only its input and outputs, and how a config for it is completed."""

from collections.abc import Sequence

from detcli.config.overrides import Tree
from detcli.config.schema import Model
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.importers.draft import RARELY_STATED, STATED_SECTIONS, Draft, Output, lookup, tensor_entries
from detcli.importers.notes import Note
from detcli.importers.source import Source
from detcli.readers.labels.labels import likely_offset, load_labels
from detcli.readers.labels.sets import LABEL_SETS


def outline(source: Source, size: Size, outputs: Sequence[Output]) -> Draft:
    """Return a draft without a `decode`, which lists every output under `tensors.fused`."""
    if not outputs:
        raise DetcliError("the model has no outputs.")
    entries = [{"name": output.name} | output.stored for output in outputs]
    listing = "".join(f"\n  {output.title}" for output in outputs)
    draft = Draft(tree={}, header=f"From {source.name}, which states no post-processing. Its outputs:{listing}")
    draft.set("model.input_size", size)
    draft.set("tensors.fused", entries)
    draft.outputs = tuple(outputs)
    return draft


def apply_outline(draft: Draft, base: Draft) -> None:
    """Put what the model's file states into a config that was found for its outputs."""
    if "decode" in base.tree:
        return
    if "labels" in base.tree["model"]:
        draft.tree["model"].pop("label_offset", None)
    for key, value in base.tree["model"].items():
        draft.override({f"model.{key}": value})
    usual = {key: value for key, value in (draft.tree.get("preprocess") or {}).items() if key in RARELY_STATED}
    for key in STATED_SECTIONS[1:]:
        if key in base.tree:
            draft.override({key: None})
            draft.set(key, base.tree[key])
    if usual:
        draft.set("preprocess", usual | draft.tree["preprocess"])
    # The note that labels are missing does not hold where some were assumed.
    has_labels = bool(lookup(draft.tree, "model.labels"))
    draft.unknown |= {key: note for key, note in base.unknown.items() if key != "model.labels" or not has_labels}
    outputs = {output.name: output for output in base.outputs}
    for key, entry in tensor_entries(draft.tree):
        output = outputs.get(entry.get("name", ""))
        if output and output.quantization:
            draft.override({f"{key}.quantization": output.quantization})
        if output and output.activation and key.startswith(("tensors.scores", "tensors.fused")):
            _apply_activation(draft, output.activation)
    ignore_others(draft, base.outputs)
    draft.header = "\n".join(dict.fromkeys(f"{base.header}\n{draft.header}".strip().split("\n")))
    draft.warnings += [warning for warning in base.warnings if warning not in draft.warnings]


def ignore_others(draft: Draft, outputs: Sequence[Output]) -> None:
    """List the outputs that have no role under `tensors.ignore`, and say so."""
    ignored = lookup(draft.tree, "tensors.ignore") or []
    ignored = [ignored] if isinstance(ignored, str) else ignored
    known = {*ignored, *(entry.get("name") for _, entry in tensor_entries(draft.tree))}
    if others := [output for output in outputs if output.name not in known]:
        reason = f"detcli found no use for {', '.join(output.title for output in others)}; the results leave it out."
        draft.assume("tensors.ignore", [*ignored, *(output.name for output in others)], reason, "no_role")


def unread_outputs(names: Sequence[str], layer: str) -> list[Note]:
    """Return a warning for the outputs that a model has beside its post-processing layer."""
    warning = f"the config leaves out the model's other outputs, which do not go through {layer}: {', '.join(names)}."
    return [Note("no_role", warning, {"names": list(names)})] if names else []


def _apply_activation(draft: Draft, activation: str) -> None:
    """The graph settles only what a dump's values have not."""
    if "scores.activation" not in draft.unknown:
        return
    if activation != "unknown":
        draft.override({"scores.activation": activation})
        draft.comments["scores.activation"] = "the model applies it" if activation == "none" else "as in the model"
        return
    scores = draft.tree.get("scores") or {}
    usual = "softmax" if scores.get("background") is not None else "sigmoid"
    likely = usual if scores.get("activation", "none") == "none" else scores["activation"]
    draft.assume("scores.activation", likely, "the model gives logits, but does not say if sigmoid or softmax follows.")


def label_settings(names: Sequence[str], classes: Sequence[int] = ()) -> Tree:
    """Return the `model` keys for a model's own labels; a built-in set where they are one, for its category ids."""
    labels = load_labels(Model(input_size=Size(1, 1), labels=tuple(names)))
    offset = likely_offset(labels, classes, {}) or 0
    source: object = list(names)
    for name, (builtin, _) in LABEL_SETS.items():
        skipped = len(names) - len(builtin)  # a background's line
        if 0 <= skipped <= offset and labels.names[skipped:] == builtin:
            source, offset = name, offset - skipped
    return {"labels": source} | ({"label_offset": offset} if offset else {})
