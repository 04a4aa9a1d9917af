"""The rows for the work around the engine: CPU time for a frame, without start-up, against a floor."""

import io
import json
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import partial

import around_inputs as inputs
import hotcoco
import numpy as np
import workloads
from commands import peak_megabytes, scratch, set_options
from peers.annotating import supervision_script
from PIL import Image
from table import Line, Target
from timing import cpu_time, frame_timer, take_turns

import detcli
from detcli.cli.main import main
from detcli.readers.tensors.formats import read_array

_HOTCOCO = """import hotcoco, sys
truth = hotcoco.COCO(sys.argv[1])
evaluation = hotcoco.COCOeval(truth, truth.load_res(sys.argv[2]), "bbox")
evaluation.evaluate(), evaluation.accumulate()
"""


def _command(*arguments):
    """Run the command in this process, where its modules are loaded already."""
    sys.argv, said = ["detcli", *map(str, arguments)], io.TextIOWrapper(io.BytesIO(), write_through=True)
    with redirect_stdout(said), redirect_stderr(said):
        try:
            main()
        except SystemExit as end:
            if end.code not in (None, 0, 1):
                raise RuntimeError(said.buffer.getvalue().decode()) from None


def _line(title, frames, calls, factor, output=None, rounds=5):
    """The first of `calls` after detcli's is the floor. `output` is emptied before each call."""

    def timer(call):
        if output:
            shutil.rmtree(output, ignore_errors=True)
            output.mkdir()
        return cpu_time(call) / frames

    times = take_turns({name: partial(timer, call) for name, call in calls.items()}, rounds)
    floor, *peers = list(calls)[1:]
    return Line(title, times, (Target(floor, factor), *(Target(peer, 1) for peer in peers)))


def _read_lines(*paths, write=False):
    for path in paths:
        with path.open("rb") as lines:
            for tree in map(json.loads, lines):
                write and json.dumps(tree)


def drawing(count=300):
    with scratch() as folder:
        photos, output = inputs.photos(folder / "photos", count), folder / "out"

        def decode_and_encode():
            for path in photos.iterdir():
                Image.open(path).save(output / path.name, quality=85)

        for title, preset, factor in (
            ("`postprocess` with pictures and gallery, YOLOv8 at 640, 640 x 480 JPEGs", "yolov8", 1.4),
            ("the same with masks", "yolov8-seg", 3),
        ):
            tensors = inputs.yolov8_at_640(folder / preset, count, with_masks=preset != "yolov8")
            arguments = "postprocess", tensors, "--config", preset, "--images", photos, "--output", output, "--jobs", 1
            calls = {"detcli": partial(_command, *arguments), "Pillow's decode and encode": decode_and_encode}
            if preset == "yolov8":
                calls["supervision"] = partial(supervision_script, tensors, photos, output)
            yield _line(title, count, calls, factor, output)


def results(count=600):
    with scratch() as folder:
        output = folder / "out"

        def comparing(title, count, a, b, factor):
            calls = {"detcli": partial(_command, "compare", a, b), "`json.loads`": partial(_read_lines, a, b)}
            return _line(title, count, calls, factor)

        def postprocess(side, *options):
            settings = "--set", "model.input_size=320", "--set", "input.image_size=1920x1080", "--jobs", 1
            _command("postprocess", folder / f"{side}-tensors", "--config", "yolov8-seg", *settings, *options)

        yield comparing("`compare`, 300 boxes a frame", 1000, *inputs.two_results(folder, 1000, 300), 2)
        for side, noise in (("a", 0), ("b", 0.05)):
            inputs.mask_tensors(folder / f"{side}-tensors", count, noise)
            postprocess(side, "--output", folder / side)
        a, b = (folder / side / "detections.jsonl" for side in "ab")
        yield comparing("`compare`, masks at 1080p", count, a, b, 10)
        export = partial(_command, "export", a.parent, "--format", "coco", "--output", output / "coco.json")
        calls = {"detcli": export, "`json.loads` and `dumps`": partial(_read_lines, a, write=True)}
        yield _line("`export` of those masks to COCO", count, calls, 1.5, output)
        plain = partial(postprocess, "a", "--output", output)
        for format, factor in (("coco", 1.2), ("yolo", 2)):
            calls = {"detcli": partial(plain, "--format", format), "JSON Lines": plain}
            yield _line(f"`postprocess` of them with `--format {format}`", count, calls, factor, output)


def evaluation():
    for title, count, kinds, factor in (
        ("`eval`, 5,000 frames of 100", 5000, ["bbox"], 1.3),
        ("1,000 frames with masks", 1000, ["bbox", "segm"], 2),
    ):
        with scratch() as folder:
            inputs.truth_and_results(folder, count, with_masks="segm" in kinds)
            ours = partial(_command, "eval", folder / "results.jsonl", "--annotations", folder / "truth.json")
            yield _line(title, count, {"detcli": ours, "hotcoco": partial(_hotcoco, folder, kinds)}, factor, rounds=3)


def _hotcoco(folder, kinds):
    truth = hotcoco.COCO(str(folder / "truth.json"))
    found = truth.load_res(str(folder / "results.json"))
    for kind in kinds:
        scoring = hotcoco.COCOeval(truth, found, kind)
        scoring.evaluate()
        scoring.accumulate()


def dumps(count=100):
    with scratch() as folder:
        floats, integers, work = inputs.two_dumps(folder, count)
        ours = partial(_command, "compare", floats, integers, "--config", work.preset, *set_options(work))
        calls = {"detcli": ours, "a NumPy script of the tensors' errors": partial(_tensor_errors, floats, integers)}
        yield _line("`compare --config`, raw heads at 640", count, calls, 1.5)
        np.savetxt(text := folder / "dump.txt", np.tile(workloads.masks().frames[0]["output0"][0, :84], 4))
        calls = {"detcli": partial(read_array, text), "`numpy.loadtxt`": partial(np.loadtxt, text)}
        yield _line("A text dump of 84 x 8400", 1, calls, 1.5)


def _tensor_errors(floats, integers):
    """Each tensor's squared and largest error, saturation and clipping. It makes no detections."""
    scale, zero_point = workloads.HEAD_QUANTIZATION
    low, high = (-129 - zero_point) * scale, (128 - zero_point) * scale
    for path in floats.iterdir():
        with np.load(path) as a, np.load(integers / path.name) as b:
            for name in a:
                true, stored = a[name], b[name]
                error = workloads.dequantized(stored, scale, zero_point) - true
                np.square(error).sum(dtype=np.float64), abs(error).max()
                ((stored == -128) | (stored == 127)).sum(), ((true < low) | (true > high)).sum()


def tiles():
    frames = [{"output0": frame["tiles"]} for frame in workloads.read_frames("yolo11n-tiled").values()]
    sizes = json.loads((workloads.CASES / "yolo11n-tiled/sizes.json").read_text())
    photo, tile = detcli.Size(**sizes[min(sizes)]), detcli.Size(256, 256)
    quantization = {"scale": 0.004481319338083267, "zero_point": -128}
    settings = {"model.input_size": 256, "decode.unit": "normalized", "tensors.fused.quantization": quantization}
    one = detcli.Postprocessor(detcli.load_config("yolov8", settings))
    merged = detcli.Postprocessor(detcli.load_config("yolov8", settings | {"tiles": {"size": 256, "whole": False}}))
    floor = "the tiles with no merge"
    timers = {
        "detcli": frame_timer(lambda frame: partial(merged, frame, photo), frames[:1]),
        floor: frame_timer(lambda frame: lambda: [one({"output0": x}, tile) for x in frame["output0"]], frames[:1]),
    }
    yield Line(f"{len(frames[0]['output0'])} tiles through `Postprocessor`", take_turns(timers), (Target(floor, 2),))


def memory():
    """Print peak memory, which has no place in a table of times."""
    with scratch() as folder:
        for count in (2000, 20_000):
            peak = peak_megabytes("-m", "detcli", "compare", *inputs.two_results(folder, count, 100))
            print(f"memory. `compare`, {count:,} frames of 100 detections: {peak} MB")
        inputs.truth_and_results(folder, 20_000, with_masks=False)
        truth = folder / "truth.json"
        print(f"memory. hotcoco, 20,000 frames: {peak_megabytes('-c', _HOTCOCO, truth, folder / 'results.json')} MB")
        for name in ("results.jsonl", "results.json"):
            peak = peak_megabytes("-m", "detcli", "eval", folder / name, "--annotations", truth)
            print(f"memory. `eval` of {name}: {peak} MB")
    yield from ()
