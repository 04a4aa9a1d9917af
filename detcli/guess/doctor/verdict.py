"""Whether the search has found a config that shows the user's to be wrong, and which one may be offered."""

import math
from typing import Literal

from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.changes import changes
from detcli.guess import thresholds
from detcli.guess.boxes.families import unsuited
from detcli.guess.doctor.examine import Examined
from detcli.guess.doctor.rereading import fits_labels
from detcli.guess.findings import distance
from detcli.guess.search.search import Ranking
from detcli.guess.search.trial import Trial, errors

Severity = Literal["error", "warning"] | None

_CONTENDERS = 24  # of a ranking's trials
# Changes that move boxes in one of a few ways, unlike scales, which can be a little better by chance.
_CONVENTIONS = {"format", "size", "unit", "offset", "order", "strides", "stride", "input_size", "activation"}


def judge(own: Examined, rankings: list[Ranking]) -> tuple[Severity, Trial | None]:
    """Return how sure it is that the config is wrong, and the trial that mends it, if one can be offered."""
    trial = own.trial
    if not rankings or not rankings[0].best:
        return "error", None
    ordered = rankings[0].ordered()
    if trial is None or errors(trial.box_faults) or ordered[0].reading is not trial.reading:
        best = _nearest(own, rankings[0], ordered)
        offered = best if _can_be_offered(best, own) else None
        if trial is None or errors(trial.box_faults):
            return "error", offered
        hidden = trial.evidence.top.scores.max() < thresholds.FAINT / 10
        explained = (errors(trial.faults) and best.config.keypoints) or (own.label_faults and fits_labels(best.reading))
        better = trial.witnessed and best.witnessed and best.score > trial.score + 0.1
        if offered and not errors(best.faults) and (hidden or explained or better):
            return "error", offered
        return ("warning", offered) if best.witnessed and best.is_convincing and trial.box_faults else (None, None)
    if (severity := _beats(ordered[0], trial, ordered)) is None:
        return None, None
    best = _nearest(own, None, [each for each in ordered[:_CONTENDERS] if _beats(each, trial, ordered) == severity])
    return severity, best if _can_be_offered(best, own) else None


def _nearest(own: Examined, ranking: Ranking | None, ordered: list[Trial]) -> Trial:
    """Return the trial that changes the fewest keys, unless the best one clearly beats it."""
    best, kept = ordered[0], [ranking.own] if ranking and ranking.own else []
    sound = [each for each in (*ordered[:_CONTENDERS], *kept) if not (each.box_faults or each.recipe.estimated)]
    sound = [each for each in sound if each.is_decoded == best.is_decoded]
    for trial in sorted(sound, key=lambda each: math.ceil(distance(own.start, each.config))):
        beaten, gain = _beats(best, trial, ordered), best.evidence.gain(trial.evidence)[0]
        close = not (beaten and best.usual) and gain < thresholds.CLEAR_GAIN + best.penalty
        if beaten != "error" and (trial in kept or close):
            presets = (each.recipe.preset for each in ordered[:_CONTENDERS] if _same_boxes(each, trial))
            return replace(trial, recipe=replace(trial.recipe, preset=next(filter(None, presets), None)))
    return best


def _same_boxes(a: Trial, b: Trial) -> bool:
    return a.config.tensors == b.config.tensors and a.evidence.likeness(b.evidence) > thresholds.SAME_BOXES


def _beats(rival: Trial, trial: Trial, ordered: list[Trial]) -> Severity:
    """Say whether a rival on the same rows wins clearly, or perhaps. It must win by more than the frames' spread."""
    if rival is trial or not (rival.witnessed and trial.witnessed) or errors(rival.box_faults):
        return None
    if _same_boxes(rival, trial) and not trial.box_faults:
        return None
    gain, spread = rival.evidence.gain(trial.evidence)
    keys = {key.rpartition(".")[2] for key in changes(trial.config, rival.config)}
    leans = isinstance(rival.config.decode, decoders.Offsets | decoders.Yolo) and not keys <= _CONVENTIONS
    usual, rival_usual = (
        own.usual or any(each.usual and _same_boxes(each, own) for each in ordered[:_CONTENDERS])
        for own in (trial, rival)
    )
    needed = thresholds.CLEAR_SCALE_GAIN if leans else thresholds.CLEAR_GAIN
    needed += 0.03 * (usual and not rival_usual) - thresholds.UNUSUAL * (rival_usual and not usual)
    needed += rival.recipe.penalty if rival.recipe.estimated else 0
    between = rival.evidence.gain_between(trial.evidence)
    # In a crowd the right config agrees little, and a wrong one may agree a little more.
    thin = len(trial.reading.samples) < thresholds.ENOUGH_FRAMES or trial.evidence.side < thresholds.SMALL
    # Among the many slips of a scale, one suits a single object by chance.
    lucky = "quantization" in keys and not trial.box_faults and trial.evidence.support < 3 * thresholds.SUPPORT
    if rival.box_faults or lucky or (thin and rival.evidence.agreement < thresholds.USUAL):
        return "warning" if gain > needed else None
    if gain > max(needed, spread) or (gain > 0 and between > thresholds.CLEAR_BETWEEN and not rival.recipe.estimated):
        return "error"
    if trial.box_faults and gain > -0.01 and not (rival.recipe.estimated or rival.levels_differ):
        return "error"
    return "warning" if gain > needed / 2 or (rival_usual and not usual and gain > -0.01) else None


def _can_be_offered(rival: Trial, own: Examined) -> bool:
    """A fix that keeps the recipe needs only plausible results. Any other must be confirmed by the rows' agreement."""
    start, config = own.start, rival.config
    faults = rival.faults if config.keypoints and not start.keypoints else rival.box_faults
    if rival.recipe.estimated or errors(faults):
        return False
    before, after = ({head.name for head in each.tensors.fused or each.tensors.boxes} for each in (start, config))
    if after < before:
        return False  # the levels that are left agree, but the objects of the others are lost
    another_kind = type(config.decode) is not type(start.decode)
    if rival.reading.origin == "rescaled" and (another_kind or config.model.input_size != start.model.input_size):
        return False  # a scale can cancel out a wrong size or decode
    unconfirmed = not (rival.witnessed or rival.selected) and config.tensors.fields != start.tensors.fields
    if (unconfirmed or (own.reading and not own.label_faults)) and not fits_labels(rival.reading):
        return False
    if rival.is_decoded or (config.anchors, config.decode) == (start.anchors, start.decode):
        only_scores = config == replace(start, scores=config.scores)  # their own values show what they are
        return not rival.box_faults or rival.in_order or only_scores
    doubtful = (unsuited(rival.recipe, config) and not rival.evidence.pull) or rival.evidence.agreement < 0.8
    return rival.is_convincing and not (another_kind and doubtful)
