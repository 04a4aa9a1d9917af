"""How near `init --tensors` comes to the real cases' own results: the table in docs/unknown-dumps.md.

Run: python benchmarks/guess_study.py [CASE...]
The tensors are renamed. A config is judged on all of a case's frames, whichever of them the reference held.
"""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.references import REAL_CASES, Trial

RUNS = {
    "tensors": {},
    "tensors, no presets": {"presets": []},
    "tensors, no presets, no input size": {"presets": [], "give_size": False},
    "reference": {"reference_frames": 1000},
    "reference, no presets": {"reference_frames": 1000, "presets": []},
    "reference of 4 frames, no presets": {"reference_frames": 4, "presets": []},
}


def main() -> None:
    print("| Case | Given | Sure boxes met | Their mean IoU | Whole results matched | CPU seconds |")
    print("| --- | --- | --- | --- | --- | --- |")
    for case in sys.argv[1:] or REAL_CASES:
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(case, Path(folder))
            for title, options in RUNS.items():
                start = time.process_time()
                config = trial.guess(**options)
                seconds = time.process_time() - start
                overlaps, agreement = trial.best_overlaps(config), trial.agreement(config)
                met = f"{(overlaps >= 0.9).sum()} of {len(overlaps)}"
                print(
                    f"| {case} | {title} | {met} | {overlaps.mean():.3f} | {agreement.rate:.1%} | {seconds:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
