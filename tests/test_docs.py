"""Every `sh` block in the docs is run: a page's blocks in order, in a scratch folder with the samples."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from support import ROOT


def shell_blocks(page):
    return re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if shell_blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])
def test_a_pages_commands_run(page, tmp_path):
    work, tools = tmp_path / "work", tmp_path / "bin"
    for name in ("configs", "sample_data"):
        shutil.copytree(ROOT / name, work / name)
    tools.mkdir()
    for name, arguments in {"detcli": "-m detcli", "python": ""}.items():
        (tools / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        (tools / name).chmod(0o755)
    done = subprocess.run(
        ["bash", "-e", "-x", "-c", "\n".join(shell_blocks(page))],
        cwd=work,
        env={**os.environ, "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert "Traceback" not in done.stderr
