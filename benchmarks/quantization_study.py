"""Whether `compare --config` names the right tensor: the table in docs/questions.md.

Run: python -m benchmarks.quantization_study [first|held-out] [--verbose]
Real tensors are quantised soundly, or with one fault. The thresholds were set on the first group of models, with
the first group of faults.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from detcli.analysis.compare.gate import Limits
from detcli.analysis.quantization.report import compare_dumps

from tests.support.quantized import Dump, calibrate, real_dump

MODELS = {
    "first": ["ultraface-rfb-320", "yolox-nano", "yolov8n", "yolo11n-raw-int8", "ssd-mobilenet-v1"],
    "held-out": [
        *("blazeface-short", "yolov5n", "yolov5n-raw", "nanodet-plus-m", "retinaface-mobilenet", "yolov8n-pose"),
        *("detr-resnet-50", "caffe-yufacedetectnet", "openvino-face-0004", "yolov8n-obb"),
    ],
}


def trials(case: str, held_out: bool):
    """Yield a kind of trial, a float dump, the changes to its quantisation, and the tensor and cause to be named."""
    apart, levels = real_dump(case), real_dump(case, by_level=True)
    yield "sound, int8", apart, {}, None
    yield "sound, uint8", apart, {name: {"dtype": "uint8"} for name in apart.names}, None
    yield "sound, int16", apart, {name: {"dtype": "int16"} for name in apart.names}, None
    boxes = apart.values("boxes0")
    for share in (0.02, 0.2):
        span = tuple(np.quantile(boxes, [share, 1 - share]))
        yield f"boxes clipped by {share:.0%} at each end", apart, {"boxes0": {"span": span}}, ("boxes0", "clipped")
    if (fused := real_dump(case, fused=True)).values("output").max() > 100:
        yield "boxes in pixels and scores share a scale", fused, {}, ("output", "shared_scale")
    else:
        yield "small codes and scores in one tensor (taken as sound)", fused, {}, None
    if len(levels.names) > len(apart.names):
        yield "sound, a tensor for each head", levels, {}, None
        for name in levels.busiest_level():
            yield "one coarse head", levels, {name: {"coarser": 16}}, (name, "coarse")
    if held_out:
        scores = apart.values("scores0")
        top = scores.max() * 0.6 if scores.min() >= 0 else scores.max() - 0.2 * np.ptp(scores)
        yield "clipped scores", apart, {"scores0": {"span": (scores.min(), top)}}, ("scores0", "clipped")
        yield "scale stated twice too large", apart, {"boxes0": {"stated": (2, 0)}}, ("boxes0", "scale")
        yield "zero point 10 off", apart, {"scores0": {"stated": (1, 10)}}, ("scores0", "scale")
        yield "transposed", apart, {"boxes0": {"transposed": True}}, ("boxes0", "layout")


def judge(dump: Dump, changes: dict, expected: tuple[str, str] | None, verbose: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        costs, _ = compare_dumps(*dump.write(Path(folder), calibrate(dump, changes)), Limits(quantized=True))
    found = [(finding.tensor, finding.cause) for finding in costs.findings]
    if verbose:
        print("   ", costs.detections, {each.name: each.changed for each in costs.tensors}, found)
    if found == ([expected] if expected else []):
        return "right"
    if not found:
        return "no fault found"
    return "right tensor, other cause" if expected and {name for name, _ in found} == {expected[0]} else "wrong"


def main() -> None:
    verbose = "--verbose" in sys.argv
    print("| Models | Trial | Outcomes |\n| --- | --- | --- |")
    for group in [name for name in MODELS if name in sys.argv] or MODELS:
        outcomes: dict[str, Counter[str]] = {}
        for case in MODELS[group]:
            for kind, *trial in trials(case, group == "held-out"):
                if verbose:
                    print(case, kind, trial[-1])
                outcomes.setdefault(kind, Counter())[judge(*trial, verbose)] += 1
        for kind, counts in outcomes.items():
            print(f"| {group} | {kind} | {', '.join(f'{count} {outcome}' for outcome, count in counts.items())} |")


if __name__ == "__main__":
    main()
