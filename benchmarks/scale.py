"""Time and peak memory of large inputs: many frames for `postprocess`, and one dense frame for the other commands.

    python -m benchmarks.scale [--frames 100000] [CASE ...]

The many frames are tiny hard links, so what is measured is the cost of their number, not of their size. The dense frame
has ten candidates for each object, and 3,000 or 30,000 candidates. The exit status is 1 if ten times the input takes
more than 15 times the processor time, or if a run passes its limit of memory: 150 MB, or 500 MB on the dense frame.
"""

import argparse
import contextlib
import itertools
import os
import shutil
import subprocess
import sys
import tempfile

MOST_MEGABYTES = 150
MOST_DENSE_MEGABYTES = 500
CANDIDATES = (3_000, 30_000)
MOST_GROWTH = 15
_LINKS = 30_000  # to one file; ext4 allows 65,000

CONFIG = """
model: {input_size: {width: 320, height: 240}, labels: voc}
tensors: {boxes: {name: boxes}, scores: {name: scores}}
decode: {type: decoded, format: xyxy}
nms: {method: regular, score_threshold: 0.5, iou_threshold: 0.5, max_detections: 10}
"""
# Made in another process, since a child's peak memory starts from its parent's.
SEEDS = """
import numpy as np, sys
from PIL import Image
random = np.random.default_rng(0)
corners = random.random((1, 16, 2), np.float32) / 2
arrays = {"boxes": np.dstack([corners, corners + np.float32(0.25)]), "scores": random.random((1, 16, 20), np.float32)}
np.savez("seed.npz", **arrays)
Image.new("RGB", (32, 24)).save("seed.jpg")
for name, array in arrays.items():
    np.save(f"seed.{name}.npy", array)
    for frames in map(int, sys.argv[1:]):
        np.save(f"stack-{frames}.{name}.npy", array.repeat(frames, 0))
"""
NAMINGS = {
    "files": {"{id}.boxes.npy": "seed.boxes.npy", "{id}.scores.npy": "seed.scores.npy"},
    "folders": {"{id}/boxes.npy": "seed.boxes.npy", "{id}/scores.npy": "seed.scores.npy"},
    "npz": {"{id}.npz": "seed.npz"},
    "photos": {"{id}.jpg": "seed.jpg"},
}
BY_POSITION = ["--set=tensors.boxes.index=0", "--set=tensors.scores.index=1"]
CASES = {
    **{
        name: ["{files}", f"--format={name}"] for name in ("jsonl", "coco", "csv", "yolo", "tflite", "detection-output")
    },
    "pictures": ["{files}", "--images={photos}"],
    "folders": ["{folders}"],
    "npz": ["{npz}"],
    "stacked": ["stack-{frames}.*.npy"],
    "by-position": ["{files}", *BY_POSITION],
}

DENSE_CONFIG = """
model: {input_size: 2000x2000}
tensors: {boxes: {name: boxes}, scores: {name: scores}}
decode: {type: decoded, format: xyxy, unit: pixels}
nms: {method: regular, score_threshold: 0.25, iou_threshold: 0.5}
"""
# Objects on a grid, as on a shop's shelf. The second dump is the first with a little noise, as from a device.
DENSE_SEEDS = """
import numpy as np, os, sys
random = np.random.default_rng(0)
for count in map(int, sys.argv[1:]):
    side = int(np.ceil((count / 10) ** 0.5))
    corners = np.argwhere(np.ones((side, side)))[: count // 10].repeat(10, axis=0) + 0.1
    boxes = (np.hstack([corners, corners + 0.8]) + random.normal(0, 0.04, (count, 4))) * 2000 / side
    scores = random.uniform(0.3, 1, (count, 1))
    for name, noise in (("dense", 0), ("noisy", 0.1)):
        os.mkdir(f"{name}-{count}")
        moved = boxes + random.normal(0, noise, boxes.shape)
        np.savez(f"{name}-{count}/shelf.npz", boxes=moved.astype("f4"), scores=scores.astype("f4"))
"""
_DENSE = ["-c", "dense.yaml", "dense-{count}"]
_GAUSSIAN = ["--set=nms.method=soft", "--set=nms.decay=gaussian"]
DENSE_CASES = {
    "explain": ["explain", *_DENSE, "--at=20,20"],
    "explain-soft": ["explain", *_DENSE, "--at=20,20", *_GAUSSIAN],
    "compare": ["compare", "dense-{count}-regular", "noisy-{count}-regular"],
    "compare-without-nms": ["compare", "dense-{count}-none", "noisy-{count}-none", "--exact"],
    "doctor": ["doctor", *_DENSE],
    "doctor-reference": ["doctor", *_DENSE, "--reference=noisy-{count}-regular"],
}


def link_frames(naming: str, frames: int) -> str:
    folder = f"{naming}-{frames}"
    if not os.path.exists(folder):
        for form, seed in NAMINGS[naming].items():
            for number in range(frames):
                path = os.path.join(folder, form.format(id=f"{number:012}"))
                os.makedirs(os.path.dirname(path), exist_ok=True)
                if number % _LINKS == 0:
                    original = shutil.copyfile(seed, path)
                else:
                    os.link(original, path)
    return folder


def run(*arguments: str) -> tuple[float, float]:
    """Return a command's processor seconds and peak megabytes. Its report is not shown."""
    command = [sys.executable, "-m", "detcli", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        messages = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1) or "Traceback" in messages:  # 1 is a finding
        raise SystemExit(f"detcli {' '.join(arguments)} failed:\n{messages}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure_frames(case: str, frames: int) -> tuple[float, float]:
    folders = {name: link_frames(name, frames) for name in NAMINGS if f"{{{name}}}" in " ".join(CASES[case])}
    arguments = [argument.format(frames=frames, **folders) for argument in CASES[case]]
    cost = run("postprocess", "-c", "scale.yaml", "-o", "out", "-q", *arguments)
    with open("out/detections.jsonl", "rb") as lines:
        if sum(1 for _ in lines) != frames:
            raise SystemExit(f"{case}: the run of {frames:,} frames failed")
    subprocess.run(["rm", "-r", "out"], check=True)
    return cost


def measure_dense(case: str, count: int) -> tuple[float, float]:
    for dump, method in itertools.product((f"dense-{count}", f"noisy-{count}"), ("regular", "none")):
        if not os.path.exists(results := f"{dump}-{method}"):
            run("postprocess", "-c", "dense.yaml", dump, "-o", results, f"--set=nms.method={method}")
    return run(*(argument.format(count=count) for argument in DENSE_CASES[case]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES | DENSE_CASES))
    parser.add_argument("--frames", type=int, default=100_000)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - {*CASES, *DENSE_CASES}:
        parser.error(f"there is no case {min(unknown)}")
    tables = [
        (
            CASES,
            "scale.yaml",
            CONFIG,
            SEEDS,
            measure_frames,
            (arguments.frames // 10, arguments.frames),
            MOST_MEGABYTES,
        ),
        (DENSE_CASES, "dense.yaml", DENSE_CONFIG, DENSE_SEEDS, measure_dense, CANDIDATES, MOST_DENSE_MEGABYTES),
    ]
    missed = False
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for cases, name, config, seeds, measure, (few, many), most_megabytes in tables:
            if not (chosen := [case for case in cases if case in (arguments.cases or cases)]):
                continue
            with open(name, "w") as file:
                file.write(config)
            subprocess.run([sys.executable, "-c", seeds, str(few), str(many)], check=True)
            print(f"\n| Case | CPU s, {few:,} | CPU s, {many:,} | Growth | Peak MB, {few:,} | Peak MB, {many:,} |")
            print("| --- " * 6 + "|")
            for case in chosen:
                (short, small), (long, large) = measure(case, few), measure(case, many)
                print(
                    f"| {case} | {short:.1f} | {long:.1f} | {long / short:.1f} | {small:.0f} | {large:.0f} |",
                    flush=True,
                )
                missed |= large > most_megabytes or long / short > MOST_GROWTH
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
