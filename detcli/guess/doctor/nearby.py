"""The search from a config: the usual candidates and the config's own edits, each paying for the keys it changes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from detcli.config.changes import changes
from detcli.config.loading import override
from detcli.config.schema import Config
from detcli.config.tensors import Tensor
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.guess import known, penalties, thresholds
from detcli.guess.boxes.coding import BoxCoding
from detcli.guess.boxes.families import family_of, suits
from detcli.guess.checks.findings import errors
from detcli.guess.checks.frames import check_reading
from detcli.guess.doctor.edits import edited_anchors, edited_decodes, fitting_sizes, on_pyramid
from detcli.guess.facts import Facts
from detcli.guess.penalties import when
from detcli.guess.search.candidates import Candidates, with_each_angle
from detcli.guess.search.ranking import Ranking
from detcli.guess.search.search import measure_scales, try_measured_scales
from detcli.guess.search.trial import Trial
from detcli.guess.tensors.quantization import Quantizations, requantized, typos_undone
from detcli.guess.tensors.reading import Reading


def keys_changed(before: Config, after: Config) -> float:
    """Return how many keys differ. A whole section counts as two, and exchanged scales, which add nothing, as half."""
    old, new = ([each.quantization.scales for each in c.tensors.all() if each.quantization] for c in (before, after))
    exchanged = old != new and sorted(old) == sorted(new)

    def weight(key: str) -> float:
        if exchanged and key.endswith(".quantization"):
            return 1 / 4
        return 1 if "." in key or key == "compat" else 2

    return sum(map(weight, changes(before, after)))


class NearbyRanking(Ranking):
    """`start` is the user's config. The reading's is the same, or reads the tensors otherwise."""

    def __init__(self, reading: Reading, start: Config) -> None:
        super().__init__(reading, Facts(start.model.input_size))
        self.start, self._own_coding = start, BoxCoding.of(reading.config)
        self._has_good_scores: dict[object, bool] = {}

    @cached_property
    def own(self) -> Trial | None:
        """The trial of the reading's own config, if that fits."""
        return self.add(self._own_coding)

    def allows(self, coding: BoxCoding) -> bool:
        start = BoxCoding.of(self.start)
        return (coding.anchors, coding.decode) == (start.anchors, start.decode) or super().allows(coding)

    def penalty(self, coding: BoxCoding, config: Config, usual: bool) -> float:
        size = coding.input_size
        if usual or coding.estimated:
            penalty = super().penalty(coding, config, usual)
            penalty = max(penalty, penalty * penalties.BESIDE_START_WEIGHT)  # a bonus counts for less
        else:
            is_unlike = type(coding.decode) is not type(self.start.decode) and not suits(coding, self.reading.config)
            penalty = penalties.UNUSUAL + coding.penalty * penalties.BESIDE_START_WEIGHT
            penalty += when(is_unlike, penalties.UNLIKE_FAMILY)
        is_odd = any(side % 32 and side % 60 for side in (size.width, size.height)) and size not in self._likely_sizes
        return (
            penalty + when(is_odd, penalties.ODD_SIZE) + penalties.EACH_KEY * min(keys_changed(self.start, config), 3)
        )

    def rules_out(self, reading: Reading) -> bool:
        best = self.best
        if not (best and best.is_convincing) or errors(best.faults):
            return False
        return reading.penalty > best.penalty + thresholds.NEXT_NEARBY_READING

    @cached_property
    def _likely_sizes(self) -> list[Size]:
        """The config's size, turned or not; and the photos', which a model may take as they are."""
        size, photos = self.reading.config.model.input_size, {sample.image_size for sample in self.reading.samples}
        return [size, Size(size.height, size.width), *(photo for photo in photos if photo and len(photos) == 1)]

    def run(self) -> "NearbyRanking":
        """Try the usual codings; then the config's own in other ways; then edits of the leaders."""
        own = self.own
        candidates = Candidates(
            self.reading,
            self.facts,
            known.presets(),
            self.decoded,
            size_may_be_wrong=True,
            grids_may_be_wrong=own is None or bool(own.box_faults) or own.levels_differ,
            own_pyramid=self.coders.pyramid(own.coding) if own else None,
        )
        self.pyramids = candidates.pyramids
        for coding in candidates.usual():
            self._add_usual(coding)
        for coding in self._around(self._own_coding):
            self.add(coding)
        ordered = self.ordered()
        for leader in dict.fromkeys([own, *ordered[:1], next((each for each in ordered if not each.usual), None)]):
            if leader:
                self._try_edits(leader)
        measure_scales(self)
        best = self.best  # estimated anchors are never offered, but they show that a fix only makes up for wrong ones
        if not (best and own and best.has_support and not best.box_faults and own.has_boxes_of(best)):
            for coding in candidates.estimated(best):
                self.add(coding)
        return self

    def _add_usual(self, coding: BoxCoding) -> None:
        """The start keeps what frames cannot show: its rules, how its anchors are rounded, and a decoded angle."""
        if not hasattr(coding.anchors, "layers"):
            coding = coding.but(compat=self.start.compat)
        if self.start.anchors and coding.anchors == replace(self.start.anchors, quantization=None):
            coding = coding.but(anchors=self.start.anchors)
        for each, base in with_each_angle(coding, self.reading) if coding.anchors else [(coding, self.reading.config)]:
            self.add(each, base, usual=True)

    def _around(self, own: BoxCoding) -> list[BoxCoding]:
        """Return the config's coding with one edit, on other grids, and each half of it with a usual other half."""
        found = [own, *edited_anchors(own), *edited_decodes(own)]
        found += [own.but(input_size=size) for size in self._likely_sizes]
        found += [coding for pyramid in self.pyramids for coding in on_pyramid(own, pyramid)]
        if pyramid := self.coders.pyramid(own):
            found += [own.but(input_size=size) for size in fitting_sizes(pyramid, self.reading.rows)]
        for usual in [trial.coding for trial in self.ordered() if trial.usual][:3]:
            found.append(replace(usual, decode=own.decode, penalty=0.0, preset=None))
            found.append(own.but(decode=usual.decode, input_size=usual.input_size))
        return found

    def _try_edits(self, trial: Trial) -> None:
        """Try a trial with another decode or other anchors, with what its faults suggest, and without a typo."""
        try_measured_scales(self, trial)
        base = trial.base
        decodes = () if base.tensors.has("sizes") else edited_decodes(trial.coding)
        for coding in (*decodes, *edited_anchors(trial.coding)):
            self.add(coding, base)
        for finding in trial.box_faults:
            with suppress(DetcliError):
                self.add(BoxCoding.of(override(trial.config, finding.fix)), base)
        if not trial.is_decoded and (trial is self.own or trial.usual):
            for config, penalty in self._without_typos(base):
                self.add(trial.coding.but(penalty), config, trial.usual)

    def _without_typos(self, base: Config) -> Iterator[tuple[Config, float]]:
        """Yield the other quantizations that move the boxes, of tensors that are still as the start has them."""
        tensors, of_boxes = base.tensors.all(), {head.array for head in self.reading.heads.boxes}
        given = {tensor.name: tensor.quantization for tensor in self.start.tensors.all()}
        settled = {at for at, each in enumerate(tensors) if each.quantization != given.get(each.name)}
        for changed, penalty in typos_undone(base, self.reading.arrays[0], family_of(base.decode).gathers_at_zero):
            if settled & changed.keys() or not of_boxes & changed.keys():
                continue
            if self.reading.bins > 1 and not _changes_a_scale(tensors, changed):
                continue  # a distribution over bins is the same under any zero point
            config = requantized(base, changed)
            if changed.keys() <= of_boxes or (base.scores == self.start.scores and self._scores_pass(config)):
                yield config, penalty

    def _scores_pass(self, config: Config) -> bool:
        """The boxes are weighed on the reading's own best rows, so they do not show what a change does to scores."""
        if config.tensors not in self._has_good_scores:
            found = check_reading(replace(self.reading, config=config, samples=self.reading.samples[:1]))
            self._has_good_scores[config.tensors] = all(each.needs_export and not each.is_error for each in found)
        return self._has_good_scores[config.tensors]


def _changes_a_scale(tensors: Sequence[Tensor], changed: Quantizations) -> bool:
    return any((old := tensors[at].quantization) and old.scales != new.scales for at, new in changed.items())
