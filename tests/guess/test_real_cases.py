"""Real detectors and the NPU forms that are made from them. benchmarks/ has the whole studies."""

import numpy as np
import pytest
from msgspec.structs import replace

from detcli.config.loading import build_config, override
from detcli.guess.doctor.doctor import diagnose
from detcli.guess.init.init import make_draft

from tests.support import CASES, init_trials, needs_cases
from tests.support import study_cases as cases
from tests.support.references import RealCase

pytestmark = needs_cases


@pytest.mark.parametrize(
    "name",
    [
        "detr-resnet-50", "yolov8n-obb", "yolov8n-pose", "yolov8n-seg", "blocked_channels", "channels_in_rows",
        "counted_rows", "headerless_fused", "one_class", "rows_by_class", "scale_for_each_channel", "score_sums",
    ],
)  # fmt: skip
def test_tensors_alone_give_the_sure_detections(name, tmp_path):
    case = cases.Case.write(name, tmp_path)
    known, truth = init_trials.facts(case, tmp_path), cases.results(case.config)
    count = sum(int((found.scores > 0.5).sum()) for found, _ in truth)
    assert init_trials.attempt(known, truth, None, tmp_path / "c.yaml", 0)[0] == f"{count} of {count}"


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("yolo11n-raw-int8", {f"tensors.fused.{at}.quantization.zero_point": -31 for at in range(3)}),
        ("yolo11n-raw-int8", {"tensors.fields": ["scores", "boxes"]}),
        ("yolo11n-raw-int8", {"anchors.offset": 0}),
        ("yolov5n-raw", {"decode.size": "exp"}),
        ("yolov8n", {"model.label_offset": 1}),
        ("yolox-nano", {"anchors.strides": [8, 16]}),
    ],
)
def test_doctor_restores_the_results(name, change, tmp_path):
    right = cases.Case.write(name, tmp_path, frames=3).config
    faulty = override(right, change)
    fix = {
        key: value for each in diagnose(faulty).findings if each.severity == "error" for key, value in each.fix.items()
    }
    assert override(faulty, fix) == right


@pytest.mark.parametrize("case", ["ssd-mobilenet-v1", "ultraface-rfb-320"])
def test_tensors_alone_give_the_frameworks_results(case, tmp_path):
    real = RealCase(case, tmp_path)
    agreement = real.agreement(real.guess())
    assert (agreement.lost, agreement.new) == (0, 0)
    assert agreement.ious.min() > 0.999


@pytest.mark.parametrize("case", ["blazeface-short", "caffe-yufacedetectnet", "openvino-face-0004"])
def test_a_reference_gives_the_frameworks_results(case, tmp_path):
    real = RealCase(case, tmp_path)
    agreement = real.agreement(real.guess([], reference_frames=12))
    assert (agreement.lost, agreement.new, agreement.borderline) == (0, 0, 0)
    assert agreement.ious.min() > 0.999


@pytest.mark.parametrize("frames", [(192, 257, 328), (89, 247, 315)])
def test_sizes_fitted_to_a_few_frames_do_not_beat_a_generator_that_fits(frames, tmp_path):
    real = RealCase("ssd-mobilenet-v1", tmp_path)
    real.input = replace(real.input, path=tuple(str(tmp_path / "raw" / f"{frame:012}.npz") for frame in frames))
    assert real.best_overlaps(real.guess(presets=[])).min() > 0.99


def test_unknown_quantisation_is_marked(tmp_path):
    real = RealCase("ssd-mobilenet-v1", tmp_path)
    real.facts = {}
    assert real.best_overlaps(real.guess(presets=[])).mean() > 0.8
    assert {"tensors.boxes", "tensors.scores"} <= real.draft.unknown.keys()


def _without_headers(case, folder):
    for path in (CASES / case / "raw").glob("*.npz"):
        (folder / path.stem).mkdir()
        for name, array in np.load(path).items():
            array.tofile(folder / path.stem / f"{name}.raw")
    return {"input.path": str(folder)}


@needs_cases
def test_headerless_channels_first_are_not_cut_at_the_lines_of_a_grid(tmp_path):
    tree = make_draft(_without_headers("yolov8n-pose", tmp_path) | {"model.input_size": 320}).tree
    config = build_config(tree)
    assert (config.tensors.fused[0].shape, config.keypoints.count) == ((1, 56, 2100), 17)


@needs_cases
def test_headerless_integer_heads_get_their_grids(tmp_path):
    quantization = {"scale": 0.21212086, "zero_point": 31}
    heads = [{"name": f"stride{stride}", "quantization": quantization} for stride in (8, 16, 32)]
    facts = _without_headers("yolo11n-raw-int8", tmp_path) | {"model.input_size": 256, "tensors.fused": heads}
    found = build_config(make_draft(facts).tree).tensors.fused
    assert [(head.shape, head.dtype) for head in found] == [((1, side, side, 144), "int8") for side in (32, 16, 8)]
