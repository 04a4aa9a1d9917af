"""YOLO text: a file for each frame, and a line `class cx cy w h` for each detection, as fractions of the photo."""

import os
from collections.abc import Iterable

import numpy as np

from detcli.core.arrays import Floats
from detcli.errors import DetcliError
from detcli.readers.frame_result import FrameResult
from detcli.writers.files import filling, safe_name
from detcli.writers.jsonl import number_rows


def write_yolo(results: Iterable[FrameResult], folder: str, scores: bool = False) -> None:
    with filling(folder) as partial:
        for result in results:
            try:
                with open(os.path.join(partial, f"{safe_name(result.id)}.txt"), "xb") as file:
                    file.write(yolo_text(result, scores))
            except FileExistsError:
                raise DetcliError(f'two frames have the id "{result.id}", and each needs a file of its own.') from None


def yolo_text(result: FrameResult, scores: bool = False) -> bytes:
    """Ultralytics drops a whole file for one number outside 0 to 1, or for a column more, so scores are on request."""
    found = result.in_unit("normalized")
    if not len(found):
        return b""
    boxes = _centred(found.xyxy)
    outside = ((boxes < 0) | (boxes > 1)).any(axis=1)
    if outside.any():
        corners = np.sort(found.xyxy[outside].reshape(-1, 2, 2), axis=1)
        boxes[outside] = _centred(np.clip(corners, 0, 1).reshape(-1, 4))
    columns = [boxes]
    if found.keypoints is not None:
        points = np.maximum(found.keypoints, 0)
        points[..., :2] = np.minimum(points[..., :2], 1)
        columns.append(points.reshape(len(found), -1))
    rows = number_rows(np.column_stack([*columns, found.scores] if scores else columns))
    lines = (f"{class_id} {' '.join(row)}\n" for class_id, row in zip(found.class_ids.tolist(), rows, strict=True))
    return "".join(lines).encode()


def _centred(xyxy: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]])
