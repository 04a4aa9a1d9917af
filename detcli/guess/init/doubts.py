"""The choices of the search that the frames leave open. doctor/unconfirmed.py has what any config may lack."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from detcli.config.changes import changes, plain
from detcli.config.flow import flow
from detcli.config.schema import Config
from detcli.guess import penalties, thresholds
from detcli.guess.boxes.extras import KeypointFit, angle_codes, keypoint_codings
from detcli.guess.boxes.families import family_of, suits
from detcli.guess.checks.scores import is_surely_softmax
from detcli.guess.facts import Facts
from detcli.guess.search.ranking import Ranking, cost
from detcli.guess.search.trial import Trial
from detcli.guess.tensors.columns import are_probabilities
from detcli.guess.tensors.rows import background_columns
from detcli.importers.draft import Draft

_ROUNDING = ("compat", "anchors.quantization")  # keys that make no rival
_RIVALS = 12  # of a ranking's trials
_LONGEST = 100  # of a rival's settings, in letters; a longer one is named by its source


def note_doubts(draft: Draft, best: Trial, config: Config, rankings: Sequence[Ranking], facts: Facts) -> None:
    """`config` is the best trial's, with its defaults. Of two doubts about one key, the first stays."""
    _of_anchors(draft, best)
    _of_scores(draft, best, config)
    _of_keypoints(draft, best)
    for rival in _rivals(best, rankings):
        differences = {key: value for key, value in changes(best.config, rival.config).items() if key not in _ROUNDING}
        if differences and not any(map(facts.states, differences)):
            key = next(iter(differences)).partition(".")[0]
            reason = f"these frames also fit {_named(differences, rival)}, which gives other detections"
            draft.doubt(key, reason, "close_rival", "reference", rival=differences)
    if config.tensors.has("angle") and not _is_surely_angle(best):
        draft.doubt("angle", "one column is taken for an angle, but it may be something else", "no_role", "reference")


def _named(differences: Mapping[str, object], rival: Trial) -> str:
    text = ", ".join(f"{key}={flow(value)}" for key, value in differences.items())
    return text if len(text) < _LONGEST else rival.coding.source or f"other {' and '.join(differences)}"


def _of_anchors(draft: Draft, best: Trial) -> None:
    coding, evidence = best.coding, best.evidence
    if coding.estimated:
        reason = "their sizes are only estimated from these frames, and the model's own may be far from them"
        draft.doubt("anchors", reason, "estimated_anchors", "reference")
    elif coding.source and evidence.between_shapes is None:
        reason = f"these are {coding.source}, but no object is seen by two of their shapes, so other sizes fit as well"
        draft.doubt("anchors", reason, "no_objects", "frames")
    elif not best.is_decoded and not (best.usual and suits(coding, best.config)):
        reason = "no known detector has this decode with such tensors, so its boxes' sizes may be coded otherwise"
        draft.doubt("decode", reason, "poor_fit", "reference")


def _of_scores(draft: Draft, best: Trial, config: Config) -> None:
    reading, scores = best.reading, config.scores
    if (
        config.tensors.has("objectness")
        and family_of(config.decode).usual_combine(config, reading.columns) != "product"
    ):
        reason = (
            f"{flow(plain(scores.combine))} is assumed, but such a model may also multiply objectness and class score"
        )
        draft.doubt("scores.combine", reason, "close_rival", "reference", rival={"scores.combine": "product"})
    if scores.activation == "softmax" and reading.columns > 2 and scores.background:
        [background, *_] = background_columns(scores, reading.columns)
        if not is_surely_softmax(reading.sampled.scores, background):
            reason = "a sigmoid suits these logits as well as the softmax, and gives other scores"
            draft.doubt("scores.activation", reason, "close_rival", "reference", rival={"scores.activation": "sigmoid"})


def _of_keypoints(draft: Draft, best: Trial) -> None:
    if best.config.keypoints is None or best.is_decoded:
        return
    fit = KeypointFit(best.config, best.reading, best.evidence)
    if (own := fit.best()) is None:
        return
    codings = keypoint_codings(fit.codes, best.config.decode, has_cells=bool(best.evidence.levels))
    rarity = {coding: penalty for coding, penalty in codings if coding.values == own.values}
    usual = min(rarity, key=rarity.__getitem__)
    if rarity[own] >= rarity[usual] + penalties.OTHER_KEYPOINTS:
        reason = f"this coding fits best, but such detectors usually have {flow(plain(usual))}"
        draft.doubt("keypoints", reason, "close_rival", "reference", rival={"keypoints": plain(usual)})


def _is_surely_angle(best: Trial) -> bool:
    """A raw angle shows in its boxes. A decoded one shows only by a range that no score has."""
    values = angle_codes(best.reading)
    return not best.is_decoded or bool(abs(values).max() <= np.pi and not are_probabilities(values))


def _rivals(best: Trial, rankings: Sequence[Ranking]) -> Iterator[Trial]:
    """Yield the trials that give other detections, and that the frames do not rule out."""
    for rival in rankings[0].ordered()[:_RIVALS]:
        if not rival.has_boxes_of(best) and _fits_as_well(rival, best):
            yield rival
    for other in filter(None, (ranking.best for ranking in rankings[1:])):
        is_close = other.is_convincing and not other.faults and cost(other) < cost(best) + thresholds.CLOSE_READING
        if is_close and not _reads_the_same(other, best):
            yield other


def _fits_as_well(rival: Trial, best: Trial) -> bool:
    """A rival is out if it has a fault, or the frames speak against it. A far less usual one must also fit better."""
    if rival.faults or rival.is_decoded != best.is_decoded:
        return False
    if best.is_decoded:
        return not best.in_grid_order and rival.penalty - best.penalty < thresholds.CLOSE_CONVENTION
    gain, between = best.evidence.gain(rival.evidence), best.evidence.gain_between(rival.evidence)
    if rival.penalty - max(best.penalty, 0) >= thresholds.CLOSE_RIVAL:
        return gain.value < -thresholds.CLEAR_GAIN or between < -thresholds.SOME_BETWEEN
    is_worse = gain.value > max(thresholds.CLEAR_GAIN, gain.error) or between > thresholds.SOME_BETWEEN
    return not (is_worse or best.meets_edges_better(rival))


def _reads_the_same(a: Trial, b: Trial) -> bool:
    ours, theirs = a.evidence.top.scores, b.evidence.top.scores
    same_roles = all(a.config.tensors.has(role) == b.config.tensors.has(role) for role in ("keypoints", "angle"))
    return same_roles and ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-3) and a.has_boxes_of(b)
