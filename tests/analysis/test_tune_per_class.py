import json

import numpy as np
import pytest

from detcli import load_config

from tests.support import call
from tests.support.questions import write_json

pytest.importorskip("hotcoco")

CONFIG = """
model: {input_size: 1000x100, labels: [cat, dog, owl]}
tensors: {boxes: {name: boxes}, scores: {name: scores}}
decode: {type: decoded, format: xyxy}
nms: {method: regular, score_threshold: 0.5, iou_threshold: 0.5}
"""
# Each is a class, a score and whether an object is there. Cats need a higher threshold than 0.5, and dogs a lower one.
USUAL = [(0, 0.9, True), (0, 0.7, False), (1, 0.4, True), (1, 0.3, False), (1, 0.25, True), (1, 0.05, False)]


def tuned(folder, frames, *options):
    annotations = []
    for frame, rows in enumerate(frames):
        boxes = np.array([[100 * row, 0, 100 * row + 50, 50] for row in range(len(rows))], np.float32)
        scores = np.zeros((len(rows), 3), np.float32)
        for row, (class_id, score, real) in enumerate(rows):
            scores[row, class_id] = score
            annotations += [{"image_id": frame, "category_id": class_id, "bbox": [100 * row, 0, 50, 50]}] * real
        np.savez(folder / f"{frame}.npz", boxes=boxes, scores=scores)
    truth = {
        "images": [{"id": frame, "width": 1000, "height": 100} for frame in range(len(frames))],
        "categories": [{"id": at, "name": name} for at, name in enumerate(["cat", "dog", "owl"])],
        "annotations": annotations,
    }
    (folder / "config.yaml").write_text(CONFIG)
    question = ["-c", folder / "config.yaml", "--annotations", write_json(folder / "truth.json", truth)]
    return call("tune", folder / "*.npz", *question, "--per-class", *options)


def test_each_class_gets_its_own_threshold_and_a_rare_one_none(tmp_path):
    frames = [USUAL] * 9 + [[*USUAL, (2, 0.2, True)]]
    report = json.loads(tuned(tmp_path, frames, "--json", "-o", tmp_path / "tuned.yaml").stdout)
    assert [(each["label"], each["status"]) for each in report["classes"]] == [
        ("dog", "tuned"),
        ("cat", "tuned"),
        ("owl", "too few objects"),
    ]
    written = load_config(tmp_path / "tuned.yaml").nms
    assert (written.score_threshold, written.class_thresholds) == (0.5, {"cat": 0.8, "dog": 0.15})
    # Of the 30 cats and dogs, 10 are found among 20 detections, and then all among 40. The owl is never found.
    assert (report["baseline"]["f1"], report["held_out"]["f1"]) == pytest.approx((20 / 50, 60 / 70))
    assert report["held_out"]["gain"] == pytest.approx(60 / 70 - 20 / 50)
    assert report["held_out"]["f1_all_classes"] == pytest.approx(60 / 71)


def test_a_stated_precision(tmp_path):
    report = json.loads(
        tuned(tmp_path, [[*USUAL, (2, 0.9, False), (2, 0.8, True)]] * 10, "--precision", 0.9, "--json").stdout
    )
    assert report["set"] == {"nms.class_thresholds": {"cat": 0.8, "dog": 0.35}}
    assert report["classes"][2]["status"] == "precision not reached"


def test_a_threshold_that_fits_one_frame_gains_nothing_on_the_others(tmp_path):
    frames = [[(0, 0.9, True)]] * 4 + [[(0, 0.9, True), (0, 0.3, True)]]
    frames[0] = [(0, 0.9, True), (0, 0.28, False)]
    report = json.loads(tuned(tmp_path, frames, "--min-objects", 3, "--json", "-o", tmp_path / "tuned.yaml").stdout)
    assert report["best"]["f1"] == 1
    assert report["held_out"]["gain"] == pytest.approx(10 / 12 - 10 / 11)
    assert report["keeps_own"]
    assert load_config(tmp_path / "tuned.yaml").nms == load_config(tmp_path / "config.yaml").nms


def test_a_weak_box_that_spoils_a_merged_one(tmp_path):
    """Below 0.2, a large weak box joins the cat's and makes it too large. Above 0.6, a false cat goes."""
    boxes = np.array([[10, 10, 30, 30], [5, 5, 95, 95], [150, 10, 170, 30]], np.float32)
    for frame in range(5):
        np.savez(tmp_path / f"{frame}.npz", boxes=boxes[None], scores=np.float32([[[0.92], [0.19], [0.57]]]))
    truth = {
        "images": [{"id": frame, "width": 200, "height": 200} for frame in range(5)],
        "categories": [{"id": 0, "name": "cat"}],
        "annotations": [{"image_id": frame, "category_id": 0, "bbox": [10, 10, 20, 20]} for frame in range(5)],
    }
    config = CONFIG.replace("1000x100", "200x200").replace(", dog, owl", "") + "tiles: {size: 200, match: ios}\n"
    (tmp_path / "config.yaml").write_text(config + "input: {image_size: 200x200}")
    question = ["-c", tmp_path / "config.yaml", "--annotations", write_json(tmp_path / "truth.json", truth)]
    report = json.loads(call("tune", tmp_path / "*.npz", *question, "--per-class", "--min-objects", 1, "--json").stdout)
    assert (report["classes"][0]["status"], report["set"]) == ("tuned", {"nms.class_thresholds": {"cat": 0.9}})
    assert (report["baseline"]["f1"], report["best"]["f1"], report["keeps_own"]) == (pytest.approx(2 / 3), 1, False)


def test_a_class_that_a_real_run_makes_worse_keeps_its_threshold(tmp_path):
    """With one detection a frame, the user's threshold for dogs lets the cat through; a lower one takes its place."""
    frames = [[(1, 0.8, True), (0, 0.7, True)], [(0, 0.6, True), (1, 0.7, False)], [(1, 0.65, True)]] * 5
    own = ["--set", "nms.max_detections=1", "--set", "nms.class_thresholds={dog: 0.95}"]
    report = json.loads(tuned(tmp_path, frames, *own, "--json", "-o", tmp_path / "tuned.yaml").stdout)
    assert {each["label"]: each["status"] for each in report["classes"]} == {"cat": "yours is better", "dog": "tuned"}
    # Ten cats were found and nothing else; now ten dogs are, with five false ones.
    assert (report["baseline"]["f1_all_classes"], report["best"]["f1_all_classes"]) == pytest.approx((20 / 30, 20 / 35))
    assert load_config(tmp_path / "tuned.yaml").nms.class_thresholds == {"dog": 0.95}


def test_the_table_and_a_single_frame(tmp_path):
    done = tuned(tmp_path, [USUAL], "--min-objects", 2)
    assert "fewer than 2 objects keep your threshold (1 of them" in done.stdout
    assert "none can be held out" in done.stdout


def test_options_that_do_not_go_together(tmp_path):
    question = ["tune", "-c", "yolox", "--annotations", "none.json"]
    assert "add --per-class" in call(*question, "--precision", 0.9, status=2).stderr
    assert "keeps the config's NMS" in call(*question, "--per-class", "--method", "fast", status=2).stderr
