"""Heads that no preset describes, made from planted objects. Each has its config written by
hand, and `init` must give that config's detections from the tensors alone."""

from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace

from detcli import Postprocessor, Size
from detcli.config.loading import build_config, load_config, override
from detcli.config.schema import Input
from detcli.guess.doctor.doctor import diagnose
from detcli.guess.init.init import make_draft
from detcli.guess.tensors.columns import is_objectness
from detcli.importers.saving import save_draft
from detcli.matching.pairs import iou

from tests.support.synthetic import corners, logit, make, overlap

SIDE, STRIDES = 224, (8, 16, 32)
JOINTS = np.array([(0.5, 0.1), (0.3, 0.3), (0.7, 0.35), (0.2, 0.6), (0.75, 0.7), (0.45, 0.9)])  # fractions of a box
POINTS = {"type": "points", "strides": STRIDES}


@cache
def scenes():
    """Return, for each frame and level, its stride, cell centres, boxes as (cx, cy, w, h) and class scores."""
    detector, random, found = make("yolov8-heads", size=(SIDE, SIDE)), np.random.default_rng(3), []
    for _ in range(3):
        boxes, confidence, _ = detector.respond(random, objects := detector.plant(random, (SIDE, SIDE), 4))
        scores = np.exp(random.normal(-8, 0.7, (len(boxes), 6)))
        scores[np.arange(len(boxes)), overlap(corners(boxes)[:, None], corners(objects)).argmax(axis=1)] = confidence
        levels = []
        for level, stride in enumerate(STRIDES):
            tables = (table[detector.levels == level] for table in (detector.anchors[:, :2], boxes, scores))
            levels.append((stride, *(table.reshape(SIDE // stride, SIDE // stride, -1) for table in tables)))
        found.append(levels)
    return found


def bins_of(stride, centres, boxes, bins=16, angle=0.0):
    x, y = np.moveaxis(boxes[..., :2] - centres, -1, 0)
    moved = np.stack([x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)], axis=-1)
    sides = (np.concatenate([boxes[..., 2:] / 2 - moved, boxes[..., 2:] / 2 + moved], axis=-1) / stride).clip(
        0, bins - 1
    )
    return (6 - 2.5 * abs(np.arange(bins) - sides[..., None])).clip(-4).reshape(*sides.shape[:2], -1)


def joints_of(boxes):
    return boxes[..., None, :2] + (JOINTS - 0.5) * boxes[..., None, 2:]


def with_visibility(points, visible):
    seen = visible + 0.1 * np.sin(points[..., :1])
    return np.concatenate([points, seen], axis=-1).reshape(*points.shape[:2], -1)


def heads(count, layout, start=0, step=1, **keys):
    return [{"name": f"out{start + step * level}", "layout": layout, **keys} for level in range(count)]


def first(array):
    return np.moveaxis(array, -1, 0)[None]


def joined(arrays):
    return np.concatenate([array.reshape(-1, array.shape[-1]) for array in arrays])


def raw(tensors, bins=16, **sections):
    return {
        "tensors": tensors,
        "anchors": POINTS,
        "decode": {"type": "distance", "bins": bins},
        "scores": {"activation": "sigmoid"},
    } | sections


def any_number_of_bins(levels):
    arrays = [np.concatenate([bins_of(s, c, b, 12), logit(scores)], axis=-1)[None] for s, c, b, scores in levels]
    return arrays[::-1], raw({"fused": heads(3, "HWC", 2, -1), "fields": ["boxes", "scores"]}, 12)


def raw_pose(levels):
    arrays = []
    for stride, centres, boxes, scores in levels:
        points = with_visibility(((joints_of(boxes) - centres[..., None, :]) / stride + 0.5) / 2, 2.0)
        arrays += map(first, (points, bins_of(stride, centres, boxes), logit(scores.max(-1, keepdims=True))))
    tensors = {role: heads(3, "CHW", at, 3) for at, role in enumerate(("keypoints", "boxes", "scores"))}
    return arrays, raw(
        tensors, keypoints={"count": 6, "values": 3, "scale": 2, "offset": -0.5, "activation": "sigmoid"}
    )


def raw_pose_in_one_tensor(levels):
    arrays, config = raw_pose(levels)
    arrays = [np.concatenate([*arrays[at + 1 : at + 3], arrays[at]], axis=1) for at in (0, 3, 6)]
    return arrays, config | {"tensors": {"fused": heads(3, "CHW"), "fields": ["boxes", "scores", "keypoints"]}}


def decoded_keypoints_beside_raw_boxes(levels):
    arrays = [
        first(np.concatenate([bins_of(s, c, b), logit(p.max(-1, keepdims=True))], axis=-1)) for s, c, b, p in levels
    ]
    points = joined([with_visibility(joints_of(boxes), 0.8) for _, _, boxes, _ in levels]).T.reshape(1, 6, 3, -1)
    tensors = {"fused": heads(3, "CHW"), "fields": ["boxes", "scores"], "keypoints": {"name": "out3", "layout": "CN"}}
    return [*arrays, points], raw(tensors, keypoints={"count": 6, "values": 3, "unit": "pixels"})


def raw_rotated(levels):
    arrays = []
    for stride, centres, boxes, scores in levels:
        angle = 0.9 + 0.8 * np.sin(boxes[..., 0] / 40)
        parts = (bins_of(stride, centres, boxes, angle=angle), logit(scores), logit(angle[..., None] / np.pi + 0.25))
        arrays += [part[None] for part in parts]
    tensors = {role: heads(3, "HWC", at, 3) for at, role in enumerate(("boxes", "scores", "angle"))}
    return arrays, raw(tensors, angle={"activation": "sigmoid", "offset": -0.25, "unit": "pi"})


def raw_masks(levels):
    """Each mask is a disc about its box's centre: a quadratic in x and y, whose terms are the prototypes."""
    x, y = np.meshgrid(*[np.linspace(0, 1, SIDE // 4)] * 2)
    noise = np.random.default_rng(int(levels[0][2].sum())).normal(0, 1e-3, (*x.shape, 8))
    arrays = [first(np.stack([x * x + y * y, x, y, x * 0 + 1, *[x * 0] * 4], axis=-1) + noise)]
    for stride, centres, boxes, scores in levels:
        cx, cy, w, h = np.moveaxis(boxes / SIDE, -1, 0)
        terms = np.stack(
            [cx * 0 - 1, 2 * cx, 2 * cy, w * h / 4 - cx * cx - cy * cy, w - h, h - w, cx - cy, cy - w], axis=-1
        )
        arrays += map(first, (bins_of(stride, centres, boxes), logit(scores), terms))
    tensors = {role: heads(3, "CHW", at + 1, 3) for at, role in enumerate(("boxes", "scores", "mask_coefficients"))}
    return arrays, raw(tensors | {"prototypes": {"name": "out0", "layout": "CHW"}}, masks={"count": 8})


def blocks_of_eight(levels):
    """70 channels, padded to 72."""
    arrays = [np.concatenate([bins_of(s, c, b), logit(p), p[..., :2] * 0], axis=-1) for s, c, b, p in levels]
    arrays = [array.reshape(1, *array.shape[:2], 9, 8).transpose(0, 3, 1, 2, 4) for array in arrays]
    return arrays, raw({"fused": heads(3, "CHWC", channels=70), "fields": ["boxes", "scores"]})


def heat_map(levels):
    scores, offsets, sizes = np.full((56, 56, 6), 1e-3), np.full((56, 56, 2), 0.5), np.full((56, 56, 2), 3.0)
    boxes, found = (joined([level[at] for level in levels]) for at in (2, 3))
    cells = np.stack(np.meshgrid(*[np.arange(56)] * 2), axis=-1)
    sizes += 0.3 * np.sin(cells / 5)
    offsets += 0.1 * np.cos(cells / 3)
    for column in np.flatnonzero(found.max(axis=0) > 0.5):
        box = boxes[found[:, column].argmax()] / 4
        blob = found[:, column].max() * np.exp(-np.square(cells - np.floor(box[:2])).sum(axis=-1) / 8)
        scores[..., column] = np.maximum(scores[..., column], blob)
        offsets[blob > 0.05], sizes[blob > 0.05] = box[:2] % 1, box[2:]
    tensors = {role: {"name": f"out{at}", "layout": "CHW"} for at, role in enumerate(("sizes", "scores", "boxes"))}
    config = {
        "tensors": tensors,
        "anchors": {"type": "points", "strides": [4], "offset": 0},
        "scores": {"activation": "sigmoid"},
    }
    nms = {"method": "none", "local_peaks": True, "score_threshold": 0.5}
    return map(first, (sizes, logit(scores), offsets)), config | {
        "decode": {"type": "linear", "format": "cxcywh"},
        "nms": nms,
    }


def keypoints_before_one_class(levels):
    boxes, scores = (joined([level[at] for level in levels]) for at in (2, 3))
    best = scores.max(axis=1, keepdims=True)
    table = np.hstack([boxes, best, joints_of(boxes).reshape(len(boxes), -1), 0.99 + 0.005 * np.sin(boxes[:, :1])])
    tensors = {"fused": {"name": "out0"}, "fields": ["boxes", "objectness", "keypoints", "scores"]}
    return [table[None]], {
        "tensors": tensors,
        "decode": {"type": "decoded", "format": "cxcywh"},
        "keypoints": {"count": 6},
    }


def selected_rows_with_an_index(levels):
    """YOLOv7's end-to-end rows: a frame's index, corners, the class and the score."""
    boxes, scores = (joined([level[at] for level in levels]) for at in (2, 3))
    rows = scores.argmax(axis=0)
    table = np.column_stack([np.zeros(6), corners(boxes[rows]), np.arange(6), scores.max(axis=0)])
    table = np.vstack([table[np.argsort(-table[:, 6])], np.zeros((14, 7))])
    tensors = {"fused": {"name": "out0"}, "fields": [{"skip": 1}, "boxes", "class_ids", "scores"]}
    return [table], {"tensors": tensors, "decode": {"type": "decoded", "format": "xyxy"}}


def selected_rows_with_the_box_last(levels):
    """DetectionOutput's rows: a frame's index, the class, the score and corners."""
    (table,), config = selected_rows_with_an_index(levels)
    tensors = {"fused": {"name": "out0"}, "fields": [{"skip": 1}, "class_ids", "scores", "boxes"]}
    return [table[:, [0, 5, 6, 1, 2, 3, 4]]], config | {"tensors": tensors}


def selected_rows_beside_their_classes(levels):
    """MMDeploy's outputs: corners with the score, and the classes apart."""
    (table,), config = selected_rows_with_an_index(levels)
    tensors = {
        "fused": {"name": "out0"},
        "fields": ["boxes", "scores"],
        "class_ids": {"name": "out1", "layout": "flat"},
    }
    return [table[None, :, [1, 2, 3, 4, 6]], table[None, :, 5]], config | {"tensors": tensors}


def an_output_of_no_use(levels):
    arrays, config = any_number_of_bins(levels)
    return [*arrays, np.sin(levels[0][2]).reshape(1, -1)[:, :777]], config


FORMS = [
    any_number_of_bins, raw_pose, decoded_keypoints_beside_raw_boxes, raw_rotated, raw_masks, blocks_of_eight, heat_map,
    keypoints_before_one_class, selected_rows_with_an_index, an_output_of_no_use, raw_pose_in_one_tensor,
    selected_rows_with_the_box_last, selected_rows_beside_their_classes,
]  # fmt: skip


def write(form, folder, save):
    """Return the frames' arrays, and the config that was written by hand."""
    frames = []
    for at, levels in enumerate(scenes()):
        arrays, tree = form(levels)
        frames.append({f"out{place}": np.ascontiguousarray(array, np.float32) for place, array in enumerate(arrays)})
        save(folder / f"frame{at}", frames[-1])
    nms = {"method": "regular", "score_threshold": 0.5, "iou_threshold": 0.5}
    return frames, build_config({"model": {"input_size": SIDE}, "nms": nms} | tree)


def with_headers(path, arrays):
    np.savez(path, **arrays)


def without_headers(path, arrays):
    path.mkdir()
    for name, array in arrays.items():
        array.tofile(path / f"{name}.raw")


def guess(folder, **facts):
    draft = make_draft({"input.path": str(folder), "model.resize": "stretch"} | facts)
    return load_config(save_draft(draft, str(folder.parent / "config.yaml"))[0]), draft


def check_detections(config, right, frames):
    count = 0
    for arrays in frames:
        flat = {name: array.reshape(-1) if config.tensors.all()[0].shape else array for name, array in arrays.items()}
        wanted, found = Postprocessor(right)(arrays, Size(SIDE, SIDE)), Postprocessor(config)(flat, Size(SIDE, SIDE))
        found, count = found[[np.flatnonzero(found.scores == score)[0] for score in wanted.scores]], count + len(wanted)
        assert iou(found.xyxy.clip(0, SIDE), wanted.xyxy.clip(0, SIDE)).min(initial=1) > 0.999
        assert found.class_ids.tolist() == wanted.class_ids.tolist()
        if wanted.keypoints is not None:
            np.testing.assert_allclose(found.keypoints.clip(0, SIDE), wanted.keypoints.clip(0, SIDE), atol=1e-2)
        if wanted.rotated is not None:
            np.testing.assert_allclose(found.rotated, wanted.rotated, atol=1e-2)
        if wanted.masks is not None:
            assert np.array_equal(found.masks.dense(), wanted.masks.dense())
    assert count >= 3


@pytest.fixture
def dump(tmp_path):
    (tmp_path / "dump").mkdir()
    return tmp_path / "dump"


@pytest.mark.parametrize("form", FORMS)
def test_init_finds_the_form_and_accounts_for_every_array(form, dump):
    frames, right = write(form, dump, with_headers)
    config, draft = guess(dump, **{"model.input_size": SIDE})
    check_detections(config, right, frames)
    assert {*(tensor.name for tensor in config.tensors.all()), *config.tensors.ignore} == frames[0].keys()
    assert ("tensors.ignore" in draft.unknown) == (form is an_output_of_no_use)
    assert not [warning for warning in draft.warnings if warning.code == "does_not_fit"]


@pytest.mark.parametrize(
    ("form", "size"), [(raw_pose, SIDE), (any_number_of_bins, None), (keypoints_before_one_class, None)]
)
def test_files_without_a_header_get_their_shapes(form, size, dump):
    frames, right = write(form, dump, without_headers)
    config, draft = guess(dump, **{"model.input_size": size} if size else {})
    check_detections(config, right, frames)
    assert "guessed_shape" in [note.code for note in draft.unknown.values()]


@pytest.mark.parametrize(
    ("form", "key", "wrong", "right"),
    [
        (raw_pose, "keypoints.scale", 1, 2),
        (decoded_keypoints_beside_raw_boxes, "keypoints.unit", "normalized", "pixels"),
        (raw_rotated, "angle.offset", 0.25, -0.25),
        (any_number_of_bins, "anchors.offset", 0, 0.5),
        (raw_masks, "tensors.prototypes.layout", "HWC", "CHW"),
    ],
)
def test_doctor_mends_the_key(form, key, wrong, right, dump):
    config = write(form, dump, with_headers)[1]
    faulty = override(replace(config, input=Input(path=(str(dump),))), {key: wrong})
    assert [each.fix for each in diagnose(faulty).findings if each.severity == "error"] == [{key: right}]


def test_an_objectness_is_known_by_being_far_lower_than_the_classes_in_empty_rows():
    gate, classes = np.full(200, 1e-6), np.full((200, 1), 0.04)
    gate[:10], classes[:10, 0] = 0.9, [0.85, 0.001, 0.001, 0.001, 0.001] * 2
    assert is_objectness(gate, classes)
    assert not is_objectness(np.maximum(gate, 0.01), classes)
