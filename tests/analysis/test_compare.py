import json

import numpy as np
import pytest
from msgspec.structs import astuple, replace
from PIL import Image

from detcli import Postprocessor, Size, load_config, nms
from detcli.analysis.compare.aligning import Aligned, Both, align
from detcli.analysis.compare.gate import Limits
from detcli.analysis.compare.report import compare
from detcli.config.schema import Input
from detcli.frames.results import open_results
from detcli.frames.sizes import ImageSizes

from tests.support import CASES, ROOT, SAMPLES, call, case_expected, case_frames, needs_cases
from tests.support.questions import FAST, REGULAR, SIZES, found, ssd_results, write_json, write_lines

EXACT = Limits(exact=True)


def compared(a, b, sizes=SIZES):
    frames = [Both(frame, a[frame], b[frame], (sizes[frame].width, sizes[frame].height)) for frame in a]
    return compare(Aligned("pixels", frames), Limits()).report


def kinds(a, b, sizes=SIZES):
    return [pattern.kind for pattern in compared(a, b, sizes).patterns]


def plant(results, change, sizes=SIZES):
    sides = {frame: np.array([size.width, size.height] * 2) for frame, size in sizes.items()}
    return {frame: change(one, sides[frame]) for frame, one in results.items()}


def boxes(change):
    return lambda one, sides: replace(one, xyxy=change(one.xyxy, sides).astype(np.float32))


def resized(xyxy, factors):
    centres, halves = (xyxy[:, :2] + xyxy[:, 2:]) / 2, (xyxy[:, 2:] - xyxy[:, :2]) / 2 * factors
    return np.hstack([centres - halves, centres + halves])


def letterboxed(width, height, centred=True):
    def change(xyxy, sides):
        gain = min(width / sides[0], height / sides[1])
        return xyxy * gain + centred * (np.array([width, height] * 2) - gain * sides) / 2

    return boxes(change)


def mirrored(*axes):
    return boxes(lambda b, sides: np.where(np.isin([0, 1, 0, 1], axes), (sides - b)[:, [2, 3, 0, 1]], b))


def coarser(step, rounding=np.round):
    """Quantise the sample's uint8 tensors again, with fewer levels."""
    return lambda _, array: np.clip(rounding(array / step) * step, 0, 255).astype(np.uint8)


PLANTED = {
    "half a pixel": (boxes(lambda b, _: b + np.array([0.5, 0, 0.5, 0])), "shift", {"x": 0.5}),
    "shift": (boxes(lambda b, _: b + np.array([12, -7, 12, -7])), "shift", {"x": 12, "y": -7}),
    "far shift": (boxes(lambda b, _: b + np.array([0, 700, 0, 700])), "shift", {"y": 700}),
    "share of the photo": (boxes(lambda b, sides: b + sides * [0.05, 0, 0.05, 0]), "shift", {"x": 0.05}),
    "slight scale": (boxes(lambda b, _: b * [1.01, 1, 1.01, 1]), "scale", {"x": 1.01}),
    "scale": (boxes(lambda b, _: b * [1, 0.75, 1, 0.75]), "scale", {"y": 0.75}),
    "double": (boxes(lambda b, _: b * [2, 1, 2, 1]), "scale", {"x": 2}),
    "fractions": (boxes(lambda b, sides: b / sides), "scale", {}),
    "swap": (boxes(lambda b, _: b[:, [1, 0, 3, 2]]), "swap", {}),
    "swapped fractions": (boxes(lambda b, sides: (b / sides)[:, [1, 0, 3, 2]] * sides), "swap", {}),
    "xywh": (boxes(lambda b, _: np.hstack([b[:, :2], b[:, 2:] - b[:, :2]])), "corners", {}),
    "corners as xywh": (boxes(lambda b, _: np.hstack([b[:, :2], b[:, 2:] + b[:, :2]])), "corners", {}),
    "cxcywh": (boxes(lambda b, _: np.hstack([(b[:, :2] + b[:, 2:]) / 2, b[:, 2:] - b[:, :2]])), "corners", {}),
    "letterbox": (boxes(lambda b, sides: b * sides / sides.max()), "letterbox", {}),
    "letterbox left in": (letterboxed(320, 320), "letterbox", {}),
    "wide letterbox left in": (letterboxed(640, 384), "letterbox", {}),
    "top-left letterbox left in": (letterboxed(416, 416, centred=False), "letterbox", {}),
    "y from the bottom": (mirrored(1), "mirror", {}),
    "x from the right": (mirrored(0), "mirror", {}),
    "larger": (boxes(lambda b, _: resized(b, [1.5, 1.25])), "size", {"width": 1.5, "height": 1.25}),
    "half sizes": (boxes(lambda b, _: resized(b, 0.5)), "size", {"width": 0.5, "height": 0.5}),
    "top-left letterbox": (boxes(lambda b, sides: b + (sides.max() - sides) / 2), "letterbox_position", {}),
    "centred letterbox": (boxes(lambda b, sides: b - (sides.max() - sides) / 2), "letterbox_position", {}),
    "empty frames": (lambda one, sides: one[: 0 if sides[0] == 512 else None], "empty_frames", {"B": 2}),
    "lost class": (lambda one, _: one[one.class_ids != 0], "lost_class", None),
    "class up": (lambda one, _: replace(one, class_ids=one.class_ids + 1), "class_offset", {"offset": 1}),
    "class down": (lambda one, _: replace(one, class_ids=one.class_ids - 1), "class_offset", {"offset": -1}),
    "threshold": (lambda one, _: one[one.scores >= 0.35], "threshold", None),
    "cap": (lambda one, _: one[:5], "cap", None),
    "scores": (lambda one, _: replace(one, scores=one.scores / 2), "scores", None),
}
SLIGHT = ("half a pixel", "slight scale")  # less than the noise


@pytest.fixture(scope="module", params=[FAST, REGULAR], ids=["fast", "regular"])
def config(request):
    return request.param


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_pattern_is_named_and_measured(config, name):
    change, kind, values = PLANTED[name]
    results = ssd_results(config)
    (pattern,) = compared(results, plant(results, change)).patterns
    assert pattern.kind == kind
    assert values is None or pattern.values == pytest.approx(values, rel=1e-3)


@pytest.mark.parametrize("name", [name for name in PLANTED if name not in SLIGHT])
def test_a_pattern_shows_through_quantisation_noise(config, name):
    change, kind, _ = PLANTED[name]
    assert kinds(ssd_results(config), plant(ssd_results(config, change=coarser(2)), change)) == [kind]


@pytest.mark.parametrize("threshold", [0.01, 0.3])
@pytest.mark.parametrize("change", [coarser(2), coarser(2, np.floor), coarser(3), coarser(4), coarser(8)])
def test_quantisation_noise_names_nothing(config, threshold, change):
    exact, noisy = (ssd_results(config, {"nms.score_threshold": threshold}, way) for way in (coarser(1), change))
    assert compared(exact, noisy).box_error.mean > 1
    assert kinds(exact, noisy) == kinds(noisy, exact) == []


@pytest.mark.parametrize("frames", [["camera"], ["chelsea"], ["coffee", "rocket"], list(SIZES)])
@pytest.mark.parametrize("change", [lambda b, _: np.floor(b), lambda b, sides: np.floor(b / sides * 255) / 255 * sides])
def test_truncated_coordinates_name_nothing(frames, change):
    results = {frame: one for frame, one in ssd_results().items() if frame in frames}
    assert kinds(results, plant(results, boxes(change))) == []


def test_scattered_losses_name_nothing(config):
    random, results = np.random.default_rng(0), ssd_results(config)
    comparison = compared(results, plant(results, lambda one, _: one[random.random(len(one)) > 0.2]))
    assert (comparison.patterns, comparison.agree) == ([], False)


def test_several_patterns_at_once():
    results = changed = ssd_results(REGULAR)
    for name in ("swap", "class up", "cap"):
        changed = plant(changed, PLANTED[name][0])
    assert kinds(results, changed) == ["swap", "class_offset", "cap"]


def test_cuts_are_found_on_either_side():
    full, cut = ssd_results(REGULAR), ssd_results(REGULAR, {"nms.max_detections": 20})
    assert [(one.kind, one.values) for one in compared(cut, full).patterns] == [("cap", {"A": 20, "B": 100})]
    (pattern,) = compared(ssd_results(REGULAR, {"nms.score_threshold": 0.25}), full).patterns
    assert (pattern.kind, pattern.values["A"]) == ("threshold", pytest.approx(0.25, abs=0.01))


@needs_cases
@pytest.mark.parametrize(("case", "preset"), [("yolox-nano", "yolox"), ("ultraface-rfb-320",) * 2])
def test_float_models_against_their_int8_tensors(case, preset):
    def int8(array):
        scale = (array.max() - array.min()) / 255
        return (np.round(array / scale) * scale).astype(np.float32)

    postprocess, frames = Postprocessor(load_config(preset)), case_frames(case)
    sizes = {frame: Size(**size) for frame, size in json.loads((CASES / case / "sizes.json").read_text()).items()}
    exact, noisy = (
        {
            frame: postprocess({name: way(array) for name, array in frames[frame].items()}, sizes[frame])
            for frame in frames
        }
        for way in (np.asarray, int8)
    )
    assert kinds(exact, noisy, sizes) == []
    for name in ("shift", "scale", "swap", "xywh", "class up"):
        assert kinds(exact, plant(noisy, PLANTED[name][0], sizes), sizes) == [PLANTED[name][1]], name


@needs_cases
@pytest.mark.parametrize("mode", ["fast", "regular"])
def test_rounded_anchors_are_noise(mode, tmp_path):
    paths = []
    for name in (f"expected_{mode}", f"expected_{mode}_float_anchors"):
        images = case_expected("ssd-mobilenet-v1", f"{name}.json")["images"]
        results = {
            key: found(*np.column_stack([one["boxes"], one["scores"], one["classes"]])) for key, one in images.items()
        }
        sizes = {key: Size(one["width"], one["height"]) for key, one in images.items()}
        paths.append(write_lines(tmp_path / f"{name}.jsonl", results, sizes, "normalized"))
    report = json.loads(call("compare", *paths, "--json").stdout)
    assert (report["frames"], report["patterns"]) == (69, [])


def test_counts_and_errors_by_hand(tmp_path):
    a = {"camera": found([0, 0, 100, 50, 0.9, 0], [200, 0, 300, 50, 0.8, 1]), "rocket": found([0, 0, 9, 9, 0.5, 0])}
    b = {"camera": found([0, 0, 80, 50, 0.85, 0], [0, 200, 50, 300, 0.6, 1]), "rocket": a["rocket"]}
    question = ["compare", write_lines(tmp_path / "a.jsonl", a), write_lines(tmp_path / "b.jsonl", b)]
    report = json.loads(call(*question, "--json", status=1).stdout)
    assert [report[name] for name in ("matched", "lost", "new", "match_rate")] == [2, 1, 1, 2 / 3]
    assert (report["box_error"]["max"], report["mean_iou"]) == (20, pytest.approx(0.9))
    assert report["score_error"]["mean"] == pytest.approx(0.025)
    assert [frame["id"] for frame in report["worst_frames"]] == ["camera"]
    assert "agree: 66.6%" in call(*question, "--min-match", 0.6).stdout
    assert "differ: 33.3%" in call(*question, "--min-match", 0.6, "--min-iou", 0.9, status=1).stdout

    call(*question, "--images", SAMPLES / "photos", "--draw", tmp_path / "worst", status=1)
    assert [path.name for path in (tmp_path / "worst").iterdir()] == ["camera.jpg"]
    red, _, blue = Image.open(tmp_path / "worst" / "camera.jpg").getpixel((299, 40))
    assert blue > red + 60  # A's lost box, on a grey photo


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    formats = ["--format", "coco", "--format", "tflite", "--format", "detection-output"]
    call("postprocess", "--config", FAST, "--output", folder / "ours", "--no-annotate", *formats)
    call("postprocess", "--config", "ssd-mobilenet-v1", SAMPLES / "ssd", "--output", folder / "unsized")
    return folder


@pytest.mark.parametrize("other", ["ours/detections.coco.json", "ours/tflite", "ours/detection-output", "unsized"])
def test_every_kind_of_results_agrees_with_ours(folder, other):
    aligned = align(open_results(folder / "ours"), open_results(folder / other), ImageSizes(Input()))
    report = compare(aligned, EXACT).report
    assert (report.agree, report.matched, report.patterns) == (True, 50, [])
    assert report.box_error.max < 1e-3


def test_an_operators_tensors_still_hold_the_letterbox(tmp_path):
    job = ["postprocess", "--config", ROOT / "configs" / "yolox.yaml", "--no-annotate"]
    call(*job, "--output", tmp_path / "ours")
    call(*job, "--output", tmp_path / "device", "--set", "input.images=null", "--format", "tflite")
    assert (
        "pattern      none"
        in call("compare", tmp_path / "ours", tmp_path / "device" / "tflite", "--min-iou", 0.99).stdout
    )


def test_sizes_are_asked_for_where_no_set_has_them(folder):
    question = ["compare", folder / "unsized", folder / "ours" / "detections.coco.json"]
    assert "--sizes" in call(*question, status=2).stderr
    assert "50 matched" in call(*question, "--sizes", SAMPLES / "annotations.json").stdout


def test_a_limit_in_pixels_is_not_applied_to_fractions(folder):
    question = ["compare", folder / "ours" / "tflite", folder / "ours" / "detection-output"]
    assert "within 1e-05 of the photo" in call(*question, "--exact").stdout
    assert "--sizes" in call(*question, "--max-box-error", 2, status=2).stderr
    call(*question, "--max-box-error", 2, "--sizes", SAMPLES / "annotations.json")


def test_a_frames_name_matches_in_macos_spelling(tmp_path):
    one, paths = found([10, 20, 40, 80, 0.5, 3]), (tmp_path / "a.jsonl", tmp_path / "b.jsonl")
    for path, name in zip(paths, ("caf\u00e9", "cafe\u0301"), strict=True):
        write_lines(path, {name: one}, {name: Size(99, 99)})
    call("compare", *paths, "--exact")


def test_coco_results_drop_leading_zeros_and_empty_frames(tmp_path):
    ours, sizes = {"007": found([10, 20, 40, 80, 0.5, 3]), "008": found()}, dict.fromkeys(["007", "008"], Size(99, 99))
    coco = write_json(tmp_path / "b.json", [{"image_id": 7, "category_id": 3, "bbox": [10, 20, 30, 60], "score": 0.5}])
    report = json.loads(call("compare", write_lines(tmp_path / "a.jsonl", ours, sizes), coco, "--json").stdout)
    assert (report["frames"], report["matched"], report["only_in_a"]) == (2, 1, [])


def test_a_missing_frame_counts_as_lost(folder, tmp_path):
    part = write_lines(tmp_path / "part.jsonl", dict(list(ssd_results().items())[:4]))
    report = json.loads(call("compare", folder / "ours", part, "--json", status=1).stdout)
    assert (report["only_in_a"], report["lost"], report["match_rate"]) == (["rocket"], 10, 0.8)


def test_nothing_compared_never_passes(tmp_path):
    empty, other = (write_lines(tmp_path / f"{frame}.jsonl", {frame: found()}) for frame in ("camera", "rocket"))
    assert "nothing was compared" in call("compare", empty, empty, "--min-match", 0, status=1).stderr
    assert "no frame in common" in call("compare", empty, other, status=2).stderr


def test_sets_without_boxes_are_not_said_to_differ(tmp_path):
    empty = write_lines(tmp_path / "empty.jsonl", {"coffee": found()})
    assert call("compare", empty, empty, status=1).stdout.startswith("Neither A nor B has a box")


@pytest.mark.parametrize("change", [coarser(1), coarser(2)])
def test_nms_across_classes_against_within(change):
    within = ssd_results(REGULAR, {"nms.score_threshold": 0.1, "nms.max_detections": None})
    settings = {"nms.score_threshold": 0.1, "nms.max_detections": None, "nms.class_agnostic": True}
    across = ssd_results(REGULAR, settings, change)
    for a, b, side in ((within, across, "B"), (across, within, "A")):
        (pattern,) = compared(a, b).patterns
        assert (pattern.kind, f"{side} drops" in pattern.message) == ("class_agnostic", True)


def test_another_iou_threshold_is_not_taken_for_nms_across_classes():
    assert "class_agnostic" not in kinds(*(ssd_results(FAST, {"nms.iou_threshold": limit}) for limit in (0.8, 0.3)))


def with_nms(candidates, misread=np.asarray):
    return {
        frame: one[nms(misread(one.xyxy), one.scores, 0.5, class_ids=one.class_ids)]
        for frame, one in candidates.items()
    }


@pytest.mark.parametrize(
    ("misread", "kind", "words"),
    [
        (lambda b: np.hstack([b[:, :2], b[:, :2] + b[:, 2:]]), "nms_box_format", "takes them for x, y, w, h"),
        (lambda b: np.hstack([b[:, :2] - b[:, 2:] / 2, b[:, :2] + b[:, 2:] / 2]), "nms_box_format", "for cx, cy, w, h"),
        (np.zeros_like, "nms_threshold", "check that B has an NMS"),  # as when sizes are taken for corners
    ],
)
def test_an_nms_that_misreads_its_boxes(misread, kind, words):
    settings = {"nms.method": "none", "nms.score_threshold": 0.2, "nms.max_detections": None}
    right = with_nms(ssd_results(REGULAR, settings))
    (pattern,) = compared(right, with_nms(ssd_results(REGULAR, settings, coarser(2)), misread)).patterns
    assert (pattern.kind, words in pattern.message) == (kind, True)


def test_clipped_box_codes_are_not_taken_for_another_nms():
    clipped = ssd_results(change=lambda name, array: array.clip(175, 207) if name == "boxes" else array)
    assert kinds(ssd_results(), clipped) == []


def test_a_letterbox_that_was_left_in_is_named_on_photos_of_one_size():
    sizes, results = dict.fromkeys(SIZES, Size(640, 480)), ssd_results()
    (pattern,) = compared(results, plant(results, letterboxed(320, 320), sizes), sizes).patterns
    assert "B's boxes are in the pixels of a 320x320 input" in pattern.message


def test_frames_in_many_batches_give_the_spreads_of_all_their_pairs():
    gaps = np.random.default_rng(0).integers(0, 1000, 300) / 64
    a = dict.fromkeys(map(str, range(300)), found([0, 0, 100, 50, 0.9, 0]))
    b = {str(at): found([0, 0, 100 + gap, 50, 0.9, 0]) for at, gap in enumerate(gaps)}
    report = compared(a, b, dict.fromkeys(a, Size(640, 480)))
    assert astuple(report.box_error) == pytest.approx((gaps.mean(), np.quantile(gaps, 0.95), gaps.max()))
    assert report.worst_frames[0].id == str(gaps.argmax())


def test_a_wrong_scale_of_the_size_codes_is_a_pattern_of_sizes():
    assert kinds(ssd_results(), ssd_results(overrides={"decode.scales": {"y": 10, "x": 10, "h": 10, "w": 10}})) == [
        "size"
    ]


def test_a_set_without_any_box_has_empty_frames(config):
    results = ssd_results(config)
    (pattern,) = compared(results, plant(results, lambda one, _: one[:0])).patterns
    assert (pattern.kind, pattern.values) == ("empty_frames", {"B": 5})


def test_the_place_of_a_letterbox_that_is_not_square_on_photos_of_one_size(tmp_path):
    job = ["postprocess", "--config", "ssd-mobilenet-v1", SAMPLES / "ssd", "--set", "input.image_size=640x480"]
    for name in ("letterbox", "letterbox_top_left"):
        call(*job, "--set", "model.input_size=300x296", "--set", f"model.resize={name}", "--output", tmp_path / name)
    report = call("compare", tmp_path / "letterbox_top_left", tmp_path / "letterbox", status=1).stdout
    assert "B takes it to be centred, and A to be at the top left" in report


@pytest.mark.parametrize(("left", "expected"), [(10, ["class_agnostic"]), (40, [])])  # IoU 0.82 and 0.43
def test_one_lost_box_shows_nms_across_classes_only_if_it_lies_on_another(left, expected):
    rows = [[0, 0, 100, 50, 0.9, 0], [left, 0, left + 100, 50, 0.8, 1], [300, 0, 400, 50, 0.5, 1]]
    assert kinds({"camera": found(*rows)}, {"camera": found(*rows[::2])}) == expected
