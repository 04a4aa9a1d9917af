"""The checksums in a run's identity. Reading every input twice would double a run's time, so frames are sampled."""

import os
import zlib

from detcli.batch.chunks import Chunk
from detcli.batch.job import Job
from detcli.config.loading import named_files
from detcli.readers.results.identity import SAMPLE

_SAMPLED_SOURCES = 32
_BLOCK = 1 << 16
_SAMPLED_BLOCKS = 64  # of each file, so that a frame of up to 4 MB is read whole


def job_checksums(job: Job) -> dict[str, int]:
    """Return a checksum of each file that the config names and, for a shard, one of a sample of the whole job."""
    checksums = {key: file_checksum(path) for key, path in named_files(job.config).items()}
    if job.shard:
        sample = job.sources[:: -(-len(job.sources) // _SAMPLED_SOURCES)]
        paths = job.worker.files(Chunk(sample, len(sample)))
        checksums[SAMPLE] = zlib.crc32(repr([file_checksum(path, _SAMPLED_BLOCKS) for path in paths]).encode())
    return checksums | job.checksums


def file_checksum(path: str, most_blocks: int | None = None) -> int:
    """Return the CRC-32 of a file, or of blocks spread over it. What is no readable file, such as a pipe, gives 0."""
    checksum = 0
    if os.path.isfile(path) and os.access(path, os.R_OK):
        size = os.path.getsize(path)
        with open(path, "rb") as file:
            for start in range(0, size, max(size // most_blocks, _BLOCK) if most_blocks else _BLOCK):
                file.seek(start)
                checksum = zlib.crc32(file.read(_BLOCK), checksum)
    return checksum
