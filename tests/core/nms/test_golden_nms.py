"""The recorded NMS operators. Those with a result format of their own are tested from end to end with the importers."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import detcli

from tests.support import golden
from tests.support.boxes import detect

CLOSE = {"rtol": 1e-5, "atol": 1e-6}


def cap(count):
    return count if count > 0 else None


def corners(xywh):
    return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])


@golden("onnxruntime-NonMaxSuppression")
def test_onnx(case, engine):
    params, rows = case.params, []
    for image, (boxes, scores) in enumerate(zip(case["in_boxes"], case["in_scores"], strict=True)):
        found = detect(
            engine,
            boxes,
            scores,
            "onnx",
            overrides={
                "tensors.scores.layout": "CN",
                "decode.format": "cxcywh" if params["center_point_box"] else "yxyx",
            },
            score_threshold=params.get("score_threshold", -1e30),
            iou_threshold=params["iou_threshold"],
            detections_per_class=params["max_output_boxes_per_class"],
        )
        found = found[np.argsort(found.class_ids, kind="stable")]
        rows += [[image, class_id, anchor] for class_id, anchor in zip(found.class_ids, found.anchors, strict=True)]
    assert_array_equal(rows, case["out_selected_indices"])


@golden("torchvision-nms", "torchvision-batched_nms")
def test_torchvision(case, engine):
    options = {"class_ids": case.get("in_idxs"), "compat": "torchvision", "engine": engine}
    assert_array_equal(detcli.nms(case["in_boxes"], case["in_scores"], **case.params, **options), case["out_keep"])


@golden("opencv-NMSBoxes")
def test_opencv(case, engine):
    params = case.params
    settings = {"iou_threshold": params["nms_threshold"], "eta": params["eta"], "top_k": cap(params["top_k"])}
    boxes, threshold = corners(case["in_bboxes"]), params["score_threshold"]
    found = detect(engine, boxes, case["in_scores"], "opencv", score_threshold=threshold, **settings)
    assert_array_equal(found.anchors, case["out_indices"])


@golden("opencv-softNMSBoxes")
def test_opencv_soft(case, engine):
    params = case.params
    found = detect(
        engine,
        corners(case["in_bboxes"]),
        case["in_scores"],
        "opencv",
        method="soft",
        decay={1: "linear", 2: "gaussian"}[params["method"]],
        sigma=params["sigma"],
        score_threshold=params["score_threshold"],
        iou_threshold=params["nms_threshold"],
        max_detections=cap(params["top_k"]),
    )
    assert_array_equal(found.anchors, case["out_indices"])
    assert_allclose(found.scores, case["out_updated_scores"], **CLOSE)


@golden("tensorflow-non_max_suppression_with_scores")
def test_tensorflow_soft(case, engine):
    params = case.params
    soft = (
        {"method": "soft", "decay": "gaussian", "sigma": params["soft_nms_sigma"]} if params["soft_nms_sigma"] else {}
    )
    limits = {name: params[name] for name in ("iou_threshold", "score_threshold")}
    found = detect(
        engine,
        case["in_boxes"],
        case["in_scores"],
        "tensorflow",
        max_detections=params["max_output_size"],
        **limits,
        **soft,
    )
    assert_array_equal(found.anchors, case["out_selected_indices"])
    assert_allclose(found.scores, case["out_selected_scores"], **CLOSE)


@golden("tensorflow-combined_non_max_suppression")
def test_tensorflow_combined(case, engine):
    params = case.params
    for image, (boxes, scores) in enumerate(zip(case["in_boxes"], case["in_scores"], strict=True)):
        found = detect(
            engine,
            boxes,
            scores,
            "tensorflow",
            overrides={"decode.per_class": boxes.shape[1] > 1, "output.clip": params["clip_boxes"]},
            score_threshold=params["score_threshold"],
            iou_threshold=params["iou_threshold"],
            detections_per_class=params["max_output_size_per_class"],
            max_detections=params["max_total_size"],
        )
        count = case["out_valid_detections"][image]
        assert_array_equal(found.xyxy, case["out_nmsed_boxes"][image, :count])
        assert_array_equal(found.scores, case["out_nmsed_scores"][image, :count])
        assert_array_equal(found.class_ids, case["out_nmsed_classes"][image, :count])


@golden("paddle-matrix_nms", "openvino-MatrixNms")
def test_matrix(case, engine):
    params, paddle = case.params, "in_bboxes" in case
    background = params["background_label" if paddle else "background_class"]
    rows, indices = [], []
    for image, (boxes, scores) in enumerate(
        zip(case["in_bboxes" if paddle else "in_boxes"], case["in_scores"], strict=True)
    ):
        found = detect(
            engine,
            boxes,
            scores,
            "paddle" if paddle else "openvino",
            overrides={"tensors.scores.layout": "CN", "scores.background": background if background >= 0 else None},
            method="matrix",
            decay=params.get("decay_function", "gaussian" if params.get("use_gaussian") else "linear"),
            sigma=params["gaussian_sigma"],
            overlap="iou" if params["normalized"] else "iou_plus_one",
            score_threshold=params["score_threshold"],
            post_threshold=params["post_threshold"],
            top_k=cap(params["nms_top_k"]),
            max_detections=cap(params["keep_top_k"]),
        )
        rows.append(np.column_stack([found.class_ids, found.scores, found.xyxy]))
        indices.append(found.anchors + image * len(boxes))
    assert_array_equal(np.concatenate(indices), case["out_index" if paddle else "out_selected_indices"].ravel())
    assert_allclose(np.concatenate(rows), case["out_out" if paddle else "out_selected_outputs"], **CLOSE)
