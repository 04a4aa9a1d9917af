"""A gate passes only on evidence about everything that it was asked about. Here a right result is damaged."""

import json
import shutil

import numpy as np
import pytest

from tests.support import call

FRAMES, OBJECTS, CLASSES = 60, 4, 6
CONFIG = """
model: {input_size: 400x100}
decode: {type: decoded, format: xyxy, unit: pixels}
tensors: {boxes: {name: boxes}, scores: {name: scores}}
nms: {method: regular, score_threshold: 0.25, iou_threshold: 0.5}
input: {image_size: 400x100}
"""


def scene(random):
    """Return each frame's boxes, side by side, and its scores. The last class is rare: about 1% of the boxes."""
    corners = random.uniform(0, 30, (FRAMES, OBJECTS, 2)) + np.outer(np.arange(OBJECTS), [100, 0])
    class_ids = random.integers(0, CLASSES - 1, (FRAMES, OBJECTS))
    class_ids[random.choice(FRAMES, 3, replace=False), 0] = CLASSES - 1
    scores = np.eye(CLASSES)[class_ids] * random.uniform(0.3, 1, (FRAMES, OBJECTS, 1))
    return np.float32(np.concatenate([corners, corners + 60], axis=2)), np.float32(scores)


def write(folder, boxes, scores, frames=range(FRAMES)):
    """Write a dump and its results."""
    (folder / "dump").mkdir(parents=True)
    for at in frames:
        np.savez(folder / "dump" / f"{at:02}.npz", boxes=boxes[at], scores=scores[at])
    call("postprocess", "-q", "-c", folder.parent / "config.yaml", folder / "dump", "-o", folder / "results")
    return folder


@pytest.fixture(scope="module", params=[0, 1])
def right(request, tmp_path_factory):
    folder, (boxes, scores) = tmp_path_factory.mktemp("damage"), scene(np.random.default_rng(request.param))
    (folder / "config.yaml").write_text(CONFIG)
    truth = {
        "images": [{"id": at, "file_name": f"{at:02}.jpg", "width": 400, "height": 100} for at in range(FRAMES)],
        "categories": [{"id": at} for at in range(CLASSES)],
        "annotations": [
            {"image_id": at, "category_id": int(row.argmax()), "bbox": [*box[:2].tolist(), 60, 60]}
            for at in range(FRAMES)
            for box, row in zip(boxes[at], scores[at], strict=True)
        ],
    }
    (folder / "truth.json").write_text(json.dumps(truth))
    return write(folder / "right", boxes, scores), boxes, scores, request.param


def gates(a, b):
    """Yield each gate's command line: on result folders, on bare files that state no threshold, and on the dumps."""
    ap = ["--annotations", a.parent / "truth.json", "--max-ap-loss", 0.001]
    for options in ([], ["--exact"], ["--quantized"], ["--max-score-error", 0.1], ["--min-match", 0.999], ap):
        yield a / "results", b / "results", *options
    for side in (a, b):
        shutil.copy(side / "results" / "detections.jsonl", side / "bare.jsonl")
    yield a / "bare.jsonl", b / "bare.jsonl"
    yield a / "bare.jsonl", b / "bare.jsonl", "--quantized"
    yield a / "dump", b / "dump", "--config", a.parent / "config.yaml"


def test_a_right_result_passes_every_gate(right):
    for gate in gates(right[0], right[0]):
        call("compare", *gate)


@pytest.mark.parametrize("damage", ["drop frames", "cut short", "empty frames", "remove a class"])
def test_a_damaged_result_fails_every_gate(right, damage):
    a, boxes, scores, seed = right
    random, scores, frames = np.random.default_rng(seed), scores.copy(), range(FRAMES)
    count = random.integers(10, FRAMES) if seed else 1  # much, or the least that there can be
    chosen = random.choice(FRAMES, count, replace=False)
    if damage == "drop frames":
        frames = np.delete(frames, chosen)
    elif damage == "cut short":
        frames = frames[:-count]
    elif damage == "empty frames":
        scores[chosen] = 0
    else:
        scores[..., random.integers(CLASSES - 1) if seed else -1] = 0
    for first, second, *options in gates(a, write(a.parent / damage, boxes, scores, frames)):
        call("compare", first, second, *options, status=1)
        if "--max-ap-loss" not in options:
            call("compare", second, first, *options, status=1)


def test_a_file_that_ends_inside_a_line_cannot_be_judged(right, tmp_path):
    lines = right[0] / "results" / "detections.jsonl"
    (tmp_path / "short.jsonl").write_bytes(lines.read_bytes()[:-50])
    assert "cut short" in call("compare", lines, tmp_path / "short.jsonl", "--quantized", status=2).stderr


def test_subset_judges_the_frames_in_both(right):
    a, boxes, scores, _ = right
    for gate in gates(a, write(a.parent / "subset", boxes, scores, range(10))):
        call("compare", *gate, "--subset")
