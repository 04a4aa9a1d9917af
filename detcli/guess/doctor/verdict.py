"""From findings to a verdict: for `doctor`'s own config, and for a draft that `init` or `run` is about to write."""

from collections.abc import Callable, Iterable

from detcli.config.flow import as_options
from detcli.guess.checks.findings import Finding, errors
from detcli.importers.draft import Draft
from detcli.verdict import Judgement, Remedy

NO_FIX = " No setting that was tried fixes this. `detcli init --from MODEL` reads the right ones from the model."
# Any other warning makes a config doubtful. These are no sign that it reads the tensors wrongly.
_HARMLESS = {"final_rows_unconfirmed", "arrays_unread", "labels_do_not_fit", "nothing_passes", "scores_coarse"}
_REMEDIES: dict[str, Remedy] = {
    **dict.fromkeys(("boxes_unconfirmed", "nothing_scores", "rows_disagree_in_crowd"), "frames"),
    **dict.fromkeys(("cells_disagree_in_crowd", "frames_identical"), "frames"),
    **dict.fromkeys(("odd_logits", "odd_bins", "heads_differ", "scores_capped", "columns_unread"), "setting"),
}
_KEYS = {  # that a warning is about, if it has no fix to show that. Otherwise it is about the decode
    **dict.fromkeys(("keypoints_stray", "keypoints_disagree"), "keypoints"),
    "masks_off_box": "masks",
    **dict.fromkeys(("shapes_agree_poorly", "sizes_miss_edge"), "anchors"),
    **dict.fromkeys(("several_classes", "combine_unconfirmed"), "scores"),
    **dict.fromkeys(("odd_logits", "odd_bins", "heads_differ", "scores_capped", "columns_unread"), "tensors"),
}
# A run has its own words for the first three, and may be given one photo several times.
_NOT_OF_THE_CONFIG = ("frame_fails", "frames_fail", "nothing_passes", "frames_identical")


def key_of(finding: Finding) -> str:
    return next(iter(finding.fix)).partition(".")[0] if finding.fix else _KEYS.get(finding.code, "decode")


def _doubts(findings: Iterable[Finding]) -> list[Finding]:
    """Return the warnings that leave a config in doubt: first the doubts of `init`, then those that name a rival."""
    found = [each for each in findings if each.severity == "warning" and each.code not in _HARMLESS]
    found = [each for each in found if not each.fields.get("is_met")]  # a reference that is nearly reproduced
    return sorted(found, key=lambda finding: (finding.code != "unconfirmed", not finding.fix))


def _with_rival(finding: Finding) -> str:
    return f"{finding.message} The rival is {as_options(finding.fix)}." if finding.fix else finding.message


def judge_findings(findings: list[Finding], otherwise: Judgement) -> Judgement:
    if faults := errors(findings):
        mends = "apply the fixes above" if all(each.fix for each in faults) else "see the errors above"
        return Judgement("wrong", f"the config does not fit the tensors; {mends}")
    if doubts := _doubts(findings):
        return Judgement("doubtful", _with_rival(doubts[0]), _REMEDIES.get(doubts[0].code, "reference"))
    return otherwise


def note_findings(draft: Draft, findings: list[Finding], is_guessed: Callable[[str], bool]) -> None:
    """Give a draft what `doctor` has against it. A key that is stated needs no evidence, so only a better rival or an
    error puts it in doubt."""
    findings = [finding for finding in findings if finding.code not in _NOT_OF_THE_CONFIG]
    for finding in errors(findings):
        message = finding.message.removesuffix(NO_FIX)
        if finding.fix:
            message += f" Try {as_options(finding.fix)}"
        elif not finding.needs_export:
            message = f"the config does not fit the tensors: {message}"
        draft.warn("does_not_fit", message, finding=finding.code, fix=finding.fix)
    for finding in findings:
        if finding.code == "labels_do_not_fit":
            draft.mark("model.labels", finding.message, "poor_fit")
    for finding in _doubts(findings):
        if is_guessed(key_of(finding)) or (finding.fix and finding.code != "usual_fits_too"):
            remedy = _REMEDIES.get(finding.code, "reference")
            draft.doubt(key_of(finding), _with_rival(finding), "poor_fit", remedy, finding=finding.code)
