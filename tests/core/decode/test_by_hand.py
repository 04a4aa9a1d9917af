"""The less usual decodes, each on a few values whose result was worked out by hand."""

from math import atanh, log

import numpy as np
import pytest
from numpy.testing import assert_allclose

import detcli
from detcli.config.loading import build_config

YOLO = {"type": "yolo", "strides": 16, "sizes": [[[20, 10]]]}
POINTS = {"type": "points", "strides": 16}


def detect(engine, values, /, **sections):
    """The input is 48x32: three by two cells of 16 pixels. Results are in its pixels."""
    tree = {
        "model": {"input_size": "48x32"},
        "tensors": {name: {"name": name} for name in values},
        "nms": {"method": "none", "score_threshold": 0.1},
    }
    arrays = {name: np.float32(table) for name, table in values.items()}
    return detcli.Postprocessor(build_config(tree | sections), engine=engine)(arrays, detcli.Size(48, 32))


def in_last_cell(**roles):
    """The last cell has column 2 and line 1, so its corner is at (32, 16) and its centre at (40, 24)."""
    return {role: [[0] * len(row)] * 5 + [row] for role, row in ({"scores": [0.9]} | roles).items()}


@pytest.mark.parametrize(
    ("decode", "codes", "box"),
    [
        ({"activation": "tanh", "size": "sigmoid"}, [atanh(0.5), atanh(-0.25), 0, log(4)], [35, 8, 45, 16]),
        ({"activation": "none", "size": "none"}, [0.5, -0.25, 0.5, 0.8], [35, 8, 45, 16]),
        ({"activation": "sigmoid", "size": "none"}, [0, log(3), 2, 1], [20, 23, 60, 33]),
        ({"activation": "tanh", "size": "square"}, [0, 0, 0, log(3)], [22, 4.75, 42, 27.25]),
    ],
)
def test_activations_of_centre_and_size(decode, codes, box, engine):
    found = detect(engine, in_last_cell(boxes=codes), anchors=YOLO, decode={"type": "yolo"} | decode)
    assert_allclose(found.xyxy, [box], atol=1e-5)


def test_weights_in_the_product_of_scores(engine):
    tensors = {"boxes": [[0, 0, 1, 1]] * 3, "objectness": [[0.25], [1], [-1]], "scores": [[0.9, 0.4], [0.5, 0], [1, 1]]}
    scores = {"combine": {"objectness": 0.5, "classes": 2}}
    found = detect(engine, tensors, decode={"type": "decoded", "format": "xyxy"}, scores=scores)
    assert_allclose(found.scores, [0.5 * 0.81, 0.25], rtol=1e-6)


@pytest.mark.parametrize("order", ["anchor", "cell"])
@pytest.mark.parametrize(
    ("keypoints", "point"),
    [
        ({"origin": "corner"}, [32 + 0.5 * 20, 16 - 10]),
        ({"origin": "centre", "unit": "strides"}, [40 + 8, 24 - 16]),
        ({"origin": "corner", "unit": "strides", "scale": 2, "offset": -0.5}, [32 + 8, 16 - 40]),
    ],
)
def test_keypoints_from_a_cell(keypoints, point, order, engine):
    """The row is the first of the last cell's two anchors."""
    tensors = {"boxes": np.zeros((12, 4)), "scores": np.zeros((12, 1)), "keypoints": [[0.5, -1]] * 12}
    tensors["scores"][5 if order == "anchor" else 10] = 0.9
    anchors = YOLO | {"sizes": [[[20, 10], [3, 3]]], "order": order}
    found = detect(engine, tensors, anchors=anchors, decode={"type": "yolo"}, keypoints={"count": 1} | keypoints)
    assert_allclose(found.keypoints, [[point]])


def test_keypoints_from_a_cell_need_a_grid():
    sections = {"decode": {"type": "decoded", "format": "xyxy"}, "keypoints": {"count": 1, "origin": "corner"}}
    with pytest.raises(detcli.DetcliError, match="need generated anchors"):
        detect("numpy", in_last_cell(boxes=[0] * 6), **sections)


@pytest.mark.parametrize(
    ("decode", "box"),
    [
        ({"scales": {"x": 2, "y": 4, "w": 8, "h": 16}}, [40 - 8, 24 - 4, 40 + 2, 24 + 1]),
        ({"unit": "pixels", "variances": [35, 20, 10, 5]}, [40 - 35, 24 - 20, 40 + 10, 24 + 5]),
    ],
)
def test_scaled_distances(decode, box, engine):
    found = detect(engine, in_last_cell(boxes=[1, 1, 1, 1]), anchors=POINTS, decode={"type": "distance"} | decode)
    assert_allclose(found.xyxy, [box])


def test_distances_ignore_the_anchors_variances(engine):
    anchors = POINTS | {"variances": [0.1, 0.1, 0.2, 0.2]}
    found = detect(engine, in_last_cell(boxes=[1, 1, 0, 0]), anchors=anchors, decode={"type": "distance"})
    assert_allclose(found.xyxy, [[24, 8, 40, 24]])


def test_a_box_for_each_class_on_a_grid(engine):
    """DetectNet measures in units of 35 pixels, from half a pixel inside the cell's corner."""
    boxes, scores = np.zeros((8, 2, 3)), np.zeros((2, 2, 3))
    boxes[:, 1, 2], scores[:, 1, 2] = [0.2, 0.2, 0, 0, 0, 0, 0.4, 0.2], [0.5, 0.9]
    found = detect(
        engine,
        {"boxes": boxes, "scores": scores},
        anchors=POINTS | {"offset": 0, "shift": 0.5},
        decode={"type": "distance", "unit": "pixels", "variances": [35] * 4, "per_class": True},
        tensors={name: {"name": name, "layout": "CHW"} for name in ("boxes", "scores")},
    )
    assert found.class_ids.tolist() == [1, 0]
    assert_allclose(found.xyxy, [[32.5, 16.5, 46.5, 23.5], [25.5, 9.5, 32.5, 16.5]], atol=1e-5)


@pytest.mark.parametrize(("clip", "first"), [(False, [-8, -8, 8, 8]), (True, [0, 0, 8, 8])])
def test_dense_priors_from_a_cells_corner(clip, first, engine):
    layer = {"grid": "1x1", "origin": "corner", "fixed_sizes": [16, 8], "densities": [2, 1], "clip": clip}
    found = detect(
        engine,
        {"boxes": np.zeros((5, 4)), "scores": np.ones((5, 1))},
        anchors={"type": "density_prior_box", "layers": [layer]},
        decode={"type": "center_size", "format": "cxcywh"},
    )
    assert_allclose(found.xyxy[[0, 3, 4]], [first, [16, 8, 32, 24], [20, 12, 28, 20]], atol=1e-5)


FIRST, SECOND, CLASSES = [0, 0, 1, 1], [1, 1, 2, 1], [0.1, 0.8]


@pytest.mark.parametrize(
    ("fields", "group_by", "shared", "cell"),
    [
        (["boxes", "objectness", "scores"], "field", True, [*FIRST, *SECOND, 0.5, 1, *CLASSES]),
        (["boxes", "objectness", "scores"], "anchor", True, [*FIRST, 0.5, *SECOND, 1, *CLASSES]),
        (["scores", "objectness", "boxes"], "anchor", True, [*CLASSES, 0.5, *FIRST, 1, *SECOND]),
        (["boxes", "scores", "objectness"], "field", False, [*FIRST, *SECOND, *CLASSES, *CLASSES, 0.5, 1]),
    ],
)
@pytest.mark.parametrize("layout", ["HWC", "NC"])
def test_the_fields_of_a_cell_with_two_anchors(fields, group_by, shared, cell, layout, engine):
    cells = np.array(in_last_cell(head=cell)["head"])
    found = detect(
        engine,
        {"head": cells.reshape(2, 3, -1) if layout == "HWC" else cells},
        tensors={"fused": {"name": "head", "layout": layout, "group_by": group_by}, "fields": fields},
        anchors=YOLO | {"sizes": [[[20, 10], [4, 6]]]},
        decode={"type": "yolo", "activation": "none", "size": "none"},
        scores={"shared": shared},
        nms={"method": "none", "score_threshold": 0.2},
    )
    assert (found.anchors.tolist(), found.class_ids.tolist()) == ([11, 5], [1, 1])
    assert_allclose(np.column_stack([found.xyxy, found.scores]), [[44, 29, 52, 35, 0.8], [22, 11, 42, 21, 0.4]])


def test_shared_scores_in_a_tensor_of_their_own(engine):
    found = detect(
        engine,
        {"boxes": np.zeros((12, 4)), "objectness": [0.5, 1] * 6, "scores": [[0, 0]] * 5 + [CLASSES]},
        anchors=POINTS | {"per_cell": 2},
        decode={"type": "grid"},
        scores={"shared": True},
        nms={"method": "none", "score_threshold": 0.2},
    )
    assert found.anchors.tolist() == [11, 10]
    assert_allclose(found.scores, [0.8, 0.4])


@pytest.mark.parametrize(
    ("anchors", "rows", "decode", "box"),
    [
        ({"format": "xyxy"}, [[0.25, 0.25, 0.75, 0.5]], {"type": "corner_size"}, [24, 8, 36, 16]),
        ({"format": "cycxhw", "unit": "pixels"}, [[12, 24, 8, 24]], {"type": "corner"}, [12.5, 8, 36, 16]),
        ({"format": "yxyx", "unit": "pixels", "variances": [0.5, 1, 1, 1]}, [[8, 12, 16, 36]], {}, [18, 8, 42, 16]),
        ({"format": "xyxy"}, [[[0.25, 0.25, 0.75, 0.5], [0.25, 1, 1, 1]]], {}, [15, 8, 39, 16]),  # Caffe's planes
    ],
)
def test_an_output_that_is_the_anchors(anchors, rows, decode, box, engine):
    """The anchor is from (12, 8) to (36, 16) each time."""
    decode = decode or {"type": "center_size", "format": "cxcywh"}
    tensors = {"boxes": [[0.5, 0, 0, 0]], "scores": [[0.9]], "anchors": rows}
    assert_allclose(detect(engine, tensors, anchors={"type": "tensor"} | anchors, decode=decode).xyxy, [box], atol=1e-5)
