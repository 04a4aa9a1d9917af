"""The search: for each reading of the tensors, the box coding under which the best rows agree most on their boxes.

`init` and `inspect` run it as it is here. `doctor` ranks the same candidates by their distance from the user's config,
in doctor/nearby.py.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import TypeVar

import numpy as np

from detcli.config.schema import Config
from detcli.errors import DetcliError
from detcli.frames.rows import pad_rows
from detcli.frames.sampler import Named, Sample
from detcli.guess import penalties, thresholds
from detcli.guess.boxes.families import family_of
from detcli.guess.boxes.scales import with_measured_quantization, with_measured_scales
from detcli.guess.checks.findings import errors
from detcli.guess.checks.frames import check_reading
from detcli.guess.facts import Facts
from detcli.guess.penalties import when
from detcli.guess.search.candidates import Candidates, with_each_angle
from detcli.guess.search.ranking import Ranking, cost
from detcli.guess.search.trial import Trial
from detcli.guess.tensors.quantization import QUANTIZED_TYPES
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.readings import read_unknown

RankingT = TypeVar("RankingT", bound=Ranking)


def search(readings: Sequence[Reading], facts: Facts, presets: Mapping[str, Config], least: int = 0) -> list[Ranking]:
    """Return the rankings of the likeliest readings whose scores have no fault, the best first."""
    return rank_readings(faultless(readings), lambda reading: rank_codings(reading, facts, presets), least)


def faultless(readings: Sequence[Reading]) -> Iterator[Reading]:
    for reading in readings[: thresholds.CHECKED_READINGS]:
        with suppress(DetcliError):  # a count or a class id that is none
            if not errors(check_reading(reading)) and reading.top:
                yield reading


def best_scores(frames: Sequence[Named]) -> list[float]:
    """Return each frame's best score under the likeliest reading, or 0 if there is none."""
    samples = [Sample(str(at), tensors) for at, tensors in enumerate(pad_rows(frames))]
    with suppress(DetcliError), np.errstate(all="ignore"):
        if reading := next(faultless(read_unknown(samples, set(), Facts())), None):
            return [float(frame.best.max()) for frame in reading.frames]
    return [0.0] * len(frames)


def rank_readings(readings: Iterable[Reading], rank: Callable[[Reading], RankingT], least: int = 0) -> list[RankingT]:
    """Rank readings, whose penalties must rise, until one rules the rest out; but at least `least` of them."""
    found: list[tuple[float, RankingT]] = []
    for count, reading in enumerate(islice(readings, thresholds.READINGS)):
        if count >= least and any(ranking.rules_out(reading) for _, ranking in found):
            break
        if best := (ranking := rank(reading)).best:
            found.append((cost(best), ranking))
    return [ranking for _, ranking in sorted(found, key=lambda pair: pair[0])]


def rank_codings(reading: Reading, facts: Facts, presets: Mapping[str, Config]) -> Ranking:
    """Try the usual codings; then scales that are measured on the frames; then anchor sizes, likewise."""
    ranking = Ranking(reading, facts)
    candidates = Candidates(reading, facts, presets, ranking.decoded)
    ranking.pyramids = candidates.pyramids
    for usual in candidates.usual():
        for coding, base in with_each_angle(usual, reading):
            ranking.add(coding, base, usual=True)
    measure_scales(ranking)
    for coding in candidates.estimated(ranking.best):
        ranking.add(coding)
    return ranking


def measure_scales(ranking: Ranking) -> None:
    """Measure on the best trial, and again on a better one that this gives."""
    for _ in range(thresholds.MEASUREMENTS):
        if best := ranking.best:
            try_measured_scales(ranking, best)


def try_measured_scales(ranking: Ranking, trial: Trial) -> None:
    """Try a trial with its decode's scales as the frames show them; and its boxes' quantization, if it is estimated."""
    reading, coding, base, family = trial.reading, trial.coding, trial.base, family_of(trial.coding.decode)
    # On guessed anchors, other scales would only make up for wrong sizes.
    can_measure = family.has_scales and not (coding.source or base.tensors.has("sizes"))
    if can_measure and (decode := with_measured_scales(coding.decode, trial.evidence)):
        typo = when(reading.heads.boxes[0].dtype in QUANTIZED_TYPES, penalties.SCALES_OF_QUANTIZED_CODES)
        ranking.add(coding.but(penalties.EDITED_DECODE + typo, decode=decode, preset=None), base)
    doubt = reading.doubts.get("tensors.boxes")
    if doubt and doubt.code == "estimated_scale" and (slope := trial.evidence.centre_slope):
        # An estimated zero point is where the codes gather, which is half a cell if they count from its corner.
        may_be_off = base.tensors == reading.config.tensors and family.from_cell_corner
        for typical_code in (0.0, 0.5) if may_be_off else (0.0,):
            measured = with_measured_quantization(base, slope, typical_code)
            ranking.add(coding.but(penalties.MEASURED_QUANTIZATION), measured, trial.usual)
