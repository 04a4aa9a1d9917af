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
from detcli.guess import known, thresholds
from detcli.guess.boxes.coding import BoxCoding
from detcli.guess.facts import Facts
from detcli.guess.reference.fit import Fit, fit_to_reference
from detcli.guess.reference.frames import Reference, ReferenceFrames, mismatch, reaches, reproduces
from detcli.guess.reference.notes import agreement_fields, describe_agreement
from detcli.guess.search.defaults import with_defaults, with_labels
from detcli.guess.search.ranking import Ranking
from detcli.guess.search.trial import Trial
from detcli.importers.draft import Draft
from detcli.importers.saving import arrays_on_disk

_SETTLED = ("scores", "nms", "decode", "model.resize")
_ONLY_NEAREST = (
    "no config that was tried reproduces the reference, so this one is only the nearest. Check that the reference "
    "comes from these very frames, and that the photos' sizes are given (--sizes or --images)."
)


def fit_rankings(
    rankings: Sequence[Ranking], presets: Mapping[str, Config], facts: Facts, reference: Reference
) -> tuple[Ranking, Fit]:
    """Return the first reading under which the reference is met, or else the one that comes nearest."""
    fits, faults = [], []
    for ranking in rankings[:3]:
        try:
            for fit in _fits(ranking, presets, reference):
                fits.append((ranking, fit))
                if mismatch(fit.agreement) < thresholds.GOOD_FIT:
                    return _with_settings(*fits[-1], facts, reference)
        except DetcliError as error:
            faults.append(error.within(reference.path))
    if not fits:
        raise faults[0]
    return _with_settings(*min(fits, key=lambda pair: mismatch(pair[1].agreement)), facts, reference)


def _codings(ranking: Ranking) -> tuple[Trial, list[BoxCoding]]:
    """Return the best trial with known anchors, and the codings of all such. Estimates are solved anew."""
    trials = ranking.ordered()
    exact = [trial for trial in trials if not trial.coding.estimated and trial.config.angle == trials[0].config.angle]
    first, codings = (exact or trials)[0], [trial.coding for trial in exact or trials[:1]]
    if first.is_decoded and ranking.facts.size is None and first.coding.in_pixels:
        codings += [first.coding.but(input_size=Size(side, side)) for side in known.SQUARE_INPUTS]
    return first, codings


def _fits(ranking: Ranking, presets: Mapping[str, Config], reference: Reference) -> Iterator[Fit]:
    reading, (first, codings) = ranking.reading, _codings(ranking)
    config = with_defaults(first.config, reading, first.coding, presets.get(first.coding.preset or ""), first.is_final)
    config = replace(config, anchors=first.coding.anchors)
    if first.coding.preset is None:  # where caps hide the reference's threshold, a low one loses nothing
        config = replace(config, nms=replace(config.nms, score_threshold=known.LOW_SCORE_THRESHOLD))
    pyramids = [each for each in dict.fromkeys([ranking.ordered()[0].coding.pyramid, *ranking.pyramids]) if each]
    labelled = with_labels(config, reading, None)
    if reference.by_category and labelled.model.labels and (results := reference.numbered_as(labelled.model)):
        try:
            fit = fit_to_reference(labelled, reading.samples, results, codings, pyramids)
            if fit.config.scores.class_offset == config.scores.class_offset:
                yield fit
        except DetcliError:
            pass  # the categories are not COCO's own
    fit = fit_to_reference(config, reading.samples, reference.results, codings, pyramids)
    if not reference.by_category:
        fit = replace(fit, config=with_labels(fit.config, reading, presets.get(fit.coding.preset or "")))
    yield fit


def _with_settings(ranking: Ranking, fit: Fit, facts: Facts, reference: Reference) -> tuple[Ranking, Fit]:
    """The user's settings have the last word, so the agreement is reported with them."""
    settings = {key: value for key, value in facts.settings.items() if split_key(key)[0] != "input"}
    config = override(fit.config, settings)
    if config == fit.config:
        return ranking, fit
    results = reference.numbered_as(fit.config.model) or reference.results
    trusted = ReferenceFrames.of(ranking.reading.samples, results, config.model.input_size)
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
            fit = replace(
                fit, agreement=ReferenceFrames.of(dump.samples, results, config.model.input_size).compare(final)
            )

    def is_changed(key: str) -> bool:
        return any(name.startswith(key) for name in fit.overrides)

    comments = {key: text for key, text in fit.comments.items() if is_changed(key)}
    doubts = {key: note for key, note in fit.doubts.items() if is_changed(key)}
    note_fit(draft, replace(fit, comments=comments, doubts=doubts))
    if fit.overrides:
        draft.header += f"\nThe reference changed {', '.join(fit.overrides)}."
        draft.remark(
            "reference_changed", f"the reference changed {', '.join(fit.overrides)}.", keys=list(fit.overrides)
        )
    return draft


def note_fit(draft: Draft, fit: Fit) -> None:
    """Add what a reference has settled, and how well the result agrees with it."""
    settled = (*_SETTLED, *({"keypoints"} & fit.comments.keys()))
    for key in [key for key, note in draft.unknown.items() if key.startswith(settled) or note.code == "unconfirmed"]:
        del draft.unknown[key]
    for key, note in fit.comments.items():
        earlier = draft.comments.get(key)
        draft.comments[key] = f"{earlier}; {note}" if earlier and key == "anchors" else note
    draft.unknown |= fit.doubts
    summary = describe_agreement(fit.agreement)
    draft.header = f"{draft.header}\nAgainst the reference: {summary}.".strip()
    draft.remark("reference_agreement", f"{summary}.", **agreement_fields(fit.agreement))
    draft.verdict = "verified" if reproduces(fit.agreement) else "likely"
    if not reaches(fit.agreement, thresholds.REFERENCE_NEAR):
        draft.warn("reference_differs", _ONLY_NEAREST)
    elif not reaches(fit.agreement, thresholds.REFERENCE_MET):
        draft.doubt("decode", _ONLY_NEAREST, "poor_fit", "setting")
