"""An .onnx file's input, outputs and metadata. Weights in other files are not needed."""

from typing import Any

from detcli.errors import DetcliError, import_extra
from detcli.importers.draft import Draft, Output, Shape
from detcli.importers.picture import find_picture
from detcli.importers.source import Source
from detcli.importers.ultralytics import import_network, read_metadata


def import_onnx(source: Source) -> Draft:
    onnx = import_extra("onnx", "import")
    damaged = DetcliError("this is not an ONNX model, or it is damaged or cut short.", "copy or export it again.")
    try:
        model = onnx.load_model_from_string(source.data())
    except import_extra("google.protobuf.message", "import").DecodeError:
        raise damaged from None
    graph = model.graph
    texts = [value.name for value in graph.output] + [node.op_type for node in graph.node]
    if not graph.output or any(isinstance(text, bytes) for text in texts):  # which is how bad UTF-8 is given
        raise damaged
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes = {name: node for node in graph.node for name in node.output}
    picture = find_picture([_shape(value) for value in graph.input if value.name not in constants])
    outputs = [
        Output(name=value.name, shape=_shape(value), quantization=_quantization(onnx, nodes.get(value.name), constants))
        for value in graph.output
    ]
    metadata = read_metadata({entry.key: entry.value for entry in model.metadata_props})
    return import_network(source, picture, outputs, metadata)


def _shape(value: Any) -> Shape:
    return tuple(axis.dim_value if axis.dim_value > 0 else None for axis in value.type.tensor_type.shape.dim)


def _quantization(onnx: Any, node: Any, constants: dict[str, Any]) -> dict[str, object] | None:
    """A quantised graph ends in one of these two operators, on either side of which a dump may be taken."""
    if node is None or node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
        return None
    stored = [constants.get(name) for name in node.input[1:3]]
    if len(stored) < 2 or any(tensor is None or tensor.external_data for tensor in stored):
        return None
    scale, zero = map(onnx.numpy_helper.to_array, stored)
    if scale.size != 1 or zero.dtype.name not in ("uint8", "int8", "uint16", "int16"):
        return None
    return {"dtype": zero.dtype.name, "scale": scale.item(), "zero_point": zero.item()}
