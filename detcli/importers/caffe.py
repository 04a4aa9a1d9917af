"""Caffe's .prototxt. It does not state the grids, so they are worked out from the input through the layers."""

from collections.abc import Callable

import msgspec

from detcli.config.values import Count, Index, Positive, Size
from detcli.errors import DetcliError
from detcli.importers.attributes import Attributes, fold
from detcli.importers.draft import Draft
from detcli.importers.notes import Note
from detcli.importers.operators import caffe_detection_output
from detcli.importers.picture import find_picture
from detcli.importers.priors import PriorLayer, read_prior_layer, set_priors
from detcli.importers.source import Source, size_of
from detcli.importers.textproto import parse_textproto

Sides = tuple[int, int]  # height, width

_PRIOR_BOXES = ("priorbox", "priorboxclustered")
_KEEP_SIZE = {
    *("absval", "axpy", "batchnorm", "bias", "bn", "bnll", "concat", "dropout", "eltwise", "elu", "exp", "log", "lrn"),
    *("mish", "mvn", "norm", "normalize", "power", "prelu", "relu", "relu6", "scale", "shufflechannel", "sigmoid"),
    *("slice", "softmax", "split", "swish", "tanh", "threshold", "clip", "hardswish", "hardsigmoid"),
}
# What SSD's own scripts put in a DetectionOutput layer.
_USUAL = {
    "code_type": "CENTER_SIZE",
    "confidence_threshold": 0.01,
    "nms_threshold": 0.45,
    "top_k": 400,
    "keep_top_k": 200,
}


class Blob(msgspec.Struct):
    sides: Sides
    doubts: frozenset[str] = frozenset()  # the unknown kinds of layer that it has come through
    priors: tuple[PriorLayer, ...] = ()


def import_caffe(source: Source) -> Draft:
    net = parse_textproto(source.text(), "the network")
    layers = [layer for layer in net.children("layer") + net.children("layers") if _is_deployed(layer)]
    for layer in layers:
        layer.place = f'layer "{layer.one("name", str, "")}"'
    if not any(_kind(layer) in _PRIOR_BOXES for layer in layers):
        raise DetcliError(
            "expected an SSD network, but found no PriorBox layer.",
            "`detcli init --tensors INPUT` works from the network's output tensors alone.",
        )
    size = source.input_size(_stated_size(net, layers), resizable=True)
    warnings: list[Note] = []
    blobs = _run(layers, {name: Blob((size.height, size.width)) for name in net.texts("input")}, size, warnings)
    heads = [layer for layer in layers if _kind(layer) == "detectionoutput"]
    draft, priors = _from_head(heads, blobs) if heads else _without_head(layers, blobs)
    set_priors(draft, priors, size)
    draft.header = f"From {source.name}. The grids follow from its layers, for this input size alone."
    draft.warnings += warnings
    maps = [name for layer in layers if _kind(layer) in _PRIOR_BOXES for name in layer.texts("bottom")[:1]]
    if any(blobs[name].doubts for name in maps):
        draft.mark("anchors", "the grids hold only if each layer that detcli does not know keeps its input's size.")
    _read_transform(draft, layers)
    sizes = [side for layer in priors for key in ("min_sizes", "max_sizes") for side in layer.settings.get(key, ())]
    if not all(side.is_integer() for side in sizes):
        draft.comments["compat"] = "Caffe truncates the priors' sizes; OpenCV's dnn does not (compat: opencv)"
    return draft


def _kind(layer: Attributes) -> str:
    return fold(layer.one("type", str, ""))


def _is_deployed(layer: Attributes) -> bool:
    included, excluded = (
        [rule.one("phase", str, "TEST") for rule in layer.children(key)] for key in ("include", "exclude")
    )
    return "TEST" in (included or ["TEST"]) and "TEST" not in excluded


def _read_transform(draft: Draft, layers: list[Attributes]) -> None:
    """Caffe reads photos as BGR, and gives the network (pixel - mean_value) * scale. SSD always stretches them."""
    draft.set("model.resize", "stretch")
    transforms = (layer.child("transform_param") for layer in layers if "transform_param" in layer)
    if (transform := next(transforms, None)) is None:
        return
    if "mean_file" not in transform and ("mean_value" in transform or "scale" in transform):
        draft.set_preprocess(
            "bgr", transform.each_channel("mean_value", float, 0), [1 / transform.one("scale", Positive, 1)]
        )
    if (mode := transform.child("resize_param").one("resize_mode", str, "WARP")) != "WARP":
        draft.assume("model.resize", "letterbox", f"the nearest to resize_mode {mode}.")


def _stated_size(net: Attributes, layers: list[Attributes]) -> Size | None:
    shapes = net.children("input_shape") + [s for layer in layers for s in layer.child("input_param").children("shape")]
    inputs = [net.several("input_dim", int)[:4], *(shape.several("dim", int) for shape in shapes)]
    if size := find_picture([tuple(dims) for dims in inputs]).size:
        return size
    resizes = (layer.child("transform_param").child("resize_param") for layer in layers if "bottom" not in layer)
    return next(filter(None, (size_of(r.one("width", int, 0), r.one("height", int, 0)) for r in resizes)), None)


def _run(layers: list[Attributes], blobs: dict[str, Blob], size: Size, warnings: list[Note]) -> dict[str, Blob]:
    """Follow the sizes through the network."""
    for layer in layers:
        missing = [name for name in layer.texts("bottom") if name not in blobs]
        if missing:
            raise DetcliError(f'{layer.place} reads "{missing[0]}", which no earlier layer writes.')
        bottoms = [blobs[name] for name in layer.texts("bottom")]
        if not bottoms:
            top = Blob((size.height, size.width))
        elif _kind(layer) in _PRIOR_BOXES:
            top = _prior_box(layer, bottoms, size, warnings)
        else:
            top = _through(layer, bottoms)
        blobs |= dict.fromkeys(layer.texts("top"), top)
    return blobs


def _prior_box(layer: Attributes, bottoms: list[Blob], size: Size, warnings: list[Note]) -> Blob:
    grid = size_of(*bottoms[0].sides[::-1])
    if grid is None:
        raise DetcliError(f"an input of {size} is too small: nothing is left of it at {layer.place}.")
    attributes = layer.child("prior_box_param")
    image = size_of(*bottoms[1].sides[::-1]) if bottoms[1:] else None
    priors = read_prior_layer(attributes, grid, image or size, "caffe")
    warnings += attributes.leftover_warnings()
    if bottoms[0].doubts:
        kinds = ", ".join(sorted(bottoms[0].doubts))
        message = f"{layer.place}: its grid of {grid} holds only if {kinds} keeps a feature map's size."
        warnings.append(Note("unsupported", message))
    return Blob(bottoms[0].sides, priors=(priors,))


def _through(layer: Attributes, bottoms: list[Blob]) -> Blob:
    kind = _kind(layer)
    leader = bottoms[-1] if kind in ("crop", "axpy", "interp") else bottoms[0]
    priors = tuple(entry for bottom in bottoms for entry in bottom.priors)
    if "convolution" in kind:
        return Blob(_convolution(layer, leader.sides), leader.doubts)
    if kind in _RESIZERS and len(bottoms) == 1:
        return Blob(_RESIZERS[kind](layer, leader.sides), leader.doubts)
    known = kind in _KEEP_SIZE or kind in ("crop", "interp")
    return Blob(leader.sides, leader.doubts if known else leader.doubts | {layer.one("type", str, "")}, priors)


def _pair(options: Attributes, name: str, stem: str, default: int) -> Sides:
    """Return an option that has one value, one for each axis, or `_h` and `_w` forms."""
    kind = Index if name == "pad" else Count
    values = options.several(name, kind) or [default]
    return options.one(f"{stem}_h", kind, values[0]), options.one(f"{stem}_w", kind, values[-1])


def _windows(options: Attributes, sides: Sides) -> list[tuple[int, ...]]:
    """Return each axis's length, kernel, stride and padding."""
    kernel, dilation = _pair(options, "kernel_size", "kernel", 1), _pair(options, "dilation", "dilation", 1)
    spans = [gap * (size - 1) + 1 for size, gap in zip(kernel, dilation, strict=True)]
    return list(zip(sides, spans, _pair(options, "stride", "stride", 1), _pair(options, "pad", "pad", 0), strict=True))


def _convolution(layer: Attributes, sides: Sides) -> Sides:
    height, width = (
        stride * (side - 1) + kernel - 2 * pad if "deconv" in _kind(layer) else (side + 2 * pad - kernel) // stride + 1
        for side, kernel, stride, pad in _windows(layer.child("convolution_param"), sides)
    )
    return height, width


def _pooling(layer: Attributes, sides: Sides) -> Sides:
    """Caffe rounds up, but drops a last window that would start in the padding."""
    options = layer.child("pooling_param")
    if options.one("global_pooling", bool, False):
        return 1, 1
    up = options.one("ceil_mode", bool, True) and options.one("round_mode", str, "CEIL") not in ("FLOOR", "1")
    windows = _windows(options, sides)
    found = []
    for side, kernel, stride, pad in windows:
        count = (side + 2 * pad - kernel + (stride - 1) * up) // stride + 1
        found.append(count - (any(window[3] for window in windows) and (count - 1) * stride >= side + pad))
    return found[0], found[1]


def _upsample(layer: Attributes, sides: Sides) -> Sides:
    options = layer.child("upsample_param")
    scale = options.one("scale", Positive, options.one("stride", Positive, 2))
    return options.one("upsample_h", Count, int(sides[0] * scale)), options.one(
        "upsample_w", Count, int(sides[1] * scale)
    )


def _interp(layer: Attributes, sides: Sides) -> Sides:
    options = layer.child("interp_param")
    pad = options.one("pad_beg", int, 0) + options.one("pad_end", int, 0)
    shrink, zoom = options.one("shrink_factor", Count, 1), options.one("zoom_factor", Count, 1)
    height, width = ((side + pad - 1) // shrink * zoom + 1 for side in sides)
    return options.one("height", int, 0) or height, options.one("width", int, 0) or width


_RESIZERS: dict[str, Callable[[Attributes, Sides], Sides]] = {
    "pooling": _pooling,
    "upsample": _upsample,
    "interp": _interp,
}


def _from_head(heads: list[Attributes], blobs: dict[str, Blob]) -> tuple[Draft, list[PriorLayer]]:
    head, inputs = heads[0], heads[0].texts("bottom")
    # A fourth input is the photo, to draw on; five are RefineDet's, whose priors move with each frame.
    if len(inputs) not in (3, 4) or not blobs[inputs[2]].priors:
        raise DetcliError(f"{head.place}: expected codes, scores and PriorBox priors, but found {', '.join(inputs)}.")
    attributes = head.child("detection_output_param")
    draft = caffe_detection_output(attributes)
    draft.warnings += attributes.leftover_warnings()
    if heads[1:]:
        draft.warn("unsupported", f"there are {len(heads)} DetectionOutput layers; the config is for {head.place}.")
    draft.comments |= {
        f"tensors.{role}": f"the blob {name}" for role, name in (("boxes", inputs[0]), ("scores", inputs[1]))
    }
    return draft, list(blobs[inputs[2]].priors)


def _without_head(layers: list[Attributes], blobs: dict[str, Blob]) -> tuple[Draft, list[PriorLayer]]:
    """A network that was cut for an accelerator may keep its PriorBox layers and lose the rest."""
    draft = caffe_detection_output(Attributes(_USUAL, "DetectionOutput"))
    reason = "the network has no DetectionOutput layer; this is usual for SSD."
    draft.unknown |= dict.fromkeys(("decode", "scores.background", "nms"), Note("not_stated", reason))
    if not any(_kind(layer) == "softmax" for layer in layers):
        draft.assume("scores.activation", "softmax", "the network has no Softmax layer.")
    joined = max((blob.priors for blob in blobs.values()), key=len)
    apart = [blob.priors[0] for blob in blobs.values() if blob.priors]
    return draft, list(joined) if len(joined) > 1 else list({id(layer): layer for layer in apart}.values())
