"""Checks a config against data. A fix is offered only if the results are convincing after it."""

from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.changes import changes
from detcli.config.loading import override
from detcli.config.schema import Config
from detcli.core.tensors.picking import pick_names
from detcli.errors import DetcliError
from detcli.frames.sampler import Sampler
from detcli.guess import thresholds
from detcli.guess.boxes.extras import unread_columns
from detcli.guess.boxes.families import swapped
from detcli.guess.checks import checks
from detcli.guess.checks.faults import check_saturation
from detcli.guess.doctor.examine import Examined, is_transposed, search_from
from detcli.guess.doctor.verdict import judge
from detcli.guess.doctor.wording import grouped, is_estimate, name_fault
from detcli.guess.findings import Finding, Fix
from detcli.guess.init.defaults import in_padding, with_defaults, with_labels
from detcli.guess.known import presets
from detcli.guess.reference.findings import Comparison
from detcli.guess.reference.trusted import Reference
from detcli.guess.search.trial import Trial, errors
from detcli.guess.tensors.arrays import headerless_names
from detcli.readers.labels.labels import label_warnings, likely_offset, model_classes
from detcli.readers.tensors.wanted import EVERYTHING

_TRANSPOSED = (
    "the tensors are transposed: their shapes fit, but the rows agree on their boxes only if the numbers are read in "
    "the other order. The files state the wrong shapes, so dump them again."
)
_OUTDONE = "other anchors or scales make the rows agree clearly better on their boxes, but none of those tried fits"
_ESTIMATE = " The fix is an estimate, since tensors do not show a scale exactly. `detcli init --from MODEL` reads it."
_ADVICE = " No setting that was tried fixes this. `detcli init --from MODEL` reads the right ones from the model."


class Report(msgspec.Struct, frozen=True):
    """The fixes build on each other, in this order. `frames` is how many were examined."""

    findings: list[Finding]
    frames: int


def diagnose(config: Config, reference: str | None = None) -> Report:
    """Examine some of the frames of `config.input`. `reference` is a path to trusted results for some of them."""
    if reference is not None and config.tiles:
        raise DetcliError("--reference cannot check single tiles against merged results.", "use `detcli compare`.")
    trusted = Reference.read(reference, config.input) if reference is not None else None
    sampler = Sampler(config.input, trusted.ids if trusted else ())
    with np.errstate(all="ignore"):
        own = Examined.of(config, sampler)
        if own.misfit and own.pipeline and not sampler.has_read:
            sampler.stacks(EVERYTHING)  # raises if no file can be read, whatever the config says of it
        samples = own.reading.samples if own.reading and own.ranking else ()
        comparison = Comparison(config, samples, trusted) if trusted and samples else None
        findings, final = ([], own) if comparison and comparison.is_settled else _mend(own, sampler)
        if final.misfit and not final.pipeline:
            raise final.misfit  # the config is unusable whatever the data is
        if trusted and final.reading and final.ranking:
            if comparison is None or final is not own:
                comparison = Comparison(final.config, final.reading.samples, trusted)
            if comparison.is_settled:
                findings = [each for each in errors(findings) if each.fix]
            findings += comparison.findings()
        elif final.trial and not any(each.severity == "error" and not each.fix for each in findings):
            findings += _remaining(final, final.trial)
    return Report([*_broken_frames(final, sampler), *findings], len(final.reading.samples) if final.reading else 0)


def _sentence(finding: Finding, old: Config) -> Finding:
    """Put the fault's name before its evidence."""
    title = f"{name_fault(old, override(old, finding.fix), finding.fix)}: " if finding.fix else ""
    hedge = "perhaps " if title and finding.severity != "error" else ""
    return replace(finding, message=f"{hedge}{title}{finding.message}.")


def _mend(own: Examined, sampler: Sampler) -> tuple[list[Finding], Examined]:
    """Return the findings about how the tensors are read and decoded, and the config with their fixes."""
    severity, rival = judge(own, search_from(own, sampler))
    mended = own
    if severity == "error" and rival:
        mended = _with_fix(own, changes(own.start, _with_its_defaults(own, rival)), sampler)
    unconfirmed = not (mended.trial and mended.trial.is_convincing)
    if unconfirmed and not headerless_names(sampler) and is_transposed(own):
        return [Finding("error", _TRANSPOSED)], own
    if mended.trial is None or (severity == "error" and (mended is own or errors(mended.trial.box_faults))):
        return list(_unmended(own)), own
    for _ in range(2):  # the keypoints and the angle
        if fix := next((each.fix for each in errors(mended.faults) if each.fix), None):
            mended = _with_fix(mended, fix, sampler)
    findings = _explained(own, mended, sampler)
    for fault in mended.faults:
        findings.append(_sentence(replace(fault, fix=None) if fault.severity == "error" else fault, mended.config))
    if severity == "warning" and rival and own.trial and rival.config != own.start:
        doubt = Finding("warning", _lead(own.trial, rival), changes(own.start, rival.config))
        findings.append(_sentence(doubt, own.config))
    return findings, mended


def _with_fix(own: Examined, fix: Fix, sampler: Sampler) -> Examined:
    try:
        return Examined.of(override(own.config, fix), sampler) if fix else own
    except DetcliError as error:
        return Examined(own.config, error)


def _with_its_defaults(own: Examined, rival: Trial) -> Config:
    """A config for another detector altogether gives way to the preset that fits, with its NMS and its labels."""
    start, config, preset = own.start, rival.config, presets().get(rival.recipe.preset or "")
    other = config.decode != start.decode and config.anchors != start.anchors and config.tensors != start.tensors
    if not (preset and own.misfit and other):
        return config
    config = replace(config, scores=replace(config.scores, class_offset=0))
    config = with_labels(
        with_defaults(config, rival.reading, rival.recipe, preset, rival.selected), rival.reading, preset
    )
    return replace(config, preprocess=start.preprocess, output=replace(start.output, clip=config.output.clip))


def _unmended(own: Examined) -> Iterator[Finding]:
    for fault in own.faults if errors(own.faults) else [*own.faults, Finding("error", _OUTDONE)]:
        advice = _ADVICE if fault.severity == "error" and not fault.is_lasting else ""
        yield Finding(fault.severity, f"{fault.message}.{advice}")


def _explained(own: Examined, mended: Examined, sampler: Sampler) -> list[Finding]:
    """Return an error for each group of changes. Its evidence is what goes wrong when only that group is left out."""
    groups, findings = grouped(changes(own.config, mended.config)), []
    if len(groups) > 4:
        evidence = own.faults[0].message if own.faults else _lead(own.trial, mended.trial)
        fix = changes(own.config, mended.config)
        caveat = _ESTIMATE * is_estimate(own.config, mended.config, fix)
        return [Finding("error", f"the config is for another kind of detector: {evidence}.{caveat}", fix)]
    for group in list(groups):
        others: Fix = {key: value for each in groups if each is not group for key, value in each.items()}
        without = _with_fix(own, others, sampler)
        faults = errors(without.faults) or without.faults
        if others and not faults and without.trial and mended.trial and _gives_the_same(without.trial, mended.trial):
            groups.remove(group)
            continue
        evidence = faults[0].message if faults else _lead(without.trial, mended.trial)
        caveat = _ESTIMATE * is_estimate(own.config, mended.config, group)
        findings.append(Finding("error", f"{name_fault(own.config, mended.config, group)}: {evidence}.{caveat}", group))
    return findings


def _gives_the_same(a: Trial, b: Trial) -> bool:
    sections = ("scores", "model", "keypoints", "angle", "masks")
    same_rows = all(getattr(a.config, name) == getattr(b.config, name) for name in sections)
    same_rows = same_rows and np.array_equal(a.evidence.top.scores, b.evidence.top.scores)
    return same_rows and a.evidence.likeness(b.evidence) > 0.985


def _lead(own: Trial | None, rival: Trial | None) -> str:
    assert own is not None and rival is not None  # noqa: PT018
    before, after = own.evidence, rival.evidence
    numbers = [("the rows that see one object", before.agreement, after.agreement)]
    if before.between_shapes and after.between_shapes:
        numbers.append(("different levels or anchor shapes", before.between_shapes, after.between_shapes))
    who, old, new = max(numbers, key=lambda each: each[2] - each[1])
    if new < old + 0.005:
        return "the usual setting fits these frames at least as well"
    return f"{who} agree on a box with a mean IoU of {old:.2f}, and with the fix {new:.2f}"


def _remaining(final: Examined, trial: Trial) -> Iterator[Finding]:
    """Yield the faults that do not depend on the search, and what the frames could not confirm."""
    config, reading = final.config, trial.reading
    unreachable = list(checks.check_threshold(config, reading.sampled))
    found = [*check_saturation(reading), *(unreachable or _nothing_passes(final, trial)), *_swapped_axes(final, trial)]
    yield from (_sentence(finding, config) for finding in found)
    yield from _labels(final, trial)
    names = reading.samples[0].tensors
    used = {*pick_names(config.tensors.all(), names, config.tensors.ignore), *config.tensors.ignore}
    if others := [name for name in names if name not in used]:
        message = f"the config gives no role to {', '.join(others)}. If that is right, say so in tensors.ignore."
        yield Finding("warning", message, {"tensors.ignore": [*config.tensors.ignore, *others]})
    yield from (Finding("warning", message) for message in _unconfirmed(config, trial))


def _unconfirmed(config: Config, trial: Trial) -> Iterator[str]:
    if unread := unread_columns(config, trial.reading):
        yield f"{unread} columns follow each box's codes, and nothing reads them. They may be keypoints."
    takes_root = isinstance(config.decode, decoders.Distance) or config.tensors.keypoints  # as FCOS and YuNet do
    if config.scores.combine == "geometric_mean" and trial.reading.heads.objectness and not takes_root:
        yield "tensors cannot confirm scores.combine, and such heads usually take the product."
    if trial.selected and trial.evidence.top.scores.max() > thresholds.FAINT:
        unseen = "the order of x and y, the input size and the label offset could not be confirmed"
        yield f"these rows do not repeat each other, so {unseen}. --reference can confirm them."
    elif not trial.witnessed:
        why = f"too few neighbouring rows score {thresholds.CONFIDENT} or more"
        yield f"the boxes could not be checked: {why}. Give more frames, with a few clear objects."
    elif not trial.box_faults and trial.levels_differ:
        doubt = f"different levels or anchor shapes agree poorly on a box (mean IoU {trial.between:.2f}; 0.8 is usual)"
        yield f"{doubt}. Unless objects overlap, check the anchors, or give --reference."
    elif config.tensors.has("sizes") and not trial.is_decoded:
        yield "a heat map's rows do not show the order of x and y, or how its sizes are coded. --reference shows them."


def _nothing_passes(final: Examined, trial: Trial) -> Iterator[Finding]:
    """Frames may simply be empty, so this is an error only where sure objects are turned away."""
    best = np.array([readout.best.max() for readout in trial.reading.frames])
    threshold, top = final.config.nms.score_threshold, float(best.max())
    if top >= min([threshold, *final.config.nms.class_thresholds.values()]):
        return
    message = f"nothing passes the threshold of {threshold:g}: the best score in these frames is {top:.4g}"
    if top < thresholds.SURE / 2 or threshold > 1:
        yield Finding("warning", f"{message}. If they show objects, check the quantization and the preprocessing")
        return
    lower = min(max(round(float(np.median(best[best >= thresholds.SURE / 2])) * 0.6, 1), 0.1), thresholds.SURE)
    sure = top >= thresholds.SURE and (threshold >= 0.9 or (best >= thresholds.SURE).sum() >= 3)
    yield Finding("error" if sure else "warning", message, {"nms.score_threshold": lower})


def _swapped_axes(final: Examined, trial: Trial) -> Iterator[Finding]:
    """Rows that follow no grid show their axes only by where the photo lies in a letterbox."""
    ranking, model = final.ranking, final.config.model
    if not (ranking and trial.is_decoded and trial.decoded and not trial.decoded.in_order):
        return
    other = ranking.trial(replace(trial.recipe, decode=swapped(trial.config.decode)))
    own, theirs = (in_padding(each.evidence, trial.reading, model) if each else 1.0 for each in (trial, other))
    if other and own > 0.05 and theirs < 0.01:
        message = f"{own:.0%} of the best boxes' area lies in the letterbox's padding, and with the fix none does"
        sure = (trial.evidence.top.scores > thresholds.SURE).sum() >= 2 * thresholds.SUPPORT
        yield Finding("error" if sure else "warning", message, {"decode.format": other.config.decode.format})


def _labels(final: Examined, trial: Trial) -> Iterator[Finding]:
    if final.pipeline is None:
        return
    labels, top = final.pipeline.labels, trial.evidence.top
    classes = model_classes(final.pipeline.plan(trial.reading.arrays[0]))
    counts = Counter((top.columns[top.scores > thresholds.SURE] + final.config.scores.class_offset).tolist())
    offset = likely_offset(labels, classes, counts) if labels.names else None
    for warning in label_warnings(labels, classes, counts)[:1]:
        if offset is None or offset == labels.offset:
            yield Finding("warning", warning)
        else:
            message = f"the label offset is wrong: {warning.partition('. The likely offset')[0]}."
            yield Finding("error", message, {"model.label_offset": offset})


def _broken_frames(final: Examined, sampler: Sampler) -> Iterator[Finding]:
    faults = sampler.unreadable | final.sampled.left_out if final.sampled and final.reading else {}
    if faults:
        frame, fault = next(iter(faults.items()))
        others = f" So do {len(faults) - 1} more of those examined." if len(faults) > 1 else ""
        yield Finding("error", f'the frame "{frame}" fails: {fault.message}{others} No setting can fix that.')
