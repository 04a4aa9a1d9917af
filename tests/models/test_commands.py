"""`init`, `doctor`, `run` and `inspect` take from a model's graph what it proves."""

import json

import numpy as np
import pytest

from detcli import Postprocessor, Size, load_config
from detcli.models.loading import load_network
from detcli.models.outline import outline_of
from detcli.models.proof import Prover

from tests.support import CASES, SAMPLES, call, needs_cases, tails
from tests.support.graphs import Net, Value, join, scale_of


def report(*arguments, status=0):
    return json.loads(call(*arguments, "--json", status=status).stdout)


@pytest.fixture(scope="module")
def yolov8(tmp_path_factory):
    """An int8 model. Its example is smooth, as a photo is, so that neighbouring cells are alike."""
    net = Net(pixels=np.float32(np.linspace(0, 1, 96)[:, None] * np.linspace(0, 1, 64)[:, None, None] * [1, 0.5, -1]))
    return net, net.save(tmp_path_factory.mktemp("yolov8"), *tails.yolov8(net), int8=True)


def test_init_gives_the_verified_config_for_the_outputs(tmp_path):
    net = Net()
    model = net.save(tmp_path, *tails.yolov5(net))
    assert report("init", "--from", model, "-o", tmp_path / "c.yaml")["verdict"] == "verified"
    config = load_config(tmp_path / "c.yaml")
    assert (config.tensors.fields, config.decode.format) == (("boxes", "objectness", "scores"), "cxcywh")
    other = report("init", "--from", model, "-o", tmp_path / "d.yaml", "--set", "decode.format=xyxy", status=1)
    assert (other["verdict"], "the model's graph gives cxcywh" in other["reason"]) == ("doubtful", True)


def test_boxes_that_a_size_input_scales_are_in_the_photos_pixels(tmp_path):
    net = Net()
    boxes, logits = tails.transformer(net)
    net.inputs.append(sizes := Value(net, np.float32([[96, 64]]), name="orig_target_sizes"))
    model = net.save(tmp_path, *tails.top_k(boxes * join([sizes, sizes]), logits.sigmoid()))
    call("init", "--from", model, "-o", tmp_path / "c.yaml")
    assert load_config(tmp_path / "c.yaml").decode.unit == "image_pixels"
    assert report("doctor", "-c", tmp_path / "c.yaml", "--model", model)["verdict"] == "verified"


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_boards_nameless_files_are_paired_with_the_heads_by_size(channels_last, yolov8, tmp_path):
    net, model = yolov8
    heads = [value for value in net.values if value.name in net.heads][::-1]
    (tmp_path / "dump" / "a").mkdir(parents=True)
    arrays = {}
    for at, head in enumerate(heads):
        stored = np.int8(np.clip(np.round(head.array / scale_of(head)[0]) + scale_of(head)[1], -128, 127))
        arrays[f"out{at}"] = np.ascontiguousarray(stored.transpose(0, 2, 3, 1) if channels_last else stored)
        arrays[f"out{at}"].tofile(tmp_path / "dump" / "a" / f"out{at}.bin")
    # The untrained model's scores flood, so the verdict is `wrong`.
    call("init", "--from", model, "--tensors", tmp_path / "dump", "-o", tmp_path / "c.yaml", status=1)
    config = load_config(tmp_path / "c.yaml", {"nms": {"method": "none", "score_threshold": 0}})
    assert [tensor.name for tensor in config.tensors.boxes] == ["out5", "out4", "out3"]
    found = Postprocessor(config)(arrays, Size(96, 64))
    expected = net.outputs[0].array[0, 4:].max(axis=0)
    np.testing.assert_allclose(found.scores[np.argsort(found.anchors)], expected, atol=0.02)
    checked = report("doctor", "-c", tmp_path / "c.yaml", "--model", model, "--set", "input.path=null")
    assert (checked["verdict"], checked["findings"][0]["code"]) == ("likely", "not_checked")


def test_doctor_names_what_differs_from_the_graph_and_its_fix(yolov8, tmp_path):
    _, model = yolov8
    call("cut", model, "-o", tmp_path)
    arguments = ["doctor", "-c", tmp_path / "config.yaml", "--model", model]
    assert report(*arguments).items() >= {"verdict": "verified", "findings": []}.items()
    checked = report(*arguments, "--set", "anchors.offset=0", status=1)
    [finding] = checked["findings"]
    assert (checked["verdict"], finding["code"], finding["fix"]) == ("wrong", "rows_differ", {"anchors.offset": 0.5})
    assert report("doctor", "-c", "yolox", "--model", model, status=1)["verdict"] == "wrong"


def test_inspect_shows_the_inputs_the_outputs_and_the_cut(yolov8):
    net, model = yolov8
    shown = report("inspect", model)
    assert (shown["inputs"][0]["shape"], shown["outputs"][0]["shape"]) == ([1, 3, 64, 96], [1, 7, 126])
    assert (sorted(end["name"] for end in shown["cut"]), shown["decode"]) == (net.heads, "distance")
    assert "/head0" in call("inspect", model).stdout


def test_run_at_the_heads_needs_no_search(tmp_path):
    """No search could find these anchors from random weights."""
    net = Net()
    model = net.save(tmp_path, *tails.yolov5(net))
    options = [f"--tensor={name}" for name in net.heads] + ["--set=preprocess={channels: rgb, mean: 0, std: 255}"]
    call("run", model, SAMPLES / "photos" / "rocket.jpg", "-o", tmp_path / "out", "--no-annotate", *options)
    assert np.array_equal(load_config(tmp_path / "out" / "config.yaml").anchors.sizes, list(tails.ANCHORS.values()))


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_a_tail_without_a_decode_gives_facts(kind, tmp_path):
    net = Net(kind)
    boxes, scores = tails.joined(net, 4, 2).transpose(0, 2, 1), tails.joined(net, 3, 2).softmax()
    prover = Prover(str(net.save(tmp_path, boxes, scores)))
    assert (prover.cut().verdict, prover.cut().draft, prover.cut().tensors) == ("doubtful", None, net.heads)
    outputs = outline_of(prover, prover.outputs).outputs
    for output in outputs:
        assert [(str(level.grid), level.per_cell) for level in output.levels] == [("12x8", 2), ("6x4", 2), ("3x2", 2)]
    assert [output.activation for output in outputs] == ["unknown", "none"]
    assert outline_of(prover, net.heads[3:]).outputs[0].activation == "softmax"


def test_a_model_that_cannot_run_still_gives_what_it_states(tmp_path):
    net = Net()
    net.photo = net.photo.apply("NoSuchOperator", net.photo.array)
    outputs, arguments = tails.yolov8(net), ["init", "--from", tmp_path / "whole.onnx", "-o", tmp_path / "c.yaml"]
    net.save(tmp_path, *outputs)
    assert "--tensors" in call(*arguments, status=2).stderr
    net.save(tmp_path, *outputs, metadata={"names": "['cat', 'dog', 'fox']", "task": "detect"})
    assert "not_checked" in [note["code"] for note in report(*arguments)["notes"]]
    assert load_config(tmp_path / "c.yaml").model.labels == ("cat", "dog", "fox")


@needs_cases
def test_photos_supply_the_decode_that_the_graph_lacks(tmp_path):
    model = CASES / "blazeface-short" / "face_detection_short_range.tflite"
    made = report("cut", model, "-o", tmp_path, "--images", SAMPLES / "photos", status=None)
    assert made["verdict"] in ("likely", "doubtful")
    assert (made["findings"][0]["code"], len(made["tensors"])) == ("no_decode", 4)
    photo, found = np.random.default_rng(0).random((1, 128, 128, 3), np.float32), []
    for config, path in ((tmp_path / "config.yaml", made["files"][0]), ("blazeface-short", model)):
        settings = {"nms.method": "none", "nms.score_threshold": 0, "nms.max_detections": None}
        names = {"tensors.boxes.name": "regressors", "tensors.scores.name": "classificators"} if path == model else {}
        every_row = load_config(config, settings | names)
        found.append(Postprocessor(every_row)(load_network(str(path))(photo)))
    np.testing.assert_allclose(*(each.xyxy[np.argsort(each.anchors)] for each in found), atol=1e-4)
    assert len(found[0]) == 896


def test_doctor_doubts_a_config_whose_tensors_the_model_lacks(yolov8):
    _, model = yolov8
    ssd = "doctor", "-c", "ssd-mobilenet-v1", SAMPLES / "ssd"
    assert report(*ssd)["verdict"] == "likely"
    checked = report(*ssd, "--model", model, status=1)
    assert (checked["verdict"], checked["findings"][0]["code"]) == ("doubtful", "other_model")


@needs_cases
def test_run_does_not_verify_a_flood(tmp_path):
    """The graph is proven, but pixels that are 255 times too large make a third of the rows pass."""
    model, options = CASES / "yolov8n-onnx/yolov8n.onnx", ("--set", "preprocess.std=1", "-o", tmp_path / "out")
    last = call("run", model, SAMPLES / "photos", *options, "--no-annotate", status=1).stderr.splitlines()[-1]
    assert last.startswith("wrong: ")
    assert "scaling" in last


def test_run_names_the_outputs_that_a_boards_config_does_not_fit(yolov8, tmp_path):
    tensors = "{boxes: {name: out0, shape: [9, 4], dtype: int8}, scores: {name: out1, shape: [9, 7], dtype: int8}}"
    (config := tmp_path / "board.yaml").write_text(f"extends: ssd-mobilenet-v1\ntensors: {tensors}\n")
    options = "-c", config, "--input-size", "96x64", "-o", tmp_path / "out"
    said = call("run", yolov8[1], SAMPLES / "photos/rocket.jpg", *options, status=2).stderr
    assert "expected boxes" in said
    assert "[1, " in said
