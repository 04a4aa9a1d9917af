"""A toy detector whose results can be written down by hand, and ways to stop a run at a known frame."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import yaml

from tests.support import call, run

BOXES = np.array([[[1, 2, 11, 22], [30, 10, 50, 40], [60, 5, 90, 45]]], np.float32)  # none overlaps another


def toy_scores(number):
    """Frame n has one detection: box n % 3, of class n % 2, with a score of 0.5 + (n % 64) / 128."""
    scores = np.full((1, 3, 2), 0.125, np.float32)
    scores[0, number % 3, number % 2] = 0.5 + number % 64 / 128
    return scores


def toy_line(frame_id, number):
    found = {
        "box": BOXES[0, number % 3].tolist(),
        "score": 0.5 + number % 64 / 128,
        "class_id": number % 2,
        "label": ["cat", "dog"][number % 2],
        "anchor": number % 3,
    }
    return {"id": str(frame_id), "width": 128, "height": 64, "unit": "pixels", "detections": [found]}


def write_config(path="toy.yaml", **sections):
    tree = {
        "model": {"input_size": {"width": 128, "height": 64}, "labels": ["cat", "dog"]},
        "tensors": {"boxes": {"name": "boxes"}, "scores": {"name": "scores"}},
        "decode": {"type": "decoded", "format": "xyxy", "unit": "pixels"},
        "nms": {"method": "regular", "score_threshold": 0.25, "iou_threshold": 0.5},
    }
    Path(path).write_text(yaml.safe_dump(tree | sections))


def put(path, content):
    """Write an array as .npy, a dict of arrays as .npz, or bytes or text as they are, under exactly this name."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        if isinstance(content, dict):
            np.savez(file, **content)
        elif isinstance(content, np.ndarray):
            np.save(file, content)
        else:
            file.write(content.encode() if isinstance(content, str) else content)


def write_frames(count, folder="raw"):
    for number in range(count):
        put(f"{folder}/{number}.boxes.npy", BOXES)
        put(f"{folder}/{number}.scores.npy", toy_scores(number))


def toy_stack(count):
    return {"boxes": BOXES.repeat(count, 0), "scores": np.concatenate([toy_scores(n) for n in range(count)])}


def postprocess(*arguments, status=0, **options):
    """Run the command on the toy. Without options for a process it runs in this one, which saves its start-up."""
    arguments = ["postprocess", "--config", "toy.yaml", *map(str, arguments)]
    if options:
        return run(*arguments, status=status, timeout=120, **options)
    return call(*arguments, status=status)


def streamed(*arguments, **options):
    """Return the lines that a run streams."""
    return parse_lines(postprocess(*arguments, "--output", "-", **options).stdout)


def parse_lines(text):
    """Scores are rounded to float32, as a reader of the results does."""
    return [json.loads(line, parse_float=lambda digits: float(np.float32(digits))) for line in text.splitlines()]


def contents(folder):
    """Return every file and folder under a folder, with the files' bytes."""
    return {
        path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")
    }


def start(*arguments, program=("-m", "detcli"), **options):
    command = [sys.executable, *program, "postprocess", "--config", "toy.yaml", *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", **options)


def holding(frame_id):
    """Return code that makes its process stop before this frame's chunk, and wait as long as the file `held` is there.
    A file `interrupt` is then taken as Ctrl-C, which Windows cannot send to one process."""
    return f"""
import os, signal, time
from detcli.batch.worker import Worker

def process(worker, chunk, original=Worker.process, held={os.path.abspath("held")!r}):
    if any(source.id == {frame_id!r} for source in chunk.sources):
        open(held, "w").close()
        while os.path.exists(held):
            if os.path.exists("interrupt"):
                signal.raise_signal(signal.SIGINT)
            time.sleep(0.01)
    return original(worker, chunk)

Worker.process = process
"""


@contextmanager
def held_at(frame_id, *arguments):
    """Start a run, and give its process once it, or a Dask worker that runs `holding`, has come to the frame."""
    # Tests that a script started in the background would pass on an ignored SIGINT.
    code = "signal.signal(signal.SIGINT, signal.default_int_handler); from detcli.cli.main import main; main()"
    with start(*arguments, program=("-c", holding(frame_id) + code)) as process:
        try:
            deadline = time.monotonic() + 90
            while not os.path.exists("held"):
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.02)
            yield process
            os.unlink("held")
            process.stderr_text = process.communicate(timeout=60)[1]
        finally:
            process.kill()


def limited(kind, size):
    """Return the options of a process with a resource limit, as `ulimit` sets. Windows has none."""
    if os.name == "nt":
        return {}
    import resource

    return {"preexec_fn": lambda: resource.setrlimit(getattr(resource, f"RLIMIT_{kind}"), (size, size))}


TWO_GIGABYTES = limited("AS", 2_000_000_000)
