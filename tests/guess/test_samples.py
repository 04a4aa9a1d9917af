"""`init --tensors` on the real tensors of sample_data, under other names. Their presets give the right results."""

import numpy as np
import pytest

from detcli.config.changes import plain
from detcli.config.loading import build_config
from detcli.config.schema import Input
from detcli.matching.pairs import iou

from tests.support import planted_forms as forms
from tests.support.detectors import sample_detector
from tests.support.references import guess_config


def guess(name, folder, presets=None, quantization=True, headers=True):
    """Return the draft, and each sure detection's best IoU with one of the draft's config."""
    right = sample_detector(name, folder)
    names = {tensor.name: f"out{at}" for at, tensor in enumerate(right.config.tensors.all()[::-1])}
    frames = {}
    for frame, arrays in right.frames.items():
        frames[frame] = {new: arrays[old] if headers else arrays[old].ravel() for old, new in names.items()}
        for key, array in frames[frame].items():
            np.save(folder / f"{frame}.{key}.npy", array) if headers else array.tofile(folder / f"{frame}.{key}.raw")
    facts = {"model.input_size": str(right.config.model.input_size), "model.resize": right.config.model.resize}
    stored = [
        {"name": names[each.name], "quantization": plain(each.quantization)} for each in right.config.tensors.all()
    ]
    if quantization and stored[0]["quantization"]:
        facts["tensors.fused"] = stored
    draft = guess_config(facts, Input(path=(str(folder),)), None, presets)
    config = build_config(draft.tree, {"output.clip": right.config.output.clip})
    pairs = zip(right.results(), forms.Detector(config, frames, right.sizes, folder).results(), strict=True)
    return draft, np.concatenate([iou(a.xyxy[a.scores > 0.55, None], b.xyxy).max(axis=1, initial=0) for a, b in pairs])


@pytest.mark.parametrize(
    ("name", "preset"),
    [
        ("ssd_fast", "ssd-mobilenet-v1"),
        ("prior_box", "ultraface-rfb-320"),
        ("yolox", "yolox"),
        ("blazeface", "blazeface-short"),
        ("masks", "yolov8-seg"),
    ],
)
def test_each_sample_gets_its_preset(name, preset, tmp_path):
    draft, ious = guess(name, tmp_path)
    assert f"The preset {preset} fits" in draft.header
    assert ious.min() > 0.999


@pytest.mark.parametrize("name", ["ssd_fast", "yolox", "blazeface"])
def test_the_families_need_no_preset(name, tmp_path):
    draft, ious = guess(name, tmp_path, presets=[])
    assert "estimated_anchors" not in [note.code for note in draft.unknown.values()]
    assert ious.min() > 0.99


def test_files_without_a_header_get_their_shapes(tmp_path):
    draft, ious = guess("prior_box", tmp_path, headers=False)
    assert draft.unknown["tensors.boxes"].code == "guessed_shape"
    assert ious.min() > 0.999


def test_a_quantization_that_is_not_given_is_assumed_and_marked(tmp_path):
    draft, ious = guess("ssd_fast", tmp_path, quantization=False)
    assert [draft.unknown[key].code for key in ("tensors.boxes", "tensors.scores")] == ["assumed_scale"] * 2
    assert ious.min() > 0.999


def test_an_estimated_scale_is_measured_on_the_boxes(tmp_path):
    right = forms.quantised(forms.separate(sample_detector("prior_box", tmp_path))).write(tmp_path / "dump")
    draft = guess_config({"model.input_size": "320x240"}, right.input)
    scale = build_config(draft.tree).tensors.boxes[0].quantization.scale
    assert draft.unknown["tensors.boxes"].code == "estimated_scale"
    assert scale == pytest.approx(right.tensors.boxes[0].quantization.scale, rel=0.1)
