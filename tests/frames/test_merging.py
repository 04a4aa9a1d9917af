"""Slicing and merging, against SAHI's recordings and its run of a real model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import detcli
from detcli.config.tiles import Tiles
from detcli.frames.merging import merge
from detcli.frames.tiles import tile_boxes

from tests.support import ENGINES, case_expected, case_frames, golden, needs_cases

MERGES = {"GREEDYNMM": "greedy_nmm", "NMM": "nmm", "NMS": "nms"}
SIZE = detcli.Size(256, 256)


def detections(boxes, scores, classes):
    boxes, rows = np.float32(boxes), np.arange(len(scores))
    return detcli.Detections(xyxy=boxes, scores=np.float32(scores), class_ids=np.int64(classes), anchors=rows)


def assert_same_rows(found, boxes, scores, classes, pixels=0):
    order = np.argsort(-np.float32(scores), kind="stable")  # SAHI's NMM goes by class
    assert_array_equal(found.class_ids, np.take(classes, order))
    assert_array_equal(found.scores, np.float32(scores)[order])
    assert_allclose(found.xyxy, np.float32(boxes).reshape(-1, 4)[order], rtol=0, atol=pixels)


@golden("sahi-get_slice_bboxes")
def test_slices(case):
    given = case.params
    overlap = (given["overlap_width_ratio"], given["overlap_height_ratio"])
    tiles = Tiles(size=detcli.Size(given["slice_width"], given["slice_height"]), overlap=overlap)
    assert_array_equal(tile_boxes(tiles, detcli.Size(given["image_width"], given["image_height"])), case["out_slices"])


@golden("sahi-GREEDYNMM", "sahi-NMM", "sahi-NMS")
@pytest.mark.parametrize("engine", ENGINES)
def test_merges(case, engine):
    tiles = Tiles(
        size=SIZE,
        merge=MERGES[case.meta["operator"]],
        match=case.params["match_metric"].lower(),
        threshold=case.params["match_threshold"],
        class_agnostic=case.params["class_agnostic"],
    )
    found = detections(case["in_boxes"], case["in_scores"], case["in_category_ids"])
    merged = merge(found, found.xyxy.astype(float), tiles, engine).detections
    assert_same_rows(merged, case["out_boxes"], case["out_scores"], case["out_category_ids"])


def test_a_wide_box_takes_narrow_ones_far_from_its_left_edge():
    narrow = [[left, 0, left + 10, 10] for left in range(0, 1000, 20)]
    for score, expected in ((0.9, [[0, 0, 990, 10]]), (0.1, [[0, 0, 990, 10], *narrow[1:]])):
        found = detections([*narrow, [0, 0, 990, 10]], [0.5] * 50 + [score], [0] * 51)
        assert merge(found, found.xyxy.astype(float), Tiles(size=SIZE)).detections.xyxy.tolist() == expected


@pytest.mark.parametrize("method", MERGES.values())
def test_both_engines_merge_alike(method):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        starts = rng.integers(0, 12, (count := rng.integers(0, 40), 2)) * rng.choice([4, 4.1])
        exact = np.hstack([starts, starts + rng.integers(1, 7, (count, 2)) * 4.0])
        found = detections(exact, rng.integers(1, 6, count) / 8, rng.integers(0, 3, count))
        match, threshold = rng.choice(["iou", "ios"]), rng.choice([0.1, 0.5, 1])
        tiles = Tiles(size=SIZE, merge=method, match=match, threshold=threshold, class_agnostic=bool(seed % 2))
        native, numpy = (merge(found, exact, tiles, engine) for engine in ENGINES)
        assert_array_equal(native.places, numpy.places)
        for column in ("xyxy", "scores", "class_ids", "anchors"):
            assert_array_equal(getattr(native.detections, column), getattr(numpy.detections, column), strict=True)


@needs_cases
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["expected", "expected_tiles_only", "expected_nmm", "expected_nms_iou"])
def test_yolo11_on_tiles(name, engine):
    expected, frames = case_expected("yolo11n-tiled", f"{name}.json"), case_frames("yolo11n-tiled")
    given = expected["parameters"]
    whole, merge_type = given["perform_standard_pred"], MERGES[given["postprocess_type"]]
    overrides = {
        "model.input_size": "256x256",
        "decode.unit": "normalized",
        "tensors.fused.quantization": {"scale": 0.004481319338083267, "zero_point": -128},
        "tiles": {"size": "256x256", "whole": whole, "merge": merge_type, "match": given["match_metric"].lower()},
    }
    postprocess = detcli.Postprocessor(detcli.load_config("yolov8", overrides), engine=engine)
    for frame, image in expected["images"].items():
        output = np.concatenate([frames[frame]["tiles"], frames[frame]["whole"]][: 1 + whole])
        found = postprocess({"output0": output}, detcli.Size(image["width"], image["height"]))
        # Ultralytics scales a box to pixels before it takes the corners, which rounds the last bit differently.
        assert_same_rows(found, image["boxes"], image["scores"], image["classes"], pixels=1e-4)
