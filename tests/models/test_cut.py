"""`detcli cut` on detectors with random weights: the config comes from the graph alone, and is checked against it."""

import json

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

from detcli import Postprocessor, Size, load_config
from detcli.models.graphs.loading import load_graph
from detcli.models.loading import load_network
from detcli.readers.anchors import load_anchors

from tests.support import CASES, call, needs_cases, tails
from tests.support.graphs import Net, Value, join, scale_of

SIZE = Size(96, 64)


def cut(model, *options, status=0):
    """Return the report, and the config if one was written."""
    folder = model.parent / "npu" if not model.is_relative_to(CASES) else options[0]
    options = options[1:] if model.is_relative_to(CASES) else options
    report = json.loads(call("cut", model, "-o", folder, "--json", *options, status=status).stdout)
    return report, load_config(folder / "config.yaml") if (folder / "config.yaml").exists() else None


def codes(report):
    return {finding["code"] for finding in report["findings"]}


def names(report):
    return [tensor["name"] for tensor in report["tensors"]]


def run_cut(net, folder, **settings):
    """Return the detections of the cut model and its config, for the network's example input."""
    network = load_network(str(folder / "npu" / f"model.{net.kind}"))
    photo = net.photo.array
    if network.input.quantization:
        photo = np.int8(np.round(photo / scale_of(net.photo)[0]) + scale_of(net.photo)[1])
    return Postprocessor(load_config(folder / "npu" / "config.yaml", settings))(network(photo), SIZE)


def every_row(net, folder):
    """Return each row's best class, in the order of the rows."""
    nms = {"method": "none", "score_threshold": 0, "multi_label": False}
    found = run_cut(net, folder, nms=nms, **{"model.resize": "stretch"})
    return found[np.argsort(found.anchors)]


def corners(centred):
    return np.hstack([centred[:, :2] - centred[:, 2:4] / 2, centred[:, :2] + centred[:, 2:4] / 2])


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
@pytest.mark.parametrize("detector", [tails.yolov5, tails.yolox])
def test_yolos_are_cut_at_their_heads_and_give_the_same_rows(detector, kind, tmp_path):
    net = Net(kind)
    report, config = cut(net.save(tmp_path, *detector(net)))
    assert (report["verdict"], sorted(names(report))) == ("verified", net.heads)
    assert report["not_in_graph"] == ["nms", "model.resize", "preprocess"]
    assert report["largest_differences"]["boxes"] < 0.01
    table, found = net.outputs[0].array[0], every_row(net, tmp_path)
    np.testing.assert_allclose(found.xyxy, corners(table), atol=0.01, rtol=1e-4)
    np.testing.assert_allclose(found.scores, table[:, 4] * table[:, 5:].max(axis=1), atol=1e-5)
    if detector is tails.yolov5:
        assert np.array_equal(config.anchors.sizes, list(tails.ANCHORS.values()))


@pytest.mark.parametrize("y_first", [False, True])
def test_regular_priors_become_a_generator(y_first, tmp_path):
    net = Net()
    report, config = cut(net.save(tmp_path, *tails.ssd(net, y_first=y_first, landmarks=True)))
    assert (report["verdict"], config.decode.variances, config.scores.background) == (
        "verified",
        (0.1, 0.1, 0.2, 0.2),
        (0,),
    )
    assert [layer.widths for layer in config.anchors.layers] == [(7.5, 14.25), (41, 66), (58.5, 113)]
    boxes, scores, points = (output.array[0] for output in net.outputs)
    found, axes = every_row(net, tmp_path), slice(None, None, -1 if y_first else 1)
    np.testing.assert_allclose(found.xyxy.reshape(-1, 2, 2), boxes.reshape(-1, 2, 2)[..., axes] * [96, 64], atol=0.01)
    np.testing.assert_allclose(found.keypoints, points.reshape(-1, 5, 2)[..., axes] * [96, 64], atol=0.01)
    np.testing.assert_allclose(found.scores, scores[:, 1:].max(axis=1), atol=1e-5)


@pytest.mark.parametrize("spread", [0.01, None], ids=["near their cells", "anywhere"])
def test_other_priors_become_a_table(spread, tmp_path):
    net = Net()
    table = tails.priors(net)
    table = table + net.random.uniform(0, spread, table.shape) if spread else net.random.uniform(0.1, 0.9, table.shape)
    report, config = cut(net.save(tmp_path, *tails.ssd(net, table)))
    assert report["verdict"] == "verified"
    assert config.anchors.path.endswith("config.anchors.npy")
    np.testing.assert_allclose(load_anchors(config).normalized_xyxy(SIZE), corners(table), atol=1e-5)


@pytest.mark.parametrize("task", ["pose", "obb", "segment"])
def test_distances_with_keypoints_angles_and_masks(task, tmp_path):
    net = Net()
    report, config = cut(net.save(tmp_path, *tails.yolov8(net, task)))
    assert (report["verdict"], config.decode.bins) == ("verified", 8)
    table = net.outputs[0].array[0].T
    if task == "segment":  # the prototypes keep their activation
        assert (names(report)[-1], config.masks.count) == (net.outputs[1].name, 5)
        assert report["largest_differences"].keys() == {"boxes", "scores", "mask_coefficients", "prototypes"}
    elif task == "pose":
        np.testing.assert_allclose(every_row(net, tmp_path).keypoints.reshape(-1, 6), table[:, 7:], atol=0.01)
    else:
        np.testing.assert_allclose(every_row(net, tmp_path).rotated, table[:, [0, 1, 2, 3, 7]], atol=0.01)


def test_weighted_scores_and_other_activations(tmp_path):
    net = Net()
    report, config = cut(net.save(tmp_path, *tails.fastest_det(net)))
    assert (report["verdict"], config.decode.activation, config.decode.size) == ("verified", "tanh", "sigmoid")
    assert (config.scores.combine.objectness, config.scores.combine.classes) == (0.6, 0.4)
    np.testing.assert_allclose(
        every_row(net, tmp_path).xyxy, corners(net.outputs[0].array[0]) * [96, 64, 96, 64], atol=0.01
    )


@pytest.mark.parametrize("classes", [1, 3])
def test_a_product_of_scores_shows_the_objectness(classes, tmp_path):
    net = Net()
    [table] = tails.yolox(net, classes=classes)
    report, config = cut(net.save(tmp_path, table[:4], table[5:] * table[4:5]))
    assert (report["verdict"], len(config.tensors.objectness)) == ("verified", 3)
    assert "scores.combine" not in [finding.get("key") for finding in report["findings"]]


def test_a_scale_and_exp_after_a_head_stay_in_the_model(tmp_path):
    net = Net()
    report, config = cut(net.save(tmp_path, *tails.fcos(net)))
    assert (report["verdict"], config.scores.combine) == ("verified", "geometric_mean")
    assert "kept_in_model" in codes(report)
    assert set(net.heads[3:]) < set(names(report))
    np.testing.assert_allclose(every_row(net, tmp_path).xyxy, net.outputs[0].array[0], atol=0.01, rtol=1e-4)


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_an_int8_tail_gives_the_ideal_config_and_its_scales(kind, tmp_path):
    net = Net(kind)
    report, config = cut(net.save(tmp_path, *tails.yolov8(net, normalized=True), int8=True))
    assert (report["verdict"], config.anchors.offset, config.decode.variances) == ("verified", 0.5, None)
    for tensor in config.tensors.all():
        [head] = (value for value in net.values if value.name == tensor.name)
        assert (np.float32(tensor.quantization.scale), tensor.quantization.zero) == scale_of(head)
    expected = corners(net.outputs[0].array[0].T) * [96, 64, 96, 64]
    assert np.median(np.abs(every_row(net, tmp_path).xyxy - expected)) < 0.5


def test_integer_operators(tmp_path):
    net = Net()
    feeds = iter([{"images": net.photo.array}])
    reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
    whole = onnx.shape_inference.infer_shapes(onnx.load(net.save(tmp_path, *tails.yolov8(net))))
    quantize_static(whole, tmp_path / "int8.onnx", reader, QuantFormat.QOperator, activation_type=QuantType.QUInt8)
    assert "QLinearSigmoid" in {node.op_type for node in onnx.load(tmp_path / "int8.onnx").graph.node}
    report, config = cut(tmp_path / "int8.onnx")
    assert (report["verdict"], {tensor["dtype"] for tensor in report["tensors"]}) == ("verified", {"uint8"})
    assert np.median(np.abs(every_row(net, tmp_path).xyxy - corners(net.outputs[0].array[0].T))) < 0.5
    assert config.decode.bins == 8


@pytest.mark.parametrize("gathers", [True, False], ids=["detections", "indices"])
def test_nms_gives_its_settings(gathers, tmp_path):
    net = Net()
    boxes, scores = tails.ssd(net)
    model = net.save(tmp_path, *tails.nms(boxes, scores[1:], gathers=gathers))
    report, config = cut(model)
    assert (report["verdict"], report["not_in_graph"]) == ("verified", ["model.resize", "preprocess"])
    nms = config.nms
    assert (nms.method, nms.score_threshold, nms.iou_threshold, nms.detections_per_class) == ("regular", 0.3, 0.4, 7)
    assert (config.scores.background, config.scores.class_offset) == ((0,), -1)
    found, outputs = run_cut(net, tmp_path), list(load_network(str(model))(net.photo.array).values())
    classes = outputs[2] if gathers else outputs[0][:, 1]
    assert sorted(found.class_ids) == sorted(classes)
    if not gathers:
        assert sorted(found.anchors) == sorted(outputs[0][:, 2])


def test_a_transformer_is_cut_before_its_top_k_and_its_size_input(tmp_path):
    net = Net()
    boxes, logits = tails.transformer(net)
    net.inputs.append(sizes := Value(net, np.float32([[96, 64]]), name="orig_target_sizes"))
    pixels = join([boxes[:2] - boxes[2:] * 0.5, boxes[:2] + boxes[2:] * 0.5]) * join([sizes, sizes])
    report, config = cut(net.save(tmp_path, *tails.top_k(pixels, logits.sigmoid())))
    assert (report["verdict"], names(report)) == ("verified", ["pred_boxes", "pred_logits"])
    assert (config.decode.format, config.decode.unit, config.scores.activation) == ("cxcywh", "normalized", "sigmoid")
    assert (config.nms.method, config.nms.max_detections) == ("none", 20)
    assert [each.name for each in load_graph(str(tmp_path / "npu" / "model.onnx")).inputs] == ["images"]


def test_a_tail_that_decodes_only_its_best_rows(tmp_path):
    net = Net()
    codes_, scores = tails.joined(net, 4, 2), tails.joined(net, 1, 2).sigmoid()
    best, places = scores.reshape(-1).raw("TopK", np.int64([30]), outputs=2)
    chosen = codes_.reshape(-1, 4).raw("Gather", places)
    anchors = Value(net, np.float32(tails.priors(net) * [96, 64, 96, 64])).raw("Gather", places)
    (shift, growth), (centre, size) = (each.raw("Split", axis=1, outputs=2) for each in (chosen, anchors))
    boxes = shift.raw("Mul", size).raw("Add", centre).raw("Concat", growth.raw("Exp").raw("Mul", size), axis=1)
    report, config = cut(net.save(tmp_path, boxes, best))
    assert (report["verdict"], config.nms.max_detections) == ("verified", 30)
    assert config.anchors.layers[0].heights == (11, 33)


def test_a_decode_that_no_config_has_is_named_and_stays_in_the_model(tmp_path):
    net = Net()
    model = net.save(tmp_path, *tails.yolov5(net, size=lambda shares: shares * shares * shares * 8))
    report, config = cut(model, status=1)
    assert (report["verdict"], names(report)) == ("doubtful", [net.outputs[0].name])
    assert {"code": "inexpressible", "part": "boxes"}.items() <= report["findings"][0].items()
    np.testing.assert_allclose(every_row(net, tmp_path).xyxy, corners(net.outputs[0].array[0]), atol=0.01)
    report, config = cut(model, "--overwrite", *(f"--tensor={name}" for name in net.heads), status=1)
    assert (report["verdict"], names(report), config) == ("wrong", net.heads, None)


def test_an_nms_that_no_config_has_is_named(tmp_path):
    net = Net()
    boxes, scores = tails.ssd(net)
    kept_boxes, kept_scores, classes = tails.nms(boxes, scores[1:])
    report, _ = cut(net.save(tmp_path, kept_boxes.raw("Mul", kept_boxes), kept_scores, classes), status=1)
    assert report["verdict"] == "doubtful"
    assert {"code": "inexpressible", "part": "nms"}.items() <= report["findings"][0].items()


@pytest.mark.parametrize(("operator", "activation"), [("Sigmoid", "none"), ("Transpose", "none")])
def test_tensor_chooses_another_cut(operator, activation, tmp_path):
    net = Net()
    model = net.save(tmp_path, *tails.yolov5(net))
    shares = [value.name for value in net.values if value.operator == operator and value.array.min() > 0]
    if operator == "Transpose":  # [1, anchors, cells, columns] is no layout
        assert cut(model, *(f"--tensor={name}" for name in shares), status=1)[0]["verdict"] == "wrong"
        return
    report, config = cut(model, *(f"--tensor={name}" for name in shares[::-1]))
    assert (report["verdict"], config.decode.activation, config.scores.activation) == (
        "verified",
        activation,
        activation,
    )
    assert [(tensor.name, tensor.layout) for tensor in config.tensors.fused] == [(name, "HWC") for name in shares]
    np.testing.assert_allclose(every_row(net, tmp_path).xyxy, corners(net.outputs[0].array[0]), atol=0.01)


def test_a_wrong_tensor_lists_the_likely_ones(tmp_path):
    net = Net()
    model = net.save(tmp_path, *tails.yolov5(net))
    refusal = call("cut", model, "-o", tmp_path / "npu", "--tensor", "haed1", status=2).stderr
    assert 'did you mean "head1"' in refusal
    assert "head0, head1, head2" in refusal
    assert not (tmp_path / "npu").exists()
    assert cut(model, "--tensor", "head0", status=1)[0]["verdict"] == "wrong"  # two levels are missing


def test_the_cut_model_has_the_metadata_the_weights_and_a_fixed_size(tmp_path):
    net = Net()
    model = onnx.load(net.save(tmp_path, *tails.yolov5(net), metadata={"names": "['cat', 'dog', 'fox']"}))
    for axis in (0, 2, 3):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"side{axis}"
    onnx.save(model, tmp_path / "whole.onnx", save_as_external_data=True, location="weights")
    assert "--input-size" in call("cut", tmp_path / "whole.onnx", "-o", tmp_path / "npu", status=2).stderr
    report, config = cut(tmp_path / "whole.onnx", "--input-size", "96x64")
    assert (report["verdict"], config.model.labels) == ("verified", ("cat", "dog", "fox"))
    whole = load_network(str(tmp_path / "whole.onnx"), net.heads)(net.photo.array)
    (tmp_path / "weights").unlink()
    written, network = onnx.load(tmp_path / "npu" / "model.onnx"), load_network(str(tmp_path / "npu" / "model.onnx"))
    onnx.checker.check_model(written, full_check=True)
    assert (written.metadata_props[0].key, network.input.shape) == ("names", (1, 3, 64, 96))
    np.testing.assert_equal(network(net.photo.array), whole)


def test_nothing_is_replaced_unasked(tmp_path):
    net = Net()
    model = net.save(tmp_path, *tails.yolov5(net))
    cut(model)
    assert "--overwrite" in call("cut", model, "-o", tmp_path / "npu", status=2).stderr
    before = (tmp_path / "npu" / "model.onnx").read_bytes()
    call("cut", tmp_path / "npu" / "model.onnx", "-o", tmp_path / "npu", "--overwrite", status=2)
    assert (tmp_path / "npu" / "model.onnx").read_bytes() == before


@pytest.mark.parametrize("name", ["m.onnx", "m.tflite", "m.pt"])
@pytest.mark.parametrize("data", [b"", b"\x08\x00\x00\x00TFL3 is not enough"])
def test_what_is_no_model_is_refused(name, data, tmp_path):
    (tmp_path / name).write_bytes(data)
    assert name in call("cut", tmp_path / name, "-o", tmp_path / "npu", status=2).stderr


@needs_cases
@pytest.mark.parametrize(
    "model",
    [
        "yolov8n-onnx/yolov8n-seg.onnx",
        "yolov8n-seg/yolov8n_320_quant_pc_ii_seg_coco-st.tflite",
        "yolov8n-obb/pothole_obb_int8.tflite",
        "ssd-mobilenet-v1/detect.tflite",
    ],
)
def test_published_models(model, tmp_path):
    report, config = cut(CASES / model, tmp_path)
    assert report["verdict"] == "verified"
    whole, part = load_graph(str(CASES / model)), load_graph(report["files"][0])
    photo = whole.inputs[0]
    feed = {photo.name: np.random.default_rng(0).integers(0, 2, photo.shape).astype(photo.dtype)}
    np.testing.assert_equal(part.load(part.outputs)(feed), whole.load(names(report))(feed))
    assert config.model.labels or "ssd" in model


@pytest.mark.parametrize("box_format", ["xywh", "xxyy"])
def test_other_forms_of_a_box_are_not_taken_for_a_centre(box_format, tmp_path):
    net = Net()
    boxes, scores = tails.ssd(net)
    parts = [boxes[:2], boxes[2:] - boxes[:2]] if box_format == "xywh" else [boxes[at : at + 1] for at in (0, 2, 1, 3)]
    model = net.save(tmp_path, join(parts).named("boxes"), scores.named("scores"))
    assert cut(model)[0]["verdict"] == "verified"
    np.testing.assert_allclose(every_row(net, tmp_path).xyxy, boxes.array[0] * [96, 64, 96, 64], atol=0.01)
    assert cut(model, "--overwrite", "--tensor=boxes", "--tensor=scores")[1].decode.format == box_format


def test_class_scores_that_the_anchors_of_a_cell_share(tmp_path):
    net = Net()
    boxes, _ = tails.ssd(net)
    objectness, classes = tails.joined(net, 2).reshape(1, -1, 2, 1), tails.joined(net, 3).reshape(1, -1, 1, 3)
    scores = (objectness.sigmoid() * classes.softmax()).reshape(1, -1, 3)
    report, config = cut(net.save(tmp_path, boxes, scores))
    assert (report["verdict"], config.scores.shared) == ("verified", True)
    np.testing.assert_allclose(every_row(net, tmp_path).scores, scores.array[0].max(axis=1), atol=1e-5)
