"""`init --tensors` as people run it, and models whose rows are their own choice."""

import json

import numpy as np
import pytest

from detcli import Postprocessor, Size
from detcli.config.loading import build_config
from detcli.config.schema import Input

from tests.support import SAMPLES, call, run
from tests.support.references import Planted, guess_config
from tests.support.synthetic import corners, logit


def test_init_then_postprocess_reproduces_the_reference(tmp_path):
    Planted("caffe-ssd-flat", tmp_path)
    given = ["--tensors", "raw", "--sizes", "sizes.json", "--reference", "reference.jsonl"]
    done = run("init", *given, "--output", "found/model.yaml", cwd=tmp_path, status=1)
    assert "36 of the reference's 36 detections" in done.stderr
    assert done.stderr.splitlines()[-1].startswith("doubtful: anchors: no reference box came from shape")
    run("postprocess", "--config", "found/model.yaml", "--output", "out", cwd=tmp_path)
    run("compare", "reference.jsonl", "out", "--min-match", "1", cwd=tmp_path)


def test_the_config_gives_evidence_and_marks(tmp_path):
    Planted("yolov8-heads", tmp_path)
    done = run("init", "--tensors", "raw", "--set", "nms.score_threshold=0.4", "--output", "a.yaml", cwd=tmp_path)
    text = (tmp_path / "a.yaml").read_text()
    for words in (
        "1,260 rows = 40x24 + 20x12 + 10x6",
        "mean IoU of 0.9",
        "CHECK: letterbox is assumed",
        "threshold: 0.4",
    ):
        assert words in text
    assert "model.resize" in done.stderr


def test_noise_is_refused_and_nothing_is_written(tmp_path):
    np.savez(tmp_path / "0.npz", a=np.random.default_rng(0).normal(size=(1, 8400, 85)))
    done = run("init", "--tensors", "0.npz", "--output", "a.yaml", cwd=tmp_path, status=2)
    assert "do not look like a detector's" in done.stderr
    assert not (tmp_path / "a.yaml").exists()


def test_a_reference_mends_a_preset(tmp_path):
    Planted("yolox", tmp_path, classes=80, resize="stretch")
    given = ["--tensors", "raw", "--input-size", "320x192", "--reference", "reference.jsonl"]
    run("init", "--preset", "yolox", *given, "--output", "a.yaml", cwd=tmp_path)
    text = (tmp_path / "a.yaml").read_text()
    assert "resize: stretch" in text
    assert "The reference changed model.resize" in text


def queries(random):
    """Return 100 boxes (normalised cxcywh), their scores and their classes; the first three are objects."""
    boxes = np.hstack([random.uniform(0.25, 0.75, (100, 2)), random.uniform(0.05, 0.4, (100, 2))])
    return boxes, np.append([0.95, 0.9, 0.85], random.uniform(0, 0.05, 97)), random.integers(7, size=100)


def as_detr(boxes, scores, classes):
    logits = np.full((100, 8), -12.0)
    logits[np.arange(100), classes], logits[:, -1] = logit(scores), 0
    return {"a": logits[None] + 4, "b": boxes[None]}


CHOSEN = {
    "detr": as_detr,
    "end to end": lambda boxes, scores, classes: {"a": np.column_stack([corners(boxes) * 640, scores, classes])[None]},
    "tflite's four": lambda boxes, scores, classes: {
        "a": scores[None],
        "b": corners(boxes)[None, :, [1, 0, 3, 2]],
        "c": np.array([100]),
        "d": classes[None],
    },
}


@pytest.mark.parametrize("reference", [False, True], ids=["alone", "reference"])
@pytest.mark.parametrize("name", CHOSEN)
def test_rows_that_the_model_chose(name, reference, tmp_path):
    random, lines = np.random.default_rng(0), []
    for frame in range(4):
        boxes, scores, classes = queries(random)
        tensors = {key: array.astype(np.float32) for key, array in CHOSEN[name](boxes, scores, classes).items()}
        np.savez(tmp_path / f"{frame}.npz", **tensors)
        rows = zip((corners(boxes[:3]) * 500).tolist(), scores.tolist(), classes.tolist(), strict=False)
        detections = [{"box": box, "score": score, "class_id": class_id} for box, score, class_id in rows]
        lines.append(
            json.dumps({"id": str(frame), "width": 500, "height": 500, "unit": "pixels", "detections": detections})
        )
    (path := tmp_path / "reference.jsonl").write_text("\n".join(lines))
    facts = {} if reference else {"model.input_size": "640x640"}
    draft = guess_config(facts, Input(path=(str(tmp_path / "*.npz"),)), str(path) if reference else None, [])
    config = build_config(draft.tree)
    found = Postprocessor(config)(tensors, Size(500, 500))
    assert config.nms.method == "none"
    np.testing.assert_allclose(found.xyxy, corners(boxes[:3]) * 500, atol=1e-3)
    assert found.class_ids.tolist() == classes[:3].tolist()


def test_the_json_has_each_note_with_its_code(tmp_path):
    report = json.loads(call("init", "--tensors", SAMPLES / "yolox", "-o", tmp_path / "a.yaml", "--json").stdout)
    notes = {(note["kind"], note["key"]): note for note in report["notes"]}
    assert notes["check", "nms"].items() >= {"code": "not_in_tensors", "message": report["check"]["nms"]}.items()
