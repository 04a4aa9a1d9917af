"""A reader that leaves early changes neither a command's exit status nor the files that it writes."""

import os
import subprocess
import sys

import pytest

from tests.support import SAMPLES
from tests.support.questions import ANNOTATIONS, FAST, REGULAR, ssd_results, write_lines


def printing_to(file, *arguments, cwd):
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    command = [sys.executable, "-m", "detcli", *map(str, arguments)]
    return subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True, env=buffered, cwd=cwd)


def unread(*arguments, cwd):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = printing_to(pipe, *arguments, cwd=cwd)
    assert "pipe" not in done.stderr.lower()
    return done.returncode


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["export", "a.jsonl", "--format", "csv", "--output", "-"], 0),
        (["explain", "--config", FAST, "--frame", "coffee", "--at", "300,200"], 0),
        (["compare", "a.jsonl", "a.jsonl", "--json"], 0),
        (["compare", "a.jsonl", "b.jsonl"], 1),
        (["eval", "a.jsonl", "--annotations", ANNOTATIONS], 0),
        (["init", "--list"], 0),
        (["init", "--preset", "yolox", "--output", "c.yaml", "--json"], 0),
        (["inspect", SAMPLES / "ssd"], 0),
        (["doctor", "--config", FAST], 0),
        (["doctor", "--config", FAST, "--set", "scores.activation=sigmoid"], 1),
    ],
)
def test_a_closed_pipe_leaves_the_exit_status(arguments, status, tmp_path):
    if arguments[0] == "eval":
        pytest.importorskip("hotcoco")
    write_lines(tmp_path / "a.jsonl", ssd_results(FAST))
    write_lines(tmp_path / "b.jsonl", ssd_results(REGULAR))
    assert unread(*arguments, cwd=tmp_path) == status


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_full_disk_gives_one_message(tmp_path):
    write_lines(tmp_path / "a.jsonl", ssd_results(FAST))
    with open("/dev/full", "wb") as full:
        done = printing_to(full, "compare", "a.jsonl", "a.jsonl", cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr == "error: standard output: the results cannot be written: No space left on device.\n"


def test_tune_still_writes_its_config(tmp_path):
    pytest.importorskip("hotcoco")
    options = ["--annotations", ANNOTATIONS, "--method", "fast", "--output", "tuned.yaml"]
    assert unread("tune", "--config", FAST, *options, cwd=tmp_path) == 0
    assert "extends" in (tmp_path / "tuned.yaml").read_text()
