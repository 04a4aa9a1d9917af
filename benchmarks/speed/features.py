"""Every other command, on a small and a large input: the CPU time of the whole process, and its peak memory."""

import os
from contextlib import chdir
from functools import partial

import around_inputs as inputs
import workloads
from commands import peak_megabytes, scratch
from table import Line, Target
from timing import cpu_time

SMALL, LARGE = 20, 400  # frames
CONFIG = "--config run/config.yaml"
# In an order in which each finds what it reads.
COMMANDS = (
    "run model.onnx photos --output run",
    "cut model.onnx --output npu",
    "init --from model.onnx --tensors run/tensors --images photos --output board.yaml",
    "init --tensors run/tensors --output guessed.yaml",
    "compare model.onnx run/tensors --config board.yaml",
    "inspect run/tensors",
    f"doctor {CONFIG}",
    f"doctor {CONFIG} --model model.onnx",
    f"explain {CONFIG} --frame 1 --class person",
    f"embed {CONFIG} --output detector",
    "export run --format yolo-dataset --output yolo",
    "export run --format voc --output voc",
    "export run --format cvat --output cvat",
    "eval run --annotations yolo",
    "eval run --annotations voc --gallery mistakes",
    "compare run run --gallery differences",
    f"tune {CONFIG} --annotations yolo --output tuned.yaml",
)


def every_command():
    model = workloads.CASES / "yolov8n-onnx/yolov8n.onnx"
    if not model.is_file():
        raise workloads.MissingCaseError("needs ../shared/cases/yolov8n-onnx")
    small, large = (dict(_measured(model, count)) for count in (SMALL, LARGE))
    for command, (seconds, peak) in large.items():
        times = {"detcli": seconds, f"{SMALL} frames": small[command][0]}
        yield Line(f"`{command}`, {LARGE} frames, in {peak} MB", times, (Target(f"{SMALL} frames", LARGE / SMALL),))


def _measured(model, count):
    with scratch() as folder, chdir(folder):
        os.symlink(model, "model.onnx")
        inputs.photos(folder / "photos", count)
        for command in COMMANDS:
            peaks = []
            seconds = cpu_time(partial(_run, command, peaks))
            yield command, (seconds, peaks[0])


def _run(command, peaks):
    peaks.append(peak_megabytes("-m", "detcli", *command.split()))
