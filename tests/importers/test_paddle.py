"""PaddleDetection's infer_cfg.yml."""

import numpy as np
import pytest
import yaml

from detcli import Postprocessor
from detcli.config.overrides import to_plain
from detcli.config.values import Size
from detcli.errors import DetcliError

from tests.support.models import imported

STRETCH = {"type": "Resize", "keep_ratio": False, "target_size": [32, 64], "interp": 2}
KEEP = STRETCH | {"keep_ratio": True}
NORMALIZE = {"type": "NormalizeImage", "mean": [0.2, 0.4, 0.6], "std": [0.2, 0.2, 0.4]}
SCALED = {"mean": [51, 102, 153], "std": [51, 51, 102]}
NMS = {"name": "MultiClassNMS", "keep_top_k": 7, "nms_threshold": 0.6, "nms_top_k": 9, "score_threshold": 0.3}


def paddle(folder, **keys):
    document = {"mode": "paddle", "draw_threshold": 0.4, "arch": "YOLO", "Preprocess": [STRETCH]}
    return imported(folder / "infer_cfg.yml", yaml.safe_dump(document | {"label_list": ["cat", "no"]} | keys))


@pytest.mark.parametrize(
    ("steps", "resize", "preprocess"),
    [
        ([STRETCH, NORMALIZE, {"type": "Permute"}], "stretch", SCALED),
        ([STRETCH, NORMALIZE | {"norm_type": "none"}], "stretch", {"mean": 0, "std": 255}),
        ([NORMALIZE | {"is_scale": False, "mean": 120, "std": 60}, STRETCH], "stretch", {"mean": 120, "std": 60}),
        ([KEEP, {"type": "Pad", "size": [32, 64]}], "letterbox_top_left", {"mean": 0, "std": 1, "pad": 114}),
        ([KEEP, NORMALIZE, {"type": "PadStride"}], "letterbox_top_left", SCALED | {"pad": SCALED["mean"]}),
        (
            [{"type": "LetterBoxResize", "target_size": [32, 64]}, NORMALIZE],
            "letterbox",
            SCALED | {"pad": 127.5, "interpolation": "area"},
        ),
        (
            [STRETCH, NORMALIZE | {"type": "Normalize"}, {"type": "Permute", "to_bgr": True}],
            "stretch",
            {"channels": "bgr", "mean": [153, 102, 51], "std": [102, 51, 51]},
        ),
    ],
)
def test_the_steps_give_the_size_and_the_preprocessing(steps, resize, preprocess, tmp_path):
    config, draft = paddle(tmp_path, Preprocess=steps)
    assert (config.model.input_size, config.model.resize) == (Size(64, 32), resize)
    assert to_plain(draft.tree["preprocess"]) == {"channels": "rgb", "interpolation": "cubic"} | preprocess
    assert ("model.input_size" in draft.unknown) == (steps[-1]["type"] == "PadStride")


def test_an_interpolation_that_detcli_lacks_is_marked(tmp_path):
    assert "preprocess.interpolation" in paddle(tmp_path, Preprocess=[STRETCH | {"interp": 4}])[1].unknown


def test_what_the_file_does_not_state_is_marked(tmp_path):
    config, draft = paddle(tmp_path, Preprocess=[STRETCH, {"type": "Sharpen"}])
    assert set(draft.unknown) == {"tensors", "decode", "nms", "preprocess"}
    assert (config.model.labels, config.output.display_threshold) == (("cat", "no"), 0.4)
    found = Postprocessor(config)(
        {"boxes": np.float32([[[16, 8, 24, 12]]]), "scores": np.float32([[[0.5], [0]]])}, Size(128, 32)
    )
    assert (found.xyxy.tolist(), found.class_ids.tolist()) == ([[32, 8, 48, 12]], [0])


def test_a_detr_gets_no_nms_and_rotated_boxes_are_named(tmp_path):
    assert paddle(tmp_path, arch="DETR")[0].nms.method == "none"
    (other := tmp_path / "rotated").mkdir()
    assert "rotated boxes" in paddle(other, metric="RBOX")[1].warnings[0].message


def test_picodet_states_its_strides_and_nms(tmp_path):
    config, draft = paddle(tmp_path, arch="PicoDet", NMS=NMS, fpn_stride=[16, 32])
    nms = config.nms
    assert (nms.max_detections, nms.iou_threshold, nms.top_k, nms.score_threshold) == (7, 0.6, 9, 0.3)
    assert "nms" not in draft.unknown
    arrays = {
        name: np.zeros(shape, np.float32)
        for name, shape in zip("abcd", [(8, 2), (2, 2), (8, 32), (2, 32)], strict=True)
    }
    arrays["a"][1, 1] = 0.5  # the cell whose centre is (24, 8)
    arrays["c"][1, [1, 8, 18, 25]] = 99  # 1, 0, 2 and 1 strides away
    np.testing.assert_allclose(Postprocessor(config)(arrays, Size(64, 32)).xyxy, [[8, 8, 56, 24]], atol=1e-4)


def test_matrix_nms(tmp_path):
    config, draft = paddle(tmp_path, NMS={"name": "MatrixNMS", "use_gaussian": True, "post_threshold": 0.2})
    nms = config.nms
    assert (nms.method, nms.decay, nms.post_threshold, nms.overlap) == ("matrix", "gaussian", 0.2, "iou_plus_one")
    assert not draft.warnings


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"arch": "HRNet"}, "gives no boxes"),
        ({"arch": "RCNN"}, "two-stage"),
        ({"Preprocess": [NORMALIZE]}, "--input-size"),
        ({"Preprocess": [STRETCH, NORMALIZE | {"mean": [1, 2]}]}, "mean: expected 1 or 3 values"),
        ({"NMS": {"name": "SoftNMS"}}, "expected the name MultiClassNMS or MatrixNMS"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(keys, message, tmp_path):
    with pytest.raises(DetcliError, match=message):
        paddle(tmp_path, **keys)
