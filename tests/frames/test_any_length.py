"""Finished detections, whose number of rows varies by frame; and files with any extension."""

import io

import numpy as np
import pytest

from detcli import load_config
from detcli.api import Pipeline
from detcli.config.schema import Input
from detcli.frames.sampler import Sampler
from detcli.readers.tensors.wanted import EVERYTHING

from tests.support import call
from tests.support.batches import BOXES, put, streamed, toy_line, toy_scores, write_config

LENGTHS = [0, 1, 4, 5, 6, 2, 9]
FORMS = {
    "batched": (
        {"fused": {"name": "dets"}, "fields": ["boxes", "scores"], "class_ids": {"name": "labels"}},
        lambda rows: {"dets": rows[None, :, :5], "labels": rows[None, :, 5].astype(int)},
    ),
    "rows": ({"fused": {"name": "dets"}, "fields": ["boxes", "scores", "class_ids"]}, lambda rows: {"dets": rows}),
    "separate": (
        {"boxes": {"name": "boxes"}, "scores": {"name": "scores"}, "class_ids": {"name": "labels"}},
        lambda rows: {"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5].astype(int)},
    ),
}


def rows_of(count):
    return np.float32([[10 * row, 2, 10 * row + 8, 30, 0.9 - row / 20, row % 2] for row in range(count)]).reshape(-1, 6)


@pytest.mark.parametrize("form", FORMS)
def test_every_length_is_processed_and_sampled(form):
    tensors, arrays = FORMS[form]
    write_config(tensors=tensors, input={"path": "raw"}, nms={"method": "none", "score_threshold": 0.25})
    for number, count in enumerate(LENGTHS):
        put(f"raw/{number}.npz", arrays(rows_of(count)))
    boxes = [rows_of(count)[:, :4].tolist() for count in LENGTHS]
    assert [[each["box"] for each in line["detections"]] for line in streamed()] == boxes

    pipeline = Pipeline(config := load_config("toy.yaml"))
    sampler = Sampler(config.input)
    for found in (sampler.read_by(pipeline), sampler.frames(EVERYTHING, lambda _: False)):
        assert [len(pipeline.run(sample.arrays(config), None)) for sample in found.samples] == LENGTHS
    assert (
        "fixed shapes"
        in call("embed", "--config=toy.yaml", "--output=c", "--set=nms.max_detections=9", status=2).stderr
    )


@pytest.mark.parametrize("shapes", [[(3, 5, 4), (2, 5, 4)], [(1, 2100, 6), (1, 3024, 6)], [(1, 5, 4), (1, 6, 5)]])
def test_stacks_and_raw_heads_are_never_padded(shapes):
    for number, shape in enumerate(shapes):
        put(f"raw/{number}.npz", {"out": np.ones(shape, "f4")})
    found = Sampler(Input(path=("raw",))).frames(EVERYTHING, lambda _: False)
    assert (found.padded, found.unlike) == ([], ["1"])


def as_text(array):
    np.savetxt(text := io.BytesIO(), array[0])
    return text.getvalue()


@pytest.mark.parametrize("ending", [".dat", ".tensor.0", ""])
@pytest.mark.parametrize("stored", [np.asarray, np.ndarray.tobytes, as_text])
def test_a_pattern_may_have_any_extension(ending, stored):
    shapes = {"boxes": [1, 3, 4], "scores": [1, 3, 2]}
    write_config(tensors={name: {"name": name, "dtype": "float32", "shape": shapes[name]} for name in shapes})
    for number in range(3):
        put(f"raw/{number}-boxes{ending}", stored(BOXES))
        put(f"raw/{number}-scores{ending}", stored(toy_scores(number)))
    put("raw/0.jpg", "a photo")
    assert streamed("raw", "--pattern={id}-{name}" + ending) == [toy_line(number, number) for number in range(3)]
