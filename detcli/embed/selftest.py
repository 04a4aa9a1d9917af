"""The self-test's frames, and the detections that the board must find in them."""

from zlib import crc32

import numpy as np

from detcli.core.arrays import Array
from detcli.core.detections import Detections
from detcli.embed import literals
from detcli.embed.board import Board


def frames_header(board: Board) -> str:
    """Return selftest_frames.h. Numbers are written as the integers that have their bits."""
    parts: list[str] = []
    entries, largest_mask = [], 1
    for index, frame in enumerate(board.frames):
        names = [f"frame{index}_tensor{position}" for position in range(len(frame.arrays))]
        parts += map(_array, names, frame.arrays)
        columns = _columns(frame.found, frame.mask_boxes)
        parts.append(
            _array(f"frame{index}_found", np.column_stack([each.view(np.uint32) for each in columns.values()]))
        )
        size = f"{frame.size.width}, {frame.size.height}" if frame.size else "0, 0"
        tensors = ", ".join(f"{{{name}, {array.nbytes}}}" for name, array in zip(names, frame.arrays, strict=True))
        entries.append(
            f"    {{{literals.string(frame.id)}, {size}, {{{tensors}}}, {len(frame.found)}, frame{index}_found}},"
        )
        if frame.found.masks is not None:
            largest_mask = max([largest_mask, *(patch.size for _, _, patch in frame.found.masks.patches())])
    kinds = [f"'{column.dtype.kind}'" for column in columns.values()]
    parts += [
        "static const stored_frame frames[] = {\n" + "\n".join(entries) + "\n};",
        f"static const char *const field_names[] = {literals.braced(map(literals.string, columns))};",
        f"static const char field_kinds[] = {literals.braced(kinds)};",
        f"#define LARGEST_MASK {largest_mask}",
    ]
    return "\n".join(parts) + "\n"


def _array(name: str, array: Array) -> str:
    words = [str(word) for word in array.reshape(-1).view(f"u{array.itemsize}").tolist()] or ["0"]
    comma, step = "u," if array.itemsize == 8 else ",", 36 // max(array.itemsize * 3 // 2, 1)
    lines = (comma.join(words[start : start + step]) + comma for start in range(0, len(words), step))
    return f"static const uint{8 * array.itemsize}_t {name}[] = {{\n" + "\n".join(lines) + "\n};"


def _columns(found: Detections, mask_boxes: Array | None) -> dict[str, Array]:
    """Return the fields of detector.h's detection, in its order, and then each mask's checksum."""
    columns = dict(zip(("x1", "y1", "x2", "y2"), found.xyxy.T, strict=True))
    columns |= {
        "score": found.scores,
        "class_id": found.class_ids.astype(np.int32),
        "anchor": found.anchors.astype(np.int32),
    }
    if found.keypoints is not None:
        columns |= {f"keypoints[{i}][{j}]": found.keypoints[:, i, j] for i, j in np.ndindex(found.keypoints.shape[1:])}
    if found.rotated is not None:
        columns |= {f"rotated[{i}]": column for i, column in enumerate(found.rotated.T)}
    if found.masks is not None and mask_boxes is not None:
        left, top, right, bottom = found.masks.windows.T
        columns |= {"mask_x": left, "mask_y": top, "mask_width": right - left, "mask_height": bottom - top}
        columns |= {f"mask_box[{i}]": column for i, column in enumerate(mask_boxes.T)}
        checksums = [crc32(patch.tobytes()) for _, _, patch in found.masks.patches()]
        columns["the mask's checksum"] = np.array(checksums, np.uint32)
    return columns
