"""A preset's input is its publisher's. Each recipe here follows the publisher's own code, through OpenCV or Pillow."""

import numpy as np
import pytest
from PIL import Image

from detcli import load_config
from detcli.config.loading import preset_names
from detcli.importers.presets import import_preset
from detcli.models.inputs import Preparer
from detcli.models.network import NetworkInput

cv2 = pytest.importorskip("cv2")

SIDE = 96
NOISE = np.random.default_rng(0).integers(0, 256, (330, 340, 3), np.uint8)
# At 96, the third and the fourth lose a pixel to floating-point rounding in YOLOX's or SCRFD's arithmetic.
SIZES = [(213, 160), (107, 160), (147, 94), (59, 96), (53, 106), (33, 21), (96, 96), (192, 192), (333, 250)]
PHOTOS = [np.ascontiguousarray(NOISE[:height, :width]) for width, height in SIZES]


def placed(photo, width, height, pad, centred=False):
    left, top = ((SIDE - width) // 2, (SIDE - height) // 2) if centred else (0, 0)
    canvas = np.full((SIDE, SIDE, 3), pad, np.uint8)
    canvas[top : top + height, left : left + width] = cv2.resize(photo, (width, height))
    return canvas


def ultralytics(photo):
    height, width = (round(side * (SIDE / max(photo.shape))) for side in photo.shape[:2])
    return placed(photo, width, height, 114, centred=True) / np.float32(255)


def yolox(photo):
    height, width = (int(side * (SIDE / max(photo.shape))) for side in photo.shape[:2])
    return placed(photo, width, height, 114)[..., ::-1]


def scrfd(photo):
    aspect = photo.shape[0] / photo.shape[1]
    sides = (int(SIDE / aspect), SIDE) if aspect > 1 else (SIDE, int(SIDE * aspect))
    return (placed(photo, *sides, 0) - 127.5) / 128


def stretched(photo):
    return cv2.resize(photo, (SIDE, SIDE)).astype(float)


EXACT = {
    **{name: ultralytics for name in preset_names() if name.startswith(("yolov5", "yolov8", "yolo26"))},
    "yolox": yolox,
    "scrfd": scrfd,
    "ultraface-rfb-320": lambda photo: (stretched(photo) - 127) / 128,
    "mobilenet-ssd-caffe": lambda photo: (stretched(photo)[..., ::-1] - 127.5) * 0.007843,
    "rt-detr": lambda photo: np.float32(Image.fromarray(photo).resize((SIDE, SIDE), Image.Resampling.BILINEAR)) / 255,
}


def prepared(preset, photo, **overrides):
    config = load_config(preset, {"model.input_size": SIDE, **overrides})
    prepare = Preparer(NetworkInput(name="x", shape=(SIDE, SIDE, 3), dtype="float32"), config.model, config.preprocess)
    assert np.array_equal(prepare(photo), prepare(Image.fromarray(photo)))
    return prepare(photo)


@pytest.mark.parametrize("preset", preset_names())
def test_a_presets_input_is_its_publishers_to_the_byte_or_is_marked(preset):
    assert ("preprocess" in import_preset(preset).comments) == (preset not in EXACT)
    for photo in PHOTOS if preset in EXACT else ():
        assert prepared(preset, photo).tobytes() == EXACT[preset](photo).astype(np.float32).tobytes(), photo.shape


def test_ultralytics_8_3_resizes_as_later_versions_do():
    for photo in PHOTOS:
        assert np.array_equal(prepared("yolov8", photo, **{"model.rounding": "padding"}), ultralytics(photo))


def resized(photo, interpolation, resize="stretch"):
    way = {"preprocess": {"std": 1, "pad": 0, "interpolation": interpolation}, "model.rounding": "none"}
    return prepared("yolov8", photo, **way, **{"model.resize": resize})


@pytest.mark.parametrize("name", ["cubic", "area", "nearest"])
def test_opencvs_other_interpolations(name):
    method = {"cubic": cv2.INTER_CUBIC, "area": cv2.INTER_AREA, "nearest": cv2.INTER_NEAREST}[name]
    assert np.array_equal(resized(PHOTOS[0], name), cv2.resize(PHOTOS[0], (SIDE, SIDE), interpolation=method))


def test_a_warp_is_opencvs_but_for_its_rounding():
    """Before version 5, OpenCV rounds each place to a 32nd of a pixel, which in noise is up to 8 levels."""
    for photo in PHOTOS:
        gain = SIDE / max(photo.shape)
        top, left = ((SIDE - side * gain) / 2 for side in photo.shape[:2])
        expected = cv2.warpAffine(photo, np.array([[gain, 0, left], [0, gain, top]]), (SIDE, SIDE))
        assert abs(resized(photo, "warp", "letterbox") - expected).max() <= (1 if cv2.__version__ >= "5" else 8)


def test_tensorflow_aligns_the_first_corner_and_darknet_both():
    ramp = np.tile(np.uint8([0, 95, 190])[None, :, None], (2, 1, 3))
    assert resized(ramp, "asymmetric")[0, [0, 32, 64, 95], 0].tolist() == [0, 95, 190, 190]
    assert resized(ramp, "align_corners")[0, :, 0].tolist() == list(range(0, 192, 2))
