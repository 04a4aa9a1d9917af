"""A label cannot command the terminal, whichever command prints it and whichever file it came from."""

import json
import re

import pytest

from detcli.cli import terminal

from tests.support import call
from tests.support.questions import ANNOTATIONS, FAST

LABEL = "\x1b]0;title\x07\x9b2J\rperson"
CONTROL_CODE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
CONFIG = ["--config", FAST, "--set", "model.labels=labels.json"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, truth = tmp_path_factory.mktemp("codes"), json.loads(ANNOTATIONS.read_text(encoding="utf-8"))
    for category in truth["categories"]:
        category["name"] = f"{LABEL}{category['id']}"
    files = {
        "truth.json": truth,
        "labels.json": [f"{LABEL}{number}" for number in range(1, 91)],
        "bad.json": {LABEL: -1},
    }
    for name, value in files.items():
        (folder / name).write_text(json.dumps(value), encoding="utf-8")
    for name, threshold in (("a", 0.3), ("b", 0.7)):
        options = [f"--set=model.labels={folder / 'labels.json'}", f"--set=nms.score_threshold={threshold}"]
        lines = call("postprocess", "--config", FAST, "--output", "-", *options).stdout
        (folder / f"{name}.jsonl").write_text(lines, encoding="utf-8")
    return folder


@pytest.mark.parametrize(
    "arguments",
    [
        ["postprocess", *CONFIG, "--output", "out", "--set", "output.annotate=false"],
        ["postprocess", *CONFIG, "--output", "-", "--set", "model.labels=bad.json"],
        ["explain", *CONFIG, "--frame", "coffee", "--at", "300,200"],
        ["explain", *CONFIG, "--frame", "coffee", "--at", "300,200", "--json"],
        ["compare", "a.jsonl", "b.jsonl"],
        ["eval", "a.jsonl", "--annotations", "truth.json"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_reports_spell_control_codes_out(arguments, folder, monkeypatch):
    monkeypatch.chdir(folder)
    done = call(*arguments, status=None)
    assert "\\u001b]0;title" in done.stdout + done.stderr
    assert not CONTROL_CODE.search(done.stdout + done.stderr)


def test_results_keep_the_label_unless_they_go_to_a_terminal(folder, capsys, monkeypatch):
    table = call("export", folder / "a.jsonl", "--format", "csv", "--output", "-").stdout
    assert LABEL in table
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    terminal.write_results(table.encode())
    shown = capsys.readouterr().out
    assert (shown.count("\n"), CONTROL_CODE.search(shown)) == (table.count("\n"), None)
