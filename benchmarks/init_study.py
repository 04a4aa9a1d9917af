"""How many of each real case's detections `init --tensors` gives, with its tensors renamed.

    python -m benchmarks.init_study [CASE | tuned | held-out ...] [-v]

init is told what a dump's owner knows: the input size, the resize mode and the quantization. Without a reference, the
detections over 0.5 count, whatever their class's number; with one, all count. doctor must pass each config.
"""

import argparse
import tempfile
from pathlib import Path

from tests.support.init_trials import attempt, facts, write_reference
from tests.support.study_cases import Case, choose, results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--frames", type=int, default=8, help="the most frames of a case")
    parser.add_argument("--verbose", "-v", action="count", default=0, help="show the configs that miss, or (-vv) all")
    options = parser.parse_args()
    print("| Case | Tensors alone | With a reference | Most CPU s |\n" + "| --- " * 4 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in choose(options.cases):
            case, folder = Case.write(name, scratch, options.frames), Path(scratch) / name
            known, truth = facts(case, folder), results(case.config, 300)
            references = (None, write_reference(case, truth, folder / "reference.jsonl"))
            cells = [
                attempt(known, truth, each, folder / f"{at}.yaml", options.verbose)
                for at, each in enumerate(references)
            ]
            print(
                f"| {name} | {cells[0][0]} | {cells[1][0]} | {max(seconds for _, seconds in cells):.1f} |", flush=True
            )


if __name__ == "__main__":
    main()
