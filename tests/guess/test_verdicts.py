"""The one verdict: no wrong config passes, most right ones do, and `init`, `run` and `doctor` say the same."""

import json
import shutil

import numpy as np
import pytest

from detcli.config.loading import load_config, override
from detcli.guess.checks.findings import Finding
from detcli.guess.doctor.doctor import diagnose
from detcli.guess.doctor.remaining import as_sentence
from detcli.verdict import passes

from tests.support import ROOT, SAMPLES, call, needs_cases, verdicts
from tests.support.init_trials import facts
from tests.support.references import Planted
from tests.support.study_cases import Case
from tests.support.synthetic import corners
from tests.support.tiny_models import write_onnx_recording


def sample_case(name, preset, frames, folder):
    (dump := folder / "dump").mkdir()
    for frame in frames:
        paths = list((SAMPLES / name).glob(f"{frame}.*"))
        assert paths
        for path in paths:
            shutil.copy(path, dump)
    return Case(name, load_config(preset, {"input.path": str(dump), "input.images": str(SAMPLES / "photos")}))


def guessed(case, folder):
    config = case.config
    known = {"input.path": config.input.path[0], "input.images": config.input.images}
    known |= {"model.input_size": str(config.model.input_size), "model.resize": config.model.resize}
    return verdicts.from_tensors(case, known, folder)


def yolox_rows():
    """Return the sample's cells as rows of corners, score and class, decoded by YOLOX's formula."""
    cells = [(x, y, stride) for stride in (8, 16, 32) for y in range(416 // stride) for x in range(416 // stride)]
    places, strides = np.split(np.float32(cells), [2], axis=1)
    frames = {}
    for path in (SAMPLES / "yolox").glob("*.npz"):
        [table] = np.load(path)["output"]
        boxes = corners(np.hstack([table[:, :2] + places, np.exp(table[:, 2:4])]) * strides)
        scores = table[:, 4:5] * table[:, 5:]
        frames[path.stem] = np.float32(np.column_stack([boxes, scores.max(axis=1), scores.argmax(axis=1)]))
    return frames


@pytest.mark.parametrize(
    ("name", "preset", "frames"),
    [
        ("yolox", "yolox", ["coffee"]),
        ("blazeface", "blazeface-short", ["astronaut", "camera"]),
        ("ssd", "ssd-mobilenet-v1", ["astronaut", "chelsea", "coffee"]),
    ],
)
def test_a_few_real_frames_are_likely_and_not_if_their_decode_is_unknown(name, preset, frames, tmp_path):
    case = sample_case(name, preset, frames, tmp_path)
    is_right, judgement = guessed(case, tmp_path)
    assert (is_right, judgement.verdict) == (True, "likely")
    with verdicts.without_family_of(case.config):
        is_right, judgement = guessed(case, tmp_path)
    assert is_right is not False or not passes(judgement.verdict)


@needs_cases
@pytest.mark.parametrize(
    ("name", "frames", "verdict"),
    [
        ("yolov8n-pose", [0, 2], "likely"),
        ("nanodet-plus-m", [0, 1], "likely"),
        ("retinaface-mobilenet", [0, 1], "likely"),
        ("yolo-fastestv2", [1, 2], "doubtful"),  # custom anchors
        ("fastestdet", [1, 2, 3], "doubtful"),  # the weights of its two scores
    ],
)
def test_real_cases(name, frames, verdict, tmp_path):
    case = Case.write(name, tmp_path, frames)
    is_right, judgement = verdicts.from_tensors(case, facts(case, tmp_path / name), tmp_path)
    assert judgement.verdict == verdict
    assert is_right or verdict == "doubtful"


@needs_cases
def test_run_keeps_the_padding_and_the_resampling_of_the_preset_that_fits(tmp_path):
    is_right, line = verdicts.through_run("blazeface-short", verdicts.photos_of("blazeface-short")[8:11], tmp_path)
    assert (is_right, line.partition(":")[0]) == (True, "likely")


@needs_cases
def test_a_scaling_that_wins_only_in_the_other_channel_order_is_found(tmp_path):
    photos = verdicts.photos_of("rtmdet-nano-nms")
    is_right, line = verdicts.through_run("rtmdet-nano-nms", [photos[0], photos[5]], tmp_path)
    assert (is_right, line.partition(":")[0]) == (True, "verified")


def test_estimated_anchors_stay_doubtful_until_the_user_confirms_them(tmp_path):
    Planted("yolov5-heads-5d", tmp_path, frames=3)
    path = tmp_path / "c.yaml"
    done = call("init", "--tensors", tmp_path / "raw", "--input-size", 320, "-o", path, "--json", status=1)
    *others, last = done.stderr.splitlines()
    assert last.startswith("doubtful: anchors: their sizes are only estimated")
    assert "--reference" in last
    assert json.loads(done.stdout).items() >= {"verdict": "doubtful", "settled_by": "reference"}.items()
    assert sum(line.startswith("check: ") for line in others) <= 3
    assert load_config(path).unconfirmed == ("anchors",)
    assert call("doctor", "-c", path, status=1).stdout.splitlines()[-1].startswith("doubtful: anchors: ")
    call("postprocess", "-c", path, "-o", "-")
    assert "unconfirmed" not in [each.code for each in diagnose(load_config(path, {"unconfirmed": None})).findings]


def test_doctor_ends_in_the_verdict_and_only_a_reference_verifies(tmp_path):
    config = ROOT / "configs" / "blazeface.yaml"
    said = call("doctor", "-c", config).stdout
    assert said.splitlines()[-1].startswith("likely: ")
    assert "No errors" not in said
    call("postprocess", "-c", config, "--no-annotate", "-o", tmp_path)
    assert call("doctor", "-c", config, "--reference", tmp_path).stdout.splitlines()[-1].startswith("verified: ")


def test_frames_with_no_object_confirm_nothing(tmp_path):
    judgement = diagnose(sample_case("blazeface", "blazeface-short", ["rocket"], tmp_path).config).judgement
    assert (judgement.verdict, judgement.settled_by) == ("doubtful", "frames")


def test_each_object_many_times_over_is_wrong(tmp_path):
    for frame, rows in yolox_rows().items():
        np.savez(tmp_path / f"{frame}.npz", output0=rows[None])
    config = load_config("yolo26", {"input.path": str(tmp_path), "model.input_size": 416})
    report = diagnose(config)
    [finding] = report.findings
    assert (report.judgement.verdict, finding.code) == ("wrong", "objects_repeat")
    assert diagnose(override(config, finding.fix)).judgement.verdict == "likely"


def test_rows_that_give_unrelated_boxes_are_wrong_even_in_one_frame(tmp_path):
    table = np.load(SAMPLES / "yolox" / "coffee.npz")["output"]
    table[0, :, :4] = np.random.default_rng(0).normal(0, 1, (table.shape[1], 4)) - [0, 0, 1, 1]
    np.savez(tmp_path / "a.npz", output=table)
    assert diagnose(load_config("yolox", {"input.path": str(tmp_path)})).judgement.verdict == "wrong"


def test_a_flood_points_to_the_inputs_scaling(tmp_path):
    table = np.load(SAMPLES / "yolox" / "coffee.npz")["output"]
    table[0, ::2, 4:6] = np.random.default_rng(0).uniform(0.9, 1, (len(table[0, ::2]), 2))
    np.savez(tmp_path / "a.npz", output=table)
    done = call("init", "--preset", "yolox", "--tensors", tmp_path / "a.npz", "-o", tmp_path / "c.yaml", status=1)
    assert done.stderr.splitlines()[-1].startswith("wrong: ")
    assert "the input's scaling" in done.stderr


def test_an_unusual_format_of_finished_rows_is_doubtful(tmp_path):
    for frame, rows in yolox_rows().items():
        best = rows[[rows[:, 4].argmax()]]
        np.savez(tmp_path / f"{frame}.npz", output0=np.pad(best, ((0, 299), (0, 0)))[None])
    config = load_config("yolo26", {"input.path": str(tmp_path), "model.input_size": 416})
    assert diagnose(config).judgement.verdict == "likely"
    judgement = diagnose(override(config, {"decode.format": "yxyx"})).judgement
    assert (judgement.verdict, "decode.format=xyxy" in judgement.reason) == ("doubtful", True)


def test_run_with_no_config_does_not_pass_collapsed_scores(tmp_path):
    """A QDQ model gives floats, but its boxes in pixels and its scores have shared one step."""
    rows, step = yolox_rows()["coffee"], np.float32(1.7)
    table = np.column_stack([(rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2], 1.2 * rows[:, [4, 4]]])
    write_onnx_recording(
        tmp_path / "m.onnx", [1, 3, 416, 416], {"output0": np.round(table.T[None].clip(0, 416) / step) * step}
    )
    done = call("run", tmp_path / "m.onnx", SAMPLES / "photos" / "coffee.png", "-o", "-", status=None)
    assert done.returncode != 0
    assert "collapsed the scores" in done.stderr


def test_a_rival_that_differs_in_several_sections_is_named_by_its_first_fault():
    fix = {"model.input_size": 320, "anchors": {"type": "points", "strides": [8]}}
    finding = as_sentence(Finding.warning("usual_fits_too", fix), load_config("yolox"))
    assert finding.message.startswith("perhaps the input size is wrong: it should be 320x320, not 416x416: ")


@pytest.mark.parametrize(("photo", "verdict"), [("600x400", "wrong"), ("416x416", "likely")])
def test_rows_on_the_inputs_grid_are_not_in_a_photos_pixels(photo, verdict, tmp_path):
    np.save(tmp_path / "a.npy", yolox_rows()["coffee"][:, :5])
    settings = {"model.input_size": 416, "model.labels": ["thing"], "tensors.fused.layout": "NC"}
    settings |= {"decode.format": "xyxy", "decode.unit": "image_pixels"}
    config = load_config("yolov8", settings | {"input.path": str(tmp_path), "input.image_size": photo})
    assert diagnose(config).judgement.verdict == verdict
