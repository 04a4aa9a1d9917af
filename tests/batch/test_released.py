"""What version 0.1.0 wrote still opens, exports and resumes. data/released/README.md says how it was made."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support import SAMPLES, call
from tests.support.batches import contents

RELEASED = Path(__file__).parent / "data" / "released"
JOB = ["postprocess", "--config=model.yaml", "--no-annotate", "--format=coco"]
RESULTS = {"jsonl": "detections.jsonl", "coco": "detections.coco.json"}


@pytest.fixture(autouse=True)
def _beside_their_inputs():
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    for path in [*SAMPLES.glob("ssd/*"), *SAMPLES.glob("photos/*"), SAMPLES / "annotations.json"]:
        copy = path.relative_to(SAMPLES)
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(path, copy)
        os.utime(copy, (1700000000, 1700000000))


def assert_released_results(folder):
    for format, name in RESULTS.items():
        call("export", folder, "--format", format, "--output", f"exported/{name}", "--overwrite")
        assert Path("exported", name).read_bytes() == (RELEASED / "finished" / name).read_bytes()


def test_the_config_gives_the_same_results_in_place_of_the_old():
    call(*JOB, "--output=finished", "--overwrite")
    assert_released_results("finished")


@pytest.mark.parametrize(("folder", "more"), [("finished", []), ("shards", ["--shard=2/2"])])
def test_a_finished_folder_exports_and_needs_no_more_work(folder, more):
    assert_released_results(folder)
    assert "already finished" in call(*JOB, *more, "--output", folder, "--resume").stderr
    assert contents(folder) == contents(RELEASED / folder)


def test_old_and_new_shards_join():
    call(*JOB, "--output=shards", "--shard=2/2", "--overwrite")
    assert_released_results("shards")


def test_a_stopped_run_is_finished():
    assert "continuing, with 3 frames done" in call(*JOB, "--output=stopped", "--resume").stderr
    assert_released_results("stopped")
    assert "already finished" in call(*JOB, "--output=stopped", "--resume").stderr


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda: shutil.copy2("ssd/camera.boxes.npy", "ssd/rocket.boxes.npy"), "does not match the inputs"),
        (lambda: os.truncate("finished/detections.jsonl", 0), "does not match the inputs"),
        (lambda: os.unlink("finished/detections.coco.json"), "detections.coco.json was removed"),
    ],
)
def test_a_finished_folder_is_checked_although_it_has_no_stamps(change, words):
    change()
    assert words in call(*JOB, "--output=finished", "--resume", status=2).stderr
