"""How sure detcli is of a config. Every command that writes or checks one uses these four words."""

from typing import Literal

Verdict = Literal[
    "verified",  # it reproduces the model's own graph, or a reference
    "likely",  # the evidence convinces, and no rival that gives other detections comes near
    "doubtful",  # a rival fits too, or a part has no evidence
    "wrong",  # it contradicts the model or the tensors
]


def passes(verdict: Verdict) -> bool:
    """Whether a command that ends in this verdict exits with 0. Otherwise it exits with 1."""
    return verdict in ("verified", "likely")
