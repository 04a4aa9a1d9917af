"""A config's anchors, from their generator or their files."""

import numpy as np

from detcli.config.anchors import FileAnchors
from detcli.config.schema import AnchorConfig
from detcli.core.anchors.table import Anchors
from detcli.core.arrays import dequantize
from detcli.core.boxes import is_centred, is_y_first, swap_axes


def load_anchors(config: AnchorConfig) -> Anchors | None:
    spec = config.anchors
    if spec is None:
        return None
    assert isinstance(spec, FileAnchors) and spec.format
    boxes = np.load(spec.path)
    if boxes.dtype.kind != "f" and spec.quantization:
        boxes = dequantize(boxes, spec.quantization.scale, spec.quantization.zero)
    boxes = boxes.astype(np.float32)
    return Anchors(
        boxes=swap_axes(boxes) if is_y_first(spec.format) else boxes,
        centred=is_centred(spec.format),
        pixels=spec.unit == "pixels",
    )
