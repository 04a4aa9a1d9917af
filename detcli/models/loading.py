"""A model file into the runtime for its format."""

import os
from collections.abc import Sequence

from detcli import inputs
from detcli.errors import DetcliError
from detcli.models.litert import LiteRtNetwork
from detcli.models.network import Network
from detcli.models.onnx import OnnxNetwork


def load_network(path: str, tensors: Sequence[str] = ()) -> Network:
    """Load a model. With `tensors`, it is cut so that those are its outputs."""
    extension = os.path.splitext(path)[1].lower()
    if not os.path.isfile(path):
        raise DetcliError(f"{path}: there is no such model file.", "the order is: detcli run MODEL PHOTOS.")
    if extension not in (".onnx", ".tflite"):
        raise DetcliError(
            f"{path}: expected an .onnx or .tflite model.",
            "for another runtime, save its output tensors and use `detcli postprocess`.",
        )
    try:
        network: Network = (OnnxNetwork if extension == ".onnx" else LiteRtNetwork)(path, list(dict.fromkeys(tensors)))
    except DetcliError as error:
        raise error.within(path) from None
    inputs.note(*network.files)
    return network
