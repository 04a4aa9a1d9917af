"""Shards, and a real Dask cluster on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support import run
from tests.support.batches import (
    contents,
    held_at,
    holding,
    parse_lines,
    postprocess,
    put,
    toy_line,
    toy_stack,
    write_frames,
)

# Dask finds its own address by aiming a socket at a public one, wherever it is not told. This keeps it at home.
LOOPBACK_ONLY = """
import sys

def check(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.bind") and isinstance(arguments[1], tuple):
        if arguments[1][0] not in ("127.0.0.1", "::1", "localhost"):
            raise OSError(f"the test allows only loopback, not {arguments[1]}")

sys.addaudithook(check)
"""


def test_shards_join_to_the_bytes_of_one_run():
    write_frames(5)
    put("raw/2a.npz", toy_stack(9))
    postprocess("raw", "--output=whole", "--format=coco")
    for index in (3, 1, 2):
        postprocess("raw", "--output=out", f"--shard={index}/3")
    parts = [parse_lines(Path(f"out/shard-{index}-of-3/detections.jsonl").read_text()) for index in (1, 2, 3)]
    assert list(map(len, parts)) == [4, 5, 5]
    assert parts[1] == [toy_line(f"2a-{number}", number) for number in range(1, 6)]
    for format, name in {"jsonl": "detections.jsonl", "coco": "detections.coco.json"}.items():
        run("export", "out", "--format", format, "--output", name)
        assert Path(name).read_bytes() == Path("whole", name).read_bytes()


def test_an_empty_shard_and_one_whose_only_frame_fails_still_finish():
    write_frames(2)
    put("raw/0.scores.npy", b"")
    for index, status in [(1, 0), (2, 1), (3, 0)]:
        postprocess("raw", "--output=out", f"--shard={index}/3", status=status)
    run("export", "out", "--format=jsonl", "--output=all.jsonl", status=None)
    assert parse_lines(Path("all.jsonl").read_text()) == [toy_line(1, 1)]


@pytest.fixture
def loopback(monkeypatch):
    pytest.importorskip("distributed")
    put("guard/sitecustomize.py", LOOPBACK_ONLY)
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("guard"), prepend=os.pathsep)
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", os.path.abspath("guard"))


@contextmanager
def dask(name, *arguments):
    """Run a Dask process in another working folder than the client's."""
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    command = [sys.executable, "-m", "dask", *arguments, *local]
    with open(f"{name}.log", "w") as log, subprocess.Popen(command, cwd="guard", stderr=log) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(log, words):
    deadline = time.monotonic() + 90
    while words not in Path(log).read_text():
        assert time.monotonic() < deadline, Path(log).read_text()
        time.sleep(0.05)


@pytest.mark.usefixtures("loopback")
def test_a_dask_run_that_loses_a_worker_gives_the_bytes_of_a_local_run():
    write_frames(200)
    put("raw/9.scores.npy", b"broken")
    put("names.txt", "cat\ndog\n")
    job = ["raw", "--format=csv", "--format=tflite", "--set=model.labels=names.txt"]
    postprocess(*job, "--output=local", status=1)
    with ExitStack() as cluster:
        cluster.enter_context(dask("scheduler", "scheduler", "--port=0", "--scheduler-file=scheduler.json"))
        wait_for("scheduler.log", "Registering Worker plugin")
        address = json.loads(Path("guard/scheduler.json").read_text())["address"]
        worker = ["worker", address, "--nthreads=1", "--no-nanny"]
        put("guard/hold.py", holding("100"))
        first = cluster.enter_context(dask("first", *worker, "--preload=hold.py"))
        with held_at("100", *job, "--output=out", "--scheduler", address) as process:
            cluster.enter_context(dask("second", *worker))  # only now, so the first is known to be in mid-chunk
            wait_for("second.log", "Registered to")
            first.kill()
            first.wait()
    assert process.returncode == 1, process.stderr_text
    assert contents("out") == contents("local")


def test_an_address_without_a_port_gives_one_message():
    pytest.importorskip("distributed")
    write_frames(1)
    assert "missing port" in postprocess("raw", "--output=out", "--scheduler", "tcp://127.0.0.1", status=2).stderr


@pytest.mark.usefixtures("loopback")
def test_a_scheduler_that_does_not_answer_gives_one_message(monkeypatch):
    write_frames(1)
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "200ms")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        # A process of its own, so that the guard and the timeout apply.
        said = postprocess("raw", "--output=out", "--scheduler", address, status=2, cwd=".").stderr
    assert "no Dask scheduler answers" in said
    assert not os.path.exists("out")
