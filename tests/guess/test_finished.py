"""Finished detections, as each kind of export stores them. `init` must give back the rows that were written."""

import json
import struct

import numpy as np
import pytest

import detcli
from detcli.config.schema import Input
from detcli.errors import DetcliError
from detcli.frames.rows import are_frames_of_rows, varying_in_rows
from detcli.guess.init.init import make_draft
from detcli.guess.inspect import inspect_dump
from detcli.importers.saving import save_draft

from tests.support import call

SIDE, CLASSES, ROOM = 320, 10, 50
BOX, Y_FIRST, SCORE, CLASS = [0, 1, 2, 3], [1, 0, 3, 2], 4, 5


def detections(counts=(5, 0, 9, 1, 7)):
    """Return each frame's rows of corners in whole pixels, a score and a class, the best first."""
    random = np.random.default_rng(0)
    for count in counts:
        starts, scores = random.integers(1, 200, (count, 2)), np.sort(random.uniform(0.3, 0.95, count))[::-1]
        ends = starts + random.integers(20, 110, (count, 2))
        yield np.column_stack([starts, ends, scores, random.integers(CLASSES, size=count)]).astype(np.float32)


def padded(rows, fill=0):
    return np.concatenate([rows, np.full((ROOM - len(rows), *rows.shape[1:]), fill, rows.dtype)])[None]


def after_a_batch_index(columns):
    return np.pad(columns, ((0, 0), (1, 0)))


def detection_output(rows):
    table = padded(after_a_batch_index(np.column_stack([rows[:, [CLASS, SCORE]], rows[:, BOX] / SIDE])), 0.37)
    table[0, len(rows), 0] = -1
    return [table[None]]


def tensorflow(rows):
    return [np.float32([len(rows)]), *map(padded, (rows[:, CLASS], rows[:, SCORE], rows[:, Y_FIRST] / SIDE))]


def core_ml(rows):
    scores = np.eye(CLASSES, dtype=np.float32)[rows[:, CLASS].astype(int)] * rows[:, [SCORE]]
    return [scores + 1e-5, np.hstack([(rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2]]) / SIDE]


def hailo_rows(rows):
    return np.column_stack([rows[:, Y_FIRST] / SIDE, rows[:, SCORE]])


def hailo_by_class(rows):
    classes = [hailo_rows(rows[rows[:, CLASS] == class_id]) for class_id in range(CLASSES)]
    flat = np.float32(np.concatenate([[len(each), *each.ravel()] for each in classes]))
    return [np.pad(flat, (0, CLASSES * (1 + 5 * ROOM) - len(flat)))]


def hailo_by_score(rows):
    records = (struct.pack("<5fH", *row, int(id)) for row, id in zip(hailo_rows(rows), rows[:, CLASS], strict=True))
    return [np.frombuffer((struct.pack("<H", len(rows)) + b"".join(records)).ljust(2 + 22 * ROOM, b"\0"), np.uint8)]


FORMS = {
    "padded_with_0": lambda rows: [padded(rows)],
    "padded_with_minus_1": lambda rows: [padded(rows[:, [CLASS, SCORE, *BOX]], -1)],
    "batch_index": lambda rows: [after_a_batch_index(rows[:, [*BOX, CLASS, SCORE]])],
    "labels_apart": lambda rows: [rows[None, :, :5], rows[None, :, CLASS].astype(np.int64)],
    "fractions_with_int64_labels": lambda rows: [rows[:, BOX] / SIDE, np.int64(rows[:, CLASS]), rows[:, SCORE]],
    "integer_labels": lambda rows: [
        np.int32([[len(rows)]]),
        *map(padded, (rows[:, BOX], rows[:, SCORE])),
        padded(np.int32(rows[:, CLASS]), -1),
    ],
    "integer_boxes": lambda rows: [padded(rows[:, BOX].astype(np.int32)), *map(padded, rows[:, 4:].T)],
    "a_mask_for_each_row": lambda rows: [rows[:, BOX], *rows[:, 4:].T, np.ones((len(rows), 1, 28, 28), np.float32)],
    "more_outputs": lambda rows: [*tensorflow(rows), padded(core_ml(rows)[0])],
} | {form.__name__: form for form in (detection_output, tensorflow, core_ml, hailo_by_class, hailo_by_score)}


def as_npz(path, arrays):
    np.savez(path, *arrays)


def as_bytes(path, arrays):
    for at, array in enumerate(arrays):
        array.tofile(f"{path}.out{at}.bin")


def as_npy(path, arrays):
    np.save(path, *arrays)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "dump").mkdir()
    monkeypatch.chdir(tmp_path)


def write(form, frames, save=as_npz):
    for at, rows in enumerate(frames):
        save(f"dump/frame{at}", FORMS[form](rows))


def check_init(frames, **facts):
    save_draft(make_draft({"input.path": "dump", "model.input_size": SIDE} | facts), "config.yaml")
    check_results(frames, "--config", "config.yaml")


def as_options(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def check_results(frames, *options):
    lines = call("postprocess", *options, "--output", "-").stdout.splitlines()
    for rows, line in zip(frames, lines, strict=True):
        found = [[*each["box"], each["score"], each["class_id"]] for each in json.loads(line)["detections"]]
        np.testing.assert_allclose(np.reshape(found, (-1, 6)), rows, atol=1e-3)


@pytest.mark.parametrize(
    ("form", "save"),
    [
        *((form, as_npz) for form in FORMS),
        *((form, as_bytes) for form in ("batch_index", "labels_apart", "core_ml", "hailo_by_class", "hailo_by_score")),
        ("batch_index", as_npy),
    ],
)
def test_init_gives_the_rows(form, save):
    write(form, frames := list(detections()), save)
    check_init(frames)


@pytest.mark.parametrize("form", ["batch_index", "core_ml", "tensorflow"])
def test_two_rows_are_enough(form):
    write(form, frames := list(detections([2])))
    check_init(frames)


@pytest.mark.parametrize("form", ["batch_index", "detection_output", "tensorflow", "hailo_by_class", "integer_labels"])
def test_doctor_turns_a_preset_for_other_rows_into_theirs(form):
    write(form, frames := list(detections()))
    options = ["--config", "yolo26", "dump", f"--set=model.input_size={SIDE}"]
    findings = json.loads(call("doctor", *options, "--json", status=1).stdout)["findings"]
    fixes = (each["fix"] for each in findings if each["severity"] == "error")
    check_results(frames, *options, *(option for fix in fixes for option in as_options(fix)))


def test_boxes_in_the_photos_pixels_need_its_size():
    write("labels_apart", frames := [rows * np.float32([6, 3, 6, 3, 1, 1]) for rows in detections()])
    with pytest.raises(DetcliError, match="finished detections") as refusal:
        check_init(frames)
    assert "--sizes" in refusal.value.hint
    check_init(frames, **{"input.image_size": "1920x1080"})


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("detection_output", "column 1: class ids; column 2: probabilities, which need no activation; columns 3-6: "),
        ("batch_index", "columns 1-4: decoded boxes, as corners, in pixels; column 5: class ids"),
        ("hailo_by_class", "for each class a count"),
    ],
)
def test_inspect_names_the_columns(form, words):
    write(form, detections())
    (tensor,) = inspect_dump(Input(path=("dump",))).tensors
    assert tensor.appears_to_be.startswith("finished detections")
    assert words in tensor.appears_to_be
    assert tensor.batch == 1


ANY_ROWS = {"tensors.fused": {"name": "rows", "shape": [-1, 6], "dtype": "float32"}}


@pytest.mark.parametrize(("ending", "separator"), [("bin", ""), ("txt", " ")])
def test_a_shape_may_leave_its_rows_open(ending, separator):
    for at, values in enumerate([[1, 2, 30, 40, 0.5, 3] * 2, [], [1, 2, 30, 40, 0.5]]):
        np.float32(values).tofile(f"dump/frame{at}.rows.{ending}", separator)
    done = call("postprocess", "--config", "yolo26", "dump", "--output", "-", *as_options(ANY_ROWS), status=1)
    assert [len(json.loads(line)["detections"]) for line in done.stdout.splitlines()[:2]] == [2, 0]
    assert 'not whole rows of "rows"' in done.stderr


def test_a_callers_bytes_may_have_any_rows():
    postprocessor = detcli.Postprocessor(detcli.load_config("yolo26", ANY_ROWS))
    for rows in detections():
        assert postprocessor({"rows": rows.tobytes()}, detcli.Size(640, 640)).xyxy.tolist() == rows[:, BOX].tolist()


@pytest.mark.parametrize("tensor", [{"name": "a", "shape": [-1, -1]}, {"name": "a", "shape": [0, 6]}, {"shape": [-1]}])
def test_a_shape_that_says_too_little_is_refused(tensor):
    with pytest.raises(DetcliError, match="-1"):
        detcli.load_config("yolo26", {"tensors.fused": [tensor]})


def test_a_heads_levels_and_shorter_stacks_are_not_rows_that_vary():
    assert are_frames_of_rows([(5, 6), (1, 6), (20, 6)])
    assert not are_frames_of_rows([(1, 768, 6), (1, 192, 6), (1, 48, 6)])
    stacks = [{"boxes": np.zeros((frames, 100, 4)), "scores": np.zeros((frames, 100))} for frames in (8, 3)]
    assert not varying_in_rows(stacks)
