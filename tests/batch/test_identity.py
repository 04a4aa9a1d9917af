"""--resume and export take work for the same run's only if it is."""

import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from detcli.batch.checksums import file_checksum

from tests.support import call
from tests.support.batches import (
    BOXES,
    contents,
    held_at,
    postprocess,
    put,
    toy_scores,
    write_config,
    write_frames,
)

ANCHORS = BOXES[0] / 128


@pytest.fixture(autouse=True)
def _with_every_kind_of_file(_in_a_folder_with_the_toy_config):
    os.mkdir("photos")
    write_frames(4)
    for number in range(4):
        put(f"raw/{number}.boxes.npy", BOXES * 0)
        Image.new("RGB", (96, 48)).save(f"photos/{number}.png")
    put("anchors.npy", ANCHORS)
    put("names.txt", "cat\ndog\n")
    put("sizes.json", '{"0": {"width": 96, "height": 48}}')
    write_config(
        model={"input_size": {"width": 128, "height": 64}, "labels": "names.txt"},
        anchors={"type": "file", "path": "anchors.npy", "format": "xyxy"},
        decode={"type": "center_size", "format": "cxcywh", "variances": [0.1, 0.1, 0.2, 0.2]},
        input={"path": "raw", "images": "photos", "sizes": "sizes.json"},
        output={"formats": ["csv", "yolo"]},
    )


def older(path, content):
    content.save(path) if isinstance(content, Image.Image) else put(path, content)
    os.utime(path, (1e9, 1e9))


INPUT_CHANGES = {
    "raw/2.scores.npy": toy_scores(9),
    "photos/3.png": Image.new("RGB", (48, 96)),
    "anchors.npy": ANCHORS[::-1],
    "names.txt": "dog\ncat\n",
    "sizes.json": '{"0": {"width": 48, "height": 96}}',
}


@pytest.mark.parametrize("path", INPUT_CHANGES)
def test_resume_sees_an_input_that_was_swapped_for_an_older_file(path):
    postprocess("--output=out")
    earlier = contents("out")
    older(path, INPUT_CHANGES[path])
    assert path in postprocess("--output=out", "--resume", status=2).stderr.replace(os.sep, "/")
    assert contents("out") == earlier


@pytest.mark.parametrize("name", ["detections.jsonl", "detections.csv", "index.html", "yolo/1.txt", "annotated/2.jpg"])
def test_resume_sees_results_that_were_emptied_or_deleted(name):
    postprocess("--output=out")
    os.truncate(f"out/{name}", 0)
    assert f"{name} was changed" in postprocess("--output=out", "--resume", status=2).stderr
    os.unlink(f"out/{name}")
    assert f"{name} was removed" in postprocess("--output=out", "--resume", status=2).stderr


def test_overwrite_removes_the_frames_files_although_the_lines_were_emptied():
    postprocess("--output=out")
    os.truncate("out/detections.jsonl", 0)
    postprocess("raw/0.*", "--output=out", "--overwrite")
    assert os.listdir("out/yolo") == ["0.txt"]


def test_resume_sees_an_edit_that_keeps_the_size():
    postprocess("--output=out")
    put("out/detections.jsonl", Path("out/detections.jsonl").read_bytes().replace(b"cat", b"cow"))
    assert "was changed" in postprocess("--output=out", "--resume", status=2).stderr


def test_resume_accepts_a_moved_job_and_the_users_own_files():
    postprocess("--output=out")
    put("out/yolo/classes.txt", "cat\ndog\n")
    shutil.copytree("raw", "moved")
    shutil.copytree("out", "copy", copy_function=shutil.copy)
    assert "already finished" in postprocess("moved", "--output=copy", "--resume").stderr


def test_resume_does_not_replace_a_file_that_came_after_the_stop():
    with held_at("2", "--output=out", "--jobs=1") as process:
        process.kill()
        process.wait()
    put("out/detections.csv", "mine")
    assert "--overwrite" in postprocess("--output=out", "--resume", status=2).stderr
    assert Path("out/detections.csv").read_text() == "mine"


def test_the_results_hold_no_times():
    postprocess("--output=first", "--shard=1/1")
    older("raw/2.scores.npy", toy_scores(2))
    postprocess("--output=second", "--shard=1/1")
    first, second = contents("first"), contents("second")
    assert [name for name in first if first[name] != second[name]] == ["shard-1-of-1/.detcli-stamps"]


def join(status):
    return call("export", "out", "--format=jsonl", "--output=all.jsonl", status=status).stderr


@pytest.mark.parametrize(
    ("path", "part"),
    list(zip(INPUT_CHANGES, ["the contents"] * 2 + ["anchors.path", "model.labels", "input.sizes"], strict=True)),
)
def test_shards_of_different_files_are_not_joined(path, part):
    postprocess("--output=out", "--shard=1/2")
    older(path, INPUT_CHANGES[path])
    postprocess("--output=out", "--shard=2/2")
    assert f"they differ in {part}" in join(status=2)


def test_a_large_stack_is_sampled_from_end_to_end():
    zeros = bytes(20 << 20)
    put("a.raw", zeros)
    put("b.raw", zeros[: 19 << 20] + b"\1" * (1 << 20))
    assert file_checksum("a.raw", 64) != file_checksum("b.raw", 64)


def test_shards_from_machines_with_their_own_copies_are_joined():
    postprocess("--output=out", "--shard=1/2")
    shutil.copytree("raw", "elsewhere", copy_function=shutil.copy)
    shutil.copy("anchors.npy", "other.npy")
    put("names.txt", "cat\r\ndog\r\n")
    postprocess("elsewhere", "--set=anchors.path=other.npy", "--output=out", "--shard=2/2")
    assert "4 frames of 2 shards" in join(status=0)
