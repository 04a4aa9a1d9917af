"""How sure detcli is of a config. Every command that writes or checks one ends in one of these four words."""

from typing import Literal, NamedTuple

Verdict = Literal[
    "verified",  # it reproduces the model's own graph, or a reference
    "likely",  # the evidence convinces, and no rival that gives other detections comes near
    "doubtful",  # a rival fits too, or a part has no evidence
    "wrong",  # it contradicts the model or the tensors
]

# What would settle a doubt. Each command words it with its own flags.
Remedy = Literal[
    "frames",  # more of them, with clear objects
    "reference",  # trusted detections
    "wider_reference",  # one with more sizes of objects
    "setting",  # a value that the user states
]


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str  # a sentence
    settled_by: Remedy | None = None
    key: str | None = None  # of the config, that is in doubt

    def __str__(self) -> str:
        return f"{self.verdict}: {f'{self.key}: ' if self.key else ''}{self.reason.removesuffix('.')}."


def passes(verdict: Verdict) -> bool:
    """Whether a command that ends in this verdict exits with 0. Otherwise it exits with 1."""
    return verdict in ("verified", "likely")
