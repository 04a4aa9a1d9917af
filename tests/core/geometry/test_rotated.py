"""Rotated boxes: the recorded operators, and cases that are worked by hand."""

from math import atan2, hypot, pi, sqrt

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import detcli
from detcli import Size
from detcli.config.loading import build_config
from detcli.core.geometry.overlap import Overlap
from detcli.core.geometry.rotated import corners

from tests.support import golden


def detect(engine, rotated, scores, overrides, photo=Size(1, 1)):  # noqa: B008
    """Return the detections for [N, 5] boxes and [N, classes] scores."""
    tree = {
        "model": {"input_size": "1x1"},
        "tensors": {role: {"name": role} for role in ("boxes", "scores", "angle")},
        "decode": {"type": "decoded", "format": "cxcywh"},
        "nms": {"method": "none", "score_threshold": 0},
    }
    rotated = np.float32(rotated)
    tensors = {"boxes": rotated[:, :4], "angle": rotated[:, 4], "scores": np.float32(scores)}
    return detcli.Postprocessor(build_config(tree, overrides), engine=engine)(tensors, photo)


@golden("ultralytics-OBB")
def test_raw_heads(case, engine):
    height, width = np.multiply(case["in_stride8"].shape[2:], 8).tolist()
    overrides = {
        "model.input_size": Size(width, height),
        "tensors.fields": ["boxes", "scores", "angle"],
        "decode.bins": case.params["reg_max"],
        "angle": {"activation": "sigmoid", "offset": -0.25, "unit": "pi"} if case.params["head"] == "OBB" else None,
        "nms": {"method": "none", "score_threshold": 0},
    }
    heads = {name.removeprefix("in_"): array for name, array in case.items()}
    found = detcli.Postprocessor(detcli.load_config("yolov8-raw", overrides), engine=engine)(heads, Size(width, height))
    found, expected = found[np.argsort(found.anchors)], case["out_prediction"][0]
    assert_allclose(found.rotated[:, :4].T, expected[:4], rtol=0, atol=3e-4)
    assert_allclose(found.rotated[:, 4], expected[-1], rtol=1e-5, atol=1e-6)
    assert_allclose(found.scores, expected[4:-1].max(axis=0), rtol=1e-5, atol=1e-6)


def test_one_angle_tensor_for_all_levels(engine):
    """As in Rockchip's YOLOv8 OBB, which has applied the sigmoid. The distances run along the turned box."""
    overrides = {"model.input_size": 32, "decode.bins": 1, "tensors.angle.name": "angle"}
    config = detcli.load_config("yolov8-raw", overrides | {"angle": {"offset": -0.25, "unit": "pi"}})
    tensors = {f"stride{at}": np.full((1, 5, 32 // at, 32 // at), -9, np.float32) for at in (8, 16, 32)}
    tensors["stride16"][0, :, 0, 1], tensors["angle"] = [0, 0.25, 1, 0.25, 9], np.zeros((1, 1, 21), np.float32)
    tensors["angle"][..., 17] = 0.75
    found = detcli.Postprocessor(config, engine=engine)(tensors, Size(32, 32))
    assert_allclose(found.rotated, [[24, 16, 16, 8, pi / 2]], rtol=1e-6)


@golden("ultralytics-batch_probiou")
def test_probiou(case):
    overlaps = Overlap(formula="probiou")(case["in_obb1"][:, np.newaxis], case["in_obb2"])
    assert_allclose(overlaps, case["out_iou"], rtol=0, atol=1e-5)


@golden("ultralytics-non_max_suppression_rotated")
def test_ultralytics_nms(case, engine):
    keys = {"iou_thres": "iou_threshold", "agnostic": "class_agnostic", "multi_label": "multi_label"}
    nms = {ours: case.params[theirs] for theirs, ours in keys.items()} | {"max_detections": case.params["max_det"]}
    postprocess = detcli.Postprocessor(detcli.load_config("yolov8-obb", {"nms": nms}), engine=engine)
    found = postprocess({"output0": case["in_prediction"]}, Size(640, 640))
    rows = np.column_stack([found.rotated[:, :4], found.scores, found.class_ids, found.rotated[:, 4]])
    assert_array_equal(rows, case["out_detections"])


@golden("ultralytics-regularize_rboxes")
def test_regularize(case, engine):
    found = detect(engine, case["in_rboxes"], np.ones((len(case["in_rboxes"]), 1)), {"angle.regularize": True})
    assert_array_equal(found.rotated, case["out_rboxes"])


@golden("opencv-NMSBoxesRotated")
def test_opencv(case, engine):
    params = case.params
    nms = {"method": "regular", "overlap": "polygon", "iou_threshold": params["nms_threshold"], "eta": params["eta"]}
    nms |= {"score_threshold": params["score_threshold"], "top_k": params["top_k"] or None}
    overrides = {"compat": "opencv", "angle.unit": "degrees", "nms": nms}
    assert_array_equal(detect(engine, case["in_bboxes"], case["in_scores"], overrides).anchors, case["out_indices"])


@golden("openvino-NMSRotated")
def test_openvino(case, engine):
    params, rows = case.params, []
    nms = {key: params[key] for key in ("iou_threshold", "score_threshold")}
    nms |= {"method": "regular", "detections_per_class": params["max_output_boxes_per_class"]}
    overrides = {"compat": "openvino", "angle.clockwise": params["clockwise"], "nms": nms}
    for image, (boxes, scores) in enumerate(zip(case["in_boxes"], case["in_scores"], strict=True)):
        found = detect(engine, boxes, scores.T, overrides)
        rows += [(image, *row) for row in zip(found.class_ids, found.anchors, found.scores, strict=True)]
    rows.sort(key=lambda row: -row[3] if params["sort_result_descending"] else row[:2])
    assert [list(row[:3]) for row in rows] == case["out_selected_indices"].tolist()


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ([0, 0, 2, 2, pi / 4], 1 / sqrt(2)),  # they share a regular octagon
        ([1, 0, 2, 2, pi / 2], 1 / 3),
        ([0, 0, 8, 1, pi / 2], 2 / 10),
        ([0.2, 0.1, 1, -1, 1], 1 / 4),
        ([2, 2, 2, 2, pi / 4], 0),  # only their upright boxes meet
        ([2, 0, 2, 2, 0], 0),
        ([0, 0, 0, 1, 0.3], 0),
    ],
)
def test_polygon_overlap(other, expected):
    boxes = np.float32([[0, 0, 2, 2, 0], other])
    assert_allclose(Overlap(formula="polygon")(boxes, boxes[::-1]), expected, rtol=1e-6)


def test_polygon_overlap_against_counting_points():
    boxes = np.float32(np.random.default_rng(5).uniform([-1, -1, 0.5, 0.5, -7], [1, 1, 4, 4, 7], (12, 5)))
    points = np.stack(np.meshgrid(*[np.linspace(-4, 4, 400)] * 2), axis=-1).reshape(-1, 2)
    inside = []
    for first, second, third, _ in corners(boxes):
        shares = [(points - second) @ side / (side @ side) for side in (first - second, third - second)]
        inside.append(np.all((np.array(shares) > 0) & (np.array(shares) < 1), axis=0))
    expected = [[(a & b).sum() / (a | b).sum() for b in inside] for a in inside]
    assert_allclose(Overlap(formula="polygon")(boxes[:, np.newaxis], boxes), expected, rtol=0, atol=0.005)


@pytest.mark.parametrize("overlap", ["iou", "polygon", "probiou"])
def test_the_nms_function(overlap, engine):
    """Each of three boxes in a slanted row overlaps only the next. A fourth crosses the first."""
    boxes = [[0, 0, 10, 1, pi / 4], [2, 2, 10, 1, pi / 4], [4, 4, 10, 1, pi / 4], [0, 0, 10, 1, -pi / 4]]
    arguments, options = (boxes, [0.9, 0.8, 0.7, 0.6], 0.5), {"overlap": overlap, "engine": engine}
    assert detcli.nms(*arguments, **options).tolist() == [0, 2, 3]
    assert detcli.nms(*arguments, **options, method="yolact").tolist() == [0, 3]
    assert detcli.nms([], [], 0.5, **options).tolist() == []


def test_the_nms_function_refuses_boxes_that_do_not_fit_the_overlap():
    with pytest.raises(detcli.DetcliError, match=r"\[N, 5\] .* probiou"):
        detcli.nms([[0, 0, 1, 1]], [1], 0.5, overlap="probiou")
    with pytest.raises(detcli.DetcliError, match=r"\[N, 4\] .* diou"):
        detcli.nms([[0, 0, 1, 1, 0]], [1], 0.5, overlap="diou")


def test_a_stretch_is_undone_along_the_photos_axes(engine):
    boxes = [[50, 50, 20, 10, pi / 2], [50, 50, 20, 10, pi / 4]]
    found = detect(engine, boxes, [[0.9], [0.8]], {"model.input_size": "100x100"}, Size(300, 100))
    gain = hypot(3, 1) / sqrt(2)
    assert_allclose(found.rotated, [[150, 50, 20, 30, pi / 2], [150, 50, 20 * gain, 10 * gain, atan2(1, 3)]], rtol=1e-6)
    assert_allclose(found.xyxy[0], [135, 40, 165, 60], rtol=1e-6)


def test_normalized_results_have_the_upright_box_of_the_pixels(engine):
    overrides = {"model.input_size": "200x100", "output.coordinates": "normalized"}
    found = detect(engine, [[100, 50, 40, 20, pi / 2]], [[0.9]], overrides, Size(400, 200))
    assert_allclose(found.rotated, [[0.5, 0.5, 0.2, 0.2, pi / 2]], rtol=1e-6)
    assert_allclose(found.xyxy, [[0.45, 0.3, 0.55, 0.7]], rtol=1e-6)
