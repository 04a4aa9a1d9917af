"""A right config in one of the less usual forms gets no error from `doctor`, and no warning from `postprocess`."""

import json

import numpy as np
import pytest

import detcli
from detcli.api import Pipeline

from tests.support import CASES, call, case_frames, needs_cases
from tests.support.cases import CONFIGS
from tests.support.padding import in_buffer, in_larger_grid

pytestmark = needs_cases


def check(config, *where):
    assert "warning" not in call("postprocess", "--config", config, *where, "--output", "-").stderr
    findings = json.loads(call("doctor", "--config", config, *where, "--json", status=None).stdout)["findings"]
    assert [finding for finding in findings if finding["severity"] == "error"] == []


def check_frames(folder, tree, frames):
    (folder / "dump").mkdir()
    for at, arrays in enumerate(frames[:3]):
        np.savez(folder / "dump" / f"{at}.npz", **arrays)
    (folder / "config.yaml").write_text(json.dumps(tree))
    check(folder / "config.yaml", folder / "dump")


@pytest.mark.parametrize("case", ["deimv2-atto", "fastestdet", "yolo-fastestv2", "yolov5-plate-raw"])
def test_a_hand_written_config(case):
    check(CONFIGS / "cases" / f"{case}.yaml", CASES / case / "raw", "--sizes", CASES / case / "sizes.json")


@pytest.mark.parametrize("pad", [in_buffer, in_larger_grid])
def test_padded_heads(pad, tmp_path):
    frames = [
        {name: pad(np.random.default_rng(1), head, "CHW") for name, head in frame.items()}
        for frame in case_frames("yolov5n-raw").values()
    ]
    heads = [{"name": f"stride{at}", "layout": "CHW", "stride": at} | frames[0][f"stride{at}"][1] for at in (8, 16, 32)]
    tree = {"extends": "yolov5-raw", "model": {"input_size": 224}, "tensors": {"fused": heads}}
    check_frames(tmp_path, tree, [{name: array for name, (array, _) in frame.items()} for frame in frames])


def test_anchors_as_an_output(tmp_path):
    priors = Pipeline(detcli.load_config("ultraface-rfb-320")).anchors.boxes
    anchors = {"type": "tensor", "format": "cxcywh", "variances": [0.1, 0.1, 0.2, 0.2]}
    tree = {"extends": "ultraface-rfb-320", "tensors": {"anchors": {"name": "priors"}}, "anchors": anchors}
    check_frames(tmp_path, tree, [frame | {"priors": priors} for frame in case_frames("ultraface-rfb-320").values()])


def finished():
    return [frame["output0"][0, frame["output0"][0, :, 4] > 0.05] for frame in case_frames("yolo26n-end2end").values()]


def test_rows_with_an_end_marker_and_sizes(tmp_path):
    frames = []
    for rows in finished():
        table = np.full((300, 7), np.nan, np.float32)
        table[: len(rows)] = np.column_stack([0 * rows[:, 0], rows[:, :2], rows[:, 2:4] - rows[:, :2], rows[:, 4:]])
        table[len(rows), 0] = -1
        frames.append({"rows": table})
    tensors = {"fields": ["batch_index", "boxes", "scores", "class_ids"]}
    tree = {"extends": "yolo26", "tensors": tensors, "decode": {"format": "xywh", "unit": "normalized"}}
    check_frames(tmp_path, tree, frames)


def test_a_list_by_class(tmp_path):
    frames = []
    for rows in finished():
        classes = [rows[rows[:, 5] == class_id][:, [1, 0, 3, 2, 4]] for class_id in range(80)]
        flat = np.concatenate([[len(each), *each.ravel()] for each in classes])
        frames.append({"rows": np.float32(np.pad(flat, (0, 80 * 501 - len(flat)), constant_values=np.nan))})
    tensors = {"fused": {"layout": "list_by_class", "shape": [80, 501]}, "fields": ["boxes", "scores"]}
    tree = {"extends": "yolo26", "tensors": tensors, "decode": {"format": "yxyx", "unit": "normalized"}}
    check_frames(tmp_path, tree, frames)
