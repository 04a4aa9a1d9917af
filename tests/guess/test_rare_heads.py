"""Made-up heads in the rarer forms, and with padding. `init` must give the boxes that were encoded."""

import json

import numpy as np
import pytest

from detcli import Postprocessor
from detcli.config.loading import build_config
from detcli.errors import DetcliError
from detcli.guess.init.init import make_draft
from detcli.matching.pairs import iou

from tests.guess.test_forms import JOINTS, SIDE, bins_of, first, joined, scenes
from tests.support.synthetic import corners, logit, make, overlap

FLOOR = 0.4


def guess(folder, frames, size=(SIDE, SIDE), reference=None, **facts):
    (folder / "dump").mkdir()
    for at, arrays in enumerate(frames):
        np.savez(folder / "dump" / f"f{at}", *(np.float32(each) if each.dtype.kind == "f" else each for each in arrays))
    facts |= {"input.path": str(folder / "dump"), "model.input_size": f"{size[0]}x{size[1]}", "model.resize": "stretch"}
    if reference:
        photo = {"width": size[0], "height": size[1], "unit": "pixels"}
        lines = ({"id": f"f{at}", **photo, "detections": each} for at, each in enumerate(reference))
        (reference := folder / "reference.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return build_config(make_draft(facts, reference=reference and str(reference)).tree)


def kept(boxes, scores):
    """Return what greedy NMS leaves of rows of (cx, cy, w, h) and their class scores."""
    boxes, scores, found = corners(boxes.reshape(-1, 4)), scores.reshape(-1, scores.shape[-1]), []
    for row in np.argsort(-scores.max(axis=1))[: (scores.max(axis=1) > FLOOR).sum()]:
        rivals = [each["box"] for each in found if each["class_id"] == scores[row].argmax()]
        if not rivals or overlap(boxes[row], np.array(rivals)).max() <= 0.45:
            found.append(
                {"box": boxes[row].tolist(), "score": scores[row].max(), "class_id": int(scores[row].argmax())}
            )
    return found


def check(config, folder, truth, least=0.999):
    assert sum(map(len, truth)) >= 3
    for at, wanted in enumerate(truth):
        size = config.model.input_size
        found = Postprocessor(config)(dict(np.load(folder / "dump" / f"f{at}.npz")), size)
        for each in wanted:
            near = found[abs(found.scores - each["score"]) < 1e-2]
            boxes = (np.clip(box, 0, [size.width, size.height] * 2) for box in (near.xyxy, [each["box"]]))
            assert iou(*np.broadcast_arrays(*boxes)).max(initial=0) > least


@pytest.mark.parametrize("unit", [35, SIDE])
def test_a_box_for_each_class_in_scaled_distances(unit, tmp_path):
    frames, truth = [], []
    for _, centres, boxes, scores in (levels[1] for levels in scenes()):
        points = np.tile(centres - 7.5 * (unit == 35), 2)
        frames.append([first(scores), first(np.tile((corners(boxes) - points) * [-1, -1, 1, 1] / unit, 6))])
        truth.append(kept(boxes, scores))
    check(guess(tmp_path, frames, reference=truth), tmp_path, truth)


def gated(scores):
    """Return an objectness, and class scores that add up to 1."""
    return scores.max(axis=-1, keepdims=True), scores / scores.sum(axis=-1, keepdims=True)


def test_sizes_as_shares_of_the_input_and_weighted_scores(tmp_path):
    frames, truth = [], []
    for stride, centres, boxes, scores in (levels[1] for levels in scenes()):
        starts, (objectness, classes) = centres - stride / 2, gated(scores)
        moved = ((boxes[..., :2] - starts) / stride).clip(-0.95, 0.95)
        codes = np.concatenate([np.arctanh(moved), logit(boxes[..., 2:] / SIDE)], axis=-1)
        frames.append([first(np.concatenate([objectness, codes, classes], axis=-1))])
        boxes = np.concatenate([starts + moved * stride, boxes[..., 2:]], axis=-1)
        truth.append(kept(boxes, objectness**0.7 * classes**0.3))
    check(guess(tmp_path, frames, reference=truth), tmp_path, truth)


def responses(name, **changes):
    detector, random = make(name, **changes), np.random.default_rng(0)
    return detector, [detector.respond(random, detector.plant(random, detector.size, 5)) for _ in range(4)]


def test_class_scores_that_a_cells_anchors_share(tmp_path):
    (detector, found), frames, truth = responses("yolov5-heads", size=(SIDE, SIDE)), [], []
    for boxes, confidence, classes in found:
        cells = confidence.reshape(-1, 3)
        shared = 0.01 + 0.9 * np.eye(7)[classes.reshape(-1, 3)[np.arange(len(cells)), cells.argmax(axis=1)]]
        table = np.hstack([detector.encode(boxes).reshape(-1, 12), logit(cells), logit(shared)])
        levels = enumerate(detector.grids)
        frames.append([table[detector.levels[::3] == level].reshape(1, *grid, -1) for level, grid in levels])
        truth.append(kept(boxes, confidence[:, None] * shared.repeat(3, axis=0)))
    config = guess(tmp_path, frames, reference=truth)
    assert config.scores.shared
    check(config, tmp_path, truth, 0.99)


def test_keypoints_before_the_classes_are_not_hidden_by_a_class_offset(tmp_path):
    (detector, found), frames, truth = responses("yolov5-heads", size=(SIDE, SIDE), classes=2), [], []
    for boxes, confidence, classes in found:
        starts, sides = detector.anchors[:, :2] - detector.row_strides / 2, detector.anchors[:, None, 2:]
        points = (boxes[:, None, :2] + (JOINTS[:4] - 0.5) * boxes[:, None, 2:] - starts[:, None]) / sides
        scores = 0.02 + 0.95 * np.eye(2)[classes]
        parts = [detector.encode(boxes), logit(confidence)[:, None], points.reshape(-1, 8), logit(scores)]
        frames.append(detector.lay_out(np.hstack(parts)))
        truth.append(kept(boxes, confidence[:, None] * scores))
    config = guess(tmp_path, frames, reference=truth)
    assert (config.scores.class_offset, config.keypoints.count, config.keypoints.origin) == (0, 4, "corner")
    check(config, tmp_path, truth, 0.99)


def test_anchors_as_an_output(tmp_path):
    (detector, found), frames, truth = responses("retinaface", size=(SIDE, SIDE)), [], []
    for boxes, confidence, _ in found:
        priors = corners(detector.anchors)
        codes = (corners(boxes) - priors) / np.tile(detector.anchors[:, 2:], 2)
        frames.append([np.column_stack([1 - confidence, confidence])[None], codes[None], priors[None] / SIDE])
        truth.append(kept(boxes, confidence[:, None] * (confidence[:, None] > 0.5)))
    check(guess(tmp_path, frames), tmp_path, truth)


def test_a_reference_shows_that_a_presets_priors_are_whole_strides_apart(tmp_path):
    shapes = [[(side, side) for side in level] for level in ((10, 16, 24), (32, 48), (64, 96), (128, 192, 256))]
    (detector, found), frames, truth = (
        responses("retinaface", size=(288, 264), strides=(8, 16, 32, 64), shapes=shapes),
        [],
        [],
    )
    for boxes, confidence, _ in found:
        frames.append([np.column_stack([1 - confidence, confidence])[None], detector.encode(boxes)[None]])
        truth.append(kept(boxes, confidence[:, None]))
    config = guess(tmp_path, frames, (288, 264), truth)
    assert [(layer.step.width, layer.min_sizes[0]) for layer in config.anchors.layers][::3] == [(8, 10), (64, 128)]
    check(config, tmp_path, truth)


def decoded(levels):
    return (joined([level[part] for level in levels]) for part in (2, 3))


def test_a_few_points_that_lie_close_together_keep_their_visibility(tmp_path):
    frames = []
    for boxes, scores in map(decoded, scenes()):
        points = boxes[:, None, :2] + (JOINTS[:4] - 0.5) / 8 * boxes[:, None, 2:]
        seen = np.broadcast_to([[0.9], [0.8], [0.2], [0.6]], (len(boxes), 4, 1))
        points = np.concatenate([points / SIDE, seen], axis=-1).reshape(-1, 12)
        frames.append([np.column_stack([boxes / SIDE, scores.max(axis=1), points]).T[None]])
    config = guess(tmp_path, frames)
    assert (config.tensors.fields, config.keypoints.count) == (("boxes", "scores", "keypoints"), 4)


def test_scores_that_share_a_step_with_pixels_are_named(tmp_path):
    frames = [[np.int8(np.hstack([*decoded(levels)]).T[None] / 2.5 + 0.5)] for levels in scenes()]
    with pytest.raises(DetcliError, match="collaps"):
        guess(tmp_path, frames, **{"tensors.fused": [{"name": "arr_0", "quantization": {"scale": 2.5}}]})


@pytest.mark.parametrize(("axis", "fill"), [(1, 0), (1, np.nan), (2, np.nan)])
def test_padding_after_the_lines_or_the_channels(axis, fill, tmp_path):
    def padded(head):
        more = [(0, -side % 16 * (at == axis)) for at, side in enumerate(head.shape)]
        return np.pad(head, more, constant_values=fill)[None]

    frames = [
        [padded(np.concatenate([bins_of(s, c, b), logit(scores)], axis=-1)) for s, c, b, scores in levels]
        for levels in scenes()
    ]
    truth = [kept(*decoded(levels)) for levels in scenes()]
    check(guess(tmp_path, frames), tmp_path, truth, 0.9)
