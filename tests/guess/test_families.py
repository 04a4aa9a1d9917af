"""Detectors that the guesser has never seen, with no preset to lean on."""

import numpy as np
import pytest

from detcli.config.loading import build_config
from detcli.config.schema import Input
from detcli.errors import DetcliError
from detcli.frames.inventory import find_sources
from detcli.matching.pairs import iou

from tests.support import SAMPLES
from tests.support.references import Planted, guess_config
from tests.support.synthetic import FAMILIES


@pytest.mark.parametrize("name", FAMILIES)
def test_tensors_alone_give_the_boxes(name, tmp_path):
    planted = Planted(name, tmp_path, frames=4)
    agreement = planted.boxes_agreement(planted.guess())
    if FAMILIES[name][1]:
        assert agreement.rate == 1
        assert agreement.ious.mean() > 0.99
    else:  # anchor sizes of the model's own can only be estimated, and the config must say so
        assert agreement.rate > 0.7
        assert agreement.ious.mean() > 0.7
        assert "anchors" in planted.draft.unknown
    assert {"model.resize", "nms"} <= planted.draft.unknown.keys()


@pytest.mark.parametrize(
    "name", [name for name in FAMILIES if not FAMILIES[name][1]] + ["scrfd", "palm", "yolov8", "nanodet"]
)
def test_a_reference_settles_everything(name, tmp_path):
    planted = Planted(name, tmp_path, frames=4, seed=1)
    config = planted.guess(reference=True)
    agreement = planted.agreement(config)
    assert (agreement.lost, agreement.new, agreement.borderline) == (0, 0, 0)
    assert agreement.ious.mean() > (0.96 if planted.detector.quantization else 0.995)
    assert config.model.resize == planted.detector.resize
    assert f"{agreement.matched} of the reference's {agreement.matched} detections" in planted.draft.header


@pytest.mark.parametrize("name", ["tensorflow-ssd-320", "palm", "yolox", "yolov5", "yolov8-heads"])
def test_the_input_size_is_found(name, tmp_path):
    planted = Planted(name, tmp_path)
    config = planted.guess(give_size=False)
    assert (config.model.input_size.width, config.model.input_size.height) == planted.detector.size
    assert "model.input_size" in planted.draft.unknown


@pytest.mark.parametrize("give_size", [True, False])
def test_codes_in_pixels_are_not_taken_for_decoded_corners(give_size, tmp_path):
    """On a fine grid a centre's offset is less than the box's size, so the codes are ordered as corners are."""
    planted = Planted("palm", tmp_path, strides=(4,), shapes=[[(40, 40)]], objects=2)
    config = planted.guess(give_size=give_size)
    assert planted.draft.tree["decode"]["type"] == "linear"
    assert planted.boxes_agreement(config).ious.min() > 0.99
    with pytest.raises(DetcliError):
        planted.guess(give_size=give_size, decode={"type": "decoded", "format": "xyxy"})


@pytest.mark.parametrize("y_first", [False, True])
def test_a_small_grid_of_decoded_boxes_needs_nms_and_shows_its_axes(y_first, tmp_path):
    planted = Planted("yolov8", tmp_path, size=(192, 192), y_first=y_first)  # 756 rows
    config = planted.guess(presets=None)
    assert config.nms.method == "regular"
    assert config.decode.format == ("cycxhw" if y_first else "cxcywh")
    assert "decode" not in planted.draft.unknown


@pytest.mark.parametrize(("rows", "method"), [("best", "regular"), ("one an object", "none")])
def test_a_model_s_own_choice_of_rows_gets_nms_only_if_they_repeat(rows, method, tmp_path):
    planted = Planted("yolov8", tmp_path, coding="corners")
    for sample in planted.samples:
        table = sample.tensors["t0"][0].T
        table = np.column_stack([table[:, :4], table[:, 4:].max(axis=1), table[:, 4:].argmax(axis=1)])
        table = table[np.argsort(-table[:, 4])[:300]]
        if rows == "one an object":
            table[np.triu(iou(table[:, None, :4], table[:, :4]) > 0.5, 1).any(axis=0), 4] = 0.001
        np.savez(tmp_path / "raw" / f"{sample.id}.npz", t0=table[None].astype(np.float32))
    config = planted.guess()
    assert (config.nms.method, config.decode.format) == (method, "xyxy")
    assert planted.draft.unknown["decode.format"].code == "not_in_tensors"


@pytest.mark.parametrize("size", ["640x640", "224x384"])
def test_decoded_pixels_contradict_a_wrong_input_size(size, tmp_path):
    with pytest.raises(DetcliError, match="they fit one of 384x224"):
        Planted("yolov8", tmp_path).guess(presets=None, **{"model.input_size": size})


def test_sharp_bins_in_a_fused_tensor(tmp_path):
    """YOLOX's real boxes as distributions, with all of a side's weight in the two bins around its length."""
    for source in find_sources(Input(path=(str(SAMPLES / "yolox"),))):
        [[table]] = source.load().values()
        moved, half = table[:, :2] - 0.5, np.exp(table[:, 2:4]) / 2
        lengths = np.hstack([half - moved, half + moved]).clip(0, 15)
        bins = np.log(np.maximum(1 - abs(np.arange(16) - lengths[..., None]), 1e-5)).reshape(-1, 64)
        np.save(tmp_path / f"{source.id}.npy", np.hstack([bins, table[:, 4:5] * table[:, 5:]]).T[None].astype("f4"))
    config = build_config(guess_config({}, Input(path=(str(tmp_path),)), None, []).tree)
    assert (config.decode.bins, config.anchors.offset, config.tensors.fields) == (16, 0.5, ("boxes", "scores"))


def test_solved_sizes_are_round_and_unused_shapes_are_named(tmp_path):
    planted = Planted("retinaface", tmp_path, frames=12)
    config = planted.guess(reference=True)
    assert [layer.min_sizes for layer in config.anchors.layers][:2] == [(16, 32), (64, 96)]
    assert config.decode.variances == (0.1, 0.1, 0.2, 0.2)
    assert (config.scores.activation, config.keypoints.count, config.keypoints.scale) == ("softmax", 5, 1)

    few = Planted("yolov5-heads-5d", tmp_path / "few", frames=1)
    few.guess(reference=True)
    assert few.draft.unknown["anchors"].code == "estimated_anchors"


def test_unusual_variances_and_offsets_are_solved(tmp_path):
    planted = Planted("retinaface", tmp_path, variances=(0.15, 0.35), offset=0.25, frames=12)
    config = planted.guess(reference=True)
    assert config.decode.variances == (0.15, 0.15, 0.35, 0.35)
    assert planted.agreement(config).ious.min() > 0.999


def test_a_preset_lends_its_anchors_only_where_they_fit(tmp_path):
    usual, own = Planted("yolov5-heads", tmp_path / "a"), Planted("yolov5-heads-5d", tmp_path / "b")
    assert usual.boxes_agreement(usual.guess(presets=None)).ious.mean() > 0.999
    assert usual.draft.unknown["anchors"].code != "estimated_anchors"
    own.guess(presets=None)
    assert own.draft.unknown["anchors"].code == "estimated_anchors"


def test_boxes_in_the_padding_rule_a_letterbox_out(tmp_path):
    planted = Planted("yolov8", tmp_path, resize="stretch", size=(320, 320))
    assert planted.guess().model.resize == "stretch"
    assert "padding" in planted.draft.unknown["model.resize"].message


def test_anchors_that_are_given_are_used(tmp_path):
    planted = Planted("caffe-ssd-flat", tmp_path)
    np.save(tmp_path / "anchors.npy", planted.detector.anchors.astype(np.float32))
    anchors = {"type": "file", "path": str(tmp_path / "anchors.npy"), "format": "cxcywh", "unit": "pixels"}
    assert planted.boxes_agreement(planted.guess(anchors=anchors)).ious.min() > 0.999
    assert planted.agreement(planted.guess(reference=True, anchors=anchors)).ious.min() > 0.999


def test_a_batch_is_split(tmp_path):
    planted = Planted("scrfd", tmp_path)
    for path in (tmp_path / "raw").iterdir():
        path.unlink()
    names = planted.samples[0].tensors
    np.savez(tmp_path / "raw" / "f.npz", **{n: np.concatenate([s.tensors[n] for s in planted.samples]) for n in names})
    planted.input = type(planted.input)(path=planted.input.path)
    assert planted.boxes_agreement(planted.guess()).ious.min() > 0.999


def test_rows_that_stand_alone_rest_on_custom_and_say_so(tmp_path):
    planted = Planted("yolox", tmp_path)
    for sample in planted.samples:
        table = sample.tensors["t0"][0]
        sure = np.flatnonzero(table[:, 4] > 0.04)
        table[np.delete(sure, table[sure, 4].argmax()), 4:] = (0.001, 0.4, 0.03)
        np.savez(tmp_path / "raw" / f"{sample.id}.npz", t0=table[None])
    config = planted.guess()
    assert config.tensors.fields == ("boxes", "objectness", "scores")
    assert type(config.decode).__name__ == "Grid"
    assert planted.draft.judgement.verdict == "doubtful"
