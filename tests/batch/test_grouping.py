"""Which files make which frames."""

import os

import numpy as np
import pytest

from detcli.config.schema import Input
from detcli.config.tensors import Tensor
from detcli.errors import DetcliError
from detcli.frames.grouping import by_guess
from detcli.frames.inventory import take_inventory
from detcli.readers.names import natural_key
from detcli.readers.tensors.wanted import Wanted

from tests.support.batches import BOXES, postprocess, put, streamed, toy_line, toy_scores, write_frames


def grouped(files, names=None, inputs=("raw",), **keys):
    """Each file holds its own position, and files of one position in every pair have one size."""
    for position, file in enumerate(files):
        put(f"raw/{file}", np.full(1 + position % 2, position))
    found = take_inventory(Input(path=inputs, **keys), Wanted(tuple(Tensor(name=name) for name in names or ())))
    frames = {source.id: {name: int(array[0]) for name, array in source.load().items()} for source in found.sources}
    return frames, [os.path.relpath(path, "raw") for path in found.strays]


@pytest.mark.parametrize("names", [["boxes", "scores"], None])
@pytest.mark.parametrize("form", ["{id}.{name}.npy", "{id}_{name}.npy", "{id}/{name}.npy", "day/{id}.{name}.NPY"])
@pytest.mark.parametrize("ids", [["2", "10"], ["img_01", "img_02"], ["a.v1", "a.v2"], ["one"]])
def test_each_naming_gives_the_same_frames_with_or_without_the_names(form, ids, names):
    if names is None and "." in ids[0] and "_" in form:
        names = ["boxes", "scores"]  # "a" with the tensors "v1_boxes" and so on is as good a reading
    files = [form.format(id=id, name=name) for id in ids for name in ("boxes", "scores")]
    frames, strays = grouped(files, names)
    assert list(frames.items()) == [(id, {"boxes": 2 * n, "scores": 2 * n + 1}) for n, id in enumerate(ids)]
    assert not strays


def test_the_longest_name_wins():
    frames, _ = grouped(["a_raw_boxes.npy", "a_boxes.npy"], ["boxes", "raw_boxes"])
    assert frames == {"a": {"raw_boxes": 0, "boxes": 1}}


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("Postprocessor/raw_boxes:0", "Postprocessor/raw_boxes:0.npy"),  # SNPE makes folders
        ("Postprocessor/raw_boxes:0", "Postprocessor_raw_boxes_0.npy"),
        ("Postprocessor/raw_boxes:0", "Postprocessor_raw_boxes.npy"),
        ("/model.22/Concat_output_0", "model.22/Concat_output_0.npy"),
        ("/model.22/Concat_output_0", "_model_22_Concat_output_0_native.npy"),  # QNN
        ("onnx::Concat_7", "onnx_Concat_7.npy"),
        ("326", "_326.npy"),
    ],
)
def test_a_name_is_found_however_a_tool_spells_it(name, file):
    frames, _ = grouped([f"Result_0/{file}", "Result_0/other.npy"], [name, "other"])
    assert frames == {"Result_0": {name: 0, "other": 1}}


def test_one_tensor_takes_bare_ids_and_leaves_a_frames_other_tensors():
    frames, strays = grouped(["a.output.npy", "a.proto.npy", "b.c.npy", "d/output.npy"], ["output"])
    assert frames == {"a": {"output": 0}, "b.c": {"output": 2}, "d": {"output": 3}}
    assert strays == ["a.proto.npy"]


def test_numbered_files_of_one_size_are_frames_where_no_name_is_known():
    for name in ("cam_1", "cam_2", "cam_10"):
        put(f"raw/{name}.npy", BOXES)
    assert [source.id for source in take_inventory(Input(path=("raw",))).sources] == ["cam_1", "cam_2", "cam_10"]


def test_a_naming_that_is_learnt_from_the_first_files_covers_the_rest():
    files = [("", f"cam_{number}_{name}.npy") for number in range(1500) for name in ("boxes", "raw_scores")]
    placed = [(key, name) for key, name, _, _ in by_guess(files, 2, [])]
    assert placed == [(f"cam_{number}", name) for number in range(1500) for name in ("boxes", "raw_scores")]


def test_the_input_may_be_the_frames_own_folder():
    assert grouped(["boxes.npy", "scores.npy"], ["boxes", "scores"], inputs=("raw/.",))[0].keys() == {"raw"}


def test_a_file_that_is_named_twice_counts_once():
    frames, _ = grouped(["a.x.npy", "a.y.npy"], ["x", "y"], inputs=("raw", "./raw/a.x.npy", "raw/*.npy"))
    assert frames == {"a": {"x": 0, "y": 1}}


def test_other_files_in_a_dump_are_passed_over():
    for file, text in {"labels.txt": "0 cat\n", "sizes.json": "{}", "._a.npy": "?", "times.json": '[{"a": 1}]'}.items():
        put(f"raw/{file}", text)
    os.symlink(".", "raw/.loop")
    assert grouped(["a.npy"], ["output"]) == ({"a": {"output": 0}}, [])


@pytest.mark.parametrize("pattern", ["{name}.npy", "{id}-{id}-{name}.npy", "{id}.npy", "{id}-{tensor}.npy"])
def test_a_pattern_that_cannot_work_is_refused(pattern):
    with pytest.raises(DetcliError, match="the pattern"):
        grouped(["x-a.npy"], ["x", "y"], pattern=pattern)


def test_natural_order():
    ordered = ["01", "1", "2", "10", "9" * 30, "a", "a2", "a2b", "a10", "ab"]
    assert sorted(set(ordered), key=natural_key) == ordered


@pytest.mark.parametrize("pattern", ["{name}-{id}.npy", "{name}/run7-{id}.npy"])
def test_a_pattern_covers_other_namings(pattern):
    put("raw/" + pattern.format(id="a-1", name="boxes"), BOXES)
    put("raw/" + pattern.format(id="a-1", name="scores"), toy_scores(4))
    assert streamed("raw", "--pattern", pattern.replace("7", "*")) == [toy_line("a-1", 4)]


@pytest.mark.parametrize("separator", ["\n", "\r\n\r\n", "\0"])
def test_paths_can_come_on_standard_input(separator):
    write_frames(3)
    paths = [f"raw/{number}.{name}.npy" for number in (2, 0) for name in ("boxes", "scores")]
    assert streamed("-", input=separator.join(paths) + separator) == [toy_line(0, 0), toy_line(2, 2)]


def test_two_inputs_with_one_id_are_an_error():
    write_frames(2, "monday")
    write_frames(1, "tuesday")
    said = postprocess("monday", "tuesday", "--output", "out", status=2).stderr
    assert 'two inputs have the id "0": monday/0.' in said
    assert not os.path.exists("out")


def test_a_stacks_ids_may_not_be_another_files():
    put("raw/a.npz", {"boxes": BOXES.repeat(2, 0), "scores": toy_scores(0).repeat(2, 0)})
    put("raw/a-1.npz", {"boxes": BOXES, "scores": toy_scores(0)})
    assert 'two inputs have the id "a-1"' in postprocess("raw", "--output", "out", status=2).stderr


def test_tensor_files_of_no_frame_are_reported_even_when_quiet():
    write_frames(1)
    put("raw/1.boxs.npy", BOXES)
    assert "1 file that no frame uses: raw/1.boxs.npy." in postprocess("raw", "--output", "-", "--quiet").stderr


def test_one_wrong_name_shows_the_file_that_was_passed_over():
    put("raw/a.boxes.npy", BOXES)
    put("raw/a.conf.npy", toy_scores(0))
    said = postprocess("raw", "--output", "-", status=2).stderr
    assert '"scores" is missing' in said
    assert "raw/a.conf.npy" in said


def test_wrong_names_give_what_was_expected_and_found():
    put("raw/a.loc.npy", BOXES)
    said = postprocess("raw", "--output", "-", status=2).stderr
    assert "expected <id>.boxes.npy and <id>.scores.npy or similar, but found a.loc.npy" in said
