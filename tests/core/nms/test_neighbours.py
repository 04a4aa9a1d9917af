"""The NumPy engine's NMS leaves out work that cannot change its results."""

from typing import get_args

import numpy as np
import pytest

import detcli
from detcli.config.loading import build_config
from detcli.core.geometry.overlap import Formula, Overlap
from detcli.core.nms.neighbours import Neighbours


@pytest.mark.parametrize("formula", get_args(Formula))
@pytest.mark.parametrize("extra", [0, 1])
def test_no_box_that_is_left_out_has_an_overlap(formula, extra):
    random, count = np.random.default_rng(0), 600
    corners = random.integers(0, 120, (count, 2)) / 2
    sides = random.integers(1, 12, (count, 2)) / 2 * random.choice([1] * 30 + [0, -1, 1e30], (count, 2))
    rotated = formula in ("polygon", "probiou")
    boxes = np.hstack([corners, sides, random.normal(size=(count, 1))] if rotated else [corners, corners + sides])
    boxes, overlap = boxes.astype(np.float32), Overlap(formula=formula, extra=extra)
    neighbours, left_out = Neighbours(boxes, np.arange(count), overlap), 0
    for index in range(0, count, 10):
        others = np.delete(boxes, neighbours.of(index), axis=0)
        left_out += len(others)
        assert (overlap(boxes[index], others) <= 0).all()
    assert left_out > 60 * count / (4 if formula == "probiou" else 2)


@pytest.mark.parametrize("method", ["soft", "matrix"])
@pytest.mark.parametrize("class_cap", [None, 4])
def test_a_cap_gives_the_first_of_the_results_without_one(method, class_cap):
    random = np.random.default_rng(0)
    corners = random.integers(0, 60, (40, 2))
    tensors = {"boxes": np.hstack([corners, corners + 20.0]), "scores": random.integers(1, 9, (40, 4)) / 8}

    def kept(cap):
        nms = {"method": method, "decay": "gaussian", "score_threshold": 0.1, "groups": [[0, 1]], "max_detections": cap}
        config = build_config(
            {
                "model": {"input_size": "100x100"},
                "tensors": {name: {"name": name} for name in tensors},
                "decode": {"type": "decoded", "format": "xyxy"},
                "nms": nms | {"detections_per_class": class_cap},
            }
        )
        found = detcli.Postprocessor(config, engine="numpy")(tensors)
        return list(zip(found.anchors, found.class_ids, found.scores, strict=True))

    for cap in (1, 5, 14):
        assert kept(cap) == kept(None)[:cap]
