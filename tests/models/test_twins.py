"""`init --from MODEL --tensors DUMP --images PHOTOS` finds each file's tensor, and `compare MODEL DUMP` judges them."""

import json
from functools import cache

import numpy as np
import pytest
from PIL import Image

from detcli import Postprocessor, Size, load_config

from tests.support import call, tails
from tests.support.boards import PHOTOS, letterbox, padded, quantized, run_model, write_dump, write_model
from tests.support.graphs import Net, scale_of


def channels_last(array):
    return array.transpose(0, 2, 3, 1)


def blocks(array):
    array = padded(array, 1, 16)
    return array.reshape(1, -1, 16, *array.shape[2:]).transpose(0, 1, 3, 4, 2)


def stretch(photo):
    image = Image.open(photo).convert("RGB")
    return np.float32(image.transform((96, 64), Image.EXTENT, (0, 0, *image.size), Image.BILINEAR)) / 255


@cache
def heads(prepare=letterbox, tail=tails.yolov8, seed=0):
    """Return each head in all the photos, the last head first."""
    return list(zip(*(run_model(prepare(photo), tail, seed)[0] for photo in PHOTOS), strict=True))[::-1]


def int8_files(tensors):
    return {f"out{at}": quantized(frames, "int8")[0] for at, frames in enumerate(tensors)}


def init(model, folder, *options, status=0):
    """Return the report, or None after an error."""
    paths = ["--tensors", folder / "dump", "--images", folder / "photos", "-o", folder / "board.yaml", "--overwrite"]
    return json.loads(call("init", "--from", model, *paths, *options, "--json", status=status).stdout or "null")


def compare(model, folder, config, *options, status):
    paths = [folder / "dump", "--config", config, "--images", folder / "photos"]
    return json.loads(call("compare", model, *paths, *options, "--json", status=status).stdout or "null")


def codes(notes, key="code"):
    return [note[key] for note in notes]


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """The float model, and the config for a sound board."""
    folder = tmp_path_factory.mktemp("board")
    write_dump(folder, int8_files(heads()))
    init(model := write_model(folder), folder)
    return model, folder / "board.yaml"


@pytest.mark.parametrize(
    ("kind", "tail", "dtype", "per_channel", "store", "name"),
    [
        ("onnx", tails.yolov8, "uint8", False, lambda each: padded(channels_last(each), 3, 16), "{frame}/{file}.bin"),
        ("onnx", tails.yolov8, "int8", True, channels_last, "{frame}.{file}.npy"),
        ("onnx", tails.yolov5, "float16", False, lambda each: padded(each, 3, 8), "{frame}.{file}.raw"),
        ("tflite", tails.yolox, "int16", False, blocks, "{frame}/{file}.npy"),
    ],
)
def test_the_config_reads_the_models_rows_from_the_files(kind, tail, dtype, per_channel, store, name, tmp_path):
    tensors = {f"out{at}": quantized(each, dtype, per_channel) for at, each in enumerate(heads(letterbox, tail))}
    files = {file: [np.ascontiguousarray(store(each)) for each in frames] for file, (frames, _, _) in tensors.items()}
    write_dump(tmp_path, files, name)
    way = "--set=preprocess={channels: rgb, mean: 0, std: 255}"
    report = init(model := write_model(tmp_path, tail, kind, None), tmp_path, way)
    assert report["verdict"] == "verified"
    assert ("estimated_scale" in codes(report["notes"])) == (dtype != "float16")

    config = load_config(
        tmp_path / "board.yaml", {"nms": {"method": "none", "score_threshold": 0, "multi_label": False}}
    )
    assert config.model.resize == "letterbox"
    for tensor in config.tensors.all() if dtype != "float16" else ():
        _, scale, zero = tensors[tensor.name]
        np.testing.assert_allclose(tensor.quantization.scales, scale, rtol=0.02)
        np.testing.assert_allclose(tensor.quantization.zeros, zero, atol=np.iinfo(dtype).max / 100)
    found = Postprocessor(config)({file: frames[0] for file, frames in files.items()}, Size(96, 64))
    rows = run_model(letterbox(PHOTOS[0]), tail)[1][0][0]
    scores = rows[4:].max(axis=0) if tail is tails.yolov8 else rows[:, 4] * rows[:, 5:].max(axis=1)
    np.testing.assert_allclose(np.sort(found.scores), np.sort(scores)[-len(found) :], atol=0.02)
    assert len(found) >= 100
    assert compare(model, tmp_path, tmp_path / "board.yaml", status=0)["findings"] == []


def test_a_cut_after_the_sigmoid_is_found_and_a_score_sum_ignored(board, tmp_path):
    scores = [1 / (1 + np.exp(-np.array(frames))) for frames in heads()[:3]]
    write_dump(tmp_path, int8_files([*scores, *heads()[3:], scores[-1].sum(axis=2, keepdims=True)]))
    report, config = init(board[0], tmp_path), load_config(tmp_path / "board.yaml")
    assert (report["verdict"], config.scores.activation, config.tensors.ignore) == ("verified", "none", ("out6",))
    assert "no_twin" in codes(report["notes"])


def test_the_quantised_model_or_a_setting_gives_the_exact_scale(board, tmp_path):
    net = Net(pixels=letterbox(PHOTOS[0]))
    model = net.save(tmp_path, *tails.yolov8(net), int8=True)
    scales = [scale_of(value) for value in net.values if value.name in net.heads][::-1]
    stored = (np.round(np.array(frames) / scale) + zero for frames, (scale, zero) in zip(heads(), scales, strict=True))
    write_dump(tmp_path, {f"out{at}": np.int8(each.clip(-128, 127)) for at, each in enumerate(stored)})
    assert "estimated_scale" not in codes(init(model, tmp_path)["notes"])
    for tensor in load_config(tmp_path / "board.yaml").tensors.all():
        assert (np.float32(tensor.quantization.scale), tensor.quantization.zero) == scales[int(tensor.name[3:])]

    key = "tensors.boxes.0.quantization.scale"
    report = init(board[0], tmp_path, "--set", f"{key}={scales[5][0]}")
    assert (report["verdict"], key in report["check"], codes(report["notes"]).count("estimated_scale")) == (
        "verified",
        False,
        5,
    )
    assert np.float32(load_config(tmp_path / "board.yaml").tensors.boxes[0].quantization.scale) == scales[5][0]


@pytest.mark.parametrize(
    ("code", "words", "prepare"),
    [
        ("channel_order", "fed BGR", lambda photo: letterbox(photo)[..., ::-1]),
        ("resize", "fed a stretched photo", stretch),
        ("input_layout", "laid out as HWC", lambda photo: letterbox(photo).reshape(3, 64, 96).transpose(1, 2, 0)),
    ],
)
def test_a_mistake_in_the_input_is_named(code, words, prepare, board, tmp_path):
    write_dump(tmp_path, int8_files(heads(prepare)))
    assert "wrong_input" in codes(init(board[0], tmp_path, status=None)["notes"])
    [finding] = compare(board[0], tmp_path, tmp_path / "board.yaml", status=1)["findings"]
    assert finding["cause"] == code
    assert words in finding["message"]


@pytest.mark.parametrize(
    "spoil", [lambda frames: np.roll(frames, 1, axis=0), np.zeros_like, None], ids=["photos", "zeros", "model"]
)
def test_a_dump_that_is_not_the_models_never_passes(spoil, board, tmp_path):
    files = int8_files(heads() if spoil else heads(seed=1))
    write_dump(tmp_path, {file: spoil(frames) if spoil else frames for file, frames in files.items()})
    report = init(board[0], tmp_path, status=1)
    assert report["verdict"] in ("doubtful", "wrong")
    assert "unlike_model" in codes(report["notes"])
    assert codes(compare(board[0], tmp_path, board[1], status=1)["findings"], "cause") == ["unrelated"]


def test_a_config_that_decodes_otherwise_than_the_graph_fails(board):
    model, config = board
    assert codes(compare(model, config.parent, config, "--set=anchors.offset=0", status=1)["findings"], "cause") == [
        "config"
    ]


def test_one_file_that_the_board_does_not_write_is_named(board, tmp_path):
    files = int8_files(heads())
    write_dump(tmp_path, files | {"out2": np.full_like(files["out2"], -128)})
    [finding] = compare(board[0], tmp_path, board[1], status=1)["findings"]
    assert (finding["cause"], finding["tensor"]) == ("unrelated", "out2")


def test_without_photos_init_asks_for_them_and_empty_files_are_refused(board, tmp_path):
    arguments = ["init", "--from", board[0], "-o", tmp_path / "c.yaml", "--overwrite", "--tensors"]
    assert "With --images" in call(*arguments, board[1].parent / "dump", status=1).stderr
    write_dump(tmp_path, {"out0": [np.int8([])] * len(PHOTOS)}, "{frame}/{file}.bin")
    assert "holds no values" in call(*arguments, tmp_path / "dump", "--images", tmp_path / "photos", status=2).stderr
