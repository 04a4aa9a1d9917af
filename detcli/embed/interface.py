"""What detector.h states: all that a program must check against its driver, or do before the network runs."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from detcli import limits
from detcli.config.tensors import Tensor
from detcli.config.values import Quantization
from detcli.core.arrays import Array
from detcli.core.plan.flat import most_candidates
from detcli.core.tensors.strides import stated_view
from detcli.embed import literals
from detcli.embed.board import Board, sizes_of


class TensorInfo:
    """One of the config's tensors as the board's program passes it."""

    def __init__(self, role: str, tensor: Tensor, array: Array) -> None:
        view, start = stated_view(tensor, array)
        self.role, self.tensor, self.type = role, tensor, array.dtype.name
        self.shape, self.strides, self.offset = (
            view.shape or (1,),
            view.strides or (array.itemsize,),
            start * array.itemsize,
        )
        self.sizes = sizes_of(tensor, array)
        self.quantization = tensor.quantization if array.dtype.kind != "f" else None

    def line(self, index: int) -> str:
        tensor, quantization = self.tensor, self.quantization
        name = "" if tensor.name is None else f" {literals.string(tensor.name)}"
        parts = [f"tensors[{index}]{name}: {self.role}", f"{self.type} {list(self.shape)}", f"layout {tensor.layout}"]
        if tensor.byte_strides:
            parts.append(f"byte strides {list(self.strides)}")
        if quantization and quantization.per_channel:
            parts.append("a scale for each channel")
        elif quantization:
            parts += [f"scale {quantization.scales[0]:.9g}", f"zero point {quantization.zero}"]
        return ", ".join([*parts, f"{self.sizes[-1]:,} bytes"])

    def entry(self, index: int, name: str) -> tuple[str, str]:
        """Return the arrays that the tensor's `detector_tensor_info` points to, and its initialiser."""
        quantization, arrays = self.quantization or Quantization(scale=1.0), ""
        scale, zero, channels = quantization.scales[0], quantization.zero, "0, NULL, NULL"
        if quantization.per_channel:
            scales, zeros = np.broadcast_arrays(quantization.scales, quantization.zeros)
            stem = f"{name}_tensor_{index}"
            arrays = f"static const float {stem}_scales[] = {_floats(scales)};\n"
            arrays += f"static const int32_t {stem}_zero_points[] = {_numbers(zeros)};\n"
            scale, zero, channels = 0, 0, f"{len(scales)}, {stem}_scales, {stem}_zero_points"
        position = -1 if self.tensor.index is None else self.tensor.index
        fields = [literals.string(self.tensor.name or ""), position, f"{name}_{self.type}".upper()]
        fields += [f'"{self.tensor.layout}"', len(self.shape), _numbers(self.shape), _numbers(self.strides)]
        fields += [self.offset, self.sizes[-1], self.sizes[0], literals.number(scale, "float"), zero, channels]
        return arrays, f"    {{{', '.join(map(str, fields))}}},"


def tensor_infos(board: Board) -> list[TensorInfo]:
    pairs = zip(board.plan.config.tensors.by_role(), board.frames[0].arrays, strict=True)
    return [TensorInfo(role, tensor, array) for (role, tensor), array in pairs]


def tensor_lines(board: Board) -> list[str]:
    return [info.line(index) for index, info in enumerate(tensor_infos(board))]


def needs(board: Board) -> list[str]:
    """Return what the board needs, in words."""
    labels = sum(len((name or "").encode(errors="replace")) + 3 for name in board.labels.names)
    lines = [
        f"workspace: {board.flat['workspace']['bytes']:,} bytes of RAM",
        f"constants: about {round(literals.Constant('Plan', board.flat).bytes + labels, -2):,} bytes",
        f"results: at most {board.max_detections:,} detections",
    ]
    if board.most_entries:
        lines.append(f"candidates: at most {board.most_entries:,}; a frame that needs more gets an error status")
    visited = most_candidates(board.plan)
    lines.append(f"slowest frame: up to {visited:,} candidates go through NMS; nms.max_candidates lowers that")
    return lines + tensor_lines(board)


def header_values(board: Board, name: str) -> dict[str, str]:
    """Return the text for each of the header's placeholders."""
    config, infos = board.plan.config, tensor_infos(board)
    keypoints, preprocess, nms = config.keypoints, config.preprocess, config.nms
    arrays, entries = zip(*(info.entry(index, name) for index, info in enumerate(infos)), strict=True)

    def defines(**values: Any) -> str:
        return "\n".join(f"#define {name.upper()}_{key} {value}" for key, value in values.items())

    scaling = "/* The config has no `preprocess` section, so it does not say how the pixels are scaled. */"
    if preprocess:
        by_channel = {f"INPUT_{key.upper()}": getattr(preprocess, key) for key in ("mean", "std", "pad")}
        scaling = defines(
            INPUT_BGR=int(preprocess.channels == "bgr"),
            **{key: _floats(np.broadcast_to(value, 3)) for key, value in by_channel.items()},
        )
    class_ids = _class_ids(board)
    return {
        "tensors": defines(
            TENSORS=len(infos),
            **{f"TENSOR_{index}_BYTES": info.sizes[-1] for index, info in enumerate(infos)},
            MAX_RANK=max(len(info.shape) for info in infos),
        ),
        "input": defines(INPUT_WIDTH=config.model.input_size.width, INPUT_HEIGHT=config.model.input_size.height),
        "scaling": scaling,
        "results": defines(
            CLASSES=len(class_ids),
            FIRST_CLASS_ID=min(class_ids, default=0),
            LAST_CLASS_ID=max(class_ids, default=-1),
            MAX_DETECTIONS=board.max_detections,
            KEYPOINTS=keypoints.count if keypoints else 0,
            KEYPOINT_VALUES=keypoints.values if keypoints else 0,
            ROTATED=int(config.tensors.has("angle")),
            MASKS=int(config.masks is not None),
        ),
        "workspace_bytes": str(board.flat["workspace"]["bytes"]),
        "default_options": _floats([nms.score_threshold, nms.iou_threshold or 0]),
        "coordinates": "the photo's pixels" if config.output.coordinates == "pixels" else "fractions of the photo",
        "channel_tables": "".join(arrays),
        "tensor_infos": "\n".join(entries),
        "tensor_sizes": literals.braced(_numbers([info.sizes[0], info.sizes[-1]]) for info in infos),
    }


def _class_ids(board: Board) -> list[int]:
    """Where rows bring their own class ids, only the labels can say which there are."""
    plan, labels = board.plan, board.labels
    if plan.heads.class_columns == limits.CLASSES and plan.heads.class_ids:
        return [index - labels.offset for index in range(len(labels.names))]
    return [column + plan.config.scores.class_offset for column in np.flatnonzero(~plan.selection.background).tolist()]


def _numbers(values: Iterable[int]) -> str:
    return literals.braced(map(str, values))


def _floats(values: Iterable[float]) -> str:
    return literals.braced(literals.number(value, "float") for value in values)
