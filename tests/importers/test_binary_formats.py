""".tflite and .onnx files."""

import numpy as np
import onnx
import pytest

from detcli import Postprocessor
from detcli.config.loading import load_config
from detcli.config.overrides import to_plain
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.importers.formats import import_file
from detcli.readers.anchors import load_anchors
from detcli.readers.labels.sets import LABEL_SETS

from tests.support import golden
from tests.support.models import flatbuffer, imported, tensor, write_onnx, write_tflite

OPERATOR = "TFLite_Detection_PostProcess"
OPTIONS = {"max_detections": 5, "max_classes_per_detection": 1, "nms_score_threshold": 0.3, "nms_iou_threshold": 0.6}
OPTIONS |= {"num_classes": 2, "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
IMAGE = tensor("image", [1, 48, 64, 3])
ANCHORS = np.float32([[0.5, 0.25, 0.125, 0.75]] * 6)


def ssd(path, inputs, options=OPTIONS, image=IMAGE, before=(), files=None):
    """The operator reads the first three of `inputs`."""
    operators = [*before, (OPERATOR, [entry["name"] for entry in inputs[:3]], ["out"], options)]
    return write_tflite(path / "m.tflite", [image, *inputs, tensor("out", [])], operators, ["out"], files)


def plain_inputs(columns=3):
    return [tensor("b", [1, 6, 4]), tensor("s", [1, 6, columns]), tensor("a", [6, 4], data=ANCHORS)]


@golden("litert-TFLite_Detection_PostProcess")
def test_a_model_with_the_operator_gives_litert_boxes(case, tmp_path):
    options, inputs = dict(case.params), []
    scales = options.pop("quantization", {})
    for name in ("box_encodings", "class_predictions", "anchors"):
        array, scale = case[f"in_{name}"], scales.get(name, {}).values()
        inputs.append(tensor(name, array.shape, array.dtype.name, *scale, data=array if name == "anchors" else None))
    config, draft = imported(ssd(tmp_path, inputs, options))
    found = Postprocessor(config)({"boxes": case["in_box_encodings"], "scores": case["in_class_predictions"]})
    rows = case["out_written"].reshape(-1) & (case["out_detection_boxes"][0] != 0).any(axis=1)
    np.testing.assert_array_equal(found.xyxy[:, [1, 0, 3, 2]], case["out_detection_boxes"][0, rows])
    np.testing.assert_array_equal(found.class_ids, case["out_detection_classes"][0, rows])
    assert (config.model.input_size, draft.warnings) == (Size(64, 48), [])
    assert set(draft.unknown) == {"model.resize", "model.labels"}


def test_int8_tensors_and_half_anchors_are_found_behind_dequantize(tmp_path):
    stored = [tensor("qb", [1, 6, 4], "int8", 0.05, -7), tensor("qs", [1, 6, 3], "int8", 1 / 256, -128)]
    stored.append(tensor("qa", [6, 4], "float16", data=ANCHORS))
    before = [("DEQUANTIZE", [f"q{name}"], [name]) for name in "bsa"]
    config, _ = imported(ssd(tmp_path, [*plain_inputs()[:2], tensor("a", [6, 4]), *stored], before=before))
    assert to_plain(config.tensors.boxes[0].quantization) == {"dtype": "int8", "scale": 0.05, "zero_point": -7}
    assert load_anchors(config).boxes[0].tolist() == [0.25, 0.5, 0.75, 0.125]
    assert config.anchors.path == str(tmp_path / "config.anchors.npy")


@pytest.mark.parametrize(("nudge", "kind"), [(0, "ssd"), (1, "file")])
def test_a_generator_replaces_only_the_very_same_anchors(nudge, kind, tmp_path):
    scale = 0.0064530605
    stored = np.rint(load_anchors(load_config("ssd-mobilenet-v1")).boxes[:, [1, 0, 3, 2]] / scale)
    stored[1000, 2] += nudge
    inputs = [tensor("b", [1, 1917, 4]), tensor("s", [1, 1917, 3]), tensor("a", [1917, 4], "uint8", scale, data=stored)]
    config, _ = imported(ssd(tmp_path, inputs, image=tensor("image", [1, 300, 300, 3])))
    assert to_plain(config.anchors)["type"] == kind
    np.testing.assert_array_equal(load_anchors(config).boxes[:, [1, 0, 3, 2]], np.float32(stored) * np.float32(scale))


COCO90 = "\n".join(name or "???" for name in LABEL_SETS["coco90"][0])


@pytest.mark.parametrize(
    ("text", "classes", "labels", "offset"),
    [
        ("no\r\n1: a, b # c\r\n", 2, ("no", "1: a, b # c"), 0),
        ("background\ncat\ndog", 2, ("background", "cat", "dog"), 1),
        (COCO90, 90, "coco90", 0),
        (f"???\n{COCO90}", 90, "coco90", 0),
    ],
    ids=["awkward", "background", "coco", "coco after a filler"],
)
def test_labels_come_from_the_metadata(text, classes, labels, offset, tmp_path):
    files = {"a.txt": "a description", "labelmap_fr.txt": "chat", "labelmap.txt": text}
    config, _ = imported(ssd(tmp_path, plain_inputs(classes + 1), OPTIONS | {"num_classes": classes}, files=files))
    assert (config.model.labels, config.model.label_offset) == (labels, offset)


def test_mediapipes_metadata_holds_the_anchors_and_the_decode(tmp_path):
    anchor = dict(enumerate(np.float32([0.5, 0.25, 0.25, 0.125])))
    decoding = dict(enumerate([*np.int32([2, 1, 4, 0, 0, 2]), *np.float32([2, 4, 1, 1]), *np.uint8([1, 1])]))
    options = flatbuffer({1: {0: {0: [anchor]}}, 2: decoding}, b"V001")
    scaling = {4: [{0: np.uint8(1), 1: {0: np.float32([127]), 1: np.float32([128, 64, 32])}}]}
    metadata = flatbuffer({3: [{2: [scaling], 9: [{0: "DETECTOR_METADATA", 1: options}]}]}, b"M001")
    tensors = [IMAGE, tensor("s", [1, 1, 2]), tensor("b", [1, 1, 4])]
    config, _ = imported(write_tflite(tmp_path / "m.tflite", tensors, [], ["s", "b"], {"labels.txt": "a\nb"}, metadata))
    found = Postprocessor(config)({"b": np.float32([[4, 2, 0, 0]]), "s": np.float32([[-9, 0]])})
    assert (found.xyxy.tolist(), found.scores.tolist()) == ([[0.625, 0.3125, 0.875, 0.4375]], [0.5])
    assert (config.model.labels, config.preprocess.mean, config.preprocess.std) == (("a", "b"), 127, (128, 64, 32))


def test_an_output_beside_the_operator_is_named(tmp_path):
    tensors = [IMAGE, *plain_inputs(), tensor("out", []), tensor("cast", []), tensor("points", [1, 6, 10])]
    operators = [(OPERATOR, ["b", "s", "a"], ["out"], OPTIONS), ("CAST", ["out"], ["cast"])]
    _, draft = imported(write_tflite(tmp_path / "m.tflite", tensors, operators, ["cast", "points"]))
    assert [(each.code, each.fields) for each in draft.warnings] == [("no_role", {"names": ["points"]})]


@pytest.mark.parametrize("shape", [[1, 256, 40, 40], [1, 20, 20, 96], [1, 12, 160, 160]])
def test_a_feature_map_does_not_give_the_input_size(shape, tmp_path):
    path = write_onnx(tmp_path / "m.onnx", shape, {"y": [1, 2100, 85]})
    with pytest.raises(DetcliError, match="--input-size"):
        import_file(str(path))
    assert import_file(str(path), Size(320, 320)).tree["model"]["input_size"] == {"width": 320, "height": 320}


def test_a_model_without_the_operator_keeps_its_outputs_names_and_scales(tmp_path):
    tensors = [
        IMAGE,
        tensor("Identity:1", [1, 1917, 91], "int8", 1 / 256, -128),
        tensor("loc", [1, 1917, 4], "int8", 0.07, 3),
    ]
    outputs = import_file(str(write_tflite(tmp_path / "m.tflite", tensors, [], ["Identity:1", "loc"]))).outputs
    assert [(one.name, one.quantization["zero_point"]) for one in outputs] == [("Identity:1", -128), ("loc", 3)]


@pytest.mark.parametrize("kind", ["tflite", "onnx"])
def test_a_damaged_model_gives_a_message_and_no_other_error(kind, tmp_path):
    path = (
        ssd(tmp_path, plain_inputs()) if kind == "tflite" else write_onnx(tmp_path / "m.onnx", [1, 3, 8, 8], {"y": [1]})
    )
    whole, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for cut in range(0, len(whole), len(whole) // 60):
        for data in (whole[:cut], whole[:cut] + random.bytes(2) + whole[cut + 2 :]):
            path.write_bytes(data)
            try:
                import_file(str(path))
            except DetcliError:
                refused += 1
    assert refused > 50


def test_a_quantised_onnx_output_has_its_scale(tmp_path):
    path = write_onnx(
        tmp_path / "m.onnx", [1, 3, 32, 64], {"output0": [1, 6, 42]}, metadata={"names": ["a", "b"], "task": "detect"}
    )
    model = onnx.load(path)
    model.graph.node[-1].CopyFrom(onnx.helper.make_node("DequantizeLinear", ["head", "scale", "zero"], ["output0"]))
    for name, value in (("scale", np.float32(0.3)), ("zero", np.int8(-9))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value), name))
    onnx.save(model, path)
    quantization = imported(path)[0].tensors.fused[0].quantization
    assert to_plain(quantization) == {"dtype": "int8", "scale": 0.3, "zero_point": -9}
