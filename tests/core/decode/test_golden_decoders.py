"""The recorded decoders and letterboxes."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import detcli
from detcli.config.loading import build_config
from detcli.core.geometry.boxes import to_cxcywh

from tests.support import golden

CLOSE = {"rtol": 1e-5, "atol": 1e-6}
CLOSE_IN_PIXELS = {"rtol": 1e-5, "atol": 1e-4}
EVERYTHING = {"method": "none", "score_threshold": -1}


def by_anchor(found):
    return found[np.lexsort((found.class_ids, found.anchors))]


@golden("paddle-box_coder")
def test_paddle_box_coder(case):
    params, priors, targets = case.params, case["in_prior_box"], case["in_target_box"]
    variances = case.get("in_prior_box_var", np.array([params.get("variance")]))
    options = {"plus_one": not params["box_normalized"], "compat": "paddle"}
    if params["code_type"] == "encode_center_size":
        result = detcli.encode_boxes(targets[:, None], priors, variances=variances, **options)
    else:
        priors, variances = (np.expand_dims(array, params["axis"]) for array in (priors, variances))
        result = detcli.decode_boxes(targets, priors, variances=variances, **options)
    assert result.shape == case["out_output_box"].shape
    assert_allclose(result, case["out_output_box"], **CLOSE)


@golden("paddle-yolo_box")
def test_paddle_yolo_box(case, engine):
    params, raw = case.params, case["in_x"]
    stride, classes = params["downsample_ratio"], params["class_num"]
    tree = {
        "compat": "paddle",
        "model": {"input_size": detcli.Size(raw.shape[3] * stride, raw.shape[2] * stride)},
        "tensors": {
            "fused": {"name": "x", "layout": "CHW", "stride": stride},
            "fields": ["boxes", "objectness", "scores"],
        },
        "anchors": {"type": "yolo", "sizes": [np.reshape(params["anchors"], (-1, 2))]},
        "decode": {"type": "yolo", "scale_x_y": params["scale_x_y"]},
        "scores": {"activation": "sigmoid", "objectness_threshold": params["conf_thresh"]},
        "nms": EVERYTHING | {"space": "image", "clip": "last_pixel" if params["clip_bbox"] else False},
    }
    height, width = case["in_img_size"][0].tolist()
    found = detcli.Postprocessor(build_config(tree), engine=engine)({"x": raw}, detcli.Size(width, height))
    boxes, scores = np.zeros_like(case["out_boxes"][0]), np.zeros((case["out_boxes"].shape[1], classes))
    boxes[found.anchors], scores[found.anchors, found.class_ids] = found.xyxy, found.scores
    assert_allclose(boxes, case["out_boxes"][0], **CLOSE_IN_PIXELS)
    assert_allclose(scores, case["out_scores"][0], **CLOSE)


@golden("ultralytics-Detect")
def test_ultralytics_raw_heads(case, engine):
    heads = {f"stride{stride}": case[f"in_stride{stride}"] for stride in case.params["stride"]}
    size = detcli.Size(heads["stride8"].shape[3] * 8, heads["stride8"].shape[2] * 8)
    overrides = {"model.input_size": size, "decode.bins": case.params["reg_max"], "output.clip": False}
    config = detcli.load_config("yolov8-raw", overrides | {"nms": EVERYTHING | {"multi_label": True}})
    found, classes = by_anchor(detcli.Postprocessor(config, engine=engine)(heads, size)), case.params["nc"]
    prediction = np.hstack([to_cxcywh(found.xyxy[::classes]), found.scores.reshape(-1, classes)])
    assert_allclose(prediction.T, case["out_prediction"][0], **CLOSE_IN_PIXELS)


def ultralytics(engine, prediction, image_size, overrides):
    config = detcli.load_config("yolov8", {"tensors.fused.name": "output", **overrides})
    return detcli.Postprocessor(config, engine=engine)({"output": prediction}, image_size)


@golden("ultralytics-non_max_suppression")
def test_ultralytics_nms(case, engine):
    names = {
        "conf_thres": "score_threshold",
        "iou_thres": "iou_threshold",
        "agnostic": "class_agnostic",
        "multi_label": "multi_label",
        "max_det": "max_detections",
    }
    nms = {names[name]: value for name, value in case.params.items()}
    found = ultralytics(engine, case["in_prediction"], detcli.Size(640, 640), {"nms": nms, "output.clip": False})
    assert_array_equal(np.column_stack([found.xyxy, found.scores, found.class_ids]), case["out_detections"])


@golden("ultralytics-scale_boxes")
def test_ultralytics_letterbox(case, engine):
    input_size, image_size = (detcli.Size(*case.params[name][::-1]) for name in ("img1_shape", "img0_shape"))
    prediction = np.hstack([case["in_boxes"], np.ones((len(case["in_boxes"]), 1), np.float32)]).T
    overrides = {"model.input_size": input_size, "decode.format": "xyxy", "nms.method": "none"}
    assert_array_equal(ultralytics(engine, prediction, image_size, overrides).xyxy, case["out_boxes"])


def mediapipe_rows(found):
    points = np.empty((len(found), 0)) if found.keypoints is None else found.keypoints.reshape(len(found), -1)
    sizes = found.xyxy[:, 2:] - found.xyxy[:, :2]
    return np.column_stack([found.class_ids, found.scores, found.xyxy[:, :2], sizes, points])


@golden("mediapipe-TensorsToDetections_NonMaxSuppression")
def test_mediapipe(case, engine):
    anchors, decoder, nms = case.params.values()
    weighted = nms["algorithm"] == "WEIGHTED"
    tree = {
        "compat": "mediapipe",
        "model": {"input_size": detcli.Size(anchors["input_size_width"], anchors["input_size_height"])},
        "tensors": {"boxes": {"name": "in_raw_boxes"}, "scores": {"name": "in_raw_scores"}},
        "anchors": {"type": "mediapipe"}
        | {name: anchors[name] for name in ("strides", "min_scale", "max_scale", "fixed_anchor_size")},
        "decode": {
            "type": "center_size" if decoder["apply_exponential_on_box_size"] else "linear",
            "format": "cxcywh" if decoder["reverse_output_order"] else "cycxhw",
            "scales": {axis: decoder[f"{axis}_scale"] for axis in "xywh"},
        },
        "scores": {"activation": "sigmoid"},
        "keypoints": {"count": decoder["num_keypoints"]} if decoder["num_keypoints"] else None,
        "nms": {
            "method": "weighted" if weighted else "fast",
            "multi_label": False,
            "score_threshold": decoder["min_score_thresh"],
            "iou_threshold": nms["min_suppression_threshold"],
            "overlap": {"INTERSECTION_OVER_UNION": "iou", "JACCARD": "ioe", "MODIFIED_JACCARD": "ioc"}[
                nms["overlap_type"]
            ],
            # The weighted calculator ignores its cap.
            "max_detections": None if weighted or nms["max_num_detections"] < 0 else nms["max_num_detections"],
        },
    }
    kept = detcli.Postprocessor(build_config(tree), engine=engine)(case)
    assert_allclose(mediapipe_rows(kept), case["out_kept"], **CLOSE)
    unsuppressed = build_config(tree, {"nms.method": "none", "nms.max_detections": None})
    decoded = by_anchor(detcli.Postprocessor(unsuppressed, engine=engine)(case))
    assert_allclose(mediapipe_rows(decoded), case["out_decoded"], **CLOSE)
