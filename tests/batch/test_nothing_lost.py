"""Earlier results, stopped runs and rival runs."""

import os
import shutil
import subprocess
import sys
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import pytest
from PIL import Image

from detcli.batch.folder import ResultFolder
from detcli.batch.job import Job
from detcli.config.loading import load_config

from tests.support import posix_only, run
from tests.support.batches import contents, held_at, limited, postprocess, put, toy_scores, write_frames

FORMATS = ["--format=coco", "--format=csv", "--format=yolo"]
JOB = ["raw", "--jobs=1", *FORMATS]
PICTURES = ["--images=photos", "--format=tflite", "--format=detection-output"]


def write_photos(frames):
    os.mkdir("photos")
    for number in range(frames):
        Image.new("RGB", (96, 48), (number, 90, 90)).save(f"photos/{number}.png")


def killed_run(*arguments):
    with held_at("50", *JOB, "--output=out", *arguments) as process:
        process.kill()
        process.wait()


def test_earlier_results_are_refused_with_the_ways_out():
    write_frames(2)
    postprocess("raw", "--output=out")
    earlier = contents("out")
    said = postprocess("raw", "--output=out", status=2).stderr
    assert all(way in said for way in ("--overwrite", "--resume", "--output - >> all.jsonl"))
    assert contents("out") == earlier


def test_overwrite_removes_only_what_the_earlier_run_wrote():
    write_frames(3)
    write_photos(3)
    postprocess(*JOB, *PICTURES, "--output=out")
    mine = {"notes.txt": b"a", "annotated/best.jpg": b"b", "yolo/classes.txt": b"c"}
    for name, data in mine.items():
        put(f"out/{name}", data)
    for folder in ("out", "fresh"):
        postprocess("raw/1.*", "--images=photos", "--set=output.image_format=png", "--output", folder, "--overwrite")
    assert contents("out") == contents("fresh") | mine | {"yolo": False}


def test_a_file_that_no_run_wrote_is_not_replaced_unasked():
    write_frames(1)
    put("out/detections.csv", "mine")
    postprocess(*JOB, "--output=out", status=2)
    put("other/run.json", '{"mine": 1}')
    postprocess(*JOB, "--output=other", "--overwrite", status=2)
    assert contents("out") | contents("other") == {"detections.csv": b"mine", "run.json": b'{"mine": 1}'}


def test_results_never_go_over_an_input():
    write_frames(1)
    write_photos(1)
    postprocess("raw", "--images=photos", "--output=out")
    earlier = contents("out")
    assert "is an input" in postprocess("raw", "--images=out/annotated", "--output=out", "--overwrite", status=2).stderr
    assert contents("out") == earlier


@pytest.mark.parametrize("folder", ["raw", "raw/out"])
def test_results_among_the_inputs_are_not_taken_for_tensors(folder):
    write_frames(2)
    job = [*JOB, "--format=tflite", "--set", "input.image_size={width: 640, height: 320}", "--output", folder]
    postprocess(*job)
    first = contents("raw")
    assert postprocess(*job, "--overwrite", "--quiet").stderr == ""
    assert contents("raw") == first


@pytest.mark.parametrize(
    ("stop", "status", "more"), [("interrupt", 130, []), ("kill", 1 if os.name == "nt" else -9, PICTURES)]
)
def test_a_stopped_run_resumes_to_the_same_bytes(stop, status, more):
    write_frames(64)
    write_photos(64)
    put("raw/3.scores.npy", b"broken")
    postprocess(*JOB, *more, "--output=whole", status=1)
    with held_at("50", *JOB, *more, "--output=out") as process:
        process.kill() if stop == "kill" else put("interrupt", "")
        process.wait(60)
    assert process.returncode == status
    assert "Traceback" not in process.stderr_text
    assert os.listdir("out") == ["detcli-unfinished"]
    assert "--resume" in postprocess(*JOB, *more, "--output=out", status=2).stderr
    assert "--resume" in run("export", "out", "--format=csv", "--output=all.csv", status=2).stderr
    said = postprocess(*JOB, *more, "--output=out", "--resume", "--jobs=3", status=1).stderr
    assert "continuing, with 47 frames done" in said
    assert contents("out") == contents("whole")


@pytest.mark.parametrize("name", ["lines", "log"])
def test_a_torn_or_zeroed_journal_is_cut_back(name):
    write_frames(64)
    postprocess(*JOB, "--output=whole")
    killed_run()
    data = Path("out/detcli-unfinished", name).read_bytes()
    put(f"out/detcli-unfinished/{name}", data[:-200] + bytes(200))
    postprocess(*JOB, "--output=out", "--resume")
    assert contents("out") == contents("whole")


def test_a_killed_overwrite_leaves_the_earlier_results():
    write_frames(64)
    postprocess(*JOB, "--output=out")
    earlier = contents("out")
    killed_run("--overwrite", "--set=nms.score_threshold=0.9")
    assert contents("out").items() > earlier.items()


def test_a_stop_at_any_step_of_moving_the_files_into_place_is_made_good(monkeypatch):
    write_frames(2)
    write_photos(2)
    settings = {"input.path": "raw", "input.images": "photos", "output.formats": ["yolo", "csv"]}

    def finish(folder, mode, **more):
        job = Job(load_config("toy.yaml", settings | {"output.path": folder} | more))
        with closing(ResultFolder(job, mode)) as results:
            for chunk in job.chunks[results.done :]:
                results.add(outcome := job.worker.process(chunk))
                results.tally.add(outcome.tally)
            results.finish(results.tally)

    def stopping(call, steps):
        def step(*arguments, **options):
            if next(steps) <= 0:
                raise KeyboardInterrupt
            return call(*arguments, **options)

        return step

    finish("whole", "new")
    finish("earlier", "new", **{"output.formats": ["coco", "yolo"], "output.image_format": "png"})
    put("earlier/yolo/mine.txt", "mine")
    for allowed in count():
        shutil.copytree("earlier", folder := f"out{allowed}")
        steps = count(allowed, -1)
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            for name in ("replace", "rename", "unlink", "rmdir"):
                patch.setattr(os, name, stopping(getattr(os, name), steps))
            finish(folder, "overwrite")
            break
        finish(folder, "resume")
        assert contents(folder) == contents("whole") | {"yolo/mine.txt": b"mine"}, allowed
    assert allowed > 20


@posix_only
@pytest.mark.parametrize("room", [100, 5000])
def test_a_file_size_limit_is_a_clear_stop_that_resumes(room):
    write_frames(64)
    postprocess(*JOB, "--output=whole")
    said = postprocess(*JOB, "--output=out", status=2, **limited("FSIZE", room)).stderr
    assert "cannot be written" in said
    assert os.listdir("out") == ["detcli-unfinished"]
    postprocess(*JOB, "--output=out", "--resume")
    assert contents("out") == contents("whole")


@pytest.mark.parametrize("more", [[], PICTURES], ids=["in the formats", "in the pictures"])
def test_a_full_disk_is_a_clear_stop_that_resumes(more):
    os.mkdir("disk")
    private = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mount = "mount -t tmpfs -o size=128k tmpfs disk"
    if not shutil.which("unshare") or subprocess.run([*private, mount], capture_output=True).returncode:
        pytest.skip("a small disk of the test's own cannot be made here")
    write_frames(64)
    write_photos(64)
    postprocess(*JOB, *more, "--output=whole")
    script = f'{mount}; "$@" || echo $?; ls disk/out; mount -o remount,size=9m disk; "$@" --resume; cp -r disk/out out'
    command = [sys.executable, "-m", "detcli", "postprocess", "--config=toy.yaml", *JOB, *more, "--output=disk/out"]
    done = subprocess.run([*private, script, "sh", *command], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["2", "detcli-unfinished"]
    assert "No space left on device" in done.stderr
    assert contents("out") == contents("whole")


@posix_only
def test_a_picture_that_is_cut_short_stops_the_run():
    write_frames(1)
    os.mkdir("photos")
    Image.effect_noise((200, 200), 80).save("photos/0.jpg", quality=5)  # its copy is small, and its picture is not
    said = postprocess("raw", "--images=photos", "--output=out", status=2, **limited("FSIZE", 10_000)).stderr
    assert "the results cannot be written: No space left" in said


@pytest.mark.parametrize("finished", [False, True])
def test_resume_refuses_a_changed_config_or_changed_inputs(finished):
    write_frames(64)
    put("names.txt", "cat\ndog\n")
    labels = "--set=model.labels=names.txt"
    postprocess(*JOB, labels, "--output=out") if finished else killed_run(labels)
    earlier = contents("out")

    def refusal(*arguments):
        return postprocess(*JOB, labels, *arguments, "--output=out", "--resume", status=2).stderr

    assert "in nms.iou_threshold." in refusal("--set=nms.iou_threshold=0.4")
    put("raw/64.scores.npy", toy_scores(0))
    assert "the set of inputs" in refusal()
    os.unlink("raw/64.scores.npy")
    put("raw/1.scores.npy", toy_scores(2))
    assert ("raw/1.scores.npy" if finished else '"0" to "3"') in refusal()
    put("names.txt", "dog\ncat\n")
    assert ("names.txt" if finished else "model.labels") in refusal()
    assert contents("out") == earlier


def test_resume_starts_a_new_run_and_leaves_a_finished_one():
    write_frames(3)
    put("raw/1.scores.npy", b"")
    postprocess(*JOB, "--output=out", "--resume", status=1)
    earlier = contents("out")
    assert "already finished" in postprocess(*JOB, "--output=out", "--resume", status=1).stderr
    assert contents("out") == earlier


def test_two_runs_cannot_write_the_same_files():
    write_frames(64)
    postprocess(*JOB, "--output=whole")
    with held_at("50", *JOB, "--output=out") as process:
        for way in ("--overwrite", "--resume"):
            assert "another run" in postprocess(*JOB, "--output=out", way, status=2).stderr
    assert process.returncode == 0
    assert contents("out") == contents("whole")
