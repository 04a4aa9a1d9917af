"""The value in the middle: its optional columns, run-length codes, and the corners of rotated boxes."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from detcli import DetcliError, Detections
from detcli.core import run_lengths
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


@pytest.mark.parametrize("counts", [[1, 2, 0, 1, 2], "120O2"])
def test_empty_runs_are_left_out(counts):
    assert Masks.from_rle([{"size": [2, 3], "counts": counts}]).codes() == ["132"]


@pytest.mark.parametrize("native", [True, False])
def test_codes_give_what_their_pixels_do(native, monkeypatch):
    if not native:
        monkeypatch.setattr(run_lengths, "kernels", None)
    random = np.random.default_rng(0)
    for share in (0, 0.05, 0.5, 0.95, 1) * 10:
        dense = random.random((2, *random.integers(1, 9, 2))) < share
        masks = Masks.from_rle(Masks.from_dense(dense).rle())
        assert_array_equal(Masks.join([masks[1], masks[:1]]).dense(), dense[::-1])
        assert_array_equal(masks.windows, Masks.from_dense(dense).windows)
        either = dense.any(axis=0).sum()
        assert run_lengths.iou(*masks.codes()) == (dense.all(axis=0).sum() / either if either else 1)


def test_a_huge_mask_takes_memory_only_for_its_pixels_and_only_within_the_limit():
    side = 10**6
    dot, whole = (
        {"size": [side, side], "counts": counts} for counts in ([side + 5, 2, side**2 - side - 7], [0, side**2])
    )
    masks = Masks.from_rle([dot, whole])
    assert masks.windows.tolist() == [[1, 5, 2, 7], [0, 0, side, side]]
    assert run_lengths.iou(*masks.codes()) == 2 / side**2
    assert masks[0].areas().tolist() == [2]
    with pytest.raises(DetcliError, match="limit of 1,000,000,000"):
        masks.patches()


@pytest.mark.parametrize(
    ("size", "counts", "words"),
    [
        ([2, 3], "5", "do not add up"),
        ([2, 3], [7, -1], "do not add up"),
        ([2, 3], "6 ", "not in COCO's"),
        ([2, 3], "6a", "middle of a number"),
        ([2, 3], "6\u00e9", "not in COCO's"),
        ([2, 3], "", "do not add up"),
        ([2, 3], "7O", "do not add up"),  # 7 and -1
        ([2**31, 1], "6", "size is"),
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
