"""Checks a config against data. A fix is offered only if the results are convincing after it."""

from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec.structs import astuple, replace

from detcli.config import decode as decoders
from detcli.config.changes import changes
from detcli.config.schema import Config
from detcli.errors import DetcliError
from detcli.frames.sampler import Sampler
from detcli.guess import known, thresholds
from detcli.guess.checks.findings import Finding, Fix, errors
from detcli.guess.checks.fixes import fault_code, grouped, name_fault
from detcli.guess.doctor.against_reference import ReferenceCheck
from detcli.guess.doctor.examine import Examination, is_transposed, search_from
from detcli.guess.doctor.judging import judge
from detcli.guess.doctor.remaining import as_sentence, remaining_findings
from detcli.guess.doctor.verdict import NO_FIX, judge_findings, key_of
from detcli.guess.reference.frames import Reference
from detcli.guess.search.defaults import with_defaults, with_labels
from detcli.guess.search.trial import Trial
from detcli.guess.tensors.arrays import headerless_names
from detcli.importers.draft import UNCONFIRMED
from detcli.readers.tensors.wanted import EVERYTHING
from detcli.verdict import Judgement

_ESTIMATE = " The fix is an estimate, since tensors do not show a scale exactly. `detcli init --from MODEL` reads it."
_CONFIRMED = Judgement("likely", "the tensors support the config, and no rival comes near")
_AS_REFERENCE = Judgement("verified", "the config gives the reference's detections")
_BY_GRAPH = {
    "verified": "the config gives the model's own rows. No graph holds the resize mode or the preprocessing",
    "likely": "nothing in the model's graph speaks against the config, but it does not prove all of it",
    "doubtful": "the model's graph does not prove the config, and a dump of its tensors would be the next check",
    "wrong": "the config does not fit the model; see the errors above",
}
_MOST_FAULTS = 4  # a config with more is another detector's


class Report(msgspec.Struct, frozen=True):
    """The fixes build on each other, in this order. `frames` is how many were examined."""

    findings: list[Finding]
    frames: int
    judgement: Judgement


def diagnose(config: Config, reference: str | None = None, model: str | None = None) -> Report:
    """Examine some of the frames of `config.input`. `reference` is a path to trusted results for some of them.

    With a `model`, its graph comes first. A config that contradicts it is not examined further.
    """
    if model is None:
        return _examine(config, reference)
    from detcli.guess.doctor.against_model import check_against_model

    has_dump = bool(config.input.path or reference)
    verdict, findings = check_against_model(config, model, has_dump)
    is_other = any(each.code == "other_model" for each in findings)
    judgement = Judgement(verdict, "the config may be another model's" if is_other else _BY_GRAPH[verdict])
    if verdict == "wrong" or not has_dump:
        return Report(findings, 0, judgement)
    report = _examine(config, reference)
    is_settled = verdict == "verified" or is_other or any(each.code == "rows_differ" for each in findings)
    if errors(report.findings) or not is_settled:
        judgement = report.judgement
    return Report([*findings, *report.findings], report.frames, judgement)


def _examine(config: Config, reference: str | None) -> Report:
    if reference is not None and config.tiles:
        raise DetcliError("--reference cannot check single tiles against merged results.", "use `detcli compare`.")
    trusted = Reference.read(reference, config.input) if reference is not None else None
    sampler = Sampler(config.input, trusted.ids if trusted else ())
    with np.errstate(all="ignore"):
        own = Examination.of(config, sampler)
        if own.error and own.pipeline and not sampler.has_read:
            sampler.stacks(EVERYTHING)  # raises if no file can be read, whatever the config says of it
        findings, final = _with_reference(own, sampler, trusted) if trusted else _from_tensors(own, sampler)
    findings = [*_broken_frames(final, sampler), *_stuck_frames(final), *findings]
    is_verified = any(each.code == "reference_agrees" for each in findings)
    for key in config.unconfirmed if not trusted else ():
        findings.append(as_sentence(Finding.warning("unconfirmed", key=key, reason=UNCONFIRMED)))
    judgement = judge_findings(findings, _AS_REFERENCE if is_verified else _CONFIRMED)
    return Report(findings, len(final.reading.samples) if final.reading else 0, judgement)


def _from_tensors(own: Examination, sampler: Sampler) -> tuple[list[Finding], Examination]:
    findings, final = _fix(own, sampler)
    if final.trial and all(each.fix for each in errors(findings)):
        findings += remaining_findings(final, final.trial)
    return findings, final


def _with_reference(own: Examination, sampler: Sampler, trusted: Reference) -> tuple[list[Finding], Examination]:
    """A config that meets the reference needs no search. Once it does, only the fixes that led there still count."""

    def compare(examined: Examination) -> ReferenceCheck | None:
        reading = examined.reading
        return ReferenceCheck(examined.config, reading.samples, trusted) if reading and examined.ranking else None

    check = compare(own)
    findings, final = ([], own) if check and check.is_settled else _fix(own, sampler)
    check = check if final is own else compare(final)
    if check and check.is_settled:
        findings = [each for each in errors(findings) if each.fix]
        extras = [each for each in final.faults if key_of(each) in ("keypoints", "masks")]  # which it does not compare
        findings += [as_sentence(each, final.config) for each in extras]
    return [*findings, *(check.findings() if check else ())], final


def _fix(own: Examination, sampler: Sampler) -> tuple[list[Finding], Examination]:
    """Return the findings about how the tensors are read and decoded, and the config with their fixes."""
    severity, rival = judge(own, next(iter(search_from(own, sampler)), None))
    fixed = own
    if severity == "error" and rival:
        fixed = own.with_fix(changes(own.start, _with_its_defaults(own, rival)), sampler)
    if not (fixed.trial and fixed.trial.is_convincing) and not headerless_names(sampler) and is_transposed(own):
        return [as_sentence(Finding.error("shapes_transposed"))], own
    if fixed.trial is None or (severity == "error" and (fixed is own or errors(fixed.trial.box_faults))):
        return _without_fixes(own), own
    fixed = _with_extras_fixed(fixed, sampler)
    findings = _explained(own, fixed, sampler)
    findings += [as_sentence(replace(each, fix=None) if each.is_error else each, fixed.config) for each in fixed.faults]
    if severity == "warning" and rival and rival.config != own.start:
        findings.append(as_sentence(replace(_gain(own.trial, rival), fix=changes(own.start, rival.config)), own.config))
    return findings, fixed


def _with_its_defaults(own: Examination, rival: Trial) -> Config:
    """A config for another detector altogether gives way to the preset that fits, with its NMS and its labels."""
    start, config, preset = own.start, rival.config, known.presets().get(rival.coding.preset or "")
    is_other = config.decode != start.decode and config.anchors != start.anchors and config.tensors != start.tensors
    if not (preset and own.error and is_other):
        return config
    config = replace(config, scores=replace(config.scores, class_offset=0))
    config = with_defaults(config, rival.reading, rival.coding, preset, rival.is_final)
    config = with_labels(config, rival.reading, preset)
    return replace(config, preprocess=start.preprocess, output=replace(start.output, clip=config.output.clip))


def _with_extras_fixed(examined: Examination, sampler: Sampler) -> Examination:
    for _ in ("keypoints", "angle"):
        examined = examined.with_fix(next((each.fix for each in errors(examined.faults) if each.fix), {}), sampler)
    return examined


def _without_fixes(own: Examination) -> list[Finding]:
    if own.error and not own.pipeline:
        raise own.error  # the config is unusable whatever the data is
    faults = own.faults if errors(own.faults) else [*own.faults, Finding.error("outdone")]
    return [
        replace(each, message=f"{each.message}.{NO_FIX if each.is_error and not each.needs_export else ''}", fix=None)
        for each in faults
    ]


def _explained(own: Examination, fixed: Examination, sampler: Sampler) -> list[Finding]:
    """Return an error for each group of changes. Its evidence is what goes wrong when only that group is left out."""

    def error(code: str, title: str, evidence: Finding, fix: Fix) -> Finding:
        is_estimate = _is_estimate(own.config, fixed.config, fix)
        message = f"{title}: {evidence.message}.{_ESTIMATE if is_estimate else ''}"
        return Finding(
            "error", code, message, fix, {**evidence.fields, "evidence": evidence.code, "estimate": is_estimate}
        )

    groups, findings = grouped(fix := changes(own.config, fixed.config)), []
    if len(groups) > _MOST_FAULTS:
        evidence = own.faults[0] if own.faults else _gain(own.trial, fixed.trial)
        return [error("wrong_detector", "the config is for another kind of detector", evidence, fix)]
    for group in list(groups):
        others: Fix = {key: value for each in groups if each is not group for key, value in each.items()}
        without = own.with_fix(others, sampler)
        faults = errors(without.faults) or without.faults
        if others and not faults and _gives_the_same(without.trial, fixed.trial):
            groups.remove(group)
        else:
            evidence = faults[0] if faults else _gain(without.trial, fixed.trial)
            findings.append(error(fault_code(group), name_fault(own.config, fixed.config, group), evidence, group))
    return findings


def _is_estimate(old: Config, new: Config, fix: Fix) -> bool:
    """Whether a fix sets a scale that tensors show only roughly. A framework's usual variances are no estimate."""
    if any(key.endswith(".quantization") for key in fix):
        before, after = (
            [each.quantization and each.quantization.scale for each in (*config.tensors.all(), config.anchors) if each]
            for config in (old, new)
        )
        return before != after
    decode = new.decode
    if not (isinstance(decode, decoders.Offsets) and fix.keys() & {"decode", "decode.scales", "decode.variances"}):
        return False
    inverted = decode.scales and tuple(1 / scale for scale in astuple(decode.scales))
    return (decode.variances or inverted or known.NO_VARIANCES) not in known.VARIANCES


def _gives_the_same(a: Trial | None, b: Trial | None) -> bool:
    sections = ("scores", "model", "keypoints", "angle", "masks")
    if not (a and b and all(getattr(a.config, name) == getattr(b.config, name) for name in sections)):
        return False
    same_rows = np.array_equal(a.evidence.top.scores, b.evidence.top.scores)
    return same_rows and a.evidence.iou_with(b.evidence) > thresholds.EQUAL_BOXES


def _gain(own: Trial | None, rival: Trial | None) -> Finding:
    """Return, as a warning, the measure by which a rival gains most."""
    assert own is not None and rival is not None  # noqa: PT018
    before, after = own.evidence, rival.evidence
    measures = [("rows_agree_better", before.agreement, after.agreement)]
    if before.between_shapes and after.between_shapes:
        measures.append(("shapes_agree_better", before.between_shapes, after.between_shapes))
    code, old, new = max(measures, key=lambda each: each[2] - each[1])
    return Finding.warning(code if new >= old + thresholds.NO_LOSS / 2 else "usual_fits_too", old=old, new=new)


def _broken_frames(final: Examination, sampler: Sampler) -> Iterator[Finding]:
    if final.sampled and final.reading and (failed := sampler.unreadable | final.sampled.left_out):
        (frame, error), *others = failed.items()
        code = "frames_fail" if others else "frame_fails"
        yield as_sentence(Finding.error(code, frame=frame, reason=error.message, others=len(others)))


def _stuck_frames(final: Examination) -> Iterator[Finding]:
    first, *others = final.reading.arrays if final.reading else [()]
    if len(others) > 1 and all(all(map(np.array_equal, first, other)) for other in others):
        yield as_sentence(Finding.warning("frames_identical", count=len(others) + 1))
