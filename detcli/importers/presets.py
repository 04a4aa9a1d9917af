"""A preset, or another config, as the start of a new one."""

import os
from collections.abc import Iterator
from itertools import takewhile

import yaml

from detcli.config.loading import PRESETS, load_config, preset_names
from detcli.importers.draft import Draft, draft_of


def _text(name: str) -> str:
    with open(os.path.join(PRESETS, f"{name}.yaml"), encoding="utf-8") as file:
        return file.read()


def describe_preset(name: str) -> str:
    """Return the comment that heads a preset's file."""
    return "\n".join(line[1:].strip() for line in takewhile(lambda line: line[:1] == "#", _text(name).splitlines()))


def import_preset(source: str) -> Draft:
    draft = draft_of(load_config(source))
    name = source.strip().lower()
    if name not in preset_names() or os.path.isfile(source):
        draft.header = f"From {source}."
        return draft
    draft.header = f"From the preset {name}: {describe_preset(name)}"
    text = _text(name)
    lines = text.splitlines()
    for key, line in _keys(yaml.compose(text), ""):
        if comment := lines[line].partition("  # ")[2]:
            draft.comments[key] = comment
    return draft


def _keys(node: yaml.Node | None, parent: str) -> Iterator[tuple[str, int]]:
    """Yield each dotted key that starts a line, and that line's number."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        for index, item in enumerate(node.value):
            start, value = item if isinstance(node, yaml.MappingNode) else (item, item)
            key = f"{parent}{index if start is value else start.value}"
            yield key, start.start_mark.line
            yield from _keys(value, f"{key}.")
