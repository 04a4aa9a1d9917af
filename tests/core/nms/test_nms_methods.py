"""Each NMS option on a few boxes whose answer is worked by hand."""

import math
from contextlib import nullcontext

import numpy as np
import pytest

import detcli

from tests.support.boxes import detect, pairs

# LEFT and RIGHT share 60 of 140: an IoU of 3/7. FAR meets neither.
LEFT, RIGHT, FAR = [0, 0, 10, 10], [4, 0, 14, 10], [50, 50, 60, 60]
THREE_CLASSES = [[0.9, 0.6, 0], [0, 0.8, 0.7]]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [(0, 0), (1, 1), (1, 2)]),
        ({"multi_label": False}, [(0, 0), (1, 1)]),
        ({"class_agnostic": True}, [(0, 0)]),
        ({"method": "fast"}, [(0, 0)]),
        ({"method": "fast", "groups": [[0, 2]]}, [(0, 0), (1, 1)]),
        ({"groups": [[0, 2]]}, [(0, 0), (1, 1)]),
        ({"groups": [["cat", "Fox"]]}, [(0, 0), (1, 1)]),
        ({"classes": [2]}, [(1, 2)]),
        ({"classes": [2], "multi_label": False}, []),
        ({"class_thresholds": {"dog": 0.85}}, [(0, 0), (1, 2)]),
        ({"score_threshold": 0.95, "class_thresholds": {1: 0.5}}, [(1, 1)]),
        ({"method": "none"}, [(0, 0), (1, 1), (1, 2), (0, 1)]),
        ({"method": "none", "top_k": 1}, [(0, 0), (1, 1), (1, 2)]),
        ({"max_candidates": 2}, [(0, 0), (1, 1)]),
        ({"max_detections": 1}, [(0, 0)]),
    ],
)
def test_which_classes_compete(engine, settings, expected):
    labels = {"model.labels": ["cat", "dog", "fox"]}
    assert (
        pairs(detect(engine, [LEFT, RIGHT], THREE_CLASSES, overrides=labels, iou_threshold=0.4, **settings)) == expected
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": ["dgo"]}, 'did you mean "dog"'),
        ({"classes": [3]}, "classes 0 to 2"),
        ({"groups": [[0, 1], [1, 2]]}, "more than one group"),
    ],
)
def test_a_class_that_cannot_be_meant(engine, settings, message):
    with pytest.raises(detcli.DetcliError, match=message):
        detect(engine, [LEFT, RIGHT], THREE_CLASSES, overrides={"model.labels": ["cat", "dog", "fox"]}, **settings)


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        ({"overlap": "iou"}, 12 / 112),
        ({"overlap": "iou", "union_epsilon": 8}, 12 / 120),
        ({"overlap": "iou_plus_one"}, 20 / 136),
        ({"overlap": "ios"}, 12 / 24),
        ({"overlap": "ioc"}, 12 / 100),
        ({"overlap": "ioe"}, 12 / 130),
        ({"overlap": "diou", "beta": 2}, 12 / 112 - (25 / 269) ** 2),
        ({"overlap": "diou"}, 12 / 112 - 25 / 269),
    ],
)
def test_overlap_measures(engine, settings, value):
    boxes = [[7, 3, 13, 7], LEFT]  # 6 x 4, of which 3 x 4 lies in LEFT; the hull is 13 x 10 and the centres 5 apart
    assert len(detect(engine, boxes, [0.9, 0.8], iou_threshold=value + 1e-5, **settings)) == 2
    assert len(detect(engine, boxes, [0.9, 0.8], iou_threshold=value - 1e-5, **settings)) == 1


@pytest.mark.parametrize(("compat", "count"), [("tflite", 1), ("mediapipe", 1), ("caffe", 0), ("onnx", 0)])
def test_a_score_at_the_threshold(engine, compat, count):
    assert len(detect(engine, [LEFT], [0.3], compat, score_threshold=0.3)) == count


@pytest.mark.parametrize(("compat", "count"), [("onnx", 2), ("torchvision", 1)])
def test_an_overlap_of_three_tenths_at_the_limit(engine, compat, count):
    assert len(detcli.nms([[0, 0, 10, 1], [0, 0, 3, 1]], [0.9, 0.8], 0.3, compat=compat, engine=engine)) == count


@pytest.mark.parametrize(
    ("settings", "score"),
    [
        ({"method": "soft", "iou_threshold": 0.4}, 0.8 * 4 / 7),
        ({"method": "soft", "decay": "gaussian"}, 0.8 * math.exp(-((3 / 7) ** 2) / 0.5)),
        ({"method": "matrix"}, 0.8 * 4 / 7),
        ({"method": "matrix", "decay": "gaussian"}, 0.8 * math.exp(-((3 / 7) ** 2) * 2)),
    ],
)
def test_a_decayed_box_falls_behind_one_that_it_led(engine, settings, score):
    found = detect(engine, [LEFT, RIGHT, FAR], [0.9, 0.8, 0.7], **settings)
    assert found.anchors.tolist() == [0, 2, 1]
    assert found.scores.tolist() == pytest.approx([0.9, 0.7, score], rel=1e-6)


def test_weighted_nms_averages_and_keeps_the_leaders_score(engine):
    found = detect(engine, [LEFT, RIGHT, FAR], [0.75, 0.25, 0.5], method="weighted", iou_threshold=0.4)
    assert found.xyxy.tolist() == [[1, 0, 11, 10], FAR]
    assert found.scores.tolist() == [0.75, 0.5]


def test_a_head_that_has_chosen_its_classes(engine):
    fields = {"tensors.fields": ["boxes", "scores", "class_ids"], "tensors.fused": {"name": "output", "layout": "NC"}}
    postprocess = detcli.Postprocessor(detcli.load_config("yolov8", fields | {"decode.format": "xyxy"}), engine=engine)
    rows = np.float32([[*LEFT, 0.5, 17], [*LEFT, 0.9, 4], [*LEFT, 0.8, 4], [*FAR, 0.1, 0]])
    assert pairs(postprocess({"output": rows})) == [(1, 4), (0, 17)]
    rows[3, 5] = 0.5
    with pytest.raises(detcli.DetcliError, match=r"row 3 has the class id 0\.5"):
        postprocess({"output": rows})


def test_quantised_class_ids_are_rounded_and_minus_one_is_an_unused_row(engine):
    """With a scale of 0.3, the ids 17, 4 and -1 are stored as 17.1, 3.9 and -0.9."""
    roles = {role: {"name": role} for role in ("boxes", "scores", "class_ids")}
    tensors = {"boxes": np.float32([LEFT, FAR, FAR]), "scores": np.float32([[0.5], [0.8], [0.9]])}
    tensors["class_ids"] = np.int8([[57], [13], [-3]])

    def run(scale):
        roles["class_ids"]["quantization"] = {"scale": scale}
        config = detcli.load_config("yolov8", {"tensors": roles, "decode.format": "xyxy"})
        return detcli.Postprocessor(config, engine=engine)(tensors)

    assert pairs(run(0.3)) == [(1, 4), (0, 17)]
    with pytest.raises(detcli.DetcliError, match="too coarse"):
        run(2.5)


def test_logits_that_round_to_one_score_are_tied(engine):
    logits = [[20, 40], [30, 25]]  # every sigmoid is 1 in float32
    found = detect(engine, [LEFT, FAR], logits, overrides={"scores.activation": "sigmoid"}, method="fast")
    assert pairs(found) == [(0, 0), (1, 0)]


def test_box_nms_checks_its_input(engine):
    assert detcli.nms([], [], 0.5, engine=engine).tolist() == []
    options = {"score_threshold": 0.3, "max_detections": 1, "engine": engine}
    assert detcli.nms([LEFT, FAR, RIGHT], [0.2, 0.4, 0.5], 0.5, **options).tolist() == [2]
    for arguments, message in (
        (([LEFT], [0.5, 0.5], 0.5), r"\[1, 4\] and \[2\]"),
        (([LEFT, FAR], [0.5, np.nan], 0.5), "box 1"),
        (([LEFT], [0.5], 45), "iou_threshold"),
    ):
        with pytest.raises(detcli.DetcliError, match=message):
            detcli.nms(*arguments, engine=engine)


@pytest.mark.parametrize(("compat", "second"), [("openvino", 0.8), ("paddle", 0.8), ("caffe", 0.8 * (1 - 5 / 195))])
def test_matrix_nms_of_boxes_half_a_pixel_apart(engine, compat, second):
    boxes, settings = [[0, 0, 9, 9], [9.5, 0, 18.5, 9]], {"method": "matrix", "overlap": "iou_plus_one"}
    assert detect(engine, boxes, [[0.9], [0.8]], compat, **settings).scores[1] == pytest.approx(second)


@pytest.mark.parametrize("method", ["soft", "matrix"])
@pytest.mark.parametrize(
    ("score", "settings", "refused"),
    [(0.4, {}, False), (0.5, {}, True), (0.4, {"max_detections": 3}, True), (0.4, {"score_threshold": -1}, True)],
)
def test_a_box_that_overflows_is_an_error_only_if_it_could_be_a_result(method, score, settings, refused, engine):
    """RIGHT's 0.8 falls by 3/7, to 0.457. The third box's right edge is beyond float32."""
    boxes, scores = [[5, 5, 10, 10], [9, 5, 10, 10], [3e38, 5, 3e38, 10]], [[0.9], [0.8], [score]]
    nms = {"method": method, "decay": "linear", "iou_threshold": 0.3, "max_detections": 2} | settings
    with pytest.raises(detcli.DetcliError, match="row 2 decodes to") if refused else nullcontext():
        found = detect(engine, boxes, scores, overrides={"decode.format": "cxcywh"}, **nms)
        assert found.scores.tolist() == pytest.approx([0.9, 0.8 * 4 / 7])
