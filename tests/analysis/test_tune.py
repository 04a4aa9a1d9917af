import json
import shutil

import numpy as np
import pytest

from detcli import DetcliError, load_config
from detcli.analysis.evaluate.truth import GroundTruth
from detcli.analysis.tune import sweep
from detcli.analysis.tune.choice import tune
from detcli.analysis.tune.grid import choose_methods, make_grid, overrides_for
from detcli.config.loading import build_config

from tests.support import CASES, ROOT, SAMPLES, call, needs_cases, run
from tests.support.questions import ANNOTATIONS, FAST, REGULAR, SIZES, ssd_results, write_json

pytest.importorskip("hotcoco")


def test_the_sweep_holds_what_each_setting_really_gives(tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "_BLOCK_FRAMES", 2)
    own = {"nms.max_classes_per_detection": 2}
    config = load_config(FAST, own)
    grid = make_grid(config.nms, choose_methods(config, ()))
    assert len(set(map(repr, grid))) == len(grid) >= 100
    grid = grid[:3] + grid[-60:]
    swept = sweep.Sweep(config, grid, GroundTruth(str(ANNOTATIONS)), str(tmp_path))
    swept.run(lambda _: None)
    assert list(swept.images.values()) == list(SIZES)
    for index in range(0, len(grid), 2):
        expected = ssd_results(FAST, own | overrides_for(grid[index], config.nms)).values()
        assert np.array_equal(swept.rows(index)["xyxy"], np.concatenate([one.xyxy for one in expected]))


@pytest.mark.parametrize(
    ("preset", "own", "left_out"), [("yolov8-obb", "yolact", "weighted"), ("yolo26", "none", "yolact")]
)
def test_every_setting_suits_the_detector_and_its_own_method_is_varied(preset, own, left_out):
    config = load_config(preset)
    grid = make_grid(config.nms, choose_methods(config, ()))
    assert left_out not in {nms.method for nms in grid}
    assert {nms.score_threshold for nms in grid if nms.method == own} == {0.25, 0.3, 0.05, 0.01, 0.001}


def test_weighted_nms_is_refused_for_rotated_boxes():
    with pytest.raises(DetcliError, match="cannot average rotated boxes"):
        choose_methods(load_config("yolov8-obb"), ["weighted"])


def tuned(tmp_path, second_is_real):
    """Each frame has two boxes at an IoU of 0.62, and then a lone true one. Only a threshold over that keeps both."""
    boxes = np.array([[0, 0, 81, 50], [19, 0, 100, 50], [120, 0, 190, 50]], np.float32)
    annotations = []
    for frame, real in enumerate(second_is_real):
        np.savez(tmp_path / f"{frame}.npz", boxes=boxes, scores=np.array([[0.9], [0.8], [0.7]], np.float32))
        annotations += [
            {"image_id": frame, "category_id": 0, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for x1, y1, x2, y2 in boxes[[True, real, True]].tolist()
        ]
    images = [{"id": frame, "width": 200, "height": 100} for frame in range(len(second_is_real))]
    path = write_json(tmp_path / "truth.txt", {"images": images, "annotations": annotations, "categories": [{"id": 0}]})
    tree = {
        "model": {"input_size": {"width": 200, "height": 100}},
        "tensors": {"boxes": {"name": "boxes"}, "scores": {"name": "scores"}},
        "decode": {"type": "decoded", "format": "xyxy"},
        "nms": {"method": "regular", "score_threshold": 0.3, "iou_threshold": 0.5},
        "input": {"path": str(tmp_path / "*.npz")},
    }
    return tune(build_config(tree), GroundTruth(str(path)), ["regular"], lambda _: None)


def test_a_gain_that_every_frame_shares_holds_out(tmp_path):
    tuning = tuned(tmp_path, [True] * 5)
    assert (tuning.best.iou_threshold, tuning.best.AP) == (0.65, pytest.approx(1))
    assert pytest.approx(67 / 101) == tuning.baseline.AP  # a recall of 2/3
    assert (tuning.held_out.AP, tuning.held_out.gain) == pytest.approx((1, 34 / 101))
    assert (tuning.best.best_f1, tuning.best.best_f1_threshold) == pytest.approx((1, 0.7))


def test_a_gain_that_rests_on_one_frame_does_not(tmp_path):
    tuning = tuned(tmp_path, [True, False])
    assert tuning.best.AP > tuning.baseline.AP + 0.05
    assert tuning.held_out.gain < 0
    assert tuning.keeps_own


def test_a_method_that_is_worse_than_the_users_is_not_written(tmp_path):
    question = ["tune", "-c", REGULAR, "--annotations", ANNOTATIONS, "--method", "none", "-o", tmp_path / "tuned.yaml"]
    assert "--set nms.method=none" in call(*question, status=1).stderr
    assert not (tmp_path / "tuned.yaml").exists()
    call(*question, "--set", "nms.method=none")
    assert load_config(tmp_path / "tuned.yaml").nms.method == "none"


def test_one_frame_leaves_none_to_hold_out(tmp_path):
    assert tuned(tmp_path, [True]).held_out is None


def test_the_written_config_gives_the_winners_ap_from_anywhere(tmp_path):
    project = tmp_path / "project"
    shutil.copytree(SAMPLES / "ssd", project / "sample_data" / "ssd")
    (project / "configs").mkdir()
    shutil.copy(FAST, project / "configs")
    question = ["tune", "-c", "configs/ssd_fast.yaml", "--annotations", ANNOTATIONS, "--method", "Regular", "--json"]
    question += ["--set", "input.images=null", "--set", "nms.top_k=50", "--set", "nms.detections_per_class=null"]
    report = json.loads(run(*question, "--output", "best/tuned.yaml", cwd=project).stdout)
    assert report["best"]["method"] == "regular"
    assert "extends: ../configs/ssd_fast.yaml" in (project / "best" / "tuned.yaml").read_text()
    assert "--overwrite" in run(*question, "--output", "best/tuned.yaml", cwd=project, status=2).stderr

    moved = project.rename(tmp_path / "moved")
    written = load_config(moved / "best" / "tuned.yaml")
    assert (written.nms.top_k, written.nms.detections_per_class) == (50, None)
    run("postprocess", "--config", moved / "best" / "tuned.yaml", "--output", tmp_path / "out", cwd=ROOT)
    scored = json.loads(run("eval", tmp_path / "out", "--annotations", ANNOTATIONS, "--json").stdout)
    assert scored["AP"] == pytest.approx(report["best"]["AP"])

    again = ["tune", "-c", "best/tuned.yaml", "--annotations", ANNOTATIONS, "--overwrite"]
    assert "own inputs" in run(*again, "--output", "configs/ssd_fast.yaml", cwd=moved, status=2).stderr


@needs_cases
def test_the_real_case(tmp_path):
    raw, annotations = CASES / "ssd-mobilenet-v1" / "raw", CASES / "coco" / "annotations.json"
    question = ["tune", "--config", "ssd-mobilenet-v1", raw, "--annotations", annotations]
    report = json.loads(run(*question, "--output", tmp_path / "best.yaml", "--json").stdout)
    assert report["baseline"]["AP"] == pytest.approx(0.17371, abs=1e-4)
    assert len(report["settings"]) >= 100
    assert report["held_out"]["gain"] >= 0.02
    run("postprocess", "--config", tmp_path / "best.yaml", "--output", tmp_path / "out")
    assert json.loads(run("eval", tmp_path / "out", "--annotations", annotations, "--json").stdout)["AP"] >= 0.205


def test_bad_frames_are_named_and_left_out(tmp_path):
    dump = shutil.copytree(SAMPLES / "ssd", tmp_path / "dump")
    (dump / "astronaut.scores.npy").write_bytes(b"cut short")
    np.save(dump / "coffee.scores.npy", np.full((1, 1917, 91), np.nan, np.float32))
    options = ["--config", FAST, "--annotations", ANNOTATIONS, "--method", "fast", "--json"]
    done = run("tune", dump, *options, "--output", tmp_path / "tuned.yaml", status=1)
    report = json.loads(done.stdout)
    assert [frame["id"] for frame in report["failed"]] == ["astronaut", "coffee"]
    assert 'frame "coffee" is skipped' in done.stderr
    assert (tmp_path / "tuned.yaml").exists()
    good = json.loads(run("tune", dump / "c[ah]*", dump / "rocket*", *options).stdout)
    assert (report["frames"], report["best"]["AP"]) == (3, good["best"]["AP"])
    assert "NaN" in run("tune", dump / "coffee*", *options, status=2).stderr
