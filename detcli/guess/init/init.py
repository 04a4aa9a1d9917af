"""A config from a preset, a model's file, a dump, or several of these."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from detcli.config.convert import convert
from detcli.config.overrides import apply_overrides, split_key
from detcli.config.schema import Input, Model
from detcli.errors import DetcliError
from detcli.importers.draft import Draft, lookup
from detcli.importers.formats import import_file
from detcli.importers.outputs import apply_outline, mark_guesses
from detcli.importers.presets import import_preset
from detcli.importers.saving import expect_beside

if TYPE_CHECKING:
    from detcli.guess.facts import Facts


def make_draft(
    overrides: Mapping[str, object],
    *,
    model: str | None = None,
    preset: str | None = None,
    reference: str | None = None,
    output: str = "",
) -> Draft:
    """Return a whole config with its evidence and its marked guesses, for `save_draft`.

    `overrides` are facts, by dotted key; `input.path` among them names the dump. `reference` is a path to trusted
    results for some of its frames. Anchors that the user must supply are looked for beside `output`.
    """
    has_dump = any(split_key(key) == ("input", "path") for key in overrides)
    # Until a dump has shown the heads, a setting cannot name one by its place.
    draft = _start(preset, model, {key: value for key, value in overrides.items() if not (has_dump and _is_head(key))})
    if draft:
        expect_beside(draft, output)
    if draft and has_dump:
        from detcli.guess.init.fitting import fit_to_dump

        is_assumed = model is not None and "tensors" in draft.unknown and not draft.outputs
        try:
            fit_to_dump(draft, _frames(draft, overrides), overrides)
        except DetcliError:
            if not is_assumed:
                raise
            draft = draft.facts()
    if draft is None or reference or "decode" not in draft.tree:
        return _guess(draft, overrides, reference)
    return draft


def _start(preset: str | None, source: str | None, overrides: Mapping[str, object]) -> Draft | None:
    if source:
        size = lookup(apply_overrides({}, _within(overrides, "model")), "model.input_size")
        draft = import_file(source, None if size is None else convert({"input_size": size}, Model).input_size)
        if size is not None and "model" not in draft.tree:
            draft.set("model.input_size", size)
    elif preset:
        draft = import_preset(preset)
    else:
        return None
    draft.override(overrides if "decode" in draft.tree else _within(overrides, "model"))
    return draft


def _is_head(key: str) -> bool:
    parts = split_key(key)
    return parts[0] == "tensors" and "".join(parts[2:3]).isdecimal() and parts[2] != "0"


def _within(overrides: Mapping[str, object], section: str) -> dict[str, object]:
    return {key: value for key, value in overrides.items() if split_key(key)[0] == section}


def _frames(draft: Draft | None, overrides: Mapping[str, object]) -> Input:
    tree = apply_overrides(draft.tree if draft else {}, _within(overrides, "input"))
    return convert(tree.get("input") or {}, Input)


def _guess(base: Draft | None, overrides: Mapping[str, object], reference: str | None) -> Draft:
    """Work out what the start leaves open: from the dump and the reference, or else from a model's shapes alone."""
    from detcli.guess.facts import Facts
    from detcli.guess.init.from_reference import fit_draft
    from detcli.guess.init.guess import guess_config
    from detcli.guess.known import presets

    frames = _frames(base, overrides)
    if reference and not frames.path:
        raise DetcliError("--reference needs the tensors that gave those results.", "add --tensors INPUT.")
    if base and reference and "decode" in base.tree:
        return fit_draft(base, overrides, frames, reference)
    facts = Facts.of(base, overrides)
    draft = guess_config(facts, frames, reference, presets()) if frames.path or not base else _from_shapes(base, facts)
    if base:
        apply_outline(draft, base)
        draft.override(overrides if not frames.path else facts.settings)
    return draft


def _from_shapes(base: Draft, facts: "Facts") -> Draft:
    from detcli.guess.init.shapes import propose
    from detcli.guess.known import presets

    hint = "dump the outputs for a few photos, and add --tensors INPUT."
    found = ", ".join(output.title for output in base.outputs)
    if any(None in output.shape[1:] for output in base.outputs):
        raise DetcliError(f"the model's outputs have no fixed shapes: {found}.", hint)
    shapes = {output.name: tuple(size or 1 for size in output.shape) for output in base.outputs}
    if (draft := propose(shapes, facts, presets())) is None:
        raise DetcliError(f"no known kind of detector has the outputs {found}.", hint)
    mark_guesses(draft, base)
    draft.warn("boxes_unchecked", f"shapes alone cannot settle the config; to check it, {hint}")
    return draft
