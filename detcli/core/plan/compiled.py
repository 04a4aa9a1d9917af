"""A plan, handed to the native engine."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from msgspec.structs import replace

from detcli import limits
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.core.detections import Detections
from detcli.core.masks import Masks
from detcli.core.nms.selection import Thresholds
from detcli.core.plan.flat import flatten
from detcli.core.plan.plan import Plan
from detcli.core.plan.structs import Tree, choices, pack, size_of
from detcli.core.plan.workspace import DESK, Budget
from detcli.errors import DetcliError
from detcli.native import kernels


@cache
def check_struct_sizes() -> None:
    """Refuse a compiled module that was built from other headers, and so would misread every plan."""
    for name, built in kernels.struct_sizes().items():
        if built != size_of(name):
            raise DetcliError(
                f"the native engine is out of date: its {name} has {built} bytes, but {size_of(name)} in the source.",
                "install detcli again.",
            )


def load(flat: Tree, like: Sequence[Array] = (), names: Sequence[str] = (), masks: bool = True) -> Any:
    """Give the binding a flat plan for arrays of the shapes and types of `like`, which a dict may have by `names`."""
    check_struct_sizes()
    return kernels.Plan(*pack("Plan", flat), list(like), tuple(names), limits.MASK_PIXELS * masks)


class Compiled:
    """`like` has the shapes, strides and types of a frame's arrays, in this machine's byte order."""

    def __init__(
        self, plan: Plan, like: Sequence[Array], names: Sequence[str] = (), budget: Budget = DESK, masks: bool = True
    ) -> None:
        self.plan, self.like, self.names, self.budget, self.masks = plan, like, names, budget, masks
        self._load()

    def _load(self) -> None:
        self.kernel = load(flatten(self.plan, self.like, self.budget), self.like, self.names, self.masks)

    def run(
        self, arrays: list[Array], image_size: Size | None, thresholds: Thresholds | None = None
    ) -> Detections | None:
        """Return the detections in arrays like the planned ones, or None for a bad frame. The workspace may grow."""
        while type(found := self.kernel.run(arrays, image_size, thresholds)) is int:
            if choices("Status")[found] != "workspace_full":
                return None
            self.budget = replace(self.budget, entries=self.budget.entries * 2)
            self._load()
        return detections_of(*found)


def detections_of(
    xyxy: Array,
    scores: Array,
    class_ids: Array,
    anchors: Array,
    keypoints: Array | None,
    rotated: Array | None,
    masks: Any,
) -> Detections:
    """Take what the binding returns."""
    if masks:
        masks = Masks(size=Size(*masks[:2]), windows=masks[2], pixels=masks[3])
    return Detections(
        xyxy=xyxy,
        scores=scores,
        class_ids=class_ids,
        anchors=anchors,
        keypoints=keypoints,
        rotated=rotated,
        masks=masks,
    )
