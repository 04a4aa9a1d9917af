"""A board's dump of a small network with random weights. NumPy computes its tensors, so detcli has no part in them."""

import runpy
import shutil
from functools import cache

import numpy as np

from tests.support import SAMPLES, tails
from tests.support.graphs import Net

PHOTOS = sorted((SAMPLES / "photos").iterdir())
ULTRALYTICS = {"names": "['cat', 'dog', 'fox']", "task": "detect"}  # this states a letterbox of RGB from 0 to 1
_prepare = runpy.run_path(str(SAMPLES / "board.py"))["prepare"]


@cache
def letterbox(photo):
    """Return [64, 96, 3], from 0 to 1."""
    return _prepare(photo, 96, 64)[0].transpose(1, 2, 0)


def write_model(folder, tail=tails.yolov8, kind="onnx", metadata=ULTRALYTICS, int8=False):
    net = Net(kind, pixels=letterbox(PHOTOS[0]))
    return net.save(folder, *tail(net), metadata=metadata, int8=int8)


def run_model(pixels, tail=tails.yolov8, seed=0):
    """Return the heads, each as [1, channels, height, width], and the outputs."""
    net = Net(pixels=np.float32(pixels))
    net.random = np.random.default_rng(seed)
    outputs = tail(net)
    return [value.array for value in net.values if value.name in net.heads], [value.array for value in outputs]


def quantized(frames, dtype, per_channel=False):
    """Return one tensor's [frames, 1, channels, ...] in this type, and the scale and zero point of its range."""
    frames = np.array(frames)
    if np.dtype(dtype).kind == "f":
        return frames.astype(dtype), None, None
    limits, axes = np.iinfo(dtype), tuple(axis for axis in range(frames.ndim) if not (per_channel and axis == 2))
    low, high = frames.min(axes, keepdims=True, initial=0), frames.max(axes, keepdims=True, initial=0)
    scale = np.maximum(high - low, 1e-6) / (limits.max - limits.min)
    zero = np.round(limits.min - low / scale)
    return (np.round(frames / scale) + zero).clip(limits.min, limits.max).astype(dtype), scale.ravel(), zero.ravel()


def padded(array, axis, multiple):
    """Padding holds whatever was in memory."""
    shape = list(array.shape)
    shape[axis] = -shape[axis] % multiple
    return np.concatenate([array, np.random.default_rng(0).integers(0, 100, shape).astype(array.dtype)], axis)


def write_dump(folder, files, name="{frame}.{file}.npy"):
    """`files` has each one's arrays, in the order of PHOTOS. Those are copied to `folder`/photos."""
    shutil.copytree(SAMPLES / "photos", folder / "photos")
    for file, arrays in files.items():
        for photo, array in zip(PHOTOS, arrays, strict=True):
            (path := folder / "dump" / name.format(frame=photo.stem, file=file)).parent.mkdir(
                parents=True, exist_ok=True
            )
            np.save(path, array) if path.suffix == ".npy" else np.ascontiguousarray(array).tofile(path)
