"""An .onnx file as a graph."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from detcli.config.values import Quantization
from detcli.core.arrays import Array
from detcli.errors import DetcliError, import_extra
from detcli.models.graphs.graph import Arrays, Function, Graph, Kind, Node, as_float32
from detcli.models.network import NetworkInput, runtime_errors
from detcli.models.runtimes import open_session

onnx = import_extra("onnx", "run")

_KINDS: dict[Kind, str] = {
    "layer": "Conv ConvTranspose ConvInteger DeformConv FusedConv Einsum Gemm FusedGemm QGemm MatMul MatMulInteger",
    "storage": "QuantizeLinear DequantizeLinear",
    "shape": "Shape Size",
    "pick": "Gather GatherND GatherElements",
    "choice": "NonMaxSuppression TopK ArgMax NonZero Greater GreaterOrEqual Less LessOrEqual Equal Loop Scan",
}
_KEEP_SCALE = ("Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather")
_INTEGER_PREFIX = "QLinear"  # QLinearAdd is Add on integers, each followed by its scale and its zero point


class OnnxGraph(Graph):
    channels_last = False

    def __init__(self, path: str) -> None:
        with runtime_errors("this is not an ONNX model, or it is damaged", "copy or export it again."):
            model = onnx.load(path, "protobuf", load_external_data=False)
        stored = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
        weights = sorted({entry.value for entry in stored if entry.key == "location"})
        self.files = [path, *(os.path.join(os.path.dirname(path), name) for name in weights)]
        with runtime_errors("the model's weights cannot be read", "keep its data files beside it."):
            onnx.load_external_data_for_model(model, os.path.dirname(path))
        self._model = import_extra("onnx.inliner", "run").inline_local_functions(model) if model.functions else model
        graph = self._model.graph
        self._constants = dict(_constants(graph))
        self._protos = {_node(proto): proto for proto in graph.node if any(proto.output)}
        self.nodes, self.outputs = _in_order(list(self._protos)), [value.name for value in graph.output]
        self._scales = _scales(self._protos[node] for node in self.nodes)
        self.inputs = [self._input(value) for value in graph.input if value.name not in self._constants]
        if not (self.inputs and self.outputs):
            raise DetcliError("this is not an ONNX model, or it is damaged.", "copy or export it again.")

    def _input(self, value: Any) -> NetworkInput:
        tensor = value.type.tensor_type
        return NetworkInput(
            name=value.name,
            shape=tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim),
            dtype=onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if tensor.elem_type else "unknown",
            quantization=None if tensor.elem_type == onnx.TensorProto.FLOAT else self.quantization(value.name),
        )

    def constant(self, name: str) -> Array | None:
        value = self._constants.get(name)
        if value is None:
            return None
        return np.asarray(onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value)

    def quantization(self, name: str) -> Quantization | None:
        scale, zero = map(self.constant, self._scales.get(name, ("", "")))
        zero = np.zeros(1, np.uint8) if zero is None else zero
        if scale is None or scale.size != 1 or zero.dtype.name not in ("uint8", "int8", "uint16", "int16"):
            return None
        dtype: Any = zero.dtype.name
        return Quantization(dtype=dtype, scale=scale.item(), zero_point=zero.item())

    def cut(self, outputs: Sequence[str], examples: Mapping[str, Array] | None = None) -> bytes:
        nodes, examples, source = self.before(outputs), examples or {}, self._model.graph
        read = {*outputs, *(name for node in nodes for name in node.inputs)}
        # Where no input is read at all, the first one stays, so that the model still takes a photo.
        inputs = [value for value in source.input if value.name in read] or source.input[:1]
        own = {value.name: value for value in source.output}
        return self._serialized(
            [self._protos[node] for node in nodes],
            [_value(value.name, examples[value.name]) if value.name in examples else value for value in inputs],
            [_value(name, examples[name]) if name in examples else own.get(name, _value(name)) for name in outputs],
            [tensor for tensor in source.initializer if tensor.name in read],
        )

    def load(self, outputs: Sequence[str]) -> Function:
        return _function(self.cut(outputs), outputs)

    def load_part(
        self,
        inputs: Mapping[str, Array],
        outputs: Sequence[str],
        bypassed: Mapping[str, str],
        noise: np.random.Generator | None = None,
    ) -> Function:
        protos, constants = [], dict[str, Array | None]()
        for node in self.before(outputs, inputs, bypassed):
            proto = self._protos[node]
            if source := bypassed.get(node.outputs[0]):
                proto = onnx.helper.make_node("Identity", [source], node.outputs)
            if proto.op_type != "Constant":
                protos.append(_in_floats(proto))
                stored = {proto.input[at] for at in _integer_inputs(proto)}
                constants |= {name: self._real(name, name in stored, proto, noise) for name in _node(protos[-1]).inputs}
        tensors = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items() if value is not None]
        values = [_value(name, array) for name, array in inputs.items()]
        return _function(self._serialized(protos, values, [_value(name) for name in outputs], tensors), outputs)

    def _real(self, name: str, is_quantized: bool, reader: Any, noise: np.random.Generator | None) -> Array | None:
        if (stored := self.constant(name)) is None:
            return None
        if not is_quantized:
            return as_float32(stored, None, 0, noise)
        scale, zero = map(self.constant, self._scales[name])
        assert scale is not None
        default = 0 if reader.op_type.startswith(_INTEGER_PREFIX) else 1
        axis = next((each.i for each in reader.attribute if each.name == "axis"), default)
        shape = [-1 if at == axis % stored.ndim else 1 for at in range(stored.ndim)] if scale.size > 1 else []
        return as_float32(stored, scale.reshape(shape), 0 if zero is None else zero.reshape(shape), noise)

    def _serialized(self, nodes: list[Any], inputs: list[Any], outputs: list[Any], constants: list[Any]) -> bytes:
        source = self._model
        model = onnx.ModelProto(**{field.name: value for field, value in source.ListFields() if field.name != "graph"})
        model.ir_version = max(source.ir_version, 4)  # before, every constant had to be an input too
        model.graph.CopyFrom(onnx.helper.make_graph(nodes, source.graph.name or "model", inputs, outputs, constants))
        with runtime_errors("the model cannot be written as one file"):
            return bytes(model.SerializeToString())


def _function(model: bytes, outputs: Sequence[str]) -> Function:
    session = open_session(model)
    names = [value.name for value in session.get_inputs()]

    def run(inputs: Mapping[str, Array]) -> Arrays:
        feed = {name: np.asarray(inputs[name]) for name in names}
        with runtime_errors("ONNX Runtime cannot run the model"):
            return dict(zip(outputs, session.run(list(outputs), feed), strict=True))

    return run


def _value(name: str, example: Array | None = None) -> Any:
    if example is None:
        return onnx.ValueInfoProto(name=name)
    return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(example.dtype), example.shape)


def _node(proto: Any) -> Node:
    bodies = [attribute.g for attribute in proto.attribute]
    nested = [_node(each) for body in bodies for each in body.node]
    inner = tuple(each for node in nested for each in (node, *node.inner))
    own = {name for node in nested for name in node.outputs}
    own |= {each.name for body in bodies for each in (*body.input, *body.initializer)}
    inputs = (*filter(None, proto.input), *(name for node in nested for name in node.inputs if name not in own))
    return Node(proto.name, _kind(proto), inputs, tuple(filter(None, proto.output)), inner)


def _kind(proto: Any) -> Kind:
    operator = proto.op_type.removeprefix(_INTEGER_PREFIX)
    is_custom = not onnx.defs.has(operator) and proto.domain != "com.microsoft"
    listed = (kind for kind, operators in _KINDS.items() if operator in operators.split())
    return next(listed, "choice" if is_custom else "other")


def _in_order(nodes: list[Node]) -> list[Node]:
    """ONNX asks for a node to follow those that it reads, but some converters append theirs at the end."""
    places = {name: at for at, node in enumerate(nodes) for name in node.outputs}
    earlier = {at: [places[name] for name in node.inputs if name in places] for at, node in enumerate(nodes)}
    if all(each < at for at in earlier for each in earlier[at]):
        return nodes
    with runtime_errors("the model is damaged"):
        return [nodes[at] for at in TopologicalSorter(earlier).static_order()]


def _constants(graph: Any) -> Iterator[tuple[str, Any]]:
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.output:
            value = onnx.helper.get_attribute_value(node.attribute[0])
            yield node.output[0], np.float32(value) if node.attribute[0].name.startswith("value_float") else value
        for attribute in node.attribute:
            yield from _constants(attribute.g) if attribute.type == attribute.GRAPH else ()


def _integer_inputs(node: Any) -> range:
    """Return the places of the inputs that a scale and a zero point follow."""
    if node.op_type == "DequantizeLinear":
        return range(1)
    if node.op_type == "QLinearConcat":
        return range(2, len(node.input), 3)
    return range(0, len(node.input[:8]) - 2, 3) if node.op_type.startswith(_INTEGER_PREFIX) else range(0)


def _scales(nodes: Iterable[Any]) -> dict[str, tuple[str, str]]:
    """Return the names of each quantised tensor's scale and zero point."""
    scales: dict[str, tuple[str, str]] = {}
    for node in nodes:
        inputs, places = [*node.input, ""], _integer_inputs(node)
        scales |= {inputs[at]: (inputs[at + 1], inputs[at + 2]) for at in places}
        if node.op_type in _KINDS["storage"].split():
            scales[node.output[0]] = (inputs[1], inputs[2])
        elif places:
            at = 0 if node.op_type == "QLinearConcat" else places[-1] + 3
            scales[node.output[0]] = (inputs[at], inputs[at + 1])
        elif node.op_type in _KEEP_SCALE and inputs[0] in scales:
            scales |= dict.fromkeys(node.output, scales[inputs[0]])
    return scales


def _in_floats(node: Any) -> Any:
    """Return a node that does in float32 what this one does in integers or in float16."""
    if node.op_type in _KINDS["storage"].split():
        return onnx.helper.make_node("Identity", node.input[:1], node.output)
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    if places := _integer_inputs(node):
        operator = node.op_type.removeprefix(_INTEGER_PREFIX)
        copy = onnx.helper.make_node(operator, [node.input[at] for at in places], node.output)
        copy.attribute.extend(attribute for attribute in node.attribute if attribute.name != "opset")
    for attribute in copy.attribute:
        if attribute.name == "to" and attribute.i == onnx.TensorProto.FLOAT16:
            attribute.i = onnx.TensorProto.FLOAT
        elif attribute.t.data_type == onnx.TensorProto.FLOAT16:
            attribute.t.CopyFrom(onnx.numpy_helper.from_array(np.float32(onnx.numpy_helper.to_array(attribute.t))))
    return copy
