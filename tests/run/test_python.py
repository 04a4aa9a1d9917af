"""`Detector`, and what `Postprocessor` takes from a program that runs the model itself."""

import json
import os
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detcli import DetcliError, Detector, Postprocessor, Size, load_config

from tests.support import ENGINES, ROOT, SAMPLES, call
from tests.support.batches import BOXES, toy_scores, write_config
from tests.support.tiny_models import CONFIG, write_onnx_detector, write_photo, write_tflite_ssd

BOTH = [[32, 0, 64, 32], [96, 32, 128, 64]]


@pytest.fixture(autouse=True)
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_onnx_detector(tmp_path / "tiny.onnx")
    (tmp_path / "tiny.yaml").write_text(CONFIG, encoding="utf-8")
    write_photo(tmp_path / "photos/a.png", blue=BOTH[1])
    with Image.open("photos/a.png") as image:
        return image.copy()


def test_every_form_of_a_photo_gives_the_same_detections(photo):
    detector, pixels = Detector("tiny.onnx", "tiny.yaml"), np.array(photo)
    exif = Image.Exif()
    exif[0x0112] = 3
    photo.rotate(180).save("turned.png", exif=exif)
    with Image.open("turned.png") as turned:
        for form in (photo, pixels, pixels[..., ::-1].copy()[..., ::-1], photo.convert("RGBA"), turned):
            assert detector(form).xyxy.tolist() == BOTH
        assert turned.getexif()[0x0112] == 3
    assert [detector.label(each) for each in detector(photo).class_ids] == ["red", "blue"]
    # Blue's logit is 13 - 12, which is a score of 0.73.
    assert [len(detector(photo, score_threshold=each)) for each in (0.74, None, 0.72)] == [1, 2, 2]


@pytest.mark.parametrize("tiles", [None, {"size": 64, "overlap": 0.5}])
def test_the_inputs_and_the_detections_are_those_of_run(photo, tiles, tmp_path):
    options = "--config=tiny.yaml", f"--set=tiles={json.dumps(tiles)}", "--save-inputs", "--no-annotate"
    call("run", "tiny.onnx", "photos", "--output=out", *options)
    detector = Detector(tmp_path / "tiny.onnx", load_config("tiny.yaml", {"tiles": tiles}))
    saved = b"".join(path.read_bytes() for path in sorted(tmp_path.glob("out/inputs/*")))
    assert (detector.prepare(photo).tobytes(), len(detector.prepare(photo))) == (saved, 3 if tiles else 1)
    written = json.loads((tmp_path / "out/detections.jsonl").read_text())["detections"]
    assert detector(np.array(photo)).xyxy.tolist() == [each["box"] for each in written] != []


def test_drawing_gives_a_copy_of_the_same_kind(photo):
    detector, pixels = (
        Detector("tiny.onnx", load_config("tiny.yaml", {"output.display_threshold": 0.9})),
        np.array(photo),
    )
    on_array, on_image = (detector.draw(form, detector(form)) for form in (pixels, photo))
    assert np.array_equal(pixels, photo)
    assert (type(on_array), on_array.tobytes()) == (np.ndarray, on_image.tobytes())
    changed = (on_array != pixels).any(axis=2)
    assert (changed[31, 32:64].all(), changed[63, 96:].all(), changed[56:, :16].any()) == (True, True, False)


def test_without_a_config_the_guesses_are_named(tmp_path):
    write_tflite_ssd(tmp_path / "ssd.tflite")
    with pytest.warns(UserWarning, match="the config is doubtful: decode: "):
        assert Detector("tiny.onnx").verdict == "doubtful"
    with pytest.warns(UserWarning, match="the config is wrong"):  # boxes of one pixel are no detector's
        detector = Detector("ssd.tflite")
    pixels = np.uint8([[[0, 0, 0], [230, 230, 230]], [[0, 0, 0], [0, 0, 0]]]).repeat(20, 0).repeat(50, 1)
    assert detector(pixels).xyxy.tolist() == [[50, 0, 100, 20]]


@pytest.mark.parametrize(
    "wrong", [np.zeros((4, 4), "u1"), np.zeros((4, 4, 3), "f4"), np.zeros((0, 4, 3), "u1"), "a.png"]
)
def test_what_is_no_photo_is_refused(wrong):
    with pytest.raises(DetcliError, match="expected a photo"):
        Detector("tiny.onnx", "tiny.yaml")(wrong)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_threshold_on_a_call_is_as_one_in_the_config(engine):
    tensors = {name: np.load(SAMPLES / f"ssd/coffee.{name}.npy") for name in ("boxes", "scores")}
    settings = {"nms.max_detections": 100, "nms.score_threshold": 0.3}
    postprocess = Postprocessor(load_config("ssd-mobilenet-v1", settings), engine=engine)
    found = [postprocess(tensors, score_threshold=each).scores.tolist() for each in (0.1, None, 0.6)]
    stated = (load_config("ssd-mobilenet-v1", settings | {"nms.score_threshold": each}) for each in (0.1, 0.3, 0.6))
    assert found == [Postprocessor(config)(tensors).scores.tolist() for config in stated]
    assert len(found[0]) > len(found[1]) > len(found[2])
    with pytest.raises(DetcliError, match="finite"):
        postprocess(tensors, score_threshold=float("nan"))


def test_a_runtimes_list_is_read_in_any_order():
    write_config()
    postprocess = Postprocessor(load_config("toy.yaml"))
    for outputs in permutations([BOXES, toy_scores(1), np.zeros((1, 7), "f4")]):
        assert postprocess(list(outputs), Size(128, 64)).xyxy.tolist() == [BOXES[0, 1].tolist()]
    with pytest.raises(DetcliError, match="dict with the keys boxes, scores"):
        postprocess([BOXES, np.zeros((1, 3, 4), "f4")])


def test_a_list_of_nine_heads_is_put_in_order():
    rng, shapes = np.random.default_rng(0), {"scores": 1, "boxes": 4, "keypoints": 10}
    heads = {
        f"{role}{rows}": rng.random((rows, width), "f4") for role, width in shapes.items() for rows in (128, 32, 8)
    }
    roles = {role: [{"name": f"{role}{rows}", "index": None} for rows in (128, 32, 8)] for role in shapes}
    postprocess = Postprocessor(load_config("scrfd", {"model.input_size": 64, "tensors": roles}))
    shuffled = [heads[name] for name in rng.permutation(list(heads))]
    assert postprocess(shuffled).keypoints.tolist() == postprocess(heads).keypoints.tolist() != []


def run_recipe(heading):
    """Run a recipe of the manual on a video of a red square."""
    cv2 = pytest.importorskip("cv2")
    os.rename("tiny.onnx", "model.onnx")
    os.rename("tiny.yaml", "model.yaml")
    video = cv2.VideoWriter("street.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 10, (128, 64))
    write_photo(Path("red.png"))
    for _ in range(4):
        video.write(cv2.imread("red.png"))
    video.release()
    page = (ROOT / "docs/python.md").read_text("utf-8")
    exec(page.partition(f"## {heading}")[2].partition("```python")[2].partition("```")[0], names := {})
    return names


def test_the_recipe_for_a_video():
    names = run_recipe("A video")
    assert names["found"].xyxy.tolist() == BOTH[:1]
    drawn = names["cv2"].VideoCapture("drawn.mp4")
    assert drawn.get(names["cv2"].CAP_PROP_FRAME_COUNT) == 4
    assert abs(drawn.read()[1][..., ::-1].astype(int) - names["photo"]).max() > 100


def test_the_recipe_for_tracking():
    pytest.importorskip("trackers")
    tracked = run_recipe("Tracking")["tracked"]
    assert (tracked.xyxy.tolist(), tracked.tracker_id.tolist()) == (BOTH[:1], [0])
