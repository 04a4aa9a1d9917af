"""Caffe, TensorFlow, Darknet and OpenVINO descriptions. Grids and anchors are worked by hand."""

import numpy as np
import pytest

from detcli import Postprocessor
from detcli.config.overrides import to_plain
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.readers.anchors import load_anchors

from tests.support.models import imported, ir

INPUT = 'input: "data"\ninput_shape { dim: 1 dim: 3 dim: 75 dim: 100 }\n'
CONV = 'type: "Convolution" convolution_param { kernel_size: 3 stride: 2 pad: 1 }'
PRIORS = "min_size: 20 variance: [0.1, 0.1, 0.2, 0.2]"
HEAD = """layer { name: "out" type: "DetectionOutput" bottom: "map" bottom: "map" bottom: "priors" top: "out"
  detection_output_param { num_classes: 3 code_type: CENTER_SIZE nms_param { nms_threshold: 0.45f, top_k: 9 } } }
"""


def prototxt(layer=CONV, start=INPUT, priors=(PRIORS,), head=HEAD):
    lines = [start, f'layer {{ name: "first" bottom: "data" top: "map" {layer} }}  # a comment']
    lines.append('layer { type: "ReLU" bottom: "map" top: "map" }')
    for index, options in enumerate(priors):
        ends = f'bottom: "map" bottom: "data" top: "p{index}"'
        lines.append(f'layer {{ name: "p{index}" type: "PriorBox" {ends} prior_box_param {{ {options} }} }}')
    bottoms = " ".join(f'bottom: "p{index}"' for index in reversed(range(len(priors))))
    return "\n".join([*lines, f'layer {{ type: "Concat" {bottoms} top: "priors" }}', head])


@pytest.mark.parametrize(
    ("layer", "grid"),
    [
        (CONV, (50, 38)),
        ('type: "ConvolutionDepthwise" convolution_param { kernel_size: 3 dilation: 6 pad: 1 }', (90, 65)),
        (
            'type: "Convolution" convolution_param { kernel_h: 1 kernel_w: 7 stride_h: 3 stride_w: 2 pad_w: 3 }',
            (50, 25),
        ),
        ('type: "Convolution" convolution_param { kernel_size: [3, 5] stride: 1 stride: 2 }', (48, 73)),
        ('type: "Deconvolution" convolution_param { kernel_size: 4 stride: 2 pad: 1 }', (200, 150)),
        ('type: "Pooling" pooling_param { kernel_size: 2 stride: 2 }', (50, 38)),
        ('type: "Pooling" pooling_param { kernel_size: 2 stride: 2 round_mode: FLOOR }', (50, 37)),
        ("type: POOLING pooling_param { kernel_size: 2 stride: 2 pad: 1 }", (51, 38)),  # 39 would start in the padding
        ('type: "Pooling" pooling_param { global_pooling: true }', (1, 1)),
        ('type: "Upsample" upsample_param { scale: 3 }', (300, 225)),
        ('type: "Interp" interp_param { zoom_factor: 2 }', (199, 149)),
    ],
)
def test_caffes_grids_follow_from_its_layers(layer, grid, tmp_path):
    config, draft = imported(tmp_path / "a.prototxt", prototxt(layer))
    assert (config.anchors.layers[0].grid, config.model.input_size) == (Size(*grid), Size(100, 75))
    assert not draft.warnings


@pytest.mark.parametrize(
    "start",
    [
        'input: "data" input_dim: 1 input_dim: 3 input_dim: 75 input_dim: 100',
        "layer { type: 'Input' top: 'data' input_param { shape: { dim: [1, 3, 75, 100] } } }",
        """layer { type: "AnnotatedData" top: "data" include { phase: TRAIN }
                   transform_param { resize_param { width: 9 height: 9 } } }
           layer { type: "AnnotatedData" top: "data" top: "label" include { phase: TEST }
                   transform_param { resize_param { width: 100 height: 75 } } }""",
    ],
)
def test_caffes_ways_to_state_the_input(start, tmp_path):
    assert imported(tmp_path / "a.prototxt", prototxt(start=start))[0].anchors.layers[0].grid == Size(50, 38)


def test_caffes_grids_follow_another_input_size(tmp_path):
    config, _ = imported(tmp_path / "a.prototxt", prototxt(), size=Size(64, 33))
    assert config.anchors.layers[0].grid == Size(32, 17)


def test_caffes_layers_go_in_the_concats_order_with_their_own_variances(tmp_path):
    second = "min_size: 30 aspect_ratio: 2 step_w: 4 step_h: 5 offset: 0 clip: true"
    config, _ = imported(tmp_path / "a.prototxt", prototxt(priors=(PRIORS, second)))
    first = {"grid": {"width": 50, "height": 38}, "step": {"width": 4, "height": 5}, "offset": 0, "clip": True}
    first |= {"variances": [0.1] * 4, "min_sizes": [30], "aspect_ratios": [2], "flip": True}
    assert to_plain(config.anchors.layers[0]) == first
    assert config.anchors.layers[1].variances == (0.1, 0.1, 0.2, 0.2)
    assert (config.nms.iou_threshold, config.nms.top_k) == (0.45, 9)


def test_layers_of_two_kinds_are_saved_as_priors(tmp_path):
    pool = 'type: "Pooling" pooling_param { global_pooling: true }'
    config, _ = imported(tmp_path / "a.prototxt", prototxt(pool, priors=(PRIORS, "width: 50 height: 15")))
    anchors = load_anchors(config)
    np.testing.assert_allclose(anchors.boxes, [[0.25, 0.4, 0.75, 0.6], [0.4, 27.5 / 75, 0.6, 47.5 / 75]], atol=1e-7)
    np.testing.assert_allclose(anchors.variances, [[0.1] * 4, [0.1, 0.1, 0.2, 0.2]])


def test_what_a_fork_of_caffe_adds_is_reported(tmp_path):
    _, draft = imported(tmp_path / "a.prototxt", prototxt('type: "Warp"', priors=(f"{PRIORS} jitter: 2",)))
    assert ["jitter" in draft.warnings[0].message, "Warp" in draft.warnings[1].message] == [True, True]
    assert "anchors" in draft.unknown


def test_a_network_cut_before_its_head(tmp_path):
    config, draft = imported(tmp_path / "a.prototxt", prototxt(head=""))
    assert (config.scores.activation, len(load_anchors(config))) == ("softmax", 50 * 38)
    assert {"decode", "nms", "scores.activation", "scores.background"} <= set(draft.unknown)


SSD = "ssd_anchor_generator { num_layers: 2 scales: [0.3, 0.6] aspect_ratios: 1 reduce_boxes_in_lowest_layer: false }"


def pipeline(generator=SSD, resizer="fixed_shape_resizer { height: 32 width: 64 }", nms="", more=""):
    return f"""model {{ ssd {{
      num_classes: 2 {more}
      image_resizer {{ {resizer} }}
      box_coder {{ faster_rcnn_box_coder {{ y_scale: 8.0 width_scale: 6.0 }} }}
      anchor_generator {{ {generator} }}
      post_processing {{ batch_non_max_suppression {{ iou_threshold: 0.5 {nms} }} score_converter: SOFTMAX }}
    }} }}
    train_config: {{ fine_tune_checkpoint: "a/b#c" "continued" }}
    """


def test_a_pipeline_with_ssd_anchors(tmp_path):
    config, _ = imported(tmp_path / "pipeline.config", pipeline())
    anchors = load_anchors(config).normalized_xyxy(config.model.input_size)
    assert len(anchors) == (4 * 2 + 2 * 1) * 2
    np.testing.assert_allclose(anchors[0], [0.125 - 0.075, 0.25 - 0.15, 0.125 + 0.075, 0.25 + 0.15], atol=1e-7)
    assert to_plain(config.decode.scales) == {"x": 10, "y": 8, "w": 6, "h": 5}
    assert to_plain(config.scores) == {"activation": "softmax", "background": [0], "class_offset": -1}
    assert (config.nms.method, config.nms.score_threshold, config.nms.max_detections) == ("regular", 0, 100)


def test_a_pipeline_with_a_pyramid_a_letterbox_and_soft_nms(tmp_path):
    generator = "multiscale_anchor_generator { min_level: 4 max_level: 5 aspect_ratios: [1.0] }"
    resizer = "keep_aspect_ratio_resizer { min_dimension: 64 max_dimension: 64 pad_to_max_dimension: true }"
    text = pipeline(generator, resizer, "soft_nms_sigma: 0.25", "add_background_class: false")
    config, _ = imported(tmp_path / "pipeline.config", text)
    assert (config.model.resize, len(load_anchors(config))) == ("letterbox_top_left", (16 + 4) * 2)
    assert (config.scores.background, config.nms.method, config.nms.decay, config.nms.sigma) == (
        (),
        "soft",
        "gaussian",
        0.25,
    )


def test_a_dump_settles_a_pipelines_activation_and_heads(tmp_path):
    dump = {"d": np.full((1, 1, 2, 6), 0.5), "c": np.ones((1, 1, 2, 8)), "b": np.full((1, 2, 4, 6), 0.5)}
    config, draft = imported(tmp_path / "pipeline.config", pipeline(), dump=dump | {"a": np.ones((1, 2, 4, 8))})
    assert to_plain(config.tensors) == {
        "boxes": [{"name": "a", "layout": "HWC"}, {"name": "c", "layout": "HWC"}],
        "scores": [{"name": "b", "layout": "HWC"}, {"name": "d", "layout": "HWC"}],
    }
    assert (config.scores.activation, "scores.activation" in draft.unknown) == ("none", False)


CFG = """[net]
width = 64
height=32
letter_box=1
# [convolutional]
[convolutional]
size=3
stride=2
pad=1
[maxpool]
size=2
stride=2
[convolutional]
size=3
stride=2
pad=1
activation=logistic
[yolo]
mask = 2
anchors = 1,2,  3,4,  10,6  # a comment
classes=1
scale_x_y=2
new_coords=1
[route]
layers = -2
[upsample]
[route]
layers = 1, -1
[convolutional]
activation=logistic
[yolo]
mask = 0,1
anchors = 1,2,  3,4,  10,6
classes=1
new_coords=1
nms_kind=diounms
beta_nms=0.7
"""


def test_darknets_heads_decode_by_its_formulas(tmp_path):
    config, _ = imported(tmp_path / "a.cfg", CFG)
    assert (config.model.resize, config.nms.overlap, config.nms.beta) == ("letterbox", "diou", 0.7)
    coarse, fine = np.zeros((6, 4, 8), np.float32), np.zeros((12, 8, 16), np.float32)
    coarse[:, 1, 3] = [0.75, 0.5, 1, 0.25, 0.5, 0.75]
    found = Postprocessor(config)({"output0": coarse, "output1": fine}, Size(64, 32))
    # The centre is ((3 + 1.5 - 0.5) * 8, (1 + 1 - 0.5) * 8), and the size (4 * 10, 0.25 * 6).
    assert (found.xyxy.tolist(), found.scores.tolist()) == ([[12, 11.25, 52, 12.75]], [0.375])


def test_a_region_heads_anchors_are_in_cells(tmp_path):
    text = "[net]\nwidth=64\nheight=32\n[reorg]\nstride=4\n[region]\nanchors=1,2,3,4\nnum=2\nsoftmax=1\n"
    config, _ = imported(tmp_path / "a.cfg", text)
    assert (config.anchors.sizes, config.anchors.strides) == ((((4, 8), (12, 16)),), (4,))
    assert (config.scores.activation, config.scores.objectness_activation) == ("softmax", "sigmoid")


IMAGE = ("image", "Parameter", [], [1, 3, 30, 40])
MAP = ("map", "Convolution", ["image"], [1, 4, 1, 2])
SQUARES = {"min_size": "10", "max_size": "", "offset": "0.5", "variance": "0.1,0.1,0.2,0.2", "clip": "false"}
OUTPUT = {"nms_threshold": "0.5", "keep_top_k": "7", "code_type": "caffe.PriorBoxParameter.CENTER_SIZE"}
LAST = ("out", "DetectionOutput", ["map", "map", "priors"], [1, 1, 7, 7], OUTPUT | {"normalized": "true"})
SHAPE = [("shape", "ShapeOf", ["map"], [4]), ("grid", "StridedSlice", ["shape"], [2])]
CORNERS = np.float32([[5, 10, 15, 20], [25, 10, 35, 20]]) / np.float32([40, 30, 40, 30])


def late_ir(grid, kind="PriorBox", options=SQUARES):
    priors = [("box", kind, ["grid", "grid"], [2, 8], options), ("priors", "Unsqueeze", ["box"], [1, 2, 8])]
    return ir(11, IMAGE, MAP, *grid, *priors, LAST)


@pytest.mark.parametrize(
    "text",
    [
        ir(4, IMAGE, MAP, ("priors", "PriorBox", ["map", "image"], [1, 2, 8], SQUARES), (*LAST[:4], OUTPUT)),
        late_ir(SHAPE),
        late_ir([("grid", "Const", [], [2])]),
        late_ir(SHAPE, "PriorBoxClustered", {"width": "10", "height": "10", "variance": "0.1,0.1,0.2,0.2", "step": 0}),
    ],
    ids=["version 4", "ShapeOf", "folded shape", "clustered"],
)
def test_openvinos_priors_need_no_bin(text, tmp_path):
    config, draft = imported(tmp_path / "a.xml", text)
    np.testing.assert_allclose(load_anchors(config).boxes, CORNERS, atol=1e-7)
    assert (config.decode.variances, config.nms.max_detections, draft.warnings) == ((0.1, 0.1, 0.2, 0.2), 7, [])


def test_openvinos_folded_priors_come_from_the_bin(tmp_path):
    constant = ("half", "Const", [], [1, 2, 8], {"element_type": "f16", "offset": 3, "size": 32})
    text = ir(11, IMAGE, MAP, constant, ("priors", "Convert", ["half"], [1, 2, 8]), LAST)
    assert ".bin" in imported(tmp_path / "a.xml", text)[1].unknown["anchors.path"].message
    planes = np.float16([CORNERS, np.full((2, 4), 0.25)])
    (tmp_path / "a.bin").write_bytes(b"abc" + planes.tobytes())
    anchors = load_anchors(imported(tmp_path / "a.xml", text)[0])
    np.testing.assert_array_equal([anchors.boxes, anchors.variances], planes)


def test_openvinos_region_yolo_has_applied_the_sigmoids(tmp_path):
    options = {"anchors": "1,2,3,4", "mask": "1", "classes": 1, "do_softmax": "false", "num": 2}
    head = ("map", "Convolution", ["image"], [1, 6, 3, 4])
    config, _ = imported(
        tmp_path / "a.xml", ir(10, IMAGE, head, ("yolo", "RegionYolo", ["map"], [1, 6, 3, 4], options))
    )
    assert (config.anchors.sizes, config.anchors.strides) == ((((3, 4),),), (10,))
    assert (config.decode.activation, config.scores.activation) == ("none", "none")


TEXTS = {"a.prototxt": prototxt(), "a.config": pipeline(), "a.cfg": CFG, "a.xml": late_ir(SHAPE)}


@pytest.mark.parametrize("name", TEXTS)
def test_a_file_saved_on_windows_gives_the_same_config(name, tmp_path):
    saved = "\ufeff\r\n" + TEXTS[name].replace("\n", " \r\n\r\n")
    assert imported(tmp_path / f"{name.upper()}.txt", saved)[0] == imported(tmp_path / name, TEXTS[name])[0]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.prototxt", prototxt()[:-4], 'ends before a closing "}"'),
        ("a.prototxt", "layer { name 3 }", 'line 1: .*expected ":"'),
        ("a.prototxt", "a { " * 99, "nested deeper"),
        ("a.prototxt", INPUT, "no PriorBox layer"),
        ("a.prototxt", prototxt(start='input: "data"'), "--input-size"),
        ("a.prototxt", prototxt(start=INPUT.replace("data", "photo")), 'reads "data", which no earlier layer writes'),
        ("a.prototxt", prototxt(CONV.replace("size: 3", "size: 99")), "too small"),
        (
            "a.prototxt",
            prototxt(CONV.replace("stride: 2", "stride: 0")),
            "stride: expected a whole number of at least 1",
        ),
        ("a.prototxt", prototxt(priors=("min_size: 9 variance: [1, 2]",)), "1 or 4 values"),
        ("a.prototxt", prototxt(head=HEAD.replace("top:", 'bottom: "map" bottom: "map" top:', 1)), "expected codes"),
        ("a.config", "model { faster_rcnn { } }", "but found faster_rcnn"),
        ("a.config", pipeline("grid_anchor_generator { }"), "but found grid_anchor_generator"),
        ("a.config", pipeline(resizer="keep_aspect_ratio_resizer { }"), "--input-size"),
        ("a.cfg", "[metadata]\nname=setup", r"starts with a \[net\]"),
        ("a.cfg", CFG.replace("[yolo]", "[Gaussian_yolo]"), "no other head"),
        ("a.cfg", CFG.replace("[upsample]", "[lstm]"), r"\[lstm\] at line 26"),
        ("a.cfg", CFG.replace("mask = 2", "mask = 3"), "anchor 3, but anchors has 6 numbers"),
        ("a.cfg", CFG.replace("layers = -2", "layers = -5"), "names layer -5"),
        ("a.cfg", CFG.replace("size=2", "size 2"), "line 11"),
        ("a.xml", "<net>", "not valid XML"),
        ("a.xml", "<annotation/>", "expected an OpenVINO IR"),
        ("a.xml", ir(10, IMAGE, MAP, ("priors", "Proposal", ["map"], [9, 5]), LAST), "change with each frame"),
        ("a.xml", "", "empty"),
        ("a.weights", "x", r"give the model's \.cfg"),
    ],
    ids=lambda value: value[-24:],
)
def test_what_is_refused(name, text, message, tmp_path):
    with pytest.raises(DetcliError, match=f"{name}: (?s:.*){message}"):
        imported(tmp_path / name, text)


def test_an_irs_input_size_cannot_change(tmp_path):
    with pytest.raises(DetcliError, match="fixed for an input of 40x30"):
        imported(tmp_path / "a.xml", late_ir(SHAPE), size=Size(80, 60))


def test_an_ultralytics_ir_names_its_classes(tmp_path):
    text = ir(11, IMAGE, ("output0", "Concat", ["image"], [1, 6, 42]), ("sink", "Result", ["output0"], []))
    facts = '<rt_info><model_info><model_type value="YOLO"/><labels value="cat hot_dog"/></model_info></rt_info>'
    config, _ = imported(tmp_path / "a.xml", text.replace("</net>", f"{facts}</net>"))
    assert (config.model.labels, config.model.input_size) == (("cat", "hot dog"), Size(40, 30))
    assert to_plain(config.tensors.fused) == [{"name": "output0", "layout": "CN"}]
