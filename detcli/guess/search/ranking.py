"""The one ranking. A trial's cost is its penalties less its evidence, and the lowest cost wins.

There are two measures of the evidence. Codings of the same rows are compared pair by pair, which shows small
differences. Readings differ in their best rows, so those are compared by `cost`, and so are decoded boxes.
"""

from msgspec.structs import replace

from detcli.config.anchors import YoloAnchors
from detcli.config.schema import Config
from detcli.guess import penalties, thresholds
from detcli.guess.boxes.agreement import Evidence, photo_stretch
from detcli.guess.boxes.coding import BoxCoding, Coders
from detcli.guess.boxes.decoded import find_decoded
from detcli.guess.boxes.families import goes_with_its_anchors, suits
from detcli.guess.boxes.pyramid import Pyramid
from detcli.guess.checks.findings import errors
from detcli.guess.facts import Facts
from detcli.guess.penalties import when
from detcli.guess.search.trial import Trial
from detcli.guess.tensors.reading import Reading

_FINALISTS = 16  # that are compared with boxes of one size


def cost(trial: Trial) -> float:
    """Among trials that convince, a better score counts for little: it may come from other best rows."""
    score = trial.score - (1 - penalties.BEYOND_USUAL_WEIGHT) * max(trial.score - thresholds.USUAL, 0)
    return trial.penalty + trial.reading.penalty + penalties.EACH_FAULT * len(trial.box_faults) - score


def _cost_on_the_same_rows(trial: Trial, side: float) -> float:
    """Few pairs join two levels, but only they show a wrong offset, so they count once more by themselves."""
    evidence = trial.evidence
    between = evidence.between_shapes
    between = thresholds.USUAL_BETWEEN * evidence.agreement if between is None else between
    found = trial.penalty - evidence.log_overlap(side) - penalties.BETWEEN_WEIGHT * between
    return found + when(trial.box_faults, penalties.ANY_FAULT)


def _by_overlap(trials: list[Trial]) -> list[Trial]:
    """Sort all by their boxes as they are, which is quick; and then the best again, with boxes of one size."""
    trials = sorted(trials, key=lambda trial: trial.penalty - trial.evidence.log_overlap())
    finalists = [trial for trial in trials[:_FINALISTS] if not errors(trial.code_faults)] or trials[:1]
    side = finalists[0].evidence.side if finalists else 0
    finalists.sort(key=lambda trial: _cost_on_the_same_rows(trial, side))
    return finalists + [trial for trial in trials if trial not in finalists]


class Ranking:
    """The codings that were tried on one reading."""

    def __init__(self, reading: Reading, facts: Facts) -> None:
        self.reading, self.facts = reading, facts
        self.decoded, self.coders = find_decoded(reading), Coders(reading)
        self.pyramids: list[Pyramid] = []  # the likeliest, which whoever proposes the codings leaves here
        self._trials: dict[object, Trial | None] = {}

    def add(self, coding: BoxCoding, base: Config | None = None, usual: bool = False) -> Trial | None:
        """Try a coding on the reading's config, or on a `base` with another quantization or angle. Return None if it
        does not fit. A coding that was tried before is tried again only to give it a usual one's penalty."""
        base = base or self.reading.config
        key = (coding.input_size, coding.anchors, coding.decode, base.tensors, base.angle, base.keypoints)
        old = self._trials.get(key)
        if key not in self._trials or (old and usual and (not old.usual or coding.penalty < old.coding.penalty)):
            self._trials[key] = self._trial(coding, base, usual)
        return self._trials[key]

    def _trial(self, coding: BoxCoding, base: Config, usual: bool) -> Trial | None:
        reading, written = self.reading, coding
        if isinstance(coding.anchors, YoloAnchors) and reading.grids:  # a grid's axes show the order of its rows
            coding, written = (coding.but(anchors=replace(coding.anchors, order=each)) for each in ("cell", "anchor"))
        coder = self.coders.coder(coding, base, reading.rows)
        if coder is None or not self.allows(written):
            return None
        if (anchors := self.coders.anchors(coding)) is not None and not reading.fits(anchors):
            return None
        try:
            config = written.applied_to(base)
        except ValueError:  # sections that do not go together
            return None
        top, photos = reading.top_under(base), [sample.image_size for sample in reading.samples]
        stretch = photo_stretch(coding.input_size, photos)[top.frames] if config.boxes_in_image else None
        evidence = Evidence(top, coder, coding.input_size, anchors if len(coder.centres) else None, stretch)
        return Trial(config, reading, coding, evidence, self.decoded, self.penalty(coding, config, usual), usual)

    def allows(self, coding: BoxCoding) -> bool:
        """Whether a coding keeps to the facts. Stated anchors may have any decode."""
        if str(self.facts.stated("decode.type") or "").lower() not in ("", coding.decode.__struct_config__.tag):
            return False
        return bool(self.facts.stated("anchors.type")) or goes_with_its_anchors(coding)

    def penalty(self, coding: BoxCoding, config: Config, usual: bool) -> float:
        return coding.penalty + when(not suits(coding, self.reading.config), penalties.UNLIKE_FAMILY)

    def ordered(self) -> list[Trial]:
        """Return the trials, the best first. Decoded boxes come all before, or all after, those from anchors."""
        trials = [trial for trial in self._trials.values() if trial]
        decoded = sorted((trial for trial in trials if trial.is_decoded), key=cost)
        coded = _by_overlap([trial for trial in trials if not trial.is_decoded])
        return coded + decoded if coded and decoded and cost(coded[0]) < cost(decoded[0]) else decoded + coded

    @property
    def best(self) -> Trial | None:
        return next(iter(self.ordered()), None)

    def rules_out(self, reading: Reading) -> bool:
        """Whether this ranking convinces, and another reading is so much less likely that it need not be tried."""
        best = self.best
        return bool(best and best.is_convincing) and reading.penalty > self.reading.penalty + thresholds.NEXT_READING
