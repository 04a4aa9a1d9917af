"""Faults are planted in detectors that no preset describes, and in the real tensors of sample_data/."""

from dataclasses import replace

import numpy as np
import pytest

from detcli.api import Pipeline
from detcli.config.loading import load_config, override
from detcli.guess.checks.quick import quick_warning
from detcli.guess.doctor.doctor import diagnose

from tests.support import ROOT, run
from tests.support import planted_faults as faults
from tests.support import planted_forms as forms
from tests.support.detectors import KINDS, made_up, sample_detector

FAULTS = {fault.name: fault for fault in faults.FAULTS}
# These need a preset, or the model's own numbers.
BEYOND_THE_DATA = ("another family's anchors", "boxes' scale left out")
NOT_FOR_PRIORS = ("sigmoid missing",)


def examine(detector, reference=None):
    return diagnose(detector.write(detector.folder / f"dump{len(list(detector.folder.iterdir()))}"), reference).findings


def errors(findings):
    return [finding for finding in findings if finding.severity == "error"]


def check_mended(detector, fault, reference=None):
    sound, faulty = fault.plant(detector)
    assert not faults.same_results(sound.results(), faulty.results())
    assert faults.outcome(fault, sound, faulty, examine(faulty, reference)) == "restored"


@pytest.mark.parametrize(
    "name", [name for name in FAULTS if not FAULTS[name].referenced and name not in BEYOND_THE_DATA + NOT_FOR_PRIORS]
)
def test_each_fault_is_named_and_mended_in_an_unknown_detector(name, tmp_path):
    check_mended(made_up("priors", tmp_path), FAULTS[name])


@pytest.mark.parametrize("kind", ["corners", "distances", "bins", "yolo"])
@pytest.mark.parametrize(
    "name",
    ["other names, and CHW read as HWC", "input size, and x and y swapped"],
)
def test_other_families(kind, name, tmp_path):
    check_mended(made_up(kind, tmp_path), FAULTS[name])


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ("ssd_fast", "x and y swapped in the codes"),
        ("ssd_fast", "scales left out"),
        ("ssd_fast", "only the sizes' scales doubled"),
        ("ssd_fast", "quantisations exchanged"),
        ("ssd_fast", "background taken for a class"),
        ("ssd_fast", "another family's anchors"),
        ("prior_box", "centres' and sizes' scales exchanged"),
        ("prior_box", "input's width and height exchanged"),
        ("prior_box", "centre codes read as corner codes"),
        ("yolox", "x and y swapped in the codes"),
        ("yolox", "input size half as large again"),
        ("yolox", "decoded pixel centres decoded again"),
        ("blazeface", "scales halved"),
        ("blazeface", "sigmoid missing"),
    ],
)
def test_real_tensors(config, name, tmp_path):
    check_mended(sample_detector(config, tmp_path), FAULTS[name])


@pytest.mark.parametrize("name", [name for name in FAULTS if FAULTS[name].referenced])
def test_a_reference_shows_the_rest(name, tmp_path):
    detector = sample_detector("prior_box", tmp_path).set({"nms.score_threshold": 0.65})
    run("postprocess", "-c", ROOT / "configs/prior_box.yaml", "--set", "nms.score_threshold=0.65", "--no-annotate",
        "--output", tmp_path / "trusted")  # fmt: skip
    check_mended(detector, FAULTS[name], str(tmp_path / "trusted"))


@pytest.mark.parametrize(
    ("kind", "overrides", "fix"),
    [
        ("priors", {"decode.scales.x": 16}, {"decode.scales": {"x": 8, "y": 8, "w": 4, "h": 4}}),
        ("priors", {"scores.background": 9}, {"scores.background": 0}),
        ("priors", {"tensors.boxes.name": "scores", "tensors.scores.name": "boxes"}, {"tensors.boxes.name": "boxes"}),
        ("distances", {"decode.unit": "pixels"}, {"decode.unit": "strides"}),
        ("distances", {"anchors.strides": [32, 16, 8]}, {"anchors.strides": [8, 16, 32]}),
        ("distances", {"scores.activation": "softmax"}, {"scores.activation": "sigmoid"}),
        ("distances", {"decode": {"type": "grid"}}, {"decode": {"type": "distance"}}),
        ("bins", {"decode.bins": 16}, {"decode.bins": 12}),
        ("yolo", {"anchors.order": "cell"}, {"anchors.order": "anchor"}),
        ("yolo", {"decode.activation": "none"}, {"decode.activation": "sigmoid"}),
        ("yolo", {"scores.objectness_activation": "none"}, {"scores.objectness_activation": "sigmoid"}),
    ],
)
def test_the_fix_is_the_setting_that_was_changed(kind, overrides, fix, tmp_path):
    found = errors(examine(made_up(kind, tmp_path, frames=6).set(overrides)))
    assert {key: value for finding in found for key, value in finding.fix.items()}.items() >= fix.items()


def test_a_missing_scale_is_estimated(tmp_path):
    sound, faulty = FAULTS["boxes' scale left out"].plant(made_up("priors", tmp_path))
    [finding] = errors(examine(faulty))
    true, estimate = sound.config.tensors.boxes[0].quantization, finding.fix["tensors.boxes.quantization"]
    assert estimate["scale"] == pytest.approx(true.scale, rel=0.08)
    assert estimate["zero_point"] == pytest.approx(true.zero_point, abs=1)


def test_signed_bytes_keep_the_scale_of_unsigned_ones(tmp_path):
    detector = sample_detector("ssd_fast", tmp_path)
    frames = {
        frame: {name: (array ^ 128).view("i1") for name, array in own.items()} for frame, own in detector.frames.items()
    }
    signed = replace(detector, frames=frames)
    [finding] = errors(examine(signed))
    assert finding.fix["tensors.boxes.quantization"]["zero_point"] == 191 - 128
    assert faults.same_results(detector.results(), signed.set(finding.fix).results())


def test_bare_bytes_in_the_other_order_get_a_shape_and_a_layout(tmp_path):
    detector = forms.heads(sample_detector("prior_box", tmp_path), "CHW")
    overrides = {"input.path": str(tmp_path)}
    for frame, own in detector.frames.items():
        for name, array in own.items():
            array.tofile(tmp_path / f"{frame}.{name}.bin")
            _, channels, height, width = array.shape
            described = {"layout": "HWC", "dtype": "float32", "shape": [height, width, channels]}
            overrides[f"tensors.{name[:-1]}.{name[-1]}"] = described
    config = override(detector.config, overrides)
    [finding] = errors(diagnose(config).findings)
    assert "CHW is read as HWC" in finding.message
    mended = override(config, finding.fix).tensors.boxes[0]
    assert (mended.layout, mended.shape) == ("CHW", (1, 12, 30, 40))
    assert not errors(diagnose(override(config, finding.fix)).findings)


@pytest.mark.parametrize(("preset", "config"), [("ssd-mobilenet-v1", "yolox"), ("ultraface-rfb-320", "ssd_fast")])
def test_the_wrong_preset_gives_way_to_the_right_one(preset, config, tmp_path):
    sound = sample_detector(config, tmp_path)
    faulty = replace(sound, config=load_config(preset))
    [finding] = errors(examine(faulty))
    assert faults.same_results(sound.results(), faulty.set(finding.fix).results())


def test_a_stack_of_frames_is_examined_as_its_frames_are(tmp_path):
    detector = made_up("priors", tmp_path)
    stack = {name: np.concatenate([own[name] for own in detector.frames.values()]) for name in ("boxes", "scores")}
    faulty = replace(detector, frames={"all": stack}).set({"decode.format": "cxcywh", "tensors.scores.layout": "CN"})
    fixes = [finding.fix for finding in examine(faulty)]
    assert fixes == [{"tensors.scores.layout": "NC"}, {"decode.format": "cycxhw"}]


def check_sound(detector):
    assert not errors(examine(detector))
    pipeline = Pipeline(detector.config)
    assert quick_warning(pipeline, [pipeline.pick(own) for own in detector.frames.values()]) is None


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "scene", [{"objects": 0}, {"objects": 1, "classes": 1, "noise": 0}, {"classes": 2, "noise": 0.08}]
)
def test_no_error_for_a_correct_config_on_one_frame(kind, scene, tmp_path):
    check_sound(made_up(kind, tmp_path, frames=1, **scene))


@pytest.mark.parametrize("form", forms.FORMS)
def test_no_error_for_any_form_of_a_real_model(form, tmp_path):
    check_sound(forms.FORMS[form](sample_detector("prior_box", tmp_path)))


@pytest.mark.parametrize("config", ["ssd_fast", "prior_box", "yolox", "blazeface"])
def test_no_error_for_any_one_real_frame(config, tmp_path):
    detector = sample_detector(config, tmp_path)
    for frame, own in detector.frames.items():
        check_sound(replace(detector, frames={frame: own}))


def test_empty_frames_say_what_they_cannot_show(tmp_path):
    findings = examine(made_up("priors", tmp_path, objects=0))
    assert [(finding.severity, finding.fix) for finding in findings] == [("warning", None)] * 2
    assert [finding.code for finding in findings] == ["nothing_scores", "boxes_unconfirmed"]


@pytest.mark.parametrize(
    ("name", "word"),
    [
        ("sigmoid applied twice", "sigmoid"),
        ("sigmoid applied twice in the model", "sigmoid"),
        ("softmax missing", "softmax"),
        ("background taken for a class", "background"),
        ("decoded corners decoded again", "decoded"),
        ("decoded corners read as centres", "corners"),
        ("scores collapsed in uint8", "collapsed"),
        ("threshold given in percent", "threshold"),
    ],
)
def test_the_quick_checks_warn_in_one_line(name, word, tmp_path):
    _, faulty = FAULTS[name].plant(made_up("priors", tmp_path, frames=1))
    pipeline = Pipeline(faulty.config)
    line = quick_warning(pipeline, [pipeline.pick(faulty.frames["frame0"])])
    assert word in line
    assert "\n" not in line


def test_a_model_that_picks_its_own_classes(tmp_path):
    """The config is for [84, N]; the dump is [300, 6]: corners, a score and a class id."""
    rng = np.random.default_rng(1)
    near = rng.uniform(0, 500, (300, 2))
    rows = np.column_stack([near, near + rng.uniform(10, 120, (300, 2)), rng.random(300), rng.integers(0, 80, 300)])
    faulty = forms.Detector(load_config("yolov8"), {"frame": {"output0": rows[None].astype("f4")}}, {}, tmp_path)
    fix = {key: value for finding in errors(examine(faulty)) for key, value in finding.fix.items()}
    expected = {
        "tensors.fused.layout": "NC",
        "tensors.fields": ["boxes", "scores", "class_ids"],
        "decode.format": "xyxy",
    }
    assert fix.items() >= expected.items()
    assert "transposed" in quick_warning(Pipeline(faulty.config), [[faulty.frames["frame"]["output0"]]])


def test_decoded_pixels_show_the_input_size(tmp_path):
    sound = forms.decoded(made_up("distances", tmp_path, frames=1), "cxcywh", "pixels").set({"anchors": None})
    check_sound(sound)
    for size in ("352x352", "224x352"):
        [finding] = errors(examine(sound.set({"model.input_size": size})))
        assert finding.fix == {"model.input_size": {"width": 352, "height": 224}}


def test_the_input_size_is_found_where_the_coarsest_grids_are_both_one_cell(tmp_path):
    """At 256x256, strides of 256 and 512 give the same grid."""
    sound = sample_detector("ssd_fast", tmp_path).set({"anchors": {"type": "points"}}).set({"anchors": {"type": "ssd"}})
    [finding] = errors(examine(sound.set({"model.input_size": "256x256"})))
    assert finding.fix == {"model.input_size": {"width": 300, "height": 300}}


@pytest.mark.parametrize("scale", [64, 96, 192])
def test_linear_codes_are_in_pixels_of_the_input(scale, tmp_path):
    """The scales of another size of the model, with only one frame to show it."""
    sound = sample_detector("blazeface", tmp_path)
    sound = replace(sound, frames={"astronaut": sound.frames["astronaut"]})
    faulty = sound.set({"decode.unit": None, "decode.scales": dict.fromkeys("xywh", scale)})
    [fix] = [finding.fix for finding in examine(faulty) if finding.fix]
    assert faults.same_results(sound.results(), faulty.set(fix).results())


@pytest.mark.parametrize("box_format", ["xyxy", "yxyx", "cxcywh"])
def test_decoded_boxes_under_anchors_of_another_count(box_format, tmp_path):
    sound = forms.decoded(sample_detector("ssd_fast", tmp_path), box_format, "normalized").set({"anchors": None})
    faulty = mended = sound.set({"anchors": {"type": "points"}, "decode": {"type": "grid"}})
    for finding in errors(examine(faulty)):
        assert finding.fix
        mended = mended.set(finding.fix)
    assert faults.same_results(sound.results(), mended.results())


def test_a_class_taken_for_an_objectness(tmp_path):
    """YOLOX's scores, multiplied out as YOLOv8 gives them, under YOLOX's fields."""
    faulty = sample_detector("yolox", tmp_path)
    for tensors in faulty.frames.values():
        [(name, table)] = tensors.items()
        tensors[name] = np.concatenate([table[..., :4], table[..., 4:5] * table[..., 5:]], axis=-1)
    assert [finding.fix for finding in errors(examine(faulty))] == [{"tensors.fields": ["boxes", "scores"]}]
