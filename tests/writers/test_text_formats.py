"""The bytes of JSON Lines, COCO results, CSV and YOLO text, worked by hand."""

import csv
import json
import os
import tracemalloc

import numpy as np
import pytest

from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.files.writing import replacing, safe_name
from detcli.frames.results import read_results
from detcli.readers.labels.labels import Labels
from detcli.writers.formats import TEXT_FORMATS, write_format
from detcli.writers.jsonl import encode_line
from detcli.writers.rows import number, numbers

from tests.support import posix_only
from tests.support.results import detections, frame, line

BOX = (10, 20, 50, 80, 0.75, 0, 7)


@pytest.fixture
def written(tmp_path):
    def write(format, *frames, **options):
        path = tmp_path / format
        write_format(format, frames, str(path), **options)
        return {file.name: file.read_text() for file in path.iterdir()} if path.is_dir() else path.read_bytes().decode()

    return write


def test_a_line_is_spelled_as_the_docs_show():
    found = detections((21.5, 12, 363.1, 508.9, 0.79, 0, 1888))
    assert encode_line("astronaut", Size(512, 512), "pixels", found, Labels(("person",))) == (
        b'{"id":"astronaut","width":512,"height":512,"unit":"pixels","detections":[{"box":[21.5,12.0,363.1,508.9],'
        b'"score":0.79,"class_id":0,"label":"person","anchor":1888}]}\n'
    )


def test_a_filler_has_no_label_other_scripts_stay_and_keypoints_come_last(written):
    points = [[[1, 2, 0.5]], [[3, 4, 1]]]
    result = frame('a"é', BOX, (0, 0, 1, 1, 0.5, 1, -1), names=[None, "猫"], keypoints=points)
    assert written("jsonl", result, frame("empty")) == (
        '{"id":"a\\"é","width":200,"height":100,"unit":"pixels","detections":['
        '{"box":[10.0,20.0,50.0,80.0],"score":0.75,"class_id":0,"anchor":7,"keypoints":[[1.0,2.0,0.5]]},'
        '{"box":[0.0,0.0,1.0,1.0],"score":0.5,"class_id":1,"label":"猫","keypoints":[[3.0,4.0,1.0]]}]}\n'
        '{"id":"empty","width":200,"height":100,"unit":"pixels","detections":[]}\n'
    )


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.1, "0.1"),
        (-0.0, "-0.0"),
        (1e-8, "0.00000001"),
        (1e6, "1000000.0"),
        (2**24 - 1, "16777215.0"),
        (2**30, "1073741824.0"),
        (-(2**70), "-1180591620717411303424.0"),
    ],
)
def test_numbers_are_short_and_positional(value, text):
    assert numbers(np.array([value], np.float32)) == [text]


def test_any_float32_reads_back_exactly(tmp_path):
    random = np.random.default_rng(0)
    anything = random.integers(0, 2**32, 10_000, np.uint32).view(np.float32)
    usual = (random.choice([-1, 1], 10_000) * 10 ** random.uniform(-5, 8, 10_000)).astype(np.float32)
    values = np.concatenate([np.where(np.isfinite(anything), anything, np.float32(1)), usual]).reshape(-1, 5)
    assert numbers(values) == [number(value) for value in values.ravel()]
    write_format("jsonl", [frame("a", *[(*row, 0, 0) for row in values])], str(tmp_path / "a.jsonl"))
    (back,) = read_results(tmp_path / "a.jsonl")
    assert np.column_stack([back.detections.xyxy, back.detections.scores]).tobytes() == values.tobytes()


def test_coco_has_corner_and_size_in_pixels_and_numbers_for_ids(written):
    normalised = frame("cat", (0.25, 0.5, 0.75, 1, 0.5, 3, 0), unit="normalized", keypoints=[[[0.5, 0.25]]])
    assert json.loads(written("coco", frame("0009", BOX), frame("empty"), normalised)) == [
        {"image_id": 9, "category_id": 0, "bbox": [10, 20, 40, 60], "score": 0.75},
        {"image_id": "cat", "category_id": 3, "bbox": [50, 50, 100, 50], "score": 0.5, "keypoints": [100, 25, 1]},
    ]


def test_coco_without_detections_is_an_empty_list(written):
    assert json.loads(written("coco", frame("a"))) == json.loads(written("coco")) == []


def test_two_frames_never_share_a_coco_id_or_a_yolo_file(written, tmp_path):
    with pytest.raises(DetcliError, match="two frames have the COCO image id 7"):
        written("coco", frame("7", BOX), frame("8"), frame("007", BOX))
    with pytest.raises(DetcliError, match='two frames have the id "a"'):
        written("yolo", frame("a"), frame("a"))
    assert not list(tmp_path.iterdir())


def test_csv_has_a_row_for_each_detection(written):
    assert written("csv", frame("empty"), frame("a", BOX, names=['a "b", c'], keypoints=[[[1, -2]]])) == (
        "id,width,height,unit,x1,y1,x2,y2,score,class_id,label,anchor,keypoint0_x,keypoint0_y\r\n"
        'a,200,100,pixels,10.0,20.0,50.0,80.0,0.75,0,"a ""b"", c",7,1.0,-2.0\r\n'
    )
    assert written("csv", frame("empty")) == "id,width,height,unit,x1,y1,x2,y2,score,class_id,label,anchor\r\n"


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", " =1", "\t1", "\r=1"])
def test_csv_keeps_ids_and_labels_text_but_numbers_numbers(written, text):
    table = written("csv", frame(text, (-10, 20, 50, 80, 0.75, 0, 7), names=[text]))
    (row,) = csv.DictReader(table.splitlines(keepends=True))
    assert (row["id"], row["label"], row["x1"]) == (f"'{text}", f"'{text}", "-10.0")


def test_csv_refuses_frames_with_different_keypoints(written):
    with pytest.raises(DetcliError, match='"b" has other keypoints'):
        written("csv", frame("a", BOX), frame("b", BOX, keypoints=[[[1, 2]]]))


def test_yolo_has_five_columns_and_a_file_for_an_empty_frame(written):
    result = frame("a.b", (50, 25, 150, 50, 0.75, 3, 0))
    assert written("yolo", result, frame("empty")) == {"a.b.txt": "3 0.5 0.375 0.5 0.25\n", "empty.txt": ""}
    assert written("yolo", result, yolo_scores=True)["a.b.txt"] == "3 0.5 0.375 0.5 0.25 0.75\n"


def test_yolo_cuts_only_what_ultralytics_would_refuse(written):
    overhanging, too_wide = (-25, 0, 75, 50, 0.5, 0, 0), (-50, 25, 250, 125, 0.5, 1, 0)
    points = [[[100, 25, 0.5]], [[-5, 150, 1]]]
    assert written("yolo", frame("a", overhanging, too_wide, keypoints=points))["a.txt"] == (
        "0 0.125 0.25 0.5 0.5 0.5 0.25 0.5\n1 0.5 0.625 1.0 0.75 0.0 1.0 1.0\n"
    )


def test_yolo_text_keeps_a_frames_folders(tmp_path):
    write_format("yolo", [frame("a/1"), frame("b/1")], str(tmp_path))
    assert sorted(tmp_path.rglob("*.txt")) == [tmp_path / "a" / "1.txt", tmp_path / "b" / "1.txt"]


def test_every_id_has_its_own_file_inside_the_folder(written, tmp_path):
    ids = ["../up", "/abs", "a//b", "a%2F%2Fb", "a%252Fb", "a\\b", "..", ".", "", "50%", "猫" * 100, "猫" * 101, "a\0"]
    assert len(written("yolo", *map(frame, ids))) == len(ids)
    assert os.listdir(tmp_path) == ["yolo"]
    assert [safe_name(each) for each in ("000009", "my photo.v2", "猫", "50%", "../a")] == [
        *("000009", "my photo.v2", "猫", "50%"),
        "%2E.%2Fa",
    ]


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_a_failure_half_way_leaves_the_earlier_output(format, tmp_path):
    def interrupted():
        yield frame("a")
        raise KeyboardInterrupt

    def everything():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    write_format(format, [frame("a", BOX)], str(tmp_path / "out"))
    before = everything()
    with pytest.raises(KeyboardInterrupt):
        write_format(format, interrupted(), str(tmp_path / "out"))
    assert everything() == before


@posix_only
def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    with replacing(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_frames_are_not_held(format, tmp_path):
    def peak(count):
        source = tmp_path / f"{count}.jsonl"
        source.write_text("".join(line(str(index), (0, "person")) for index in range(count)))
        tracemalloc.start()
        write_format(format, read_results(source), str(tmp_path / str(count)))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)  # imports and caches
    assert peak(1100) - peak(100) < 50 * 1000  # a frame's shortest line is three times that
