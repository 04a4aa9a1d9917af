"""The real cases as `init --tensors` meets them: tensors under meaningless names, and results as JSON Lines."""

import json

import numpy as np

from support import case_expected, case_frames

SSD_QUANTIZATION = {
    "tensors.boxes.quantization": {"scale": 0.079027876, "zero_point": 191},
    "tensors.scores.quantization": {"scale": 0.00390625, "zero_point": 0},
}
# Each case's input size, what else must be given, and its expected results.
REAL_CASES = {
    "ssd-mobilenet-v1": ("300x300", SSD_QUANTIZATION, "expected_fast.json"),
    "ultraface-rfb-320": ("320x240", {}, "expected.json"),
    "yolox-nano": ("416x416", {}, "expected_class_agnostic.json"),
    "blazeface-short": ("128x128", {}, "expected.json"),
    "caffe-yufacedetectnet": ("320x240", {}, "expected.json"),
    "openvino-face-0004": ("300x300", {}, "expected.json"),
}


def write_renamed(case, folder):
    """Write a case's frames with their tensors renamed and in the other order."""
    folder.mkdir(parents=True)
    for frame, tensors in case_frames(case).items():
        np.savez(
            folder / f"{frame}.npz", **{f"out{at}": tensors[name] for at, name in enumerate(sorted(tensors)[::-1])}
        )
    return folder


def write_reference(case, name, path, frames=None):
    """Write a case's expected results, or those of its first frames, as JSON Lines."""
    expected = case_expected(case, name)
    with open(path, "w") as file:
        for frame, found in list(expected["images"].items())[:frames]:
            rows = zip(found["boxes"], found["scores"], found["classes"], strict=True)
            detections = [{"box": box, "score": score, "class_id": int(class_id)} for box, score, class_id in rows]
            size = {"width": found["width"], "height": found["height"]}
            print(json.dumps({"id": frame, **size, "unit": expected["box_unit"], "detections": detections}), file=file)
    return path
