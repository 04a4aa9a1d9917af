"""A photo of 192 x 64 in two tiles of 128 x 64, which start at x = 0 and x = 64. The results are worked by hand."""

import json

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

import detcli
from detcli.analysis.evaluate.truth import GroundTruth
from detcli.analysis.tune.sweep import Sweep
from detcli.api import Pipeline
from detcli.frames.sampler import Sampler

from tests.support import ENGINES, call
from tests.support.batches import postprocess, put, streamed, write_config

PHOTO = detcli.Size(192, 64)
TILES = {"size": "128x64", "overlap": 0.5}
SIZED = "--set=input.image_size=192x64"
# A cat at x = 100 to 140 is cut off in the first tile, and whole in the second. The second also has a dog.
FRAME = {
    "boxes": np.float32([[[100, 10, 128, 30], [5, 5, 5, 9]], [[36, 12, 76, 32], [100, 40, 120, 60]]]),
    "scores": np.float32([[[0.875, 0], [0.75, 0]], [[0.625, 0], [0, 0.5]]]),
}
CAT, DOG = [100, 10, 140, 32], [164, 40, 184, 60]
each_engine = pytest.mark.parametrize("engine", ENGINES)


@pytest.fixture(autouse=True)
def _with_tiles(_in_a_folder_with_the_toy_config):
    write_config(tiles=TILES)


def detect(frame=FRAME, overrides=None, engine=None, size=PHOTO):
    return detcli.Postprocessor(detcli.load_config("toy.yaml", overrides), engine=engine)(frame, size)


def boxes_by_id(lines):
    return {line["id"]: [found["box"] for found in line["detections"]] for line in lines}


def each_array(change):
    return {name: change(array) for name, array in FRAME.items()}


@each_engine
def test_tiles_are_moved_to_the_photo_and_merged(engine):
    found = detect(engine=engine)
    assert (found.xyxy.tolist(), found.scores.tolist(), found.anchors.tolist()) == ([CAT, DOG], [0.875, 0.5], [0, 3])
    assert detect(FRAME, {"tiles.merge": "nms"}, engine).xyxy.tolist() == [[100, 10, 128, 30], DOG]
    assert len(detect(FRAME, {"tiles.threshold": 0.95}, engine)) == 3  # the overlap is 18 / 20
    assert len(detect(FRAME, {"nms.score_threshold": 0.9}, engine)) == 0
    fractions = detect(FRAME, {"output.coordinates": "normalized"}, engine).xyxy
    np.testing.assert_allclose(fractions, np.divide([CAT, DOG], [192, 64, 192, 64]), rtol=1e-6)


def test_the_whole_photo_comes_last():
    frame = each_array(lambda array: np.concatenate([array, array[1:]]))  # stretched by 1.5 along x
    assert detect(frame, {"tiles.whole": True}).xyxy.tolist() == [CAT, [54, 12, 114, 32], [150, 40, 184, 60]]


@pytest.mark.parametrize("views", [0, [0], [0, 0]])
def test_a_photo_of_one_tile(views):
    found = detect(each_array(lambda array: array[views]), {"tiles.whole": True}, size=detcli.Size(128, 64))
    assert found.xyxy.tolist() == [[100, 10, 128, 30]]


def test_a_tiled_frame_is_no_stack():
    put("raw/plain.npz", FRAME)
    put("raw/unit_axes.npz", each_array(lambda array: array[:, None]))
    put("raw/batch_of_one.npz", each_array(lambda array: array[None]))
    put("raw/stack.npz", each_array(lambda array: np.stack([array] * 2)))
    ids = ["batch_of_one", "plain", "stack-0", "stack-1", "unit_axes"]
    assert boxes_by_id(streamed("raw", SIZED)) == {frame: [CAT, DOG] for frame in ids}


@pytest.mark.parametrize("ending", ["npy", "raw"])
def test_many_frames_in_files_of_their_own(ending):
    shapes = {name: {"name": name, "shape": list(array.shape[1:]), "dtype": "float32"} for name, array in FRAME.items()}
    write_config(tiles=TILES, tensors=shapes)
    for number in range(40):
        for name, array in FRAME.items():
            put(f"raw/{number}.{name}.{ending}", array if ending == "npy" else array.tobytes())
    assert list(boxes_by_id(streamed("raw", SIZED)).values()) == [[CAT, DOG]] * 40


@pytest.mark.parametrize(
    ("overrides", "size", "words"),
    [
        ({}, None, "photo's size is needed"),
        ({}, detcli.Size(256, 64), "has 2 tiles, but 3 should be there: a photo of 256x64 has 3 of 128x64"),
        ({"tiles.whole": True}, PHOTO, "tiles.whole adds the whole photo.\n.*set tiles.whole to false"),
        ({}, detcli.Size(128, 64), "tiles.whole is false.\n.*set tiles.whole to true"),
        ({"tiles.size": "1x1"}, detcli.Size(10**9, 10**9), "the limit is 100,000"),
        ({"tiles.overlap": 1}, PHOTO, "less than 1"),
        ({"output.formats": ["tflite"]}, PHOTO, "tiles cannot"),
    ],
)
def test_refusals(overrides, size, words):
    with pytest.raises(detcli.DetcliError, match=words):
        detect(FRAME, overrides, size=size)


def test_commands_need_the_photos_size():
    put("a.npz", FRAME)
    assert "--images or --sizes" in postprocess("a.npz", "--output=-", status=2).stderr
    assert "--images or --sizes" in call("explain", "--config=toy.yaml", "a.npz", "--at=1,1", status=2).stderr


@each_engine
def test_keypoints_are_the_leaders(engine):
    points = np.float32([[[110, 20], [0, 0]], [[50, 22], [110, 50]]])
    overrides = {"tensors.keypoints": {"name": "points"}, "keypoints.count": 1}
    assert detect(FRAME | {"points": points}, overrides, engine).keypoints.tolist() == [[[110, 20]], [[174, 50]]]


@each_engine
def test_rotated_boxes_are_suppressed_and_never_grown(engine):
    frame = FRAME | {"angle": np.zeros((2, 2, 1), "f4")}
    found = detect(frame, {"tensors.angle": {"name": "angle"}}, engine)
    assert found.rotated.tolist() == [[114, 20, 28, 20, 0], [174, 50, 20, 20, 0]]
    assert found.xyxy.tolist() == [[100, 10, 128, 30], DOG]


@each_engine
def test_masks_are_united_in_the_photo(engine):
    frame = FRAME | {"weights": np.ones((2, 2, 1), "f4"), "protos": np.ones((2, 1, 16, 32), "f4")}
    tensors = {
        "tensors.mask_coefficients": {"name": "weights"},
        "tensors.prototypes": {"name": "protos", "layout": "CHW"},
    }
    expected = np.zeros((2, 64, 192), bool)
    expected[0, 10:30, 100:128] = expected[0, 12:32, 100:140] = expected[1, 40:60, 164:184] = True
    np.testing.assert_array_equal(detect(frame, tensors | {"masks.count": 1}, engine).masks.dense(), expected)


def explained(*arguments):
    put("a.npz", FRAME)
    return json.loads(call("explain", "--config=toy.yaml", "a.npz", SIZED, "--json", *arguments).stdout)


def test_explain_follows_a_box_through_its_tile_and_the_merge():
    kept, merged = explained("--at=120,20", "--class=cat")["candidates"]
    assert (kept["fate"], kept["box"], kept["anchor"]) == ("kept", CAT, 0)
    assert (merged["fate"], merged["box"], merged["anchor"]) == ("merged", [100, 12, 140, 32], 2)
    assert (merged["by"]["anchor"], merged["overlap"], merged["fix"]) == (0, 0.9, {"tiles.threshold": 0.91})
    [lost] = explained("--at=170,50", "--class=dog", "--set=nms.score_threshold=0.6")["candidates"]
    assert (lost["fate"], lost["box"], lost["fix"]) == ("score_threshold", DOG, {"nms.score_threshold": 0.5})


def test_explain_gets_a_box_through_its_tile_and_through_the_merge():
    _, lost = explained("--at=120,20", "--class=cat", "--set=nms.score_threshold=0.7")["candidates"]
    assert (lost["anchor"], lost["fate"]) == (2, "score_threshold")
    assert lost["fix"] == {"nms.score_threshold": 0.625, "tiles.threshold": 0.91}


def test_explain_moves_and_draws_rotated_boxes():
    put("turned/a.npz", FRAME | {"angle": np.full((2, 2, 1), np.pi / 4, "f4")})
    Image.new("RGB", (192, 64)).save("a.png")
    options = ["--set=tensors.angle.name=angle", "--images=.", "--at=174,50", "--class=dog", "--draw=why.png", "--json"]
    [dog] = json.loads(call("explain", "--config=toy.yaml", "turned", *options).stdout)["candidates"]
    assert dog["rotated"] == pytest.approx([174, 50, 20, 20, np.pi / 4])
    picture = Image.open("why.png")
    assert (any(picture.getpixel((181, 57))), any(picture.getpixel((188, 62)))) == (True, False)  # a side; a corner


def test_explain_names_the_setting_that_joins_two_halves():
    [twice] = explained("--at=120,20", "--class=cat", "--set=tiles.match=iou", "--set=tiles.threshold=0.7")[
        "duplicates"
    ]
    assert (twice["first"]["anchor"], twice["second"]["anchor"], twice["fix"]) == (0, 2, {"tiles.match": "ios"})


def test_tune_caps_each_tile_and_not_the_merged_frame(tmp_path):
    put("a.npz", FRAME)
    image = {"id": 1, "file_name": "a.jpg", "width": 192, "height": 64}
    cat = {"id": 1, "image_id": 1, "category_id": 0, "bbox": [100, 10, 40, 22], "area": 880}
    put("truth.json", json.dumps({"images": [image], "annotations": [cat], "categories": [{"id": 0, "name": "cat"}]}))
    config = detcli.load_config("toy.yaml", {"input.path": "a.npz", "tiles.threshold": 0.95})
    grid = [replace(config.nms, max_detections=cap) for cap in (1, 2)]
    sweep = Sweep(config, grid, GroundTruth("truth.json"), str(tmp_path))
    sweep.run(lambda text: None)
    assert [sweep.rows(index)["score"].tolist() for index in (0, 1)] == [[0.875, 0.625], [0.875, 0.625, 0.5]]


def test_the_sampler_gives_single_tiles():
    put("raw/a.npz", FRAME)
    put("raw/b.npz", FRAME)
    put("sizes.json", json.dumps({"a": {"width": 192, "height": 64}, "b": {"width": 256, "height": 64}}))
    config = detcli.load_config("toy.yaml", {"input.path": "raw", "input.sizes": "sizes.json"})
    sampled = Sampler(config.input).read_by(Pipeline(config))
    assert [(one.id, str(one.image_size)) for one in sampled.samples] == [
        ("a, tile 0", "128x64"),
        ("a, tile 1", "128x64"),
    ]
    assert sampled.samples[1].tensors["boxes"].tolist() == FRAME["boxes"][1].tolist()
    assert "3 should be there" in sampled.left_out["b"].message
