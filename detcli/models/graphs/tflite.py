"""A .tflite file as a graph."""

import io
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from detcli.config.values import Quantization
from detcli.core.arrays import Array
from detcli.errors import DetcliError, import_extra
from detcli.models.graphs.graph import Arrays, Function, Graph, Kind, Node, as_float32
from detcli.models.network import NetworkInput, runtime_errors
from detcli.models.runtimes import open_interpreter, silenced

schema = import_extra("ai_edge_litert.schema_py_generated", "run")

_KINDS: dict[Kind, str] = {
    "layer": "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL",
    "shape": "SHAPE",
    "pick": "GATHER GATHER_ND",
    "choice": "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 TOPK_V2 ARG_MAX WHERE GREATER GREATER_EQUAL LESS "
    "LESS_EQUAL EQUAL WHILE CUSTOM",
}
_OPERATORS: dict[int, str] = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_POSTPROCESS = b"TFLite_Detection_PostProcess"


class TfliteGraph(Graph):
    channels_last = True

    def __init__(self, path: str) -> None:
        self.files, self._data = [path], Path(path).read_bytes()
        if self._data[4:8] != b"TFL3":
            raise DetcliError("this is not a TensorFlow Lite model.", "copy or export it again.")
        with runtime_errors("the model is damaged or cut short", "copy or export it again."):
            self._model = schema.ModelT.InitFromPackedBuf(self._data, 0)
            self._read(self._model.subgraphs[0])

    def _read(self, graph: Any) -> None:
        given = [(tensor.name or b"").decode() for tensor in graph.tensors]
        counts, ends = Counter(given), {*graph.inputs, *graph.outputs}
        self._names = [
            name if name and (counts[name] == 1 or at in ends) else f"{name}#{at}" for at, name in enumerate(given)
        ]
        self._tensors = dict(zip(self._names, graph.tensors, strict=True))
        for buffer in self._model.buffers:
            if buffer.offset > 1:  # some converters keep the weights after the flatbuffer
                buffer.data = np.frombuffer(self._data, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        self._operators = {}
        for operator in graph.operators or ():
            inputs, outputs = self._named(operator.inputs), self._named(operator.outputs)
            listed = (kind for kind, names in _KINDS.items() if self._name_of(operator) in names.split())
            if outputs:
                self._operators[Node(outputs[0], next(listed, "other"), inputs, outputs)] = operator
            if self._model.operatorCodes[operator.opcodeIndex].customCode == _POSTPROCESS:
                self.roles = {"boxes": inputs[0], "scores": inputs[1]}
        self.nodes, self.outputs = list(self._operators), list(self._named(graph.outputs))
        self.inputs = [self._input(name) for name in self._named(graph.inputs)]

    def _named(self, indices: Array | None) -> tuple[str, ...]:
        return tuple(self._names[index] for index in (() if indices is None else indices) if index >= 0)

    def _name_of(self, operator: Any) -> str:
        code = self._model.operatorCodes[operator.opcodeIndex]
        return _OPERATORS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "CUSTOM")

    def _input(self, name: str) -> NetworkInput:
        tensor = self._tensors[name]
        lengths = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
        shape = tuple(int(length) if length > 0 else None for length in (() if lengths is None else lengths))
        return NetworkInput(name=name, shape=shape, dtype=_TYPES[tensor.type], quantization=self.quantization(name))

    def constant(self, name: str) -> Array | None:
        tensor = self._tensors[name]
        data, dtype = self._model.buffers[tensor.buffer].data, _TYPES[tensor.type]
        if data is None or not len(data):
            return None
        values = np.frombuffer(data, dtype if dtype in np.sctypeDict else np.uint8)
        shape = () if tensor.shape is None else tuple(tensor.shape)
        return values.reshape(shape) if values.size == np.prod(shape) else values  # sparse weights are shorter

    def quantization(self, name: str) -> Quantization | None:
        writer = self.writer(name)
        if writer and self._name_of(self._operators[writer]) == "DEQUANTIZE":
            name = writer.inputs[0]
        tensor, (scale, zero) = self._tensors[name], _scaling(self._tensors[name])
        if scale is None or scale.size != 1 or _TYPES[tensor.type] not in ("uint8", "int8", "int16"):
            return None
        return Quantization(dtype=_TYPES[tensor.type], scale=scale.item(), zero_point=zero.item())

    def cut(self, outputs: Sequence[str], examples: Mapping[str, Array] | None = None) -> bytes:
        nodes = self.before(outputs)
        read = {name for node in nodes for name in node.inputs}
        inputs = [each.name for each in self.inputs if each.name in read] or [self.inputs[0].name]
        file = io.BytesIO(self._serialized(nodes, inputs, outputs, examples or {}))
        if zipfile.is_zipfile(io.BytesIO(self._data)):  # labels and metadata follow the model as an archive
            with zipfile.ZipFile(io.BytesIO(self._data)) as source, zipfile.ZipFile(file, "a") as target:
                for member in source.infolist():
                    target.writestr(copy(member), source.read(member))
        return file.getvalue()

    def load(self, outputs: Sequence[str]) -> Function:
        inputs = [each.name for each in self.inputs]
        return _function(self._serialized(self.before(outputs), inputs, outputs, {}), inputs, outputs, delegates=True)

    def load_part(
        self,
        inputs: Mapping[str, Array],
        outputs: Sequence[str],
        bypassed: Mapping[str, str],
        noise: np.random.Generator | None = None,
    ) -> Function:
        nodes, sources = [], dict[str, str]()
        for node in self.before(outputs, inputs, bypassed):
            is_storage = self._name_of(self._operators[node]) in ("QUANTIZE", "DEQUANTIZE")
            if source := node.inputs[0] if is_storage else bypassed.get(node.outputs[0]):
                sources[node.outputs[0]] = sources.get(source, source)
            else:
                nodes.append(node)
        model = self._serialized(nodes, list(inputs), outputs, inputs, sources, noise)
        return _function(model, list(inputs), outputs, delegates=False)

    def _serialized(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[str],
        outputs: Sequence[str],
        examples: Mapping[str, Array],
        sources: Mapping[str, str] | None = None,
        noise: np.random.Generator | None = None,
    ) -> bytes:
        """With `sources`, which maps each tensor that is left out to its stand-in, all tensors become float32."""
        model, (graph, names) = copy(self._model), self._subgraph(nodes, inputs, outputs, sources or {})
        model.subgraphs, model.signatureDefs = [graph, *model.subgraphs[1:]], None  # those name the former outputs
        used = {each.buffer for part in model.subgraphs for each in (*part.tensors, *(model.metadata or ()))}
        model.buffers = [buffer if at in used else schema.BufferT() for at, buffer in enumerate(model.buffers)]
        for name, tensor in zip(names, graph.tensors, strict=True):
            tensor.name = name
            if name in examples:
                tensor.shape, tensor.shapeSignature = list(examples[name].shape), None
            if sources is not None:
                self._make_float(name, tensor, model.buffers, noise)
        builder = import_extra("flatbuffers", "run").Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _subgraph(
        self, nodes: Sequence[Node], inputs: Sequence[str], outputs: Sequence[str], sources: Mapping[str, str]
    ) -> tuple[Any, list[str]]:
        """Return a copy of the main graph with only these nodes and their tensors, and the names of those."""
        graph, places = copy(self._model.subgraphs[0]), dict[str, int]()

        def place(name: str) -> int:
            return places.setdefault(sources.get(name, name), len(places))

        graph.inputs, graph.outputs = list(map(place, inputs)), list(map(place, outputs))
        graph.operators = [copy(self._operators[node]) for node in nodes]
        for operator, field in product(graph.operators, ("inputs", "outputs", "intermediates")):
            if (indices := getattr(operator, field)) is not None:
                setattr(operator, field, [place(self._names[at]) if at >= 0 else -1 for at in indices])
        graph.tensors = [copy(self._tensors[name]) for name in places]
        return graph, list(places)

    def _make_float(self, name: str, tensor: Any, buffers: list[Any], noise: np.random.Generator | None) -> None:
        scale, zero = _scaling(tensor)
        if scale is None and _TYPES[tensor.type] != "float16":
            return
        if (stored := self.constant(name)) is not None:
            if scale is not None:
                axis = tensor.quantization.quantizedDimension % max(stored.ndim, 1)
                shape = [-1 if at == axis else 1 for at in range(stored.ndim)]
                scale, zero = scale.reshape(shape), zero.reshape(shape)
            tensor.buffer = len(buffers)
            buffers.append(schema.BufferT())
            buffers[-1].data = as_float32(stored, scale, zero, noise).reshape(-1).view(np.uint8)
        tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None


def _scaling(tensor: Any) -> tuple[Array | None, Array]:
    """Return a tensor's scales, if it is quantised, and its zero points."""
    stated = tensor.quantization
    if not (stated and stated.scale is not None and np.any(stated.scale) and "int" in _TYPES[tensor.type]):
        return None, np.zeros(1, int)
    return np.asarray(stated.scale), np.zeros(1, int) if stated.zeroPoint is None else np.asarray(stated.zeroPoint)


def _function(model: bytes, inputs: Sequence[str], outputs: Sequence[str], delegates: bool) -> Function:
    with runtime_errors("LiteRT cannot load the model"):
        interpreter = open_interpreter(model, delegates)
    entries = dict(zip(inputs, (each["index"] for each in interpreter.get_input_details()), strict=True))
    exits = dict(zip(outputs, (each["index"] for each in interpreter.get_output_details()), strict=True))
    shapes: list[tuple[int, ...]] = []

    def run(arrays: Mapping[str, Array]) -> Arrays:
        with runtime_errors("LiteRT cannot run the model"):
            if shapes != [arrays[name].shape for name in inputs]:
                for name, place in entries.items():
                    interpreter.resize_tensor_input(place, arrays[name].shape)
                with silenced():
                    interpreter.allocate_tensors()
                shapes[:] = [arrays[name].shape for name in inputs]
            for name, place in entries.items():
                interpreter.set_tensor(place, arrays[name])
            interpreter.invoke()
            return {name: interpreter.get_tensor(place) for name, place in exits.items()}

    return run
