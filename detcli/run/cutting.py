"""A model into the part that a vendor's compiler gets, and the config for the rest."""

import os
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from detcli.config.loading import load_config
from detcli.config.overrides import to_plain
from detcli.config.values import Quantization, Size
from detcli.files.guard import check_replacing
from detcli.files.writing import filling, replacing
from detcli.guess.init.from_model import with_usual_settings
from detcli.importers.draft import Draft, tensor_entries
from detcli.importers.notes import Note
from detcli.importers.saving import save_draft
from detcli.models.checking import check_config
from detcli.models.proof import Proof, Prover
from detcli.models.tail.heads import find_tensors
from detcli.run.from_photos import NoRecipeError, Request, configure
from detcli.run.photo_set import PhotoSet
from detcli.samples import SAMPLE_PHOTOS

CONFIG = "config.yaml"
_DOUBTS = ("estimated_anchors", "close_rival", "poor_fit")  # of a search, about the boxes
_FROM_PHOTOS = ("preprocess", "model.resize")


class End(Struct, frozen=True):
    """A tensor at which the model was cut."""

    name: str
    node: str  # the one that computes it, before any quantisation
    shape: tuple[int, ...]
    dtype: str
    quantization: Quantization | None


class Cut(Struct, frozen=True):
    prover: Prover
    proof: Proof
    ends: list[End]
    files: list[str]


def cut_model(
    path: str, folder: str, size: Size | None, tensors: Sequence[str], images: str | None, overwrite: bool
) -> Cut:
    """Write the cut model and its config. `images` show the preprocessing, and any decode that the graph lacks."""
    photos = PhotoSet([images]) if images else None
    prover = Prover(path, size)
    proof = _proof(path, prover, find_tensors(prover.graph, tensors), photos)
    graph, names = prover.graph, [prover.graph.roles.get(name, name) for name in proof.tensors]
    arrays = graph.load(names)(prover.tail.feed)
    fixed = {name: array for name, array in arrays.items() if prover.tail.knows(name)}
    model, files = f"model{os.path.splitext(path)[1].lower()}", []
    with filling(folder) as scratch:
        with replacing(os.path.join(scratch, model)) as file:
            file.write(graph.cut(names, prover.tail.feed | fixed))
        if proof.draft:
            proof.draft.header = _header(path, model, proof)
            files = [
                os.path.basename(each) for each in save_draft(proof.draft, os.path.join(scratch, CONFIG), overwrite)
            ]
            proof = _as_written(prover, proof, os.path.join(scratch, CONFIG))
        else:
            check_replacing([os.path.join(folder, CONFIG)])
    if not proof.draft and os.path.isfile(os.path.join(folder, CONFIG)):
        os.remove(os.path.join(folder, CONFIG))  # it was that of the model that has now been replaced
    ends = [
        End(name, graph.node_name(name), array.shape, array.dtype.name, graph.quantization(name))
        for name, array in arrays.items()
    ]
    return Cut(prover, proof, ends, [os.path.join(folder, name) for name in (model, *files)])


def _proof(path: str, prover: Prover, tensors: list[str], photos: PhotoSet | None) -> Proof:
    is_guessed, searched, notes = prover.oracle is None, None, []
    if is_guessed or photos:
        try:
            searched = _search(path, prover, photos or PhotoSet([SAMPLE_PHOTOS]))
        except NoRecipeError as error:
            notes.append(Note("does_not_fit", f"the photos show no config either: {error.message}"))
    if searched and is_guessed:
        prover.follow(searched)
    proof = prover.config_for(tensors) if tensors else prover.cut()
    if searched and prover.oracle is None and not tensors:  # the tail mixes its cells, so it all stays in the model
        kept = Note("kept_in_model", "the tail cannot be followed back to its heads, so it stays in the model.")
        names = [entry["name"] for _, entry in tensor_entries(searched.tree)]
        proof = Proof(tensors=names, verdict="doubtful", draft=searched, findings=[kept])
    if proof.draft and searched:
        _take_preprocessing(proof.draft, searched)
    if proof.draft:
        with_usual_settings(proof.draft, prover)
    if is_guessed and proof.verdict != "verified":
        proof = _as_guessed(proof, has_photos=photos is not None)
    return replace(proof, findings=[*proof.findings, *notes])


def _search(path: str, prover: Prover, photos: PhotoSet) -> Draft:
    """A tail's NMS would hide most rows from the search, so it gets the tensors before that."""
    tail, overrides = prover.tail, {"model.input_size": to_plain(prover.size)}
    ends = [name for name in tail.ends if tail.knows(name)] if tail.finished and not prover.oracle else []
    return configure(Request(model=path, photos=photos, source=None, overrides=overrides, tensors=ends))[1]


def _take_preprocessing(draft: Draft, searched: Draft) -> None:
    for key in _FROM_PHOTOS:
        section, _, name = key.partition(".")
        draft.override({key: searched.tree[section].get(name) if name else searched.tree[section]})
    draft.unknown |= {key: note for key, note in searched.unknown.items() if key.startswith(_FROM_PHOTOS)}


def _as_guessed(proof: Proof, has_photos: bool) -> Proof:
    doubts = [note for note in proof.draft.unknown.values() if note.code in _DOUBTS] if proof.draft else []
    findings = list(proof.findings)
    if proof.draft:
        findings.insert(
            0, Note("no_decode", "the graph does not decode its boxes, so the decode is worked out from photos.")
        )
    if not has_photos:
        findings.append(
            Note(
                "sample_photos",
                "only detcli's sample photos were tried. Add --images DIR, with photos of what the model detects.",
            )
        )
    is_doubtful = proof.verdict == "likely" and (doubts or not has_photos)
    return replace(proof, verdict="doubtful" if is_doubtful else proof.verdict, findings=findings)


def _as_written(prover: Prover, proof: Proof, path: str) -> Proof:
    """The verdict is that of the file, whose numbers are rounded."""
    if proof.verdict != "verified":
        return proof
    checked = check_config(prover, load_config(path))
    return replace(
        proof, verdict=checked.verdict, differences=checked.differences, findings=proof.findings + checked.findings
    )


def _header(path: str, model: str, proof: Proof) -> str:
    return f"For {model}, which `detcli cut` made from {os.path.basename(path)}. CHECK marks what that does not show."
