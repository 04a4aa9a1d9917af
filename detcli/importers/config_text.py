"""A config tree as short, commented YAML."""

import copy
import os
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from detcli.config.document import parse_yaml
from detcli.config.flow import flow, flow_parts
from detcli.config.loading import PATH_KEYS, build_config, load_config
from detcli.config.overrides import Tree, to_plain
from detcli.config.schema import BUILTIN_LABELS, Config
from detcli.files.writing import replacing

_WIDTH = 120
_ORDER = dict.fromkeys(
    ("version", "extends", "compat", "unconfirmed", "model", "preprocess", *Config.__struct_fields__)
)
_BLOCKS = ("model", "tensors", "nms")  # the sections that people edit most have a line for each key


def write_config(path: str, tree: Tree, comments: Mapping[str, str] | None = None, header: str = "") -> None:
    """Write `tree`, whose paths are relative to the working folder. `comments` go by dotted key.

    The text is read back as a config before it is kept.
    """
    own = {name: value for name, value in to_plain(tree).items() if name != "extends"}
    parent = tree.get("extends")
    tree = _typed(own, _resolve(own, parent)) | ({"extends": parent} if parent else {})
    tree = _relative_to(os.path.dirname(path), {name: tree[name] for name in _ORDER if name in tree})
    lines = [*_comment_lines(header, ""), *_Writer(tree, comments or {}).mapping(tree, "", "")]
    text = "\n".join(lines) + "\n"
    _resolve({name: value for name, value in parse_yaml(text).items() if name != "extends"}, parent)
    with replacing(path) as file:
        file.write(text.encode())


def _resolve(tree: Tree, parent: str | None) -> Config:
    return load_config(parent, overrides=tree) if parent else build_config(tree)


def _relative_to(folder: str, tree: Tree) -> Tree:
    def relative(path: str) -> str:
        # A `..` in the file is followed from the folder's real place, so a link must be resolved first.
        start = os.path.realpath(folder)
        parent, name = os.path.split(os.path.abspath(os.path.expanduser(path)))
        target = os.path.join(os.path.realpath(parent), name)
        try:
            shared = os.path.commonpath([start, target])
        except ValueError:  # they are on two of Windows' drives
            return target
        if os.path.isabs(path) and shared == os.path.dirname(shared):  # only the root
            return path
        found = os.path.relpath(target, start).replace(os.sep, "/")  # so that the config works on every system
        return f"./{found}" if found.lower() in BUILTIN_LABELS or found[0] in "~-" else found

    tree = copy.deepcopy(tree)
    if os.path.isfile(os.path.expanduser(tree.get("extends", ""))):
        tree["extends"] = relative(tree["extends"])
    for section, name in PATH_KEYS:
        value = (tree.get(section) or {}).get(name)
        if isinstance(value, list) and section == "input":
            tree[section][name] = [relative(item) for item in value]
        elif isinstance(value, str) and value != "-" and not (name == "labels" and value.lower() in BUILTIN_LABELS):
            tree[section][name] = relative(value)
    return tree


def _typed(given: Any, value: Any) -> Any:
    """Return the keys of `given` with the values of the config that it makes, in which a number is no longer text."""
    if given is None:
        return None
    if isinstance(value, tuple):
        return list(map(_typed, given, value)) if isinstance(given, list) else _typed(given, value[0])
    if isinstance(value, msgspec.Struct) and isinstance(given, dict):
        tag = value.__struct_config__.tag
        return {name: _typed(item, tag if name == "type" else getattr(value, name)) for name, item in given.items()}
    return to_plain(value)


class _Writer:
    def __init__(self, tree: Tree, comments: Mapping[str, str]) -> None:
        self.comments: dict[str, str] = {}
        for key, comment in comments.items():
            place = _nearest_key(tree, key)
            text = comment if place == key else f"{key.removeprefix(place).lstrip('.')}: {comment}"
            self.comments[place] = f"{self.comments[place]}\n{text}" if place in self.comments else text

    def mapping(self, mapping: Mapping[Any, Any], parent: str, indent: str) -> Iterator[str]:
        if not parent:
            yield from _comment_lines(self.comments.get("", ""), "")
        for name, value in mapping.items():
            yield from self._entry(f"{flow(name)}:", value, f"{parent}.{name}".lstrip("."), indent)

    def _entry(self, lead: str, value: Any, key: str, indent: str) -> Iterator[str]:
        lines, comment = self._lines(lead, value, key, indent), _printable(self.comments.get(key, ""))
        if comment and "\n" not in comment and len(lines[0]) + len(comment) + 4 <= _WIDTH:
            lines[0] += f"  # {comment}"
        else:
            yield from _comment_lines(comment, indent)
        yield from lines

    def _lines(self, lead: str, value: Any, key: str, indent: str) -> list[str]:
        """Return a value on one line, or as a block if it is long or has comments inside."""
        length, deeper = len(f"{indent}{lead} {flow(value)}"), indent + "  "
        has_notes, is_item = any(other.startswith(f"{key}.") for other in self.comments), lead == "-"
        too_long = length >= 2 * _WIDTH - 20 if is_item else length > _WIDTH
        if isinstance(value, dict) and value and (has_notes or too_long or key in _BLOCKS):
            return [f"{indent}{lead}", *self.mapping(value, key, deeper)]
        is_table = isinstance(value, list) and not is_item and any(isinstance(item, dict | list) for item in value)
        if isinstance(value, list) and (has_notes or (is_table and length > _WIDTH * 0.75)):
            items = (self._entry("-", item, f"{key}.{index}", deeper) for index, item in enumerate(value))
            return [f"{indent}{lead}", *(line for item in items for line in item)]
        return _fill(f"{indent}{lead} ", flow_parts(value), deeper + " ")


def _nearest_key(node: Any, key: str) -> str:
    """Return as much of a dotted key as the tree has."""
    found = []
    for part in key.split("."):
        children = dict(enumerate(node)) if isinstance(node, list) else node if isinstance(node, dict) else {}
        children = {str(name): child for name, child in children.items()}
        if part not in children:
            break
        found.append(part)
        node = children[part]
    return ".".join(found)


def _printable(text: str) -> str:
    """A comment may quote a model's own text, in which any other line break would end it."""
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text)


def _comment_lines(text: str, indent: str) -> Iterator[str]:
    for line in _printable(text).splitlines():
        hanging = " " * (len(line) - len(line.lstrip(" -")))
        parts = textwrap.wrap(line, _WIDTH - len(indent) - 2, subsequent_indent=hanging, break_on_hyphens=False)
        yield from (f"{indent}# {part}".rstrip() for part in parts or [""])


def _fill(lead: str, parts: list[str], indent: str) -> list[str]:
    lines = [lead + parts[0]]
    for part in parts[1:]:
        if len(lines[-1]) + len(part) < _WIDTH:
            lines[-1] += f" {part}"
        else:
            lines.append(indent + part)
    return lines
