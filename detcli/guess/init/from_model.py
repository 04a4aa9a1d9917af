"""What a model's graph proves, as the start of a config."""

from collections.abc import Sequence
from copy import deepcopy

from detcli.config.schema import Input
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.guess import known
from detcli.guess.boxes.families import family_of
from detcli.guess.init.pairing import Dump
from detcli.importers.draft import Draft, lookup
from detcli.importers.formats import import_file
from detcli.importers.saving import config_of
from detcli.models.outline import outline_of
from detcli.models.proof import Prover


def open_model(path: str, size: Size | None) -> Prover | Draft:
    """Return a model's prover. Of a model that cannot be run here, return what its file states."""
    try:
        return Prover(path, size)
    except DetcliError as error:
        draft = import_file(path, size)
        draft.warn("not_checked", f"detcli could not try the graph of {error.message}")
        return draft


def start_from(prover: Prover, tensors: Sequence[str] = (), frames: Input | None = None) -> Draft:
    """Return the config for these tensors, or for those in a dump, or else for the model's outputs.

    Where the graph has no decode, it is an outline for the search.
    """
    dump = Dump(frames) if frames else None
    names = list(tensors or (dump and dump.tensors_of(prover)) or prover.outputs)
    proof = prover.config_for(names)
    if proof.draft:
        draft = proof.draft
        draft.verdict, draft.warnings = proof.verdict, [*draft.warnings, *proof.findings]
        with_usual_settings(draft, prover)
    elif "decode" in prover.stated.tree and names == prover.outputs:
        draft = deepcopy(prover.stated)
    else:
        draft = outline_of(prover, names)
    if dump:
        dump.rename(draft, prover)
    return draft


def with_usual_settings(draft: Draft, prover: Prover) -> None:
    """Assume what neither the graph nor the description holds, from the family of the model's decode."""
    if not lookup(draft.tree, "model.resize"):
        family = family_of(config_of(prover.cut().draft or draft).decode)
        resize = "stretch" if prover.tail.queries else family.resize
        reason = f"{resize} is assumed, as usual for this kind of detector; the model's file does not say"
        draft.assume("model.resize", resize, reason, "not_in_graph")
    if prover.oracle and not lookup(draft.tree, "model.labels") and "decode" not in prover.stated.tree:
        classes = prover.oracle.rows.classes.tolist()
        classes = classes[1:] if len(classes) == known.COCO_CATEGORIES else classes
        if len(classes) in known.LABELS:
            draft.assume("model.labels", known.LABELS[len(classes)], "assumed from the number of classes alone.")
            draft.set("model", {"label_offset": -classes[0]} if classes[0] else {})
