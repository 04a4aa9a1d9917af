"""The config.yaml of a run's folder. It is checked before the run, and written only once the folder is locked."""

import copy
import os
import tempfile
from glob import glob

from detcli.batch.folder import Mode
from detcli.batch.lock import FolderLock
from detcli.config.loading import load_config
from detcli.config.overrides import to_plain
from detcli.errors import DetcliError
from detcli.files.guard import spare_inputs, suspended
from detcli.importers.draft import Draft
from detcli.importers.saving import array_files, save_draft
from detcli.readers.results.identity import differences, identity
from detcli.readers.results.runs import UNFINISHED


def must_write(draft: Draft, path: str, source: str | None, mode: Mode) -> bool:
    """Return whether the config is to be written. Raises if the one that is there must stay, but is another.

    A resumed run and a second shard keep the folder's config, and so does a run that has it as its `source`.
    """
    exists = os.path.isfile(path)
    is_source = exists and os.path.isfile(source or "") and os.path.samefile(source or "", path)
    if not exists or (mode == "overwrite" and not is_source):
        spare_inputs([path, *array_files(draft, path).values()])
        if exists:
            _check_unused(draft, path)
        return True
    if changed := _changes(draft, path):
        message = f"{path} differs from this run's config, in {', '.join(changed)}."
        if is_source:
            raise DetcliError(message, "it is also --config, so it is not replaced: edit it, or use another --output.")
        lead = "cannot resume: " if mode == "resume" else ""
        raise DetcliError(lead + message, f"--overwrite replaces it, and --config {path} uses it.")
    return False


def _check_unused(draft: Draft, path: str) -> None:
    """Each shard has a lock of its own, but all share the config. So it may not change while any of them works."""
    folder = os.path.dirname(path)
    working = [*glob(UNFINISHED, root_dir=folder), *glob(os.path.join("shard-*", UNFINISHED), root_dir=folder)]
    try:
        is_same = not working or not _changes(draft, path)
    except DetcliError:
        is_same = False
    for name in () if is_same else working:
        FolderLock(os.path.join(folder, name)).release()


def _changes(draft: Draft, path: str) -> list[str]:
    with suspended(), tempfile.TemporaryDirectory(prefix="detcli-run-") as scratch:
        save_draft(copy.deepcopy(draft), fresh := os.path.join(scratch, "config.yaml"))
        old, new = load_config(path), load_config(fresh)
    changed = differences(*(identity(to_plain(config), None, {}) for config in (old, new)))
    return changed if old.preprocess == new.preprocess else [*changed, "preprocess"]
