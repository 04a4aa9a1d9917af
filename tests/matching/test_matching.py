import numpy as np
import pytest

from detcli.matching.assignment import Places, assign
from detcli.matching.pairs import iou, match, pair

from tests.support.questions import found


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


def test_in_a_pile_each_box_finds_its_own_partner():
    rows = [[0, 0, 60 + at / 4, 40, 0.5, 0] for at in range(100)]
    assert pair(found(*rows), found(*rows[::-1]))[1].tolist() == list(range(100))[::-1]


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


def scattered(random, count):
    corners = random.uniform(0, 600, (count, 2))
    boxes = np.hstack([corners, corners + random.choice([2, 30, 200], (count, 1)) * random.uniform(1, 2, (count, 2))])
    return np.column_stack([boxes, random.random(count), random.integers(0, 3, count)])


@pytest.mark.parametrize("min_iou", [0.3, 0.5, 0.9])
def test_the_search_by_place_pairs_as_trying_every_pair_does(min_iou):
    random = np.random.default_rng(0)
    rows = scattered(random, 600)
    a, b = found(*rows), found(*random.permutation(rows + random.normal(0, [1, 1, 1, 1, 0.1, 0], rows.shape)))
    overlaps, gaps = iou(a.xyxy[:, None], b.xyxy), abs(a.scores[:, None] - b.scores)
    possible = np.argwhere((overlaps >= min_iou) & (gaps <= 0.25) & (a.class_ids[:, None] == b.class_ids))
    expected = {}
    for one, other in sorted(possible.tolist(), key=lambda at: gaps[*at] - overlaps[*at]):
        if one not in expected and other not in expected.values():
            expected[one] = other
    assert len(expected) > 200
    assert dict(zip(*(side.tolist() for side in pair(a, b, min_iou)), strict=True)) == expected


def around(points, reach):
    return Places.around(points.T, reach, np.zeros(len(points), int))


def test_the_pairs_that_are_tried_grow_with_the_boxes_and_not_with_their_square():
    places, tried = np.argwhere(np.ones((100, 100))).astype(float), []

    def cost(rows, columns):
        tried.append(len(rows))
        return abs(places[rows] - places[columns]).sum(axis=1)

    rows, columns = assign(around(places, 1), around(places, 0), cost)
    assert rows.tolist() == columns.tolist() == list(range(10_000))
    assert sum(tried) < 9 * 10_000


def test_rows_change_partners_to_make_room_for_another():
    a, b = np.array([[0.0, 0], [1, 0], [2, 0]]), np.array([[1.0, 0], [2, 0], [3, 0]])
    question = around(a, 1), around(b, 0), lambda rows, columns: abs(a[rows, 0] - b[columns, 0])
    assert [side.tolist() for side in assign(*question)] == [[1, 2], [0, 1]]
    assert [side.tolist() for side in assign(*question, most_pairs=True)] == [[0, 1, 2], [0, 1, 2]]
