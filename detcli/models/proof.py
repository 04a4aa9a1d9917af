"""The config for any of a model's tensors, learned from the model's own tail and checked against it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from detcli.config.convert import convert
from detcli.config.values import Quantization, Size
from detcli.errors import DetcliError
from detcli.importers.draft import Draft, lookup, tensor_entries
from detcli.importers.formats import import_file
from detcli.importers.notes import Note
from detcli.models.fitting.drafts import (
    apply_selection,
    assume_nms,
    finish,
    for_finished_outputs,
    mark_photo_pixels,
    without_decode,
)
from detcli.models.fitting.fit import NoFitError, fit_config
from detcli.models.fitting.selection import Selection, fit_selection
from detcli.models.graphs.loading import load_graph
from detcli.models.tail.cuts import early_cuts, unrelated
from detcli.models.tail.oracle import Oracle
from detcli.models.tail.reference import Reference, read_reference
from detcli.models.tail.rows import Quantity, Rows
from detcli.models.tail.tail import Tail
from detcli.models.tail.tracing import Tracer
from detcli.models.tail.verifying import checking_samples, verify
from detcli.verdict import Verdict


class Proof(Struct, frozen=True, kw_only=True):
    """What is known of the config for some tensors."""

    tensors: list[str]
    verdict: Verdict
    draft: Draft | None = None
    differences: dict[Quantity, float | None] = {}  # the largest, from the tail's own rows
    findings: list[Note] = []


class Prover:
    """A model at one input size. `graph` lists and runs its tensors, and `tail` has its heads."""

    def __init__(self, path: str, size: Size | None = None) -> None:
        self.graph = load_graph(path)
        self.stated = import_file(path, size)
        self.size = convert(lookup(self.stated.tree, "model.input_size"), Size)
        try:
            self.tail = Tail(self.graph, self.size)
        except DetcliError as error:
            raise error.within(path) from None
        self.tracer = Tracer(self.tail)
        self.oracle: Oracle | None = None  # None until it is known how the tail's ends are decoded
        self.selection: Selection | None = None
        self._proofs: dict[tuple[str, ...], Proof] = {}
        with suppress(DetcliError):  # a tail that cannot be run on probes proves nothing
            self._read_tail()

    def _read_tail(self) -> None:
        tail, start = (
            self.tail,
            without_decode(self.stated, os.path.basename(self.graph.files[0]), has_own_nms=bool(self.tail.finished)),
        )
        if not tail.heads:
            return
        reference = None if self.graph.roles else read_reference(tail, self.tracer, start)
        if reference is None and tail.finished and not self.graph.roles:
            tail.let_all_rows_through()
            self.tracer = Tracer(tail)
            reference = read_reference(tail, self.tracer, start)
        if reference:
            assume_nms(reference.draft, bool(tail.queries))
            self._adopt(reference)
        elif "decode" in self.stated.tree:
            self.follow(self.stated)

    def follow(self, draft: Draft) -> None:
        """Take a config for some of the model's tensors as right, where the graph itself has no decode."""
        names = [entry.get("name", "") for _, entry in tensor_entries(draft.tree)]
        if all(map(self.tail.knows, names)):
            draft = deepcopy(draft)
            draft.override({"tensors.ignore": None})
            with suppress(DetcliError):  # it reads rows that the cells do not have
                self._adopt(Reference(draft, {name: (self.tail.own_name(name), None) for name in names}))

    def _adopt(self, reference: Reference) -> None:
        self.oracle = Oracle(self.tail, self.tracer, reference)
        vars(self).pop("_early_cut", None)
        self._proofs.clear()
        if self.tail.finished:
            self.selection = fit_selection(self.oracle, is_stated=bool(self.graph.roles))
        if self.selection:
            apply_selection(reference.draft, self.selection)
            is_proof = reference.is_proof or (reference.is_whole and "boxes" in self.selection.form.fields)
            self.oracle = Oracle(self.tail, self.tracer, replace(reference, is_proof=is_proof))

    @property
    def outputs(self) -> list[str]:
        """The tensors that `run` saves: the outputs, or those that a post-processing operator takes."""
        return list(self.graph.roles or self.graph.outputs)

    def quantization(self, name: str) -> Quantization | None:
        return None if name in self.tail.squashed else self.graph.quantization(self.graph.roles.get(name, name))

    def cut(self) -> Proof:
        """Return the earliest cut that a config can follow, and that config."""
        if self.oracle is None:
            return self.config_for(self.tail.heads)
        if self._early_cut.draft:
            return self._judged(deepcopy(self._early_cut))
        late = self.config_for(list(dict.fromkeys([*self.oracle.reference.names, *unrelated(self.oracle)])))
        late = late if late.draft else self.config_for(self.graph.outputs)
        if late.draft is None:
            return self._early_cut
        kept = Note("kept_in_model", "that step stays in the model, which is cut after it. --tensor cuts it earlier.")
        return replace(late, verdict="doubtful", findings=[*self._early_cut.findings, kept, *late.findings])

    def config_for(self, names: Sequence[str]) -> Proof:
        """Return the config for a cut at these tensors. It has no draft if none is known, or none can express it."""
        if self.oracle is None:
            note = Note("no_decode", "the graph does not decode its boxes, so it cannot show how they are coded.")
            return Proof(tensors=list(names), verdict="doubtful", findings=[note])
        if any(name in self.tail.finished for name in names):
            return self._judged(self._finished(names))
        if outside := [name for name in names if not self.tail.knows(name)]:
            message = f'"{outside[0]}" lies before a learned layer, or within NMS, so no config can do the rest.'
            return Proof(
                tensors=list(names), verdict="wrong", findings=[Note("inexpressible", message, {"part": "tensors"})]
            )
        return self._judged(self._fitted(names))

    @cached_property
    def _early_cut(self) -> Proof:
        """The first of the early cuts that has a config, or else the very first."""
        assert self.oracle
        cuts = early_cuts(self.oracle)
        first = self._fitted(next(cuts))
        for proof in () if first.draft else map(self._fitted, cuts):
            if proof.draft:
                message = "the heads' own activations or scales stay in the model, since no config has them."
                return replace(proof, findings=[Note("kept_in_model", message)])
        return first

    def _fitted(self, names: Sequence[str]) -> Proof:
        """Return a copy, since callers change the draft."""
        if (key := tuple(names)) not in self._proofs:
            self._proofs[key] = self._fit(names)
        return deepcopy(self._proofs[key])

    def _fit(self, names: Sequence[str]) -> Proof:
        """Fit a config, and compare it with the tail on other probes."""
        assert self.oracle
        samples = checking_samples(self.oracle, names)
        try:
            draft = fit_config(self.oracle, names, samples)
            finish(draft, self.quantization, names)
            found = verify(self.oracle, Rows.of(draft, samples[0].arrays), samples)
            if failed := [quantity for quantity, difference in found.items() if not difference.is_allowed]:
                raise NoFitError(failed[0])
        except NoFitError as error:
            return Proof(tensors=list(names), verdict="wrong", findings=[_inexpressible(error.quantity)])
        differences = {quantity: difference.largest for quantity, difference in found.items()}
        return Proof(tensors=list(names), verdict="verified", draft=draft, differences=differences)

    def _finished(self, names: Sequence[str]) -> Proof:
        assert self.oracle
        draft = self.selection and for_finished_outputs(
            self.oracle.reference, self.selection, len(self.oracle.rows.classes)
        )
        if not (draft and {entry["name"] for _, entry in tensor_entries(draft.tree)} <= set(names)):
            return Proof(tensors=list(names), verdict="wrong", findings=[_inexpressible(None)])
        finish(draft, self.quantization, names)
        return Proof(tensors=list(names), verdict="verified", draft=draft)

    def _judged(self, proof: Proof) -> Proof:
        """A config that reproduces the reference is only as sure as that is."""
        assert self.oracle
        if proof.draft is None:
            return proof
        mark_photo_pixels(proof.draft, self.tail.sized)
        if self.tail.finished and not self.selection:
            message = "no NMS or top-k of a config gives the model's own outputs, so `nms` is not the model's."
            note = Note("inexpressible", message, {"part": "nms"})
            return replace(proof, verdict="doubtful", findings=[*proof.findings, note])
        # Boxes that follow from their codes by no known decode may be in a form that we have mistaken for another.
        is_proven = self.oracle.reference.is_proof and self._early_cut.draft is not None
        return proof if is_proven else replace(proof, verdict="likely")


def _inexpressible(part: Quantity | None) -> Note:
    if part is None:
        message = "these tensors lack a part of the model's rows, or hold them in a layout that no config can read."
        return Note("inexpressible", message, {"part": "tensors"})
    name = part.replace("_", " ")
    return Note("inexpressible", f"the tail computes its {name} in a way that no config can express.", {"part": part})
