"""OpenVINO's IR .xml, of any version. Its .bin is read only where the priors were folded into a constant."""

import os
from collections.abc import Iterator
from xml.etree import ElementTree

import msgspec
import numpy as np

from detcli import inputs, limits
from detcli.config.values import Count, Index, Size
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.importers.attributes import Attributes
from detcli.importers.draft import Draft, Output, Shape, tensor_entries
from detcli.importers.operators import openvino_detection_output
from detcli.importers.outputs import unread_outputs
from detcli.importers.picture import Picture, find_picture
from detcli.importers.priors import PriorLayer, read_prior_layer, set_priors
from detcli.importers.source import Source, size_of
from detcli.importers.ultralytics import Metadata, import_network, read_metadata
from detcli.importers.yolo_heads import YoloHead, anchor_sizes, yolo_draft

_INPUTS = ("Parameter", "Input", "input")
_PRIOR_BOXES = ("PriorBox", "PriorBoxClustered")
_RESHAPES = ("Reshape", "Unsqueeze", "Squeeze", "Flatten", "Convert")
_FLOATS = {"f32": "<f4", "f16": "<f2", "FP32": "<f4", "FP16": "<f2"}


class Layer(msgspec.Struct, eq=False):
    kind: str
    name: str
    element: ElementTree.Element
    inputs: list["Layer"]

    def attributes(self) -> Attributes:
        """The earliest versions name the element after the layer, as in `pooling_data`."""
        found = (child.attrib for child in self.element if child.tag.endswith("data"))
        return Attributes(next(found, {}), f'layer "{self.name}"')

    def shape(self, side: str) -> Shape:
        """Return the shape at the first `input` or `output` port."""
        port = self.element.find(f"{side}/port")
        sizes = [] if port is None else [(dim.text or "").strip() for dim in port.findall("dim")]
        return tuple(int(size) if size.isdecimal() and len(size) < 12 else None for size in sizes)

    def upstream(self) -> Iterator["Layer"]:
        """Yield this layer, its first input, and so on."""
        layer, seen = self, set()
        while layer not in seen:
            yield layer
            seen.add(layer)
            layer = layer.inputs[0] if layer.inputs else layer


def import_openvino(source: Source) -> Draft:
    try:
        net = ElementTree.fromstring(source.text().strip())
    except ElementTree.ParseError as error:
        raise DetcliError(f"this is not valid XML: {error}.", "copy or export it again.") from None
    layers = _layers(net)
    picture = find_picture([layer.shape("output") for layer in layers if layer.kind in _INPUTS])
    heads = [layer for layer in layers if layer.kind == "DetectionOutput"]
    regions = [layer for layer in layers if layer.kind == "RegionYolo"]
    if not heads and not regions:
        return _from_outputs(source, picture, [_output(end) for end in _ends(layers)], net)
    size = source.input_size(picture.size, resizable=False)
    is_old = net.get("version", "").strip() in map(str, range(10))
    draft = _from_head(source, heads[0], size, is_old) if heads else _from_regions(regions, size)
    draft.header = f"From {source.name}. The tensors are the {'inputs' if heads else 'outputs'} of its " + (
        "DetectionOutput." if heads else "RegionYolo layers."
    )
    if heads[1:]:
        draft.warn(
            "unsupported", f'there are {len(heads)} DetectionOutput layers; the config is for "{heads[0].name}".'
        )
    others = [end for end in _ends(layers) if not set(end.upstream()).intersection(heads or regions)]
    draft.warnings += unread_outputs([_output(end).name for end in others], (heads or regions)[0].kind)
    return draft


def _layers(net: ElementTree.Element) -> list[Layer]:
    layers = {
        element.get("id"): Layer(element.get("type", ""), element.get("name", ""), element, [])
        for element in net.findall("layers/layer")
    }
    if not layers:
        raise DetcliError(f"expected an OpenVINO IR, with <net> and <layers>, but found <{net.tag}> without layers.")
    edges = {(edge.get("to-layer"), edge.get("to-port")): edge.get("from-layer") for edge in net.findall("edges/edge")}
    for number, layer in layers.items():
        for port in layer.element.findall("input/port"):
            origin = edges.get((number, port.get("id")))
            if origin not in layers:
                raise DetcliError(f'no edge leads to port {port.get("id")} of the layer "{layer.name}".')
            layer.inputs.append(layers[origin])
    return list(layers.values())


def _from_head(source: Source, head: Layer, size: Size, is_old: bool) -> Draft:
    if len(head.inputs) != 3:
        raise DetcliError(
            f'"{head.name}" has {len(head.inputs)} inputs, but only codes, scores and priors are supported.'
        )
    attributes = head.attributes()
    draft = openvino_detection_output(attributes, normalized_by_default=is_old)
    draft.warnings += attributes.leftover_warnings()
    draft.comments |= {"tensors.boxes": f"from {head.inputs[0].name}", "tensors.scores": f"from {head.inputs[1].name}"}
    parts = _joined(head.inputs[2])
    if all(part.kind in _PRIOR_BOXES for part in parts):
        if draft.tree["anchors"].get("unit") == "pixels":
            raise DetcliError(f'"{head.name}" is not normalized, but PriorBox layers give normalised priors.')
        codes = _joined(head.inputs[0])
        by_level = codes if len(codes) == len(parts) else [None] * len(parts)
        set_priors(draft, [_prior_layer(*pair, size, draft) for pair in zip(parts, by_level, strict=True)], size)
        return draft
    if _follows_the_photo(head.inputs[2]):
        raise DetcliError(
            f'the priors of "{head.name}" change with each frame, as in Faster R-CNN; that is not supported.'
        )
    draft.tree.setdefault("model", {"input_size": msgspec.to_builtins(size)})
    weights = os.path.splitext(source.path)[0] + ".bin"
    if len(parts) == 1 and parts[0].kind == "Const" and os.path.isfile(weights):
        draft.attach("anchors.path", _constant(parts[0], weights))
    else:
        reason = (
            "the .xml does not hold the priors: put its .bin beside it, or save the layer's third input as priors.npy."
        )
        draft.expect("anchors.path", "priors.npy", reason)
    return draft


def _follows_the_photo(layer: Layer) -> bool:
    """Whether a layer's values depend on those of the network's input, and not just on its shape."""
    pending, seen = [layer], {layer}
    while pending:
        above = pending.pop()
        if above.kind not in ("ShapeOf", *_PRIOR_BOXES):
            pending += set(above.inputs) - seen
            seen.update(above.inputs)
    return any(above.kind in _INPUTS for above in seen)


def _joined(layer: Layer, depth: int = 0) -> list[Layer]:
    """Return the layers whose outputs are reshaped and concatenated into this one's, in order."""
    origin = next((above for above in layer.upstream() if above.kind not in _RESHAPES), layer)
    if origin.kind != "Concat" or depth > 2:
        return [origin]
    return [part for above in origin.inputs for part in _joined(above, depth + 1)]


def _prior_layer(layer: Layer, codes: Layer | None, size: Size, draft: Draft) -> PriorLayer:
    """Before version 10 the feature map is an input; later its shape is, or a constant that was folded from it."""
    shaped = [above for above in layer.inputs[0].upstream() if above.kind == "ShapeOf"] if layer.inputs else []
    convolutions = [above for above in codes.upstream() if "Convolution" in above.kind] if codes else []
    shapes = [layer.shape("input"), *(above.shape("input") for above in shaped[:1])]
    shapes += [above.shape("output") for above in convolutions[:1]]
    grid = next((size_of(shape[3], shape[2]) for shape in shapes if len(shape) == 4), None)
    if grid is None:
        raise DetcliError(f'the grid of "{layer.name}" is not fixed.', "convert the model with a static input shape.")
    attributes = layer.attributes()
    priors = read_prior_layer(attributes, grid, size, "openvino")
    draft.warnings += attributes.leftover_warnings()
    return priors


def _constant(layer: Layer, weights: str) -> Array:
    blob = layer.element.find("blobs/custom")
    attributes = layer.attributes() if blob is None else Attributes(blob.attrib, f'layer "{layer.name}"')
    dtype = _FLOATS.get(attributes.one("element_type", str, layer.element.get("precision", "")))
    length, shape = attributes.one("size", Index), layer.shape("output")
    with inputs.open_input(weights) as file:
        file.seek(max(attributes.one("offset", int), 0))
        data = file.read(min(length, limits.TENSOR_BYTES))
    sides = [side or 0 for side in shape]
    if not dtype or len(sides) < 2 or len(data) != np.prod(sides) * np.dtype(dtype).itemsize:
        raise DetcliError(
            f'{os.path.basename(weights)} does not hold the priors "{layer.name}".', "use the model's own .bin."
        )
    return np.frombuffer(data, dtype).astype(np.float32).reshape(-1, *sides[-2:])


def _from_regions(regions: list[Layer], size: Size) -> Draft:
    """RegionYolo squashes everything but the sizes. With do_softmax it is YOLOv2's, whose anchors are in cells."""
    heads = []
    for layer in regions:
        attributes, shape = layer.attributes(), layer.shape("input")
        grid = size_of(shape[3], shape[2]) if len(shape) == 4 else None
        if grid is None:
            raise DetcliError(f'the grid of "{layer.name}" is not fixed.', "convert it with a static input shape.")
        sizes = anchor_sizes(attributes, grid, size, in_cells=attributes.one("do_softmax", bool, True))
        heads.append(YoloHead(origin=layer.name, grid=grid, sizes=sizes, classes=attributes.one("classes", Count)))
    draft = yolo_draft(heads, size)
    draft.set("decode.activation", "none")
    draft.set("scores.activation", "none", "RegionYolo has applied it")
    return draft


def _ends(layers: list[Layer]) -> list[Layer]:
    read = {above for layer in layers for above in layer.inputs}
    return [layer for layer in layers if layer not in read and layer.inputs]


def _output(layer: Layer) -> Output:
    origin = layer.inputs[0] if layer.kind == "Result" else layer
    port = origin.element.find("output/port")
    name = layer.element.get("output_names") or (port is not None and port.get("names")) or origin.name
    return Output(name=name.partition(",")[0], shape=layer.shape("input" if layer.kind == "Result" else "output"))


def _from_outputs(source: Source, picture: Picture, outputs: list[Output], net: ElementTree.Element) -> Draft:
    draft = import_network(source, picture, outputs, _metadata(source, net))
    if "prototypes" in draft.tree["tensors"] and len(outputs) == 2:
        # Ultralytics gives these two no names of their own, so each tool that dumps them makes some up.
        shapes = {output.name: output.shape[1:] for output in outputs if None not in output.shape[1:]}
        for _, entry in tensor_entries(draft.tree):
            if entry["name"] in shapes:
                entry["shape"] = list(shapes[entry.pop("name")])
    return draft


def _metadata(source: Source, net: ElementTree.Element) -> Metadata | None:
    """Ultralytics puts metadata.yaml beside the .xml, which itself has only the labels, with _ for each space."""
    beside = Source(os.path.join(os.path.dirname(source.path), "metadata.yaml"))
    try:
        values = beside.document() if os.path.isfile(beside.path) else None
        if isinstance(values, dict) and (found := read_metadata(values)):
            return found
    except DetcliError as error:
        raise error.within(beside.name) from None
    facts = {element.tag: element.get("value", "") for element in net.findall("rt_info/model_info/*")}
    labels = facts.get("labels", "").split() if facts.get("model_type", "").upper().startswith("YOLO") else []
    return read_metadata({"names": [name.replace("_", " ") for name in labels]})
