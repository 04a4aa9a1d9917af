"""Anchors from plain values, by the way that a config takes."""

from detcli.config.convert import convert
from detcli.config.schema import AnchorConfig
from detcli.readers.anchors import load_anchors


def make_anchors(anchors, size="100x50", **sections):
    return load_anchors(convert({"model": {"input_size": size}, "anchors": anchors, **sections}, AnchorConfig))


def heads(*strides):
    """Return a `tensors` section with a head for each stride."""
    return {"fused": [{"name": f"h{stride}", "stride": stride} for stride in strides], "fields": ["boxes", "scores"]}
