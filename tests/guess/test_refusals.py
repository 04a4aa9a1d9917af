"""Tensors that are no detector's, and facts that contradict the tensors."""

import numpy as np
import pytest

from detcli.config.schema import Input
from detcli.errors import DetcliError

from tests.support.references import Planted, guess_config


def softmax(values):
    return np.exp(values) / np.exp(values).sum(axis=-1, keepdims=True)


def picture(random):
    y, x = np.mgrid[:224, :224] / 224
    return (np.sin(random.uniform(3, 9) * x) * np.cos(random.uniform(3, 9) * y)) ** 2


OTHERS = {
    "normal noise": lambda r: {"a": r.normal(size=(1, 1917, 4)), "b": r.normal(size=(1, 1917, 91))},
    "uniform noise": lambda r: {"a": r.random((1, 4420, 4)), "b": r.random((1, 4420, 2))},
    "fused noise": lambda r: {"a": r.random((1, 3549, 85))},
    "fused normal noise": lambda r: {"a": r.normal(size=(1, 84, 2100))},
    "low noise": lambda r: {"a": r.normal(size=(1, 1917, 4)), "b": r.normal(-6, 1.5, (1, 1917, 20))},
    "low noise, one class": lambda r: {"a": r.normal(size=(1, 896, 16)), "b": r.normal(-4, 1.5, (1, 896, 1))},
    "skewed noise": lambda r: {"a": r.normal(size=(1, 1917, 4)), "b": r.random((1, 1917, 2)) ** 8},
    "softmax noise": lambda r: {"a": r.normal(size=(1, 1917, 4)), "b": softmax(r.normal(size=(1, 1917, 91)))},
    "few noisy rows": lambda r: {"a": r.random((1, 100, 4)), "b": softmax(r.normal(size=(1, 100, 92)))},
    "classifier": lambda r: {"a": softmax(3 * r.normal(size=(1, 1000)))},
    "classifier of 100": lambda r: {"a": softmax(3 * r.normal(size=(1, 100)))},
    "classifier with features": lambda r: {"a": r.normal(size=(1, 2000)), "b": softmax(3 * r.normal(size=(1, 1000)))},
    "batch of a classifier": lambda r: {"a": softmax(3 * r.normal(size=(64, 1000)))},
    "image": lambda r: {"a": np.stack([picture(r) for _ in range(3)])[None]},
    "grey image": lambda r: {"a": picture(r)},
    "uint8 image": lambda r: {"a": (255 * np.stack([picture(r) for _ in range(3)], axis=-1)).astype(np.uint8)},
    "segmentation": lambda r: {"a": np.stack([8 * picture(r)[::4, ::4] - 6 for _ in range(21)])[None]},
    "features": lambda r: {"a": r.normal(size=(1, 255, 20, 20)).clip(0)},
    "zeros": lambda r: {"a": np.zeros((1, 1917, 4)), "b": np.zeros((1, 1917, 91))},
    "scalar": lambda r: {"a": np.array(r.random())},
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_tensors_are_refused(name, tmp_path):
    random = np.random.default_rng(0)
    for frame in range(4):
        arrays = {key: v.astype(np.float32) if v.dtype.kind == "f" else v for key, v in OTHERS[name](random).items()}
        np.savez(tmp_path / f"{frame}.npz", **arrays)
    with pytest.raises(DetcliError, match="do not look like a detector's"):
        guess_config({}, Input(path=(str(tmp_path),)))


def test_a_wrong_input_size_is_blamed(tmp_path):
    with pytest.raises(DetcliError, match="do not fit an input of 192x320, but they fit one of 320x192"):
        Planted("yolox", tmp_path).guess(**{"model.input_size": "192x320"})
    with pytest.raises(DetcliError, match="do not fit an input of 640x640, but they fit one of 320x192"):
        Planted("yolov8-heads", tmp_path / "b").guess(**{"model.input_size": "640x640"})


def test_frames_without_objects_are_refused(tmp_path):
    planted = Planted("yolox", tmp_path, objects=0)
    with pytest.raises(DetcliError, match="show no object"):
        planted.guess()


def test_quantised_logits_need_their_scale(tmp_path):
    planted = Planted("yolov5-heads-int8", tmp_path)
    planted.detector.quantization.clear()
    with pytest.raises(DetcliError, match="is int8, and tensors cannot show") as caught:
        planted.guess()
    assert "tensors.fused.0.quantization={scale: S, zero_point: Z}" in caught.value.hint


def test_a_reference_of_other_frames_is_refused(tmp_path):
    planted = Planted("yolox", tmp_path)
    path = tmp_path / "reference.jsonl"
    path.write_text(path.read_text().replace('"id": "f', '"id": "g'))
    with pytest.raises(DetcliError, match='ids such as "g0", but the frames have ids such as "f0"'):
        planted.guess(reference=True)


def test_a_reference_of_another_model_is_not_passed_off(tmp_path):
    planted, other = Planted("yolox", tmp_path), Planted("yolox", tmp_path / "other", seed=5)
    (tmp_path / "reference.jsonl").write_bytes((other.folder / "reference.jsonl").read_bytes())
    planted.guess(reference=True)
    assert "reference_differs" in [warning.code for warning in planted.draft.warnings]


def test_broken_and_unlike_frames_are_left_out(tmp_path):
    planted = Planted("yolox", tmp_path)
    table = planted.samples[0].tensors["t0"]
    np.savez(tmp_path / "raw" / "f1.npz", t0=table * np.nan)
    np.savez(tmp_path / "raw" / "f2.npz", t0=table[:, :100])
    assert planted.boxes_agreement(planted.guess()).rate == 1
    assert [warning.fields["frames"] for warning in planted.draft.warnings] == [["f2"], ["f1"]]


def test_a_named_tensor_must_exist(tmp_path):
    with pytest.raises(DetcliError, match='no tensor "loc"; it has t0'):
        Planted("yolox", tmp_path).guess(**{"tensors.boxes.name": "loc"})


def test_a_wrong_input_size_that_only_the_whole_config_shows_is_wrong(tmp_path):
    planted = Planted("yolov5-one-class", tmp_path, frames=4)  # its boxes are fractions, which fit any size
    planted.guess(presets=None, **{"model.input_size": "448x352"})
    [warning] = planted.draft.warnings
    assert planted.draft.judgement.verdict == "wrong"
    assert (warning.code, warning.fields["fix"]) == (
        "does_not_fit",
        {"model.input_size": {"width": 256, "height": 256}},
    )
