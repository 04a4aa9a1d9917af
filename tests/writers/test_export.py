"""`detcli export`, and reading result folders, shards, JSON Lines and COCO results."""

import json
import shutil

import numpy as np
import pytest

from detcli.errors import DetcliError
from detcli.frames.results import read_results

from tests.support import CASES, SAMPLES, call, needs_cases, posix_only, run
from tests.support.results import line

PHOTOS = {
    "astronaut": (512, 512),
    "camera": (512, 512),
    "chelsea": (451, 300),
    "coffee": (600, 400),
    "rocket": (640, 427),
}
SSD = ["postprocess", "--config", "ssd-mobilenet-v1", SAMPLES / "ssd"]


def write_annotations(path, categories=()):
    images = [
        {"id": 50 - index, "file_name": f"{name}.png", "width": width, "height": height}
        for index, (name, (width, height)) in enumerate(PHOTOS.items())
    ]
    named = [{"id": number, "name": name} for number, name in categories]
    path.write_text(json.dumps({"images": images, "categories": named}))
    return path


def coco(results, *options):
    return json.loads(run("export", results, "--format=coco", "--output=-", *options).stdout)


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir()} if path.is_dir() else path.read_bytes()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A whole run and three shards, made with relative paths to annotations that are then removed."""
    folder = tmp_path_factory.mktemp("runs")
    write_annotations(folder / "truth.json")
    run(*SSD, "--sizes=truth.json", "--output=whole", "--format=coco", "--format=csv", "--format=yolo", cwd=folder)
    for index in (1, 2, 3):
        run(*SSD, "--sizes=truth.json", "--output=shards", f"--shard={index}/3", cwd=folder)
    (folder / "truth.json").unlink()
    return folder


@pytest.fixture
def shards(runs, tmp_path):
    return shutil.copytree(runs / "shards", tmp_path / "shards")


@pytest.mark.parametrize(
    ("format", "name"),
    [("jsonl", "detections.jsonl"), ("coco", "detections.coco.json"), ("csv", "detections.csv"), ("yolo", "yolo")],
)
def test_shards_export_to_the_bytes_of_a_whole_run(runs, tmp_path, format, name):
    done = run("export", runs / "shards", "--format", format, "--output", "new/out", cwd=tmp_path)
    assert "50 detections in 5 frames of 3 shards" in done.stderr
    assert contents(tmp_path / "new" / "out") == contents(runs / "whole" / name)


def test_true_ids_need_only_the_folder(runs):
    found = coco(runs / "whole")
    assert [entry["image_id"] for entry in found[::10]] == [50, 49, 48, 47, 46]
    assert (found[0]["category_id"], found[20]["category_id"]) == (1, 17)  # a person, a cat


def edit_record(folder, change):
    record = json.loads((folder / "run.json").read_text())
    change(record)
    (folder / "run.json").write_text(json.dumps(record))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "has 2 of 3 shards; missing: shard-2-of-3"),
        (lambda shard: (shard / "run.json").unlink(), "shard-2-of-3: the run has not finished"),
        (lambda shard: (shard.parent / "shard-1-of-2").mkdir(), "shards of different jobs"),
        (lambda shard: shutil.copy(shard.parent / "shard-1-of-3" / "run.json", shard), "belongs to another shard"),
        (lambda shard: shutil.copy(shard / "detections.jsonl", shard.parent), "both the results of a whole run"),
        (lambda shard: edit_record(shard, lambda run: run["config"]["nms"].update(eta=0.5)), "differ in nms.eta"),
        (lambda shard: edit_record(shard, lambda run: run.update(inputs="other")), "differ in the set of inputs"),
        (lambda shard: edit_record(shard, lambda run: run.update(format_version=2)), "format version is 2"),
        (lambda shard: (shard / "run.json").write_text('{"format_'), "not valid JSON"),
        (lambda shard: (shard / "detections.jsonl").write_text(""), "has 0 frames, but its run.json counts"),
    ],
)
def test_shards_must_be_all_there_whole_and_of_one_job(shards, damage, message):
    damage(shards / "shard-2-of-3")
    with pytest.raises(DetcliError, match=message):
        list(read_results(shards))


def test_a_frame_that_failed_in_the_run_is_named_again(shards):
    edit_record(shards / "shard-3-of-3", lambda run: run.update(failed=[{"id": "torn", "error": "cut short"}]))
    assert "1 frame failed in the run, and cannot be exported: torn" in run("export", shards, "-fcsv", "-o-").stderr


def test_nothing_is_replaced_unasked_and_an_input_never(shards, tmp_path):
    lines = shards / "shard-1-of-3" / "detections.jsonl"
    assert "own inputs" in run("export", shards, "-fcsv", "-o", lines, "--overwrite", status=2).stderr
    (mine := tmp_path / "labels" / "mine.txt").parent.mkdir()
    mine.write_text("mine")
    for format, target in (("csv", mine), ("yolo", mine.parent)):
        assert "--overwrite" in run("export", shards, "-f", format, "-o", target, status=2).stderr
    run("export", shards, "-fyolo", "-o", mine.parent, "--overwrite")
    assert sorted(contents(mine.parent)) == sorted(f"{name}.txt" for name in (*PHOTOS, "mine"))
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "hint"), [("run.json", "name the folder"), ("detections.csv", "JSON Lines"), ("yolo", "JSON Lines")]
)
def test_what_is_no_result_set_says_what_is(runs, name, hint):
    with pytest.raises(DetcliError, match=f"hint: .*{hint}"):
        list(read_results(runs / "whole" / name))


def test_operator_formats_are_left_to_postprocess(runs):
    assert "postprocess --format tflite" in run("export", runs / "whole", "-ftflite", "-o-", status=2).stderr


@pytest.mark.parametrize(
    ("classes", "categories", "expected"),
    [
        ([(0, "person"), (16, "cat"), (11, None)], [], [1, 17, 12]),  # coco90
        ([(0, "person"), (15, "cat")], [], [1, 17]),  # coco80
        ([(15, "person"), (8, "cat")], [], [1, 17]),  # voc, after a background
        ([(0, "person"), (1, "helmet")], [], [0, 1]),
        ([(0, None), (1, None)], [], [0, 1]),
        ([(0, "person"), (1, "helmet")], [(7, "helmet"), (9, "person")], [9, 7]),
        ([(0, "person"), (11, None)], [(1, "person")], [1, 13]),
    ],
)
def test_category_ids_of_bare_lines_follow_from_their_labels(tmp_path, classes, categories, expected):
    (tmp_path / "all.jsonl").write_text("".join(line("camera", each) for each in classes))
    results = read_results(tmp_path / "all.jsonl", str(write_annotations(tmp_path / "truth.json", categories)))
    found = [(each.image_id, each.labels.category_id(each.detections.class_ids[0])) for each in results]
    assert found == [(49, category) for category in expected]


def test_a_config_gives_bare_lines_their_labels(tmp_path):
    (tmp_path / "all.jsonl").write_text(line(7, (16, None)))
    assert coco(tmp_path / "all.jsonl", "--config=ssd-mobilenet-v1") == [
        {"image_id": 7, "category_id": 17, "bbox": [10, 20, 40, 60], "score": 0.5}
    ]


@posix_only
def test_lines_come_through_a_pipe_as_people_save_them():
    text = "\ufeff" + (line("a", (0, "x")) + "\n" + line("b", (0, "y"))).replace("\n", " \r\n")
    rows = run("export", "/dev/stdin", "-fcsv", "-o-", input=text, encoding="utf-8").stdout.splitlines()[1:]
    assert rows == [f"{name},200,100,pixels,10.0,20.0,50.0,80.0,0.5,0,{label}," for name, label in ("ax", "by")]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (line("b", (0, "x"))[:50], "not a line of JSON"),
        (line("b", (0, "x")).replace('"score"', '"conf"'), "missing required field `score`"),
        (line("b", (0, "x")).replace("0.5", "1e39"), "too large for a float32"),
        (line("b", (0, "x")).replace('"score"', '"keypoints": [[1]], "score"'), "same number of keypoints"),
    ],
)
def test_a_bad_line_is_named(tmp_path, bad, message):
    (tmp_path / "all.jsonl").write_text(line("a") + bad)
    with pytest.raises(DetcliError, match=rf"all\.jsonl, line 2: .*{message}"):
        list(read_results(tmp_path / "all.jsonl"))


def test_sizes_given_late_undo_a_letterbox(tmp_path):
    yolox = ["postprocess", "--config=yolox", SAMPLES / "yolox"]
    truth = write_annotations(tmp_path / "truth.json")
    run(*yolox, "--output", tmp_path / "late")
    run(*yolox, "--output", tmp_path / "early", "--sizes", truth)
    assert "Add --sizes" in run("export", tmp_path / "late", "-fcoco", "-o-").stderr
    late, early = coco(tmp_path / "late", "--sizes", truth), coco(tmp_path / "early")
    assert early
    assert late == [entry | {"bbox": pytest.approx(entry["bbox"], abs=1e-3)} for entry in early]


def test_coco_results_are_read_by_image_and_falling_score(tmp_path):
    entries = [(48, 17, 0.25), (50, 1, 0.5), (48, 3, 0.75)]
    listed = [{"image_id": i, "category_id": c, "bbox": [10, 20, 40, 60], "score": s} for i, c, s in entries]
    (tmp_path / "coco.json").write_text(json.dumps(listed))
    truth = write_annotations(tmp_path / "truth.json", [(17, "cat")])
    cat, astronaut = read_results(tmp_path / "coco.json", str(truth))
    assert (cat.id, cat.width, cat.height, cat.image_id, astronaut.id) == ("chelsea", 451, 300, 48, "astronaut")
    assert (cat.detections.class_ids.tolist(), cat.labels.name(17)) == ([3, 17], "cat")
    assert cat.detections.xyxy[0].tolist() == [10, 20, 50, 80]
    assert [(each.id, each.size) for each in read_results(tmp_path / "coco.json")] == [("48", None), ("50", None)]


@needs_cases
@pytest.mark.parametrize(
    ("mode", "settings"),
    [("fast", []), ("regular", ["--set=nms={method: regular, score_threshold: 0.01, max_detections: 100}"])],
)
def test_coco_output_is_that_of_litert(tmp_path, mode, settings):
    case = CASES / "ssd-mobilenet-v1"
    options = ["--sizes", CASES / "coco" / "annotations.json", "--format=coco", "--output", tmp_path, *settings]
    run("postprocess", "--config=ssd-mobilenet-v1", case / "raw" / "0*.npz", *options)
    found = json.loads((tmp_path / "detections.coco.json").read_text())
    expected = json.loads((case / f"coco_results_{mode}.json").read_text())
    for key in ("image_id", "category_id", "score"):
        assert (
            np.float32([each[key] for each in found]).tolist() == np.float32([each[key] for each in expected]).tolist()
        )
    # The expected boxes are rounded to three decimals; a float32 near 640 adds 0.0001.
    np.testing.assert_allclose([each["bbox"] for each in found], [each["bbox"] for each in expected], 0, 0.0007)


def test_a_threshold_is_refused_and_weak_labels_are_counted(tmp_path):
    (results := tmp_path / "r.jsonl").write_text(
        '{"id":"a","width":9,"height":9,"unit":"pixels","detections":['
        '{"box":[1,1,5,5],"score":0.9,"class_id":0},{"box":[2,2,6,6],"score":0.01,"class_id":0}]}'
    )
    export = "export", results, "--format", "voc", "--output", tmp_path / "labels"
    assert "no effect" in call(*export, "-c", "yolox", "--set", "nms.score_threshold=0.5", status=2).stderr
    assert "1 of these labels" in call(*export).stderr
