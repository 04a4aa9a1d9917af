"""The native engine against the NumPy one, over every kind of config and of input."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import detcli
from detcli.api import Pipeline
from detcli.config.compat import RULES
from detcli.core.plan.compiled import Compiled
from detcli.core.plan.workspace import Budget

from tests.support.parity import bits_of, crowd, outcome
from tests.support.random_models import random_model


def check_parity(seed):
    config, tensors, size = random_model(np.random.default_rng(seed))
    expected = outcome(config, "numpy", tensors, size)
    assert outcome(config, "native", tensors, size) == expected
    return expected


@settings(max_examples=600)
@given(st.integers(0, 2**32))
def test_engines_give_the_same_bits(seed):
    check_parity(seed)


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_the_smallest_workspace_gives_the_same_bits(seed):
    """A board has little. Here every band overflows, every cache misses, and a mask takes many strips."""
    config, tensors, size = random_model(np.random.default_rng(seed))
    pipeline, expected = Pipeline(config), outcome(config, "numpy", tensors, size)
    arrays = [np.ascontiguousarray(array) for array in pipeline.pick(tensors)]
    budget = Budget(entries=2, band=4 + seed % 60, counter_bits=2, decoded=2, strip=3, grids=False)
    found = Compiled(pipeline.plan(arrays), arrays, budget=budget).run(arrays, size)
    assert found is None if isinstance(expected, str) else bits_of(found) == expected


def test_most_random_models_find_something():
    """Otherwise the engines would agree for want of anything to disagree on."""
    outcomes = [check_parity(seed) for seed in range(200)]
    assert sum(not isinstance(each, str) and each[0][1][0] > 1 for each in outcomes) > len(outcomes) / 2


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("layout", ["NC", "CN"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_found_anywhere(dtype, layout, value):
    fused = {"name": "output", "layout": layout}
    overrides = {"tensors.fused": fused, "tensors.fields": ["boxes", "objectness", "scores"], "scores.background": 3}
    postprocess = detcli.Postprocessor(detcli.load_config("yolov8", overrides), engine="native")
    for position in range(19 * 22):
        output = np.full((19, 22) if layout == "NC" else (22, 19), 0.75, dtype)
        output.flat[position] = value
        with pytest.raises(detcli.DetcliError, match="NaN or infinite"):
            postprocess({"output": output})


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_thousands_of_kept_boxes(seed):
    """Enough boxes survive for the native engine to build its grid, and to build it again."""
    rng = np.random.default_rng(seed)
    count = int(rng.choice([400, 1500]))
    sides = np.exp(rng.normal(2, rng.choice([0.2, 1.5]), (count, 2))) * rng.choice([1, 1, 1, 1, 1, 0, -1], (count, 1))
    corners = rng.uniform(-200, 300, (count // 2, 2)).repeat(2, axis=0) + rng.normal(0, 2, (count, 2))
    boxes = np.hstack([corners, corners + sides])
    boxes = np.round(boxes) if rng.random() < 0.5 else boxes
    boxes[0] += 1e15
    arguments = (boxes, rng.integers(0, 200, count) / 200, float(rng.choice([0, 0.1, 0.3, 0.5, 0.8])))
    options = {
        "class_ids": rng.integers(-1, 1, count) if rng.random() < 0.3 else None,
        "overlap": str(rng.choice(["iou", "iou", "iou", "iou_plus_one", "diou", "ios", "ioc", "ioe"])),
        "compat": str(rng.choice(list(RULES))),
    }
    expected = detcli.nms(*arguments, **options, engine="numpy")
    assert len(expected) > 10
    assert detcli.nms(*arguments, **options, engine="native").tolist() == expected.tolist()


@pytest.mark.parametrize("seed", range(24))
def test_every_method_in_a_crowd(seed):
    config, tensors = crowd(seed)
    expected = outcome(config, "numpy", tensors, None)
    assert not isinstance(expected, str)
    assert outcome(config, "native", tensors, None) == expected


@pytest.mark.parametrize("spread", [0.5, 8, 200])
def test_the_quick_exp_of_float_bins_gives_the_same_bits(spread):
    """Enough boxes for some to lie too near a rounding, and logits that are too large for it."""
    head = np.random.default_rng(0).normal(0, spread, (65, 64, 64)).astype(np.float32)
    head[64] = 1
    overrides = {"model.input_size": 512, "tensors.fused": [{"name": "head", "layout": "CHW", "stride": 8}]}
    overrides |= {"nms": {"method": "none", "max_detections": None}, "anchors.offset": 0, "output.clip": False}
    expected = outcome(config := detcli.load_config("yolov8-raw", overrides), "numpy", [head], None)
    assert expected[0][1] == (64 * 64,)
    assert outcome(config, "native", [head], None) == expected
