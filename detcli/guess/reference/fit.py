"""The settings under which a dump gives a reference's detections. Scores, boxes and NMS are solved in turn."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from detcli.api import Pipeline
from detcli.config.changes import changes
from detcli.config.schema import Config, Nms
from detcli.errors import DetcliError
from detcli.frames.results import FrameResult
from detcli.frames.sampler import Sample
from detcli.guess.boxes.families import Recipe, decoded_recipes, other_decodes, swapped, usual_recipes
from detcli.guess.boxes.pyramid import Pyramid
from detcli.guess.reference.boxes import BoxSolver, Trial
from detcli.guess.reference.notes import Notes, describe_fit
from detcli.guess.reference.suppression import NmsSolver, Proposal, decays, for_rotated, relatives
from detcli.guess.reference.targets import is_clipped
from detcli.guess.reference.trusted import Sources, Trusted, choose_scores, find_sources, shortfall
from detcli.guess.tensors.rows import FrameRows
from detcli.guess.thresholds import FEW_ROWS
from detcli.matching.pairs import Agreement

_TRIAL_DETECTIONS = 3000  # of a larger reference, only this many of the best judge a trial
_BY_CLASS = ("groups", "classes", "class_thresholds")
SAME = 2e-4  # a shortfall that rounding can cause


class Fit(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """`notes` has the evidence for a setting, and `unknown` why the reference leaves one open; both go by key."""

    config: Config
    overrides: dict[str, object]  # that make it from the given config; none if that agrees already
    before: Agreement
    agreement: Agreement
    notes: dict[str, str]
    unknown: dict[str, str]
    recipe: Recipe


def fit_to_reference(
    config: Config,
    samples: Sequence[Sample],
    reference: Iterable[FrameResult],
    recipes: Sequence[Recipe] = (),
    pyramids: Sequence[Pyramid] = (),
) -> Fit:
    """Change as little of a config as the reference asks for; its `tensors` stay. `recipes` and `pyramids` are tried
    besides those that the config suggests. Raises DetcliError if the reference's scores are not in the tensors."""
    trusted = Trusted.of(samples, reference, config.model.input_size)
    pipeline = Pipeline(config, "numpy")
    frames = [sample.arrays(config) for sample in trusted.samples]
    heads = pipeline.plan(frames[0]).heads
    if config.decode.per_class:
        raise DetcliError("a reference cannot settle a config with decode.per_class.", "use `detcli compare`.")
    scores = choose_scores(heads, config, trusted)
    readouts = [FrameRows.of(pipeline.plan(arrays).heads, scores, arrays) for arrays in frames]
    sources = find_sources(readouts, trusted, scores.class_offset)
    scores = replace(scores, class_offset=sources.class_offset)
    if sources.class_offset == -1 and not scores.background and heads.score_columns > 1:
        scores = replace(scores, background=(0,))

    if pipeline.anchors and pipeline.anchors.levels and not pyramids:
        pyramids = [Pyramid(config.model.input_size, pipeline.anchors.levels, pipeline.anchors.anchor_major)]
    solver = BoxSolver(config, sources, readouts, [sample.image_size for sample in trusted.samples])
    trial = solver.solve([*_recipes(config, recipes, pyramids)], pyramids)
    assert trial is not None  # the config's own recipe fits its tensors
    solved = replace(trial.recipe.applied_to(config), model=trial.model, scores=scores)
    if trial.recipe.preset is None and not hasattr(trial.recipe.anchors, "layers"):
        solved = replace(solved, compat=config.compat)
    solved = _with_clipping(replace(solved, nms=pipeline.config.nms), sources)
    before = trusted.compare(config)
    solved, agreement, proposal = _with_nms(solved, trial, readouts, trusted, sources.tolerance)
    if all(getattr(solved.nms, key) == getattr(pipeline.config.nms, key) for key in _BY_CLASS):  # keep their labels
        solved = replace(solved, nms=replace(solved.nms, **{key: getattr(config.nms, key) for key in _BY_CLASS}))
    if shortfall(before) <= shortfall(agreement) * 1.2 + SAME and not recipes:
        solved, agreement = config, before
    notes: Notes = describe_fit(solved, trusted, sources, trial, proposal)
    return Fit(
        config=solved,
        overrides=changes(config, solved),
        before=before,
        agreement=agreement,
        notes=notes.evidence,
        unknown=notes.unknown,
        recipe=trial.recipe,
    )


def _recipes(config: Config, given: Sequence[Recipe], pyramids: Sequence[Pyramid]) -> Iterator[Recipe]:
    own = Recipe.of(config)
    if given:
        yield from given
        return
    yield own
    yield replace(own, decode=swapped(own.decode))
    yield from other_decodes(own) if own.anchors else ()
    yield from decoded_recipes(own.input_size)
    for pyramid in pyramids:
        yield from usual_recipes(pyramid, config)


def _with_clipping(config: Config, sources: Sources) -> Config:
    outside = sources.boxes.min() < -1e-3 or sources.boxes.max() > 1 + 1e-3
    clip = is_clipped(sources.boxes) or (config.output.clip and not outside)
    return replace(config, output=replace(config.output, clip=bool(clip)))


def _with_nms(
    config: Config, trial: Trial, readouts: Sequence[FrameRows], trusted: Trusted, tolerance: float
) -> tuple[Config, Agreement, Proposal]:
    """Run the proposals, and keep the first that none after it clearly beats."""
    trials = [*_nms_trials(config, trial, readouts, trusted, tolerance), (config.nms, Proposal(config.nms, {}))]
    best: tuple[Config, Agreement, Proposal] | None = None
    for at, (nms, proposal) in enumerate(trials):
        if any(nms == earlier for earlier, _ in trials[:at]):
            continue
        agreement = trusted.compare(replace(config, nms=nms), _TRIAL_DETECTIONS)
        if best is None or shortfall(agreement) < 0.8 * shortfall(best[1]):
            best = replace(config, nms=nms), agreement, proposal
        if shortfall(best[1]) < SAME:
            break
    assert best is not None
    config, agreement, proposal = best
    judged_in_part = sum(map(len, trusted.detections)) > _TRIAL_DETECTIONS
    return config, trusted.compare(config) if judged_in_part else agreement, proposal


def _nms_trials(
    config: Config, trial: Trial, readouts: Sequence[FrameRows], trusted: Trusted, tolerance: float
) -> Iterator[tuple[Nms, Proposal]]:
    if config.tensors.has("angle"):
        yield from ((nms, Proposal(nms, {})) for nms in for_rotated(config.nms, trusted.lowest))
        return
    proposals = NmsSolver(config, trial.coder, readouts, trusted, tolerance).proposals()
    for proposal in proposals[:1] + [other for other in proposals if other.nms.by_box and other.faults < 1][:1]:
        yield from ((nms, proposal) for nms in relatives(proposal, sparse=len(readouts[0].best) <= FEW_ROWS))
    if proposals[0].decayed:
        yield from ((nms, Proposal(nms, {})) for nms in decays(proposals[0].nms, trusted.lowest))
