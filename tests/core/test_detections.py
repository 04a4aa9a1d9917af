"""The value in the middle: its optional columns, run-length codes, and the corners of rotated boxes."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from detcli import DetcliError, Detections
from detcli.core.geometry.resize import Transform
from detcli.core.geometry.rotated import corners, hull
from detcli.core.masks import Masks

from tests.support import golden


def three(**columns):
    xyxy = np.float32([[0, 0, 2, 2], [10, 20, 30, 60], [1, 1, 3, 3]])
    return Detections(xyxy, np.float32([0.9, 0.8, 0.7]), np.arange(3), np.arange(3), **columns)  # as released


def with_every_column():
    dense = np.random.default_rng(0).random((3, 4, 5)) > 0.7
    rotated = np.float32([[1, 1, 2, 2, 0], [20, 40, 20, 40, 0.5], [2, 2, 2, 2, 1]])
    points = np.arange(18, dtype=np.float32).reshape(3, 2, 3)
    return three(keypoints=points, rotated=rotated, masks=Masks.from_dense(dense)), dense


@pytest.mark.parametrize("which", [slice(1, None), np.array([2, 0, 2]), np.array([True, False, True]), slice(0)])
def test_an_index_picks_from_every_column(which):
    found, dense = with_every_column()
    part = pickle.loads(pickle.dumps(found[which]))
    assert_array_equal(part.masks.dense(), dense[which], strict=True)
    assert_array_equal(part.rotated, found.rotated[which])
    assert_array_equal(part.keypoints, found.keypoints[which])


def test_joining_keeps_the_columns_that_all_parts_have():
    found, dense = with_every_column()
    joined = Detections.join([found[2:], Detections.empty(), found[:1]])
    assert_array_equal(joined.masks.dense(), dense[[2, 0]])
    assert joined.anchors.tolist() == [2, 0]
    mixed = Detections.join([found, three(rotated=found.rotated, masks=Masks.from_dense(dense[:, :2]))])
    assert (len(mixed.rotated), mixed.masks, mixed.keypoints) == (6, None, None)
    assert len(Detections.join([])) == 0


def test_moving_changes_coordinates_and_nothing_else():
    found, dense = with_every_column()
    moved = found.moved(Transform(offset=(2, 4), divisor=(2, 4)))
    assert moved.xyxy[1].tolist() == [4, 4, 14, 14]
    assert moved.rotated[1].tolist() == [9, 9, 10, 10, 0.5]
    assert moved.keypoints[1, 0].tolist() == [2, 0.75, 8]
    assert_array_equal(moved.masks.dense(), dense)


@golden("pycocotools-encode")
def test_run_length_codes(case):
    dense = case["in_masks"].astype(bool)
    codes = [{"size": list(dense.shape[1:]), "counts": str(text)} for text in case["out_counts"]]
    assert Masks.from_dense(dense).rle() == codes
    masks = Masks.from_rle(codes)
    assert_array_equal(masks.dense(), dense)
    assert_array_equal(masks.areas(), case["out_area"])
    assert_array_equal(np.hstack([masks.windows[:, :2], masks.windows[:, 2:] - masks.windows[:, :2]]), case["out_bbox"])


def test_counts_may_be_numbers():
    assert Masks.from_rle([{"size": [2, 3], "counts": [1, 2, 0, 1, 2]}]).dense().tolist() == [[[0, 1, 0], [1, 1, 0]]]


@pytest.mark.parametrize(
    ("size", "counts", "words"),
    [
        ([2, 3], "5", "do not add up"),
        ([2, 3], [7, -1], "do not add up"),
        ([2, 3], "6 ", "not in COCO's"),
        ([2, 3], "6a", "middle of a number"),
        ([10**6, 10**6], "6", "limit of 100,000,000"),
    ],
)
def test_a_broken_code_is_refused(size, counts, words):
    with pytest.raises(DetcliError, match=words):
        Masks.from_rle([{"size": size, "counts": counts}])


@golden("ultralytics-xywhr2xyxyxyxy")
def test_corners_and_hulls(case):
    expected = case["out_corners"]
    assert_allclose(corners(case["in_rboxes"]), expected, rtol=0, atol=3e-4)
    assert_allclose(hull(case["in_rboxes"]), np.hstack([expected.min(1), expected.max(1)]), rtol=0, atol=3e-4)
