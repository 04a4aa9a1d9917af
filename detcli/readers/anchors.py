"""A config's anchors, from their generator or their files."""

from detcli.config.anchors import FileAnchors, TensorAnchors
from detcli.config.schema import AnchorConfig
from detcli.core.anchors.generate import generate
from detcli.core.anchors.table import Anchors


def load_anchors(config: AnchorConfig) -> Anchors | None:
    """Return None if there are none, or if each frame brings its own."""
    spec = config.anchors
    if spec is None or isinstance(spec, TensorAnchors):
        return None
    if not isinstance(spec, FileAnchors) and not isinstance(spec.variances, str):
        return generate(config)
    from detcli.readers.anchor_files import read_anchors, read_variances

    anchors = read_anchors(spec, config) if isinstance(spec, FileAnchors) else generate(config)
    if isinstance(spec.variances, str):
        return anchors.with_variances(read_variances(spec.variances, len(anchors)))
    return anchors.with_variances(spec.variances) if spec.variances else anchors
