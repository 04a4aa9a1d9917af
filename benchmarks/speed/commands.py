"""The rows that time the whole command, in seconds on the clock or of CPU."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import released
import workloads
from peers import litert_operator
from peers.runtimes import litert_model
from PIL import Image
from table import Line, Target
from timing import best_time, cpu_time, take_turns

from detcli.readers.results.runs import FORMAT_PATHS

FRAMES, TINY_FRAMES = 5000, 20_000
BYTECODE = workloads.ROOT / "build" / "bytecode"
LITERT = "a script of numpy.load, LiteRT and json"
_SAVE = {"npy": np.save, "npz": lambda path, arrays: np.savez(path, **arrays), "bin": lambda path, a: a.tofile(path)}
EMPTY_COMMAND = """import numpy, typer, yaml
app = typer.Typer(add_completion=False)
app.command()(lambda: None)
app()
"""
# A child's peak memory starts from its parent's, so a small process in between does the measuring.
PEAK = """import os, subprocess, sys
_, status, used = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
assert os.waitstatus_to_exitcode(status) in (0, 1)
print(used.ru_maxrss // 1024)
"""


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def _python(*arguments, path=None):
    """Run Python with `path` to import from. It keeps its bytecode whatever this shell says, as an install does."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(BYTECODE)}
    environment |= {"PYTHONPATH": str(path)} if path else {}
    command = [sys.executable, "-P", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, env=environment).stdout


def peak_megabytes(*arguments):
    return int(_python("-c", PEAK, sys.executable, "-P", *arguments).split()[-1])


def _postprocess(source, output, *options):
    config = ["--config", "ssd-mobilenet-v1", "--jobs", 2]
    return ["-m", "detcli", "postprocess", source, *config, "--output", output, "--overwrite", *options]


def _builds(source, *options, clock=best_time):
    """Return a timer of the command for each build. Each writes beside `source`, into a folder of its own name."""
    paths = {"detcli": None} | ({released.NAME: released.folder()} if released.folder() else {})
    for path in paths.values():
        _python("-c", "import detcli.cli.postprocess, detcli.cli.export", path=path)  # compiled before it is timed
    commands = {name: _postprocess(source, source.with_name(name), *options) for name in paths}
    return {name: partial(clock, partial(_python, *commands[name], path=path)) for name, path in paths.items()}


def _require_released_bytes(folder, name="detections.jsonl"):
    if released.folder():
        ours, old = ((folder / build / name).read_bytes() for build in ("detcli", released.NAME))
        assert ours == old, f"the released build writes another {name}"


def set_options(work):
    return [f"--set={key}={json.dumps(value)}" for key, value in work.settings.items()]


def _ssd_works():
    """Return the SSD as it is shipped, and as it is evaluated."""
    fast, regular = workloads.ssd("fast", 1e-8, 10, float32=False), workloads.ssd("regular", 0.01, float32=False)
    return {"fast NMS, 10 kept": fast, "regular NMS, 100 kept": regular}


def _write_frames(folder, frames, count, form="npy"):
    """Write `count` frames as npy, npz or bin files, or as one stack. Those after `frames` are hard links to them."""
    folder.mkdir()
    frames = list(frames)[:count]
    if form == "stack":
        for name in frames[0]:
            np.save(folder / f"all.{name}.npy", np.concatenate([one[name] for one in islice(cycle(frames), count)]))
        return folder
    for index, frame in enumerate(frames):
        for ending, content in ({"npz": frame} if form == "npz" else {f"{n}.{form}": frame[n] for n in frame}).items():
            _SAVE[form](path := f"{folder}/{index}.{ending}", content)
            for other in range(index + len(frames), count, len(frames)):
                os.link(path, f"{folder}/{other}.{ending}")
    return folder


def _litert_script(source, work, clock=best_time):
    """Return a timer of the script that detcli replaces. It writes script.jsonl beside `source`."""
    model = source.with_name("model.tflite")
    model.write_bytes(litert_model(work))
    return partial(clock, partial(_python, litert_operator.__file__, model, source, source.with_name("script.jsonl")))


def _same_as_script(folder):
    """Return the share of the script's frames for which detcli has the same detections, to the bit."""

    def frames(path):
        for line in path.read_text(encoding="utf-8").splitlines():
            yield np.float32([[*one["box"], one["score"], one["class_id"]] for one in json.loads(line)["detections"]])

    return np.mean(
        list(map(np.array_equal, frames(folder / "script.jsonl"), frames(folder / "detcli/detections.jsonl")))
    )


def formats():
    yield from _formats(f"{TINY_FRAMES:,} tiny frames, 10 kept", workloads.tiny_ssd(), TINY_FRAMES, with_script=True)
    yield from _formats(f"{FRAMES:,} SSD frames, 100 kept", _ssd_works()["regular NMS, 100 kept"], FRAMES)


def _formats(title, work, count, with_script=False):
    plain = "`.npy` to JSON Lines"
    with scratch() as folder:
        sources = {form: _write_frames(folder / form, work.frames, count, form) for form in ("npy", "npz")}
        baseline = partial(_python, *_postprocess(sources["npy"], folder / "plain", *set_options(work)))
        for form, format, name in (("npz", "jsonl", "JSON Lines"), ("npy", "coco", "COCO"), ("npy", "csv", "CSV")):
            timers = _builds(sources[form], *set_options(work), "--format", format, clock=cpu_time)
            timers[plain] = partial(cpu_time, baseline)
            if with_script and form == "npz":
                timers[LITERT] = _litert_script(sources[form], work, cpu_time)
            times = take_turns(timers, rounds=3, few=[LITERT, released.NAME])
            _require_released_bytes(folder, FORMAT_PATHS[format])
            same = {LITERT: _same_as_script(folder)} if LITERT in times else {}
            yield Line(f"CPU of the command, {title}, `.{form}` to {name}", times, (Target(plain, 2),), same)


def batch():
    with scratch() as folder:
        works = _ssd_works()
        frames = works["fast NMS, 10 kept"].frames
        whole, tenth = (
            _write_frames(folder / "all", frames, FRAMES),
            _write_frames(folder / "few", frames, FRAMES // 10),
        )
        for method, work in works.items():
            slow = work.nms.method == "regular"  # the script would take minutes, so it gets a tenth of the frames
            timers = _builds(whole, *set_options(work)) | {LITERT: _litert_script(tenth if slow else whole, work)}
            times = take_turns(timers, rounds=5, few=[LITERT])
            times[LITERT] *= 10 if slow else 1
            _require_released_bytes(folder)
            peak = peak_megabytes(*_postprocess(whole, folder / "peak", *set_options(work)))
            title = f"The command on two cores, {FRAMES:,} SSD frames of `.npy`, {method}, in {peak} MB"
            yield Line(title, times, agreement={LITERT: _same_as_script(folder)})


def inputs():
    work = workloads.tiny_ssd()
    shapes = [f"--set=tensors.{name}.shape={list(array.shape)}" for name, array in work.frames[0].items()]
    for title, form, options in (
        ("`.npy`", "npy", []),
        ("headerless files", "bin", shapes),
        ("one stack", "stack", []),
    ):
        with scratch() as folder:
            source = _write_frames(folder / form, work.frames, TINY_FRAMES, form)
            times = take_turns(_builds(source, *set_options(work), *options, clock=cpu_time), rounds=3)
            _require_released_bytes(folder)
        yield Line(f"CPU of the command, {TINY_FRAMES:,} tiny frames in {title}", times)


def start_up():
    with scratch() as folder:
        _write_frames(folder / "raw", workloads.read_frames("ssd-mobilenet-v1", "ssd").values(), 1)
        empty = {"an empty command": partial(cpu_time, partial(_python, "-c", EMPTY_COMMAND))}
        times = take_turns(_builds(folder / "raw", clock=cpu_time) | empty, rounds=20)
    yield Line("CPU of the command, one frame", times)


def pictures():
    with scratch() as folder:
        photos, copies = folder / "photos", folder / "copies"
        photos.mkdir()
        copies.mkdir()
        real = workloads.read_frames("ssd-mobilenet-v1", "ssd")
        names = [name for name in real if name.isdigit()] or list(real)  # COCO's photos, or else the samples
        _write_frames(folder / "raw", map(real.get, names), 500)
        for index, name in enumerate(islice(cycle(names), 500)):
            if index >= len(names):
                os.link(photos / f"{index % len(names)}.jpg", photos / f"{index}.jpg")
            elif name.isdigit():
                shutil.copyfile(workloads.CASES / "coco/images" / f"{name}.jpg", photos / f"{index}.jpg")
            else:
                Image.open(next(workloads.ROOT.glob(f"sample_data/photos/{name}.*"))).save(photos / f"{index}.jpg")

        def decode_and_encode():
            for path in photos.iterdir():
                Image.open(path).save(copies / path.name)

        bare = {"Pillow's decode and encode, on one core": partial(best_time, decode_and_encode)}
        times = take_turns(_builds(folder / "raw", "--images", photos) | bare, rounds=3)
        _require_released_bytes(folder)
    yield Line("The command on two cores, drawing on 500 JPEG photos, with its gallery", times, ())
