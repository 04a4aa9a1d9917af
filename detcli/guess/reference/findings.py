"""What trusted results show that the tensors alone cannot: the letterbox, anchor sizes, class offset and NMS."""

from collections.abc import Iterator, Sequence

from detcli.config.schema import Config
from detcli.errors import DetcliError
from detcli.frames.sampler import Sample
from detcli.guess.doctor.wording import grouped, name_fault
from detcli.guess.findings import Finding
from detcli.guess.reference.fit import Fit, fit_to_reference
from detcli.guess.reference.notes import describe_agreement
from detcli.guess.reference.trusted import Reference, Trusted, shortfall
from detcli.matching.pairs import Agreement

_SAME = 2e-3  # a shortfall that another framework's arithmetic, or rounding to whole pixels, can cause
# Of the detections found again, and of their IoU: what a right config reaches, and what its int8 build may.
_CLOSE, _LOOSE = 0.9, 0.75


class Comparison:
    """A config beside its reference. Raises DetcliError where the two share no frame."""

    def __init__(self, config: Config, samples: Sequence[Sample], trusted: Reference) -> None:
        self.config, reference = config, trusted.numbered_as(config.model) or trusted.results
        self.before = Trusted.of(samples, reference, config.model.input_size).compare(config)
        self.fit: Fit | None = None
        self.failure = ""
        if not _agrees(self.before):
            try:
                self.fit = fit_to_reference(config, samples, reference)
            except DetcliError as error:
                self.failure = f" No setting was found: {error.message}"

    @property
    def improved(self) -> bool:
        return bool(self.fit and self.fit.overrides and shortfall(self.fit.agreement) < 0.5 * shortfall(self.before))

    @property
    def after(self) -> Agreement:
        return self.fit.agreement if self.fit and self.improved else self.before

    @property
    def is_settled(self) -> bool:
        return self.after.rate >= _CLOSE and self.after.ious.mean() >= _CLOSE

    def findings(self) -> Iterator[Finding]:
        if self.fit and self.improved:
            yield from _faults(self.config, self.fit)
        lead = "with the fixes, " if self.improved else ""
        words = describe_agreement(self.after)
        if _agrees(self.after):
            yield Finding("note", f"{lead}the results agree with the reference: {words}.")
        elif self.after.rate >= _LOOSE and self.after.ious.mean() >= _LOOSE:
            cause = "Another build of the model, or other preprocessing, can differ by that much."
            yield Finding("warning", f"{lead}the results differ a little from the reference: {words}. {cause}")
        else:
            advice = self.failure or " Check that it comes from the same model and photos."
            yield Finding("error", f"{lead}the results differ from the reference: {words}.{advice}")


def _agrees(agreement: Agreement) -> bool:
    return not agreement.lost + agreement.new and shortfall(agreement) < _SAME


def _faults(config: Config, fit: Fit) -> Iterator[Finding]:
    state = f" Without the fixes, {describe_agreement(fit.before)}."
    for fix in grouped(fit.overrides):
        keys = dict.fromkeys([*fix, *(key.partition(".")[0] for key in fix)])
        evidence = "".join(
            f" For {key}, {notes[key]}." for notes in (fit.notes, fit.unknown) for key in keys if key in notes
        )
        yield Finding("error", f"{name_fault(config, fit.config, fix)}.{state}{evidence}", fix)
        state = ""
