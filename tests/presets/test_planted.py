"""Each preset finds one object that is planted in empty tensors, where its published formula puts it.

A planter takes the input's size and gives the tensors and the box (then any keypoints) in input pixels. The object
is in cell (3, 2) of the stride-16 level, and scores 0.8. No planter uses detcli's own anchors or decoders.
"""

from functools import partial
from math import ceil, exp, log, sqrt

import numpy as np
import pytest
from numpy.testing import assert_allclose

import detcli
from detcli.config.loading import PRESETS, override, preset_names
from detcli.readers.labels.labels import load_labels

from tests.support import ENGINES, ROOT, golden

X, Y = 3, 2
CODES = (0.3, -0.2, 0.1, -0.4)  # x, y, w, h
SIDES = (1.5, 1.25, 2.5, 3.75)  # left, top, right, bottom, in strides


def logit(probability):
    return log(probability / (1 - probability))


def sigmoid(value):
    return 1 / (1 + exp(-value))


def cells(size, stride):
    return ceil(size[0] / stride), ceil(size[1] / stride)


def find_row(size, per_cell, anchor=0, stride=16):
    """Return the number of rows, and the object's; `per_cell` maps each stride to its anchors a cell."""
    counts = {at: np.prod(cells(size, at)) * count for at, count in per_cell.items()}
    before = sum(count for at, count in counts.items() if at < stride)
    return sum(counts.values()), before + (Y * cells(size, stride)[0] + X) * per_cell[stride] + anchor


def one_row(place, values, empty=0.0):
    rows, row = place
    array = np.full((1, rows, len(values)), empty, np.float32)
    array[0, row] = values
    return array


def one_hot(columns, column, value=0.8, empty=0.0):
    return [value if at == column else empty for at in range(columns)]


def one_cell(size, strides, channels, first, values):
    heads = {f"stride{at}": np.full((1, channels, *cells(size, at)[::-1]), -30, np.float32) for at in strides}
    heads["stride16"][0, first : first + len(values), Y, X] = values
    return heads


def around(cx, cy, w, h):
    return [cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2]


def shifted(cx, cy, w, h, variances=(0.1, 0.2)):
    shift, growth = variances
    x, y, wide, high = CODES
    return around(cx + x * shift * w, cy + y * shift * h, w * exp(wide * growth), h * exp(high * growth))


def spread_centre(size, stride=16):
    across, down = cells(size, stride)
    return (X + 0.5) / across * size[0], (Y + 0.5) / down * size[1]


def from_point(x, y):
    return [x - 16 * SIDES[0], y - 16 * SIDES[1], x + 16 * SIDES[2], y + 16 * SIDES[3]]


def bins(count):
    """Return logits whose softmax shares each side between its two neighbouring bins."""
    weights = np.maximum(1 - np.abs(np.arange(count) - np.array(SIDES)[:, None]), 1e-12)
    return np.log(weights).ravel().tolist()


def y_first(place, scores, empty=0.0):
    return {"boxes": one_row(place, np.take(CODES, [1, 0, 3, 2])), "scores": one_row(place, scores, empty)}


def ssd(size, step=None):
    place = find_row(size, {16: 3, 32: 6, 64: 6, 128: 6, 256: 6, 512: 6}, anchor=1)
    side = 0.2 * min(size)
    anchor = np.array([*spread_centre(size), side * sqrt(2), side / sqrt(2)])
    if step:
        anchor = np.round(anchor / np.tile(size, 2) / step) * step * np.tile(size, 2)
    return y_first(place, one_hot(91, 18)), shifted(*anchor)


def pyramid(per_cell):
    return dict.fromkeys((8, 16, 32, 64, 128), per_cell)


def fpnlite(size):
    place = find_row(size, pyramid(6), anchor=2)  # ratio 2, first octave
    return y_first(place, one_hot(91, 18)), shifted(56, 40, 64 * sqrt(2), 64 / sqrt(2))


def efficientdet_d0(size):
    place = find_row(size, pyramid(9), anchor=4)  # ratio 2, second octave
    side = 64 * 2 ** (1 / 3)
    box = shifted(56, 40, side * sqrt(2), side / sqrt(2), (1, 1))
    return y_first(place, one_hot(90, 17, logit(0.8), -30), -30), box


def efficientdet_lite0(size):
    place = find_row(size, pyramid(9), anchor=5)  # second octave, ratio 0.5
    side = 48 * 2 ** (1 / 3)
    tensors = y_first(place, one_hot(90, 17), -1)  # the preset's threshold lets a score of 0 pass
    return tensors, shifted(56, 40, side / sqrt(2), side * sqrt(2), (1, 1))


def caffe_ssd(size):
    place = find_row(size, {16: 3, 32: 6, 64: 6, 128: 6, 256: 6, 512: 6}, anchor=3, stride=32)  # ratio 1/2
    tensors = {"mbox_loc": one_row(place, CODES), "mbox_conf_flatten": one_row(place, one_hot(21, 12))}
    box = shifted(*spread_centre(size, 32), 105 / sqrt(2), 105 * sqrt(2))
    return {name: array.reshape(1, -1) for name, array in tensors.items()}, box


def ultraface(size):
    place = find_row(size, {8: 3, 16: 2, 32: 2, 64: 3}, anchor=1)
    return {"boxes": one_row(place, CODES), "scores": one_row(place, [0.2, 0.8])}, shifted(*spread_centre(size), 48, 48)


def retinaface(size):
    place, points = find_row(size, {8: 2, 16: 2, 32: 2}, anchor=1), np.arange(10) / 4
    tensors = {"loc": one_row(place, CODES), "conf": one_row(place, [0.2, 0.8]), "landms": one_row(place, points)}
    return tensors, [*shifted(56, 40, 128, 128), *(points * 0.1 * 128 + [56, 40] * 5)]


def faceboxes(size):
    """Its finest stride is 32. A cell's seventh prior is half a cell from its left, and a quarter from its top."""
    place = find_row(size, {32: 21, 64: 1, 128: 1}, anchor=6, stride=32)
    return {"loc": one_row(place, CODES), "conf": one_row(place, [0.2, 0.8])}, shifted(112, 72, 32, 32)


def scrfd(size):
    points, tensors = np.arange(10) / 4, {}
    for stride in (8, 16, 32):
        place = find_row(size, {stride: 2}, anchor=1, stride=stride)
        for name, values in {"score": [0.8 * (stride == 16)], "bbox": SIDES, "kps": points}.items():
            tensors[f"{name}_{stride}"] = one_row(place, values)[0]
    return tensors, [*from_point(48, 32), *(points * 16 + [48, 32] * 5)]


def blazeface(size, per_cell):
    stride = max(per_cell)
    place, points = find_row(size, per_cell, per_cell[stride] - 1, stride), np.arange(12)
    x, y = (X + 0.5) * stride, (Y + 0.5) * stride
    tensors = {"boxes": one_row(place, [5, 7, 20, 30, *points]), "scores": one_row(place, [logit(0.8)], -30)}
    return tensors, [*around(x + 5, y + 7, 20, 30), *(points + np.tile([x, y], 6))]


def yolo_cell(size, strides):
    return one_cell(size, strides, 255, 85, [*CODES, logit(0.9), *one_hot(80, 16, logit(0.8 / 0.9), -30)])


def yolov3(size):
    x, y, w, h = CODES
    return yolo_cell(size, (16, 32)), around((X + sigmoid(x)) * 16, (Y + sigmoid(y)) * 16, 23 * exp(w), 27 * exp(h))


def yolov5_raw(size):
    x, y, w, h = (2 * sigmoid(code) for code in CODES)
    return yolo_cell(size, (8, 16, 32)), around((X + x - 0.5) * 16, (Y + y - 0.5) * 16, 62 * w * w, 45 * h * h)


def yolov5(size):
    row = [60, 50, 40, 30, 0.9, *one_hot(80, 16, 0.8 / 0.9)]
    return {"output0": one_row(find_row(size, {8: 3, 16: 3, 32: 3}), row)}, [40, 35, 80, 65]


def yolov8(size):
    rows = one_row(find_row(size, {8: 1, 16: 1, 32: 1}), [60, 50, 40, 30, *one_hot(80, 16)])
    return {"output0": rows.swapaxes(1, 2)}, [40, 35, 80, 65]


def yolov8_pose(size):
    points = np.column_stack([np.arange(17) + 41, np.arange(17) + 36, np.linspace(0, 1, 17)])
    rows = one_row(find_row(size, {8: 1, 16: 1, 32: 1}), [60, 50, 40, 30, 0.8, *points.ravel()])
    return {"output0": rows.swapaxes(1, 2)}, [40, 35, 80, 65, *points[:, :2].ravel()]


def yolov8_seg(size):
    rows = one_row(find_row(size, {8: 1, 16: 1, 32: 1}), [60, 50, 40, 30, *one_hot(80, 16), *one_hot(32, 5)])
    prototypes = np.ones((1, 32, *cells(size, 4)[::-1]), np.float32)
    return {"output0": rows.swapaxes(1, 2), "output1": prototypes}, [40, 35, 80, 65]


def yolov8_obb(size):
    rows = one_row(find_row(size, {8: 1, 16: 1, 32: 1}), [60, 50, 40, 30, *one_hot(15, 1), np.pi])
    return {"output0": rows.swapaxes(1, 2)}, [40, 35, 80, 65]


def yolo26(_):
    return {"output0": one_row((300, 0), [40, 35, 80, 65, 0.8, 16])}, [40, 35, 80, 65]


def rt_detr(size):
    logits = one_row((300, 7), one_hot(80, 16, logit(0.8), -30), -30)
    tensors = {"logits": logits, "pred_boxes": one_row((300, 7), [0.5, 0.4, 0.2, 0.1])}
    return tensors, np.array([0.4, 0.35, 0.6, 0.45]) * np.tile(size, 2)


def rf_detr(size):
    tensors, box = rt_detr(size)
    return {"dets": tensors["pred_boxes"], "labels": one_row((300, 7), one_hot(91, 18, logit(0.8), -30), -30)}, box


def retinanet(size):
    place = find_row(size, pyramid(9), anchor=3)  # ratio 1, first size
    logits = one_row(place, one_hot(91, 18, logit(0.8), -30), -30)
    box = np.maximum(shifted(48, 32, 64, 64, (1, 1)), 0)  # its top is clipped
    return {"bbox_regression": one_row(place, CODES), "cls_logits": logits}, box


def fcos(size):
    place = find_row(size, pyramid(1))
    logits, centreness = one_row(place, one_hot(91, 18, logit(0.9), -30), -30), one_row(place, [logit(0.64 / 0.9)])
    tensors = {"bbox_regression": one_row(place, SIDES), "cls_logits": logits, "bbox_ctrness": centreness}
    return tensors, from_point(48, 32)


def centernet(size):
    tensors = {name: np.zeros((1, 2, *cells(size, 4)[::-1]), np.float32) for name in ("reg", "wh")}
    tensors["hm"] = np.full((1, 80, *cells(size, 4)[::-1]), -30, np.float32)
    tensors["hm"][0, 16, Y - 1 : Y + 2, X - 1 : X + 2] = logit(0.7)  # no peaks
    tensors["hm"][0, 16, Y, X], tensors["reg"][0, :, Y, X], tensors["wh"][0, :, Y, X] = logit(0.8), (0.3, 0.6), (5, 3)
    return tensors, around((X + 0.3) * 4, (Y + 0.6) * 4, 20, 12)


def yolov8_raw(size):
    return one_cell(size, (8, 16, 32), 144, 0, [*bins(16), *one_hot(80, 16, logit(0.8), -30)]), from_point(56, 40)


def yolox(size):
    x, y, w, h = CODES
    rows = one_row(find_row(size, {8: 1, 16: 1, 32: 1}), [*CODES, 0.9, *one_hot(80, 16, 0.8 / 0.9)])
    return {"output": rows}, around((X + x) * 16, (Y + y) * 16, exp(w) * 16, exp(h) * 16)


def nanodet(size):
    place = find_row(size, {8: 1, 16: 1, 32: 1, 64: 1})
    return {"output": one_row(place, [*one_hot(80, 16), *bins(8)])}, from_point(48, 32)


def detr(size):
    logits = np.full((1, 100, 92), -30, np.float32)
    logits[0, :, 91] = 0
    logits[0, 7, 18] = log(4)
    tensors = {"logits": logits, "pred_boxes": one_row((100, 7), [0.5, 0.4, 0.2, 0.1])}
    return tensors, np.array([0.4, 0.35, 0.6, 0.45]) * np.tile(size, 2)


# How a 3775 x 1571 photo lies in the preset's own input: the padding above it, and its width and height there.
def stretched(width, height=None):
    return 0, width, height or width


def exact(side, centred):
    height = 1571 * side / 3775
    return (side - height) / 2 * centred, side, height


ULTRALYTICS = (187, 640, 266)  # 266.34 is rounded
PLANTERS = {
    "ssd-mobilenet-v1": (partial(ssd, step=0.0064530605), "dog", stretched(300)),
    "ssdlite-mobilenet-v3": (ssd, "dog", stretched(320)),
    "ssd-mobilenet-v2-fpnlite": (fpnlite, "dog", stretched(320)),
    "mobilenet-ssd-caffe": (caffe_ssd, "dog", stretched(300)),
    "efficientdet-d0": (efficientdet_d0, "dog", exact(512, False)),
    "efficientdet-lite0": (efficientdet_lite0, "dog", exact(320, False)),
    "ultraface-rfb-320": (ultraface, "face", stretched(320, 240)),
    "retinaface": (retinaface, "face", stretched(640)),
    "faceboxes": (faceboxes, "face", stretched(1024)),
    "scrfd": (scrfd, "face", (0, 3775 * 266 / 1571, 266)),  # the truncated height gives both gains
    "blazeface-short": (partial(blazeface, per_cell={8: 2, 16: 6}), "face", exact(128, True)),
    "blazeface-full": (partial(blazeface, per_cell={4: 1}), "face", exact(192, True)),
    "yolov3-tiny": (yolov3, "dog", (121.5, 416, 173)),  # 173.12 is truncated, and the padding is not rounded
    "yolov5": (yolov5, "dog", exact(640, True)),
    "yolov5-raw": (yolov5_raw, "dog", exact(640, True)),
    "yolov8": (yolov8, "dog", ULTRALYTICS),
    "yolov8-raw": (yolov8_raw, "dog", ULTRALYTICS),
    "yolov8-pose": (yolov8_pose, "person", ULTRALYTICS),
    "yolov8-seg": (yolov8_seg, "dog", ULTRALYTICS),
    "yolov8-obb": (yolov8_obb, "ship", ULTRALYTICS),
    "yolo26": (yolo26, "dog", ULTRALYTICS),
    "rt-detr": (rt_detr, "dog", stretched(640)),
    "rf-detr": (rf_detr, "dog", stretched(560)),
    "retinanet": (retinanet, "dog", (0, 1344, 559)),  # 559.32 is truncated
    "fcos": (fcos, "dog", (0, 1344, 559)),
    "centernet": (centernet, "dog", exact(512, True)),
    "yolox": (yolox, "dog", exact(416, False)),
    "nanodet-plus": (nanodet, "dog", stretched(416)),
    "detr": (detr, "dog", stretched(800)),
}


def detect(config, engine, tensors, image_size):
    """Return the one detection's label, and its corners and keypoints as rows of x and y."""
    found = detcli.Postprocessor(config, engine=engine)(tensors, image_size=image_size)
    assert_allclose(found.scores, [0.8], rtol=1e-6)
    points = [] if found.keypoints is None else found.keypoints[0, :, :2]
    return load_labels(config.model).name(found.class_ids[0]), [*found.xyxy.reshape(2, 2), *points]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("preset", PLANTERS)
def test_its_own_size_and_a_wide_photo(preset, engine):
    planter, label, (top, width, height) = PLANTERS[preset]
    config = detcli.load_config(preset, {"output.clip": False})  # the object may lie in the padding
    if config.masks:
        config = override(config, {"masks.size": "input"})
    tensors, points = planter((config.model.input_size.width, config.model.input_size.height))
    found = detect(config, engine, tensors, detcli.Size(3775, 1571))
    assert found[0] == label
    assert_allclose(found[1], (np.reshape(points, (-1, 2)) - (0, top)) * (3775 / width, 1571 / height), atol=2e-3)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("preset", PLANTERS)
def test_the_input_size_alone_gives_another_export(preset, engine):
    tensors, points = PLANTERS[preset][0]((352, 224))
    config = detcli.load_config(preset, {"model.input_size": "352x224"})
    found = detect(config, engine, tensors, detcli.Size(352, 224))
    assert_allclose(found[1], np.reshape(points, (-1, 2)), atol=2e-4)


def each_head(layout):
    return {f"tensors.fused.{at}.layout": layout for at in range(3)}


def normalized_rows(array):
    array[:, :4] /= 640
    return array


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("preset", "overrides", "change"),
    [
        ("yolov8-raw", each_head("HWC"), lambda head: np.moveaxis(head, 1, -1)),
        ("yolov5-raw", each_head("AHWC"), lambda head: np.moveaxis(head.reshape(3, 85, *head.shape[2:]), 1, -1)),
        ("yolov8", {"decode.unit": "normalized"}, normalized_rows),
        ("scrfd", {"tensors.keypoints": None, "keypoints": None}, np.asarray),
    ],
)
def test_the_documented_overrides(preset, overrides, change, engine):
    tensors, points = PLANTERS[preset][0]((640, 640))
    changed = {name: change(array) for name, array in tensors.items()}
    found = detect(detcli.load_config(preset, overrides), engine, changed, detcli.Size(640, 640))
    assert_allclose(np.ravel(found[1]), points[:4], atol=2e-4)


SIX_HEADS = """
extends: yolov8-raw
tensors:
  boxes:
    - {name: box8, layout: HWC, stride: 8, quantization: {scale: 0.09, zero_point: -58}}
    - {name: box16, layout: HWC, stride: 16, quantization: {scale: 0.08, zero_point: -61}}
    - {name: box32, layout: HWC, stride: 32, quantization: {scale: 0.07, zero_point: -49}}
  scores:
    - {name: class8, layout: HWC, stride: 8, quantization: {scale: 0.11, zero_point: 104}}
    - {name: class16, layout: HWC, stride: 16, quantization: {scale: 0.15, zero_point: 110}}
    - {name: class32, layout: HWC, stride: 32, quantization: {scale: 0.17, zero_point: 101}}
"""


@pytest.mark.parametrize("engine", ENGINES)
def test_six_int8_heads_equal_one_float_tensor(engine, tmp_path):
    (tmp_path / "six.yaml").write_text(SIX_HEADS)
    config = detcli.load_config(tmp_path / "six.yaml", {"model.input_size": "96x64"})
    random, stored, real = np.random.default_rng(4), {}, {"boxes": [], "scores": []}
    for role, tensor in config.tensors.by_role():
        shape = (1, 64 // tensor.stride, 96 // tensor.stride, 64 if role == "boxes" else 80)
        stored[tensor.name] = random.integers(-128, 104, shape, np.int8)
        values = stored[tensor.name].astype(np.float32) - tensor.quantization.zero_point
        real[role].append((values * np.float32(tensor.quantization.scale)).reshape(-1, shape[-1]))
    fused = {"output": np.hstack([np.vstack(real["boxes"]), np.vstack(real["scores"])]).T}
    overrides = {"tensors.fused": [{"name": "output", "layout": "CN"}], "anchors.strides": [8, 16, 32]}
    whole = detcli.load_config("yolov8-raw", overrides | {"model.input_size": "96x64"})
    found, expected = (
        detcli.Postprocessor(config, engine=engine)(stored),
        detcli.Postprocessor(whole, engine="numpy")(fused),
    )
    assert len(expected) > 20
    for field in ("xyxy", "scores", "class_ids", "anchors"):
        assert_allclose(getattr(found, field), getattr(expected, field), rtol=0)


@pytest.mark.parametrize("engine", ENGINES)
@golden("ultralytics-non_max_suppression")
def test_yolov8_selects_as_ultralytics_does(case, engine):
    keys = {"iou_thres": "iou_threshold", "agnostic": "class_agnostic", "multi_label": "multi_label"}
    nms = {ours: case.params[theirs] for theirs, ours in keys.items()} | {"max_detections": case.params["max_det"]}
    config = detcli.load_config("yolov8", {"nms": nms, "output.clip": False})
    found = detcli.Postprocessor(config, engine=engine)({"output0": case["in_prediction"]}, detcli.Size(640, 640))
    assert_allclose(np.column_stack([found.xyxy, found.scores, found.class_ids]), case["out_detections"], rtol=0)


@pytest.mark.parametrize("engine", ENGINES)
@golden("ultralytics-Detect")
def test_yolov8_raw_decodes_as_ultralytics_does(case, engine):
    height, width = np.multiply(case["in_stride8"].shape[2:], 8).tolist()
    overrides = {"model.input_size": f"{width}x{height}", "decode.bins": case.params["reg_max"], "output.clip": False}
    config = detcli.load_config("yolov8-raw", overrides | {"nms.method": "none", "nms.score_threshold": 0})
    heads = {name.removeprefix("in_"): array for name, array in case.items()}
    found = detcli.Postprocessor(config, engine=engine)(heads, detcli.Size(width, height))
    found, expected = found[np.argsort(found.anchors)], case["out_prediction"][0]
    assert_allclose(found.xyxy.T, around(*expected[:4]), rtol=1e-5, atol=1e-4)
    assert_allclose(found.scores, expected[4:].max(axis=0), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_is_planted_described_and_documented(preset):
    assert preset in PLANTERS
    assert (ROOT / PRESETS / f"{preset}.yaml").read_text().startswith("# ")
    assert f"| `{preset}` |" in (ROOT / "docs" / "presets.md").read_text()
