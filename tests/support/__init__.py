"""What the tests share: where the data is, and how the command is run."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from detcli.cli.main import main

from tests.support.hints import check_hints
from tests.support.opened import checking_inputs

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT / "sample_data"
CASES = ROOT.parent / "shared" / "cases"
ENGINES = ["native", "numpy"]

posix_only = pytest.mark.skipif(os.name == "nt", reason="this needs something that Windows does not have")
needs_cases = pytest.mark.skipif(not CASES.is_dir(), reason="the real cases are not beside this checkout")


def run(*arguments, status=0, **options):
    """Run the real command, check its exit status (unless that is None) and return the finished process."""
    command = [sys.executable, "-m", "detcli", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, **{"encoding": "utf-8", **options})
    return _checked(arguments, done, status)


def _checked(arguments, done, status):
    assert "Traceback" not in done.stderr, done.stderr
    assert status is None or done.returncode == status, f"exit status {done.returncode}\n{done.stderr}"
    check_hints(arguments, done)
    return done


def call(*arguments, status=0):
    """As `run`, but in this process, which saves the command's start-up."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace") for _ in range(2))
    command_line = patch("sys.argv", ["detcli", *map(str, arguments)])
    with (
        command_line,
        redirect_stdout(out),
        redirect_stderr(err),
        checking_inputs(),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    stdout, stderr = (stream.detach().getvalue().decode().replace("\r\n", "\n") for stream in (out, err))
    return _checked(arguments, subprocess.CompletedProcess(arguments, ended.value.code, stdout, stderr), status)


class Golden(dict):
    """A recorded operator run: its arrays by name, with `meta` and `params`."""

    def __init__(self, path):
        super().__init__(np.load(path))
        self.meta = json.loads(str(self.pop("meta")))
        self.params = self.meta["params"]


def golden(*folders):
    """Parametrise a test's `case` over the recorded runs in these folders."""
    paths = [path for folder in folders for path in sorted((ROOT / "tests" / "golden" / folder).glob("*.npz"))]
    assert paths
    names = [f"{path.parent.name}/{path.stem}" for path in paths]
    return pytest.mark.parametrize("case", [Golden(path) for path in paths], ids=names)


def case_frames(case):
    """Return a real case's tensors as {frame id: {name: array}}."""
    frames = {}
    for path in sorted((CASES / case / "raw").iterdir()):
        frame, _, name = path.stem.partition(".")
        frames.setdefault(frame, {}).update({name: np.load(path)} if name else np.load(path))
    return frames


def case_expected(case, name="expected.json"):
    return json.loads((CASES / case / name).read_text())
