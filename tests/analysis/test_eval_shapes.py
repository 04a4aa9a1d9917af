"""Mask AP and keypoint AP, against pycocotools."""

import json

import numpy as np
import pytest

from tests.support import call
from tests.support.questions import write_json

pytest.importorskip("hotcoco")
coco_masks = pytest.importorskip("pycocotools.mask")

HEIGHT, WIDTH = 180, 240


def code(polygon):
    counts = coco_masks.merge(coco_masks.frPyObjects([polygon], HEIGHT, WIDTH))["counts"].decode()
    return {"size": [HEIGHT, WIDTH], "counts": counts}


def shape(centre, offsets, visibility):
    """An object whose keypoints are the corners of its outline. Quarters of a pixel are exact in float32."""
    points = np.round((centre + offsets) * 4) / 4
    return {
        "bbox": [*points.min(axis=0) - 2, *np.ptp(points, axis=0) + 4],
        "segmentation": [points.ravel().tolist()],
        "keypoints": np.column_stack([points, visibility]).ravel().tolist(),
    }


def scene(count=17):
    """Return annotations with all sizes, crowds and unmarked keypoints, and detections that fit them more or less."""
    random, annotations, results = np.random.default_rng(0), [], []
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    for number in range(1, 61):
        ids = {"image_id": number % 8 + 1, "category_id": int(random.choice([1, 3]))}
        centre, radius = random.uniform([60, 60], [180, 120]), random.choice([12, 18, 40, 56, 70])
        offsets = np.column_stack([np.cos(angles), np.sin(angles)]) * radius * random.uniform(0.7, 1, (count, 1))
        visibility = random.integers(0, 3, count) * (number % 10 > 0)
        one = shape(centre, offsets, visibility) | ids | {"id": number, "iscrowd": int(number % 13 == 0)}
        mask = code(one["segmentation"][0])
        one |= {"area": float(coco_masks.area(mask)), "num_keypoints": int((visibility > 0).sum())}
        annotations.append(one | {"segmentation": mask} if one["iscrowd"] else one)
        for _ in range(random.integers(3)):
            noise = random.normal(0, radius * random.uniform(0, 0.2), (count + 1, 2))
            found = shape(centre + noise[0], offsets + noise[1:], np.ones(count))
            score = int(random.integers(1, 64)) / 64
            results.append(found | ids | {"segmentation": code(found["segmentation"][0]), "score": score})
    images = [{"id": at, "file_name": f"{at}.jpg", "width": WIDTH, "height": HEIGHT} for at in range(1, 9)]
    categories = [{"id": 1, "name": "cat"}, {"id": 3, "name": "dog"}]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}, results


def pycocotools_run(truth, results, kind, sigmas=None):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    coco = COCO(truth)
    run = COCOeval(coco, coco.loadRes(str(results)), kind)
    if sigmas:
        run.params.kpt_oks_sigmas = np.array(sigmas)
    run.evaluate()
    run.accumulate()
    run.summarize()
    return run


def written(tmp_path, truth, results, without=()):
    results = [{name: one[name] for name in one.keys() - set(without)} for one in results]
    return write_json(tmp_path / "truth.json", truth), write_json(tmp_path / "results.json", results)


def evaluate(files, *options, status=0):
    return call("eval", files[1], "--annotations", files[0], *options, status=status)


@pytest.mark.parametrize(
    ("name", "kind", "without"),
    [
        ("mask", "segm", []),
        ("mask", "segm", ["bbox", "keypoints"]),
        ("keypoint", "keypoints", []),
        ("keypoint", "keypoints", ["bbox", "segmentation"]),
    ],
)
def test_every_number_is_pycocotools(tmp_path, name, kind, without):
    files = written(tmp_path, *scene(), without)
    report, expected = json.loads(evaluate(files, "--json").stdout), pycocotools_run(*files, kind)
    assert 0.1 < expected.stats[0] < 0.9
    assert list(report[f"{name}s"].values()) == pytest.approx(expected.stats.tolist(), abs=1e-9)
    by_class = expected.eval["precision"][..., 0, -1].mean(axis=(0, 1)).tolist()
    assert [one[f"{name}_AP"] for one in report["classes"]] == pytest.approx(by_class, abs=1e-9)
    assert f"{name.title()} AP" in evaluate(files, f"--min-{name}-ap", expected.stats[0] - 0.001).stdout
    evaluate(files, f"--min-{name}-ap", expected.stats[0] + 0.001, status=1)


@pytest.mark.parametrize(("option", "sigmas"), [(None, [0.2] * 5), ("0.1", [0.1] * 5), (".1,.2,.05,.1,.3",) * 2])
def test_other_keypoints_than_cocos(tmp_path, option, sigmas):
    files = written(tmp_path, *scene(5))
    sigmas = list(map(float, sigmas.split(","))) if isinstance(sigmas, str) else sigmas
    report = json.loads(evaluate(files, "--json", *(["--keypoint-sigmas", option] if option else [])).stdout)
    expected = pycocotools_run(*files, "keypoints", sigmas).stats.tolist()
    assert list(report["keypoints"].values()) == pytest.approx(expected, abs=1e-9)
    assert any("--keypoint-sigmas" in warning for warning in report["warnings"]) == (option is None)


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        (lambda one: one.update(segmentation=[]), 0, "1 of 60 annotations have no segmentation"),
        (lambda one: one.update(keypoints=[1, 2, 2]), 0, "detections have 17 keypoints and annotations have 1 or 17"),
        (lambda one: one.update(segmentation=[[0, 0, 1e12, 0, 5, 5]]), 2, "annotations[0] cannot be read"),
        (lambda one: one.update(segmentation={"size": [2, 2], "counts": [4]}), 2, "its image is 240x180"),
        (lambda one: one.update(segmentation={"size": [180, 240], "counts": [4]}), 2, "do not add up"),
        (lambda one: one.update(segmentation=[[1, 2, 3]]), 2, "three points"),
    ],
)
def test_annotations_that_do_not_fit(tmp_path, change, status, words):
    truth, results = scene()
    change(truth["annotations"][0])
    assert words in evaluate(written(tmp_path, truth, results), status=status).stderr


def test_images_without_a_size_take_that_of_the_masks(tmp_path):
    truth, results = scene()
    expected = pycocotools_run(*written(tmp_path, truth, results), "segm").stats[0]
    truth["images"] = [{"id": image["id"]} for image in truth["images"]]
    assert json.loads(evaluate(written(tmp_path, truth, results), "--json").stdout)["masks"]["AP"] == pytest.approx(
        expected
    )


def test_masks_of_another_size_are_refused(tmp_path):
    truth, results = scene()
    truth["images"][0]["width"] = 480
    assert "masks.size=photo" in evaluate(written(tmp_path, truth, results), status=2).stderr


def ship(degrees):
    """Return a 200 x 20 box around (300, 200): as a detection, and as the corners of a polygon."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    corners = np.array([(-100, -10), (100, -10), (100, 10), (-100, 10)]) @ [[cos, sin], [-sin, cos]] + (300, 200)
    box = {"image_id": 1, "category_id": 1, "bbox": [*corners.min(axis=0), *np.ptp(corners, axis=0)]}
    return box | {"rotated": [300, 200, 200, 20, np.radians(degrees)]}, corners.ravel().tolist()


def ship_files(tmp_path, annotations, results):
    image = {"id": 1, "file_name": "a.jpg", "width": 640, "height": 480}
    truth = {"images": [image], "categories": [{"id": 1, "name": "ship"}], "annotations": annotations}
    return written(tmp_path, truth, [one | {"score": 0.9} for one in results])


SHIP, CORNERS = ship(45)


@pytest.mark.parametrize(
    "fields",
    [
        {"segmentation": [CORNERS]},
        {"segmentation": [[*CORNERS[4:], 300, 200], [*CORNERS[:4], 301, 201]]},
        {"rotated": SHIP["rotated"]},
        {"obb": [300, 200, 20, 200, -np.pi / 4]},
        {"bbox": [200, 190, 200, 20], "attributes": {"occluded": False, "rotation": 45.0}},
    ],
)
def test_rotated_boxes_are_scored_by_their_own_overlap(tmp_path, fields):
    annotation = {"image_id": 1, "category_id": 1, "bbox": SHIP["bbox"]} | fields
    # Moved 60 pixels along its length, the ship overlaps itself by 140 / 260, which passes one threshold of ten.
    moved = SHIP | {"rotated": [300 + 60 * 0.5**0.5, 200 + 60 * 0.5**0.5, *SHIP["rotated"][2:]]}
    for detection, ap, f1 in (SHIP, 1, 1), (moved, 0.1, 1), (ship(-45)[0], 0, 0):
        report = json.loads(evaluate(ship_files(tmp_path, [annotation], [detection]), "--json").stdout)
        assert (report["box_metric"], report["AP"], report["best_f1"]["f1"]) == ("rotated box", pytest.approx(ap), f1)


def test_against_upright_annotations_the_metric_is_named_upright(tmp_path):
    files = ship_files(tmp_path, [{"image_id": 1, "category_id": 1, "bbox": SHIP["bbox"]}], [ship(-45)[0]])
    assert "upright AP         1.000" in evaluate(files).stdout
    assert json.loads(evaluate(files, "--json").stdout)["box_metric"] == "upright box"


def test_only_cocos_own_metrics_stop_at_100_detections(tmp_path):
    boxes = [{"image_id": 1, "category_id": 1, "bbox": [4 * at, 0, 2, 2]} for at in range(125)]
    report = json.loads(evaluate(ship_files(tmp_path, boxes, boxes), "--json").stdout)
    assert (report["AP"], report["AR100"]) == pytest.approx((81 / 101, 0.8))
    assert "cannot reach 1" in report["warnings"][0]
    turned = [box | {"rotated": [box["bbox"][0], 0, 2, 1, 0.5]} for box in boxes]
    report = json.loads(evaluate(ship_files(tmp_path, turned, turned), "--json").stdout)
    assert (report["AP"], report["AR100"], report["best_f1"]["f1"]) == pytest.approx((1, 0.8, 1))
