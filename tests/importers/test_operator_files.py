"""Operators' attributes, as people copy them from a model viewer."""

import json

import numpy as np
import pytest

from detcli import Postprocessor
from detcli.config.overrides import to_plain
from detcli.config.values import Size
from detcli.errors import DetcliError

from tests.support.models import imported

TFLITE = {"max_detections": 10, "num_classes": 3, "nms_score_threshold": 0.2, "nms_iou_threshold": 0.6}
TFLITE |= {"y_scale": 8, "x_scale": 12, "h_scale": 4, "w_scale": 6}
PADDLE = {"code_type": "decode_center_size", "background_label": 1, "score_threshold": 0.2, "nms_top_k": 40}
PADDLE |= {"nms_threshold": 0.7, "nms_eta": 0.9, "keep_top_k": 20}
ANAKIN = {"code_type": "CENTER_SIZE", "background_id": 1, "conf_thresh": 0.2, "nms_top_k": 40, "nms_thresh": 0.7}
ANAKIN |= {"nms_eta": 0.9, "keep_top_k": 20, "class_num": 0, "share_location": True, "variance_encode_in_target": False}
CAFFE = {"code_type": "CENTER_SIZE", "background_label_id": 1, "confidence_threshold": 0.2, "keep_top_k": 20}
NESTED = {"nms_threshold": 0.7, "top_k": 40, "eta": 0.9}


@pytest.fixture
def load(tmp_path):
    def load(operator, params, dump=None, **others):
        text = json.dumps({"operator": operator, "params": params, **others}, indent="\t")
        return imported(tmp_path / "op.json", text, dump=dump)

    return load


@pytest.mark.parametrize(
    ("operator", "params", "compat", "layout"),
    [
        ("detection_output", PADDLE, "paddle", "CN"),
        ("detection_out", PADDLE | {"op_role": 0, "use_mkldnn": False}, "paddle", "CN"),
        ("DetectionOutput", ANAKIN, "anakin", "CN"),
        ("DetectionOutput", CAFFE | {"nms_param": NESTED}, "caffe", "flat"),
        ("DetectionOutput", {"detection_output_param": CAFFE | {"nms_param": NESTED}}, "caffe", "flat"),
        ("DetectionOutput", CAFFE | {f"nms_param.{key}": value for key, value in NESTED.items()}, "caffe", "flat"),
        ("DetectionOutput", CAFFE | NESTED | {"code_type": 2}, "caffe", "flat"),
    ],
)
def test_one_layer_under_each_frameworks_names(load, operator, params, compat, layout):
    config, _ = load(operator, params)
    assert (config.compat, config.tensors.scores[0].layout, config.scores.background) == (compat, layout, (1,))
    assert to_plain(config.decode) == {"type": "center_size", "format": "cxcywh"}
    expected = {"score_threshold": 0.2, "iou_threshold": 0.7, "max_detections": 20, "top_k": 40, "eta": 0.9}
    assert to_plain(config.nms) == {"method": "regular"} | expected


def test_openvinos_attributes_may_all_be_text(load):
    params = {"code_type": "caffe.PriorBoxParameter.CENTER_SIZE", "nms_threshold": "0.44999998807907104"}
    params |= {"keep_top_k": "200, 5", "normalized": "1", "share_location": "False", "clip_after_nms": "true"}
    config, _ = load("DetectionOutput-8", params)
    assert (config.compat, config.decode.per_class, config.output.clip, config.nms.clip) == (
        "openvino",
        True,
        True,
        False,
    )
    assert to_plain(config.nms) == {
        "method": "regular",
        "score_threshold": 0,
        "iou_threshold": 0.45,
        "max_detections": 200,
    }


def test_defaults_are_each_frameworks_own(load):
    caffe, draft = load("DetectionOutput", {"keep_top_k": -1})
    assert (caffe.nms.iou_threshold, to_plain(caffe.decode), caffe.anchors.unit) == (
        0.3,
        {"type": "corner"},
        "normalized",
    )
    assert caffe.nms.score_threshold < -1e30
    assert "openvino" in draft.unknown["compat"].message
    openvino, _ = load("DetectionOutput", {"keep_top_k": -1, "nms_threshold": 0.5}, framework="OpenVINO")
    assert (openvino.anchors.unit, openvino.model.input_size) == ("pixels", Size(1, 1))
    paddle, _ = load("detection_output", {"nms_eta": 1})
    assert (paddle.nms.score_threshold, paddle.nms.top_k, paddle.nms.max_detections) == (0.01, 400, 200)


def test_mindspores_names_and_its_second_background_column(load):
    params = {"hScale": 4, "wScale": 6, "xScale": 12, "yScale": 8, "NmsIouThreshold": 0.6, "NmsScoreThreshold": 0.2}
    params |= {"MaxDetections": 10, "NumClasses": 3, "UseRegularNms": True, "format": "NHWC", "inputSize": 3}
    config, _ = load("DetectionPostProcess", params, dump={"a": np.zeros((1, 9, 4)), "b": np.zeros((1, 9, 5))})
    assert (config.compat, config.nms.method, config.decode.scales.x) == ("mindspore", "regular", 12)
    assert (config.scores.background, config.scores.class_offset) == ((0, 1), -2)


def test_paddles_pixel_boxes_count_their_last_pixel(load, tmp_path):
    np.save(tmp_path / "priors.npy", np.float32([[10, 20, 29, 59]]))
    params = {"box_normalized": False, "normalized": False, "background_label": -1, "variance": [0.5, 0.25, 1, 1]}
    config, _ = load("detection_output", params)
    found = Postprocessor(config)({"boxes": np.float32([[1, 1, 0, 0]]), "scores": np.float32([[0.9]])}, Size(300, 300))
    assert found.xyxy.tolist() == [[20, 30, 39, 69]]  # a prior of 20 x 40, moved by a half and a quarter of that
    assert config.nms.overlap == "iou_plus_one"


def test_the_config_says_what_the_attributes_lack(load, tmp_path):
    config, draft = load("TFLite_Detection_PostProcess", TFLITE)
    assert config.anchors.path == str(tmp_path / "anchors.npy")
    assert set(draft.unknown) == {"anchors.path", "model.input_size", "scores.background"}
    assert (tmp_path / "config.yaml").read_text().count("CHECK") == 3


def test_yaml_as_an_editor_saves_it(tmp_path):
    lines = [
        "\ufeffOperator: tflite_detection_postprocess ",
        "",
        "params:",
        *(f"  {k}: {v}" for k, v in TFLITE.items()),
    ]
    config, _ = imported(tmp_path / "OP.YML", "\r\n".join(lines))
    assert (config.nms.method, config.nms.max_detections, config.decode.scales.w) == ("fast", 10, 6)


@pytest.mark.parametrize(
    ("operator", "params", "others", "message"),
    [
        ("detection_out", PADDLE | {"code_type": "encode_center_size"}, {}, "encode_center_size turns boxes into"),
        ("detection_out", PADDLE | {"code_type": "polar"}, {}, 'code_type "polar" is unknown'),
        ("detection_out", PADDLE | {"code_type": "CORNER"}, {}, "Paddle has no corner"),
        ("DetectionOutput", ANAKIN | {"code_type": ""}, {}, 'code_type "" is unknown'),
        ("detection_out", PADDLE | {"nms_etta": 1}, {}, 'no attribute "nms_etta".*\n.*did you mean "nms_eta"'),
        ("DetectionOutput", CAFFE | {"nms_param": {"topk": 1, "top_n": 2}}, {}, 'no attribute "top_n"'),
        ("detection_out", PADDLE | {"keep_top_k": 0}, {}, "keep_top_k is 0"),
        ("detection_out", PADDLE | {"nms_threshold": "45"}, {}, "nms_threshold: expected a number .* at most 1"),
        ("detection_out", PADDLE | {"nms_threshold": "0,1"}, {}, "expected one value"),
        ("DetectionOutput", CAFFE | {"nms_threshold": 0.5, "decrease_label_id": 1}, {}, "needs background_label_id 0"),
        ("TFLite_Detection_PostProcess", TFLITE | {"x_scale": None}, {}, "x_scale is missing"),
        ("TFLite_Detection_PostProcess", TFLITE | {"NumClasses": 4}, {}, "given twice"),
        ("TFLite_Detection_PostProcess", TFLITE, {"framework": "caffe"}, "has no operator"),
        ("TFLite_Detection_PostProcess", TFLITE, {"parms": {}}, 'no attribute "parms"'),
        ("DetectionOutpt", CAFFE, {}, 'did you mean "DetectionOutput"'),
        ("DetectionOutput", 7, {}, "expected a mapping"),
    ],
)
def test_what_is_refused(load, operator, params, others, message, tmp_path):
    with pytest.raises(DetcliError, match=f"op.json: (?s:.*){message}"):
        load(operator, params, **others)
    assert not (tmp_path / "config.yaml").exists()
