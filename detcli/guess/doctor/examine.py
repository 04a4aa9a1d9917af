"""A config against a dump: its own faults, and the nearest config that has none."""

from collections.abc import Iterator
from functools import cached_property

import msgspec
from msgspec.structs import replace

from detcli.api import Pipeline
from detcli.config.loading import override
from detcli.config.schema import Config
from detcli.core.tensors.layouts import fit_rank
from detcli.core.tensors.picking import pick_names
from detcli.errors import DetcliError
from detcli.frames.sampler import Sample, Sampled, Sampler
from detcli.frames.tiles import for_one_tile
from detcli.guess import thresholds
from detcli.guess.checks.faults import check_reading
from detcli.guess.doctor.rereading import fits_labels, other_readings
from detcli.guess.facts import Facts
from detcli.guess.findings import Finding
from detcli.guess.known import presets
from detcli.guess.search.search import Ranking, search
from detcli.guess.search.trial import Trial, errors
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.views import MOST_PER_CELL

_REPAIRS = 4  # suggested fixes that are tried one on another
_CHECKED = 80  # readings whose scores are checked


class Examined(msgspec.Struct, frozen=True, eq=False, dict=True):
    """A config as `postprocess` would run it. `misfit` says why it cannot read the frames, if it cannot."""

    config: Config
    misfit: DetcliError | None = None
    pipeline: Pipeline | None = None
    sampled: Sampled | None = None
    reading: Reading | None = None

    @staticmethod
    def of(config: Config, sampler: Sampler) -> "Examined":
        pipeline = sampled = None
        try:
            pipeline = Pipeline(config, "numpy")
            sampled = sampler.read_by(pipeline)
            if not sampled.samples:
                raise next(iter(sampled.left_out.values()))
            reading = Reading.of(for_one_tile(config), pipeline.anchors, sampled.samples)
            examined = Examined(config, None, pipeline, sampled, reading)
            examined.score_faults  # noqa: B018 (raises if a count or a class id is none)
            if not errors(examined.score_faults):
                reading.top  # noqa: B018
            odd = max(level.per_cell for level in reading.levels) > MOST_PER_CELL and reading.grids
            if odd or (examined.ranking and not examined.trial):
                grid = reading.levels[0].grid
                raise DetcliError(f"read in this layout, a tensor has a grid of {grid}, which fits no anchors.")
        except DetcliError as error:
            return Examined(config, error, pipeline, sampled)
        return examined

    @property
    def start(self) -> Config:
        return for_one_tile(self.config)

    @cached_property
    def score_faults(self) -> list[Finding]:
        return list(check_reading(self.reading)) if self.reading else []

    @cached_property
    def ranking(self) -> Ranking | None:
        """The search from this config, which has not run yet. There is none while the scores are read wrongly."""
        if self.reading is None or errors(self.score_faults):
            return None
        return Ranking(self.reading, Facts(self.config.model.input_size), presets(), self.reading.config)

    @property
    def trial(self) -> Trial | None:
        return self.ranking.own if self.ranking else None

    @cached_property
    def label_faults(self) -> bool:
        return bool(self.reading and not fits_labels(self.reading))

    @property
    def faults(self) -> list[Finding]:
        if self.misfit:
            return [Finding("error", self.misfit.message.removesuffix("."))]
        return self.score_faults + (self.trial.faults if self.trial else [])


def search_from(own: Examined, sampler: Sampler) -> list[Ranking]:
    """Return the rankings around a config, the best first. Other readings are tried only if its own leads nowhere."""
    start, rankings = own.start, []
    if own.ranking:
        rankings.append(own.ranking.run())
        best = own.ranking.best
        confirmed = best and best.is_convincing and (not best.selected or not (own.trial and own.trial.box_faults))
        if best and confirmed and not (own.score_faults or errors(best.faults) or own.label_faults):
            return rankings
    rows = len(own.pipeline.anchors or ()) if own.pipeline else 0
    others = other_readings(start, own.reading, rows or None, sampler, bool(own.trial and own.trial.is_decoded))
    readings = sorted(others, key=lambda reading: reading.penalty)
    found = search(_sound(readings, own), Facts(start.model.input_size), presets(), start)
    # Under some other scale nearly any scores pass, so the boxes must confirm it.
    rankings += [each for each in found if each.reading.origin != "rescaled" or (each.best and each.best.is_convincing)]
    return sorted(rankings, key=_standing)


def _standing(ranking: Ranking) -> float:
    best = ranking.best
    if best is None:
        return 9
    return 0.05 * (bool(errors(best.faults)) + (not fits_labels(best.reading))) - best.merit


def _sound(readings: list[Reading], own: Examined) -> Iterator[Reading]:
    """Yield each reading once, with the fixes that its scores suggest, if they then have no fault."""
    seen = {_key(own.reading)} if own.reading and own.ranking else set()
    for reading in readings[:_CHECKED]:
        for _ in range(_REPAIRS):
            if _key(reading) in seen:
                break
            seen.add(_key(reading))
            try:
                faults, rescaled = list(check_reading(reading)), reading.origin == "rescaled"
                doubts = [each for each in faults if rescaled and not each.is_lasting]  # a new scale must leave none
                fault = next(iter(errors(faults) + doubts), None)
                if fault is None and (reading.top.scores.max() > thresholds.FAINT or not own.ranking):
                    yield reading
                if fault is None or fault.fix is None or rescaled:
                    break
                reading = reading.but(override(reading.config, fault.fix), thresholds.KEY_PENALTY)
            except DetcliError:
                break


def _key(reading: Reading) -> object:
    config = reading.config
    return config.tensors, config.scores, config.keypoints, reading.bins, reading.levels


def is_transposed(own: Examined) -> bool:
    """Whether the config would convince if each tensor's numbers lay in the other order, channels first or last."""
    if (reading := own.reading) is None or (own.trial and own.trial.is_convincing):
        return False
    config, samples = reading.config, []
    for sample, arrays in zip(reading.samples[:4], reading.arrays, strict=False):
        tensors = dict(sample.tensors)
        names = pick_names(config.tensors.all(), tensors, config.tensors.ignore)
        for name, tensor, array in zip(names, config.tensors.all(), arrays, strict=True):
            if tensor.layout in ("NC", "CN", "HWC", "CHW", "flat") and array.ndim:
                shape = fit_rank(array, len(tensor.layout)).shape
                channels = shape[0] if tensor.layout[0] == "C" else shape[-1]
                channels = max(array.size // reading.rows, 1) if tensor.layout == "flat" else channels
                turned = array.reshape(-1, channels) if tensor.layout[0] == "C" else array.reshape(channels, -1)
                tensors[name] = turned.T.reshape(array.shape)
        samples.append(Sample(sample.id, tensors, sample.image_size))
    other = Examined(own.config, reading=replace(reading, samples=samples))
    try:
        trial = other.trial
        return bool(trial and trial.in_order == trial.is_decoded and trial.witnessed and trial.is_convincing)
    except (DetcliError, ValueError):
        return False
