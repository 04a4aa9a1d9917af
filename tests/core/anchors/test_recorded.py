"""The generators against what the frameworks gave."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from detcli.config.loading import load_anchor_config
from detcli.readers.anchors import load_anchors

from tests.support import CASES, golden, needs_cases
from tests.support.anchors import make_anchors

EXPECTED = CASES / "model-files" / "expected-anchors"
VARIANCES = [0.1, 0.1, 0.2, 0.2]
Y_FIRST = [1, 0, 3, 2]


def size(height_and_width):
    return "{1}x{0}".format(*height_and_width)


def some(params, *names):
    return {name: params[name] for name in names if name in params}


def check_openvino(case, kind, layer):
    variances = case.params["variance"] or [0.1]
    layer |= some(case.params, "clip", "offset") | {
        "grid": size(case["in_output_size"]),
        "variances": variances * (4 // len(variances)),
    }
    anchors = make_anchors({"type": kind, "layers": [layer]}, size(case["in_image_size"]), compat="openvino")
    assert_array_equal([anchors.boxes.ravel(), anchors.variances.ravel()], case["out_priors"])


@golden("openvino-PriorBox")
def test_openvino_prior_box(case):
    params = case.params
    layer = some(params, "flip", "step") | {"aspect_ratios": params["aspect_ratio"]}
    if "fixed_size" in params:
        layer |= {"fixed_sizes": params["fixed_size"], "densities": params["density"]}
        check_openvino(case, "density_prior_box", layer | {"fixed_ratios": params.get("fixed_ratio")})
    else:
        layer |= {"min_sizes": params["min_size"], "max_sizes": params.get("max_size")}
        check_openvino(case, "prior_box", layer | some(params, "scale_all_sizes", "min_max_aspect_ratios_order"))


@golden("openvino-PriorBoxClustered")
def test_openvino_clustered(case):
    params = case.params
    step = {"width": params["step_w"], "height": params["step_h"]} if "step_w" in params else params.get("step")
    check_openvino(case, "clustered", {"widths": params["width"], "heights": params["height"], "step": step})


@golden("paddle-prior_box", "paddle-density_prior_box")
def test_paddle(case):
    layer = dict(case.params, grid=size(case["in_input_size"]))
    layer.pop("flatten_to_2d", None)
    dense = "densities" in layer
    across, down = (layer.pop("step_w"), layer.pop("step_h")) if dense else layer.pop("steps")
    variances = layer.pop("variances" if dense else "variance")
    layer |= {"step": {"width": across, "height": down}, "variances": variances}
    spec = {"type": "density_prior_box" if dense else "prior_box", "layers": [layer]}
    anchors = make_anchors(spec, size(case["in_image_size"]), compat="paddle")
    assert_array_equal(anchors.boxes, case["out_boxes"].reshape(-1, 4))
    assert_array_equal(anchors.variances, case["out_variances"].reshape(-1, 4))


@golden("torchvision-AnchorGenerator", "torchvision-DefaultBoxGenerator")
def test_torchvision(case):
    spec = dict(case.params, type="anchor_generator", grids=[size(grid) for grid in case["in_grid_sizes"]])
    if "min_ratio" in spec:
        spec |= {"type": "default_box", "min_scale": spec.pop("min_ratio"), "max_scale": spec.pop("max_ratio")}
    anchors = make_anchors(spec, size(case["in_image_size"]))
    assert anchors.pixels
    assert_array_equal(anchors.boxes, case["out_anchors"])


@golden("mediapipe-SsdAnchorsCalculator")
def test_mediapipe(case):
    params = case.params
    spec = some(params, "strides", "aspect_ratios")
    if params.get("multiscale_anchor_generation"):
        spec |= {"type": "multiscale"} | some(params, "anchor_scale", "scales_per_octave")
    else:
        spec |= {"type": "mediapipe", "offset": f"{params['anchor_offset_x']}x{params['anchor_offset_y']}"}
        spec |= some(params, "min_scale", "max_scale", "interpolated_scale_aspect_ratio")
        spec |= some(params, "fixed_anchor_size", "reduce_boxes_in_lowest_layer")
    anchors = make_anchors(spec, size((params["input_size_height"], params["input_size_width"])))
    assert_allclose(anchors.boxes, case["out_anchors"], rtol=1e-5, atol=1e-6)


@needs_cases
def test_rounded_ssd_anchors_are_those_in_the_model():
    stored = np.load(CASES / "ssd-mobilenet-v1" / "anchors.npy")
    anchors = load_anchors(load_anchor_config("ssd-mobilenet-v1"))
    assert_array_equal(anchors.boxes[:, Y_FIRST], stored.astype(np.float32) * np.float32(0.0064530605))


@needs_cases
@pytest.mark.parametrize(
    ("preset", "overrides", "name"),
    [
        ("ssd-mobilenet-v1", {"anchors.quantization": None}, "ssd_mobilenet_v1"),
        ("ssdlite-mobilenet-v3", {}, "ssdlite_mobilenet_v3"),
        ("ssdlite-mobilenet-v3", {"anchors.steps": [16, 32, 64, 128, 256, 512]}, "facessd"),
        ("ssd-mobilenet-v2-fpnlite", {}, "ssd_mobilenet_v2_fpnlite"),
        ("efficientdet-d0", {}, "ssd_efficientdet_d0"),
    ],
)
def test_tensorflow_models(preset, overrides, name):
    (path,) = EXPECTED.glob(f"{name}*.npz")
    expected = np.load(path)
    anchors = load_anchors(load_anchor_config(preset, overrides))
    assert [[level.grid.height, level.grid.width] for level in anchors.levels] == expected["grids"].tolist()
    assert_allclose(anchors.boxes[:, Y_FIRST], expected["anchors"], rtol=0, atol=3e-7)


def check_planes(anchors, planes, atol):
    assert_allclose([anchors.boxes.ravel(), anchors.variances.ravel()], planes[0], rtol=0, atol=atol)


@needs_cases
def test_caffe_models():
    """OpenCV recorded these, and divides in float32 where Caffe does in float64: the last bit differs."""
    anchors = load_anchors(load_anchor_config("mobilenet-ssd-caffe", {"anchors.variances": VARIANCES}))
    check_planes(anchors, np.load(EXPECTED / "mobilenet-ssd.npz")["priors"], atol=3e-7)

    sizes = [30, 60, 111, 162, 213, 264, 315]
    grids_and_steps = [(38, 8), (19, 16), (10, 32), (5, 64), (5, 100), (5, 300)]
    layers = [
        {"grid": grid, "step": step, "min_sizes": sizes[at], "max_sizes": sizes[at + 1]}
        | {"aspect_ratios": [2, 3] if at in (1, 2, 3) else [2]}
        for at, (grid, step) in enumerate(grids_and_steps)
    ]
    anchors = make_anchors({"type": "prior_box", "layers": layers, "variances": VARIANCES}, 300, compat="opencv")
    check_planes(anchors, np.load(EXPECTED / "opencv-face-res10.npz")["priors"], atol=0)
