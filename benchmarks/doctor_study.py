"""Change each key of each real case's right config, and count what doctor makes of the changes that spoil results.

    python -m benchmarks.doctor_study [CASE | tuned | held-out ...] [--only TEXT] [--sample N] [-v]

Prints rows of the table in docs/doctor.md. Exits 1 if a fault passes in silence, a right config gets an error, 2% get
a wrong fix, or under 85% are mended.
"""

import argparse
import random
import re
import sys
import tempfile
import time
from collections import Counter

from detcli.config.flow import as_options
from detcli.config.loading import override
from detcli.errors import DetcliError
from detcli.guess.doctor.doctor import diagnose

from tests.support.mutations import mutations
from tests.support.study_cases import Case, choose, results, share_kept

SPOILED, MENDED = 0.7, 0.9  # shares of the results that are kept
_UNCONFIRMED = ("final_rows_unconfirmed", "boxes_unconfirmed")
OUTCOMES = ("mended", "error without a fix", "warning", "wrong fix", "silent")


def outcome(config, truth, usual):
    """`usual` are the findings that the right config gets too. They count only where they name what was changed."""
    try:
        findings = diagnose(config).findings
    except DetcliError as error:
        return "error without a fix", [error.message]
    errors = [finding for finding in findings if finding.severity == "error"]
    if fixes := [finding.fix for finding in errors if finding.fix]:
        mended = override(config, {key: value for fix in fixes for key, value in fix.items()})
        return "mended" if share_kept(truth, results(mended)) >= MENDED else "wrong fix", findings
    named = [
        each for each in findings if each.severity == "warning" and (each not in usual or each.code in _UNCONFIRMED)
    ]
    return "error without a fix" if errors else "warning" if named else "silent", findings


def study(case, options):
    counts, seconds, seen = Counter(), [0.0], [case.config]
    truth, usual = results(case.config), diagnose(case.config).findings
    counts["false error"] += any(finding.severity == "error" for finding in usual)
    if options.verbose and usual:
        print(case.name, "as it is", *usual, sep="\n    ", file=sys.stderr)
    changes = list(mutations(case.config))
    random.Random(0).shuffle(changes)
    for change in changes:
        if len(seconds) - 1 == options.sample:
            break
        try:
            config = override(case.config, change)
        except DetcliError:
            continue
        if config in seen or not re.search(options.only, as_options(change)):
            continue
        seen.append(config)
        if share_kept(truth, results(config)) > SPOILED:
            continue
        start = time.process_time()
        result, findings = outcome(config, truth, usual)
        seconds.append(time.process_time() - start)
        counts[result] += 1
        if options.verbose > (result == "mended"):
            print(
                f"{case.name}: {result}: {as_options(change)[:200]}",
                *(str(each)[:500] for each in findings if each not in usual),
                sep="\n    ",
                file=sys.stderr,
            )
    return counts, max(seconds)


def row(name, counts):
    cells = [sum(counts[each] for each in OUTCOMES), *(counts[each] for each in (*OUTCOMES, "false error"))]
    return f"| {name} | {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--only", default="", help="only the changes whose --set options match this pattern")
    parser.add_argument("--sample", type=int, help="only a seeded sample of so many faults of each case")
    parser.add_argument("--frames", type=int, default=8, help="the most frames of a case")
    parser.add_argument("--verbose", "-v", action="count", default=0, help="show the misses, or (-vv) all findings")
    options, total = parser.parse_args(), Counter()
    print(
        f"| Case | Faults | {' | '.join(OUTCOMES)} | right config gets an error | Most CPU s |\n" + "| --- " * 9 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in choose(options.cases):
            counts, seconds = study(Case.write(name, folder, options.frames), options)
            total += counts
            print(f"{row(name, counts)} {seconds:.1f} |", flush=True)
    print(f"{row('all', total)} |")
    faults = sum(total[each] for each in OUTCOMES)
    sys.exit(
        bool(
            total["silent"]
            or total["false error"]
            or total["wrong fix"] >= 0.02 * faults
            or total["mended"] < 0.85 * faults
        )
    )


if __name__ == "__main__":
    main()
