"""Small model files, built as their exporters build them, for the importers' tests."""

import zipfile

import flatbuffers
import numpy as np
import onnx
import tflite
from flatbuffers import flexbuffers

from detcli.config.loading import load_config
from detcli.config.schema import Input
from detcli.guess.init.fitting import fit_to_dump
from detcli.importers.formats import import_file
from detcli.importers.saving import save_draft

_TYPES = {"float32": 0, "float16": 1, "int32": 2, "uint8": 3, "int8": 9}


def imported(path, text=None, size=None, dump=None):
    """Import a file, written first if there is text for it; return the config as it loads back, and its draft."""
    if text is not None:
        path.write_bytes(text.encode())
    draft = import_file(str(path), size)
    if dump is not None:
        np.savez(path.parent / "frame.npz", **dump)
        fit_to_dump(draft, Input(path=(str(path.parent / "frame.npz"),)))
    save_draft(draft, str(path.parent / "config.yaml"), overwrite=True)
    return load_config(path.parent / "config.yaml"), draft


def _build(builder, value):
    """A dict is a table of {place: value}, a list a vector of tables, and an array a vector of numbers."""
    if isinstance(value, str | bytes):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [_build(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    nested = {place: _build(builder, item) for place, item in value.items() if not isinstance(item, np.number)}
    builder.StartObject(max(value, default=0) + 1)
    for place, item in value.items():
        if place in nested:
            builder.PrependUOffsetTRelativeSlot(place, nested[place], 0)
        else:
            getattr(builder, f"Prepend{item.dtype.name.capitalize()}Slot")(place, item.item(), 0)
    return builder.EndObject()


def flatbuffer(table, mark):
    builder = flatbuffers.Builder()
    builder.Finish(_build(builder, table), mark)
    return bytes(builder.Output())


def tensor(name, shape, dtype="float32", scale=None, zero=0, data=None):
    return {"name": name, "shape": shape, "dtype": dtype, "scale": scale, "zero": zero, "data": data}


def write_tflite(path, tensors, operators, outputs, files=None, metadata=None):
    """The first tensor is the input. An operator is (kind, input names, output names) and perhaps custom options."""
    places = {entry["name"]: place for place, entry in enumerate(tensors)}

    def indices(names):
        return np.array([places[name] for name in names], np.int32)

    buffers, tables, codes, nodes = [{}], [], [], []
    for entry in tensors:
        table = {0: np.array(entry["shape"], np.int32), 1: np.int8(_TYPES[entry["dtype"]]), 3: entry["name"]}
        if -1 in entry["shape"]:  # a dynamic length is 1 in the shape, and -1 in its signature
            table[0], table[7] = abs(table[0]), table[0]
        if entry["scale"]:
            table[4] = {2: np.array([entry["scale"]], np.float32), 3: np.array([entry["zero"]], np.int64)}
        if entry["data"] is not None:
            table[2] = np.uint32(len(buffers))
            buffers.append({0: np.asarray(entry["data"], entry["dtype"]).tobytes()})
        tables.append(table)
    for kind, inputs, results, *options in operators:
        nodes.append({0: np.uint32(len(codes)), 1: indices(inputs), 2: indices(results)})
        code = getattr(tflite.BuiltinOperator, "CUSTOM" if options else kind)
        codes.append({0: np.int8(code), 3: np.int32(code)} | ({1: kind} if options else {}))
        if options:
            nodes[-1][5] = bytes(flexbuffers.Dumps(options[0]))
    graph = {0: tables, 1: np.zeros(1, np.int32), 2: indices(outputs), 3: nodes}
    model = {0: np.uint32(3), 1: codes, 2: [graph], 4: buffers}
    if metadata:
        model[6] = [{0: "TFLITE_METADATA", 1: np.uint32(len(buffers))}]
        buffers.append({0: metadata})
    path.write_bytes(flatbuffer(model, b"TFL3"))
    if files:
        with zipfile.ZipFile(path, "a") as archive:
            for name, text in files.items():
                archive.writestr(name, text)
    return path


def write_onnx(path, image, outputs, last="Conv", metadata=None):
    """`outputs` maps names to shapes. Each is reshaped from an operator of the kind `last`."""

    def value(name, shape):
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    nodes = [onnx.helper.make_node(last, ["images"], ["head"])]
    nodes += [onnx.helper.make_node("Reshape", ["head", "shape"], [name]) for name in outputs]
    graph = onnx.helper.make_graph(nodes, "net", [value("images", image)], [value(*pair) for pair in outputs.items()])
    model = onnx.helper.make_model(graph)
    onnx.helper.set_model_props(model, {key: str(item) for key, item in (metadata or {}).items()})
    onnx.save(model, path)
    return path


def ir(version, *layers):
    """Return an OpenVINO IR. A layer is (name, type, input names, output shape) and perhaps its attributes."""
    numbers = {layer[0]: number for number, layer in enumerate(layers)}

    def port(number, shape):
        return f'<port id="{number}">{"".join(f"<dim>{size}</dim>" for size in shape)}</port>'

    elements, edges = [], []
    for name, kind, inputs, shape, *data in layers:
        attributes = " ".join(f'{key}="{value}"' for key, value in (data[0] if data else {}).items())
        ports = "".join(port(place, layers[numbers[origin]][3]) for place, origin in enumerate(inputs))
        elements.append(
            f'<layer id="{numbers[name]}" name="{name}" type="{kind}"><data {attributes}/>'
            f"<input>{ports}</input><output>{port(len(inputs), shape)}</output></layer>"
        )
        edges += [
            f'<edge from-layer="{numbers[origin]}" from-port="0" to-layer="{numbers[name]}" to-port="{place}"/>'
            for place, origin in enumerate(inputs)
        ]
    body = f"<layers>{chr(10).join(elements)}</layers>\n<edges>{''.join(edges)}</edges>"
    return f'<?xml version="1.0"?>\n<net name="net" version="{version}">\n{body}\n</net>\n'
