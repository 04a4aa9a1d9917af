"""What differs on Windows. These run everywhere, and `make test-windows` runs them there."""

import json
import os
from pathlib import Path

import pytest
import yaml

from detcli.cli.main import COMMANDS

from tests.support import call, run
from tests.support.batches import BOXES, parse_lines, postprocess, put, toy_line, toy_scores, write_config, write_frames


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_lists_every_command_under_its_job():
    shown = run("--help").stdout
    places = [shown.index(words) for words in ("Get detections", " postprocess ", "Judge the results", " compare ")]
    assert places == sorted(places)
    assert all(f" {name} " in shown for name in COMMANDS)


def test_text_is_utf8_whatever_the_code_page():
    write_config(model={"input_size": {"width": 128, "height": 64}, "labels": ["猫", "犬"]})
    write_frames(1, "données-猫")
    options = {"env": {**os.environ, "PYTHONIOENCODING": "cp1252"}}
    assert "猫 1" in postprocess("-", "--output=out", input="données-猫\r\n", **options).stderr
    report = run("explain", "--config=toy.yaml", "données-猫", "--at=5,5", "--json", **options).stdout
    assert json.loads(report)["candidates"][0]["label"] == "猫"


def test_a_quoted_glob_reaches_the_option_whole_and_the_config_has_forward_slashes():
    write_config()
    write_frames(2, "dump/raw")
    run("init", "--preset=toy.yaml", "--tensors", os.path.join("dump", "raw", "*.npy"), "--output=configs/new.yaml")
    assert yaml.safe_load(Path("configs/new.yaml").read_text())["input"]["path"] == "../dump/raw/*.npy"


@pytest.mark.parametrize("pattern", [[], ["--pattern", os.path.join("{id}", "{name}.npy")]])
def test_a_folder_for_each_frame_is_found_with_the_systems_separator(pattern):
    write_config()
    put("dump/raw/7/boxes.npy", BOXES)
    put("dump/raw/7/scores.npy", toy_scores(7))
    assert parse_lines(postprocess(os.path.abspath("dump/raw"), *pattern, "--output=-").stdout) == [toy_line(7, 7)]


def test_a_frame_with_the_name_of_a_device_gets_a_file():
    put("a.jsonl", json.dumps(toy_line("nul", 0)))
    call("export", "a.jsonl", "--format=yolo", "--output=yolo")
    assert os.listdir("yolo") == ["%6Eul.txt" if os.name == "nt" else "nul.txt"]
