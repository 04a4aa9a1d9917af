"""The value that comes out of the stages."""

import msgspec
import numpy as np

from detcli.core.arrays import Array, Floats, Indices
from detcli.errors import DetcliError


class Detections(msgspec.Struct, frozen=True, eq=False):
    """One frame's detections as parallel arrays, best first. Index it with a mask, a slice or an array of indices.

    `anchors` is the row of the tensors that each came from (-1 where that is not known). `keypoints` is
    [detections, points, 2 or 3]: x, y and perhaps visibility.
    """

    xyxy: Floats
    scores: Floats
    class_ids: Indices
    anchors: Indices
    keypoints: Floats | None = None

    def __post_init__(self) -> None:
        count = len(self.scores)
        if self.xyxy.shape != (count, 4) or not count == len(self.class_ids) == len(self.anchors):
            raise DetcliError(
                f"{count} scores need xyxy of shape ({count}, 4) and as many class ids and anchors, but there are "
                f"{self.xyxy.shape}, {len(self.class_ids)} and {len(self.anchors)}."
            )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Array | slice) -> "Detections":
        keypoints = None if self.keypoints is None else self.keypoints[which]
        return Detections(self.xyxy[which], self.scores[which], self.class_ids[which], self.anchors[which], keypoints)

    @staticmethod
    def empty() -> "Detections":
        none = np.empty(0, np.int64)
        return Detections(np.empty((0, 4), np.float32), np.empty(0, np.float32), none, none)
