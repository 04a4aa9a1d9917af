"""A framework's own output tensors as results: TFLite's four, and DetectionOutput's rows."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from detcli.config.values import Unit
from detcli.core.arrays import Array, Floats
from detcli.core.detections import Detections
from detcli.errors import DetcliError
from detcli.readers.results.columns import as_finite

EXPECTED = (
    "results are detcli's JSON Lines, COCO results, TFLite's four output tensors (boxes, classes, scores and a count) "
    "or DetectionOutput's rows. For other tensors, even after NMS, run `detcli init` and `detcli postprocess` first. "
    "To compare two dumps of raw tensors, give `compare` their --config."
)
_NEEDS_CONFIG = (
    "`detcli init` writes a config for these tensors, and `detcli postprocess` then turns them into results."
)
_TENSORRT_NAMES = re.compile(r"num_dets|keep_count|BatchedNMS|EfficientNMS|det_boxes|nmsed_boxes")
_TENSORFLOW_NAMES = re.compile(r"TFLite_Detection|PartitionedCall|valid")  # the last is combined NMS's count
_FLIPPED_SHARE = 0.25  # an operator flips a box now and then; YOLO text, read as its rows, flips most
_BATCH_LIMIT = 1_000_000
_FRACTION_LIMIT = 4  # rows do not give their unit; a box that is normalised seldom reaches this far


def read_operator_results(arrays: Mapping[str, Array]) -> tuple[list[Detections], Unit]:
    """Return the detections of each image in one set of the operator's tensors, and their unit."""
    batch = _from_tflite(arrays) if len(arrays) == 4 else _from_rows(arrays)
    return batch, _unit(batch)


def is_rows(array: Array) -> bool:
    return array.dtype.kind == "f" and array.shape[-1:] in ((6,), (7,))


def _unit(batch: list[Detections]) -> Unit:
    far_corners = np.concatenate([found.xyxy[:, 2:].ravel() for found in batch])
    return "pixels" if len(far_corners) and np.median(far_corners) > _FRACTION_LIMIT else "normalized"


def _unknown(arrays: Mapping[str, Array]) -> DetcliError:
    found = ", ".join(f"{name} {list(array.shape)}".strip() for name, array in list(arrays.items())[:6])
    return DetcliError(f"expected a detector's results, but found {found or 'no tensors'}.", EXPECTED)


def _signs_of_tensorrt(arrays: Mapping[str, Array], roles: Sequence[str]) -> list[str]:
    """Return why these are TensorRT's four tensors, or nothing. `roles` names the count, boxes, scores and classes.

    People rename, reorder and convert TFLite's tensors as they save them, so one sign is not enough. With its own
    order and shape of count, two are not either.
    """
    count, boxes, scores, classes = roles
    if any(map(_TENSORFLOW_NAMES.search, arrays)):
        return []
    in_column = arrays[count].ndim == 2
    signs = {
        "they have its names": any(map(_TENSORRT_NAMES.search, arrays)),
        "the count is first and the classes last": list(arrays) == [count, boxes, scores, classes],
        "the count and the classes are int32": arrays[count].dtype == arrays[classes].dtype == np.int32,
        f"the count's shape is {list(arrays[count].shape)}": in_column,
    }
    found = [sign for sign, holds in signs.items() if holds]
    return found if len(found) >= 2 + (list(arrays) == [boxes, classes, scores, count] and not in_column) else []


def _is_whole(values: Array) -> bool:
    return bool(((values == np.round(values)) & (np.abs(values) < 2**31)).all())


def _detections(xyxy: Array, scores: Array, classes: Array) -> Detections:
    table = as_finite(np.column_stack([xyxy, scores, classes]))
    if not _is_whole(classes):
        raise DetcliError("the classes are not whole numbers.", EXPECTED)
    class_ids = classes.astype(np.int64)
    return Detections(xyxy=table[:, :4], scores=table[:, 4], class_ids=class_ids, anchors=np.full_like(class_ids, -1))


def _from_tflite(arrays: Mapping[str, Array]) -> list[Detections]:
    """Converters rename and reorder the four, so shapes and values tell them apart, and names only break a tie."""
    names = sorted(arrays, key=lambda name: (-arrays[name].size, "num" in name or "count" in name, -arrays[name].ndim))
    if not any(arrays[name].size for name in names[1:]):  # no rows at all, so the count is the largest
        names = [*names[1:], names[0]]
    boxes, first, second, counts = (arrays[name] for name in names)
    if not (counts.size and boxes.size == 4 * first.size == 4 * second.size and first.size % counts.size == 0):
        raise _unknown(arrays)
    if boxes.dtype.kind != "f":
        raise DetcliError(f"the boxes are {boxes.dtype}, but the operator gives float32.", "dequantise them first.")
    rows = first.size // counts.size
    if not (_is_whole(counts) and counts.min() >= 0 and counts.max() <= rows):
        raise DetcliError(f"the count of detections should be 0 to {rows}, but it is {counts.ravel()[:4]}.")
    boxes = boxes.reshape(counts.size, rows, 4)
    first, second = first.reshape(counts.size, rows), second.reshape(counts.size, rows)
    used = np.arange(rows) < counts.reshape(-1, 1)
    in_order = _like_classes(names[1], first[used]) >= _like_classes(names[2], second[used])
    classes, scores = (first, second) if in_order else (second, first)
    batch = []
    for index, count in enumerate(counts.ravel().astype(int).tolist()):
        kept = _written_rows(boxes[index], count)
        batch.append(_detections(boxes[index, kept][:, [1, 0, 3, 2]], scores[index, kept], classes[index, kept]))
    roles = [names[role] for role in ((3, 0, 2, 1) if in_order else (3, 0, 1, 2))]
    if signs := ["the boxes are in pixels"] if _unit(batch) == "pixels" else _signs_of_tensorrt(arrays, roles):
        raise DetcliError(
            f"these look like the outputs of TensorRT's EfficientNMS or BatchedNMS, not TFLite's: {'; '.join(signs)}. "
            "Such tensors do not say whether x or y comes first, or what size the boxes refer to.",
            _NEEDS_CONFIG,
        )
    return batch


def _like_classes(name: str, values: Array) -> tuple[bool, ...]:
    return _is_whole(values), values.dtype.kind in "iu", "class" in name


def _written_rows(boxes: Floats, count: int) -> Array:
    """In fast mode TFLite counts boxes, and each has a run of rows for its best classes, perhaps with a gap after."""
    if count:
        run = max(int(np.cumprod((boxes == boxes[0]).all(axis=1)).sum()), 1)
        for stride in range(run, len(boxes) // count + 1):
            if len(boxes) % stride == 0:
                rows = np.arange(count)[:, None] * stride + np.arange(run)
                if (boxes[rows] == boxes[rows[:, :1]]).all() and boxes[rows].any(axis=2).all():
                    return rows.ravel()
    return np.arange(count)


def _from_rows(arrays: Mapping[str, Array]) -> list[Detections]:
    if not 1 <= len(arrays) <= 3:
        raise _unknown(arrays)
    name = max(arrays, key=lambda name: (is_rows(arrays[name]), arrays[name].size))
    table, others = arrays[name], {other: array for other, array in arrays.items() if other != name}
    if table.dtype.kind != "f" or any(array.dtype.kind not in "iu" for array in others.values()):
        raise _unknown(arrays)
    if table.size == 1 and table.item() == -1:  # Paddle's empty result, without an index
        return [Detections.empty()]
    if table.ndim > 1 and table.shape[-1] == 6:
        _check_columns(table.reshape(-1, 6))
        return _from_paddle(table, others)
    if others or not (table.shape[-1:] == (7,) or (table.ndim == 1 and table.size % 7 == 0)):
        raise _unknown(arrays)
    table = table.reshape(-1, 7)
    ends = np.flatnonzero(table[:, 0] == -1)
    table = table[: ends[0]] if len(ends) else table
    _check_columns(table[table[:, 1] != -1, 1:])
    images = table[:, 0]
    if not (_is_whole(images) and ((images >= 0) & (images < _BATCH_LIMIT)).all()):
        raise DetcliError("the first of a row's seven numbers should be its image's index in the batch.", EXPECTED)
    count = int(images.max(initial=0)) + 1
    table = table[(table[:, 1] != -1) & table[:, 1:].any(axis=1)]  # Caffe's row for an empty image, and padding
    table = table[np.argsort(table[:, 0], kind="stable")]
    return _by_score(table[:, 1:], np.bincount(table[:, 0].astype(np.int64), minlength=count))


def _check_columns(rows: Array) -> None:
    """Refuse rows that should be class, score and box, but are an end-to-end YOLO's, or YOLO text with scores."""

    def fit(classes: Array, scores: Array) -> bool:
        return _is_whole(classes) and bool(((scores >= 0) & (scores <= 1)).all())

    rows = as_finite(rows)
    flipped = (rows[:, 4:] < rows[:, 2:4]).any(axis=1)
    class_first = fit(rows[:, 0], rows[:, 1]) and not flipped.any()
    if not class_first and (fit(rows[:, 5], rows[:, 4]) or fit(rows[:, 4], rows[:, 5])):
        raise DetcliError(
            "these rows end with a score and a class, as an end-to-end YOLO's do, but DetectionOutput's end with the "
            "box. They do not say which format or unit the boxes have.",
            _NEEDS_CONFIG,
        )
    if fit(rows[:, 0], rows[:, 1:]) and flipped.sum() > _FLIPPED_SHARE * len(rows):
        raise DetcliError(
            "these rows look like YOLO text (class, cx, cy, w, h, score). As DetectionOutput's rows (class, score, "
            f"x1, y1, x2, y2), {flipped.sum()} of {len(rows)} boxes would end before they start.",
            "YOLO text cannot be read as results. Give JSON Lines, or COCO results (Ultralytics' save_json).",
        )


def _from_paddle(table: Array, others: Mapping[str, Array]) -> list[Detections]:
    """Beside the rows there may be their boxes' indices, and each image's count. Else leading axes are a batch."""
    if not others and table.size:
        images = table.reshape(-1, *table.shape[-2:])
        used = images[..., 0] != -1  # MXNet pads with rows of class -1
        return _by_score(images[used], used.sum(axis=1))
    table = table.reshape(-1, 6)
    counts = [
        array.ravel()
        for name, array in sorted(others.items(), key=lambda item: item[1].ndim)
        if array.size and "index" not in name and array.min() >= 0 and array.sum() == len(table)
    ]
    if not counts and any(array.size != len(table) for array in others.values()):
        raise DetcliError(f"there are {len(table)} rows, but the images' counts do not add up to that.")
    return _by_score(table, counts[0] if counts else np.array([len(table)]))


def _by_score(table: Array, counts: Array) -> list[Detections]:
    """Split rows of label, score and box among images. The operator orders them by class; results go by score."""
    found = _detections(table[:, 2:], table[:, 1], table[:, 0])
    images = [found[stop - count : stop] for count, stop in zip(counts.tolist(), np.cumsum(counts), strict=True)]
    return [image[np.argsort(-image.scores, kind="stable")] for image in images]
