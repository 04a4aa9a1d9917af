"""One run at a time in a folder. The system frees the lock when a run dies, however it dies."""

import os
from contextlib import ExitStack, suppress

import locket

from detcli.errors import DetcliError

LOCK_FILE = "lock"


class FolderLock:
    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, LOCK_FILE)
        os.makedirs(folder, exist_ok=True)
        with ExitStack() as held, suppress(locket.LockError, FileNotFoundError):
            opened = held.enter_context(open(self._path, "ab"))
            try:
                held.enter_context(locket.lock_file(os.path.abspath(self._path), timeout=0))
            except OSError as error:
                raise DetcliError(
                    f"{os.path.dirname(folder)}: the folder cannot be locked: {error.strerror}.",
                    "write to a file system with locks, such as a local disk or NFS, or use --output -",
                ) from None
            if os.path.samestat(os.fstat(opened.fileno()), os.stat(self._path)):  # else an ending run removed it
                self._held = held.pop_all()
                return
        raise DetcliError(
            f"{os.path.dirname(folder)}: another run is writing here.",
            "wait for it, or give this one its own --output or --shard.",
        )

    def release(self) -> None:
        self._held.close()

    def remove(self) -> None:
        """Delete the file while it is held, so that no other run can lock it in between."""
        if os.name == "nt":  # it deletes no open file, which also keeps another run's lock safe
            self.release()
        with suppress(PermissionError):
            os.unlink(self._path)
        self.release()
