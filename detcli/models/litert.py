"""A .tflite model, run by LiteRT."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from detcli.config.values import Quantization
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.models.network import NetworkInput, Scaling, feed, photo_input, runtime_errors
from detcli.models.runtimes import open_interpreter, silenced
from detcli.models.tail.heads import find_tensors

_POSTPROCESS = b"TFLite_Detection_PostProcess"


class LiteRtNetwork:
    """A model that ends in TFLite_Detection_PostProcess gives that operator's inputs, as `boxes` and `scores`."""

    def __init__(self, path: str, tensors: Sequence[str]) -> None:
        self.files, self._data = [path], Path(path).read_bytes()
        self._threads = threading.local()  # an interpreter serves one thread
        if self._data[4:8] != b"TFL3":
            raise DetcliError("this is not a TensorFlow Lite model.", "copy or export it again.")
        with runtime_errors("LiteRT cannot load the model"):
            names = self._cut(tensors) if tensors or _POSTPROCESS in self._data else []
            interpreter = self._interpreter()
        self._inputs = [_input(details) for details in interpreter.get_input_details()]
        self._input_indices = {details["name"]: details["index"] for details in interpreter.get_input_details()}
        self.input = photo_input(self._inputs)
        outputs = interpreter.get_output_details()
        by_name = dict(zip(names or [details["name"] for details in outputs], outputs, strict=True))
        self.outputs = {name: _quantization(details) for name, details in by_name.items()}
        self._output_indices = {name: details["index"] for name, details in by_name.items()}

    def __call__(self, array: Array, scaling: Scaling | None = None) -> dict[str, Array]:
        with runtime_errors("LiteRT cannot run the model"):
            interpreter = self._interpreter()
            # Memory is allocated only now, because a dynamic input's stored shape is often one that cannot run.
            if getattr(self._threads, "shape", None) != array.shape:
                interpreter.resize_tensor_input(self._input_indices[self.input.name], array.shape)
                with silenced() if threading.current_thread() is threading.main_thread() else nullcontext():
                    interpreter.allocate_tensors()
                self._threads.shape = array.shape
            for name, values in feed(self._inputs, array, scaling).items():
                interpreter.set_tensor(self._input_indices[name], values)
            interpreter.invoke()
            return {name: interpreter.get_tensor(index) for name, index in self._output_indices.items()}

    def _interpreter(self) -> Any:
        if not hasattr(self._threads, "interpreter"):
            self._threads.interpreter = open_interpreter(self._data)
        return self._threads.interpreter

    def _cut(self, tensors: Sequence[str]) -> list[str]:
        """Rewrite the model to end at these tensors, or else before its post-processing. Return the outputs' names."""
        from detcli.models.graphs.tflite import TfliteGraph

        graph = TfliteGraph(self.files[0])
        if names := find_tensors(graph, tensors) or list(graph.roles):
            self._data = graph.cut([graph.roles.get(name, name) for name in names])
        return names


def _input(details: dict[str, Any]) -> NetworkInput:
    return NetworkInput(
        name=details["name"],
        shape=tuple(length if length > 0 else None for length in details["shape_signature"].tolist()),
        dtype=np.dtype(details["dtype"]).name,
        quantization=_quantization(details),
    )


def _quantization(details: dict[str, Any]) -> Quantization | None:
    scale, zero = details["quantization"]
    return Quantization(scale=scale, zero_point=zero) if scale > 0 and np.dtype(details["dtype"]).kind in "iu" else None
