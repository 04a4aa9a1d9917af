"""What the user, or the model's file, has stated. Nothing here is guessed."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from detcli.config.convert import convert
from detcli.config.overrides import Tree, apply_overrides, split_key, to_plain
from detcli.config.schema import AnchorConfig, Config, Model
from detcli.config.tensors import FRAME_ROLES, ROLES, Layout, Tensor
from detcli.config.values import Size
from detcli.core.anchors.table import Level
from detcli.errors import DetcliError, suggest
from detcli.importers.draft import Draft, lookup

_ROLES = ("fused", *ROLES, *FRAME_ROLES)


class Facts(msgspec.Struct, frozen=True):
    """`tensors` has each role's stated heads. Under `fused`, a head with a name says nothing about its role."""

    size: Size | None = None
    tensors: dict[str, list[Tree]] = {}
    settings: dict[str, object] = {}  # the overrides, but for those of a head
    tree: Tree = {}  # the same, as sections
    levels: tuple[Level, ...] = ()  # that the model's graph shows

    @staticmethod
    def of(base: Draft | None, overrides: Mapping[str, object]) -> "Facts":
        heads = {key: value for key, value in overrides.items() if split_key(key)[0] == "tensors"}
        settings = {key: value for key, value in overrides.items() if key not in heads}
        tensors: dict[str, list[Tree]] = {}
        for stated in (base.tree if base else {}, apply_overrides({}, heads)):
            section = stated.get("tensors") or {}
            for role, value in section.items() if isinstance(section, dict) else [(str(section), None)]:
                entries: list[Any] = value if isinstance(value, list) else [value]
                if role in ("fields", "ignore"):
                    settings[f"tensors.{role}"] = entries
                elif role in _ROLES and all(isinstance(entry, dict) for entry in entries):
                    tensors[role] = entries + tensors.get(role, [])
                else:
                    message = f"--set tensors.{role}: expected a role and its keys, such as tensors.boxes.name."
                    raise DetcliError(message, suggest(role, _ROLES))
        tree = apply_overrides({"model": base.tree.get("model", {})} if base else {}, settings)
        size = tree["model"].get("input_size") if isinstance(tree.get("model"), dict) else None
        size = None if size is None else convert({"input_size": size}, Model).input_size
        levels = max((output.levels for output in base.outputs), key=len, default=()) if base else ()
        return Facts(size, tensors, settings, tree, levels)

    @staticmethod
    def stored_as(config: Config, names: Collection[str] = (), typed: bool = True) -> "Facts":
        """Return how a config's tensors are stored, and nothing of their roles. A tensor's quantization goes with its
        name if that is among `names`, and otherwise with its role. Only if `typed` do floats keep their type."""
        tensors: dict[str, list[Tree]] = {}
        for role, tensor in config.tensors.by_role():
            kept = ["quantization", "name"] if tensor.name in names else ["quantization"]
            if typed or tensor.quantization:
                kept += ["dtype", "byte_order"]
            entry = {key: value for key, value in to_plain(tensor).items() if key in kept}
            tensors.setdefault("fused" if "name" in entry else role, []).append(entry)
        return Facts(config.model.input_size, tensors)

    def stated(self, key: str) -> Any:
        """Return the value of a key such as `decode.type`, or None."""
        section, name = key.split(".")
        return self.tree[section].get(name) if isinstance(self.tree.get(section), dict) else None

    def states(self, key: str) -> bool:
        """Whether a key is stated. A section is, if its type is; or any of its keys, if it has no types."""
        found = lookup(self.tree, key)
        return bool(lookup(found, "type") if key in ("anchors", "decode") else found is not None)

    @property
    def entries(self) -> list[Tree]:
        return [entry for entries in self.tensors.values() for entry in entries]

    def named(self, name: str) -> Tree:
        """Return the keys that were stated for an array."""
        return {
            key: value for entry in self.entries[::-1] if str(entry.get("name")) == name for key, value in entry.items()
        }

    def tensor(self, role: str, position: int, name: str, layout: Layout, channels: int | None = None) -> Tensor:
        """Return a head with what was stated for its name, or else for its role and position."""
        nameless = [entry for entry in self.tensors.get(role, []) if "name" not in entry]
        keys: Tree = {"layout": layout} | ({"channels": channels} if channels else {})
        for entry in [self.named(name), *(nameless if len(nameless) == 1 else nameless[position : position + 1])]:
            keys |= entry
        if keys == {"layout": layout}:
            return Tensor(name=name, layout=layout)
        try:
            return convert(keys | {"name": name}, Tensor)
        except DetcliError as error:
            raise error.within(f"--set tensors.{role}") from None

    def anchors(self, size: Size) -> AnchorConfig | None:
        """Return the stated anchors, if their type is stated."""
        if not self.stated("anchors.type"):
            return None
        tree = {key: self.tree[key] for key in ("anchors", "compat") if key in self.tree}
        return convert(tree | {"model": {"input_size": str(size)}}, AnchorConfig)
