"""An .onnx model, run by ONNX Runtime."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from detcli.config.values import Quantization
from detcli.core.arrays import Array
from detcli.errors import DetcliError, import_extra
from detcli.models.graphs.graph import Graph
from detcli.models.network import NetworkInput, Scaling, feed, photo_input, runtime_errors
from detcli.models.runtimes import open_session
from detcli.models.tail.heads import find_tensors

_FLOAT_TYPES = {"float": "float32", "double": "float64"}
_NUMBERS = re.compile(r"tensor\((float(16)?|double|u?int(8|16|32|64))\)")  # not text, or a list of tensors


class OnnxNetwork:
    def __init__(self, path: str, tensors: Sequence[str]) -> None:
        self._path = path
        tensors = find_tensors(self._graph, tensors) if tensors else ()
        self._session = open_session(self._graph.cut(tensors) if tensors else path)
        self.files = [path, *_weight_files(path)]
        self._inputs = [self._input(value) for value in self._session.get_inputs()]
        self.input = photo_input(self._inputs)
        outputs = [value for value in self._session.get_outputs() if _NUMBERS.match(value.type)]
        if not outputs:
            raise DetcliError("none of the model's outputs is a tensor of numbers.", "cut it earlier, with --tensor.")
        self.outputs = {value.name: self._quantization(value) for value in outputs}

    def __call__(self, array: Array, scaling: Scaling | None = None) -> dict[str, Array]:
        with runtime_errors("ONNX Runtime cannot run the model"):
            arrays = self._session.run(list(self.outputs), feed(self._inputs, array, scaling))
        return dict(zip(self.outputs, arrays, strict=True))

    @cached_property
    def _graph(self) -> Graph:
        """The graph is read only for a cut or a scale, because importing `onnx` is slow."""
        from detcli.models.graphs.onnx import OnnxGraph

        return OnnxGraph(self._path)

    def _input(self, value: Any) -> NetworkInput:
        element = value.type.removeprefix("tensor(").removesuffix(")")
        return NetworkInput(
            name=value.name,
            shape=tuple(length if isinstance(length, int) and length > 0 else None for length in value.shape),
            dtype=_FLOAT_TYPES.get(element, element),
            quantization=self._quantization(value),
        )

    def _quantization(self, value: Any) -> Quantization | None:
        return self._graph.quantization(value.name) if value.type.endswith(("int8)", "int16)")) else None


def _weight_files(path: str) -> list[str]:
    """Return the files of a model's external data, which PyTorch's exporter writes by default."""
    if b"location" not in (data := Path(path).read_bytes()):
        return []
    tensors = import_extra("onnx", "run").load_from_string(data).graph.initializer
    names = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return [os.path.join(os.path.dirname(path), name) for name in sorted(names)]
