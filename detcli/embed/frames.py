"""The frames that give `embed` its shapes and types, and the self-test its vectors."""

import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from detcli.api import Pipeline
from detcli.config.tensors import Tensor
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.core.tensors.detection_lists import DetectionList
from detcli.core.tensors.heads import Head
from detcli.core.tensors.strides import buffer_sizes
from detcli.errors import DetcliError
from detcli.frames.sampler import Sampler
from detcli.readers.tensors.stored import check_size

_FRAMES, _BYTES = 3, 1 << 20  # by default; they go into the board's flash
_OBJECTS = 40  # in a frame that is made up


class GivenFrame(NamedTuple):
    id: str
    arrays: list[Array]  # as the stages take them
    size: Size | None


def read_frames(pipeline: Pipeline, count: int | None, warn: Callable[[str], None]) -> list[GivenFrame]:
    """Return frames of one form from all over the input."""
    sampler = Sampler(pipeline.config.input, count=count or _FRAMES, values=1 << 40)
    found = sampler.read_by(pipeline)
    if faults := found.unsized or ({} if found.samples else found.left_out):
        frame, error = next(iter(faults.items()))
        raise error.within(frame)
    if unlike := found.unlike or found.padded:
        raise DetcliError(
            f"the frame {unlike[0]} differs from the others in its tensors' shapes or types.",
            "the C code has fixed shapes and types. Give only frames that have the same ones.",
        )
    for frame, error in (sampler.unreadable | found.left_out).items():
        warn(f"frame {frame} is left out of the self-test: {error.message}")
    frames = [GivenFrame(each.id, each.arrays(pipeline.config), each.image_size) for each in found.samples]
    return frames[: count or max(_BYTES // (sum(array.nbytes for array in frames[0].arrays) + 1), 1)]


def made_up_frame(pipeline: Pipeline) -> GivenFrame:
    """Return a frame of seeded noise with a few high scores, for a config that states its shapes and types."""
    config, rng = pipeline.config, np.random.default_rng(0)
    arrays = [_noise(tensor, rng) for tensor in config.tensors.all()]
    heads = pipeline.plan(arrays).heads
    size = config.input.image_size or (config.model.input_size if config.boxes_in_image else None)
    if heads.detection_list:
        _start_list(heads.detection_list, arrays[0].reshape(-1), rng)
        return GivenFrame("made-up", arrays, size)
    low, high = (0, 1) if config.scores.activation == "none" else (-12, 4)
    for head in heads.scores:
        scores = np.full((head.rows, head.shape[2]), float(low))
        places = rng.integers(0, max(scores.size, 1), min(_OBJECTS // len(heads.scores) + 1, scores.size))
        scores.flat[places] = high * rng.uniform(0.6, 1, len(places))
        _write(head, arrays, scores)
    for head in heads.objectness:
        _write(head, arrays, np.full((head.rows, 1), 4 if config.scores.squashes_objectness else 1))
    for head in (*heads.class_ids, *heads.batch_index):
        _write(head, arrays, np.zeros((head.rows, 1)))
    for head in heads.count:
        _write(head, arrays, np.full((1, 1), min(heads.rows, 100)))
    return GivenFrame("made-up", arrays, size)


def _start_list(found: DetectionList, flat: Array, rng: np.random.Generator) -> None:
    """Turn noise into a list with a few rows of the first class."""
    count = min(found.most, _OBJECTS)
    if found.classes:
        flat[0], flat[1 + 5 * count :] = count, 0
    else:
        data = struct.pack("<H", count) + b"".join(struct.pack("<5fH", *rng.uniform(0, 1, 5), 0) for _ in range(count))
        flat[: len(data)] = np.frombuffer(data, np.uint8)


def _noise(tensor: Tensor, rng: np.random.Generator) -> Array:
    dtype = tensor.stated_type
    if tensor.shape is None or dtype is None:
        raise DetcliError(
            f"there is no input, and the config does not state the shape and dtype of {tensor.title}.",
            "give a dump of the model's outputs as INPUT, or set shape and dtype for each tensor.",
        )
    itemsize = np.dtype(dtype).itemsize
    shape = (buffer_sizes(tensor, itemsize)[-1] // itemsize,) if tensor.byte_strides else tensor.shape
    check_size(shape, np.dtype(dtype))
    scale, zero = (tensor.quantization.scales[0], tensor.quantization.zero) if tensor.quantization else (1, 0)
    return _stored(rng.uniform(0, 1, shape), np.dtype(dtype), scale, zero)


def _stored(values: Array, dtype: np.dtype[np.generic], scale: Array | float, zero: Array | float) -> Array:
    if dtype.kind == "f":
        return values.astype(dtype)
    bounds = np.iinfo(dtype.name)
    return np.asarray(np.clip(np.rint(values / scale) + zero, bounds.min, bounds.max), dtype)


def _write(head: Head, arrays: list[Array], values: Array) -> None:
    """Store real values, [rows, columns], where the head will read them."""
    flat, packing = arrays[head.array].reshape(-1), head.packing
    unscaled = packing and replace(packing, scales=np.ones_like(packing.scales), zeros=np.zeros_like(packing.zeros))
    places = replace(head, array=0, scale=1, zero=0, packing=unscaled).read([np.arange(flat.size)])
    scale, zero = (packing.scales[0], packing.zeros[0]) if packing else (head.scale, head.zero)
    flat.put(places.astype(np.int64), _stored(values, flat.dtype, scale, zero), mode="clip")
