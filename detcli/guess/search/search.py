"""The search: for each reading of the tensors, the box coding under which the best rows agree most on their boxes.

`init` and `inspect` run it as it is here. `doctor` ranks the same candidates by their distance from the user's config,
in doctor/nearby.py.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from detcli.config.schema import Config
from detcli.errors import DetcliError
from detcli.guess import penalties, thresholds
from detcli.guess.boxes.families import family_of
from detcli.guess.boxes.scales import with_measured_quantization
from detcli.guess.checks.findings import errors
from detcli.guess.checks.frames import check_reading
from detcli.guess.facts import Facts
from detcli.guess.search.candidates import Candidates, with_each_angle
from detcli.guess.search.edits import edited_decodes
from detcli.guess.search.ranking import Ranking, cost
from detcli.guess.search.trial import Trial
from detcli.guess.tensors.quantization import QUANTIZED_TYPES, requantized
from detcli.guess.tensors.reading import Reading

RankingT = TypeVar("RankingT", bound=Ranking)


def search(readings: Sequence[Reading], facts: Facts, presets: Mapping[str, Config], least: int = 0) -> list[Ranking]:
    """Return the rankings of the likeliest readings whose scores have no fault, the best first."""
    return rank_readings(faultless(readings), lambda reading: rank_codings(reading, facts, presets), least)


def faultless(readings: Sequence[Reading]) -> Iterator[Reading]:
    for reading in readings[: thresholds.CHECKED_READINGS]:
        with suppress(DetcliError):  # a count or a class id that is none
            if not errors(check_reading(reading)) and reading.top:
                yield reading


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
    """Try the usual codings; then edits of the leaders; then anchor sizes that are estimated from the frames."""
    ranking = Ranking(reading, facts)
    candidates = Candidates(reading, facts, presets, ranking.decoded)
    ranking.pyramids = candidates.pyramids
    for usual in candidates.usual():
        for coding, base in with_each_angle(usual, reading):
            ranking.add(coding, base, usual=True)
    improve(ranking, lambda trial: try_measured_scales(ranking, trial))
    for coding in candidates.estimated(ranking.best):
        ranking.add(coding)
    return ranking


def improve(ranking: Ranking, try_edits: Callable[[Trial], None], own: Trial | None = None) -> None:
    """Edit the best trial, the best unusual one and `own`, until the leaders stay."""
    edited: set[Trial] = set()
    for _ in range(thresholds.ROUNDS):
        ordered = ranking.ordered()
        leaders = [own, *ordered[:1], next((trial for trial in ordered if not trial.usual), None)]
        for trial in dict.fromkeys(leaders):
            if trial and trial not in edited:
                edited.add(trial)
                try_edits(trial)


def base_of(trial: Trial) -> Config:
    """Return the reading's config with a trial's own quantization and angle."""
    tensors = enumerate(trial.config.tensors.all())
    config = requantized(trial.reading.config, {at: each.quantization for at, each in tensors if each.quantization})
    return replace(config, angle=trial.config.angle)


def try_measured_scales(ranking: Ranking, trial: Trial) -> None:
    """Try a trial with its decode edited; and, where its boxes' quantization is an estimate, with a measured one."""
    reading, base = trial.reading, base_of(trial)
    if not trial.config.tensors.has("sizes"):
        for coding in edited_decodes(trial.coding, trial.evidence, reading.heads.boxes[0].dtype in QUANTIZED_TYPES):
            ranking.add(coding, base)
    doubt, slope = reading.doubts.get("tensors.boxes"), trial.evidence.centre_slope
    if doubt and doubt.code == "estimated_scale" and slope:
        # An estimated zero point is where the codes gather, which is half a cell if they count from its corner.
        may_be_off = base.tensors == reading.config.tensors and family_of(base.decode).from_cell_corner
        for typical_code in (0.0, 0.5) if may_be_off else (0.0,):
            measured = with_measured_quantization(base, slope, typical_code)
            ranking.add(trial.coding.but(penalties.MEASURED_QUANTIZATION), measured, trial.usual)
