"""One config on the frames: its evidence, its faults, and how convincing it is."""

from functools import cached_property

import msgspec
from msgspec.structs import replace

from detcli.config.schema import Config
from detcli.errors import DetcliError
from detcli.guess import penalties, thresholds
from detcli.guess.boxes.agreement import Evidence
from detcli.guess.boxes.coding import BoxCoding, is_decoded
from detcli.guess.boxes.decoded import DecodedBoxes
from detcli.guess.boxes.edges import Edges, is_clearly_more
from detcli.guess.boxes.families import family_of
from detcli.guess.checks.boxes import check_bins, check_boxes, check_decoded, check_edges, check_offset
from detcli.guess.checks.codes import check_codes
from detcli.guess.checks.extras import check_angle, check_keypoints, check_masks
from detcli.guess.checks.findings import Finding, errors
from detcli.guess.penalties import when
from detcli.guess.tensors.quantization import requantized
from detcli.guess.tensors.reading import Reading


class Trial(msgspec.Struct, frozen=True, eq=False, dict=True):
    """A reading with a box coding, which make a whole config."""

    config: Config
    reading: Reading
    coding: BoxCoding
    evidence: Evidence
    decoded: DecodedBoxes | None  # what the reading's codes are, if they look like boxes
    penalty: float  # of the coding; the reading has its own
    usual: bool  # a preset or a family has this coding

    @property
    def base(self) -> Config:
        """The reading's config with this trial's quantization and angle, on which to try another coding."""
        tensors = enumerate(self.config.tensors.all())
        config = requantized(self.reading.config, {at: each.quantization for at, each in tensors if each.quantization})
        return replace(config, angle=self.config.angle)

    @property
    def is_decoded(self) -> bool:
        return is_decoded(self.config.decode)

    @property
    def is_final(self) -> bool:
        """Whether the rows are the model's final detections, with one for each object."""
        return bool(self.is_decoded and self.decoded and self.decoded.is_final)

    @property
    def in_grid_order(self) -> bool:
        return bool(self.is_decoded and self.decoded and self.decoded.in_grid_order)

    @property
    def has_support(self) -> bool:
        """Whether enough objects are seen by several rows to judge the boxes by."""
        # An end-to-end head gives an object only one row. That its boxes lie on their cells is evidence enough.
        one_to_one = self.in_grid_order and self.evidence.agreement < thresholds.CONVINCING
        return not (self.is_final or one_to_one) and self.evidence.support >= thresholds.SUPPORT

    @property
    def levels_differ(self) -> bool:
        """A wrong grid causes this, but so do objects that lie within others."""
        return (self.evidence.between_shapes or 1) < thresholds.DOUBTFUL_BETWEEN

    @cached_property
    def code_faults(self) -> list[Finding]:
        """Those that the codes show by themselves."""
        found = check_codes(self.config, self.evidence.coder, self.reading.sampled_under(self.config))
        return list(found) or list(check_decoded(self.config, self.decoded))

    @cached_property
    def box_faults(self) -> list[Finding]:
        """Those, or else the faults of the boxes."""
        if found := self.code_faults or list(check_boxes(self.config, self.evidence, self.has_support)):
            return found
        rows = self.reading.sampled_under(self.config)
        offset = check_offset(self.config, self.evidence, rows) if len(self.evidence.levels) == 1 else ()
        if not family_of(self.config.decode).has_centre:
            offset = check_edges(self.config, self.edges)
        return [*(check_bins(rows) if self.reading.bins > 1 else ()), *offset]

    @cached_property
    def faults(self) -> list[Finding]:
        """Those, and the faults of the angles, the keypoints and the masks."""
        config, reading, evidence, found = self.config, self.reading, self.evidence, list(self.box_faults)
        if errors(found):
            return found
        try:
            reading.locate(config)
        except DetcliError as error:  # not every decode lets columns follow the codes
            return [Finding.cannot_read(error)]
        if not found and family_of(config.decode).from_cell_corner:  # with several levels, this is only a hint
            found += check_offset(config, evidence, reading.sampled_under(config))
        found += check_angle(config, reading)
        if not any(each.code == "codes_off_scale" for each in found):  # else larger keypoints always seem to agree more
            found += check_keypoints(config, reading, evidence)
        return [*found, *check_masks(config, reading, evidence)]

    @property
    def is_convincing(self) -> bool:
        """Whether the rows agree on their boxes, or need not, and nothing about the boxes is implausible."""
        alone = (self.is_final or self.in_grid_order) and self.evidence.top.best_score > thresholds.CONFIDENT
        return (self.has_support or alone) and not self.box_faults

    @property
    def score(self) -> float:
        """How convincing the boxes are, up to 1. Unlike `Evidence.log_overlap`, it compares between readings."""
        if self.has_support:
            agreement = self.evidence.agreement
        else:
            agreement = thresholds.SINGLE_BY_DESIGN if self.is_final or self.in_grid_order else thresholds.UNSUPPORTED
        return agreement * self.evidence.inside_factor - when(errors(self.box_faults), penalties.BOX_ERROR)

    @cached_property
    def edges(self) -> Edges:
        """Only the reading's own codes are at hand for all rows, so under another quantization there are none."""
        is_stored_alike = self.evidence.top is self.reading.top
        return Edges(self.reading, self.evidence if is_stored_alike else replace(self.evidence, generated=None))

    def meets_edges_better(self, other: "Trial") -> bool:
        return self.evidence.top is other.evidence.top and is_clearly_more(self.edges.share(), other.edges.share())

    def has_boxes_of(self, other: "Trial") -> bool:
        """Whether another trial of the same rows gives them the same boxes."""
        return self.evidence.iou_with(other.evidence) > thresholds.SAME_BOXES
