"""Anchors worked by hand, and the settings that are refused. The input is 100 x 50 unless a test says otherwise."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from detcli.config.values import Size
from detcli.errors import DetcliError

from tests.support.anchors import heads, make_anchors

SIDES = np.array([100, 50, 100, 50])


def in_pixels(anchors):
    """Return cx, cy, w, h."""
    xyxy = anchors.normalized_xyxy(Size(100, 50)) * SIDES
    return np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]])


def check(anchors, expected):
    assert_allclose(in_pixels(anchors), expected, rtol=0, atol=1e-4)


def priors(layer, compat="paddle", kind="prior_box"):
    return make_anchors({"type": kind, "layers": [{"grid": 1, **layer}]}, compat=compat)


def test_ssd_keeps_shapes_square_in_pixels_on_a_wide_input():
    spec = {"type": "ssd", "grids": ["2x1", "1x1"], "scales": [0.2, 0.64], "aspect_ratios": [4]}
    root = 2**0.5
    first = [[5, 5], [10 * root, 10 / root], [10 / root, 10 * root]]
    expected = [[x, 25, *shape] for x in (25, 75) for shape in first] + [[50, 25, 64, 16], [50, 25, 40, 40]]
    check(make_anchors(spec), expected)


def test_ssd_with_steps_offsets_a_base_size_and_a_last_scale():
    spec = {"type": "ssd", "grids": ["2x1"], "scales": [0.2, 0.8], "aspect_ratios": [1], "steps": ["30x20"]}
    spec |= {"offsets": ["4x6"], "base_size": "2x1", "reduce_boxes_in_lowest_layer": False}
    check(make_anchors(spec), [[4, 6, 20, 10], [4, 6, 40, 20], [34, 6, 20, 10], [34, 6, 40, 20]])


def test_ssd_has_six_levels_doubling_from_16_by_default():
    anchors = make_anchors({"type": "ssd"}, 300)
    assert [level.grid.width for level in anchors.levels] == [19, 10, 5, 3, 2, 1]
    assert len(anchors) == 1917


def test_multiscale_goes_by_ratio_and_drops_the_half_cell_where_the_stride_does_not_divide():
    anchors = make_anchors({"type": "multiscale", "strides": [100], "anchor_scale": 0.2, "aspect_ratios": [1, 4]})
    big = 20 * 2**0.5
    check(anchors, [[50, 0, 20, 20], [50, 0, big, big], [50, 0, 40, 10], [50, 0, 2 * big, big / 2]])


def test_efficientdet_goes_by_octave_with_fractional_strides():
    spec = {"type": "efficientdet", "strides": [64], "anchor_scale": 0.5, "scales_per_octave": 2}
    anchors = make_anchors(spec | {"aspect_ratios": [4, [1.4, 0.7]]}, "101x50")
    shapes = np.array([[50.5, 12.5], [35.35, 17.5]])
    halves = np.vstack([shapes, shapes * 2**0.5]) / 2
    expected = [[x - w, 25 - h, x + w, 25 + h] for x in (25.25, 75.75) for w, h in halves]
    assert_allclose(anchors.boxes, expected, rtol=1e-6, atol=1e-6)


def test_points_run_row_by_row():
    anchors = make_anchors({"type": "points", "strides": [40, 64], "offset": 0.25})
    first = [[x, y, 40, 40] for y in (10, 50) for x in (10, 50, 90)]
    assert_array_equal(anchors.boxes, [*first, [16, 16, 64, 64], [80, 16, 64, 64]])


def test_points_from_a_grid_have_a_stride_for_each_axis():
    anchors = make_anchors({"type": "points", "grids": ["1x2"], "per_cell": 2})
    assert_array_equal(anchors.boxes, [[50, 12.5, 100, 25]] * 2 + [[50, 37.5, 100, 25]] * 2)


@pytest.mark.parametrize(("order", "rows"), [("anchor", [0, 1, 2, 3]), ("cell", [0, 2, 1, 3])])
def test_yolo_orders(order, rows):
    anchors = make_anchors({"type": "yolo", "sizes": [[[3, 4], [5, 6]]], "order": order}, tensors=heads(64))
    by_anchor = np.array([[32, 32, 3, 4], [96, 32, 3, 4], [32, 32, 5, 6], [96, 32, 5, 6]])
    assert_array_equal(anchors.boxes, by_anchor[rows])
    assert anchors.anchor_major == (order == "anchor")


def test_mediapipe_levels_of_one_stride_may_be_one_head():
    spec = {"type": "mediapipe", "strides": [8, 16, 16, 16], "min_scale": 0.1, "max_scale": 0.7}
    anchors = make_anchors(spec, 128, tensors=heads(8, 16))
    assert [(level.grid.width, level.per_cell) for level in anchors.levels] == [(16, 2), (8, 6)]


@pytest.mark.parametrize(
    ("compat", "shapes"),
    [
        ("caffe", [[4, 4], [6, 6], [8, 2], [2, 8]]),  # whole sizes, flipped, the larger square second
        ("openvino", [[4.5, 4.5], [42.75**0.5] * 2, [9, 2.25]]),
        ("paddle", [[4.5, 4.5], [9, 2.25], [42.75**0.5] * 2]),
    ],
)
def test_each_compat_has_its_own_defaults(compat, shapes):
    check(priors({"min_sizes": 4.5, "max_sizes": 9.5, "aspect_ratios": 4}, compat), [[50, 25, *at] for at in shapes])


def test_caffe_divides_in_float64():
    """In float32, 50 + 15 * sqrt(3) is rounded before it is divided, which changes the last bit."""
    half = float(np.float32(15) * np.sqrt(np.float32(3)))
    layer = {"min_sizes": 30, "aspect_ratios": 3, "flip": False}
    assert priors(layer, "caffe").boxes[1, 2] == np.float32((50 + half) / 100)
    assert priors(layer, "paddle").boxes[1, 2] == np.float32(50 + half) / np.float32(100)
    assert priors(layer, "caffe").boxes[1, 2] != priors(layer, "paddle").boxes[1, 2]


@pytest.mark.parametrize(
    ("ratios", "count"), [([2, 3], 5), ([3, 0.3333], 5), ([3, 0.3333333], 3), ([1.0000005, 2, 0.5, 2], 3)]
)
def test_ratios_within_a_millionth_count_once(ratios, count):
    assert len(priors({"min_sizes": 10, "aspect_ratios": ratios, "flip": True})) == count


def test_clip_sizes_clamps_the_size_and_clip_the_corners():
    layer = {"min_sizes": 80, "offset": 0.25}
    check(priors(layer | {"clip_sizes": True}), [[25, 12.5, 80, 50]])
    check(priors(layer | {"clip": True}), [[32.5, 25, 65, 50]])
    both = make_anchors(
        {"type": "prior_box", "layers": [layer | {"grid": 1, "clip_sizes": on} for on in (True, False)]}
    )
    check(both, [[25, 12.5, 80, 50], [25, 12.5, 80, 80]])


def test_openvino_cuts_a_dense_square_to_a_whole_size_unless_the_ratios_are_fixed():
    """As seen in OpenVINO 2026.5. With a density of 1 the box lies at centre - 21 // 2 + 21 / 2."""
    layer = {"fixed_sizes": 21.5, "densities": 1}
    expanded = priors(layer | {"aspect_ratios": 4}, "openvino", "density_prior_box")
    check(expanded, [[50.5, 25.5, 21, 21], [50.5, 25.5, 43, 10.75]])
    check(priors(layer | {"fixed_ratios": 1}, "openvino", "density_prior_box"), [[50.5, 25.5, 21.5, 21.5]])


def test_clustered_clips_by_default_and_honours_its_offset_without_a_step():
    check(priors({"widths": 60, "heights": 10, "offset": 0.2}, "openvino", "clustered"), [[25, 10, 50, 10]])


def test_layers_take_the_tensors_strides_and_have_their_own_variances():
    layers = [{"min_sizes": 10, "variances": [1, 2, 3, 4]}, {"min_sizes": 20, "variances": [5, 6, 7, 8]}]
    spec = {"type": "prior_box", "layers": layers}
    anchors = make_anchors(spec, tensors=heads(64, 128))
    check(anchors, [[25, 25, 10, 10], [75, 25, 10, 10], [50, 25, 20, 20]])
    assert_array_equal(anchors.variances, [[1, 2, 3, 4], [1, 2, 3, 4], [5, 6, 7, 8]])
    assert_array_equal(make_anchors(spec | {"variances": [9] * 4}, tensors=heads(64, 128)).variances, [[9] * 4] * 3)


def test_points_have_yolos_strides_by_default():
    levels = make_anchors({"type": "points"}).levels
    assert [str(level.grid) for level in levels] == ["13x7", "7x4", "4x2"]


def test_quantization_rounds_the_normalised_centre_and_size():
    spec = {"type": "yolo", "strides": [128], "sizes": [[[30, 40]]]}
    quantization = {"dtype": "int8", "scale": 0.125, "zero_point": -128}
    assert_array_equal(make_anchors(spec | {"quantization": quantization}).boxes, [[0.625, 1.25, 0.25, 0.75]])


def layered(kind="prior_box", **layer):
    return {"type": kind, "layers": [{"grid": 1, **layer}]}


@pytest.mark.parametrize(
    ("spec", "sections", "message"),
    [
        ({"type": "yolo", "sizes": [[[10, 13]]]}, {}, "no strides or grids"),
        ({"type": "points", "strides": [8, 16]}, {"tensors": heads(16, 8)}, r"\[8, 16\], but .* are \[16, 8\]"),
        ({"type": "points", "strides": [8], "grids": ["12x6"]}, {}, "grid is 12x6, but the stride 8 gives 13x7"),
        ({"type": "points", "grids": ["12x6"]}, {"tensors": heads(8)}, "grid is 12x6, but the stride 8 gives 13x7"),
        ({"type": "points", "strides": [8, 16], "grids": ["13x7"]}, {}, "anchors.grids: .* 2 levels, but found 1"),
        ({"type": "yolo", "strides": [8, 16], "sizes": [[[1, 2]]]}, {}, "anchors.sizes: .* 2 levels, but found 1"),
        ({"type": "yolo", "strides": [8], "sizes": [[]]}, {}, "sizes holds an empty list"),
        ({"type": "ssd", "scales": [0.1, 0.2]}, {}, "anchors.scales: .* 6 levels, but found 2"),
        ({"type": "ssd", "steps": [8]}, {}, "anchors.steps: .* 6 levels, but found 1"),
        ({"type": "ssd", "base_size": 0}, {}, "must be above 0"),
        ({"type": "ssd", "quantization": {"dtype": "uint8", "scale": 0.001}}, {}, "uint8 cannot hold"),
        ({"type": "multiscale", "aspect_ratios": []}, {}, "aspect_ratios is an empty list"),
        ({"type": "multiscale", "anchor_scale": 1e38}, {}, "NaN or infinite"),
        ({"type": "multiscale", "grids": ["300x200"]}, {}, "more cells than the input"),
        ({"type": "anchor_generator", "strides": [8], "sizes": [[1], [2]], "aspect_ratios": [[1]]}, {}, "2 and 1"),
        ({"type": "default_box", "strides": [8, 16], "aspect_ratios": [[2]]}, {}, "2 levels, but found 1"),
        ({"type": "prior_box", "layers": []}, {}, "layers is an empty list"),
        (layered(min_sizes=5, grid=None), {}, "anchors.layers.0: a grid or a stride is needed"),
        (layered(min_sizes=5, stride=8), {}, "anchors.layers.0: the grid is 1x1"),
        (layered(min_sizes=5, stride=128), {"tensors": heads(256)}, "stride is 128, but its tensor's stride is 256"),
        (layered(min_sizes=5), {"tensors": heads(8, 16)}, "1 layers, but the tensors have 2"),
        (layered(min_sizes=[5, 6], max_sizes=9), {}, "layers.0: min_sizes and max_sizes must have the same length"),
        (layered(min_sizes=9, max_sizes=5), {}, "must not be below"),
        (layered(min_sizes=0.1, max_sizes=0.2, scale_all_sizes=False), {}, "no meaning"),
        (layered(min_sizes=0.2), {"compat": "caffe"}, "whole pixels"),
        (layered("clustered", widths=[1, 2], heights=3), {}, "widths and heights must have the same length"),
        (
            layered("density_prior_box", fixed_sizes=8, densities=[1, 2]),
            {},
            "fixed_sizes and densities must have the same length",
        ),
        (
            {"type": "prior_box", "layers": [{"min_sizes": 5, "variances": [1, 1, 1, 1]}, {"min_sizes": 5}]},
            {},
            "layer 1 has no variances",
        ),
    ],
)
def test_settings_that_do_not_go_together(spec, sections, message):
    with pytest.raises(DetcliError, match=message):
        make_anchors(spec, **sections)


@pytest.mark.parametrize(
    "spec",
    [
        {"type": "points", "strides": [1]},
        {"type": "ssd"},
        {"type": "mediapipe", "strides": [8], "min_scale": 0.1, "max_scale": 0.2},
        {"type": "default_box", "strides": [8], "aspect_ratios": [[]]},
        {"type": "anchor_generator", "strides": [8], "sizes": [[8]], "aspect_ratios": [[1]]},
        {"type": "points", "grids": [1], "per_cell": 2_000_000_000},
        {"type": "efficientdet", "grids": [1], "scales_per_octave": 2_000_000_000},
        layered(min_sizes=5, grid=2_000_000_000),
        layered("density_prior_box", fixed_sizes=8, densities=2_000_000_000),
    ],
)
def test_too_many_anchors_are_refused_before_they_are_made(spec):
    with pytest.raises(DetcliError, match="the limit is 4,000,000"):
        make_anchors(spec, 2_000_000_000)


def test_a_run_imports_only_its_own_generator():
    code = "import sys, detcli; detcli.Postprocessor(detcli.load_config('yolox')); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    names = {name.rpartition(".")[2] for name in loaded if name.startswith("detcli.") and "anchor" in name}
    assert names == {"anchors", "generate", "table", "grids", "cells"}
