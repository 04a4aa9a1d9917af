"""Results as labels. Each is read back by pycocotools or held to values worked by hand, and then scored by eval."""

import json
import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from msgspec.structs import replace
from PIL import Image

from detcli import Size
from detcli.core.geometry.rotated import hull
from detcli.core.masks import Masks
from detcli.readers.labels.labels import Labels

from tests.support import SAMPLES, call
from tests.support.questions import found, write_lines

pytest.importorskip("hotcoco")

FORMATS = ["coco-dataset", "yolo-dataset", "voc", "cvat"]
ODD_NAME = "12 & é" if os.name == "nt" else "12:30 <é>"
SIZES = dict.fromkeys(["a/1", "b/1", ODD_NAME, "empty"], Size(40, 20))
LABELS = Labels(("no", None, 'R & "D" <1>: #'))
BOXES = found([4, 2, 14, 12, 0.9, 0], [20.5, 5.25, 23, 8, 0.8, 2])


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in SIZES:
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 20)).save(f"photos/{name}.{'gif' if name == 'empty' else 'png'}")


def with_shapes(kind, seed):
    random = np.random.default_rng(seed)
    if kind == "masks":  # noise has holes, separate pieces and pixels that touch at a corner
        return replace(BOXES, masks=Masks.from_dense(random.random((2, 20, 40)) < [[[0.6]], [[0.05]]]))
    if kind == "keypoints":
        points = random.uniform(0, 1, (2, 3, 3)) * [40, 20, 0] + [[0, 0, 0.9], [0, 0, 0.2], [0, 0, 0.5]]
        return replace(BOXES, keypoints=points.astype(np.float32))
    rotated = np.float32([[10, 10, 12, 3, random.uniform(-3, 3)], [30, 9, 2, 8, 1]])
    return replace(BOXES, rotated=rotated, xyxy=hull(rotated)) if kind == "rotated" else BOXES


def exported(format, kind="boxes", output="out", labels=LABELS):
    frames = {name: found() if name == "empty" else with_shapes(kind, at) for at, name in enumerate(SIZES)}
    write_lines(Path("results.jsonl"), frames, SIZES, labels=labels)
    return frames, call("export", "results.jsonl", "-f", format, "-o", output, "--images", "photos")


@pytest.mark.parametrize("kind", ["boxes", "masks", "keypoints", "rotated"])
@pytest.mark.parametrize("format", FORMATS)
def test_a_run_scores_1_against_its_own_labels(format, kind):
    _, done = exported(format, kind)
    is_lost = format == "voc" and kind != "boxes"
    assert ("only upright boxes" in done.stderr, "no photo" in done.stderr) == (is_lost, False)
    limit = {"masks": "--min-mask-ap", "keypoints": "--min-keypoint-ap"}.get(None if is_lost else kind, "--min-ap")
    report = json.loads(call("eval", "results.jsonl", "--annotations", "out", limit, 1, "--json").stdout)
    assert (report["frames"], report["detections"]) == (4, 6)
    assert report["box_metric"] == ("box" if kind != "rotated" else "upright box" if is_lost else "rotated box")


@pytest.mark.parametrize("format", FORMATS)
def test_results_without_labels_or_photos(format):
    write_lines(Path("results.jsonl"), {"007": BOXES, "7": BOXES[1]}, dict.fromkeys(["007", "7"], Size(40, 20)))
    assert "--images" in call("export", "results.jsonl", "-f", format, "-o", "out").stderr
    call("eval", "results.jsonl", "--annotations", "out", "--min-ap", 1)


def test_pycocotools_gives_the_masks_back():
    frames, _ = exported("coco-dataset", "masks", "labels.json")
    coco = pytest.importorskip("pycocotools.coco").COCO("labels.json")
    assert [image["file_name"] for image in coco.imgs.values()] == [
        "a/1.png",
        "b/1.png",
        f"{ODD_NAME}.png",
        "empty.gif",
    ]
    assert {one["id"]: one["name"] for one in coco.cats.values()} == {0: "no", 2: LABELS.names[2]}
    for image, detections in zip(coco.imgs, list(frames.values())[:3], strict=False):
        assert np.array_equal([coco.annToMask(one) for one in coco.imgToAnns[image]], detections.masks.dense())


def test_the_files_of_a_yolo_data_set():
    frames, _ = exported("yolo-dataset", "keypoints")
    names = {0: "no", 1: "class_1", 2: LABELS.names[2]}
    settings = yaml.safe_load(Path("out/data.yaml").read_text("utf-8"))
    assert settings == {"train": "images", "val": "images", "kpt_shape": [3, 3], "names": names}
    first, _, third = frames["b/1"].keypoints[0, :, :2] / (40, 20)
    expected = [0, 9 / 40, 7 / 20, 0.25, 0.5, *first, 2, 0, 0, 0, *third, 2]
    assert np.loadtxt("out/labels/b/1.txt")[0] == pytest.approx(expected)
    assert Path("out/images/b/1.png").read_bytes() == Path("photos/b/1.png").read_bytes()
    assert (Path("out/labels/empty.txt").read_text(), Image.open("out/images/empty.png").format) == ("", "PNG")


def test_voc_counts_from_1_and_cvat_from_0():
    exported("voc")
    first, second = ElementTree.parse("out/Annotations/a/1.xml").iterfind("object")
    assert ([float(side.text) for side in first.find("bndbox")], second.findtext("name")) == (
        [5, 3, 14, 12],
        LABELS.names[2],
    )
    box = ElementTree.fromstring(exported("cvat", "rotated", "-")[1].stdout).findall("image/box")[1]
    values = [float(box.get(name)) for name in ("xtl", "ytl", "xbr", "ybr", "rotation")]
    assert (values, box.get("label")) == (pytest.approx([29, 5, 31, 13, 57.29578]), LABELS.names[2])


def test_boxes_that_are_not_on_the_photos_are_refused():
    call("postprocess", "-c", "ssd-mobilenet-v1", SAMPLES / "ssd", "-o", "run")
    assert "network's input" in call("export", "run", "-f", "voc", "-o", "out", status=2).stderr
    call("export", "run", "-f", "voc", "-o", "out", "--images", SAMPLES / "photos")
    assert ElementTree.parse("out/Annotations/coffee.xml").findtext("size/width") == "600"
    write_lines(Path("results.jsonl"), {"empty": BOXES}, {"empty": Size(20, 40)})
    assert "is 40x20" in call("export", "results.jsonl", "-f", "cvat", "-o", "x", "--images", "photos", status=2).stderr
    assert not Path("x").exists()


def test_an_export_never_replaces_its_own_photos():
    exported("yolo-dataset")
    call("export", "results.jsonl", "-f", "yolo-dataset", "-o", "out", "--images", "photos", "--overwrite")
    write_lines(Path("results.jsonl"), {"empty": BOXES}, SIZES)
    for source in (["--images", "out/images"], ["--sizes", "out"]):
        call("export", "results.jsonl", "-f", "yolo-dataset", "-o", "out", *source, "--overwrite", status=2)
    assert Path("out/labels/empty.txt").read_text() == ""
