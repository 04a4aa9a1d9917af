"""DetectionPostProcess: the real SSD against LiteRT, and the points on which TFLite and MindSpore differ, by hand."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import detcli

from tests.support import CASES, case_expected, case_frames, needs_cases

SSD = "ssd-mobilenet-v1"
REGULAR = {"nms.method": "regular", "nms.score_threshold": 0.01, "nms.max_detections": 100}
STORED = {"anchors": {"type": "file", "path": CASES / SSD / "anchors.npy", "format": "cycxhw"}}
STORED["anchors"]["quantization"] = {"scale": 0.0064530605}
FLOAT = {"anchors": {"type": "file", "path": CASES / SSD / "anchors_float.npy", "format": "cycxhw"}}


@pytest.fixture(scope="module")
def frames():
    return case_frames(SSD)


@needs_cases
@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("fast", {}),
        ("fast", STORED),
        ("regular", REGULAR),
        ("fast_float_anchors", FLOAT),
        ("regular_float_anchors", REGULAR | FLOAT),
        ("fast_3_classes", {"nms.max_classes_per_detection": 3}),
    ],
)
def test_real_ssd_bit_for_bit(frames, engine, name, overrides):
    postprocess = detcli.Postprocessor(detcli.load_config(SSD, overrides), engine=engine)
    expected = case_expected(SSD, f"expected_{name}.json")["images"]
    assert len(frames) == 69
    for frame, tensors in frames.items():
        found = postprocess(tensors)
        assert_array_equal(found.xyxy, np.float32(expected[frame]["boxes"]))
        assert_array_equal(found.scores, np.float32(expected[frame]["scores"]))
        if name == "fast_3_classes":  # LiteRT's choice among a box's equally scored classes is unspecified
            for class_ids in (found.class_ids, np.array(expected[frame]["classes"])):
                assert_array_equal(tensors["scores"][0, found.anchors, class_ids + 1] / 256, found.scores)
        else:
            assert_array_equal(found.class_ids, expected[frame]["classes"])


@pytest.fixture
def operator(tmp_path, engine):
    def run(compat, anchors, scores, codes=None, overrides=None):
        np.save(tmp_path / "anchors.npy", np.float32(anchors))
        source = {"type": "file", "path": tmp_path / "anchors.npy", "format": "cycxhw"}
        config = detcli.load_config(SSD, {"compat": compat, "anchors": source, **(overrides or {})})
        codes = np.zeros((len(anchors), 4)) if codes is None else codes
        return detcli.Postprocessor(config, engine=engine)({"boxes": np.float32(codes), "scores": np.float32(scores)})

    return run


def test_tflite_rounds_a_centre_once_and_mindspore_at_each_step(operator):
    # ty / 10 is 1.1 exactly in neither type; the anchor's centre then cancels all but the rounding error.
    anchors, codes = [[-1.1, 0, 1, 0]], [[11, 0, -1000, 0]]
    assert operator("mindspore", anchors, [[0, 1]], codes).xyxy[0, 1] == 0
    assert operator("tflite", anchors, [[0, 1]], codes).xyxy[0, 1] == np.float32(1.1 - float(np.float32(1.1)))


@pytest.mark.parametrize("compat", ["tflite", "mindspore"])
def test_a_box_gives_its_best_classes_lower_first_even_under_the_threshold(operator, compat):
    overrides = {"nms.max_classes_per_detection": 9, "nms.score_threshold": 0.5}
    found = operator(compat, [[0.5, 0.5, 1, 1]], [[0.99, 0.25, 0.75, 0.25, 0.75]], overrides=overrides)
    assert found.class_ids.tolist() == [1, 3, 0, 2]
    assert found.scores.tolist() == [0.75, 0.75, 0.25, 0.25]


def test_mindspore_takes_two_background_columns(operator):
    overrides = {"scores.background": [0, 1], "scores.class_offset": -2}
    found = operator("mindspore", [[0.5, 0.5, 1, 1]], [[0.9, 0.8, 0.125, 0.25]], overrides=overrides)
    assert (found.class_ids.tolist(), found.scores.tolist()) == ([1], [0.25])


def test_only_mindspore_accepts_an_anchor_of_negative_size(operator):
    anchors, scores = [[0.5, 0.5, 1, 1], [0.5, 0.5, -1, 1]], [[0, 0.9], [0, 0.8]]
    assert operator("mindspore", anchors, scores).xyxy.tolist() == [[0, 0, 1, 1], [0, 1, 1, 0]]
    with pytest.raises(detcli.DetcliError, match="anchor 1 has a negative"):
        operator("tflite", anchors, scores)


@pytest.mark.parametrize("compat", ["tflite", "mindspore"])
def test_limits_that_mindspore_leaves_unchecked(operator, compat):
    anchors, scores = [[0.5, 0.5, 1, 1], [0.5, 1.4, 1, 1], [0.5, 1.5, 1, 1]], [[0, 0.9], [0, 0.8], [0, 0.7]]
    assert operator(compat, anchors, scores, overrides={"nms.iou_threshold": 0}).anchors.tolist() == [0, 2]
    for key, value in (("nms.iou_threshold", 1.5), ("nms.detections_per_class", 0)):
        with pytest.raises(detcli.DetcliError, match=key):
            operator(compat, anchors, scores, overrides={key: value})


@pytest.mark.parametrize("compat", ["tflite", "mindspore"])
def test_columns_after_the_four_codes_are_skipped(operator, compat):
    codes = [[0, 0, 0, 0, 7, 7], [10, 0, 0, 0, 7, 7]]
    found = operator(compat, [[0.5, 0.5, 1, 1]] * 2, [[0, 0.9], [0, 0.8]], codes)
    assert found.xyxy.tolist() == [[0, 0, 1, 1], [0, 1, 1, 2]]


def test_ties_go_by_anchor_in_fast_mode_and_by_class_in_regular_mode(operator):
    anchors, scores = [[0.5, 0.5, 1, 1], [5.5, 5.5, 1, 1]], [[0, 0, 0.5], [0, 0.5, 0]]
    assert operator("tflite", anchors, scores).anchors.tolist() == [0, 1]
    assert operator("tflite", anchors, scores, overrides=REGULAR).anchors.tolist() == [1, 0]
