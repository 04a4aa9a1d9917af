"""The forms in which NPUs give tensors, on values whose answer is known without them."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import detcli
from detcli import Size
from detcli.api import Pipeline

from tests.support import ROOT, case_expected, case_frames, needs_cases
from tests.support.boxes import pairs
from tests.support.cases import CONFIGS
from tests.support.random_models import GRID_LAYOUTS, lay_out, store


def run(engine, preset, overrides, tensors, size=None):
    return detcli.Postprocessor(detcli.load_config(preset, overrides), engine=engine)(tensors, size)


@pytest.mark.parametrize("layout", GRID_LAYOUTS)
@pytest.mark.parametrize(("dtype", "padding"), [("float32", 0), ("float16", 3), ("int8", 0), ("int32", 2)])
@pytest.mark.parametrize("order", ["anchor", "cell"])
def test_every_layout_equals_the_plain_rows(layout, dtype, padding, order, engine):
    """Three anchors of seven columns, so that an anchor's channels cross the blocks of eight."""
    stored, quantization = store(np.random.default_rng(3).normal(0, 2, (2 * 5 * 3, 7)), dtype, per_channel=True)
    real = stored.astype(np.float32)
    if quantization:
        real = (real - np.float32(quantization["zero_point"])) * np.float32(quantization["scale"])
    array, channels = lay_out(stored, layout, (2, 5), order == "anchor", padding)
    common = {
        "model.input_size": "40x16",
        "anchors": {"sizes": [[[9, 7], [5, 8], [3, 4]]], "strides": 8, "order": order},
    }
    spec = {"name": "head", "layout": layout, "channels": channels, "quantization": quantization}
    found = run(engine, "yolov5-raw", common | {"tensors.fused": [spec]}, {"head": array[np.newaxis]})
    expected = run("numpy", "yolov5-raw", common | {"tensors.fused": [{"name": "head"}]}, {"head": real})
    assert len(expected) > 8
    for name in ("xyxy", "scores", "class_ids", "anchors"):
        assert_array_equal(getattr(found, name), getattr(expected, name))


@pytest.mark.parametrize("anchors", [1, 3])
def test_lines_of_hcw_may_be_padded_to_8_bytes(anchors, engine):
    head = np.random.default_rng(1).integers(0, 256, (2, 7 * anchors, 8), np.uint8)
    spec = {"name": "head", "layout": "HCW", "quantization": {"scale": 0.03, "zero_point": 99}}
    overrides = {"anchors": {"sizes": [[[9, 7]] * anchors], "strides": 8}, "tensors.fused": [spec]}
    found, expected = (
        run(engine, "yolov5-raw", overrides | {"model.input_size": "40x16"}, [each]) for each in (head, head[..., :5])
    )
    assert len(expected) > 3
    assert_array_equal(found.xyxy, expected.xyxy)
    with pytest.raises(detcli.DetcliError, match="grid of 7x2"):
        run(engine, "yolov5-raw", overrides | {"model.input_size": "40x16"}, [head[..., :7]])


def test_a_list_of_scales_may_run_over_all_the_anchors_of_a_cell(engine):
    anchors = {"sizes": [[[4, 4], [4, 4]]], "strides": 8}
    spec = {"name": "head", "layout": "CHW", "quantization": {"scale": [1] * 5 + [0.3] + [1] * 5 + [0.4]}}
    overrides = {"model.input_size": 8, "anchors": anchors, "scores.activation": "none", "nms.method": "none"}
    head = np.int32([0, 0, 0, 0, 1, 2] * 2).reshape(12, 1, 1)
    assert_allclose(run(engine, "yolov5-raw", overrides | {"tensors.fused": [spec]}, [head]).scores, [0.8, 0.6])
    spec["quantization"]["scale"].pop()
    with pytest.raises(detcli.DetcliError, match=r"12 channels, but its quantization\.scale has 11 values"):
        run(engine, "yolov5-raw", overrides | {"tensors.fused": [spec]}, [head])


def test_skipped_columns_and_ignored_arrays_may_hold_anything(engine):
    rows = np.float32([[np.nan, 64, 128, 320, 640, np.inf, 7, 0.9, 3]])
    fields = [{"skip": 1}, "boxes", {"skip": 2}, "scores", "class_ids"]
    overrides = {"tensors.fields": fields, "tensors.ignore": "sums"}
    found = run(engine, "yolo26", overrides, {"sums": np.float32([np.nan]), "rows": rows})
    assert (found.class_ids.tolist(), found.xyxy.tolist()) == ([3], np.float32([[0.1, 0.2, 0.5, 1]]).tolist())
    rows[0, 2] = np.nan
    with pytest.raises(detcli.DetcliError, match="NaN or infinite"):
        run(engine, "yolo26", overrides, [rows])


def counted(count):
    boxes = np.float32([[[0, 0, 9, 9], [5, 5, 9, 9], [np.nan] * 4]])
    return {"out0": np.int32([[count]]), "out1": boxes, "out2": [[0.5, 0.6, 0.9]], "out3": np.int32([[1, 2, -1]])}


@pytest.mark.parametrize(("count", "expected"), [(0, []), (1, [(0, 1)]), (2, [(1, 2), (0, 1)])])
def test_rows_past_the_count_may_hold_anything(count, expected, engine):
    assert pairs(run(engine, CONFIGS / "forms" / "counted_rows.yaml", {}, counted(count))) == expected


@pytest.mark.parametrize(("count", "words"), [(3, "NaN or infinite"), (4, "holds 4, but"), (-1, "holds -1, but")])
def test_a_count_that_cannot_be_right(count, words, engine):
    with pytest.raises(detcli.DetcliError, match=words):
        run(engine, CONFIGS / "forms" / "counted_rows.yaml", {}, counted(count))


def test_rows_by_class_end_at_a_score_of_0(engine):
    table = np.zeros((1, 3, 5, 4), np.float32)
    table[0, 2, :, 0], table[0, 1, :, 0] = [0.25, 0.5, 0.75, 1, 0.9], [0, 0, 1, 1, 0.1]
    overrides = {"compat": "tflite", "nms.score_threshold": 0}
    found = run(engine, CONFIGS / "forms" / "rows_by_class.yaml", overrides, {"out0": table}, Size(640, 640))
    assert (pairs(found), found.xyxy[0].tolist()) == ([(8, 2), (4, 1)], [320, 160, 640, 480])


@pytest.mark.parametrize(("unit", "divisor"), [("pixels", 1), ("normalized", (16, 8))])
@pytest.mark.parametrize("layout", ["CN", "NC"])
def test_decoded_keypoints_on_two_axes_beside_raw_boxes(layout, unit, divisor, engine):
    """Rockchip's YOLOv8 pose has such a tensor, [1, points, values, rows]."""
    head = np.float32([[1, 1, 1, 1, -9], [1, 0.5, 0, 0.5, 9]]).T.reshape(1, 5, 1, 2)
    points = np.float32([[[0, 0, 0]] * 2, [[10, 2, 0.9], [12, 6, 0.1]]])
    points[..., :2] /= divisor
    overrides = {
        "model.input_size": "16x8",
        "tensors.fused": [{"name": "head", "layout": "CHW", "stride": 8}],
        "tensors.keypoints": {"name": "points", "layout": layout},
        "decode.bins": 1,
        "keypoints": {"count": 2, "values": 3, "unit": unit},
    }
    tensors = {"head": head, "points": (points.transpose(1, 2, 0) if layout == "CN" else points)[np.newaxis]}
    found = run(engine, "yolov8-raw", overrides, tensors, Size(160, 80))
    assert_allclose(found.xyxy, [[40, 0, 120, 80]])
    assert_allclose(found.keypoints, [[[100, 20, 0.9], [120, 60, 0.1]]], rtol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"tensors.fields": ["boxes", "score"]}, 'did you mean "scores"'),
        ({"tensors.ignore": "output0"}, "both fused and ignore"),
        ({"tensors.fused.layout": "by_class"}, "no class_ids among its fields"),
        ({"tensors.count": [{"name": "a"}, {"name": "b"}]}, "one tensor for the whole frame"),
        ({"tensors.fused.quantization": {"dtype": "int8", "scale": 1, "zero_point": [0, 200]}}, "but it is 200"),
        ({"tensors.fused.channels": 7}, "has 6 channels, but the config sets its channels to 7"),
        ({"nms.overlap": "probiou"}, "no role angle"),
        ({"angle.unit": "degrees"}, "there is an angle section"),
    ],
)
def test_settings_that_do_not_fit(overrides, words):
    with pytest.raises(detcli.DetcliError, match=words):
        run("numpy", "yolo26", overrides, {"output0": np.zeros((1, 300, 6), np.float32)})


RECIPES = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "npus.md").read_text(encoding="utf-8"), re.DOTALL)


def recipe(words, folder):
    (text,) = [text for text in RECIPES if words in text]
    (folder / "recipe.yaml").write_text(text)
    return folder / "recipe.yaml"


@pytest.mark.parametrize("form", ["blocked_channels", "counted_rows", "scale_for_each_channel", "score_sums"])
def test_the_docs_show_a_forms_config(form):
    """A long list of scales is cut short there."""
    lines = (CONFIGS / "forms" / f"{form}.yaml").read_text().splitlines()
    assert any(all("0.000" in line or line in text for line in lines) for text in RECIPES)


@pytest.mark.parametrize(
    ("words", "shapes"),
    [
        ("byte_offset", [(80, 80, 160), (40, 48, 160), (144, 22, 22)]),
        ("list_by_class", [(80 * 501,)]),
        ("[84, 8400]", [(84 * 8400,)]),
        ("class_idx", [(8400 * 4,), (8400,), (8400,)]),
    ],
)
def test_a_recipe_reads_the_buffers_that_it_describes(words, shapes, tmp_path):
    pipeline = Pipeline(detcli.load_config(recipe(words, tmp_path)))
    names = [tensor.name for tensor in pipeline.config.tensors.all()]
    arrays = pipeline.pick({name: np.zeros(shape, np.float32) for name, shape in zip(names, shapes, strict=True)})
    assert pipeline.plan(arrays).heads.rows in (8000, 8400)


@needs_cases
def test_the_recipe_for_hailos_heads(engine, tmp_path):
    """Real heads as HailoRT gives them: uint8, with the sigmoid applied. So a score is rounded to 255ths."""
    postprocess = detcli.Postprocessor(detcli.load_config(recipe("zero_point: 159", tmp_path)), engine=engine)
    expected = case_expected("yolo11n-raw-int8")["images"]
    for frame, heads in case_frames("yolo11n-raw-int8").items():
        outputs, image = [], expected[frame]
        for head in (heads[f"stride{stride}"].astype(np.int16) for stride in (8, 16, 32)):
            outputs += [head[..., :64] + 128, np.rint(255 / (1 + np.exp((31 - head[..., 64:]) * 0.21212086)))]
        tensors = {f"out{at}": output.astype(np.uint8) for at, output in enumerate(outputs)}
        found = postprocess(tensors, Size(image["width"], image["height"]))
        assert_array_equal(np.rint(found.scores * 255), np.rint(np.multiply(image["scores"], 255)))
        assert_allclose(found.xyxy, image["boxes"], rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("tensors", "shape", "hint"),
    [
        ({}, (9, 7), "must name every column"),
        ({"tensors.fused.layout": "by_class", "tensors.fields": ["boxes", "scores"]}, (3, 9, 5), "classes, columns"),
    ],
)
def test_finished_rows_of_another_width_get_a_hint_of_their_own(tensors, shape, hint):
    with pytest.raises(detcli.DetcliError) as raised:
        detcli.Postprocessor(detcli.load_config("yolo26", tensors))({"output0": np.zeros(shape, np.float32)})
    assert hint in raised.value.hint


def test_one_index_gives_one_detection_so_a_loop_works():
    rows = np.float32([[0, 0, 64, 64, 0.75, 2], [0, 0, 32, 32, 0.5, 3]])
    found = detcli.Postprocessor(detcli.load_config("yolo26"))({"output0": rows})
    assert [one.class_ids.tolist() for one in found] == [[2], [3]]
