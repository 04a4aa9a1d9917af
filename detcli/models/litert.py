"""A .tflite model, run by LiteRT."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from detcli.config.values import Quantization
from detcli.core.arrays import Array
from detcli.errors import DetcliError, import_extra
from detcli.models.network import NetworkInput, check_names, photo_input, runtime_errors

_POSTPROCESS = b"TFLite_Detection_PostProcess"


def open_interpreter(model: bytes, delegates: bool = True) -> Any:
    """Return an interpreter that computes on the calling thread. Without `delegates`, it uses LiteRT's own kernels."""
    runtime = import_extra("ai_edge_litert.interpreter", "run")
    kernels = runtime.OpResolverType.AUTO if delegates else runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return runtime.Interpreter(model_content=model, num_threads=1, experimental_op_resolver_type=kernels)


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
        self.input = photo_input([_input(details) for details in interpreter.get_input_details()])
        outputs = interpreter.get_output_details()
        by_name = dict(zip(names or [details["name"] for details in outputs], outputs, strict=True))
        self.outputs = {name: _quantization(details) for name, details in by_name.items()}
        self._output_indices = {name: details["index"] for name, details in by_name.items()}

    def __call__(self, array: Array) -> dict[str, Array]:
        with runtime_errors("LiteRT cannot run the model"):
            interpreter = self._interpreter()
            [details] = interpreter.get_input_details()
            # Memory is allocated only now, because a dynamic input's stored shape is often one that cannot run.
            if getattr(self._threads, "shape", None) != array.shape:
                interpreter.resize_tensor_input(details["index"], array.shape)
                with silenced() if threading.current_thread() is threading.main_thread() else nullcontext():
                    interpreter.allocate_tensors()
                self._threads.shape = array.shape
            interpreter.set_tensor(details["index"], array)
            interpreter.invoke()
            return {name: interpreter.get_tensor(index) for name, index in self._output_indices.items()}

    def _interpreter(self) -> Any:
        if not hasattr(self._threads, "interpreter"):
            self._threads.interpreter = open_interpreter(self._data)
        return self._threads.interpreter

    def _cut(self, tensors: Sequence[str]) -> list[str]:
        """Rewrite the model to end at these tensors, or else before its post-processing. Return the outputs' names."""
        model = import_extra("ai_edge_litert.schema_py_generated", "run").ModelT.InitFromPackedBuf(self._data, 0)
        graph, operator_inputs = model.subgraphs[0], {}
        for operator in graph.operators:
            if model.operatorCodes[operator.opcodeIndex].customCode == _POSTPROCESS:
                operator_inputs = {"boxes": operator.inputs[0], "scores": operator.inputs[1]}
        indices = {(tensor.name or b"").decode(): index for index, tensor in enumerate(graph.tensors)} | operator_inputs
        check_names(tensors, indices)
        if not (names := list(tensors or operator_inputs)):
            return []
        graph.outputs = [indices[name] for name in names]
        needed = set(graph.outputs)
        for operator in graph.operators[::-1]:
            if needed.isdisjoint(operator.outputs):
                graph.operators.remove(operator)
            else:
                needed.update(() if operator.inputs is None else operator.inputs)
        model.signatureDefs = None  # they name the former outputs
        for buffer in model.buffers:
            if buffer.offset > 1:  # some converters keep the weights after the flatbuffer
                buffer.data = np.frombuffer(self._data, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        builder = import_extra("flatbuffers", "run").Builder(len(self._data))
        builder.Finish(model.Pack(builder), b"TFL3")
        self._data = bytes(builder.Output())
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


@contextmanager
def silenced() -> Iterator[None]:
    """LiteRT's first interpreter announces itself on standard error, and has no setting against that."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
