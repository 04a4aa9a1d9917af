"""An explanation on its photo."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from detcli.analysis.explain.place import pixel_scale
from detcli.analysis.explain.report import Box, Explanation
from detcli.config.values import Size
from detcli.core.geometry.resize import Transform
from detcli.core.geometry.rotated import corners
from detcli.drawing.annotating import Annotator
from detcli.drawing.canvas import Canvas, Mark
from detcli.drawing.colours import WHITE, Colour
from detcli.readers.photos import open_photo

_KEPT: Colour = (0, 200, 110)
_LOST: Colour = (255, 200, 40)
_SUPPRESSOR: Colour = (40, 130, 255)


def draw_explanation(explanation: Explanation, photo_path: str, annotator: Annotator) -> Image.Image:
    """Draw the candidates, numbered as they are listed, and the boxes that removed them."""
    photo = open_photo(photo_path)
    scale = pixel_scale(explanation.unit, Size(*photo.size))

    def pixels(values: Sequence[float]) -> list[float]:
        return list((np.reshape(values, (-1, 2)) * scale).flat)

    def mark(box: Box, lead: str, colour: Colour) -> Mark:
        label = f"{lead} {annotator.name(box.class_id)}"
        outline = (
            corners(Transform(factor=scale).rotated(np.array([box.rotated], np.float32))[0]) if box.rotated else None
        )
        return Mark(pixels(box.box), colour, label, f"{box.score:.2f}", dashed=colour == _LOST, corners=outline)

    suppressors = {one.by.key: one.by for one in explanation.candidates if one.by and one.overlap}
    marks = []
    for number, one in enumerate(explanation.candidates, 1):
        suppresses = suppressors.pop(one.key, None)
        marks.append(mark(one, f"{number}.", _SUPPRESSOR if suppresses else _KEPT if one.fate == "kept" else _LOST))
    marks += [mark(box, "", _SUPPRESSOR) for box in suppressors.values()]

    canvas = Canvas(photo, annotator.lettering)
    if explanation.query.box:
        marks.append(Mark(pixels(explanation.query.box), WHITE, dashed=True))
    canvas.draw(sorted(marks, key=lambda one: one.dashed))
    if explanation.query.at:
        x, y = pixels(explanation.query.at)
        canvas.dot(x, y, (255, 0, 80))
    for text, colour in (("lost", _LOST), ("suppressor", _SUPPRESSOR), ("kept", _KEPT)):
        if any(one.colour == colour for one in marks):
            canvas.caption(text, colour)
    return photo
