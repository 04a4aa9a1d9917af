"""What a reference settles: NMS, class numbers and clipping, in each form in which references come."""

import json

import numpy as np
import pytest
from msgspec.structs import replace

from detcli import Postprocessor
from detcli.config.loading import build_config, override
from detcli.frames.results import FrameResult
from detcli.guess.numbers import roundest
from detcli.guess.reference.fit import fit_to_reference

from tests.support.references import Planted

YOLOX = {
    "model": {"input_size": "320x192", "resize": "letterbox_top_left"},
    "tensors": {"fused": {"name": "t0"}, "fields": ["boxes", "objectness", "scores"]},
    "anchors": {"type": "points", "strides": [8, 16, 32], "offset": 0},
    "decode": {"type": "grid"},
    "nms": {"method": "regular", "score_threshold": 0.3, "iou_threshold": 0.45},
}


def rewrite(planted, change):
    path = planted.folder / "reference.jsonl"
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for line in lines:
        for detection in line["detections"]:
            change(line, detection)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return lines


@pytest.mark.parametrize(("low", "high", "value"), [(0.43, 0.46, 0.45), (0.08, 0.13, 0.1), (97, 104, 100), (3, 3, 3)])
def test_roundest(low, high, value):
    assert roundest(low, high) == value


def test_a_config_that_agrees_is_left_alone(tmp_path):
    planted = Planted("yolox", tmp_path)
    assert fit_to_reference(build_config(YOLOX), planted.samples, planted.results).overrides == {}


@pytest.mark.parametrize(
    ("key", "wrong", "right"),
    [
        ("model.resize", "letterbox", "letterbox_top_left"),
        ("anchors.offset", 0.5, 0),
        ("scores.class_offset", 1, 0),
        ("scores.activation", "sigmoid", "none"),
        ("decode.format", "cycxhw", "cxcywh"),
    ],
)
def test_only_the_fault_is_changed(key, wrong, right, tmp_path):
    planted = Planted("yolox", tmp_path)
    assert fit_to_reference(build_config(YOLOX, {key: wrong}), planted.samples, planted.results).overrides == {
        key: right
    }


@pytest.mark.parametrize(
    "nms",
    [
        {"iou_threshold": 0.95},
        {"score_threshold": 0.002, "max_detections": 20},
        {"score_threshold": 0.001, "top_k": 200},
        {"score_threshold": 0.001, "detections_per_class": 10},
        {"score_threshold": 0.002, "method": "fast", "iou_threshold": 0.2},
        {"score_threshold": 0.002, "overlap": "iou_plus_one", "space": "image", "iou_threshold": 0.3},
        {"method": "weighted"},
        {"method": "soft", "decay": "gaussian", "score_threshold": 0.1},
        {"method": "matrix", "score_threshold": 0.1, "post_threshold": 0.1},
    ],
    ids=str,
)
def test_nms_settings_are_recovered(nms, tmp_path):
    """The reference is the engine's own, which other tests hold to the frameworks; what is tested is the way back."""
    planted, config = Planted("yolox", tmp_path), build_config(YOLOX)
    postprocess = Postprocessor(override(config, {"nms": nms}))
    reference = [
        FrameResult(each.id, each.width, each.height, "pixels", postprocess(sample.tensors, each.size))
        for sample, each in zip(planted.samples, planted.results, strict=True)
    ]
    fit = fit_to_reference(config, planted.samples, reference)
    assert (fit.agreement.lost, fit.agreement.new) == (0, 0)
    assert fit.agreement.ious.min() > 0.999
    for key in nms.keys() - {"score_threshold"}:
        assert getattr(fit.config.nms, key) == nms[key]


def test_clipped_whole_pixels_and_rounded_scores(tmp_path):
    planted = Planted("yolov5-heads-5d", tmp_path, frames=12)

    def roughen(line, detection):
        corner = (line["width"], line["height"]) * 2
        detection["box"] = np.rint(np.clip(detection["box"], 0, corner)).tolist()
        detection["score"] = round(detection["score"], 3)

    rewrite(planted, roughen)
    agreement = planted.agreement(planted.guess(reference=True))
    assert agreement.rate == 1
    assert agreement.ious.mean() > 0.97


def test_a_normalised_reference(tmp_path):
    planted = Planted("efficientdet-heads", tmp_path)

    def normalise(line, detection):
        line["unit"] = "normalized"
        detection["box"] = (np.array(detection["box"]) / ((line["width"], line["height"]) * 2)).tolist()

    rewrite(planted, normalise)
    assert planted.agreement(planted.guess(reference=True)).ious.min() > 0.999


def test_coco_results_with_cocos_categories(tmp_path):
    planted = Planted("yolov8", tmp_path, classes=80)
    categories = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
    entries = []

    def collect(line, found):
        x1, y1, x2, y2 = found["box"]
        entry = {
            "image_id": line["id"],
            "category_id": categories[found["class_id"]],
            "score": round(found["score"], 5),
        }
        entries.append(entry | {"bbox": np.round([x1, y1, x2 - x1, y2 - y1], 3).tolist()})

    rewrite(planted, collect)
    (tmp_path / "reference.jsonl").write_text(json.dumps(entries))
    config = planted.guess(reference=True)
    assert (config.model.labels, config.scores.class_offset) == ("coco80", 0)
    assert planted.agreement(config).rate == 1


def test_class_groups_give_way_to_a_reference_without_them(tmp_path):
    planted = Planted("yolox", tmp_path)
    grouped = build_config(YOLOX, {"nms.groups": [[0, 1]], "nms.iou_threshold": 0.99})
    fit = fit_to_reference(grouped, planted.samples, planted.results)
    assert (fit.before.rate < 0.5, fit.agreement.rate) == (True, 1)


def test_a_crowded_reference_is_solved_from_its_best_boxes(tmp_path):
    """Only a few hundred of a frame's boxes are compared with each other, however many there are."""
    planted, crowded = Planted("yolox", tmp_path, frames=2), build_config(YOLOX, {"nms.score_threshold": 1e-4})
    results = [
        replace(result, detections=Postprocessor(crowded)(sample.tensors, result.size))
        for sample, result in zip(planted.samples, planted.results, strict=True)
    ]
    assert min(len(result.detections) for result in results) > 300
    fit = fit_to_reference(override(crowded, {"nms.iou_threshold": 0.2}), planted.samples, results)
    assert fit.overrides == {"nms.iou_threshold": 0.45}
