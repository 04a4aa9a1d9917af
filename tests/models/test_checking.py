"""A check against the graph can fail: a config that is spoiled in any key that the graph holds is not verified."""

from functools import cache

import numpy as np
import pytest

from detcli.config.loading import build_config
from detcli.config.overrides import apply_overrides
from detcli.importers.draft import lookup
from detcli.models.checking import check_config
from detcli.models.graphs.loading import load_graph
from detcli.models.proof import Prover
from detcli.models.response import first_layer_response

from tests.support import tails
from tests.support.graphs import Net


def with_nms(net):
    boxes, scores = tails.ssd(net)
    return tails.nms(boxes, scores[1:])


MODELS = {
    "yolov5": tails.yolov5,
    "yolox": tails.yolox,
    "ssd": with_nms,
    "pose": lambda net: tails.yolov8(net, "pose"),
    "obb": lambda net: tails.yolov8(net, "obb"),
    "segment": lambda net: tails.yolov8(net, "segment"),
    "int8": tails.yolov8,
    "undecoded": lambda net: tails.yolox(net, decodes=False),
}
SPOILED = {
    "yolov5": [
        {"anchors.sizes.1.0.1": 57.1},
        {"anchors.order": "cell", "tensors.fused.0.layout": "HWC"},
        {"decode.scale_x_y": 1.99},
        {"decode.size": "exp"},
        {"decode.format": "cycxhw"},
        {"scores.activation": "softmax"},
        {"scores.objectness_activation": "none"},
        {"scores.background": 0},
        {"scores.class_offset": 1},
        {"tensors.fields": ["objectness", "boxes", "scores"]},
        {"tensors.fields": ["boxes", "scores"]},
        {"model.input_size": "95x64"},
    ],
    "yolox": [
        {"anchors.offset": 0.5},
        {"anchors.shift": 0.1},
        {"decode.type": "distance"},
        {"tensors.objectness": None},
        {"nms.clip": True},
    ],
    "ssd": [
        {"decode.variances.3": 0.21},
        {"decode.max_log_size": 4},
        {"anchors.layers.2.widths.0": 58},
        {"anchors.layers.0.clip": True},
        {"scores.background": "last"},
        {"scores.class_offset": 0},
        {"nms.iou_threshold": 0.41},
        {"nms.score_threshold": 0.25},
        {"nms.detections_per_class": 8},
        {"nms.class_agnostic": True},
    ],
    "pose": [{"keypoints.scale": 1}, {"keypoints.offset": 0}, {"keypoints.activation": "none"}, {"decode.bins": 4}],
    "obb": [{"angle.offset": 0}, {"angle.clockwise": False}, {"angle.unit": "radians"}],
    "segment": [{"masks.count": 4}, {"tensors.prototypes.layout": "HCW"}],
    "int8": [
        {"anchors.offset": 0.4},
        {"decode.variances": [1.1] * 4},
        {"tensors.boxes.1.quantization.scale": 0.5},
        {"tensors.scores.0.quantization.zero_point": 77},
    ],
}


@pytest.fixture(scope="module")
def prover_of(tmp_path_factory):
    @cache
    def prover(name):
        net = Net()
        return Prover(str(net.save(tmp_path_factory.mktemp(name), *MODELS[name](net), int8=name == "int8")))

    return prover


@pytest.mark.parametrize("name", SPOILED)
def test_no_spoiled_key_is_verified(name, prover_of):
    prover = prover_of(name)
    tree = prover.cut().draft.tree
    assert check_config(prover, build_config(tree)).verdict == "verified"
    for settings in SPOILED[name]:
        assert any(lookup(tree, key) != value for key, value in settings.items())
        proof = check_config(prover, build_config(apply_overrides(tree, settings)))
        is_a_choice = (
            all(key.startswith("nms.") or key == "scores.class_offset" for key in settings) and name != "yolox"
        )
        assert proof.verdict == ("likely" if is_a_choice else "wrong"), settings
        assert proof.findings


def test_what_the_graph_does_not_hold_may_differ(prover_of):
    prover = prover_of("yolox")
    settings = {"nms.iou_threshold": 0.9, "model.resize": "letterbox", "scores.combine": "geometric_mean"}
    assert check_config(prover, build_config(prover.cut().draft.tree, settings)).verdict == "verified"


def test_the_config_for_finished_outputs(prover_of):
    prover = prover_of("ssd")
    proof = prover.config_for(prover.graph.outputs)
    config = build_config(proof.draft.tree)
    assert [role for role, _ in config.tensors.by_role()] == ["boxes", "scores", "class_ids"]
    assert (proof.verdict, config.decode.unit, config.nms.method) == ("verified", "normalized", "none")
    assert check_config(prover, config).verdict == "verified"
    assert check_config(prover, build_config(proof.draft.tree, {"decode.format": "yxyx"})).verdict == "wrong"


@pytest.mark.parametrize(("activation", "verdict"), [("none", "doubtful"), ("sigmoid", "wrong")])
def test_a_graph_without_a_decode_still_shows_the_activation(activation, verdict, prover_of):
    prover = prover_of("undecoded")
    tree = {
        "model": {"input_size": "96x64"},
        "tensors": {"fused": {"name": prover.graph.outputs[0]}, "fields": ["boxes", "objectness", "scores"]},
        "anchors": {"type": "points", "offset": 0},
        "decode": {"type": "grid"},
        "scores": {"activation": activation},
        "nms": {"method": "none", "score_threshold": 0.5},
    }
    assert check_config(prover, build_config(tree)).verdict == verdict


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_the_first_layer_shows_the_range_of_the_pixels(kind, tmp_path):
    net = Net(kind)
    response = first_layer_response(load_graph(str(net.save(tmp_path, *tails.yolov5(net)))))
    [first] = (value.array for value in net.values if value.name == "head0")
    spread = np.median(first.std(axis=(0, 1, 2) if kind == "tflite" else (0, 2, 3)))
    assert response(net.photo.array) == pytest.approx(spread, rel=1e-3)
    assert response(net.photo.array * 255) == pytest.approx(255 * spread, rel=1e-3)
