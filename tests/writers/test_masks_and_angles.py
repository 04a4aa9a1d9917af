"""Masks and rotated boxes in each format and back, worked by hand or held against OpenCV and pycocotools."""

import csv
import json
import math

import numpy as np
import pytest
from msgspec.structs import replace

from detcli import Size
from detcli.core.masks import Masks
from detcli.errors import DetcliError
from detcli.frames.results import FrameResult, read_results
from detcli.writers.formats import write_format
from detcli.writers.outlines import outline
from detcli.writers.yolo import yolo_text

from tests.support import call
from tests.support.results import detections

# Down the columns of 5 x 4 pixels: 5 clear, then 2 set and 2 clear, three times over, and 3 more clear.
BLOCK = np.array([[0, 0, 0, 0, 0], [0, 1, 1, 1, 0], [0, 1, 1, 1, 0], [0, 0, 0, 0, 0]])
CODE = {"size": [4, 5], "counts": "5220003"}
TURNED = [100, 50, 40, 20, math.pi / 2]


def masked(*masks, size=None):
    height, width = np.shape(masks[0])
    found = replace(detections(*[(1, 1, 4, 3, 0.5, 2, -1)] * len(masks)), masks=Masks.from_dense(np.array(masks)))
    return FrameResult("a", *(size or (width, height)), "pixels", found)


def rotated(box=TURNED, unit="pixels"):
    found = replace(detections((90, 30, 110, 70, 0.5, 2, -1)), rotated=np.float32([box]))
    return FrameResult("a", 200, 100, unit, found)


def written(tmp_path, format, result):
    write_format(format, [result], str(tmp_path / format))
    return (tmp_path / format).read_text()


def yolo_rows(result):
    return [[float(word) for word in line.split()] for line in yolo_text(result).splitlines()]


def test_the_fields_of_json_lines_and_coco(tmp_path):
    assert written(tmp_path, "jsonl", masked(BLOCK)).endswith(
        '"class_id":2,"mask":{"size":[4,5],"counts":"5220003"}}]}\n'
    )
    assert written(tmp_path, "jsonl", rotated()).endswith(
        '"class_id":2,"rotated":[100.0,50.0,40.0,20.0,1.5707964]}]}\n'
    )
    assert json.loads(written(tmp_path, "coco", masked(BLOCK)))[0]["segmentation"] == CODE
    (entry,) = json.loads(written(tmp_path, "coco", rotated([0.5, 0.5, 0.25, 0.25, 1], "normalized")))
    assert entry["rotated"] == [100, 50, 50, 25, 1]


def test_the_columns_of_csv(tmp_path):
    (row,) = csv.DictReader(written(tmp_path, "csv", masked(BLOCK)).splitlines())
    assert list(row.items())[12:] == [("mask_height", "4"), ("mask_width", "5"), ("mask_counts", "5220003")]
    (row,) = csv.DictReader(written(tmp_path, "csv", rotated()).splitlines())
    assert [row[f"rotated_{part}"] for part in ("cx", "h", "radians")] == ["100.0", "20.0", "1.5707964"]
    (row,) = csv.DictReader(written(tmp_path, "csv", masked([[0] * 13 + [1]])).splitlines())
    assert row["mask_counts"] == "'=1"  # 13 clear pixels are written "=", which a spreadsheet would run


@pytest.mark.parametrize("format", ["jsonl", "coco"])
def test_they_are_read_back_exactly(format, tmp_path):
    noise = np.random.default_rng(0).random((3, 40, 50)) < [[[0.5]], [[0.02]], [[0]]]
    assert "\\\\" in written(tmp_path, format, masked(*noise))
    assert (next(read_results(tmp_path / format)).detections.masks.dense() == noise).all()
    written(tmp_path, format, rotated())
    assert (next(read_results(tmp_path / format)).detections.rotated == np.float32([TURNED])).all()


def test_masks_of_more_than_100_megapixels_are_read_back(tmp_path):
    masks = Masks.from_patches(Size(20_000, 10_000), [(15_000, 9_000, BLOCK > 0)])
    found = replace(detections((15_001, 9_001, 15_004, 9_003, 0.5, 2, -1)), masks=masks)
    written(tmp_path, "jsonl", FrameResult("a", 20_000, 10_000, "pixels", found))
    call("export", tmp_path / "jsonl", "--format", "coco", "--output", tmp_path / "coco")
    call("compare", tmp_path / "jsonl", tmp_path / "coco", "--exact")
    (row,) = yolo_rows(next(read_results(tmp_path / "jsonl")))
    assert np.reshape(row[1:], (-1, 2)).min(axis=0) == pytest.approx([15_001 / 20_000, 9_001 / 10_000], abs=2e-6)


def test_coco_masks_may_have_plain_counts_and_no_box(tmp_path):
    code = {"size": [4, 5], "counts": [5, 2, 2, 2, 2, 2, 5]}
    (tmp_path / "a.json").write_text(json.dumps([{"image_id": 1, "category_id": 1, "score": 1, "segmentation": code}]))
    found = next(read_results(tmp_path / "a.json")).detections
    assert (found.masks.dense().tolist(), found.xyxy.tolist()) == ([BLOCK.tolist()], [[1, 1, 4, 3]])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ([{"mask": CODE}, {}], "have a mask, but others have none"),
        ([{}, {"rotated": TURNED}], "have a rotated box, but others have none"),
        ([{"mask": CODE | {"counts": "52"}}], "do not add up"),
        ([{"rotated": [1, 2, 3, 4]}], "length 5"),
    ],
)
def test_damaged_fields_are_refused(fields, message, tmp_path):
    found = [{"box": [1, 1, 4, 3], "score": 1, "class_id": 0} | each for each in fields]
    (tmp_path / "a").write_text(json.dumps({"id": "a", "width": 5, "height": 4, "unit": "pixels", "detections": found}))
    with pytest.raises(DetcliError, match=f"line 1: .*{message}"):
        list(read_results(tmp_path / "a"))


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_masks_of_the_inputs_size_are_refused_where_they_would_pass_for_the_photos(format, tmp_path):
    with pytest.raises(DetcliError, match=r"need masks of the photo's size(.|\n)*masks.size=photo"):
        write_format(format, [masked(BLOCK, size=(50, 40))], str(tmp_path / format))


def test_yolo_has_a_rotated_boxs_corners_inside_the_photo():
    upright = [2, 0.45, 0.7, 0.55, 0.7, 0.55, 0.3, 0.45, 0.3]
    assert yolo_rows(rotated()) == [pytest.approx(upright)]
    assert yolo_rows(rotated([0.5, 0.5, 0.2, 0.2, math.pi / 2], "normalized")) == [pytest.approx(upright)]
    assert yolo_rows(rotated([10, 50, 40, 20, 0])) == [pytest.approx([2, 0.15, 0.6, 0.15, 0.4, 0, 0.4, 0, 0.6])]


def outlines(*masks):
    """The points as Ultralytics reads them: float32, times the size, rounded down."""
    sides = np.float32(np.shape(masks[0])[::-1])
    return [(np.float32(row[1:]).reshape(-1, 2) * sides).astype(np.int32) for row in yolo_rows(masked(*masks))]


def test_yolo_has_a_masks_outline_in_three_points_or_more():
    block, dot = outlines(BLOCK, np.zeros((4, 5)), np.pad([[1]], ((3, 0), (4, 0))))
    assert sorted(block.tolist()) == [[1, 1], [1, 2], [3, 1], [3, 2]]
    assert dot.tolist() == [[4, 3]] * 3


def test_both_engines_trace_the_same_outline(monkeypatch):
    random = np.random.default_rng(0)
    masks = [random.random((1, *random.integers(1, 14, 2))) < share for share in (0.1, 0.5, 0.8, 1) * 30]
    codes = [(*Masks.from_dense(mask).codes(), mask.shape[1], around) for mask in masks for around in (False, True)]
    native = [outline(*code).tolist() for code in codes]
    monkeypatch.setattr("detcli.writers.outlines.kernels", None)
    assert [outline(*code).tolist() for code in codes] == native


def test_an_outline_that_opencv_fills_is_the_mask_but_for_the_lines_between_its_pieces():
    cv2 = pytest.importorskip("cv2")

    def filled(mask):
        return cv2.fillPoly(np.zeros(mask.shape, np.uint8), outlines(mask), 1) > 0

    random = np.random.default_rng(1)
    for blur in [1, 3, 7] * 5:
        noise = cv2.blur(random.random((47, 61)), (blur, blur)) > 0.5
        borders, _ = cv2.findContours(noise.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        assert filled(noise)[noise].all()
        assert (filled(noise) & ~noise).sum() <= 3 * len(borders)
        solid = cv2.fillPoly(np.zeros(noise.shape, np.uint8), [max(borders, key=len)], 1) > 0
        assert (filled(solid) == solid).all()
    ring = np.pad(np.pad(np.zeros((3, 4), bool), 3, constant_values=True), 1)
    assert (filled(ring) == ring).all()


MODEL = """
model: {input_size: 8x8}
tensors: {boxes: {name: boxes}, scores: {name: scores}, %s}
decode: {type: decoded, format: cxcywh, unit: pixels}
nms: {method: regular, score_threshold: 0.1, iou_threshold: 0.5}
input: {image_size: 16x16}
"""
MASKS = MODEL % "mask_coefficients: {name: more}, prototypes: {name: maps, layout: CHW}" + "masks: {count: 1}"


def postprocess(folder, config, *options, status=0):
    """Run three frames of one box each. A file for each tensor is what the native path for lines would take."""
    (folder / "config.yaml").write_text(config)
    arrays = {"boxes": [[4, 4, 4, 2]], "scores": [[0.5]], "more": [[0.25]], "maps": np.ones((1, 2, 2))}
    for name in arrays.keys() - ({"maps"} if config != MASKS else set()):
        for frame_id in "abc":
            np.save(folder / f"{frame_id}.{name}.npy", np.float32(arrays[name]))
    command = "postprocess", folder / "*.npy", "--config", folder / "config.yaml", "--output", folder / "out"
    return call(*command, *options, status=status)


@pytest.mark.parametrize("config", [MASKS, MODEL % "angle: {name: more}"], ids=["masks", "angles"])
def test_a_run_writes_them_and_export_gives_the_same_bytes(config, tmp_path):
    postprocess(tmp_path, config, "--format=coco", "--format=csv")
    found = [result.detections for result in read_results(tmp_path / "out")]
    if config == MASKS:
        assert [each.masks.windows.tolist() for each in found] == [[[4, 6, 12, 10]]] * 3
    else:
        assert [each.rotated.tolist() for each in found] == [[[8, 8, 8, 4, 0.25]]] * 3
    for format, name in {"jsonl": "jsonl", "coco": "coco.json", "csv": "csv"}.items():
        call("export", tmp_path / "out", "--format", format, "--output", tmp_path / name)
        assert (tmp_path / name).read_bytes() == (tmp_path / f"out/detections.{name}").read_bytes()


@pytest.mark.parametrize("unit", ["pixels", "normalized"])
@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
@pytest.mark.parametrize("role", ["angle: {name: more}", "ignore: [more]"])
def test_sizes_that_come_after_the_run_give_what_the_run_would(role, resize, unit, tmp_path):
    """The photo is so flat that the letterbox's margins cut the box, and a stretch turns it."""
    sizes = tmp_path / "sizes.json"
    sizes.write_text(json.dumps({name: {"width": 80, "height": 10} for name in "abc"}))
    settings = [f"model.resize={resize}", f"output.coordinates={unit}", "output.clip=true", "input.image_size=null"]
    options = [f"--set={setting}" for setting in settings]
    postprocess(tmp_path, MODEL % role, *options)
    call("export", tmp_path / "out", "--format=jsonl", "--sizes", sizes, "--output", tmp_path / "later.jsonl")
    postprocess(tmp_path, MODEL % role, *options, "--sizes", sizes, "--format=tflite", "--overwrite")
    call("compare", tmp_path / "out", tmp_path / "later.jsonl", "--exact")
    if "angle" not in role:
        call("compare", tmp_path / "out", tmp_path / "out/tflite", "--exact")


def test_sizes_that_come_after_the_run_cannot_move_masks_and_say_so(tmp_path):
    (sizes := tmp_path / "sizes.json").write_text(json.dumps({name: {"width": 80, "height": 10} for name in "abc"}))
    postprocess(tmp_path, MASKS, "--set=input.image_size=null")
    export = "export", tmp_path / "out", "--format=jsonl", "--output=-"
    assert "the masks still have the network input's size" in call(*export, "--sizes", sizes).stderr
    assert call(*export).stderr == ""


@pytest.mark.parametrize(("name", "category"), [("person", 1), ("walker", 0)])
def test_a_list_of_labels_takes_the_category_ids_of_annotations_that_know_it(name, category, tmp_path):
    images = [{"id": at, "file_name": f"{stem}.jpg", "width": 16, "height": 16} for at, stem in enumerate("abc")]
    (truth := tmp_path / "truth.json").write_text(
        json.dumps({"images": images, "categories": [{"id": 1, "name": name}]})
    )
    options = "--set=model.labels=[person]", "--set=input.image_size=null", "--overwrite"

    def categories(*sizes):
        exported = call("export", tmp_path / "out", "--format=coco", "--output=-", *sizes).stdout
        return {entry["category_id"] for entry in json.loads(exported)}

    postprocess(tmp_path, MODEL % "ignore: [more]", *options)
    assert (categories(), categories("--sizes", truth)) == ({0}, {category})
    postprocess(tmp_path, MODEL % "ignore: [more]", *options, "--sizes", truth, "--format=coco")
    assert json.loads((tmp_path / "out/detections.coco.json").read_text())[0]["category_id"] == category
    assert categories() == {category}


def test_prototypes_of_another_shape_than_the_input_are_named(tmp_path):
    assert "the prototypes" not in postprocess(tmp_path, MASKS).stderr
    said = postprocess(tmp_path, MASKS, "--overwrite", "--set=model.input_size=32x8").stderr
    assert "the prototypes are 2x2, which is not the shape of the 32x8 input" in said
    postprocess(tmp_path, MASKS, "--overwrite", "--set=tensors.prototypes.stride=4")
    assert "gives this head 4x4" in postprocess(tmp_path, MASKS, "--set=tensors.prototypes.stride=2", status=2).stderr


def test_a_run_that_needs_the_photos_masks_is_refused_before_it_starts(tmp_path):
    done = postprocess(tmp_path, MASKS, "--format=yolo", "--set=masks.size=input", status=2)
    assert "masks.size is input" in done.stderr
    assert not (tmp_path / "out").exists()
