"""PriorBox layers, as Caffe and OpenVINO describe them, into a config's anchors."""

import msgspec
import numpy as np

from detcli.config.compat import Compat
from detcli.config.convert import convert
from detcli.config.overrides import Tree, to_plain
from detcli.config.schema import AnchorConfig
from detcli.config.values import Count, NonNegative, Positive, Size
from detcli.core.anchors.generate import generate
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.importers.attributes import Attributes
from detcli.importers.draft import Draft
from detcli.importers.source import size_of


class PriorLayer(msgspec.Struct):
    type: str  # of the generator
    settings: Tree
    variances: list[float]
    image: Size  # what the corners are divided by


def read_prior_layer(attributes: Attributes, grid: Size, image: Size, compat: Compat) -> PriorLayer:
    """Values that equal the compat's defaults are left out."""
    settings: Tree = {"grid": grid}
    step = attributes.one("step", float, 0.0)
    steps = {side: attributes.one(f"step_{side[0]}", NonNegative, 0.0) or step for side in ("width", "height")}
    if min(steps.values()) > 0:
        settings["step"] = steps
    kind, shapes = _shapes(attributes, default_flip=compat == "caffe")
    settings |= shapes
    if (offset := attributes.one("offset", float, 0.5)) != 0.5:
        settings["offset"] = offset
    clip = attributes.one("clip", bool, kind == "clustered" and compat == "openvino")
    if clip or kind == "clustered":
        settings["clip"] = clip
    variances = attributes.several("variance", Positive) or [0.1]
    if len(variances) not in (1, 4):
        raise DetcliError(f"{attributes.place}: variance: expected 1 or 4 values, but found {len(variances)}.")
    side = attributes.one("img_size", int, 0)
    stated = size_of(attributes.one("img_w", int, 0) or side, attributes.one("img_h", int, 0) or side)
    return PriorLayer(kind, settings, variances * (4 // len(variances)), stated or image)


def _shapes(attributes: Attributes, default_flip: bool) -> tuple[str, Tree]:
    lists = {
        name: attributes.several(name, Positive)
        for name in ("min_size", "max_size", "aspect_ratio", "width", "height", "fixed_size", "fixed_ratio")
    }
    densities = attributes.several("density", Count)
    flip = attributes.one("flip", bool, default_flip)
    ratios = {"aspect_ratios": lists["aspect_ratio"], "flip": flip} if lists["aspect_ratio"] else {}
    flags = ("min_max_aspect_ratios_order", "scale_all_sizes")
    switched_off = {name: False for name in flags if not attributes.one(name, bool, True)}
    if lists["width"]:
        return "clustered", {"widths": lists["width"], "heights": lists["height"]}
    if lists["fixed_size"] and lists["min_size"]:
        raise DetcliError(f"{attributes.place}: a layer with both fixed_size and min_size is not supported.")
    if lists["fixed_size"]:
        ratios = {"fixed_ratios": lists["fixed_ratio"]} if lists["fixed_ratio"] else ratios
        return "density_prior_box", {"fixed_sizes": lists["fixed_size"], "densities": densities, **ratios}
    if not lists["min_size"]:
        raise DetcliError(f"{attributes.place}: expected min_size, fixed_size or width, but found none of them.")
    largest = {"max_sizes": lists["max_size"]} if lists["max_size"] else {}
    return "prior_box", {"min_sizes": lists["min_size"], **largest, **ratios, **switched_off}


def set_priors(draft: Draft, layers: list[PriorLayer], size: Size) -> None:
    """Give the draft a generator where one serves all the layers, and otherwise the priors themselves."""
    draft.set("model.input_size", size)
    compat, first = draft.tree["compat"], layers[0]
    if any((layer.type, layer.image, _compat(layer, compat)) != (first.type, size, compat) for layer in layers):
        planes = np.concatenate([_planes(layer, compat) for layer in layers], axis=1)
        draft.attach("anchors.path", planes.reshape(1, 2, -1))
        draft.comments["anchors"] = "computed from the layers, which no one generator covers"
        return
    shared = all(layer.variances == first.variances for layer in layers)
    entries = [layer.settings if shared else layer.settings | {"variances": layer.variances} for layer in layers]
    draft.set("anchors", {"type": first.type, "layers": entries})
    if shared and "variances" not in draft.tree["decode"]:
        draft.set("decode.variances", first.variances)


def _compat(layer: PriorLayer, compat: Compat) -> Compat:
    """Dense priors come from FaceBoxes' fork of Caffe, whose rule OpenVINO took over."""
    return "openvino" if layer.type == "density_prior_box" else compat


def _planes(layer: PriorLayer, compat: Compat) -> Array:
    anchors = {"type": layer.type, "layers": [layer.settings]}
    tree = {"compat": _compat(layer, compat), "model": {"input_size": layer.image}, "anchors": anchors}
    corners = generate(convert(to_plain(tree), AnchorConfig)).boxes
    return np.stack([corners, np.broadcast_to(np.array(layer.variances, np.float32), corners.shape)])
