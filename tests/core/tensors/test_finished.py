"""Finished detections, in each form in which exports and drivers give them. The rows are written out by hand."""

import json
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose

import detcli
from detcli import Size
from detcli.config.loading import build_config

from tests.support import call

# x1, y1, x2, y2 in pixels of a 200x100 input, the score and the class
ROWS = [[20, 10, 60, 90, 0.75, 2], [100, 25, 150, 50, 0.5, 0]]
NAN = float("nan")


def postprocessor(engine, tensors, box_format="xyxy", unit="pixels", **sections):
    """Every real row passes, even with a score of 0."""
    tree = {
        "model": {"input_size": "200x100"},
        "tensors": tensors,
        "decode": {"type": "decoded", "format": box_format, "unit": unit},
        "nms": {"method": "none", "score_threshold": 0},
    }
    return detcli.Postprocessor(build_config(tree | sections), engine=engine)


def rows_of(found):
    return np.column_stack([found.xyxy, found.scores, found.class_ids])


def check(postprocess, arrays, expected=ROWS):
    arrays = {name: array if hasattr(array, "dtype") else np.float32(array) for name, array in arrays.items()}
    assert_allclose(rows_of(postprocess(arrays, Size(200, 100))), np.reshape(expected, (-1, 6)), atol=1e-5)


def fused(*fields, **keys):
    return {"fused": {"name": "rows", **keys}, "fields": list(fields)}


def separate(*roles):
    return {role: {"name": role} for role in roles}


@pytest.mark.parametrize(
    ("box_format", "box"),
    [("xywh", [20, 10, 40, 80]), ("yxhw", [10, 20, 80, 40]), ("xxyy", [20, 60, 10, 90]), ("yyxx", [10, 90, 20, 60])],
)
def test_any_order_of_columns(box_format, box, engine):
    postprocess = postprocessor(engine, fused("class_ids", "boxes", "scores"), box_format)
    check(postprocess, {"rows": [[2, *box, 0.75]]}, ROWS[:1])


def test_detection_output_ends_at_a_negative_batch_index(engine):
    rows = [
        [0, 2, 0.75, 0.1, 0.1, 0.3, 0.9],
        [0, 0, 0.5, 0.5, 0.25, 0.75, 0.5],
        [-1] + [NAN] * 6,
        [0, 1, 1, 0, 0, 1, 1],
    ]
    postprocess = postprocessor(engine, fused("batch_index", "class_ids", "scores", "boxes"), unit="normalized")
    check(postprocess, {"rows": [[rows]]})
    check(postprocess, {"rows": [[rows[2:]]]}, [])
    check(postprocess, {"rows": [[[[0, -1, -1, -1, -1, -1, -1]]]]}, [])  # Caffe's frame without detections


def test_rows_of_another_frame_are_not_mixed_in(engine):
    postprocess = postprocessor(engine, fused("batch_index", "boxes", "scores", "class_ids"))
    with pytest.raises(detcli.DetcliError, match="batch_index of row 1 holds 1"):
        check(postprocess, {"rows": [[0, *ROWS[0]], [1, *ROWS[1]]]})


@pytest.mark.parametrize(("padding", "row"), [(0, [0, 0, 0, 0, 0, 1]), (-1, [-1, -1, -1, -1, -1, -7.5])])
def test_rows_of_padding_pass_no_threshold(padding, row, engine):
    nms = {"method": "none", "score_threshold": -5}
    postprocess = postprocessor(engine, fused("boxes", "scores", "class_ids"), scores={"padding": padding}, nms=nms)
    check(postprocess, {"rows": [ROWS[0], row, ROWS[1], row]})


def test_tensorflows_four_outputs(engine):
    boxes = [[0.1, 0.1, 0.9, 0.3], [0.25, 0.5, 0.5, 0.75], [0] * 4]
    tensors = separate("count", "class_ids", "scores", "boxes")
    postprocess = postprocessor(engine, tensors, "yxyx", "normalized", scores={"class_offset": -1})
    check(postprocess, {"count": [2], "class_ids": [[3, 1, 1]], "scores": [[0.75, 0.5, 0]], "boxes": [boxes]})


@pytest.mark.parametrize("batch", [(), (1,)])
def test_a_length_that_varies_by_frame(batch, engine):
    """MMDeploy's two tensors, three separate ones, and Core ML's, which has a score for each class."""
    mmdeploy = postprocessor(engine, fused("boxes", "scores") | separate("class_ids"))
    three = postprocessor(engine, separate("boxes", "scores", "class_ids"))
    core_ml = postprocessor(engine, separate("boxes", "scores"), nms={"method": "none", "score_threshold": 0.1})
    for count in (2, 0, 1, 2):
        rows = np.float32(ROWS)[:count].reshape(*batch, count, 6)
        boxes, scores, ids = rows[..., :4], rows[..., 4], rows[..., 5].astype(np.int64)
        check(mmdeploy, {"rows": rows[..., :5], "class_ids": ids}, ROWS[:count])
        check(three, {"boxes": boxes, "scores": scores, "class_ids": ids}, ROWS[:count])
        check(core_ml, {"boxes": boxes, "scores": np.eye(3)[ids] * scores[..., None]}, ROWS[:count])


def test_no_rows_or_one_need_no_axis_for_them(engine):
    for tensors in (fused("boxes", "scores", "class_ids"), separate("boxes", "scores", "class_ids")):
        postprocess = postprocessor(engine, tensors)
        check(postprocess, {name: [] for name in ("rows", "boxes", "scores", "class_ids")}, [])
        check(postprocess, {"rows": ROWS[0], "boxes": ROWS[0][:4], "scores": [0.75], "class_ids": [2]}, ROWS[:1])


def test_boxes_in_the_photos_pixels_stay_where_they_are(engine):
    model = {"input_size": "32x32", "resize": "letterbox"}
    output = {"clip": True, "coordinates": "normalized"}
    tensors, arrays = fused("boxes", "scores", "class_ids"), {"rows": np.float32(ROWS)}
    check(postprocessor(engine, tensors, unit="image_pixels", model=model), arrays)
    postprocess = postprocessor(engine, tensors, unit="image_pixels", model=model, output=output)
    assert_allclose(postprocess(arrays, Size(125, 50)).xyxy, [[0.16, 0.2, 0.48, 1], [0.8, 0.5, 1, 1]], rtol=1e-6)
    with pytest.raises(detcli.DetcliError, match="the photo's size is needed"):
        postprocess(arrays)


# HailoRT's buffers, packed as hailort.h declares them. What follows the rows is left over from earlier frames.

BY_CLASS = fused("boxes", "scores", layout="list_by_class", dtype="float32", shape=[3, 11])
BY_SCORE = fused("boxes", "scores", layout="list_by_score", dtype="uint8", shape=[68])
FIRST, SECOND = (0.1, 0.1, 0.9, 0.3, 0.75), (0.25, 0.5, 0.5, 0.75, 0.5)


def in_list(engine, tensors, data, size):
    postprocess = postprocessor(engine, tensors, "yxyx", "normalized")
    return rows_of(postprocess({"rows": data.ljust(size, b"\xff")}, Size(200, 100)))


def test_a_count_before_each_class(engine):
    assert_allclose(in_list(engine, BY_CLASS, struct.pack("<13f", 1, *SECOND, 0, 1, *FIRST), 132), ROWS, atol=1e-5)
    assert len(in_list(engine, BY_CLASS, struct.pack("<3f", 0, 0, 0), 132)) == 0
    full = in_list(engine, BY_CLASS, struct.pack("<11f", 2, *FIRST, *SECOND) * 3, 132)
    assert full[:, 4:].tolist() == [[score, class_id] for score in (0.75, 0.5) for class_id in range(3)]


def test_a_quantised_list_has_plain_counts(engine):
    quantization = {"dtype": "uint16", "scale": 0.05, "zero_point": 100}
    tensors = fused("boxes", "scores", layout="list_by_class", shape=[3, 11], quantization=quantization)
    data = struct.pack("<13H", 1, 105, 110, 110, 115, 110, 0, 1, 102, 102, 118, 106, 115)
    assert_allclose(in_list(engine, tensors, data, 66), ROWS, atol=1e-5)


def test_one_count_before_rows_by_score(engine):
    assert_allclose(in_list(engine, BY_SCORE, struct.pack("<H5fH5fH", 2, *FIRST, 2, *SECOND, 0), 68), ROWS, atol=1e-5)
    assert len(in_list(engine, BY_SCORE, struct.pack("<H", 0), 68)) == 0


@pytest.mark.parametrize(
    ("tensors", "data", "size", "words"),
    [
        (BY_CLASS, struct.pack("<2f", 0, 3), 132, "count of class 1 holds 3, but a whole number from 0 to 2"),
        (BY_CLASS, struct.pack("<f", 0.5), 132, "count of class 0 holds 0.5"),
        (BY_CLASS, b"", 132, "count of class 0 holds nan"),
        (BY_CLASS, struct.pack("<3f", 0, 0, 1), 132, "NaN or infinite"),
        (BY_SCORE, struct.pack("<H", 4), 68, "count holds 4, but a whole number from 0 to 3"),
        (BY_SCORE, struct.pack("<H", 1), 68, "NaN or infinite"),
        (BY_SCORE, b"", 70, r"uint8 \[2 \+ 22 \* rows\]"),
        (fused("boxes", "scores", layout="list_by_class", dtype="float32"), b"", 144, r"\[80, 501\]"),
    ],
)
def test_a_list_that_cannot_be_right(tensors, data, size, words, engine):
    with pytest.raises(detcli.DetcliError, match=words):
        in_list(engine, tensors, data, size)


@pytest.mark.parametrize(("batch_size", "expected"), [(4, [[0], [], [2, 0], []]), (2, None)])
def test_a_file_with_the_rows_of_a_batch(batch_size, expected, tmp_path):
    np.save(tmp_path / "drive.npy", np.float32([[[[0, *ROWS[1]], [2, *ROWS[0]], [2, *ROWS[1]], [-1] + [NAN] * 6]]]))
    fields, size = "tensors.fields=[batch_index, boxes, scores, class_ids]", f"tensors.fused.batch_size={batch_size}"
    options = ["--config", "yolo26", "--set", fields, "--set", size, "--output", "-"]
    done = call("postprocess", tmp_path / "drive.npy", *options, status=0 if expected else 2)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    found = {line["id"]: [each["class_id"] for each in line["detections"]] for line in lines}
    assert found == {f"drive-{at}": ids for at, ids in enumerate(expected or [])}
    assert expected or "row 1 holds 2, but the batch_size is 2" in done.stderr
