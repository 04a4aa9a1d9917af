"""What trusted results show that the tensors alone cannot: the letterbox, anchor sizes, class offset and NMS."""

from collections.abc import Iterator, Sequence

from detcli.config.schema import Config
from detcli.errors import DetcliError
from detcli.frames.sampler import Sample
from detcli.guess import thresholds
from detcli.guess.checks.findings import Finding
from detcli.guess.checks.fixes import fault_code, grouped, name_fault
from detcli.guess.reference.fit import Fit, fit_to_reference
from detcli.guess.reference.frames import Reference, ReferenceFrames, mismatch, reaches, reproduces
from detcli.guess.reference.notes import agreement_fields, describe_agreement


class ReferenceCheck:
    """A config beside its reference. Raises DetcliError where the two share no frame."""

    def __init__(self, config: Config, samples: Sequence[Sample], trusted: Reference) -> None:
        self.config, results = config, trusted.numbered_as(config.model) or trusted.results
        self.agreement = ReferenceFrames.of(samples, results, config.model.input_size).compare(config)  # with the fixes
        self.fit: Fit | None = None  # only if it halves the mismatch
        self.advice = "Check that it comes from the same model and photos."
        if reproduces(self.agreement):
            return
        try:
            fit = fit_to_reference(config, samples, results)
        except DetcliError as error:
            self.advice = f"No setting was found: {error.message}"
            return
        if fit.overrides and mismatch(fit.agreement) < mismatch(self.agreement) / 2:
            self.fit, self.agreement = fit, fit.agreement

    @property
    def is_settled(self) -> bool:
        return reaches(self.agreement, thresholds.REFERENCE_MET)

    def findings(self) -> Iterator[Finding]:
        if self.fit:
            yield from _faults(self.config, self.fit)
        results = "with the fixes, the results" if self.fit else "the results"
        words, fields = describe_agreement(self.agreement), agreement_fields(self.agreement)
        if reproduces(self.agreement):
            yield Finding("note", "reference_agrees", f"{results} agree with the reference: {words}.", None, fields)
        elif reaches(self.agreement, thresholds.REFERENCE_NEAR):
            cause = "Another build of the model, or other preprocessing, can differ by that much."
            message = f"{results} differ a little from the reference: {words}. {cause}"
            yield Finding("warning", "reference_near", message, None, fields | {"is_met": self.is_settled})
        else:
            message = f"{results} differ from the reference: {words}. {self.advice}"
            yield Finding("error", "reference_differs", message, None, fields)


def _faults(config: Config, fit: Fit) -> Iterator[Finding]:
    before = f" Without the fixes, {describe_agreement(fit.before)}."
    notes = (fit.comments, {key: note.message for key, note in fit.doubts.items()})
    for fix in grouped(fit.overrides):
        keys = dict.fromkeys([*fix, *(key.partition(".")[0] for key in fix)])
        evidence = "".join(f" For {key}, {each[key]}." for each in notes for key in keys if key in each)
        message = f"{name_fault(config, fit.config, fix)}.{before}{evidence}"
        yield Finding("error", fault_code(fix), message, fix, {"evidence": "reference_differs"})
        before = ""
