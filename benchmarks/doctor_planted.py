"""Plant each fault in each real case that it applies to, and count how often doctor's fix restores the results.

    python -m benchmarks.doctor_planted [CASES] [--frames N] [--only TEXT] [--part faults|sound]

Prints a row for each kind of fault. Exits 1 if under 90% are restored, or if a correct config gets an error.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from detcli import Size
from detcli.api import Pipeline
from detcli.core.detections import Detections
from detcli.guess.checks.quick import quick_warning
from detcli.guess.doctor.doctor import diagnose

from tests import support
from tests.support.cases import case_config
from tests.support.planted_faults import FAULTS, outcome, same_results
from tests.support.planted_forms import FORMS, Detector
from tests.support.references import REAL_CASES, write_reference


def load_case(case, config, folder):
    """Return a case, having checked that its config gives its publisher's results."""
    expected = support.case_expected(case, REAL_CASES[case][2])
    frames = support.case_frames(case)
    images = [expected["images"][frame] for frame in frames]
    sizes = {frame: Size(image["width"], image["height"]) for frame, image in zip(frames, images, strict=True)}
    published = []
    for image in images:
        extent = [image["width"], image["height"]] * 2 if expected["box_unit"] == "pixels" else 1
        boxes, classes = np.reshape(image["boxes"], (-1, 4)) / extent, np.array(image["classes"], np.int64)
        published.append(Detections(boxes.astype("f4"), np.float32(image["scores"]), classes, classes))
    (folder / case).mkdir()
    detector = Detector(config, frames, sizes, folder / case)
    assert same_results(published, detector.results()), case
    return detector


def examine(detector, reference=None):
    config = detector.write(detector.folder / "dump")
    try:
        start = time.process_time()
        return diagnose(config, reference).findings, time.process_time() - start
    finally:
        shutil.rmtree(detector.folder / "dump")


def plant_faults(cases, options):
    print("| Fault | Restored | Misses |\n| --- | --- | --- |")
    totals, seconds = Counter(), []
    for fault in (fault for fault in FAULTS if options.only in fault.name):
        outcomes = {}
        for case, whole in cases.items():
            detector = replace(whole, frames=dict(list(whole.frames.items())[: options.frames]))
            sound, faulty = fault.plant(detector) or (None, None)
            if sound is None or same_results(sound.results(), faulty.results()):
                continue
            path = whole.folder / "reference.jsonl"
            reference = str(write_reference(case, REAL_CASES[case][2], path)) if fault.referenced else None
            findings, took = examine(faulty, reference)
            seconds.append(took)
            outcomes[case] = outcome(fault, sound, faulty, findings)
            if options.verbose and (outcomes[case] != "restored" or options.verbose > 1):
                print(case, outcomes[case], f"{took:.1f} s", *findings, sep="\n    ", file=sys.stderr)
        restored = list(outcomes.values()).count("restored")
        totals.update(restored=restored, planted=len(outcomes))
        misses = "; ".join(f"{case}: {result}" for case, result in outcomes.items() if result != "restored")
        mark = " (R)" * fault.referenced + " (E)" * (not fault.mendable)
        print(f"| {fault.name}{mark} | {restored} of {len(outcomes)} | {misses} |")
    share = totals["restored"] / totals["planted"]
    print(f"| **all** | **{totals['restored']} of {totals['planted']} ({share:.1%})** | |\n")
    print(f"CPU seconds for one examination: median {np.median(seconds):.2f}, most {max(seconds):.2f}.\n")
    return share >= 0.9


def check_sound(cases, options):
    """Each form of each case: on all its frames, on each frame alone, and as published, with its reference."""
    print("| Correct config | Examinations | With an error | With a warning | Warned of by `postprocess` |")
    print("| --- | --- | --- | --- | --- |")
    alarms = 0
    for name, form in (entry for entry in FORMS.items() if options.only in entry[0]):
        counts = Counter()
        for case, whole in cases.items():
            kept = None if name == "as published" else options.frames
            if not (detector := form(replace(whole, frames=dict(list(whole.frames.items())[:kept])))):
                continue
            pipeline = Pipeline(detector.config)
            visits = [(detector.frames, None), *(({frame: own}, None) for frame, own in detector.frames.items())]
            if name == "as published":
                visits.append(
                    (detector.frames, str(write_reference(case, REAL_CASES[case][2], whole.folder / "r.jsonl")))
                )
            for frames, reference in visits:
                findings, _ = examine(replace(detector, frames=frames), reference)
                line = quick_warning(pipeline, [pipeline.pick(next(iter(frames.values())))])
                counts.update({finding.severity for finding in findings} | {"all"} | ({"quick"} if line else set()))
                if options.verbose and (line or any(finding.severity != "note" for finding in findings)):
                    print(case, list(frames)[:2], line, *findings, sep="\n    ", file=sys.stderr)
        alarms += counts["error"] + counts["quick"]
        print(f"| {name} | {counts['all']} | {counts['error']} | {counts['warning']} | {counts['quick']} |")
    return not alarms


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="?", type=Path, default=support.CASES, help="the folder of real cases")
    parser.add_argument("--frames", type=int, default=16, help="the most frames of a case")
    parser.add_argument("--only", default="", help="only the faults and forms with this in their name")
    parser.add_argument("--part", choices=["faults", "sound"])
    parser.add_argument(
        "--verbose", "-v", action="count", default=0, help="show the findings of misses, or (-vv) of all"
    )
    options = parser.parse_args()
    if not options.cases.is_dir():
        parser.error(f"{options.cases} is not a folder")
    support.CASES = options.cases
    with tempfile.TemporaryDirectory() as folder:
        cases = {case: load_case(case, case_config(case), Path(folder)) for case in REAL_CASES}
        parts = {"faults": plant_faults, "sound": check_sound}
        passed = [part(cases, options) for name, part in parts.items() if options.part in (None, name)]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
