"""What earlier releases wrote still opens and exports. data/released/README.md says how it was made."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support import SAMPLES, call
from tests.support.batches import contents
from tests.support.tiny_models import write_onnx_detector, write_photo

RELEASES = Path(__file__).parent / "data" / "released"
JOB = ["postprocess", "--config=model.yaml", "--no-annotate", "--format=coco"]
RESULTS = {"jsonl": "detections.jsonl", "coco": "detections.coco.json"}


@pytest.fixture(params=["0.1.0", "0.2.0"])
def released(request):
    """Put a release's files beside their inputs, and give the folder that they came from."""
    shutil.copytree(RELEASES / request.param, ".", dirs_exist_ok=True)
    for path in [*SAMPLES.glob("ssd/*"), *SAMPLES.glob("photos/*"), SAMPLES / "annotations.json"]:
        copy = path.relative_to(SAMPLES)
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(path, copy)
        os.utime(copy, (1700000000, 1700000000))
    return RELEASES / request.param


def assert_released_results(folder, released):
    for format, name in RESULTS.items():
        call("export", folder, "--format", format, "--output", f"exported/{name}", "--overwrite")
        assert Path("exported", name).read_bytes() == (released / "finished" / name).read_bytes()


def test_the_config_gives_the_same_results_in_place_of_the_old(released):
    call(*JOB, "--output=finished", "--overwrite")
    assert_released_results("finished", released)


@pytest.mark.parametrize(("folder", "more"), [("finished", []), ("shards", ["--shard=2/2"])])
def test_a_finished_folder_exports_and_needs_no_more_work(released, folder, more):
    assert_released_results(folder, released)
    assert "already finished" in call(*JOB, *more, "--output", folder, "--resume").stderr
    assert contents(folder) == contents(released / folder)


def test_old_and_new_shards_join(released):
    call(*JOB, "--output=shards", "--shard=2/2", "--overwrite")
    assert_released_results("shards", released)


@pytest.mark.parametrize("released", ["0.2.0"], indirect=True)
def test_the_config_and_tensors_of_a_run_give_its_results_again(released):
    write_onnx_detector(Path("tiny.onnx"))
    write_photo(Path("squares/a.png"))
    write_photo(Path("squares/b.png"), blue=(96, 32, 128, 64))
    expected = (released / "run/detections.jsonl").read_text()
    assert call("postprocess", "--config=run/config.yaml", "--output=-").stdout == expected
    call("run", "tiny.onnx", "squares", "--config=run/config.yaml", "--output=run", "--overwrite")
    assert Path("run/detections.jsonl").read_text() == expected


@pytest.mark.parametrize("released", ["0.1.0"], indirect=True)
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda: shutil.copy2("ssd/camera.boxes.npy", "ssd/rocket.boxes.npy"), "does not match the inputs"),
        (lambda: os.truncate("finished/detections.jsonl", 0), "does not match the inputs"),
        (lambda: os.unlink("finished/detections.coco.json"), "detections.coco.json was removed"),
    ],
)
def test_a_finished_folder_is_checked_although_it_has_no_stamps(released, change, words):
    change()
    assert words in call(*JOB, "--output=finished", "--resume", status=2).stderr
