"""Input past a limit is refused clearly, with 2 GB of address space."""

import io
import os
import re
import struct
import zipfile
import zlib

import numpy as np
import pytest

from tests.support.batches import (
    BOXES,
    TWO_GIGABYTES,
    postprocess,
    put,
    streamed,
    write_config,
    write_frames,
)


def header(shape, dtype="<f4"):
    text = io.BytesIO()
    np.lib.format.write_array_header_1_0(text, {"descr": dtype, "fortran_order": False, "shape": shape})
    return text.getvalue()


def sparse(path, start, zeros):
    put(path, start)
    os.truncate(path, len(start) + zeros)


def refusal(*arguments):
    return postprocess(*arguments, "--output=out", status=2, **TWO_GIGABYTES).stderr


@pytest.mark.parametrize(
    ("shape", "held", "words"),
    [((1, 10**10, 4), 0, "limit"), ((10**12, 3, 4), 0, "truncated"), ((1, 2 * 10**8, 4), 32 * 10**8, "limit")],
)
def test_the_size_that_a_header_declares(shape, held, words):
    write_frames(1)
    sparse("raw/0.boxes.npy", header(shape), held)
    assert words in refusal("raw")


def test_one_frame_that_only_looks_like_a_stack():
    sparse("raw/0.boxes.npy", header((2 * 10**8, 4)), 32 * 10**8)
    sparse("raw/0.scores.npy", header((2 * 10**8, 2)), 16 * 10**8)
    assert "limit" in refusal("raw")


def test_the_size_that_a_compressed_member_declares():
    start = header((1, 2 * 10**8, 4))
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("boxes.npy", start + bytes(10**6))
        archive.filelist[0].file_size = len(start) + 32 * 10**8
        archive.writestr("scores.npy", header((1, 0, 91)))
    assert "takes 3,200,000,000 bytes, but the limit" in refusal("a.npz")


@pytest.mark.parametrize("name", ["a.json", "a/output_0.pb", "a.boxes.txt"])
def test_the_size_of_a_file_that_is_read_whole(name):
    sparse(name, b"", 3 * 10**9)
    assert "limit" in refusal(name)


def test_anchors():
    write_frames(1)
    anchors = {"type": "points", "strides": [1]}
    write_config(model={"input_size": {"width": 10**5, "height": 10**5}}, anchors=anchors, decode={"type": "distance"})
    assert "limit" in refusal("raw")


def test_photo_pixels():
    write_frames(1)
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 12_000, 12_000, 8, 2, 0, 0, 0), b"IDAT", b"IEND"]
    body = b"".join(struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    put("photos/0.png", b"\x89PNG\r\n\x1a\n" + body)
    assert "100,000,000 pixels" in refusal("raw", "--images=photos")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(20))


@pytest.mark.parametrize("text", ["#" * 2**21, "a: " + "[" * 50_000, LAUGHS], ids=["size", "nesting", "aliases"])
def test_yaml(text):
    put("toy.yaml", text)
    assert re.search("toy.yaml: .*(limit|maximum nesting)", refusal("raw"))


def test_extends_depth():
    for number in range(40):
        put(f"{number or 'toy'}.yaml", f"extends: {number + 1}.yaml")
    assert "limit of 16" in refusal("raw")


def test_a_stack_larger_than_the_address_space_is_walked():
    frames, rows = 3000, 2**16
    write_config(tensors={"boxes": {"name": "boxes"}, "scores": {"name": "scores"}})
    sparse("raw/a.boxes.npy", header((frames, rows, 4)), frames * rows * 16)
    sparse("raw/a.scores.npy", header((frames, rows, 2)), frames * rows * 8 - 4)
    with open("raw/a.scores.npy", "ab") as file:
        file.write(np.float32(0.75).tobytes())
    lines = streamed("raw", "--shard=100/100", **TWO_GIGABYTES)
    assert [line["id"] for line in lines] == [f"a-{number}" for number in range(2970, 3000)]
    found = [(each["anchor"], each["score"]) for line in lines for each in line["detections"]]
    assert found == [(rows - 1, 0.75)]


def test_a_large_uncompressed_archive_is_mapped_to_the_same_results():
    scores = np.zeros((40, 2**14, 2), "f4")
    scores[np.arange(40), np.arange(40), 1] = 0.5
    put("a.npz", {"scores": scores, "boxes": np.resize(BOXES, (40, 2**14, 4))})
    assert [[each["anchor"] for each in line["detections"]] for line in streamed("a.npz")] == [[n] for n in range(40)]
