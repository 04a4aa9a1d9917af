"""Every `sh` block in the docs is run: a page's blocks in order, in a scratch folder. Every link leads somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.support import ROOT, SAMPLES, call
from tests.support.boards import write_model
from tests.support.tiny_models import write_onnx_recording

REFERENCE = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def run_script(script, folder):
    """Run a script in `folder`/work, and return all that it prints. `curl` only copies from `folder`/downloads."""
    (work := folder / "work").mkdir(exist_ok=True)
    if "float.onnx" in script:  # the reader's own model; this one has YOLOv8's form, and random weights
        write_model(work).rename(work / "float.onnx")
    (tools := folder / "bin").mkdir()
    python = shlex.quote(sys.executable)
    bodies = {"detcli": f'{python} -m detcli "$@"', "python": f'{python} "$@"'}
    bodies["curl"] = f'cp {shlex.quote(str(folder))}/downloads/"${{2##*/}}" .'
    for name, body in bodies.items():
        (tools / name).write_text(f"#!/bin/sh\nexec {body}\n")
        (tools / name).chmod(0o755)
    done = subprocess.run(
        ["bash", "-e", "-x", "-c", script],
        cwd=work,
        env={**os.environ, "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout[-4000:]
    assert "Traceback" not in done.stdout
    return done.stdout


def check_output(guide, printed):
    """Each line that a guide shows was printed; `...` stands for any text. Where the output is that of a published
    model, which the tests do not have, the numbers and the run's summary may differ."""
    shown = blocks(guide, "text")
    if re.search(r"curl|float\.onnx", guide.read_text("utf-8")):
        shown = [re.sub(r"\d[\d.]*", "...", block) for block in shown if "\ndone: " not in block]
    assert shown
    for line in "".join(shown).splitlines():
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert re.search(rf"^{pattern} *$", printed, re.MULTILINE), f"{line}\nis not in\n{printed}"


@pytest.mark.parametrize("page", [page for page in REFERENCE if blocks(page, "sh")], ids=lambda page: page.name)
def test_a_pages_commands_run(page, tmp_path):
    for name in ("configs", "sample_data"):
        shutil.copytree(ROOT / name, tmp_path / "work" / name)
    run_script("\n".join(blocks(page, "sh")), tmp_path)


@pytest.mark.parametrize("guide", GUIDES, ids=lambda page: page.name)
def test_a_guide_works_in_an_empty_folder(guide, tmp_path):
    (tmp_path / "downloads").mkdir()
    write_onnx_recording(
        tmp_path / "downloads/yolox_nano.onnx", [1, 3, 416, 416], np.load(SAMPLES / "yolox/coffee.npz")
    )
    check_output(guide, run_script("\n".join(blocks(guide, "sh")), tmp_path))


def test_the_first_guide_works_without_the_model(tmp_path):
    guide = ROOT / "docs/guides/first-results.md"
    script, count = re.subn(r"curl .*\s+detcli run .*", blocks(guide, "bash")[0], "\n".join(blocks(guide, "sh")))
    assert count == 1
    check_output(guide, run_script(script, tmp_path))


def test_the_readmes_way_from_a_model_to_a_board_works(tmp_path):
    [script] = [block for block in blocks(ROOT / "README.md", "bash") if "detcli cut" in block]
    board = f"python {shlex.quote(str(SAMPLES / 'board.py'))} npu/model.onnx photos dump"
    script, count = re.subn(r"^# Compile .*", lambda _: board, script, flags=re.MULTILINE)
    assert count == 1
    shutil.copytree(SAMPLES / "photos", tmp_path / "work/photos")
    printed = run_script(script, tmp_path)
    assert all(f"\n{words}" in printed for words in ("verified: ", "A and B agree", "passed: "))


def test_every_link_leads_somewhere():
    linked = set()
    for page in (*REFERENCE, *GUIDES, SAMPLES / "README.md"):
        for name, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), f"{page.name} links to {name}"
            linked.add(target)
            if heading:
                titles = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
                addresses = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
                assert heading in addresses, f"{page.name} links to {name}#{heading}"
    assert {path for path in (ROOT / "docs").rglob("*") if path.is_file()} <= linked


def test_the_readme_shows_the_demos_config_which_draws_all_that_it_counts(tmp_path):
    assert blocks(ROOT / "README.md", "yaml") == [(ROOT / "configs/demo.yaml").read_text("utf-8")]
    said = call("postprocess", "--config", ROOT / "configs/demo.yaml", "--output", tmp_path).stderr
    assert [line.partition(":")[0] for line in said.splitlines()] == ["done", "classes", "results"]
