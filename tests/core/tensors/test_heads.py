"""However a model's output is cut, stored or padded, the detections are the same; and what does not fit is named."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import detcli
from detcli.api import Pipeline
from detcli.frames.stacks import stack_length

from tests.support import SAMPLES
from tests.support.boxes import detect

SSD = "ssd-mobilenet-v1"


def assert_same(found, expected):
    assert len(expected) > 3
    for name in ("xyxy", "scores", "class_ids", "anchors"):
        assert_array_equal(getattr(found, name), getattr(expected, name))


@pytest.fixture
def frame():
    return {name: np.load(SAMPLES / "ssd" / f"coffee.{name}.npy") for name in ("boxes", "scores")}


@pytest.fixture
def postprocess(engine):
    return detcli.Postprocessor(detcli.load_config(SSD), engine=engine)


def test_six_int8_heads_equal_the_dequantised_fused_tensor(engine):
    rng = np.random.default_rng(0)
    split, arrays, levels = {"boxes": [], "scores": []}, {}, []
    for stride in (8, 16, 32):
        real = []
        for role, channels, mean in (("boxes", 64, 0), ("scores", 80, -60)):
            name, scale, zero_point = f"{role}{stride}", rng.uniform(0.05, 0.15), int(rng.integers(-20, 20))
            arrays[name] = rng.normal(mean, 22, (1, 96 // stride, 160 // stride, channels)).clip(-128, 127).astype("i1")
            quantization = {"dtype": "int8", "scale": scale, "zero_point": zero_point}
            split[role].append({"name": name, "layout": "HWC", "stride": stride, "quantization": quantization})
            real.append((arrays[name].astype("f4") - zero_point).reshape(-1, channels) * np.float32(scale))
        levels.append(np.hstack(real))
    size = {"model.input_size": "160x96"}
    fused = {"tensors.fused": [{"name": "output", "layout": "CN"}], "anchors.strides": [8, 16, 32]}
    found = detcli.Postprocessor(detcli.load_config("yolov8-raw", size | {"tensors": split}), engine=engine)(arrays)
    whole = detcli.Postprocessor(detcli.load_config("yolov8-raw", size | fused), engine=engine)
    assert_same(found, whole({"output": np.vstack(levels).T}))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", ">f4", "int8", "uint16", "int16"])
def test_every_stored_type(frame, postprocess, engine, dtype):
    config, scores = detcli.load_config(SSD), frame["scores"] / 256
    if "int" in dtype:
        shift = 1000 if dtype == "uint16" else -128
        scores = frame["scores"].astype(int) + shift
        config = detcli.load_config(SSD, {"tensors.scores.quantization": {"dtype": dtype, "zero_point": shift}})
    assert_same(
        detcli.Postprocessor(config, engine=engine)(frame | {"scores": scores.astype(dtype)}), postprocess(frame)
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda array: array[0],
        lambda array: array[:, :, None],
        lambda array: array[None, ..., None],
        np.asfortranarray,
        lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    ],
)
def test_unit_axes_and_strides_do_not_matter(frame, postprocess, change):
    assert_same(postprocess({name: change(array) for name, array in frame.items()}), postprocess(frame))


@pytest.mark.parametrize(
    ("boxes", "scores"), [((1, 1, 1, 4), (1, 1, 1)), ((1, 1, 4), (1, 1, 3)), ((1, 3, 1, 4), (1, 3, 1, 1))]
)
def test_one_anchor_or_one_class(engine, boxes, scores):
    assert len(detect(engine, np.zeros(boxes), np.ones(scores))) == np.prod(scores)


def test_one_class_needs_no_axis(engine):
    assert detect(engine, np.zeros((1, 3, 4)), [[0.25, 0.75, 0.5]]).anchors.tolist() == [1, 2, 0]


def test_a_lone_array_needs_no_name():
    output = np.float32([[320], [320], [64], [128], [0.9]])
    for tensors in ({"Identity": output}, [output]):
        found = detcli.Postprocessor(detcli.load_config("yolov8"))(tensors, detcli.Size(640, 640))
        assert found.xyxy.tolist() == [[288, 256, 352, 384]]


def test_tensors_are_picked_by_index_or_by_shape(frame, postprocess, engine):
    overrides = {"tensors.boxes": {"name": None, "shape": [1917, 4]}, "tensors.scores.index": 0}
    picky = detcli.Postprocessor(detcli.load_config(SSD, overrides), engine=engine)
    assert_same(picky([frame["scores"], frame["boxes"]]), postprocess(frame))
    with pytest.raises(detcli.DetcliError, match="could be any of 1, 2"):
        picky([frame["scores"], frame["boxes"], frame["boxes"]])


@pytest.mark.parametrize(
    ("boxes", "scores", "size"),
    [((2, 896, 16), (2, 896, 1), 2), ((896, 1, 16), (896, 1), None), ((896, 896, 16), (896, 896, 1), 896)],
)
def test_a_batch_is_told_from_a_unit_axis(boxes, scores, size):
    pipeline = Pipeline(detcli.load_config("blazeface-short"))
    assert stack_length(pipeline.config, [np.empty(boxes, "f4"), np.empty(scores, "f4")], pipeline.plan) == size


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": np.zeros((1, 2034, 4), "u1")}, r'"boxes" \[1, 2034, 4\] has 2034 rows, but the config gives 1917'),
        ({"scores": np.zeros((1, 91, 1917), "u1")}, "check tensors.scores.layout"),
        ({"boxes": np.zeros((1, 7668), "u1")}, "tensors.boxes.layout to flat"),
        ({"boxes": np.zeros((1, 1917, 3), "u1")}, "3 columns of boxes"),
        ({"boxes": np.zeros((1, 1917, 4), "i1")}, "is int8, but the config's scale and zero point are for uint8"),
        ({"boxes": np.zeros((1, 1917, 4), "i8")}, "is int64"),
        ({"boxes": np.zeros((2, 1917, 4), "u1")}, "does not fit the layout NC"),
        ({"boxes": np.zeros((1, 1917, 91, 4), "u1")}, "decode.per_class"),
        ({"boxes": np.full((1, 1917, 4), 1e4, "f4")}, "decodes to a value that is NaN or infinite"),
        ({"scores": None}, '"scores" is missing; the frame has "boxes"'),
    ],
)
def test_tensors_that_do_not_fit(frame, postprocess, change, message):
    with pytest.raises(detcli.DetcliError, match=message):
        postprocess({name: array for name, array in (frame | change).items() if array is not None})


def test_integers_need_a_scale(frame):
    with pytest.raises(detcli.DetcliError, match=r"no scale.*\n.*tensors\.boxes\.quantization"):
        detcli.Postprocessor(detcli.load_config(SSD, {"tensors.boxes.quantization": None}))(frame)


def test_threads_and_processes_can_share_a_postprocessor(frame, postprocess):
    frames = [frame, frame | {"scores": np.roll(frame["scores"], 5, axis=1)}] * 20
    with ThreadPoolExecutor(4) as pool:
        for tensors, found in zip(frames, list(pool.map(postprocess, frames)), strict=True):
            assert_same(found, postprocess(tensors))
    assert_same(pickle.loads(pickle.dumps(postprocess))(frame), postprocess(frame))
