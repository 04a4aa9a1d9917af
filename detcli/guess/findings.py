"""What a check finds, the overrides that turn one config into another, and how those are typed."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from detcli.config.anchors import Layer
from detcli.config.schema import Config
from detcli.config.tensors import ROLES, Tensor, Tensors
from detcli.config.values import Quantization, Section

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


def plain(value: Any) -> Any:
    """Like `to_plain`, which leaves a value out only if it is the default itself, and not if it equals it."""
    if isinstance(value, Section):
        tag = value.__struct_config__.tag
        values = ((field, getattr(value, field.name)) for field in msgspec.structs.fields(value))
        kept = {field.name: plain(item) for field, item in values if item != field.default and item != {}}
        return ({"type": tag} if tag else {}) | kept
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def changes(before: Config, after: Config) -> Fix:
    """Return the fewest overrides that make `after` from `before`."""
    return dict(_changes("", before, after))


def distance(before: Config, after: Config) -> float:
    """Return how many keys differ. A whole section counts as two, and exchanged scales, which add nothing, as half."""
    keys = changes(before, after)
    old, new = ([each.quantization.scales for each in c.tensors.all() if each.quantization] for c in (before, after))
    exchanged = old != new and sorted(old) == sorted(new)
    return sum(
        0.25 if exchanged and key.endswith(".quantization") else 1 + ("." not in key and key != "compat")
        for key in keys
    )


def _changes(key: str, old: Any, new: Any) -> Iterator[tuple[str, object]]:
    if old == new:
        return
    if isinstance(old, Quantization) and isinstance(new, Quantization):  # its keys belong together
        yield key, dict.fromkeys(plain(old)) | ({} if new.offset else {"zero_point": 0}) | plain(new)
    elif isinstance(old, Tensors) and (bool(old.fused) != bool(new.fused) or _both_change(old, new)):
        yield key, dict.fromkeys(plain(old)) | plain(new)
    elif isinstance(old, Section) and type(old) is type(new) and _has_parts(key):
        for name in old.__struct_fields__:
            yield from _changes(f"{key}.{name}".lstrip("."), getattr(old, name), getattr(new, name))
    elif isinstance(old, tuple) and len(old) == len(new or ()) and isinstance(old[0], Tensor | Layer):
        for at, pair in enumerate(zip(old, new, strict=True)):
            yield from _changes(f"{key}.{at}" if len(old) > 1 or isinstance(old[0], Layer) else key, *pair)
    else:
        yield key, new[0] if key == "scores.background" and len(new) == 1 else plain(new)


def _both_change(old: Tensors, new: Tensors) -> bool:
    """Setting anything under `fused` clears the other roles, which must then be given again."""
    return old.fused != new.fused and any(getattr(new, role) for role in ROLES)


def _has_parts(key: str) -> bool:
    """Whether a mapping's keys are set one by one. A size, or a decode's four scales, are set together."""
    return "." not in key or key.startswith("tensors.") or key.rpartition(".")[2].isdecimal()


def as_options(fix: Fix) -> str:
    """Return the fix as it is typed in a shell."""
    from shlex import quote

    return " ".join(f"--set {quote(f'{key}={flow(value)}')}" for key, value in fix.items())


def flow(value: object) -> str:
    """Return YAML on one line. A config's scalars are read as text, so only punctuation and `null` need quotes."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, str) and value.isidentifier() and value.lower() != "null":
        return value
    return msgspec.json.encode(value).decode()
