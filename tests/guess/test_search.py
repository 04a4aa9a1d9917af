"""The search, step by step, on made-up detectors whose right coding is known."""

from functools import cache
from typing import get_args

import pytest
from msgspec.structs import replace

from detcli import Size
from detcli.api import Pipeline
from detcli.config import decode as decoders
from detcli.config.loading import override
from detcli.config.overrides import to_plain
from detcli.frames.sampler import Sample
from detcli.guess import penalties
from detcli.guess.boxes.coding import BoxCoding
from detcli.guess.boxes.families import FAMILIES, family_of
from detcli.guess.doctor.nearby import NearbyRanking, keys_changed
from detcli.guess.facts import Facts
from detcli.guess.search.candidates import Candidates
from detcli.guess.search.ranking import Ranking, cost
from detcli.guess.search.search import rank_codings, rank_readings
from detcli.guess.tensors.reading import Reading

from tests.support import planted_forms as forms
from tests.support.detectors import HEIGHT, WIDTH, made_up

SIZE = Size(WIDTH, HEIGHT)


def read(detector, overrides=None):
    config = override(detector.config, overrides)
    samples = [Sample(frame, arrays) for frame, arrays in detector.frames.items()]
    return Reading.of(config, Pipeline(config).anchors, samples)


@cache
def reading_of(kind, **scene):
    return read(made_up(kind, None, **scene))


@cache
def ranking_of(kind):
    return rank_codings(reading_of(kind), Facts(SIZE), {})


def own_trial(reading):
    return Ranking(reading, Facts(SIZE)).add(BoxCoding.of(reading.config))


@pytest.mark.parametrize("decode", get_args(decoders.DecodeSpec))
def test_each_decode_is_in_a_family(decode):
    assert sum(issubclass(decode, family.decodes) for family in FAMILIES) >= 1


@pytest.mark.parametrize("kind", ["distances", "bins"])
def test_the_right_coding_wins_and_convinces(kind):
    best, right = ranking_of(kind).best, reading_of(kind).config
    assert (best.config.anchors, best.config.decode) == (right.anchors, right.decode)
    assert (best.usual, best.is_convincing, best.faults) == (True, True, [])
    assert not any(trial.coding.estimated for trial in ranking_of(kind).ordered())


@pytest.mark.parametrize("kind", ["priors", "yolo"])
def test_anchors_of_a_models_own_are_estimated_unless_they_are_stated(kind):
    reading = reading_of(kind)
    assert ranking_of(kind).best.coding.estimated
    anchors = to_plain(reading.config.anchors)
    stated = rank_codings(reading, Facts.of(None, {"model.input_size": str(SIZE), "anchors": anchors}), {})
    assert {trial.config.anchors for trial in stated.ordered()} == {reading.config.anchors}
    assert type(stated.best.config.decode) is type(reading.config.decode)


def test_unusual_scales_are_measured_on_stated_anchors():
    reading = read(made_up("priors", None).mapped(lambda codes: codes / 2, roles=["boxes"]))
    facts = Facts.of(None, {"model.input_size": str(SIZE), "anchors": to_plain(reading.config.anchors)})
    assert rank_codings(reading, facts, {}).best.config.decode.scales == decoders.Scales(4, 4, 2, 2)


def test_a_stated_decode_leaves_no_other():
    facts = Facts.of(None, {"model.input_size": str(SIZE), "decode.type": "grid"})
    assert {type(each.config.decode) for each in rank_codings(reading_of("distances"), facts, {}).ordered()} == {
        decoders.Grid
    }


def test_the_graphs_levels_leave_one_pyramid():
    reading = reading_of("distances")
    levels = Pipeline(reading.config).anchors.levels
    assert len(Candidates(reading, Facts(SIZE), {}).pyramids) > 1
    assert list(map(str, Candidates(reading, Facts(SIZE, levels=levels), {}).pyramids)) == ["44x28 + 22x14 + 11x7"]
    assert Candidates(reading, Facts(Size(WIDTH, WIDTH), levels=levels), {}).pyramids == []  # its cells are not square


def test_negative_codes_are_never_tried_as_lengths():
    negated = read(made_up("distances", None).mapped(lambda codes: -codes, roles=["boxes"]))
    for reading, kinds in ((reading_of("distances"), {False, True}), (negated, {False})):
        assert {family_of(each.decode).has_lengths for each in Candidates(reading, Facts(SIZE), {}).usual()} == kinds


def test_among_equal_boxes_the_penalty_decides():
    reading = reading_of("distances")
    right = BoxCoding.of(reading.config)
    twin = right.but(anchors=replace(right.anchors, offset=0.5001))
    for first, second in ((right, twin), (twin, right)):
        ranking = Ranking(reading, Facts(SIZE))
        trials = [ranking.add(second.but(0.002)), ranking.add(first)]
        assert ranking.ordered() == trials[::-1]


def test_a_coding_that_is_found_to_be_usual_gets_that_penalty():
    ranking, coding = Ranking(reading_of("distances"), Facts(SIZE)), BoxCoding.of(reading_of("distances").config)
    assert ranking.add(coding.but(0.5)) is ranking.add(coding)
    assert [ranking.add(coding.but(penalty), usual=True).penalty for penalty in (0.6, 0.7, 0.2)] == [0.6, 0.6, 0.2]


def test_a_coding_for_other_rows_or_another_family_is_turned_away_or_pays():
    reading = reading_of("distances")
    ranking, coding = Ranking(reading, Facts(SIZE)), BoxCoding.of(reading.config)
    assert ranking.add(coding.but(input_size=Size(WIDTH, WIDTH))) is None
    assert ranking.add(coding.but(decode=decoders.Grid())).penalty == penalties.UNLIKE_FAMILY  # it has no objectness
    priors = reading_of("priors")
    assert Ranking(priors, Facts(SIZE)).add(BoxCoding.of(priors.config).but(decode=decoders.Distance())) is None


def test_the_cost_rises_with_penalties_and_faults_and_hardly_falls_beyond_the_usual_agreement():
    exact, noisy = (own_trial(reading_of("priors", noise=noise)) for noise in (0, 0.04))
    assert exact.score - noisy.score > 0.05
    assert 0 < cost(noisy) - cost(exact) < 0.02
    assert cost(replace(exact, penalty=0.1)) == pytest.approx(cost(exact) + 0.1)
    assert cost(replace(exact, reading=replace(exact.reading, penalty=0.1))) == pytest.approx(cost(exact) + 0.1)
    wrong = Ranking(exact.reading, Facts(SIZE)).add(exact.coding.but(decode=decoders.CenterSize(format="cycxhw")))
    assert (wrong.is_convincing, cost(wrong) > cost(exact) + 0.3) == (False, True)


@pytest.mark.parametrize(("penalty", "least", "count"), [(0.01, 0, 2), (0.03, 0, 1), (0.03, 2, 2)])
def test_a_convincing_reading_rules_out_only_those_far_behind(penalty, least, count):
    def rank(reading):
        ranking = Ranking(reading, Facts(SIZE))
        ranking.add(BoxCoding.of(reading.config))
        return ranking

    reading = reading_of("distances")
    rankings = rank_readings([reading, replace(reading, penalty=penalty)], rank, least)
    assert [each.reading.penalty for each in rankings] == [0, penalty][:count]
    wrong = read(made_up("distances", None), {"decode.format": "yxyx"})
    rankings = rank_readings([wrong, replace(reading, penalty=penalty)], rank)
    assert [each.reading.penalty for each in rankings] == [penalty, 0]


def test_decoded_boxes_lead_where_the_rows_lie_on_their_cells():
    reading = read(forms.decoded(made_up("distances", None), "cxcywh", "pixels").set({"anchors": None}))
    best = rank_codings(reading, Facts(), {}).best
    assert (best.config.decode, best.config.model.input_size) == (reading.config.decode, SIZE)
    assert (best.in_grid_order, best.is_final, best.is_convincing) == (True, False, True)


@pytest.mark.parametrize(
    ("overrides", "keys"),
    [({}, 0), ({"decode.format": "yxyx", "anchors.offset": 0}, 2), ({"decode": {"type": "grid"}}, 2)],
)
def test_a_section_counts_as_two_keys(overrides, keys):
    config = reading_of("distances").config
    assert keys_changed(config, override(config, overrides)) == keys


def test_doctor_pays_for_each_key_and_for_an_unusual_coding():
    reading = read(made_up("distances", None), {"decode.format": "yxyx", "anchors.offset": 0})
    ranking = NearbyRanking(reading, reading.config).run()
    assert ranking.best.config == reading_of("distances").config
    assert ranking.best.penalty == pytest.approx(2 * penalties.EACH_KEY)
    unusual = reading_of("priors")
    assert NearbyRanking(unusual, unusual.config).own.penalty == penalties.UNUSUAL
