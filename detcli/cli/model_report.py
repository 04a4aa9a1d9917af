"""What `cut` and `inspect` print of a model's tensors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from detcli.cli import terminal

if TYPE_CHECKING:
    from detcli.models.describing import End


def print_ends(heading: str, ends: Sequence["End"]) -> None:
    rows = []
    for end in ends:
        scale = end.quantization
        stored = f"{scale.dtype}, scale {scale.scale:.8g}, zero point {scale.zero}" if scale else end.dtype
        rows.append((end.name, end.node if end.node != end.name else "", list(end.shape), stored))
    terminal.print_table((heading, "node", "shape", "type"), rows)
    terminal.say()
