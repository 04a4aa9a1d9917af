"""The value that comes out of the stages."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from detcli.core.arrays import Array, Floats, Indices
from detcli.core.geometry.resize import Transform
from detcli.core.geometry.rotated import hull, unstretched
from detcli.core.masks import Masks
from detcli.errors import DetcliError


class Detections(msgspec.Struct, frozen=True, eq=False):
    """One frame's detections as parallel arrays, best first. Index it with a mask, a slice, an index or several.

    `anchors` is the row of the tensors that each came from (-1 where that is not known). The other columns are None
    unless the model gives them:

    - `keypoints` is [detections, points, 2 or 3]: x, y and perhaps visibility.
    - `rotated` is [detections, 5]: cx, cy, w, h and the angle in radians. `xyxy` is then the upright box around it.
    - `masks` holds a mask for each detection, in pixels whatever the unit of the boxes.
    """

    xyxy: Floats
    scores: Floats
    class_ids: Indices
    anchors: Indices
    keypoints: Floats | None = None
    rotated: Floats | None = None
    masks: Masks | None = None

    def __post_init__(self) -> None:
        count = len(self.scores)
        if self.xyxy.shape != (count, 4) or not count == len(self.class_ids) == len(self.anchors):
            raise DetcliError(
                f"{count} scores need xyxy of shape ({count}, 4) and as many class ids and anchors, but there are "
                f"{self.xyxy.shape}, {len(self.class_ids)} and {len(self.anchors)}."
            )
        if self.rotated is not None and self.rotated.shape != (count, 5):
            raise DetcliError(f"{count} scores need rotated of shape ({count}, 5), but it is {self.rotated.shape}.")
        if self.masks is not None and len(self.masks) != count:
            raise DetcliError(f"{count} scores need as many masks, but there are {len(self.masks)}.")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Array | slice | int) -> "Detections":
        which = np.array([which]) if isinstance(which, int | np.integer) else which
        return Detections(**{name: column[which] for name, column in self._columns().items()})

    def _columns(self) -> dict[str, Any]:
        return {name: column for name, column in asdict(self).items() if column is not None}

    @staticmethod
    def empty() -> "Detections":
        floats, none = np.empty((0, 4), np.float32), np.empty(0, np.int64)
        return Detections(xyxy=floats, scores=floats[:, 0], class_ids=none, anchors=none)

    @staticmethod
    def join(parts: Sequence["Detections"]) -> "Detections":
        """Return the parts' rows in turn. An optional column stays if every part with rows has it in the same shape."""
        filled = [part for part in parts if len(part.scores)] or parts[:1]
        joined: dict[str, Any] = {}
        for name in filled[0]._columns() if filled else ():
            columns = list(map(attrgetter(name), filled))
            if len({None if column is None else column.shape[1:] for column in columns}) == 1:
                joined[name] = Masks.join(columns) if name == "masks" else np.concatenate(columns)
        return Detections(**joined) if joined else Detections.empty()

    def moved(self, transform: Transform) -> "Detections":
        """Return the detections in other coordinates. Masks stay as they are, and a value may overflow to infinity."""
        with np.errstate(all="ignore"):
            return replace(
                self,
                xyxy=transform.boxes(self.xyxy),
                keypoints=None if self.keypoints is None else transform.keypoints(self.keypoints),
                rotated=None if self.rotated is None else transform.rotated(self.rotated),
            )

    def in_pixels(self, transform: Transform, stretched: bool) -> "Detections":
        """Move between two spaces of pixels, where an angle has its meaning: a rotated box gets a new upright box."""
        if self.rotated is None:
            return self.moved(transform)
        boxes = unstretched(self.rotated, transform) if stretched else transform.rotated(self.rotated)
        return replace(self.moved(transform), xyxy=hull(boxes), rotated=boxes)

    def finite(self) -> Array:
        """Return whether each detection's numbers are all finite."""
        finite: Array = np.isfinite(self.scores)
        for column in self._columns().values():
            if isinstance(column, np.ndarray) and column.ndim > 1 and not (each := np.isfinite(column)).all():
                finite &= each.reshape(len(self), -1).all(axis=1)
        return finite
