"""The released build, which runs in a second process and takes turns with this one.

This module must not import detcli: the second process imports it first, to choose which detcli it gets.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

COMMIT = "c2768d1"
NAME = "released"
_ROOT = Path(__file__).resolve().parents[2]
_timer = None  # in the second process


@cache
def folder():
    """Return the folder that holds the released package, built on first use; None if git lacks the commit."""
    built = _ROOT / "build" / f"released-{COMMIT}"
    if not built.is_dir():
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch, "detcli.tar.gz")
            if subprocess.run(["git", "-C", _ROOT, "archive", "--prefix=detcli/", "-o", source, COMMIT]).returncode:
                print(f"Commit {COMMIT} is not in this clone, so nothing is timed against the released build.")
                return None
            print(f"Building the released commit into {built}", flush=True)
            install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps", "--target"]
            subprocess.run([sys.executable, *install, built, source], check=True)
    return built


def call(function, *arguments):
    """Return what a function of the benchmark gives with the released build."""
    return _process().submit(function, *arguments).result()


def use_cores(cores):
    """Keep both builds on these cores. Virtual cores differ in speed, so calls are compared on the same one."""
    os.sched_setaffinity(0, cores)
    if folder():
        call(os.sched_setaffinity, 0, cores)


def with_ours(make_timer, *arguments):
    """Return the timer that `make_timer(*arguments)` gives with each build. It lasts until the next is made."""
    if not folder():
        return {"detcli": make_timer(*arguments)}
    call(_set_timer, make_timer, *arguments)
    return {"detcli": make_timer(*arguments), NAME: lambda: call(_take_turn)}


@cache
def _process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _use, (str(folder()),))


def _use(built):
    sys.path.insert(0, built)
    import detcli

    assert detcli.__file__.startswith(built), f"the second process has {detcli.__file__}, not the released build"


def _set_timer(make_timer, *arguments):
    global _timer
    _timer = make_timer(*arguments)


def _take_turn():
    return _timer()
