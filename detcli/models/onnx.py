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
from detcli.models.network import NetworkInput, check_names, photo_input, runtime_errors

_FLOAT_TYPES = {"float": "float32", "double": "float64"}
_NUMBERS = re.compile(r"tensor\((float(16)?|double|u?int(8|16|32|64))\)")  # not text, or a list of tensors
_FATAL_ONLY = 4  # a log level; errors are raised too


def open_session(model: str | bytes) -> Any:
    """Return a session for a model's path or its bytes, which computes on the calling thread."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import
    runtime = import_extra("onnxruntime", "run")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, _FATAL_ONLY
    with runtime_errors("ONNX Runtime cannot load the model"):
        return runtime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


class OnnxNetwork:
    def __init__(self, path: str, tensors: Sequence[str]) -> None:
        self._path = path
        with runtime_errors("ONNX Runtime cannot load the model"):
            self._session = open_session(self._cut(tensors) if tensors else path)
        self.files = [path, *_weight_files(path)]
        self.input = photo_input([self._input(value) for value in self._session.get_inputs()])
        outputs = [value for value in self._session.get_outputs() if _NUMBERS.match(value.type)]
        if not outputs:
            raise DetcliError("none of the model's outputs is a tensor of numbers.", "cut it earlier, with --tensor.")
        self.outputs = {value.name: self._quantization(value) for value in outputs}

    def __call__(self, array: Array) -> dict[str, Array]:
        with runtime_errors("ONNX Runtime cannot run the model"):
            arrays = self._session.run(list(self.outputs), {self.input.name: array})
        return dict(zip(self.outputs, arrays, strict=True))

    @cached_property
    def _model(self) -> Any:
        """The graph is read only for a cut or a scale, because importing `onnx` is slow."""
        return import_extra("onnx", "run").load(self._path, "protobuf")

    def _cut(self, tensors: Sequence[str]) -> Any:
        graph = self._model.graph
        check_names(tensors, [name for node in graph.node for name in node.output])
        needed = set(tensors)
        for position, node in reversed(list(enumerate(graph.node))):
            if needed.isdisjoint(node.output):
                del graph.node[position]
            else:
                needed.update(_reads(node))
        del graph.output[:]
        for name in tensors:
            graph.output.add(name=name)
        for position, value in reversed(list(enumerate(graph.input))):
            if value.name not in needed:
                del graph.input[position]
        return self._model.SerializeToString()

    def _input(self, value: Any) -> NetworkInput:
        element = value.type.removeprefix("tensor(").removesuffix(")")
        return NetworkInput(
            name=value.name,
            shape=tuple(length if isinstance(length, int) and length > 0 else None for length in value.shape),
            dtype=_FLOAT_TYPES.get(element, element),
            quantization=self._quantization(value),
        )

    def _quantization(self, value: Any) -> Quantization | None:
        """An integer tensor's scale is on the operator that quantises or dequantises it."""
        if not value.type.endswith(("int8)", "int16)")):
            return None
        graph, to_array = self._model.graph, import_extra("onnx", "run").numpy_helper.to_array
        constants = {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
        constants |= {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            stored = {"QuantizeLinear": node.output[:1], "DequantizeLinear": node.input[:1]}.get(node.op_type, ())
            if value.name in stored and all(name in constants for name in node.input[1:]):
                scale, *zero = (to_array(constants[name]) for name in node.input[1:])
                if scale.size == 1:
                    return Quantization(scale=scale.item(), zero_point=zero[0].item() if zero else 0)
        return None


def _weight_files(path: str) -> list[str]:
    """Return the files of a model's external data, which PyTorch's exporter writes by default."""
    if b"location" not in (data := Path(path).read_bytes()):
        return []
    tensors = import_extra("onnx", "run").load_from_string(data).graph.initializer
    names = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return [os.path.join(os.path.dirname(path), name) for name in sorted(names)]


def _reads(node: Any) -> list[str]:
    """Return the tensors that a node reads. The body of an If or a Loop may read any tensor around it."""
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [*node.input, *(name for each in inner for name in _reads(each))]
