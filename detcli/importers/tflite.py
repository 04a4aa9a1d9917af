"""A .tflite file: its TFLite_Detection_PostProcess operator if it has one, else its metadata and outputs."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from detcli.config.convert import convert
from detcli.config.overrides import Tree, to_plain
from detcli.config.schema import AnchorConfig
from detcli.config.values import Size
from detcli.core.anchors.generate import generate
from detcli.core.arrays import Array, dequantize
from detcli.core.geometry.boxes import swap_axes, to_cxcywh
from detcli.errors import DetcliError, import_extra
from detcli.importers import tflite_metadata
from detcli.importers.attributes import Attributes
from detcli.importers.draft import Draft, Output, Shape
from detcli.importers.operators import detection_postprocess
from detcli.importers.outputs import ignore_others, label_settings, unread_outputs
from detcli.importers.picture import find_picture
from detcli.importers.source import Source
from detcli.importers.ultralytics import import_network, read_metadata

_OPERATOR = "TFLite_Detection_PostProcess"
_TYPES = {0: "float32", 1: "float16", 3: "uint8", 7: "int16", 9: "int8", 16: "uint16"}  # the schema's TensorType
# The usual generators. One takes the place of a model's anchors only if it gives the very same numbers.
_GENERATORS: list[Tree] = [
    {"type": "ssd", "strides": [16, 32, 64, 128, 256, 512]},
    {"type": "multiscale", "scales_per_octave": 2},
    {"type": "multiscale", "scales_per_octave": 3},
    {"type": "efficientdet", "anchor_scale": 3},
    {"type": "efficientdet", "anchor_scale": 4},
]


class _Graph:
    """One subgraph. Tensors go by their index."""

    def __init__(self, tflite: Any, model: Any, index: int, data: bytes) -> None:
        self.model, self.graph, self.data = model, model.Subgraphs(index), data
        self.operators: list[tuple[str, Any]] = []
        for operator in map(self.graph.Operators, range(self.graph.OperatorsLength())):
            code = model.OperatorCodes(operator.OpcodeIndex())
            kind = (code.CustomCode() or b"").decode() or tflite.BUILTIN_OPCODE2NAME.get(code.BuiltinCode(), "")
            self.operators.append((kind, operator))
        self.writers = {tensor: entry for entry in self.operators for tensor in _listed(entry[1], "Outputs")}

    def shape(self, index: int) -> Shape:
        tensor = self.graph.Tensors(index)
        return tuple(max(size, 0) or None for size in _listed(tensor, "ShapeSignature") or _listed(tensor, "Shape"))

    def stored(self, tensor: int) -> int:
        """Return the tensor that this one is dequantised from, or itself."""
        kind, operator = self.writers.get(tensor, ("", None))
        return _listed(operator, "Inputs")[0] if kind == "DEQUANTIZE" else tensor

    def output(self, index: int) -> Output:
        tensor, stored = self.graph.Tensors(index), self.graph.Tensors(self.stored(index))
        dtype, scales = _TYPES.get(stored.Type(), ""), stored.Quantization()
        quantization = None
        if "int" in dtype and scales and scales.ScaleLength() == 1:
            zero = scales.ZeroPoint(0) if scales.ZeroPointLength() else 0
            quantization = {"dtype": dtype, "scale": scales.Scale(0), "zero_point": zero}
        return Output(name=(tensor.Name() or b"").decode(), shape=self.shape(index), quantization=quantization)

    def bypassing(self, operator: Any) -> list[str]:
        """Return the names of the graph's outputs that do not come from this operator."""
        own = set(_listed(operator, "Outputs"))
        for _, later in self.operators:  # which are stored in the order in which they run
            if own.intersection(_listed(later, "Inputs")):
                own.update(_listed(later, "Outputs"))
        return [self.output(tensor).name for tensor in _listed(self.graph, "Outputs") if tensor not in own]

    def buffer(self, index: int) -> bytes:
        buffer = self.model.Buffers(index)
        if buffer.Offset() > 1:  # a large model keeps its data after the flatbuffer
            return self.data[buffer.Offset() : buffer.Offset() + buffer.Size()]
        return bytes(buffer.DataAsNumpy()) if buffer.DataLength() else b""

    def constant(self, index: int) -> Array | None:
        tensor = self.graph.Tensors(self.stored(index))
        data = self.buffer(tensor.Buffer())
        return np.frombuffer(data, _TYPES[tensor.Type()]) if data and tensor.Type() in _TYPES else None


def _listed(table: Any, field: str) -> list[int]:
    values: list[int] = getattr(table, f"{field}AsNumpy")().tolist() if getattr(table, f"{field}Length")() else []
    return values


def import_tflite(source: Source) -> Draft:
    tflite, data = import_extra("tflite", "import"), source.data()
    if data[4:8] != b"TFL3":
        raise DetcliError("this is not a TensorFlow Lite model: it lacks the mark TFL3.", "copy or export it again.")
    try:
        return _import(source, tflite, data)
    except DetcliError:
        raise
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        # Flatbuffers are read without checks, so damage shows as any of these.
        raise DetcliError(f"the model is damaged or cut short ({error}).", "copy or export it again.") from None


def _import(source: Source, tflite: Any, data: bytes) -> Draft:
    model = tflite.Model.GetRootAs(data, 0)
    graphs = [_Graph(tflite, model, index, data) for index in range(model.SubgraphsLength())]
    main, files = graphs[0], tflite_metadata.packed_files(data)
    picture = find_picture([main.shape(tensor) for tensor in _listed(main.graph, "Inputs")])
    outputs = [main.output(tensor) for tensor in _listed(main.graph, "Outputs")]
    described = next(_metadata(main), None)
    found = [(graph, operator) for graph in graphs for kind, operator in graph.operators if kind == _OPERATOR]
    if found:
        graph, operator = found[0]
        draft = _from_operator(graph, operator, source.input_size(picture.size, resizable=False))
        draft.header = f"From {source.name}. The tensors are the inputs of its {_OPERATOR}."
        if graph is main:
            draft.warnings += unread_outputs(main.bypassing(operator), _OPERATOR)
    elif described and (detector := tflite_metadata.detector(described, outputs)):
        draft = detector
        draft.set("model.input_size", source.input_size(picture.size, resizable=False))
        draft.header, draft.outputs = f"From {source.name} and its MediaPipe metadata.", tuple(outputs)
        ignore_others(draft, outputs)
    else:
        draft = import_network(source, picture, outputs, read_metadata(tflite_metadata.ultralytics(files)))
    if described and (scaling := tflite_metadata.normalization(described)):
        draft.set_preprocess("rgb", *scaling)
    if names := tflite_metadata.labels(files):
        skipped = -draft.tree.get("scores", {}).get("class_offset", 0)
        draft.set("model", label_settings(names, range(draft.columns[0] - skipped) if draft.columns else ()))
    return draft


def _metadata(graph: _Graph) -> Iterator[bytes]:
    for entry in map(graph.model.Metadata, range(graph.model.MetadataLength())):
        if entry.Name() == b"TFLITE_METADATA":
            yield graph.buffer(entry.Buffer())


def _from_operator(graph: _Graph, operator: Any, size: Size) -> Draft:
    options = import_extra("flatbuffers.flexbuffers", "import").Loads(bytes(operator.CustomOptionsAsNumpy()))
    attributes = Attributes(options, _OPERATOR)
    draft = detection_postprocess(attributes, "tflite")
    draft.warnings += attributes.leftover_warnings()
    draft.set("model.input_size", size)
    boxes, scores, anchors = _listed(operator, "Inputs")
    for role, tensor in (("boxes", graph.output(boxes)), ("scores", graph.output(scores))):
        draft.set(f"tensors.{role}", tensor.stored, f"the tensor {tensor.name}")
    shape = graph.output(scores).shape
    if columns := shape[-1] if shape else None:
        draft.settle_columns(columns)
    values = graph.constant(anchors)
    if values is None:
        reason = "the model computes its anchors; save the operator's third input as anchors.npy beside the config."
        draft.expect("anchors.path", "anchors.npy", reason)
        draft.set("anchors", graph.output(anchors).stored)
    else:
        _set_anchors(draft, values.reshape(-1, 4), graph.output(anchors).stored)
    return draft


def _set_anchors(draft: Draft, values: Array, stored: Tree) -> None:
    scaling = stored.get("quantization", {"scale": 1.0, "zero_point": 0})
    wanted = swap_axes(dequantize(values, scaling["scale"], scaling["zero_point"]))
    for generator in _GENERATORS:
        tree = {"model": draft.tree["model"], "anchors": generator | stored}
        try:
            made = generate(convert(to_plain(tree), AnchorConfig))
        except DetcliError:
            continue
        if not made.pixels and np.array_equal(made.boxes if made.centred else to_cxcywh(made.boxes), wanted):
            draft.set("anchors", generator | stored, "exactly the model's own")
            return
    draft.attach("anchors.path", values)
    draft.set("anchors", stored, "the model's own")
