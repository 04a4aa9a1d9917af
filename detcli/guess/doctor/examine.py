"""A config against a dump: its own faults, and the nearest configs that have none."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import msgspec
from msgspec.structs import replace

from detcli.api import Pipeline
from detcli.config.loading import override
from detcli.config.schema import Config
from detcli.config.tensors import Tensor
from detcli.core.arrays import Array
from detcli.core.tensors.layouts import fit_rank
from detcli.core.tensors.picking import pick_names
from detcli.errors import DetcliError
from detcli.frames.sampler import Sample, Sampled, Sampler
from detcli.frames.tiles import for_one_tile
from detcli.guess import penalties, thresholds
from detcli.guess.checks.findings import Finding, Fix, errors
from detcli.guess.checks.frames import check_reading, fits_labels
from detcli.guess.doctor.nearby import NearbyRanking
from detcli.guess.doctor.rereading import other_readings
from detcli.guess.penalties import when
from detcli.guess.search.ranking import Ranking, cost
from detcli.guess.search.search import rank_readings
from detcli.guess.search.trial import Trial
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.views import MOST_PER_CELL

_REPAIRS = 4  # suggested fixes that are tried one on another
_CHECKED = 80  # readings whose scores are checked


class Examination(msgspec.Struct, frozen=True, eq=False, dict=True):
    """A config as `postprocess` would run it. `error` says why it cannot read the frames, if it cannot."""

    config: Config
    error: DetcliError | None = None
    pipeline: Pipeline | None = None
    sampled: Sampled | None = None
    reading: Reading | None = None

    @staticmethod
    def of(config: Config, sampler: Sampler) -> "Examination":
        pipeline = sampled = None
        try:
            pipeline = Pipeline(config, "numpy")
            sampled = sampler.read_by(pipeline)
            if not sampled.samples:
                raise next(iter(sampled.left_out.values()))
            reading = Reading.of(for_one_tile(config), pipeline.anchors, sampled.samples)
            found = Examination(config, None, pipeline, sampled, reading)
            is_odd = reading.grids and max(level.per_cell for level in reading.levels) > MOST_PER_CELL
            if (found.ranking and not found.trial) or is_odd:  # this also raises if a count or a class id is none
                grid = reading.levels[0].grid
                raise DetcliError(f"read in this layout, a tensor has a grid of {grid}, which fits no anchors.")
        except DetcliError as error:
            return Examination(config, error, pipeline, sampled)
        return found

    def with_fix(self, fix: Fix, sampler: Sampler) -> "Examination":
        try:
            return Examination.of(override(self.config, fix), sampler) if fix else self
        except DetcliError as error:
            return Examination(self.config, error)

    @property
    def start(self) -> Config:
        return for_one_tile(self.config)

    @cached_property
    def score_faults(self) -> list[Finding]:
        return check_reading(self.reading) if self.reading else []

    @cached_property
    def ranking(self) -> NearbyRanking | None:
        """The search from this config, which has not run yet. There is none while the scores are read wrongly."""
        if self.reading is None or errors(self.score_faults):
            return None
        return NearbyRanking(self.reading, self.reading.config)

    @property
    def trial(self) -> Trial | None:
        return self.ranking.own if self.ranking else None

    @cached_property
    def fits_labels(self) -> bool:
        return self.reading is None or fits_labels(self.reading)

    @property
    def faults(self) -> list[Finding]:
        if self.error:
            return [Finding.cannot_read(self.error)]
        return self.score_faults + (self.trial.faults if self.trial else [])


def search_from(own: Examination, sampler: Sampler) -> list[NearbyRanking]:
    """Return the rankings around a config, the best first. Other readings are tried only if its own leads nowhere."""
    rankings = [own.ranking.run()] if own.ranking else []
    if rankings and _settles(rankings[0].best, own):
        return rankings
    rows = len(own.pipeline.anchors or ()) if own.pipeline else 0
    others = other_readings(own.start, own.reading, rows or None, sampler, bool(own.trial and own.trial.is_decoded))
    readings = _repaired(sorted(others, key=lambda reading: reading.penalty), own)
    for ranking in rank_readings(readings, lambda reading: NearbyRanking(reading, own.start).run()):
        # Under some other scale nearly any scores pass, so the boxes must confirm it.
        if ranking.reading.origin != "rescaled" or (ranking.best and ranking.best.is_convincing):
            rankings.append(ranking)
    return sorted(rankings, key=_cost_with_faults)


def _settles(best: Trial | None, own: Examination) -> bool:
    """Final detections convince under nearly any reading, so they do not settle a config whose boxes have faults."""
    if not (best and best.is_convincing) or (best.is_final and own.trial and own.trial.box_faults):
        return False
    return not (own.score_faults or errors(best.faults)) and own.fits_labels


def _cost_with_faults(ranking: Ranking) -> float:
    if (best := ranking.best) is None:
        return math.inf
    penalty = when(errors(best.faults), penalties.ERROR_LEFT) + when(
        not fits_labels(best.reading), penalties.ERROR_LEFT
    )
    return penalty + cost(best)


def _repaired(readings: list[Reading], own: Examination) -> Iterator[Reading]:
    """Yield each reading once, with the fixes that its scores suggest, if they then have no fault."""
    seen = {_key(own.reading)} if own.reading and own.ranking else set()
    for reading in readings[:_CHECKED]:
        with suppress(DetcliError):
            found = _with_suggested_fixes(reading, seen)
            if found and (found.top.best_score > thresholds.FAINT or not own.ranking):
                yield found


def _with_suggested_fixes(reading: Reading, seen: set[object]) -> Reading | None:
    for _ in range(_REPAIRS):
        if _key(reading) in seen:
            return None
        seen.add(_key(reading))
        faults = check_reading(reading)
        if reading.origin == "rescaled":  # a new scale must leave no doubt
            return None if any(each.is_error or not each.needs_export for each in faults) else reading
        if not errors(faults):
            return reading
        if not (fix := errors(faults)[0].fix):
            return None
        reading = reading.but(override(reading.config, fix), penalties.EACH_KEY)
    return None


def _key(reading: Reading) -> object:
    config = reading.config
    return config.tensors, config.scores, config.keypoints, reading.bins, reading.levels


def is_transposed(own: Examination) -> bool:
    """Whether the config would convince if each tensor's numbers lay in the other order, channels first or last."""
    if (reading := own.reading) is None or (own.trial and own.trial.is_convincing):
        return False
    try:
        pairs = zip(reading.samples[:4], reading.arrays, strict=False)
        samples = [_with_transposed(sample, arrays, reading) for sample, arrays in pairs]
        trial = Examination(own.config, reading=replace(reading, samples=samples)).trial
        return bool(trial and trial.in_grid_order == trial.is_decoded and trial.has_support and trial.is_convincing)
    except ValueError:  # a tensor has no other order, as a padded one has not; or the config cannot read it
        return False


def _with_transposed(sample: Sample, arrays: Sequence[Array], reading: Reading) -> Sample:
    tensors = reading.config.tensors
    turned = (_transposed(array, tensor, reading.rows) for array, tensor in zip(arrays, tensors.all(), strict=True))
    names = pick_names(tensors.all(), sample.tensors, tensors.ignore)
    return Sample(sample.id, {**sample.tensors, **dict(zip(names, turned, strict=True))}, sample.image_size)


def _transposed(array: Array, tensor: Tensor, rows: int) -> Array:
    if tensor.layout not in ("NC", "CN", "HWC", "CHW", "flat") or not array.ndim:
        return array
    shape = fit_rank(array, len(tensor.layout)).shape
    if tensor.layout[0] == "C":
        return array.reshape(-1, shape[0]).T.reshape(array.shape)
    channels = max(array.size // rows, 1) if tensor.layout == "flat" else shape[-1]
    return array.reshape(channels, -1).T.reshape(array.shape)
