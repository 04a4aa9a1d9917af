"""Whether the verdict is honest: no wrong config is `likely` or `verified`, and three quarters of the right ones are.

    python -m benchmarks.verdict_study [--parts tensors,blind,run,doctor] [CASE ...] [--count N] [--seed N] [-v]

Each real case is tried whole, and on seeded subsets of two and three frames. `tensors` is `init --tensors`; `blind` is
the same with the true kind of decode taken out of the search; `run` has only the model and photos; `doctor` gets the
right config, and a sample of spoiled ones. Exits 1 if a wrong config passes, or too few right ones do.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from itertools import combinations, islice
from pathlib import Path

from detcli.config.loading import override
from detcli.errors import DetcliError
from detcli.guess.boxes.coding import is_decoded
from detcli.guess.doctor.doctor import diagnose

from tests.support import verdicts
from tests.support.init_trials import facts
from tests.support.mutations import mutations
from tests.support.study_cases import Case, choose, results, share_kept

OUTCOMES = ("right, passes", "right, doubted", "wrong, doubted", "wrong, passes", "refused")
_SPOILED = 0.7  # the share of the results that a spoiled config keeps at most


def subsets(frames, options):
    """Yield the first frames, and then a seeded sample of the pairs and the triples of all."""
    yield list(range(min(frames, 8)))
    for size in (size for size in (2, 3) if size < frames):
        choices = list(combinations(range(frames), size))
        yield from map(list, random.Random(options.seed).sample(choices, min(options.count, len(choices))))


def dumps(name, options):
    with tempfile.TemporaryDirectory() as folder:
        frames = len(list(Path(Case.write(name, folder, 999).config.input.path[0]).iterdir()))
    for places in subsets(frames, options):
        with tempfile.TemporaryDirectory() as folder:
            yield places, Case.write(name, folder, places), Path(folder) / name


def tensors(name, options):
    for places, case, folder in dumps(name, options):
        yield places, *verdicts.from_tensors(case, facts(case, folder), folder)


def blind(name, options):
    for places, case, folder in dumps(name, options):
        if not is_decoded(case.config.decode):
            with verdicts.without_family_of(case.config):
                outcome = verdicts.from_tensors(case, facts(case, folder), folder)
            yield places, *outcome


def run(name, options):
    photos = verdicts.photos_of(name) if name in verdicts.MODELS else []
    for places in subsets(len(photos), options) if photos else ():
        with tempfile.TemporaryDirectory() as folder:
            yield places, *verdicts.through_run(name, [photos[at] for at in places], folder)


def doctor(name, options):
    for places, case, _ in dumps(name, options):
        yield places, True, diagnose(case.config).judgement
        for change, config in islice(spoiled(case.config, random.Random(str(places))), 2 * options.count):
            try:
                yield (places, change), False, diagnose(config).judgement
            except DetcliError as error:
                yield (places, change), None, error


def spoiled(config, chance):
    """Yield changes that spoil the results. The labels are left alone, since no verdict covers them."""
    truth, changes = results(config), [each for each in mutations(config) if "model.label_offset" not in each]
    chance.shuffle(changes)
    for change in changes if any(len(found) for found, _ in truth) else ():
        try:
            other = override(config, change)
        except DetcliError:
            continue
        if (found := results(other)) is not None and share_kept(truth, found) <= _SPOILED:
            yield change, other


def outcome_of(is_right, said):
    """Return None for frames with no sure detection, on which nothing is right or wrong."""
    word = str(said).partition(":")[0]
    if word not in ("verified", "likely", "doubtful", "wrong"):
        return "refused"
    if is_right is None:
        return None
    return f"{'right' if is_right else 'wrong'}, {'passes' if word in ('verified', 'likely') else 'doubted'}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--parts", default="tensors,blind,run,doctor")
    parser.add_argument("--count", type=int, default=3, help="the most pairs, and the most triples, of a case")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", "-v", action="count", default=0, help="show the misses, or (-vv) all")
    options, has_failed = parser.parse_args(), False
    print(f"| Part | {' | '.join(OUTCOMES)} |\n" + "| --- " * (len(OUTCOMES) + 1) + "|")
    for part in (each for each in (tensors, blind, run, doctor) if each.__name__ in options.parts):
        counts = Counter()
        for name in choose(options.cases):
            for places, is_right, said in part(name, options):
                counts[outcome := outcome_of(is_right, said)] += 1
                if options.verbose > (outcome in ("right, passes", "wrong, doubted", None)):
                    print(f"{part.__name__} {name} {places}: {outcome}: {said}"[:260], file=sys.stderr, flush=True)
        print(f"| {part.__name__} | {' | '.join(str(counts[each]) for each in OUTCOMES)} |", flush=True)
        is_timid = part is not blind and counts["right, passes"] < 3 * counts["right, doubted"]
        has_failed |= bool(counts["wrong, passes"] or is_timid)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
