import numpy as np
import pytest
from PIL import Image

from detcli import Size
from detcli.config.schema import Model, Preprocess
from detcli.config.values import Quantization
from detcli.core.geometry.resize import transform
from detcli.models.inputs import Preparer
from detcli.models.loading import load_network
from detcli.models.network import NetworkInput
from detcli.native import kernels
from detcli.readers.photos import open_photo

from tests.support import CASES, SAMPLES, case_frames, needs_cases
from tests.support.cases import case_config
from tests.support.models import tensor, write_tflite


def prepared(pixels, shape, dtype="float32", quantization=None, resize="stretch", rounding="none", **preprocess):
    input = NetworkInput(name="x", shape=shape, dtype=dtype, quantization=quantization)
    model = Model(input_size=input.size, resize=resize, rounding=rounding)
    return Preparer(input, model, Preprocess(**preprocess))(Image.fromarray(np.uint8(pixels)))


def test_channels_scaling_padding_and_layout():
    way = {"channels": "bgr", "mean": (10, 20, 30), "std": (1, 2, 4), "pad": (11, 24, 42)}
    found = prepared([[[50, 60, 70]] * 2], (1, 3, 2, 2), resize="letterbox_top_left", **way)
    assert found.tolist() == [[[[60, 60], [1, 1]], [[20, 20], [2, 2]], [[5, 5], [3, 3]]]]


def test_integer_inputs():
    pixel, shape = [[[0, 100, 255]]], (1, 1, 1, 3)
    assert prepared(pixel, shape, "int8", Quantization(scale=1 / 255, zero_point=-128)).ravel().tolist() == [
        -128,
        -28,
        127,
    ]
    assert prepared(pixel, shape, "uint8", Quantization(scale=1 / 510)).ravel().tolist() == [0, 200, 255]
    assert prepared(pixel, shape, "uint8", mean=127.5, std=127.5).ravel().tolist() == [0, 100, 255]


def test_a_grey_input_takes_the_luma():
    assert prepared([[[100, 0, 0]] * 2] * 2, (1, 1, 2, 2), std=1).tolist() == [[[[30, 30], [30, 30]]]]


def test_shrinking_blends_two_pixels_and_no_more():
    row = np.repeat([[[0], [100], [200], [0], [255], [40], [60], [255]]], 3, axis=2)
    assert prepared(row, (1, 1, 2, 3), std=1)[0, 0, :, 0].tolist() == [150, 50]


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "letterbox_top_left"])
@pytest.mark.parametrize(("rounding", "slack"), [("nearest", 0), ("down", 0.5), ("none", 1), ("padding", 1)])
def test_the_placement_is_the_one_that_is_undone(resize, rounding, slack):
    """Each photo pixel holds its own column and row, so an input pixel shows where it was taken from. Frameworks that
    round in resizing but not in undoing it are off by up to `slack` pixels of the input."""
    for width, height in ((201, 77), (61, 230), (1, 250)):
        pixels = np.dstack([*np.meshgrid(np.arange(width), np.arange(height)), np.zeros((height, width))])
        found = prepared(pixels, (1, 48, 80, 3), resize=resize, rounding=rounding, std=1, pad=255)[0]
        rows, columns = np.nonzero(found[..., 2] == 0)
        model = Model(input_size=Size(80, 48), resize=resize, rounding=rounding)
        undo = transform("input_pixels", "image_pixels", model, Size(width, height))
        centres = np.clip(undo.points(np.column_stack([columns, rows]) + 0.5) - 0.5, 0, [width - 1, height - 1])
        assert len(rows) >= 48
        assert abs(found[rows, columns, :2] - centres).max() < 1 + slack * max(width / 80, height / 48)


@needs_cases
def test_a_real_models_recorded_tensors_come_out_for_the_sample_photo():
    """The tensors were recorded with OpenCV's resize, so this holds the resize to OpenCV's."""
    network, config = load_network(str(CASES / "ssd-mobilenet-v1" / "detect.tflite")), case_config("ssd-mobilenet-v1")
    found = network(Preparer(network.input, config.model, config.preprocess)(open_photo(SAMPLES / "photos/coffee.png")))
    recorded = case_frames("ssd-mobilenet-v1")["coffee"]
    assert all(np.array_equal(found[name], recorded[name]) for name in ("boxes", "scores"))


def test_a_dynamic_tflite_input_whose_stored_shape_cannot_run(tmp_path):
    tensors = [
        tensor("image", [1, -1, -1, 3]),
        tensor("shape", [3], "int32", data=[1, 4, 3]),
        tensor("rows", [1, 4, 3]),
    ]
    path = write_tflite(tmp_path / "dynamic.tflite", tensors, [("RESHAPE", ["image", "shape"], ["rows"])], ["rows"])
    network, values = load_network(str(path)), np.arange(12, dtype=np.float32)
    assert network.input.size is None
    assert np.array_equal(network(values.reshape(1, 2, 2, 3))["rows"], values.reshape(1, 4, 3))


@pytest.mark.parametrize("native", [True, False], ids=["native", "numpy"])
@pytest.mark.parametrize(("width", "height"), [(97, 61), (23, 17), (40, 30), (31, 45)])
def test_a_photo_is_shrunk_as_opencv_shrinks_it(monkeypatch, native, width, height):
    cv2 = pytest.importorskip("cv2")
    if not native:
        monkeypatch.setattr("detcli.models.inputs.kernels", None)
    pixels = np.random.default_rng(0).integers(0, 256, (61, 97, 3), np.uint8)
    assert np.array_equal(prepared(pixels, (1, height, width, 3), "uint8")[0], cv2.resize(pixels, (width, height)))


@pytest.mark.skipif(kernels is None, reason="the native engine was not built")
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(1, 3, 20, 30), (1, 150, 90, 3), (1, 40, 40, 1)])
def test_both_engines_prepare_the_same_input(monkeypatch, dtype, shape):
    pixels = np.random.default_rng(0).integers(0, 256, (31, 47, 3), np.uint8)
    way = {"resize": "letterbox", "channels": "bgr", "mean": (100, 120, 140), "std": (1, 2, 3)}
    native = prepared(pixels, shape, dtype, **way)
    monkeypatch.setattr("detcli.models.inputs.kernels", None)
    assert np.array_equal(native, prepared(pixels, shape, dtype, **way))
