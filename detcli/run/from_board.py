"""The config for a board's dump, from the float model and the photos."""

from collections.abc import Mapping
from typing import get_args

import numpy as np
from msgspec.structs import replace

from detcli.config.changes import plain
from detcli.config.overrides import Tree, apply_overrides, to_plain
from detcli.config.values import Quantization
from detcli.errors import DetcliError
from detcli.guess.init.from_model import open_model, with_usual_settings
from detcli.guess.init.from_reference import fit_draft
from detcli.guess.init.init import apply_settings, frames_of, make_draft, review, stated_size, within
from detcli.importers.draft import Draft, tensor_entries
from detcli.importers.saving import config_of
from detcli.models.network import photo_input
from detcli.models.proof import Proof, Prover
from detcli.models.twins.board import CONVINCING, RELATED, Board, NoPhotosError
from detcli.models.twins.entries import stored_entry
from detcli.models.twins.feeding import Feeding
from detcli.models.twins.scales import fit_scale
from detcli.models.twins.search import tamed
from detcli.models.ways import stated_input
from detcli.run.cutting import search_photos, with_search
from detcli.verdict import Verdict

_SAME_UNIT = 1.5  # the most by which the spreads of two float tensors differ
_SAME_SCALE = 0.1  # a quantised model's own scale is the board's if a fit comes this near
_FITTED = "fitted to the float model; --from the quantised model, or --set, gives the exact scale."


def from_board(path: str, overrides: Mapping[str, object], reference: str | None, output: str) -> Draft:
    """Where the values show no twins, the files are paired by their names and sizes, as without photos."""
    prover, frames, doubt = open_model(path, stated_size(overrides)), frames_of(None, overrides), None
    if isinstance(prover, Prover) and prover.tail.heads and not within(overrides, "tiles"):
        facts = within(overrides, "model") | within(overrides, "preprocess")
        stated = apply_overrides(stated_input(prover.stated), facts)
        try:
            board = Board(prover, frames, Feeding.of(photo_input(prover.graph.inputs), stated))
        except NoPhotosError as error:
            doubt = error.message
        else:
            if draft := _from_twins(path, prover, board, stated, facts, frames.images):
                apply_settings(draft, overrides)
                if reference:
                    return fit_draft(draft, overrides, frames, reference)
                if draft.verdict == "verified":  # the right config for collapsed scores still gives no detections
                    review(draft, frames)
                return draft
            doubt = board.doubt if board.verdict == "doubtful" else _no_config(board.strays)
    try:
        model = path if isinstance(prover, Draft) else prover
        draft = make_draft(overrides, model=model, reference=reference, output=output)
    except DetcliError as error:
        if not doubt:
            raise
        raise DetcliError(f"{doubt} Nor do the files' names and sizes settle it: {error.message}", error.hint) from None
    if doubt and not config_of(draft).tensors.has("class_ids"):  # finished detections have no twins
        draft.verdict = "wrong" if draft.judgement.verdict == "wrong" else "doubtful"
        draft.warnings = [note for note in draft.warnings if note.code != "does_not_fit"]  # the doubt is their cause
        draft.warn("unlike_model", f"{doubt} So the files are paired by their names and sizes alone.")
    return draft


def _no_config(strays: list[str]) -> str:
    others = f" These files follow no tensor: {', '.join(strays)}." if strays else ""
    return f"the dump does not hold all the tensors that a config needs.{others}"


def _from_twins(
    path: str, prover: Prover, board: Board, stated: Tree, facts: Mapping[str, object], images: str | None
) -> Draft | None:
    if board.has_moving_rows or not board.is_of_these_photos:
        return None
    fed, searched, is_guessed = board.feeding, None, prover.oracle is None
    if is_guessed or not {"channels", "mean", "std"} <= {*stated.get("preprocess", ())}:
        searched = search_photos(path, prover, images, {"model.resize": fed.model.resize, **facts}, fed.preprocess)
    if searched and is_guessed:
        prover.follow(searched)
    proof = _proof(prover, board)
    if not (draft := proof.draft):
        return None
    proof = with_search(proof, draft, searched, is_guessed) if searched else proof
    draft.verdict = max(proof.verdict, board.verdict, key=get_args(Verdict).index)
    draft.warnings += proof.findings
    draft.header = f"{draft.header}\nThe dump's files are matched to its tensors by their values.".strip()
    if board.verdict == "doubtful":
        draft.warn("unlike_model", board.doubt, likeness=board.likeness)
    _note_feeding(draft, board, stated)
    with_usual_settings(draft, prover)
    _name_files(draft, prover, board)
    return draft


def _proof(prover: Prover, board: Board) -> Proof:
    """Return the config for the twins. A file such as a score sum may resemble a tensor, so the least alike can go."""
    twins = sorted(board.twins.values(), key=lambda twin: -twin.likeness)
    related = sum(twin.likeness >= RELATED for twin in twins)
    for count in (*range(related, 0, -1), *range(related + 1, len(twins) + 1)):
        if (proof := prover.config_for([twin.tensor for twin in twins[:count]])).draft:
            return proof
    return Proof(tensors=[], verdict="wrong")


def _note_feeding(draft: Draft, board: Board, stated: Tree) -> None:
    """The config undoes the board's own resize, right or not, so that its boxes lie on their objects."""
    fed = board.feeding
    draft.override({"model.resize": fed.model.resize})
    draft.comments["model.resize"] = "as on the board"
    model = {"input_size": to_plain(fed.model.input_size), "resize": fed.model.resize} | stated["model"]
    right = Feeding.of(board.input, {"model": model, "preprocess": draft.tree.get("preprocess")})
    for part, message in board.mistakes(right).items():
        if part != "margins":
            draft.warn("wrong_input", message, part=part)
    if (fed.crops or fed.scramble) and draft.verdict == "verified":
        draft.verdict = "likely"  # once the board is mended


def _name_files(draft: Draft, prover: Prover, board: Board) -> None:
    files = {twin.tensor: name for name, twin in board.twins.items()}
    draft.override({"tensors.ignore": None})
    del draft.tree["tensors"]["ignore"]
    scales = _scales(board, [files[prover.tail.own_name(entry["name"])] for _, entry in tensor_entries(draft.tree)])
    for key, entry in tensor_entries(draft.tree):
        tensor = prover.tail.own_name(entry["name"])
        twin = board.twins[name := files.pop(tensor)]
        entry.pop("quantization", None)
        entry |= {"name": name} | stored_entry(
            entry, prover.tail.wide[tensor], twin, board.first[name], name in board.bare
        )
        draft.comments[key] = f"{tensor}, with a correlation of {twin.likeness:.2f}"
        real, stored = board.real(name), board.stored(name)
        if fitted := scales.get(name):
            entry["quantization"] = plain(exact := _own_scale(prover.quantization(tensor), fitted) or fitted)
            if exact is fitted:
                draft.mark(f"{key}.quantization.scale", _FITTED, "estimated_scale")
        if twin.dtype.kind == "f" and not 1 / _SAME_UNIT < tamed(stored).std() / (real.std() or 1) < _SAME_UNIT:
            draft.doubt(f"{key}.name", "its floats follow this tensor, but in another unit.", "poor_fit", "reference")
        if twin.likeness < RELATED:
            draft.doubt(f"{key}.name", "its values hardly follow this tensor; its size decided.", "poor_fit", "frames")
    used = [entry["name"] for _, entry in tensor_entries(draft.tree)]
    if others := [name for name in board.first if name not in used]:
        draft.set("tensors.ignore", others)
    for name in others:
        if name in board.twins and board.twins[name].likeness >= CONVINCING:
            draft.warn("no_role", f'"{name}" is ignored: it is {board.twins[name].tensor}, which no result needs.')
        else:
            draft.warn("no_twin", f'"{name}" is ignored: its values are those of no tensor in the model.')


def _scales(board: Board, names: list[str]) -> dict[str, Quantization | None]:
    """A board that plainly gives one tensor's channels their own scales does so for all."""
    names = [name for name in names if board.twins[name].dtype.kind != "f"]
    values = {name: (board.twins[name].form, board.real(name), board.stored(name)) for name in names}
    scales = {name: fit_scale(*values[name]) for name in names}
    if any(scale and scale.per_channel for scale in scales.values()):
        return {name: fit_scale(*values[name], is_per_channel=True) for name in names}
    return scales


def _own_scale(own: Quantization | None, fitted: Quantization) -> Quantization | None:
    """Return a quantised model's scale if the board has it too, perhaps in the unsigned type or the signed one."""
    if not (own and own.dtype and fitted.dtype and np.allclose(fitted.scales, own.scales, _SAME_SCALE, 0)):
        return None
    limits = np.iinfo(fitted.dtype)
    zero = own.zero - np.iinfo(own.dtype).min + limits.min
    is_near = np.allclose(fitted.zeros, zero, 0, _SAME_SCALE * (limits.max - limits.min))
    return replace(own, dtype=fitted.dtype, zero_point=zero) if is_near else None
