"""What is not needed is not read, and what is past a limit is refused before it is read."""

import io
import json
import os
import tracemalloc
import zipfile
from contextlib import contextmanager

import numpy as np
import pytest

import detcli
from detcli import limits

from tests.support import call
from tests.support.batches import BOXES, postprocess, put, streamed, toy_line, toy_scores, write_config, write_frames

BY_NAME = {"boxes": {"name": "boxes"}, "scores": {"name": "scores"}}
BY_INDEX = {"boxes": {"index": 9}, "scores": {"index": 10}}
BY_SHAPE = {"boxes": {"shape": [3, 4]}, "scores": {"shape": [3, 2]}}


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def header(shape):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


def put_bloated(path):
    """Write nine members that declare 500 MB each, but end early, so that reading one fails; then the toy's tensors."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(9):
            archive.writestr(f"layer{number}.npy", header((125, 10**6)) + bytes(10**5))
            archive.filelist[-1].file_size = len(header((125, 10**6))) + 500 * 10**6
        archive.writestr("boxes.npy", npy(BOXES))
        archive.writestr("scores.npy", npy(toy_scores(0)))


@contextmanager
def in_megabytes(most):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "command",
    [
        ["postprocess", "--config=toy.yaml", "raw", "--output=out"],
        ["doctor", "--config=toy.yaml", "raw"],
        ["explain", "--config=toy.yaml", "raw", "--frame=a-9999999999", "--at=1,1"],
        ["inspect", "raw"],
        ["init", "--tensors=raw", "--output=new.yaml"],
    ],
)
def test_ten_billion_empty_frames(command):
    put("raw/a.boxes.npy", header((10**10, 0, 4)))
    put("raw/a.scores.npy", header((10**10, 0, 2)))
    assert "the limit of 1,000,000" in call(*command, status=2).stderr


def test_empty_frames_in_other_formats():
    put("a.json", json.dumps([{"name": name, "dimensions": "10000000000x0x4", "values": []} for name in BY_NAME]))
    put("raw/boxes.output.10000000000.0.4.fp32.raw", b"")
    put("b.npz", {name: np.empty((10**10, 0, 4), "f4") for name in BY_NAME})
    for path in ("a.json", "raw", "b.npz"):
        assert "the limit of 1,000,000" in postprocess(path, "--output=-", status=2).stderr


def test_a_few_empty_frames_are_frames():
    put("a.npz", {"boxes": np.empty((2, 0, 4), "f4"), "scores": np.empty((2, 0, 2), "f4")})
    assert [(line["id"], line["detections"]) for line in streamed("a.npz")] == [("a-0", []), ("a-1", [])]


@pytest.mark.parametrize("tensors", [BY_NAME, BY_INDEX, BY_SHAPE])
def test_members_that_the_config_does_not_pick_are_not_read(tensors):
    write_config(tensors=tensors)
    put_bloated("a.npz")
    assert streamed("a.npz") == [toy_line("a", 0)]


def test_a_wrong_name_is_reported_without_reading_the_members():
    put_bloated("a.npz")
    assert '"box" is missing' in postprocess("a.npz", "--set=tensors.boxes.name=box", "--output=-", status=2).stderr


def test_doctor_reads_only_what_the_config_names():
    put_bloated("a.npz")
    done = call("doctor", "--config=toy.yaml", "a.npz", status=None)
    assert done.returncode < 2
    assert "no role to layer0" in done.stdout  # they are named, but reading them would pass the limit for a frame
    assert "limit" not in done.stdout + done.stderr


def test_a_frames_total_has_a_limit():
    put_bloated("a.npz")
    assert "4,500,000,072 bytes together, but the limit for a frame is 1,073,741,824" in (
        call("inspect", "a.npz", status=2).stderr
    )
    heads = [{"name": f"layer{number}"} for number in range(3)]
    write_config(tensors={"boxes": heads[0], "scores": heads[1:]})
    assert "the limit for a frame" in postprocess("a.npz", "--output=-", status=2).stderr


def test_large_compressed_members_are_read_when_they_are_picked(monkeypatch):
    monkeypatch.setattr("detcli.readers.tensors.npy.MAP_BYTES", 30)
    np.savez_compressed("a.npz", boxes=BOXES, scores=toy_scores(1))
    assert streamed("a.npz") == [toy_line("a", 1)]


@pytest.mark.parametrize(
    "tensors",
    [
        BY_NAME | {"ignore": ["extra"]},
        BY_SHAPE | {"ignore": ["extra"]},
        {"boxes": {"index": 0}, "scores": {"index": 2}},
        {"boxes": {"index": 0}, "scores": {"index": 2}, "ignore": ["extra"]},
    ],
)
def test_a_file_that_is_ignored_or_never_named_is_not_opened(tensors):
    write_config(tensors=tensors)
    write_frames(3)
    for number in range(3):
        put(f"raw/{number}.extra.npy", b"damaged")
    done = postprocess("raw", "--output=-")
    assert list(map(json.loads, done.stdout.splitlines())) == [toy_line(number, number) for number in range(3)]
    assert "extra" not in done.stderr


def test_an_ignored_array_is_no_rival_to_one_of_its_shape():
    write_config(tensors=BY_SHAPE | {"ignore": ["copy"]})
    postprocessor = detcli.Postprocessor(detcli.load_config("toy.yaml"))
    found = postprocessor({"copy": BOXES + 1, "boxes": BOXES, "scores": toy_scores(1)}, detcli.Size(128, 64))
    assert found.xyxy.tolist() == [[30, 10, 50, 40]]


def test_an_oversized_sizes_file_is_not_read():
    write_frames(1)
    put("sizes.json", "{")
    os.truncate("sizes.json", limits.JSON_BYTES + 1)
    with in_megabytes(20):
        assert "the limit of 512 MiB" in postprocess("raw", "--sizes=sizes.json", "--output=-", status=2).stderr


def test_an_oversized_line_of_results_is_read_only_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "JSON_BYTES", 4 << 20)
    put("a.jsonl", json.dumps(toy_line("a", 0)) + "\n{")
    os.truncate("a.jsonl", 65 << 20)
    with in_megabytes(20):
        assert "2: the line is longer than the limit of 4 MiB" in call("compare", *["a.jsonl"] * 2, status=2).stderr


@pytest.mark.parametrize("depth", [40, 5000])
def test_deep_yaml_names_the_limit(depth):
    put("deep.yaml", "model: " + "[" * depth + "]" * depth)
    with pytest.raises(detcli.DetcliError, match="deeper than the limit of 32") as refusal:
        detcli.load_config("deep.yaml")
    assert "tabs" not in str(refusal.value)
