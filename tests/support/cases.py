"""The right config of each real case, and of each NPU form that is made from them."""

import runpy
from pathlib import Path

import detcli

from tests.support import CASES, ROOT, case_expected

CONFIGS = ROOT / "tests" / "configs"
FORMS = sorted(path.stem for path in (CONFIGS / "forms").glob("*.yaml"))


def _int8_heads(stride):
    quantization = {"scale": 0.21212086081504822, "zero_point": 31}
    return {"name": f"stride{stride}", "layout": "HWC", "stride": stride, "quantization": quantization}


_TFLITE_320 = {"model.input_size": 320, "decode.unit": "normalized"}
_BEFORE_TOP_K = {"tensors.fused": {"name": "decoded", "layout": "CN"}, "tensors.fields": ["boxes", "scores"]}
_CASES = {
    "blazeface-short": ("blazeface-short", {}),
    "detr-resnet-50": ("detr", {}),
    "nanodet-plus-m": ("nanodet-plus", {}),
    "retinaface-mobilenet": ("retinaface", {"model.input_size": "640x427"}),
    "ssd-mobilenet-v1": ("ssd-mobilenet-v1", {}),
    "ultraface-rfb-320": ("ultraface-rfb-320", {}),
    "yolo11n-obb-untrained": ("yolov8-obb", {"model.input_size": 320}),
    "yolo11n-raw-int8": ("yolov8-raw", {"model.input_size": 256, "tensors.fused": [*map(_int8_heads, (8, 16, 32))]}),
    "yolo26n-before-topk": ("yolo26", {"decode.unit": "normalized", **_BEFORE_TOP_K}),
    "yolo26n-end2end": ("yolo26", {"decode.unit": "normalized"}),
    "yolov5n": ("yolov5", {"model.input_size": 224}),
    "yolov5n-raw": ("yolov5-raw", {"model.input_size": 224}),
    "yolov8n": ("yolov8", _TFLITE_320),
    "yolov8n-obb": ("yolov8-obb", _TFLITE_320 | {"model.labels": ["pothole"]}),
    "yolov8n-pose": ("yolov8-pose", _TFLITE_320),
    "yolov8n-seg": ("yolov8-seg", _TFLITE_320 | {"tensors.prototypes.layout": "HWC"}),
    "yolox-nano": ("yolox", {}),
} | {path.stem: (path, {}) for path in sorted((CONFIGS / "cases").glob("*.yaml"))}

# What an expected file changes, beside the thresholds that it states itself.
_FLOAT_ANCHORS = {
    "anchors": {"type": "file", "path": CASES / "ssd-mobilenet-v1" / "anchors_float.npy", "format": "cycxhw"}
}
_REGULAR = {"nms": {"method": "regular", "score_threshold": 0.01, "max_detections": 100}}
_VARIANTS = {
    ("ssd-mobilenet-v1", "expected_fast_3_classes.json"): {"nms.max_classes_per_detection": 3},
    ("ssd-mobilenet-v1", "expected_fast_float_anchors.json"): _FLOAT_ANCHORS,
    ("ssd-mobilenet-v1", "expected_regular.json"): _REGULAR,
    ("ssd-mobilenet-v1", "expected_regular_float_anchors.json"): _REGULAR | _FLOAT_ANCHORS,
    ("yolov8n", "expected_8.3.json"): {"model.rounding": "padding"},
    ("yolov8n-seg", "expected.json"): {"masks.size": "input"},
    ("yolov8n-seg", "expected_8.3.json"): {
        "model.rounding": "padding",
        "masks": {"size": "input", "crop": "before_resize"},
    },
    ("yolov8n-seg", "expected_native_8.3.json"): {"model.rounding": "padding"},
    ("yolox-nano", "expected_class_aware.json"): {"nms.method": "regular"},
}

# Every (case, expected file) that a config reproduces. Ultralytics 8.3 clips the widths of rotated boxes by mistake.
EXPECTED = [
    (case, path.name)
    for case in _CASES
    for path in sorted((CASES / case).glob("expected*.json"))
    if not ("obb" in case and "8.3" in path.name) and path.name != "expected_all_photos.json"
]


def case_config(case, expected=None, overrides=None):
    """Return a case's config: as its model ships, or with the settings and the unit of one `expected*.json`."""
    source, settings = _CASES[case]
    if expected:
        stated = case_expected(case, expected)
        keys = ("score_threshold", "iou_threshold", "multi_label")
        settings = settings | {f"nms.{key}": value for key, value in stated["parameters"].items() if key in keys}
        settings |= {"output.coordinates": stated["box_unit"]} | _VARIANTS.get((case, expected), {})
    return detcli.load_config(source, settings | (overrides or {}))


def make_form(form, folder):
    """Write a form's `dump/`, `truth.jsonl` and `sizes.json` into `folder`, and return its config file."""
    runpy.run_path(str(CASES.parent / "forms" / "make.py"))[form](Path(folder), [CASES])
    return CONFIGS / "forms" / f"{form}.yaml"
