"""A model file into the graph for its format."""

import os

from detcli import inputs, limits
from detcli.errors import DetcliError
from detcli.models.graphs.graph import Graph

EXTENSIONS = (".onnx", ".tflite")


def is_model(path: str) -> bool:
    return path.lower().endswith(EXTENSIONS)


def load_graph(path: str) -> Graph:
    if not os.path.isfile(path):
        raise DetcliError(f"{path}: there is no such model file.")
    if not is_model(path):
        raise DetcliError(f"{path}: expected an .onnx or .tflite model.", "export the model to one of those formats.")
    if os.path.getsize(path) > limits.MODEL_BYTES:
        raise DetcliError(f"{path}: the file is larger than the limit of {limits.MODEL_BYTES >> 20:,} MiB.")
    graph: Graph
    try:
        if path.lower().endswith(".onnx"):
            from detcli.models.graphs.onnx import OnnxGraph

            graph = OnnxGraph(path)
        else:
            from detcli.models.graphs.tflite import TfliteGraph

            graph = TfliteGraph(path)
    except DetcliError as error:
        raise error.within(path) from None
    inputs.note(*graph.files)
    return graph
