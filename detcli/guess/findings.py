"""What a check finds, the overrides that turn one config into another, and how those are typed."""

from typing import Literal

import msgspec

from detcli.config.changes import changes
from detcli.config.schema import Config

Fix = dict[str, object]  # `--set` overrides


class Finding(msgspec.Struct, frozen=True):
    """An error is a fault that the data shows; a warning, one that it suggests; a note, what it cannot show."""

    severity: Literal["error", "warning", "note"]
    message: str
    fix: Fix | None = None

    @property
    def is_lasting(self) -> bool:
        """Whether the fault lies in the model's export, so that no setting mends it."""
        return "export" in self.message or "saturated" in self.message


def distance(before: Config, after: Config) -> float:
    """Return how many keys differ. A whole section counts as two, and exchanged scales, which add nothing, as half."""
    keys = changes(before, after)
    old, new = ([each.quantization.scales for each in c.tensors.all() if each.quantization] for c in (before, after))
    exchanged = old != new and sorted(old) == sorted(new)
    return sum(
        0.25 if exchanged and key.endswith(".quantization") else 1 + ("." not in key and key != "compat")
        for key in keys
    )
