"""The frameworks' own output tensors, worked by hand, and read back as results."""

import io
import zipfile

import numpy as np
import pytest

from detcli.api import Pipeline
from detcli.config.loading import build_config
from detcli.errors import DetcliError
from detcli.frames.results import read_results
from detcli.writers import operators

from tests.support import golden

# Three boxes that do not overlap, as x1, y1, x2, y2, and their scores in two classes.
A, B, C = [0, 0.125, 0.25, 0.375], [0.5, 0, 0.75, 0.25], [0.5, 0.625, 0.875, 1]
SCORES = [[0.25, 0.875], [0.75, 0.5], [0, 0.125]]
NOTHING = np.zeros((3, 2))
ZERO = [0, 0, 0, 0]


def detect(compat, batch, unit="normalized", **nms):
    config = {
        "compat": compat,
        "model": {"input_size": {"width": 300, "height": 700}},
        "tensors": {"boxes": {"name": "boxes"}, "scores": {"name": "scores"}},
        "decode": {"type": "decoded", "format": "xyxy", "unit": unit},
        "nms": {"method": "regular", "score_threshold": 0.3, "iou_threshold": 0.5} | nms,
    }
    pipeline = Pipeline(build_config(config))
    frames = [[np.array([A, B, C], np.float32), np.array(scores, np.float32)] for scores in batch]
    plan = pipeline.plan(frames[0])
    return [pipeline.run(arrays, operators.operator_size("detection-output", plan)) for arrays in frames], plan


def tflite(compat, scores=SCORES, **nms):
    (found,), plan = detect(compat, [scores], **nms)
    return operators.tflite_arrays(found, plan)


def rows(compat, *batch, **nms):
    return operators.detection_output_arrays(*detect(compat, batch, **nms))


def y_first(*boxes):
    return [[[y1, x1, y2, x2] for x1, y1, x2, y2 in boxes]]


def check(arrays, boxes, classes, scores, count):
    assert list(arrays) == ["detection_boxes", "detection_classes", "detection_scores", "num_detections"]
    assert {array.dtype.name for array in arrays.values()} == {"float32"}
    assert [array.tolist() for array in arrays.values()] == [y_first(*boxes), [classes], [scores], [count]]


def test_tflite_leaves_gaps_and_counts_boxes():
    found = tflite("tflite", method="fast", max_detections=3, max_classes_per_detection=3)
    boxes = [A, A, ZERO, B, B, ZERO, ZERO, ZERO, ZERO]
    check(found, boxes, [1, 0, 0, 0, 1, 0, 0, 0, 0], [0.875, 0.25, 0, 0.75, 0.5, 0, 0, 0, 0], 2)


def test_mindspore_packs_rows_and_counts_them():
    found = tflite("mindspore", method="fast", max_detections=3, max_classes_per_detection=3)
    check(found, [A, A, B, B, *[ZERO] * 5], [1, 0, 0, 1, 0, 0, 0, 0, 0], [0.875, 0.25, 0.75, 0.5, 0, 0, 0, 0, 0], 4)


def test_mindspore_gives_equal_classes_of_a_box_lowest_first():
    found = tflite("mindspore", [[0.5, 0.5], [0, 0], [0, 0]], method="fast", max_classes_per_detection=2)
    check(found, [A, A], [0, 1], [0.5, 0.5], 2)


@pytest.mark.parametrize("compat", ["tflite", "mindspore"])
def test_in_regular_mode_more_classes_only_enlarge_the_outputs(compat):
    found = tflite(compat, max_detections=3, max_classes_per_detection=2)
    check(found, [A, B, B, ZERO, ZERO, ZERO], [1, 0, 1, 0, 0, 0], [0.875, 0.75, 0.5, 0, 0, 0], 3)


def test_an_empty_frame_is_all_padding():
    check(tflite("tflite", NOTHING, method="fast", max_detections=2), [ZERO, ZERO], [0, 0], [0, 0], 0)


def test_padding_past_the_limit_is_refused():
    with pytest.raises(DetcliError, match="2,000,000,000 rows"):
        tflite("tflite", max_detections=2_000_000_000)


def test_an_archive_does_not_hold_the_time():
    (found,), plan = detect("tflite", [SCORES])
    extension, data = operators.tflite_file(found, plan)
    assert extension == ".npz"
    assert {member.date_time for member in zipfile.ZipFile(io.BytesIO(data)).infolist()} == {(1980, 1, 1, 0, 0, 0)}
    assert np.load(io.BytesIO(data))["detection_scores"].tolist() == [[0.875, 0.75, 0.5]]


BY_CLASS = [[0, 0.75, *B], [1, 0.875, *A], [1, 0.5, *B]]
END, PADDING = [-1, 0, 0, 0, 0, 0, 0], [0] * 7


@pytest.mark.parametrize("compat", ["caffe", "anakin"])
def test_rows_go_by_image_then_class(compat):
    expected = [[image, *row] for image in (0, 2) for row in BY_CLASS]
    assert rows(compat, SCORES, NOTHING, SCORES)["detections"].tolist() == [[expected]]


@pytest.mark.parametrize(
    ("compat", "expected"),
    [("caffe", [[0, *[-1] * 6], [1, *[-1] * 6]]), ("anakin", [[-1] * 7]), ("openvino", [END, *[PADDING] * 3])],
)
def test_each_framework_has_its_own_empty_result(compat, expected):
    assert rows(compat, NOTHING, NOTHING, max_detections=2)["detections"].tolist() == [[expected]]


@pytest.mark.parametrize(("nms", "room"), [({"max_detections": 3}, 3), ({"top_k": 2}, 4), ({}, 6)])
def test_openvino_pads_and_marks_the_end_if_there_is_room(nms, room):
    expected = [*([0, *row] for row in BY_CLASS), END, PADDING, PADDING][:room]
    assert rows("openvino", SCORES, **nms)["detections"].tolist() == [[expected]]


@pytest.mark.parametrize("unit", ["normalized", "pixels"])
def test_paddle_has_six_columns_in_the_priors_unit_with_indices_and_counts(unit):
    found = rows("paddle", NOTHING, SCORES, unit=unit)
    assert found["out"].tolist() == BY_CLASS
    assert (found["index"].tolist(), found["nms_rois_num"].tolist()) == ([[4], [3], [4]], [0, 3])
    assert rows("paddle", NOTHING)["out"].shape == (0, 6)


def read(path):
    found = {result.id: result.detections for result in read_results(path)}
    return {key: np.column_stack([each.class_ids, each.scores, each.xyxy]).tolist() for key, each in found.items()}


@golden("litert-TFLite_Detection_PostProcess")
def test_litert_outputs_are_read_whatever_their_names_and_order(case, tmp_path):
    names = ["detection_scores", "detection_boxes", "num_detections", "detection_classes"]
    for index, name in enumerate(names):
        np.save(tmp_path / f"photo.Call:{index}.npy", case[f"out_{name}"])
    np.savez(tmp_path / "named.npz", **{name: case[f"out_{name}"] for name in names})
    table = np.column_stack([case[f"out_detection_{name}"][0] for name in ("classes", "scores", "boxes")])
    expected = table[case["out_written"].ravel() & table[:, 2:].any(axis=1)][:, [0, 1, 3, 2, 5, 4]].tolist()
    assert read(tmp_path / "named.npz") == {"named": expected}
    assert list(read(tmp_path / "photo*").values()) == [expected]


def test_mindspore_rows_and_garbage_after_the_count_are_read_aright(tmp_path):
    np.savez(tmp_path / "a.npz", **tflite("mindspore", method="fast", max_detections=4, max_classes_per_detection=2))
    boxes = np.array(y_first(A, [np.nan] * 4, B), np.float32)
    np.savez(tmp_path / "b.npz", boxes, [[0.5, 7, 1]], [[3, np.nan, 0.1]], [1.0])
    assert read(tmp_path) == {
        "a": [[1, 0.875, *A], [0, 0.25, *A], [0, 0.75, *B], [1, 0.5, *B]],
        "b": [[3, 0.5, *A]],
    }


@pytest.mark.parametrize("compat", ["caffe", "anakin", "openvino", "paddle"])
def test_rows_are_read_by_falling_score_without_markers(compat, tmp_path):
    for name, batch in {"batch": [SCORES, NOTHING, SCORES], "none": [NOTHING], "one": [SCORES]}.items():
        extension, data = operators.detection_output_file(*detect(compat, batch))
        (tmp_path / f"{name}{extension}").write_bytes(data)
    best = [[1, 0.875, *A], [0, 0.75, *B], [1, 0.5, *B]]
    assert read(tmp_path) == {"batch-0": best, "batch-1": [], "batch-2": best, "none": [], "one": best}


@pytest.mark.parametrize(
    ("files", "ids"),
    [
        (["my_cat", "my_dog", "owl"], ["my_cat", "my_dog", "owl"]),
        (["a.v1", "b.v2"], ["a.v1", "b.v2"]),
        (["a.detection_out", "b.detection_out"], ["a", "b"]),
        (["a/out", "b/out"], ["a", "b"]),
    ],
)
def test_each_file_of_rows_is_a_frame(files, ids, tmp_path):
    for count, name in enumerate(files, 1):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / f"{name}.npy", np.array([[[[0, 1, 0.5, *A]] * count]], np.float32))
    assert read(tmp_path) == {name: [[1, 0.5, *A]] * count for count, name in enumerate(ids, 1)}


def test_rows_in_pixels_are_told_from_fractions(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1, 0.5, 10, 20, 50, 80]], np.float32))
    np.save(tmp_path / "b.npy", np.array([[1, 0.5, 0.1, 0.2, 1.3, 0.8]], np.float32))
    assert [result.unit for result in read_results(tmp_path)] == ["pixels", "normalized"]


def four(names, box=A, count=(1,), integers="n"):
    """One detection in four tensors. The last letter of each name is its role: boxes, classes, scores or number."""
    values = {"b": [[box, ZERO]], "c": [[3, 0]], "s": [[0.5, 0]], "n": count}
    types = {role: np.int32 if role in integers else np.float32 for role in values}
    return {name[:-1] or name: np.array(values[name[-1]], types[name[-1]]) for name in names.split()}


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ("b c s n", {}),
        ("s b n c", {"integers": "nc"}),  # the order of TensorFlow 2's converter
        ("n b s c", {}),
        ("b c s num_detsn", {"integers": "nc"}),
        ("b c s n", {"count": [[1]]}),
        ("nmsed_boxesb s c valid_detectionsn", {"integers": "nc"}),  # TensorFlow's combined NMS
        ("StatefulPartitionedCall_0n b s c", {"integers": "nc"}),
    ],
)
def test_tflites_tensors_are_read_with_any_type_of_count(names, options, tmp_path):
    np.savez(tmp_path / "a.npz", **four(names, y_first(A)[0][0], **options))
    assert read(tmp_path) == {"a": [[3, 0.5, *A]]}


def test_four_tensors_without_rows_are_an_empty_frame(tmp_path):
    np.savez(tmp_path / "a.npz", b=np.zeros((1, 0, 4)), c=np.zeros((1, 0)), s=np.zeros((1, 0)), n=np.zeros(1))
    assert read(tmp_path) == {"a": []}


def test_a_batch_of_six_column_rows_is_not_taken_for_one_frame(tmp_path):
    np.save(tmp_path / "a.npy", np.float32([[[1, 0.5, *A], [-1] * 6], [[0, 0.25, *B], [2, 0.75, *C]]]))
    assert read(tmp_path) == {"a-0": [[1, 0.5, *A]], "a-1": [[2, 0.75, *C], [0, 0.25, *B]]}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"boxes": np.zeros((1, 9, 4)), "scores": np.zeros((1, 9, 7))}, "expected a detector's results, but found"),
        ({"fused": np.full((1, 9, 7), 0.5)}, "index in the batch"),
        ({"out": np.full((9, 6), 0.5)}, "not whole numbers"),
        ({"out": np.array([[0, 1, np.nan, 0, 0, 1, 1]])}, "NaN"),
        ({"b": np.zeros((1, 2, 4)), "c": np.zeros((1, 2)), "s": np.zeros((1, 2)), "n": np.array([3.0])}, "0 to 2"),
        (four("b c s n", [10, 20, 50, 80]), "TensorRT.*the boxes are in pixels"),
        (four("b c s n", count=[[1]], integers="nc"), r"TensorRT.*are int32; the count's shape is \[1, 1\]"),
        (four("n b s c", count=[[0]], integers="nc"), "TensorRT.*the count is first and the classes last"),
        (four("n nmsed_boxesb s c"), "TensorRT.*its names; the count is first"),  # BatchedNMS has float classes
        (four("s c num_detsn b", count=[[1]], integers=""), "TensorRT.*its names"),  # trtexec's JSON has no types
        ({"yolo26": np.float32([[[10, 20, 50, 80, 0.5, 3]]])}, "end with a score and a class"),
        ({"at_the_edge": np.float32([[[0, 0.25, 0.75, 1, 0.5, 0]]])}, "end with a score and a class"),
        ({"yolov7": np.float32([[0, 10, 20, 50, 80, 3, 0.5]])}, "end with a score and a class"),
        ({"save_conf": np.float32([[0, 0.5, 0.6, 0.2, 0.1, 0.9], [2, 0.3, 0.2, 0.4, 0.3, 0.8]])}, "like YOLO text"),
        ({"hailo": np.zeros((1, 80, 5, 100), np.float32)}, "expected a detector's results"),
    ],
)
def test_other_tensors_are_not_taken_for_results(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(DetcliError, match=rf"a\.npz: .*{message}"):
        read(tmp_path)
