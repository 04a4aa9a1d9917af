"""Anchors that a board computes must be those of the whole table, to the bit, and take little flash."""

import numpy as np
import pytest
from msgspec.structs import replace

import detcli
from detcli.api import Pipeline
from detcli.config.loading import preset_names
from detcli.config.schema import Nms, Scores
from detcli.config.tensors import Tensor, Tensors
from detcli.core.plan.compiled import load
from detcli.core.plan.flat import flatten
from detcli.core.plan.plan import make_plan
from detcli.core.plan.workspace import DESK
from detcli.embed.board import with_few_constants
from detcli.embed.literals import Constant

from tests.support.random_models import random_model


def checked_small_plan(plan, anchors, arrays):
    """Return the plan with few constants, once the engine is seen to give the same with it."""

    def outcome(flat):
        found = load(flat, arrays, masks=False).run(arrays, None, None)
        return found if isinstance(found, int) else [column.tobytes() for column in found if column is not None]

    whole = flatten(plan, arrays, DESK)
    small = with_few_constants(whole, anchors)
    assert outcome(small) == outcome(whole)
    return small


@pytest.mark.parametrize("preset", [name for name in preset_names() if detcli.load_config(name).anchors])
def test_every_anchor_of_a_preset(preset):
    pipeline = Pipeline(detcli.load_config(preset))
    tensors = Tensors(boxes=(Tensor(name="boxes"),), scores=(Tensor(name="scores"),))
    every_row = Nms(method="none", score_threshold=0)
    config = replace(pipeline.config, tensors=tensors, scores=Scores(), keypoints=None, nms=every_row)
    rows = len(pipeline.anchors)
    arrays = [np.full((rows, 4 * pipeline.coder.bins), 0.25, np.float32), np.ones((rows, 1), np.float32)]
    plan = make_plan(config, pipeline.anchors, replace(pipeline.coder, keypoints=None), arrays)
    assert Constant("Plan", checked_small_plan(plan, pipeline.anchors, arrays)).bytes < 8_000


def test_random_models():
    on_grids = 0
    for seed in range(80):
        config, tensors, _ = random_model(np.random.default_rng(seed))
        pipeline = Pipeline(config)
        arrays = [np.ascontiguousarray(array) for array in pipeline.pick(tensors)]
        on_grids += bool(
            checked_small_plan(pipeline.plan(arrays), pipeline.anchors, arrays)["coder"]["references"]["grids"]
        )
    assert on_grids > 30
