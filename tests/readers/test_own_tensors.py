"""An operator's tensors that postprocess wrote are read with that run's labels, letterbox and ids."""

import json
import shutil

import numpy as np
import pytest

from detcli.frames.results import read_results

from tests.support import SAMPLES, run

IDS = ["12:30:05", "50%2F"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    for frame in IDS:
        for name in ("boxes", "scores"):
            shutil.copy(SAMPLES / "ssd" / f"coffee.{name}.npy", folder / f"{frame}.{name}.npy")
    (folder / "sizes.json").write_text(json.dumps({frame: {"width": 600, "height": 400} for frame in IDS}))
    options = ["--set", "model.resize=letterbox", "--sizes", "sizes.json", "--output", "out"]
    formats = ["--format", "tflite", "--format", "detection-output", "--format", "coco"]
    run("postprocess", "--config", "ssd-mobilenet-v1", ".", *options, *formats, cwd=folder)
    return folder


@pytest.mark.parametrize("format", ["tflite", "detection-output"])
def test_they_give_the_run_s_own_results(folder, format):
    exact = ["--sizes", "sizes.json", "--min-iou", "0.999", "--min-match", "1"]
    for other in ("out", "out/detections.coco.json"):
        run("compare", other, f"out/{format}", *exact, cwd=folder)
    exported = run("export", f"out/{format}", "--format", "coco", "--output", "-", *exact[:2], cwd=folder).stdout
    found, expected = (
        sorted((row["image_id"], row["category_id"], row["score"], row["bbox"]) for row in json.loads(text))
        for text in (exported, (folder / "out" / "detections.coco.json").read_text())
    )
    assert [row[:3] for row in found] == [row[:3] for row in expected]
    np.testing.assert_allclose([row[3] for row in found], [row[3] for row in expected], atol=1e-3)


def test_export_warns_of_a_letterbox_that_it_cannot_undo(folder):
    assert "letterbox" in run("export", "out/tflite", "--format", "csv", "--output", "-", cwd=folder).stderr


def test_a_device_s_folder_keeps_its_names_beside_any_run_json(folder, tmp_path):
    shutil.copytree(folder / "out" / "tflite", tmp_path / "tflite")
    (tmp_path / "run.json").write_text('{"board": 7}')
    assert [frame.id for frame in read_results(tmp_path / "tflite")] == ["12%3A30%3A05", "50%252F"]
