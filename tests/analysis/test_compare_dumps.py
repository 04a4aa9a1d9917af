import json
import re
import shutil
from functools import cache

import numpy as np
import pytest

from detcli.analysis.compare.gate import Limits
from detcli.analysis.quantization.report import compare_dumps
from detcli.config.loading import override
from detcli.config.overrides import to_plain
from detcli.importers.config_text import write_config

from tests.support import SAMPLES, call, needs_cases
from tests.support.quantized import calibrate, real_dump, sample_dump


@cache
def yolox(**form):
    return sample_dump("yolox", "yolox", **form)


def written(folder, dump, changes=None):
    return dump.write(folder, calibrate(dump, changes or {}))


def costs_of(*dumps_and_config):
    return compare_dumps(*dumps_and_config, Limits(quantized=True))[0]


def causes(*dumps_and_config):
    return [(finding.tensor, finding.cause) for finding in costs_of(*dumps_and_config).findings]


def rewrite(folder, change):
    for path in folder.iterdir():
        np.savez(path, **change(dict(np.load(path))))


@pytest.mark.parametrize(
    ("form", "changes", "expected"),
    [
        ({}, {}, []),
        ({"by_level": True}, {}, []),
        ({}, {"boxes0": {"span": (-1, 1)}}, [("boxes0", "clipped")]),
        ({"by_level": True}, {"boxes2": {"coarser": 32}}, [("boxes2", "coarse")]),
        ({}, {"objectness0": {"stated": (1, 20)}}, [("objectness0", "scale")]),
        ({}, {"scores0": {"transposed": True}}, [("scores0", "layout")]),
    ],
)
def test_the_tensor_at_fault_is_named(tmp_path, form, changes, expected):
    assert causes(*written(tmp_path, yolox(**form), changes)) == expected


@needs_cases
def test_faults_in_real_yolo_exports(tmp_path_factory):
    fused, heads = real_dump("yolov8n", fused=True), real_dump("yolo11n-raw-int8", by_level=True)
    assert causes(*written(tmp_path_factory.mktemp("fused"), fused)) == [("output", "shared_scale")]
    assert len(heads.names) == 6
    coarse = written(tmp_path_factory.mktemp("heads"), heads, {"scores1": {"coarser": 8}})
    assert causes(*coarse) == [("scores1", "coarse")]


def test_the_figures_of_a_case_worked_by_hand(tmp_path):
    """uint8 with a scale of 1 cuts two boxes' right edges from 500 to 255, which loses them."""
    boxes = np.array([[10, 10, 50, 50], [200, 10, 500, 50], [200, 100, 500, 150], [60.25, 60, 90, 90]], np.float32)
    scores = np.array([[0.9], [0.8], [0.7], [0.6]], np.float32)
    np.savez(tmp_path / "a.npz", boxes=boxes, scores=scores)
    np.savez(tmp_path / "b.npz", boxes=boxes.clip(0, 255).astype(np.uint8), scores=scores)
    (tmp_path / "config.yaml").write_text(
        "model: {input_size: 500x200}\ndecode: {type: decoded, format: xyxy}\n"
        "tensors: {boxes: {name: boxes, quantization: {scale: 1}}, scores: {name: scores}}\n"
        "nms: {method: regular, score_threshold: 0.1, iou_threshold: 0.5}\n"
    )
    truth = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 500, "height": 200}],
        "categories": [{"id": 0}],
        "annotations": [
            {"image_id": 1, "category_id": 0, "bbox": [x, y, r - x, b - y]} for x, y, r, b in boxes.tolist()
        ],
    }
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    question = ["compare", tmp_path / "a.npz", tmp_path / "b.npz", "--config", tmp_path / "config.yaml"]
    report = json.loads(call(*question, "--annotations", tmp_path / "truth.json", "--json", status=1).stdout)
    at_fault, other = report["tensors"]
    assert (at_fault["saturated"], at_fault["clipped"], at_fault["max_error"]) == (2 / 16, 2 / 16, 245)
    assert at_fault["rms_error"] == pytest.approx(np.sqrt((2 * 245**2 + 0.25**2) / 16))
    assert (at_fault["changed"], at_fault["lost"], at_fault["new"], other["changed"]) == (2, 2, 2, 0)
    # The precision is 1 up to a recall of 0.25, and then 0.5 up to 0.5.
    assert (at_fault["AP_loss"]["box"], other["AP_loss"]["box"]) == pytest.approx((1 - (26 + 25 / 2) / 101, 0))
    assert 'Requantise "boxes" with a wider range' in call(*question, status=1).stdout


def test_prototypes_cost_mask_ap_and_no_box_ap(tmp_path):
    """A's mask fills its box, as the annotation does. B's has the left quarter, which matches at no IoU."""
    rows = {"boxes": np.float32([[0, 0, 8, 8]]), "scores": np.float32([[0.9]]), "weights": np.float32([[1]])}
    np.savez(tmp_path / "a.npz", **rows, maps=np.ones((1, 8, 8), np.float32))
    np.savez(tmp_path / "b.npz", **rows, maps=np.tile(np.float32([1] * 2 + [-1] * 6), (1, 8, 1)))
    (tmp_path / "config.yaml").write_text(
        "model: {input_size: 8x8}\ndecode: {type: decoded, format: xyxy, unit: pixels}\nmasks: {count: 1}\n"
        "tensors: {boxes: {name: boxes}, scores: {name: scores}, mask_coefficients: {name: weights},\n"
        "  prototypes: {name: maps, layout: CHW}}\nnms: {method: regular, score_threshold: 0.1, iou_threshold: 0.5}\n"
    )
    truth = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 8, "height": 8}],
        "categories": [{"id": 0}],
        "annotations": [
            {"image_id": 1, "category_id": 0, "bbox": [0, 0, 8, 8], "segmentation": [[0, 0, 8, 0, 8, 8, 0, 8]]}
        ],
    }
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    question = ["compare", tmp_path / "a.npz", tmp_path / "b.npz", "--config", tmp_path / "config.yaml"]
    question += ["--annotations", tmp_path / "truth.json"]
    losses = {
        each["name"]: each["AP_loss"] for each in json.loads(call(*question, "--json", status=1).stdout)["tensors"]
    }
    assert losses.pop("maps") == pytest.approx({"box": 0, "mask": 1})
    assert list(losses.values()) == [{"box": 0, "mask": 0}] * 3
    assert "Mask AP is 1.000 for A and 0.000 for B." in call(*question, status=1).stdout


def test_the_stated_remedy_for_a_wrong_scale_is_the_true_scale(tmp_path):
    true = calibrate(yolox(), {})["boxes0"][1]
    [finding] = costs_of(*written(tmp_path, yolox(), {"boxes0": {"stated": (3, -40)}})).findings
    assert f"scale {true['scale']:.4g} and zero_point {true['zero_point']}." in finding.message


def test_a_config_for_the_float_dump_serves_in_either_order(tmp_path):
    floats, integers, config = written(tmp_path, yolox(), {"boxes0": {"span": (-1, 1)}})
    plain = override(config, {"tensors": yolox().tree["tensors"]})
    for first, second in ((floats, integers), (integers, floats)):
        costs = costs_of(first, second, plain)
        assert [(finding.tensor, finding.cause) for finding in costs.findings] == [("boxes0", "clipped")]
        assert sum("fitted to the floats" in warning for warning in costs.warnings) == 3


@pytest.mark.parametrize("side", ["float", "int"])
def test_names_that_differ_are_paired_by_values(tmp_path, side):
    dumps = written(tmp_path, sample_dump("ultraface", "ultraface-rfb-320", by_level=True))
    rewrite(tmp_path / side, lambda arrays: {f"out{at}": array for at, array in enumerate([*arrays.values()][::-1])})
    costs = costs_of(*dumps)
    assert costs.agree
    assert costs.tensors[0].name == {"float": "boxes0", "int": "out7"}[side]


def test_raw_floats_are_read_with_a_config_for_raw_integers(tmp_path):
    floats, integers, config = written(tmp_path, yolox())
    for path in [*tmp_path.glob("*/*.npz")]:
        for name, array in dict(np.load(path)).items():
            array.tofile(path.with_name(f"{path.stem}.{name}.raw"))
        path.unlink()
    shapes = {"boxes": 4, "objectness": 1, "scores": 80}
    stated = {f"tensors.{role}": {"dtype": "int8", "shape": [3549, width]} for role, width in shapes.items()}
    assert costs_of(floats, integers, override(config, stated)).agree


def test_values_in_another_order_under_the_same_shape(tmp_path):
    dumps = written(tmp_path, yolox())
    rewrite(tmp_path / "int", lambda arrays: arrays | {"boxes0": arrays["boxes0"].T.reshape(-1, 4)})
    [finding] = costs_of(*dumps).findings
    assert "lie as [4, 3549], but the config reads [3549, 4] (CN, not NC)" in finding.message


def test_integers_that_the_runtime_turned_back_into_floats(tmp_path):
    dumps = written(tmp_path, yolox())
    clipped = lambda codes: np.clip(np.rint(codes * 100), -100, 100) / np.float32(100)  # noqa: E731
    floats = yolox().frames["coffee"]
    rewrite(tmp_path / "int", lambda _: floats | {"boxes0": clipped(floats["boxes0"])})
    assert causes(*dumps) == [("boxes0", "clipped")]


def test_a_bad_frame_costs_only_itself_and_other_mistakes_are_named(tmp_path):
    floats, integers, config = written(tmp_path, sample_dump("ultraface", "ultraface-rfb-320"))
    write_config(str(path := tmp_path / "config.yaml"), to_plain(config))
    (tmp_path / "int" / "chelsea.npz").write_bytes(b"cut short")
    done = call("compare", floats, integers, "-c", path, status=1)
    assert 'frame "chelsea" is skipped' in done.stderr
    assert "No tensor is at fault" not in done.stdout
    assert "No tensor is at fault" in call("compare", floats, integers, "-c", path, "--subset").stdout
    assert "no array has the size" in call("compare", floats, SAMPLES / "ssd", "-c", path, status=2).stderr
    assert "add --config" in call("compare", floats, integers, "--set", "a=1", status=2).stderr
    assert "--annotations" in call("compare", floats, integers, "--max-ap-loss", 0.1, status=2).stderr


def test_harm_that_is_spread_over_all_tensors_fails_and_points_to_the_input(tmp_path):
    """In one frame of five, B saw another photo. No tensor changes a third of the detections."""
    floats, integers, config = written(tmp_path, sample_dump("ssd", "ssd-mobilenet-v1"))
    shutil.copy(tmp_path / "int" / "rocket.npz", tmp_path / "int" / "chelsea.npz")
    costs = costs_of(floats, integers, config)
    assert (costs.agree, costs.comparison.agree, [each.cause for each in costs.findings]) == (False, False, ["noise"])


def test_two_runs_whose_configs_differ_are_told(tmp_path):
    for name, channels in (("a", "rgb"), ("b", "bgr")):
        shutil.copytree(SAMPLES / "ssd", tmp_path / name / "tensors")
        (tmp_path / name / "config.yaml").write_text(f"extends: ssd-mobilenet-v1\npreprocess: {{channels: {channels}}}")
        call("postprocess", "-c", tmp_path / name / "config.yaml", SAMPLES / "ssd", "-o", tmp_path / name / "results")
    for question in (["a", "b", "--config", "ssd-mobilenet-v1"], ["a/results", "b/results"]):
        told = call("compare", tmp_path / question[0], tmp_path / question[1], *question[2:]).stderr
        assert re.search("the configs of A and B differ: preprocess.channels is .* in A and bgr in B.", told)
