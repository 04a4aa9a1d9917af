"""A config on its way to a file: what an importer or the guesser has found, and what it wants to say about it."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field

from detcli.config.overrides import Tree, apply_overrides, split_key, to_plain
from detcli.config.schema import AnchorConfig
from detcli.core.arrays import Array


class Draft(Struct, kw_only=True):
    """`tree` holds plain values, with paths relative to the working folder. The mappings go by dotted key."""

    tree: Tree
    header: str = ""  # the comment at the top; may have several lines
    comments: dict[str, str] = field(default_factory=dict)
    unknown: dict[str, str] = field(default_factory=dict)  # why a value is only assumed; also told on the terminal
    warnings: list[str] = field(default_factory=list)  # for the terminal alone
    arrays: dict[str, Array] = field(default_factory=dict)  # see `attach`
    expected: dict[str, str] = field(default_factory=dict)  # see `expect`

    def set(self, key: str, value: object, comment: str | None = None) -> None:
        self.tree = apply_overrides(self.tree, {key: value})
        if comment:
            self.comments[key] = comment

    def assume(self, key: str, value: object, reason: str) -> None:
        """Set a value that the source does not show."""
        self.set(key, value)
        self.unknown[key] = reason

    def attach(self, key: str, array: Array) -> None:
        """Give a key that names a file an array, which is saved beside the config."""
        self.set(key, f"{key}.npy")
        self.arrays[key] = array

    def expect(self, key: str, name: str, reason: str) -> None:
        """Give a key the name of a file that the user is to put beside the config."""
        self.assume(key, name, reason)
        self.expected[key] = name

    def override(self, overrides: Mapping[str, object]) -> None:
        """Apply the user's own settings. What was noted about the values that they replace no longer holds."""
        before, self.tree = self.tree, apply_overrides(self.tree, overrides)
        given = {".".join(part for part in split_key(key) if part != "0") for key in overrides}
        for notes in (self.comments, self.arrays, self.expected, self.unknown):
            for key in list(notes):
                lost = lookup(self.tree, key) != lookup(before, key) and not isinstance(lookup(before, key), dict)
                if lost or any(f"{key}.".startswith(f"{name}.") for name in given):
                    del notes[key]


def lookup(tree: Any, key: str) -> Any:
    """Return the value at a dotted key, or None."""
    for part in split_key(key):
        if isinstance(tree, list) and part.isdecimal() and int(part) < len(tree):
            tree = tree[int(part)]
        else:
            tree = tree.get(part) if isinstance(tree, dict) else None
    return tree


def draft_of(config: AnchorConfig) -> Draft:
    """Return a draft that holds a whole config, without its defaults."""
    tree = {"version": config.version, "compat": config.compat} | to_plain(config)
    for section in ("tensors", "scores", "input"):
        for name, value in tree.get(section, {}).items():
            if isinstance(value, list) and len(value) == 1:
                tree[section][name] = value[0]
    return Draft(tree=tree)
