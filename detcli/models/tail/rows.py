"""Every row of a frame as the NumPy engine decodes it, before any threshold or NMS."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from detcli.config.loading import build_config
from detcli.config.schema import Config
from detcli.config.tensors import ROLES, Role
from detcli.core.anchors.table import Anchors
from detcli.core.arrays import Array, Indices
from detcli.core.decode.codes import decode_keypoints, decode_rotated, make_coder
from detcli.core.engine import decode_rows
from detcli.core.nms.candidates import score_matrix
from detcli.core.plan.plan import make_plan
from detcli.core.tensors.heads import read, read_codes
from detcli.importers.draft import Draft
from detcli.importers.saving import anchors_of

Quantity = Literal["boxes", "angle", "scores", "keypoints", "visibilities", "mask_coefficients", "prototypes"]
IN_PIXELS: tuple[Quantity, ...] = ("boxes", "keypoints")


class Rows:
    """Reads arrays of the shapes of `example`, by their exact names. Positions are in input pixels."""

    def __init__(self, config: Config, anchors: Anchors | None, example: Mapping[str, Array]) -> None:
        size, angle = config.model.input_size, config.angle if config.tensors.has("angle") else None
        coder = make_coder(config.decode, anchors, config.rules, size, config.keypoints, angle)
        self.config, self._sides = config, np.array([size.width, size.height])
        self._plan = make_plan(config, anchors, coder, self._picked(example))
        self._unit = np.ones(2) if coder.pixels else self._sides
        self._all = np.arange(self._plan.heads.rows)

    @staticmethod
    def of(draft: Draft, example: Mapping[str, Array]) -> "Rows":
        return Rows(build_config(draft.tree), anchors_of(draft), example)

    def _picked(self, arrays: Mapping[str, Array]) -> list[Array]:
        return [np.ascontiguousarray(arrays[tensor.name or ""]) for tensor in self.config.tensors.all()]

    @property
    def quantities(self) -> list[Quantity]:
        points, masks = self.config.keypoints, bool(self.config.masks)
        has: dict[Quantity, bool] = {
            "boxes": True,
            "angle": self.config.tensors.has("angle"),
            "scores": True,
            "keypoints": points is not None,
            "visibilities": points is not None and points.values == 3,
            "mask_coefficients": masks,
            "prototypes": masks,
        }
        return [quantity for quantity, is_there in has.items() if is_there]

    @property
    def classes(self) -> Indices:
        """The class id of each column of `scores`, which has no background."""
        return np.flatnonzero(~self._plan.selection.background) + self.config.scores.class_offset

    def stored(self, arrays: Mapping[str, Array]) -> dict[Role, Array]:
        """Return each role's values as they lie in the arrays, [rows, columns]."""
        picked, heads = self._picked(arrays), self._plan.heads
        return {role: read(getattr(heads, role), picked) for role in ROLES if getattr(heads, role)}

    @np.errstate(all="ignore")
    def decoded(self, arrays: Mapping[str, Array], quantity: Quantity, clipped: bool = True) -> Array:
        """Return [rows, values]. Boxes are xyxy, and `nms.clip` applies if `clipped`. Rotated ones are cxcywh."""
        picked, plan = self._picked(arrays), self._plan
        heads, coder = plan.heads, plan.coder
        if quantity == "scores":
            scores = score_matrix(heads, self.config.scores, picked)
            return scores if heads.classes_chosen else scores[:, ~plan.selection.background]
        if quantity in ("mask_coefficients", "prototypes"):
            return read(getattr(heads, quantity), picked)
        if coder.keypoints and quantity in ("keypoints", "visibilities"):
            boxes = decode_rows(plan, picked, self._all) if coder.keypoints.unit == "box" else None
            points = decode_keypoints(coder, coder.keypoints, read(heads.keypoints, picked), self._all, boxes)
            return (points[..., :2] * self._unit if quantity == "keypoints" else points[..., 2]).reshape(
                len(points), -1
            )
        if coder.angle:
            turned = decode_rotated(coder, coder.angle, read_codes(heads, picked), read(heads.angle, picked), self._all)
            return turned[:, 4:] if quantity == "angle" else turned[:, :4] * np.tile(self._unit, 2)
        boxes, clip = decode_rows(plan, picked, self._all) * np.tile(self._unit, 2), self.config.nms.clip
        return boxes.clip(0, np.tile(self._sides - (clip == "last_pixel"), 2)) if clip and clipped else boxes
