import numpy as np
import pytest

from detcli.analysis.matching import iou, match, pair

from support.questions import found


def row(place, score, class_id=0):
    return [100 * place, 0, 100 * place + 60, 40, score, class_id]


def counts(agreement):
    return agreement.matched, agreement.lost, agreement.new, agreement.borderline


def test_iou_by_hand():
    others = np.array([[5, 0, 15, 4], [10, 4, 0, 0], [20, 0, 30, 4], [3, 3, 3, 3]])
    assert iou(np.array([0, 0, 10, 4]), others) == pytest.approx([1 / 3, 1, 0, 0])
    assert iou(others[3], others[3]) == 1


def test_the_order_of_ties_does_not_matter():
    a, b = found(row(0, 0.5), row(1, 0.5), row(2, 0.5)), found(row(2, 0.5), row(0, 0.5), row(1, 0.5))
    assert [indices.tolist() for indices in pair(a, b)] == [[0, 1, 2], [1, 2, 0]]


def test_class_and_score_must_agree():
    a = found(row(0, 0.9))
    assert counts(match([a], [found(row(0, 0.9, 1))])) == (0, 1, 1, 0)
    assert counts(match([a], [found(row(0, 0.9, 1))], by_class=False)) == (1, 0, 0, 0)
    assert counts(match([a], [found(row(0, 0.6))])) == (0, 1, 1, 0)


def test_many_equal_boxes_all_pair():
    same = found(*[row(0, 0.5)] * 30)
    assert counts(match([same], [same])) == (30, 0, 0, 0)


def test_a_box_at_the_threshold_is_borderline_but_a_strong_one_is_lost():
    rows = [row(0, 0.9), row(1, 0.7), row(2, 0.502)]
    assert counts(match([found(*rows, row(3, 0.5))], [found(*rows)])) == (3, 0, 0, 1)
    assert counts(match([found(*rows, row(3, 0.3))], [found(*rows)])) == (3, 1, 0, 0)
    assert counts(match([found(*rows)], [found(rows[0], rows[2])])) == (2, 1, 0, 0)


def test_equal_scores_everywhere_excuse_nothing():
    rows = [row(place, 1.0) for place in range(4)]
    assert match([found(*rows)], [found(*rows[:3])]).rate == 0.75


def test_a_tie_at_the_cap_is_borderline():
    low = found(row(0, 0.1))
    a, b = found(row(0, 0.9), row(1, 0.8), row(2, 0.6)), found(row(0, 0.9), row(1, 0.8), row(5, 0.6))
    assert counts(match([a, low], [b, low])) == (3, 0, 0, 2)


def test_a_frames_only_box_in_another_place_is_no_tie():
    right, a, b = found(row(0, 0.2)), found(row(0, 0.9)), found(row(5, 0.9))
    assert counts(match([right, a], [right, b])) == (1, 1, 1, 0)


def test_either_of_two_tied_overlapping_boxes_may_survive():
    rest = [row(2, 0.5), row(3, 0.2)]
    a, b = found([0, 0, 60, 40, 0.8, 0], *rest), found([24, 0, 84, 40, 0.8, 0], *rest)  # IoU 36 / 84
    assert counts(match([a], [b])) == (2, 0, 0, 2)


def test_nothing_compared_is_no_agreement():
    assert match([], []).rate == match([found()], [found()]).rate == 0
