"""What enters NMS, and heads that need none: the top-k of each level, top-k heads and local peaks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import detcli
from detcli import Size
from detcli.api import Pipeline
from detcli.config.loading import build_config
from detcli.core.nms.suppression import Fate

from tests.support import golden
from tests.support.boxes import detect, pairs


def check(found, boxes, scores, labels):
    assert_array_equal(found.class_ids, labels)
    assert_allclose(found.scores, scores, rtol=1e-5, atol=1e-6)
    assert_allclose(found.xyxy, boxes, rtol=0, atol=3e-4)


@golden(*(f"torchvision-{name}_postprocess_detections" for name in ("RetinaNet", "FCOS", "SSD")))
def test_torchvision(case, engine, tmp_path):
    """The recorded image may be smaller than the padded input on both axes, so the anchors come from a file."""
    params, size = case.params, Size(*case.params["image_shape"][::-1])
    np.save(tmp_path / "anchors.npy", case["in_anchors"])
    overrides = {
        "model.input_size": size,
        "anchors": {"type": "file", "path": tmp_path / "anchors.npy", "format": "xyxy", "unit": "pixels"},
        "nms": {"score_threshold": params["score_thresh"], "iou_threshold": params["nms_thresh"]},
        "nms.max_detections": params["detections_per_img"],
        "nms.level_top_k": params["topk_candidates"],
    }
    if "SSD" in case.meta["operator"]:
        overrides |= {"nms.level_top_k": None, "nms.top_k": params["topk_candidates"]}
        overrides |= {"decode.variances": [0.1, 0.1, 0.2, 0.2], "scores": {"activation": "softmax", "background": 0}}
    tensors = {name.removeprefix("in_"): array for name, array in case.items()}
    levels = np.split(case["in_cls_logits"], np.cumsum(params["num_anchors_per_level"])[:-1], axis=1)
    tensors |= {f"level{at}": level for at, level in enumerate(levels)}
    overrides["tensors.scores"] = [{"name": f"level{at}"} for at in range(len(levels))]
    config = detcli.load_config("fcos" if "bbox_ctrness" in tensors else "retinanet", overrides)
    found = detcli.Postprocessor(config, engine=engine)(tensors, size)
    check(found, case["out_boxes"], case["out_scores"], case["out_labels"])


@golden("ultralytics-Detect_end2end")
@pytest.mark.parametrize("finished", [False, True])
def test_ultralytics_top_k(case, finished, engine):
    params, rows = case.params, case["out_detections"]
    size, angle = Size(*np.multiply(case["in_stride8"].shape[:1:-1], 8).tolist()), ["angle"] * (rows.shape[1] == 7)
    overrides = {"model.input_size": size, "nms.score_threshold": params["conf_thres"], "output.clip": False}
    if finished:
        overrides |= {"tensors.fields": ["boxes", "scores", "class_ids", *angle]}
        config = detcli.load_config("yolo26", overrides | {"decode.format": "cxcywh" if angle else "xyxy"})
    else:
        cap = case["out_rows"].shape[1]  # max_det, or the number of anchors where that is less
        overrides |= {"nms": {"method": "none", "multi_label": not params["agnostic_nms"], "max_detections": cap}}
        overrides |= {"tensors.fields": ["boxes", "scores", *angle], "decode.bins": params["reg_max"]}
        config = detcli.load_config("yolov8-raw", overrides)
    tensors = {name.removeprefix("in_"): array for name, array in case.items()} | {"output0": case["out_rows"]}
    found = detcli.Postprocessor(config, engine=engine)(tensors, size)
    check(found, found.xyxy if angle else rows[:, :4], rows[:, 4], rows[:, 5])
    if angle:
        assert_allclose(found.rotated, rows[:, [0, 1, 2, 3, 6]], rtol=0, atol=3e-4)


@golden("transformers-DETR_post_process_object_detection", "transformers-RTDETR_post_process_object_detection")
def test_transformers(case, engine):
    overrides = {"nms.score_threshold": case.params["threshold"], "nms.max_detections": case["in_logits"].shape[1]}
    top_k = case.meta["operator"].startswith("RT")
    config = detcli.load_config(
        *(("rt-detr", overrides) if top_k else ("detr", overrides | {"scores.background": "last"}))
    )
    sizes, parts = case.params["target_sizes"], []
    for image, (logits, boxes) in enumerate(zip(case["in_logits"], case["in_pred_boxes"], strict=True)):
        size = Size(*sizes[image][::-1]) if sizes else None
        found = detcli.Postprocessor(config, engine=engine)({"logits": logits, "pred_boxes": boxes}, size)
        parts.append(found if top_k else found[np.argsort(found.anchors)])
    assert [len(part) for part in parts] == case["out_counts"].tolist()
    check(detcli.Detections.join(parts), case["out_boxes"], case["out_scores"], case["out_labels"])


def on_grids(scores, strides, **nms):
    """Return a config and tensors for [rows, classes] scores on grids over an input of 32 x 16."""
    tree = {
        "compat": "torchvision",
        "model": {"input_size": "32x16"},
        "tensors": {"boxes": {"name": "boxes"}, "scores": {"name": "scores"}},
        "anchors": {"type": "points", "strides": strides},
        "decode": {"type": "distance"},
        "nms": {"method": "none", "score_threshold": 0.05, **nms},
    }
    return build_config(tree), {"boxes": np.ones((len(scores), 4), np.float32), "scores": np.float32(scores)}


TWO_LEVELS = [[0.9, 0.8], [0.7, 0.1], [0.7, 0], *[[0, 0]] * 5, [0.2, 0.3], [0.4, 0]]  # of 8 and of 2 anchors


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"level_top_k": 2}, [(0, 0), (0, 1), (9, 0), (8, 1)]),
        ({"level_top_k": 3, "max_candidates": 4}, [(0, 0), (0, 1), (1, 0), (9, 0)]),
        ({"level_top_k": 1, "level_top_k_of": "anchors"}, [(0, 0), (0, 1), (9, 0)]),
        ({"level_top_k": 2, "level_top_k_of": "anchors"}, [(0, 0), (0, 1), (1, 0), (9, 0), (8, 1), (8, 0), (1, 1)]),
    ],
)
def test_the_top_k_of_each_level(settings, expected, engine):
    config, tensors = on_grids(TWO_LEVELS, [8, 16], **settings)
    assert pairs(detcli.Postprocessor(config, engine=engine)(tensors)) == expected


def test_local_peaks(engine):
    """Equal neighbours are both peaks. A line's end is not beside the next line's start, and classes do not meet."""
    first = [[0.5, 0.5, 0.1, 0.9], [0.2, 0.3, 0.6, 0.1]]
    second = [[0.0, 0.0, 0.0, 0.4], [0.7, 0.7, 0.0, 0.0]]
    config, tensors = on_grids(np.reshape([first, second], (2, 8)).T, [8], local_peaks=True)
    assert pairs(detcli.Postprocessor(config, engine=engine)(tensors)) == [(3, 0), (4, 1), (5, 1), (0, 0), (3, 1)]


def test_each_cut_has_its_fate():
    config, tensors = on_grids([0.9, 0.8, 0, 0.7, 0, 0, 0, 0], [8], local_peaks=True, level_top_k=1)
    pipeline = Pipeline(config)
    fates = pipeline.trace(pipeline.pick(tensors), None).outcome.fates
    assert fates.tolist() == [Fate.KEPT, Fate.NOT_PEAK, Fate.LEVEL_TOP_K]


@pytest.mark.parametrize("setting", [{"level_top_k": 5}, {"local_peaks": True}])
def test_a_cut_by_level_needs_levels(setting, engine):
    with pytest.raises(detcli.DetcliError, match="needs the"):
        detect(engine, [[0, 0, 1, 1]], [[0.5]], **setting)


def test_yolact_lets_a_removed_box_remove(engine):
    chain, scores = [[0, 0, 10, 10], [3, 0, 13, 10], [6, 0, 16, 10]], [[0.9, 0], [0.8, 0], [0.7, 0.6]]
    assert pairs(detect(engine, chain, scores)) == [(0, 0), (2, 0), (2, 1)]
    assert pairs(detect(engine, chain, scores, method="yolact")) == [(0, 0), (2, 1)]


def test_a_heat_map_with_y_first_and_sizes_through_exp(engine):
    """CenterFace's head, whose keypoints are fractions of their box."""
    maps = {name: np.zeros((count, 4, 8), np.float32) for name, count in {"hm": 1, "reg": 2, "wh": 2, "lm": 2}.items()}
    for name, values in {"hm": 0.9, "reg": (0.25, -0.5), "wh": np.log([2, 3]), "lm": (0.5, 0.25)}.items():
        maps[name][:, 1, 5] = values
    overrides = {
        "model.input_size": "32x16",
        "tensors.keypoints": {"name": "lm", "layout": "CHW"},
        "anchors.offset": 0.5,
        "decode": {"type": "grid", "format": "cycxhw"},
        "scores.activation": "none",
        "keypoints": {"count": 1, "unit": "box"},
    }
    found = detcli.Postprocessor(detcli.load_config("centernet", overrides), engine=engine)(maps, Size(32, 16))
    assert_allclose(found.xyxy, [[20 - 6, 7 - 4, 20 + 6, 7 + 4]], rtol=1e-6)
    assert_allclose(found.keypoints, [[[14 + 3, 3 + 4]]], rtol=1e-6)
