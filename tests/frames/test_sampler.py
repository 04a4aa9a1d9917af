import numpy as np
import pytest

import detcli
from detcli.api import Pipeline
from detcli.config.schema import Input
from detcli.config.values import Size
from detcli.frames.frame import Frames
from detcli.frames.inventory import spread
from detcli.frames.sampler import Sampler
from detcli.readers.tensors.wanted import EVERYTHING

from tests.support.batches import BOXES, put, toy_scores, toy_stack, write_frames

RAW = Input(path=("raw",))


def toy_pipeline():
    return Pipeline(detcli.load_config("toy.yaml", {"input.path": "raw"}))


def ids(sampled):
    return [sample.id for sample in sampled.samples]


def test_spread():
    assert [spread(range(9), count) for count in (0, 1, 3, 20)] == [[], [0], [0, 4, 8], list(range(9))]


def test_named_frames_come_first_and_the_rest_from_all_over():
    write_frames(41)
    assert ids(Sampler(RAW, count=5).read_by(toy_pipeline())) == ["0", "10", "20", "30", "40"]
    assert ids(Sampler(RAW, first={7, 20}, count=5).read_by(toy_pipeline())) == ["7", "20", "0", "10", "30"]
    assert len(ids(Sampler(RAW, values=1).read_by(toy_pipeline()))) == 3


def test_a_stack_is_sampled_as_its_frames():
    put("raw/drive.npz", toy_stack(41))
    sampler = Sampler(Input(path=("raw",), image_size=Size(64, 32)), first={"drive-7", "drive-99"}, count=3)
    for sampled in (sampler.read_by(toy_pipeline()), sampler.frames(EVERYTHING, lambda arrays: True)):
        assert ids(sampled) == ["drive-7", "drive-0", "drive-20"]
        assert sampled.samples[0].tensors["scores"].tolist() == toy_scores(7)[0].tolist()
        assert sampled.samples[0].image_size == Size(64, 32)


def test_frames_that_are_of_no_use_are_listed():
    write_frames(5)
    put("raw/0.boxes.npy", BOXES * np.nan)
    put("raw/2.scores.npy", np.zeros((1, 3, 5), "f4"))
    put("raw/3.boxes.npy", b"damaged")
    sampler = Sampler(RAW)
    for sampled in (sampler.read_by(toy_pipeline()), sampler.frames(EVERYTHING, lambda arrays: False)):
        assert (ids(sampled), list(sampled.left_out), sampled.unlike) == (["1", "4"], ["0"], ["2"])
    assert list(sampler.unreadable) == ["3"]


def test_one_frame_is_found_by_its_id():
    put("raw/drive.npz", toy_stack(5))
    put("raw/other.npz", b"damaged")
    frames = Frames(toy_pipeline())
    assert frames.find("drive-3").arrays[1].tolist() == toy_scores(3)[0].tolist()
    for frame_id, words in (("drive", "stack"), ("drive-5", "no frame"), ("drive-03", "no frame"), (None, "--frame")):
        with pytest.raises(detcli.DetcliError, match=words):
            frames.find(frame_id)
