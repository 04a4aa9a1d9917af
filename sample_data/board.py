"""Stands in for an NPU's compiler and its board in the guides. It needs detcli's [run] extra.

It quantises an ONNX model to int8, runs it on a folder of photos, and saves the outputs as a driver would:
integers with no header, no name and no scale, the channels last and padded. The photos are prepared as for YOLOv8.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from PIL import Image

CHANNEL_ALIGNMENT = 32


def prepare(path, width, height):
    """Return the photo in a centred letterbox, as RGB planes from 0 to 1."""
    photo = Image.open(path).convert("RGB")
    gain = min(width / photo.width, height / photo.height)
    size = round(photo.width * gain), round(photo.height * gain)
    canvas = Image.new("RGB", (width, height), (114, 114, 114))
    resized = photo.transform(size, Image.EXTENT, (0, 0, *photo.size), Image.BILINEAR)
    canvas.paste(resized, ((width - size[0]) // 2, (height - size[1]) // 2))
    return np.float32(canvas).transpose(2, 0, 1)[None] / 255


class Calibration(CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def integer_session(path):
    """Return a session that ends before the model's outputs are turned back into floats."""
    model = onnx.load(path)
    integers = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    for output in model.graph.output:
        output.name, output.type.tensor_type.elem_type = integers[output.name], onnx.TensorProto.INT8
    return onnxruntime.InferenceSession(model.SerializeToString())


def as_stored(array):
    if array.ndim != 4:
        return array
    return np.pad(array, [(0, 0), (0, -array.shape[1] % CHANNEL_ALIGNMENT), (0, 0), (0, 0)]).transpose(0, 2, 3, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("dump", type=Path, help="the folder to write; the int8 model goes beside it, as DUMP.onnx")
    parser.add_argument("--bgr", action="store_true", help="swap the channels by mistake")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    onnxruntime.disable_telemetry_events()

    source = onnxruntime.InferenceSession(options.model).get_inputs()[0]
    inputs = {path.stem: prepare(path, source.shape[3], source.shape[2]) for path in sorted(options.photos.iterdir())}
    quantized, calibration = f"{options.dump}.onnx", Calibration({source.name: each} for each in inputs.values())
    quantize_static(options.model, quantized, calibration, per_channel=True)

    session = integer_session(quantized)
    for name, planes in inputs.items():
        (options.dump / name).mkdir(parents=True, exist_ok=True)
        outputs = session.run(None, {source.name: planes[:, ::-1] if options.bgr else planes})
        for place, array in enumerate(outputs):
            as_stored(array).tofile(options.dump / name / f"out{place}.bin")


if __name__ == "__main__":
    main()
