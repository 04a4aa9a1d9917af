"""The overrides that turn one config into another."""

from collections.abc import Iterator
from typing import Any

import msgspec

from detcli.config.anchors import Layer
from detcli.config.schema import Config
from detcli.config.tensors import ROLES, Tensor, Tensors
from detcli.config.values import Quantization, Section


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


def changes(before: Config, after: Config) -> dict[str, object]:
    """Return the fewest overrides that make `after` from `before`."""
    return dict(_changes("", before, after))


def _changes(key: str, old: Any, new: Any) -> Iterator[tuple[str, object]]:
    if old == new:
        return
    if isinstance(old, Quantization) and isinstance(new, Quantization):  # its keys belong together
        yield key, dict.fromkeys(plain(old)) | ({} if new.offset else {"zero_point": 0}) | plain(new)
    elif isinstance(old, Tensors) and _needs_all_roles(old, new):
        yield key, dict.fromkeys(plain(old)) | plain(new)
    elif isinstance(old, Section) and type(old) is type(new) and _has_parts(key):
        for name in old.__struct_fields__:
            yield from _changes(f"{key}.{name}".lstrip("."), getattr(old, name), getattr(new, name))
    elif isinstance(old, tuple) and len(old) == len(new or ()) and isinstance(old[0], Tensor | Layer):
        for at, pair in enumerate(zip(old, new, strict=True)):
            yield from _changes(f"{key}.{at}" if len(old) > 1 or isinstance(old[0], Layer) else key, *pair)
    else:
        yield key, new[0] if key == "scores.background" and len(new) == 1 else plain(new)


def _needs_all_roles(old: Tensors, new: Tensors) -> bool:
    """Setting anything under `fused` clears the other roles, which must then be given again."""
    if bool(old.fused) != bool(new.fused):
        return True
    return old.fused != new.fused and any(getattr(new, role) for role in ROLES)


def _has_parts(key: str) -> bool:
    """Whether a mapping's keys are set one by one. A size, or a decode's four scales, are set together."""
    return "." not in key or key.startswith("tensors.") or key.rpartition(".")[2].isdecimal()
