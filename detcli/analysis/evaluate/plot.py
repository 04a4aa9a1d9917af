"""The precision-recall plot: the mean over the classes on the left, and the commonest classes on the right."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from detcli.analysis.evaluate.report import Evaluation
from detcli.core.arrays import Array
from detcli.drawing.colours import DARK, WHITE, Colour
from detcli.drawing.fonts import Lettering

_SMOOTH = 2  # drawn this much larger and then reduced, since Pillow's lines are jagged
_PANEL, _LEFT, _TOP, _SIDE, _HEIGHT = 480, 64, 48, 380, 580
_GRID: Colour = (226, 228, 233)
_COLOURS: list[Colour] = [(0, 114, 178), (230, 159, 0), (0, 158, 115), (213, 94, 0), (204, 121, 167), (86, 180, 233)]
_NAME_LENGTH = 18


class _Curve(NamedTuple):
    name: str
    precision: Array  # at recalls from 0 to 1


def draw_curves(evaluation: Evaluation, precision: Array) -> Image.Image:
    """`precision` is [10 IoU thresholds, 101 recalls, the evaluation's classes]."""
    mean, classes = precision.mean(axis=2), evaluation.classes
    overall = [_Curve("IoU 0.5", mean[0]), _Curve("IoU 0.75", mean[5]), _Curve("IoU 0.5 to 0.95", mean.mean(axis=0))]
    commonest = sorted(range(len(classes)), key=lambda at: -classes[at].objects)[: len(_COLOURS)]
    each = [_Curve(classes[at].name or str(classes[at].category_id), precision[0, :, at]) for at in commonest]
    image = Image.new("RGB", ((2 * _PANEL + 16) * _SMOOTH, _HEIGHT * _SMOOTH), WHITE)
    _Panel(image, _LEFT).draw(f"Mean of {len(classes)} classes, on {evaluation.frames:,} frames", overall)
    _Panel(image, _PANEL + _LEFT).draw("The classes with the most objects, at IoU 0.5", each)
    return image.reduce(_SMOOTH)


class _Panel:
    """A square plot. Places are given as (recall, precision), and may lie outside it."""

    def __init__(self, image: Image.Image, left: int) -> None:
        self._draw, self._left, self._lettering = ImageDraw.Draw(image), left, Lettering()

    def draw(self, title: str, curves: Sequence[_Curve]) -> None:
        self._text(0, 1.07, title, size=16)
        for tick in np.linspace(0, 1, 6).tolist():
            self._line([(tick, 0), (tick, 1)], _GRID)
            self._line([(0, tick), (1, tick)], _GRID)
            self._text(tick, -0.04, f"{tick:.1f}", align=0.5)
            self._text(-0.02, tick, f"{tick:.1f}", align=1)
        self._line([(0, 1), (0, 0), (1, 0)], DARK)
        self._text(0.5, -0.1, "recall", align=0.5)
        self._text(-0.125, 0.5, "precision", align=0.5, upright=False)
        # Each curve is a little thinner than the one below it, so that curves which coincide stay in sight.
        for at, (curve, colour) in enumerate(zip(curves, _COLOURS, strict=False)):
            points = list(zip(np.linspace(0, 1, len(curve.precision)).tolist(), curve.precision.tolist(), strict=True))
            self._line(points, colour, 4 - at / 2)
            x, y = at % 2 * 0.52, -0.19 - at // 2 * 0.06
            self._line([(x, y), (x + 0.05, y)], colour, 4)
            self._text(x + 0.07, y, f"{curve.name[:_NAME_LENGTH]}: AP {curve.precision.mean():.3f}")

    def _pixel(self, x: float, y: float) -> tuple[float, float]:
        return (self._left + x * _SIDE) * _SMOOTH, (_TOP + (1 - y) * _SIDE) * _SMOOTH

    def _line(self, points: Sequence[tuple[float, float]], colour: Colour, width: float = 1) -> None:
        self._draw.line([self._pixel(*point) for point in points], colour, round(width * _SMOOTH), joint="curve")

    def _text(self, x: float, y: float, text: str, size: int = 13, align: float = 0, upright: bool = True) -> None:
        mask = self._lettering.mask(" ".join(text.split()), size * _SMOOTH)
        mask = mask if upright else mask.rotate(90, expand=True)
        left, middle = self._pixel(x, y)
        self._draw.bitmap((round(left - align * mask.width), round(middle - mask.height / 2)), mask, DARK)
