"""A reference as the judge of `init`'s candidates, or of a config that is whole already."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from detcli.api import Pipeline
from detcli.config.loading import build_config, override
from detcli.config.overrides import split_key
from detcli.config.schema import Config, Input
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.frames.sampler import Sampler
from detcli.guess import known
from detcli.guess.facts import Facts
from detcli.guess.init.defaults import with_defaults, with_labels
from detcli.guess.reference.fit import Fit, fit_to_reference
from detcli.guess.reference.notes import describe_agreement
from detcli.guess.reference.trusted import Reference, Trusted, shortfall
from detcli.guess.search.search import Ranking
from detcli.importers.draft import Draft
from detcli.importers.notes import Note
from detcli.importers.saving import arrays_on_disk

_GOOD = 0.05  # a shortfall at which no other reading is tried


def fit_rankings(
    rankings: Sequence[Ranking], presets: Mapping[str, Config], facts: Facts, reference: Reference
) -> tuple[Ranking, Fit]:
    """Return the first reading under which the reference is met, or else the one that comes nearest."""
    fits, faults = [], []
    for ranking in rankings[:3]:
        try:
            for fit in _fits(ranking, presets, reference):
                fits.append((ranking, fit))
                if shortfall(fit.agreement) < _GOOD:
                    return _with_settings(*fits[-1], facts, reference)
        except DetcliError as error:
            faults.append(error.within(reference.path))
    if not fits:
        raise faults[0]
    return _with_settings(*min(fits, key=lambda pair: shortfall(pair[1].agreement)), facts, reference)


def _fits(ranking: Ranking, presets: Mapping[str, Config], reference: Reference) -> Iterator[Fit]:
    reading, trials = ranking.reading, ranking.ordered()
    exact = [trial for trial in trials if not trial.recipe.estimated and trial.config.angle == trials[0].config.angle]
    trials = exact or trials[:1]
    first, recipes = trials[0], [trial.recipe for trial in trials]
    if first.is_decoded and ranking.facts.size is None and getattr(first.config.decode, "unit", "") == "pixels":
        recipes += [replace(first.recipe, input_size=Size(side, side)) for side in known.SQUARE_INPUTS]
    config = with_defaults(first.config, reading, first.recipe, presets.get(first.recipe.preset or ""), first.selected)
    config = replace(config, anchors=first.recipe.anchors)
    if recipes[0].preset is None:  # where caps hide the reference's threshold, a low one loses nothing
        config = replace(config, nms=replace(config.nms, score_threshold=0.01))
    pyramids = [each for each in dict.fromkeys([ranking.ordered()[0].recipe.pyramid, *ranking.pyramids]) if each]
    labelled = with_labels(config, reading, None)
    if reference.by_category and labelled.model.labels and (results := reference.numbered_as(labelled.model)):
        try:
            fit = fit_to_reference(labelled, reading.samples, results, recipes, pyramids)
            if fit.config.scores.class_offset == config.scores.class_offset:
                yield fit
        except DetcliError:
            pass  # the categories are not COCO's own
    fit = fit_to_reference(config, reading.samples, reference.results, recipes, pyramids)
    if not reference.by_category:
        fit = replace(fit, config=with_labels(fit.config, reading, presets.get(fit.recipe.preset or "")))
    yield fit


def _with_settings(ranking: Ranking, fit: Fit, facts: Facts, reference: Reference) -> tuple[Ranking, Fit]:
    """The user's settings have the last word, so the agreement is reported with them."""
    settings = {key: value for key, value in facts.settings.items() if split_key(key)[0] != "input"}
    config = override(fit.config, settings)
    if config == fit.config:
        return ranking, fit
    results = reference.numbered_as(fit.config.model) or reference.results
    trusted = Trusted.of(ranking.reading.samples, results, config.model.input_size)
    return ranking, replace(fit, agreement=trusted.compare(config))


def fit_draft(draft: Draft, overrides: Mapping[str, object], input: Input, path: str) -> Draft:
    """Change what the reference contradicts in a draft that is whole."""
    with arrays_on_disk(draft) as paths:
        config = build_config(draft.tree, paths)
        reference = Reference.read(path, input)
        dump = Sampler(input, reference.ids).read_by(Pipeline(config, "numpy"))
        if not dump.samples:
            raise next(iter(dump.left_out.values()))
        results = reference.numbered_as(config.model) or reference.results
        try:
            fit = fit_to_reference(config, dump.samples, results)
        except DetcliError as error:
            raise error.within(reference.path) from None
        draft.override(fit.overrides)
        draft.override(overrides)
        final = build_config(draft.tree, {key: file for key, file in paths.items() if key in draft.arrays})
        if final != fit.config:
            fit = replace(fit, agreement=Trusted.of(dump.samples, results, config.model.input_size).compare(final))
    changed = [key for key in fit.notes | fit.unknown if any(name.startswith(key) for name in fit.overrides)]
    notes, unknown = ({key: each[key] for key in changed if key in each} for each in (fit.notes, fit.unknown))
    note_fit(draft, replace(fit, notes=notes, unknown=unknown))
    if fit.overrides:
        draft.header += f"\nThe reference changed {', '.join(fit.overrides)}."
        draft.remark("reference_changed", f"the reference changed {', '.join(fit.overrides)}.")
    return draft


def note_fit(draft: Draft, fit: Fit) -> None:
    """Add what a reference has settled, and how well the result agrees with it."""
    for key in [key for key in draft.unknown if key.startswith(("scores", "nms", "decode", "model.resize"))]:
        del draft.unknown[key]
    for key, note in fit.notes.items():
        earlier = draft.comments.get(key)
        draft.comments[key] = f"{earlier}; {note}" if earlier and key == "anchors" else note
    draft.unknown |= {key: Note("not_in_reference", reason) for key, reason in fit.unknown.items()}
    summary = describe_agreement(fit.agreement)
    draft.header = f"{draft.header}\nAgainst the reference: {summary}.".strip()
    draft.remark("reference_agreement", f"{summary}.")
    if fit.agreement.rate < 0.9 or fit.agreement.ious.mean() < 0.9:
        draft.warn(
            "reference_differs",
            "no recipe that was tried reproduces the reference, so this one is only the nearest. Check that the "
            "reference comes from these very frames, and that the photos' sizes are given (--sizes or --images).",
        )
