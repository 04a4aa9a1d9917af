"""`compare --gallery` and `eval --gallery`, in Chromium and in Firefox."""

import json

import pytest
from PIL import Image
from selenium.webdriver import Keys

from tests.support import call
from tests.support.browsers import PHONE

SIZE = (400, 300)
LEFT, MIDDLE, RIGHT = [20, 100, 120, 200], [150, 100, 250, 200], [280, 100, 380, 200]


def write_lines(path, frames):
    """Each frame is a list of (box, score, other fields)."""
    with path.open("w") as file:
        for frame_id, rows in frames.items():
            found = [{"box": box, "score": score, "class_id": 1, "label": "cat", **more} for box, score, more in rows]
            line = {"id": frame_id, "width": 400, "height": 300, "unit": "pixels", "detections": found}
            print(json.dumps(line), file=file)
    return path


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for name in ("same", "off"):
        Image.new("RGB", SIZE, "grey").save(folder / f"{name}.jpg")
    return folder


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder, same = tmp_path_factory.mktemp("sets"), [(LEFT, 0.2, {})]
    a = {"same": same, "off": [(LEFT, 0.9, {}), (MIDDLE, 0.62, {})], "alone": same}
    b = {"same": same, "off": [(RIGHT, 0.8, {}), (MIDDLE, 0.6, {})]}
    return write_lines(folder / "a.jsonl", a), write_lines(folder / "b.jsonl", b)


def along_the_top(page, box, picture="#panes .picture"):
    """Return the share of a box's top edge that has a line."""
    points = [(box[0] + 20 + step, box[1]) for step in range(60)]
    return sum(alpha > 0 for *_, alpha in page.ink(points, SIZE, picture)) / len(points)


def test_compare_shows_the_worst_first_and_tells_kinds_apart_without_colour(page, sets, photos, tmp_path):
    told = call("compare", *sets, "--gallery", tmp_path, "--images", photos, status=1).stdout
    assert "2 matched (1 exactly), 2 lost (only in A), 1 new" in told
    assert str(sets[0].parent) not in (tmp_path / "index.html").read_text("utf-8")
    page.open(tmp_path, "#tags=0")
    assert page.texts(".name") == ["off", "alone", "same"]
    assert page.texts("#views button") == ["All 3", "Different 1", "Alike 1", "Not in both 1"]
    assert page.texts("#kinds button") == ["\u2212lost 2", "+new 1", "=matched 2"]  # as the report has them
    assert page.texts(".chips")[1] == "only in A\u22121 lost"
    page.type("#score-number", "0.61")  # between the two scores of a pair
    assert page.texts("#kinds .count") == ["2", "1", "0"]
    page.click("#kinds .new")
    page.type("#score-number", "0.91")
    assert page.texts("#views .count") == ["3", "0", "2", "1"]

    page.open(tmp_path, "#frame=off&tags=0")
    page.wait("document.querySelector('.pane img').naturalWidth === 400")
    rows = [["\u2212cat", "0.900", "\u2013"], ["+cat", "\u2013", "0.800"], ["=cat", "0.620", "0.600"]]
    assert page.texts("#rows td:not(.box)") == [cell for row in rows for cell in row]
    assert 0.4 < along_the_top(page, LEFT) < 0.9 < along_the_top(page, RIGHT)  # dashed, and unbroken
    page.click("#apart")
    for pane, expected in ((":first-child", [True, True, False]), (":last-child", [False, True, True])):
        assert [along_the_top(page, box, f".pane{pane} .picture") > 0 for box in (LEFT, MIDDLE, RIGHT)] == expected

    page.open(tmp_path, "#frame=off&apart=1", PHONE)
    assert page.js("document.documentElement.scrollWidth") <= PHONE[0]
    _, top, _, bottom = page.rectangle(".pane .photo")
    assert bottom - top > 110


@pytest.mark.parametrize(
    ("gate", "different"),
    [("--exact", ["label", "score"]), ("--max-score-error=0.05", ["score"])],
    ids=["exact", "limit"],
)
def test_a_pair_that_fails_the_gate_makes_its_frame_different(page, tmp_path, gate, different):
    same = [(LEFT, 0.9, {}), (RIGHT, 0.5, {})]
    b = {"same": same, "score": [(LEFT, 0.8, {}), same[1]], "label": [(LEFT, 0.9, {"label": "dog"})]}
    a = write_lines(tmp_path / "a.jsonl", b | {"score": same, "label": same[:1]})
    call("compare", a, write_lines(tmp_path / "b.jsonl", b), gate, "--gallery", tmp_path / "shown", status=1)
    page.open(tmp_path / "shown", "#show=found")
    assert sorted(page.texts(".name")) == different
    assert page.texts("#kinds .changed") == [f"\u2260past a limit {len(different)}"]
    assert page.texts("#kinds .matched") == [f"=within limits {5 - len(different)}"]


def test_eval_shows_what_is_missed_and_false_at_each_threshold(page, photos, tmp_path):
    def annotation(image, box, crowd=0):
        x1, y1, x2, y2 = box
        shapes = {"bbox": [x1, y1, x2 - x1, y2 - y1], "segmentation": [[x1, y1, x2, y1, x1, y2]]}
        return {"image_id": image, "category_id": 7, "iscrowd": crowd, **shapes}

    images = [
        {"id": at, "file_name": name, "width": 400, "height": 300} for at, name in enumerate(["x", "same", "off"])
    ]
    objects = [annotation(0, LEFT), annotation(2, LEFT), annotation(1, LEFT), annotation(2, MIDDLE)]
    truth = {"images": images, "annotations": [*objects, annotation(1, RIGHT, 1)]}
    (tmp_path / "truth.json").write_text(json.dumps(truth | {"categories": [{"id": 7, "name": "cat"}]}))
    mask = {"mask": {"size": [300, 400], "counts": [0, 1, 119_999]}}
    frames = {"same": [(LEFT, 0.9, mask), (RIGHT, 0.9, mask)], "off": [(RIGHT, 0.8, mask), (MIDDLE, 0.6, mask)]}
    results = write_lines(tmp_path / "results.jsonl", frames)
    options = "--annotations", tmp_path / "truth.json", "--images", photos
    call("eval", results, *options, "--gallery", tmp_path / "out")

    page.open(tmp_path / "out")  # F1 is 1/2 from 0.9, 2/5 from 0.8, and 2/3 from 0.6
    assert page.texts(".name") == ["off", "same"]
    assert page.texts("#kinds button") == ["\u2212missed 1", "+false 1", "=correct 2", "~ignored 2"]
    assert "precision 0.667 · recall 0.667" in page.texts("#summary")[0]
    page.type("#score-number", "0.85")
    assert page.texts("#kinds .count") == ["2", "0", "1", "2"]
    page.click(".card")
    page.expect("#rows td:not(.box)", ["\u2212cat", "0.600", "\u2212cat", "\u2013"])
    assert [alpha > 0 for *_, alpha in page.ink([(40, 130), (100, 180)], SIZE)] == [True, False]  # its triangle


def test_eval_opens_with_the_reports_numbers_and_ranks_by_what_is_in_view(page, tmp_path):
    """b/1 misses two cats and a/1 a dog. c/1 failed, and two images are named d/1."""
    names = ["a/1.jpg", "b/1.jpg", "c/1.jpg", "d/1.jpg", "d/1.png"]
    images = [{"id": at, "file_name": name, "width": 400, "height": 300} for at, name in enumerate(names)]
    objects = [(0, 1, 20), (0, 2, 150), (1, 1, 20), (1, 1, 150), (1, 1, 280)]
    annotations = [{"image_id": at, "category_id": kind, "bbox": [x, 100, 100, 100]} for at, kind, x in objects]
    categories = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    truth = tmp_path / "truth.json"
    truth.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    frames = {"a/1": [(LEFT, 0.9, {}), (RIGHT, 0.6002, {})], "b/1": [(LEFT, 0.6007, {})], "c/1": []}
    results = write_lines(tmp_path / "results.jsonl", frames)
    (tmp_path / "photos/c").mkdir(parents=True)
    (tmp_path / "photos/c/1.jpg").write_bytes(b"damaged")
    options = "--annotations", truth, "--all-images", "--images", tmp_path / "photos"
    told = call("eval", results, *options, "--gallery", tmp_path / "out")
    assert "(precision 1.000, recall 0.400)" in told.stdout
    assert "The frame is left out" in told.stderr

    page.open(tmp_path / "out")
    assert "precision 1.000 · recall 0.400" in page.texts("#summary")[0]
    assert page.texts(".name") == ["b/1", "a/1", "c/1", "d/1", "d/1"]
    page.click("#kinds .lost")
    assert page.texts("#views button") == ["All 5", "With mistakes 0", "No mistakes 3"]
    page.click("#kinds .lost")
    page.click("#class-list li:last-child .only")  # dog
    page.click("#views .all")
    assert page.texts(".name")[:2] == ["a/1", "b/1"]
    page.click("#all-classes")
    page.click(".card")
    for place, name in enumerate(["b/1", "a/1", "c/1", "d/1", "d/1"], 1):
        page.expect("#frame-id, #position", [name, f"{place} of 5"])
        page.press(Keys.RIGHT)
    page.expect("#next:disabled", ["\u203a"])


def test_coco_results_find_their_photos_by_number(page, tmp_path):
    for name, x in (("a", 20), ("b", 280)):
        rows = [{"image_id": at, "category_id": 1, "bbox": [x, 100, 100, 100], "score": 0.9} for at in (9, 25)]
        (tmp_path / f"{name}.json").write_text(json.dumps(rows))
    (photos := tmp_path / "photos").mkdir()
    for name in ("0009", "025", "0025"):
        Image.new("RGB", SIZE).save(photos / f"{name}.jpg")
    command = "compare", tmp_path / "a.json", tmp_path / "b.json", "--gallery", tmp_path / "out"
    assert "--images" in call(*command, status=1).stderr
    told = call(*command, "--overwrite", "--images", photos, status=1).stderr
    assert 'no readable photo for 1 frame, such as "25". If image ids' in told
    page.open(tmp_path / "out", "#frame=0009")
    page.wait("document.querySelector('.pane img').naturalWidth === 400")


def test_the_folder_is_guarded_and_missing_photos_are_told(sets, tmp_path):
    command = "compare", *sets, "--gallery", tmp_path / "out"
    assert "no photos" in call(*command, status=1).stderr
    assert "--overwrite" in call(*command, status=2).stderr
    (tmp_path / "off.jpg").write_bytes(b"damaged")
    Image.new("RGB", SIZE).save(tmp_path / "same.png")
    options = "--overwrite", "--images", tmp_path
    assert 'no readable photo for 2 frames, such as "off"' in call(*command, *options, status=1).stderr
    assert "is an input" in call(*command, "--overwrite", "--images", tmp_path / "out/gallery-photos", status=2).stderr
