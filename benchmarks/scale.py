"""Peak memory and time of `detcli postprocess` at 10,000 and at 100,000 frames, for each result format and naming.

    python benchmarks/scale.py [--frames 100000] [CASE ...]

The tensors are tiny hard links, so what is measured is the cost of the frames' number, not of their size. The exit
status is 1 if a run passes 150 MB, or if ten times the frames take more than 15 times the processor time.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile

MOST_MEGABYTES = 150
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


def measure(case: str, frames: int) -> tuple[float, float]:
    """Return a run's processor seconds and peak megabytes."""
    folders = {name: link_frames(name, frames) for name in NAMINGS if f"{{{name}}}" in " ".join(CASES[case])}
    arguments = [argument.format(frames=frames, **folders) for argument in CASES[case]]
    command = [sys.executable, "-m", "detcli", "postprocess", "-c", "scale.yaml", "-o", "out", "-q", *arguments]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
    with open("out/detections.jsonl", "rb") as lines:
        if status or sum(1 for _ in lines) != frames:
            raise SystemExit(f"{case}: the run of {frames:,} frames failed")
    subprocess.run(["rm", "-r", "out"], check=True)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--frames", type=int, default=100_000)
    arguments = parser.parse_args()
    few, many, missed = arguments.frames // 10, arguments.frames, False
    print(f"| Case | CPU s, {few:,} | CPU s, {many:,} | Growth | Peak MB, {few:,} | Peak MB, {many:,} |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        with open("scale.yaml", "w") as file:
            file.write(CONFIG)
        subprocess.run([sys.executable, "-c", SEEDS, str(few), str(many)], check=True)
        for case in arguments.cases or CASES:
            (short, small), (long, large) = measure(case, few), measure(case, many)
            print(f"| {case} | {short:.1f} | {long:.1f} | {long / short:.1f} | {small:.0f} | {large:.0f} |", flush=True)
            missed |= large > MOST_MEGABYTES or long / short > MOST_GROWTH
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
