"""Turn an object detector's raw output tensors into detections.

The names in `__all__` are the public interface. They load on first use, which keeps the command quick to start.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from detcli.api import Postprocessor
    from detcli.config.loading import load_config
    from detcli.config.schema import Config
    from detcli.config.values import Size
    from detcli.core.decode.coder import decode_boxes, encode_boxes
    from detcli.core.detections import Detections
    from detcli.core.nms.box_nms import nms
    from detcli.errors import DetcliError
    from detcli.ops.correlate import correlate
    from detcli.ops.squeeze import squeeze
    from detcli.run.detector import Detector

__all__ = [
    "Config",
    "DetcliError",
    "Detections",
    "Detector",
    "Postprocessor",
    "Size",
    "correlate",
    "decode_boxes",
    "encode_boxes",
    "load_config",
    "nms",
    "squeeze",
]

_HOMES = {
    "Config": "config.schema",
    "DetcliError": "errors",
    "Detections": "core.detections",
    "Detector": "run.detector",
    "Postprocessor": "api",
    "Size": "config.values",
    "correlate": "ops.correlate",
    "decode_boxes": "core.decode.coder",
    "encode_boxes": "core.decode.coder",
    "load_config": "config.loading",
    "nms": "core.nms.box_nms",
    "squeeze": "ops.squeeze",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'detcli' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"detcli.{_HOMES[name]}"), name)
        return value
