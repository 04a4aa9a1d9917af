"""The AP of several versions of the same frames' detections, such as a float model's and a board's."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from detcli.analysis.evaluate.classes import line_up
from detcli.analysis.evaluate.metrics import Evaluator
from detcli.analysis.evaluate.shapes import Collected
from detcli.analysis.evaluate.truth import GroundTruth, Pairing
from detcli.config.values import Size
from detcli.core.detections import Detections
from detcli.errors import DetcliError, import_extra
from detcli.readers.labels.labels import Labels

Aps = dict[str, float]  # "box", and "mask" or "keypoint" where both the first variant and the annotations have those


class Variants:
    """Give `add` each frame, and then call `score`. A variant that lacks a frame has missed its objects."""

    def __init__(self, truth: GroundTruth) -> None:
        import_extra("hotcoco", "eval")  # before the long part
        self.pairing = Pairing(truth)
        self.warnings: list[str] = []
        self._found: dict[object, Collected] = defaultdict(Collected)

    def size(self, frame_id: str, own: Size | None) -> Size | None:
        """Return the size to run a frame at: its `own`, or else the annotations'."""
        truth = self.pairing.truth
        image = None if own else truth.image_of(frame_id)
        if image is not None and not (own := truth.size(image)):
            raise DetcliError("the annotations do not give this photo's size.", "give --images or --sizes.")
        return own

    def add(self, frame_id: str, size: Size | None, found: Mapping[object, Detections]) -> None:
        """Add each variant's detections, in the pixels of `size`. Masks that do not lie on the photo are not scored."""
        if (image := self.pairing.add(frame_id)) is None:
            return
        try:
            size = self.pairing.size(image, size)
        except DetcliError:
            del self.pairing.images[image]
            raise
        for variant, detections in found.items():
            if detections.masks is not None and detections.masks.size != self.pairing.truth.size(image):
                detections = replace(detections, masks=None)
            self._found[variant].add(image, self.pairing.fitted(image, detections, size))

    def score(self, labels: Labels) -> dict[object, Aps]:
        if not self.pairing.images:
            raise self.pairing.no_frames()
        evaluator = Evaluator(self.pairing.truth, self.pairing.images)
        class_ids = np.unique(np.concatenate([found.rows["class_id"] for found in self._found.values()])).tolist()
        classes, annotated = line_up(evaluator.truth, labels, class_ids), evaluator.annotated
        aps: dict[object, Aps] = {}
        for variant, found in self._found.items():
            kinds = {"box": annotated.boxes(found.rows), "keypoint": annotated.keypoints(found, None)}
            kinds["mask"] = annotated.masks(found)
            own = {
                kind: evaluator.score(found.rows, classes.categories, shapes, only_ap=True).metrics["AP"]
                for kind, shapes in kinds.items()
                if shapes
            }
            aps[variant] = {kind: own.get(kind, 0.0) for kind in next(iter(aps.values()), own)}
        self.warnings = [*self.pairing.warnings(), *classes.warnings, *annotated.warnings]
        return aps
