"""Dumps on which a verdict is hard: few classes, crowds, wrong scales, missing outputs and frames with no object."""

import numpy as np
import pytest

from detcli.config.loading import load_config, override
from detcli.config.schema import Input
from detcli.errors import DetcliError
from detcli.guess.doctor.doctor import diagnose
from detcli.guess.init.init import make_draft
from detcli.guess.inspect import inspect_dump

from tests.support import SAMPLES, init_trials, needs_cases
from tests.support import planted_forms as forms
from tests.support import study_cases as cases
from tests.support.detectors import HEIGHT, WIDTH, made_up
from tests.support.random_models import random_model


def errors(config):
    return [finding for finding in diagnose(config).findings if finding.severity == "error"]


def write(frames, folder, headers=True):
    for frame, arrays in frames.items():
        if headers:
            np.savez(folder / f"{frame}.npz", **arrays)
        else:
            for name, array in arrays.items():
                array.tofile(folder / f"{frame}.{name}.raw")
    return str(folder)


def yolox_with(classes, folder):
    """The sample's YOLOX with some of its classes, or with the best of all as its only one."""
    frames = {}
    for path in (SAMPLES / "yolox").glob("*.npz"):
        rest, scores = np.split(np.load(path)["output"], [5], axis=-1)
        kept = scores[..., classes] if classes else scores.max(axis=-1, keepdims=True)
        frames[path.stem] = {"output": np.concatenate([rest, kept], axis=-1)}
    return load_config("yolox", {"input.path": write(frames, folder), "model.labels": None})


@pytest.mark.parametrize(
    ("classes", "change"),
    [
        (None, {"anchors.strides": [32, 16, 8]}),
        (None, {"scores.activation": "sigmoid"}),
        ([0, 41], {"scores.background": "last"}),
        ([41, 15, 0], {"tensors.fields": ["boxes", "scores"]}),
        ([41, 15, 0], {"tensors.fields": ["boxes", "scores", "objectness"]}),
    ],
)
def test_a_model_with_few_classes_gets_its_config_back(classes, change, tmp_path):
    right = yolox_with(classes, tmp_path)
    [finding] = errors(faulty := override(right, change))
    assert override(faulty, finding.fix) == right


def test_a_half_cell_offset_shows_where_no_object_joins_two_levels(tmp_path):
    right = yolox_with(None, tmp_path)
    assert not errors(right)
    assert {"anchors.offset": 0} in [each.fix for each in diagnose(override(right, {"anchors.offset": 0.5})).findings]


def test_a_crowd_earns_a_right_config_no_error(tmp_path):
    """Each cell of a patch on the finest level sees a small object of its own."""
    detector, random = made_up("distances", tmp_path, frames=3, objects=0), np.random.default_rng(0)
    patch = (np.arange(5, 12)[:, None] * WIDTH // 8 + np.arange(10, 17)).ravel()
    for arrays in detector.frames.values():
        arrays["boxes"][0, patch] = random.uniform(0.5, 0.9, (len(patch), 4))
        arrays["scores"][0, patch, 0] = random.uniform(0, 2, len(patch))
    [finding] = diagnose(detector.write(tmp_path / "dump")).findings
    assert (finding.severity, finding.code) == ("warning", "rows_disagree_in_crowd")


@needs_cases
def test_real_crowds_get_their_config_and_no_error(tmp_path):
    case = cases.Case.write("ssd-mobilenet-v1", tmp_path, [19, 20, 30])
    truth = cases.results(case.config, 300)
    count = sum(int((found.scores > 0.5).sum()) for found, _ in truth)
    outcome, _ = init_trials.attempt(init_trials.facts(case, tmp_path), truth, None, tmp_path / "c.yaml", 0)
    assert outcome == f"{count} of {count}"
    assert [each.fix for each in errors(override(case.config, {"scores.activation": "sigmoid"}))] == [
        {"scores.activation": "none"}
    ]


@pytest.mark.parametrize(("kind", "role"), [("bins", "boxes"), ("bins", "scores"), ("priors", "boxes")])
def test_a_scale_ten_times_too_large_is_mended_and_called_an_estimate(kind, role, tmp_path):
    right = forms.quantised(made_up(kind, tmp_path, frames=3)).write(tmp_path / "dump")
    scale = getattr(right.tensors, role)[0].quantization.scale
    [finding] = errors(override(right, {f"tensors.{role}.quantization.scale": 10 * scale}))
    assert finding.fix.keys() == {f"tensors.{role}.quantization"}
    assert finding.fix[f"tensors.{role}.quantization"]["scale"] == pytest.approx(scale)
    assert finding.fields["estimate"]


def test_probabilities_with_too_large_a_scale_are_not_taken_for_logits(tmp_path):
    right = forms.quantised(forms.probabilities(made_up("priors", tmp_path, frames=3))).write(tmp_path / "dump")
    faulty = override(right, {"tensors.scores.quantization.scale": 10 * right.tensors.scores[0].quantization.scale})
    assert [list(finding.fix) for finding in errors(faulty)] == [["tensors.scores.quantization"]]


def test_a_wrong_type_of_one_bare_file_is_mended_and_its_level_is_kept(tmp_path):
    detector = forms.heads(made_up("distances", tmp_path, frames=2), "HWC")
    stated = {"input.path": write(detector.frames, tmp_path, headers=False)}
    for name, array in detector.frames["frame0"].items():
        stated[f"tensors.{name[:-1]}.{name[-1]}"] = {"dtype": "float32", "shape": array.shape[1:]}
    [finding] = errors(override(detector.config, stated | {"tensors.boxes.2.dtype": "float16"}))
    assert finding.fix == {"tensors.boxes.2.dtype": "float32"}


@pytest.mark.parametrize("decoded", [False, True])
def test_mask_coefficients_without_prototypes_are_not_keypoints(decoded, tmp_path):
    """As a model's do, the coefficients follow the object: the rows that see one have much the same."""
    detector = made_up("distances", tmp_path, frames=3)
    boxes = forms.decoded(detector, "cxcywh", "pixels").frames
    mixing = np.random.default_rng(0).normal(0, 4, (4, 32))
    frames = {
        frame: arrays | {"more": np.sin(boxes[frame]["boxes"] / WIDTH @ mixing).astype("f4")}
        for frame, arrays in (boxes if decoded else detector.frames).items()
    }
    draft = make_draft({"input.path": write(frames, tmp_path), "model.input_size": f"{WIDTH}x{HEIGHT}"})
    assert "keypoints" not in draft.tree
    assert draft.unknown["tensors.ignore"].fields == {"columns": 32, "may_be_masks": True}


def _counted(fill):
    rows = np.full((1, 100), fill, "f4")
    return {"a": np.int32([[0]]), "b": np.stack([rows] * 4, axis=-1), "c": rows, "d": rows.astype("i4")}


@pytest.mark.parametrize(
    "arrays",
    [_counted(0), _counted(0.7), {"a": np.zeros((1, 80, 5, 100), "f4")}, {"a": np.zeros((1, 300, 6), "f4")}],
    ids=["a count", "a count and stale rows", "rows by class", "one table"],
)
def test_final_detections_without_an_object_are_still_a_detectors(arrays, tmp_path):
    path = write({"one": arrays, "two": arrays}, tmp_path)
    with pytest.raises(DetcliError, match=r"a detector's final detections.*no object"):
        make_draft({"input.path": path})
    assert "final detections" in inspect_dump(Input(path=(path,))).warnings[0]


def test_inspect_gives_bare_bytes_no_roles_that_it_cannot_confirm(tmp_path):
    detector = forms.heads(made_up("bins", tmp_path, frames=2, classes=10), "HWC")
    frames = {
        frame: {name: (array / 0.2 + 159).round().astype("u1") for name, array in arrays.items()}
        for frame, arrays in detector.frames.items()
    }
    report = inspect_dump(Input(path=(write(frames, tmp_path, headers=False),)))
    assert "do not show the tensors' roles" in report.warnings[-1]
    assert [tensor.name for tensor in report.tensors if "likely" in tensor.appears_to_be] == []


def test_saturated_box_codes_need_a_new_export(tmp_path):
    """The boxes are stored with half the range that they need, so the largest codes are cut off."""
    detector = forms.quantised(made_up("priors", tmp_path, frames=3))
    given = detector.config.tensors.boxes[0].quantization
    for arrays in detector.frames.values():
        arrays["boxes"] = (2 * (arrays["boxes"].astype(int) - given.zero)).clip(-128, 127).astype("i1")
    cut = detector.set({"tensors.boxes.quantization": {"scale": given.scale / 2, "zero_point": 0}})
    findings = diagnose(cut.write(tmp_path / "dump")).findings
    assert [(each.fix, each.code) for each in findings] == [(None, "codes_saturated")]


def test_a_few_wild_boxes_in_empty_rows_do_not_contradict_the_input_size(tmp_path):
    detector = forms.decoded(made_up("priors", tmp_path, frames=1), "cxcywh", "pixels").set({"anchors": None})
    arrays = detector.frames["frame0"]
    order = np.random.default_rng(0).permutation(arrays["boxes"].shape[1])  # so that the rows show no grid
    arrays |= {name: array[:, order] for name, array in arrays.items()}
    arrays["boxes"][0, arrays["scores"][0, :, 0].argsort()[-5:], :2] = 1500
    assert not errors(detector.write(tmp_path / "dump"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", [*range(30, 40), 108, 212, 272, 301])
def test_any_config_on_noise_gets_findings_and_no_traceback(seed, tmp_path):
    config, arrays, _ = random_model(np.random.default_rng(seed))
    assert diagnose(override(config, {"input.path": write({"noise": arrays}, tmp_path)})).findings
