"""A preset, or another config, as the start of a new one."""

import os
from itertools import takewhile

from detcli.config.loading import PRESETS, load_config, preset_names
from detcli.importers.draft import Draft, draft_of


def describe_preset(name: str) -> str:
    """Return the comment that heads a preset's file."""
    with open(os.path.join(PRESETS, f"{name}.yaml"), encoding="utf-8") as file:
        return "\n".join(line[1:].strip() for line in takewhile(lambda line: line.startswith("#"), file))


def import_preset(source: str) -> Draft:
    draft = draft_of(load_config(source))
    name = source.strip().lower()
    is_preset = name in preset_names() and not os.path.isfile(source)
    draft.header = f"From the preset {name}: {describe_preset(name)}" if is_preset else f"From {source}"
    return draft
