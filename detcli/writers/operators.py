"""The formats `tflite` and `detection-output`: the tensors that a framework's own operator would have given."""

import io
from collections.abc import Mapping, Sequence

import numpy as np

from detcli import limits
from detcli.config.values import Size
from detcli.core.arrays import Array, Floats
from detcli.core.detections import Detections
from detcli.core.plan.plan import Plan
from detcli.errors import DetcliError


def operator_size(format: str, plan: Plan) -> Size | None:
    """Return the image size to make a format's detections with. It is never the photo's: operators know only the
    network's input, and give fractions of it, but for Paddle's, which leaves boxes in pixels as they are."""
    in_pixels = format == "detection-output" and plan.config.rules.rows == "six_columns" and plan.coder.pixels
    return plan.config.model.input_size if in_pixels else None


def tflite_file(found: Detections, plan: Plan) -> tuple[str, bytes]:
    """Return the extension and the bytes of one frame's file."""
    return ".npz", _npz(tflite_arrays(found, plan))


def detection_output_file(batch: Sequence[Detections], plan: Plan) -> tuple[str, bytes]:
    """Return the extension and the bytes of the file for one source's frames."""
    arrays = detection_output_arrays(batch, plan)
    return (".npy", _npy(*arrays.values())) if len(arrays) == 1 else (".npz", _npz(arrays))


def tflite_arrays(found: Detections, plan: Plan) -> dict[str, Floats]:
    """Rows that the operator leaves unwritten are zero. Without a cap there are only as many rows as are needed."""
    nms, per_box = plan.config.nms, max(plan.selection.classes_per_box, 1)
    boxes = len(found) // per_box
    packed = plan.config.rules.packed_classes or nms.method != "fast"
    box, rank = np.divmod(np.arange(len(found)), per_box)
    rows = box * (per_box if packed else nms.max_classes_per_detection) + rank
    table = _zeros((nms.max_detections or boxes) * nms.max_classes_per_detection, 6)
    table[rows] = np.column_stack([found.xyxy[:, [1, 0, 3, 2]], found.class_ids.astype(np.float32), found.scores])
    return {
        "detection_boxes": table[None, :, :4],
        "detection_classes": table[None, :, 4],
        "detection_scores": table[None, :, 5],
        "num_detections": np.array([len(found) if packed else boxes], np.float32),
    }


def detection_output_arrays(batch: Sequence[Detections], plan: Plan) -> dict[str, Array]:
    """Rows go by image, then class, then falling score."""
    style = plan.config.rules.rows
    batch = [found[np.argsort(found.class_ids, kind="stable")] for found in batch]
    counts = [len(found) for found in batch]
    images = np.repeat(np.arange(len(batch)), counts)
    rows = np.concatenate([np.column_stack([found.class_ids, found.scores, found.xyxy]) for found in batch])
    if style == "six_columns":
        index = images * plan.heads.rows + np.concatenate([found.anchors for found in batch])
        return {
            "out": rows.astype(np.float32),
            "index": index.astype(np.int32)[:, None],
            "nms_rois_num": np.array(counts, np.int32),
        }
    table = np.column_stack([images, rows]).astype(np.float32)
    if style == "padded":
        padded = _zeros(max(len(batch) * _room(plan), len(table)), 7)
        padded[: len(table)] = table
        padded[len(table) : len(table) + 1, 0] = -1
        table = padded
    elif not len(table):
        table = np.full((len(batch) if style == "per_image_marker" else 1, 7), -1, np.float32)
        if style == "per_image_marker":
            table[:, 0] = np.arange(len(batch))
    return {"detections": table[None, None]}


def _room(plan: Plan) -> int:
    """Return the rows that OpenVINO sets aside for an image. With decrease_label_id, its top_k is max_candidates."""
    nms = plan.config.nms
    return nms.max_detections or (nms.top_k or nms.max_candidates or plan.heads.rows) * plan.heads.score_columns


def _zeros(rows: int, columns: int) -> Floats:
    if rows * columns * 4 > limits.TENSOR_BYTES:
        raise DetcliError(
            f"the operator's output would have {rows:,} rows, more than the limit of {limits.TENSOR_BYTES >> 20} MiB.",
            "set a lower nms.max_detections.",
        )
    return np.zeros((rows, columns), np.float32)


def _npy(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(array))
    return buffer.getvalue()


def _npz(arrays: Mapping[str, Array]) -> bytes:
    import zipfile

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), _npy(array))  # dated 1980, so the bytes repeat
    return buffer.getvalue()
