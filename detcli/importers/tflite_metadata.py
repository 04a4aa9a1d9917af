"""What tools add to a .tflite file: a zip archive at its end, and a flatbuffer that describes the model."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from detcli import limits
from detcli.errors import DetcliError, import_extra
from detcli.importers.draft import Draft, Output
from detcli.importers.ultralytics import literal

_ULTRALYTICS_FILES = ("metadata.json", "temp_meta.txt", "meta.txt")
_NORMALIZATION = 1  # among the kinds of ProcessUnitOptions


def packed_files(data: bytes) -> dict[str, str]:
    """Return the archive's text files by name."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [member for member in archive.infolist() if member.filename.lower().endswith((".txt", ".json"))]
            if sum(member.file_size for member in members) > limits.DESCRIPTION_BYTES:
                raise DetcliError(f"its metadata is larger than the limit of {limits.DESCRIPTION_BYTES >> 20} MiB.")
            return {member.filename: archive.read(member).decode("utf-8-sig", "replace") for member in members}
    except (zipfile.BadZipFile, zlib.error, NotImplementedError):
        return {}


def labels(files: Mapping[str, str]) -> list[str]:
    """Return the lines of the label file; a translation has a longer name. A blank line holds a class's place."""
    names = [name for name in files if name.lower().endswith(".txt") and name not in _ULTRALYTICS_FILES]
    names = [name for name in names if "label" in name.lower()] or [name for name in names if "calibration" not in name]
    return [line.strip() or "???" for line in files[min(names, key=len)].rstrip().splitlines()] if names else []


def ultralytics(files: Mapping[str, str]) -> Mapping[str, object]:
    for text in (files[name] for name in _ULTRALYTICS_FILES if name in files):
        try:
            found = json.loads(text)
        except ValueError:
            found = literal(text)
        if isinstance(found, dict):
            return found
    return {}


class _Table:
    """A flatbuffer table, whose fields go by their place in the schema."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        """`at` holds the offset of the table."""
        self.flatbuffers = import_extra("flatbuffers", "import")
        self.data, self.table = data, self.flatbuffers.Table(data, at + int.from_bytes(data[at : at + 4], "little"))

    def _offset(self, field: int) -> int:
        return int(self.table.Offset(4 + 2 * field))

    def number(self, field: int, kind: str) -> Any:
        return self.table.GetSlot(4 + 2 * field, 0, getattr(self.flatbuffers.number_types, f"{kind}Flags"))

    def floats(self, field: int) -> list[float]:
        offset, kind = self._offset(field), self.flatbuffers.number_types.Float32Flags
        return list(map(float, self.table.GetVectorAsNumpy(kind, offset))) if offset else []

    def raw(self, field: int) -> bytes:
        return bytes(self.table.String(self.table.Pos + self._offset(field))) if self._offset(field) else b""

    def child(self, field: int) -> "_Table | None":
        return _Table(self.data, self.table.Pos + self._offset(field)) if self._offset(field) else None

    def children(self, field: int) -> list["_Table"]:
        if not (offset := self._offset(field)):
            return []
        return [_Table(self.data, self.table.Vector(offset) + 4 * at) for at in range(self.table.VectorLen(offset))]


def normalization(metadata: bytes) -> tuple[list[float], list[float]] | None:
    """Return the mean and std of the first input, if it has one of each or three."""
    inputs = [tensor for subgraph in _Table(metadata).children(3) for tensor in subgraph.children(2)]
    for unit in inputs[0].children(4) if inputs else ():
        if unit.number(0, "Uint8") == _NORMALIZATION and (options := unit.child(1)):
            mean, std = options.floats(0), options.floats(1)
            if {len(mean), len(std)} <= {1, 3} and min(std) > 0:
                return mean, std
    return None


def _detector_options(metadata: bytes) -> tuple[_Table, _Table] | None:
    """Return the table of anchors and that of the decode, if there are both."""
    customs = [custom for subgraph in _Table(metadata).children(3) for custom in subgraph.children(9)]
    options = next((_Table(custom.raw(1)) for custom in customs if custom.raw(0) == b"DETECTOR_METADATA"), None)
    schema = (ssd := options and options.child(1)) and ssd.child(0)
    decoding = options and options.child(2)
    return (schema, decoding) if schema and decoding else None


def detector(metadata: bytes, outputs: Sequence[Output]) -> Draft | None:
    """Read MediaPipe's ObjectDetectorOptions, which hold the anchors and the decode of a model without the operator."""
    if not (found := _detector_options(metadata)):
        return None
    schema, decoding = found
    classes, _, codes, _, points, point_values = (decoding.number(field, "Int32") for field in range(6))
    x, y, w, h = (decoding.number(field, "Float32") for field in range(6, 10))
    # Where the widths are equal, only the order tells the two apart, and the boxes come first.
    boxes = next((output for output in outputs if output.shape[-1:] == (codes,)), None)
    scores = next((output for output in outputs if output.shape[-1:] == (classes,) and output is not boxes), None)
    if not (boxes and scores):
        return None
    decode = "center_size" if decoding.number(10, "Bool") else "linear"
    tree = {
        "version": 1,
        "compat": "mediapipe",
        "tensors": {"boxes": {"name": boxes.name} | boxes.stored, "scores": {"name": scores.name} | scores.stored},
        "anchors": {"type": "file", "path": None, "format": "cxcywh"},
        "decode": {"type": decode, "format": "cycxhw", "scales": {"y": y, "x": x, "h": h, "w": w}},
        "scores": {"activation": "sigmoid" if decoding.number(11, "Bool") else "none"},
        "nms": {"method": "fast", "score_threshold": 0.3, "iou_threshold": 0.3},
    }
    draft = Draft(tree=tree, columns=(classes,))
    rows = [[anchor.number(field, "Float32") for field in range(4)] for anchor in schema.children(0)]
    draft.attach("anchors.path", np.array(rows, np.float32))
    if points:
        draft.set("keypoints", {"count": points, "values": point_values})
    draft.mark("nms", "the file has no thresholds; MediaPipe takes them from the application.")
    if codes == classes:
        draft.mark("tensors", "both outputs have the same shape, so boxes and scores may be exchanged.", "close_rival")
    return draft
