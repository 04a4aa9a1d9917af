"""Instructions a frame under qemu, for `embed`'s code and for a plain C loop: `make bench-boards`."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from detcli.frames.inventory import spread

from benchmarks.instructions.counting import count_instructions
from benchmarks.speed.workloads import HEAD_QUANTIZATION, SSD_QUANTIZATION, MissingCaseError, int8_heads, ssd
from tests.support.embedded import embed
from tests.support.toolchains import BOARDS

PLAIN = Path(__file__).resolve().with_name("plain.c")
WORK = {
    "SSD, uint8, regular NMS at 0.01": lambda: ssd("regular", 0.01, float32=False),
    "SSD, uint8, regular NMS at 0.3": lambda: ssd("regular", 0.3, float32=False),
    "YOLO11 heads, fused, HWC": lambda: int8_heads(0.25),
    "YOLO11 heads, fused, CHW": lambda: int8_heads(0.25, "CHW"),
    "YOLO11 heads, split, HWC": lambda: int8_heads(0.25, split=True),
    "YOLO11 heads, split, CHW": lambda: int8_heads(0.25, "CHW", split=True),
    "YOLO11 heads, fused, HWC, ten objects": lambda: int8_heads(0.25, objects=10),
}


def model_header(detector):
    """Return the constants that plain.c needs."""
    config, plan = detector.pipeline.config, detector.pipeline.plan(detector.frames[0].arrays)
    values = {"SCORE_THRESHOLD": config.nms.score_threshold, "IOU_THRESHOLD": config.nms.iou_threshold}
    values["CLASS_FIRST"], table = int(plan.selection.class_first), ""
    if plan.coder.bins > 1:
        values |= dict(zip(("SCALE", "ZERO"), HEAD_QUANTIZATION, strict=True)) | {"CLASSES": 80, "SIDE": 640}
        values |= {
            "SPLIT": int(not config.tensors.fused),
            "CHANNELS_FIRST": int(config.tensors.all()[0].layout == "CHW"),
        }
    else:
        values |= dict(zip(("BOX_SCALE", "BOX_ZERO"), SSD_QUANTIZATION["boxes"], strict=True))
        values |= {"SSD": 1, "CLASSES": 90, "ROWS": plan.heads.rows, "SCORE_SCALE": SSD_QUANTIZATION["scores"][0]}
        rows = (", ".join(f"{number}f" for number in row) for row in detector.pipeline.anchors.boxes.tolist())
        table = "static const float anchors[][4] = {{" + "},\n{".join(rows) + "}};\n"
    return "".join(f"#define {key} {value}{'f' * isinstance(value, float)}\n" for key, value in values.items()) + table


def measure(detector, toolchain):
    """Return the instructions of detcli and of the plain loop, once their detections are seen to agree."""
    toolchain.compile(detector.folder)
    counts = []
    for part in ("detector.o", PLAIN):
        results, _ = detector.run(toolchain, detector.frames, [part])
        for frame, (words, _) in zip(detector.frames, results, strict=True):
            expected, _ = detector.expected(frame)
            assert_array_equal(words[:, 5:], expected[:, 5:])  # classes and anchors
            numbers = (each[:, :5].view(np.float32) for each in (words, expected))
            assert_allclose(*numbers, rtol=0, atol=1e-5 if part is PLAIN else 0)
        counts.append(count_instructions(toolchain, detector.folder))
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=range(1, len(WORK) + 1))
    parser.add_argument("--flags", default="-O2", help="for both programs")
    parser.add_argument("--profile", action="store_true", help="also list the costliest functions")
    options, behind = parser.parse_args(), False
    print("| Work | Processor | detcli | Plain C | Ratio |\n| --- | --- | --- | --- | --- |")
    for name in (list(WORK)[row - 1] for row in options.rows):
        try:
            work = WORK[name]()
        except MissingCaseError as error:
            print(f"| {name} | {error} |")
            continue
        with tempfile.TemporaryDirectory() as folder:
            detector = embed(Path(folder), work.config, spread(work.frames, 3))
            Path(folder, "model.h").write_text(model_header(detector))
            for board in ("aarch64", "cortex-m7"):
                counts, frames = measure(detector, BOARDS[board].plus(options.flags)), len(detector.frames)
                ours, plain = (each.total() // frames for each in counts)
                behind |= ours >= plain
                print(f"| {name} | {board} | {ours:,} | {plain:,} | {plain / ours:.1f} |", flush=True)
                for program, functions in zip(("detcli", "plain"), counts, strict=True):
                    for function, count in functions.most_common(4 * options.profile):
                        print(f"{program:>8}{count // frames:12,}  {function}")
    sys.exit("detcli needs more instructions than the plain loop" if behind else 0)


main()
