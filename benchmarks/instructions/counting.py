"""Counts instructions from qemu's log of each block that it translates and runs. They are exact, but not times."""

import shlex
import subprocess
from collections import Counter

_LARGE_PIPE = {"bufsize": 1 << 20, "pipesize": 1 << 20}


def count_instructions(toolchain, folder):
    """Run the program again, and return how many instructions each function takes inside `detector_run`."""
    qemu, *options = shlex.split(toolchain.emulator)
    command = [qemu, "-d", "in_asm,exec,nochain", *options, "./program"]
    lengths, runs, block, inside = Counter(), Counter(), None, False
    with subprocess.Popen(
        command, cwd=folder, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, **_LARGE_PIPE
    ) as process:
        for line in process.stderr:
            if line.startswith(b"Trace"):  # a block runs; the line has its address, and ends with its function
                if block:
                    lengths[line], block = block, None
                if line.endswith(b" main\n" if inside else b" detector_run\n"):
                    inside = not inside
                if inside:
                    runs[line] += 1
            elif line.startswith(b"0x"):  # an instruction of the block that is about to run for the first time
                block = (block or 0) + 1
    assert min((lengths[line] for line in runs), default=0), "qemu's log is not as expected"
    functions = Counter()
    for line, count in runs.items():
        functions[line.split()[-1].decode()] += count * lengths[line]
    return functions
