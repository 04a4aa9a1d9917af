"""Thresholds that a call gives must have the same effect, to the bit, as a config that states them."""

import numpy as np
import pytest
from msgspec.structs import replace

import detcli
from detcli.api import Pipeline
from detcli.core.nms.selection import Thresholds

from tests.support.parity import bits_of, crowd, outcome
from tests.support.random_models import random_model

ENGINES = ["native", "numpy"]


def with_thresholds(pipeline, tensors, size, thresholds):
    try:
        return bits_of(pipeline.run_named(tensors, size, thresholds))
    except detcli.DetcliError as error:
        return str(error)


def stating(config, score, iou):
    return replace(config, nms=replace(config.nms, score_threshold=score, iou_threshold=iou))


def test_random_models():
    changed = 0
    for seed in range(120):
        rng = np.random.default_rng(seed)
        config, tensors, size = random_model(rng)
        pipeline = Pipeline(config, "native" if seed % 8 else "numpy")
        usual = with_thresholds(pipeline, tensors, size, None)
        score, iou = rng.choice([-1, 0, 1e-8, 0.02, 0.1, 0.25, 0.5, 1]), rng.choice([0, 0.1, 0.3, 0.5, 0.6, 1])
        expected = outcome(stating(config, float(score), float(iou)), "numpy", tensors, size)
        assert with_thresholds(pipeline, tensors, size, Thresholds(score, iou)) == expected, seed
        assert with_thresholds(pipeline, tensors, size, Thresholds()) == usual, seed
        changed += expected != usual
    assert changed > 30  # or the test would pass with the thresholds ignored


@pytest.mark.parametrize("seed", [1, 3, 5, 7])
def test_a_lower_iou_threshold_finds_rotated_boxes_that_lie_further_apart(seed):
    config, tensors = crowd(seed)
    config = replace(config, nms=replace(config.nms, method="regular", overlap="probiou", eta=1))
    found = with_thresholds(Pipeline(stating(config, 0.5, 0.9)), tensors, None, Thresholds(iou=0.01))
    assert found == outcome(stating(config, 0.5, 0.01), "numpy", tensors, None)


def two_boxes():
    """Their IoU is 3 / 5, and their scores are 0.5 and 0.25."""
    return {"output0": np.float32([[5, 3], [1, 1], [10, 6], [2, 2], [0.5, 0.25]])}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("compat", "kept"), [("torchvision", [1, 1, 2]), ("tflite", [2, 2, 2])])
def test_each_framework_keeps_its_rule_at_the_threshold(engine, compat, kept):
    """torchvision wants a score above its threshold, and compares with 0.6, which float32's 3 / 5 exceeds."""
    pipeline = Pipeline(detcli.load_config("yolov8", {"compat": compat, "nms.score_threshold": 0.9}), engine)
    calls = [Thresholds(0.25, 0.7), Thresholds(0.2, 0.6), Thresholds(0.2, 0.61)]
    assert [len(pipeline.run_named(two_boxes(), None, thresholds)) for thresholds in calls] == kept


@pytest.mark.parametrize("engine", ENGINES)
def test_each_tile_gets_them(engine):
    pipeline = Pipeline(detcli.load_config("yolov8", {"tiles": {"size": 640, "overlap": 0, "whole": False}}), engine)
    tiles, size = {"output0": np.stack([two_boxes()["output0"]] * 2)}, detcli.Size(1280, 640)
    assert [len(pipeline.run_named(tiles, size, Thresholds(score))) for score in (0.6, 0.4)] == [0, 2]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("key", "value"),
    [("score", each) for each in (np.nan, np.inf, 1e39, "0.5", True)] + [("iou", each) for each in (-0.1, 1.1, np.nan)],
)
def test_a_bad_value_is_refused(engine, key, value):
    pipeline = Pipeline(detcli.load_config("yolov8"), engine)
    for _ in range(2):  # the second time, the arrays are like the last frame's
        with pytest.raises(detcli.DetcliError, match=f"{key}_threshold is"):
            pipeline.run_named(two_boxes(), None, Thresholds(**{key: value}))
        pipeline.run_named(two_boxes(), None)
