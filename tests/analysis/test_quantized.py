"""Which boxes a gate excuses, the rule for quantised models, and the limit on AP. All cases are made by hand."""

import json

import numpy as np
import pytest

from detcli import Size
from detcli.analysis.compare.aligning import Aligned, Both
from detcli.analysis.compare.gate import Limits
from detcli.analysis.compare.report import compare
from detcli.matching.borderline import Cuts

from tests.support import call
from tests.support.questions import found, write_json, write_lines

QUANTIZED = Limits(quantized=True)


def judged(a, b, limits=Limits(), cuts=Cuts(), wider=0):  # noqa: B008
    """Each score is a frame with that box, or with none for 0, and with another that both sets have."""

    def frame(score, width):
        return found([0, 0, width, 50, 0.99, 0], *([[200, 0, 200 + width, 50, score, 0]] if score else []))

    pairs = enumerate(zip(a, b, strict=True))
    frames = [Both(str(at), frame(own, 100), frame(other, 100 + wider), None) for at, (own, other) in pairs]
    return compare(Aligned("pixels", frames, cuts=(cuts, cuts)), limits).report


@pytest.mark.parametrize("cuts", [Cuts(), Cuts(0.25)], ids=["unknown", "known"])
def test_a_sets_lowest_score_is_not_taken_for_its_threshold(cuts):
    """A video of one object, which B loses in a third of the frames."""
    a = np.random.default_rng(0).normal(0.7, 0.005, 60)
    report = judged(a, np.where(np.arange(60) % 3, a + 0.004, 0), cuts=cuts)
    assert (report.lost, report.borderline, report.agree) == (20, 0, False)


def test_a_threshold_excuses_where_it_is_known_or_plain_to_see():
    sparse = [0.505, 0.6, 0.8], [0, 0.61, 0.79]
    assert [judged(*sparse, cuts=cuts).borderline for cuts in (Cuts(), Cuts(0.5))] == [0, 1]
    assert judged(*sparse, cuts=Cuts(0.1, class_thresholds={0: 0.5})).borderline == 1
    crowded = np.linspace(0.505, 0.7, 30)
    assert judged(crowded, [0, *crowded[1:] - 0.01 + 0.02 * (np.arange(29) % 2)]).borderline == 1


def test_most_of_a_set_is_never_excused():
    def report(lost):
        a = [found([0, 0, 100, 50, 0.51, 0])] * 10
        b = [found()] * lost + [found([0, 0, 100, 50, 0.53, 0])] * (10 - lost)
        frames = [Both(str(at), *sets, None) for at, sets in enumerate(zip(a, b, strict=True))]
        return compare(Aligned("pixels", frames, cuts=(Cuts(0.5),) * 2), Limits()).report

    assert [(each.borderline, each.lost) for each in map(report, (2, 6))] == [(2, 0), (0, 6)]


def test_faint_boxes_may_come_and_go_but_confident_ones_may_not():
    def lose(score, count):
        return [score] * 50, [0] * count + [score] * (50 - count)

    assert [judged(*lose(0.35, 10), limits, Cuts(0.25)).agree for limits in (Limits(), QUANTIZED)] == [False, True]
    assert [judged(*lose(0.45, count), QUANTIZED, Cuts(0.25)).agree for count in (6, 7)] == [True, False]
    assert [judged(*lose(0.45, count)[::-1], QUANTIZED, Cuts(0.25)).agree for count in (5, 6)] == [True, False]
    assert not judged(*lose(0.35, 26), QUANTIZED, Cuts(0.25)).agree  # 74% of all boxes match


def test_confident_boxes_must_stay_in_place():
    reports = [judged([0.9], [0.9], QUANTIZED, wider=wider) for wider in (7, 8)]
    assert [each.confident.mean_iou for each in reports] == pytest.approx([100 / 107, 100 / 108])
    assert [each.agree for each in reports] == [True, False]


def test_without_a_confident_box_nothing_is_shown():
    faint = found([0, 0, 100, 50, 0.3, 0])
    assert not compare(Aligned("pixels", [Both("a", faint, faint, None)]), QUANTIZED).report.agree


@pytest.fixture
def sets(tmp_path):
    """Of two objects, B's second box is too narrow for an IoU of 0.85 or more: 3 of COCO's 10 thresholds."""
    rows, sizes = [[0, 0, 100, 50, 0.9, 0], [200, 0, 300, 50, 0.8, 0]], {"a": Size(400, 100)}
    truth = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 400, "height": 100}],
        "categories": [{"id": 0}],
        "annotations": [{"image_id": 1, "category_id": 0, "bbox": [left, 0, 100, 50]} for left in (0, 200)],
    }
    a = write_lines(tmp_path / "a.jsonl", {"a": found(*rows)}, sizes)
    b = write_lines(tmp_path / "b.jsonl", {"a": found(rows[0], [200, 0, 282, 50, 0.8, 0])}, sizes)
    return a, b, "--annotations", write_json(tmp_path / "truth.json", truth)


def test_the_limit_on_the_ap_that_b_loses(sets):
    ap = json.loads(call("compare", *sets, "--json").stdout)["AP"]
    assert (ap["a"]["box"], ap["b"]["box"]) == pytest.approx((1, 0.7 + 0.3 * 51 / 101))
    assert "measured at a score threshold of 0.8" in call("compare", *sets, "--max-ap-loss", 0.15).stdout
    assert "AP falls by 0.1485" in call("compare", *sets, "--max-ap-loss", 0.14, status=1).stdout


def test_an_ap_of_0_in_a_shows_nothing(sets, tmp_path):
    astray = write_lines(tmp_path / "c.jsonl", {"a": found([0, 60, 9, 90, 0.9, 0])}, {"a": Size(400, 100)})
    assert "AP is 0" in call("compare", astray, astray, *sets[2:], "--max-ap-loss", 0.1, status=1).stdout


def test_the_default_gate_points_to_quantized(sets):
    assert "add --quantized" in call("compare", *sets[:2], "--min-iou", 0.9, status=1).stderr
