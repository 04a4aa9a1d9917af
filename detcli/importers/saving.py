"""A draft into its files: the config, and the arrays beside it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from detcli.config.anchors import FileAnchors
from detcli.config.loading import build_config
from detcli.config.schema import Config
from detcli.core.anchors.table import Anchors
from detcli.files.guard import check_target
from detcli.files.writing import replacing
from detcli.frames.photos import Photos
from detcli.importers.config_text import write_config
from detcli.importers.draft import Draft, lookup
from detcli.readers.anchors import load_anchors


def expect_beside(draft: Draft, path: str) -> None:
    """Point the files that the user is to supply at the config's folder."""
    for key, name in draft.expected.items():
        draft.set(key, os.path.join(os.path.dirname(path), name))


@contextmanager
def arrays_on_disk(draft: Draft) -> Iterator[dict[str, str]]:
    """Save a draft's arrays for a while, and give the overrides that point a config at them."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {key: os.path.join(folder, f"{key}.npy") for key in draft.arrays}
        for key, path in paths.items():
            np.save(path, draft.arrays[key])
        yield paths


def config_of(draft: Draft) -> Config:
    """Return a draft's config, to look at its settings. The files of its arrays are gone by then."""
    with arrays_on_disk(draft) as paths:
        return build_config(draft.tree, paths)


def anchors_of(draft: Draft) -> Anchors | None:
    """Return a draft's anchors; None if it has none, or the user still owes them."""
    with arrays_on_disk(draft) as paths:
        config = build_config(draft.tree, paths)
        owed = isinstance(config.anchors, FileAnchors) and not os.path.exists(config.anchors.path)
        return None if owed else load_anchors(config)


def _review_anchors(draft: Draft) -> None:
    """Make the anchors once, which checks their settings, and drop the notes that they answer."""
    anchors = anchors_of(draft)
    if anchors is not None:
        draft.unknown.pop("anchors.path", None)
    elif (path := lookup(draft.tree, "anchors.path")) and "anchors.path" not in draft.unknown:
        draft.warn("missing_file", f"anchors.path: there is no file {path} yet.")
    on_decode = lookup(draft.tree, "decode.variances") or lookup(draft.tree, "decode.scales")
    if on_decode or (anchors is not None and anchors.variances is not None):
        draft.unknown.pop("anchors.variances", None)


def array_files(draft: Draft, path: str) -> dict[str, str]:
    """Return where a draft's arrays go, by key, if the config goes to `path`."""
    return {key: f"{os.path.splitext(path)[0]}.{key.removesuffix('.path')}.npy" for key in draft.arrays}


def save_draft(draft: Draft, path: str, overwrite: bool = False) -> list[str]:
    """Write the config and its arrays, and return their paths."""
    files = array_files(draft, path)
    expect_beside(draft, path)
    _review_anchors(draft)
    for key in ("input.images", "input.sizes"):
        if (given := lookup(draft.tree, key)) and not os.path.exists(given):
            draft.warn("missing_file", f"{key}: {given} does not exist.")
        elif given and key == "input.images" and os.path.isdir(given) and not Photos(given):
            draft.warn("missing_file", f"{key}: {given} has no photos.")
    for target in (path, *files.values()):  # only now are all the inputs known
        check_target(target, overwrite)
    for key, target in files.items():
        draft.set(key, target)
        with replacing(target) as file:
            np.save(file, draft.arrays[key])
    comments = dict(draft.comments)
    for key, note in draft.unknown.items():
        comments[key] = "\n".join(filter(None, [comments.get(key), f"CHECK: {note.message}"]))
    tree = dict(draft.tree)
    if draft.doubts:
        tree["unconfirmed"], comments["unconfirmed"] = list(draft.doubts), "remove a key once you know its value"
    write_config(path, tree, comments, draft.header)
    return [path, *files.values()]
