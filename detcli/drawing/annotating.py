"""Annotated photos."""

import os
from typing import Any

import numpy as np
from PIL import Image

from detcli.config.schema import Output
from detcli.config.values import Size, Unit
from detcli.core.detections import Detections
from detcli.core.geometry.resize import Transform
from detcli.core.geometry.rotated import corners
from detcli.drawing.canvas import Canvas, Mark
from detcli.drawing.colours import class_colour
from detcli.drawing.fonts import Lettering
from detcli.drawing.pictures import display_threshold
from detcli.errors import DetcliError
from detcli.files.writing import replacing
from detcli.readers.labels.labels import Labels
from detcli.readers.results.frame_result import masks_off_photo
from detcli.writers.photos import check_whole

_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
_LARGEST_JPEG_SIDE = 65500


class Annotator:
    """Draws detections on photos. Threads may share one."""

    def __init__(self, output: Output, labels: Labels, threshold: float | None = None) -> None:
        self.threshold = display_threshold(output) if threshold is None else threshold
        self.lettering = Lettering(output.font)
        self._labels = labels

    @property
    def warning(self) -> str | None:
        """What to tell the user, once, if some labels cannot be drawn."""
        lacking = next((name for name in self._labels.names if name and not self.lettering.can_write(name)), None)
        if lacking is None:
            return None
        return (
            f'the font lacks characters of labels such as "{lacking}", so the pictures show their class ids. '
            "Set output.font to a .ttf, .otf or .ttc file that has them."
        )

    def name(self, class_id: int) -> str:
        """Return what a class is called in a picture."""
        name = self._labels.name(class_id)
        return name if name and self.lettering.can_write(name) else f"class {class_id}"

    def marks(self, found: Detections, unit: Unit, size: tuple[int, int]) -> list[Mark]:
        """Return a mark for each detection, best first, in the pixels of a picture of `size` (width, height)."""
        width, height = size if unit == "normalized" else (1, 1)
        boxes = (found.xyxy * np.array([width, height, width, height], float)).tolist()
        optional: dict[str, Any] = {}
        if found.keypoints is not None:
            optional["keypoints"] = found.keypoints * np.array([width, height, 1], float)[: found.keypoints.shape[-1]]
        if found.rotated is not None:
            optional["corners"] = corners(Transform(factor=(width, height)).rotated(found.rotated))
        if found.masks is not None:
            if found.masks.size != Size(*size):
                raise masks_off_photo("pictures", found.masks.size, Size(*size))
            optional["mask"] = found.masks.patches()
        rows = zip(boxes, found.scores.tolist(), found.class_ids.tolist(), strict=True)
        marks = [
            Mark(
                box,
                class_colour(class_id),
                self.name(class_id),
                f"{score:.2f}",
                **{name: column[index] for name, column in optional.items()},
            )
            for index, (box, score, class_id) in enumerate(rows)
        ]
        return [marks[index] for index in np.argsort(-found.scores, kind="stable").tolist()]

    def draw(self, photo: Image.Image, detections: Detections, unit: Unit) -> int:
        """Draw on `photo`, and return how many detections were left out for being under the display threshold."""
        is_shown = detections.scores >= np.float32(self.threshold)
        shown = detections if is_shown.all() else detections[is_shown]
        hidden = len(detections) - len(shown)
        canvas = Canvas(photo, self.lettering)
        canvas.draw(self.marks(shown, unit, photo.size))
        # A bare photo would pass for a frame without detections.
        if hidden and not len(shown):
            canvas.caption(f"{hidden} under {self.threshold:g} not drawn")
        return hidden

    def write(self, photo: Image.Image, detections: Detections, unit: Unit, target: str | os.PathLike[str]) -> int:
        """Draw on `photo`, write it in the format of `target`'s extension and return what `draw` does."""
        hidden = self.draw(photo, detections, unit)
        save_picture(photo, target)
        return hidden


def save_picture(image: Image.Image, path: str | os.PathLike[str]) -> None:
    """Write a picture as JPEG or PNG, by its extension."""
    kind = _FORMATS.get(os.path.splitext(path)[1].lower())
    if kind is None:
        raise DetcliError(f"{path}: a picture's name must end in .jpg or .png.")
    if kind == "JPEG" and max(image.size) > _LARGEST_JPEG_SIDE:
        raise DetcliError(
            f"{path}: a JPEG's sides can be at most {_LARGEST_JPEG_SIDE} pixels, not {image.width} x {image.height}.",
            "set output.image_format to png.",
        )
    options: dict[str, Any] = {"quality": 85} if kind == "JPEG" else {"compress_level": 3}
    options["icc_profile"] = image.info.get("icc_profile")
    with replacing(path) as file:
        image.save(file, kind, **options)  # Pillow lets other threads run only while it writes to a real file
        check_whole(file, kind)
