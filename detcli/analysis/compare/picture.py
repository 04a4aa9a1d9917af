"""Both sets on one photo: A's boxes solid, and B's dashed."""

from collections.abc import Mapping

from msgspec.structs import replace
from PIL import Image

from detcli.analysis.compare.aligning import Both
from detcli.config.schema import Output
from detcli.config.values import Size
from detcli.core.detections import Detections
from detcli.core.geometry.resize import Transform
from detcli.core.masks import Masks
from detcli.drawing.annotating import Annotator
from detcli.drawing.canvas import Canvas, Mark
from detcli.drawing.colours import Colour
from detcli.matching.pairs import Match
from detcli.readers.labels.labels import Labels
from detcli.readers.photos import open_photo

_A: Colour = (40, 130, 255)
_B: Colour = (255, 200, 40)
_UNMATCHED, _MATCHED = 5, 3  # the best of each kind are drawn


def draw_both(frame: Both, pairs: Match, names: Mapping[int, str], photo_path: str) -> Image.Image:
    photo = open_photo(photo_path)
    annotator = Annotator(Output(), Labels().renamed(names))
    canvas = Canvas(photo, annotator.lettering)
    to_photo = Transform(divisor=frame.extent or photo.size, factor=photo.size)

    def marks(found: Detections, colour: Colour, lead: str | None) -> list[Mark]:
        """Without a `lead`, the marks have no tags."""
        if found.masks is not None and found.masks.size != Size(*photo.size):
            found = replace(found, masks=None)
        plain = annotator.marks(found.moved(to_photo), "pixels", photo.size)
        tagged = [
            one._replace(label="", detail="") if lead is None else one._replace(label=lead + one.label) for one in plain
        ]
        return [mark._replace(colour=colour, dashed=colour == _B) for mark in tagged]

    paired_a, paired_b = _mask_differences(frame.a[pairs.a[:_MATCHED]], frame.b[pairs.b[:_MATCHED]])
    canvas.draw(
        marks(frame.b[pairs.new[:_UNMATCHED]], _B, "new: ")
        + marks(frame.a[pairs.lost[:_UNMATCHED]], _A, "lost: ")
        + marks(paired_b, _B, None)
        + marks(paired_a, _A, "")
    )
    canvas.caption(f"B: {len(pairs.new)} of {len(frame.b)} new", _B)
    canvas.caption(f"A: {len(pairs.lost)} of {len(frame.a)} lost", _A)
    return photo


def _mask_differences(a: Detections, b: Detections) -> tuple[Detections, Detections]:
    """Leave each mask only the pixels that its partner lacks. Two whole masks would blend into one colour."""
    if a.masks is None or b.masks is None or a.masks.size != b.masks.size:
        return a, b
    own, others = a.masks.dense(), b.masks.dense()
    return replace(a, masks=Masks.from_dense(own & ~others)), replace(b, masks=Masks.from_dense(others & ~own))
