"""Whether `compare --quantized` agrees with the AP that a model loses: the figures in docs/questions.md.

Run: python -m benchmarks.quantized_rule_study [MODEL...]
ONNX Runtime quantises each published detector in several ways, and runs it on 64 COCO photos, some wrongly prepared.
The limits were set on yolov8n and yolox. The others are held out.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static
from PIL import Image

import detcli
from detcli.analysis.compare.accuracy import measure_accuracy
from detcli.analysis.compare.aligning import Aligned, Both
from detcli.analysis.compare.gate import Limits
from detcli.analysis.compare.report import compare
from detcli.analysis.evaluate.truth import GroundTruth
from detcli.matching.borderline import Cuts
from detcli.readers.labels.labels import load_labels

from tests.support import CASES

PHOTOS = sorted((CASES / "coco/images").glob("*.jpg"))
CLASSES_PRESENT = 61  # in those photos
AP_THRESHOLD = 0.01
IMAGENET = {"bgr": True, "mean": [103.53, 116.28, 123.675], "std": [57.375, 57.12, 58.395]}


def by_config(source, **settings):
    config = detcli.load_config(source, {"nms.score_threshold": AP_THRESHOLD, "nms.max_detections": 300, **settings})
    return detcli.Postprocessor(config)


def rows(xyxy, scores, class_ids, iou_threshold=1.0):
    xyxy, scores = np.float32(xyxy), np.float32(scores)
    kept = detcli.nms(xyxy, scores, iou_threshold, score_threshold=AP_THRESHOLD)
    return detcli.Detections(xyxy[kept], scores[kept], np.int64(class_ids)[kept], kept)


def fastestdet(outputs, size):
    table = next(iter(outputs.values())).reshape(85, -1)
    centres = (np.divmod(np.arange(22 * 22), 22)[::-1] + np.tanh(table[1:3])) / 22
    halves = 0.5 / (1 + np.exp(-table[3:5]))
    xyxy = np.vstack([centres - halves, centres + halves]).T * ([size.width, size.height] * 2)
    return rows(xyxy, table[0].clip(0) ** 0.6 * table[5:].max(axis=0).clip(0) ** 0.4, table[5:].argmax(axis=0), 0.45)


def deim(outputs, size):
    xyxy = outputs["boxes"][0] * ([size.width / 320, size.height / 320] * 2)
    return rows(xyxy, outputs["scores"][0], outputs["labels"][0])


def rtmdet(outputs, size):
    table = outputs["dets"][0]
    return rows(table[:, :4] * max(size.width, size.height) / 320, table[:, 4], outputs["labels"][0])


def models():
    """Return each model's file, its preprocessing, its post-processing and its usual threshold."""
    small, yolo = {"model.input_size": "320x320"}, {"side": 320, "resize": "letterbox", "std": 255}
    nanodet = {"side": 320, "resize": "letterbox", "pad": 0, **IMAGENET}
    return {
        "yolov8n": ("yolov8n-onnx/yolov8n.onnx", yolo, by_config("yolov8", **small), 0.25),
        "yolox": (
            "yolox-nano/yolox_nano.onnx",
            {"side": 416, "resize": "corner", "bgr": True},
            by_config("yolox"),
            0.3,
        ),
        "yolov8n-seg": (
            "yolov8n-onnx/yolov8n-seg.onnx",
            yolo,
            by_config("yolov8-seg", **small, **{"nms.max_detections": 100}),
            0.25,
        ),
        "nanodet": ("nanodet-m-legacy/model.onnx", nanodet, by_config(CASES / "nanodet-m-legacy/by_hand.yaml"), 0.4),
        "fastestdet": (
            "fastestdet/model.onnx",
            {"side": 352, "resize": "stretch", "bgr": True, "std": 255},
            fastestdet,
            0.65,
        ),
        "deim": ("deimv2-atto/model.onnx", {"side": 320, "resize": "stretch", "std": 255}, deim, 0.4),
        "rtmdet": ("rtmdet-nano-nms/model.onnx", {"side": 320, "resize": "corner", **IMAGENET}, rtmdet, 0.3),
    }


def prepare(photo, side, resize, bgr=False, mean=0, std=1, pad=114, filter=Image.BILINEAR):
    image = Image.open(photo).convert("RGB")
    gain = side / max(image.size)
    size = (side, side) if resize == "stretch" else (round(image.width * gain), round(image.height * gain))
    corner = tuple((side - length) // 2 if resize == "letterbox" else 0 for length in size)
    canvas = Image.new("RGB", (side, side), (pad,) * 3)
    canvas.paste(image.transform(size, Image.EXTENT, (0, 0, *image.size), filter), corner)
    values = (np.float32(canvas)[..., :: -1 if bgr else 1] - mean) / std
    return np.ascontiguousarray(values.transpose(2, 0, 1)[None], np.float32)


class Model:
    def __init__(self, path, folder):
        model, self.folder = onnx.load(path), folder
        constants = {each.name for each in model.graph.initializer}
        inputs = [each for each in model.graph.input if each.name not in constants]
        del model.graph.input[:]
        model.graph.input.extend(inputs)
        model.ir_version, self.inputs = max(model.ir_version, 7), [each.name for each in inputs]
        if model.opset_import[0].version < 13:  # which a scale for each channel needs
            model = onnx.version_converter.convert_version(model, 13)
        onnx.save(model, folder / "float.onnx")

    def feed(self, values):
        return dict(zip(self.inputs, [values, np.int64([[320, 320]])], strict=False))

    def quantize(self, name, inputs, **options):
        feeds = map(self.feed, inputs)
        reader = type("Reader", (CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})()
        usual = {"per_channel": True, "op_types_to_quantize": ["Conv"], "quant_format": QuantFormat.QDQ}
        quantize_static(self.folder / "float.onnx", self.folder / f"{name}.onnx", reader, **usual | options)
        return name

    def run(self, name, preprocess, postprocess):
        session = onnxruntime.InferenceSession(self.folder / f"{name}.onnx")
        names = [each.name for each in session.get_outputs()]
        for photo in PHOTOS:
            outputs = session.run(names, self.feed(prepare(photo, **preprocess)))
            yield postprocess(dict(zip(names, outputs, strict=True)), detcli.Size(*Image.open(photo).size))


def trials(model, preprocess):
    """Yield a trial's name, its model, and how its input differs."""
    inputs = [prepare(photo, **preprocess) for photo in PHOTOS]
    noise = np.float32(np.random.default_rng(0).uniform(inputs[0].min(), inputs[0].max(), (8, *inputs[0].shape)))
    wide = {"activation_type": QuantType.QInt16, "extra_options": {"UseQDQContribOps": True}}
    for name, calibration, options in (
        ("int8", inputs[::4], {}),
        ("uint8", inputs[1::2], {"activation_type": QuantType.QUInt8}),
        ("one scale for all weights", inputs[::4], {"per_channel": False}),
        ("int16", inputs[::4], wide),
        ("calibrated on noise", noise, {}),
        ("decode in int8", inputs[::4], {"op_types_to_quantize": ["Conv", "Mul", "Add", "Sub", "Div", "Sigmoid"]}),
    ):
        yield name, model.quantize(name, calibration, **options), {}
    swapped = {"bgr": not preprocess.get("bgr")}
    yield "int8, channels swapped", "int8", swapped
    yield "int8, another resize", "int8", {"resize": "letterbox" if preprocess["resize"] == "stretch" else "stretch"}
    yield "float, channels swapped", "float", swapped
    yield "float, half the contrast", "float", {"std": np.multiply(preprocess.get("std", 1), 2)}
    yield "float, bicubic", "float", {"filter": Image.BICUBIC}


def aligned(a, b, threshold):
    sets = ([found[found.scores > threshold] for found in side] for side in (a, b))
    frames = [Both(photo.stem, *both, Image.open(photo).size) for photo, *both in zip(PHOTOS, *sets, strict=True)]
    return Aligned("pixels", frames, cuts=(Cuts(threshold),) * 2, labels=load_labels(detcli.load_config("yolox").model))


def main():
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(4)
    logging.disable(logging.WARNING)
    truth, every = GroundTruth(str(CASES / "coco/annotations.json")), models()
    print("| Model | Trial | AP lost | Verdict |\n| --- | --- | --- | --- |")
    for name in sys.argv[1:] or every:
        path, preprocess, postprocess, threshold = every[name]
        classes = CLASSES_PRESENT if name == "rtmdet" else 1  # it finds only people, and AP is a mean over classes
        with tempfile.TemporaryDirectory() as folder:
            model = Model(CASES / path, Path(folder))
            a = list(model.run("float", preprocess, postprocess))
            for trial, file, change in trials(model, preprocess):
                b = list(model.run(file, preprocess | change, postprocess))
                ap = measure_accuracy(aligned(a, b, 0), truth, subset=False)
                report = compare(aligned(a, b, threshold), Limits(quantized=True)).report
                loss = (ap.a["box"] - ap.b["box"]) * classes
                print(f"| {name} | {trial} | {loss:.3f} | {' '.join(report.failures) or 'passes'} |", flush=True)


if __name__ == "__main__":
    main()
