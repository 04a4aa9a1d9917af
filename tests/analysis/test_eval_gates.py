"""What `eval` may pass, and which image it holds a frame against."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

from detcli import Size
from detcli.analysis.evaluate.metrics import Evaluator
from detcli.analysis.evaluate.shapes import rows_of
from detcli.analysis.evaluate.truth import GroundTruth
from detcli.core.masks import Masks
from detcli.readers.labels.labels import Labels
from detcli.readers.labels.sets import LABEL_SETS

from tests.support import SAMPLES, call
from tests.support.questions import ANNOTATIONS, FAST, REGULAR, found, write_json, write_lines

pytest.importorskip("hotcoco")

SIZE = Size(64, 48)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scored(results, annotations, *options, status=0):
    return json.loads(call("eval", results, "--annotations", annotations, "--json", *options, status=status).stdout)


def lines(frames, size=SIZE, **options):
    return write_lines(Path("results.jsonl"), frames, dict.fromkeys(frames, size), **options)


def box(number):
    return found([number, 10, number + 1, 40, 0.9, 1])


def numbered_truth(names):
    """The photo whose name ends in n has the object `box(n)`. The ids count from 1."""
    images = [{"id": at, "file_name": f"{name}.jpg", "width": 64, "height": 48} for at, name in enumerate(names, 1)]
    boxes = [[int(re.search(r"\d+$", name)[0]), 10, 1, 30] for name in names]
    annotations = [{"image_id": at, "category_id": 1, "bbox": one} for at, one in enumerate(boxes, 1)]
    return write_json(Path("truth.json"), {"images": images, "annotations": annotations, "categories": [{"id": 1}]})


def right_frames(random):
    """Each frame has objects with a box, a mask and keypoints, and the first has one of each of three classes."""
    frames = {}
    for frame in range(random.integers(2, 7)):
        classes = random.integers(0, 3, random.integers(1, 4)) if frame else range(3)
        boxes = found(
            *([20 * at + 1, frame + 2, 20 * at + 18, 40, random.random(), one] for at, one in enumerate(classes))
        )
        masks = np.zeros((len(boxes), 48, 64), bool)
        for mask, (left, top, right, bottom) in zip(masks, boxes.xyxy.astype(int), strict=True):
            mask[top:bottom, left:right] = True
        frames[str(frame)] = replace(boxes, masks=Masks.from_dense(masks), keypoints=boxes.xyxy.reshape(-1, 2, 2))
    return frames


@pytest.mark.parametrize("seed", range(4))
def test_every_gate_fails_on_a_right_result_that_is_damaged(seed):
    random = np.random.default_rng(seed)
    frames = right_frames(random)
    call("export", lines(frames), "-f", "coco-dataset", "-o", "truth.json")

    def statuses(results):
        gates = ("--min-ap", "--min-mask-ap", "--min-keypoint-ap")
        return {
            call("eval", results, "--annotations", "truth.json", gate, 0.99, status=None).returncode for gate in gates
        }

    def as_coco(results):
        call("export", results, "-f", "coco", "-o", "coco.json", "--overwrite")
        return Path("coco.json")

    some, lost = random.choice(list(frames), random.integers(1, len(frames) + 1)), random.integers(3)
    for damaged in (
        {name: one for name, one in frames.items() if name not in some},
        {name: found() if name in some else one for name, one in frames.items()},
        {name: one[one.class_ids != lost] for name, one in frames.items()},
    ):
        assert 0 not in statuses(lines(damaged)) | statuses(as_coco("results.jsonl"))
    for results in (lines(frames), as_coco("results.jsonl")):
        assert statuses(results) == {0}
        whole = results.read_bytes().rstrip()
        for end in (random.integers(len(whole)), whole.rindex(b"\n") + 1):
            results.write_bytes(whole[:end])
            assert 0 not in statuses(results)


def test_one_shard_does_not_pass():
    call("postprocess", "-c", REGULAR, "--no-annotate", "-o", "run", "--shard", "1/3")
    assert scored("run/shard-1-of-3", ANNOTATIONS, "--min-ap", 0, status=1)["frames_missing"] > 0
    assert scored("run/shard-1-of-3", ANNOTATIONS, "--min-ap", 0, "--subset")["frames_missing"] == 0


def test_coco_results_count_against_all_images():
    truth = numbered_truth("1234")
    results = write_json(Path("r.json"), [{"image_id": 2, "category_id": 1, "bbox": [2, 10, 1, 30], "score": 1}])
    assert scored(results, truth)["AP"] == pytest.approx(26 / 101)
    assert scored(results, truth, "--subset")["AP"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("names", "paired"),
    [(["000010", "000020"], 2), (["000040", "000011", "000012"], 2), (["COCO_val2014_000001", "x_000005"], 1)],
)
def test_a_number_never_pairs_a_frame_with_another_photo(names, paired):
    report = scored(lines({f"{number:06}": box(number) for number in range(1, 31)}), numbered_truth(names))
    assert (report["AP"], report["frames"]) == (pytest.approx(1), paired)


def test_coco_results_that_are_numbered_by_their_frames_are_refused():
    call("export", lines({f"{number:06}": box(number) for number in (2, 3)}), "-f", "coco", "-o", "r.json")
    done = call("eval", "r.json", "--annotations", numbered_truth(["000002", "000003"]), status=2)
    assert "export --sizes" in done.stderr


def test_frames_in_folders():
    truth, results = (
        numbered_truth(["val/a/1", "val/b/1", "val/2"]),
        lines({"a/1": box(1), "b/1": found(), "2": box(2)}),
    )
    call("export", results, "-f", "coco", "-o", "r.json", "--sizes", truth)
    assert [one["image_id"] for one in json.loads(Path("r.json").read_text())] == [1, 3]
    assert scored(results, truth)["AR100"] == scored("r.json", truth)["AR100"] == pytest.approx(2 / 3)


def test_compare_pairs_coco_results_by_their_image_ids():
    truth, results = numbered_truth(["a/2", "b/1"]), lines({"a/2": box(2), "b/1": box(1)})
    call("export", results, "-f", "coco", "-o", "r.json", "--sizes", truth)
    for other in ("r.json", results):
        done = call("compare", "r.json", other, "--annotations", truth, "--max-ap-loss", 0, "--json")
        assert json.loads(done.stdout)["AP"]["b"] == pytest.approx({"box": 1})


def test_a_photo_that_was_annotated_on_its_side():
    truth = numbered_truth("12")
    results = write_lines(Path("r.jsonl"), {"1": box(1), "2": box(2)}, {"1": SIZE, "2": Size(48, 64)})
    report = scored(results, truth, "--min-ap", 0, "--subset", status=1)
    assert (report["AP"], report["frames_failed"]) == (pytest.approx(1), 1)
    assert re.search('"2" is 48x64.*EXIF', report["warnings"][0])
    Path("photos").mkdir()
    Image.new("L", (48, 64)).save("photos/1.png")
    assert "EXIF" in call("eval", lines({"1": box(1)}), "--annotations", truth, "--images", "photos", status=2).stderr


def test_tune_names_such_a_photo_too():
    truth = json.loads(ANNOTATIONS.read_text())
    coffee = next(image for image in truth["images"] if "coffee" in image["file_name"])
    coffee["width"], coffee["height"] = coffee["height"], coffee["width"]
    question = ["tune", "-c", FAST, "--annotations", write_json(Path("t.json"), truth), "--per-class", "--json"]
    [failed] = json.loads(call(*question, status=1).stdout)["failed"]
    assert (failed["id"], "EXIF" in failed["error"]) == ("coffee", True)


def test_a_yolo_data_set_scores_as_its_coco_form():
    """The data set has YOLO's 80 classes, and SSD's results have COCO's 90."""
    truth, (names, ids) = json.loads(ANNOTATIONS.read_text()), LABEL_SETS["coco80"]
    Path("ds/labels").mkdir(parents=True)
    Path("ds/classes.txt").write_text("\n".join(names))
    for image in truth["images"]:
        sides, rows = np.array([image["width"], image["height"]] * 2), []
        for one in (one for one in truth["annotations"] if one["image_id"] == image["id"]):
            x, y, width, height = one["bbox"] / sides
            rows.append(f"{ids.index(one['category_id'])} {x + width / 2} {y + height / 2} {width} {height}\n")
        if rows:
            Path("ds/labels", image["file_name"]).with_suffix(".txt").write_text("".join(rows))
    call("postprocess", "-c", REGULAR, "--no-annotate", "-o", "run", "--format", "coco")
    expected = scored("run", ANNOTATIONS)
    assert 0.5 < expected["AP"] < 1
    assert expected["frames_without_objects"] == 5 - len({one["image_id"] for one in truth["annotations"]}) > 0
    assert "not its size" in call("eval", "run/detections.coco.json", "--annotations", "ds", status=2).stderr
    without_photos = scored("run", "ds")
    shutil.copytree(SAMPLES / "photos", "ds/images")
    for report in (without_photos, scored("run", "ds"), scored("run/detections.coco.json", "ds")):
        assert (report["AP"], report["frames"], report["warnings"]) == (pytest.approx(expected["AP"]), 5, [])
    tuning = json.loads(call("tune", "-c", REGULAR, "--annotations", "ds", "--method", "none", "--json").stdout)
    assert tuning["baseline"]["AP"] == pytest.approx(expected["AP"])


def test_the_best_f1_may_lie_among_the_weakest():
    """One hit is first, and nine more come after forty misses."""
    evaluator = Evaluator(GroundTruth(str(numbered_truth([str(number) for number in range(10)]))), range(10))
    misses = [[30, 0, 31, 1, 0.5 + at / 100, 1] for at in range(4)]
    rows = np.concatenate(
        [rows_of(at, found([at, 10, at + 1, 40, 0.1 if at else 0.9, 1], *misses)) for at in range(10)]
    )
    best = evaluator.best_f1(rows, {1: 0}, evaluator.score(rows, {1: 0}))
    assert (best.threshold, best.f1) == pytest.approx((0.1, 20 / 60))


def test_the_gallery_has_each_frame_once_and_no_absolute_path(tmp_path):
    Path("dump").mkdir()
    for path in (SAMPLES / "ssd").iterdir():
        Path("dump", path.name).write_bytes(b"broken" if path.name == "rocket.scores.npy" else path.read_bytes())
    call("postprocess", "-c", FAST, tmp_path / "dump", "--no-annotate", "-o", "run", status=1)
    for options, counts in ([], '"frames":4,"failed":1'), (["--all-images"], '"frames":5,"failed":0'):
        call("eval", tmp_path / "run", "--annotations", ANNOTATIONS, "--gallery", "page", "--overwrite", *options)
        page = "".join(path.read_text("utf-8") for path in [Path("page/index.html"), *Path("page").rglob("*.js")])
        assert (counts in page, str(tmp_path) in page, str(SAMPLES) in page) == (True, False, False)


def test_a_class_finds_its_own_category_among_two_of_one_name():
    labels = Labels(("crane", "crane"))
    results = lines({"1": found([1, 1, 9, 9, 0.9, 0], [20, 1, 29, 9, 0.9, 1])}, labels=labels)
    call("export", results, "-f", "yolo-dataset", "-o", "ds")
    assert scored(results, "ds")["AP"] == pytest.approx(1)
