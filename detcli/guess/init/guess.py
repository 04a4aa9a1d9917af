"""From an unknown dump to a config. Shapes propose, values decide, and a reference settles the rest."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from detcli.config.loading import build_config
from detcli.config.overrides import to_plain
from detcli.config.schema import Config, Input, Model
from detcli.config.tensors import Skip
from detcli.frames.sampler import Sampled, Sampler
from detcli.guess.boxes.coding import BoxCoding
from detcli.guess.boxes.extras import KeypointFit
from detcli.guess.facts import Facts
from detcli.guess.init.doubts import note_doubts
from detcli.guess.init.from_reference import fit_rankings, note_fit
from detcli.guess.init.refusal import check_frames, check_input_size, check_runs, is_plausible, refusal
from detcli.guess.init.report import draft_from, note_evidence, note_input_size
from detcli.guess.reference.frames import Reference
from detcli.guess.search.defaults import leaves_padding, likeliest_resize, with_defaults, with_labels
from detcli.guess.search.ranking import Ranking
from detcli.guess.search.search import search
from detcli.guess.search.trial import Trial
from detcli.guess.tensors.arrays import headerless_names
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.readings import read_unknown
from detcli.guess.tensors.roles import is_stack
from detcli.importers.draft import Draft
from detcli.readers.tensors.wanted import EVERYTHING


def guess_config(facts: Facts, input: Input, reference: str | None, presets: Mapping[str, Config]) -> Draft:
    """Work a config out from the frames of `input`, or raise DetcliError with what was recognised."""
    trusted = Reference.read(reference, input) if reference and "tiles" not in facts.tree else None
    sampler = Sampler(input, trusted.ids if trusted else ())
    sampled = sampler.frames(EVERYTHING, is_stack)
    check_frames(sampled, facts)
    with np.errstate(all="ignore"):
        readings = read_unknown(sampled.samples, headerless_names(sampler), facts)
        rankings = search(readings, facts, presets, least=2 if trusted else 0)
        best = rankings[0].best if rankings else None
        check_input_size(best, readings, facts, presets)
        if best is None or not (trusted or is_plausible(best)):
            raise refusal(sampled.samples, readings, best, facts)
        if trusted:
            draft = _from_reference(rankings, trusted, facts, presets)
        else:
            draft = _from_evidence(rankings, best, facts, presets)
    _warn_of_frames(draft, sampled, sampler)
    if reference and not trusted:
        message = "the reference was not used: its boxes are merged from tiles. Try `detcli compare`."
        draft.warn("reference_unused", message)
    draft.override(facts.settings)
    check_runs(build_config(draft.tree), sampler, sampled)
    return draft


def _warn_of_frames(draft: Draft, sampled: Sampled, sampler: Sampler) -> None:
    left_out = {
        f'tensors unlike those of "{sampled.samples[0].id}"': sampled.unlike,
        "values that are NaN or infinite, or that cannot be read": [*sampled.left_out, *sampler.unreadable],
    }
    for why, ids in left_out.items():
        if ids:
            message = f'left out {len(ids)} of the frames, such as "{ids[0]}", for {why}.'
            draft.warn("frames_left_out", message, frames=list(ids))


def _from_evidence(rankings: Sequence[Ranking], best: Trial, facts: Facts, presets: Mapping[str, Config]) -> Draft:
    reading, preset, why_resize = best.reading, presets.get(best.coding.preset or ""), ""
    config = with_labels(with_defaults(best.config, reading, best.coding, preset, best.is_final), reading, preset)
    if stated := facts.stated("model.resize"):
        config = replace(config, model=build_config(to_plain(config), {"model.resize": stated}).model)
        best = _by_padding(rankings[0], best, config.model)
        config = replace(config, decode=best.config.decode)
    else:
        model, why_resize = likeliest_resize(best, config.model)
        config = replace(config, model=model)
    draft = _draft(config, best, reading, best.coding)
    note_evidence(draft, best, why_resize)
    note_doubts(draft, best, config, rankings, facts)
    if facts.size is None:
        note_input_size(draft, best.coding, is_shown=bool(best.decoded and best.decoded.grid_size))
    return draft


def _by_padding(ranking: Ranking, best: Trial, model: Model) -> Trial:
    """Where decoded rows follow no grid, a letterbox's padding may still show which axis comes first."""
    others = [each for each in ranking.ordered()[1:8] if best.is_decoded and each.is_decoded and not each.box_faults]
    return next((other for other in others if leaves_padding(best, other, model)), best)


def _from_reference(
    rankings: Sequence[Ranking], trusted: Reference, facts: Facts, presets: Mapping[str, Config]
) -> Draft:
    ranking, fit = fit_rankings(rankings, presets, facts, trusted)
    solved = {key: getattr(fit.config, key) for key in ("tensors", "keypoints", "angle")}
    trial = None if "keypoints" in fit.comments else ranking.add(fit.coding, replace(ranking.reading.config, **solved))
    draft = _draft(fit.config, trial, ranking.reading, fit.coding)
    draft.header = "Worked out from the tensors and a reference. CHECK marks what these cannot show."
    if facts.size is None:
        note_input_size(draft, fit.coding, is_shown=True)
    note_fit(draft, fit)
    return draft


def _draft(config: Config, trial: Trial | None, reading: Reading, coding: BoxCoding) -> Draft:
    """Settle how the keypoints are coded. Columns that are no points on their box are left out, with the reason."""
    if not (config.keypoints and trial):
        return draft_from(config, reading, coding)
    fit = KeypointFit(trial.config, trial.reading, trial.evidence)
    if best := fit.best():
        return draft_from(replace(config, keypoints=best), reading, coding)
    tensors, width, key = config.tensors, fit.codes.shape[1], "tensors.boxes"
    if tensors.keypoints:
        ignored = (*tensors.ignore, *(tensor.name or "" for tensor in tensors.keypoints))
        tensors, key = replace(tensors, keypoints=(), ignore=ignored), "tensors.ignore"
    elif "keypoints" in tensors.fields:
        fields = tuple(Skip(width) if field == "keypoints" else field for field in tensors.fields)
        tensors, key = replace(tensors, fields=fields), "tensors.fields"
    elif max(level.per_cell for level in reading.levels) == 1 and len(tensors.boxes) == len(reading.levels):
        tensors = replace(tensors, boxes=tuple(replace(head, channels=4) for head in tensors.boxes))
    draft = draft_from(replace(config, keypoints=None, tensors=tensors), reading, coding)
    reason = f"{width} columns are no points on their boxes, so the results leave them out"
    if may_be_masks := bool(fit.codes.min() < 0):
        reason += f". They may be a mask's coefficients: for masks, dump the prototypes too ({width} channels)"
    draft.doubt(key, reason, "no_role", "setting", columns=width, may_be_masks=may_be_masks)
    return draft
