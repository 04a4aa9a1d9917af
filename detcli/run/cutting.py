"""A model into the part that a vendor's compiler gets, and the config for the rest."""

import os
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from detcli.config.loading import load_config
from detcli.config.overrides import to_plain
from detcli.config.schema import Preprocess
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.files.writing import filling, replacing
from detcli.guess.init.from_model import with_usual_settings
from detcli.importers.draft import Draft, lookup, tensor_entries
from detcli.importers.notes import Note
from detcli.importers.saving import save_draft
from detcli.models.checking import check_config
from detcli.models.describing import End, ends_of, run_to
from detcli.models.proof import Proof, Prover
from detcli.models.tail.heads import find_tensors
from detcli.run.from_photos import NoRecipeError
from detcli.run.without_dump import from_photos
from detcli.verdict import passes

_CONFIG = "config.yaml"
_FROM_PHOTOS = ("preprocess", "model.resize")


class Cut(Struct, frozen=True):
    prover: Prover
    proof: Proof
    ends: list[End]
    files: list[str]


def cut_model(
    path: str, folder: str, size: Size | None, tensors: Sequence[str], images: str | None, overwrite: bool
) -> Cut:
    """Write the cut model and its config. `images` show the preprocessing, and any decode that the graph lacks."""
    prover = Prover(path, size)
    proof = _prove(path, prover, find_tensors(prover.graph, tensors), images)
    if not proof.tensors:
        raise DetcliError(f"{path}: found no learned layer, so there is nothing to cut after.", "name a --tensor.")
    arrays, names = run_to(prover, proof.tensors), [f"model{os.path.splitext(path)[1].lower()}"]
    shapes = prover.tail.feed | {name: array for name, array in arrays.items() if prover.tail.knows(name)}
    with filling(folder, outdated=[_CONFIG]) as scratch:  # an earlier config was for another model
        with replacing(os.path.join(scratch, names[0])) as file:
            file.write(prover.graph.cut(list(arrays), shapes))
        if proof.draft:
            proof.draft.header = f"For {names[0]}, which `detcli cut` made from {os.path.basename(path)}."
            names += map(os.path.basename, save_draft(proof.draft, os.path.join(scratch, _CONFIG), overwrite))
            proof = _as_written(prover, proof, os.path.join(scratch, _CONFIG))
    return Cut(prover, proof, ends_of(prover, arrays), [os.path.join(folder, name) for name in names])


def _prove(path: str, prover: Prover, tensors: list[str], images: str | None) -> Proof:
    is_guessed, searched, notes = prover.oracle is None, None, list[Note]()
    if is_guessed or images:
        try:
            searched = search_photos(path, prover, images)
        except NoRecipeError as error:
            notes.append(
                Note("does_not_fit", f"{error.message} To go on, {error.hint}" if error.hint else error.message)
            )
    if searched and is_guessed:
        prover.follow(searched)
    proof = prover.config_for(tensors) if tensors else prover.cut()
    if searched and prover.oracle is None and not tensors:
        kept = Note("kept_in_model", "the config's rows cannot be followed back to the heads, so the tail stays.")
        names = [entry["name"] for _, entry in tensor_entries(searched.tree)]
        proof = Proof(tensors=names, verdict="doubtful", draft=searched, findings=[kept])
    if proof.draft and searched:
        proof = with_search(proof, proof.draft, searched, is_guessed)
    if proof.draft:
        with_usual_settings(proof.draft, prover)
    return replace(proof, findings=[*proof.findings, *notes])


def search_photos(
    path: str, prover: Prover, images: str | None, facts: Mapping[str, object] = {}, likely: Preprocess | None = None
) -> Draft:
    """A tail's NMS would hide most rows from the search, so it gets the tensors before that."""
    tail = prover.tail
    ends = [name for name in tail.ends if tail.knows(name)] if tail.finished and not prover.oracle else []
    return from_photos(path, images, {"model.input_size": to_plain(prover.size), **facts}, ends, prover, likely)


def with_search(proof: Proof, draft: Draft, searched: Draft, is_guessed: bool) -> Proof:
    """Take the preprocessing from the search, and its doubts too if the decode is from there."""
    marks = {key: note for key, note in searched.unknown.items() if key.startswith(_FROM_PHOTOS)}
    draft.override({key: lookup(searched.tree, key) for key in _FROM_PHOTOS})
    draft.unknown |= marks
    if not is_guessed or proof.verdict == "verified":
        return proof
    findings = [Note("no_decode", "the graph does not decode its boxes."), *proof.findings, *searched.warnings]
    draft.unknown |= searched.doubts
    verdict = proof.verdict if passes(searched.judgement.verdict) else searched.judgement.verdict
    return replace(proof, verdict=verdict, findings=findings)


def _as_written(prover: Prover, proof: Proof, path: str) -> Proof:
    """The verdict is that of the file, whose numbers are rounded."""
    if proof.verdict != "verified":
        return proof
    checked = check_config(prover, load_config(path))
    findings = proof.findings + [note for note in checked.findings if note not in proof.findings]
    return replace(proof, verdict=checked.verdict, differences=checked.differences, findings=findings)
