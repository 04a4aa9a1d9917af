"""Whether the search has found a config that shows the user's to be wrong, and which one may be offered."""

import math

from msgspec.structs import replace

from detcli.config.changes import changes
from detcli.config.schema import Config
from detcli.guess import penalties, thresholds
from detcli.guess.boxes.families import family_of, suits
from detcli.guess.checks.findings import Severity, errors
from detcli.guess.checks.frames import fits_labels
from detcli.guess.doctor.examine import Examination
from detcli.guess.doctor.nearby import NearbyRanking, keys_changed
from detcli.guess.penalties import when
from detcli.guess.search.trial import Trial

_CONTENDERS = 24  # of a ranking's trials
# Changes that move boxes in one of a few ways, unlike scales, which can be a little better by chance.
_CONVENTIONS = {"format", "size", "unit", "offset", "order", "strides", "stride", "input_size", "activation"}


def judge(own: Examination, ranking: NearbyRanking | None) -> tuple[Severity | None, Trial | None]:
    """Return how sure the best ranking makes it that the config is wrong, and the trial that fixes it, if any can."""
    trial, ordered = own.trial, ranking.ordered() if ranking else []
    if not (ranking and ordered):
        return "error", None
    if trial is None or errors(trial.box_faults):
        return "error", _offered(_nearest(own, ordered, ranking.own), own)
    if ranking.reading is not trial.reading:
        return _against_another_reading(own, trial, _nearest(own, ordered, ranking.own))
    if (severity := _beats(ordered[0], trial, ordered)) is None:
        return None, None
    as_good = [each for each in ordered[:_CONTENDERS] if _beats(each, trial, ordered) == severity]
    return severity, _offered(_nearest(own, as_good, None), own)


def _against_another_reading(own: Examination, trial: Trial, best: Trial) -> tuple[Severity | None, Trial | None]:
    """The two differ in their best rows, so the other must show objects, explain a fault or score far better."""
    offered, sees_nothing = _offered(best, own), trial.evidence.top.best_score < thresholds.FAINT / 10
    explains = (errors(trial.faults) and best.config.keypoints) or (not own.fits_labels and fits_labels(best.reading))
    is_better = trial.has_support and best.has_support and best.score > trial.score + thresholds.CLEAR_SCORE_GAIN
    if trial.evidence.agreement > thresholds.CONVINCING and best.config.model.input_size != own.start.model.input_size:
        is_better = False  # among all sizes and readings, one agrees more by chance
    if offered and not errors(best.faults) and (sees_nothing or explains or is_better):
        return "error", offered
    return ("warning", offered) if best.has_support and best.is_convincing and trial.box_faults else (None, None)


def _nearest(own: Examination, ordered: list[Trial], unedited: Trial | None) -> Trial:
    """Return the trial that changes the fewest keys, unless the best one clearly beats it. `unedited` has the coding of
    the user's config, which stays unless it is surely wrong."""
    best, contenders = ordered[0], ordered[:_CONTENDERS]
    trials = [each for each in (*contenders, unedited) if each and not (each.box_faults or each.coding.estimated)]
    trials = [each for each in trials if each.is_decoded == best.is_decoded]
    trials.sort(key=lambda each: 0 if each is unedited else math.ceil(keys_changed(own.start, each.config)))
    for trial in trials:
        beaten, gain = _beats(best, trial, ordered), best.evidence.gain(trial.evidence).value
        is_close = not (beaten and best.usual) and gain < thresholds.CLEAR_GAIN + best.penalty
        if beaten != "error" and (trial is unedited or is_close):
            presets = (each.coding.preset for each in contenders if _is_same(each, trial))
            return replace(trial, coding=trial.coding.but(preset=next(filter(None, presets), None)))
    return best


def _is_same(a: Trial, b: Trial) -> bool:
    return a.config.tensors == b.config.tensors and a.has_boxes_of(b)


def _is_usual(trial: Trial, ordered: list[Trial]) -> bool:
    return trial.usual or any(each.usual and _is_same(each, trial) for each in ordered[:_CONTENDERS])


def _beats(rival: Trial, trial: Trial, ordered: list[Trial]) -> Severity | None:
    """Say whether a rival on the same rows wins clearly, or perhaps. It must win by more than the frames differ."""
    if rival is trial or not (rival.has_support and trial.has_support) or errors(rival.box_faults):
        return None
    if _is_same(rival, trial) and not trial.box_faults:
        return None
    keys = {key.rpartition(".")[2] for key in changes(trial.config, rival.config)}
    is_usual, rival_is_usual = _is_usual(trial, ordered), _is_usual(rival, ordered)
    gain, needed = rival.evidence.gain(trial.evidence), _needed_gain(rival, keys, is_usual, rival_is_usual)
    if rival.box_faults or _may_win_by_chance(rival, trial, keys):
        return "warning" if gain.value > needed else None
    if gain.value > max(needed, gain.error) or _wins_otherwise(rival, trial, gain.value):
        return "error"
    is_no_worse = rival_is_usual and not is_usual and gain.value > -thresholds.NO_LOSS
    return "warning" if gain.value > needed / 2 or is_no_worse else None


def _needed_gain(rival: Trial, keys: set[str], is_usual: bool, rival_is_usual: bool) -> float:
    changes_scale = family_of(rival.config.decode).unit == "anchors" and not keys <= _CONVENTIONS
    needed = thresholds.CLEAR_SCALE_GAIN if changes_scale else thresholds.CLEAR_GAIN
    if is_usual != rival_is_usual:
        needed += penalties.AGAINST_USUAL if is_usual else -penalties.UNUSUAL
    return needed + when(rival.coding.estimated, rival.coding.penalty)


def _may_win_by_chance(rival: Trial, trial: Trial, keys: set[str]) -> bool:
    """In a crowd the right config agrees little, and a wrong one may agree a little more. And among the many typos of
    a scale, one suits a single object."""
    is_thin = len(trial.reading.samples) < thresholds.ENOUGH_FRAMES or trial.evidence.may_be_crowd
    if is_thin and rival.evidence.agreement < thresholds.USUAL:
        return True
    return "quantization" in keys and not trial.box_faults and trial.evidence.support < thresholds.FIRM_SUPPORT


def _wins_otherwise(rival: Trial, trial: Trial, gain: float) -> bool:
    """Whether its levels agree far better, or it has none of the trial's faults and is no worse."""
    if rival.coding.estimated:
        return False
    if gain > 0 and rival.evidence.gain_between(trial.evidence) > thresholds.CLEAR_BETWEEN:
        return True
    return bool(trial.box_faults) and gain > -thresholds.NO_LOSS and not rival.levels_differ


def _offered(rival: Trial, own: Examination) -> Trial | None:
    return rival if _is_safe(rival, own) and _is_confirmed(rival, own.start) else None


def _is_safe(rival: Trial, own: Examination) -> bool:
    """Whether a fix has no error, and nothing that could hide one."""
    start, config = own.start, rival.config
    if rival.coding.estimated or errors(rival.faults if config.keypoints and not start.keypoints else rival.box_faults):
        return False
    before, after = ({head.name for head in each.tensors.fused or each.tensors.boxes} for each in (start, config))
    if after < before:
        return False  # the levels that are left agree, but the objects of the others are lost
    is_same_kind = type(config.decode) is type(start.decode) and config.model.input_size == start.model.input_size
    if rival.reading.origin == "rescaled" and not is_same_kind:
        return False  # a scale can cancel out a wrong size or decode
    is_unconfirmed = not (rival.has_support or rival.is_final) and config.tensors.fields != start.tensors.fields
    return fits_labels(rival.reading) or not (is_unconfirmed or (own.reading and own.fits_labels))


def _is_confirmed(rival: Trial, start: Config) -> bool:
    """A fix that keeps the coding needs only plausible results. Any other must be confirmed by the rows' agreement."""
    config, evidence = rival.config, rival.evidence
    if rival.is_decoded or (config.anchors, config.decode) == (start.anchors, start.decode):
        only_scores = config == replace(start, scores=config.scores)  # their own values show what they are
        return not rival.box_faults or rival.in_grid_order or only_scores
    if type(config.decode) is type(start.decode):
        return rival.is_convincing
    is_backed = suits(rival.coding, config) or evidence.centre_slope is not None
    return rival.is_convincing and is_backed and evidence.agreement >= thresholds.ANOTHER_DECODE
