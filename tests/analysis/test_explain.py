import json
import shlex
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from detcli import DetcliError, Postprocessor, Size
from detcli.analysis.explain.fates import Key, Traced
from detcli.analysis.explain.place import Query
from detcli.analysis.explain.report import explain
from detcli.api import Pipeline
from detcli.cli.explain import command
from detcli.config.compat import RULES
from detcli.config.loading import build_config, override

from tests.support import ROOT, SAMPLES, call
from tests.support.questions import FAST, REGULAR, ssd_tensors

SIZE = Size(200, 100)
BOXES = [[0, 0, 100, 50], [25, 0, 125, 50], [150, 60, 190, 90]]  # the first two have an IoU of 75 / 125


def model(nms, **sections):
    tree = {
        "model": {"input_size": {"width": 200, "height": 100}, "labels": ["cat", "dog", "bird"]},
        "tensors": {"boxes": {"name": "boxes"}, "scores": {"name": "scores"}},
        "decode": {"type": "decoded", "format": "xyxy"},
        "nms": {"method": "regular", "score_threshold": 0.3, "iou_threshold": 0.5} | nms,
    }
    return build_config(tree | sections)


def ask(config, scores, boxes=BOXES, query=None, count=20, **others):
    tensors = {
        name: np.array(values, np.float32) for name, values in dict(boxes=boxes, scores=scores, **others).items()
    }
    return explain(config, "frame", Pipeline(config).pick(tensors), SIZE, query or Query(), count)


def candidate(answer, anchor, class_id):
    (one,) = (one for one in answer.candidates if (one.anchor, one.class_id) == (anchor, class_id))
    return one


CATS = [[0.9, 0, 0], [0.8, 0, 0], [0.7, 0, 0]]
MIXED = [[0.9, 0.6, 0], [0, 0.8, 0], [0.2567, 0, 0]]
BY_HAND = {
    "threshold": ({}, MIXED, (2, 0), "score_threshold", "by 0.0433", {"nms.score_threshold": 0.256}),
    "class threshold": (
        {"class_thresholds": {"dog": 0.85}},
        MIXED,
        (1, 1),
        "score_threshold",
        "by 0.05",
        {"nms.class_thresholds": {"dog": 0.8}},
    ),
    "filter": ({"classes": ["cat"]}, MIXED, (1, 1), "class_filter", "nms.classes", {"nms.classes": [0, 1]}),
    "suppressed": ({}, CATS, (1, 0), "suppressed", "cat 0.9 (anchor 0) at IoU 0.600", {"nms.iou_threshold": 0.6}),
    "other class": ({"method": "fast"}, MIXED, (1, 1), "suppressed", "by cat 0.9", {"nms.iou_threshold": 0.6}),
    "eta": ({"iou_threshold": 0.7, "eta": 0.5}, CATS, (1, 0), "suppressed", "eta", {"nms.eta": 1.0}),
    "best class": (
        {"method": "fast"},
        MIXED,
        (0, 1),
        "not_best_class",
        "which is cat",
        {"nms.max_classes_per_detection": 2},
    ),
    "one label": (
        {"multi_label": False, "iou_threshold": 0.7},
        MIXED,
        (0, 1),
        "not_best_class",
        "which is cat",
        {"nms.multi_label": True},
    ),
    "top_k": ({"top_k": 1}, CATS, (2, 0), "top_k", "candidate 3 of its class", {"nms.top_k": 3}),
    "candidates": ({"max_candidates": 2}, CATS, (2, 0), "max_candidates", "candidate 3", {"nms.max_candidates": 3}),
    "cap": ({"max_detections": 1}, CATS, (2, 0), "max_detections", "is 1", {"nms.max_detections": 2}),
    "class cap": (
        {"detections_per_class": 1},
        CATS,
        (2, 0),
        "detections_per_class",
        "is 1",
        {"nms.detections_per_class": 2},
    ),
    "two obstacles": (
        {"max_detections": 1},
        CATS,
        (1, 0),
        "suppressed",
        "IoU 0.600",
        {"nms.iou_threshold": 0.6, "nms.max_detections": 2},
    ),
    "merged": ({"method": "weighted"}, CATS, (1, 0), "merged", "into cat 0.9", {"nms.iou_threshold": 0.6}),
    # 0.8 * exp(-0.36 / 0.5) = 0.3894, and 0.8 * exp(-0.36 * 2) is the same.
    "soft": (
        {"method": "soft", "decay": "gaussian", "score_threshold": 0.5},
        CATS,
        (1, 0),
        "decayed",
        "to 0.389",
        {"nms.score_threshold": 0.389},
    ),
    "matrix": (
        {"method": "matrix", "decay": "gaussian", "post_threshold": 0.5},
        CATS,
        (1, 0),
        "decayed",
        "to 0.389",
        {"nms.post_threshold": 0.389},
    ),
}


@pytest.mark.parametrize(("nms", "scores", "key", "fate", "words", "fix"), BY_HAND.values(), ids=BY_HAND)
def test_fates_and_fixes_by_hand(nms, scores, key, fate, words, fix):
    one = candidate(ask(model(nms), scores), *key)
    assert (one.fate, one.fix) == (fate, fix)
    assert words in one.reason


def test_a_score_at_an_exclusive_threshold():
    one = candidate(ask(model({"score_threshold": 0.7}, compat="onnx"), CATS), 2, 0)
    assert "exceed" in one.reason
    assert one.fix == {"nms.score_threshold": 0.699}


def test_a_smaller_rise_may_free_a_box_by_removing_its_suppressor():
    # IoUs: first and second 0.538; second and third 0.575; third and fourth 0.905; second and fourth 0.515.
    boxes = [[0, 0, 100, 50], [30, 0, 130, 50], [57, 0, 157, 50], [62, 0, 162, 50]]
    one = candidate(ask(model({}), [[score, 0, 0] for score in (0.9, 0.8, 0.7, 0.6)], boxes), 3, 0)
    assert (one.by.anchor, one.fix) == (2, {"nms.iou_threshold": 0.54})


def test_objectness_and_a_flipped_box():
    tensors = {name: {"name": name} for name in ("boxes", "scores", "objectness")}
    config = model({}, tensors=tensors, scores={"objectness_threshold": 0.6}, compat="mediapipe")
    answer = ask(config, CATS, [BOXES[0], [60, 90, 20, 60], BOXES[2]], objectness=[[1], [1], [0.5]])
    assert (candidate(answer, 1, 0).fate, candidate(answer, 1, 0).fix) == ("flipped", None)
    gated = candidate(answer, 2, 0)
    assert (gated.fate, gated.score, gated.fix) == ("objectness", 0.35, {"scores.objectness_threshold": 0.5})


def test_in_yolact_a_box_that_is_not_kept_still_suppresses():
    boxes = [[0, 0, 100, 50], [20, 0, 120, 50], [45, 0, 145, 50]]  # IoUs of 2/3 and 0.6 in turn, and 0.38
    one = candidate(ask(model({"method": "yolact"}), CATS, boxes), 2, 0)
    assert (one.fate, one.by.anchor, one.fix) == ("suppressed", 1, {"nms.iou_threshold": 0.6})
    assert "not kept still suppresses" in one.reason


@pytest.mark.parametrize(("of", "rank"), [("candidates", 3), ("anchors", 2)])
def test_level_top_k_counts_within_the_level(of, rank):
    tensors = {"boxes": {"name": "boxes"}, "scores": [{"name": "scores"}, {"name": "coarse"}]}
    config = model({"method": "none", "level_top_k": 1, "level_top_k_of": of}, tensors=tensors)
    one = candidate(ask(config, [[0.9, 0.8, 0], [0.7, 0, 0]], coarse=[[0.95, 0.75, 0]]), 1, 0)
    assert (one.fate, one.fix) == ("level_top_k", {"nms.level_top_k": rank})
    assert f"{of[:-1]} {rank} of its level" in one.reason


def test_a_cell_that_is_no_peak_names_its_higher_neighbour():
    config = model({"method": "none", "local_peaks": True}, anchors={"type": "points", "strides": [50]})
    heat = [[score, 0, 0] for score in (0.1, 0.1, 0.1, 0.9, 0.5, 0.6, 0.1, 0.1)]  # two lines of four cells
    one = candidate(
        ask(config, heat, BOXES[:1] * 8, count=24), 4, 0
    )  # cell 3 ends the line above, so is not next to it
    assert (one.fate, one.by.anchor, one.fix) == ("not_peak", 5, {"nms.local_peaks": False})


def test_an_empty_mask_drops_its_box_after_it_took_a_place():
    tensors = {name: {"name": name} for name in ("boxes", "scores", "mask_coefficients")}
    tensors["prototypes"] = {"name": "prototypes", "layout": "CHW"}
    decode = {"type": "decoded", "format": "xyxy", "unit": "pixels"}
    config = model({"method": "none", "max_detections": 2}, tensors=tensors, masks={"count": 1}, decode=decode)
    answer = ask(config, CATS, mask_coefficients=[[1], [-1], [1]], prototypes=np.ones((1, 25, 50)), count=3)
    fates = [(one.fate, one.fix) for one in answer.candidates]
    assert fates == [("kept", None), ("empty_mask", None), ("max_detections", {"nms.max_detections": 3})]


@pytest.mark.parametrize(("unit", "scale"), [("pixels", (1, 1)), ("normalized", (200, 100))])
def test_rotated_boxes_are_rectangles_and_not_the_upright_boxes_around_them(unit, scale):
    tensors = {name: {"name": name} for name in ("boxes", "scores", "angle")}
    decode = {"type": "decoded", "format": "cxcywh", "unit": "pixels"}
    config = model({}, tensors=tensors, decode=decode, output={"coordinates": unit})
    boxes, angles = [[100, 50, 100, 10], [100, 50, 100, 10], [100, 50, 80, 10]], [[0.75], [-0.75], [0.75]]
    answer = ask(config, CATS, boxes, Query(class_ids=(0,)), angle=angles)
    assert ([one.fate for one in answer.candidates], answer.duplicates) == (["kept", "kept", "suppressed"], [])
    assert (answer.candidates[2].overlap, answer.candidates[2].rotated[4]) == pytest.approx((0.8, 0.75))
    on_one_arm = Query(at=tuple(np.divide([120, 70], scale)), class_ids=(0,))
    assert {one.anchor for one in ask(config, CATS, boxes, on_one_arm, angle=angles).candidates} == {0, 2}


def test_rows_past_the_count_are_no_candidates():
    config = model({}, tensors={name: {"name": name} for name in ("boxes", "scores")} | {"count": {"name": "real"}})
    assert {one.anchor for one in ask(config, CATS, real=[2]).candidates} == {0, 1}


def test_the_padding_of_rows_by_class_is_no_candidate():
    config = model({}, tensors={"fused": {"name": "rows", "layout": "by_class"}, "fields": ["boxes", "scores"]})
    rows = np.zeros((3, 5, 4), np.float32)
    rows[1, :, 0] = [*BOXES[0], 0.2]
    answer = explain(config, "frame", [rows], SIZE, Query(), 8)
    assert [(one.label, one.fate) for one in answer.candidates] == [("dog", "score_threshold")]


def test_a_score_that_soft_nms_lowered_out_of_the_cap():
    one = candidate(ask(model({"method": "soft", "decay": "gaussian", "max_detections": 2}), CATS), 1, 0)
    assert (one.fate, one.by.anchor, one.fix) == ("max_detections", 0, {"nms.max_detections": 3})
    assert "lowered its score to 0.389" in one.reason


def test_a_head_that_chooses_its_own_class():
    config = model({}, tensors={name: {"name": name} for name in ("boxes", "scores", "class_ids")})
    answer = ask(config, [[0.9], [0.8], [0.1]], class_ids=[[2], [2], [1]])
    fates = [(one.label, one.fate) for one in answer.candidates]
    assert fates == [("bird", "kept"), ("bird", "suppressed"), ("dog", "score_threshold")]


def test_a_box_for_each_class():
    config = model({}, decode={"type": "decoded", "format": "xyxy", "per_class": True})
    boxes = [[*BOXES[0], *BOXES[2], *BOXES[0]], BOXES[1] * 3]
    answer = ask(config, [[0.9, 0.2, 0], [0.8, 0.7, 0]], boxes, Query(at=(170, 70)))
    assert [(one.label, one.box) for one in answer.candidates] == [("dog", BOXES[2])]


def test_only_what_is_at_the_place_is_listed():
    assert {one.anchor for one in ask(model({}), CATS, query=Query(at=(10, 10))).candidates} == {0}
    assert {one.anchor for one in ask(model({}), CATS, query=Query(box=(150, 55, 195, 90))).candidates} == {2}
    assert {one.class_id for one in ask(model({}), CATS, query=Query(class_ids=(1,))).candidates} == {1}
    assert ask(model({}), CATS, query=Query(at=(5, 95))).candidates == []


@pytest.mark.parametrize(
    ("nms", "scores", "words", "fix"),
    [
        ({"iou_threshold": 0.7}, CATS, "only above 0.7", {"nms.iou_threshold": 0.59}),
        ({}, [[0.9, 0, 0], [0, 0.8, 0], [0, 0, 0]], "do not suppress each other", {"nms.groups": [[0, 1]]}),
        ({}, [[0.9, 0.8, 0], [0, 0, 0], [0, 0, 0]], "one box under two classes", {"nms.multi_label": False}),
        ({"method": "none"}, CATS, "none", {"nms.method": "regular"}),
        ({"method": "soft", "decay": "gaussian"}, CATS, "only lowers scores", {"nms.score_threshold": 0.39}),
    ],
)
def test_why_twice(nms, scores, words, fix):
    (twice,) = ask(model(nms), scores).duplicates
    assert words in twice.reason
    assert (twice.first.score, twice.fix) == (0.9, fix)


def optional(*values):
    return st.sampled_from([None, *values])


NMS = st.fixed_dictionaries(
    {
        "method": st.sampled_from(["regular", "fast", "soft", "matrix", "weighted", "yolact", "none"]),
        "score_threshold": st.sampled_from([0.125, 0.3, 0.5]),
        "iou_threshold": st.sampled_from([0.2, 0.45, 0.6]),
        "max_detections": optional(2, 5),
        "detections_per_class": optional(1, 3),
        "top_k": optional(2, 5),
        "max_candidates": optional(7),
        "max_classes_per_detection": st.sampled_from([1, 2]),
        "multi_label": st.booleans(),
        "class_agnostic": st.booleans(),
        "classes": optional([0, 2]),
        "eta": st.sampled_from([1.0, 0.8]),
        "decay": st.sampled_from(["linear", "gaussian"]),
        "post_threshold": st.sampled_from([0.0, 0.3]),
    }
)


def crowded(seed):
    random = np.random.default_rng(seed)
    corners = random.integers(0, 40, (10, 2))
    boxes = np.hstack([corners, corners + random.integers(30, 60, (10, 2))])
    return {"boxes": boxes.astype(np.float32), "scores": (random.integers(1, 16, (10, 3)) / 16).astype(np.float32)}


def written(config, tensors):
    detections = Postprocessor(config)(tensors, SIZE)
    return set(zip(detections.anchors.tolist(), detections.class_ids.tolist(), strict=True))


@settings(max_examples=150)
@given(NMS, st.sampled_from(sorted(RULES)), st.integers(0, 1000))
def test_what_it_calls_kept_is_what_is_written(nms, compat, seed):
    config, tensors = model(nms, compat=compat), crowded(seed)
    pipeline = Pipeline(config)
    traced = Traced(pipeline, pipeline.pick(tensors), SIZE)
    kept = {key for key in np.ndindex(10, 3) if traced.verdict(Key(*key)).fate == "kept"}
    assert kept == written(config, tensors)


@settings(max_examples=20)
@given(NMS, st.sampled_from(sorted(RULES)), st.integers(0, 1000))
def test_every_fix_works_and_no_smaller_one_does(nms, compat, seed):
    config, tensors = model(nms, compat=compat), crowded(seed)
    for one in ask(config, tensors["scores"], tensors["boxes"], count=5).candidates:
        if one.fate == "kept":
            continue
        key, fix = (one.anchor, one.class_id), one.fix
        assert key in written(override(config, fix), tensors)
        for name, value in fix.items():
            smaller = [{other: fix[other] for other in fix if other != name}]
            if name == "nms.iou_threshold":
                smaller.append(fix | {name: round(value - 0.01, 2)})
            elif type(value) is int:
                smaller.append(fix | {name: value - 1})
            assert not any(key in written(override(config, change), tensors) for change in smaller), (name, fix)


def test_the_command_agrees_with_postprocess_and_its_advice_can_be_pasted():
    config = ROOT / "configs" / "yolox.yaml"  # with a letterbox and objectness

    def detections(*options):
        lines = call("postprocess", "--config", config, "--output", "-", *options).stdout.splitlines()
        return next(line for line in map(json.loads, lines) if line["id"] == "coffee")["detections"]

    question = ["explain", "--config", config, "--frame", "coffee", "--at", "365, 280", "--top", 4]
    candidates, results = json.loads(call(*question, "--json").stdout)["candidates"], detections()
    for one in candidates:
        assert ({name: one[name] for name in results[0]} in results) == (one["fate"] == "kept")
    lost = next(one for one in candidates if one["fate"] != "kept")
    advice = call(*question).stdout.partition("to keep it: ")[2].splitlines()[0].partition("  (")[0]
    assert (lost["anchor"], lost["class_id"]) in [
        (one["anchor"], one["class_id"]) for one in detections(*shlex.split(advice))
    ]


def test_the_picture_and_the_photo_that_it_must_not_replace(tmp_path):
    shutil.copy(SAMPLES / "photos" / "coffee.png", tmp_path)
    question = ["explain", "-c", REGULAR, "--frame", "coffee", "--class", "Spoon", "--top", 2, "--images", tmp_path]
    call(*question, "--draw", tmp_path / "why.png")
    drawn, photo = (np.asarray(Image.open(tmp_path / name).convert("RGB")) for name in ("why.png", "coffee.png"))
    assert 0.005 < (drawn != photo).any(axis=2).mean() < 0.2
    assert "own inputs" in call(*question, "--draw", tmp_path / "coffee.png", status=2).stderr
    shutil.copy(tmp_path / "coffee.png", tmp_path / "other.png")
    assert "own inputs" in call(*question, "--draw", tmp_path / "other.png", status=2).stderr


def test_a_frame_of_a_stack_without_sizes(tmp_path):
    frames = [ssd_tensors("camera"), ssd_tensors("chelsea")]
    np.savez(tmp_path / "all.npz", **{name: np.concatenate([one[name] for one in frames]) for name in frames[0]})
    question = ["explain", "-c", "ssd-mobilenet-v1", tmp_path, "--at", "150,150", "--top", 1, "--json"]
    assert json.loads(call(*question, "--frame", "all-1").stdout)["candidates"][0]["label"] == "cat"
    assert "--frame all-0" in call(*question, status=2).stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"frame_id": "cofee", "at": "1,2"}, 'did you mean "coffee"'),
        ({}, "--at X,Y"),
        ({"at": "1,nan"}, "expected the numbers X,Y"),
        ({"box": "300,200,50,50"}, "not a width and height"),
        ({"classes": ["spon"]}, 'did you mean "spoon"'),
        ({"classes": ["90"]}, 'no class "90"'),
        ({"at": "300,200", "settings": ["output.coordinates=normalized"]}, "normalised"),
    ],
)
def test_unusable_questions(options, words):
    with pytest.raises(DetcliError, match=words):
        command(str(FAST), **{"frame_id": "coffee"} | options)
