"""Between the network's input and the photo."""

from typing import Literal

import msgspec
import numpy as np

from detcli.config.schema import Model
from detcli.config.values import Size
from detcli.core.arrays import Array, Floats

Space = Literal["input_normalized", "input_pixels", "image_normalized", "image_pixels"]
Pair = tuple[float, float]


class Transform(msgspec.Struct, frozen=True):
    """`(value - offset) / divisor * factor` for x and y, each step in float32; boxes may then be clamped to `limit`."""

    offset: Pair = (0.0, 0.0)
    divisor: Pair = (1.0, 1.0)
    factor: Pair = (1.0, 1.0)
    limit: Pair | None = None

    def points(self, xy: Array) -> Floats:
        offset, divisor, factor = np.array([self.offset, self.divisor, self.factor], np.float32)
        moved: Floats = (xy - offset) / divisor * factor
        return moved

    def clamp(self, xy: Floats) -> Floats:
        if self.limit is None:
            return xy
        # An overflow stays one, so that it is reported.
        return np.where(np.isfinite(xy), np.clip(xy, np.float32(0), np.array(self.limit, np.float32)), xy)

    def boxes(self, xyxy: Array) -> Floats:
        return self.clamp(self.points(xyxy.reshape(-1, 2, 2))).reshape(-1, 4)

    def keypoints(self, points: Floats) -> Floats:
        return np.concatenate([self.clamp(self.points(points[..., :2])), points[..., 2:]], axis=-1)

    def rotated(self, boxes: Floats) -> Floats:
        """As in Ultralytics, w is scaled as x is and h as y is, whatever the angle. Nothing is clamped."""
        sides = boxes[:, 2:4] / np.array(self.divisor, np.float32) * np.array(self.factor, np.float32)
        return np.hstack([self.points(boxes[:, :2]), sides, boxes[:, 4:]])


def placement(model: Model, image: Size) -> tuple[Pair, Pair]:
    """Return where the photo starts in the input, and the input pixels for each of its own, as (x, y) pairs.

    Ecosystems undo a letterbox with different roundings:

    - none: YOLOv5, YOLOX, EfficientDet and MediaPipe use the exact ratio and padding.
    - nearest: Ultralytics 8.4 rounds the resized sides, so each axis has its own gain, and floors the padding.
    - padding: Ultralytics 8.3 rounds only the padding.
    - down: Darknet truncates the resized sides and halves the padding exactly.
    - down_by_height: SCRFD truncates them too, and takes the height's gain for both axes.
    """
    outer, inner = (model.input_size.width, model.input_size.height), (image.width, image.height)
    gains = [outer[0] / inner[0], outer[1] / inner[1]]
    if model.resize == "stretch":
        return (0.0, 0.0), (gains[0], gains[1])
    ratio, tight = min(gains), gains.index(min(gains))
    sides = [side * ratio for side in inner]
    gains = [ratio, ratio]
    if model.rounding in ("nearest", "down", "down_by_height"):
        whole = [round(side) for side in sides] if model.rounding == "nearest" else [
            side * outer[tight] // inner[tight] for side in inner
        ]  # fmt: skip
        sides = [max(side, 1) for side in whole]
        gains = [sides[axis] / inner[axis] for axis in ((1, 1) if model.rounding == "down_by_height" else (0, 1))]
    pads = [(outer[axis] - sides[axis]) / 2 if model.resize == "letterbox" else 0.0 for axis in (0, 1)]
    if model.rounding in ("nearest", "padding"):
        pads = [round(pad - 0.1) for pad in pads]
    return (pads[0], pads[1]), (gains[0], gains[1])


def resized_box(model: Model, image: Size) -> tuple[int, int, int, int]:
    """Return the left, top, width and height in the input, in whole pixels, that a photo is resized to.

    This is not always the `placement` that is undone: YOLOX truncates the sides here, and YOLOv5 and Ultralytics 8.3
    round them, but all three map boxes back by the exact ratio.
    """
    outer, inner = (model.input_size.width, model.input_size.height), (image.width, image.height)
    if model.resize == "stretch":
        return 0, 0, *outer
    ratio, aspect = min(outer[0] / inner[0], outer[1] / inner[1]), inner[1] / inner[0]
    if model.rounding == "down":
        sides = [round(side * gain) for side, gain in zip(inner, placement(model, image)[1], strict=True)]
    elif model.rounding == "down_by_height":  # by way of the aspect ratio, whose rounding can cost a pixel
        is_tall = aspect > outer[1] / outer[0]
        sides = [int(outer[1] / aspect), outer[1]] if is_tall else [outer[0], int(outer[0] * aspect)]
    elif (model.resize, model.rounding) == ("letterbox_top_left", "none"):
        sides = [int(side * ratio) for side in inner]
    else:
        sides = [round(side * ratio) for side in inner]
    width, height = (max(side, 1) for side in sides)
    if model.resize == "letterbox":
        return (outer[0] - width) // 2, (outer[1] - height) // 2, width, height
    return 0, 0, width, height


def stretches(model: Model, to_pixels: Transform) -> bool:
    """Whether a transform between pixels changes angles. A letterbox's two gains differ only by rounding."""
    return model.resize == "stretch" and len(set(to_pixels.divisor)) > 1


def extent(space: Space, model: Model, image: Size) -> Pair:
    """Return the far corner of a space."""
    size = model.input_size if space.startswith("input") else image
    return (size.width, size.height) if space.endswith("pixels") else (1.0, 1.0)


def transform(source: Space, target: Space, model: Model, image: Size) -> Transform:
    """Return the transform from one space to another; none leads from the photo back to the input."""
    if source == target:
        return Transform()
    if source[:5] == target[:5]:
        return Transform(divisor=extent(source, model, image), factor=extent(target, model, image))
    (left, top), (gain_x, gain_y) = placement(model, image)
    if (source, target) == ("input_pixels", "image_pixels"):
        return Transform((left, top), (gain_x, gain_y))
    width, height = extent("input_pixels", model, image) if source == "input_normalized" else (1, 1)
    content = (gain_x * image.width / width, gain_y * image.height / height)
    return Transform((left / width, top / height), content, extent(target, model, image))
