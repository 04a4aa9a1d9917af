"""Small networks with random weights, written once and saved as ONNX or TFLite, in floats or in int8."""

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

KEEP_SCALE = ("Reshape", "Transpose", "Slice")


class Value:
    """A tensor, with what NumPy computes for it from the network's example input."""

    def __init__(self, net, array, operator=None, inputs=(), name=None, **attributes):
        self.net, self.array, self.operator, self.attributes = net, np.asarray(array), operator, attributes
        self.inputs = [each if isinstance(each, Value) else Value(net, np.float32(each)) for each in inputs]
        self.name = name or f"t{len(net.values)}"
        net.values.append(self)

    def apply(self, operator, array, *others, **attributes):
        return Value(self.net, array, operator, [self, *others], **attributes)

    def _binary(self, operator, function, other):
        return self.apply(operator, np.float32(function(self.array, getattr(other, "array", other))), other)

    def __add__(self, other):
        return self._binary("Add", np.add, other)

    def __sub__(self, other):
        return self._binary("Sub", np.subtract, other)

    def __mul__(self, other):
        return self._binary("Mul", np.multiply, other)

    def __getitem__(self, columns):
        """Slice the last axis."""
        return self.apply("Slice", self.array[..., columns], columns=columns.indices(self.array.shape[-1])[:2])

    def sigmoid(self):
        return self.apply("Sigmoid", 1 / (1 + np.exp(-self.array)))

    def tanh(self):
        return self.apply("Tanh", np.tanh(self.array))

    def exp(self):
        return self.apply("Exp", np.exp(self.array))

    def relu(self):
        return self.apply("Relu", np.maximum(self.array, 0))

    def softmax(self):
        return self.apply("Softmax", np.exp(self.array) / np.exp(self.array).sum(-1, keepdims=True), axis=-1)

    def reshape(self, *shape):
        return self.apply("Reshape", self.array.reshape(shape))

    def transpose(self, *order):
        return self.apply("Transpose", self.array.transpose(order), perm=order)

    def dot(self, weights):
        return self.apply("MatMul", self.array @ np.float32(weights), weights)

    def raw(self, operator, *others, outputs=1, **attributes):
        """An ONNX operator whose value is not worked out. Its constant inputs keep their types."""
        inputs = [each if isinstance(each, Value) else Value(self.net, each) for each in others]
        first = self.apply(operator, np.float32(0), *inputs, **attributes)
        first.more = [Value(self.net, 0, "") for _ in range(outputs - 1)]
        return (first, *first.more) if outputs > 1 else first

    def named(self, name):
        self.name = name
        return self


def join(values, axis=-1):
    return values[0].apply("Concat", np.concatenate([each.array for each in values], axis), *values[1:], axis=axis)


class Net:
    """`kind` is onnx or tflite. A head is one convolution of the photo, whose kernel is its stride."""

    def __init__(self, kind="onnx", width=96, height=64, pixels=None):
        self.kind, self.width, self.height, self.values, self.heads = kind, width, height, [], []
        self.random = np.random.default_rng(0)
        self.pixels = self.random.random((1, height, width, 3), np.float32) if pixels is None else pixels[None]
        self.photo = Value(self, self.pixels if kind == "tflite" else self.pixels.transpose(0, 3, 1, 2), name="images")
        self.inputs = [self.photo]

    def grid(self, stride):
        """Return each cell's column and line, as [height, width, 2]."""
        return np.float32(np.moveaxis(np.indices((self.height // stride, self.width // stride))[::-1], 0, -1))

    def head(self, stride, channels):
        """Return a head as [1, height, width, channels]."""
        weights = np.float32(self.random.normal(0, 1.5 / stride, (channels, stride, stride, 3)))
        bias = np.float32(self.random.normal(0, 0.3, channels) - weights.sum((1, 2, 3)) / 2)
        cells = self.pixels.reshape(self.height // stride, stride, self.width // stride, stride, 3)
        values, name = np.einsum("hywxc,oyxc->hwo", cells, weights)[None] + bias, f"head{len(self.heads)}"
        self.heads.append(name)
        if self.kind == "tflite":
            return self.photo.apply("Conv", values, weights, bias, strides=[stride] * 2).named(name)
        planes = self.photo.apply(
            "Conv", values.transpose(0, 3, 1, 2), weights.transpose(0, 3, 1, 2), bias, strides=[stride] * 2
        )
        return planes.named(name).transpose(0, 2, 3, 1)

    def save(self, folder, *outputs, int8=False, metadata=None):
        path = folder / f"whole.{self.kind}"
        path.write_bytes(_onnx(self, outputs, int8, metadata) if self.kind == "onnx" else _tflite(self, outputs, int8))
        self.outputs = outputs
        return path


def scale_of(value):
    """Return an int8 scale and zero point for a tensor's range."""
    if value.operator in KEEP_SCALE:
        return scale_of(value.inputs[0])
    if value.operator in ("Sigmoid", "Softmax"):
        return np.float32(1 / 256), -128
    low, high = min(value.array.min(), 0), max(value.array.max(), 1e-3)
    return np.float32((high - low) / 255), int(np.round(-128 - low * 255 / (high - low)))


def _stored(value):
    scale, zero = scale_of(value)
    return np.int8(np.clip(np.round(value.array / scale) + zero, -128, 127))


def _output(value):
    """The type and shape of what `raw` gives are left for the runtime to find."""
    if not value.array.ndim:
        return onnx.ValueInfoProto(name=value.name)
    return helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, value.array.shape)


def _onnx(net, outputs, int8, metadata):
    nodes, constants = [], []

    def constant(array):
        constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(constants)}"))
        return constants[-1].name

    for value in (each for each in net.values if each not in net.inputs and each.operator != ""):
        inputs, attributes = [each.name for each in value.inputs], dict(value.attributes)
        if value.operator == "Reshape" and len(inputs) == 1:
            inputs.append(constant(np.int64(value.array.shape)))
        if "columns" in attributes:
            inputs += [constant(np.int64([number])) for number in (*attributes.pop("columns"), -1)]
        names = [f"{value.name}_real" if int8 else value.name, *(each.name for each in getattr(value, "more", ()))]
        if value.operator:
            nodes.append(helper.make_node(value.operator, inputs, names, f"/{value.name}", **attributes))
        else:
            constants.append(numpy_helper.from_array(value.array, names[0]))
        if int8:
            scaling = [constant(scale_of(value)[0]), constant(np.int8(scale_of(value)[1]))]
            stored = f"{value.name}_int8" if value.operator else constant(_stored(value))
            nodes += [helper.make_node("QuantizeLinear", [names[0], *scaling], [stored])] if value.operator else []
            nodes.append(helper.make_node("DequantizeLinear", [stored, *scaling], [value.name]))
    types = [helper.np_dtype_to_tensor_dtype(each.array.dtype) for each in net.inputs]
    inputs = [helper.make_tensor_value_info(v.name, t, v.array.shape) for v, t in zip(net.inputs, types, strict=True)]
    graph = helper.make_graph(nodes, "net", inputs, list(map(_output, outputs)), constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    helper.set_model_props(model, metadata or {})
    return model.SerializeToString()


def _table(kind, **fields):
    table = getattr(schema, f"{kind}T")()
    vars(table).update(fields)
    return table


def _tflite(net, outputs, int8):
    tensors, buffers, operators, codes, places = [], [_table("Buffer")], [], [], {}

    def tensor(name, array, scaling=None, is_constant=False):
        kind = "INT32" if array.dtype == np.int32 else "INT8" if scaling else "FLOAT32"
        quantization = scaling and _table("QuantizationParameters", scale=[scaling[0]], zeroPoint=[scaling[1]])
        buffers.append(_table("Buffer", data=list(array.tobytes()) if is_constant else None))
        fields = {"shape": array.shape, "type": getattr(schema.TensorType, kind), "quantization": quantization}
        tensors.append(_table("Tensor", name=name, buffer=len(buffers) - 1, **fields))
        return len(tensors) - 1

    def integers(*numbers):
        return tensor("", np.int32(numbers), is_constant=True)

    def operator(name, inputs, output, options=None, **fields):
        code = getattr(schema.BuiltinOperator, name)
        codes.append(_table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
        operators.append(_table("Operator", opcodeIndex=len(codes) - 1, inputs=inputs, outputs=[output]))
        if options:
            operators[-1].builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operators[-1].builtinOptions = _table(options, **fields)
        return output

    def weights(value):
        """A layer's weights are symmetric, and its bias has the scale of its products."""
        source, table, *bias = (each for each in value.inputs)
        array = table.array if value.operator == "Conv" else np.ascontiguousarray(table.array.T)
        if not int8:
            return [tensor("", array, is_constant=True), *(places[each] for each in bias)]
        scale = np.abs(array).max() / 127
        product = scale * scale_of(source)[0]
        biases = [tensor("", np.int32(np.round(each.array / product)), (product, 0), True) for each in bias]
        return [tensor("", np.int8(np.round(array / scale)), (scale, 0), True), *biases]

    for value in net.values:
        scaling, is_constant = scale_of(value) if int8 else None, not value.operator and value is not net.photo
        stored = _stored(value) if int8 else np.float32(value.array)
        output = places[value] = tensor(value.name, stored, scaling, is_constant)
        inputs, keys = [places[each] for each in value.inputs], value.attributes
        if value.operator == "Conv":
            stride = keys["strides"][0]
            operator("CONV_2D", [inputs[0], *weights(value)], output, "Conv2DOptions", strideW=stride, strideH=stride)
        elif value.operator == "MatMul":
            operator(
                "FULLY_CONNECTED", [inputs[0], *weights(value), -1], output, "FullyConnectedOptions", keepNumDims=True
            )
        elif value.operator == "Concat":
            if int8:
                rescaled = (tensor("", each.array, scaling) for each in value.inputs)
                inputs = [operator("QUANTIZE", [old], new) for old, new in zip(inputs, rescaled, strict=True)]
            operator("CONCATENATION", inputs, output, "ConcatenationOptions", axis=keys["axis"])
        elif value.operator == "Slice":
            begin = [0] * (value.array.ndim - 1) + [keys["columns"][0]]
            operator("SLICE", [*inputs, integers(*begin), integers(*value.array.shape)], output)
        elif value.operator in KEEP_SCALE:
            operator(value.operator.upper(), [*inputs, integers(*keys.get("perm", value.array.shape))], output)
        elif value.operator == "Softmax":
            operator("SOFTMAX", inputs, output, "SoftmaxOptions", beta=1.0)
        elif value.operator:
            options = f"{value.operator}Options" if len(inputs) == 2 else None
            operator("LOGISTIC" if value.operator == "Sigmoid" else value.operator.upper(), inputs, output, options)
    graph = _table("SubGraph", tensors=tensors, inputs=[0], outputs=[places[v] for v in outputs], operators=operators)
    builder = flatbuffers.Builder()
    builder.Finish(
        _table("Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers).Pack(builder), b"TFL3"
    )
    return bytes(builder.Output())
