"""Which photos `run` takes, what it calls them, and what it leaves alone when it is refused."""

import io
import json
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from detcli.batch.lock import FolderLock
from detcli.frames.tile_files import stack_tiles

from tests.support import call
from tests.support.batches import contents, parse_lines, put
from tests.support.tiny_models import CONFIG, write_onnx_detector, write_photo

RED, OTHER = [32, 0, 64, 32], [64, 32, 96, 64]
NESTED = {"a/1": [RED], "b/1": [OTHER]}


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_onnx_detector(Path("tiny.onnx"))
    put("tiny.yaml", CONFIG)
    os.mkdir("p")
    write_photo(Path("p/a/1.png"))
    write_photo(Path("p/b/1.png"), red=OTHER)


def run(*arguments, status=0):
    return call("run", "tiny.onnx", "--config=tiny.yaml", *arguments, status=status)


def boxes(text):
    return {line["id"]: [each["box"] for each in line["detections"]] for line in parse_lines(text)}


@pytest.mark.parametrize(
    "photos",
    [["p", "--recursive"], ["p/b", "p/a"], ["p/*/*.png"], ["p/**"], ["p/a/1.png", "./p/b/1.png", "p/a"], ["-"]],
)
def test_an_id_is_the_path_from_the_folder_that_holds_them_all(photos, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"p/b/1.png\r\np/a/1.png\r\n")))
    before = contents(".")
    done = run(*photos, "--output=-")
    assert (boxes(done.stdout), "left out" in done.stderr, contents(".")) == (NESTED, False, before)


def test_such_ids_work_in_every_command_and_format():
    formats = [f"--format={name}" for name in ("coco", "csv", "yolo", "tflite", "detection-output")]
    for again in ([], ["--overwrite"], ["--resume"]):
        run("p", "--recursive", "--output=p/out", "--save-inputs", "--set=nms.max_detections=5", *formats, *again)
    lines = Path("p/out/detections.jsonl").read_text()
    assert boxes(lines) == NESTED
    for folder in ("annotated", "gallery-photos", "tensors", "inputs", "yolo", "tflite", "detection-output"):
        assert sum(map(bool, contents(f"p/out/{folder}").values())) == 2, folder
    assert call("postprocess", "--config=p/out/config.yaml", "--output=-").stdout == lines
    assert list(boxes(call("export", "p/out/tflite", "--format=jsonl", "--images=p", "-o", "-").stdout)) == list(NESTED)
    report = call("explain", "--config=p/out/config.yaml", "--frame=b/1", "--at=80,50", "--draw=why.png", "--json")
    assert json.loads(report.stdout)["candidates"][0]["fate"] == "kept"
    call("compare", "p/out", "p/out/detections.coco.json", "--images=p", "--gallery=shown")
    assert len(os.listdir("shown/gallery-photos")) == 2
    call("compare", "p/out/tensors", "p/out/tensors", "--config=p/out/config.yaml")
    call("export", "p/out", "--format=coco-dataset", "--output=truth.json")
    call("eval", "p/out", "--annotations=truth.json", "--min-ap=1")
    assert "own inputs" in call("export", "p/out", "-f", "csv", "-o", "p/b/1.png", "--overwrite", status=2).stderr


def test_a_photo_counts_whatever_its_extension():
    for name in ("b.jpe", "frame_7", "frame.0001", "frame.0002"):
        shutil.copy("p/a/1.png", f"p/a/{name}")
    put("p/a/notes.txt", "no photo")
    put("p/a/c.heic", "cannot be read")
    expected = {name: [RED] for name in ("1", "b", "frame.0001", "frame.0002", "frame_7")}
    said = run("p/a", "--output=out").stderr
    assert (boxes(Path("out/detections.jsonl").read_text()), len(os.listdir("out/annotated"))) == (expected, 5)
    assert ("c.heic" in said, "notes" in said) == (True, False)
    named = run("p/a/*", "--output=-", status=1)
    assert (boxes(named.stdout), 'frame "c" is skipped' in named.stderr, "notes" in named.stderr) == (
        expected,
        True,
        True,
    )
    shutil.copy("p/b/1.png", "p/a/1.jpe")
    assert 'two photos have the id "1"' in run("p/a/1.jpe", "--output=-", status=2).stderr


def test_photos_at_any_depth_are_named_if_they_are_left_out():
    os.renames("p/b/1.png", "p/a/2024/jan/c.png")
    assert "a/2024/. --recursive" in run("p/a", "--output=-").stderr.replace("\\", "/")
    assert "add --recursive" in run("p", "--output=-", status=2).stderr


def test_without_tensors_an_earlier_runs_files_still_go():
    run("p", "-r", "--output=out", "--save-inputs")
    run("p", "-r", "--output=out", "--save-inputs", "--no-tensors", "--overwrite")
    assert (os.listdir("out/tensors"), boxes(Path("out/detections.jsonl").read_text())) == ([], NESTED)
    assert "--no-tensors" in run("p", "-r", "--output=out", "--resume", "--save-inputs", status=2).stderr
    run("p/a", "--output=out", "--save-inputs", "--no-tensors", "--overwrite")
    assert Path("out/input_list.txt").read_text() == "inputs/1.raw\n"
    assert "writes no file" in run("p/a", "--output=-", "--save-inputs", status=2).stderr


def test_a_large_run_says_how_much_disk_it_needs(monkeypatch):
    assert "disk" not in run("p", "-r", "--output=small").stderr
    monkeypatch.setattr("detcli.cli.run._LARGE_RUN", 0)
    # Each photo has an input of 3 x 64 x 64 floats and an output of 6 x 16: together 49,536 bytes.
    said = run("p", "-r", "--output=out", "--save-inputs", "--no-annotate").stderr
    assert said.index("disk: 2 photos need about 99.1 kB") < said.index("done:")


@pytest.mark.parametrize(
    ("locked", "options"),
    [
        (None, ["--set=input.sizes=typo.json"]),
        (None, ["--set=model.labels=out/tensors/1.txt"]),
        (None, ["--set=model.labels=out/annotated/names.txt"]),
        ("out", []),
        ("out", ["--shard=1/2"]),
        ("out/shard-2-of-2", ["--shard=1/2"]),
    ],
)
def test_a_refused_run_changes_nothing(locked, options):
    run("p/a", "--output=out")
    for path in ("out/tensors/1.txt", "out/annotated/names.txt"):
        put(path, "red\nblue\n")
    lock = locked and FolderLock(f"{locked}/detcli-unfinished")
    before = contents("out")
    said = run("p/a", "--output=out", "--overwrite", "--set=nms.score_threshold=0.2", *options, status=2).stderr
    assert (contents("out"), "another run" in said) == (before, bool(locked))
    if lock:
        lock.release()


def test_tiles_are_in_memory_once():
    tracemalloc.start()
    try:
        stacked = stack_tiles(({"out": np.full((1, 84, 2100), tile, "f4")} for tile in range(40)), 40)["out"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (stacked[:, -1, -1].tolist(), peak < 1.2 * stacked.nbytes) == (list(range(40)), True)


def test_tiles_may_have_any_number_of_finished_rows():
    stacked = stack_tiles(({"rows": np.ones((count, 6), "f4")} for count in (1, 0, 3)), 3)["rows"]
    assert stacked[..., 4].tolist() == [[1, 0, 0], [0, 0, 0], [1, 1, 1]]
