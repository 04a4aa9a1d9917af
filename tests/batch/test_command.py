"""What `postprocess` writes and says, and how it meets bad frames."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import ROOT, posix_only, run
from tests.support.batches import (
    BOXES,
    contents,
    parse_lines,
    postprocess,
    put,
    start,
    streamed,
    toy_line,
    toy_scores,
    write_frames,
)

EVERY_FORMAT = [f"--format={name}" for name in ("coco", "csv", "yolo", "tflite", "detection-output")]


def test_the_bytes_depend_on_neither_threads_nor_engine():
    write_frames(150)
    put("raw/70.scores.npy", toy_scores(70) * 0)
    expected = [toy_line(number, number) for number in range(150)]
    expected[70]["detections"] = []
    texts = {
        postprocess("raw", "--output", "-", *options).stdout
        for options in (["--jobs=1"], ["--jobs=5"], ["--engine=numpy", "--jobs=3"])
    }
    assert [parse_lines(text) for text in texts] == [expected]
    assert sorted(os.listdir()) == ["raw", "toy.yaml"]


def test_a_run_on_the_samples_writes_every_format_and_sums_up():
    done = run("postprocess", "--config", ROOT / "configs/ssd_fast.yaml", "--output", "out", *EVERY_FORMAT)
    ids = ["astronaut", "camera", "chelsea", "coffee", "rocket"]
    folders = {"annotated": "jpg", "yolo": "txt", "tflite": "npz", "detection-output": "npy"}
    files = {
        ".detcli-stamps",
        "run.json",
        "index.html",
        "detections.jsonl",
        "detections.csv",
        "detections.coco.json",
        *folders,
        *(f"gallery-data{name}" for name in ("", "/index-0.js", "/frames-0.js")),
        "gallery-photos",
        *(f"gallery-photos/{id}.{'jpg' if id == 'rocket' else 'png'}" for id in ids),
    }
    assert set(contents("out")) == files | {f"{folder}/{id}.{end}" for folder, end in folders.items() for id in ids}
    record = json.loads(Path("out/run.json").read_text())
    assert (record["counts"]["frames"], record["counts"]["detections"], record["failed"]) == (5, 50, [])
    assert record["config"]["nms"]["method"] == "fast"
    assert done.stdout == ""
    assert "\x1b" not in done.stderr
    assert "engine" not in done.stderr
    for words in ("5 frames, 50 detections", "person", f"results: out{os.sep}"):
        assert words in done.stderr


def test_without_sizes_the_run_says_so_once_and_quiet_says_nothing():
    write_frames(3)
    assert postprocess("raw", "--output", "a").stderr.count("network's 128x64 input") == 1
    assert postprocess("raw", "--output", "b", "--quiet").stderr == ""


def test_coco_results_without_sizes_get_a_warning_that_quiet_keeps():
    write_frames(1)
    assert "will not fit the photos" in postprocess("raw", "--output", "a", "--format", "coco", "--quiet").stderr


@posix_only
def test_a_terminal_gets_a_bar_with_the_rate_and_the_time_left():
    import pty

    write_frames(40)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "detcli", "postprocess", "--config=toy.yaml", "raw", "--output=out"]
    with subprocess.Popen(command, stderr=theirs, env={**os.environ, "TERM": "xterm", "COLUMNS": "100"}):
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", 0) as screen:  # Linux ends a terminal's output with an error
            while text := screen.read(4096):
                shown += text
    assert all(words in shown for words in (b"40/40", b"frames/s", b"left", b"cat 20, dog 20"))


def test_a_run_without_pictures_imports_nothing_slow():
    write_frames(1)
    said = postprocess("raw", "--output", "out", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert "numpy" in imported
    assert not imported & {"rich", "PIL", "distributed", "concurrent.futures"}


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_bad_frames_are_named_recorded_and_skipped(engine):
    write_frames(100)
    whole = Path("raw/0.scores.npy").read_bytes()
    faults = {
        0: (whole[:-5], "truncated: float32 [1, 3, 2] takes 24 bytes, but it holds 19"),
        7: (toy_scores(7) * np.nan, "NaN"),
        8: (toy_scores(8) * np.inf, "infinite"),
        20: (np.ones((1, 5, 2), "f4"), "5 rows"),
        21: (np.ones((1, 3, 2), "u1"), "no scale"),
        50: (np.array([{}]), "pickled"),
        51: (b"", "is empty"),
        52: (whole + whole, "save one array a file"),
        99: (None, '"scores" is missing'),
    }
    for number, (content, _) in faults.items():
        os.unlink(path := f"raw/{number}.scores.npy")
        if content is not None:
            put(path, content)
    said = postprocess("raw", "--output", "out", "--engine", engine, status=1).stderr
    good = [toy_line(number, number) for number in range(100) if number not in faults]
    assert parse_lines(Path("out/detections.jsonl").read_text()) == good
    failed = json.loads(Path("out/run.json").read_text())["failed"]
    assert [frame["id"] for frame in failed] == list(map(str, faults))
    for frame, (_, words) in zip(failed, faults.values(), strict=True):
        assert frame["error"].startswith(f"raw/{frame['id']}.")
        assert words in f"{frame['error']} {frame['hint']}"
        assert frame["error"] in said
    assert "9 of 100 frames failed" in said


def test_a_bad_frame_of_a_stack_leaves_the_others_their_numbers():
    put("a.npz", {"boxes": BOXES.repeat(3, 0), "scores": np.concatenate([toy_scores(0) * n for n in (1, np.nan, 1)])})
    assert 'frame "a-1"' in postprocess("a.npz", "--output", "out", "--format", "detection-output", status=1).stderr
    assert [line["id"] for line in parse_lines(Path("out/detections.jsonl").read_text())] == ["a-0", "a-2"]
    rows = np.load("out/detection-output/a.npy")[0, 0]
    assert rows[rows[:, 2] > 0, 0].tolist() == [0, 2]


def test_a_frame_without_a_size_fails_and_one_without_a_photo_is_reported():
    write_frames(3)
    os.mkdir("photos")
    Image.new("RGB", (256, 64)).save("photos/0.png")
    put("sizes.json", '{"1": {"width": 128, "height": 32}}')
    said = postprocess("raw", "--images", "photos", "--sizes", "sizes.json", "--output", "out", status=1).stderr
    lines = parse_lines(Path("out/detections.jsonl").read_text())
    assert [line["detections"][0]["box"] for line in lines] == [[2, 2, 22, 22], [30, 5, 50, 20]]
    assert 'no size for "2"' in said
    assert "no photo to annotate for 1 frame" in said
    assert os.listdir("out/annotated") == ["0.jpg"]


@pytest.mark.parametrize("count", [1, 50])
def test_a_config_that_fits_no_frame_gives_one_message_and_spares_earlier_results(count):
    write_frames(count)
    postprocess("raw", "--output", "out")
    earlier = contents("out")
    said = postprocess("raw", "--output", "out", "--overwrite", "--set", "tensors.scores.layout=CN", status=2).stderr
    assert [line.partition(":")[0] for line in said.splitlines()] == ["error", "hint"]
    assert contents("out") == earlier


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["raw"], "--output"),
        (["--output=out"], "there is no input"),
        (["nowhere", "--output=out"], "nowhere: there is no such file"),
        (["raw", "--output=toy.yaml"], "this is a file"),
        (["raw", "--output=out", "--annotate"], "no photos"),
        (["raw", "--output=out", "--resume", "--overwrite"], "give one of them"),
        (["raw", "--output=out", "--shard=0/2"], "from 1 to N"),
        (["raw", "--output=out", "--format=cvs"], "csv"),
        (["raw", "--output=-", "--format=csv"], "writes no file"),
    ],
)
def test_an_unusable_call_writes_nothing(arguments, words):
    write_frames(1)
    assert words in postprocess(*arguments, status=2).stderr
    assert sorted(os.listdir()) == ["raw", "toy.yaml"]


def test_labels_and_scores_that_look_wrong_get_one_warning_each():
    run_on = ["postprocess", "--config", ROOT / "configs/ssd_fast.yaml", "--output", "-", "--quiet"]
    assert run(*run_on).stderr == ""
    said = run(*run_on, "--set", "scores.activation=sigmoid", "--set", "model.labels=voc").stderr
    assert said.count("there are 20 labels") == said.count("doctor") == 1


def test_frames_with_another_class_count_get_a_warning():
    write_frames(70)
    put("raw/66.scores.npy", toy_scores(66)[..., :1])
    assert '(1 in "66", 2 in "0")' in postprocess("raw", "--output", "out", "--quiet").stderr


@posix_only
def test_awkward_names_stay_ids_and_stay_inside_the_folder():
    ids = ["-x", "=1+1", 'a"b\\c', "犬 1"]
    for frame_id in [*ids, os.fsdecode(b"\xff")]:
        put(f"raw/{frame_id}.npz", {"boxes": BOXES, "scores": toy_scores(0)})
    assert [line["id"] for line in streamed("raw")][:4] == ids
    postprocess("raw", "--output", "out", *EVERY_FORMAT)
    assert len(os.listdir("out/tflite")) == len(os.listdir("out/yolo")) == 5
    assert sorted(os.listdir()) == ["out", "raw", "toy.yaml"]


def test_a_closed_pipe_ends_quietly():
    write_frames(1000)  # more than a pipe holds
    with start("raw", "--output", "-", "--quiet", stdout=subprocess.PIPE) as process:
        assert parse_lines(process.stdout.readline()) == [toy_line(0, 0)]
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no device that is always full")
def test_a_full_standard_output_gives_one_message():
    write_frames(1)
    with open("/dev/full", "w") as full, start("raw", "--output", "-", "--quiet", stdout=full) as process:
        said = process.stderr.read()
    assert said == "error: standard output: the results cannot be written: No space left on device.\n"
    assert process.returncode == 2
