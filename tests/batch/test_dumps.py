"""Each dump format, through the real command."""

import io
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

from detcli.config.tensors import Tensor
from detcli.config.values import Quantization
from detcli.errors import DetcliError
from detcli.readers.tensors import stored
from detcli.readers.tensors.formats import read_array

from tests.support import call
from tests.support.batches import BOXES, postprocess, put, streamed, toy_line, toy_scores, toy_stack, write_config

DATA = Path(__file__).parent / "data"
SHAPES = {"boxes": [1, 3, 4], "scores": [1, 3, 2]}


def stated(**keys):
    return {role: {"name": role, "shape": shape, "dtype": "float32", **keys} for role, shape in SHAPES.items()}


@pytest.mark.parametrize(("order", "dtype", "ending"), [("little", "<f4", "raw"), ("big", ">f4", "BIN")])
def test_headerless_files(order, dtype, ending):
    write_config(tensors=stated(byte_order=order))
    for number in range(40):
        put(f"raw/{number}_boxes.{ending}", BOXES.astype(dtype).tobytes())
        put(f"raw/{number}_scores.{ending}", toy_scores(number).astype(dtype).tobytes())
    assert streamed("raw") == [toy_line(number, number) for number in range(40)]


@pytest.mark.parametrize(
    ("size", "keys", "words"),
    [
        (12, {"dtype": "float32"}, ["expected 48 bytes", "found 12", "[3, 4] of uint8 or int8", "of shape [3, 1]"]),
        (48, {"dtype": "uint8"}, ["[3, 4] of float32 or int32", "[12, 4] or [3, 16] or [4, 3, 4]"]),
        (47, {"dtype": "float32"}, ["found 47", "47 values of uint8"]),
        (24, {}, ["needs its dtype", "float16 or uint16 or int16"]),
    ],
)
def test_a_wrong_byte_count_says_what_would_fit(size, keys, words):
    put("a.raw", bytes(size))
    with pytest.raises(DetcliError) as raised:
        read_array("a.raw", Tensor(name="boxes", shape=(3, 4), **keys))
    assert [word for word in words if word not in str(raised.value)] == []


def qualcomm_dump(count):
    """Scores are stored as 128 * score + 100, which Qualcomm describes with an offset of -100."""
    tensors = stated()
    tensors["boxes"]["name"] = "head/boxes:0"
    tensors["scores"] |= {"dtype": "uint8", "quantization": {"scale": 1 / 128, "offset": -100}}
    write_config(tensors=tensors)
    for number in range(count):
        put(f"output/Result_{number}/head/boxes:0.raw", BOXES.tobytes())
        put(f"output/Result_{number}/scores_native.raw", (toy_scores(number) * 128 + 100).astype("u1").tobytes())


def test_qualcomms_folders_are_named_by_the_input_list():
    qualcomm_dump(4)
    lines = ["\ufeff#head", "%head/boxes:0 scores", "/data/zebra.raw", "", r" C:\my data\b.jpg.raw "]
    put("list.txt", "\r\n".join([*lines, "image:0:=in/c.1.raw mask:=in/m.raw", "d.raw e.raw"]))
    expected = [toy_line("b", 1), toy_line("c.1", 2), toy_line("d", 3), toy_line("zebra", 0)]
    assert streamed("output", "--set", "input.list=list.txt") == expected


def test_a_listed_input_that_the_device_never_ran_fails():
    qualcomm_dump(1)
    put("list.txt", "a.raw\nb.raw\n")
    said = postprocess("output", "--set", "input.list=list.txt", "--output", "-", status=1).stderr
    assert 'frame "b" is skipped: Result_1 is in the input list' in said


@pytest.mark.parametrize(("text", "words"), [("a.raw", "has Result_1"), ("x/a.raw\ny/a.raw", "lines 1 and 2")])
def test_a_list_that_does_not_fit_is_refused(text, words):
    qualcomm_dump(2)
    put("list.txt", text)
    assert words in postprocess("output", "--set", "input.list=list.txt", "--output", "-", status=2).stderr


def test_where_qualcomm_wrote_both_the_floats_are_read():
    write_config(tensors=stated())
    for name, array in {"boxes": BOXES, "scores": toy_scores(1)}.items():
        put(f"output/Result_0/{name}.raw", array.tobytes())
        put(f"output/Result_0/{name}_native.raw", bytes(array.size))
    assert streamed("output") == [toy_line("Result_0", 1)]


def trtexec_json(arrays):
    """Laid out as exportJSONOutput does, which prints each value with a C++ stream."""
    entries = [
        f'{{ "name" : "{name}"\n  , "dimensions" : "{"x".join(map(str, array.shape))}"\n'
        f'  , "values" : [ {", ".join(f"{value:g}" for value in array.flat)} ]\n  }}\n'
        for name, array in arrays.items()
    ]
    return f"[\n  {', '.join(entries)}]\n"


def test_trtexec():
    put("raw/a.json", trtexec_json({"scores": toy_scores(16), "boxes": BOXES}))
    put("raw/b.json", trtexec_json({"scores": toy_scores(0) * np.nan, "boxes": BOXES}))
    put("raw/c.json", trtexec_json({"scores": toy_scores(0), "boxes": BOXES})[:-30])
    put("raw/d.json", '[\n  { "name" : "sco')
    put("raw/e.json", "Segmentation fault")
    put("raw/profile.json", '[\n { "name" : "conv", "timeMs" : 1 }]')
    done = postprocess("raw", "--output", "-", status=1)
    assert json.loads(done.stdout) == toy_line("a", 16)
    assert "NaN" in done.stderr
    assert "raw/c.json: expected the JSON of trtexec" in done.stderr
    assert "4 of 5 frames failed" in done.stderr
    assert "1 file that no frame uses: raw/profile.json." in done.stderr


def test_polygraphy():
    """The files were saved by Polygraphy 0.53 itself, from the toy's frames."""
    assert streamed(DATA / "iterations.json") == [toy_line(f"iterations-{number}", number) for number in range(2)]
    assert streamed(DATA / "folder") == [toy_line(f"{number:010}", number) for number in range(2)]
    assert '"trt-runner/boxes"' in postprocess(DATA / "runners.json", "--output", "-", status=2).stderr
    write_config(tensors={role: {"name": f"onnxrt-runner/{role}"} for role in SHAPES})
    assert streamed(DATA / "runners.json") == [toy_line("runners", 1)]


@pytest.mark.parametrize(
    "tensors",
    [
        {"boxes": {"name": "net/boxes:0"}, "scores": {"name": "output_0"}},
        {"boxes": {"index": 1}, "scores": {"index": 0}},
        {"boxes": {"shape": [3, 4]}, "scores": {"shape": [1, 3, 2]}},
    ],
)
def test_onnx_test_data_by_name_position_and_shape(tensors):
    write_config(tensors=tensors)
    for number in (2, 10):
        for file, array, name in [("input_0", BOXES, "image"), ("output_0", toy_scores(number), "cls")]:
            put(
                f"model/test_data_set_{number}/{file}.pb", onnx.numpy_helper.from_array(array, name).SerializeToString()
            )
        boxes = onnx.numpy_helper.from_array(BOXES, "net/boxes:0")
        put(f"model/test_data_set_{number}/output_1.pb", boxes.SerializeToString())
    done = postprocess("model", "--output", "-", "--quiet")
    assert list(map(json.loads, done.stdout.splitlines())) == [toy_line(f"test_data_set_{n}", n) for n in (2, 10)]
    assert not done.stderr


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i1", "u2", "i2", "i4", "i8"])
def test_every_onnx_type_reads_as_onnx_wrote_it(dtype, raw):
    array = np.array([[0, 1, -2], [127, -128, 200]]).astype(dtype)
    kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    data = onnx.helper.make_tensor("t", kind, array.shape, array.tobytes() if raw else array, raw).SerializeToString()
    put("t.pb", data)
    np.testing.assert_array_equal(read_array("t.pb"), array, strict=True)
    put("t.pb", data[:-4])
    with pytest.raises(DetcliError, match=r"t\.pb"):
        read_array("t.pb")


@pytest.mark.parametrize("ending", ["raw", "npy"])
@pytest.mark.parametrize("by", ["index", "shape"])
def test_renamed_and_reordered_files_are_picked_by_position_or_shape(ending, by):
    tensors = {role: {"shape": shape, "dtype": "float32"} for role, shape in SHAPES.items()}
    if by == "index":
        tensors["scores"]["index"], tensors["boxes"]["index"] = 0, 1
    write_config(tensors=tensors)
    for number in range(40):
        for name, array in {"Identity_2": toy_scores(number), "Identity_10": BOXES}.items():
            put(f"raw/f{number}_{name}.{ending}", array if ending == "npy" else array.tobytes())
    assert streamed("raw") == [toy_line(f"f{number}", number) for number in range(40)]


def test_a_shape_that_two_tensors_have_is_refused():
    write_config(tensors={role: {"shape": shape} for role, shape in SHAPES.items()})
    put("a.npz", {"x": BOXES, "y": BOXES, "z": toy_scores(0)})
    assert "could be any of x, y" in postprocess("a.npz", "--output", "-", status=2).stderr


def test_text_numbers():
    write_config(tensors={"boxes": {"name": "boxes"}, "scores": {"name": "scores", "shape": [3, 2]}})
    put("raw/a.boxes.csv", "\ufeff# x1,y1,x2,y2\r\n1,2,11,22\r\n\r\n30, 10, 50, 40 \r\n60,5,90,45")
    put("raw/a.scores.txt", "\n".join(f"{value:e}" for value in toy_scores(5).flat))
    assert streamed("raw") == [toy_line("a", 5)]


@pytest.mark.parametrize(
    "text", ["0.5 2\n-3 4e0", "0,5;2\n-3;4", "0,5\t2\n-3\t4", '"0.5","2"\r"-3","4"\r', "[[0.5, 2],\n [-3, 4]]"]
)
def test_text_as_tools_write_it(text):
    put("a.txt", text)
    np.testing.assert_array_equal(read_array("a.txt"), np.array([[0.5, 2], [-3, 4]], "f4"), strict=True)


def test_no_text_among_text_frames_is_passed_over_in_silence():
    write_config(tensors={"fused": {"name": "output"}, "fields": ["boxes", "scores"]})
    np.savetxt("a.txt", np.hstack([BOXES[0], toy_scores(1)[0]]))
    put("b.txt", Path("a.txt").read_text().replace("1.25", "x"))
    put("c.txt", "Segmentation fault")
    done = postprocess(".", "--output", "-", status=1)
    assert json.loads(done.stdout) == toy_line("a", 1)
    assert 'frame "b" is skipped' in done.stderr
    assert "1 file that no frame uses: ./c.txt." in done.stderr


def test_utf_16_text_is_named():
    write_config(tensors={"fused": {"name": "output"}, "fields": ["boxes", "scores"]})
    put("raw/a.txt", "1 2 3 4 0.5".encode("utf-16"))
    assert "UTF-16" in postprocess("raw", "--output", "-", status=2).stderr


def test_one_line_of_text_is_a_frame_with_one_finished_detection():
    put("raw/a.txt", "10 20 30 40 0.5 2\n")
    [found] = json.loads(call("postprocess", "-c", "yolo26", "raw", "--output=-").stdout)["detections"]
    assert (found["box"], found["class_id"]) == ([10, 20, 30, 40], 2)


def test_unused_rows_filled_with_minus_one_give_no_warning():
    put("raw/a.txt", "10 20 30 40 0.5 2\n" + "-1 -1 -1 -1 -1 -1\n" * 99)
    done = call("postprocess", "-c", "yolo26", "raw", "--output=-", "--quiet")
    assert (len(json.loads(done.stdout)["detections"]), done.stderr) == (1, "")


def test_whole_numbers_in_text_are_the_stored_integers():
    quantised = Tensor(name="a", quantization=Quantization(scale=0.5))
    put("a.txt", "1.91e+02 3")
    assert read_array("a.txt", quantised).dtype == np.uint8
    put("a.txt", "191.5 3")
    assert read_array("a.txt", quantised).dtype == np.float32
    put("a.txt", "191 -3 " * 200)
    assert read_array("a.txt").dtype == np.int16  # which is then refused for having no scale


@pytest.mark.parametrize(
    ("text", "keys", "words"),
    [
        ("1 2\n3", {}, "line 2 has 1 numbers"),
        ("x y\n1 2", {}, "found 'x'"),
        ("1 2 ... 4", {}, "found '...'"),
        ("1.286,8;2\n3;4", {}, "1.286,8 has a point between thousands"),
        ("1,5,2,5,3,5,4,5", {"shape": (2, 2)}, "twice as many numbers"),
        ("#DIV/0!,2\n3,4", {}, "found '#DIV/0!'"),
        ("2 1.#INF", {}, "found '1.#INF'"),
        (" \n", {}, "holds none"),
        ("1 2 3", {"shape": (2, 2)}, "expected 4 numbers"),
        ("1 300", {"dtype": "uint8"}, "fit uint8"),
    ],
)
def test_bad_text_is_refused(text, keys, words):
    put("a.txt", text)
    with pytest.raises(DetcliError, match=words):
        read_array("a.txt", Tensor(name="a", **keys))


def test_byte_order_and_fortran_order_may_change_from_file_to_file():
    for number in range(48):
        change = [np.asarray, lambda array: array.astype(">f4"), np.asfortranarray, np.float64][number % 4]
        put(f"raw/{number}.boxes.npy", change(BOXES))
        put(f"raw/{number}.scores.npy", change(toy_scores(number)))
    assert streamed("raw") == [toy_line(number, number) for number in range(48)]


def test_stacked_files():
    stack = toy_stack(3)
    np.savez_compressed("a.npz", **stack, notes=np.array([{}]))  # a member that is not wanted is not read
    put("b.boxes.npy", np.asfortranarray(stack["boxes"][:, None]))
    put("b.scores.npy", stack["scores"][:, None].astype(">f4"))
    assert streamed(".") == [toy_line(f"{stem}-{number}", number) for stem in "ab" for number in range(3)]


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_window_of_a_mapped_stack_is_that_slice(order, monkeypatch):
    monkeypatch.setattr(stored, "MAP_BYTES", 64)
    array = np.arange(7 * 5 * 3, dtype=">i2").reshape(7, 5, 3)
    put("a.raw", b"abc" + array.tobytes(order))
    mapped = stored.Stored("a.raw", 3, array.dtype, array.shape, order == "F")
    np.testing.assert_array_equal(mapped.frames(2, 6), array[2:6])
    np.testing.assert_array_equal(mapped.whole(), array)


def test_no_cut_or_flipped_byte_of_a_file_gives_a_traceback():
    buffer = io.BytesIO()
    np.savez_compressed(buffer, a=BOXES)
    put("a.npy", BOXES)
    samples = {
        "a.npy": Path("a.npy").read_bytes(),
        "a.npz": buffer.getvalue(),
        "a.pb": onnx.numpy_helper.from_array(BOXES, "a").SerializeToString(),
        "a.json": trtexec_json({"a": BOXES}).encode(),
    }
    for name, data in samples.items():
        for at in range(len(data) - 1):
            put(name, data[:at])
            with pytest.raises(DetcliError, match=name):
                read_array(name)
            for flip in (1, 0x40, 0xFF):
                put(name, data[:at] + bytes([data[at] ^ flip]) + data[at + 1 :])
                with suppress(DetcliError):
                    read_array(name)
