"""One config on the frames: its evidence, its faults, and how convincing it is."""

from collections.abc import Iterable
from functools import cached_property

import msgspec

from detcli.config import decode as decoders
from detcli.config.schema import Config
from detcli.errors import DetcliError
from detcli.guess import thresholds
from detcli.guess.boxes import extras
from detcli.guess.boxes.decoded import DecodedBoxes
from detcli.guess.boxes.families import Recipe
from detcli.guess.checks import checks, faults
from detcli.guess.findings import Finding
from detcli.guess.search.agreement import Evidence
from detcli.guess.tensors.reading import Reading

_UNWITNESSED = 0.5  # stands in for the agreement where rows do not repeat each other


class Trial(msgspec.Struct, frozen=True, eq=False, dict=True):
    """A whole config, and what the frames say of it. `usual`: a preset or a family has its recipe."""

    config: Config
    reading: Reading
    recipe: Recipe
    evidence: Evidence
    decoded: DecodedBoxes | None
    penalty: float
    usual: bool

    @property
    def is_decoded(self) -> bool:
        return isinstance(self.config.decode, decoders.Decoded)

    @property
    def selected(self) -> bool:
        """Whether the rows are a model's own choice, with one for each object."""
        return bool(self.is_decoded and self.decoded and self.decoded.selected)

    @property
    def in_order(self) -> bool:
        return bool(self.is_decoded and self.decoded and self.decoded.in_order)

    @property
    def witnessed(self) -> bool:
        """Whether enough objects are seen by several rows to judge the boxes by."""
        # An end-to-end head gives an object only one row. That its boxes lie on their cells is evidence enough.
        one_to_one = self.in_order and self.evidence.agreement < thresholds.CONVINCING
        return not (self.selected or one_to_one) and self.evidence.support >= thresholds.SUPPORT

    @property
    def between(self) -> float:
        """Few pairs join two levels, but only they show a wrong offset, so they count once more by themselves."""
        found = self.evidence.between_shapes
        return 0.9 * self.evidence.agreement if found is None else found

    @property
    def levels_differ(self) -> bool:
        """A wrong grid causes this, but so do objects that lie within others."""
        return (self.evidence.between_shapes or 1) < thresholds.DOUBTFUL_BETWEEN

    @cached_property
    def code_faults(self) -> list[Finding]:
        found = checks.check_codes(self.config, self.evidence.coder, self.reading.sampled_under(self.config))
        return list(found) or list(faults.check_decoded(self.config, self.decoded))

    @cached_property
    def box_faults(self) -> list[Finding]:
        found = self.code_faults or list(faults.check_boxes(self.config, self.evidence, self.witnessed))
        if found:
            return found
        rows = self.reading.sampled_under(self.config)
        offset = faults.check_offset(self.config, self.evidence, rows) if len(self.evidence.levels) == 1 else ()
        return [*faults.check_bins(rows), *offset]

    @cached_property
    def faults(self) -> list[Finding]:
        config, reading, evidence, found = self.config, self.reading, self.evidence, list(self.box_faults)
        if errors(found):
            return found
        try:
            reading.locate(config)
        except DetcliError as error:  # not every decode lets columns follow the codes
            return [Finding("error", error.message.removesuffix("."))]
        if not found and isinstance(config.decode, decoders.Grid):  # with several levels, this is only a hint
            found += faults.check_offset(config, evidence, reading.sampled_under(config))
        found += extras.check_angle(config, reading)
        found += extras.check_keypoints(config, reading, evidence)
        return [*found, *extras.check_masks(config, reading, evidence)]

    @property
    def is_convincing(self) -> bool:
        """Whether the rows agree on their boxes, or need not, and nothing about the boxes is implausible."""
        alone = (self.selected or self.in_order) and self.evidence.top.scores.max() > thresholds.CONFIDENT
        return bool(self.witnessed or alone) and not self.box_faults

    @property
    def score(self) -> float:
        """How convincing the boxes are, from 0 to 1. Unlike `Evidence.quality`, it compares between readings."""
        by_design = self.selected or self.in_order
        agreement = self.evidence.agreement if self.witnessed else _UNWITNESSED + 0.15 * by_design
        return agreement * min(self.evidence.inside / 0.9, 1) - 0.5 * bool(errors(self.box_faults))

    @property
    def merit(self) -> float:
        """Readings differ in their best rows, so among those that convince, a better score counts for little."""
        score = self.score - 0.9 * max(self.score - thresholds.USUAL, 0)
        return score - self.penalty - self.reading.penalty - 0.03 * len(self.box_faults)


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]
