"""Two or three frames are a common dump: run doctor with the right config, and init, on such parts of each real case.

    python -m benchmarks.doctor_subsets [CASE | tuned | held-out ...] [--count N] [--seed N] [-v]

Exits 1 if a right config gets an error, or init refuses frames with sure detections, or misses some without a CHECK.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from itertools import combinations
from pathlib import Path

from detcli.config.loading import load_config
from detcli.errors import DetcliError
from detcli.guess.doctor.doctor import diagnose
from detcli.guess.init.init import make_draft
from detcli.importers.saving import save_draft

from tests.support.init_trials import facts, found_again
from tests.support.study_cases import Case, choose, results

FAILURES = ("right config gets an error", "init refuses", "init misses, unmarked")
OUTCOMES = ("dumps", "init is right", "init misses, marked", "no sure detection", "untrained, refused", *FAILURES)


def subsets(name, options):
    """Yield a seeded sample of the pairs and the triples of a case's frames."""
    with tempfile.TemporaryDirectory() as folder:
        frames = len(list(Path(Case.write(name, folder, 999).config.input.path[0]).iterdir()))
    for size in (2, 3):
        choices = list(combinations(range(frames), size))
        yield from random.Random(options.seed).sample(choices, min(options.count, len(choices)))


def outcomes(case, folder):
    """Yield what became of one dump, each with its details."""
    if errors := [each for each in diagnose(case.config).findings if each.severity == "error"]:
        yield "right config gets an error", errors
    truth = [(each[each.scores > 0.5], []) for each, _ in results(case.config, 300)]
    if not (total := sum(len(each) for each, _ in truth)):
        yield "no sure detection", None
        return
    try:
        draft = make_draft(facts(case, folder))
    except DetcliError as error:
        yield "untrained, refused" if "untrained" in case.name else "init refuses", error.message
        return
    path = save_draft(draft, str(folder / "config.yaml"))[0]
    if (met := found_again(truth, load_config(path))) >= 0.9 * total:
        yield "init is right", None
        return
    doubts = {key: draft.unknown[key] for key in ("anchors", "decode", "tensors.fields") if key in draft.unknown}
    yield f"init misses, {'marked' if doubts else 'unmarked'}", f"{met} of {total}: {doubts}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--count", type=int, default=4, help="the most pairs, and the most triples, of a case")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", "-v", action="store_true", help="show the misses")
    options, total = parser.parse_args(), Counter()
    print(f"| Case | {' | '.join(OUTCOMES)} |\n" + "| --- " * (len(OUTCOMES) + 1) + "|")
    for name in choose(options.cases):
        counts = Counter()
        for places in subsets(name, options):
            counts["dumps"] += 1
            with tempfile.TemporaryDirectory() as folder:
                for outcome, details in outcomes(Case.write(name, folder, places), Path(folder) / name):
                    counts[outcome] += 1
                    if options.verbose and details:
                        print(f"{name} {places}: {outcome}: {details}", file=sys.stderr)
        total += counts
        print(f"| {name} | {' | '.join(str(counts[each]) for each in OUTCOMES)} |", flush=True)
    print(f"| all | {' | '.join(str(total[each]) for each in OUTCOMES)} |")
    sys.exit(any(total[each] for each in FAILURES))


if __name__ == "__main__":
    main()
