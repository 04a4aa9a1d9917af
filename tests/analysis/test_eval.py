import codecs
import json
import shutil
from functools import partial

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

from detcli import DetcliError, Size
from detcli.analysis.evaluate import classes
from detcli.analysis.evaluate.report import evaluate
from detcli.analysis.evaluate.truth import GroundTruth
from detcli.frames.results import open_results
from detcli.readers.labels.labels import Labels

from tests.support import CASES, ROOT, call, case_expected, needs_cases
from tests.support.questions import ANNOTATIONS, FAST, REGULAR, found, ssd_results, write_json, write_lines
from tests.support.questions import SIZES as PHOTO_SIZES

pytest.importorskip("hotcoco")

SIZES = dict.fromkeys(["a", "b", "c", "d"], Size(400, 300))
BOX, FAR = [10, 20, 110, 140], [250, 150, 390, 290]
# A hit, a miss and a hit, of two objects: precision is 1 up to a recall of 0.5 (51 points), and then 2/3 (50 points).
RESULTS = {"a": found([*BOX, 0.9, 1], [*FAR, 0.8, 1]), "b": found([*BOX, 0.04, 1])}
AP = (51 + 50 * 2 / 3) / 101


def truth(ids=(5, 0, 9), categories=((1, "cat"), (2, "dog"))):
    return {
        "images": [
            {"id": one, "file_name": f"photos/{stem}.jpg", "width": 400, "height": 300}
            for one, stem in zip(ids, "abc", strict=True)
        ],
        "annotations": [{"image_id": one, "category_id": categories[0][0], "bbox": [10, 20, 100, 120]} for one in ids],
        "categories": [{"id": one, "name": name} for one, name in categories],
    }


def evaluated(tmp_path, results=RESULTS, annotations=None, **options):
    lines = write_lines(tmp_path / "results.jsonl", results, options.pop("sizes", SIZES), **options)
    path = annotations if annotations == ANNOTATIONS else write_json(tmp_path / "truth.json", annotations or truth())
    return evaluate(open_results(lines), GroundTruth(str(path))).report


@pytest.mark.parametrize("ids", [(5, 0, 9), ("x", "y", "z"), (2**62, "7", 1)])
def test_ap_by_hand_over_the_frames_that_were_run(tmp_path, ids):
    report = evaluated(tmp_path, annotations=truth(ids))
    assert report.metrics["AP"] == report.metrics["AP_large"] == pytest.approx(AP)
    assert (report.metrics["AP_small"], report.metrics["AR1"]) == (-1, 1)
    assert (report.frames, report.frames_annotated, report.warnings) == (2, 3, [])
    assert [(one.name, one.objects, one.AP) for one in report.classes] == [("cat", 2, pytest.approx(AP))]
    assert (report.best_f1.threshold, report.best_f1.f1) == pytest.approx((0.04, 0.8))


def test_an_empty_frame_counts(tmp_path):
    assert evaluated(tmp_path, RESULTS | {"c": found()}).metrics["AR100"] == pytest.approx(2 / 3)
    assert evaluated(tmp_path, {"c": found()}).metrics["AP"] == 0


def test_a_detection_on_a_crowd_counts_neither_way(tmp_path):
    annotations = truth()
    annotations["annotations"].append({"image_id": 5, "category_id": 1, "bbox": [200, 100, 200, 200], "iscrowd": 1})
    report = evaluated(tmp_path, annotations=annotations)
    assert (report.metrics["AP"], report.best_f1.f1) == pytest.approx((1, 1))


def test_other_units_and_sizes(tmp_path):
    fractions = {key: replace(one, xyxy=one.xyxy / np.float32([400, 300] * 2)) for key, one in RESULTS.items()}
    assert evaluated(tmp_path, fractions, unit="normalized").metrics["AP"] == pytest.approx(AP)
    halves = {key: replace(one, xyxy=one.xyxy / 2) for key, one in RESULTS.items()}
    report = evaluated(tmp_path, halves, sizes=dict.fromkeys(SIZES, Size(200, 150)))
    assert report.metrics["AP"] == pytest.approx(AP)
    assert "200x150, not 400x300" in report.warnings[0]


def test_names_come_before_ids(tmp_path):
    report = evaluated(tmp_path, annotations=truth(categories=((7, "Cat"), (1, "dog"))), labels=Labels(("x", "cat")))
    assert report.metrics["AP"] == pytest.approx(AP)
    assert "category ids differ" in report.warnings[0]


def test_a_label_spelled_another_way_follows_the_rest(tmp_path):
    path = write_json(tmp_path / "truth.json", truth(categories=((1, "car"), (2, "motorcycle"), (3, "bus"))))
    line_up = partial(classes.line_up, GroundTruth(str(path)))
    assert line_up(Labels(("car", "motorbike", "bus")), range(3)).categories == {0: 0, 1: 1, 2: 2}
    assert line_up(Labels(("car", "cat", "dog"), (1, 2, 3)), range(3)).categories == {0: 0}


def test_class_ids_that_are_off_by_one(tmp_path):
    report = evaluated(tmp_path, ssd_results(REGULAR), ANNOTATIONS, sizes=PHOTO_SIZES)
    assert any("class c is category c+1" in warning for warning in report.warnings)


def test_frame_ids_that_do_not_line_up(tmp_path):
    assert '"d"' in evaluated(tmp_path, RESULTS | {"d": found()}).warnings[0]
    with pytest.raises(DetcliError, match=r'no frame is among.*"d".*"b"'):
        evaluated(tmp_path, {"d": found()})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda file: file.pop("annotations"), "missing required field `annotations`"),
        (lambda file: file["annotations"][1].update(bbox=[1, 2, 3]), r"annotations\[1\].bbox"),
        (lambda file: file["annotations"][1].update(image_id=77), "refers to 77"),
        (lambda file: file["images"][1].update(id=5), "two images have the id 5"),
        (lambda file: file["images"][2].update(file_name="photos/a.png"), "several images"),
        (lambda file: file["annotations"].clear(), "no object"),
    ],
)
def test_unusable_annotations(tmp_path, change, words):
    annotations = truth()
    change(annotations)
    with pytest.raises(DetcliError, match=words):
        evaluated(tmp_path, annotations=annotations)


def report_of(results, annotations=ANNOTATIONS, *options):
    return json.loads(call("eval", results, "--annotations", annotations, "--json", *options).stdout)


def summary_of(results):
    return evaluate(open_results(results), GroundTruth(str(ANNOTATIONS))).report


def test_every_kind_of_results_scores_the_same(tmp_path):
    job = ["postprocess", "--config", REGULAR, "--no-annotate", "--sizes", ANNOTATIONS]
    call(*job, "--output", tmp_path / "whole", "--format", "coco")
    for shard in ("1/2", "2/2"):
        call(*job, "--output", tmp_path / "shards", "--shard", shard)
    call("postprocess", "--config", REGULAR, "--set", "input.images=null", "--output", tmp_path / "unsized")
    (tmp_path / "bare.jsonl").write_bytes((tmp_path / "whole" / "detections.jsonl").read_bytes())
    saved = tmp_path / "windows.json"
    saved.write_bytes(codecs.BOM_UTF8 + ANNOTATIONS.read_bytes().replace(b"\n", b"\r\n"))

    whole = report_of(tmp_path / "whole", saved, "--plot", tmp_path / "curves.png")
    assert (whole["frames"], whole["warnings"]) == (5, [])
    assert whole["AP50"] > 0.7
    for other in ("shards", "unsized", "bare.jsonl", "whole/detections.coco.json"):
        report = summary_of(tmp_path / other)
        assert (report.metrics["AP"], report.warnings) == (pytest.approx(whole["AP"]), []), other
    assert len(Image.open(tmp_path / "curves.png").getcolors(1 << 24)) > 50


@pytest.mark.parametrize(
    ("config", "options", "words"),
    [(FAST, [], "low cap"), (REGULAR, ["--set", "nms.score_threshold=0.5"], "high threshold")],
)
def test_cuts_that_cost_map(tmp_path, config, options, words):
    call("postprocess", "--config", config, "--no-annotate", "--output", tmp_path, "--format", "coco", *options)
    for results in (tmp_path, tmp_path / "detections.coco.json"):  # with the run's record, and without
        warnings = [warning for warning in summary_of(results).warnings if "lowers AP" in warning]
        assert [words in warning for warning in warnings] == [True]


def test_the_letterbox_of_a_run_without_sizes_is_undone(tmp_path):
    job = ["postprocess", "--config", ROOT / "configs" / "yolox.yaml", "--no-annotate"]
    call(*job, "--output", tmp_path / "sized")
    call(*job, "--output", tmp_path / "unsized", "--set", "input.images=null")
    sized, unsized = (summary_of(tmp_path / name).metrics["AP"] for name in ("sized", "unsized"))
    assert unsized == pytest.approx(sized) != 0


@needs_cases
@pytest.mark.parametrize(("mode", "config"), [("fast", FAST), ("regular", REGULAR)])
def test_pycocotools_numbers_from_our_own_results(tmp_path, mode, config):
    case = CASES / "ssd-mobilenet-v1"
    options = ["--set", "input.images=null", "--sizes", case / "sizes.json", "--output", tmp_path]
    call("postprocess", "--config", config, case / "raw", *options)
    report = report_of(tmp_path, CASES / "coco" / "annotations.json")
    expected = case_expected("ssd-mobilenet-v1", "coco_metrics.json")[f"coco_results_{mode}.json"]
    assert {name: report[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert (len(expected), report["frames"], report["frames_run"]) == (12, 64, 69)
    assert np.mean([one["AP"] for one in report["classes"]]) == pytest.approx(expected["AP"], abs=1e-4)


def test_min_ap_is_a_gate(tmp_path):
    annotations = write_json(tmp_path / "truth.json", truth())
    question = ["eval", write_lines(tmp_path / "results.jsonl", RESULTS, SIZES), "--annotations", annotations]
    call(*question)
    assert "lack 1 of the 3 annotated images" in call(*question, "--min-ap", 0, status=1).stderr
    call(*question, "--subset", "--all-images", status=2)
    question.append("--subset")
    call(*question, "--min-ap", 0.834)
    assert "the box AP is 0.8349; the limit is 0.835" in call(*question, "--min-ap", 0.835, status=1).stderr
    assert "no mask AP" in call(*question, "--min-mask-ap", 0, status=1).stderr
    call(*question, "--min-ap", 35, status=2)  # not a percentage
    # With the third image's object missed, precision is 1 for 34 points of recall, and 2/3 for 33.
    report = json.loads(call(*question[:-1], "--all-images", "--min-ap", 0.8, "--json", status=1).stdout)
    assert (report["AP"], report["frames"], len(report["failures"])) == (pytest.approx(56 / 101), 3, 1)
    question[1] = write_lines(tmp_path / "perfect.jsonl", {"b": RESULTS["b"]}, SIZES)
    call(*question, "--min-ap", 1)


def test_frames_that_failed_do_not_pass_the_gate(tmp_path):
    dump = shutil.copytree(ROOT / "sample_data" / "ssd", tmp_path / "dump")
    (dump / "rocket.scores.npy").write_bytes(b"broken")
    call("postprocess", "--config", FAST, dump, "--no-annotate", "--output", tmp_path / "results", status=1)
    question = ["eval", tmp_path / "results", "--annotations", ANNOTATIONS]
    call(*question)
    assert "1 frame that failed" in call(*question, "--min-ap", 0.1, status=1).stderr
    call(*question, "--min-ap", 0.1, "--subset", status=1)
    call(*question, "--min-ap", 0.1, "--all-images")
