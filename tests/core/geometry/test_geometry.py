"""The way back to the photo, and the box coder."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import detcli

from tests.support.boxes import detect

# 3775 x 1571 in 640 x 640: the ratio is 640/3775, and the height becomes 266.34 with 186.83 above it.
RATIO = 640 / 3775


@pytest.mark.parametrize(
    ("resize", "rounding", "top", "gain_x", "gain_y"),
    [
        ("stretch", "none", 0, RATIO, 640 / 1571),
        ("letterbox", "none", (640 - 1571 * RATIO) / 2, RATIO, RATIO),
        ("letterbox", "nearest", 187, RATIO, 266 / 1571),
        ("letterbox", "padding", 187, RATIO, RATIO),
        ("letterbox", "down", 187, RATIO, 266 / 1571),
        ("letterbox_top_left", "none", 0, RATIO, RATIO),
        ("letterbox_top_left", "down_by_height", 0, 266 / 1571, 266 / 1571),
    ],
)
@pytest.mark.parametrize("unit", ["pixels", "normalized"])
def test_back_to_the_photo(engine, resize, rounding, top, gain_x, gain_y, unit):
    box = np.array([100, 250, 600, 440])
    overrides = {"model": {"input_size": "640x640", "resize": resize, "rounding": rounding}, "decode.unit": unit}
    expected = (box - [0, top, 0, top]) / [gain_x, gain_y, gain_x, gain_y]
    arguments = (engine, [box if unit == "pixels" else box / 640], [1], "tflite", detcli.Size(3775, 1571))
    assert_allclose(detect(*arguments, overrides).xyxy[0], expected, rtol=1e-6)
    normalized = detect(*arguments, overrides | {"output.coordinates": "normalized"})
    assert_allclose(normalized.xyxy[0], expected / [3775, 1571, 3775, 1571], rtol=1e-6)


@pytest.mark.parametrize(("rounding", "left"), [("none", 106.24), ("nearest", 106), ("down", 106.5)])
def test_an_odd_padding_in_a_portrait_photo(engine, rounding, left):
    model = {"model": {"input_size": "640x640", "resize": "letterbox", "rounding": rounding}}
    # 668 x 1000 becomes 427.52 wide, which rounds to 428 and down to 427.
    found = detect(engine, [[left, 0, 320, 640]], [1], "tflite", detcli.Size(668, 1000), model)
    assert_allclose(found.xyxy[0, [0, 1, 3]], [0, 0, 1000], atol=1e-4)


def test_without_an_image_size_boxes_are_normalised_to_the_input(engine):
    overrides = {"model": {"input_size": "200x100", "resize": "letterbox"}}
    assert detect(engine, [[50, -25, 250, 75]], [1], overrides=overrides).xyxy.tolist() == [[0.25, -0.25, 1.25, 0.75]]
    clipped = detect(engine, [[50, -25, 250, 75]], [1], overrides=overrides | {"output.clip": True})
    assert clipped.xyxy.tolist() == [[0.25, 0, 1, 0.75]]


@given(st.integers(0, 2**32), st.sampled_from(["center_size", "corner", "corner_size"]), st.booleans())
def test_decode_undoes_encode(seed, code_type, plus_one):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-1, 2, (2, 7, 2))
    boxes, priors = np.concatenate([corners, corners + rng.uniform(0.05, 1, (2, 7, 2))], axis=-1)
    plus_one = plus_one and code_type == "center_size"
    options = {"type": code_type, "variances": rng.uniform(0.1, 0.3, (7, 4)), "plus_one": plus_one}
    codes = detcli.encode_boxes(boxes, priors, **options)
    assert_allclose(detcli.decode_boxes(codes, priors, **options), boxes - 0.5 * plus_one, atol=1e-5)


def test_linear_codes_in_pixels_take_variances_too(engine):
    boxes, scores = np.zeros((896, 16), "f4"), np.full((896, 1), -9, "f4")
    boxes[0, :4], scores[0] = [8, 8, 32, 32], 9
    config = detcli.load_config("blazeface-short", {"decode.variances": [0.5, 1, 2, 4]})
    found = detcli.Postprocessor(config, engine=engine)({"boxes": boxes, "scores": scores}, detcli.Size(128, 128))
    assert found.xyxy.tolist() == [[8 - 32, 12 - 64, 8 + 32, 12 + 64]]  # the first anchor is at (4, 4)


def test_a_prior_without_size_has_no_code():
    with pytest.raises(detcli.DetcliError, match="cannot be encoded"):
        detcli.encode_boxes([0, 0, 1, 1], [0, 0, 0, 1])
