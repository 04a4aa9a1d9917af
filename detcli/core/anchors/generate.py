"""A config's generated anchors."""

from importlib import import_module

import numpy as np
from msgspec.structs import replace

from detcli.config.schema import AnchorConfig
from detcli.config.values import Quantization, Size
from detcli.core.anchors.table import Anchors, normalize
from detcli.core.arrays import dequantize
from detcli.core.geometry.boxes import to_cxcywh
from detcli.errors import DetcliError

# Each type is the function of its name in one of these modules, which is imported only when it is needed.
_MODULES = {
    "ssd": "scaled",
    "mediapipe": "scaled",
    "default_box": "scaled",
    "multiscale": "pyramid",
    "efficientdet": "pyramid",
    "anchor_generator": "pyramid",
    "points": "cells",
    "yolo": "cells",
    "prior_box": "priors",
    "density_prior_box": "priors",
    "clustered": "priors",
}


def generate(config: AnchorConfig) -> Anchors:
    """Return the anchors of a config whose `anchors` is a generator. Variances in a file are left to the reader."""
    spec = config.anchors
    kind = str(spec.__struct_config__.tag) if spec else None
    if spec is None or kind not in _MODULES:
        raise DetcliError("the config has no anchor generator.", f"set anchors.type to one of {', '.join(_MODULES)}.")
    with np.errstate(all="ignore"):
        anchors: Anchors = getattr(import_module(f"{__package__}.{_MODULES[kind]}"), kind)(spec, config)
    if not np.isfinite(anchors.boxes).all():
        raise DetcliError(
            "anchors: these settings give anchors that are NaN or infinite.", "check the sizes and ratios."
        )
    if spec.quantization:
        anchors = _rounded(anchors, spec.quantization, config.model.input_size)
    if isinstance(spec.variances, tuple):
        anchors = anchors.with_variances(spec.variances)
    return anchors


def _rounded(anchors: Anchors, quantization: Quantization, size: Size) -> Anchors:
    """A quantised model stores each anchor's normalised centre and size as integers."""
    centres = anchors.boxes if anchors.centred else to_cxcywh(anchors.boxes)
    if anchors.pixels:
        centres = normalize(centres, size)
    with np.errstate(all="ignore"):
        stored = np.rint(centres / np.float32(quantization.scales[0])) + quantization.zero
    bounds = np.iinfo(quantization.dtype or "int32")
    # A converter may move its range by up to a step, so that 0 is exact.
    if not bounds.min - 1 <= stored.min() <= stored.max() <= bounds.max + 1:
        raise DetcliError(
            f"anchors.quantization: the anchors run from {centres.min():.4g} to {centres.max():.4g}, which "
            f"{bounds.dtype} cannot hold with the scale {quantization.scales[0]:g} and zero point {quantization.zero}.",
            "give the scale and zero point of the model's own anchors, or set anchors.quantization to null.",
        )
    boxes = dequantize(stored.clip(bounds.min, bounds.max), quantization.scales[0], quantization.zero)
    return replace(anchors, boxes=boxes, centred=True, pixels=False)
