"""One frame of a result set, whichever kind of file it came from."""

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config.schema import Model
from detcli.config.values import Size, Unit
from detcli.core.detections import Detections
from detcli.core.geometry.resize import Transform, stretches, transform
from detcli.errors import DetcliError
from detcli.readers.annotations.coco import ImageId, default_image_id
from detcli.readers.labels.labels import Labels


class InputSpace(msgspec.Struct, frozen=True):
    """The network's input that boxes belong to, and whether the config clamps them once they are on the photo."""

    model: Model
    clip: bool


class FrameResult(msgspec.Struct, frozen=True, eq=False):
    """The width and height are None where a framework's own results were read with no sizes."""

    id: str
    width: int | None
    height: int | None
    unit: Unit
    detections: Detections
    labels: Labels = Labels()
    given_image_id: ImageId | None = None
    written_labels: frozenset[tuple[int, str | None]] = frozenset()  # each (class id, label) on a line of JSON Lines
    has_boxes: bool = True  # else the file had none, and they are those around its masks or keypoints

    @property
    def size(self) -> Size | None:
        return Size(self.width, self.height) if self.width and self.height else None

    @property
    def image_id(self) -> ImageId:
        """The COCO image id."""
        return default_image_id(self.id) if self.given_image_id is None else self.given_image_id

    def require_size(self) -> Size:
        if (size := self.size) is None:
            raise DetcliError(f'the results do not say how large the photo "{self.id}" is.', "give --sizes.")
        return size

    def require_photo_masks(self, purpose: str) -> None:
        """Refuse masks that do not lie on the photo. `purpose` is a plural, such as "pictures"."""
        masks = self.detections.masks
        if masks is not None and self.size and self.size != masks.size:
            raise masks_off_photo(purpose, masks.size, self.size).within(f'the frame "{self.id}"')

    def in_unit(self, unit: Unit) -> Detections:
        """Return the detections in pixels of the photo, or as fractions of it."""
        if unit == self.unit or not len(self.detections):
            return self.detections
        size = self.require_size()
        sides = (size.width, size.height)
        way = Transform(factor=sides) if unit == "pixels" else Transform(divisor=sides)
        return self._finite(self.detections.moved(way))

    def on_photo(self, space: InputSpace, size: Size) -> "FrameResult":
        """Return a frame that is in the coordinates of the network's input as a run with the photo would give it."""
        model, found, sides = space.model, self.detections, (size.width, size.height)
        if self.unit == "pixels":
            way = transform("input_pixels", "image_pixels", model, size)
            with np.errstate(all="ignore"):
                found = found.in_pixels(way, stretches(model, way))
        elif found.rotated is not None:
            in_input = replace(self, width=model.input_size.width, height=model.input_size.height)
            moved = replace(self, unit="pixels", detections=in_input.in_unit("pixels")).on_photo(space, size)
            return replace(moved, unit="normalized", detections=moved.in_unit("normalized"))
        else:
            found = found.moved(transform("input_normalized", "image_normalized", model, size))
        if space.clip:
            found = found.moved(Transform(limit=sides if self.unit == "pixels" else (1, 1)))
        return replace(self, width=size.width, height=size.height, detections=self._finite(found))

    def _finite(self, found: Detections) -> Detections:
        if not found.finite().all():
            raise DetcliError(f'the frame "{self.id}" has a coordinate that is too large to be given in pixels.')
        return found


def masks_off_photo(purpose: str, masks: Size, photo: Size) -> DetcliError:
    return DetcliError(
        f"{purpose} need masks of the photo's size, {photo}, but these are {masks}.",
        "run `detcli postprocess` with --set masks.size=photo, and with --images or --sizes.",
    )
