"""The one identity of a run: all that its results depend on. `--resume` and the joining of shards compare it.

It holds no paths and no times, so it is the same on every machine that has the same files.
"""

import json
from collections.abc import Mapping
from typing import Any

from detcli.config.loading import PATH_KEYS
from detcli.config.schema import BUILTIN_LABELS

Identity = dict[str, str | int | None]  # by what a message calls each part; None where the run did not record it

INPUTS = "the set of inputs"
SAMPLE = "the contents of the frames"
_NOT_IN_RESULTS = ("preprocess", "unconfirmed")  # these, and the input's path, do not change a tensor's results


def identity(config: Mapping[str, Any], inputs: str | None, checksums: Mapping[str, int]) -> Identity:
    """`config` is plain, `inputs` is a digest of the frames' ids, and `checksums` stand in for the config's files."""
    parts: Identity = {INPUTS: inputs, SAMPLE: None}
    for section, values in config.items():
        for name, value in values.items() if isinstance(values, dict) else [("", values)]:
            if section not in _NOT_IN_RESULTS and (section, name) != ("input", "path"):
                key = f"{section}.{name}".rstrip(".")
                parts[key] = _path_or_list(key, value) if (section, name) in PATH_KEYS else json.dumps(value)
    return parts | dict(checksums)


def differences(one: Identity, other: Identity) -> list[str]:
    """Return the parts that both record, and that differ. A setting that one lacks has its default there."""
    pairs = {key: (one.get(key, "default"), other.get(key, "default")) for key in one | other}
    return [key for key, pair in pairs.items() if None not in pair and pair[0] != pair[1]]


def _path_or_list(key: str, value: object) -> str | int | None:
    """Return what stands for a key that may name a file. A file's checksum takes the place of its path."""
    if key == "input.images":
        return 0
    if isinstance(value, str) and not (key == "model.labels" and value.lower() in BUILTIN_LABELS):
        return None
    return json.dumps([str(item) for item in (value if isinstance(value, list) else [value])])
