"""The same chunks on a Dask cluster whose workers share the file system. A lost worker's chunks are run again."""

import os
from collections.abc import Generator, Sequence
from functools import lru_cache, partial
from threading import Lock

import msgspec

from detcli import __version__
from detcli.api import Pipeline
from detcli.batch.chunks import Chunk
from detcli.batch.job import Job, in_order
from detcli.batch.worker import ChunkResult, Worker
from detcli.config.loading import PATH_KEYS, build_config
from detcli.config.overrides import to_plain
from detcli.errors import DetcliError, import_extra
from detcli.native import Engine
from detcli.readers.results.runs import FailedFrame

_AHEAD = 32  # chunks under way, at least
_SET_UP = Lock()


class _Order(msgspec.Struct, frozen=True):
    """What a worker needs to set itself up. Its paths are absolute: relative ones are led by `root`."""

    run: str  # so that no worker keeps the anchors or sizes of an earlier run
    version: str
    root: str
    config: bytes
    engine: Engine | None
    folder: str | None
    sample: str  # a tensor file that is known to exist


class Cluster:
    def __init__(self, address: str) -> None:
        self._distributed = import_extra("distributed", "dask")
        self.address = address
        try:
            # A Client that refuses a malformed address is left half made, and prints a traceback as it is collected.
            self._distributed.comm.get_address_host_port(address)
            self._client = self._distributed.Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise DetcliError(
                f"{address}: no Dask scheduler answers ({error}).",
                "give the address that `dask scheduler` prints, such as tcp://10.0.0.1:8786.",
            ) from None

    @property
    def threads(self) -> int:
        return sum(self._client.nthreads().values())

    def results(self, job: Job, chunks: Sequence[Chunk]) -> Generator[ChunkResult, None, None]:
        """Yield the chunks' results in order."""
        from concurrent.futures import CancelledError

        order = _order(job)
        promises = (
            self._client.submit(partial(_process, order, chunk), key=f"detcli-{order.run}-{number}")
            for number, chunk in enumerate(chunks)
        )
        try:
            yield from in_order(promises, max(3 * self.threads, _AHEAD))
        except (CancelledError, self._distributed.KilledWorker, self._distributed.comm.CommClosedError) as error:
            raise DetcliError(
                f"{self.address}: the cluster lost its scheduler or kept losing workers ({type(error).__name__}).",
                "see its logs, then continue with --resume.",
            ) from None
        finally:
            self._client.close()


def _order(job: Job) -> _Order:
    # The "/./" marks what was added to a path, so that messages can be given as a local run would give them.
    root = os.path.join(os.getcwd(), ".", "")
    tree = to_plain(job.config)
    tree.get("input", {}).pop("path", None)
    for section, name in PATH_KEYS:
        if isinstance(path := tree.get(section, {}).get(name), str) and os.path.exists(path):
            tree[section][name] = os.path.join(root, path)
    folder = job.worker.folder and os.path.join(root, job.worker.folder)
    sample = os.path.join(root, job.first_source.paths[0])
    return _Order(os.urandom(8).hex(), __version__, root, msgspec.json.encode(tree), job.engine, folder, sample)


def _process(order: _Order, chunk: Chunk) -> ChunkResult:
    """Run on a Dask worker."""
    with _SET_UP:
        worker = _worker(order)
    sources = [source.rooted(order.root) for source in chunk.sources]
    result = worker.process(msgspec.structs.replace(chunk, sources=sources))
    failed = result.tally.failed
    failed[:] = [FailedFrame(frame.id, frame.error.replace(order.root, ""), frame.hint) for frame in failed]
    return result


@lru_cache(maxsize=2)
def _worker(order: _Order) -> Worker:
    if order.version != __version__:
        raise DetcliError(f"a Dask worker has detcli {__version__}, but this is {order.version}.", "install the same.")
    for path in filter(None, (order.sample, order.folder)):
        if not os.path.exists(path):
            raise DetcliError(
                f"a Dask worker cannot see {os.path.normpath(path)}.",
                "the inputs and the output must be on a shared file system, under the same paths.",
            )
    return Worker(Pipeline(build_config(msgspec.json.decode(order.config)), order.engine), order.folder)
