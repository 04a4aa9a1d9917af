"""A draft into its files: the config, and the arrays beside it."""

import os
from collections.abc import Iterable

import numpy as np

from detcli.config.loading import build_config, load_config
from detcli.errors import DetcliError
from detcli.importers.draft import Draft
from detcli.writers.config import write_config
from detcli.writers.files import replacing


def check_target(path: str, overwrite: bool, sources: Iterable[str | None] = ()) -> None:
    """Refuse a path that holds a file, unless it may be replaced and is none of the command's own inputs."""
    if os.path.isdir(path) or path.endswith(os.sep) or path in ("", "-"):
        raise DetcliError(f'"{path}" is no name for a file.', "name the config itself, as in --output model.yaml.")
    if not os.path.lexists(path):
        return
    if any(source and os.path.realpath(source) == os.path.realpath(path) for source in sources):
        raise DetcliError(f"{path} is one of this command's own inputs.", "choose another --output.")
    if not overwrite:
        raise DetcliError(f"{path} exists already.", "pass --overwrite to replace it, or choose another --output.")


def expect_beside(draft: Draft, path: str) -> None:
    """Point the files that the user is to supply at the config's folder."""
    for key, name in draft.expected.items():
        draft.set(key, os.path.join(os.path.dirname(path), name))


def save_draft(draft: Draft, path: str, overwrite: bool = False, sources: Iterable[str | None] = ()) -> list[str]:
    """Write the config and its arrays, and return their paths."""
    files = {key: f"{os.path.splitext(path)[0]}.{key.removesuffix('.path')}.npy" for key in draft.arrays}
    for target in (path, *files.values()):
        check_target(target, overwrite, sources)
    for key, target in files.items():
        draft.set(key, target)
    expect_beside(draft, path)
    build_config(draft.tree)
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    for key, target in files.items():
        with replacing(target) as file:
            np.save(file, draft.arrays[key])
    comments = dict(draft.comments)
    for key, reason in draft.unknown.items():
        comments[key] = "\n".join(filter(None, [comments.get(key), f"CHECK: {reason}"]))
    write_config(path, draft.tree, comments, draft.header)
    load_config(path)
    return [path, *files.values()]
