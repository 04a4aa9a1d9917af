"""`detcli run` on real models: what it finds with no config, and its time beside a bare script's. See docs/run.md.

Run: python -m benchmarks.run_study [found|time] [CASE...]
Times are processor seconds of whole processes, on one thread; a photo's is the difference between 64 and 320 photos.
Each is the median of three runs, taken in turn with the script's.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from detcli.matching.pairs import iou

CASES = Path(__file__).resolve().parents[2] / "shared" / "cases"
EXPECTED = {
    "ssd-mobilenet-v1": "expected_fast.json",
    "yolox-nano": "expected_class_agnostic.json",
    "ultraface-rfb-320": "expected.json",
    "yolov8n": "expected.json",
    "yolov8n-seg": "expected.json",
}
BARE_SCRIPT = """
import os, sys
import numpy as np
from PIL import Image

model, folder = sys.argv[1:]
if model.endswith(".onnx"):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    given = session.get_inputs()[0]
    size = given.shape[:1:-1]
    call = lambda pixels: session.run(None, {given.name: (pixels.transpose(2, 0, 1)[None] - np.float32(127)) / 128})
else:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model, num_threads=1)
    interpreter.allocate_tensors()
    [given] = interpreter.get_input_details()
    size = given["shape"][2:0:-1]

    def call(pixels):
        values = pixels / np.float32(255) if given["dtype"] == np.float32 else pixels.astype(given["dtype"])
        interpreter.set_tensor(given["index"], values[None])
        interpreter.invoke()
        return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]

for name in os.listdir(folder):
    call(np.asarray(Image.open(os.path.join(folder, name)).convert("RGB").resize(tuple(size), Image.BILINEAR)))
"""


def seconds(*command: object) -> float:
    before = os.times()
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    assert done.returncode == 0 or "\ndoubtful: " in done.stderr, done.stderr
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def run_without_config(case: str, folder: Path) -> tuple[Path, dict, float]:
    """Run the renamed model on the case's photos, into `folder`/out."""
    original = next(path for path in (CASES / case).iterdir() if path.suffix in (".onnx", ".tflite"))
    model = shutil.copy(original, folder / f"model{original.suffix}")
    expected = json.loads((CASES / case / EXPECTED.get(case, "expected.json")).read_text())
    (folder / "photos").mkdir()
    for photo in (*(CASES / "photos").iterdir(), *(CASES / "coco" / "images").iterdir()):
        if photo.stem in expected["images"]:
            shutil.copy(photo, folder / "photos")
    return model, expected, seconds("-m", "detcli", "run", model, folder / "photos", "-o", folder / "out")


def found_row(case: str, folder: Path) -> str:
    _, expected, spent = run_without_config(case, folder)
    met = wanted = 0
    for line in map(json.loads, (folder / "out" / "detections.jsonl").read_text().splitlines()):
        image = expected["images"][line["id"]]
        units = [image["width"], image["height"]] * 2 if expected["box_unit"] == "normalized" else 1
        for box, score, class_id in zip(image["boxes"], image["scores"], image["classes"], strict=True):
            if score > 0.6:
                same = [each["box"] for each in line["detections"] if each["class_id"] == class_id]
                met += bool(same) and iou(np.multiply(box, units), np.array(same)).max() >= 0.8
                wanted += 1
    return f"| {case} | {met} of {wanted} | {spent:.1f} s |"


def time_row(case: str, folder: Path) -> str:
    model, _, _ = run_without_config(case, folder)
    (folder / "many").mkdir()
    spent = []
    for copies in (range(1), range(1, 5)):
        for photo in (CASES / "coco" / "images").iterdir():
            for copy in copies:
                shutil.copy(photo, folder / "many" / f"{copy}{photo.name}")
        ours = ["-m", "detcli", "run", model, folder / "many", "-c", folder / "out" / "config.yaml", "--no-annotate"]
        pairs = [
            (seconds(*ours, "--jobs", 1, "-o", tempfile.mkdtemp(dir=folder)), seconds("-c", BARE_SCRIPT, *ours[3:5]))
            for _ in range(3)
        ]
        spent.append(np.median(pairs, axis=0))
    (ours, bare), whole = (spent[1] - spent[0]) / 256 * 1000, spent[1][0] / spent[1][1]
    return f"| {case} | {ours:.1f} ms | {bare:.1f} ms | {ours / bare:.2f} | {whole:.2f} |"


def main() -> None:
    studies = {
        "found": (found_row, "| Model | Detections over 0.6 found at IoU 0.8 | Time |"),
        "time": (
            time_row,
            "| Model | A photo in `run` | In the script | Ratio | With start-up, 320 photos |",
        ),
    }
    for row, heading in [studies[name] for name in studies if name in sys.argv] or studies.values():
        print(f"{heading}\n|{' --- |' * (heading.count('|') - 1)}")
        for case in [name for name in sys.argv[1:] if name not in studies] or EXPECTED:
            with tempfile.TemporaryDirectory() as folder:
                print(row(case, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
