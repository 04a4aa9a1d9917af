"""The frames that give `embed` its shapes and types, and the self-test its vectors."""

import math
import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from detcli.api import Pipeline
from detcli.config.tensors import FRAME_ROLES, ROLES, Tensor
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.core.tensors.detection_lists import DetectionList
from detcli.core.tensors.heads import Head
from detcli.core.tensors.strides import buffer_sizes, is_buffer
from detcli.errors import DetcliError
from detcli.frames.sampler import Sampler
from detcli.frames.tiles import for_one_tile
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
    one_tile = Pipeline(for_one_tile(pipeline.config)) if pipeline.config.tiles else pipeline
    frames = [
        GivenFrame(each.id, as_on_the_board(one_tile, each.arrays(pipeline.config)), each.image_size)
        for each in found.samples
    ]
    return frames[: count or max(_BYTES // (sum(array.nbytes for array in frames[0].arrays) + 1), 1)]


def as_on_the_board(pipeline: Pipeline, arrays: list[Array]) -> list[Array]:
    """Return a frame in the types and strides that the config states. A dump often has floats, and no padding."""
    tensors = pipeline.config.tensors.all()
    stated = [_stated_form(tensor, array) for tensor, array in zip(tensors, arrays, strict=True)]
    if all(new is old for new, old in zip(stated, arrays, strict=True)):
        return arrays
    given, wanted = pipeline.plan(arrays).heads, pipeline.plan(stated).heads
    for role in (*ROLES, *FRAME_ROLES):
        for source, head in zip(getattr(given, role), getattr(wanted, role), strict=True):
            tensor, old, new = tensors[head.array], arrays[head.array], stated[head.array]
            if new is old:
                continue
            values = np.nan_to_num(source.read(arrays))  # in unused rows
            if not head.detection_list:
                _write(head, stated, values)
            # A preset has the scales of one quantised model, which say nothing of the user's float one.
            may_round = tensor.dtype and old.dtype.kind == "f"
            if head.detection_list or not (may_round or np.allclose(head.read(stated), values, 1e-3, 1e-6)):
                raise DetcliError(
                    f"the config says that {tensor.title} is {new.dtype.name}, but the dump has {old.dtype.name} "
                    "values that do not convert to that without loss.",
                    f"give a dump from the board, or set the tensor's dtype to what the board gives: {old.dtype.name} "
                    f"or {new.dtype.name}.",
                )
    return stated


def _stated_form(tensor: Tensor, array: Array) -> Array:
    """Return the array if it is as the config states, and otherwise an empty one that is."""
    dtype = np.dtype(tensor.stated_type or array.dtype)
    if tensor.byte_strides and not is_buffer(tensor, array):
        first = int(array.size < math.prod(tensor.shape or ()))  # the stated shape may count the frames of a stack
        sizes = buffer_sizes(tensor, dtype.itemsize, ((tensor.shape or ())[first:], tensor.byte_strides[first:]))
        return np.zeros(sizes[-1] // dtype.itemsize, dtype)
    return array if dtype == array.dtype else np.zeros(array.shape, dtype)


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
    if tensor.shape is None or tensor.varies or dtype is None:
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
    scale: Array | float = head.scale
    zero: Array | float = head.zero
    outer, inner, columns = np.indices(head.shape, sparse=True)
    places = outer * head.strides[0] + inner * head.strides[1] + columns * head.strides[2]
    if packing:
        anchors, cells = (outer, inner) if packing.anchor_major else (inner, outer)
        places = packing.starts(cells) + packing.offsets[anchors, columns]
        scale, zero = packing.scales[anchors, columns], packing.zeros[anchors, columns]
    flat[head.offset + places] = _stored(values.reshape(head.shape), flat.dtype, scale, zero)
