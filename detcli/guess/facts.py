"""What the user, or the model's file, has stated. Nothing here is guessed."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from detcli.config.convert import convert
from detcli.config.overrides import Tree, apply_overrides, split_key, to_plain
from detcli.config.schema import AnchorConfig, Config, Model
from detcli.config.tensors import FRAME_ROLES, ROLES, Tensor
from detcli.config.values import Size
from detcli.core.anchors.table import Level
from detcli.errors import DetcliError, suggest
from detcli.guess.tensors.wiring import View, Wiring
from detcli.importers.draft import Draft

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
            kept = ["quantization"] + ["name"] * (tensor.name in names)
            kept += ["dtype", "byte_order"] * (typed or tensor.quantization is not None)
            entry = {key: value for key, value in to_plain(tensor).items() if key in kept}
            tensors.setdefault("fused" if "name" in entry else role, []).append(entry)
        return Facts(config.model.input_size, tensors)

    def stated(self, key: str) -> Any:
        """Return the value of a key such as `decode.type`, or None."""
        section, name = key.split(".")
        return self.tree[section].get(name) if isinstance(self.tree.get(section), dict) else None

    @property
    def entries(self) -> list[Tree]:
        return [entry for entries in self.tensors.values() for entry in entries]

    def named(self, name: str) -> Tree:
        """Return the keys that were stated for an array."""
        return {
            key: value for entry in self.entries[::-1] if str(entry.get("name")) == name for key, value in entry.items()
        }

    def allow(self, wiring: Wiring) -> bool:
        """Whether the tensors that were named have their roles, and all have their layouts."""
        for role, entries in self.tensors.items():
            own = [view.name for view in wiring.heads.get(role, ())]
            if role != "fused" and any(str(entry["name"]) not in own for entry in entries if "name" in entry):
                return False
        views = ((role, at, view) for role, views in wiring.heads.items() for at, view in enumerate(views))
        return all(self.tensor(role, at, view).layout == view.layout for role, at, view in views)

    def tensor(self, role: str, position: int, view: View) -> Tensor:
        """Return a head with what was stated for its name, or else for its role and position."""
        nameless = [entry for entry in self.tensors.get(role, []) if "name" not in entry]
        keys: Tree = {"layout": view.layout} | ({"channels": view.channels} if view.padding else {})
        for entry in [self.named(view.name), *(nameless if len(nameless) == 1 else nameless[position : position + 1])]:
            keys |= entry
        if keys.keys() == {"layout"} and keys["layout"] == view.layout:
            return Tensor(name=view.name, layout=view.layout)
        try:
            return convert(keys | {"name": view.name}, Tensor)
        except DetcliError as error:
            raise error.within(f"--set tensors.{role}") from None

    def anchors(self, size: Size) -> AnchorConfig | None:
        """Return the stated anchors, if their type is stated."""
        if not self.stated("anchors.type"):
            return None
        tree = {key: self.tree[key] for key in ("anchors", "compat") if key in self.tree}
        return convert(tree | {"model": {"input_size": str(size)}}, AnchorConfig)
