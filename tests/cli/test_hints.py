"""Every message in the source names only flags that exist. What the tests' commands print is checked in `call`."""

import ast
from subprocess import CompletedProcess

import pytest

from tests.support import ROOT
from tests.support.hints import check_hints, flags_by_command, wrong_flags

# The folders whose messages only these commands print. A module in cli/ belongs to the command of its name.
OWNERS = {
    "analysis/compare": ["compare"],
    "analysis/quantization": ["compare"],
    "analysis/evaluate/variants.py": ["compare", "tune"],
    "analysis/evaluate": ["eval"],
    "analysis/tune": ["tune"],
    "analysis/explain": ["explain"],
    "guess/init": ["init"],
    "guess/doctor": ["doctor"],
    "importers": ["init"],
    "embed": ["embed"],
    "batch": ["postprocess"],
}


def messages(path):
    """Yield each text but the docstrings; of an f-string, its fixed parts together."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    inner = {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    inner |= {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        if node not in inner:
            yield " ".join(part.value for part in parts if isinstance(part, ast.Constant) and type(part.value) is str)


def owners(name):
    commands = [command for command in flags_by_command() if name.startswith((f"cli/{command}.", f"cli/{command}_"))]
    return commands or next((each for folder, each in OWNERS.items() if name.startswith(folder)), flags_by_command())


def test_every_message_in_the_source_names_flags_of_its_command():
    wrong = [
        (name, message)
        for path in (ROOT / "detcli").rglob("*.py")
        if "--" in path.read_text("utf-8")
        for message in messages(path)
        if "--" in message and wrong_flags(message, owners(name := path.relative_to(ROOT / "detcli").as_posix()))
    ]
    assert wrong == []


def test_a_flag_of_another_command_needs_that_commands_name():
    check_hints(["eval"], CompletedProcess([], 0, "", "hint: `detcli postprocess --set nms.score_threshold=0`"))
    with pytest.raises(AssertionError, match="eval lacks a flag"):
        check_hints(["eval"], CompletedProcess([], 0, "", "hint: add --set nms.score_threshold=0"))
