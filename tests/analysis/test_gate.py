"""What `compare` must fail, and what it must pass."""

import copy
import json

import numpy as np
import pytest
from PIL import Image

from detcli import Size
from detcli.core.geometry.rotated import hull
from detcli.core.masks import Masks

from tests.support import ROOT, call


def detection(box, score, class_id, **others):
    label = ["cat", "dog", "giraffe"][class_id]
    points = [[box[0] + 5, box[1] + 7, 0.75], [box[2] - 3, box[3] - 2, 0.25]]
    return {"box": box, "score": score, "class_id": class_id, "label": label, "keypoints": points} | others


def frame(name, *detections):
    return {"id": name, "width": 640, "height": 480, "unit": "pixels", "detections": list(detections)}


# Equal scores, one box in two classes, one box twice with other keypoints, and a frame without detections.
FRAMES = [
    frame(
        "one",
        detection([100, 50, 300, 200], 0.9, 0),
        detection([100, 50, 300, 200], 0.9, 1),
        detection([400, 250, 500, 400], 0.9, 0),
        detection([10, 300, 90, 420], 0.5, 1),
        detection([10, 300, 90, 420], 0.5, 1, keypoints=[[50, 350, 0.5], [60, 360, 0.5]]),
        detection([200, 300, 260, 330], 0.25, 0),
    ),
    frame("two", detection([30, 40, 130, 240], 0.75, 2), detection([330, 40, 430, 240], 0.6, 2)),
    frame("empty"),
]


@pytest.fixture
def gate(tmp_path):
    """Compare the frames with a changed copy, in both directions, and return the first report."""

    def compare(change, *options, status, frames=FRAMES):
        changed, paths = copy.deepcopy(frames), [tmp_path / "a.jsonl", tmp_path / "b.jsonl"]
        change(changed)
        for path, lines in zip(paths, (frames, changed), strict=True):
            path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        call("compare", *paths[::-1], *options, status=status)
        return call("compare", *paths, *options, status=status)

    return compare


def every(change):
    return lambda frames: [change(one) for line in frames for one in line["detections"]]


def first(**fields):
    return lambda frames: frames[0]["detections"][0].update(fields)


def weakest(frames):
    return frames[0]["detections"][-1]


def moved_points(by):
    return every(lambda one: one.update(keypoints=np.add(one["keypoints"], by).tolist()))


def scaled_scores(by):
    return every(lambda one: one.update(score=one["score"] * by))


def in_fractions(frames):
    for line in frames:
        line["unit"] = "normalized"
        for one in line["detections"]:
            one["box"] = np.divide(one["box"], [640, 480] * 2).tolist()
            one["keypoints"] = np.divide(one["keypoints"], [640, 480, 1]).tolist()


DIFFERENT = {
    "scores": (scaled_scores(0.75), "its score off by 0.225"),
    "one score": (first(score=0.90002), "its score off by 2"),
    "one edge": (first(box=[100, 50, 300.02, 200]), "its box off by 0.02"),
    "flipped corners": (first(box=[300, 200, 100, 50]), "its box off by 200"),
    "keypoints": (moved_points([70, 0, 0]), "a keypoint off by"),
    "keypoints, slightly": (moved_points([0, 0.02, 0]), "a keypoint off by 0.02"),
    "visibility": (moved_points([0, 0, 0.001]), "visibility off by 0.001"),
    "no keypoints": (every(lambda one: one.pop("keypoints")), "A has 2 keypoints and B has no keypoints"),
    "fewer keypoints": (every(lambda one: one["keypoints"].pop()), "B has 1 keypoints"),
    "no visibility": (every(lambda one: [point.pop() for point in one["keypoints"]]), "no keypoint visibility"),
    "every label": (every(lambda one: one.update(label=one["label"][::-1])), 'is "cat" in A and "tac" in B'),
    "one label of several": (first(label="lynx"), '"lynx" in B'),
    "one label missing": (first(label=None), "unlabelled in B"),
    "class": (first(class_id=2, label="giraffe"), "cat (score 0.9) is only in A"),
    "a duplicate": (lambda frames: frames[0]["detections"].append(weakest(frames)), "cat (score 0.25) is only in B"),
    "the weakest box": (lambda frames: frames[0]["detections"].pop(), "cat (score 0.25) is only in A"),
    "a box in an empty frame": (lambda frames: frames[2]["detections"].append(weakest(frames)), 'In "empty"'),
    "an empty frame missing": (lambda frames: frames.pop(), '"empty" is only in A'),
    "an empty frame more": (lambda frames: frames.append(frame("more")), '"more" is only in B'),
    "the photo's size": (lambda frames: frames[2].update(width=320), "640x480 in A and 320x480 in B"),
}
SAME = {
    "a copy": lambda frames: None,
    "another order": lambda frames: [frames.reverse(), *(line["detections"].reverse() for line in frames)],
    "at the limits": first(box=[100.01, 49.99, 300.01, 199.99], score=0.90001),
    "keypoints at the limits": moved_points([0.01, -0.01, 1e-5]),
    "anchors": every(lambda one: one.update(anchor=7)),
    "fractions": in_fractions,
}


@pytest.mark.parametrize(("change", "words"), DIFFERENT.values(), ids=DIFFERENT)
def test_exact_fails_and_says_why(gate, change, words):
    verdict = gate(change, "--exact", status=1).stdout.partition("\n\n")[0]
    assert verdict.startswith("A and B differ")
    assert words in verdict


@pytest.mark.parametrize("change", SAME.values(), ids=SAME)
def test_exact_passes(gate, change):
    assert "8 matched (8 exactly)" in gate(change, "--exact", status=0).stdout


def test_exact_finds_the_pairing_where_the_nearest_boxes_are_not_partners(gate):
    def boxes(*lefts):
        return [detection([left, 0, 50, 50], 0.5, 0, keypoints=None) for left in lefts]

    frames = [frame("one", *boxes(1, 1.008))]
    gate(lambda lines: lines[0].update(detections=boxes(1.008, 1.016)), "--exact", status=0, frames=frames)
    gate(lambda lines: lines[0].update(detections=boxes(1.015, 1.016)), "--exact", status=1, frames=frames)


def test_a_side_without_any_labels_goes_by_class_id(gate):
    assert "B has no labels" in gate(every(lambda one: one.pop("label")), "--exact", status=0).stderr


def test_what_cannot_be_compared_never_passes(gate):
    gate(lambda _: None, "--exact", status=1, frames=[frame("empty")])
    assert "no frames" in gate(lambda frames: frames.clear(), "--exact", status=2).stderr
    assert "twice" in gate(lambda frames: frames.append(frames[0]), "--exact", status=2).stderr
    for value in (float("nan"), "nan", 1e39):
        gate(first(score=value), "--exact", status=2)


def test_unusable_limits(gate):
    assert "--min-match" in gate(first(), "--exact", "--min-match", 0.5, status=2).stderr
    assert "NaN" in gate(first(), "--max-score-error", "nan", status=2).stderr


@pytest.mark.parametrize(
    ("change", "flag", "passes", "fails", "words"),
    [
        (scaled_scores(0.75), "--max-score-error", 0.23, 0.22, 'a score is off by 0.225 in "one"'),
        (first(score=0.4), "--max-score-error", 0.51, 0.49, "a score is off by 0.5"),  # too far off to be a match
        (first(box=[100, 50, 300, 206]), "--max-box-error", 6, 5.9, "a box is off by 6"),
        (moved_points([3, 4, 0]), "--max-keypoint-error", 5, 4.9, "a keypoint is off by 5"),
        (lambda frames: frames[1]["detections"].pop(), "--min-class-match", 0.5, 0.51, "50% of the giraffe boxes"),
        (lambda frames: frames[1]["detections"].clear(), "--min-class-match", 0, 0.01, "0% of the giraffe boxes"),
    ],
)
def test_each_limit_for_a_quantised_model(gate, change, flag, passes, fails, words):
    frames = copy.deepcopy(FRAMES)
    del frames[0]["detections"][4]
    gate(change, "--min-match", 0.7, flag, passes, status=0, frames=frames)
    assert words in gate(change, "--min-match", 0.7, flag, fails, status=1, frames=frames).stdout


def test_a_keypoint_limit_needs_keypoints_on_both_sides(gate):
    without = every(lambda one: one.pop("keypoints"))
    assert "B has no keypoints" in gate(without, status=0).stderr
    assert "B has no keypoints" in gate(without, "--max-keypoint-error", 99, status=1).stdout


@pytest.mark.parametrize("limit", [("--max-keypoint-error", 99), ("--min-mask-iou", 0)])
def test_a_limit_on_a_column_that_neither_set_has_fails(gate, limit):
    frames = [frame("one", detection([100, 50, 300, 200], 0.9, 0, keypoints=None))]
    assert f"nothing shows that {limit[0]} is kept" in gate(first(), *limit, status=1, frames=frames).stdout


def test_scores_keypoints_and_classes_are_always_reported(gate):
    def change(frames):
        frames[1]["detections"].clear()
        first(score=0.8, keypoints=[[105, 127, 0.75], [297, 198, 0.25]])(frames)

    report = json.loads(gate(change, "--json", status=1).stdout)
    assert (report["score_error"]["max"], report["keypoint_error"]["max"]) == pytest.approx((0.1, 70))
    assert [(one["label"], one["match_rate"]) for one in report["classes"]] == [("giraffe", 0), ("cat", 1), ("dog", 1)]
    text = gate(change, status=1).stdout
    assert "the worst: giraffe 0%" in text
    assert "largest 70 (pixels)" in text
    assert "a lost class: B has no giraffe" in text


def test_wrong_labels_are_named_without_exact(gate):
    assert "the labels differ" in gate(DIFFERENT["every label"][0], status=0).stdout


def mask(width, size=Size(640, 480)):  # noqa: B008
    return Masks.from_patches(size, [(100, 50, np.ones((20, width), bool))]).rle()[0]


def test_masks(gate):
    frames = [frame("one", *(detection([100, 50, 300, 200], 0.9, 0, mask=mask(width)) for width in (50, 200)))]
    gate(SAME["another order"], "--exact", status=0, frames=frames)
    assert "another mask (IoU 0.98)" in gate(first(mask=mask(49)), "--exact", status=1, frames=frames).stdout
    gate(first(mask=mask(40)), "--min-mask-iou", 0.8, status=0, frames=frames)
    assert "IoU is 0.8" in gate(first(mask=mask(40)), "--min-mask-iou", 0.81, status=1, frames=frames).stdout
    for change, words in (
        (every(lambda one: one.pop("mask")), "no masks"),
        (every(lambda one: one.update(mask=mask(50, Size(320, 320)))), "masks of 320x320"),
    ):
        for options in (["--exact"], ["--min-mask-iou", 0]):
            assert words in gate(change, *options, status=1, frames=frames).stdout


def test_wrong_masks_or_keypoints_in_the_same_boxes_are_named(gate):
    frames = [frame("one", detection([100, 50, 300, 200], 0.9, 0, mask=mask(200)))]
    for change, words in (
        (first(mask=mask(20)), "different masks in the same boxes: 1 of 1"),
        (moved_points([70, 0, 0]), "different keypoints in the same boxes: 1 of 1"),
    ):
        said = gate(change, status=0, frames=frames).stdout
        assert words in said
        assert "But see the pattern below." in said
    for slight in (first(mask=mask(180)), moved_points([10, 0, 0])):
        assert "pattern      none" in gate(slight, status=0, frames=frames).stdout


def test_the_picture_of_masks_shows_where_they_differ(gate, tmp_path):
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (640, 480)).save(tmp_path / "photos" / "one.png")
    frames = [frame("one", detection([20, 10, 400, 300], 0.9, 0, mask=mask(200), keypoints=None))]
    options = ["--exact", "--images", tmp_path / "photos", "--draw", tmp_path / "worst", "--overwrite"]
    gate(first(mask=mask(100)), *options, status=1, frames=frames)
    shared, only_in_a = (Image.open(tmp_path / "worst" / "one.jpg").getpixel((x, 60)) for x in (150, 250))
    assert max(shared) < 20
    assert only_in_a[2] > only_in_a[0] + 50


def rotated(*box):
    return detection(hull(np.array(box)).tolist(), 0.9, 0, rotated=list(box), keypoints=None)


ROTATED = [
    frame("one", rotated(200, 150, 160, 40, 0.6), rotated(400, 300, 30, 120, 0.3), rotated(90, 400, 80, 20, 1.1))
]


def turned(change):
    return every(lambda one: one.update(rotated(*change(*one["rotated"]))))


def test_a_rotated_box_is_its_rectangle(gate):
    gate(turned(lambda x, y, w, h, angle: (x, y, h, w, angle + np.pi / 2)), "--exact", status=0, frames=ROTATED)
    gate(turned(lambda x, y, w, h, angle: (x, y, w, h, angle - np.pi)), "--exact", status=0, frames=ROTATED)
    gate(turned(lambda x, y, w, h, angle: (x, y, w, h, angle + 0.001)), "--exact", status=1, frames=ROTATED)
    assert "no rotated boxes" in gate(every(lambda one: one.pop("rotated")), "--exact", status=1, frames=ROTATED).stdout
    narrower = gate(turned(lambda x, y, w, h, angle: (x, y, w, 0.75 * h, angle)), "--json", status=0, frames=ROTATED)
    assert json.loads(narrower.stdout)["mean_iou"] == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (np.negative, "the other way"),
        (np.degrees, "B has degrees"),
        (lambda angle: angle + np.pi / 4, "45 degrees larger"),
    ],
)
def test_wrong_angles_fail_and_are_named(gate, change, words):
    """A mirrored angle leaves the upright box as it is."""
    report = gate(turned(lambda *box: (*box[:4], float(change(box[4])))), "--json", status=1, frames=ROTATED)
    (pattern,) = json.loads(report.stdout)["patterns"]
    assert words in pattern["message"]


def test_both_engines_and_coco_results_pass_exactly(tmp_path):
    job = ["postprocess", "--config", ROOT / "configs" / "blazeface.yaml", "--no-annotate", "--format", "coco"]
    call(*job, "--output", tmp_path / "a")
    call(*job, "--output", tmp_path / "b", "--engine", "numpy")
    for other in ("b", "b/detections.coco.json"):  # COCO results add a visibility, and leave empty frames out
        assert "keypoints    error" in call("compare", tmp_path / "a", tmp_path / other, "--exact").stdout
