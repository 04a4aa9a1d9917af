"""Frames as other systems and tools name and write them."""

import io
import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detcli
from detcli.config.tensors import Tensor
from detcli.frames.photos import Photos
from detcli.readers.tensors.formats import read_array

from tests.support import ENGINES, call
from tests.support.batches import BOXES, postprocess, put, streamed, toy_line, toy_scores, write_config, write_frames

COMPOSED, DECOMPOSED = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
either_way = pytest.mark.parametrize(("frame", "photo"), [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)])


def toy(number):
    return {"boxes": BOXES, "scores": toy_scores(number)}


@either_way
def test_a_photo_is_found_however_its_accents_are_stored(frame, photo):
    put(f"raw/{frame}.npz", toy(0))
    Path("photos").mkdir()
    Image.new("RGB", (256, 32)).save(f"photos/{photo}.png")
    put("sizes.json", json.dumps({photo: {"width": 256, "height": 32}}))
    for option in ("--images=photos", "--sizes=sizes.json"):
        [line] = streamed("raw", option)
        assert (line["id"], line["detections"][0]["box"]) == (frame, [2, 1, 22, 11])
    assert "kept" in call("explain", "--config=toy.yaml", "raw", f"--frame={photo}", "--at=5,5").stdout


@either_way
def test_so_is_its_annotation(frame, photo):
    put(f"raw/{frame}.npz", toy(0))
    truth = {
        "images": [{"id": 7, "file_name": f"{photo}.jpg", "width": 128, "height": 64}],
        "annotations": [{"id": 1, "image_id": 7, "category_id": 0, "bbox": [1, 2, 10, 20], "area": 200}],
        "categories": [{"id": 0, "name": "cat"}],
    }
    put("truth.json", json.dumps(truth))
    postprocess("raw", "--sizes=truth.json", "--format=coco", "--output=out")
    assert [row["image_id"] for row in json.loads(Path("out/detections.coco.json").read_bytes())] == [7]


def test_the_twins_that_macos_makes_are_passed_over(monkeypatch):
    put("raw/a.npz", toy(0))
    put("raw/._a.npz", b"\0\5\26\7")
    assert streamed("raw/._a.npz", "raw/a.npz") == [toy_line("a", 0)]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"raw/._a.npz\nraw/a.npz\n")))
    assert streamed("-") == [toy_line("a", 0)]
    put("photos/a.jpg", b"")
    put("photos/._a.jpg", b"")
    assert list(Photos("photos")) == ["a"]


@pytest.mark.parametrize("start", ["raw/{}/", "raw/{}."])
def test_trtexecs_raw_bindings(start):
    for number in range(3):
        put(start.format(number) + "boxes.output.1.3.4.fp32.raw", BOXES.tobytes())
        put(start.format(number) + "scores.output.1.3.2.fp16.raw", toy_scores(number).astype("f2").tobytes())
        put(start.format(number) + "images.input.1.3.2.2.fp32.raw", bytes(48))
    done = postprocess("raw", "--output=-")
    assert list(map(json.loads, done.stdout.splitlines())) == [toy_line(number, number) for number in range(3)]
    assert "no frame uses" not in done.stderr


def test_raw_bindings_need_no_config():
    put("street/boxes.output.1.3.4.fp32.raw", BOXES.tobytes())
    put("street/head_scores.output.1.3.2.int8.raw", bytes(6))
    put("street/images.input.1.3.2.2.fp32.raw", bytes(48))
    report = json.loads(call("inspect", "street", "--json").stdout)
    found = [(tensor["name"], tensor["shape"], tensor["dtype"]) for tensor in report["tensors"]]
    assert found == [("boxes", [1, 3, 4], "float32"), ("head_scores", [1, 3, 2], "int8")]
    assert not any("header" in warning for warning in report["warnings"])


@pytest.mark.parametrize(
    ("name", "words"),
    [("1.3.4.fp32", "is 48 bytes, but it has 24"), ("1.-1.4.fp32", "--exportOutput"), ("1.3.4.bf16", "type bf16")],
)
def test_raw_bindings_that_cannot_be_read(name, words):
    put(f"boxes.output.{name}.raw", bytes(24))
    with pytest.raises(detcli.DetcliError, match=words):
        read_array(f"boxes.output.{name}.raw")


@pytest.mark.parametrize("shape", ["1x2x6", "(1, 2, 6)"])
def test_the_final_shape_that_trtexec_prints_among_the_values(shape):
    put(
        "a.json",
        '[\n  { "name" : "rows"\n  , "dimensions" : "1x-1x6"\n'
        f'  , "values" : [ Final shape is {shape} reported by the output allocator.\n'
        "0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, nan ]\n  }\n]\n",
    )
    np.testing.assert_array_equal(read_array("a.json"), [[[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, np.nan]]])


@pytest.mark.parametrize(
    "text",
    [
        '"0,5","-1,25"\r\n2,"3,5E-01"\r\n',
        "0,5 -1,25\n2 0,35\n",
        "[[0,5 -1,25]\n [2,0 0,35]]",
        "0,500000, -1,250000\n2,000000, 0,350000\n",
        "0,5;-1,25\n2;0,35\n",
        "0,5\t-1,25\n2\t0,35\n",
        "0.5,-1.25\n2,0.35\n",
    ],
)
@pytest.mark.parametrize("shape", [None, (2, 2)])
def test_decimal_commas(text, shape):
    put("a.csv", text)
    assert read_array("a.csv", Tensor(name="a", shape=shape)).tolist() == np.float32([[0.5, -1.25], [2, 0.35]]).tolist()


def test_a_dump_with_every_number_in_quotes_is_not_taken_for_labels():
    put("raw/a.csv", '"10,5","20","30","40","0,5","3"\r\n' * 2)
    found = json.loads(call("postprocess", "--config", "yolo26", "raw", "--output", "-").stdout)
    assert found["detections"][0]["box"] == [10.5, 20, 30, 40]


def test_a_comma_that_could_be_either():
    put("a.txt", "0,5\n1,25\n")
    assert read_array("a.txt", Tensor(name="a", shape=(2,))).tolist() == [0.5, 1.25]
    for keys in ({"shape": (2, 2)}, {"dtype": "uint8"}):
        assert read_array("a.txt", Tensor(name="a", **keys)).tolist() == [[0, 5], [1, 25]]
    with pytest.raises(detcli.DetcliError, match="commas could be decimal marks"):
        read_array("a.txt", Tensor(name="a"))
    for text, rows in {"1,0\n0,1\n": [[1, 0], [0, 1]], "[[0,5],[1,25]]": [0, 5, 1, 25]}.items():
        put("a.txt", text)
        assert read_array("a.txt", Tensor(name="a")).tolist() == rows
    put("a.txt", '"1,234.5",0.5\n')
    with pytest.raises(detcli.DetcliError, match="between thousands"):
        read_array("a.txt")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    "flatten", [np.ravel, lambda array: array.reshape(1, -1), np.ndarray.tobytes, lambda a: memoryview(a.tobytes())]
)
def test_a_flat_buffer_takes_the_stated_shape(flatten, named, engine):
    tensors = {role: {"shape": list(array.shape), "dtype": "float32"} for role, array in toy(1).items()}
    write_config(tensors={role: keys | ({"name": role} if named else {}) for role, keys in tensors.items()})
    postprocessor = detcli.Postprocessor(detcli.load_config("toy.yaml"), engine=engine)
    found = postprocessor({role: flatten(array) for role, array in toy(1).items()}, detcli.Size(128, 64))
    assert (found.xyxy.tolist(), found.class_ids.tolist()) == ([[30, 10, 50, 40]], [1])


def test_so_does_a_flat_file():
    write_config(tensors={role: {"name": role, "shape": list(array.shape)} for role, array in toy(0).items()})
    write_frames(40)
    for path in Path("raw").iterdir():
        put(path, np.load(path).ravel())
    assert streamed("raw") == [toy_line(number, number) for number in range(40)]


def test_a_flat_buffer_of_another_length_is_not_blamed_on_the_layout():
    config = detcli.load_config("yolo26", {"tensors.fused.shape": [2, 6], "tensors.fused.dtype": "float32"})
    with pytest.raises(detcli.DetcliError, match=r"11 float32 values, but its shape \[2, 6\] needs 12"):
        detcli.Postprocessor(config)({"output0": bytes(44)})
