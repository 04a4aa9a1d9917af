"""Ultralytics' exports: each task and head, in each kind of file."""

import json
import shutil

import numpy as np
import pytest
import yaml

from detcli import Postprocessor, load_config
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.guess.init.init import make_draft
from detcli.importers.saving import save_draft

from tests.support import CASES, case_expected, case_frames, needs_cases
from tests.support.models import imported, ir, tensor, write_onnx, write_tflite

SIZE = Size(64, 32)
CELLS = 42  # 8 x 4 + 4 x 2 + 2 x 1
YOLO = {"names": {1: "it's a dog", 0: "cat"}, "task": "detect", "imgsz": [32, 64], "stride": 32, "version": "8.4.190"}
YOLO |= {"description": "Ultralytics YOLO11n model", "end2end": False}
HEAD, FINISHED = [20, 10, 8, 4, 0.3, 0.5], [16, 8, 24, 12, 0.5, 1]
TASKS = {"detect": [], "segment": [1] + [0] * 31, "pose": [7, 9, 1], "obb": [np.pi / 2]}


def table(row, rows):
    """Return an output whose only detection is this row: channels first if there is a row for each cell."""
    values = np.zeros((1, rows, len(row)), np.float32)
    values[0, 5] = row
    return values.transpose(0, 2, 1) if rows == CELLS else values


def export(kind, folder, arrays, metadata):
    """Write a model with these outputs, and return its config and its draft."""
    shapes = {name: array.shape for name, array in arrays.items()}
    if kind == "onnx":
        return imported(write_onnx(folder / "m.onnx", [1, 3, 32, 64], shapes, metadata=metadata))
    if kind == "tflite":
        tensors = [tensor("image", [1, 32, 64, 3]), *(tensor(*pair) for pair in shapes.items())]
        return imported(write_tflite(folder / "m.tflite", tensors, [], shapes, {"metadata.json": json.dumps(metadata)}))
    (folder / "metadata.yaml").write_text(yaml.safe_dump(metadata), encoding="utf-8")
    if kind == "alone":
        return imported(folder / "metadata.yaml")
    layers = [(f"aten::{name}", "Concat", ["x"], shape) for name, shape in shapes.items()]
    return imported(folder / "m.xml", ir(11, ("x", "Parameter", [], [1, 3, 32, 64]), *layers))


@pytest.mark.parametrize("kind", ["onnx", "tflite", "xml", "alone"])
@pytest.mark.parametrize("head", [{}, {"end2end": True}, {"args": {"nms": True}}], ids=["head", "end to end", "NMS"])
@pytest.mark.parametrize("task", TASKS)
def test_each_task_gets_its_whole_config(task, head, kind, tmp_path):
    row = np.float32([*(FINISHED if head else HEAD), *TASKS[task]])
    if task == "obb":
        row[:4] = HEAD[:4]
    if kind == "tflite":
        row[:4] /= [64, 32, 64, 32]
        row[6:8] /= [64, 32] if task == "pose" else 1
    arrays = {"output0": table(row, 11 if head else CELLS)}
    if task == "segment":
        arrays["output1"] = np.zeros((1, 32, 8, 16), np.float32)
        arrays["output1"][0, 0] = 1
        arrays["output1"] = arrays["output1"].transpose(0, 2, 3, 1) if kind == "tflite" else arrays["output1"]
    config, draft = export(kind, tmp_path, arrays, YOLO | head | {"task": task, "kpt_shape": [1, 3]})
    found = Postprocessor(config)(arrays, SIZE)
    assert (found.scores.tolist(), found.class_ids.tolist(), config.model.labels) == ([0.5], [1], ("cat", "it's a dog"))
    np.testing.assert_allclose(found.xyxy, [[18, 6, 22, 14] if task == "obb" else [16, 8, 24, 12]], atol=1e-5)
    assert set(draft.unknown) == ({"tensors", "decode.unit"} if kind == "alone" else set())
    assert (config.preprocess.std, config.preprocess.pad) == (255, 114)
    if task == "segment":
        assert np.argwhere(found.masks.dense()[0]).tolist() == [[y, x] for y in range(8, 12) for x in range(16, 24)]
    if task == "pose":
        assert found.keypoints.tolist() == [[[7, 9, 1]]]
    if task == "obb":
        assert config.nms.method == ("none" if head else "yolact")
        np.testing.assert_allclose(found.rotated, [[20, 10, 8, 4, np.pi / 2]], atol=1e-5)


NAMES_ONLY = {"names": YOLO["names"]}
DETR = {"description": "Ultralytics RT-DETR-l model"}
FRACTIONS = [20 / 64, 10 / 32, 8 / 64, 4 / 32]


@pytest.mark.parametrize(
    ("metadata", "row", "rows", "checks"),
    [
        (NAMES_ONLY, [20, 10, 8, 4, 0.5, 0.3, 1], 3 * CELLS, set()),
        (NAMES_ONLY, FINISHED, 11, {"tensors.fields", "decode"}),
        (YOLO | {"end2end": None}, FINISHED, 11, set()),
        (YOLO | DETR, [*FRACTIONS, 0.3, 0.5], 11, {"tensors.fields"}),
        (YOLO | {"head": "RTDETRDecoder"}, [*FRACTIONS, 0.5, 1], 11, {"tensors.fields"}),
        (YOLO | {"task": "segment"}, [*HEAD, *[3] * 32], CELLS, set()),
    ],
    ids=["YOLOv5", "no task", "no end2end key", "RT-DETR", "RT-DETR's finished rows", "prototypes cut off"],
)
def test_other_heads_and_what_is_marked_as_a_guess(metadata, row, rows, checks, tmp_path):
    arrays = {"output0": table(row, rows)}
    config, draft = export("onnx", tmp_path, arrays, metadata)
    found = Postprocessor(config)(arrays, SIZE)
    assert (found.xyxy.tolist(), found.scores.tolist(), found.class_ids.tolist()) == ([[16, 8, 24, 12]], [0.5], [1])
    assert set(draft.unknown) == checks


@pytest.mark.parametrize("kind", ["onnx", "xml", "alone"])
@pytest.mark.parametrize("has_prototypes", [True, False])
def test_a_dump_gives_its_own_names_and_layouts(kind, has_prototypes, tmp_path):
    rows, prototypes = table([*HEAD, *TASKS["segment"]], CELLS), np.ones((1, 32, 8, 16), np.float32)
    export(kind, tmp_path, {"output0": rows, "output1": prototypes}, YOLO | {"task": "segment"})
    dump = {"b": prototypes.transpose(0, 2, 3, 1)} if has_prototypes else {}
    config = with_dump(next(tmp_path.glob("metadata.yaml" if kind == "alone" else "m.*")), dump | {"a": rows})
    found = Postprocessor(config)(dump | {"a": rows}, SIZE)
    assert found.xyxy.tolist() == [[16, 8, 24, 12]]
    assert found.masks.dense().sum() == 8 * 4 if has_prototypes else found.masks is None


@pytest.mark.parametrize(
    ("version", "marked"),
    [("8.4.92", {"model.rounding", "masks.crop"}), ("8.4.93", {"model.rounding"}), ("8.4.174", set())],
)
def test_rules_that_came_after_an_early_8_4_are_marked(version, marked, tmp_path):
    metadata = YOLO | {"task": "segment", "version": version, "end2end": False}
    _, draft = imported(tmp_path / "metadata.yaml", yaml.safe_dump(metadata))
    assert set(draft.unknown) - {"tensors", "decode.unit"} == marked


def test_yolov10_is_end_to_end_though_its_metadata_has_no_such_key(tmp_path):
    metadata = YOLO | {"description": "Ultralytics YOLOv10n model trained on coco.yaml"}
    del metadata["end2end"]
    config, _ = imported(tmp_path / "metadata.yaml", yaml.safe_dump(metadata))
    assert (config.tensors.fields, config.nms.method) == (("boxes", "scores", "class_ids"), "none")


def with_dump(model, arrays):
    np.savez(model.with_name("frame.npz"), **arrays)
    draft = make_draft({"input.path": str(model.with_name("frame.npz"))}, model=str(model))
    return load_config(save_draft(draft, str(model.with_name("fitted.yaml")))[0])


@needs_cases
def test_metadata_alone_labels_the_raw_heads_that_an_npu_gives(tmp_path):
    metadata = YOLO | {"names": [f"thing {number}" for number in range(80)], "imgsz": [256, 256]}
    (tmp_path / "metadata.yaml").write_text(yaml.safe_dump(metadata), encoding="utf-8")
    frames = case_frames("yolo11n-raw-int8")
    for name, arrays in frames.items():
        np.savez(
            tmp_path / f"{name}.npz", **{key: (np.float32(array) - 31) * 0.21212086 for key, array in arrays.items()}
        )
    draft = make_draft({"input.path": str(tmp_path / "*.npz")}, model=str(tmp_path / "metadata.yaml"))
    config = load_config(save_draft(draft, str(tmp_path / "c.yaml"))[0])
    assert (config.decode.bins, config.model.labels[1], config.model.input_size) == (16, "thing 1", Size(256, 256))
    assert (config.model.resize, config.nms.iou_threshold, config.preprocess.std) == ("letterbox", 0.7, 255)


def test_outputs_of_no_use_are_ignored_with_the_reason(tmp_path):
    arrays = {"output0": table(HEAD, CELLS), "features": np.zeros((1, 256))}
    config, draft = export("onnx", tmp_path, arrays, YOLO)
    assert config.tensors.ignore == ("features",)
    assert "features [1, 256]" in draft.unknown["tensors.ignore"].message


def test_a_dynamic_export_takes_its_size_from_the_metadata_or_the_user(tmp_path):
    outputs = {"output0": ["batch", 38, "n"], "output1": ["batch", 32, "h", "w"]}
    path = write_onnx(tmp_path / "m.onnx", ["batch", 3, "y", "x"], outputs, metadata=YOLO | {"task": "segment"})
    config, _ = imported(path)
    assert (config.model.input_size, config.masks.count, config.tensors.prototypes[0].layout) == (SIZE, 32, "CHW")
    assert imported(path, size=Size(96, 96))[0].model.input_size == Size(96, 96)


def test_the_units_of_tflite_follow_the_exporter(tmp_path):
    pose = YOLO | {"task": "pose", "kpt_shape": [1, 3], "version": "8.2.0"}
    config, draft = export("tflite", tmp_path, {"y": table([*HEAD, 7, 9, 1], CELLS)}, pose)
    assert (config.decode.unit, config.keypoints.unit, list(draft.unknown)) == (
        "normalized",
        "pixels",
        ["keypoints.unit"],
    )
    tensors, files = (
        [tensor("x", [1, 3, 32, 64]), tensor("y", [1, 11, 6])],
        {"metadata.json": json.dumps(YOLO | {"end2end": True})},
    )
    assert imported(write_tflite(tmp_path / "m.tflite", tensors, [], ["y"], files))[0].decode.unit == "pixels"


@pytest.mark.parametrize(
    ("changes", "message"), [({"task": "classify"}, "task is classify"), ({"imgsz": [1, 2, 3]}, "two numbers")]
)
def test_metadata_that_cannot_be_used_says_why(changes, message, tmp_path):
    with pytest.raises(DetcliError, match=f"m.xml: metadata.yaml: .*{message}"):
        export("xml", tmp_path, {"y": np.zeros((1, 2))}, YOLO | changes)


@needs_cases
@pytest.mark.parametrize(
    ("case", "results"),
    [("yolov8n", "expected_8.3.json"), ("yolov8n-seg", "expected_native_8.3.json"), ("yolov8n-obb", "expected.json")],
)
def test_real_exports_give_ultralytics_own_results(case, results, tmp_path):
    config, draft = imported(tmp_path / shutil.copy(next((CASES / case).glob("*.tflite")), tmp_path))
    assert list(draft.unknown) == ["model.rounding"] * (case == "yolov8n-obb")  # which is of an early 8.4
    frames = case_frames(case)
    for name, image in case_expected(case, results)["images"].items():
        arrays = {one.name: frames[name][f"output{place}"] for place, one in enumerate(config.tensors.all())}
        found = Postprocessor(config)(arrays, Size(image["width"], image["height"]))
        assert found.class_ids.tolist() == image["classes"]
        np.testing.assert_allclose(found.xyxy, np.reshape(image["boxes"], (-1, 4)), rtol=0, atol=1e-3)
        if "masks" in image:
            assert found.masks.rle() == image["masks"]


@needs_cases
@pytest.mark.parametrize("files", [("*.xml", "*.yaml"), ("*.xml",), ("*.yaml",)], ids=["both", "xml", "yaml"])
@pytest.mark.parametrize(("model", "picked"), [("yolov8n-seg", False), ("yolo26n-seg", True)])
def test_real_openvino_exports(model, picked, files, tmp_path):
    folder = CASES / "model-files" / "ultralytics" / f"{model}_openvino_model"
    copies = [shutil.copy(next(folder.glob(pattern)), tmp_path) for pattern in files]
    config, _ = imported(tmp_path / copies[0])
    assert config.tensors.fields == ("boxes", "scores", *["class_ids"] * picked, "mask_coefficients")
    assert (config.decode.format, config.nms.method) == (("xyxy", "none") if picked else ("cxcywh", "regular"))
    assert (config.model.labels, config.model.input_size, config.masks.count) == ("coco80", Size(640, 640), 32)
