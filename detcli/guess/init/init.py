"""A config from a preset, a model's file, a dump, or several of these."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from detcli.config.changes import changes
from detcli.config.convert import convert
from detcli.config.flow import flow
from detcli.config.loading import build_config
from detcli.config.overrides import apply_overrides, split_key
from detcli.config.schema import Input, Model
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.importers.draft import Draft, lookup
from detcli.importers.formats import import_file
from detcli.importers.outputs import apply_outline
from detcli.importers.presets import import_preset
from detcli.importers.saving import arrays_on_disk, config_of, expect_beside
from detcli.models.graphs.loading import is_model

if TYPE_CHECKING:
    from detcli.models.proof import Prover

_IN_GRAPH = ("tensors", "anchors", "decode", "scores", "keypoints", "angle", "masks")
# These keys number the classes, or describe a board's files, so a proof holds whatever they are.
_OF_THE_USER = (".class_offset", ".name", ".index", ".quantization", ".dtype", ".shape", ".ignore")


class NoTensorsError(DetcliError):
    """Only tensors can show the decode, since the model's file does not."""

    can_run = False  # the model, on photos


def make_draft(
    overrides: Mapping[str, object],
    *,
    model: "str | Prover | None" = None,
    tensors: Sequence[str] = (),
    preset: str | None = None,
    reference: str | None = None,
    output: str = "",
) -> Draft:
    """Return a whole config with its evidence and its marked guesses, for `save_draft`.

    `overrides` are facts, by dotted key; `input.path` among them names the dump. `tensors` are those of the model
    that the config is for, unless they are its outputs or the dump shows them. `reference` is a path to trusted
    results for some of its frames. Anchors that the user must supply are looked for beside `output`.
    """
    has_dump = any(split_key(key) == ("input", "path") for key in overrides)
    if not (model or preset):
        return _guess(None, overrides, reference)
    draft = _from_file(model, tensors, overrides, has_dump) if model else import_preset(preset or "")
    # Until a dump has shown the heads, a setting cannot name one by its place.
    early = {key: value for key, value in overrides.items() if not (has_dump and _is_head(key))}
    if has_dump:  # a board may have changed what the graph shows
        draft.verdict = None
    apply_settings(draft, early if "decode" in draft.tree else within(early, "model"))
    expect_beside(draft, output)
    if has_dump:
        draft = _fitted_to_dump(draft, overrides, is_from_file=model is not None)
    elif "decode" not in draft.tree and not reference:
        raise _needs_tensors(draft, model)
    if reference or "decode" not in draft.tree:
        return _guess(draft, overrides, reference)
    if has_dump:
        review(draft, frames_of(draft, overrides))
    return draft


def apply_settings(draft: Draft, overrides: Mapping[str, object]) -> None:
    """A setting that contradicts what the model's graph has proven makes the draft doubtful."""
    proven, assumed = config_of(draft) if draft.verdict == "verified" else None, tuple(draft.unknown)
    draft.override(overrides)
    for key, value in changes(config_of(draft), proven).items() if proven else ():
        if key.startswith(_IN_GRAPH) and not (key.startswith(assumed) or key.endswith(_OF_THE_USER)):
            reason = f"the model's graph gives {flow(value)}, and the setting differs from that"
            draft.doubt(key, reason, "setting_differs", "setting", rival={key: value})


def review(
    draft: Draft,
    frames: Input,
    is_guessed: Callable[[str], bool] = lambda key: False,
    *,
    has_set_scaling: bool = False,
    **sections: object,
) -> None:
    """Read the frames as `postprocess` will, and give the draft `doctor`'s verdict. A proof from the model's graph
    stands, unless the model itself has a fault, or a scaling that the user has set floods the results. `sections`
    stand in for the draft's own."""
    from detcli.guess.doctor.doctor import diagnose
    from detcli.guess.doctor.verdict import note_findings

    with suppress(DetcliError), arrays_on_disk(draft) as paths:  # what the config still lacks has a mark of its own
        findings = diagnose(replace(build_config(draft.tree, paths), input=frames, **sections)).findings
        if draft.verdict == "verified":
            findings = [each for each in findings if each.needs_export or (has_set_scaling and each.code == "flood")]
        elif not any(finding.code == "boxes_unconfirmed" for finding in findings):
            draft.verdict = draft.verdict or "likely"
        note_findings(draft, findings, is_guessed)


def _fitted_to_dump(draft: Draft, overrides: Mapping[str, object], is_from_file: bool) -> Draft:
    """A file that only assumes its tensors gives way to a dump that has others, and leaves an outline."""
    from detcli.guess.init.fitting import fit_to_dump

    is_assumed = is_from_file and "tensors" in draft.unknown and not draft.outputs
    try:
        fit_to_dump(draft, frames_of(draft, overrides), overrides)
    except DetcliError:
        if not is_assumed:
            raise
        return draft.facts()
    return draft


def _needs_tensors(outline: Draft, model: "str | Prover | None") -> NoTensorsError:
    failures = [note.message for note in outline.warnings if note.code == "not_checked"]
    error = NoTensorsError(
        " ".join(
            [f"the file does not say how to decode {', '.join(each.title for each in outline.outputs)}.", *failures]
        ),
        "dump the outputs for a few photos, and add --tensors INPUT.",
    )
    error.can_run = isinstance(model, str) and is_model(model) and not failures
    return error


def stated_size(overrides: Mapping[str, object]) -> Size | None:
    size = lookup(apply_overrides({}, within(overrides, "model")), "model.input_size")
    return None if size is None else convert({"input_size": size}, Model).input_size


def _from_file(model: "str | Prover", tensors: Sequence[str], overrides: Mapping[str, object], has_dump: bool) -> Draft:
    size = stated_size(overrides)
    if isinstance(model, str) and not is_model(model):
        draft = import_file(model, size)
        if size and "model" not in draft.tree:
            draft.set("model.input_size", size)
        return draft
    from detcli.guess.init.from_model import open_model, start_from

    opened = open_model(model, size) if isinstance(model, str) else model
    if isinstance(opened, Draft):
        return opened
    return start_from(opened, tensors, frames_of(None, overrides) if has_dump else None)


def _is_head(key: str) -> bool:
    parts = split_key(key)
    return parts[0] == "tensors" and "".join(parts[2:3]).isdecimal() and parts[2] != "0"


def within(overrides: Mapping[str, object], section: str) -> dict[str, object]:
    return {key: value for key, value in overrides.items() if split_key(key)[0] == section}


def frames_of(draft: Draft | None, overrides: Mapping[str, object]) -> Input:
    tree = apply_overrides(draft.tree if draft else {}, within(overrides, "input"))
    return convert(tree.get("input") or {}, Input)


def _guess(base: Draft | None, overrides: Mapping[str, object], reference: str | None) -> Draft:
    """Work out what the start leaves open, from the dump and the reference."""
    from detcli.guess.facts import Facts
    from detcli.guess.init.from_reference import fit_draft
    from detcli.guess.init.guess import guess_config
    from detcli.guess.known import presets

    frames = frames_of(base, overrides)
    if reference and not frames.path:
        raise DetcliError("--reference needs the tensors that gave those results.", "add --tensors INPUT.")
    if base and reference and "decode" in base.tree:
        return fit_draft(base, overrides, frames, reference)
    facts = Facts.of(base, overrides)
    draft = guess_config(facts, frames, reference, presets())
    if base:
        apply_outline(draft, base)
        draft.override(facts.settings)
    if not reference or "tiles" in facts.tree:
        review(draft, frames, lambda key: not facts.states(key))
    return draft
